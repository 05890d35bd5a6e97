"""A file's rows made into steps, with what it lacks taken from the rows that follow."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from protorefine.data.arrays import (
    FIELDS,
    Batch,
    RowError,
    as_batch,
    label,
    leaves,
    side_by_side,
    take,
)

LONGEST_STEP = 1.5  # times the usual one; a single missing row makes it 2
FLAGS = ("terminated", "truncated")
# Numbers that stand for a moment from 2001 to 2099: Unix time in seconds, milliseconds,
# microseconds or nanoseconds, and digits such as 20250131, with or without the clock's.
MOMENTS = [(1e9 * unit, 4.1e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
MOMENTS += [(2.001e7 * unit, 2.1e7 * unit) for unit in (1, 1e2, 1e4, 1e6)]


class PlaceError(ValueError):
    """Its arguments are a place in a table, such as "line 3", and what is wrong there."""


class Times(NamedTuple):
    """A column of times. Dates and clock times are `dated`, and are given in seconds."""

    values: np.ndarray
    dated: bool


@dataclass
class Log:
    """What a reader found in a file.

    Attributes:
        fields: Arguments of `Transitions`, with NaN in empty cells.
        place: How a place in the file is written, such as "line {}".
        numbers: The number of each row's place.
        headings: For a table, the column that each of a field's values stands in.
        observation_names: What the file calls the observation's values, if it does.
        empty: For a table, by field and column, flags of the rows in which the cell is empty.
        episodes: Named columns whose values change where an episode starts.
        times: Named columns of times, which rise evenly within an episode.
        restarts: The rows with which another file, joined to this one, starts.
        warnings: What the user should hear of.
    """

    fields: dict[str, Batch]
    place: str
    numbers: np.ndarray
    headings: dict[str, list[str]] = field(default_factory=dict)
    observation_names: Sequence[str] | None = None
    empty: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    episodes: dict[str, np.ndarray] = field(default_factory=dict)
    times: dict[str, Times] = field(default_factory=dict)
    restarts: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def rows(self, rows: np.ndarray) -> Self:
        """The log with only these rows, in this order."""
        files = np.searchsorted(self.restarts, rows, side="right")
        return replace(
            self,
            fields=take(self.fields, rows),
            numbers=self.numbers[rows],
            empty=take(self.empty, rows),
            episodes=take(self.episodes, rows),
            times={name: Times(each.values[rows], each.dated) for name, each in self.times.items()},
            restarts=(np.flatnonzero(np.diff(files)) + 1).tolist(),
        )

    def is_empty(self, *names: str) -> np.ndarray:
        """(n,) whether a row has an empty cell in any of these fields."""
        columns = [flags for name in names for flags in self.empty.get(name, {}).values()]
        return np.any([np.zeros(len(self.numbers), bool), *columns], axis=0)


def in_time_order(log: Log) -> Log:
    """The log with its lengths checked and its labels tidied, turned round if it runs backwards."""
    count = len(log.numbers)
    fields = {name: as_batch(batch, name) for name, batch in log.fields.items()}
    times = {name: each.values for name, each in log.times.items()}
    for path, array in leaves(fields | log.episodes | times):
        if len(array) != count:
            raise ValueError(
                f"{label(str(path[0]), path[1:])} has {len(array)} rows and actions has {count}. "
                "Give every array one row for each step."
            )
    log = replace(log, fields=fields)
    for name, labels in log.episodes.items():
        log.episodes[name], unknown = _episode_keys(labels)
        log.empty.setdefault("episode", {})[name] = unknown
    within = ~_first_rows(log)[1:]
    for values, dated in log.times.values():
        # A plain number that falls may be a countdown, so only dates turn a log round.
        lapses = np.diff(values)[within]
        if (dated or are_moments(values)) and (lapses < 0).sum() > (lapses >= 0).sum():
            return log.rows(np.arange(count)[::-1])
    return log


def are_moments(values: np.ndarray) -> bool:
    known = values[np.isfinite(values)]
    return len(known) > 0 and any(((low <= known) & (known < high)).all() for low, high in MOMENTS)


def refuse_falling_times(log: Log, unused: Mapping[str, np.ndarray]) -> None:
    """Refuse a log that a column with no role shows to be newest first, if its order matters."""
    dated = any(each.dated or are_moments(each.values) for each in log.times.values())
    if dated or "next_observations" in log.fields:
        return
    for name, values in unused.items():
        lapses = np.diff(values)
        if are_moments(values) and (lapses < 0).sum() > 4 * (lapses > 0).sum():
            raise ValueError(
                f"{name!r} has no role, and looks like a time that falls from row to row. If the "
                f"newest row comes first, say so with columns={{'time': {name!r}}} "
                "(--columns time:NAME). Otherwise give it the role ignore."
            )


def steps(log: Log) -> tuple[dict[str, Batch], np.ndarray]:
    """The arguments of `Transitions`, and the row that each step comes from."""
    fields = {name: np.zeros(len(log.numbers)) for name in ("rewards", *FLAGS)} | log.fields
    if "next_observations" in fields:
        return _as_logged(fields, log)
    return _from_following_rows(fields, log)


def on_time(times: np.ndarray, within: Any = True) -> tuple[np.ndarray, float]:
    """(n,) whether the next row comes one usual step later, and that step: the median `within`."""
    lapses = np.append(np.diff(times), np.nan)
    known = lapses[within & np.isfinite(lapses)]
    usual = float(np.quantile(known, 0.5, method="lower")) if len(known) else 0
    return (lapses > 0) & (lapses <= LONGEST_STEP * usual), usual


def _as_logged(fields: dict[str, Batch], log: Log) -> tuple[dict[str, Batch], np.ndarray]:
    unused = np.zeros(len(log.numbers), bool)
    fields = fields | {name: _flag(fields[name], name, unused, log) for name in FLAGS}
    following = [name for name in log.empty if name.startswith("next_") and name[5:] in fields]
    for name in following:
        # Nothing is earned after a true end, so there the row's own observation can stand in.
        if fields[name].shape == fields[name[5:]].shape:
            last = fields["terminated"] & log.is_empty(name)
            fields[name][last] = fields[name[5:]][last]
    lost = log.is_empty(*FIELDS) & ~fields["terminated"]
    lost |= log.is_empty(*set(FIELDS).difference(following))
    _report_empty_cells(log, lost, ~lost)
    return take(fields, ~lost), np.flatnonzero(~lost)


def _from_following_rows(fields: dict[str, Batch], log: Log) -> tuple[dict[str, Batch], np.ndarray]:
    # A row with no action gives only the observation with which its episode ended.
    idle = np.isnan(side_by_side(fields["actions"])).all(axis=1)
    terminated, truncated = (_flag(fields[name], name, idle, log) for name in FLAGS)
    ended = terminated | truncated
    ended[1:] |= idle[1:] & (ended & ~idle)[:-1]
    goes_on = _same_episode(log) & (~ended | (_next(idle) & ~idle))
    if "starts" in fields:
        fields = fields | {"starts": _flag(fields["starts"], "starts", idle, log)}
        goes_on &= ~_next(fields["starts"])
    for name, times in log.times.items():
        goes_on &= _without_gaps(times, name, goes_on, log)
    if not (logged := goes_on | (terminated & ~idle)).any():
        raise ValueError(
            "There are no next observations, and no row is followed by another of its episode. "
            "Give each episode's rows together, in time order."
        )
    paired = [name for name in fields if f"next_{name}" in set(FIELDS) - fields.keys()]
    terminated = terminated | (goes_on & _next(idle & terminated))
    goes_on &= ~_next(log.is_empty("episode", *paired))
    is_step = logged & (goes_on | terminated) & ~log.is_empty("episode", *fields)
    _report_empty_cells(log, logged & ~is_step, is_step)
    truncated = truncated | ~(terminated | (goes_on & _next(is_step)))
    rows = np.flatnonzero(is_step)
    # Nothing is earned after a true end, so there the row's own observation can stand in.
    following = rows + goes_on[rows]
    seen = np.union1d(rows, following)
    for name in fields:
        if name not in FLAGS:
            _require_values(fields[name], name, seen if name in paired else rows, log)
    fields = fields | {"terminated": terminated, "truncated": truncated}
    later = {f"next_{name}": take(fields[name], following) for name in paired}
    return take(fields, rows) | later, rows


def _report_empty_cells(log: Log, lost: np.ndarray, kept: np.ndarray) -> None:
    """Count the steps that empty cells cost. A log that has no others is refused."""
    if not lost.any():
        return
    row, name = next(
        (row, name)
        for row in range(int(lost.argmax()), len(lost))
        for columns in log.empty.values()
        for name, flags in columns.items()
        if flags[row]
    )
    if not kept.any():
        raise RowError(row, f"{name} is empty, and no step has all its cells. Fill them in.")
    log.warnings.append(
        f"left out {lost.sum():,} of {(lost | kept).sum():,} steps for empty cells, the first in "
        f"{name!r} at {log.place.format(log.numbers[row])}."
    )


def _next(flags: np.ndarray) -> np.ndarray:
    return np.append(flags[1:], False)


def _flag(batch: Batch, name: str, idle: np.ndarray, log: Log) -> np.ndarray:
    """Several columns, such as a plant's alarms, are one flag that any of them raises."""
    values = side_by_side(batch)
    # A column with no 0 may be empty wherever it means 0. Leaving out those rows would bias a fit.
    missing = log.is_empty(name)[:, None] & (values == 0).any(axis=0)
    good = (values == 0) | (values == 1) | (np.isnan(values) & (idle[:, None] | missing))
    if not good.all():
        row, column = np.argwhere(~good)[0]
        value = "empty" if log.is_empty(name)[row] else values[row, column]
        raise RowError(row, f"{name} is {value}. Write 0 or 1, or False or True.")
    return (values == 1).any(axis=1)


