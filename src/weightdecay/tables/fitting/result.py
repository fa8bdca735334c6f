"""What `fit` and `train` produce: the sweep with its story, the model, and the files."""

from dataclasses import dataclass
from pathlib import Path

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
