"""Rollouts under JAX, with the gradient of each λ-return in its action (Heess et al. 2015).

The gradient is taken in a perturbation of each action, which is itself zero.
"""

from typing import Any

import jax
import numpy as np

from protorefine.config import Planner
from protorefine.control.policy import Features
from protorefine.control.rollouts import Rollouts, roll_out
from protorefine.models.network.device import one_core
from protorefine.models.pessimism import Objective, Simulator


def imagine_with_gradients(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    states: np.ndarray,
    config: Planner,
    rng: np.random.Generator,
) -> tuple[Rollouts, np.ndarray]:
    """The rollouts of continuous actions, and the (T, n, k) gradients."""
    (model, objective), count = simulator, len(states)
    ensemble, shape = model.differentiable, (config.horizon, count, weights.shape[1] - 1)
    action_noise = rng.normal(0, config.action_noise, shape)
    draws = [ensemble.draw_noise(count, rng) for _ in range(config.horizon)]
    noise = action_noise, tuple(np.array(part) for part in zip(*draws, strict=True))
    numbers = model.action_limits, config.saturated_gradient, config.trace_decay
    given = ensemble, objective, features, weights, states, noise, *numbers
    with jax.default_device(one_core()):
        gradients, rollouts = jax.tree.map(np.asarray, _gradients(0 * action_noise, *given))
    # Only the first return was differentiated. Each later one enters it through these factors.
    factors = np.vstack([np.ones(count), config.trace_decay * rollouts.discounts[:-1]])
    gradients = gradients / np.maximum(np.cumprod(factors, axis=0), 1e-6)[..., None]
    inside = np.abs(rollouts.outputs[:-1, :, 1:] + action_noise) < 1
    return rollouts, gradients * np.where(inside, 1, config.saturated_gradient)


def _first_returns(
    perturbations: Any,
    ensemble: Any,
    objective: Objective,
    features: Features,
    weights: Any,
    states: Any,
    noise: Any,
    limits: Any,
    saturated_gradient: Any,
    trace_decay: Any,
) -> tuple[Any, Rollouts]:
    def step(states: Any, outputs: Any, given: Any) -> tuple[Any, ...]:
        perturbation, (action_noise, model_noise) = given
        unclipped = outputs[:, 1:] + action_noise
        excess = unclipped - (clipped := unclipped.clip(*limits))
        # The perturbation comes after the clip, or a saturated action could never come back.
        leak = saturated_gradient * (excess - jax.lax.stop_gradient(excess))
        actions, values = clipped + leak + perturbation, jax.lax.stop_gradient(outputs[:, 0])
        return actions, *objective.penalised(ensemble.sample(states, actions, model_noise), values)

    inputs, scan = (perturbations, noise), jax.lax.scan
    rollouts = roll_out(step, features, weights, states, inputs, objective, trace_decay, scan)
    return rollouts.returns[0].sum(), rollouts


_gradients = jax.jit(jax.grad(_first_returns, has_aux=True))
