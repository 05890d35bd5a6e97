"""Smooth estimates of the next state, the reward and the chance that an episode ends."""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg import block_diag

from protorefine.estimation.coordinates import Coordinates
from protorefine.estimation.endings import Ending, fit_endings
from protorefine.estimation.neighbours import typical
from protorefine.estimation.regression import KernelRidge, Ridge, Smoother, evaluate

_WIDTH = 3.0  # of the bumps, in the metric
_ACTION_WIDTH = 6.0
_BEFORE_ENDING = 0.3  # for an ending, where a step starts counts less than where it leads
_FEWEST_CENTRES, _MOST_CENTRES = 60, 200
_NEVER = -14.0  # log-odds: less than one in a million
_REWEIGHTINGS = 2
_OUTLIER = 3.0  # times the median error
_POTENTIAL_SLACK = 1.2  # its errors cancel along an episode, so they may be somewhat larger


class Standardised(NamedTuple):
    """n samples in standardised coordinates."""

    points: np.ndarray  # (n, D)
    codes: np.ndarray  # (n, c) of the actions
    cells: np.ndarray  # (n,)
    rewards: np.ndarray
    next_points: np.ndarray
    terminated: np.ndarray

    def take(self, rows: np.ndarray) -> "Standardised":
        return Standardised(*(field[rows] for field in self))

    def places(self, metric: np.ndarray) -> np.ndarray:
        """Where the samples lie when both state and action count."""
        return np.hstack([self.points @ metric, self.codes])

    def outcomes(self) -> np.ndarray:
        """(n, D + 1) the change of the point, and the reward."""
        return np.column_stack([self.next_points - self.points, self.rewards])

    def unshaped(self, potential: Smoother, gamma: float) -> "Standardised":
        """With r + Φ(x) - γΦ(x') as the reward of each step that goes on.

        Together with r + Φ(x) for a last step, that adds Φ to every value and changes no policy.
        """
        shifts = (potential(self.points) - gamma * potential(self.next_points))[:, 0]
        return self._replace(rewards=self.rewards + ~self.terminated * shifts)


class Forecast(NamedTuple):
    """Rewards here are unshaped."""

    next_points: np.ndarray  # (q, D) the mean, if the episode goes on
    rewards: np.ndarray  # (q,) the mean, whether or not it does
    going: np.ndarray  # (q,) the chance that it goes on


class Motion(NamedTuple):
    smoother: Smoother
    errors: np.ndarray  # (n, D + 1)
    weights: np.ndarray  # (n,) of the samples
    regression: KernelRidge | None  # with those weights; None without samples


class Dynamics(NamedTuple):
    """Steps that end an episode are fitted apart: their rewards and states follow other laws."""

    motion: Smoother  # (point, action) ↦ change of the point, and unshaped reward
    limits: np.ndarray  # (2,) the least and the most of that reward
    potential: Smoother  # point ↦ Φ
    ending: Ending
    better_ending: Ending

    def __call__(self, coordinates: Coordinates, points: np.ndarray, codes: np.ndarray) -> Forecast:
        return Forecast(*_forecast(self, coordinates.low, coordinates.high, points, codes))

    def misses(self, coordinates: Coordinates, data: Standardised, gamma: float) -> np.ndarray:
        """(n, D + 1) errors in the next point and the reward; zero for a step that ended."""
        motion = self.motion(np.hstack([data.points, data.codes]))
        predicted = coordinates.within_limits(data.points + motion[:, :-1])
        rewards = data.unshaped(self.potential, gamma).rewards - motion[:, -1].clip(*self.limits)
        return np.column_stack([data.next_points - predicted, rewards]) * ~data.terminated[:, None]


def fit_dynamics(
    data: Standardised,
    coordinates: Coordinates,
    metric: np.ndarray,
    gamma: float,
    rng: np.random.Generator,
) -> Dynamics:
    going = data.take(~data.terminated)
    centres = int(np.clip(6 * np.sqrt(len(data.points)), _FEWEST_CENTRES, _MOST_CENTRES))
    motion, errors, _, regression = fit_motion(going, metric, centres, rng)
    potential = _fit_potential(going, errors[:, -1], metric, centres, rng)
    if regression and potential.weights.any():
        going = going.unshaped(potential, gamma)
        motion = regression.fit(going.outcomes())[0]
    limits = np.array([going.rewards.min(), going.rewards.max()]) if len(errors) else np.zeros(2)
    # Endings are learned from the predicted state: some environments blank their last one.
    inputs = np.hstack([data.points, data.codes])
    predicted = coordinates.within_limits(data.points + motion(inputs)[:, :-1])
    before = _BEFORE_ENDING * block_diag(metric, np.eye(data.codes.shape[1]))
    inputs, projection = np.hstack([inputs, predicted]), block_diag(before, metric)
    endings = fit_endings(inputs, data.rewards, data.terminated, projection, rng)
    return Dynamics(motion, limits, potential, *endings)


