"""DataFrames, Parquet, workbooks and compressed text give what a plain CSV file gives."""

import gzip
import sys

import numpy as np
import pandas as pd
import pytest

from protorefine import Transitions
from protorefine.data.formats import csv, frames

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = np.random.default_rng(0).normal(size=6).round(14)
FRAME = pd.DataFrame(
    {
        "When": pd.date_range("2025-01-31 23:50", periods=6, freq="5min"),
        "Batch": ["NA"] * 3 + ["007"] * 3,
        "Level": LEVELS,
        "Valve": [80, 60, 40, 90, 95, 10],
        "Trip": [False] * 5 + [True],
    }
)
NAMES = {"obs": "Level", "action": "Valve", "episode": "Batch", "terminated": "Trip"}
WRITERS = {"parquet": "to_parquet", "xlsx": "to_excel"}


def read(source):
    return Transitions.read(source, columns=NAMES, reward=lambda data: -data.actions)


def saved(frame, suffix, folder):
    if suffix is None:
        return frame
    getattr(frame, WRITERS.get(suffix, "to_csv"))(folder / f"log.{suffix}", index=False)
    return folder / f"log.{suffix}"


def assert_whole(data):
    assert data.observations.tolist() == LEVELS[[0, 1, 3, 4, 5]].tolist()
    assert data.next_observations.tolist() == LEVELS[[1, 2, 4, 5, 5]].tolist()
    assert data.rewards.tolist() == [-80, -60, -90, -95, -10]
    assert data.terminated.tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    "suffix", [None, "csv", "parquet", "xlsx", "csv.gz", "csv.bz2", "csv.xz", "csv.zip"]
)
def test_each_source_is_read_in_time_order(suffix, tmp_path):
    assert_whole(read(saved(FRAME[::-1], suffix, tmp_path)))


@pytest.mark.parametrize("suffix", [None, "parquet", "xlsx"])
def test_a_missing_value_is_an_empty_cell(suffix, tmp_path):
    frame = FRAME.assign(Level=FRAME.Level.mask(FRAME.index == 0))
    with pytest.warns(UserWarning, match="left out 1 of 5 steps .* 'Level'"):
        assert read(saved(frame, suffix, tmp_path)).actions.tolist() == [60, 90, 95, 10]


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.set_index("When").rename_axis(None).tz_localize("UTC")[::-1],
        FRAME.set_index(["Batch", "When"]),
        FRAME.convert_dtypes().astype({"Batch": "category"}),
        FRAME.astype(str),
    ],
)
def test_a_frames_index_and_types(frame):
    before = frame.copy()
    assert_whole(read(frame))
    assert frame.equals(before)


@pytest.mark.parametrize("suffix", [None, "parquet"])
def test_arrays_in_a_frames_cells(suffix, tmp_path):
    frame = FRAME.assign(Level=[[[level, 1]] for level in LEVELS])
    assert read(saved(frame, suffix, tmp_path)).observations[0].tolist() == [LEVELS[0], 1]


def test_a_workbook_with_a_title_and_a_date_beside_its_clock(tmp_path):
    frame = FRAME.assign(When=FRAME.When.dt.normalize(), Clock=FRAME.When.dt.time)[::-1]
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        frame.to_excel(book, sheet_name="Tank", startrow=2, index=False)
        book.sheets["Tank"]["A1"] = "Export of tank 3"
        book.book.create_sheet("Notes", 0)["A1"] = "Checked by Kim"
    with pytest.warns(UserWarning, match="only the sheet 'Tank' is read"):
        assert_whole(read(tmp_path / "log.xlsx"))


def test_a_bad_cell_is_named_by_its_row(tmp_path):
    frame = FRAME.assign(Valve=[1, 2, "#DIV/0!", 4, 5, 6])
    with pytest.raises(ValueError, match=r"the DataFrame, Row 2 .*Valve is '#DIV/0!'"):
        read(frame)
    with pytest.raises(ValueError, match=r"log\.xlsx', row 4: Valve is '#"):
        read(saved(frame, "xlsx", tmp_path))


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "csv.gz", "csv.xz", "csv.zip"])
def test_a_file_cut_short_is_refused(suffix, tmp_path):
    path = saved(FRAME, suffix, tmp_path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"log.{suffix}'. It is damaged"):
        read(path)


def test_limits_count_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(csv, "MAX_BYTES", 1000)
    monkeypatch.setattr(frames, "MAX_WORKBOOK_BYTES", 1000)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"0,0\n" * 1000))
    for path in (tmp_path / "log.csv.gz", saved(FRAME, "xlsx", tmp_path)):
        with pytest.raises(ValueError, match=r"It unpacks to .* the limit is 1,000"):
            read(path)


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    path = saved(FRAME, "parquet", tmp_path)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ValueError, match=r"need pyarrow: .*parquet"):
        read(path)


def test_a_url_is_not_fetched(tmp_path):
    with pytest.raises(FileNotFoundError, match="no data file"):
        read(saved(FRAME, "csv", tmp_path).as_uri())


def test_every_float_comes_back_exactly(tmp_path):
    values = np.random.default_rng(0).integers(2**62, size=300).view(float)
    pd.DataFrame({"obs": values, "action": 0, "reward": 0}).to_csv(
        tmp_path / "log.csv", sep=";", decimal=","
    )
    assert Transitions.read(tmp_path / "log.csv").observations.tolist() == values[:-1].tolist()
