"""The policy of one fit on a continuous model. It is frozen: the next fit makes another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from protorefine.control.finite.policy import Scales, solve_finite
from protorefine.control.linear import Linear
from protorefine.control.lookahead import improved_actions, lookahead_values
from protorefine.control.off_policy import simulated_value
from protorefine.control.protocols import FittedModel, Request
from protorefine.control.rollouts import Bounds
from protorefine.data.samples import Samples
from protorefine.models.actions import best_allowed
from protorefine.models.continuous import ContinuousModel
from protorefine.models.discretised import Discretised, state_count

_BATCH_PAIRS = 20_000  # bounds the memory of a large batch
_TOLERANCE = 0.02  # of one step's reward, for the finite model: it errs by far more


@dataclass(frozen=True)
class RolloutPolicy:
    model: ContinuousModel
    linear: Linear
    bounds: Bounds
    request: Request
    depth: int  # of the lookahead, unless the user sets one
    reach: float  # the most that it may move a continuous action
    latest: np.ndarray | None = None  # this fit's own weights, if `linear` averages several fits

    @property
    def unaveraged(self) -> Self:
        if self.latest is None:
            return self
        return replace(self, linear=self.linear._replace(weights=self.latest), latest=None)

    @property
    def kind(self) -> str:
        return self.model.kind

    @property
    def action_grid(self) -> np.ndarray:
        return self.model.actions.grid

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray:
        model, depth = self.model, self._depth(lookahead)
        if not depth:
            return self.linear.act(observations, masks)
        if not model.actions.continuous:
            return self.action_grid[best_allowed(self.q_values(observations, None, depth), masks)]
        # No rollout starts beyond the samples, so there the values can lead ever further away.
        points = model.support.boxed(model.coordinates(observations))
        parts = np.array_split(points, self._batches(observations))
        return np.vstack(
            [improved_actions(model, self.linear, part, depth, self.reach) for part in parts]
        )

    def q_values(
        self, observations: np.ndarray, actions: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray:
        model, linear, depth = self.model, self.linear, self._depth(lookahead)
        if actions is not None and not model.actions.continuous:
            table = self.q_values(observations, None, depth)
            return np.take_along_axis(table, actions.astype(int), axis=1)
        if not depth and not model.actions.continuous:
            return linear.features(observations) @ linear.action_weights
        if actions is None and (batches := self._batches(observations)) > 1:
            parts = np.array_split(observations, batches)
            return np.vstack([self.q_values(part, None, depth) for part in parts])
        points = model.coordinates(observations)
        tried = (
            self.action_grid[None].repeat(len(points), 0) if actions is None else actions[:, None]
        )
        q_values = lookahead_values(model, linear, points, tried, max(depth, 1))
        if not model.support.restricted:
            return q_values
        lacking = model.support.unsupported(points)
        lowest = np.where(lacking, self.bounds.floor, q_values).min(axis=1, keepdims=True)
        return np.where(lacking, lowest - self._scales.scale, q_values)

    def features(self, observations: np.ndarray) -> np.ndarray:
        return self.linear.features(observations)

    def nearest_prototypes(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prototypes = self.linear.basis.layers[-1].prototypes
        activations = self.features(observation[None])[0, ::-1][: len(prototypes)][::-1]
        return prototypes, np.sqrt(np.maximum(1 / activations - 1, 0))

    def embed(self, observations: np.ndarray) -> np.ndarray:
        return self.model.embed(observations)

    def novelty(self, observation: np.ndarray) -> float:
        return self.model.novelty(observation)

    def behaviour(self, samples: Samples) -> np.ndarray:
        """(n, 1) γ V(x'): what the next metric must preserve besides the rewards."""
        ahead = self.features(samples.next_observations) @ self.linear.value_weights
        return (self.model.gamma * ~samples.terminated * ahead)[:, None]

    def value_of(
        self, act: Callable[[np.ndarray], np.ndarray], observations: np.ndarray, budget: int
    ) -> np.ndarray:
        return simulated_value(self.model, self.bounds.floor, act, observations)

    @property
    def relevance(self) -> np.ndarray:
        """The length of a deviation of each coordinate; with a learned metric, in layer 1."""
        metric, (first, *_) = self.linear.basis
        stretched = metric @ first.projection[1:] if self.request.learn_metric else metric
        lengths = np.zeros(len(self.model.layout.low))
        np.maximum.at(lengths, self.model.coordinates.sources, np.linalg.norm(stretched, axis=1))
        return lengths / (lengths.max() or 1.0)

    @property
    def n_states(self) -> int:
        return state_count(self.model, self.request.max_states)

    @cached_property
    def discretised(self) -> Discretised:
        # A generator of its own, so that looking at the model does not change a run.
        return Discretised.of(self.model, self.n_states, np.random.default_rng(0))

    @cached_property
    def fitted_model(self) -> FittedModel:
        finite, rng = self.discretised, np.random.default_rng(0)
        start = np.append(self.features(finite.observations) @ self.linear.value_weights, 0)
        mdp = self._scales.pessimistic(finite.steps(finite.points, rng)).mdp(
            finite.allowed, self.model.gamma
        )
        tol = _TOLERANCE * self._scales.scale
        plan = solve_finite(mdp, finite.embeddings, start, self.request, tol, rng)
        return FittedModel.of(mdp, finite.observations, plan.values, plan.prototypes)

    @property
    def _scales(self) -> Scales:
        return self.bounds.scales(self.model.gamma)

    def _depth(self, lookahead: int | None) -> int:
        return self.depth if lookahead is None else lookahead

    def _batches(self, observations: np.ndarray) -> int:
        return 1 + len(observations) * len(self.action_grid) // _BATCH_PAIRS
