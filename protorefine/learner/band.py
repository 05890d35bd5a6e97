"""How a policy stands to the user's own controller, the baseline, on flat rows.

Files and worker processes hold no user code, so the baseline's action b is an input. The learner's
observation is [observation, b], and a memory widens that row like any other. The model then learns
how b moves, a PID's integral included. This is residual policy learning (Silver et al. 2018).

    Continuous actions. b has k values in [-1, 1], and the policy's output u is a deviation:
        u ← 0 if `follows`, and otherwise u clipped to [(-1 - b) / deviation, (1 - b) / deviation]
        flat action = b + deviation · u
    Finite actions. b is one index, which is a label, and the output u is the action itself:
        u ← b if `follows` and the mask allows b

It is this last u, from `limited`, that a memory remembers and that the model learns from.
"""

from dataclasses import dataclass, replace

import numpy as np

from protorefine.data.samples import Layout

WHOLE_RANGE = 2.0  # The deviation with which any continuous action can be reached from any other.


@dataclass(frozen=True, eq=False)
class Band:
    observed: int  # The values of an observation, which come before b in a row.
    # (k,) in half-ranges, or None for finite actions. It is `WHOLE_RANGE` if the user set no limit,
    # and 0 on an axis that must stay the baseline's, where u is then 0.
    deviation: np.ndarray | None
    follows: bool = True  # The samples show no gain yet, so the greedy action is b.

    @property
    def width(self) -> int:
        """The values of b."""
        return 1 if self.deviation is None else len(self.deviation)

    def same_as(self, other: "Band | None") -> bool:
        """Whether outputs mean the same in both."""
        return other is not None and bool(np.all(self.deviation == other.deviation))

    def layout(self, own: Layout) -> Layout:
        """The learner's layout, given that of the user's spaces."""
        finite, ones = self.deviation is None, np.ones(self.width)
        return replace(
            own,
            low=np.append(own.low, 0 if finite else -ones),
            high=np.append(own.high, own.n_actions - 1 if finite else ones),
            categorical=np.append(own.categorical, np.full(self.width, finite)),
            discrete=own.discrete and finite,
            choices=(),  # Modes that come with amounts stay the baseline's, by a deviation of 0.
            needed=tuple(range(self.observed, self.observed + self.width)),
        )

    def rows(self, observations: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """(n, d + width) from flat observations and the baseline's flat actions."""
        return np.hstack([observations, baseline])

    def baseline(self, rows: np.ndarray) -> np.ndarray:
        """(n, width) b, from rows with or without their windows."""
        return rows[:, self.observed : self.observed + self.width]

    def idle(self, rows: np.ndarray) -> np.ndarray:
        """The outputs that leave the baseline's action as it is."""
        return self.baseline(rows) if self.deviation is None else np.zeros((len(rows), self.width))

    def limited(
        self, rows: np.ndarray, outputs: np.ndarray, masks: np.ndarray | None = None
    ) -> np.ndarray:
        """The greedy outputs, given the policy's."""
        return (
            self.followed(rows, outputs, masks) if self.follows else self.reachable(rows, outputs)
        )

    def followed(
        self, rows: np.ndarray, outputs: np.ndarray, masks: np.ndarray | None = None
    ) -> np.ndarray:
        """The `idle` outputs, but the given ones where a mask forbids the baseline's action."""
        idle = self.idle(rows)
        if masks is None:
            return idle.copy()
        return np.where(np.take_along_axis(masks, idle.astype(int), axis=1), idle, outputs)

    def reachable(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The outputs, cut to the band and to the bounds of the action space."""
        if self.deviation is None:
            return outputs
        moves = self.deviation * np.minimum(np.maximum(outputs, -1), 1)
        baseline = self.baseline(rows)
        return np.minimum(np.maximum(moves, -1 - baseline), 1 - baseline) / self._unit

    def actions(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The flat actions that these outputs stand for."""
        if self.deviation is None:
            return outputs
        return np.clip(self.baseline(rows) + self._unit * outputs, -1, 1)

    def outputs(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The inverse of `actions`. An action from outside the band gives an output beyond ±1."""
        return actions if self.deviation is None else (actions - self.baseline(rows)) / self._unit

    @property
    def _unit(self) -> np.ndarray:
        assert self.deviation is not None
        return np.where(self.deviation > 0, self.deviation, 1.0)
