"""An action's numbers side by side, and the arrays, tuples and dicts that they come from."""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.agents.spaces.observations import ARRAY_SPACES, bounds, contains, part_values
from protorefine.data.arrays import label, leaves, map_leaves, take


class _KeyedBatch(dict):
    """A batch of Dict actions. An index gives one of them, as SB3's DummyVecEnv expects."""

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return take(self, key)


class ActionParts:
    """The `size` numbers of an action, in the order of the space's arrays.

    Attributes:
        arrays: For each array, the keys that lead to it and its space. A plain space has no keys.
        columns: Where each array's numbers stand.
        low, high: (size,) bounds.
        whole: (size,) True where only whole numbers occur.
        boxed: (size,) True for the numbers of a Box, unless it holds booleans.
        labels: A short name for each number.
    """

    def __init__(self, space: Any) -> None:
        self.space, self.arrays = space, list(leaves(space))
        self.plain = isinstance(space, ARRAY_SPACES)
        sizes = [math.prod(part.shape) for _, part in self.arrays]
        self.size = sum(sizes)
        self.columns = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        parts = [part for _, part in self.arrays]
        self.low, self.high = np.hstack([bounds(part) for part in parts])
        self.whole = np.repeat([part.dtype.kind != "f" for part in parts], sizes)
        boxes = [isinstance(part, spaces.Box) and part.dtype != bool for part in parts]
        self.boxed = np.repeat(boxes, sizes)
        paths = [path + i for path, part in self.arrays for i in np.ndindex(part.shape)]
        keyed = [any(isinstance(key, str) for key in path) for path in paths]
        self.labels = [
            "_".join(map(str, path if has_key else ("action", *path)))
            for path, has_key in zip(paths, keyed, strict=True)
        ]

    def assemble(self, values: np.ndarray) -> Any:
        """(b, size) numbers as a batch: the space's tuples and dicts around (b, ...) arrays."""
        if self.plain:
            return values.astype(self.space.dtype).reshape(len(values), *self.space.shape)
        columns = iter(self.columns)

        def cut(part: Any) -> np.ndarray:
            return values[:, next(columns)].astype(part.dtype).reshape(len(values), *part.shape)

        batch = map_leaves(cut, self.space)
        return _KeyedBatch(batch) if isinstance(batch, dict) else batch

    def flatten(self, actions: Any) -> np.ndarray:
        """A batch as (b, size) numbers. A list of actions, or those very rows, is a batch too."""
        if self.plain or (isinstance(actions, np.ndarray) and actions.dtype != object):
            return _rows(actions, self.size, self.space)
        if isinstance(actions, list | np.ndarray):
            return np.reshape([self._numbers(each, False) for each in actions], (-1, self.size))
        return self._numbers(actions, True)

    def require(self, good: np.ndarray, values: np.ndarray) -> None:
        """Refuse the first action with a number that is not `good`."""
        if good.all():
            return
        row, column = np.argwhere(~good)[0]
        index = next(i for i, columns in enumerate(self.columns) if column < columns.stop)
        (path, space), found = self.arrays[index], values[row, self.columns[index]].squeeze()
        raise ValueError(
            f"The {label('action', path)} at index {row} is {found}, which is not in {space}. "
            "Correct it, or give the action space that it came from."
        )

    def fit_within(self, space: spaces.Space, exactly: np.ndarray) -> bool:
        """Whether `space` has the same arrays and holds all these actions.

        An array whose numbers are flagged in `exactly` must have no other values there.
        """
        theirs = dict(leaves(space))
        if theirs.keys() != dict(self.arrays).keys():
            return False
        return all(
            isinstance(theirs[path], ARRAY_SPACES if exactly[columns].any() else spaces.Box)
            and contains(theirs[path], part)
            and (not exactly[columns].any() or contains(part, theirs[path]))
            for (path, part), columns in zip(self.arrays, self.columns, strict=True)
        )

    def _numbers(self, given: Any, batched: bool) -> np.ndarray:
        pieces = [
            _rows(value if batched else [value], math.prod(part.shape), part)
            for (_, part), value in zip(self.arrays, part_values(self.space, given), strict=True)
        ]
        if len(sizes := {len(piece) for piece in pieces}) > 1:
            raise ValueError(f"The parts of the actions differ in batch size: {sorted(sizes)}.")
        return np.hstack(pieces)


def one_by_one(space: Any, actions: Any) -> Any:
    """A batch in a form that gives one action for each index, as SB3's VecEnv reads it."""
    if isinstance(space, ARRAY_SPACES) or not isinstance(actions, Mapping | tuple):
        return actions
    return [take(actions, row) for row in range(len(next(leaves(actions))[1]))]


def _rows(actions: Any, size: int, space: Any) -> np.ndarray:
    try:
        array = np.asarray(actions, float)
    except TypeError:
        raise ValueError(f"Actions from {space} must be numbers, not {actions!r:.80}.") from None
    if not array.ndim or math.prod(array.shape[1:]) != size:
        raise ValueError(f"Actions of shape {array.shape} are not a batch from {space}.")
    return array.reshape(len(array), size)
