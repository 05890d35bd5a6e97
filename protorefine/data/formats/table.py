"""From a table of any kind to a log: each column is converted as its role asks."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from protorefine.data.arrays import NAMES, check_size
from protorefine.data.columns import ColumnError, Naming, left_out
from protorefine.data.formats import cells, csv, frames, times
from protorefine.data.formats.cells import LineError
from protorefine.data.formats.layout import Block, Table
from protorefine.data.names import names_of_columns
from protorefine.data.rows import Log, PlaceError, refuse_falling_times

SUMMARIES = ("total", "totals", "grand total", "sum", "average")


def read(source: Any, naming: Naming, decimal: str | None) -> Log:
    """The log in a DataFrame, or in the file at a path."""
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    warnings: list[str] = []
    place = "line {}"
    try:
        table = _open(source, naming, warnings)
        place = table.place
        log = _Reader(table, naming, decimal).log()
    except LineError as error:
        line, problem = error.args
        raise PlaceError(place.format(line), problem) from None
    log.warnings += warnings
    return log


def _open(source: Any, naming: Naming, warnings: list[str]) -> Table:
    if isinstance(source, pd.DataFrame):
        return frames.from_frame(source)
    suffix = Path(source).suffix.lower()
    if suffix == ".parquet":
        return frames.read_parquet(source)
    if suffix == ".xlsx":
        return frames.read_workbook(source, naming.knows, warnings)
    return csv.read(source, naming.knows)


class _Reader:
    """A table whose columns' roles and decimal mark are known."""

    def __init__(self, table: Table, naming: Naming, decimal: str | None) -> None:
        self.table, self.names = table, table.names
        dated = [
            column
            for column in range(len(self.names))
            if times.holds_dates([row[column] for row in table.sample[:20] if column < len(row)])
        ]
        try:
            self.roles = naming.roles(self.names, dated)
        except ColumnError as error:
            raise self._header_error(str(error)) from None
        self.fields = {role: group for role, group in self.roles.items() if role in NAMES}
        self.numeric = sorted(set().union(*self.fields.values()))
        self.in_sequence = "next_observations" not in self.roles
        self.episodes = self.roles.get("episode", []) * self.in_sequence
        self.times = self.roles.get("time", [])
        check_size(table.length * len(self.numeric))
        self.decimal = decimal or self._decimal_mark()

    def log(self) -> Log:
        repeats: list[int] = []
        lines, values, empty, texts, filled = self._columns(repeats)
        log = Log({}, self.table.place, lines)
        log.restarts = [row for row in np.searchsorted(lines, repeats) if row < len(lines)]
        for role, group in self.fields.items():
            table = np.hstack([values[column] for column in group])
            log.fields[role] = table[:, 0] if table.shape[1] == 1 else table
            log.headings[role] = [self.names[c] for c in group for _ in values[c].T]
            log.empty[role] = {self.names[column]: empty[column] for column in group}
        log.observation_names = names_of_columns(log.headings["observations"])
        log.episodes = {self.names[column]: texts[column] for column in self.episodes}
        try:
            columns = {self.names[column]: texts[column] for column in self.times}
            log.times = times.read(columns, lines, self.decimal)
        except LineError:
            if self.in_sequence:  # otherwise each row is a whole step, whatever its time
                raise
        if self.names[0] in ("", "Unnamed: 0") and str(texts[0][0]).strip() in ("0", "1"):
            filled.discard(0)  # the row numbers of pandas or R
        unused = sorted(filled.difference(*self.roles.values()))
        refuse_falling_times(log, {self.names[c]: self._first_numbers(c) for c in unused})
        log.warnings += left_out([self.names[c] or f"column {c + 1}" for c in unused], self.roles)
        return _without_footer(log, texts[0], values)

    def _first_numbers(self, column: int) -> np.ndarray:
        texts = (str(row[column]) for row in self.table.sample if column < len(row))
        # The other columns may hold only whole numbers, which do not show the decimal mark.
        both = [[cells.number(text, mark) for mark in ".,"] for text in texts]
        return np.fmin.reduce(np.reshape(both, (-1, 2)), axis=1)

    def _columns(self, repeats: list[int]) -> tuple[np.ndarray, dict, dict, dict, set[int]]:
        """Each row's line; by column, the numbers, their gaps and the texts; the filled columns."""
        lines: list[np.ndarray] = []
        numbers: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {c: [] for c in self.numeric}
        texts: dict[int, list[np.ndarray]] = {c: [] for c in [0, *self.episodes, *self.times]}
        widths: dict[int, int] = {}  # how many numbers the first filled cell of a column holds
        filled: set[int] = set()
        for block_lines, columns in self._blocks(repeats):
            lines.append(block_lines)
            for column in set(range(len(columns))) - filled:
                if (first := next(filter(_is_filled, columns[column]), None)) is not None:
                    filled.add(column)
                    widths[column] = len(cells.values(first, self.decimal))
            check_size(self.table.length * sum(widths.get(c, 1) for c in self.numeric))
            for column, parts in numbers.items():
                how = self.names[column], self.decimal, widths.get(column, 1), self.in_sequence
                parts.append(cells.numbers(columns[column], block_lines, *how))
            for column, pieces in texts.items():
                pieces.append(columns[column].copy())  # a view would keep the whole block
        if not sum(map(len, lines)):
            raise self._header_error("has no rows under it. Add at least one step.")
        values = {
            c: np.vstack([np.broadcast_to(v, (len(v), widths.get(c, 1))) for v, _ in parts])
            for c, parts in numbers.items()
        }
        empty = {c: np.concatenate([gaps for _, gaps in parts]) for c, parts in numbers.items()}
        joined = {column: np.concatenate(pieces) for column, pieces in texts.items()}
        return np.concatenate(lines), values, empty, joined, filled

    def _blocks(self, repeats: list[int]) -> Iterator[Block]:
        needed = max(self.numeric + self.episodes) + 1
        for lines, columns in self.table.blocks(self.numeric, needed, repeats):
            # "Total" is no number or time. In a column of labels it may well name a step.
            if 0 in self.numeric + self.times and (summary := _summaries(columns[0])).any():
                lines, columns = lines[~summary], [column[~summary] for column in columns]
            yield lines, columns

    def _decimal_mark(self) -> str:
        """The mark that the first rows show or, failing that, the whole table."""
        top = (row[c] for row in self.table.sample for c in self.numeric if c < len(row))
        shown = next((mark for mark in map(cells.possible_marks, top) if len(mark) == 1), None)
        return shown or cells.decimal_mark(self._numeric_cells(), self.table.separator)

    def _numeric_cells(self) -> Iterator[tuple[int, Any]]:
        for lines, columns in self._blocks([]):
            texts = [columns[c] for c in self.numeric if columns[c].dtype == object]
            for line, *row in zip(lines, *texts, strict=True):
                yield from ((line, cell) for cell in row)

    def _header_error(self, problem: str) -> ValueError:
        if self.table.line is None:
            return ValueError(f"The header {problem}")
        return LineError(self.table.line, f"the header {problem}")


