"""Tables whose cells have types: DataFrames, Parquet files and Excel workbooks."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from protorefine.commands import install_command
from protorefine.data.arrays import ROW, check_size
from protorefine.data.formats import layout
from protorefine.data.formats.layout import Table
from protorefine.files import PathLike
from protorefine.maths.limits import check_limit

MAX_WORKBOOK_BYTES = 2**29  # unpacked


def from_frame(frame: pd.DataFrame) -> Table:
    """The frame's columns, after its index if that has a name or holds times."""
    levels = (frame.index.get_level_values(level) for level in range(frame.index.nlevels))
    named = [
        ("time" if level.name is None else level.name, level.to_series())
        for level in levels
        if (level.name is not None or level.dtype.kind in "mM" or level.inferred_type == "period")
        and not (frame.columns.nlevels == 1 and level.name in frame.columns)
    ]
    named += frame.items()
    names = [" ".join(map(str, n if isinstance(n, tuple) else [n])).strip() for n, _ in named]
    columns = [_cells(series) for _, series in named]
    sample = [list(row) for row in zip(*(c[: layout.HEADER_WITHIN] for c in columns), strict=True)]
    blocks = [(np.arange(len(frame)), columns)] if len(frame) else []
    return Table(names, ROW, None, len(frame), sample, lambda *_: iter(blocks))


def read_parquet(path: PathLike) -> Table:
    try:
        import pyarrow.parquet
    except ImportError:
        raise ValueError(f"Parquet files need pyarrow: {install_command('parquet')}") from None
    # An open file keeps pandas from taking the path for a URL.
    with open(path, "rb") as file:
        with _refusing_damage("Parquet file"):
            facts = pyarrow.parquet.read_metadata(file)
        groups = map(facts.row_group, range(facts.num_row_groups))
        check_size(sum(g.column(c).num_values for g in groups for c in range(g.num_columns)))
        with _refusing_damage("Parquet file"):
            frame = pd.read_parquet(file, engine="pyarrow")
    return from_frame(frame)


def read_workbook(path: PathLike, knows: Callable[[str], bool], warnings: list[str]) -> Table:
    """The table on the first sheet with the most known names. `knows` tells those names."""
    with open(path, "rb") as file:
        with _refusing_damage(".xlsx file"), zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_limit(size, MAX_WORKBOOK_BYTES, "It unpacks to {} bytes", "Save it as CSV UTF-8.")
        with _refusing_damage(".xlsx file"):
            sheets = pd.read_excel(
                file, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    known = {
        name: sum(map(knows, set(map(str, sheet[: layout.HEADER_WITHIN].to_numpy().flat))))
        for name, sheet in sheets.items()
    }
    chosen = max(known, key=lambda name: (known[name], not sheets[name].empty))
    if others := [name for name, sheet in sheets.items() if name != chosen and not sheet.empty]:
        warnings.append(
            f"only the sheet {chosen!r} is read, and not {others!r:.200}. For another, give "
            "pandas.read_excel(path, sheet_name=NAME) in place of the path."
        )
    # Without pandas' filter, only errors such as #DIV/0! are read as NaN.
    cells = sheets[chosen].where(sheets[chosen].notna(), "#ERROR").to_numpy().tolist()
    rows = list(enumerate(cells, start=1))
    header = layout.find_header({",": rows[: layout.HEADER_WITHIN + 1]}, knows)
    return header.table(lambda: rows[header.line :], "row {}", len(rows))


def _cells(series: pd.Series) -> np.ndarray:
    """An array of numbers, or else of objects in which a missing value is an empty text."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    cells = series.to_numpy(object, copy=True)
    cells[series.isna().to_numpy()] = ""
    return cells


@contextmanager
def _refusing_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each reader has errors of its own
        raise ValueError(f"It is damaged, or is no {kind} ({error!s:.200}).") from error
