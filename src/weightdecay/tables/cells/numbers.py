"""Numbers as people type them: 1,234.50, $12, 7%, (3), −1, 01:23:45."""

import math
import re
from typing import NamedTuple

from weightdecay.tables.cells.words import CURRENCY, LONGEST_VALUE

PERCENT, DURATION, SHORT_DURATION = "%", "h:mm:ss", "h:mm"

_SIGNS = str.maketrans("０１２３４５６７８９．，－＋％", "0123456789.,-+%") | str.maketrans(
    {"−": "-", "–": "-", "’": "'", "\u00a0": " ", "\u202f": " ", "\u2009": " "}
)
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>{CURRENCY})? ?(?P<late>[-+(])?(?P<digits>[.,]?\d[\d.,' ]*?)"
    rf"(?P<exponent>[eE][-+]?\d+)?(?P<trailing>-)? ?(?P<percent>%)? ?(?P<after>{CURRENCY})?(?P<close>\))?"
)
_DURATION = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?|(?P<sign>-))?(?P<h>\d+):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[AaPp])[Mm])?|(?P<only_days>-?\d+) days?"
)
_ACCOUNTING_ZERO = re.compile(rf"{CURRENCY}\s*-|-\s*{CURRENCY}")
_INFINITY = re.compile(r"(?i)[-+]?inf(?:inity)?")
_MAY_BE_NUMBER = re.compile(r"[^\d]{0,7}\d|.{0,5}-|[-+]?[iI][nN][fF]")  # a quick no for most words
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(?:(?:[,' ]\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d*)?"),  # also as in India
    ",": re.compile(r"[1-9]\d{0,2}(?:[.' ]\d{3})+(?:,\d*)?"),
}
_BARE = {mark: re.compile(rf"\d*[{mark}]?\d*") for mark in ".,"}
_SAME_CURRENCY = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "￥": "¥", "元": "¥", "CNY": "¥", "RMB": "¥"}


class Spelling(NamedTuple):
    """A cell's value with each decimal mark, or NaN where it makes no sense with that mark."""

    with_point: float
    with_comma: float
    unit: str = ""


NO_NUMBER = Spelling(math.nan, math.nan)


def read_number(text: str) -> Spelling:
    """
    >>> read_number("2.500"), read_number("-1,5 %")
    (Spelling(with_point=2.5, with_comma=2500.0, unit=''), Spelling(with_point=nan, with_comma=-0.015, unit='%'))
    """
    if len(text) > LONGEST_VALUE or not _MAY_BE_NUMBER.match(text):
        return NO_NUMBER
    if text.isdecimal() or _INFINITY.fullmatch(text):
        return Spelling(float(text), float(text))
    if parts := _DRESSED.fullmatch(text if text.isascii() else text.translate(_SIGNS)):
        return _amount(parts)
    if parts := _DURATION.fullmatch(text):
        return _seconds(parts)
    return Spelling(0.0, 0.0) if _ACCOUNTING_ZERO.fullmatch(text) else NO_NUMBER


def _amount(parts: re.Match[str]) -> Spelling:
    if bool(parts["close"]) != (bool(parts["open"]) or parts["late"] == "("):
        return NO_NUMBER
    is_negative = "-" in (parts["sign"], parts["late"], parts["trailing"]) or parts["close"]
    divisor = (-1 if is_negative else 1) * (100 if parts["percent"] else 1)
    with_point, with_comma = (_value(parts["digits"], parts["exponent"] or "", mark) / divisor for mark in ".,")
    currency = parts["before"] or parts["after"] or ""
    return Spelling(with_point, with_comma, parts["percent"] or _SAME_CURRENCY.get(currency, currency))


def _value(digits: str, exponent: str, mark: str) -> float:
    if not (_BARE[mark].fullmatch(digits) or (not exponent and _GROUPED[mark].fullmatch(digits))):
        return math.nan
    ungrouped = digits.replace("," if mark == "." else ".", "").replace("'", "").replace(" ", "")
    return float(ungrouped.replace(",", ".") + exponent)


def _seconds(parts: re.Match[str]) -> Spelling:
    hours = int(parts["h"] or 0)
    if parts["half"]:
        hours = hours % 12 + 12 * (parts["half"] in "Pp")
    seconds = 86400 * int(parts["days"] or parts["only_days"] or 0) + 3600 * hours + 60 * int(parts["m"] or 0)
    value = (seconds + float((parts["s"] or "0").replace(",", "."))) * (-1 if parts["sign"] else 1)
    return Spelling(value, value, SHORT_DURATION if parts["m"] and not (parts["s"] or parts["half"]) else DURATION)
