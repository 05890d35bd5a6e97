"""Memory: a window of past steps that is laid beside each observation.

The window holds the latest changes of the observation and the latest actions, which makes a state
of the inputs and outputs of an ARX model (Ljung 1999). Models and plans read the wider observation
like any other. At an episode's first step the window is predicted from the observation, and each
later step shifts it.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.models.normaliser import MAX_LABELS

MAX_WINDOW = 512  # values
_PRIOR_ROWS = 20_000


class Signals(NamedTuple):
    """The S series that can be remembered: each number, and a flag for each value of a label."""

    columns: np.ndarray  # (S,) rising, in an observation followed by an action
    labels: np.ndarray  # (S,) the label that a signal flags, or NaN for a number
    observed: int  # This many of them, the first, are of the observation.

    @classmethod
    def of(cls, layout: Layout) -> Self:
        flagged = layout.categorical & (layout.high - layout.low < MAX_LABELS)
        ranges = zip(layout.low, layout.high, flagged, strict=True)
        values: list[Any] = [np.arange(low, high + 1) if flag else [] for low, high, flag in ranges]
        values += [[]] * layout.action_dims or [np.arange(layout.n_actions)]
        labels = [each if len(each) > 2 else [np.nan] for each in values]
        columns = np.repeat(np.arange(len(labels)), [len(each) for each in labels])
        return cls(
            columns, np.concatenate(labels, dtype=float), int((columns < len(flagged)).sum())
        )

    def read(self, rows: np.ndarray, count: int | None = None) -> np.ndarray:
        """The first `count` signals of rows that hold an observation and then an action."""
        picked, labels = rows[:, self.columns[:count]], self.labels[:count]
        return np.where(np.isnan(labels), picked, picked == labels)

    def of_steps(self, samples: Samples) -> np.ndarray:
        """(n, S) what each step adds to a window: the observation's change, and the action."""
        found = self.read(np.hstack([samples.next_observations, samples.actions]))
        found[:, : self.observed] -= self.read(samples.observations, self.observed)
        return found