def fit_motion(
    data: Standardised, metric: np.ndarray, centres: int, rng: np.random.Generator
) -> Motion:
    """The smoother of change and reward.

    A few jolts, such as collisions, would bend the fit everywhere. If they make up most of the
    error they get low weights, and stay in the model as the errors of nearby samples.
    """
    inputs, targets = np.hstack([data.points, data.codes]), data.outcomes()
    projection = block_diag(metric / _WIDTH, np.eye(data.codes.shape[1]) / _ACTION_WIDTH)
    weights = np.ones(len(inputs))
    if len(inputs) == 0:
        still = Smoother.constant(inputs.shape[1], np.zeros(targets.shape[1]))
        return Motion(still, targets, weights, None)
    basis = Smoother.around(inputs[typical(inputs @ projection, centres, rng)], projection)
    regression = KernelRidge(basis, inputs)
    motion, errors = regression.fit(targets)
    squares, changes = (errors[:, :-1] ** 2).sum(axis=1), (targets[:, :-1] ** 2).sum(axis=1)
    jolted = squares.mean() > max(4 * np.median(squares), 0.01 * changes.mean())
    for _ in range(_REWEIGHTINGS if jolted else 0):
        usual = _OUTLIER**2 * np.median(squares) + 1e-3 * max(changes.mean(), squares.mean())
        weights = 1 / np.sqrt(1 + squares / usual)
        regression.reweight(weights)
        motion, errors = regression.fit(targets)
        squares = (errors[:, :-1] ** 2).sum(axis=1)
    return Motion(motion, errors, weights, regression)


def _fit_potential(
    data: Standardised, misses: np.ndarray, metric: np.ndarray, count: int, rng: np.random.Generator
) -> Smoother:
    """Φ such that r ≈ Φ(x') - Φ(x) + cost(a), if that rivals the direct fit's `misses`; else 0.

    A direct fit of such a reward errs around closed loops, and a plan would go round them.
    """
    none = Smoother.constant(len(metric), np.zeros(1))
    if len(misses) < 2 or not np.ptp(data.rewards) or misses.std() <= 0.1 * data.rewards.std():
        return none
    basis = Smoother.around(data.points[typical(data.points @ metric, count, rng)], metric / _WIDTH)
    whitening = basis.whitening()
    rises = (basis.features(data.next_points) - basis.features(data.points)) @ whitening
    weights, _, errors = Ridge(np.hstack([rises, data.codes])).solve(data.rewards[:, None])
    if errors.std() > min(_POTENTIAL_SLACK * misses.std(), 0.8 * data.rewards.std()):
        return none
    potential = basis._replace(weights=whitening @ weights[: len(whitening)])
    potential.weights[0] -= potential(data.points).mean()
    return potential


@njit(cache=True, error_model="numpy")
def _forecast(
    dynamics: Dynamics, low: np.ndarray, high: np.ndarray, points: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, width = points.shape
    known = width + codes.shape[1]
    before, around = np.empty((count, known)), np.empty((count, known + width))
    for row in range(count):
        for axis in range(known):
            value = points[row, axis] if axis < width else codes[row, axis - width]
            before[row, axis] = around[row, axis] = value
    motion, next_points = evaluate(dynamics.motion, before), np.empty((count, width))
    for row in range(count):
        for axis in range(width):
            value = min(max(points[row, axis] + motion[row, axis], low[axis]), high[axis])
            next_points[row, axis] = around[row, known + axis] = value
    ends, rewards, going = np.zeros(count), np.zeros(count), np.empty(count)
    for ending in (dynamics.ending, dynamics.better_ending):
        log_odds = evaluate(ending.log_odds, around)
        # Most steps are far from any ending, and are spared the forecast of its reward.
        rows, size = np.empty(count, np.int64), 0
        some_around, some_points = np.empty_like(around), np.empty_like(points)
        for row in range(count):
            if log_odds[row, 0] > _NEVER:
                for axis in range(known + width):
                    some_around[size, axis] = around[row, axis]
                for axis in range(width):
                    some_points[size, axis] = points[row, axis]
                rows[size], size = row, size + 1
        paid = evaluate(ending.reward, some_around[:size])
        potentials = evaluate(dynamics.potential, some_points[:size])
        for turn in range(size):
            chance = 1 / (1 + np.exp(-log_odds[rows[turn], 0]))
            last = min(max(paid[turn, 0], ending.limits[0]), ending.limits[1])
            ends[rows[turn]] += chance
            rewards[rows[turn]] += chance * (last + potentials[turn, 0])
    for row in range(count):
        going[row] = max(1 - ends[row], 0.0)
        usual = min(max(motion[row, width], dynamics.limits[0]), dynamics.limits[1])
        rewards[row] = rewards[row] / max(ends[row], 1.0) + going[row] * usual
    return next_points, rewards, going
