"""Fitting the dynamics: motion and reward, then the switches and the endings."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from protorefine.maths.neighbours import typical
from protorefine.models.coordinates import Coordinates
from protorefine.models.kernel.dynamics.boundaries import fit_boundaries
from protorefine.models.kernel.dynamics.dials import find_dials
from protorefine.models.kernel.dynamics.endings import Ending, fit_ending
from protorefine.models.kernel.dynamics.forecast import Dynamics, Regime
from protorefine.models.kernel.dynamics.sharp import sharper
from protorefine.models.kernel.dynamics.switches import Switches, find_switches
from protorefine.models.kernel.regression import KernelRidge, Smoother
from protorefine.models.standardised import Standardised

_WIDTH = 3.0  # of the radial basis functions, in the metric
_ACTION_WIDTH = 6.0
_BEFORE_ENDING = 0.3  # for an ending, where a step starts counts less than where it leads
_MIN_CENTRES, _MAX_CENTRES = 60, 200
_AS_WELL = 1.03  # times the squared error, for a simpler fit to be taken
_REWEIGHTINGS = 2
_TURNS = 2  # the first errors hold the bias of too large a ridge, which blurs their axes
_OUTLIER = 3.0  # times the median error


class Motion(NamedTuple):
    smoother: Smoother
    errors: np.ndarray  # (n, D + 1)
    weights: np.ndarray  # (n,) of the samples


def fit_dynamics(
    data: Standardised, coordinates: Coordinates, metric: np.ndarray, rng: np.random.Generator
) -> Dynamics:
    going = data.take(~data.terminated)
    switches = find_switches(coordinates, going.points, going.next_points)
    unusual = switches.unusual(coordinates, data.points)
    regimes = [_fit_regime(data.take(~unusual), coordinates, switches, metric, rng)]
    if unusual.any():
        regimes.append(_fit_regime(data.take(unusual), coordinates, switches, metric, rng))
    return Dynamics(switches, regimes[0], regimes[-1])


def misses(dynamics: Dynamics, coordinates: Coordinates, data: Standardised) -> np.ndarray:
    """(n, D + 1) errors in the next point and the reward; zero for a step that ended."""
    reached, rewards, _ = dynamics.endless()(coordinates, data.points, data.codes)
    errors = np.column_stack([data.next_points - reached, data.rewards - rewards])
    return errors * ~data.terminated[:, None]


def _fit_regime(
    data: Standardised,
    coordinates: Coordinates,
    switches: Switches,
    metric: np.ndarray,
    rng: np.random.Generator,
) -> Regime:
    going = data.take(~data.terminated)
    outcomes, both = going.outcomes(), block_diag(metric, np.eye(data.codes.shape[1]))
    outcomes[:, switches.axes] = 0
    motion = _fit_on_dials(going, outcomes, metric, _centres(data), rng)
    paid = going.rewards
    limits = np.array([paid.min(), paid.max()]) if len(paid) else np.zeros(2)
    switching = _fit_switching(going, coordinates, switches, both, rng)
    regime = Regime(motion, switching, limits, Ending.never(len(both) + len(metric)))
    # Endings are learned from the predicted state: some environments blank their last one.
    predicted, rewards, _ = regime(coordinates, switches.axes, data.points, data.codes)
    inputs = np.hstack([data.points, data.codes, predicted])
    projection = block_diag(_BEFORE_ENDING * both, metric)
    ending = fit_ending(inputs, data.rewards, data.terminated, projection, rng)
    ended, last = data.terminated, inputs[data.terminated]
    if peak := sharper(last, data.rewards[ended], ending.reward(last)[:, 0], projection):
        ending = ending._replace(reward=peak.smoother)
    sharp = sharper(inputs[~ended], paid, rewards[~ended], projection)
    return regime._replace(ending=ending, sharp=sharp)


def _fit_on_dials(
    data: Standardised,
    targets: np.ndarray,
    metric: np.ndarray,
    centres: int,
    rng: np.random.Generator,
) -> Smoother:
    """The motion, on fewer inputs than the actions' codes if that predicts as well."""
    full = fit_motion(data, targets, metric, centres, rng)
    if len(targets) < centres or (dials := find_dials(data, targets)) is None:
        return full.smoother
    reduced = fit_motion(data._replace(codes=data.codes @ dials), targets, metric, centres, rng)
    spreads = targets.std(axis=0) + 1e-12
    before, after = (((fit.errors / spreads) ** 2).sum() for fit in (full, reduced))
    if after > _AS_WELL * before:
        return full.smoother
    return reduced.smoother.after(block_diag(np.eye(len(metric)), dials))


