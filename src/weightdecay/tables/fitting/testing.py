"""Rows that are only scored."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.text import counted, figure
from weightdecay.data.copies import Fingerprints
from weightdecay.data.source import Chunk
from weightdecay.families.family import Family
from weightdecay.families.likelihood import Likelihood, offsets
from weightdecay.results.consumers import Sample
from weightdecay.results.scorecard import Grader, Scorecard
from weightdecay.results.tally import Tally
from weightdecay.tables.columns.encoder import Encoder, Surprises
from weightdecay.tables.fitting.prepare import Reader
from weightdecay.tables.fitting.units import Units
from weightdecay.tables.inference.matching import match
from weightdecay.tables.inference.schema import require_rows, total_of_usable
from weightdecay.tables.model.model import TableModel, by_column
from weightdecay.tables.read.block import Block
from weightdecay.tables.read.names import name_key
from weightdecay.tables.read.table import Table

_CLEAR = 2  # standard errors
_FAR_WORSE = 1.5  # times another error


@dataclass(frozen=True, eq=False)
class TestResult:
    card: Scorecard  # its two columns are the model's and the baseline's
    surprises: Surprises

    def __add__(self, other: TestResult) -> TestResult:
        return TestResult(self.card + other.card, self.surprises + other.surprises)

    @property
    def losses(self) -> Tally:
        return self.card.losses

    def notes(self, family: Family, held_out_loss: np.ndarray) -> list[str]:
        """If the test rows belie the held-out error, that matters more than anything else."""
        (loss, baseline), se = self.losses.mean[-1], self.losses.standard_error()
        paired_se = self.losses.gain_standard_error(over=-1, count=1)
        if se is None or paired_se is None:
            return []
        if loss - baseline > _CLEAR * paired_se[0] or family.error(loss) > _FAR_WORSE * family.error(baseline):
            skill = f" (test {family.skill_name} {figure(float(family.skill(loss, baseline)))})" if baseline else ""
            finding = f"The model fails on the test rows: it is worse than predicting {family.baseline_name}{skill}."
        elif family.error(np.maximum(loss - _CLEAR * se[-1, 0], 0)) > _FAR_WORSE * family.error(held_out_loss):
            errors = " against ".join(figure(float(family.error(each))) for each in (loss, held_out_loss))
            finding = f"The model does far worse on the test rows than on held-out ones ({family.error_name} {errors})."
        else:
            return []
        if self.surprises.far:
            finding += f" Values lie far outside the training range in {by_column(self.surprises.far)}."
        if self.surprises.unseen:
            finding += f" Levels are new in {by_column(self.surprises.unseen)}."
        return [f"{finding} Trust the test error for rows like those."]


class TestRows:
    """They are read before the long work, so that a wrong file fails early."""

    def __init__(self, data: Any, units: Units) -> None:
        prepared, trained = units.prepared, units.prepared.reader
        roles, options = prepared.roles, prepared.table.options
        shared = tuple((column, value) for column, value in options.missing if column is None)
        self._table = table = Table(data, roles.targets, replace(options, missing=shared))
        with table.advising():
            has_weight = roles.weight is not None and name_key(roles.weight) in map(name_key, table.names)
            wanted = [*roles.targets, *(name for name in roles.beside_targets if has_weight or name != roles.weight)]
            renamed = dict(zip(wanted, table.find(wanted), strict=True))
            table.set_missing((new, v) for old, new in renamed.items() for v in prepared.table.missing.get(old, ()))
            own = replace(
                roles,
                targets=tuple(renamed[name] for name in roles.targets),
                time=table.find([roles.time])[0] if roles.time in trained.features.names else None,
                weight=renamed.get(roles.weight or ""),
                exposure=renamed.get(roles.exposure or ""),
                numeric=frozenset(renamed[name] for name in roles.numeric & renamed.keys()),
                verbatim=frozenset(renamed[name] for name in roles.verbatim & renamed.keys()),
            )
            as_text = own.targets if roles.has_labels else ()
            matched = match(trained.features, table, prepared.table.marks.usual, own, as_text)
            require_rows(table, own, matched.survey, least=1)
            assert matched.survey is not None
            targets = Encoder([replace(column, name=renamed[column.name]) for column in trained.targets.columns])
            weight, exposure = (
                replace(column, name=name) if column and name else None
                for column, name in ((trained.weight, own.weight), (trained.exposure, own.exposure))
            )
            starts = np.cumsum([0, *matched.survey.block_rows])
            self._reader = Reader(own, matched.encoder, targets, weight, exposure, trained.family, starts)
            self._is_new = self._new_rows(units)

    def _new_rows(self, units: Units) -> np.ndarray:
        """Marks the rows that are not copies of training rows."""
        prints = Fingerprints.joined(self._total(self._checked_prints))
        is_repeat = np.isin(prints.rows, units.prints.rows) if units.are_known else np.zeros(len(prints.x), np.bool_)
        if not (is_repeat.any() and units.judge(Fingerprints.joined([units.prints, prints]))):
            return np.ones(len(is_repeat), np.bool_)
        if is_repeat.all():
            raise InputError(
                f"Every row of the test table ({self._table.name}) is a copy of a training row, so it would only show "
                "the training error. Give `test=` other rows, or use `copies='apart'`."
            )
        return ~is_repeat

    def _checked_prints(self, block: Block) -> list[Fingerprints]:
        is_new_class = np.isnan(self._reader.outcomes(block)[:, 0])
        block.refuse(is_new_class, self._reader.targets.names[0], "no training row has this class. Mend or drop it.")
        return [self._reader.fingerprints(block)]

    def _total(self, work: Any) -> Any:
        return total_of_usable(self._table, self._reader.roles, work)

    def score(self, model: TableModel, baseline: np.ndarray) -> TestResult:
        """`baseline` holds the intercepts of the model without features."""
        pairs = zip(model.encoder.columns, self._reader.features.columns, strict=True)
        encoder = Encoder([learnt.read_as(matched) for learnt, matched in pairs])
        result = self._total(partial(self._score_block, model, encoder, baseline))
        if result is None:
            raise InputError(f"Every row of {self._table.source} has weight 0, so there is nothing to test on.")
        return result

    def _score_block(
        self, model: TableModel, encoder: Encoder, baseline: np.ndarray, block: Block
    ) -> TestResult | None:
        reader, family = self._reader, model.family
        start, weights = reader.starts[block.index], reader.weights(block)
        counts = self._is_new[start : start + len(block)] & (True if weights is None else weights > 0)
        if not counts.any():
            return None
        block = block.take(counts)
        values, Y, weights = encoder.values(block), reader.outcomes(block), reader.weights(block)
        sums = model.sums(values)
        eta = np.stack([sums, np.broadcast_to(baseline, sums.shape)]).mT
        if isinstance(family, Likelihood):
            eta += offsets(Y)
        grader = Grader(family, int(reader.starts[-1]), np.ones(1), Sample(int(reader.starts[-1])))
        card = grader(Chunk(values, Y, weights, range(start, start + len(Y))), eta)
        return TestResult(card, encoder.surprises(block, values))

    def notices(self, result: TestResult) -> list[str]:
        lines = [f"Scored {counted(result.losses.count, 'test row')}, which had no part in any choice."]
        if n_copies := int((~self._is_new).sum()):
            lines.append(f"Did not score {counted(n_copies, 'test row')} that the training rows hold too (--copies).")
        return [*self._table.skipped_files, *lines]
