"""Regression through clipping and outliers."""

import numpy as np

from protorefine.maths.linear.censored import censored_regression
from protorefine.maths.linear.least_squares import regress


def test_a_saturating_rule_is_recovered_from_under_random_targets():
    rng, truth = np.random.default_rng(0), np.array([[0.2, -0.5], [4, 0], [-1, 2]])
    phi = np.column_stack([np.ones(2000), rng.uniform(-1, 1, (2000, 2))])
    outlying = rng.random((2000, 2)) < 0.3
    targets = np.where(outlying, rng.uniform(-1, 1, (2000, 2)), (phi @ truth).clip(-1, 1))
    plain = regress(phi, targets)
    assert np.abs(plain - truth).max() > 2
    weights = censored_regression(phi, targets, np.full(3, 1e-9), plain)
    np.testing.assert_allclose(weights, truth, atol=0.05)


def test_targets_that_never_leave_a_limit_are_met():
    phi, targets = np.column_stack([np.ones(9), np.arange(9)]), np.ones((9, 1))
    weights = censored_regression(phi, targets, np.full(2, 1e-9), np.array([[0.0], [0.1]]))
    np.testing.assert_allclose((phi @ weights).clip(-1, 1), targets, atol=1e-6)
