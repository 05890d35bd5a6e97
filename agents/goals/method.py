"""Any continuous model's method, with the world estimated apart from the goal."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from protorefine.agents.exploration.protocol import Explorer
from protorefine.control.policy import RolloutPolicy
from protorefine.control.protocols import Outcome, Request
from protorefine.data.samples import Layout, Samples
from protorefine.models.continuous import ContinuousModel
from protorefine.models.goals.model import GoalModel, fit_goal_model
from protorefine.models.goals.task import Goals
from protorefine.models.protocol import Model

if TYPE_CHECKING:
    from protorefine.agents.methods import Method

_SHOWN = 2000  # samples, from which an explorer learns the range of the rewards


def goals_of(policy: object) -> Goals | None:
    """Those that it was planned for, with its own copy of their reward."""
    model = getattr(policy, "model", None)
    return model.goals if isinstance(model, GoalModel) else None


def world_of(model: Model) -> Model:
    return model.world if isinstance(model, GoalModel) else model


def with_goals(method: "Method", goals: Goals | None) -> "Method":
    if goals is None:
        return method

    def estimate(
        layout: Layout, samples: Samples, request: Request, previous: Any, rng: np.random.Generator
    ) -> GoalModel:
        before = previous and _WithoutGoal(previous, previous.model.world)
        world: Any = method.estimate(layout, goals.hidden(samples), request, before, rng)
        return fit_goal_model(world, goals, samples, rng)

    def plan(
        model: GoalModel,
        samples: Samples,
        request: Request,
        previous: Any,
        rng: np.random.Generator,
    ) -> tuple[RolloutPolicy, Outcome]:
        policy: Any
        imagined, samples = replace(model, planning=True), goals.relabelled(samples, rng)
        policy, outcome = method.plan(imagined, samples, request, previous, rng)
        return replace(policy, model=replace(model, known=None)), outcome

    def explorer(policy: RolloutPolicy, samples: Samples, seen: int) -> Explorer:
        # It need not search for a reward that other goals would have paid.
        others = goals.relabelled(samples[-_SHOWN:], np.random.default_rng(0))
        return method.explorer(policy, others, seen)

    return method._replace(estimate=estimate, plan=plan, explorer=explorer)


class _WithoutGoal(NamedTuple):
    """The previous policy, as the world's next model reads it."""

    policy: Any
    model: ContinuousModel

    def embed(self, observations: np.ndarray) -> np.ndarray:
        return self.model.embed(observations)

    def behaviour(self, samples: Samples) -> np.ndarray:
        goals, examples = self.policy.model.goals, self.policy.model.aim.examples
        return np.hstack([self.policy.behaviour(goals.aimed(samples, g)) for g in examples[:4]])
