"""A model of the world without its goal, wrapped with the reward that any goal would pay.

A state is the world's state followed by the normalised goal, which no step changes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from protorefine.config import Config
from protorefine.models.goals.relabelling import GoalTask
from protorefine.models.goals.reward import FittedGoal, SmoothReward
from protorefine.models.normaliser import FARTHEST, Normaliser
from protorefine.models.world_model import Step, WorldModel


class GoalStep(NamedTuple):
    """Adds the goal and its reward to a step of the world, on NumPy's arrays or JAX's."""

    reading: Any  # (D, 2G) from a state to both goals, in their own units
    offsets: Any
    reward: SmoothReward
    absorption: Any  # While planning, the two probabilities of `Goals.absorption` and γ / (1 - γ).

    def __call__(self, step: Step, goals: Any, exact: Any = None) -> Step:
        xp, width = goals.__array_namespace__(), goals.shape[1]
        reached = xp.concat([step.next_states, goals], axis=1)
        both = reached @ self.reading + self.offsets
        rewards, termination = (exact or self.reward)(both[:, :width], both[:, width:]).T
        continuation = step.continuation * (1 - termination)
        if self.absorption is not None:
            (anywhere, at_goal, horizon), (least, most) = self.absorption, self.reward.limits[:, 0]
            nearness = ((rewards - least) / (most - least + 1e-12)).clip(0, 1)
            absorbed = continuation * (anywhere + at_goal * nearness)
            rewards, continuation = rewards * (1 + absorbed * horizon), continuation - absorbed
        return Step(reached, rewards, continuation, step.uncertainty)


class _GoalEnsemble(NamedTuple):
    """As `Ensemble`, for states with a goal."""

    world: Any
    add_goal: GoalStep

    def sample(self, states: Any, encodings: Any, noise: Any) -> Step:
        split = states.shape[1] - len(self.add_goal.offsets) // 2
        step = self.world.sample(states[:, :split], encodings, noise)
        return self.add_goal(step, states[:, split:])

    def draw_noise(self, count: int, rng: np.random.Generator) -> Any:
        return self.world.draw_noise(count, rng)


@dataclass(frozen=True)
class GoalModel(WorldModel):
    terminations_are_failures: ClassVar[bool] = False

    world: WorldModel
    goal: FittedGoal
    examples: np.ndarray  # (N, G) a desired goal for each state of the world's support
    config: Config
    # Set only while planning. A policy never keeps the environment's own function, so that it acts
    # alike once it has been saved and loaded.
    planned_for: GoalTask | None = None

    @classmethod
    def of(cls, world: WorldModel, goal: FittedGoal, examples: np.ndarray, config: Config) -> Self:
        width, mean = len(goal.scale), goal.reward.origin[: len(goal.scale)]
        far, farthest = np.full(width, np.inf), np.full(width, FARTHEST)
        added = (
            goal.desired,
            np.full(width, np.nan),
            mean,
            goal.scale,
            -far,
            far,
            -farthest,
            farthest,
        )
        parts = map(np.concatenate, zip(world.normaliser[:-1], added, strict=True))
        normaliser = Normaliser._make([*parts, world.normaliser.example])
        # The goal has no length in the support's metric, as the samples hold for every goal.
        support = replace(
            world.support,
            metric=np.pad(world.metric, [(0, width), (0, 0)]),
            states=np.hstack([world.support.states, (examples - mean) / goal.scale]),
        )
        shared = world.layout, normaliser, support, world.action_limits
        return cls(*shared, world, goal, examples, config)

    @property
    def kind(self) -> str:
        return self.world.kind

    @property
    def differentiable(self) -> _GoalEnsemble | None:
        return self.world.differentiable and _GoalEnsemble(
            self.world.differentiable, self._add_goal
        )

    @cached_property
    def metric(self) -> np.ndarray:
        """The world's metric, and the gap between the goals."""
        achieved, desired = np.split(self._add_goal.reading, 2, axis=1)
        gap = self.config.goals.gap_length * (achieved - desired) / self.goal.scale
        return np.hstack([self.support.metric, gap])

    def step(
        self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator | None = None
    ) -> Step:
        own, goals = self._split(states)
        exact = self._exact_reward if self.planned_for else None
        return self._add_goal(self.world.step(own, actions, rng), goals, exact)

    def outcomes(
        self, states: np.ndarray, actions: np.ndarray, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own, goals = self._split(states)
        reached, rows, probabilities = self.world.outcomes(own, actions, self._split(means)[0])
        return np.hstack([reached, goals[rows]]), rows, probabilities

    def _split(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = len(self.goal.scale)
        return np.ascontiguousarray(states[:, :-width]), states[:, -width:]

    def _exact_reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        assert self.planned_for is not None
        rewards = self.planned_for.reward(achieved, desired)
        return np.column_stack([rewards, rewards > self.goal.terminal_reward])

    @cached_property
    def _add_goal(self) -> GoalStep:
        own, columns = self.normaliser, np.append(self.goal.achieved, self.goal.desired)
        picked = own.columns[:, None] == columns
        picked[: len(self.world.metric), len(self.goal.scale) :] = False
        offsets = np.where(picked.any(axis=0), own.mean @ picked, own.example[columns])
        gamma, absorption = self.config.gamma, None
        if self.planned_for:
            absorption = (*self.config.goals.absorption, gamma / (1 - gamma))
        return GoalStep(own.scale[:, None] * picked, offsets, self.goal.reward, absorption)
