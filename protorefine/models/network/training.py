"""Fitting the networks: motion, then the reward and the endings."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from protorefine.data.paths import following
from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import Actions, sampled_limits
from protorefine.models.coordinates import fit_coordinates
from protorefine.models.network.descent import CHUNK, Schedule, new_networks, trained
from protorefine.models.network.model import LOG_ODDS, Ensemble, NetworkModel, Networks
from protorefine.models.network.walls import Walls
from protorefine.models.standardised import standardised
from protorefine.models.support import Support

_MEMBERS, _HIDDEN = 3, (128, 128, 128)
_PATHS, _PATH_STEPS = 32, 3  # in a batch for the motion
_BATCH = 64  # for the reward and the endings
_MAX_DRIFT = 3.0  # usual changes: an untrained member would lead itself far from any data
# For equal time, many small batches at a high rate predict a third better than the usual values.
_MOTION, _REWARD, _ENDING = Schedule(800, 0.015), Schedule(800, 0.02), Schedule(400, 0.01)
_MIN_NOISE = 0.7  # of the model's error: a policy trained without it fails in the real system
_FORFEIT = 8.0  # horizons
_KEPT = 4000  # samples that stand for the data


def fit_network_model(
    layout: Layout,
    samples: Samples,
    previous: NetworkModel | None,
    gamma: float,
    rng: np.random.Generator,
) -> NetworkModel:
    limits, ended = sampled_limits(samples.actions), samples.terminated
    seen = np.vstack([samples.observations, samples.next_observations])
    coordinates = fit_coordinates(layout, seen)
    data = standardised(coordinates, Actions(layout, limits), samples)
    inputs, changes = np.hstack([data.points, data.codes]), data.next_points - data.points
    # An ending's own reward follows another law, so the step before stands in for it.
    before = np.maximum.accumulate(np.where(ended & ~samples.starts, 0, np.arange(len(ended))))
    paid, low, high = data.rewards[before], coordinates.low, coordinates.high
    flags = (np.isclose(data.next_points, low) | np.isclose(data.next_points, high)).all(axis=0)
    mean, extra = np.append(changes.mean(axis=0), paid.mean()), data.rewards - paid
    scale = np.append(changes.std(axis=0), np.abs(paid - mean[-1]).mean())
    # A change that never varies has no scale, and would make the other networks' inputs huge.
    units = np.where(flags | (scale[:-1] < 1e-6), 1, scale[:-1])
    targets = np.where(flags, 2 * data.next_points > low + high, (changes - mean[:-1]) / units)

    motion = reward = ending = None
    if previous and np.array_equal(previous.coordinates.sources, coordinates.sources):
        motion, reward, ending = previous.ensemble[:3]
    motion = _fit_motion(inputs, targets, following(samples), flags, units, motion, rng)
    steps = np.hstack([inputs, changes / units])[before]
    reward = _fit_reward(steps, (paid - mean[-1]) / (scale[-1] or 1), reward, rng)

    rows, walls = rng.permutation(len(inputs))[:_KEPT], Walls.of(data)
    noise, usual = _noise(motion, inputs[rows[:1000]], flags)
    rewards = paid.min(), paid.max() + 0.2 * paid.std()  # a plan must see that more is possible
    bounds = np.column_stack([[low, high], rewards])
    last = np.array([extra[ended].min(), extra[ended].max()]) if ended.any() else np.zeros(2)
    ensemble = Ensemble(
        motion, reward, None, walls, flags, mean, scale, units, noise, usual, bounds, last
    )
    if ended.any():
        # Endings are learned from imagined states, which are all that a rollout has. Without their
        # noise, plans would steer by differences that the model cannot really predict.
        guess = ensemble.draw(data.points, data.codes, ensemble.chance(len(ended), rng)).next_points
        steps = np.hstack([guess, data.codes, (guess - data.points) / units])
        walled = walls.depths(data.next_points) > 0
        ensemble = ensemble._replace(ending=_fit_ending(steps, ended, walled, extra, ending, rng))
    metric, kept = np.eye(len(coordinates.mean)), samples[rows]
    support = Support(layout, metric, data.points[rows], kept.actions, kept.masks)
    return NetworkModel(
        layout, coordinates, support, limits, gamma, ensemble, forfeit=_forfeit(samples, gamma)
    )


def _forfeit(samples: Samples, gamma: float) -> float:
    """Where merely staying in is paid, an ending also loses the pay past the discount's horizon.

    Without that a lunge is worth more than a careful step, and a walker never takes one. First
    steps show that pay, as they come before any progress that could be paid for.
    """
    first = samples.rewards[samples.starts & ~samples.terminated]
    sure = np.quantile(first, 0.1) if len(first) else 0.0
    return float(_FORFEIT * max(sure, 0) * gamma / (1 - gamma))


def _noise(motion: Networks, inputs: np.ndarray, flags: np.ndarray) -> tuple[np.ndarray, float]:
    """Each output's noise in spreads, and the usual spread.

    A spread is a mean absolute error. It is all the environment's where the members agree.
    """
    guesses, spreads = np.split(motion(inputs).astype(float), 2, axis=2)
    disagreement = np.abs(guesses - guesses.mean(axis=0)).mean(axis=(0, 1))
    own = 4 * disagreement / np.maximum(spreads.mean(axis=(0, 1)), 1e-6)
    noise = np.sqrt(np.pi / 2 * np.clip(1 - own**2, _MIN_NOISE**2, 1))
    return noise, float(np.sqrt(((spreads * ~flags) ** 2).mean(axis=2)).mean()) or 1.0


def _fit_motion(
    inputs: np.ndarray,
    targets: np.ndarray,
    ahead: np.ndarray,
    flags: np.ndarray,
    units: np.ndarray,
    start: Networks | None,
    rng: np.random.Generator,
) -> Networks:
    """On short paths of samples; `ahead` has the row that follows each, or -1."""
    inputs, targets, count = inputs.astype(np.float32), targets.astype(np.float32), len(inputs)
    constants = np.tile(flags, (CHUNK, 1)), np.tile(units.astype(np.float32), (CHUNK, 1))

    def batches() -> tuple[np.ndarray, ...]:
        rows = rng.integers(count, size=(CHUNK, _PATH_STEPS, _PATHS))
        # A quarter come from the latest fifth, which is where the policy now goes.
        rows[..., ::4] = count - 1 - rows[..., ::4] // 5
        for step in range(1, _PATH_STEPS):  # a path that has ended starts again elsewhere
            later = ahead[rows[:, step - 1]]
            rows[:, step] = np.where(later < 0, rows[:, step], later)
        return inputs[rows], targets[rows], ahead[rows, None] >= 0, *constants

    start = start or new_networks(_MEMBERS, [inputs.shape[1], *_HIDDEN, 2 * len(flags)], rng)
    return trained(start, _motion_loss, batches, _MOTION)


def _motion_loss(
    networks: Networks, inputs: Any, targets: Any, goes_on: Any, flags: Any, units: Any
) -> Any:
    """Each member starts a step as far off the sample as it has drifted, and must come back.

    Fitted to samples alone, rollouts reach states that cannot occur, such as a sine and a cosine
    off their circle, and there the errors feed on themselves. Drift is from the members' mean:
    from the sample it would hold noise, which the next action answers and would be blamed for.
    `inputs`, `targets` and `goes_on` are (steps, paths, ·); `flags` and `units` are (D,).
    """
    to_inputs = jnp.eye(len(flags), inputs.shape[-1])  # the action's columns do not drift
    total, drift = 0.0, jnp.zeros_like(targets[0])
    for step in range(len(inputs)):
        drifted = inputs[step] + (drift * units) @ to_inputs
        guesses, spreads = jnp.split(networks(drifted), 2, axis=-1)
        errors = drift + guesses - targets[step]
        numbers, fixed = optax.huber_loss(errors, delta=0.1) / 0.1, jax.lax.stop_gradient(errors)
        if step == 0:
            numbers += 0.3 * (spreads - jnp.abs(fixed).clip(max=2)) ** 2
        odds = optax.sigmoid_binary_cross_entropy(LOG_ODDS * guesses, targets[step])
        total += jnp.where(flags, odds, numbers).mean() / (1 + step) ** 0.5  # as errors add up
        drift = (fixed - fixed.mean(axis=0)).clip(-_MAX_DRIFT, _MAX_DRIFT) * goes_on[step] * ~flags
    return total


def _fit_reward(
    steps: np.ndarray, targets: np.ndarray, start: Networks | None, rng: np.random.Generator
) -> Networks:
    """Given the change too, so that a plan is never paid for one that it did not make."""
    steps, targets = steps.astype(np.float32), targets.astype(np.float32)

    def batches() -> tuple[np.ndarray, ...]:
        rows = rng.integers(len(steps), size=(CHUNK, 2 * _BATCH))
        return steps[rows], targets[rows]

    start = start or new_networks(1, [steps.shape[1], 64, 64, 1], rng)
    return trained(start, _reward_loss, batches, _REWARD)


def _reward_loss(networks: Networks, steps: Any, targets: Any) -> Any:
    return optax.huber_loss(networks(steps)[0, :, 0], targets, delta=0.5).mean()


def _fit_ending(
    steps: np.ndarray,
    ended: np.ndarray,
    walled: np.ndarray,
    extra: np.ndarray,
    start: Networks | None,
    rng: np.random.Generator,
) -> Networks:
    """The chance of the endings that no wall explains, and the reward of all."""
    shares = np.clip((extra - extra[ended].min()) / (np.ptp(extra[ended]) or 1.0), 0, 1)
    # Endings are rare, so each batch gets some, with the steps before them. Weights undo that.
    chances = 6 + (1.0 * ended + np.roll(ended, -1)) / ended.mean()
    weights = 1 / chances
    weights /= np.average(weights, weights=chances)
    columns = [part.astype(np.float32) for part in (steps, ended, shares, weights * ~walled)]

    def batches() -> tuple[np.ndarray, ...]:
        rows = rng.choice(len(ended), (CHUNK, 4 * _BATCH), p=chances / chances.sum())
        return tuple(column[rows] for column in columns)

    start = start or new_networks(1, [steps.shape[1], 48, 48, 2], rng)
    return trained(start, _ending_loss, batches, _ENDING)


def _ending_loss(networks: Networks, steps: Any, ended: Any, shares: Any, weights: Any) -> Any:
    (log_odds, share), misfit = networks(steps)[0].T, optax.sigmoid_binary_cross_entropy
    return (weights * misfit(log_odds, ended) + 0.1 * ended * misfit(share, shares)).mean()