@dataclass(frozen=True, eq=False)
class Memory:
    """A window of W values: for each signal in turn, its latest steps with the newest first.

    A state, which goes from one step of acting to the next, has a row of S + W numbers for each
    episode. They are `depths`, and the next window less the observation that is yet to come. A row
    that starts with other depths, as zeros do, stands for an episode's first step.
    """

    layout: Layout | None = None  # the environment's own
    depths: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # (S,) in steps
    # (1 + observed signals, W) the affine map from a first observation to its window
    prior: np.ndarray = field(default_factory=lambda: np.zeros((1, 0)))

    @classmethod
    def fit(cls, buffer: ReplayBuffer, depths: np.ndarray) -> Self:
        """With the prior that least squares gives on the samples whose whole window is real."""
        if not depths.any():
            return cls()
        signals = Signals.of(buffer.layout)
        blank = cls(buffer.layout, depths, np.zeros((1 + signals.observed, depths.sum())))
        windows, ages = blank._windows(buffer)
        if not len(rows := np.flatnonzero(ages >= blank.length)):
            return blank if (ages >= 0).any() else cls()
        rows = rows[:: 1 + len(rows) // _PRIOR_ROWS]
        inputs = signals.read(buffer.samples.observations[rows], signals.observed)
        mean, scale = inputs.mean(axis=0), np.where(np.ptp(inputs, axis=0), inputs.std(axis=0), 0)
        scale[scale == 0], usual = np.inf, windows[rows].mean(axis=0)
        slopes = np.linalg.lstsq((inputs - mean) / scale, windows[rows] - usual, rcond=1e-3)[0]
        slopes /= scale[:, None]
        return replace(blank, prior=np.vstack([usual - mean @ slopes, slopes]))

    @cached_property
    def length(self) -> int:
        return int(self.depths.max(initial=0))

    @property
    def state_size(self) -> int:
        return len(self.depths) + len(self.entries)

    @cached_property
    def signals(self) -> Signals:
        assert self.layout is not None
        return Signals.of(self.layout)

    @cached_property
    def entries(self) -> np.ndarray:
        """(W,) the signal of each value."""
        return np.repeat(np.arange(len(self.depths)), self.depths)

    @cached_property
    def sources(self) -> np.ndarray:
        """(W,) where each value comes from, among a step's S signals and then the window before."""
        newest = np.diff(self.entries, prepend=-1) > 0
        return np.where(newest, self.entries, len(self.depths) + np.arange(len(newest)) - 1)

    @cached_property
    def wide_layout(self) -> Layout:
        own, acted = self.layout, self.entries >= self.signals.observed
        assert own is not None
        low, high = np.where(acted, -bool(own.action_dims), -np.inf), np.where(acted, 1, np.inf)
        # Where observations can be counted, so can their windows.
        if discrete := own.discrete and not own.action_dims:
            spans = np.append(own.high - own.low, 1)[self.signals.columns]
            high = np.where(np.isnan(self.signals.labels), spans, 1)[self.entries]
            low = np.where(acted, 0, -high)
        labels = np.full(len(low), discrete and own.categorical.all())
        low, high = np.append(own.low, low), np.append(own.high, high)
        labels = np.append(own.categorical, labels)
        return replace(own, low=low, high=high, categorical=labels, discrete=discrete)

    @cached_property
    def limits(self) -> np.ndarray:
        """(2, W) the least and the most that each value can be."""
        return np.array([self.wide_layout.low, self.wide_layout.high])[:, -len(self.entries) :]

    def own(self, wide: np.ndarray) -> np.ndarray:
        """The observations without their windows."""
        return wide[..., : wide.shape[-1] - len(self.entries)]

    def folded(self, shares: np.ndarray) -> np.ndarray:
        """(d,) the largest of each observed value's share and its past's, over the largest."""
        if not self.length:
            return shares
        own, columns = self.own(shares).copy(), self.signals.columns[self.entries]
        np.maximum.at(own, columns[columns < len(own)], shares[len(own) :][columns < len(own)])
        return own / (own.max() or 1.0)

    def recall(self, observations: np.ndarray, state: np.ndarray | None = None) -> np.ndarray:
        """(n, d + W) the observations with their windows. Without a state, as at a first step."""
        if not self.length:
            return observations
        count, (low, high) = len(self.depths), self.limits
        seen = self.signals.read(observations, self.signals.observed)
        windows = np.minimum(np.maximum(self.prior[0] + seen @ self.prior[1:], low), high)
        windows = windows.round() if self.wide_layout.discrete else windows
        if state is not None and state.shape[1] == self.state_size:
            carried, fresh = state[:, count:].copy(), self.sources < self.signals.observed
            carried[:, fresh] += seen[:, self.sources[fresh]]
            known = (state[:, :count] == self.depths).all(axis=1, keepdims=True)
            windows = np.where(known, carried, windows)
        return np.hstack([observations, windows])

    def state_after(self, wide: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(n, S + W) the state once these actions are taken at these wide observations."""
        own = self.own(wide)
        step = self.signals.read(np.hstack([own, actions]))
        step[:, : self.signals.observed] *= -1
        carried = np.hstack([step, wide[:, own.shape[1] :]])[:, self.sources]
        return np.hstack([np.broadcast_to(self.depths, step.shape), carried])

    def widened(self, buffer: ReplayBuffer) -> ReplayBuffer:
        """The samples with their windows, less those whose past is missing from the buffer."""
        if not self.length:
            return buffer
        windows, ages = self._windows(buffer)
        wide = self.with_windows(buffer.samples, windows)
        return buffer.with_samples(wide, self.wide_layout).taken(ages >= 0)

    def with_windows(self, samples: Samples, windows: np.ndarray) -> Samples:
        after = np.hstack([self.signals.of_steps(samples), windows])[:, self.sources]
        return replace(
            samples,
            observations=np.hstack([samples.observations, windows]),
            next_observations=np.hstack([samples.next_observations, after]),
        )

    def _windows(self, buffer: ReplayBuffer) -> tuple[np.ndarray, np.ndarray]:
        """(n, W) windows, and (n,) the real steps in each, or -1 if some are missing."""
        samples, previous = buffer.samples, buffer.previous_rows()
        windows = self.recall(samples.observations)[:, -len(self.entries) :]
        ages, rows = np.zeros(len(samples), int), np.flatnonzero(previous >= 0)
        steps, lost = self.signals.of_steps(samples)[previous[rows]], ~samples.starts
        for _ in range(self.length):
            windows[rows] = np.hstack([steps, windows[previous[rows]]])[:, self.sources]
            ages[rows], lost[rows] = ages[previous[rows]] + 1, lost[previous[rows]]
        return windows, np.where(lost & (ages < self.length), -1, ages)


NO_MEMORY = Memory()


class RunningEpisodes:
    """For each copy of the environment, its latest step's number and its memory's state."""

    def __init__(self, copies: int = 0) -> None:
        self.latest, self._state = np.full(copies, -1), np.zeros((copies, 0))

    def recall(self, memory: Memory, observations: np.ndarray, starts: np.ndarray) -> np.ndarray:
        known = memory.length and len(starts) == len(self.latest)
        return memory.recall(observations, self._state * ~starts[:, None] if known else None)

    def add(self, memory: Memory, samples: Samples, stepped: np.ndarray, first: int) -> Samples:
        """Note a step of the copies that `stepped`, and give its samples with their windows."""
        self.latest[stepped] = range(first, first + len(samples))
        if not memory.length:
            self._state = self._state[:, :0]
            return samples
        wide = memory.recall(samples.observations, self._state[stepped] * ~samples.starts[:, None])
        state = memory.state_after(wide, samples.actions)
        if self._state.shape[1] != state.shape[1]:
            self._state = np.zeros((len(stepped), state.shape[1]))
        self._state[stepped] = state
        return memory.with_windows(samples, wide[:, samples.observations.shape[1] :])
