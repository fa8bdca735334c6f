"""What the text in a cell means: nothing, a number, a truth value, a date or a level."""

import math
import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

_MISSING_WORDS = "na n/a n.a. n.a nan null none nil missing unknown nd n.d. <na> nat #n/a #na #null! #value! #div/0!"
MISSING = frozenset(["", "?", "??", "-", "--", "---", "–", "—", ".", "\\n", "#ref!", "#num!", *_MISSING_WORDS.split()])
MISSING_SPELLINGS = sorted({form for word in MISSING for form in (word, word.upper(), word.title())} | {"NaN"})
TRUTH = dict.fromkeys(["true", "t", "yes", "y"], 1.0) | dict.fromkeys(["false", "f", "no", "n"], 0.0)
DATE_ORDERS = ("dmy", "mdy", "ymd")

_SIGNS = str.maketrans("０１２３４５６７８９．，－＋％", "0123456789.,-+%") | str.maketrans(
    {"−": "-", "–": "-", "’": "'", "\u00a0": " ", "\u202f": " ", "\u2009": " "}
)
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥￥₹元]|USD|EUR|GBP|CHF|CNY|RMB|JPY)"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?{_CURRENCY}? ?(?P<late>[-+(])?(?P<digits>[.,]?\d[\d.,' ]*?)"
    rf"(?P<exponent>[eE][-+]?\d+)?(?P<trailing>-)? ?(?P<percent>%)? ?{_CURRENCY}?(?P<close>\))?"
)
_ACCOUNTING_ZERO = re.compile(rf"{_CURRENCY}\s*-|-\s*{_CURRENCY}")
_GROUPED = {
    mark: re.compile(rf"[1-9]\d{{0,2}}(?:(?:[{other}' ]\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_BARE = {mark: re.compile(rf"\d*[{mark}]?\d*") for mark in ".,"}
CODE = re.compile(r"0\d+")

_TIME = r"(?P<time>(?:[ T,]+\d.*)?)"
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
    rf"(?:[a-z]+day,? |[a-z]{{3}},? )?(?:\d\d?\w?\w?\.?[- /]{_MONTH},?[- /](?P<y>\d\d(?:\d\d)?)"
    rf"|{_MONTH}[- ](?:\d\d?\w?\w?,?[- ])?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
_UNIT_WORDS = (
    "[kmµμn]?[gms]|cm|[mdµμ]?[lL]|[mµμ]?mol|[kM]?(?:Wh?|Pa|Hz)|m?[VA]|K|°[CF]?|[%‰]|mmHg|bpm|ppm|rpm|mpg|mph|hp|bar|ha|ft"
    "|in|lbs?|oz|sq ?ft|sqm|(?:sec|min|h|hr|hour|day|week|month|year|yr|unit|count)s?|米|平方米|万元|岁|年|天|个"
)
_UNIT = rf"(?:{_UNIT_WORDS}|{_CURRENCY})(?:\^?[23]|[²³])?"
_UNITS = re.compile(rf"{_UNIT}(?: ?[/·] ?{_UNIT})*")
_LONGEST_VALUE = 64  # characters


def is_missing(text: str) -> bool:
    return text.lower() in MISSING


def is_unit(text: str) -> bool:
    """A common unit such as kg, $ or mg/dL, bare or in brackets."""
    word = text.strip("()[]（）")
    return len(text) <= _LONGEST_VALUE and (_UNITS.fullmatch(word) is not None or word in ("", "-"))


@dataclass
class NumberReader:
    """Reads numbers as people type them: 1,234.50, $12, 7%, (3), −1. It notes the marks that it had to interpret."""

    decimal: str
    other_decimal: str | None = None  # a cell that makes sense only with the other decimal mark
    grouped: str | None = None  # a cell that would be another number with the other mark

    def __call__(self, text: str) -> float:
        """NaN if the text is no number."""
        if len(text) > _LONGEST_VALUE:
            return math.nan
        if "_" not in text and (self.decimal == "." or "." not in text):
            try:
                return float(text)
            except ValueError:
                pass
        if _ACCOUNTING_ZERO.fullmatch(text):
            return 0.0
        parts = _DRESSED.fullmatch(text.translate(_SIGNS))
        if parts is None or bool(parts["close"]) != (bool(parts["open"]) or parts["late"] == "("):
            return math.nan
        other = "," if self.decimal == "." else "."
        mine, theirs = plain_digits(parts["digits"], self.decimal), plain_digits(parts["digits"], other)
        if mine is None and theirs is None:
            return math.nan
        if mine is None:
            self.other_decimal = text
        elif theirs not in (None, mine) and other in parts["digits"]:
            self.grouped = text
        value = float(f"{mine or theirs}{parts['exponent'] or ''}") / (100 if parts["percent"] else 1)
        return -value if "-" in (parts["sign"], parts["late"], parts["trailing"]) or parts["close"] else value


def plain_digits(digits: str, decimal: str) -> str | None:
    """The digits as Python spells them, if they are a number with this decimal mark."""
    if not (_BARE[decimal].fullmatch(digits) or _GROUPED[decimal].fullmatch(digits)):
        return None
    return "".join("." if c == decimal else c for c in digits if c.isdigit() or c == decimal)


def bare_digits(text: str) -> str | None:
    """A number's digits and marks, without its sign, currency or exponent."""
    parts = _DRESSED.fullmatch(text.translate(_SIGNS)) if len(text) <= _LONGEST_VALUE else None
    return parts["digits"] if parts else None


def looks_like_date(text: str) -> bool:
    return len(text) <= _LONGEST_VALUE and any(
        p.fullmatch(text) for p in (_YEAR_FIRST, _YEAR_LAST, _PERIOD, _NAMED_MONTH)
    )


def read_dates(texts: list[str], order: str) -> np.ndarray:
    """Days since 1970, or NaN. `order` says how to take 01/02/2024."""
    spelt = pd.Series([_year_first(text, order) for text in texts], dtype=object)
    days = as_days(pd.to_datetime(spelt, format="ISO8601", errors="coerce", utc=True))
    rest = np.isnan(days) & spelt.notna().to_numpy()
    if rest.any():  # month names, and times with AM or PM
        offsets = spelt[rest].str.replace(r"(?:GMT|UTC)(?=[-+]\d)", "", regex=True)  # dateutil takes GMT+2 as -2
        days[rest] = as_days(pd.to_datetime(offsets, format="mixed", errors="coerce", utc=True))
    return days


def as_days(moments: pd.Series) -> np.ndarray:
    return (moments.dt.tz_convert(None).to_numpy().astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(
        1, "D"
    )


def _full_year(year: int) -> int:
    """Two digits follow the POSIX rule."""
    return year + (0 if year > 99 else 1900 if year >= 69 else 2000)


def _year_first(text: str, order: str) -> str | None:
    if len(text) > _LONGEST_VALUE:
        return None
    if parts := _YEAR_FIRST.fullmatch(text):
        year, month, day = int(parts["y"]), int(parts["m"]), int(parts["d"] or 1)
    elif parts := _YEAR_LAST.fullmatch(text):
        if order == "ymd" and (len(parts["y"]) == 4 or len(parts["a"]) == 1):
            return None
        year, month, day = map(int, parts.group(*{"dmy": "yba", "mdy": "yab", "ymd": "aby"}[order]))
        year = _full_year(year)
    elif parts := _PERIOD.fullmatch(text):
        month = 3 * int(parts["q"]) - 2 if parts["q"] else int(parts["m"] or _MONTHS.index(parts["name"].lower()) + 1)
        year = _full_year(int(parts["y"] or parts["y2"] or parts["y3"]))
        return f"{year}-{month:02}-01"
    elif (parts := _NAMED_MONTH.fullmatch(text)) and parts["y"]:  # dateutil's century depends on today's date
        return f"{text[: parts.start('y')]}{_full_year(int(parts['y']))}{parts['time']}"
    else:
        return text if parts else None
    return f"{year:04}-{month:02}-{day:02} {parts['time'].lstrip(' T,')}".rstrip() if 1 <= month <= 12 else None


def level_key(text: str) -> str:
    """Spellings of one level share a key: 020 and 20.0, North and NORTH. Aa and AA stay apart, as short codes must."""
    if re.fullmatch(r"[-+]?\d+(?:[.,]0)?", text):
        return re.sub(r"^\+?0*(?=\d)|[.,]0$", "", text)
    words = " ".join(unicodedata.normalize("NFC", text).split())
    return words.casefold() if len(words) > 2 or words.lower() == "no" else words
