"""`weightdecay predict`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weightdecay.base.errors import InputError
from weightdecay.base.files import require_writable, whole_file
from weightdecay.cli import options as o
from weightdecay.show.bar import ProgressBar


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model.json from fit or train, or its folder.")],
    data: o.Data,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="Copy this column to the output. Repeatable.")] = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    date_order: o.DateOrder = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here. Default: standard output.")] = None,
) -> None:
    """Predict a table's rows with a saved model, as CSV."""
    from weightdecay.base.progress import Progress
    from weightdecay.tables.columns import Gaps
    from weightdecay.tables.dialect import ReadOptions
    from weightdecay.tables.model import describe_gaps, load_model
    from weightdecay.tables.writing import csv_column, csv_text, inert

    if out is not None and out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz"):
        raise InputError(f"predict writes CSV, so --out can't be a {out.suffix} file.")
    if out is None and sys.stdout is None:
        raise InputError("Standard output is closed. Name a file with --out.")
    saved, gaps = load_model(model), Gaps()
    options = ReadOptions(encoding, sheet, separator, decimal, header_row, date_order)
    kept, blocks = saved.predict_blocks(data, options, gaps, keep or [])
    if out is not None and not out.is_char_device():
        require_writable(out.parent, [out.name], [data, model, model / "model.json"])
        out.parent.mkdir(parents=True, exist_ok=True)

    names = [*kept, *(f"{target} (predicted)" if target in kept else target for target in saved.targets)]
    # The header waits, so that early bad input prints nothing.
    pending, done = csv_text([map(inert, names)]), 0
    with (
        nullcontext(sys.stdout.buffer) if out is None else whole_file(out) as stream,
        ProgressBar() as show,
    ):
        for block, predictions in blocks:
            columns = [csv_column(block.texts[name]) for name in kept]
            rows = zip(*columns, *(map(repr, values) for values in predictions.T.tolist()), strict=True)
            lines = "\n".join([*map(",".join, rows), ""])  # a third of the csv module's time
            stream.write((pending + lines).encode(errors="backslashreplace"))
            pending, done = "", done + len(block)
            if out is not None or not sys.stdout.isatty():
                show(Progress(done, 0, stage="Predicting"))
        stream.write(pending.encode(errors="backslashreplace"))
        stream.flush()
    for notice in describe_gaps(gaps):
        print(notice, file=sys.stderr)
