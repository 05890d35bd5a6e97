"""The result of one fit, and the questions that it answers. The next fit makes another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from protorefine.config import Config
from protorefine.control.coverage import Coverage, outside_range
from protorefine.control.evaluation import finite_value, simulated_value
from protorefine.control.finite import TOLERANCE, solve_finite
from protorefine.control.lookahead import Lookahead
from protorefine.control.plan import Plan
from protorefine.control.policy import LinearPolicy, PrototypeLayer
from protorefine.control.values import CountedValues, RolloutValues, in_order_of
from protorefine.learner.memory import NO_MEMORY, Memory
from protorefine.learner.threads import fitting_threads
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.refinement.cover import behaviour_distances, profiles
from protorefine.models.counts.model import CountModel
from protorefine.models.discretised import Discretised
from protorefine.models.goals.model import GoalModel
from protorefine.models.goals.reward import FittedGoal
from protorefine.models.successors import Successors
from protorefine.models.world_model import Model, WorldModel

_COARSE_TOLERANCE = 0.02  # Of one step's reward. A discretised model errs by far more.


@dataclass(frozen=True)
class FittedModel:
    """The estimated finite MDP, with the policy and its values. The absorbing state is last."""

    mdp: FiniteMDP
    observations: np.ndarray  # (S - 1, d) the flat observation of each other state
    values: np.ndarray  # (S,)
    policy: np.ndarray  # (S,) the nearest action of the grid
    features: np.ndarray  # (S, K) prototype features; K = 0 for a basis that has none
    prototypes: np.ndarray  # (K,) states, the absorbing one among them


class Controller(Protocol):
    """What the agent asks of a `Fit`, or of a policy that was saved in format 1."""

    @property
    def kind(self) -> str: ...

    @property
    def action_grid(self) -> np.ndarray:
        """(A, k) the actions that the columns of `q_values` stand for."""

    @property
    def relevance(self) -> np.ndarray: ...

    @property
    def fitted_model(self) -> FittedModel: ...

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray: ...

    def q_values(
        self, observations: np.ndarray, actions: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray:
        """(n, A) for the grid's actions, or (n, 1) for each observation's own. -inf if unknown."""

    def one_step_values(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(n,) cheaper and rougher `q_values`, for means over many samples."""

    def features(self, observations: np.ndarray) -> np.ndarray: ...

    def nearest_prototypes(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last layer's prototypes as observations, and the distance to each."""

    def embed(self, observations: np.ndarray) -> np.ndarray: ...

    def novelty(self, observation: np.ndarray) -> float: ...

    def value_of(
        self,
        act: Callable[[np.ndarray], np.ndarray],
        observations: np.ndarray,
        limits: np.ndarray | None = None,
    ) -> np.ndarray:
        """(n,) another policy's discounted returns, or else `NotCovered`.

        Counts round continuous actions to a grid, so they need the (2, k) limits of those sampled.
        """


@dataclass(frozen=True)
class Fit:
    kind: str
    plan: Plan
    # The model or, if a saved file had none to use, a function that estimates it when needed.
    source: Model | Callable[[], Model]
    goal: FittedGoal | None
    config: Config
    offline: bool = False  # The policy was kept near a log's behaviour policy.
    # A file of format 2 gave users the planner's own weights, and goes on doing so.
    shows_planned_weights: bool = False
    memory: Memory = NO_MEMORY  # The model and the policy read observations with its windows.

    @cached_property
    def model(self) -> Model:
        return self.source() if callable(self.source) else self.source

    @property
    def world(self) -> Model:
        """The model without its goal."""
        return self.model.world if isinstance(self.model, GoalModel) else self.model

    @property
    def policy(self) -> LinearPolicy:
        return self.plan.policy

    @property
    def action_grid(self) -> np.ndarray:
        return self.policy.actions.grid

    @property
    def relevance(self) -> np.ndarray:
        return self.memory.folded(self.policy.relevance(self.config.settings.learn_metric))

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray:
        depth = self._depth(lookahead)
        controller = self.lookahead(self.policy, depth) if depth else self.policy
        return controller.act(observations, masks)

    @cached_property
    def values(self) -> CountedValues | RolloutValues:
        """The linear policy's returns. Training never asks for them, so they cost it nothing."""
        if isinstance(model := self.model, CountModel):
            return CountedValues(self.plan, model, self.config.values)
        assert isinstance(model, WorldModel)
        return RolloutValues(self.plan, model, self.config.values)

    @property
    def value_weights(self) -> np.ndarray:
        with fitting_threads():
            return (self.policy if self.shows_planned_weights else self.values).value_weights

    @property
    def action_weights(self) -> np.ndarray:
        planned = self.shows_planned_weights or self.policy.actions.continuous
        with fitting_threads():
            return (self.policy if planned else self.values).action_weights

    def q_values(
        self, observations: np.ndarray, actions: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray:
        """Finite actions are in the order in which `act` prefers them."""
        policy, depth = self.policy, self._depth(lookahead)
        with fitting_threads():
            if self.kind == "counts" or policy.actions.continuous:
                return self.values.q_values(observations, actions)
            q_values = self.values.q_values(observations, None)
        if depth:
            scores = self.lookahead(policy, depth).q_values(observations)
        else:
            scores = policy.outputs(observations)[:, 1:]
        q_values = in_order_of(scores, q_values, self.plan.objective)
        if actions is None:
            return q_values
        return np.take_along_axis(q_values, policy.actions.cells(actions)[:, None], axis=1)

    def one_step_values(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.values.q_values(observations, actions, depth=1)[:, 0]

    def lookahead(self, policy: LinearPolicy, depth: int) -> Lookahead:
        assert isinstance(self.model, WorldModel)
        plan = self.plan._replace(policy=policy)
        return Lookahead(plan, self.model, depth, self.config.kernel.clip_lookahead)

    def features(self, observations: np.ndarray) -> np.ndarray:
        return self.policy.features(observations)

    def embed(self, observations: np.ndarray) -> np.ndarray:
        return self.model.embed(observations)

    def novelty(self, observation: np.ndarray) -> float:
        return self.model.novelty(observation)

    def nearest_prototypes(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prototypes = (self.policy.prototypes or [observation[None][:0]])[-1]
        if not isinstance(model := self.model, CountModel):
            features = self.features(observation[None])[0]
            return prototypes, PrototypeLayer.distances(features[len(features) - len(prototypes) :])
        mdp, values = self.fitted_model.mdp, self.fitted_model.values
        found = profiles(mdp.rewards, mdp.expected((1 - mdp.gamma) * values[:, None]), mdp.gamma)
        theirs, own = (found[model.seen.locate(x)] for x in (prototypes, observation[None]))
        return prototypes, behaviour_distances(theirs, own)[:, 0]

    def value_of(
        self,
        act: Callable[[np.ndarray], np.ndarray],
        observations: np.ndarray,
        limits: np.ndarray | None = None,
    ) -> np.ndarray:
        model, objective, config = self.model, self.plan.objective, self.config.values
        if isinstance(model, WorldModel):
            coverage = Coverage.of(model, self.features, config)
            return simulated_value(coverage, objective.gamma, act, observations)
        assert isinstance(model, CountModel)

        def steps(observations: np.ndarray) -> Successors:
            found = model.successors(observations, actions := act(observations))
            if limits is None:
                return found
            untried = outside_range(actions, limits, config).any(axis=1)
            return found._replace(novelty=np.maximum(found.novelty, untried))

        parts = steps(model.seen.observations), steps(observations)
        return finite_value(*parts, objective, config, model.seen.find(observations) < 0)

    @cached_property
    def discretised(self) -> Discretised:
        assert isinstance(self.model, WorldModel)
        # It has a generator of its own, so that looking at the model does not change a run.
        return Discretised.of(self.model, self.config.settings.max_states, np.random.default_rng(0))

    @cached_property
    def fitted_model(self) -> FittedModel:
        """It has the linear policy's values. A discretised model's own would be far coarser."""
        objective, values, rng = self.plan.objective, self.values, np.random.default_rng(0)
        if isinstance(values, CountedValues):
            mdp, observations = values.mdp, values.model.seen.observations
            actions, own, tol = values.chosen, values.state_values, TOLERANCE
        else:
            finite, tol = self.discretised, _COARSE_TOLERANCE
            successors = finite.successors(*self.model.actions.with_each(finite.states), rng)
            mdp = successors.mdp(finite.allowed, objective.gamma)
            observations = finite.model.observations(finite.states)
            with fitting_threads():
                actions, own = values.at(finite.states)
        own, cells = np.append(own, 0), np.append(self.model.actions.cells(actions), 0)
        embeddings, settings = self.embed(observations), self.config.settings
        layer = solve_finite(mdp, embeddings, own, settings, tol * objective.scale, rng).prototypes
        observations = self.memory.own(observations)
        return FittedModel(mdp, observations, own, cells, -layer.distances, layer.states)

    def _depth(self, lookahead: int | None) -> int:
        """On counts the values are exact in the model, so lookahead would change nothing."""
        return self.plan.lookahead if lookahead is None or self.kind == "counts" else lookahead
