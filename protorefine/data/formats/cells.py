"""The numbers, arrays and times in a table's cells, as spreadsheets and programs spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import numpy as np

Row = tuple[int, list[str]]  # a line number and its cells

# Spreadsheets write their truth values in the user's language.
TRUE = ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
FALSE = ("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
TRUTH = dict.fromkeys((*TRUE, "on"), 1.0) | dict.fromkeys((*FALSE, "off"), 0.0)
EMPTY = ("", "nan", "na", "none", "null")
SWAP_MARKS = str.maketrans(".,", ",.")
ACCOUNTANTS_NEGATIVE = re.compile(r"\((\d[\d.,\s]*)\)|(\d[\d.,\s]*)-")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,'’\s]\d{3})+(\.\d*)?")
# Python, NumPy and PyTorch print [1, 2], (1, 2), array([1, 2], dtype=int8) and np.int64(1).
CALL = r"(?:np\.\w+|array|tensor)\("
ARRAY = re.compile(rf"\s*(?:[\[(]|{CALL})")
WRAPPING = re.compile(rf"{CALL}|\b(?:dtype|device)=[\w.:']+|\bshape=\([\d, ]*\)|np\.|(?<=e)_")
PUNCTUATION = str.maketrans("[](),;", "      ")
MISSING_ITEM = re.compile(r"[\[(,;]\s*[,;]")
CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")


class LineError(ValueError):
    """Its arguments are a line number and what is wrong there."""


def decimal_mark(rows: Iterable[Row], separator: str) -> str:
    """The mark shown by the first number that can be read in only one way."""
    doubtful = None
    for line, cells in rows:
        for cell in (cell for cell in cells if "." in cell or "," in cell):
            if cell.lstrip().startswith("["):  # its commas may part an array's numbers
                continue
            marks = [mark for mark in ".," if math.isfinite(_number(cell, mark))]
            if len(marks) == 1:
                return marks[0]
            # Where commas separate the cells, 1.234 is written as programs write it.
            if marks and doubtful is None and ("," in cell or separator != ","):
                doubtful = line, cell
    if doubtful is None:
        return "."
    line, cell = doubtful
    raise LineError(
        line,
        f"{cell!r} could be {_number(cell, '.'):g} or {_number(cell, ','):g}. "
        'Give the decimal mark: decimal="." or decimal="," (--decimal on the command line).',
    )


def shows_number(cell: str) -> bool:
    """Whether the cell holds a number or an array of them, in digits."""
    return any(map(str.isdigit, cell)) and is_value(cell)


def is_value(cell: str) -> bool:
    return any(np.isfinite(_values(cell, mark)).all() for mark in ".,")


def numbers(
    cells: Sequence[str], lines: Sequence[int], name: str, decimal: str, width: int, gaps: bool
) -> np.ndarray:
    """(n, width) one column's values. With `gaps`, empty cells are NaN; others are refused."""
    try:
        plain = cells if decimal == "." else [cell.translate(SWAP_MARKS) for cell in cells]
        table = np.array(plain, float).reshape(len(cells), width)
        if np.isfinite(table).all():
            return table
    except ValueError:
        pass
    found: dict[str, np.ndarray] = {}
    for line, cell in zip(lines, cells, strict=True):
        if cell in found:
            continue
        found[cell] = values = _values(cell, decimal)
        if gaps and is_empty(cell):
            found[cell] = np.full(width, np.nan)
        elif not np.isfinite(values).all():
            raise LineError(line, f"{name} is {_complaint(cell.strip(), decimal)}")
        elif len(values) != width:
            problem = f"{name} holds {len(values)} numbers, and {width} in its first row."
            raise LineError(line, f"{problem} Log the same values in every row.")
    return np.array([found[cell] for cell in cells])


def is_empty(cell: str) -> bool:
    return cell.strip().casefold() in EMPTY


def size(cell: str, decimal: str) -> int:
    return len(_values(cell, decimal))


def seconds(cell: str, decimal: str) -> float:
    """A time as a number, or NaN. Of a date like 01/02/2025 14:05, only the clock is certain."""
    if math.isfinite(number := _number(cell, decimal)):
        return number
    try:
        moment = datetime.fromisoformat(cell.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        if not (clock := CLOCK.search(cell.replace(",", "."))):
            return math.nan
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3] or 0)


def _values(cell: str, decimal: str) -> np.ndarray:
    """The cell's numbers, row by row if it holds an array. What is no number is NaN."""
    text = cell.strip()
    if not ARRAY.match(text) or (text[0] == "(" and math.isfinite(_number(text, decimal))):
        return np.array([_number(text, decimal)])
    closed = text.count("[") == text.count("]") and text.count("(") == text.count(")")
    if not closed or text[-1] not in "])" or MISSING_ITEM.search(text):
        return np.array([math.nan])
    # Programs print arrays with points, whatever mark the rest of the file has.
    if decimal == "," and "." not in text:
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    if "(" in text or "np." in text:
        text = WRAPPING.sub(" ", text)
    items = text.translate(PUNCTUATION).split() or [""]
    try:
        return np.array(items, float)
    except ValueError:
        return np.array([_number(item, ".") for item in items])


def _number(cell: str, decimal: str) -> float:
    """The cell's value, or NaN."""
    text = unicodedata.normalize("NFKC", cell).strip().casefold().replace("−", "-")
    if negative := ACCOUNTANTS_NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    if decimal == ",":
        text = text.translate(SWAP_MARKS)
    if GROUPED.fullmatch(text):
        text = re.sub(r"[,'’\s]", "", text)
    try:
        return float(text)
    except ValueError:
        return TRUTH.get(text, math.nan)


def _complaint(cell: str, decimal: str) -> str:
    if not cell:
        return "empty. Fill it in, or remove the line."
    if ARRAY.match(cell) and "..." in cell:
        return "an array that was cut short with '...' in printing. Log array.tolist() instead."
    if math.isfinite(_number(cell, decimal.translate(SWAP_MARKS))):
        return f"{cell!r:.60}, but the file's decimal mark is {decimal!r}. Use one mark throughout."
    return f"{cell!r:.60}. Write a finite number or an array of them, or remove the line."
