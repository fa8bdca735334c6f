"""One column of a block as numbers or dates, strictly: a cell that is neither that nor empty is an error."""

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.data.arrays import LARGEST_VALUE
from weightdecay.tables import cells
from weightdecay.tables.block import Block, Text


def require_finite_cells(block: Block, numbers: np.ndarray, names: list[str] | tuple[str, ...]) -> None:
    """Empty cells pass."""
    if numbers.size and max(np.fmax.reduce(numbers, axis=None), -np.fmin.reduce(numbers, axis=None)) >= LARGEST_VALUE:
        row, column = np.argwhere(np.abs(numbers) >= LARGEST_VALUE)[0]
        raise block.error(
            row, names[column], f"{numbers[row, column]:g} is not a usable number. Mend or empty the cell."
        )


def _checked(block: Block, name: str, text: Text, values: np.ndarray, complaint: str) -> np.ndarray:
    words, column = text.values, values[text.codes]
    unread = [code for code in np.flatnonzero(np.isnan(values)).tolist() if not cells.is_missing(words[code])]
    for position in np.flatnonzero(np.isin(text.codes, unread))[:1]:
        raise block.error(position, name, f"{words[text.codes[position]][:60]!r} {complaint}")
    return column


def read_numbers(block: Block, name: str, lenient: bool = False, truth: bool = False) -> np.ndarray:
    """NaN where empty, and with `lenient` where unreadable. With `truth`, true and false may stand for 1 and 0."""
    if name not in block.texts:
        column = block.numbers[:, block.number_names.index(name)]
    else:
        text, read = block.texts[name], cells.NumberReader(block.decimal)
        values = np.array([read(word) for word in text.values])
        if truth and np.isin(values[~np.isnan(values)], (0, 1)).all():
            values = np.array(
                [cells.TRUTH.get(word.lower(), value) for word, value in zip(text.values, values, strict=True)]
            )
        require_one_decimal_mark(block.source, name, read)
        column = values[text.codes] if lenient else _checked(block, name, text, values, "is not a number.")
    require_finite_cells(block, column[:, None], [name])
    return column


def require_one_decimal_mark(source: str, name: str, read: cells.NumberReader) -> None:
    if read.grouped and read.other_decimal:
        raise InputError(
            f"{source}, column {name!r}: {read.other_decimal!r} has a decimal mark, so {read.grouped!r} may have one "
            "too, or a thousands separator. Say which mark is the decimal one: --decimal , or --decimal ."
        )


def read_days(block: Block, name: str, order: str | None) -> np.ndarray:
    """Days since 1970. Without an `order`, the cells must settle it themselves."""
    if name not in block.texts:
        column = read_numbers(block, name)
        if name not in block.date_names and not np.isnan(column).all():
            position = np.isnan(column).argmin()
            raise block.error(position, name, f"{column[position]:g} is not a date.")
        return column
    text = block.texts[name]
    readings = [cells.read_dates(text.values, each) for each in ([order] if order else cells.DATE_ORDERS)]
    days = min(readings, key=lambda each: np.isnan(each).sum())
    for other in (each for each in readings if np.isnan(each).sum() == np.isnan(days).sum()):
        for code in np.flatnonzero(np.abs(days - other) > 0)[:1]:
            raise ambiguous_date(block.source, name, text.values[code])
    return _checked(
        block,
        name,
        text,
        days,
        "is not a date" + (f" in the order {order}; see --date-order." if order else "."),
    )


def ambiguous_date(source: str, name: str, example: str) -> InputError:
    return InputError(
        f"{source}, column {name!r}: {example!r} may have the day, the month or the year first. "
        "Say which with --date-order dmy, mdy or ymd."
    )
