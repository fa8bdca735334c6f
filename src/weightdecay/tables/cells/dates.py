"""Dates as people type them, as days since 1970."""

import re

import numpy as np
import pandas as pd

from weightdecay.tables.cells.words import LONGEST_VALUE

DATE_ORDERS = ("dmy", "mdy", "ymd")
FIRST_YEAR = 1969  # of the century in which two-digit years lie, as POSIX has it
COMPACT_RANGE = 19000101, 20991231

_TIME = r"(?P<time>(?:[ T,]+\d.*)?)"
_COMPACT = re.compile(r"(?P<y>(?:19|20)\d\d)(?P<m>[01]\d)(?P<d>[0-3]\d)(?:[.,]0)?(?P<time>(?:[T ]\d\d.*)?)")
_YEAR_FIRST = re.compile(rf"(?P<y>\d{{4}})[-/.年](?P<m>\d\d?)(?:[-/.月](?P<d>\d\d?)日?|月)?{_TIME}")
_YEAR_LAST = re.compile(rf"(?P<a>\d\d?)(?P<mark>[-/.]) ?(?P<b>\d\d?)(?P=mark) ?(?P<y>\d{{4}}|\d\d){_TIME}")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_PERIOD = re.compile(  # 2010Q1, 01/2020, Jan-20
    rf"(?P<y>\d{{4}})[- ]?Q(?P<q>[1-4])|(?P<m>0?[1-9]|1[0-2])/(?P<y2>(?:19|20)\d\d)"
    rf"|(?P<name>{'|'.join(_MONTHS)})-(?P<y3>\d\d)",
    re.IGNORECASE,
)
_NAMED_MONTH = re.compile(
    rf"(?:[a-z]+day,? |[a-z]{{3}},? )?(?:\d\d?\w?\w?\.?[- /]?{_MONTH},?[- /]?(?P<y>\d\d(?:\d\d)?)"
    rf"|{_MONTH}[- ](?:\d\d?\w?\w?,?[- ])?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
_ANY_DATE = re.compile(
    "|".join(
        re.sub(r"\?P<\w+>", "?:", each.pattern).replace("(?P=mark)", "[-/.]")
        for each in (_COMPACT, _YEAR_FIRST, _YEAR_LAST, _PERIOD, _NAMED_MONTH)
    ),
    re.IGNORECASE,
)


def looks_like_date(text: str) -> bool:
    return len(text) <= LONGEST_VALUE and _ANY_DATE.fullmatch(text) is not None


def has_short_year(text: str) -> bool:
    return any(_year_first(text, order, FIRST_YEAR) != _year_first(text, order, 1000) for order in DATE_ORDERS)


def read_dates(texts: list[str], first_year: int = FIRST_YEAR) -> dict[str, np.ndarray]:
    """Days since 1970, or NaN, for each way to take 01/02/2024."""
    if any(map(_YEAR_LAST.fullmatch, texts)):
        return {order: _days(texts, order, first_year) for order in DATE_ORDERS}
    return dict.fromkeys(DATE_ORDERS, _days(texts, DATE_ORDERS[0], first_year))


def _days(texts: list[str], order: str, first_year: int) -> np.ndarray:
    spelt = pd.Series([_year_first(text, order, first_year) for text in texts], dtype=object)
    days = as_days(pd.to_datetime(spelt, format="ISO8601", errors="coerce", utc=True))
    rest = np.isnan(days) & spelt.notna().to_numpy()
    if rest.any():  # month names, and times with AM or PM
        offsets = spelt[rest].str.replace(r"(?:GMT|UTC)(?=[-+]\d)", "", regex=True)  # dateutil takes GMT+2 as -2
        days[rest] = as_days(pd.to_datetime(offsets, format="mixed", errors="coerce", utc=True))
    return days


def as_days(moments: pd.Series) -> np.ndarray:
    naive = moments.dt.tz_convert(None).to_numpy().astype("datetime64[us]")
    return (naive - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def as_date(days: float) -> str:
    return str(np.datetime64(int(np.floor(days)), "D"))


def _year_first(text: str, order: str, first_year: int) -> str | None:
    """A spelling that pandas can read in one way only."""

    def in_full(year: int) -> int:
        return year if year > 99 else first_year + (year - first_year) % 100

    if len(text) > LONGEST_VALUE:
        return None
    if parts := _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text):
        year, month, day = int(parts["y"]), int(parts["m"]), int(parts["d"] or 1)
    elif parts := _YEAR_LAST.fullmatch(text):
        if order == "ymd" and (len(parts["y"]) == 4 or len(parts["a"]) == 1):
            return None
        year, month, day = map(int, parts.group(*{"dmy": "yba", "mdy": "yab", "ymd": "aby"}[order]))
        year = in_full(year)
    elif parts := _PERIOD.fullmatch(text):
        month = 3 * int(parts["q"]) - 2 if parts["q"] else int(parts["m"] or _MONTHS.index(parts["name"].lower()) + 1)
        return f"{in_full(int(parts['y'] or parts['y2'] or parts['y3']))}-{month:02}-01"
    elif (parts := _NAMED_MONTH.fullmatch(text)) and parts["y"]:  # dateutil's century depends on today's date
        return f"{text[: parts.start('y')]}{in_full(int(parts['y']))}{parts['time']}"
    else:
        return text if parts else None
    return f"{year:04}-{month:02}-{day:02} {parts['time'].lstrip(' T,')}".rstrip() if 1 <= month <= 12 else None
