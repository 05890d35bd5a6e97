"""A world model as a finite one, by spreading each step over a cover of its states.

The novelty explorer plans in it, `fitted_model` shows it, and in few dimensions its solution is
where policy iteration starts. No policy acts on it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from protorefine.maths.interpolation import mean_matching_weights
from protorefine.maths.neighbours import Index, build_index, nearest
from protorefine.maths.refinement.cover import euclidean_cover
from protorefine.models.successors import Successors
from protorefine.models.support import SLACK
from protorefine.models.world_model import WorldModel

_STATES_PER_ROOT = 14  # Times √samples.
_MIN_STATES = 300
_MAX_PAIRS = 30_000  # Of a state and an action.
_IMAGINED_STEPS = 4
_ACTION_SWITCHING = 0.3  # The probability that an imagined step draws a new action.
_DRAWS = 4
_MAX_SPREAD = 16  # The most dimensions in which a step's mean is matched.


@dataclass(frozen=True)
class Discretised:
    model: WorldModel
    states: np.ndarray  # (S, D)

    @classmethod
    def of(cls, model: WorldModel, max_states: int, rng: np.random.Generator) -> Self:
        """An even cover of the states seen and of those imagined a few random steps further.

        Samples lie along thin trajectories. The imagined states give every prediction neighbours
        on all sides, and give exploration a frontier.
        """

        def cover(states: np.ndarray, count: int) -> np.ndarray:
            return states[np.resize(euclidean_cover(states @ model.metric, count, rng), count)]

        count, grid = _state_count(model, max_states), model.actions.grid
        candidates, states = [model.support.states], cover(model.support.states, count // 2)
        cells = rng.integers(len(grid), size=len(states))
        for _ in range(_IMAGINED_STEPS):
            step = model.step(states, grid[cells])
            states, cells = (part[step.continuation > 0.5] for part in (step.next_states, cells))
            switched = rng.random(len(cells)) < _ACTION_SWITCHING
            cells[switched] = rng.integers(len(grid), size=switched.sum())
            candidates.append(states)
        return cls(model, cover(np.vstack(candidates), count))

    def successors(
        self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator | None = None
    ) -> Successors:
        """Of each state under its own action: the mean step or, with a generator, several draws."""
        model = self.model
        steps = [model.step(states, actions, rng)[:3] for _ in range(_DRAWS if rng else 1)]
        reached, rewards, continuation = (np.stack(x, axis=1) for x in zip(*steps, strict=True))
        neighbours, weights = self._spread(np.concatenate(reached) @ model.metric)
        squares = model.support.squared_distances(states, actions)
        return Successors(
            rewards.mean(axis=1),
            squares / (1 + squares),
            np.arange(len(states)).repeat(len(steps)),
            neighbours,
            weights * continuation.reshape(-1, 1) / len(steps),
        )

    def interpolate(self, values: np.ndarray, states: np.ndarray) -> np.ndarray:
        """(n, K) at any states, from (S, K) values at the model's own."""
        neighbours, weights = self._spread(states @ self.model.metric)
        return np.einsum("ns,nsk->nk", weights, values[neighbours])

    @cached_property
    def embeddings(self) -> np.ndarray:
        return self.states @ self.model.metric

    @cached_property
    def allowed(self) -> np.ndarray:
        allowed = self.model.support.allowed(self.states)
        shape = len(self.states), len(self.model.actions)
        return np.ones(shape, bool) if allowed is None else allowed

    def _spread(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = 2 * min(embeddings.shape[1], _MAX_SPREAD) + 4
        rows, squares = nearest(self._index, embeddings, count, SLACK)
        return rows, mean_matching_weights(self.embeddings, embeddings, rows, squares)

    @cached_property
    def _index(self) -> Index:
        return build_index(self.embeddings)


def _state_count(model: WorldModel, max_states: int) -> int:
    """In few dimensions states are cheap, and a fine cover can hold sharp ridges of the values."""
    n_samples, rank = model.support.embeddings.shape
    per_root = _STATES_PER_ROOT * max(4 / max(rank, 2), 1) ** 2
    wanted = max(min(int(per_root * np.sqrt(n_samples)), 2 * n_samples), _MIN_STATES)
    return min(wanted, max_states, _MAX_PAIRS // len(model.actions))
