"""Rollouts in the network model under JAX, with the gradient of each λ-return in its action."""

from typing import Any, NamedTuple, cast

import jax
import numpy as np

from protorefine.control.features import Features
from protorefine.control.rollouts import Rollouts, Simulator, doubted, roll_out
from protorefine.models.network.device import one_core
from protorefine.models.network.model import Ensemble, NetworkModel

_SATURATED = 0.3  # the share of its gradient that an action past its limit keeps


class _Clipped(NamedTuple):
    """Continuous actions."""

    limits: Any

    def __call__(self, wishes: Any, noise: Any, nudge: Any) -> Any:
        wishes = wishes + noise
        # The nudge comes after the clip, or a saturated action could never come back.
        actions = wishes.clip(*self.limits)
        return actions + _SATURATED * _slope_only(wishes - actions) + nudge


class _Softmax(NamedTuple):
    """Finite actions: one is drawn, and the gradient is that of their chances."""

    codes: Any
    temperature: Any

    def __call__(self, advantages: Any, noise: Any, nudge: Any) -> Any:
        scores = advantages / self.temperature
        drawn = jax.nn.one_hot((scores + noise).argmax(axis=1), len(self.codes))
        return (drawn + _slope_only(jax.nn.softmax(scores)) + nudge) @ self.codes


def imagine_with_slopes(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    points: np.ndarray,
    rng: np.random.Generator,
) -> Rollouts:
    model, tuning, count = cast(NetworkModel, simulator.model), simulator.tuning, len(points)
    shape, actor = (
        (tuning.length, count, weights.shape[1] - 1),
        _actor(simulator, features, weights, points),
    )
    continuous = model.actions.continuous
    noise = rng.normal(0, tuning.noise, shape) if continuous else rng.gumbel(size=shape)
    draws = [model.ensemble.chance(count, rng) for _ in range(tuning.length)]
    chances = noise, tuple(np.array(part) for part in zip(*draws, strict=True))
    numbers = tuple(map(float, (*simulator.bounds, model.forfeit, model.gamma, tuning.decay)))
    given = model.ensemble, features, weights, actor, points, chances, numbers
    with jax.default_device(one_core()):
        slopes, rollouts = jax.tree.map(np.asarray, _slopes(0 * noise, *given))
    # Later returns reach the first one through these factors.
    reach = np.cumprod(np.vstack([np.ones(count), tuning.decay * rollouts.discounts[:-1]]), axis=0)
    slopes = slopes / np.maximum(reach, 1e-6)[..., None]
    if continuous:
        slopes *= np.where(np.abs(rollouts.outputs[:-1, :, 1:] + noise) < 1, 1, _SATURATED)
    return rollouts._replace(slopes=slopes)


def _actor(
    simulator: Simulator, features: Features, weights: np.ndarray, points: np.ndarray
) -> _Clipped | _Softmax:
    model = simulator.model
    if model.actions.continuous:
        return _Clipped(model.action_limits)
    usual = float(np.abs(features(points) @ weights[:, 1:]).mean())
    return _Softmax(model.actions.grid_codes, simulator.tuning.temperature * usual or np.inf)


def _first_returns(
    nudges: Any,
    ensemble: Ensemble,
    features: Features,
    weights: Any,
    actor: _Clipped | _Softmax,
    points: Any,
    chances: Any,
    numbers: Any,
) -> tuple[Any, Rollouts]:
    least, most, floor, forfeit, gamma, decay = numbers

    def step(points: Any, outputs: Any, given: Any) -> tuple[Any, Any, Any]:
        nudge, (noise, chance) = given
        step = ensemble.draw(points, actor(outputs[:, 1:], noise, nudge), chance)
        feared = jax.lax.stop_gradient(outputs[:, 0]).clip(max=floor)
        return doubted(step.charged(forfeit), feared, gamma)

    inputs, limits = (nudges, chances), (least, most)
    rollouts = roll_out(step, features, weights, points, inputs, limits, decay, jax.lax.scan)
    return rollouts.returns[0].sum(), rollouts


def _slope_only(array: Any) -> Any:
    return array - jax.lax.stop_gradient(array)


_slopes = jax.jit(jax.grad(_first_returns, has_aux=True))
