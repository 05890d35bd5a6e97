"""A continuous model as a finite one, by spreading each step over a cover of its states.

The novelty explorer plans in it, `fitted_model` shows it, and in few dimensions its solution is
where policy iteration starts. No policy acts on it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from protorefine.maths.interpolation import mean_matching_weights
from protorefine.maths.neighbours import Index, build_index, nearest, spread_out
from protorefine.models.continuous import ContinuousModel
from protorefine.models.steps import Steps
from protorefine.models.support import SLACK

_STATES_PER_ROOT = 14  # of the number of samples
_MIN_STATES = 300
_MAX_PAIRS = 30_000  # of a state and an action
_IMAGINED_STEPS = 4
_MAX_SPREAD = 16  # dimensions in which a step's mean is matched


def state_count(model: ContinuousModel, max_states: int) -> int:
    """In few dimensions states are cheap, and a fine cover can hold sharp ridges of the values."""
    n_samples, rank = model.support.embeddings.shape
    per_root = _STATES_PER_ROOT * max(4 / max(rank, 2), 1) ** 2
    wanted = max(min(int(per_root * np.sqrt(n_samples)), 2 * n_samples), _MIN_STATES)
    return min(wanted, max_states, _MAX_PAIRS // len(model.actions))


@dataclass(frozen=True)
class Discretised:
    model: ContinuousModel
    points: np.ndarray  # (S, D)

    @classmethod
    def of(cls, model: ContinuousModel, count: int, rng: np.random.Generator) -> Self:
        """An even cover of the points seen and of those imagined a few random steps further.

        Samples lie along thin trajectories; the imagined states give every prediction neighbours
        on all sides, and give exploration a frontier.
        """
        seen, grid = model.support.points, model.actions.grid
        candidates = [seen]
        points = seen[np.resize(spread_out(seen @ model.metric, count // 2, rng), count // 2)]
        cells = rng.integers(len(grid), size=len(points))
        for _ in range(_IMAGINED_STEPS):
            step = model.forecast(points, grid[cells])
            points, cells = step.next_points[step.going > 0.5], cells[step.going > 0.5]
            changed = rng.random(len(cells)) < 0.3
            cells[changed] = rng.integers(len(grid), size=changed.sum())
            candidates.append(points)
        states = np.vstack(candidates)
        return cls(model, states[np.resize(spread_out(states @ model.metric, count, rng), count)])

    def steps(self, points: np.ndarray, rng: np.random.Generator | None = None) -> Steps:
        """Of each point under every action of the grid; with a generator, of several draws each."""
        return self.steps_of(*self.model.actions.with_each(points), rng)

    def steps_of(
        self, points: np.ndarray, actions: np.ndarray, rng: np.random.Generator | None = None
    ) -> Steps:
        model = self.model
        draws = [model.draw(points, actions, rng) for _ in range(4)] if rng else []
        draws = draws or [model.forecast(points, actions)]
        reached, rewards, going = (
            np.stack(part, axis=1) for part in list(zip(*draws, strict=True))[:3]
        )
        states, chances = self._spread(np.concatenate(reached) @ model.metric)
        gaps = model.support.gaps(points, actions)
        pairs, chances = (
            np.arange(len(points)).repeat(len(draws)),
            chances * going.reshape(-1, 1) / len(draws),
        )
        return Steps(rewards.mean(axis=1), gaps / (1 + gaps), pairs, states, chances)

    def interpolate(self, table: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(n, K) rows of an (S, K) table, at any points."""
        states, weights = self._spread(points @ self.model.metric)
        return np.einsum("ns,nsk->nk", weights, table[states])

    @property
    def observations(self) -> np.ndarray:
        return self.model.observations(self.points)

    @cached_property
    def embeddings(self) -> np.ndarray:
        return self.points @ self.model.metric

    @cached_property
    def allowed(self) -> np.ndarray:
        allowed = self.model.support.allowed(self.points)
        shape = len(self.points), len(self.model.actions)
        return np.ones(shape, bool) if allowed is None else allowed

    def _spread(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = 2 * min(embeddings.shape[1], _MAX_SPREAD) + 4
        rows, squares = nearest(self._index, embeddings, count, SLACK)
        return rows, mean_matching_weights(self.embeddings, embeddings, rows, squares)

    @cached_property
    def _index(self) -> Index:
        return build_index(self.embeddings)
