"""A model for tables, and its predictions."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from weightdecay.base.checks import finite_number
from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, whole_file
from weightdecay.base.text import counted, listing
from weightdecay.data.arrays import LARGEST_VALUE
from weightdecay.families.family import Family
from weightdecay.families.gaussian import LogGaussian
from weightdecay.families.logistic import Logistic
from weightdecay.families.tweedie import Poisson, Tweedie
from weightdecay.tables.columns.encoder import Encoder, Surprises
from weightdecay.tables.columns.number import Number
from weightdecay.tables.columns.term import SavedTerm, Term, sum_of
from weightdecay.tables.inference.matching import match
from weightdecay.tables.inference.roles import Roles
from weightdecay.tables.model.file import Content, Head, read_content
from weightdecay.tables.model.intervals import Intervals
from weightdecay.tables.read.block import Block
from weightdecay.tables.read.formats.files import is_path
from weightdecay.tables.read.options import ReadOptions
from weightdecay.tables.read.table import Table


@dataclass(frozen=True, eq=False)
class TableModel:
    encoder: Encoder
    targets: list[str]
    coef: np.ndarray  # (outputs, features), in the table's units: one for each target, or for each of 3+ classes
    intercept: np.ndarray  # (outputs,)
    decay: np.ndarray  # (targets,)
    family: Family
    decimal: Any = "."  # the training table's mark
    exposure: str | None = None  # the column that predictions are proportional to
    terms: Sequence[Term] = ()  # added to the straight lines and levels of `coef`
    intervals: list[Intervals] | None = None  # for each target

    @property
    def features(self) -> list[str]:
        return self.encoder.features

    @property
    def classes(self) -> np.ndarray | None:
        return self.family.classes if isinstance(self.family, Logistic) else None

    @property
    def prediction_names(self) -> list[str]:
        """Of the numbers that it predicts: the targets, or the probability of each class."""
        return self.family.names(self.targets[0]) if isinstance(self.family, Logistic) else self.targets

    def predict(self, data: Any, interval: float | None = None, **read_options: Any) -> pd.DataFrame:
        """A column for each target and a row for each row of `data`, a table in memory or a path.

        For classes, the likeliest label is followed by a column `target=label` with each one's probability.
        `interval=0.9` adds "target low" and "target high", between which about 90% of new rows will lie.
        Columns are matched by name. Empty cells and unseen levels get the training average. They are counted in a
        warning, and so are values far outside the training range. `read_options` are those of `fit_table`.
        """
        predictions = Predictions(self, data, ReadOptions.of(read_options), interval=interval)
        values = np.concatenate([np.empty((0, len(predictions.names))), *(found for _, found in predictions)])
        for notice in predictions.notices():
            warnings.warn(notice, stacklevel=2)
        index = data.index if isinstance(data, pd.DataFrame) else None
        frame = pd.DataFrame(values, columns=predictions.names, index=index)
        if self.classes is not None:
            frame.insert(0, self.targets[0], self.classes[values.argmax(axis=1)])
        return frame

    def sums(self, values: np.ndarray) -> np.ndarray:
        """η without the exposure, (rows, outputs)."""
        return self.encoder.times(values, self.coef) + self.intercept + sum_of(self.terms, self.encoder, values)

    def to_json(self) -> bytes:
        head = Head(
            family=self.family.name,
            targets=self.targets,
            decay=self.decay.tolist(),
            intercept=self.intercept.tolist(),
            decimal=self.decimal,
            classes=None if self.classes is None else self.classes.tolist(),
            power=self.family.power if isinstance(self.family, Tweedie) else None,
            exposure=self.exposure,
            log_link=True if isinstance(self.family, LogGaussian) else None,
            terms=[SavedTerm.of(term) for term in self.terms] or None,
            intervals=self.intervals,
        )
        coef = [self.coef[:, start:stop].tolist() for start, stop in pairwise(self.encoder.starts.tolist())]
        return Content(head, list(self.encoder.columns), coef).to_json()

    def save(self, path: PathLike) -> None:
        with whole_file(path) as stream:
            stream.write(self.to_json())


def load_model(path: PathLike) -> TableModel:
    """Open a `model.json`, or the folder that holds one."""
    content = read_content(path)
    head = content.head
    coef = [[value for rows in content.coef for value in rows[output]] for output in range(len(head.intercept))]
    numbers = np.array(coef), np.array(head.intercept), np.array(head.decay)
    terms, family = [saved.term() for saved in head.terms or ()], head.loaded_family()
    return TableModel(
        Encoder(content.columns), head.targets, *numbers, family, head.decimal, head.exposure, terms, head.intervals
    )


class Predictions:
    """A table's blocks, each with its predictions. `keep` names columns that are wanted as they were written."""

    def __init__(
        self,
        model: TableModel,
        data: Any,
        options: ReadOptions,
        keep: Sequence[str] = (),
        interval: float | None = None,
        **how: Any,
    ) -> None:
        self.names, self._level = model.prediction_names, None if interval is None else _level(model, interval)
        if interval is not None:
            self.names = [name + end for name in model.targets for end in ("", " low", " high")]
        # A table in memory gets a prediction for each of its rows, so that the two line up.
        self._table = Table(
            data, model.encoder.names, options if is_path(data) else replace(options, all_rows=True), **how
        )
        with self._table.advising():
            self.kept = self._table.find(keep)
            try:
                exposure = self._table.find([model.exposure])[0] if model.exposure else None
            except InputError as error:
                raise InputError(f"{error} For the rate per unit of exposure, add that column with 1s.") from error
            self._matched = match(model.encoder, self._table, model.decimal, Roles(exposure=exposure), self.kept)
        self._exposure = None if exposure is None else Number(name=exposure)
        self._model, self._surprises = model, Surprises()

    def __iter__(self) -> Iterator[tuple[Block, np.ndarray]]:
        encoder = self._matched.encoder
        with self._table.advising():
            for block in self._table.blocks():
                values = encoder.values(block)
                self._surprises += encoder.surprises(block, values)
                predictions = self._model.family.predict(self._model.sums(values)) * self._exposures(block)
                yield block, predictions if self._level is None else self._with_bounds(predictions, values, self._level)

    def _with_bounds(self, predictions: np.ndarray, values: np.ndarray, level: float) -> np.ndarray:
        model, columns = self._model, []
        for own, intervals in zip(predictions.T, model.intervals or (), strict=True):
            bounds = intervals.around(own, model.encoder, values, level)
            if isinstance(model.family, Poisson):  # no count lies between 0 and 1
                bounds[bounds[:, 0] < 1, 0] = 0
            columns += [own, bounds]
        return np.column_stack(columns)

    def _exposures(self, block: Block) -> np.ndarray | float:
        if self._exposure is None:
            return 1.0
        exposure = self._exposure.read(block)
        is_usable = (exposure >= 0) & (exposure < LARGEST_VALUE)
        block.refuse(~is_usable, self._exposure.name, "an exposure must be a number, 0 or more.")
        return exposure[:, None]

    def notices(self) -> list[str]:
        survey, found = self._matched.survey, self._surprises
        lines = [
            f"{counted(counts.total(), noun)} {outcome}: {by_column(counts)}."
            for counts, noun, outcome in (
                (found.missing, "missing cell", "filled with the training mean"),
                (found.unseen, "unseen level", "predicted as the average level"),
                (found.far, "value", "far outside the training range, where the model can only extrapolate"),
            )
            if counts
        ]
        if skipped := self._table.n_extra_rows + (survey.blank_rows if survey else 0):
            lines.append(
                f"Skipped {counted(skipped, 'row')} that held only blanks, units, totals or notes (--all-rows)."
            )
        return [*self._table.skipped_files, *lines]


def _level(model: TableModel, interval: Any) -> float:
    level = finite_number("`interval=`", interval)
    if not 0 < level < 1:
        raise InputError(f"`interval=` is the share of rows to cover, between 0 and 1, such as 0.9. It is {level:g}.")
    if model.classes is not None:
        raise InputError("A model of classes has no `interval=`. Its probabilities say how sure it is.")
    if model.intervals is None:
        raise InputError("This model was saved without held-out errors, so it can't give an `interval=`. Refit it.")
    for each in model.intervals:
        each.require_level(level)
    return level


def by_column(counts: Counter[str]) -> str:
    return listing(
        [f"{name} ({count:,})" for name, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))]
    )
