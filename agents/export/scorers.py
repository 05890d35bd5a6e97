"""What a file must hold to turn a flat observation into scores, whatever its language.

A score is the preference for one finite action, or one axis of a Box action in [-1, 1].
"""

import math
from typing import NamedTuple

import numpy as np

from protorefine.control.policy import Features, LinearPolicy
from protorefine.data.samples import Layout
from protorefine.models.normaliser import Normaliser

MAX_TABLE = 50_000  # observations; at a few bytes each, a table stays small


class Layers(NamedTuple):
    """Weights on features of the normalised observation."""

    normaliser: Normaliser
    basis: Features
    weights: np.ndarray  # (K, n)
    limits: np.ndarray | None  # (2, n) of the scores, for a Box


class Table(NamedTuple):
    """A row of scores for every observation of a small space of whole numbers."""

    low: np.ndarray  # (d,)
    high: np.ndarray
    strides: np.ndarray  # (d,) an observation's place in `rows` is (observation - low) @ strides
    rows: np.ndarray  # (N,) into `scores`
    scores: np.ndarray  # (R, n)


class Nearest(NamedTuple):
    """The scores of the nearest state that was seen; among equals, of the first."""

    normaliser: Normaliser
    states: np.ndarray  # (S, d)
    rows: np.ndarray  # (S,) into `scores`
    scores: np.ndarray  # (R, n)


Scorer = Layers | Table | Nearest


def scorer_of(linear: LinearPolicy, layout: Layout) -> Scorer:
    """`layout` is that of the rows which the policy reads."""
    if isinstance(basis := linear.basis, Features):
        limits = linear.limits if linear.actions.continuous else None
        return Layers(linear.normaliser, basis, linear.weights[:, 1:], limits)
    scores, rows = np.unique(_class_scores(linear), axis=0, return_inverse=True)
    rows, seen = rows.ravel(), basis.seen.observations
    # Environments stray outside their Box, and the policy tells those states apart too.
    low = np.minimum(layout.low, seen.min(axis=0))
    high = np.maximum(layout.high, seen.max(axis=0))
    counts = (high - low + 1).tolist()
    if not layout.discrete or math.prod(counts) > MAX_TABLE:
        return Nearest(linear.normaliser, seen, rows[basis.classes], scores)
    strides = math.prod(counts) / np.cumprod(counts)
    every = low + np.arange(math.prod(counts))[:, None] // strides % counts
    return Table(low, high, strides, rows[basis(every)], scores)


def _class_scores(linear: LinearPolicy) -> np.ndarray:
    """Finite actions get ranks, which are short and keep the order of values that nearly tie."""
    if linear.actions.continuous:
        return linear.action_weights
    best_first = np.argsort(-linear.action_weights, axis=1, kind="stable")
    return best_first[:, ::-1].argsort(axis=1)
