"""Where the table is in a sheet or a text file: its header, and the rows that hold steps."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from protorefine.data.formats.cells import ARRAY, LineError, is_value, shows_number

HEADER_WITHIN = 100  # rows
BLOCK_CELLS = 1_000_000  # held as text at one time
NAME = re.compile(r"[\W_]*[^\W\d_]|.*?[^\W\d_eE]")  # a letter that is not an exponent's

Row = tuple[int, list[Any]]  # a line number and its cells
Block = tuple[np.ndarray, Sequence[np.ndarray]]  # some rows' line numbers, and their columns


@dataclass(frozen=True)
class Table:
    """Named columns from any source, whose cells are yet to be converted.

    Attributes:
        names: The columns' names.
        place: How a row is spoken of, such as "line {}".
        line: The number of the header's own line, if it has one.
        length: The number of rows, or a little more.
        sample: The first few rows.
        blocks: Reads the rows from the start. Its arguments are the last three of `body`.
        separator: What stood between the cells.
    """

    names: list[str]
    place: str
    line: int | None
    length: int
    sample: list[list[Any]]
    blocks: Callable[[Sequence[int], int, list[int]], Iterator[Block]]
    separator: str = ","


@dataclass(frozen=True)
class Header:
    """The row of names as it is written, and the first rows below it."""

    separator: str
    line: int
    cells: list[Any]
    below: list[Row]

    @cached_property
    def names(self) -> list[str]:
        """A name for each column, which is empty above the row names of R or pandas."""
        names = [str(cell).strip() for cell in self.cells]
        if self.separator == " ":  # NumPy's savetxt writes its header behind "# "
            names = [name for name in names if name not in ("", "#")]
        table = self.sample
        if not table or len(table[0]) != len(names) + 1 or table[0][-1] == "":
            return names
        first = [cells[0].strip() for cells in table if len(cells) == len(table[0])]
        labels = all(name.isdecimal() or not shows_number(name) for name in first)
        return [""] * (labels and len(set(first)) == len(first) > len(table) / 2) + names

    @cached_property
    def sample(self) -> list[list[Any]]:
        """The first rows that hold numbers."""
        rows = (_rejoined(cells, self.separator) for _, cells in self.below)
        return [cells for cells in rows if len(cells) > 1 and any(map(shows_number, cells))]

    def table(self, rows: Callable[[], Iterable[Row]], place: str, length: int) -> Table:
        """The table under this header. `rows` reads all that is below it."""
        names = self.names

        def blocks(numeric: Sequence[int], needed: int, repeats: list[int]) -> Iterator[Block]:
            steps = body(rows(), self, numeric, needed, repeats)
            while chunk := list(islice(steps, BLOCK_CELLS // len(names) + 1)):
                lines, cells = zip(*chunk, strict=True)
                yield np.array(lines), list(np.array(cells, object).T)

        return Table(names, place, self.line, length, self.sample, blocks, self.separator)


def find_header(tops: Mapping[str, list[Row]], knows: Callable[[str], bool]) -> Header:
    """Of the first rows, split by each separator, the one with the most known names, or names."""
    candidates = []
    for separator, top in tops.items():
        numeric = [len(cells) > 1 and any(map(shows_number, cells)) for _, cells in top]
        for index, (line, cells) in enumerate(top[:HEADER_WITHIN]):
            names = [cell for cell in cells if isinstance(cell, str) and NAME.match(cell)]
            known, over_numbers = sum(map(knows, set(names))), any(numeric[index + 1 :])
            if len(names) > 1 and (known > 1 or (over_numbers and not numeric[index])):
                # A title may hold one known word, so one counts for nothing.
                rank = (over_numbers, known > 1, known if known > 1 else len(names))
                candidates.append((rank, Header(separator, line, cells, top[index + 1 :])))
    if not candidates:
        raise LineError(
            1,
            "no header was found: a row of names over rows of numbers. Add one, such as "
            "obs_0,obs_1,action,reward. Save a text file as CSV UTF-8.",
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def body(
    rows: Iterable[Row], header: Header, numeric: Sequence[int], needed: int, repeats: list[int]
) -> Iterator[Row]:
    """The rows that may hold steps, each as wide as the header.

    Args:
        rows: All rows below the header.
        header: The header.
        numeric: The columns that hold numbers.
        needed: The fewest cells that a row may have.
        repeats: Gets the lines on which the header comes again.
    """
    width, separator = len(header.names), header.separator
    if separator == " ":  # an empty cell leaves no trace, and the later ones move left
        needed = width
    under_header = True
    for line, cells in rows:
        # A byte-order mark may stand before the first name.
        if cells[1:] == header.cells[1:] and not shows_number(cells[0]):
            repeats.append(line)
            under_header = True
        elif not any(map(str.strip, map(str, cells))) or _is_comment(cells, numeric, needed):
            continue
        elif not (under_header and len(cells) >= needed and _holds_units(cells)):
            under_header = False
            cells = _rejoined(cells, separator) if len(cells) > width else cells
            if len(cells) < needed or "".join(cells[width:]).strip():
                raise LineError(line, miscounted(cells, header))
            yield line, cells[:width] + [""] * (width - len(cells))


def _is_comment(cells: list[Any], numeric: Sequence[int], needed: int) -> bool:
    """A row that starts with # is a step if it has its numbers, as in a batch named `# 1`."""
    if not str(cells[0]).startswith("#"):
        return False
    whole = len(cells) >= needed or all(map(is_value, cells[1:] or ["#"]))
    return not (whole and any(shows_number(cells[c]) for c in numeric if c < len(cells)))


def _holds_units(cells: list[Any]) -> bool:
    return not any(map(shows_number, cells)) and sum(map(is_value, cells)) <= len(cells) / 2


def _rejoined(cells: list[Any], separator: str) -> list[Any]:
    """The cells, with each array that lacks quotes put together again."""
    joined: list[Any] = []
    depth = 0
    for cell in cells:
        joined.append(f"{joined.pop()}{separator}{cell}" if depth > 0 else cell)
        if isinstance(cell, str) and (depth > 0 or ARRAY.match(cell)):
            depth += cell.count("[") + cell.count("(") - cell.count("]") - cell.count(")")
    return cells if depth else joined


def miscounted(cells: list[str], header: Header) -> str:
    """What to say of a row that has too few cells, or too many."""
    separator, width = header.separator, len(header.names)
    if any(cell.count("[") > cell.count("]") for cell in cells):
        advice = "Put quotes around each array"
    elif separator == " ":
        advice = "With spaces between cells, fill every cell and quote those that hold a space"
    else:
        advice = "Quote numbers with a decimal comma" if len(cells) > width else "Complete it"
    return (
        f"{separator.join(cells)!r:.80} has {len(cells)} cells, and the header has {width}. "
        f"{advice}, or remove the line."
    )
