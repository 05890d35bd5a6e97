"""All that a file is written from, whatever its language."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from gymnasium import spaces

from protorefine.agents.export.scorers import Scorer, scorer_of
from protorefine.agents.spaces.actions import ActionCodec, BoxActions, MixedActions, flat_layout
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.control.policy import LinearPolicy
from protorefine.data.arrays import leaves
from protorefine.learner.band import Band
from protorefine.learner.memory import Memory
from protorefine.models.actions import score_columns


class Mode(NamedTuple):
    """A choice among a few values that goes with continuous amounts."""

    column: int  # among the action's numbers
    first: float  # the value that the first score stands for
    scores: slice


class Amounts(NamedTuple):
    """The k continuous numbers of an action. Their scores follow those of the modes."""

    columns: np.ndarray  # (k,) among the action's numbers
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray
    rounding: np.ndarray  # the relative step of each one's type, or 0 if it is whole

    @property
    def centre(self) -> np.ndarray:
        return (self.high + self.low) / 2

    @property
    def radius(self) -> np.ndarray:
        return (self.high - self.low) / 2

    @property
    def unit(self) -> np.ndarray:
        """The radius, where that can divide."""
        return np.where(self.radius > 0, self.radius, 1.0)


@dataclass(frozen=True)
class Blueprint:
    """A file builds a row of [observation, baseline's action, window], scores it, and acts."""

    scorer: Scorer
    memory: Memory
    observing: ObservationCodec
    acting: ActionCodec
    band: Band | None
    usual: np.ndarray  # a row of means, or of examples for labels

    @classmethod
    def of(
        cls,
        linear: LinearPolicy,
        memory: Memory,
        observing: ObservationCodec,
        acting: ActionCodec,
        band: Band | None,
    ) -> Self:
        layout = flat_layout(observing, acting)
        layout = band.layout(layout) if band else layout
        layout = memory.wide_layout if memory.length else layout
        normaliser = linear.normaliser
        usual = normaliser.restore(np.zeros((1, len(normaliser.columns))), layout)[0]
        return cls(scorer_of(linear, layout), memory, observing, acting, band, usual)

    @property
    def inputs(self) -> int:
        """The values of a row that come before its window."""
        return self.observing.size + (self.band.width if self.band else 0)

    @cached_property
    def observed_types(self) -> list[np.dtype]:
        """The type of each value of an observation."""
        parts = [part for _, part in leaves(self.observing.space)]
        return [part.dtype for part in parts for _ in np.ndindex(part.shape)]

    @cached_property
    def observed_limits(self) -> np.ndarray:
        """(2, d) the limits of labels and bits. As for the agent, a Box has none."""
        parts = [part for _, part in leaves(self.observing.space)]
        boxed = np.hstack([np.full(p.shape, isinstance(p, spaces.Box)).ravel() for p in parts])
        return np.where(boxed, [[-np.inf], [np.inf]], [self.observing.low, self.observing.high])

    @cached_property
    def action_types(self) -> list[np.dtype]:
        """The type of each number of an action."""
        return [part.dtype for _, part in self.acting.parts.arrays for _ in np.ndindex(part.shape)]

    @property
    def counts(self) -> np.ndarray:
        """For finite actions, how many values each of their numbers has."""
        return (self.acting.parts.high - self.acting.parts.low + 1).astype(np.int64)

    @property
    def strides(self) -> np.ndarray:
        """A finite action's index is (action - its least) @ strides."""
        return self.acting.count // self.counts.cumprod()

    @property
    def actions(self) -> np.ndarray:
        """(count, size) the finite actions' numbers."""
        return self.acting.values(np.arange(self.acting.count))

    @cached_property
    def modes(self) -> list[Mode]:
        if not isinstance(acting := self.acting, MixedActions):
            return []
        pairs = zip(acting.modes.tolist(), score_columns(acting.choices), strict=True)
        return [Mode(column, float(acting.parts.low[column]), scores) for column, scores in pairs]

    @cached_property
    def amounts(self) -> Amounts:
        assert isinstance(self.acting, BoxActions)
        parts, columns = self.acting.parts, self.acting.amounts
        steps = np.array(
            [np.finfo(t).eps if t.kind == "f" else 0 for t in self.action_types], float
        )
        numbers = parts.low, parts.high, parts.whole, steps
        return Amounts(columns, *(each[columns] for each in numbers))

    @property
    def deviation(self) -> np.ndarray:
        """For each continuous score, half of the band, or 0 while the baseline is followed."""
        assert self.band is not None and self.band.deviation is not None
        return self.band.deviation * (not self.band.follows)

    def reach(self, amounts: Amounts) -> np.ndarray:
        """(k,) the most that each amount may move, in its own units, with room for rounding.

        A file moves by at most reach - rounding × |baseline|, which also leaves room for rounding
        the baseline and the sum to the action's type.
        """
        most = self.deviation[-len(amounts.columns) :] * self.amounts.radius
        return np.where(amounts.whole, most.round(), most * (1 - 4 * amounts.rounding))

    def centred_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The signals' centres, and the memory's prior for signals less those.

        Without this, a reading with a large offset would cancel against the prior's constant.
        """
        signals, prior = self.memory.signals, self.memory.prior
        centres = signals.read(self.usual[None], signals.observed)[0]
        centres = centres.clip(-1e38, 1e38).astype(np.float32).astype(float)
        return centres, np.vstack([prior[0] + centres @ prior[1:], prior[1:]])
