"""Transitions as an .npz file, with one array for each field.

The parts of a dict are named `observations/key`, and those of a tuple `observations/[0]`.
"""

import math
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any
from urllib.parse import quote, unquote

import numpy as np

from protorefine.data.arrays import (
    MAX_NUMBERS,
    NAMES,
    ROW,
    Batch,
    as_batch,
    leaves,
    map_leaves,
    side_by_side,
)
from protorefine.data.columns import ColumnError, Naming, left_out
from protorefine.data.formats.cells import LineError
from protorefine.data.names import names_of_columns
from protorefine.data.rows import Log, PlaceError, Times, refuse_falling_times
from protorefine.files import PathLike

MAX_BYTES = 8 * MAX_NUMBERS
MAX_NAMED = 10_000  # values of an observation. Wider ones are images, whose pixels need no names.
NUMPYS_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
# What the header of an array says if it holds dates, or one number in each row.
_DATES, _NUMBERS = rb"'descr': '<M8", rb"'descr': '<[fiu][48]'.*'shape': \(\d+,( 1)?\)"
_OWN_NAMES = "observation_names"  # An array of text, with a name for each observed value.


def write(file: IO[bytes], fields: Mapping[str, Batch], names: Sequence[str] | None = None) -> None:
    arrays: dict[str, Any] = {}
    if names:
        arrays[_OWN_NAMES] = _in_order_read(names, fields["observations"])
    for name, batch in fields.items():
        arrays.update(_named(batch, NAMES[name][0] if name == "starts" else name))
    np.savez_compressed(file, **arrays)


def read(path: PathLike, naming: Naming) -> Log:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                names, roles, arrays = _arrays(archive, naming)
                own_names = _own_names(archive)
        except ColumnError as error:
            raise ValueError(f"It {error}") from None
        except _ContentError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
            raise ValueError(
                f"It is damaged or holds Python objects ({error!s:.200}). "
                "Save arrays of numbers with numpy.savez or Transitions.write."
            ) from error
    actions = as_batch(arrays[roles["actions"][0]], "actions")
    log = Log({}, ROW, np.arange(len(next(leaves(actions))[1])))
    observed = {names[index]: arrays[index] for index in roles["observations"]}
    log.observation_names = own_names or _names_of_arrays(observed)
    for role, group in roles.items():
        found = {names[index]: arrays[index] for index in group if index in arrays}
        if role in NAMES:
            log.fields[role] = _joined(found)
        elif role == "episode":
            log.episodes = {name: np.atleast_1d(array) for name, array in found.items()}
        elif role == "time":
            log.times = _times(found)
    unused = sorted(set(range(len(names))).difference(*roles.values()))
    columns = {names[index]: np.asarray(arrays[index]) for index in unused if index in arrays}
    refuse_falling_times(log, {n: x.ravel().astype(float) for n, x in columns.items()})
    log.warnings += left_out([names[index] for index in unused], roles)
    return log


class _ContentError(ValueError):
    pass


def _arrays(
    archive: Any, naming: Naming
) -> tuple[list[str], dict[str, list[int]], dict[int, Batch]]:
    """The names in the file, the roles of those, and what each that is needed holds."""
    members: dict[str, list[str]] = {}
    for member in archive.files:
        members.setdefault(member.split("/")[0], []).append(member)
    names = [name for name in members if not (name == _OWN_NAMES and _holds_names(archive))]
    roles = naming.roles(
        names, [c for c, name in enumerate(names) if _has_header(archive, name, _DATES)]
    )
    needed = [*NAMES] if "next_observations" in roles else [*NAMES, "episode", "time"]
    groups = {index: members[names[index]] for role in needed for index in roles.get(role, [])}
    if "next_observations" not in roles:  # An array with no role may show the order of the rows.
        unused = set(range(len(names))).difference(*roles.values())
        groups |= {c: [names[c]] for c in unused if _has_header(archive, names[c], _NUMBERS)}
    _check_unpacked_size(archive.zip, set().union(*groups.values()))
    arrays = {
        index: _nested({tuple(member.split("/")[1:]): archive[member] for member in group})
        for index, group in groups.items()
    }
    return names, roles, arrays


