"""The columns of a wide observation that the networks need as their state.

A wide observation often holds a small state, many values that follow from it, and some that only
flicker, such as contact forces. A model that had to predict them all would spend its capacity on
the last two kinds, and plans would exploit its errors there.
"""

import numpy as np
from scipy.linalg import block_diag

from protorefine.config import Columns
from protorefine.data.samples import Layout, Samples
from protorefine.maths.linear.least_squares import regress, solve_ridge
from protorefine.maths.linear.validation import kernel_residuals
from protorefine.models.actions import Actions
from protorefine.models.network.model import Ensemble, NetworkModel
from protorefine.models.normaliser import Normaliser

_MAX_ROWS, _CENTRES = 8000, 200
_CLIP = 5.0  # Deviations. Rare spikes would otherwise decide every covariance.
_BATCH = 20  # Elimination drops up to one column in this many at a time.
_TINY = 1e-3  # A share of a column's variance that is as good as none.


def chosen_columns(
    layout: Layout, samples: Samples, previous: NetworkModel | None, config: Columns
) -> tuple[np.ndarray | None, int]:
    """The columns to read, or None for all, and the number of samples that they were chosen from.

    Their number never falls, since JAX would compile again.
    """
    before = np.zeros(0, int)
    if previous and previous.chosen_from:
        before = np.unique(previous.normaliser.columns)
        if not _outdated(samples, previous.chosen_from):
            return before, previous.chosen_from
    varying = np.flatnonzero(np.ptp(samples.observations, axis=0))
    # A label's number says nothing, so linear tests cannot judge it.
    labels, varying = varying[layout.categorical[varying]], varying[~layout.categorical[varying]]
    if not config.wide_above or len(varying) <= config.wide_above:
        return None, 0
    some = samples[:: 1 + len(samples) // _MAX_ROWS]
    now, then = some.observations[:, varying], some.next_observations[:, varying]
    actions, outcomes = Actions(layout).encode(some.actions), np.c_[some.rewards, some.terminated]
    kept = state_columns(now, actions, then, outcomes, len(before) - len(labels), config)
    return np.union1d(labels, varying[kept]), len(samples)


def _outdated(samples: Samples, chosen_from: int) -> bool:
    """Whether the samples have doubled, or a constant, such as a set-point, has been changed."""
    earlier, later = np.split(samples.observations, [chosen_from])
    changed = (later != earlier[0]).sum(axis=0) > len(later) / 2
    return len(later) >= chosen_from or bool(changed[np.ptp(earlier, axis=0) == 0].any())


def carried_over(previous: NetworkModel, normaliser: Normaliser) -> Ensemble:
    """The previous networks on these coordinates. A new one starts with weights of zero."""
    old, ensemble = previous.normaliser, previous.ensemble
    same = normaliser.columns[:, None] == old.columns
    same &= np.isclose(normaliser.labels[:, None], old.labels, 0, 0, equal_nan=True)
    actions = np.eye(ensemble.dynamics.skip.shape[1] - len(old.columns))
    steps, ending = block_diag(same, actions, same), ensemble.termination
    return ensemble._replace(
        dynamics=ensemble.dynamics.between(block_diag(same, actions), block_diag(same, same)),
        reward=ensemble.reward.between(steps, np.eye(1)),
        termination=ending and ending.between(steps, np.eye(2)),
    )


def state_columns(
    before: np.ndarray,
    actions: np.ndarray,
    after: np.ndarray,
    outcomes: np.ndarray,
    fewest: int,
    config: Columns,
) -> np.ndarray:
    """At least `fewest` of the columns of the (n, d) observations `before` and `after` a step.

    `outcomes` are the (n, m) rewards and terminations.
    """
    mean, scale = before.mean(axis=0), before.std(axis=0)
    scale[scale == 0] = np.inf
    before, after = (((part - mean) / scale).clip(-_CLIP, _CLIP) for part in (before, after))
    actions, outcomes = _standardised(actions), _standardised(outcomes)
    now, then = _residuals(before, actions), _residuals(after, actions)
    # An innovation is what a column's own past and the action leave of its next value.
    innovations = then - now * (now * then).mean(axis=0) / ((now**2).mean(axis=0) + _TINY)
    innovations /= (after - before).std(axis=0) + _TINY
    # A cue that says which action pays shows only in the product of the reward and the action.
    cued = _standardised(outcomes[:, :1] * actions)
    paid = _residuals(np.hstack([outcomes, cued]), np.hstack([actions, _standardised(actions**2)]))
    kept = _coupled(now, innovations, config)
    kept = _completed(kept, before, actions, after, paid, fewest, config)
    # Each of very many columns may add too little to the reward to be noticed alone.
    unexplained = kernel_residuals(before[:, kept], actions, paid, _CENTRES)
    if _joint_share(before, unexplained) > config.most_lost:
        return np.arange(before.shape[1])
    return np.sort(kept)


def _coupled(states: np.ndarray, innovations: np.ndarray, config: Columns) -> list[int]:
    """The columns that best predict one another's innovations, by backward elimination.

    The measure is Gaussian mutual information. Of two descriptions of the same state, it prefers
    the one with the simpler dynamics, such as joint angles and their rates.
    """
    (count, width), joined = states.shape, np.hstack([states, innovations])
    floor = config.floor + config.floor_samples / count
    covariance, kept = joined.T @ joined / count + floor * np.eye(2 * width), np.arange(width)
    while len(kept) > 1:
        own, other, both = (
            np.linalg.inv(covariance[np.ix_(rows, rows)])
            for rows in (kept, kept + width, np.r_[kept, kept + width])
        )
        first, second = np.diag(both).reshape(2, -1)
        determinants = first * second - np.diag(both, len(kept)) ** 2
        losses = 0.5 * np.log(determinants / (np.diag(own) * np.diag(other)))
        if len(kept) <= config.most_coupled and losses.min() > config.least_coupling:
            break
        kept = np.delete(kept, np.argsort(losses)[: max(len(kept) // _BATCH, 1)])
    return kept.tolist()


def _completed(
    kept: list[int],
    before: np.ndarray,
    actions: np.ndarray,
    after: np.ndarray,
    paid: np.ndarray,
    fewest: int,
    config: Columns,
) -> list[int]:
    """With every column that adds something to the kept ones, by forward selection.

    It adds something if what they leave of it lasts, moves one of them, or bears on an outcome.
    """
    count, width = before.shape
    changes = _residuals(_standardised(after - before), actions)
    joined = np.hstack([before, _standardised(np.abs(before)), changes, paid])
    covariance, lagged = joined.T @ joined[:, : 2 * width] / count, before.T @ after / count
    least_paid = config.least_paid + config.significance**2 / count
    for turn in range(width):
        if turn == len(kept):
            shares = covariance[2 * width :] ** 2 / (np.diag(covariance) + _TINY)
            scores = np.max(
                [
                    np.diag(lagged) / config.least_lasting,
                    shares[kept, :width].max(axis=0) / config.least_moved,
                    *shares[width:].max(axis=0).reshape(2, -1) / least_paid,
                ],
                axis=0,
            )
            scores[kept] = -np.inf
            if scores.max() < 1 and turn >= fewest and turn % config.multiple == 0:
                break
            kept = [*kept, int(scores.argmax())]
        # The column and its size are regressed out of all the others (Gram-Schmidt).
        column = kept[turn]
        slopes = covariance[column, :width] / (covariance[column, column] + _TINY)
        lagged = lagged - np.outer(slopes, lagged[column])
        lagged = lagged - np.outer(lagged[:, column], slopes)
        for known in column, width + column:
            covariance -= np.outer(covariance[:, known], covariance[known]) / (
                covariance[known, known] + _TINY
            )
    return kept


def _joint_share(states: np.ndarray, targets: np.ndarray) -> float:
    """The most of a target's variance that the columns explain together, by leave-one-out."""
    inverse = solve_ridge(states.T @ states, states.T, _TINY * len(states))
    leverages = (states * inverse.T).sum(axis=1, keepdims=True)
    residuals = (targets - states @ (inverse @ targets)) / (1 - leverages)
    return float(np.mean(targets**2 - residuals**2, axis=0).max())


def _residuals(targets: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    return targets - regressors @ regress(regressors, targets)


def _standardised(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(axis=0)) / np.where(
        np.ptp(columns, axis=0), columns.std(axis=0), np.inf
    )
