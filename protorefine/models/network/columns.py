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
_TAIL = 0.01
_CHANGED_ROWS = 50  # A constant has been changed once it has differed in this many samples.
_BATCH = 20  # Elimination drops up to one column in this many at a time.
_TINY = 1e-3  # A share of a column's variance that is as good as none.


def chosen_columns(
    layout: Layout, samples: Samples, previous: NetworkModel | None, config: Columns
) -> tuple[np.ndarray | None, int]:
    """The columns to read, or None for all, and the number of samples at that choice."""
    before = np.zeros(0, int)
    if previous and previous.chosen_at:
        before = np.unique(previous.normaliser.columns)
        if not _outdated(samples, previous.chosen_at):
            return before if previous.unread.any() else None, previous.chosen_at
    # A label's number says nothing, so linear tests cannot judge it.
    fixed = np.union1d(np.flatnonzero(layout.categorical), layout.needed).astype(int)
    varying = np.setdiff1d(np.flatnonzero(np.ptp(samples.observations, axis=0)), fixed)
    # One-step episodes have no dynamics that could tell a state from other values.
    if not 0 < config.wide_above < len(varying) < len(samples) or samples.terminated.all():
        return None, 0
    some = samples[:: 1 + len(samples) // _MAX_ROWS]
    steps = some.observations[:, varying], some.next_observations[:, varying]
    # JAX compiles again for each number of columns, so that number does not fall.
    fewest = len(np.setdiff1d(before, fixed)) if previous and previous.unread.any() else 0
    actions = Actions(layout).encode(some.actions)
    kept = state_columns(*steps, actions, some.rewards, some.terminated, fewest, config)
    return np.union1d(fixed, varying[kept]), len(samples)


def _outdated(samples: Samples, chosen_at: int) -> bool:
    """Whether the samples have doubled, or a constant, such as a set-point, has been changed."""
    # A full buffer no longer grows, so its latest tenth always counts as new.
    earlier, later = np.split(samples.observations, [min(chosen_at, 1 + len(samples) * 9 // 10)])
    changed = (later != earlier[0]).sum(axis=0) > min(len(later) / 2, _CHANGED_ROWS)
    return len(samples) >= 2 * chosen_at or bool(changed[np.ptp(earlier, axis=0) == 0].any())


def estimates_of_unread(normaliser: Normaliser, observations: np.ndarray) -> np.ndarray:
    """`NetworkModel.estimates`, by least squares on the columns that are read."""
    some = observations[:: 1 + len(observations) // _MAX_ROWS]
    unread = np.setdiff1d(np.flatnonzero(np.ptp(some, axis=0)), normaliser.columns)
    estimates = np.zeros((1 + len(normaliser.columns), some.shape[1]))
    if len(unread):
        states = np.column_stack([np.ones(len(some)), normaliser(some)])
        estimates[:, unread] = regress(states, (_winsorised(some) - normaliser.example)[:, unread])
    return estimates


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
    after: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    fewest: int,
    config: Columns,
) -> np.ndarray:
    """At least `fewest` of the columns of the (n, d) observations `before` and `after` a step."""
    both = _standardised(_winsorised(np.vstack([before, after]))).clip(-_CLIP, _CLIP)
    (before, after), actions = np.split(both, 2), _standardised(actions)
    now, then = _residuals(before, actions), _residuals(after, actions)
    # An innovation is what a column's own past and the action leave of its next value.
    innovations = then - now * (now * then).mean(axis=0) / ((now**2).mean(axis=0) + _TINY)
    innovations /= (after - before).std(axis=0) + _TINY
    kept = _coupled(now, innovations, config)

    # Rare large rewards would hide the usual ones, so both are outcomes. A cue that says which
    # action pays shows only in the product of the reward and the action.
    paid = _standardised(_winsorised(rewards[:, None]))
    usual = _residuals(paid, _standardised(1.0 * terminated[:, None]))
    outcomes = _standardised(np.column_stack([usual, rewards, terminated, usual * actions]))
    outcomes = _residuals(outcomes, np.hstack([actions, _standardised(actions**2)]))
    kept = _completed(kept, before, actions, after, outcomes, fewest, config)

    # Each of very many columns may add too little to the reward to be noticed alone.
    unexplained = kernel_residuals(before[:, kept], actions, outcomes, _CENTRES)
    regressors = before, _standardised(np.abs(before))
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
    changes = _residuals(_standardised(after - before), actions)
    joined = np.hstack([before, _standardised(np.abs(before)), changes, outcomes])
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


def _winsorised(columns: np.ndarray) -> np.ndarray:
    """Clipped one width outside the range of nearly all values, unless those are all the same."""
    low, high = np.quantile(columns, [_TAIL, 1 - _TAIL], axis=0)
    margin = np.where(high > low, high - low, np.inf)
    return columns.clip(low - margin, high + margin)


def _residuals(targets: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    return targets - regressors @ regress(regressors, targets)


def _standardised(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(axis=0)) / np.where(
        np.ptp(columns, axis=0), columns.std(axis=0), np.inf
    )
