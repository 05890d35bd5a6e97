"""Observations of any fixed-size space as rows of numbers, and back."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.data.arrays import Path, label, leaves, map_leaves
from protorefine.data.names import checked_names
from protorefine.data.spaces import ARRAY_SPACES

MAX_VALUES = 512
UNBOUNDED = 1e30  # environments write "no bound" as the largest float32
LARGEST = 1e100  # of a value to learn from, so that sums of squared returns stay finite
LEARNABLE = f"a finite number within ±{LARGEST:g}"
Part = tuple[Path, Any]  # the space of one array, and the keys and indices that lead to it


class ObservationCodec:
    """Lays the parts of an observation side by side, in the space's order, as float64.

    Attributes:
        low, high: (d,) bounds, infinite where there is none.
        categorical: (d,) True for the labels of Discrete and MultiDiscrete parts.
        whole: (d,) True where only whole numbers occur.
        names: the user's name for each coordinate, or None. A name may be any line of text.
    """

    def __init__(self, space: spaces.Space, names: Iterable[str] | None = None) -> None:
        self.space = space
        self._parts = _parts(space)
        sizes = [math.prod(part.shape) for _, part in self._parts]
        self.size = sum(sizes)
        if not 0 < self.size <= MAX_VALUES:
            raise ValueError(
                f"An observation has {self.size:,} values, and the agent takes 1 to {MAX_VALUES}. "
                "For images, wrap the environment so that it gives a state vector or an encoder's "
                "features (gymnasium.wrappers.TransformObservation), or use SB3's CnnPolicy."
            )

        def flags(test: Callable[[Any], bool]) -> np.ndarray:
            return np.repeat([test(part) for _, part in self._parts], sizes)

        self.low, self.high = np.hstack([bounds(part) for _, part in self._parts])
        self.categorical = flags(lambda s: isinstance(s, spaces.Discrete | spaces.MultiDiscrete))
        self.whole = flags(lambda s: s.dtype.kind != "f")
        self._paths = [path + i for path, part in self._parts for i in np.ndindex(part.shape)]
        self.names = None if names is None else checked_names(names, self.size)
        self._columns = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        self._fractional = ~self.whole if self.whole.any() else None
        # Real environments often stray outside their Box, so there only finiteness is required.
        boxed, largest = flags(lambda s: isinstance(s, spaces.Box)), np.finfo(float).max
        self._least = np.where(boxed, -largest, self.low)
        self._most = np.where(boxed, largest, self.high)

    @property
    def labels(self) -> list[str]:
        """What each coordinate is called in plots, logs and exports: its name, if it has one."""
        return list(self.names or map(_label, self._paths))

    def encode(self, observations: Any) -> tuple[np.ndarray, bool]:
        """Checked (b, d) rows, and whether a batch was given rather than one observation."""
        rows, batched = self.flatten(observations)
        if fault := self.fault(rows):
            where = f"Observation {fault[0]} of the batch" if batched else "The observation"
            raise ValueError(f"{where} has {fault[1]}.")
        return rows, batched

    def flatten(self, observations: Any) -> tuple[np.ndarray, bool]:
        """`encode` without the check of values. The rows are always a copy.

        A batch is what vector environments give: the space's own tuples and dicts, around arrays
        with one more axis. For a Tuple or Dict space a list of observations, or an array with a
        flat observation in each row, is a batch too.
        """
        if isinstance(self.space, ARRAY_SPACES):
            return _part_rows(self._parts[0], observations)
        if isinstance(observations, np.ndarray) and observations.shape[1:] == (self.size,):
            return observations.astype(float), True
        if isinstance(observations, list) and not self._is_single(observations):
            if not all(self._is_single(item) for item in observations):
                raise ValueError(f"Each item of a list must be one observation of {self.space}.")
            rows = [self._flatten_parts(item)[0] for item in observations]
            return np.reshape(rows, (len(rows), self.size)), True
        return self._flatten_parts(observations)

    def fault(self, rows: np.ndarray, learning: bool = False) -> tuple[int, str] | None:
        """The first row with a value that cannot be used, and a phrase that says which."""
        good = np.abs(rows) <= LARGEST if learning else np.isfinite(rows)
        if self._fractional is not None:
            whole = (rows == np.floor(rows)) | self._fractional
            good &= whole & (rows >= self._least) & (rows <= self._most)
        if np.count_nonzero(good) == good.size:  # several times faster than all() on a few values
            return None
        row, column = np.argwhere(~good)[0]
        wanted = LEARNABLE if learning else "a finite number"
        if self.whole[column]:
            wanted = f"a whole number from {self.low[column]:.0f} to {self.high[column]:.0f}"
        name = self.names[column] if self.names else label("obs", self._paths[column])
        return int(row), f"{name} = {rows[row, column]}, which must be {wanted}"

    def decode(self, rows: np.ndarray) -> Any:
        """(b, d) rows as a batch in the space's own structure and types; a (d,) row as one."""
        columns = iter(self._columns)

        def cut(part: Any) -> Any:
            array = rows[..., next(columns)].reshape(rows.shape[:-1] + part.shape)
            # A lone Discrete value becomes a scalar, which can index a table.
            return array.astype(part.dtype)[() if isinstance(part, spaces.Discrete) else ...]

        return map_leaves(cut, self.space)

    def columns_of(self, key: str) -> np.ndarray:
        """The coordinates under one key of a Dict."""
        return np.flatnonzero([path[0] == key for path in self._paths])

    def accepts(self, space: spaces.Space) -> bool:
        """Whether every observation of `space` is also one of this codec's space."""
        ours, theirs = dict(self._parts), dict(_parts(space))
        return ours.keys() == theirs.keys() and all(
            contains(ours[path], theirs[path]) for path in ours
        )

    def _flatten_parts(self, observations: Any) -> tuple[np.ndarray, bool]:
        values = part_values(self.space, observations, arrays=True)
        pieces = [_part_rows(*pair) for pair in zip(self._parts, values, strict=True)]
        if len({(len(rows), batched) for rows, batched in pieces}) > 1:
            sizes = [len(rows) if batched else "unbatched" for rows, batched in pieces]
            raise ValueError(f"The parts of the observation differ in batch size: {sizes}.")
        return np.concatenate([rows for rows, _ in pieces], axis=1), pieces[0][1]

    def _is_single(self, observation: Any) -> bool:
        try:
            return not self._flatten_parts(observation)[1]
        except ValueError:
            return False


