"""Values that the user has said mean nothing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from weightdecay.tables.cells.numbers import read_number
from weightdecay.tables.read.block import Block, Text


def emptied(block: Block, missing: Mapping[str, tuple[str, ...]]) -> Block:
    """A value matches as it is written, and as a number however that is written."""
    numbers, texts, as_written = block.numbers, dict(block.texts), {}
    for name, words in missing.items():
        spellings = [read_number(word) for word in words]
        values = [each.with_comma if np.isnan(each.with_point) else each.with_point for each in spellings]
        if name in block.places:
            if (rows := np.isin(block.column(name), values)).any():
                numbers = numbers.copy(order="F") if numbers is block.numbers else numbers
                numbers[rows, block.places[name]] = np.nan
            continue
        text, lexicon = block.texts[name], block.texts[name].lexicon
        is_named = np.isin(lexicon.numbers.with_mark(block.decimals.get(name, ".")), values)
        is_named |= np.isin(np.array(lexicon.words, object), words)
        texts[name] = Text(lexicon, np.where(is_named[text.codes], len(lexicon.cells) - 1, text.codes))
        as_written[name] = text
    return replace(block, numbers=numbers, texts=texts, as_written=as_written)
