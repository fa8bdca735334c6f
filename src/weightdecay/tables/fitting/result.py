"""What `fit` and `train` produce: the sweep with its story, the model, and the files."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from weightdecay.base.files import PathLike, write_files
from weightdecay.results.origin import Origin, TestScore
from weightdecay.results.sweep import Sweep
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.fitting.findings import findings
from weightdecay.tables.fitting.summary import summary, treatments
from weightdecay.tables.fitting.testing import TestRows
from weightdecay.tables.fitting.units import Units
from weightdecay.tables.model.model import TableModel
from weightdecay.tables.model.writing import csv_text

OUTPUTS = ("model.json", "sweep.csv", "report.html")


@dataclass(frozen=True, eq=False)
class TableFit:
    sweep: Sweep
    model: TableModel

    def files(self) -> dict[str, bytes]:
        from weightdecay.show.report import render

        columns = self.sweep.columns()
        table = csv_text([list(columns), *zip(*(values.tolist() for values in columns.values()), strict=True)])
        return dict(zip(OUTPUTS, (self.model.to_json(), table.encode(), render(self.sweep)), strict=True))

    def save(self, folder: PathLike) -> Path:
        """Write model.json, sweep.csv and report.html."""
        write_files(Path(folder), self.files())
        return Path(folder)

    def __repr__(self) -> str:
        from weightdecay.show.terminal import screen

        return screen(self.sweep)


def conclude(
    units: Units, encoder: Encoder, sweep: Sweep, mean: np.ndarray, test: TestRows | None, call: str
) -> TableFit:
    """`encoder` is the one that the sweep was fitted with, and `mean` is the training targets'."""
    prepared, chosen = units.prepared, sweep.model()
    assert sweep.best_index is not None and sweep.valid_loss_by_target is not None
    targets, decays = list(prepared.roles.targets), sweep.decays[sweep.best_index]
    model = TableModel(encoder, targets, chosen.coef, chosen.intercept, decays, prepared.table.marks.usual)
    lines = [*summary(prepared, encoder), *units.notices()]
    notes, score = findings(prepared, encoder, sweep, mean, units.has_copies), None
    if test is not None:
        result = test.score(model, mean)
        held_out = sweep.valid_loss_by_target[sweep.best_index, np.arange(len(targets))]
        lines, notes = lines + test.notices(result), result.notes(held_out.mean()) + notes
        score = TestScore(sweep.best_index, *result.losses.mean[:-1].T)
    level_rows = {
        feature: count
        for column in encoder.categories.values()
        for feature, count in zip(column.features, column.counts[column.first_encoded :], strict=True)
    }
    done, left_out = treatments(prepared, encoder), prepared.schema.left_out
    origin = Origin(prepared.table.name, prepared.n_rows, lines, done, level_rows, left_out, call, score)
    return TableFit(replace(sweep, origin=origin, data_notes=tuple(notes)), model)
