"""The gradient of each λ-return in its action, for a model that JAX cannot differentiate.

The costate, which is the return's gradient in the embedded state, is carried backward along each
rollout (Pontryagin et al. 1962). The model's own derivatives are finite differences.
"""

import numpy as np
from scipy.linalg import null_space

from protorefine.config import Planner
from protorefine.control.policy import Features
from protorefine.control.rollouts import Rollouts
from protorefine.models.pessimism import Simulator


def return_gradients(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    rollouts: Rollouts,
    config: Planner,
    rng: np.random.Generator,
) -> np.ndarray:
    """(T, n, k) for continuous actions. With U = (1 - λ) V(x′) + λ G′ and the discount d,

    G = r + d U, so dG = dr + U dd + d ((1 - λ) ∇V(x′) + λ ∇G′) · dx′.
    """
    phi, actions, decay = rollouts.features, rollouts.actions, config.trace_decay
    (low, high), axes = simulator.model.action_limits, features.metric
    # An action may work through a noisy direction that the metric has dropped, so a few are added.
    if (dropped := null_space(axes.T)).shape[1] <= axes.shape[1]:
        axes = np.hstack([axes, dropped])
    jacobians, rank = _jacobians(simulator, axes, rollouts, config, rng), axes.shape[1]
    padding = np.eye(features.metric.shape[1], rank)
    values = rollouts.outputs[1:, :, 0].clip(simulator.objective.low, simulator.objective.high)
    futures = (1 - decay) * values + decay * np.vstack([rollouts.returns[1:], values[-1]])
    gradients, ones = np.zeros(actions.shape), np.ones((actions.shape[1], 1))
    costates = features.gradients(phi[-1], ones * weights[:, 0]) @ padding
    for time in reversed(range(len(actions))):
        ahead = rollouts.discounts[time, :, None] * costates
        outer = np.concatenate([ahead, ones, futures[time, :, None]], axis=1)
        total = np.einsum("nio,no->ni", jacobians[time], outer)
        gradients[time] = total[:, rank:]
        # The state also counts through the action that it calls for, unless that is saturated.
        free = (actions[time] > low) & (actions[time] < high)
        read = np.concatenate([(1 - decay) * ones, decay * free * gradients[time]], axis=1)
        costates = features.gradients(phi[time], read @ weights.T) @ padding
        costates += decay * total[:, :rank]
    return gradients


def _jacobians(
    simulator: Simulator,
    metric: np.ndarray,
    rollouts: Rollouts,
    config: Planner,
    rng: np.random.Generator,
) -> np.ndarray:
    """(T, n, r + k, r + 2) of the next embedding, reward and discount, in the embedding and action.

    Each difference is taken on a random side, so that its mean is a central one.
    """
    states, actions = np.concatenate(rollouts.states[:-1]), np.concatenate(rollouts.actions)
    (low, high), (width, rank), axes = simulator.model.action_limits, metric.shape, actions.shape[1]
    sizes = np.repeat([config.state_nudge, config.action_nudge], [rank, axes])
    steps = sizes * rng.choice([-1, 1], (len(states), rank + axes))
    nudged = actions + steps[:, rank:]
    steps[:, rank:] *= np.where((nudged < low) | (nudged > high), -1, 1)
    moves = np.zeros((rank + axes, width + axes))
    moves[:rank, :width], moves[rank:, width:] = unit_moves(states, metric), np.eye(axes)
    moves[rank : rank + simulator.model.actions.scores] = 0  # Nothing lies between two modes.
    offsets = np.pad(steps[..., None] * moves, [(0, 0), (1, 0), (0, 0)])
    pairs = np.concatenate(np.hstack([states, actions])[:, None] + offsets)
    reached, *paid = simulator.mean(*map(np.ascontiguousarray, np.split(pairs, [width], axis=1)))
    found = np.column_stack([reached @ metric, *paid]).reshape(len(states), -1, rank + 2)
    differences = (found[:, 1:] - found[:, :1]) / steps[..., None]
    return differences.reshape(*rollouts.actions.shape[:2], rank + axes, rank + 2)


def unit_moves(states: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """(r, D) the usual change of these states for one unit along each axis of their embedding."""
    centred = states - states.mean(axis=0)
    return np.linalg.lstsq(centred @ metric, centred, rcond=1e-6)[0]
