"""Rollouts under JAX, with the gradient of each λ-return in its action (Heess et al. 2015).

The gradient is taken in a perturbation of each action, which is itself zero.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from protorefine.config import Planner
from protorefine.control.policy import Features
from protorefine.control.rollouts import Rollouts, roll_out
from protorefine.models.actions import snapped, with_interactions
from protorefine.models.network.device import computing
from protorefine.models.pessimism import Objective, Simulator

# From states and encoded actions to next states, rewards and discounts.
_Step = Callable[[Any, Any], tuple[Any, Any, Any]]


class _Clipped(NamedTuple):
    """Continuous actions."""

    limits: Any
    saturated_gradient: Any
    modes: tuple[Any, ...]  # An array as long as each mode's values, since only shapes are static.

    def __call__(self, step: _Step, states: Any, means: Any, noise: Any, perturbation: Any) -> Any:
        unclipped = means + noise
        actions = unclipped.clip(*self.limits)
        # The perturbation comes after the clip, or a saturated action could never come back.
        actions = actions + self.saturated_gradient * _gradient_only(unclipped - actions)
        choices = tuple(map(len, self.modes))
        encodings = with_interactions(snapped(actions + perturbation, choices), sum(choices))
        return encodings, *step(states, encodings)


class _Softmax(NamedTuple):
    """Finite actions, drawn by the Gumbel-max trick. A perturbation mixes in the others' outcomes.

    No sample lies between two actions, so the networks' slope from one toward another says little
    about their difference. The other actions are therefore stepped too, with the same noise.
    Their differences in next state, reward and discount are then each valued to first order.

    No gradient passes through the choice. A good policy switches where two actions are worth the
    same, so moving the switch gains nothing, and the steep slopes there would only add noise.
    """

    encodings: Any
    temperature: Any

    def __call__(self, step: _Step, states: Any, actor: Any, noise: Any, perturbation: Any) -> Any:
        drawn, count = (actor / self.temperature + noise).argmax(axis=1), len(self.encodings)
        rivals = (drawn[:, None] + jnp.arange(1, count)) % count
        # The others have a share of zero, so stopping their gradients only saves work.
        others = jax.vmap(step, (None, 1), 1)(jax.lax.stop_gradient(states), self.encodings[rivals])
        shares = jnp.take_along_axis(perturbation, rivals, axis=1)

        def mixed(own: Any, other: Any) -> Any:
            differences = other - jax.lax.stop_gradient(own)[:, None]
            return own + jnp.einsum("na,na...->n...", shares, differences)

        return self.encodings[drawn], *map(mixed, step(states, self.encodings[drawn]), others)


def imagine_with_gradients(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    states: np.ndarray,
    config: Planner,
    rng: np.random.Generator,
) -> tuple[Rollouts, np.ndarray]:
    """The rollouts, and the (T, n, columns) gradients. Those of finite actions are advantages."""
    (model, objective), count = simulator, len(states)
    ensemble, shape = model.differentiable, (config.horizon, count, weights.shape[1] - 1)
    actor: _Clipped | _Softmax
    if model.actions.continuous:
        modes = tuple(np.zeros(count) for count in model.actions.choices)
        actor = _Clipped(model.action_limits, config.saturated_gradient, modes)
        action_noise = rng.normal(0, config.action_noise, shape)
    else:
        usual = float(np.abs(features(states) @ weights[:, 1:]).mean())
        actor = _Softmax(model.actions.grid_encodings, config.temperature * usual or np.inf)
        action_noise = rng.gumbel(size=shape)
    draws = [ensemble.draw_noise(count, rng) for _ in range(config.horizon)]
    noise = action_noise, tuple(np.array(part) for part in zip(*draws, strict=True))
    given = ensemble, objective, features, weights, actor, states, noise, config.trace_decay
    with computing("planning"):
        gradients, rollouts = jax.tree.map(np.asarray, _gradients(0 * action_noise, *given))
    # Only the first return was differentiated. Each later one enters it through these factors.
    factors = np.vstack([np.ones(count), config.trace_decay * rollouts.discounts[:-1]])
    gradients = gradients / np.maximum(np.cumprod(factors, axis=0), 1e-6)[..., None]
    if model.actions.continuous:
        inside = np.abs(rollouts.outputs[:-1, :, 1:] + action_noise) < 1
        gradients *= np.where(inside, 1, config.saturated_gradient)
    return rollouts, gradients


def _first_returns(
    perturbations: Any,
    ensemble: Any,
    objective: Objective,
    features: Features,
    weights: Any,
    actor: _Clipped | _Softmax,
    states: Any,
    noise: Any,
    trace_decay: Any,
) -> tuple[Any, Rollouts]:
    def act(states: Any, outputs: Any, given: Any) -> Any:
        perturbation, (action_noise, model_noise) = given
        values = jax.lax.stop_gradient(outputs[:, 0])

        def step(states: Any, encodings: Any) -> tuple[Any, Any, Any]:
            return objective.penalised(ensemble.sample(states, encodings, model_noise), values)

        return actor(step, states, outputs[:, 1:], action_noise, perturbation)

    inputs, scan = (perturbations, noise), jax.lax.scan
    rollouts = roll_out(act, features, weights, states, inputs, objective, trace_decay, scan)
    return rollouts.returns[0].sum(), rollouts


def _gradient_only(array: Any) -> Any:
    return array - jax.lax.stop_gradient(array)


_gradients = jax.jit(jax.grad(_first_returns, has_aux=True))
