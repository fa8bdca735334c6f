"""Rows at the end of a file that are not data: notes, and a row of totals."""

import re
from itertools import pairwise

import numpy as np

from weightdecay.tables import cells
from weightdecay.tables.block import Block

_NOTE = re.compile(r"(?i)[#*] |[`©]|(?:notes?|source|generated|exported|end of)\b|注|备注|数据来源|来源")
TOTAL = re.compile(
    r"(?i)(?:grand |sub-? ?)?(?:totals?|sum|summe|gesamt|mean|average|[合总小] ?计|平均值?):?(?: ?\(.*\))?"
)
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
    labelled = end
    while labelled > 3 and any(map(TOTAL.fullmatch, _words(block, labelled - 1))):
        labelled -= 1
    if labelled < end and _summed_columns(block, labelled, with_mean=True):
        end = labelled
    elif end > 5 and len(_words(block, end - 1)) <= 1 and _summed_columns(block, end - 1, with_mean=False) > 1:
        end -= 1
    return len(block) - end


def require_no_totals(block: Block, target: np.ndarray) -> None:
    """Refuse a subtotal, or a total that is not at the end of a file: it would outweigh every real row."""
    for name, text in block.texts.items():
        labels = [code for code, cell in enumerate(text.cells) if len(cell) < 30 and TOTAL.fullmatch(cell.strip())]
        rows = np.flatnonzero(np.isin(text.codes, labels)).tolist() if labels else []
        for previous, row in pairwise([-1, *rows[:_LONGEST]]):
            for others in (target[previous + 1 : row], np.delete(target, row)):
                if np.count_nonzero(others) > 2 and np.isclose(np.nansum(others), target[row], rtol=1e-6, atol=0):
                    raise block.error(row, name, "this row is a total of other rows. Remove it.")


def _words(block: Block, row: int) -> list[str]:
    return [word for text in block.texts.values() if (word := text.cells[text.codes[row]].strip())]


def _summed_columns(block: Block, row: int, with_mean: bool) -> int:
    """In how many columns the row holds the sum of those above, or with a label to say so, their rounded mean."""
    read = cells.NumberReader(block.decimal)
    typed = [text for text in block.texts.values() if not np.isnan(read(text.cells[text.codes[row]].strip()))]
    numbers = np.column_stack(
        [block.numbers, *(np.array([read(w) for w in text.values])[text.codes] for text in typed)]
    )
    above, last = numbers[:row], numbers[row]
    with np.errstate(all="ignore"):
        total, many = np.nansum(above, axis=0), (np.abs(above) > 0).sum(axis=0) > 2
        if not with_mean:  # in centred or very wide data, chance matches are common
            matches = many & (last > np.fmax.reduce(above)) & np.isclose(last, total, rtol=1e-9, atol=0)
            return int(matches.sum()) if matches.sum() >= np.isfinite(last).sum() / 2 else 0
        mean = total / (~np.isnan(above)).sum(axis=0)
        return int((many & (np.isclose(last, total, rtol=1e-3) | np.isclose(last, mean, rtol=1e-3))).sum())
