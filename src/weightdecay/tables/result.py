"""What `fit` and `train` produce: the sweep with its story, the model, and the files."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from weightdecay.base.files import PathLike, write_files
from weightdecay.base.text import counted, listing
from weightdecay.results.linear import LinearPath
from weightdecay.results.origin import Origin, TestScore
from weightdecay.results.sweep import Sweep
from weightdecay.tables.columns import Encoder
from weightdecay.tables.dialect import ReadOptions
from weightdecay.tables.findings import findings
from weightdecay.tables.infer import EMPTY, treatment
from weightdecay.tables.model import TableModel, matched
from weightdecay.tables.names import find_columns
from weightdecay.tables.prepare import Prepared, encode, require_rows
from weightdecay.tables.survey import Roles
from weightdecay.tables.table import Table
from weightdecay.tables.writing import csv_text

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


class TestRows:
    """Rows that are only scored. They are opened before the long work, so that a wrong file fails early."""

    def __init__(self, data: Any, training: Table, roles: Roles, options: ReadOptions) -> None:
        self._table = Table(data, roles.targets, replace(options, training_decimal=training.decimal))
        self._options = options
        targets = find_columns(roles.targets, self._table.names, self._table.source)
        weight = roles.weight if roles.weight in self._table.names else None
        self._roles = replace(roles, targets=targets, weight=weight)

    def match(self, encoder: Encoder) -> Encoder:
        return matched(encoder, self._table, self._options)

    def losses(self, model: TableModel, mean: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of rows, and by target the mean squared error of the model and of predicting `mean`."""
        n_read, n_rows, weight, sums = 0, 0, 0.0, np.zeros((2, len(mean)))
        encoder = self.match(model.encoder)
        for block in self._table.blocks(encoder.text_names, keep=False):
            n_read += len(block)
            for chunk in encode(block, encoder, self._roles, 0):
                weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
                errors = chunk.Y - model.intercept - chunk.X @ model.coef.T, chunk.Y - mean
                sums += [weights @ error**2 for error in errors]
                n_rows, weight = n_rows + int(np.count_nonzero(weights)), weight + weights.sum()
        require_rows(self._table, self._roles, n_read, n_rows, least=1)
        return n_rows, sums[0] / weight, sums[1] / weight


def conclude(
    prepared: Prepared, sweep: Sweep, n_rows: int, mean: np.ndarray, test: TestRows | None, command: str
) -> TableFit:
    """`n_rows` counts the rows with a target, and `mean` is the training targets'."""
    chosen, encoder = sweep.model(), prepared.encoder
    assert isinstance(sweep.models, LinearPath) and sweep.best_index is not None
    model = TableModel(
        encoder,
        prepared.roles.targets,
        chosen.coef,
        chosen.intercept,
        sweep.decays[sweep.best_index],
        prepared.table.decimal,
    )
    level_rows = {
        feature: count
        for column in encoder.columns
        if column.levels
        for feature, count in zip(column.features, column.counts[column.encoded_levels], strict=True)
    }
    origin = Origin(
        prepared.table.name,
        n_rows,
        _summary(prepared, n_rows),
        _treatments(prepared),
        level_rows,
        prepared.schema.left_out,
        command,
    )
    if test is not None:
        n_tested, loss, baseline = test.losses(model, mean)
        summary = [
            *origin.summary,
            f"Scored {counted(n_tested, 'test row')}, which had no part in any choice.",
        ]
        origin = replace(origin, summary=summary, test=TestScore(sweep.best_index, loss, baseline))
    return TableFit(replace(sweep, origin=origin, data_notes=findings(prepared, sweep)), model)


def _summary(prepared: Prepared, n_rows: int) -> list[str]:
    schema, n_read = prepared.schema, prepared.survey.n_read
    features = f"{counted(len(prepared.encoder.features), 'feature')} from {counted(len(schema.columns), 'column')}"
    lines = [f"Read {counted(n_read, 'row')} of {prepared.table.name}: {features}."]
    if prepared.table.units_rows:
        lines.append("Skipped the row of units under the header.")
    if prepared.survey.footer_rows:
        lines.append(f"Skipped {counted(prepared.survey.footer_rows, 'row')} of totals or notes at the end.")
    if n_rows < n_read:
        lines.append(f"Dropped {counted(n_read - n_rows, 'row')} with no target, which leaves {n_rows:,}.")
    blank = {name for name, reason in schema.left_out.items() if reason == EMPTY and name.startswith("(column ")}
    if left_out := [f"{name} ({reason})" for name, reason in schema.left_out.items() if name not in blank]:
        lines.append(f"Left out: {listing(left_out, 12)}.")
    if codes := [column.name for column in schema.columns if column.levels and _mostly_digits(column.levels)]:
        lines.append(f"Read as categories, not amounts: {listing(codes)}.")
    if schema.date_spans:
        spans = {name: np.array(span, np.int64).astype("datetime64[D]") for name, span in schema.date_spans.items()}
        lines.append(
            f"Read as dates: {listing([f'{name} ({first} to {last})' for name, (first, last) in spans.items()], 3)}."
        )
    if schema.filled:
        cells = counted(sum(schema.filled.values()), "missing number")
        lines.append(f"Filled {cells} with the column's mean, in {listing(list(schema.filled), 3)}.")
    if schema.respelt:
        lines.append(f"Merged levels that differ only in spelling or case, in {listing(schema.respelt, 3)}.")
    return lines


def _mostly_digits(levels: tuple[str, ...]) -> bool:
    return sum(level.lstrip("<>")[:1].isdigit() for level in levels) > 0.9 * len(levels)


def _treatments(prepared: Prepared) -> list[tuple[str, str]]:
    """In the table's order, except that in a very wide table the unusual columns come first."""
    schema = prepared.schema
    done = prepared.roles.parts() | {name: f"left out: {reason}" for name, reason in schema.left_out.items()}
    done |= {column.name: treatment(column, schema) for column in schema.columns}
    rows = [(name, done[name]) for name in prepared.table.names]
    return rows if len(rows) < 200 else sorted(rows, key=lambda row: row[1] == "number")
