"""The numbers and arrays in a table's cells.

pandas splits a file into cells, but is not asked to convert them. Its `thousands` option would
read 1,5 as 15, and its default conversion of floats is not exact.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from protorefine.data.arrays import check_size

# Spreadsheets write their truth values in the user's language.
TRUE = ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
FALSE = ("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
TRUTH = dict.fromkeys((*TRUE, "on"), 1.0) | dict.fromkeys((*FALSE, "off"), 0.0)
EMPTY = ("", "na", "n/a", "<na>", "none", "null")  # the usual ways to write a missing value
SWAP_MARKS = str.maketrans(".,", ",.")
ACCOUNTANTS_NEGATIVE = re.compile(r"\((\d[\d.,\s]*)\)|(\d[\d.,\s]*)-")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,'’\s]\d{3})+(\.\d*)?")
# Python, NumPy and PyTorch print [1, 2], (1, 2), array([1, 2], dtype=int8) and np.int64(1).
CALL = r"(?:np\.\w+|array|tensor)\("
ARRAY = re.compile(rf"\s*(?:[\[(]|{CALL})")
WRAPPING = re.compile(rf"{CALL}|\b(?:dtype|device)=[\w.:']+|\bshape=\([\d, ]*\)|np\.|(?<=e)_")
PUNCTUATION = str.maketrans("[](),;", "      ")
MISSING_ITEM = re.compile(r"[\[(,;]\s*[,;]")


class LineError(ValueError):
    """Its arguments are the number of a line or row, and what is wrong there."""


def possible_marks(cell: Any) -> str:
    """The decimal marks with which a cell is a number, if it shows any mark."""
    if not isinstance(cell, str) or ("." not in cell and "," not in cell) or "[" in cell:
        return ""
    return "".join(mark for mark in ".," if math.isfinite(number(cell, mark)))


def decimal_mark(cells: Iterable[tuple[int, Any]], separator: str) -> str:
    """The mark shown by the first number that can be read in only one way."""
    doubtful = None
    for line, cell in cells:
        if len(marks := possible_marks(cell)) == 1:
            return marks
        # Where commas separate the cells, 1.234 is written as programs write it.
        if marks and doubtful is None and ("," in cell or separator != ","):
            doubtful = line, cell
    if doubtful is None:
        return "."
    line, cell = doubtful
    raise LineError(
        line,
        f"{cell!r} could be {number(cell, '.'):g} or {number(cell, ','):g}. "
        'Give the decimal mark: decimal="." or decimal="," (--decimal on the command line).',
    )


def numbers(
    cells: np.ndarray, lines: np.ndarray, name: str, decimal: str, width: int, allow_nan: bool
) -> tuple[np.ndarray, np.ndarray]:
    """One column's (n, width) values, with NaN in empty cells, and (n,) flags of those cells."""
    if cells.dtype != object:  # pandas marks a missing number with NaN
        return cells.astype(float)[:, None], np.isnan(cells)
    if width == 1 and set(map(type, cells)) == {str}:
        with suppress(ValueError):
            plain = cells if decimal == "." else [cell.translate(SWAP_MARKS) for cell in cells]
            if np.isfinite(table := np.array(plain, float)).all():
                return table[:, None], np.zeros(len(cells), bool)
    check_size(len(cells) * width)
    table, empty = np.full((len(cells), width), np.nan), np.array(list(map(is_empty, cells)), bool)
    for row in np.flatnonzero(~empty):
        found = values(cell := cells[row], decimal)
        if not np.isfinite(found).all():
            if allow_nan and isinstance(cell, str) and cell.strip().casefold() == "nan":
                continue
            raise LineError(lines[row], f"{name} is {_complaint(str(cell).strip(), decimal)}")
        if len(found) != width:
            problem = f"{name} holds {len(found)} numbers, and {width} in its first row."
            raise LineError(lines[row], f"{problem} Log the same values in every row.")
        table[row] = found
    return table, empty


def is_empty(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip().casefold() in EMPTY


def is_value(cell: Any) -> bool:
    """Whether the cell holds a number, an array or a truth value, with either decimal mark."""
    return any(np.isfinite(values(cell, mark)).all() for mark in ".,")


def shows_number(cell: Any) -> bool:
    """Whether the cell holds a number or an array of them, in digits."""
    return any(map(str.isdigit, str(cell))) and is_value(cell)


def values(cell: Any, decimal: str) -> np.ndarray:
    """The cell's numbers, row by row if it holds an array. What is no number is NaN."""
    if not isinstance(cell, str):
        if isinstance(cell, np.ndarray) and cell.dtype == object:  # Parquet's nested lists
            cell = cell.tolist()
        try:
            return np.ravel(np.array(cell, float))
        except (TypeError, ValueError):
            return np.array([math.nan])
    text = cell.strip()
    if not ARRAY.match(text) or (text[0] == "(" and math.isfinite(number(text, decimal))):
        return np.array([number(text, decimal)])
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
        return np.array([number(item, ".") for item in items])


def number(cell: str, decimal: str) -> float:
    """The value of a cell that a spreadsheet has formatted, or NaN."""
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
    if ARRAY.match(cell) and "..." in cell:
        return "an array that was cut short with '...' in printing. Log array.tolist() instead."
    if math.isfinite(number(cell, decimal.translate(SWAP_MARKS))):
        return f"{cell!r:.60}, but the file's decimal mark is {decimal!r}. Use one mark throughout."
    return f"{cell!r:.60}. Write a finite number or an array of them, or leave the cell empty."
