"""The names of logged values: those that users give, and those of a file's columns."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from protorefine.data.arrays import Batch, Path, leaves
from protorefine.data.columns import is_numbered, own_part, squeezed

MAX_LENGTH = 200


def checked_names(names: Any, count: int) -> tuple[str, ...]:
    """`count` different lines of text."""
    if isinstance(names, str | bytes | Mapping | Set) or not isinstance(names, Iterable):
        raise ValueError(
            f"observation_names must be a list with a name for each of the {count} values of an "
            f"observation, not {names!r:.80}."
        )
    names = list(names)
    if len(names) != count:
        raise ValueError(
            f"observation_names has {len(names)} names, and an observation has {count} values. "
            "Give one for each, with the parts of a Dict or Tuple in the space's order."
        )
    for name in names:
        if not is_name(name):
            raise ValueError(
                f"Each of observation_names must be one line of at most {MAX_LENGTH} characters, "
                f"not {name!r:.80}."
            )
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"observation_names has {repeated[0]!r} twice. Give each its own name.")
    return tuple(map(str, names))


def is_name(name: Any) -> bool:
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_LENGTH:
        return False
    return all(unicodedata.category(char) not in ("Cc", "Cs", "Zl", "Zp") for char in name)


def names_of_columns(headings: Sequence[str]) -> tuple[str, ...] | None:
    """A name for each value, given its column. None if the columns only number the values.

    The values of a column of arrays are numbered, as are columns that would share a name.
    """
    if all(map(is_numbered, headings)):
        return None
    lines = ["".join(c if is_name(c) else " " for c in heading) for heading in headings]
    names = [" ".join(line.split())[: MAX_LENGTH - 10] or "obs" for line in lines]
    times, met = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        if times[name] > 1:
            while (numbered := f"{name}_{met[name]}") in times:
                met[name] += 1
            names[index], times[numbered] = numbered, 1
    return tuple(names)


def order_in(space: Space, batch: Batch, headings: Sequence[str] | None) -> list[int] | None:
    """Where each value of the space stands in the batch, if keys or headings show that.

    Otherwise the batch's columns fill the space's parts in turn.
    """
    if not _has_keys(space):
        return None
    wanted = [(path, i) for path, part in leaves(space) for i in np.ndindex(part.shape or ())]
    if not isinstance(batch, np.ndarray):
        given = [_text(path) for path, array in leaves(batch) for _ in range(array[0].size)]
        paths = dict.fromkeys(_text(path) for path, _ in wanted)
        return [index for path in paths for index, own in enumerate(given) if own == path]
    if headings is None or len(headings) != len(wanted):
        return None
    columns: defaultdict[str, list[int]] = defaultdict(list)
    for index, heading in enumerate(headings):
        columns[squeezed(own_part(heading))].append(index)
    order = []
    for path, index in wanted:
        found = columns[squeezed(_text(path + index))] or columns[squeezed(_text(path))]
        if not found:
            return None
        order.append(found.pop(0))
    return order


def _has_keys(space: Space) -> bool:
    return isinstance(space, Dict) or (isinstance(space, Tuple) and any(map(_has_keys, space)))


def _text(path: Path) -> str:
    return "_".join(map(str, path))