def _fit_switching(
    going: Standardised,
    coordinates: Coordinates,
    switches: Switches,
    projection: np.ndarray,
    rng: np.random.Generator,
) -> Smoother:
    after = switches.states(coordinates, going.next_points)
    flipped = (switches.states(coordinates, going.points) != after).any(axis=1)
    if flipped.all() or not flipped.any():
        odds = (after.sum(axis=0) + 0.01) / ((~after).sum(axis=0) + 0.01)
        return Smoother.constant(len(projection), np.log(odds))
    return fit_boundaries(np.hstack([going.points, going.codes]), after, flipped, projection, rng)


def _centres(data: Standardised) -> int:
    return int(np.clip(6 * np.sqrt(len(data.points)), _MIN_CENTRES, _MAX_CENTRES))


def fit_motion(
    data: Standardised,
    targets: np.ndarray,
    metric: np.ndarray,
    centres: int,
    rng: np.random.Generator,
) -> Motion:
    """The smoother of change and reward.

    A few outliers, such as collisions, would bend the fit everywhere. If they make up most of the
    error they get low weights, and stay in the model as the errors of nearby samples.
    """
    inputs = np.hstack([data.points, data.codes])
    projection = block_diag(metric / _WIDTH, np.eye(data.codes.shape[1]) / _ACTION_WIDTH)
    weights = np.ones(len(inputs))
    if len(inputs) == 0:
        still = Smoother.constant(inputs.shape[1], np.zeros(targets.shape[1]))
        return Motion(still, targets, weights)
    basis = Smoother.around(inputs[typical(inputs @ projection, centres, rng)], projection)
    regression = KernelRidge(basis, inputs)
    motion, errors = _fit_on_error_axes(regression, targets)
    squares, changes = (errors[:, :-1] ** 2).sum(axis=1), (targets[:, :-1] ** 2).sum(axis=1)
    has_outliers = squares.mean() > max(4 * np.median(squares), 0.01 * changes.mean())
    for _ in range(_REWEIGHTINGS if has_outliers else 0):
        usual = _OUTLIER**2 * np.median(squares) + 1e-3 * max(changes.mean(), squares.mean())
        weights = 1 / np.sqrt(1 + squares / usual)
        regression.reweight(weights)
        motion, errors = _fit_on_error_axes(regression, targets)
        squares = (errors[:, :-1] ** 2).sum(axis=1)
    return Motion(motion, errors, weights)


def _fit_on_error_axes(regression: KernelRidge, targets: np.ndarray) -> tuple[Smoother, np.ndarray]:
    """Each principal axis of the change's errors gets its own ridge, as does the reward.

    Noise that is mixed into every coordinate would otherwise smooth the precise directions too.
    """
    motion, errors = regression.fit(targets)
    for _ in range(_TURNS):
        axes = error_axes(errors)
        motion, errors = regression.fit(targets @ axes)
        motion, errors = motion._replace(weights=motion.weights @ axes.T), errors @ axes.T
    return motion, errors


def error_axes(errors: np.ndarray) -> np.ndarray:
    """The rotation of (n, D + 1) errors to the next point's principal axes, and the reward."""
    return block_diag(np.linalg.eigh(errors[:, :-1].T @ errors[:, :-1])[1], 1)
