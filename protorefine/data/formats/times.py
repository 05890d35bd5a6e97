"""Columns of dates and times, as seconds."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from protorefine.data.formats.cells import LineError, is_empty, is_value, number
from protorefine.data.rows import Times, on_time

DAY = 86_400
DATE = (
    r"\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?[日.]?|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}"
    r"|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?(?:st|nd|rd|th)?[-./ ]+[^\W\d]{3,9}[-.,/ ]+\d{2,4}|[a-z]{3,9}\.? \d\d?,? \d{4}"
)
CLOCK = (
    r"(?P<hour>\d{1,3}):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r"\s*(?:(?P<half>[ap])\.? ?m\b\.?)?\s*(?:[a-z]{1,4}\b)?"
    r"\s*(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
)
MOMENT = re.compile(rf"(\w{{3,9}},? )?({DATE})([ T_,].*)?|(.{{0,16}}\d[ T]+)?{CLOCK}", re.I)
PARTS = re.compile(rf"^(?P<date>.*?)(?:(?:(?<=\d)T|(?<!\d)){CLOCK}(?P<rest>.*))?$", re.I | re.S)
# Such as 20250131 or 20250131T140500.
COMPACT = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[T_ ]?\d{4}(?:\d\d)?Z?)?"
DURATION = r"[\d.]+ ?(?:days?|h|min|s|ms)\b"
DAY_FIRST = ["%Y %m %d", "%Y %m", "%d %m %Y", "%d %m %y"]
OTHER_ORDERS = ["%m %d %Y", "%m %d %y", "%y %m %d"]


def holds_dates(cells: Iterable[Any]) -> bool:
    """Whether most of a column's cells look like dates or times of day."""
    texts = [text for cell in cells if not is_empty(text := str(cell).strip()[:80])]
    return sum(bool(MOMENT.fullmatch(text)) for text in texts) > len(texts) / 2


def read(columns: Mapping[str, np.ndarray], lines: np.ndarray, decimal: str) -> dict[str, Times]:
    """The times that the columns give. A column of dates and one of clock times make one."""
    found: dict[str, Times] = {}
    dates: dict[str, pd.Series] = {}
    clocks: dict[str, np.ndarray] = {}
    for name, cells in columns.items():
        texts = pd.Series(["" if is_empty(c) else str(c).strip() for c in cells], dtype=object)
        if (counts := _counts(texts, decimal)) is not None:
            found[name] = Times(counts, dated=False)
            continue
        if len(columns) == 1 and np.isfinite(seconds := _seconds(texts, "ISO8601")).all():
            return {name: Times(seconds, dated=True)}  # the usual case, and the quickest
        date, clock = _split(texts)
        if (date == "").all():
            clocks[name] = clock
        elif not np.nan_to_num(clock).any():
            dates[name] = date
        else:  # spreadsheets leave out the clock at midnight
            return found | {name: _dated(date, np.nan_to_num(clock), name, lines)}
        for (of_date, date), (of_clock, clock) in zip(dates.items(), clocks.items(), strict=False):
            # A date may stand only in the first row of its day.
            date = date.iloc[np.maximum.accumulate(np.arange(len(date)) * (date != "").to_numpy())]
            return found | {f"{of_date} {of_clock}": _dated(date, clock, of_date, lines)}
    for name, clock in clocks.items():
        known = np.isfinite(clock)
        clock[known] = np.unwrap(clock[known], period=DAY)  # midnight is no step back
        return found | {name: Times(clock, dated=True)}
    for name, date in dates.items():
        return found | {name: _dated(date, np.zeros(len(date)), name, lines)}
    return found


def _counts(texts: pd.Series, decimal: str) -> np.ndarray | None:
    """The values of a column of numbers or durations, with NaN for words. None for dates."""
    top = texts[texts != ""][:100]
    if len(top) and top.str.fullmatch(COMPACT).all():
        return None
    if top.str.match(DURATION).any():
        return pd.to_timedelta(texts, errors="coerce").dt.total_seconds().to_numpy()
    if holds_dates(top) or top.str.contains(r"\d:\d\d").any():
        return None
    if top.str.contains(r"\b(?:19|20)\d\d\b").all() and not any(map(is_value, top)):
        return None
    # The other columns may hold only whole numbers, which do not show the decimal mark.
    mark = max((decimal, *".,"), key=lambda mark: np.isfinite([number(t, mark) for t in top]).sum())
    return np.array([number(text, mark) for text in texts])


