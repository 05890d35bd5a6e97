"""Least-squares policy iteration on imagined rollouts: an LSTD(λ) critic and a linear actor."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from protorefine.control.features import Features
from protorefine.control.rollouts import Rollouts, Simulator
from protorefine.control.starts import Starts
from protorefine.maths.linear.returns import least_squares, lstd_matrices

_RIDGE = 1e-5
_MEMORY = 0.6  # of the previous rounds' matrices
_SLOWING = 0.8  # of the actor's step, over the rounds of a fit
_MAX_PROBED = 1000  # states a round, at which each action is tried
_OUTLYING = 3.0  # times the median, where gradients and advantages begin to be shrunk


class Solved(NamedTuple):
    weights: np.ndarray
    residual: float  # the root mean square of λ-return less value, in the last round
    converged: bool  # that round hardly moved the values


def iterate_policy(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    starts: Starts,
    rounds: int,
    count: int,
    rng: np.random.Generator,
) -> Solved:
    """Each round imagines `count` rollouts, evaluates the actor on them, and improves it."""
    model, tuning = simulator.model, simulator.tuning
    imagine: Callable[..., Rollouts] = Simulator.imagine
    if model.differentiable and not model.support.restricted:  # masks need a search of the samples
        from protorefine.control import gradients  # JAX is slow to import

        imagine = gradients.imagine_with_slopes
    weights, points = weights.copy(), starts(count, rng)
    matrices, memory = np.zeros((2, len(weights), len(weights))), 0.0
    for turn in range(rounds):
        rollouts = imagine(simulator, features, weights, points, rng)
        going = rollouts.discounts / (model.gamma or 1.0)
        alive = np.cumprod(np.vstack([np.ones(count), going]), axis=0)
        latest = lstd_matrices(
            rollouts.features, rollouts.discounts, alive[:-1], tuning.decay, tuning.damping
        )
        memory = _MEMORY * memory + 1
        gram, system = matrices = matrices + (latest - matrices) / memory

        table, shares = _rows(rollouts.features[:-1]), _rows(alive[:-1] / alive[:-1].sum())
        misses = _rows(rollouts.returns - rollouts.outputs[:-1, :, 0])
        moments = table.T @ (shares * misses).astype(table.dtype)
        weights[:, 0] += tuning.critic_step * (step := least_squares(system, moments, _RIDGE))

        pace = 1 - _SLOWING * turn / rounds
        rows, parts, steps = _actor_steps(simulator, features, weights, rollouts, shares, pace, rng)
        weighted = rows.T * parts.astype(rows.dtype)
        if rollouts.slopes is None:  # a rare state that was drawn for a probe would overshoot
            gram = (gram + weighted @ rows) / 2
        weights[:, 1:] += least_squares(gram, weighted @ steps.astype(rows.dtype), _RIDGE)

        continued = rng.random(count) < tuning.continued * alive[-1]
        points = np.where(continued[:, None], rollouts.points[-1], starts(count, rng))
    moved, spread = np.sqrt(abs(step @ gram @ step)), rollouts.returns.std()
    return Solved(weights, float(np.sqrt(shares @ misses**2)), bool(moved <= 0.1 * spread))


def _actor_steps(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    rollouts: Rollouts,
    shares: np.ndarray,
    pace: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some states' features and shares, and changes to the actor that the new critic favours."""
    model, bounds, tuning = simulator
    points, table, outputs = (_rows(part[:-1]) for part in rollouts[:3])
    wishes, (low, high) = outputs[:, 1:], model.action_limits
    if rollouts.slopes is None:
        rows = rng.choice(len(points), min(len(points) // 2, _MAX_PROBED), p=shares)
        points, table, wishes = points[rows], table[rows], wishes[rows]
        shares = np.full(len(rows), 1 / len(rows))

    def values(points: np.ndarray) -> np.ndarray:
        return (features(points) @ weights[:, :1]).clip(bounds.least, bounds.most)

    if rollouts.slopes is not None:
        slopes = _rows(rollouts.slopes)
        if not model.actions.continuous:  # the slope in an action's chance is its advantage
            targets = advantages(slopes, np.zeros(slopes.shape, bool))
            return table, shares, tuning.greedy_step * pace * (targets - wishes)
    else:
        actions = model.actions.around(wishes, tuning.probe)
        rewards, ahead = model.backup(points, actions, values)
        q_values = rewards + ahead[..., 0]
        if not model.actions.continuous:
            targets = advantages(q_values, model.support.unsupported(points))
            return table, shares, tuning.greedy_step * pace * (targets - wishes)
        (up, down), (more, less) = np.split(q_values, 2, axis=1), np.split(actions, 2, axis=1)
        slopes = (up - down) / np.maximum((more - less).sum(axis=2), 1e-9)
    ascent = _normalised(slopes, shares > 0.3 * shares.max()) - tuning.shrink * wishes
    excess = wishes - wishes.clip(low - tuning.overshoot, high + tuning.overshoot)
    return table, shares, tuning.actor_step * pace * ascent - 0.3 * excess


def advantages(q_values: np.ndarray, unsupported: np.ndarray) -> np.ndarray:
    """Q less its mean over actions, with an action that lacks data last.

    Large gaps are shrunk, or the few states that have them would take all of the fit.
    """
    lowest = q_values.min(axis=1, keepdims=True) - (q_values.std() or 1.0)
    gaps = np.where(unsupported, lowest, q_values)
    gaps -= gaps.mean(axis=1, keepdims=True)
    sizes = np.abs(gaps).max(axis=1, keepdims=True)
    usual = max(np.median(sizes), sizes.mean() / 4)  # in most states no action may matter
    return gaps / (1 + sizes / (_OUTLYING * usual or np.inf))


def _normalised(slopes: np.ndarray, live: np.ndarray) -> np.ndarray:
    """Softly clipped, since a few gradients through a contact are huge, and of unit size."""
    sizes = np.linalg.norm(slopes, axis=1, keepdims=True)
    slopes = slopes / np.sqrt(1 + (sizes / (_OUTLYING * np.median(sizes[live]) or np.inf)) ** 2)
    return slopes / (np.sqrt((slopes[live] ** 2).mean()) or 1.0)


def _rows(steps: np.ndarray) -> np.ndarray:
    return steps.reshape(-1, *steps.shape[2:])
