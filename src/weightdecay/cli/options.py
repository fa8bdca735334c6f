"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[Path, Argument(metavar="DATA", help="A delimited, Excel or Parquet file, or a folder of files.")]
Targets = Annotated[list[str], Option("--target", metavar="COL", help="The column to predict. Repeatable.")]
Decays = Annotated[
    list[float] | None,
    Option("--decay", metavar="V", help="A strength to try, in place of the default ones. Repeatable."),
]
Drop = Annotated[list[str] | None, Option(metavar="COL", help="Leave this column out. Repeatable.")]
Categorical = Annotated[list[str] | None, Option(metavar="COL", help="Read this column as levels. Repeatable.")]
Numeric = Annotated[
    list[str] | None,
    Option(metavar="COL", help="Use this column as numbers; other text counts as empty. Repeatable."),
]
Test = Annotated[Path | None, Option(metavar="FILE", help="More rows to score. They affect no choice.")]
Rule = Annotated[
    str,
    Option(metavar="min|1se", help="The lowest held-out loss, or the strongest decay within one standard error."),
]
Standardize = Annotated[bool, Option(help="Scale features to mean 0 and sd 1 before the decay acts.")]
Seed = Annotated[int, Option(metavar="N", help="Fixes everything that is random.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Write here, replacing an earlier run. Default: a new folder.")]
Json = Annotated[bool, Option("--json", help="Print the results as one JSON object.")]
Epochs = Annotated[int, Option(metavar="N", help="Passes over the training rows.")]
BatchSize = Annotated[int, Option(metavar="N", help="Rows per step.")]

Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The text encoding, if not UTF-8: gb18030, cp1252, utf-16.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
Separator = Annotated[str | None, Option(metavar="CHAR", help="What stands between cells, or tab or space.")]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")]
HeaderRow = Annotated[int | None, Option(metavar="N", help="The row that holds the column names.")]
DateOrder = Annotated[str | None, Option(metavar="dmy|mdy|ymd", help="How to read a date such as 01/02/2024.")]
