"""Where the samples lie, and for which actions they give evidence there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from protorefine.data.samples import Layout
from protorefine.maths.neighbours import Index, build_index, nearest

NEIGHBOURS = 8
SLACK = 2.0  # A neighbour that the search returns may be this many times as far as the true one.

# A policy is deterministic if fewer than this share of neighbouring samples differ in their
# action. The agent's own exploration gives more than twice as many.
_DETERMINISTIC_BELOW = 0.04


@dataclass(frozen=True)
class Support:
    layout: Layout
    metric: np.ndarray  # (D, r)
    states: np.ndarray  # (n, D)
    actions: np.ndarray  # (n, k)
    masks: np.ndarray  # (n, A), or (n, 0) if no action was ever masked

    def squared_distances(
        self, states: np.ndarray, actions: np.ndarray | None = None
    ) -> np.ndarray:
        """To the nearest sample. With actions, the mean over the two nearest pairs."""
        embeddings = states @ self.metric
        if actions is None:
            return nearest(self._index, embeddings, 1)[1][:, 0]
        return nearest(self._pair_index, np.hstack([embeddings, actions]), 2, SLACK)[1].mean(axis=1)

    def nearby(self, states: np.ndarray) -> np.ndarray:
        """(n, m) the rows of the nearest samples."""
        return nearest(self._index, states @ self.metric, NEIGHBOURS)[0]

    def allowed(self, states: np.ndarray) -> np.ndarray | None:
        """(n, A) the finite actions that a plan may count on, or None for all."""
        if not self.restricted:
            return None
        masks = np.ones((len(states), self.layout.n_actions), bool)
        if self.masks.size:
            masks = self.masks[nearest(self._index, states @ self.metric, 1)[0][:, 0]]
        usable = masks & ~self.unsupported(states)
        return np.where(usable.any(axis=1, keepdims=True), usable, masks)

    def unsupported(self, states: np.ndarray) -> np.ndarray:
        """(n, A) finite actions never tried or, in a deterministic policy's log, not tried nearby.

        Such a log cannot tell an action's effect from that of the states in which it is taken.
        """
        lacking = np.repeat(self.untried[None], len(states), axis=0)
        if self._deterministic:
            lacking[:] = True
            taken = self._taken[self.nearby(states)]
            np.put_along_axis(lacking, taken, False, axis=1)
        return lacking

    def clip(self, states: np.ndarray) -> np.ndarray:
        """The nearest states within the samples' range."""
        return np.minimum(np.maximum(states, self._range[0]), self._range[1])

    @cached_property
    def embeddings(self) -> np.ndarray:
        return self.states @ self.metric

    @cached_property
    def restricted(self) -> bool:
        """Whether some finite action is masked or unsupported somewhere."""
        return bool(self.untried.any() or self._deterministic or not self.masks.all())

    @cached_property
    def untried(self) -> np.ndarray:
        return ~np.isin(np.arange(self.layout.n_actions), self._taken)

    @cached_property
    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        return self.states.min(axis=0), self.states.max(axis=0)

    @cached_property
    def _taken(self) -> np.ndarray:
        return self.actions[:, 0].astype(np.int64)

    @cached_property
    def _deterministic(self) -> bool:
        if not self.layout.n_actions or len(self.actions) < 100:
            return False
        pairs = nearest(self._index, self.embeddings[:: 1 + len(self.actions) // 500], 2)[0]
        return bool((np.ptp(self._taken[pairs], axis=1) > 0).mean() < _DETERMINISTIC_BELOW)

    @cached_property
    def _index(self) -> Index:
        return build_index(self.embeddings)

    @cached_property
    def _pair_index(self) -> Index:
        return build_index(np.hstack([self.embeddings, self.actions]))
