"""Batches of logged values: arrays, or dicts and tuples around them, and their checks."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.maths.limits import check_limit

MAX_NUMBERS = 100_000_000  # 800 MB as float64
REQUIRED = ("observations", "actions", "rewards", "next_observations", "terminated")
MASKS = ("action_masks", "next_action_masks")
FIELDS = (*REQUIRED, "truncated", *MASKS, "starts")

# What each field may be called in a file. The first is the name of its CSV columns.
NAMES = {
    "observations": ("obs", "observation", "observations"),
    "actions": ("action", "actions"),
    "rewards": ("reward", "rewards"),
    "next_observations": ("next_obs", "next_observation", "next_observations"),
    "terminated": ("terminated", "terminations", "terminal", "terminals"),
    "truncated": ("truncated", "truncations", "timeout", "timeouts"),
    "action_masks": ("action_mask", "action_masks"),
    "next_action_masks": ("next_action_mask", "next_action_masks"),
    "starts": ("is_first",),
}

ROW = "Row {} (counting from 0)"

Batch = Any
Path = tuple[str | int, ...]


class RowError(ValueError):
    """A bad value in one row. A reader can say the same of the line that the row came from."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem

    def __str__(self) -> str:
        return f"{ROW.format(self.row)}: {self.problem}"


def check_size(numbers: int) -> None:
    remedy = "Use fewer episodes, or state vectors in place of images."
    check_limit(numbers, MAX_NUMBERS, "The data holds {} numbers or more", remedy)


