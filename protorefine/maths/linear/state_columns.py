"""The columns of a wide observation that make up its state.

A wide observation often holds a small state, many values that follow from it, and some that only
flicker, such as contact forces.
"""

import numpy as np

from protorefine.config import Columns
from protorefine.maths.linear.least_squares import regress, solve_ridge
from protorefine.maths.linear.validation import kernel_residuals, standardised

_CENTRES = 200
_CLIP = 5.0  # Deviations. Rare spikes would otherwise decide every covariance.
_TAIL = 0.01
_BATCH = 20  # Elimination drops up to one column in this many at a time.
_TINY = 1e-3  # A share of a column's variance that is as good as none.


def state_columns(
    before: np.ndarray,
    after: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    fewest: int,
    config: Columns,
) -> np.ndarray:
    """At least `fewest` of the columns of the (n, d) observations `before` and `after` a step."""
    both = standardised(winsorised(np.vstack([before, after]))).clip(-_CLIP, _CLIP)
    (before, after), actions = np.split(both, 2), standardised(actions)
    now, then = _residuals(before, actions), _residuals(after, actions)
    # An innovation is what a column's own past and the action leave of its next value.
    innovations = then - now * (now * then).mean(axis=0) / ((now**2).mean(axis=0) + _TINY)
    innovations /= (after - before).std(axis=0) + _TINY
    kept = _coupled(now, innovations, config)

    # Rare large rewards would hide the usual ones, so both are outcomes. A cue that says which
    # action pays shows only in the product of the reward and the action.
    paid = standardised(winsorised(rewards[:, None]))
    usual = _residuals(paid, standardised(1.0 * terminated[:, None]))
    outcomes = standardised(np.column_stack([usual, rewards, terminated, usual * actions]))
    outcomes = _residuals(outcomes, np.hstack([actions, standardised(actions**2)]))
    kept = _completed(kept, before, actions, after, outcomes, fewest, config)

    # Each of very many columns may add too little to the reward to be noticed alone.
    unexplained = kernel_residuals(before[:, kept], actions, outcomes, _CENTRES)
    regressors = before, standardised(np.abs(before))
    if max(_joint_share(each, unexplained) for each in regressors) > config.most_lost:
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
    outcomes: np.ndarray,
    fewest: int,
    config: Columns,
) -> list[int]:
    """With every column that adds something to the kept ones, by forward selection.

    It does if its residual, given those, is autocorrelated or predicts a change or an outcome.
    """
    count, width = before.shape
    changes = _residuals(standardised(after - before), actions)
    joined = np.hstack([before, standardised(np.abs(before)), changes, outcomes])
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
        # The column and its absolute value are regressed out of all the others (Gram-Schmidt).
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


def winsorised(columns: np.ndarray) -> np.ndarray:
    """Clipped one width outside the range of nearly all values, unless those are all the same."""
    low, high = np.quantile(columns, [_TAIL, 1 - _TAIL], axis=0)
    margin = np.where(high > low, high - low, np.inf)
    return columns.clip(low - margin, high + margin)


def _residuals(targets: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    return targets - regressors @ regress(regressors, targets)
