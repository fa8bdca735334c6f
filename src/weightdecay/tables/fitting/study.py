"""All that `fit` and `train` share: the table before the sweep, and the result after it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightdecay.results.sweep import Sweep
from weightdecay.show.origin import Origin
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.number import Boolean
from weightdecay.tables.findings.review import findings
from weightdecay.tables.fitting.prepare import Prepared
from weightdecay.tables.fitting.result import TableFit
from weightdecay.tables.fitting.summary import summary, treatments
from weightdecay.tables.fitting.testing import TestRows
from weightdecay.tables.fitting.units import Units
from weightdecay.tables.model.model import TableModel
from weightdecay.tables.read.options import ReadOptions


@dataclass(frozen=True, eq=False)
class Study:
    prepared: Prepared
    units: Units
    test: TestRows | None

    @staticmethod
    def of(
        data: Any, columns: dict[str, Any], options: ReadOptions, copies: str | None, test: Any, **how: Any
    ) -> "Study":
        """`columns` maps each option that gives columns a part to their names, and `how` goes to `Table`."""
        prepared = Prepared.of(data, columns, options, test=test, **how)
        units = Units(prepared, copies)
        return Study(prepared, units, None if test is None else TestRows(test, units))

    def conclude(self, encoder: Encoder, sweep: Sweep, baseline: np.ndarray, call: str = "") -> TableFit:
        """`encoder` is the one that the sweep was fitted with, and `baseline` the intercepts without features."""
        prepared, chosen, family = self.prepared, sweep.model(), self.prepared.reader.family
        assert sweep.best_index is not None
        targets, decays = list(prepared.roles.targets), sweep.decays[sweep.best_index]
        coef, intercept = np.atleast_2d(chosen.coef), np.atleast_1d(chosen.intercept)
        decimal, exposure = prepared.table.marks.usual, prepared.roles.exposure
        model = TableModel(encoder, targets, coef, intercept, decays, family, decimal, exposure)

        lines, score = [*summary(prepared, encoder), *self.units.notices()], None
        notes = findings(prepared, model, sweep, self.units.has_copies) + list(sweep.method.notes)
        if self.test is not None:
            result = self.test.score(model, baseline)
            held_out = sweep.valid_loss_by_target[sweep.best_index, np.arange(len(targets))]
            lines += self.test.notices(result)
            notes, score = result.notes(family, held_out.mean()) + notes, result.card.scores()

        origin = Origin(
            name=prepared.table.name,
            n_rows=prepared.n_rows,
            summary=lines,
            treatments=treatments(prepared, encoder),
            level_rows=_level_rows(encoder),
            answers=frozenset(column.name for column in encoder.columns if isinstance(column, Boolean)),
            left_out=prepared.schema.left_out,
            command=call,
            test=score,
        )
        return TableFit(replace(sweep, method=replace(sweep.method, notes=tuple(notes), call=call)), model, origin)


def _level_rows(encoder: Encoder) -> dict[str, int]:
    return {
        feature: count
        for column in encoder.categories.values()
        for feature, count in zip(column.features, column.counts[column.first_encoded :], strict=True)
    }
