"""A format 1 policy in the terms of today's agent. It acts until the agent's next fit."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from protorefine.agents.checkpoint import format_1
from protorefine.agents.checkpoint.schema import Arrays, Reading
from protorefine.config import Values
from protorefine.control.evaluation import finite_value
from protorefine.data.samples import Layout
from protorefine.learner.fit import FittedModel
from protorefine.models.pessimism import Objective
from protorefine.models.successors import Successors


def spaces_of(layout: Layout) -> format_1.Spaces:
    return format_1.Spaces(
        layout.low, layout.high, layout.categorical, layout.n_actions, layout.action_dims
    )


class Format1Policy:
    kind = "format_1"

    def __init__(self, saved: format_1.Policy, config: Values) -> None:
        self._config = config
        self._saved, self.action_grid, self.relevance = saved, saved.action_grid, saved.relevance
        self.embed, self.novelty = saved.embed, saved.novelty

    @cached_property
    def fitted_model(self) -> FittedModel:
        saved = self._saved
        steps, allowed = saved.pessimistic_steps()
        mdp = Successors(*steps).mdp(allowed, saved.gamma)
        greedy, features = mdp.q_values(saved.values).argmax(axis=1), -saved.prototype_distances
        return FittedModel(
            mdp, saved.observations, saved.values, greedy, features, saved.prototype_states
        )

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray:
        return self._saved.act(observations, masks)

    def q_values(
        self, observations: np.ndarray, actions: np.ndarray | None, lookahead: int | None
    ) -> np.ndarray:
        table = self._saved.q_values(observations)
        if actions is None:
            return table
        cells = ((actions[:, None] - self.action_grid) ** 2).sum(axis=2).argmin(axis=1)
        return np.take_along_axis(table, cells[:, None], axis=1)

    def one_step_values(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.q_values(observations, actions, None)[:, 0]

    def features(self, observations: np.ndarray) -> np.ndarray:
        return -self._saved.distances(observations)

    def nearest_prototypes(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        saved = self._saved  # Its first prototype is the absorbing state, with no observation.
        distances = saved.distances(observation[None])[0, 1:]
        return saved.observations[saved.prototype_states[1:]], distances

    def value_of(
        self,
        act: Callable[[np.ndarray], np.ndarray],
        observations: np.ndarray,
        limits: np.ndarray | None = None,
    ) -> np.ndarray:
        saved = self._saved

        steps = [Successors(*saved.steps(x, act(x))) for x in (saved.observations, observations)]
        objective = Objective(saved.gamma, -np.inf, np.inf, saved.floor, saved.scale)
        return finite_value(steps[0], steps[1], objective, self._config)

    # As an entry of the schema: later formats carry its arrays unchanged.

    @staticmethod
    def write(key: str, policy: "Format1Policy") -> Arrays:
        return {f"{key}/{name}": array for name, array in policy._saved.arrays.items()}

    @classmethod
    def read(cls, key: str, reading: Reading) -> Self:
        names = [name for name in reading.unread if name.startswith(f"{key}/")]
        arrays = {name.removeprefix(f"{key}/"): reading.unread.pop(name) for name in names}
        saved = format_1.Policy(spaces_of(reading.given["layout"]), arrays)
        return cls(saved, reading.given["config"].values)
