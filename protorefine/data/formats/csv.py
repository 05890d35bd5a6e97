"""Transitions as a CSV table, read as spreadsheets, plants and people save it."""

import csv
import io
import os
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np

from protorefine.data.arrays import NAMES, Batch, check_size, side_by_side
from protorefine.data.columns import ColumnError, Naming, left_out
from protorefine.data.formats import cells, layout
from protorefine.data.formats.cells import LineError, Row
from protorefine.data.rows import Log
from protorefine.files import PathLike

MAX_BYTES = 2**31
CHUNK_CHARACTERS = 2_000_000  # held as text at one time


def write(file: IO[bytes], fields: Mapping[str, Batch]) -> None:
    tables = {NAMES[field][0]: side_by_side(batch) for field, batch in fields.items()}
    header = [
        name if table.shape[1] == 1 and "obs" not in name else f"{name}_{index}"
        for name, table in tables.items()
        for index in range(table.shape[1])
    ]
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    for row in np.hstack(list(tables.values())):
        writer.writerow(repr(value).removesuffix(".0") for value in row.tolist())
    text.detach()


def read(path: PathLike, decimal: str | None, naming: Naming) -> Log:
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    if (size := os.path.getsize(path)) > MAX_BYTES:
        raise ValueError(
            f"'{os.fspath(path)}' has {size:,} bytes; the limit is {MAX_BYTES:,}. "
            "Use fewer episodes."
        )
    # Numbers are ASCII, so titles and notes in another encoding do no harm.
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            return _Table(file, naming, decimal).log()
        except LineError as error:
            line, problem = error.args
            raise ValueError(f"'{os.fspath(path)}', line {line}: {problem}") from None


class _Table:
    """A file whose columns' roles and decimal mark are known."""

    def __init__(self, file: IO[str], naming: Naming, decimal: str | None) -> None:
        self.file, self.header = file, layout.find_header(file, naming.knows)
        self.names = self.header.names
        try:
            self.roles = naming.roles(self.names)
        except ColumnError as error:
            raise LineError(self.header.line, f"the header {error}") from None
        self.fields = {role: group for role, group in self.roles.items() if role in NAMES}
        self.numeric = sorted(set().union(*self.fields.values()))
        self.in_sequence = "next_observations" not in self.roles
        used = ((line, [row[column] for column in self.numeric]) for line, row in self._rows([]))
        self.decimal = decimal or cells.decimal_mark(used, self.header.separator)

    def log(self) -> Log:
        restarts: list[int] = []
        episodes, times = (self.roles.get(r, []) * self.in_sequence for r in ("episode", "time"))
        unused = set(range(len(self.names))).difference(*self.roles.values())
        values: dict[int, list[np.ndarray]] = {column: [] for column in self.numeric}
        texts: dict[int, list[str]] = {column: [] for column in episodes + times}
        filled: set[int] = set()
        lines: list[int] = []
        widths = self._widths()
        for chunk in _chunks(self._rows(restarts)):
            chunk_lines = [line for line, _ in chunk]
            lines += chunk_lines
            check_size(len(lines) * sum(widths.values()))
            columns = list(zip(*(row for _, row in chunk), strict=True))
            for column, parts in values.items():
                reading = self.names[column], self.decimal, widths[column], self.in_sequence
                parts.append(cells.numbers(columns[column], chunk_lines, *reading))
            for column in texts:
                texts[column] += map(str.strip, columns[column])
            filled |= {column for column in unused if any(map(str.strip, columns[column]))}
        if not lines:
            problem = "the header has no rows under it. Add at least one step."
            raise LineError(self.header.line, problem)
        log = Log({}, "line {}", np.array(lines), restarts=restarts)
        for role, group in self.fields.items():
            table = np.hstack([np.concatenate(values[column]) for column in group])
            log.headings[role] = [self.names[c] for c in group for _ in range(widths[c])]
            log.fields[role] = table[:, 0] if table.shape[1] == 1 else table
        for column in episodes:  # spreadsheets often label only an episode's first row
            labels = np.array(texts[column], object)
            labelled = np.maximum.accumulate(np.arange(len(labels)) * (labels != ""))
            log.episodes[self.names[column]] = labels[labelled]
        for column in times:
            moments = [cells.seconds(text, self.decimal) for text in texts[column]]
            log.times[self.names[column]] = np.array(moments)
        log.warnings += self._warnings(sorted(filled))
        return log

    def _rows(self, restarts: list[int]) -> Iterator[Row]:
        marking = self.roles.get("episode", []) * self.in_sequence
        return layout.rows(self.file, self.header, max(self.numeric + marking) + 1, restarts)

    def _widths(self) -> dict[int, int]:
        """How many numbers each column's cells hold, going by its first that is not empty."""
        widths, waiting = dict.fromkeys(self.numeric, 1), set(self.numeric)
        for _, row in self._rows([]):
            found = {column for column in waiting if not cells.is_empty(row[column])}
            widths |= {column: cells.size(row[column], self.decimal) for column in found}
            if not (waiting := waiting - found):
                break
        return widths

    def _warnings(self, unused: list[int]) -> list[str]:
        if unused[:1] == [0] and self.names[0] in ("", "Unnamed: 0") and self._counts_rows():
            unused = unused[1:]
        return left_out([self.names[c] or f"column {c + 1}" for c in unused], self.roles)

    def _counts_rows(self) -> bool:
        """Whether the first column starts as the row numbers of pandas or R do."""
        _, row = next(self._rows([]))
        return row[0].strip() in ("0", "1")


def _chunks(rows: Iterator[Row]) -> Iterator[list[Row]]:
    chunk: list[Row] = []
    characters = 0
    for row in rows:
        chunk.append(row)
        characters += len(row[1]) + sum(map(len, row[1]))
        if characters >= CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
