"""Rows that are only scored."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.text import counted, figure
from weightdecay.data.copies import Fingerprints
from weightdecay.families.family import Family
from weightdecay.results.tally import Tally, tally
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
    losses: Tally  # its two columns are the model's and the training mean's
    surprises: Surprises

    def __add__(self, other: "TestResult") -> "TestResult":
        return TestResult(self.losses + other.losses, self.surprises + other.surprises)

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
            names = table.find([*roles.targets, *([roles.weight] if has_weight else [])])
            renamed = dict(zip([*roles.targets, str(roles.weight)], names, strict=False))
            table.set_missing((new, v) for old, new in renamed.items() for v in prepared.table.missing.get(old, ()))
            own = replace(
                roles,
                targets=tuple(names[: len(roles.targets)]),
                time=table.find([roles.time])[0] if roles.time in trained.features.names else None,
                weight=names[-1] if has_weight else None,
                numeric=frozenset(renamed[name] for name in roles.numeric & renamed.keys()),
            )
            matched = match(trained.features, table, prepared.table.marks.usual, own)
            require_rows(table, own, matched.survey, least=1)
            assert matched.survey is not None
            targets = Encoder([replace(column, name=renamed[column.name]) for column in trained.targets.columns])
            weight = replace(trained.weight, name=names[-1]) if trained.weight and has_weight else None
            self._reader = Reader(own, matched.encoder, targets, weight, np.cumsum([0, *matched.survey.block_rows]))
            self._is_new = self._new_rows(units)

    def _new_rows(self, units: Units) -> np.ndarray:
        """Marks the rows that are not copies of training rows."""
        prints = Fingerprints.joined(self._total(lambda block: [self._reader.fingerprints(block)]))
        is_repeat = np.isin(prints.rows, units.prints.rows) if units.are_known else np.zeros(len(prints.x), np.bool_)
        if not (is_repeat.any() and units.judge(Fingerprints.joined([units.prints, prints]))):
            return np.ones(len(is_repeat), np.bool_)
        if is_repeat.all():
            raise InputError(
                f"Every row of the test table ({self._table.name}) is a copy of a training row, so it would only show "
                "the training error. Give `test=` other rows, or use `copies='apart'`."
            )
        return ~is_repeat

    def _total(self, work: Any) -> Any:
        return total_of_usable(self._table, self._reader.roles, work)

    def score(self, model: TableModel, mean: np.ndarray) -> TestResult:
        """`mean` is the training targets'."""
        pairs = zip(model.encoder.columns, self._reader.features.columns, strict=True)
        encoder = Encoder([learnt.read_as(matched) for learnt, matched in pairs])
        result = self._total(partial(self._score_block, replace(model, encoder=encoder), mean))
        if result is None:
            raise InputError(f"Every row of {self._table.source} has weight 0, so there is nothing to test on.")
        return result

    def _score_block(self, model: TableModel, mean: np.ndarray, block: Block) -> TestResult | None:
        start, weights = self._reader.starts[block.index], self._reader.weights(block)
        counts = self._is_new[start : start + len(block)] & (True if weights is None else weights > 0)
        if not counts.any():
            return None
        block = block.take(counts)
        values, Y = model.encoder.values(block), self._reader.targets.values(block)
        surprises = model.encoder.surprises(block, values)
        losses = np.stack([model.family.losses(Y, each) for each in (model.predict_values(values), mean)])
        return TestResult(tally([losses.transpose(2, 0, 1)], len(mean), self._reader.weights(block)), surprises)

    def notices(self, result: TestResult) -> list[str]:
        lines = [f"Scored {counted(result.losses.count, 'test row')}, which had no part in any choice."]
        if n_copies := int((~self._is_new).sum()):
            lines.append(f"Did not score {counted(n_copies, 'test row')} that the training rows hold too (--copies).")
        return [*self._table.skipped_files, *lines]
