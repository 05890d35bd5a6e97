"""The replay buffer: the samples that the agent keeps, and the count of all that it has had."""

from dataclasses import fields
from typing import Self

import numpy as np

from protorefine.data.paths import preceding
from protorefine.data.samples import Layout, Samples

_FIELDS = [field.name for field in fields(Samples)]


class ReplayBuffer:
    """Each sample keeps its step number, so a position in time stays valid after thinning.

    The arrays double as they fill. Rows that were handed out are never written again, except by
    `mask_latest`.
    """

    def __init__(self, layout: Layout) -> None:
        observations, flags = np.zeros((0, len(layout.low))), np.zeros(0, bool)
        actions, masks = np.zeros((0, max(layout.action_dims, 1))), np.zeros((0, 0), bool)
        empty = observations, actions, np.zeros(0), observations, flags, flags, flags, masks, masks
        self._arrays = dict(zip(_FIELDS, empty, strict=True))
        steps = np.zeros(0, np.int64)
        self._arrays |= {"steps": steps, "offline": flags, "previous": steps}
        self.layout, self._size = layout, 0
        self.added = 0  # The samples ever added, which is also the next one's step number.

    @classmethod
    def of(
        cls,
        layout: Layout,
        samples: Samples,
        steps: np.ndarray,
        offline: np.ndarray,
        previous: np.ndarray,
        added: int,
    ) -> Self:
        buffer = cls(layout)
        buffer._arrays = {name: getattr(samples, name) for name in _FIELDS}
        buffer._arrays |= {"steps": steps, "offline": offline, "previous": previous}
        buffer._size, buffer.added = len(samples), added
        return buffer

    def __len__(self) -> int:
        return self._size

    @property
    def samples(self) -> Samples:
        return Samples(*(self._arrays[name][: self._size] for name in _FIELDS))

    @property
    def steps(self) -> np.ndarray:
        """(n,) rising step numbers, from 0."""
        return self._arrays["steps"][: self._size]

    @property
    def offline(self) -> np.ndarray:
        """(n,) True for a sample that came from a log."""
        return self._arrays["offline"][: self._size]

    @property
    def mostly_logged(self) -> bool:
        return bool(2 * self.offline.sum() > len(self))

    @property
    def previous(self) -> np.ndarray:
        """(n,) the number of the step before each in its episode, or -1."""
        return self._arrays["previous"][: self._size]

    def previous_rows(self) -> np.ndarray:
        """(n,) the row of the step before each, or -1 if there is none or it has been lost."""
        rows, samples = self.steps.searchsorted(self.previous), self.samples
        joined = (samples.next_observations[rows] == samples.observations).all(axis=1)
        return np.where(joined & (self.steps[rows] == self.previous) & ~samples.starts, rows, -1)

    def row(self, step: int) -> int:
        """The row of the first sample from this step on."""
        return int(self.steps.searchsorted(step))

    def since(self, step: int) -> Samples:
        return self.samples[self.row(step) :]

    def add(
        self,
        samples: Samples,
        offline: np.ndarray | bool = False,
        previous: np.ndarray | None = None,
    ) -> None:
        """Without `previous`, a sample follows the one among these that led to its observation."""
        if previous is None:
            previous = np.where((rows := preceding(samples)) < 0, -1, self.added + rows)
        start, end = self._size, self._size + len(samples)
        if end > (capacity := len(self._arrays["steps"])):
            self.reserve(max(end, 2 * capacity))
        self._widen_masks(max(samples.masks.shape[1], samples.next_masks.shape[1]))
        for name in _FIELDS:
            if (values := getattr(samples, name)).size:  # A missing mask stays all True.
                self._arrays[name][start:end] = values
        self._arrays["steps"][start:end] = range(self.added, self.added + len(samples))
        self._arrays["offline"][start:end], self._arrays["previous"][start:end] = offline, previous
        self._size, self.added = end, self.added + len(samples)

    def reserve(self, capacity: int) -> None:
        """Make room for this many samples in all, so that adding them copies no earlier ones."""
        if capacity > len(self._arrays["steps"]):
            self._arrays = {name: _grown(array, capacity) for name, array in self._arrays.items()}

    def catch_up(self, other: "ReplayBuffer") -> None:
        """Add the samples that `other` has had since this buffer was taken from it."""
        # The masks after this buffer's latest sample may have come since, too.
        last = other.samples[other.row(self.added - 1) : other.row(self.added)]
        if last.next_masks.size:
            self.mask_latest(last.next_masks)
        later = other.taken(slice(other.row(self.added), None))
        self.add(later.samples, later.offline, later.previous)

    def mask_latest(self, next_masks: np.ndarray) -> None:
        """Give the latest sample its (1, A) next masks, which came too late for `add`."""
        if self._size and self.steps[-1] == self.added - 1:  # Thinning may have dropped it.
            self._widen_masks(next_masks.shape[1])
            self._arrays["next_masks"][self._size - 1] = next_masks[0]

    def taken(self, rows: np.ndarray | slice) -> Self:
        """Another buffer with only these rows."""
        kept = self.samples[rows], self.steps[rows], self.offline[rows], self.previous[rows]
        return self.of(self.layout, *kept, self.added)

    def with_samples(self, samples: Samples, layout: Layout | None = None) -> Self:
        """Another buffer, with other values in the same rows."""
        marks = self.steps, self.offline, self.previous
        return self.of(layout or self.layout, samples, *marks, self.added)

    def _widen_masks(self, width: int) -> None:
        if width > self._arrays["masks"].shape[1]:
            shape = len(self._arrays["steps"]), width
            self._arrays = self._arrays | {name: np.ones(shape, bool) for name in _FIELDS[-2:]}


def least_crowded(
    cells: np.ndarray, count: int, rng: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """The sorted rows of a stratified sample: equally many from each distinct row of `cells`.

    Rare situations survive. The choice ignores what followed, so frequencies stay unbiased.
    Rows with the same number in `groups` stay or go together, by their mean crowding.
    """
    hashes = cells @ rng.random(cells.shape[1])
    shuffled = rng.permutation(len(cells))
    order = shuffled[np.argsort(hashes[shuffled], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    crowding = ranks + rng.random(len(ranks))
    if groups is None:
        return np.sort(order[np.argsort(crowding)[:count]])
    means = np.bincount(groups[order], crowding)[groups] / np.bincount(groups)[groups]
    return np.sort(np.argsort(means, kind="stable")[:count])


def stretches(previous: np.ndarray, length: int) -> np.ndarray:
    """(n,) the first row of each row's stretch of at most `length` consecutive steps."""
    firsts, ages = list(range(len(previous))), [0] * len(previous)
    for row, before in enumerate(previous.tolist()):
        if before >= 0 and ages[before] + 1 < length:
            firsts[row], ages[row] = firsts[before], ages[before] + 1
    return np.array(firsts)


def _grown(array: np.ndarray, rows: int) -> np.ndarray:
    """New rows are True in a mask, and elsewhere zeros, which take no memory until written."""
    grown = (np.ones if array.dtype == bool else np.zeros)((rows, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
