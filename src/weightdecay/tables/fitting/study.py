"""All that `fit` and `train` share: the table before the sweep, and the result after it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from weightdecay.base.threads import single_threaded_blas
from weightdecay.data.source import Chunk
from weightdecay.data.splits import Folds
from weightdecay.results.consumers import Sample
from weightdecay.show.origin import Origin
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.findings.review import findings
from weightdecay.tables.findings.room import rare_levels, room_for_terms
from weightdecay.tables.fitting.fitted import Fitted
from weightdecay.tables.fitting.prepare import Prepared
from weightdecay.tables.fitting.result import TableFit
from weightdecay.tables.fitting.spread import Errors, learn_intervals
from weightdecay.tables.fitting.summary import summary, treatments
from weightdecay.tables.fitting.testing import TestRows
from weightdecay.tables.fitting.units import Units
from weightdecay.tables.read.options import ReadOptions

_SAMPLE_ROWS, _FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS = 4096, 256, 2**23
_STRENGTHS = 101  # at which errors are kept, usually


@dataclass(frozen=True, eq=False)
class Study:
    prepared: Prepared
    units: Units
    test: TestRows | None

    @staticmethod
    def of(
        data: Any, columns: dict[str, Any], options: ReadOptions, copies: str | None, test: Any, **how: Any
    ) -> Study:
        """`columns` maps each option that gives columns a part to their names, and `how` goes to `Table`."""
        prepared = Prepared.of(data, columns, options, test=test, **how)
        units = Units(prepared, copies)
        return Study(prepared, units, None if test is None else TestRows(test, units))

    @cached_property
    def rows(self) -> Chunk:
        """The sample whose held-out errors are kept, for pictures and intervals."""
        n_columns, n_targets = len(self.prepared.schema.features.columns), len(self.prepared.roles.targets)
        size = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // (n_columns + _STRENGTHS * n_targets), _FEWEST_SAMPLE_ROWS))
        return self.units.sample(size)

    @property
    def sample(self) -> Sample:
        return Sample(self.prepared.n_rows, self.rows.numbers, len(self.prepared.roles.targets))

    def hint(self, fitted: Fitted, folds: Folds | None) -> list[str]:
        """`folds` are those that keep groups or times apart."""
        with np.errstate(all="ignore"), single_threaded_blas():  # its products are too small to share
            room = list(room_for_terms(fitted.lowest, self.rows, fitted.slopes.max(axis=0), folds))
        return [*rare_levels(fitted.lowest.encoder), *room]

    def conclude(self, fitted: Fitted, call: str = "", errors: Errors | None = None) -> TableFit:
        """`errors` take the place of those in the sweep's sample."""
        prepared, sweep, encoder, family = self.prepared, fitted.sweep, fitted.model.encoder, fitted.model.family
        assert sweep.best_index is not None
        targets, baseline = prepared.roles.targets, fitted.baseline
        never_negative = [bool(each.range and each.range[0] >= 0) for each in prepared.schema.targets.amounts.values()]
        errors = errors or Errors.of(sweep, self.rows)
        intervals = learn_intervals(errors, fitted.model, fitted.slopes.max(axis=0), never_negative) if errors else None
        model = replace(fitted.model, intervals=intervals)
        lines, score = [*summary(prepared, encoder), *self.units.notices()], None
        notes, has_leak = findings(prepared, fitted.lowest, fitted.slopes, self.units.has_copies)
        notes += [*sweep.method.notes, *([] if has_leak else fitted.hint)]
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
            answers=_answers(encoder, self.rows.X),
            left_out=prepared.schema.left_out,
            command=call,
            test=score,
            targets=targets,
            ladder=fitted.ladder,
            effects=fitted.effects,
        )
        return TableFit(replace(sweep, method=replace(sweep.method, notes=tuple(notes), call=call)), model, origin)


def _answers(encoder: Encoder, values: np.ndarray) -> frozenset[str]:
    """Columns of true and false, or of 1 and 0."""
    return frozenset(
        column.name
        for place, column in encoder.amounts.items()
        if column.range == (0, 1) and not (values[:, place] % 1 > 0).any()
    )


def _level_rows(encoder: Encoder) -> dict[str, int]:
    return {
        feature: count
        for column in encoder.categories.values()
        for feature, count in zip(column.features, column.counts[column.first_encoded :], strict=True)
    }
