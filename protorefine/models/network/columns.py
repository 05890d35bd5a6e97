"""The columns of a wide observation that the networks read, and estimates of the others.

A model that had to predict every column would spend its capacity on those that are no part of the
state, and plans would exploit its errors there.
"""

import numpy as np

from protorefine.config import Columns
from protorefine.data.samples import Layout, Samples
from protorefine.maths.linear.least_squares import regress
from protorefine.maths.linear.state_columns import state_columns, winsorised
from protorefine.models.actions import Actions
from protorefine.models.network.model import NetworkModel
from protorefine.models.normaliser import Normaliser

_MAX_ROWS = 8000
_CHANGED_ROWS = 50  # A constant has been changed once it has differed in this many samples.


def chosen_columns(
    layout: Layout, samples: Samples, previous: NetworkModel | None, config: Columns
) -> tuple[np.ndarray, int]:
    """The columns to read, and the number of samples at that choice."""
    every = np.arange(len(layout.low))
    before = np.unique(previous.normaliser.columns) if previous and previous.unread.any() else every
    if previous and previous.chosen_at and not _outdated(samples, previous.chosen_at):
        return before, previous.chosen_at
    # A label's number says nothing, so linear tests cannot judge it.
    fixed = np.union1d(np.flatnonzero(layout.categorical), layout.needed).astype(int)
    varying = np.setdiff1d(np.flatnonzero(np.ptp(samples.observations, axis=0)), fixed)
    # One-step episodes have no dynamics that could tell a state from other values.
    if not 0 < config.wide_above < len(varying) < len(samples) or samples.terminated.all():
        return every, 0
    some = samples[:: 1 + len(samples) // _MAX_ROWS]
    steps = some.observations[:, varying], some.next_observations[:, varying]
    # JAX compiles again for each number of columns, so that number does not fall.
    fewest = len(np.setdiff1d(before, fixed)) if len(before) < len(every) else 0
    actions = Actions(layout).encode(some.actions)
    kept = state_columns(*steps, actions, some.rewards, some.terminated, fewest, config)
    return np.union1d(fixed, varying[kept]), len(samples)


def _outdated(samples: Samples, chosen_at: int) -> bool:
    """Whether the samples have doubled, or a constant, such as a set-point, has been changed."""
    # A full buffer no longer grows, so its latest tenth always counts as new.
    earlier, later = np.split(samples.observations, [min(chosen_at, 1 + len(samples) * 9 // 10)])
    changed = (later != earlier[0]).sum(axis=0) > min(len(later) / 2, _CHANGED_ROWS)
    return len(samples) >= 2 * chosen_at or bool(changed[np.ptp(earlier, axis=0) == 0].any())


def estimates_of_unread(normaliser: Normaliser, observations: np.ndarray) -> np.ndarray:
    """`NetworkModel.estimates`, by least squares on the columns that are read."""
    some = observations[:: 1 + len(observations) // _MAX_ROWS]
    unread = np.setdiff1d(np.flatnonzero(np.ptp(some, axis=0)), normaliser.columns)
    estimates = np.zeros((1 + len(normaliser.columns), some.shape[1]))
    if len(unread):
        states = np.column_stack([np.ones(len(some)), normaliser(some)])
        estimates[:, unread] = regress(
            states, winsorised(some[:, unread]) - normaliser.example[unread]
        )
    return estimates
