"""What a file must hold to turn a flat observation into scores, whatever its language.

A score is the preference for one finite action, or one axis of a Box action in [-1, 1].
"""

import math
from typing import NamedTuple

import numpy as np

from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.control.features import Features
from protorefine.control.finite.policy import Classes
from protorefine.control.linear import Linear
from protorefine.control.protocols import FlatLinear
from protorefine.models.coordinates import _FARTHEST, Coordinates, fit_coordinates

FARTHEST = _FARTHEST
MAX_TABLE = 50_000  # observations; at a few bytes each, a table stays small


class Layers(NamedTuple):
    """Weights on features of the standardised observation."""

    coordinates: Coordinates
    basis: Features
    weights: np.ndarray  # (K, n)


class Table(NamedTuple):
    """A row of scores for every observation of a small space of whole numbers."""

    low: np.ndarray  # (d,)
    high: np.ndarray
    strides: np.ndarray  # (d,) an observation's place in `rows` is (observation - low) @ strides
    rows: np.ndarray  # (N,) into `scores`
    scores: np.ndarray  # (R, n)


class Nearest(NamedTuple):
    """The scores of the nearest state that was seen; among equals, of the first."""

    coordinates: Coordinates
    states: np.ndarray  # (S, d)
    rows: np.ndarray  # (S,) into `scores`
    scores: np.ndarray  # (R, n)


Scorer = Layers | Table | Nearest


def scorer_of(linear: FlatLinear, observing: ObservationCodec) -> Scorer:
    if isinstance(linear, Linear):
        return Layers(linear.coordinates, linear.basis, linear.weights[:, 1:])
    assert isinstance(linear, Classes)
    scores, rows = np.unique(_class_scores(linear), axis=0, return_inverse=True)
    rows, seen = rows.ravel(), linear.model.observations
    # Environments stray outside their Box, and the policy tells those states apart too.
    low = np.minimum(observing.low, seen.min(axis=0))
    high = np.maximum(observing.high, seen.max(axis=0))
    counts = (high - low + 1).tolist()
    if not observing.whole.all() or math.prod(counts) > MAX_TABLE:
        coordinates = fit_coordinates(linear.model.layout, seen)
        return Nearest(coordinates, seen, rows[linear.members], scores)
    strides = math.prod(counts) / np.cumprod(counts)
    every = low + np.arange(math.prod(counts))[:, None] // strides % counts
    return Table(low, high, strides, rows[linear.locate(every)], scores)


def _class_scores(classes: Classes) -> np.ndarray:
    """Finite actions get ranks, which are short and keep the order of values that nearly tie."""
    if classes.model.actions.continuous:
        return classes.action_weights
    best_first = np.argsort(-classes.q_values, axis=1, kind="stable")
    return best_first[:, ::-1].argsort(axis=1)
