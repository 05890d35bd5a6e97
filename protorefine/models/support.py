"""Where the samples lie, and which actions they speak for there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from protorefine.data.samples import Layout
from protorefine.maths.neighbours import Index, build_index, nearest

NEIGHBOURS = 8
SLACK = 2.0  # of the search for them
_MIXED_ABOVE = 0.04  # share of neighbours with another action; the explorer's own is over twice it


@dataclass(frozen=True)
class Support:
    layout: Layout
    metric: np.ndarray  # (D, r)
    points: np.ndarray  # (n, D)
    actions: np.ndarray  # (n, k)
    masks: np.ndarray  # (n, A), or (n, 0) if nothing was ever masked

    def gaps(self, points: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        """Squared distances to the nearest sample; with actions, theirs count too."""
        embeddings = points @ self.metric
        if actions is None:
            return nearest(self._index, embeddings, 1)[1][:, 0]
        return nearest(self._pair_index, np.hstack([embeddings, actions]), 2, SLACK)[1].mean(axis=1)

    def allowed(self, points: np.ndarray) -> np.ndarray | None:
        """(n, A) the finite actions that a plan may count on, or None for all."""
        if not self.restricted:
            return None
        masks = np.ones((len(points), self.layout.n_actions), bool)
        if self.masks.size:
            masks = self.masks[nearest(self._index, points @ self.metric, 1)[0][:, 0]]
        usable = masks & ~self.unsupported(points)
        return np.where(usable.any(axis=1, keepdims=True), usable, masks)

    def unsupported(self, points: np.ndarray) -> np.ndarray:
        """(n, A) finite actions never tried or, in a deterministic policy's log, not tried nearby.

        Such a log cannot tell an action's effect from that of the states in which it is taken.
        """
        lacking = np.repeat(self.untried[None], len(points), axis=0)
        if self._deterministic:
            lacking[:] = True
            taken = self._taken[nearest(self._index, points @ self.metric, NEIGHBOURS)[0]]
            np.put_along_axis(lacking, taken, False, axis=1)
        return lacking

    def boxed(self, points: np.ndarray) -> np.ndarray:
        """The nearest points within the samples' box."""
        return np.minimum(np.maximum(points, self._box[0]), self._box[1])

    @cached_property
    def _box(self) -> tuple[np.ndarray, np.ndarray]:
        return self.points.min(axis=0), self.points.max(axis=0)

    @cached_property
    def embeddings(self) -> np.ndarray:
        return self.points @ self.metric

    @cached_property
    def restricted(self) -> bool:
        return bool(self.untried.any() or self._deterministic or not self.masks.all())

    @cached_property
    def untried(self) -> np.ndarray:
        return ~np.isin(np.arange(self.layout.n_actions), self._taken)

    @cached_property
    def _taken(self) -> np.ndarray:
        return self.actions[:, 0].astype(np.int64)

    @cached_property
    def _deterministic(self) -> bool:
        if not self.layout.n_actions or len(self.actions) < 100:
            return False
        pairs = nearest(self._index, self.embeddings[:: 1 + len(self.actions) // 500], 2)[0]
        return bool((np.ptp(self._taken[pairs], axis=1) > 0).mean() < _MIXED_ABOVE)

    @cached_property
    def _index(self) -> Index:
        return build_index(self.embeddings)

    @cached_property
    def _pair_index(self) -> Index:
        return build_index(np.hstack([self.embeddings, self.actions]))
