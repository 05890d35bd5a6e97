"""Behaviour while learning: follow a plan in which the unknown is worth more than anything known.

Each step leaks a little probability to an optimistic value, the more the farther it is from the
data. With no reward in sight the plan heads for the frontier; later it turns to holes and rewards.
"""

from functools import cached_property

import numpy as np

from protorefine.agents.exploration.random import Habits, NoisyExplorer
from protorefine.control.policy import RolloutPolicy
from protorefine.data.samples import Samples
from protorefine.models.actions import best_allowed
from protorefine.models.steps import Steps

_CURIOSITY = 0.03  # the most that a step leaks
_FAR = 33.0  # the squared distance from the samples' mean at which it leaks half of that
_HOLE = 2.0  # the same from the nearest samples, or the plan would keep to corners that it knows
_FILLABLE = 3  # coordinates; in more, nearly everywhere is a hole
_HABITS = Habits(noise=0.15, share=0.05, reach=0.2, lookahead=1)
_STRETCH = 200  # steps
_CURIOUS_STEPS = 600  # the share of curious stretches is this over the steps taken
_MIN_CURIOUS = 0.1


class NoveltyExplorer(NoisyExplorer):
    """Follows the curious plan for some stretches and the policy for the others."""

    def __init__(self, policy: RolloutPolicy, samples: Samples, seen: int) -> None:
        super().__init__(policy, _HABITS)
        self._gamma = policy.model.gamma
        self._scale, horizon = np.abs(samples.rewards).mean() or 1.0, 1 / (1 - self._gamma)
        best = (np.where(samples.terminated, 1, horizon) * samples.rewards).max()
        self._v_max = best + self._scale * horizon
        # While only actions cost, the cheapest course is to sit still; so all are paid alike.
        flat = samples.uninformative(policy.model.layout)
        self._flat_reward = samples.rewards.max() if flat else None
        self._curious_share = 1.0 if flat else max(_CURIOUS_STEPS / seen, _MIN_CURIOUS)
        self._curious, self._steps_left = False, 0

    def add(self, samples: Samples) -> None:
        super().add(samples)
        ended = samples.terminated[0] or samples.truncated[0]
        self._steps_left = 0 if ended else self._steps_left - 1

    def _planned(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        if self._steps_left <= 0:
            self._curious, self._steps_left = rng.random() < self._curious_share, _STRETCH
        if not self._curious:
            return super()._planned(observations, masks, rng)
        model = self._policy.model
        steps = self._leaking(model.coordinates(observations))
        q_values = steps.backup(self._values, self._gamma).reshape(len(observations), -1)
        return model.actions.grid[best_allowed(q_values, masks)]

    def _leaking(self, points: np.ndarray) -> Steps:
        model, steps = self._policy.model, self._policy.discretised.steps(points)
        odds = ((points @ model.metric) ** 2).sum(axis=1).repeat(len(model.actions)) / _FAR
        if self._flat_reward is not None:  # a first goal tends to lie past the edge, not in a hole
            steps = steps._replace(rewards=np.full_like(steps.rewards, self._flat_reward))
        elif points.shape[1] <= _FILLABLE:
            odds += steps.novelty / (1.01 - steps.novelty) / _HOLE
        return steps.leaking(_CURIOSITY * odds / (1 + odds), self._v_max)

    @cached_property
    def _values(self) -> np.ndarray:
        finite, linear = self._policy.discretised, self._policy.linear
        values = linear.basis(finite.points) @ linear.value_weights
        self._leaking(finite.points).sweep(finite.allowed, self._gamma, values, 0.01 * self._scale)
        return values
