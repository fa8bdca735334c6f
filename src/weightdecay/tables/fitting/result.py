"""What `fit` and `train` produce: the sweep with its story, the model, and the files."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from weightdecay.base.files import PathLike, write_files
from weightdecay.results.sweep import Sweep
from weightdecay.show.origin import Origin
from weightdecay.tables.model.model import TableModel
from weightdecay.tables.model.writing import csv_text

OUTPUTS = ("model.json", "sweep.csv", "report.html")


@dataclass(frozen=True, eq=False)
class TableFit:
    sweep: Sweep
    model: TableModel
    origin: Origin

    @property
    def ladder(self) -> pd.DataFrame:
        """With `terms=`, a row for each model that was compared."""
        ladder, columns = self.origin.ladder, ["terms", "valid_loss", "over", "gain_se", "chosen"]
        rungs = ladder.rungs if ladder else []
        rows = [
            (r.name, r.loss, "" if r.over is None else rungs[r.over].name, r.gain_se, ladder and place == ladder.chosen)
            for place, r in enumerate(rungs)
        ]
        return pd.DataFrame(rows, columns=columns)

    @property
    def terms(self) -> pd.DataFrame:
        """A row for each term, the most important first. A linear model has none."""
        rows = [
            (effects.target, term.name, term.kind, term.importance, term.decays[term.kind], term.dof, term.decays)
            for effects in self.origin.effects
            for term in effects.terms
        ]
        return pd.DataFrame(rows, columns=["target", "term", "kind", "importance", "decay", "dof", "decay_by_part"])

    def files(self) -> dict[str, bytes]:
        from weightdecay.show.report import render

        columns = self.sweep.columns()
        table = csv_text([list(columns), *zip(*(values.tolist() for values in columns.values()), strict=True)])
        return dict(zip(OUTPUTS, (self.model.to_json(), table.encode(), render(self.sweep, self.origin)), strict=True))

    def save(self, folder: PathLike) -> Path:
        """Write model.json, sweep.csv and report.html."""
        write_files(Path(folder), self.files())
        return Path(folder)

    def __repr__(self) -> str:
        from weightdecay.show.terminal import screen

        return screen(self.sweep, self.origin)
