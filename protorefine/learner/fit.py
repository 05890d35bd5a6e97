"""The result of one fit, and the questions that it answers. The next fit makes another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from protorefine.config import Config
from protorefine.control.evaluation import finite_value, simulated_value
from protorefine.control.finite import TOLERANCE, pessimistic_mdp, solve_finite
from protorefine.control.lookahead import Lookahead
from protorefine.control.plan import Plan
from protorefine.control.policy import LinearPolicy, PrototypeLayer
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.refinement.cover import behaviour_distances, profiles
from protorefine.maths.refinement.layers import Prototypes
from protorefine.models.counts.model import CountModel
from protorefine.models.discretised import Discretised
from protorefine.models.goals.model import GoalModel
from protorefine.models.goals.reward import FittedGoal
from protorefine.models.world_model import Model, WorldModel

_COARSE_TOLERANCE = 0.02  # Of one step's reward. A discretised model errs by far more.


@dataclass(frozen=True)
class FittedModel:
    """The estimated finite MDP and its solution. Its last state is the absorbing one."""

    mdp: FiniteMDP
    observations: np.ndarray  # (S - 1, d) the flat observation of each other state
    values: np.ndarray  # (S,)
    policy: np.ndarray  # (S,)
    features: np.ndarray  # (S, K) prototype features; K = 0 for a basis that has none
    prototypes: np.ndarray  # (K,) states, the absorbing one among them

    @classmethod
    def of(
        cls, mdp: FiniteMDP, observations: np.ndarray, values: np.ndarray, layer: Prototypes
    ) -> Self:
        greedy = mdp.q_values(values).argmax(axis=1)
        return cls(mdp, observations, values, greedy, -layer.distances, layer.states)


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
        """(n, A) for the grid's actions, or (n, 1) for each observation's own."""

    def features(self, observations: np.ndarray) -> np.ndarray: ...

    def nearest_prototypes(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last layer's prototypes as observations, and the distance to each."""

    def embed(self, observations: np.ndarray) -> np.ndarray: ...

    def novelty(self, observation: np.ndarray) -> float: ...

    def value_of(
        self, act: Callable[[np.ndarray], np.ndarray], observations: np.ndarray
    ) -> np.ndarray:
        """(n,) another policy's discounted returns."""


@dataclass(frozen=True)
class Fit:
    kind: str
    plan: Plan
    # The model or, if a saved file had none to use, a function that estimates it when needed.
    source: Model | Callable[[], Model]
    goal: FittedGoal | None
    config: Config
    newest_weights: np.ndarray | None = None  # This fit's own, if the policy averages several fits.
    offline: bool = False  # The policy was kept near a log's behaviour policy.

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
    def newest(self) -> LinearPolicy:
        weights = self.newest_weights
        return self.policy if weights is None else self.policy._replace(weights=weights)

    @property
    def action_grid(self) -> np.ndarray:
        return self.policy.actions.grid

    @property
    def relevance(self) -> np.ndarray:
        return self.policy.relevance(self.config.settings.learn_metric)

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray:
        depth = self._depth(lookahead)
        return (self.lookahead(self.policy, depth) if depth else self.policy).act(
            observations, masks
        )

    def q_values(
        self, observations: np.ndarray, actions: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray:
        policy, depth = self.policy, self._depth(lookahead)
        if self.kind == "counts":
            q_values = policy.outputs(observations)[:, 1:]
        elif policy.actions.continuous:
            return self.lookahead(policy, max(depth, 1)).q_values(observations, actions)
        elif depth:
            q_values = self.lookahead(policy, depth).q_values(observations)
        else:
            q_values = policy.features(observations) @ policy.action_weights
        if actions is None:
            return q_values
        return np.take_along_axis(q_values, policy.actions.cells(actions)[:, None], axis=1)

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
        self, act: Callable[[np.ndarray], np.ndarray], observations: np.ndarray
    ) -> np.ndarray:
        model, objective = self.model, self.plan.objective
        if isinstance(model, WorldModel):
            return simulated_value(model, objective, act, observations)
        assert isinstance(model, CountModel)
        steps = (model.successors(x, act(x)) for x in (model.seen.observations, observations))
        return finite_value(next(steps), next(steps), objective, self.config.settings.n_prototypes)

    @cached_property
    def discretised(self) -> Discretised:
        assert isinstance(self.model, WorldModel)
        # It has a generator of its own, so that looking at the model does not change a run.
        return Discretised.of(self.model, self.config.settings.max_states, np.random.default_rng(0))

    @cached_property
    def fitted_model(self) -> FittedModel:
        """On counts it has the policy's values. A discretised model is solved on its own."""
        objective, config, rng = self.plan.objective, self.config, np.random.default_rng(0)
        if isinstance(model := self.model, CountModel):
            mdp, observations = pessimistic_mdp(model, objective, config), model.seen.observations
            embeddings, tol = model.embed(observations), TOLERANCE * objective.scale
        else:
            finite, tol = self.discretised, _COARSE_TOLERANCE * objective.scale
            successors = finite.successors(*model.actions.with_each(finite.states), rng)
            penalised = successors.pessimistic(objective.pessimistic, config.novelty_penalty)
            mdp, embeddings = penalised.mdp(finite.allowed, objective.gamma), finite.embeddings
            observations = finite.model.observations(finite.states)
        own = np.append(self.policy.outputs(observations)[:, 0], 0)
        solved = solve_finite(mdp, embeddings, own, config.settings, tol, rng)
        values = own if self.kind == "counts" else solved.values
        return FittedModel.of(mdp, observations, values, solved.prototypes)

    def _depth(self, lookahead: int | None) -> int:
        """On counts the values are exact in the model, so lookahead would change nothing."""
        return self.plan.lookahead if lookahead is None or self.kind == "counts" else lookahead
