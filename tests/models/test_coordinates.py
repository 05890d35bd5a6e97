"""The units in which the networks see observations."""

import numpy as np

from protorefine.data.samples import Layout
from protorefine.models.coordinates import fit_coordinates, sharpened


def plain_and_sharp(*columns):
    seen, ones = np.column_stack(columns), np.ones(len(columns))
    plain = fit_coordinates(Layout(-np.inf * ones, np.inf * ones, ones < 0, False, 2), seen)
    return plain, sharpened(plain, seen, np.random.default_rng(0))


def test_a_second_cluster_does_not_coarsen_the_units_within_the_first():
    normal = np.random.default_rng(0).normal(size=(3, 4000))
    plain, sharp = plain_and_sharp(*normal[:2], normal[2] + 16 * (np.arange(4000) % 2))
    # Half of the pairs share a cluster, so the 15% quantile of gaps is a normal law's 30%.
    np.testing.assert_allclose(sharp.scale, [1, 1, 0.385 / 0.189], rtol=0.1)
    assert plain.scale[2] > 8
    np.testing.assert_allclose(sharp.low * sharp.scale, plain.low * plain.scale)
    np.testing.assert_allclose(sharp.high * sharp.scale, plain.high * plain.scale)


def test_flags_counts_and_rare_contacts_change_no_units():
    rng = np.random.default_rng(0)
    flags, contacts = rng.random((3, 4000)) < 0.3, rng.random(4000) * (rng.random(4000) < 0.02)
    plain, sharp = plain_and_sharp(*flags, contacts, rng.integers(5, size=4000), rng.random(4000))
    np.testing.assert_allclose(sharp.scale, plain.scale, rtol=0.05)