def leaves(batch: Batch, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each array with the keys that lead to it. Gymnasium's spaces can be walked too."""
    parts = _parts(batch)
    if isinstance(parts, Mapping | tuple):
        for key, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from leaves(part, (*path, key))
    else:
        yield path, batch


def map_leaves(function: Callable[..., Any], batch: Batch, *others: Batch) -> Batch:
    """Apply a function to the corresponding arrays of batches that have one structure."""
    parts = _parts(batch)
    if isinstance(parts, Mapping):
        return {key: map_leaves(function, parts[key], *(o[key] for o in others)) for key in parts}
    if isinstance(parts, tuple):
        return tuple(map_leaves(function, *group) for group in zip(parts, *others, strict=True))
    return function(batch, *others)


def _parts(batch: Batch) -> Batch:
    # A OneOf has `spaces` too, but each of its values comes from only one of them.
    return batch.spaces if isinstance(batch, spaces.Dict | spaces.Tuple) else batch


def take(batch: Batch, rows: Any) -> Batch:
    return map_leaves(lambda array: array[rows], batch)


def side_by_side(batch: Batch) -> np.ndarray:
    """(n, d) float64: each row's values, in the order of the parts."""
    return np.hstack([array.reshape(len(array), -1) for _, array in leaves(batch)], dtype=float)


def label(field: str, path: Path) -> str:
    return field + "".join(f"[{key!r}]" for key in path)


def require(good: np.ndarray, array: np.ndarray, name: str, remedy: str) -> None:
    """Refuse the first value of `array` that is not `good`."""
    if not good.all():
        row, *index = map(int, np.unravel_index(good.argmin(), good.shape))
        raise RowError(row, f"{name}{index or ''} is {array[row, *index]}. {remedy}")


def as_batch(values: Any, name: str) -> Batch:
    """Numeric arrays, with dict keys in Gymnasium's order. Lists of dicts are transposed."""
    if isinstance(values, Mapping):
        keys = sorted(values, key=lambda key: (isinstance(key, str), key))
        return {key: as_batch(values[key], label(name, (key,))) for key in keys}
    if isinstance(values, tuple):
        # zip(*steps) gives tuples of rows, which are not to be taken for tuples of parts.
        if not all(map(_is_one_row, values)):
            return tuple(as_batch(part, f"{name}[{i}]") for i, part in enumerate(values))
        values = list(values)
    if isinstance(values, list) and values and isinstance(values[0], Mapping | tuple):
        return as_batch(_transposed(values, name), name)
    return _as_array(values, name)


def _is_one_row(item: Any) -> bool:
    """Whether the item cannot be a batch, since some part of it is a single number."""
    return any(np.isscalar(part) for _, part in leaves(item))


def _transposed(items: list, name: str) -> Batch:
    def keys(item: Any) -> set:
        return set(item if isinstance(item, Mapping) else range(len(item)))

    first = keys(items[0])
    for row, item in enumerate(items):
        if not isinstance(item, Mapping | tuple) or keys(item) != first:
            raise RowError(row, f"{name} has other parts than in row 0. Log the same parts.")
    parts = {key: [item[key] for item in items] for key in first}
    return parts if isinstance(items[0], Mapping) else tuple(parts[i] for i in sorted(parts))


def _as_array(values: Any, name: str) -> np.ndarray:
    check_size(values.size if isinstance(values, np.ndarray) else 0)
    try:
        array = np.array(values)
        if array.dtype == object and array.ndim:  # such as a data frame's column of arrays
            array = np.array(np.array(array.tolist()), float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers, of the same shape in every row.") from None
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise ValueError(f"{name} must hold numbers, a row for each step, not {values!r:.60}.")
    if not array.size:
        raise ValueError(f"{name} is empty. Give at least one transition.")
    return array


def checked_fields(given: Mapping[str, Any]) -> dict[str, Batch]:
    """All `FIELDS` in their stored form."""
    fields = {
        name: as_batch(given[name], name)
        for name in FIELDS
        if name in REQUIRED or given[name] is not None
    }
    check_size(sum(array.size for _, array in leaves(fields)))
    rewards = fields["rewards"] = _column(fields["rewards"], "rewards").astype(float)
    fields.setdefault("truncated", np.zeros(len(rewards), bool))
    for name in fields:
        fields[name] = _with_length(fields[name], name, len(rewards))
        for path, array in leaves(fields[name]):
            require(np.isfinite(array), array, label(name, path), "Correct it or drop the row.")
    for name in ("terminated", "truncated", "starts"):
        if name in fields:
            fields[name] = _flags(_column(fields[name], name), name)
    shapes, next_shapes = (
        map_leaves(lambda array: list(array.shape), fields[name])
        for name in ("observations", "next_observations")
    )
    if shapes != next_shapes:
        raise ValueError(
            f"observations has shape {shapes} and next_observations {next_shapes}. "
            "Give both in the same form."
        )
    return fields | _checked_masks(fields)


def _with_length(batch: Batch, name: str, length: int) -> Batch:
    """The batch, which must have a row for each reward."""
    wrong = [(path, array) for path, array in leaves(batch) if len(array) != length]
    if not wrong and any(leaves(batch)):
        return batch
    if isinstance(batch, tuple) and len(batch) == length:  # the rows themselves, from zip(*steps)
        return _with_length(as_batch(list(batch), name), name, length)
    path, array = wrong[0] if wrong else ((), ())
    raise ValueError(
        f"{label(name, path)} has {len(array)} rows and rewards has {length}. Give one row for "
        "each step; an episode's T + 1 observations are observations[:-1] and observations[1:]."
    )


def _column(batch: Batch, name: str) -> np.ndarray:
    if not isinstance(batch, np.ndarray) or batch.size != len(batch):
        found = f"shape {batch.shape}" if isinstance(batch, np.ndarray) else "several parts"
        raise ValueError(f"{name} must be one number for each step, but it has {found}.")
    return batch.ravel()


def _flags(array: np.ndarray, name: str) -> np.ndarray:
    require((array == 0) | (array == 1), array, name, "Write 0 or 1, or False or True.")
    return array.astype(bool)


def _checked_masks(fields: Mapping[str, Batch]) -> dict[str, np.ndarray | None]:
    masks = {name: _flags(side_by_side(fields[name]), name) for name in MASKS if name in fields}
    if not masks:
        return dict.fromkeys(MASKS)
    if len(masks) == 1 or masks["action_masks"].shape != masks["next_action_masks"].shape:
        raise ValueError("Give action_masks and next_action_masks together, in the same shape.")
    for name, ended in zip(MASKS, (False, fields["terminated"]), strict=True):
        if not (usable := masks[name].any(axis=1) | ended).all():
            problem = f"{name} allows no action, though the episode goes on. Allow at least one."
            raise RowError(int(usable.argmin()), problem)
    return dict(masks)
