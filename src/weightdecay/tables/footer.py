"""Rows at the end of a file that are not data: notes, and a row of totals."""

import re

import numpy as np

from weightdecay.tables import cells
from weightdecay.tables.block import Block

_NOTE = re.compile(r"(?i)[#*`(©]|(?:notes?|source|generated|exported|end of)\b|注|备注|数据来源|来源")
TOTAL = re.compile(r"(?i)(?:grand )?(?:totals?|sum|summe|gesamt|mean|average|合计|总计|平均):?")
_LONGEST = 20  # rows


def footer_rows(block: Block) -> int:
    """How many of a file's last rows to skip."""
    if len(block.number_names) + len(block.texts) < 2:
        return 0
    end = len(block)
    for row in reversed(range(max(end - _LONGEST, 1), end)):
        words = _words(block, row)
        if len(words) != 1 or not np.isnan(block.numbers[row]).all():
            break
        after_gap = block.rows[row] > block.rows[row - 1] + 1
        if _NOTE.match(words[0]) or (after_gap and " " in words[0]):
            end = row
    is_total = end > 2 and any(map(TOTAL.fullmatch, _words(block, end - 1))) and _adds_up(block, end - 1)
    return len(block) - end + is_total


def _words(block: Block, row: int) -> list[str]:
    return [word for text in block.texts.values() if (word := text.cells[text.codes[row]].strip())]


def _adds_up(block: Block, row: int) -> bool:
    """Whether some cell of the row is the sum or the mean of those above it, to the digits that a sheet shows."""
    read = cells.NumberReader(block.decimal)
    typed = [np.array([read(word) for word in text.values])[text.codes] for text in block.texts.values()]
    numbers = np.column_stack([block.numbers, *typed])
    above, last = numbers[:row], numbers[row]
    with np.errstate(all="ignore"):
        total, varied = np.nansum(above, axis=0), np.fmin.reduce(above) < np.fmax.reduce(above)
        mean = total / (~np.isnan(above)).sum(axis=0)
        return bool((varied & (np.isclose(last, total, rtol=1e-3) | np.isclose(last, mean, rtol=1e-3))).any())