def _is_filled(cell: Any) -> bool:
    return not (cells.is_empty(cell) or str(cell).strip().casefold() == "nan")


def _summaries(first_cells: np.ndarray) -> np.ndarray:
    words = (cell.strip(" :").casefold() if isinstance(cell, str) else "" for cell in first_cells)
    return np.array([word in SUMMARIES for word in words], bool)


def _without_footer(log: Log, first_cells: np.ndarray, values: Mapping[int, np.ndarray]) -> Log:
    """The log less its last rows, if only they say Total or the like and their numbers add up."""
    summary = _summaries(first_cells)
    start = int(summary.argmax())
    if not start or not summary[start:].all() or len(set(first_cells[start:])) < summary.sum():
        return log
    table = np.hstack(list(values.values()))
    footer, total = table[start:], np.nansum(table[:start], axis=0)
    mean = total / np.maximum(np.isfinite(table[:start]).sum(axis=0), 1)
    if (np.isnan(footer) | np.isclose(footer, total, 1e-3) | np.isclose(footer, mean, 1e-3)).all():
        return log.rows(np.arange(start))
    log.warnings.append(
        f"{log.place.format(log.numbers[start])} starts with {first_cells[start]!r}, but does not "
        "sum up the rows above, so it is read as a step. Remove it if it is none."
    )
    return log
