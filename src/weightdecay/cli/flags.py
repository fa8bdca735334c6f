"""The library names its options as Python does. Here they become flags."""

import re
from ast import literal_eval

_OPTION = re.compile(r"`(?P<name>[a-z_]+)=(?P<value>[^`]*)`")


def with_flags(message: str) -> str:
    """
    >>> with_flags("Use `sheet=`, `all_rows=True` or `header_row=[1, 2]`.")
    'Use --sheet, --all-rows or --header-row 1 --header-row 2.'
    """
    return _OPTION.sub(_as_flag, message)


def _as_flag(option: re.Match[str]) -> str:
    flag = "--" + option["name"].replace("_", "-")
    if option["value"] in ("", "True"):
        return flag
    try:
        value = literal_eval(option["value"])
    except ValueError, SyntaxError:  # the user's own text
        return option[0]
    return " ".join(f"{flag} {each}" for each in (value if isinstance(value, list) else [value]))
