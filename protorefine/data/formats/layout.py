"""Where a text file's table is: its separator, its header and the rows under it."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO

from protorefine.data.formats.cells import ARRAY, LineError, Row, is_value, shows_number

SEPARATORS = ",;\t| "
HEADER_WITHIN = 100  # rows
SUMMARIES = ("total", "totals", "grand total", "sum", "average")
NAME = re.compile(r"[\W_]*[^\W\d_]|.*?[^\W\d_eE]")  # a letter that is not an exponent's


@dataclass(frozen=True)
class Header:
    """`cells` are as written. In front of them, `row_names` stand in a column with no heading."""

    separator: str
    line: int
    cells: list[str]
    row_names: bool = False

    @property
    def names(self) -> list[str]:
        return [""] * self.row_names + [cell.strip() for cell in self.cells]


def find_header(file: IO[str], knows: Callable[[str], bool]) -> Header:
    """The row and separator with the most known names or, failing that, the most names."""
    candidates = []
    for separator in SEPARATORS:
        top: list[Row] = []
        with suppress(LineError):  # the wrong separator can make nonsense of quotes
            top.extend(islice(_records(file, separator), HEADER_WITHIN + 1))
        numeric = [len(cells) > 1 and any(map(shows_number, cells)) for _, cells in top]
        for index, (line, cells) in enumerate(top[:HEADER_WITHIN]):
            known = sum(map(knows, filter(NAME.match, set(cells))))
            over_numbers = any(numeric[index + 1 :])
            if known > 1 or (over_numbers and not numeric[index]):
                names = sum(bool(NAME.match(cell)) for cell in cells)
                # A title may hold one known word, so one counts for nothing.
                rank = (over_numbers, known > 1, known if known > 1 else names)
                if names > 1:
                    candidates.append((rank, Header(separator, line, cells), top[index + 1 :]))
    if not candidates:
        raise LineError(
            1,
            "no header was found: a row of names over rows of numbers. Add one, such as "
            "obs_0,obs_1,action,reward, and save the file as CSV UTF-8.",
        )
    _, header, below = max(candidates, key=lambda candidate: candidate[0])
    return Header(header.separator, header.line, header.cells, _has_row_names(header, below))


def rows(file: IO[str], header: Header, needed: int, restarts: list[int]) -> Iterator[Row]:
    """Rows as wide as the header. `restarts` gets those that follow a repeat of the header."""
    width, previous, count = len(header.names), 0, 0
    if header.separator == " ":  # an empty cell leaves no trace, and the later ones move left
        needed = width
    under_header = True
    for line, cells in _records(file, header.separator):
        if line > max(previous + 1, header.line):
            _check_quotes(cells, header.separator, needed, previous + 1)
        previous = line
        if line <= header.line or _holds_no_step(cells):
            continue
        if _repeats(cells, header):
            under_header = True
            continue
        if under_header and len(cells) >= needed and _holds_units(cells):
            continue
        if under_header and count:
            restarts.append(count)
        under_header, count = False, count + 1
        cells = _rejoined(cells, header.separator) if len(cells) > width else cells
        if len(cells) < needed or "".join(cells[width:]).strip():
            raise LineError(line, _miscounted(cells, header))
        yield line, cells[:width] + [""] * (width - len(cells))


def _records(file: IO[str], separator: str) -> Iterator[Row]:
    file.seek(0)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    line = 0
    try:
        for cells in reader:
            line = reader.line_num
            if separator == " ":  # NumPy's savetxt writes its header behind "# "
                cells = cells[cells[:1] == ["#"] : len(cells) - (cells[-1:] == [""])]
            yield line, cells
    except csv.Error as error:
        remedy = "Look for a quote that is not closed, and keep long arrays in an .npz file."
        raise LineError(line + 1, f"{error}. {remedy}") from None


def _has_row_names(header: Header, below: list[Row]) -> bool:
    """R's write.table, and pandas with spaces between cells, give row names no heading."""
    table = [
        _rejoined(cells, header.separator)
        for _, cells in below
        if any(map(shows_number, cells)) and not _holds_no_step(cells)
    ]
    if not table or len(table[0]) != len(header.cells) + 1 or not table[0][-1].strip():
        return False
    first = [cells[0].strip() for cells in table if len(cells) == len(table[0])]
    labels = all(name.isdecimal() or not shows_number(name) for name in first)
    return labels and len(set(first)) == len(first) > len(table) / 2


def _rejoined(cells: list[str], separator: str) -> list[str]:
    """The cells, with each array that lacks quotes put together again."""
    groups: list[list[str]] = []
    depth = 0
    for cell in cells:
        if depth > 0:
            groups[-1].append(cell)
        else:
            groups.append([cell])
        if depth > 0 or ARRAY.match(cell):
            depth += cell.count("[") + cell.count("(") - cell.count("]") - cell.count(")")
    return cells if depth else [separator.join(group) for group in groups]


def _miscounted(cells: list[str], header: Header) -> str:
    width = len(header.names)
    if header.separator == " ":
        advice = "With spaces between cells, fill every cell and quote those that hold a space"
    else:
        advice = "Quote numbers with a decimal comma" if len(cells) > width else "Complete it"
    if any(cell.count("[") > cell.count("]") for cell in cells):
        advice = "Put quotes around each array"
    return (
        f"{header.separator.join(cells)!r:.80} has {len(cells)} cells, and the header has "
        f"{width}. {advice}, or remove the line."
    )


def _check_quotes(cells: list[str], separator: str, needed: int, line: int) -> None:
    """A note may run over several lines, but one whose quote is left open swallows whole rows."""
    notes = (cell for cell in cells if not (ARRAY.match(cell) and cell.endswith(("]", ")"))))
    inner_lines = (text for cell in notes for text in cell.splitlines()[1:])
    if any(text.count(separator) >= needed - 1 for text in inner_lines):
        raise LineError(line, "a quote opens here and takes in the rows below. Close or remove it.")


def _holds_no_step(cells: list[str]) -> bool:
    if not any(map(str.strip, cells)):
        return True
    if cells[0].strip(" :").casefold() in SUMMARIES:
        return True
    return cells[0].startswith("#") and (cells[0][1:2].isspace() or not any(cells[1:]))


def _repeats(cells: list[str], header: Header) -> bool:
    # A byte-order mark or a "#" may stand before the first name.
    return cells[1:] == header.cells[1:] and not shows_number(cells[0])


def _holds_units(cells: list[str]) -> bool:
    return not any(map(shows_number, cells)) and sum(map(is_value, cells)) <= len(cells) / 2