def _split(texts: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Each cell's date as text, and its clock as seconds after midnight in UTC, or NaN.

    pandas gets the date alone, since it refuses the hour 24 with which many loggers end a day.
    """
    texts = texts.str.replace(
        r"^(\d{8})[T_ ]?(\d\d)(\d\d)(\d\d)?(?![\d:])", _with_colons, regex=True
    )
    texts = texts.str.replace(r"(?<=\d)[ T_](\d\d)[.-](\d\d)[.-](\d\d)$", r" \1:\2:\3", regex=True)
    parts = texts.str.extract(PARTS)
    hour, minute = parts["hour"].astype(float), parts["minute"].astype(float)
    second, zone_hour, zone_minute = (
        parts[name].astype(float).fillna(0) for name in ("second", "zone_hour", "zone_minute")
    )
    hour = hour.where(parts["half"].isna(), hour % 12 + 12 * parts["half"].isin(["p", "P"]))
    zone = (3600 * zone_hour + 60 * zone_minute) * np.where(parts["sign"] == "-", -1, 1)
    fraction = np.array([float(f"0.{f}") if isinstance(f, str) else 0 for f in parts["fraction"]])
    fraction = fraction * np.where(parts["second"].isna(), 60, 1)  # Excel shows mm:ss.0
    rest = [text if isinstance(text, str) else "" for text in parts["rest"]]
    date = pd.Series(
        [f"{a} {b}".strip(" ,_-") for a, b in zip(parts["date"], rest, strict=True)], dtype=object
    )
    return date, np.array(3600 * hour + 60 * minute + second + fraction - zone, float)


def _with_colons(stamp: re.Match[str]) -> str:
    return f"{stamp[1]} {stamp[2]}:{stamp[3]}:{stamp[4] or '00'}"


def _dated(dates: pd.Series, clock: np.ndarray, name: str, lines: np.ndarray) -> Times:
    """The times in the one order of day and month that fits, or that leaves the fewest gaps."""
    codes, distinct = pd.factorize(dates.where(dates != ""))
    days = _days(pd.Series(distinct, dtype=object))
    readings = [np.append(day, np.nan)[codes] + clock for day in days if np.isfinite(day).all()]
    if not readings:
        unread = np.isnan(min(days, key=lambda day: np.isnan(day).sum())).argmax()
        raise LineError(
            lines[(codes == unread).argmax()],
            f"{name} has {distinct[unread]!r:.60}, which is no date, or is not written like the "
            "others. Write dates like 2025-01-31 or, if it is no time, give it the role ignore.",
        )
    # Reading 30/01/25 and 31/01/25 with the year first makes them a year apart, as no log is.
    near = [each for each in readings if not on_time(np.sort(each))[1] > 300 * DAY]
    readings = near or readings
    best, doubts = _fewest_gaps(np.array(readings))
    if doubts.any():
        row = doubts.argmax() + 1
        raise LineError(
            lines[row],
            f"{name} has {dates.iloc[row]!r:.60}, where the order of day and month is ambiguous "
            "and changes the order of the rows or their gaps. Write dates like 2025-01-31.",
        )
    return Times(readings[best], dated=True)


def _fewest_gaps(readings: np.ndarray) -> tuple[int, np.ndarray]:
    """Which reading of the times joins the most rows, and flags of the joins that are in doubt."""
    signs = np.sign(np.nan_to_num(np.diff(readings)))
    forward = np.where(signs.sum(axis=1, keepdims=True) < 0, -1, 1)
    joined, usual = map(np.array, zip(*map(on_time, forward * readings), strict=True))
    best = int(joined.sum(axis=1).argmax())
    # With one usual step, a reading is ruled out if it only adds gaps, as at each midnight. Daily
    # against monthly rows is a real doubt.
    rivals = usual != usual[best]
    doubts = (joined & ~joined[best]).any(axis=0) | (joined[rivals] != joined[best]).any(axis=0)
    if (forward != forward[best]).any():
        doubts[:-1] |= (signs != signs[best]).any(axis=0)
    return best, doubts


def _days(dates: pd.Series) -> list[np.ndarray]:
    """For each form that the dates could have, the seconds at which they start, or NaN."""
    # Only the day comes first in a date with points.
    forms = DAY_FIRST + ([] if dates.str.contains(r"\d\.").all() else OTHER_ORDERS)
    words = dates.str.replace(r"[^0-9A-Za-z]+", " ", regex=True).str.strip()
    words = words.str.replace(r"^[A-Za-z]+ (?=\d+ \d+ \d+$)", "", regex=True)  # a day of the week
    if words.str.fullmatch(r"\w{1,3} \w{1,3}").all():  # no year is given, so any that fits will do
        words += " 2000" if words.str.fullmatch("(?:0?2|Feb) 29|29 (?:0?2|Feb)").any() else " 2001"
    if words.str.contains(r"[A-Za-z]{3}|\d{8}").all():
        forms = ["mixed"]  # the month has a name, or the date is like 20250131
    return [_seconds(words, form) for form in forms]


def _seconds(texts: pd.Series, form: str) -> np.ndarray:
    """The seconds since 1970, or NaN for a text that is not in this form."""
    stamps = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return (stamps - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy()