def _in_order_read(names: Sequence[str], observations: Batch) -> np.ndarray:
    """A dict is read back with its keys as text, and sorted."""
    numbers = iter(range(len(names)))
    places = map_leaves(lambda array: np.fromiter(numbers, int, array[0].size)[None], observations)
    read = _nested({tuple(name.split("/")[1:]): row for name, row in _named(places, "")})
    return np.array(names)[side_by_side(as_batch(read, ""))[0].astype(int)]


def _holds_names(archive: Any) -> bool:
    return _has_header(archive, _OWN_NAMES, rb"'descr': '<U")


def _own_names(archive: Any) -> list[str] | None:
    return archive[_OWN_NAMES].ravel().tolist() if _holds_names(archive) else None


def _names_of_arrays(arrays: Mapping[str, Batch]) -> tuple[str, ...] | None:
    """As those of columns. The parts of a dict are known by their keys."""
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        return None
    widths = {name: math.prod(array.shape[1:]) for name, array in arrays.items()}
    if sum(widths.values()) > MAX_NAMED:
        return None
    return names_of_columns([name for name, width in widths.items() for _ in range(width)])


def _joined(arrays: Mapping[str, Batch]) -> Batch:
    """One field from its arrays, which stand side by side if there are several."""
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    tables = {name: side_by_side(as_batch(array, name)) for name, array in arrays.items()}
    if len(set(map(len, tables.values()))) > 1:
        lengths = {name: len(table) for name, table in tables.items()}
        raise ValueError(f"Its arrays differ in length: {lengths}. Give one row for each step.")
    return np.hstack(list(tables.values()))


def _has_header(archive: Any, name: str, pattern: bytes) -> bool:
    item = archive.zip.NameToInfo.get(f"{name}.npy")
    if item is None or item.compress_type not in NUMPYS_METHODS or item.file_size > MAX_BYTES:
        return False
    with archive.zip.open(item) as member:
        return bool(re.search(pattern, member.read(128)))


def _times(arrays: Mapping[str, Batch]) -> dict[str, Times]:
    found, texts = {}, {}
    for name, array in arrays.items():
        array = np.atleast_1d(array)
        if array.dtype.kind in "USM":
            texts[name] = array.astype(str).ravel()
        elif array.dtype.kind == "m":
            found[name] = Times(array / np.timedelta64(1, "s"), dated=False)
        else:
            found[name] = Times(side_by_side(as_batch(array, name)).ravel(), dated=False)
    if not texts:
        return found
    from protorefine.data.formats import times  # which imports pandas

    try:
        return found | times.read(texts, np.arange(max(map(len, texts.values()))), ".")
    except LineError as error:
        raise PlaceError(ROW.format(error.args[0]), error.args[1]) from None


def _check_unpacked_size(archive: zipfile.ZipFile, names: set[str]) -> None:
    members = [item for item in archive.infolist() if item.filename.removesuffix(".npy") in names]
    # Only NumPy's own two methods stop unpacking at the size that a member declares.
    if {item.compress_type for item in members} - NUMPYS_METHODS:
        raise _ContentError("Its compression is not NumPy's. Save it with numpy.savez.")
    if (size := sum(item.file_size for item in members)) > MAX_BYTES:
        raise _ContentError(
            f"It unpacks to {size:,} bytes; the limit is {MAX_BYTES:,}. Use fewer episodes."
        )


def _named(batch: Batch, name: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(batch, dict):
        for key, part in batch.items():
            yield from _named(part, f"{name}/{quote(str(key), safe='')}")
    elif isinstance(batch, tuple):
        for index, part in enumerate(batch):
            yield from _named(part, f"{name}/[{index}]")
    else:
        yield name, batch


def _nested(arrays: Mapping[tuple[str, ...], np.ndarray]) -> Batch:
    if list(arrays) == [()]:
        return arrays[()]
    parts = {
        key: _nested({path[1:]: array for path, array in arrays.items() if path[0] == key})
        for key in {path[0] for path in arrays}
    }
    indices = [f"[{index}]" for index in range(len(parts))]
    if parts.keys() == set(indices):
        return tuple(parts[index] for index in indices)
    return {unquote(key): part for key, part in parts.items()}