def bounds(space: Any) -> np.ndarray:
    """(2, size): the least and greatest value of each coordinate of an array space."""
    if isinstance(space, spaces.Box):
        limits = np.array([space.low.ravel(), space.high.ravel()], float)
        return np.where(np.abs(limits) < UNBOUNDED, limits, [[-np.inf], [np.inf]])
    if isinstance(space, spaces.MultiBinary):
        return np.repeat([[0.0], [1.0]], math.prod(space.shape), axis=1)
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    start = np.ravel(space.start).astype(float)
    return np.array([start, start + counts - 1])


def contains(outer: Any, inner: Any) -> bool:
    """Whether one array space holds all values of another, up to float32 rounding."""
    if outer.shape != inner.shape or (outer.dtype.kind != "f" and inner.dtype.kind == "f"):
        return False
    limits, others = bounds(outer), bounds(inner)
    close = np.isclose(limits, others, rtol=1e-6 * (outer.dtype.kind == "f"), atol=0)
    return bool((close | [limits[0] <= others[0], limits[1] >= others[1]]).all())


def _parts(space: spaces.Space) -> list[Part]:
    parts = list(leaves(space))
    for path, part in parts:
        if odd := [key for key in path if not isinstance(key, str | int)]:
            raise ValueError(f"The keys of a Dict space must be text or integers, not {odd[0]!r}.")
        if not isinstance(part, ARRAY_SPACES):
            raise ValueError(
                f"The space of {label('obs', path)} is a {type(part).__name__}; the agent takes "
                "Box, Discrete, MultiDiscrete, MultiBinary, and Tuples and Dicts of them. Drop or "
                "convert that part with gymnasium.wrappers.FilterObservation or "
                "TransformObservation (for MiniGrid, minigrid.wrappers.ImgObsWrapper)."
            )
    return parts


def _label(path: Path) -> str:
    """A Dict's own keys where there are some, and otherwise obs_0, obs_1 and so on."""
    keyed = any(isinstance(key, str) for key in path)
    return "_".join(map(str, path if keyed else ("obs", *path)))


def part_values(space: Any, given: Any, arrays: bool = False) -> Iterator[Any]:
    """What `given`, which has the space's tuples and dicts, holds for each of its arrays.

    With `arrays`, an array may stand for a tuple.
    """
    if isinstance(space, spaces.Tuple):
        listed = isinstance(given, tuple | list) or (arrays and np.ndim(given) > 0)
        if not listed or len(given) != len(space.spaces):
            raise ValueError(f"Expected a tuple of {len(space.spaces)} parts, not {given!r:.80}.")
        for child, value in zip(space.spaces, given, strict=True):
            yield from part_values(child, value, arrays)
    elif isinstance(space, spaces.Dict):
        if not isinstance(given, Mapping) or not given.keys() >= space.spaces.keys():
            raise ValueError(f"Expected a dict with keys {list(space.spaces)}, not {given!r:.80}.")
        for key, child in space.spaces.items():
            yield from part_values(child, given[key], arrays)
    else:
        yield given


def _part_rows(part: Part, value: Any) -> tuple[np.ndarray, bool]:
    path, shape = part[0], part[1].shape
    if isinstance(value, tuple) and not shape:
        raise ValueError(
            f"Expected a number or an array for {part[1]}, not {value!r:.80}. "
            "Give several observations as a list, or as a tuple of arrays."
        )
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        hint = " (env.reset() gives a pair: obs, info)" if isinstance(value, tuple) else ""
        raise ValueError(
            f"{label('obs', path)} must be numbers of shape {shape}, not {value!r:.80}{hint}."
        ) from None
    if array.shape == shape or (array.shape, shape) == ((), (1,)):
        return array.reshape(1, array.size), False
    if array.ndim and array.shape[1:] == shape:
        return array.reshape(len(array), math.prod(shape)), True
    raise ValueError(
        f"{label('obs', path)} has shape {array.shape}; expected {shape}, "
        "or a batch with one more axis in front."
    )
