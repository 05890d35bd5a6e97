"""Tables in delimited text, as spreadsheets, plants and programs save them."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from protorefine.data.arrays import NAMES, Batch, check_size, side_by_side
from protorefine.data.formats import layout
from protorefine.data.formats.cells import ARRAY, LineError
from protorefine.data.formats.layout import Header, Row, Table
from protorefine.files import PathLike
from protorefine.maths.limits import check_limit

MAX_BYTES = 2**31
MAX_LINE_BYTES = 2**21
SEPARATORS = ",;\t| "
SPARE_COLUMNS = 8  # for rows with more cells than any of the first rows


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


def read(path: PathLike, knows: Callable[[str], bool]) -> Table:
    """The file's table. `knows` tells the names that a header may hold."""
    length = _count_lines(path)
    with _text(path) as file:
        lines = file.readlines(2 * MAX_LINE_BYTES)
    header = layout.find_header({each: _first_rows(lines, each) for each in SEPARATORS}, knows)
    return header.table(lambda: _rows(path, header), "line {}", length - header.line)


@contextmanager
def _only_member(path: PathLike) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX/" in n)]
        if len(names) != 1:
            raise zipfile.BadZipFile(f"it must hold one file, and has {len(names)}")
        with archive.open(names[0]) as file:
            yield file


UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def _bytes(path: PathLike) -> Any:
    unpack = UNPACKERS.get(Path(path).suffix.lower())
    return unpack(path) if unpack else Path(path).open("rb")


@contextmanager
def _text(path: PathLike) -> Iterator[IO[str]]:
    # Numbers are ASCII, so titles and labels in another encoding do no harm.
    with _bytes(path) as file, io.TextIOWrapper(file, "utf-8-sig", "backslashreplace") as text:
        yield text


def _count_lines(path: PathLike) -> int:
    """The number of lines. A file past a limit is refused here, before any of it is parsed."""
    check_limit(Path(path).stat().st_size, MAX_BYTES, "It has {} bytes", "Use fewer episodes.")
    size, feeds, returns = 0, 0, 0
    for block in _blocks(path):
        if len(block) == MAX_LINE_BYTES and b"\n" not in block and b"\r" not in block:
            problem = f"no line end comes within {MAX_LINE_BYTES:,} bytes, which is the limit."
            raise LineError(max(feeds, returns) + 1, f"{problem} Write each step on a line.")
        size += len(block)
        feeds, returns = feeds + block.count(b"\n"), returns + block.count(b"\r")
        check_limit(size, MAX_BYTES, "It unpacks to {} bytes or more", "Use fewer episodes.")
        check_size(max(feeds, returns))
    return max(feeds, returns) + 1


def _blocks(path: PathLike) -> Iterator[bytes]:
    try:
        with _bytes(path) as file:
            yield from iter(lambda: file.read(MAX_LINE_BYTES), b"")
    except PermissionError:
        raise
    except Exception as error:  # each kind of compression has errors of its own
        raise ValueError(f"It is damaged, or cannot be unpacked ({error!s:.200}).") from error


def _first_rows(lines: list[str], separator: str) -> list[Row]:
    """The first rows, as this separator splits them. pandas cannot look for a header."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    with suppress(csv.Error):  # the wrong separator can make nonsense of quotes
        rows.extend((reader.line_num, cells) for cells in islice(reader, layout.HEADER_WITHIN + 1))
    return rows


def _rows(path: PathLike, header: Header) -> Iterator[Row]:
    """The rows below the header, with the line on which each starts."""
    import pandas as pd

    widest = max(len(cells) for cells in [header.cells, *(cells for _, cells in header.below)])
    width, line = widest + widest // 4 + SPARE_COLUMNS, header.line + 1
    with _text(path) as file:
        for _ in range(header.line):
            file.readline()
        try:
            # Only this engine tells a row that stops short from one that ends in empty cells.
            frames = pd.read_csv(
                file,
                sep=header.separator,
                engine="python",
                header=None,
                names=range(width),
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                chunksize=layout.BLOCK_CELLS // width + 1,
            )
            for frame in frames:
                for row in frame.to_numpy().tolist():
                    cells = row[: [*row, None].index(None)]  # pandas fills a row up with None
                    if header.separator == " " and cells[-1:] == [""]:
                        cells.pop()
                    if breaks := "".join(cells).count("\n"):
                        _check_quotes(cells, header, line)
                    yield line, cells
                    line += 1 + breaks
        except (pd.errors.ParserError, csv.Error) as error:
            raise _unsplit(path, header, line, width, error) from None


def _check_quotes(cells: list[str], header: Header, line: int) -> None:
    """A note may run over several lines, but one whose quote is left open swallows whole rows."""
    notes = (cell for cell in cells if not (ARRAY.match(cell) and cell.endswith(("]", ")"))))
    inner_lines = (text for cell in notes for text in cell.splitlines()[1:])
    if any(text.count(header.separator) >= len(header.names) - 2 > 0 for text in inner_lines):
        raise LineError(line, "a quote opens here and takes in the rows below. Close or remove it.")


def _unsplit(path: PathLike, header: Header, start: int, width: int, error: Exception) -> LineError:
    """The error for the first line from `start` on that has a stray quote or too many cells."""
    with _text(path) as file:
        lines = islice(file, start - 1, None)
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
        line = start
        with suppress(csv.Error):
            for cells in reader:
                if len(cells) > width:
                    return LineError(line, layout.miscounted(cells, header))
                line = start + reader.line_num
    return LineError(
        line,
        f"a quote opens here that does not close at the cell's end, or a cell is too long "
        f"({error!s:.80}). Correct the quote, and keep long arrays in an .npz file.",
    )
