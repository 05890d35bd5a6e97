"""Fitting logged values to Gymnasium spaces, and inferring spaces where none are known."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.data.arrays import (
    Batch,
    label,
    leaves,
    map_leaves,
    require,
    side_by_side,
)
from protorefine.maths.limits import check_limit

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MAX_LABELS = 10**7
# Whole actions are a choice among 0, 1, 2, … only if their range is short and nearly all used.
MAX_CHOICES = 10
MAX_UNUSED_CHOICES = 2
MAX_JOINT_CHOICES = 256
STRAY_SHARE = 0.05  # fewer fractions than this among whole actions look like typing errors


def sizes(space: spaces.Space, name: str) -> list[int]:
    """How many numbers each part of the space holds."""
    parts = [part for _, part in leaves(space)]
    if not parts or not all(isinstance(part, ARRAY_SPACES) for part in parts):
        raise ValueError(
            f"The space of {name} is {space!r:.200}. It must be a Box, Discrete, MultiDiscrete or "
            "MultiBinary, or a Tuple or Dict of them. Drop or convert the other parts."
        )
    return [math.prod(part.shape) for part in parts]


def conform(batch: Batch, space: spaces.Space, name: str) -> Batch:
    """The batch in the space's structure, shapes and types. Flat columns fill the parts in turn."""
    widths = sizes(space, name)
    if isinstance(space, ARRAY_SPACES) and isinstance(batch, tuple):
        batch = side_by_side(batch)
        if len(batch) == batch.shape[1] > 1:
            raise ValueError(f"{name} is a tuple that could hold rows or columns. Give an array.")
    if isinstance(batch, np.ndarray):
        _check_width(batch, space, sum(widths), name)
        arrays = np.split(batch.reshape(len(batch), -1), np.cumsum(widths)[:-1], axis=1)
    else:
        arrays = _matching_parts(batch, space, name)
    fitted = (
        _conform_array(array, part, label(name, path))
        for array, (path, part) in zip(arrays, leaves(space), strict=True)
    )
    return map_leaves(lambda _: next(fitted), space)


def _matching_parts(batch: Batch, space: spaces.Space, name: str) -> list[np.ndarray]:
    # Keys are compared as text, because files cannot keep their type.
    given = {"/".join(map(str, path)): array for path, array in leaves(batch)}
    wanted = ["/".join(map(str, path)) for path, _ in leaves(space)]
    if not given.keys() >= set(wanted):
        raise ValueError(
            f"{name} has the parts {list(given)}, which do not fit {space}. "
            "Give the space that the data came from."
        )
    return [given[path] for path in wanted]


def _check_width(array: np.ndarray, space: Any, width: int, name: str) -> None:
    shape = array.shape[1:]
    transposed = len(shape) > 1 and len(space.shape or ()) > 1 and shape != space.shape
    if math.prod(shape) != width or transposed:
        raise ValueError(
            f"Each row of {name} has shape {shape}, which does not fit {space}. "
            "Give the space that the data came from."
        )


def _conform_array(array: np.ndarray, space: Any, name: str) -> np.ndarray:
    _check_width(array, space, math.prod(space.shape), name)
    array = array.reshape(len(array), *space.shape)
    low, high = _limits(space)
    good = (array >= low) & (array <= high)
    if space.dtype.kind != "f":
        good &= array % 1 == 0
    require(good, array, name, f"That is not in {space}. Correct it, or give the right space.")
    return array.astype(space.dtype, copy=False)


def _limits(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.MultiBinary) or space.dtype == bool:
        return 0, 1
    if isinstance(space, spaces.Box):  # real logs stray past a Box's bounds, so only its type binds
        kind = np.finfo(space.dtype) if space.dtype.kind == "f" else np.iinfo(space.dtype)
        return kind.min, kind.max
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + (counts - 1)


