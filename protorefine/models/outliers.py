"""Observations that lie absurdly far from all the others, as a failed sensor's do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from protorefine.data.paths import following
from protorefine.data.samples import Layout, Samples

_FEWEST = 30
REFERENCE_ROWS = 2000  # About this many samples show the usual range.
# These distances are in widths of the range that holds most values.
_FAR, _ABSURD = 50, 1e4
_ABSURD_REWARD = 1000  # In ranges of the other rewards.
_PERSISTING = 0.2  # Outliers persist if more than this share of them follow another.
_MARGIN = 0.25  # Outliers are saturated this share of the other values' range outside it.


class Outlier(NamedTuple):
    row: int
    what: str

    def sentence(self, where: str) -> str:
        return (
            f"At {where}, {self.what}. Fits limit the pull of such an outlier, but count its "
            "reward. If it is a glitch, mend the sensor."
        )


def find_outlier(
    layout: Layout, labels: Sequence[str], before: np.ndarray, after: np.ndarray, usual: np.ndarray
) -> Outlier | None:
    """The first step, from `before` to `after`, with a value far outside most of `usual`."""
    if len(usual) < _FEWEST:
        return None
    (low, middle, high), limit = _limits(layout, usual)
    found = []
    for observations in (before, after):
        if (outlying := np.abs(observations - middle) > limit).any():
            row, column = np.unravel_index(outlying.argmax(), outlying.shape)
            what = (
                f"{labels[column]} is {observations[row, column]:g}, while most lie from "
                f"{low[column]:g} to {high[column]:g}"
            )
            found.append(Outlier(int(row), what))
    return min(found, default=None)


def saturation_limits(layout: Layout, observations: np.ndarray) -> np.ndarray:
    """(2, d) limits at which outliers are winsorised; infinite on a side that has none.

    One outlier would set every scale, and squeeze all the other values into a point. At the limit
    it is still set apart from them, since it may be a real event with its own consequences.
    """
    limits = np.repeat([[-np.inf], [np.inf]], observations.shape[1], axis=1)
    if len(observations) >= _FEWEST:
        (_, middle, _), distance = _limits(layout, observations)
        below, above = observations < middle - distance, observations > middle + distance
        usual = ~(below | above)  # It holds the middle, which is one of the values.
        low = observations.min(axis=0, where=usual, initial=np.inf)
        high = observations.max(axis=0, where=usual, initial=-np.inf)
        margin = _MARGIN * np.where(high > low, high - low, np.abs(middle))
        limits = np.where(
            [below.any(axis=0), above.any(axis=0)], [low - margin, high + margin], limits
        )
    return limits


def without_spikes(samples: Samples, limits: np.ndarray) -> Samples:
    """With each outlier that lasts a single step replaced by the reading before (Hampel 1974).

    Whatever came with it, a cost or a termination, is then put down to the state and the action
    that led there. Outliers that persist are states of their own, and are only saturated.
    """
    before, after = samples.observations, samples.next_observations
    left, reached = _outside(before, limits), _outside(after, limits)
    brief = (left & reached).sum(axis=0) <= _PERSISTING * reached.sum(axis=0)
    left, reached = left & brief, reached & brief
    if not reached.any():
        return samples
    after = np.where(reached & ~left, before, after)
    # The step from a spike starts where the step to it now ends, so that episodes stay whole.
    repaired, ahead = np.where(left, after, before), following(samples)
    rows = np.flatnonzero((ahead >= 0) & reached.any(axis=1))
    repaired[ahead[rows]] = after[rows]
    return replace(samples, observations=repaired, next_observations=after)


def rewards_without_glitch(samples: Samples, limits: np.ndarray) -> np.ndarray:
    """The rewards, with one exception for a reward that was computed from a failed reading.

    If a single reading is an outlier, the episode goes on, and a reward beside it is absurdly
    large, that reward is winsorised too. As soon as it happens again, both count in full.
    """
    rewards, both = samples.rewards, (samples.observations, samples.next_observations)
    left, reached = (_outside(part, limits).any(axis=1) for part in both)
    suspect = (left | reached) & ~samples.terminated
    if reached.sum() != 1 or suspect.all():
        return rewards
    winsorised = rewards.clip(rewards[~suspect].min(), rewards[~suspect].max())
    absurd = np.abs(rewards - winsorised) > _ABSURD_REWARD * (np.ptp(winsorised) or np.inf)
    return np.where(absurd, winsorised, rewards)


def _outside(observations: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return (observations < limits[0]) | (observations > limits[1])


def _limits(layout: Layout, usual: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Each coordinate's usual range with its middle, and the distance at which outliers begin."""
    reference = usual[:: 1 + len(usual) // REFERENCE_ROWS]
    low, middle, high = np.quantile(reference, [0.02, 0.5, 0.98], axis=0, method="nearest")
    # A channel that rests at 0 has no scale to go by, and may be a rare flag.
    width = np.where(high > low, high - low, _FAR * np.abs(middle))
    width[(width == 0) | layout.categorical] = np.inf
    usual_gaps = np.abs(reference - middle) / width
    # A heavy tail thins out by degrees, while a glitch stands alone.
    tail = np.where(usual_gaps <= _FAR, usual_gaps, 0).max(axis=0)
    return (low, middle, high), width * np.where(tail > _FAR / 5, _ABSURD, _FAR)
