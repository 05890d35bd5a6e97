"""The kernel model: smooth dynamics, with the errors of nearby samples as its randomness."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from protorefine.maths.neighbours import Index, build_index, nearest
from protorefine.models.continuous import MAX_DOUBT, ContinuousModel, Forecast
from protorefine.models.kernel.dynamics.fit import error_axes
from protorefine.models.kernel.dynamics.forecast import Dynamics
from protorefine.models.support import NEIGHBOURS, SLACK

_DOUBT = 0.003  # times gap² + gap⁴, the gap being to the nearest sample
_BEYOND = 0.3  # times the squared distance outside the samples' box, where an ending may wait
_JUDGES = 1000  # samples
_GAMBLE = 0.2  # in the metric: a smaller noise hardly feels the bend of the values


@dataclass(frozen=True)
class KernelModel(ContinuousModel):
    kind: ClassVar[str] = "kernel"

    dynamics: Dynamics
    misses: np.ndarray  # (n, D + 1) of the forecast at the support: next point, then reward
    switched: np.ndarray  # (n, F) whether each switch was on after those steps

    def forecast(self, points: np.ndarray, actions: np.ndarray) -> Forecast:
        return Forecast(*self.dynamics(self.coordinates, points, self.actions.codes(actions)))

    def draw(self, points: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Forecast:
        reached, rewards, going, _ = self.forecast(points, actions)
        low, high, axes = self.coordinates.low, self.coordinates.high, self.dynamics.switches.axes
        switched = np.empty((len(points), 0), bool)
        if len(axes):
            switched = reached[:, axes] > rng.uniform(
                low[axes], high[axes], (len(points), len(axes))
            )
        queries = np.concatenate([points @ self.metric, switched, actions], axis=1)
        rows, squares = nearest(self._index, queries, NEIGHBOURS, SLACK)
        drawn = rows[np.arange(len(rows)), rng.integers(rows.shape[1], size=len(rows))]
        local, gaps = self.misses.take(rows.T, axis=0).mean(axis=0), squares[:, 0]
        misses = self.misses.take(drawn, axis=0)
        misses[:, -1] = local[:, -1]  # only the reward's mean matters
        misses -= local @ self._luck
        reached = np.minimum(np.maximum(reached + misses[:, :-1], low), high)
        if len(axes):
            reached[:, axes] = np.where(switched, high[axes], low[axes])
        beyond = (reached - self.support.boxed(reached)) @ self.metric
        doubts = _DOUBT * gaps * (1 + gaps) + _BEYOND * np.einsum("nr,nr->n", beyond, beyond)
        return Forecast(reached, rewards + misses[:, -1], going, np.minimum(doubts, MAX_DOUBT))

    def branches(
        self, points: np.ndarray, actions: np.ndarray, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        switches, found = self.dynamics.switches, super().branches(points, actions, means)
        if len(switches.axes):
            found = switches.branches(self.coordinates, means)
        if not self._gambles:
            return found
        ends, rows, chances = found
        switched = switches.states(self.coordinates, ends)
        queries = np.hstack([points[rows] @ self.metric, switched, actions[rows]])
        misses = self.misses[nearest(self._index, queries, NEIGHBOURS, SLACK)[0].T, :-1]
        misses[..., switches.axes] = 0
        ends, count = np.concatenate(ends + misses), len(misses)
        ends = ends.clip(self.coordinates.low, self.coordinates.high)
        return ends, np.tile(rows, count), np.tile(chances / count, count)

    @cached_property
    def _luck(self) -> np.ndarray:
        """From nearby samples' mean error to the part that another sample would not repeat.

        Left in, it would be a lasting bias for plans to exploit.
        """
        # The errors' principal axes keep a precise direction apart from noise that is mixed in.
        axes = error_axes(self.misses)
        some = np.arange(0, len(self.misses), 1 + len(self.misses) // _JUDGES)
        rows = nearest(self._index, self._situations[some], NEIGHBOURS + 1, SLACK)[0]
        others = (rows != some[:, None])[..., None]
        local = (self.misses[rows] * others).sum(axis=1) / others.sum(axis=1).clip(1) @ axes
        own = self.misses[some] @ axes
        repeated = (local * own).sum(axis=0) / ((local**2).sum(axis=0) + 1e-300)
        return axes * (1 - repeated.clip(0, 1)) @ axes.T

    @cached_property
    def _gambles(self) -> bool:
        """Whether some actions are far noisier than others, so that means would misjudge them."""
        misses, cells = self.misses[:, :-1].copy(), self.actions.cells(self.support.actions)
        misses[:, self.dynamics.switches.axes] = 0
        sizes, common = np.linalg.norm(misses @ self.metric, axis=1), np.bincount(cells) >= 30
        noises = [sizes[cells == cell].mean() for cell in np.flatnonzero(common)]
        return bool(noises and max(noises) > _GAMBLE + 2 * min(noises))

    @cached_property
    def _situations(self) -> np.ndarray:
        return np.hstack([self.support.embeddings, self.switched, self.support.actions])

    @cached_property
    def _index(self) -> Index:
        return build_index(self._situations)
