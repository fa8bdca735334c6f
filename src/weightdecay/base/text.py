"""Users' names and cells, made safe to show."""

import os
from typing import Any


def printable(text: Any, longest: int | None = None) -> str:
    """Control characters spelt out, so that a name can't drive a terminal or break a picture.

    A long one is cut in the middle, since a level stands at the end of its feature's name.
    """
    shown = str(text)
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() or c in "\u00a0\u3000" else ascii(c)[1:-1] for c in shown)
    if longest is None or len(shown) <= longest:
        return shown
    return f"{shown[: longest // 2 - 1]}…{shown[-(longest // 2) :]}"


def listing(items: list[str], most: int = 6) -> str:
    shown = ", ".join(printable(item, 60) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(value: float) -> str:
    """Four significant digits, without an exponent for everyday sizes."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def call_text(function: str, arguments: str, objects: dict[str, Any], **options: Any) -> str:
    """A call as Python. Plain values are spelt out, other objects go by their names, and None is left out."""
    given = {name: value for name, value in (objects | options).items() if value is not None}
    words = [f"{name}={value!r}" if _is_plain(value) else f"{name}={name}" for name, value in given.items()]
    return f"{function}({', '.join(filter(None, [arguments, *words]))})"


def changed_from(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The options that differ from their defaults, with paths as text."""

    def is_same(value: Any, default: Any) -> bool:
        return value is default or (isinstance(value, str | int | float) and value == default)

    changed = {name: value for name, value in given.items() if not is_same(value, defaults.get(name))}
    return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in changed.items()}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 50 and all(isinstance(item, str | int | float) for item in value)
    return isinstance(value, str | int | float)
