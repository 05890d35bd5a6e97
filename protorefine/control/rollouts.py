"""Rollouts of the linear policy in the model."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from protorefine.control.features import Features
from protorefine.control.finite.policy import Scales
from protorefine.control.starts import Starts
from protorefine.control.tuning import Tuning
from protorefine.data.samples import Samples
from protorefine.maths.linear.returns import lambda_returns
from protorefine.models.actions import best_allowed
from protorefine.models.continuous import ContinuousModel, Forecast


class Bounds(NamedTuple):
    """What the rewards seen allow a value to be. Unclipped, a critic can diverge."""

    least: float
    most: float
    floor: float  # the value that leaving the data is feared to have

    @classmethod
    def of(cls, samples: Samples, gamma: float, forfeit: float = 0.0) -> Self:
        last = samples.rewards[samples.terminated] - forfeit
        going = samples.rewards[~samples.terminated] / (1 - gamma)
        sums = np.append(going, 0 * last)
        # A mishap undoes all progress. The mean alone rises with the policy, and ceases to deter.
        first = going[samples.starts[~samples.terminated]]
        floor = min([*last, *(part.mean() for part in (going, first) if len(part))])
        return cls(sums.min() + last.min(initial=0), sums.max() + last.max(initial=0), floor)

    def scales(self, gamma: float) -> Scales:
        return Scales(gamma, (1 - gamma) * (self.most - self.least) / 2 or 1.0, self.floor)


class Rollouts(NamedTuple):
    """T steps of n rollouts, with time first. The first three hold the last state too."""

    points: Any  # (T + 1, n, D)
    features: Any  # (T + 1, n, K)
    outputs: Any  # (T + 1, n, 1 + columns) of the critic and the actor
    discounts: Any  # (T, n) γ times the chance of going on
    returns: Any  # (T, n) λ-returns
    slopes: Any = None  # (T, n, k) their gradients in the actions, if the model gives them


class Simulator(NamedTuple):
    model: ContinuousModel
    bounds: Bounds
    tuning: Tuning

    def imagine(
        self, features: Features, weights: np.ndarray, points: np.ndarray, rng: np.random.Generator
    ) -> Rollouts:
        model, bounds, tuning = self

        def step(points: np.ndarray, outputs: np.ndarray, _: int) -> tuple[np.ndarray, ...]:
            step = model.draw(points, self._noisy_actions(points, outputs, rng), rng)
            feared = np.minimum(outputs[:, 0], bounds.floor)
            return doubted(step.charged(model.forfeit), feared, model.gamma)

        times = range(tuning.length)
        return roll_out(step, features, weights, points, times, bounds[:2], tuning.decay, _scan)

    def visited(
        self,
        outputs: Callable[[np.ndarray], np.ndarray],
        starts: Starts,
        count: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """About `count` points: half are starts, and half lie along rollouts from others."""
        found, points = [starts(count // 2, rng)], starts(count // self.tuning.length, rng)
        for _ in range(self.tuning.length):
            step = self.model.draw(points, self._noisy_actions(points, outputs(points), rng), rng)
            going = rng.random((len(points), 1)) < step.going[:, None]
            found.append(
                points := np.where(going, step.next_points, rng.choice(found[0], len(points)))
            )
        return np.vstack(found[::2])

    def _noisy_actions(
        self, points: np.ndarray, outputs: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        model, wishes = self.model, outputs[:, 1:]
        if model.actions.continuous:
            return rng.normal(wishes, self.tuning.noise).clip(*model.action_limits)
        draws = rng.random(outputs.shape)
        scores = np.where(draws[:, :1] < self.tuning.epsilon, draws[:, 1:], wishes)
        return 1.0 * best_allowed(scores, model.support.allowed(points))[:, None]


def doubted(step: Forecast, feared: Any, gamma: float) -> tuple[Any, Any, Any]:
    """Points, rewards and discounts, if by the chance of its doubt a step pays `feared` and ends.

    That must never be above the state's own value, or leaving the data would be a way out.
    """
    reached, rewards, going, doubts = step
    return reached, rewards + doubts * (feared - rewards), gamma * going * (1 - doubts)


def roll_out(
    step: Callable[[Any, Any, Any], tuple[Any, ...]],
    features: Features,
    weights: Any,
    points: Any,
    chances: Any,
    limits: Any,
    decay: float,
    scan: Callable[..., Any],
) -> Rollouts:
    """On NumPy's arrays or JAX's.

    `step` takes points, the policy's outputs and one of `chances` to points, rewards and discounts.
    """

    def state(points: Any) -> tuple[Any, Any, Any]:
        here = features(points)
        return points, here, here @ weights

    def advance(now: Any, chance: Any) -> Any:
        reached, rewards, discounts = step(now[0], now[2], chance)
        return (after := state(reached)), (*after, rewards, discounts)

    xp, first = points.__array_namespace__(), state(points)
    *later, rewards, discounts = scan(advance, first, chances)[1]
    returns = lambda_returns(rewards, discounts, later[2][..., 0].clip(*limits), decay)
    path, table, outputs = (xp.concat([a[None], b]) for a, b in zip(first, later, strict=True))
    return Rollouts(path, table, outputs, discounts, xp.stack(returns))


def _scan(advance: Callable[[Any, Any], Any], state: Any, inputs: Any) -> tuple[Any, Any]:
    """A loop in the form of JAX's `scan`."""
    found = []
    for given in inputs:
        state, outputs = advance(state, given)
        found.append(outputs)
    return state, [np.array(part) for part in zip(*found, strict=True)]
