"""Least-squares policy iteration on imagined rollouts (after Lagoudakis and Parr 2003).

The critic takes damped LSTD(λ) steps. The actor is fitted by least squares to slightly better
actions, which is a natural-gradient step (Kakade 2001).
"""

from typing import NamedTuple

import numpy as np

from protorefine.config import Planner
from protorefine.control.policy import Features
from protorefine.control.rollouts import Rollouts, Starts, imagine
from protorefine.maths.linear.least_squares import rollout_matrices, solve_ridge
from protorefine.models.pessimism import Simulator

_MAX_PROBED = 1000  # Without gradients, actions are compared at this many states in a round.
_SETTLED = 0.1  # A round has converged if it moves values by less than this share of their spread.


class Solved(NamedTuple):
    weights: np.ndarray
    residual: float  # the root mean square of λ-return less value, in the last round
    converged: bool


def iterate_policy(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    starts: Starts,
    rounds: int,
    count: int,
    config: Planner,
    rng: np.random.Generator,
) -> Solved:
    """Each round imagines `count` rollouts, evaluates the actor on them, and improves it."""
    model, roll = simulator.model, imagine
    # Masks need a search of the samples at each step, which JAX cannot do.
    if model.differentiable and not model.support.restricted:
        from protorefine.control import gradients  # JAX is slow to import.

        roll = gradients.imagine_with_gradients
    weights, states = weights.copy(), starts(count, rng)
    matrices, memory = np.zeros((2, len(weights), len(weights))), 0.0
    for turn in range(rounds):
        rollouts = roll(simulator, features, weights, states, config, rng)
        continuation = rollouts.discounts / (simulator.objective.gamma or 1.0)
        survival = np.cumprod(np.vstack([np.ones(count), continuation]), axis=0)
        latest = rollout_matrices(
            rollouts.features, rollouts.discounts, survival[:-1], config.trace_decay, config.damping
        )
        memory = config.matrix_memory * memory + 1
        gram, system = matrices = matrices + (latest - matrices) / memory

        # The critic: w += step × A⁻¹ Φᵀ(G - Φw), with each state weighted by its survival.
        phi, shares = _rows(rollouts.features[:-1]), _rows(survival[:-1] / survival[:-1].sum())
        residuals = _rows(rollouts.returns - rollouts.outputs[:-1, :, 0])
        step = solve_ridge(system, phi.T @ (shares * residuals).astype(phi.dtype), config.ridge)
        weights[:, 0] += config.critic_step * step

        # The actor: W += (ΦᵀΦ)⁻¹ Φᵀ(the changes that the new critic favours).
        pace = 1 - config.step_decay * turn / rounds
        found = _improvements(simulator, features, weights, rollouts, shares, pace, config, rng)
        weighted = found.phi.T * found.shares.astype(found.phi.dtype)
        if rollouts.gradients is None:
            # The states drawn join the Gram matrix, or the step would overshoot at a rare one.
            gram = (gram + weighted @ found.phi) / 2
        moments = weighted @ found.changes.astype(found.phi.dtype)
        weights[:, 1:] += solve_ridge(gram, moments, config.ridge)

        continued = rng.random(count) < config.continued_starts * survival[-1]
        states = np.where(continued[:, None], rollouts.states[-1], starts(count, rng))
    converged = np.sqrt(abs(step @ gram @ step)) <= _SETTLED * rollouts.returns.std()
    return Solved(weights, float(np.sqrt(shares @ residuals**2)), bool(converged))


class _Improvements(NamedTuple):
    phi: np.ndarray  # (n, K) at some of the rollouts' states
    shares: np.ndarray  # (n,) their weights
    changes: np.ndarray  # (n, columns) to the actor's outputs there


def _improvements(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    rollouts: Rollouts,
    shares: np.ndarray,
    pace: float,
    config: Planner,
    rng: np.random.Generator,
) -> _Improvements:
    """Toward each finite action's advantage, or up the gradient of Q in a continuous action."""
    (model, objective), (low, high) = simulator, simulator.model.action_limits
    states, phi, outputs = (_rows(part[:-1]) for part in rollouts[:3])
    actor, unsupported = outputs[:, 1:], np.array(False)
    if rollouts.gradients is not None:
        # The gradient in a finite action's probability is that action's value.
        q_values = gradients = _rows(rollouts.gradients)
    else:
        rows = rng.choice(len(states), min(len(states) // 2, _MAX_PROBED), p=shares)
        states, phi, actor = states[rows], phi[rows], actor[rows]
        shares = np.full(len(rows), 1 / len(rows))
        actions = model.actions.around(actor, config.finite_difference)
        rewards, ahead = simulator.backup(
            states,
            actions,
            lambda reached: (features(reached) @ weights[:, :1]).clip(
                objective.low, objective.high
            ),
        )
        q_values = rewards + ahead[..., 0]
        if model.actions.continuous:
            (up, down), (more, less) = np.split(q_values, 2, axis=1), np.split(actions, 2, axis=1)
            gradients = (up - down) / np.maximum((more - less).sum(axis=2), 1e-9)
        else:
            unsupported = model.support.unsupported(states)

    if not model.actions.continuous:
        targets = advantages(q_values, unsupported, config.soft_clip)
        return _Improvements(phi, shares, config.greedy_step * pace * (targets - actor))
    likely = shares > 0.3 * shares.max()
    ascent = _normalised(gradients, likely, config.soft_clip) - config.action_decay * actor
    excess = actor - actor.clip(low - config.overshoot, high + config.overshoot)
    changes = config.actor_step * pace * ascent - config.overshoot_pull * excess
    return _Improvements(phi, shares, changes)


def advantages(q_values: np.ndarray, unsupported: np.ndarray, soft_clip: float) -> np.ndarray:
    """Q less its mean over actions, with an unsupported action last.

    Large advantages are shrunk, or the few states that have them would dominate the fit.
    """
    lowest = q_values.min(axis=1, keepdims=True) - (q_values.std() or 1.0)
    found = np.where(unsupported, lowest, q_values)
    found -= found.mean(axis=1, keepdims=True)
    sizes = np.abs(found).max(axis=1, keepdims=True)
    usual = max(np.median(sizes), sizes.mean() / 4)  # In most states no action may matter.
    return found / (1 + sizes / (soft_clip * usual or np.inf))


def _normalised(gradients: np.ndarray, likely: np.ndarray, soft_clip: float) -> np.ndarray:
    """Softly clipped, since a few gradients through a contact are huge, and scaled to unit size."""
    sizes = np.linalg.norm(gradients, axis=1, keepdims=True)
    limit = soft_clip * np.median(sizes[likely]) or np.inf
    gradients = gradients / np.sqrt(1 + (sizes / limit) ** 2)
    return gradients / (np.sqrt((gradients[likely] ** 2).mean()) or 1.0)


def _rows(steps: np.ndarray) -> np.ndarray:
    return steps.reshape(-1, *steps.shape[2:])
