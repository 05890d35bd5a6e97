"""Observations as unit-free numbers."""

from typing import NamedTuple

import numpy as np

from protorefine.data.samples import Layout

MAX_LABELS = 32  # a label with more values than this is read as a number, to bound the width
_MARGIN = 0.5
_FARTHEST = 1e6  # in standard deviations; keeps the squares of wild inputs finite


class Coordinates(NamedTuple):
    """D standardised coordinates: one per number that varies, and one per label's value."""

    sources: np.ndarray  # (D,) columns of the observation
    labels: np.ndarray  # (D,) the value that a coordinate flags, or NaN for a number
    mean: np.ndarray
    scale: np.ndarray
    low: np.ndarray  # (D,) standardised limits for predictions: a little past the data
    high: np.ndarray
    example: np.ndarray  # (d,) an observation, for the columns that never varied

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        standard = (_columns(observations, self.sources, self.labels) - self.mean) / self.scale
        return np.ascontiguousarray(np.minimum(np.maximum(standard, -_FARTHEST), _FARTHEST))

    def restored(self, points: np.ndarray, layout: Layout) -> np.ndarray:
        """Observations at standardised points. A label is the one with the highest flag."""
        numbers, columns = np.isnan(self.labels), points * self.scale + self.mean
        observations = np.tile(self.example, (len(points), 1))
        observations[:, self.sources[numbers]] = columns[:, numbers]
        for source in set(self.sources[~numbers].tolist()):
            flags = self.sources == source
            observations[:, source] = self.labels[flags][columns[:, flags].argmax(axis=1)]
        whole = layout.categorical | layout.discrete
        return np.where(whole, observations.round(), observations)


def fit_coordinates(layout: Layout, observations: np.ndarray) -> Coordinates:
    """Scales come from the data alone, as a space's bounds are often loose or infinite."""
    varying = np.flatnonzero((observations != observations[0]).any(axis=0))
    found: list[tuple[int, float]] = []
    for column in varying if len(varying) else [0]:
        values = np.unique(observations[:, column]).tolist() if layout.categorical[column] else []
        flagged = values if 2 < len(values) <= MAX_LABELS else [np.nan]
        found += [(int(column), label) for label in flagged]
    sources, labels = (np.array(part) for part in zip(*found, strict=True))
    columns = _columns(observations, sources, labels)
    least, most, mean = columns.min(axis=0), columns.max(axis=0), columns.mean(axis=0)
    # A rare flag has a tiny deviation, which would make its two values absurdly far apart.
    two_valued = ((columns == least) | (columns == most)).all(axis=0)
    scale = np.where(two_valued, (most - least) / 2, columns.std(axis=0))
    scale[scale == 0] = 1.0
    margin = np.where(two_valued, 0.0, _MARGIN * scale)
    low = np.maximum(least - margin, np.minimum(layout.low[sources], least))
    high = np.minimum(most + margin, np.maximum(layout.high[sources], most))
    return Coordinates(
        sources,
        labels,
        mean,
        scale,
        (low - mean) / scale,
        (high - mean) / scale,
        observations[0].copy(),
    )


def _columns(observations: np.ndarray, sources: np.ndarray, labels: np.ndarray) -> np.ndarray:
    picked = observations.take(sources, axis=1)
    return np.where(np.isnan(labels), picked, picked == labels)
