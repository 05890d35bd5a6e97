"""Dates and times give the same steps however they are written."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from protorefine import Transitions

pytestmark = pytest.mark.filterwarnings("error")

# Hourly over one o'clock, noon and midnight into a new month, and then with a whole day missing.
HOURS = [*range(17), *range(41, 44)]
MOMENTS = [datetime(2025, 1, 31, 11) + timedelta(hours=hour) for hour in HOURS]
STEPS = [row for row in range(19) if row != 16]


@pytest.fixture
def read(tmp_path):
    def first_rows(name, times, order=1, **options):
        """The rows at which steps start. A row's observation is its number."""
        rows = [f"{time};{row};0;0" for row, time in enumerate(times)][::order]
        text = "\n".join([f"{name};obs;action;reward", *rows])
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        data = Transitions.read(tmp_path / "log.csv", **options)
        assert (data.next_observations == data.observations + 1).all()
        return data.observations.tolist()

    return first_rows


@pytest.mark.parametrize(
    ("name", "form", "order"),
    [
        ("Date", "%Y-%m-%d %H:%M:%S", -1),
        ("time_utc", "%Y-%m-%dT%H:%M:%S.%fZ", -1),
        ("TimeStamp UTC", "%d.%m.%Y %H:%M", -1),
        ("Zeitpunkt", "%d.%m.%y %H:%M:%S,000", -1),
        ("Recorded", "%m/%d/%Y %I:%M:%S %p", 1),
        ("time", "%d/%m/%Y, %I:%M %p", 1),
        ("time", "%d-%b-%y %H:%M:%S CET", 1),
        ("time", "%a %b %d %H:%M:%S %Y", 1),
        ("time", "%b %d %H:%M", 1),
        ("time", "%Y年%m月%d日 %H:%M", 1),
        ("time", "%Y-%m-%d_%H-%M-%S", -1),
        ("time", "%Y%m%d%H%M%S", -1),
        ("Date;Time", "%d/%m/%Y;%H:%M", -1),
        ("Uhrzeit;Datum", "%H:%M:%S;%d.%m.%Y", 1),
    ],
)
def test_dates_give_the_order_and_the_gaps(name, form, order, read):
    with pytest.warns(UserWarning, match="usual step of 3600 s in 1 of the rows"):
        assert read(name, [f"{moment:{form}}" for moment in MOMENTS], order) == STEPS


@pytest.mark.parametrize(
    "times",
    [
        ["06/03 23:00:00", "06/03 24:00:00", "06/04 01:00:00"],
        ["2025-12-31 23:00", "2025-12-31 24:00", "2026-01-01 01:00"],
        ["01/02/2025 23:00", "02/02/2025", "02/02/2025 01:00"],
        ["02/28 23:00", "02/29 00:00", "02/29 01:00"],
        ["11:00 p.m.", "12:00 a.m.", "1:00 a.m."],
        ["2025-10-26 02:00+02:00", "2025-10-26 02:00+01:00", "2025-10-26 03:00+01:00"],
        ["0 days 23:00:00", "1 days 00:00:00", "1 days 01:00:00"],
        ["30/01/25", "31/01/25", "01/02/25"],
        ["2024-12", "2025-01", "2025-02"],
        ["20250130", "20250131", "20250201"],
        ["0,5", "1", "1,5"],
    ],
)
def test_even_steps_are_one_episode(times, read):
    assert read("time", times) == [0, 1]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/03/2025", "02/02/2025", "03/01/2025"], "line 3: .*day and month is ambiguous"),
        (["01/01/2025", "02/01/2025", "03/01/2025", "04/02/2025"], "line 5: .*ambiguous"),
        (["31/01/2025", "01/31/2025"], "line 3: time has '01/31/2025', which is no date"),
        (["30. Mär 2025 10:00", "30. Mär 2025 11:00"], "line 2: time has '30. Mär 2025'"),
        ([f"2025-01-{day}" for day in (11, 15, 12, 16, 13, 17)], "Sort the rows"),
        (["2025-01-31"] * 3 + ["2025-01-30"] * 3, "Sort the rows"),
    ],
)
def test_times_that_leave_the_order_open_are_refused(times, message, read):
    with pytest.raises(ValueError, match=message):
        read("time", times)


def test_a_star_does_not_take_the_dates(read):
    assert read("Stand", MOMENTS[:3], -1, columns={"obs": "*"}) == [0, 1]


def test_whole_transitions_are_put_in_order_too():
    frame = pd.DataFrame({"Date": MOMENTS[:3], "obs": [0, 1, 2], "next_obs": [1, 2, 3]})
    data = Transitions.read(frame.assign(action=0, reward=0)[::-1])
    assert (data.observations.tolist(), data.starts.sum()) == ([0, 1, 2], 1)


def test_an_npz_files_dates_need_no_usual_name(tmp_path):
    when = np.array(MOMENTS[2::-1], "datetime64[s]")
    np.savez(tmp_path / "log.npz", when=when, obs=[2, 1, 0], action=[0] * 3, reward=[0] * 3)
    assert Transitions.read(tmp_path / "log.npz").observations.tolist() == [0, 1]
