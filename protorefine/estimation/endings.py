"""The chance that a step ends the episode, and what it then pays."""

from typing import NamedTuple

import numpy as np

from protorefine.estimation.neighbours import spread_out
from protorefine.estimation.regression import KernelRidge, Smoother, fit_log_odds

_WIDTH = 3.0  # of the bumps
_CENTRES = 32  # on each side of the boundary
_REWEIGHTINGS = 2
_LEAST_SLOPE = 0.05  # of the steepest; an input with less is dropped
_MOST_INPUTS = 32
_CERTAIN = 100.0  # log-odds


class Ending(NamedTuple):
    """One kind of ending, as functions of (point, action, predicted point)."""

    log_odds: Smoother
    reward: Smoother
    limits: np.ndarray  # (2,) the least and the most that it has paid


def fit_endings(
    inputs: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
    projection: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Ending, Ending]:
    """Two kinds, of which the second never happens unless last rewards fall in two groups.

    As one kind, success and failure would blend wherever data is thin, and a plan would seek out
    the places where an ending looks both likely and well paid.
    """
    paid, better = np.unique(rewards[ended]), np.zeros(len(ended), bool)
    if len(paid) > 1 and not ended.all() and np.diff(paid).max() > np.ptp(paid) / 2:
        better = ended & (rewards > paid[np.diff(paid).argmax()])
    return (
        _fit_kind(inputs, rewards, ended & ~better, projection / _WIDTH, rng),
        _fit_kind(inputs, rewards, better, projection / _WIDTH, rng),
    )


def _fit_kind(
    inputs: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
    projection: np.ndarray,
    rng: np.random.Generator,
) -> Ending:
    width, last, paid = inputs.shape[1], inputs[ended], rewards[ended]
    limits = np.array([paid.min(), paid.max()]) if len(paid) else np.zeros(2)
    reward = Smoother.constant(width, limits[:1])
    if limits[0] < limits[1]:
        basis = Smoother.around(last[spread_out(last @ projection, 2 * _CENTRES, rng)], projection)
        reward = KernelRidge(basis, last).fit(paid[:, None])[0]
    if len(last) in (0, len(inputs)):
        certain = np.array([_CERTAIN if len(last) else -_CERTAIN])
        return Ending(Smoother.constant(width, certain), reward, limits)
    log_odds = _fit_boundary(inputs, ended, projection, rng)
    # A boundary usually depends on few inputs, so each is weighed by the slope along it.
    for _ in range(_REWEIGHTINGS):
        slopes = np.linalg.norm(log_odds.gradients(last[: 2 * _CENTRES]), axis=0)
        steep = np.argsort(slopes)[-_MOST_INPUTS:]
        steep = steep[slopes[steep] > _LEAST_SLOPE * slopes.max()]
        if len(steep):
            axes = np.diag(slopes / slopes.max() / _WIDTH)[:, steep]
            log_odds = _fit_boundary(inputs, ended, axes, rng)
    return Ending(log_odds, reward, limits)


def _fit_boundary(
    inputs: np.ndarray, ended: np.ndarray, projection: np.ndarray, rng: np.random.Generator
) -> Smoother:
    places = inputs @ projection
    sides = np.flatnonzero(ended), np.flatnonzero(~ended)
    chosen = np.concatenate([rows[spread_out(places[rows], _CENTRES, rng)] for rows in sides])
    # The trend sees only what the projection keeps, or it would separate the classes by noise.
    fitted = fit_log_odds(Smoother.around(places[chosen], np.eye(places.shape[1])), places, ended)
    bias, trend, bumps = np.split(fitted.weights, [1, 1 + places.shape[1]])
    weights = np.vstack([bias, projection @ trend, bumps])
    return Smoother(np.ascontiguousarray(projection), fitted.centres, weights)
