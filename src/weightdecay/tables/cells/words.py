"""Words for nothing, for true and false, for units, and for levels."""

import re
import unicodedata

_MISSING_WORDS = "na n/a n.a. n.a nan null none nil missing unknown nd n.d. <na> nat #n/a #na #null! #value! #div/0!"
MISSING = frozenset(["", "?", "??", "-", "--", "---", "–", "—", ".", "\\n", "#ref!", "#num!", *_MISSING_WORDS.split()])
MISSING_SPELLINGS = sorted({form for word in MISSING for form in (word, word.upper(), word.title())} | {"NaN"})
# Among levels, these may name something: North America, North Dakota, no garage, a minus.
_MAY_BE_LEVELS = frozenset(["na", "nd", "nat", "none", "nil", "-", "--", "---", "–", "—", "."])
TRUTH = dict.fromkeys(["true", "t", "yes", "y"], 1.0) | dict.fromkeys(["false", "f", "no", "n"], 0.0)
CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥￥₹元]|USD|EUR|GBP|CHF|CNY|RMB|JPY)"
LONGEST_VALUE = 64  # characters

_UNIT_WORDS = (
    "[kmµμn]?[gms]|cm|[mdµμ]?[lL]|[mµμ]?mol|[kM]?(?:Wh?|Pa|Hz)|m?[VA]|K|°[CF]?|[%‰]|mmHg|bpm|ppm|rpm|mpg|mph|hp|bar|ha|ft"
    "|in|lbs?|oz|sq ?ft|sqm|(?:sec|min|h|hr|hour|day|week|month|year|yr|unit|count)s?|米|平方米|万元|岁|年|天|个"
)
_UNIT = rf"(?:{_UNIT_WORDS}|{CURRENCY})(?:\^?[23]|[²³])?"
_UNITS = re.compile(rf"{_UNIT}(?: ?[/·] ?{_UNIT})*")
_MIDNIGHT = " 00:00:00"
_WHOLE_NUMBER = re.compile(r"[-+]?\d+(?:[.,]0)?")


def is_missing(text: str) -> bool:
    """Whether it stands for nothing among numbers or dates."""
    return text.lower() in MISSING


def is_surely_missing(text: str) -> bool:
    """Whether it stands for nothing even among levels."""
    return is_missing(text) and text.lower() not in _MAY_BE_LEVELS


def says_unknown(text: str) -> bool:
    """Whether someone wrote that they don't know, as against leaving a cell empty."""
    return text.lower() in ("unknown", "missing", "?", "??")


def is_label(text: str) -> bool:
    """Whether it names a class in a target. NA does not: that is how R writes a gap."""
    return not is_surely_missing(text) and text.lower() not in ("na", "nat")


def is_filler(text: str) -> bool:
    """Empty, but for the separators that a spreadsheet has left behind."""
    return not text.strip(",; \t")


def is_unit(text: str) -> bool:
    """A common unit such as kg, $ or mg/dL, bare or in brackets."""
    word = text.strip("()[]（）")
    return len(text) <= LONGEST_VALUE and (_UNITS.fullmatch(word) is not None or word in ("", "-"))


def is_digits(text: str) -> bool:
    """pandas writes whole numbers with .0 in a column that has a gap."""
    return text.removesuffix(".0").removesuffix(",0").isdecimal()


def is_code(text: str) -> bool:
    """Digits with a leading zero, such as 020, label things and don't measure them."""
    return len(text) > 1 and text[0] == "0" and text.isdecimal()


def level_key(text: str) -> str:
    """Spellings of one level share a key: 020 and 20.0, North and NORTH. Aa and AA stay apart, as short codes must."""
    if _WHOLE_NUMBER.fullmatch(text):
        return re.sub(r"^\+?0*(?=\d)|[.,]0$", "", text)
    words = " ".join(unicodedata.normalize("NFC", text).split()).removesuffix(_MIDNIGHT)
    return words.casefold() if len(words) > 2 or words.lower() == "no" else words
