"""Least-squares policy iteration on imagined rollouts (after Lagoudakis and Parr 2003).

The critic takes damped LSTD(λ) steps. The actor is fitted by least squares to slightly better
actions, which is a natural-gradient step (Kakade 2001).
"""

from typing import NamedTuple

import numpy as np

from protorefine.config import Planner
from protorefine.control.advantages import advantages, backed_up_advantages
from protorefine.control.costates import return_gradients
from protorefine.control.metric_learning import with_learned_metrics
from protorefine.control.policy import Features
from protorefine.control.rollouts import Rollouts, Starts, imagine
from protorefine.maths.linear.least_squares import rollout_matrices, solve_ridge
from protorefine.models.pessimism import Simulator
from protorefine.models.world_model import WorldModel

_METRIC_EVERY = 3  # rounds
_MAX_PROBED = 1000  # Finite actions and modes are compared at this many states in a round.
_MAX_STEPPED = 8  # More finite actions than this are compared by the critic, not by gradients.
_SETTLED = 0.1  # A round has converged if it moves values by less than this share of their spread.


class Solved(NamedTuple):
    features: Features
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
    (model, objective), weights, states = simulator, weights.copy(), starts(count, rng)
    matrices, memory = np.zeros((2, len(weights), len(weights))), 0.0
    for turn in range(rounds):
        rollouts, gradients = _imagine(simulator, features, weights, states, config, rng)
        continuation = rollouts.discounts / (objective.gamma or 1.0)
        survival = np.cumprod(np.vstack([np.ones(count), continuation]), axis=0)
        latest = rollout_matrices(
            rollouts.features, rollouts.discounts, survival[:-1], config.trace_decay, config.damping
        )
        memory = config.matrix_memory * memory + 1
        gram, system = matrices = matrices + (latest - matrices) / memory

        # The critic: w += step × A⁻¹ Φᵀ(G - Φw), with each state weighted by its survival.
        visited, phi, outputs = (_rows(part[:-1]) for part in rollouts[:3])
        shares, returns = _rows(survival[:-1] / survival[:-1].sum()), _rows(rollouts.returns)
        residuals = returns - outputs[:, 0]
        step = solve_ridge(system, phi.T @ (shares * residuals).astype(phi.dtype), config.ridge)
        weights[:, 0] += config.critic_step * step

        # The actor: W += (ΦᵀΦ)⁻¹ Φᵀ(the changes that would raise the return).
        pace, actor = 1 - config.step_decay * turn / rounds, outputs[:, 1:]
        rows, changes = np.arange(len(phi)), np.zeros(actor.shape)
        if gradients is not None:
            changes = _ascent(model, actor, _rows(gradients), shares, pace, config)
            moments = (phi.T * shares.astype(phi.dtype)) @ changes.astype(phi.dtype)
            weights[:, 1:] += solve_ridge(gram, moments, config.actor_ridge)
        if columns := actor.shape[1] if gradients is None else model.actions.scores:
            most = min(len(phi) // 2, _MAX_PROBED, max(config.probed_pairs // columns, 1))
            rows = rng.choice(len(phi), most, p=shares)
            probed = visited[rows], actor[rows], config.soft_clip, rng
            targets = backed_up_advantages(simulator, features, weights, *probed)
            changes[rows, :columns] = config.greedy_step * pace * (targets - actor[rows, :columns])
            # The states drawn join the Gram matrix, or the step would overshoot at a rare one.
            weighted = phi[rows].T / len(rows)
            joined, moments = (gram + weighted @ phi[rows]) / 2, weighted @ changes[rows, :columns]
            weights[:, 1 : 1 + columns] += solve_ridge(joined, moments, config.actor_ridge)

        # The metric: down the gradient of what the weights could not fit.
        if config.metric_steps and turn % _METRIC_EVERY == 0 and turn < rounds - _METRIC_EVERY:
            targets = np.column_stack([returns, actor + changes])[rows]
            likely = rng.random(len(rows)) * shares.max() < shares[rows]
            anchors = model.normaliser(np.vstack([layer.prototypes for layer in features.layers]))
            given = visited[rows][likely], weights, targets[likely]
            features = with_learned_metrics(features, anchors, *given, config, rng)

        continued = rng.random(count) < config.continued_starts * survival[-1]
        states = np.where(continued[:, None], rollouts.states[-1], starts(count, rng))
    converged = np.sqrt(abs(step @ gram @ step)) <= _SETTLED * returns.std()
    return Solved(features, weights, float(np.sqrt(shares @ residuals**2)), bool(converged))


def gives_gradients(model: WorldModel) -> bool:
    """Finite actions must be few, as each is tried at every step of a rollout.

    They also need JAX, and then no masks, which take a search of the samples each step.
    """
    if model.actions.continuous:
        return True
    few = len(model.actions) <= _MAX_STEPPED
    return bool(few and model.differentiable and not model.support.restricted)


def _imagine(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    states: np.ndarray,
    config: Planner,
    rng: np.random.Generator,
) -> tuple[Rollouts, np.ndarray | None]:
    """Rollouts and, if the model gives it, the gradient of each λ-return in its action."""
    if gives_gradients(model := simulator.model) and model.differentiable:
        from protorefine.control import gradients  # JAX is slow to import.

        return gradients.imagine_with_gradients(simulator, features, weights, states, config, rng)
    rollouts = imagine(simulator, features, weights, states, config, rng)
    if not gives_gradients(model):
        return rollouts, None
    return rollouts, return_gradients(simulator, features, weights, rollouts, config, rng)


def _ascent(
    model: WorldModel,
    actor: np.ndarray,
    gradients: np.ndarray,
    shares: np.ndarray,
    pace: float,
    config: Planner,
) -> np.ndarray:
    """Toward finite actions' advantages, or up the gradient and back from far past the limits."""
    if not model.actions.continuous:
        targets = advantages(gradients, np.array(False), config.soft_clip)
        return config.greedy_step * pace * (targets - actor)
    likely, (low, high) = shares > 0.3 * shares.max(), model.action_limits
    ascent = _normalised(gradients, likely, config.soft_clip) - config.action_decay * actor
    excess = actor - actor.clip(low - config.overshoot, high + config.overshoot)
    changes = config.actor_step * pace * ascent - config.overshoot_pull * excess
    changes[:, : model.actions.scores] = 0
    return changes


def _normalised(gradients: np.ndarray, likely: np.ndarray, soft_clip: float) -> np.ndarray:
    """Softly clipped, since a few gradients through a contact are huge, and scaled to unit size."""
    sizes = np.linalg.norm(gradients, axis=1, keepdims=True)
    limit = soft_clip * np.median(sizes[likely]) or np.inf
    gradients = gradients / np.sqrt(1 + (sizes / limit) ** 2)
    return gradients / (np.sqrt((gradients[likely] ** 2).mean()) or 1.0)


def _rows(steps: np.ndarray) -> np.ndarray:
    return steps.reshape(-1, *steps.shape[2:])
