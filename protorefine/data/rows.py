"""A file's rows made into steps, with what it lacks taken from the rows that follow."""

from dataclasses import dataclass, field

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


@dataclass
class Log:
    """What a reader found in a file.

    Attributes:
        fields: Arguments of `Transitions`. NaN stands for an empty cell.
        place: How a place in the file is written, such as "line {}".
        numbers: The number of each row's place.
        headings: For a table, the column that each of a field's values stands in.
        episodes: Named columns whose values change where an episode starts.
        times: Named columns of numbers that rise evenly within an episode.
        restarts: The rows with which another file, joined to this one, starts.
        warnings: What the user should hear of.
    """

    fields: dict[str, Batch]
    place: str
    numbers: np.ndarray
    headings: dict[str, list[str]] = field(default_factory=dict)
    episodes: dict[str, np.ndarray] = field(default_factory=dict)
    times: dict[str, np.ndarray] = field(default_factory=dict)
    restarts: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def steps(log: Log) -> tuple[dict[str, Batch], np.ndarray]:
    """The arguments of `Transitions`, and the row that each step comes from."""
    fields = {name: as_batch(batch, name) for name, batch in log.fields.items()}
    count = len(log.numbers)
    fields = {name: np.zeros(count) for name in ("rewards", *FLAGS)} | fields
    for path, array in leaves(fields | log.episodes | log.times):
        if len(array) != count:
            raise ValueError(
                f"{label(str(path[0]), path[1:])} has {len(array)} rows and actions has {count}. "
                "Give every array one row for each step."
            )
    if "next_observations" in fields:
        flags = {name: _flag(fields[name], name, np.zeros(count, bool)) for name in FLAGS}
        return fields | flags, np.arange(count)
    return _from_following_rows(fields, log, count)


def _from_following_rows(
    fields: dict[str, Batch], log: Log, count: int
) -> tuple[dict[str, Batch], np.ndarray]:
    # A row with no action gives only the observation with which its episode ended.
    idle = np.isnan(side_by_side(fields["actions"])).all(axis=1)
    terminated, truncated = (_flag(fields[name], name, idle) for name in FLAGS)
    ended = terminated | truncated
    ended |= idle & np.roll(ended & ~idle, 1) & (np.arange(count) > 0)
    goes_on = _same_episode(log, count) & (~ended | (_next(idle) & ~idle))
    for name, times in log.times.items():
        goes_on &= _on_time(times, name, goes_on, log)
    is_step = goes_on | (terminated & ~idle)
    if not is_step.any():
        raise ValueError(
            "There are no next observations, and no row is followed by another of its episode. "
            "Give each episode's rows together, in time order."
        )
    terminated = terminated | (goes_on & _next(idle & terminated))
    truncated = truncated | ~(terminated | (goes_on & _next(is_step)))
    rows = np.flatnonzero(is_step)
    # Nothing is earned after a true end, so there the row's own observation can stand in.
    following = rows + goes_on[rows]
    seen = np.union1d(rows, following)
    paired = [name for name in fields if f"next_{name}" in set(FIELDS) - fields.keys()]
    for name in fields:
        if name not in FLAGS:
            _require_values(fields[name], name, seen if name in paired else rows, log)
    fields = fields | {"terminated": terminated, "truncated": truncated}
    later = {f"next_{name}": take(fields[name], following) for name in paired}
    return take(fields, rows) | later, rows


def _next(flags: np.ndarray) -> np.ndarray:
    return np.append(flags[1:], False)


def _flag(batch: Batch, name: str, idle: np.ndarray) -> np.ndarray:
    """Several columns, such as a plant's alarms, are one flag that any of them raises."""
    values = side_by_side(batch)
    good = (values == 0) | (values == 1) | (np.isnan(values) & idle[:, None])
    if not good.all():
        row, column = np.argwhere(~good)[0]
        raise RowError(row, f"{name} is {values[row, column]}. Write 0 or 1, or False or True.")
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
                f"{what} has no finite value. Fill it in, or remove the "
                "row and start a new episode after it.",
            )


def _same_episode(log: Log, count: int) -> np.ndarray:
    """(n,) whether the next row is of the same episode."""
    starts = np.zeros(count, bool)
    starts[0] = True
    for labels in log.episodes.values():
        table = labels.reshape(count, -1)
        starts[1:] |= (table[1:] != table[:-1]).any(axis=1)
    first_rows = np.flatnonzero(starts)
    # A label that comes back may be another machine's turn or a counter that began again.
    keys = list(zip(*(map(str, each[first_rows]) for each in log.episodes.values()), strict=True))
    if returns := len(keys) - len(set(keys)):
        log.warnings.append(
            f"{returns:,} of the episodes have an earlier one's label, and are kept apart from it. "
            "If their rows are interleaved, sort the rows by episode."
        )
    starts[log.restarts] = True
    return _next(~starts)


def _on_time(times: np.ndarray, name: str, goes_on: np.ndarray, log: Log) -> np.ndarray:
    """(n,) whether the next row comes one usual step later."""
    lapses = np.append(np.diff(times), np.nan)
    known = lapses[goes_on & np.isfinite(lapses)]
    usual = np.quantile(known, 0.5, method="lower") if len(known) else 0
    if (known < 0).sum() > (known > 0).sum():
        raise ValueError(
            f"{name!r} falls from row to row. Sort the rows with the oldest first or, if it is "
            "no time, give it the role ignore."
        )
    if usual <= 0:
        if goes_on.any():
            log.warnings.append(
                f"{name!r} holds no times that rise from row to row, so order and gaps are not "
                "checked. Write numbers or times like 2025-01-31 14:05:00, or give it the role "
                "ignore."
            )
        return np.ones(len(times), bool)
    on_time = (lapses > 0) & (lapses <= LONGEST_STEP * usual)
    if len(gaps := np.flatnonzero(goes_on & ~on_time)):
        log.warnings.append(
            f"{name!r} leaves its usual step of {usual:g} in {len(gaps):,} of the rows, first at "
            f"{log.place.format(log.numbers[gaps[0] + 1])}. Each starts a new episode, unless "
            f"{name!r} is given the role ignore."
        )
    return on_time
