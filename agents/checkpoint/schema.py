"""Objects as named arrays, and back, by a table that spells out every key.

Compiled loops do not check their indices, so nothing read from a file reaches them unless it fits
its table. A key that is missing, unknown or of the wrong type or shape is a ValueError.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]
Sizes = dict[str, int]
_TYPES = {"float": np.float64, "single": np.float32, "int": np.int64, "bool": np.bool_}


@dataclass
class Reading:
    unread: Arrays
    sizes: Sizes  # of the axes met so far, by name
    given: Mapping[str, Any]


class Entry(Protocol):
    def write(self, key: str, value: Any) -> Arrays: ...

    def read(self, key: str, reading: Reading) -> Any: ...


def read_all(entry: Entry, key: str, arrays: Arrays, sizes: Sizes, **given: Any) -> Any:
    reading = Reading(dict(arrays), dict(sizes), given)
    value = entry.read(key, reading)
    if reading.unread:
        raise ValueError(f"it has the unknown array {min(reading.unread)!r}")
    return value


def require_keys(found: Iterable[str], expected: Iterable[str]) -> None:
    if missing := set(expected) - set(found):
        raise KeyError(min(missing))
    if unknown := set(found) - set(expected):
        raise ValueError(f"it has the unknown key {min(unknown)!r}")


def require(key: str, holds: bool | np.bool_) -> None:
    if not holds:
        raise ValueError(f"its array {key!r} has the wrong type, shape or values")


@dataclass(frozen=True)
class Array:
    """`form` is a type and its axes, as in "float n 1+d". Without axes it is a Python number.

    A size is fixed where its name first stands alone. Names in capitals are never 0, and those that
    start with "_" hold within one `Record`. `valid` tests the values, given the sizes.
    """

    form: str
    valid: Callable[[np.ndarray, Sizes], Any] = lambda array, _: np.isfinite(array)

    def write(self, key: str, value: Any) -> Arrays:
        return {key: np.asarray(value, _TYPES[self.form.split()[0]])}

    def read(self, key: str, reading: Reading) -> Any:
        if key not in reading.unread:
            raise ValueError(f"it lacks the array {key!r}")
        array, sizes, (kind, *axes) = reading.unread.pop(key), reading.sizes, self.form.split()
        require(key, array.dtype == _TYPES[kind] and array.ndim == len(axes))
        for axis, size in zip(axes, array.shape, strict=True):
            if axis.isidentifier():
                sizes.setdefault(axis, size)
            terms = (int(term) if term.isdigit() else sizes[term] for term in axis.split("+"))
            require(key, size == sum(terms) and (size > 0 or not axis.isupper()))
        require(key, np.all(self.valid(array, sizes)))
        return np.array(array, order="C") if axes else array.item()


def indices(form: str, size: str) -> Array:
    """Whole numbers below the sum of the sizes named."""
    return Array(form, lambda x, sizes: (x >= 0) & (x < sum(map(sizes.__getitem__, size.split()))))


def between(form: str, low: float, high: float) -> Array:
    return Array(form, lambda array, _: (array >= low) & (array <= high))


@dataclass(frozen=True)
class Word:
    choices: tuple[str, ...]

    def write(self, key: str, value: Any) -> Arrays:
        return {key: np.array(value)}

    def read(self, key: str, reading: Reading) -> Any:
        if key not in reading.unread:
            raise ValueError(f"it lacks the array {key!r}")
        word = reading.unread.pop(key).tolist()
        require(key, word in self.choices)
        return word


@dataclass(frozen=True)
class Series:
    """A tuple of like items, each with its own sizes that start with "_"."""

    item: Entry

    def write(self, key: str, value: Any) -> Arrays:
        arrays = {key: np.array(len(value), np.int64)}
        for index, item in enumerate(value):
            arrays |= self.item.write(f"{key}/{index}", item)
        return arrays

    def read(self, key: str, reading: Reading) -> Any:
        return tuple(
            self.item.read(f"{key}/{index}", replace(reading, sizes=dict(reading.sizes)))
            for index in range(between("int", 0, 100).read(key, reading))
        )


@dataclass(frozen=True)
class Given:
    """Not saved: the reader is handed it."""

    name: str

    def write(self, key: str, value: Any) -> Arrays:
        return {}

    def read(self, key: str, reading: Reading) -> Any:
        return reading.given[self.name]


class Record:
    """An object that `build` makes from the parts, in this order.

    A tuple is written by position, so the keys need not be its own names. Any other object has the
    parts as attributes.
    """

    def __init__(self, build: Callable[..., Any], /, **parts: Entry) -> None:
        self._build, self._parts = build, parts

    def write(self, key: str, value: Any) -> Arrays:
        arrays: Arrays = {}
        values = value if isinstance(value, tuple) else [getattr(value, x) for x in self._parts]
        for (name, part), item in zip(self._parts.items(), values, strict=True):
            arrays |= part.write(f"{key}/{name}", item)
        return arrays

    def read(self, key: str, reading: Reading) -> Any:
        outer = set(reading.sizes)
        parts = [part.read(f"{key}/{name}", reading) for name, part in self._parts.items()]
        for name in reading.sizes.keys() - outer:
            if name.startswith("_"):
                del reading.sizes[name]
        return self._build(*parts)


class OneOf:
    """One of several kinds, or None. `kind_of` names a value's kind, which its keys carry."""

    def __init__(self, kind_of: Callable[[Any], str], /, **kinds: Entry) -> None:
        self._kind_of, self._kinds = kind_of, kinds

    def write(self, key: str, value: Any) -> Arrays:
        kind = "none" if value is None else self._kind_of(value)
        arrays = {} if value is None else self._kinds[kind].write(f"{key}/{kind}", value)
        return {key: np.array(kind), **arrays}

    def read(self, key: str, reading: Reading) -> Any:
        kind = Word(("none", *self._kinds)).read(key, reading)
        return None if kind == "none" else self._kinds[kind].read(f"{key}/{kind}", reading)
