"""`weightdecay predict`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from weightdecay.base.errors import InputError
from weightdecay.base.files import require_writable, whole_file
from weightdecay.cli import options as o
from weightdecay.show.bar import ProgressBar


@o.with_groups(reading=o.READING)
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model.json from fit or train, or its folder.")],
    data: o.Data,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="Copy this column to the output. Repeatable.")] = None,
    interval: Annotated[
        float | None, Option(metavar="SHARE", help="Add bounds that hold this share of new rows, such as 0.9.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here. Default: standard output.")] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Predict a table's rows with a saved model, as CSV."""
    from weightdecay.base.progress import Progress
    from weightdecay.tables.model.model import Predictions, load_model
    from weightdecay.tables.model.writing import csv_column, csv_rows, csv_text, inert
    from weightdecay.tables.read.options import ReadOptions

    if out is not None and out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz"):
        raise InputError(f"predict writes CSV, so --out can't be a {out.suffix} file.")
    if out is None and sys.stdout is None:
        raise InputError("Standard output is closed. Name a file with --out.")
    saved = load_model(model)
    if out is not None and not out.is_char_device():
        require_writable(out.parent, [out.name], [data, model, model / "model.json"])
    with ProgressBar() as show:
        blocks = Predictions(saved, data, ReadOptions.of(reading), keep or [], interval, callback=show)
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)

    kept = blocks.kept
    labels = None if saved.classes is None else list(map(str, saved.classes.tolist()))
    own = [*(saved.targets if labels else ()), *blocks.names]
    names = [*kept, *(f"{name} (predicted)" if name in kept else name for name in own)]
    # The header waits, so that early bad input prints nothing.
    pending, done = csv_text([map(inert, names)]), 0
    with (
        nullcontext(sys.stdout.buffer) if out is None else whole_file(out) as stream,
        ProgressBar() as show,
    ):
        for block, predictions in blocks:
            texts = (block.as_written.get(name, block.texts[name]) for name in kept)
            columns = [csv_column(text.lexicon.cells, text.codes) for text in texts]
            if labels:
                columns.append(csv_column(labels, predictions.argmax(axis=1)))
            stream.write((pending + csv_rows(columns, predictions)).encode(errors="backslashreplace"))
            pending, done = "", done + len(block)
            if out is not None or not sys.stdout.isatty():
                show(Progress(done, 0, stage="Predicting"))
        stream.write(pending.encode(errors="backslashreplace"))
        stream.flush()
    for notice in blocks.notices():
        print(notice, file=sys.stderr)