def infer_observation_space(
    observations: Batch, next_observations: Batch, labels: np.ndarray
) -> spaces.Space:
    """An unbounded Box, but for the values that `labels` flags, in the order of `side_by_side`."""
    flags = _by_part(labels, observations)

    def infer(before: np.ndarray, after: np.ndarray) -> spaces.Space:
        values, labelled = np.concatenate([before, after], dtype=float), next(flags)
        if labelled.all():
            return _declared(values)
        if not labelled.any():
            return spaces.Box(-np.inf, np.inf, values.shape[1:] or (1,), np.float64)
        if not isinstance(observations, np.ndarray):
            raise ValueError("Declare all of an observation's part as labels, or none of it.")
        columns = zip(values.reshape(len(values), -1).T, labelled, strict=True)
        return spaces.Tuple(
            _declared(column) if is_label else spaces.Box(-np.inf, np.inf, (1,), np.float64)
            for column, is_label in columns
        )

    return _as_space(map_leaves(infer, observations, next_observations))


def infer_action_space(actions: Batch, labels: np.ndarray) -> spaces.Space:
    """A finite space for `labels` and for a few numbered choices; otherwise the Box spanned.

    Columns of which only some are labels become a Tuple, with a part for each.
    """
    flags = _by_part(labels, actions)

    def infer(array: np.ndarray) -> spaces.Space:
        values, labelled = array.astype(float), next(flags)
        if labelled.all():
            return _declared(values)
        if labelled.any():
            if not isinstance(actions, np.ndarray):
                raise ValueError("Declare all of an action's part as labels, or none of it.")
            columns = zip(values.reshape(len(values), -1).T, labelled, strict=True)
            return spaces.Tuple(
                _declared(column) if is_label else _spanned(column) for column, is_label in columns
            )
        if not labels.any() and _are_choices(values):
            whole = values % 1 == 0
            if (~whole).sum() <= max(STRAY_SHARE * whole.size, whole.size > 2):
                remedy = (
                    "Nearly all other actions are whole numbers. Correct it or, if the actions "
                    "are continuous, give the action space or the environment."
                )
                require(whole, array, "actions", remedy)
                return _labels(*_label_range(values))
        return _spanned(values)

    return _as_space(map_leaves(infer, actions))


def _spanned(values: np.ndarray) -> spaces.Box:
    low, high = np.atleast_1d(values.min(axis=0), values.max(axis=0))
    return spaces.Box(low, high, dtype=np.float64)


def _by_part(flags: np.ndarray, batch: Batch) -> Iterator[np.ndarray]:
    return iter(np.split(flags, np.cumsum([array[0].size for _, array in leaves(batch)])))


def _are_choices(values: np.ndarray) -> bool:
    columns = np.floor(values).reshape(len(values), -1)
    counts, _ = _label_range(columns)
    unused = counts - [len(np.unique(column)) for column in columns.T]
    few = counts.max() <= MAX_CHOICES and math.prod(counts.tolist()) <= MAX_JOINT_CHOICES
    return few and unused.max() <= MAX_UNUSED_CHOICES


def _declared(values: np.ndarray) -> spaces.Space:
    """The space of declared labels. A fraction among them is refused by `conform`."""
    counts, start = _label_range(np.floor(values))
    remedy = "Number them 0, 1, 2, …, or leave them as quantities."
    check_limit(int(counts.max()), MAX_LABELS, "The labels span {} numbers", remedy)
    return _labels(counts, start)


def _label_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate's number of labels and its first, which is 0 unless some are negative."""
    start = np.minimum(values.min(axis=0), 0)
    return values.max(axis=0) - start + 1, start


def _labels(counts: np.ndarray, start: np.ndarray) -> spaces.Space:
    if counts.size == 1:
        return spaces.Discrete(int(counts.item()), start=int(start.item()))
    return spaces.MultiDiscrete(counts.astype(np.int64), start=start.astype(np.int64))


def _as_space(parts: Any) -> spaces.Space:
    if isinstance(parts, dict):
        return spaces.Dict([(key, _as_space(part)) for key, part in parts.items()])
    return spaces.Tuple(map(_as_space, parts)) if isinstance(parts, tuple) else parts
