"""Observations as normalised states: unit-free numbers, with a label as one flag for each value."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import Actions
from protorefine.models.outliers import REFERENCE_ROWS, saturation_limits

MAX_LABELS = 32  # A label with more values is read as a number, which bounds the width.
FARTHEST = 1e6  # States are always clipped here, so that their squares stay finite.
_MARGIN = 0.5  # Predictions may pass the samples' range by this many deviations.


def is_binary(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """(D,) True for each column of (n, D) values that only ever equals its low or its high."""
    return ((values == low) | (values == high)).all(axis=0)


class Normaliser(NamedTuple):
    """From d observed values to D coordinates. A value that never varied gets none."""

    columns: np.ndarray  # (D,) the value of the observation that each coordinate reads
    labels: np.ndarray  # (D,) the label that a coordinate flags, or NaN for a number
    mean: np.ndarray
    scale: np.ndarray
    low: np.ndarray  # (D,) normalised limits for predicted states
    high: np.ndarray
    floor: np.ndarray  # (D,) normalised limits for observed states, at which outliers saturate
    ceiling: np.ndarray
    example: np.ndarray  # (d,) an observation, which supplies the values that have no coordinate

    @classmethod
    def fit(cls, layout: Layout, observations: np.ndarray) -> Self:
        """Scales come from the data alone, as a space's bounds are often loose or infinite."""
        limits = saturation_limits(layout, observations)
        observations = observations.clip(*limits)
        varying = np.flatnonzero((observations != observations[0]).any(axis=0))
        found: list[tuple[int, float]] = []
        for column in varying if len(varying) else [0]:
            seen = np.unique(observations[:, column]).tolist() if layout.categorical[column] else []
            flagged = seen if 2 < len(seen) <= MAX_LABELS else [np.nan]
            found += [(int(column), label) for label in flagged]
        columns, labels = (np.array(part) for part in zip(*found, strict=True))
        values = _values(observations, columns, labels)
        least, most, mean = values.min(axis=0), values.max(axis=0), values.mean(axis=0)
        # A rare flag has a tiny deviation, which would put its two values absurdly far apart.
        binary = is_binary(values, least, most)
        scale = np.where(binary, (most - least) / 2, values.std(axis=0))
        scale[scale == 0] = 1.0
        margin = np.where(binary, 0.0, _MARGIN * scale)
        low = np.maximum(least - margin, np.minimum(layout.low[columns], least))
        high = np.minimum(most + margin, np.maximum(layout.high[columns], most))
        low, high = (low - mean) / scale, (high - mean) / scale
        floor, ceiling = ((limits[:, columns] - mean) / scale).clip(-FARTHEST, FARTHEST)
        return cls(columns, labels, mean, scale, low, high, floor, ceiling, observations[0].copy())

    @classmethod
    def of_columns(cls, layout: Layout, samples: Samples, among: np.ndarray) -> Self:
        """Only these columns get coordinates, and only they are copied."""
        low, high, categorical = layout.low[among], layout.high[among], layout.categorical[among]
        both = samples.observations, samples.next_observations
        seen = np.vstack([part.take(among, axis=1) for part in both])
        narrow = cls.fit(replace(layout, low=low, high=high, categorical=categorical), seen)
        if len(among) == len(layout.low):
            return narrow
        some = samples.observations[:: 1 + len(samples) // REFERENCE_ROWS]
        example = some[0].clip(*saturation_limits(layout, some))
        example[among] = narrow.example
        return narrow._replace(columns=among[narrow.columns], example=example)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        states = (_values(observations, self.columns, self.labels) - self.mean) / self.scale
        return np.ascontiguousarray(np.minimum(np.maximum(states, self.floor), self.ceiling))

    def restore(self, states: np.ndarray, layout: Layout) -> np.ndarray:
        """The observations of states. A label is the one with the highest flag."""
        numbers, values = np.isnan(self.labels), states * self.scale + self.mean
        observations = np.tile(self.example, (len(states), 1))
        observations[:, self.columns[numbers]] = values[:, numbers]
        for column in set(self.columns[~numbers].tolist()):
            flags = self.columns == column
            observations[:, column] = self.labels[flags][values[:, flags].argmax(axis=1)]
        whole = layout.categorical | layout.discrete
        return np.where(whole, observations.round(), observations)

    def matches(self, other: "Normaliser") -> bool:
        pairs = zip(self, other, strict=True)
        return self is other or all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


class Batch(NamedTuple):
    """n samples in the form that regressions read."""

    states: np.ndarray  # (n, D)
    encodings: np.ndarray  # (n, c) of the actions
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray

    @classmethod
    def of(cls, samples: Samples, normaliser: Normaliser, actions: Actions) -> Self:
        states, reached = normaliser(samples.observations), normaliser(samples.next_observations)
        encodings = actions.encode(samples.actions)
        return cls(states, encodings, samples.rewards, reached, samples.terminated)

    def take(self, rows: np.ndarray) -> "Batch":
        return Batch(*(field[rows] for field in self))

    def embeddings(self, metric: np.ndarray) -> np.ndarray:
        """Where the samples lie when both the state and the action count."""
        return np.hstack([self.states @ metric, self.encodings])

    def targets(self) -> np.ndarray:
        """(n, D + 1) the change of state, and the reward."""
        return np.column_stack([self.next_states - self.states, self.rewards])


def _values(observations: np.ndarray, columns: np.ndarray, labels: np.ndarray) -> np.ndarray:
    picked = observations.take(columns, axis=1)
    return np.where(np.isnan(labels), picked, picked == labels)
