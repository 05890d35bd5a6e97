"""A model of the world without its goal, joined to the reward that any goal would pay.

A point is the world's point followed by the standardised goal, which no step changes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from protorefine.data.samples import Samples
from protorefine.models.continuous import ContinuousModel, Forecast
from protorefine.models.coordinates import Coordinates
from protorefine.models.goals.payoff import Payoff, fit_payoff
from protorefine.models.goals.task import Goals, ending_level, spreads

_GAP = 4.0  # the length of a deviation of the gap between the goals, beside the world's widest
# A goal never changes, so a small error in holding it counts for the whole horizon, and swamps what
# an action gains. Plans therefore end a step, by these chances, as if its reward went on for ever.
_SETTLING, _SETTLING_AT_GOAL = 0.02, 0.1


class Aim(NamedTuple):
    """All that a goal adds to the world's model, and that is saved."""

    achieved: np.ndarray  # (G,) columns of the observation
    desired: np.ndarray
    scale: np.ndarray  # (G,) of the goals seen
    examples: np.ndarray  # (N, G) one for each point of the world's support
    level: float  # the reward above which an episode ends
    payoff: Payoff


class Join(NamedTuple):
    """On NumPy's arrays or JAX's."""

    reading: Any  # (D, 2G) from a point to both goals, in their own units
    offsets: Any
    payoff: Payoff
    rest: Any  # γ / (1 - γ) while planning, or else None

    def __call__(self, step: Forecast, goals: Any, payoff: Any = None) -> Forecast:
        """The world's step, with the (n, G) standardised goals that it is taken for."""
        xp, width = goals.__array_namespace__(), goals.shape[1]
        reached = xp.concat([step.next_points, goals], axis=1)
        both = reached @ self.reading + self.offsets
        rewards, ends = (payoff or self.payoff)(both[:, :width], both[:, width:]).T
        going = step.going * (1 - ends)
        if self.rest is not None:
            least, most = self.payoff.limits[:, 0]
            nearness = ((rewards - least) / (most - least + 1e-12)).clip(0, 1)
            settled = going * (_SETTLING + _SETTLING_AT_GOAL * nearness)
            rewards, going = rewards * (1 + settled * self.rest), going - settled
        return Forecast(reached, rewards, going, step.doubts)


class GoalEnsemble(NamedTuple):
    """The networks' steps, for JAX."""

    world: Any
    join: Join

    def draw(self, points: Any, codes: Any, chance: Any) -> Forecast:
        split = points.shape[1] - len(self.join.offsets) // 2
        return self.join(self.world.draw(points[:, :split], codes, chance), points[:, split:])

    def chance(self, count: int, rng: np.random.Generator) -> Any:
        return self.world.chance(count, rng)


@dataclass(frozen=True)
class GoalModel(ContinuousModel):
    world: ContinuousModel
    aim: Aim
    # The environment's own function. A policy never keeps it, so that it acts alike once loaded.
    known: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    planning: bool = False

    @classmethod
    def of(cls, world: ContinuousModel, aim: Aim) -> Self:
        width, mean = len(aim.scale), aim.payoff.origin[: len(aim.scale)]
        goals, far = (aim.examples - mean) / aim.scale, np.full(width, np.inf)
        added = aim.desired, np.full(width, np.nan), mean, aim.scale, -far, far
        parts = map(np.concatenate, zip(world.coordinates[:-1], added, strict=True))
        coordinates = Coordinates._make([*parts, world.coordinates.example])
        # What the samples speak for does not depend on the goal.
        support = replace(
            world.support,
            metric=np.pad(world.metric, [(0, width), (0, 0)]),
            points=np.hstack([world.support.points, goals]),
        )
        return cls(world.layout, coordinates, support, world.action_limits, world.gamma, world, aim)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.world.kind

    @property
    def differentiable(self) -> bool:  # type: ignore[override]
        return self.world.differentiable

    @property
    def ensemble(self) -> GoalEnsemble:
        return GoalEnsemble(self.world.ensemble, self._join)  # type: ignore[attr-defined]

    @property
    def goals(self) -> Goals:
        return Goals(self.aim.achieved, self.aim.desired, self.known or self.aim.payoff.reward)

    @cached_property
    def metric(self) -> np.ndarray:
        """The world's, and the gap between the goals: values mostly depend on that."""
        achieved, desired = np.split(self._join.reading, 2, axis=1)
        return np.hstack([self.support.metric, _GAP * (achieved - desired) / self.aim.scale])

    def forecast(self, points: np.ndarray, actions: np.ndarray) -> Forecast:
        states, goals = self._split(points)
        return self._join(self.world.forecast(states, actions), goals, self.known and self._exact)

    def draw(self, points: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Forecast:
        states, goals = self._split(points)
        return self._join(self.world.draw(states, actions, rng), goals, self.known and self._exact)

    def branches(
        self, points: np.ndarray, actions: np.ndarray, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        states, goals = self._split(points)
        ends, rows, chances = self.world.branches(states, actions, self._split(means)[0])
        return np.hstack([ends, goals[rows]]), rows, chances

    def _split(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = len(self.aim.scale)
        return np.ascontiguousarray(points[:, :-width]), points[:, -width:]

    def _exact(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        rewards = self.goals.reward(achieved, desired)
        return np.column_stack([rewards, rewards > self.aim.level])

    @cached_property
    def _join(self) -> Join:
        own, columns = self.coordinates, np.append(self.aim.achieved, self.aim.desired)
        picked = own.sources[:, None] == columns
        picked[: len(self.world.metric), len(self.aim.scale) :] = False
        offsets = np.where(picked.any(axis=0), own.mean @ picked, own.example[columns])
        rest = self.gamma / (1 - self.gamma) if self.planning else None
        return Join(own.scale[:, None] * picked, offsets, self.aim.payoff, rest)


def fit_goal_model(
    world: ContinuousModel, goals: Goals, samples: Samples, rng: np.random.Generator
) -> GoalModel:
    seen, level = goals.seen(samples), ending_level(samples)
    examples = rng.choice(seen[len(samples) :], len(world.support.points))
    payoff = fit_payoff(goals, seen, level, rng)
    aim = Aim(goals.achieved, goals.desired, spreads(seen), examples, level, payoff)
    return replace(GoalModel.of(world, aim), known=goals.reward)
