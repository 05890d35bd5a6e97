"""Short rollouts of the linear policy in the model, from sampled states (Janner et al. 2019)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from protorefine.config import Planner
from protorefine.control.policy import Features
from protorefine.data.samples import Samples
from protorefine.maths.linear.least_squares import lambda_returns, numpy_scan
from protorefine.maths.refinement.cover import euclidean_cover
from protorefine.models.actions import best_allowed
from protorefine.models.normaliser import is_binary
from protorefine.models.pessimism import Objective, Simulator
from protorefine.models.world_model import WorldModel

_COVERED, _COVER = 3000, 300  # Covering starts are a cover of 300 among 3,000 random samples.
_RECENCY = 1.5  # A sample's age is a uniform draw to this power.


class Starts:
    """Where rollouts start: at samples, the recent ones more often, mixed as `Planner` says."""

    def __init__(
        self, model: WorldModel, samples: Samples, config: Planner, rng: np.random.Generator
    ) -> None:
        self._states, self._config = model.normaliser(samples.observations), config
        self._initial = np.flatnonzero(samples.starts | ~samples.starts.any())
        some = rng.permutation(len(samples))[:_COVERED]
        self._covering = some[euclidean_cover(self._states[some] @ model.metric, _COVER, rng)]
        self._range = self._states.min(axis=0), self._states.max(axis=0)
        # Between two whole numbers, or the two values of a flag, there is no state to model.
        whole = (samples.observations[some] % 1 == 0).all(axis=0)[model.normaliser.columns]
        self._jittered = ~(whole | is_binary(self._states, *self._range))

    def __call__(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, D) states."""
        states, config, (age, source, moved) = self._states, self._config, rng.random((3, count))
        rows = len(states) - 1 - (len(states) * age**_RECENCY).astype(int)
        rows = np.where(source < config.covering_starts, rng.choice(self._covering, count), rows)
        rows = np.where(source > 1 - config.initial_starts, rng.choice(self._initial, count), rows)
        here, there = states[rng.integers(len(states), size=(2, count))]
        offsets = config.start_jitter * (here - there) * self._jittered * (moved[:, None] < 0.5)
        return np.clip(states[rows] + offsets, *self._range)


class Rollouts(NamedTuple):
    """T steps of n rollouts, with time first. The first three fields hold the last state too."""

    states: Any  # (T + 1, n, D)
    features: Any  # (T + 1, n, K)
    outputs: Any  # (T + 1, n, 1 + columns) of the critic and the actor
    actions: Any  # (T, n, k)
    discounts: Any  # (T, n) γ times the probability of continuing
    returns: Any  # (T, n) λ-returns


def imagine(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    states: np.ndarray,
    config: Planner,
    rng: np.random.Generator,
) -> Rollouts:
    def step(states: np.ndarray, outputs: np.ndarray, _: int) -> tuple[np.ndarray, ...]:
        actions = _noisy_actions(simulator.model, states, outputs, config, rng)
        return actions, *simulator.sample(states, actions, outputs[:, 0], rng)

    times, objective = range(config.horizon), simulator.objective
    return roll_out(step, features, weights, states, times, objective, config.trace_decay)


def roll_out(
    step: Callable[[Any, Any, Any], tuple[Any, ...]],
    features: Features,
    weights: Any,
    states: Any,
    inputs: Any,
    objective: Objective,
    trace_decay: float,
    scan: Callable[..., Any] = numpy_scan,
) -> Rollouts:
    """The loop and its λ-returns, on NumPy's arrays or JAX's.

    `step` takes states, the policy's outputs and one of `inputs`. It gives the actions taken, and
    then the next states, rewards and discounts.
    """

    def evaluated(states: Any) -> tuple[Any, Any, Any]:
        phi = features(states)
        return states, phi, phi @ weights

    def advance(now: Any, given: Any) -> Any:
        actions, reached, rewards, discounts = step(now[0], now[2], given)
        return (after := evaluated(reached)), (*after, actions, rewards, discounts)

    xp, first = states.__array_namespace__(), evaluated(states)
    *later, actions, rewards, discounts = scan(advance, first, inputs)[1]
    # Without this clip, a critic can diverge.
    next_values = later[2][..., 0].clip(objective.low, objective.high)
    returns = lambda_returns(rewards, discounts, next_values, trace_decay, scan)
    path, phi, outputs = (xp.concat([a[None], b]) for a, b in zip(first, later, strict=True))
    return Rollouts(path, phi, outputs, actions, discounts, returns)


def visited_states(
    model: WorldModel,
    outputs: Callable[[np.ndarray], np.ndarray],
    starts: Starts,
    count: int,
    config: Planner,
    rng: np.random.Generator,
) -> np.ndarray:
    """About `count` states: half are starts, and half lie along rollouts from other starts."""
    found, states = [starts(count // 2, rng)], starts(count // config.horizon, rng)
    for _ in range(config.horizon):
        step = model.step(states, _noisy_actions(model, states, outputs(states), config, rng), rng)
        continues = rng.random((len(states), 1)) < step.continuation[:, None]
        states = np.where(continues, step.next_states, rng.choice(found[0], len(states)))
        found.append(states)
    return np.vstack(found[::2])  # Neighbouring steps are alike, so every other one is enough.


def _noisy_actions(
    model: WorldModel,
    states: np.ndarray,
    outputs: np.ndarray,
    config: Planner,
    rng: np.random.Generator,
) -> np.ndarray:
    if model.actions.continuous:
        return model.actions.applied(rng.normal(outputs[:, 1:], config.action_noise))
    draws = rng.random(outputs.shape)
    scores = np.where(draws[:, :1] < config.epsilon, draws[:, 1:], outputs[:, 1:])
    return 1.0 * best_allowed(scores, model.support.allowed(states))[:, None]