def _require_values(batch: Batch, name: str, rows: np.ndarray, log: Log) -> None:
    for path, array in leaves(batch):
        if len(gaps := np.argwhere(~np.isfinite(array[rows]))):
            row, *index = gaps[0].tolist()
            headings = log.headings.get(name)
            what = (
                headings[index[0] if index else 0]
                if headings
                else f"{label(name, path)}{index or ''}"
            )
            raise RowError(
                int(rows[row]),
                f"{what} has no finite value. Fill it in or, in a table, leave the cell empty.",
            )


def _episode_keys(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label in one spelling, and flags of the rows whose episode is unknown."""
    keys = np.array([" ".join(map(_key, row)) for row in labels.reshape(len(labels), -1)], object)
    rows, labelled = np.arange(len(keys)), keys != ""
    above = keys[np.maximum.accumulate(rows * labelled)]
    below = keys[np.minimum.accumulate(np.where(labelled, rows, rows[-1])[::-1])[::-1]]
    # Spreadsheets often label only an episode's first row. If the others have labels too, an
    # empty one between two episodes could belong to either.
    repeated = (labelled[1:] & (keys[1:] == keys[:-1])).any()
    return above, repeated & (above != below) & (below != "")


def _key(name: Any) -> str:
    if isinstance(name, float | np.floating) and np.isnan(name):
        return ""
    words = unicodedata.normalize("NFKC", str(name)).casefold().replace("\0", "").split()
    return " ".join(words).removesuffix(".0")


def _first_rows(log: Log) -> np.ndarray:
    """(n,) whether a row's episode label differs from the one above."""
    starts = np.arange(len(log.numbers)) == 0
    for keys in log.episodes.values():
        starts[1:] |= keys[1:] != keys[:-1]
    return starts


def _same_episode(log: Log) -> np.ndarray:
    """(n,) whether the next row is of the same episode."""
    starts = _first_rows(log)
    # A label that comes back may be another machine's turn or a counter that began again.
    keys = list(zip(*(each[starts] for each in log.episodes.values()), strict=True))
    if returns := len(keys) - len(set(keys)):
        log.warnings.append(
            f"{returns:,} of the episodes have an earlier one's label, and are kept apart from it. "
            "If their rows are interleaved, sort the rows by episode."
        )
    log.warnings += [
        f"{name!r} is empty, so it marks no episodes."
        for name, labels in log.episodes.items()
        if not any(labels)
    ]
    starts[log.restarts] = True
    return _next(~starts)


def _without_gaps(times: Times, name: str, goes_on: np.ndarray, log: Log) -> np.ndarray:
    """(n,) whether the next row comes one usual step later."""
    lapses = np.diff(times.values)[goes_on[:-1]]
    falls, rises = (lapses < 0).sum(), (lapses > 0).sum()
    if falls > rises or (times.dated and falls > max(rises / 2, 1)):
        raise ValueError(
            f"{name!r} falls at {falls:,} rows and rises at {rises:,}. Sort the rows with the "
            "oldest first or, if it is no time, give it the role ignore."
        )
    punctual, usual = on_time(times.values, goes_on)
    if usual <= 0:
        if goes_on.any():
            log.warnings.append(
                f"{name!r} holds no times that rise from row to row, so gaps are not checked. "
                "Write numbers or times like 2025-01-31 14:05:00, or give it the role ignore."
            )
        return np.ones(len(goes_on), bool)
    if len(gaps := np.flatnonzero(goes_on & ~punctual)):
        log.warnings.append(
            f"{name!r} leaves its usual step of {usual:g}{' s' * times.dated} in {len(gaps):,} of "
            f"the rows, first at {log.place.format(log.numbers[gaps[0] + 1])}. Each starts a new "
            f"episode, unless {name!r} is given the role ignore."
        )
    return punctual
