"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Data = Annotated[Path, Argument(metavar="DATA", help="A file that holds a table, or a folder of such files.")]
Targets = Annotated[list[str], Option("--target", metavar="COL", help="The column to predict. Repeatable.")]
Decays = Annotated[
    list[float] | None,
    Option("--decay", metavar="V", help="A strength to try, in place of the default ones. Repeatable."),
]
Test = Annotated[Path | None, Option(metavar="FILE", help="More rows to score. They affect no choice.")]
Rule = Annotated[
    str,
    Option(metavar="min|1se", help="The lowest held-out loss, or the strongest decay within one standard error."),
]
Copies = Annotated[
    str | None,
    Option(metavar="together|apart", help="How repeated rows are held out. Default: together, unless they are chance."),
]
Standardize = Annotated[bool, Option(help="Scale features to mean 0 and sd 1 before the decay acts.")]
Seed = Annotated[int, Option(metavar="N", help="Fixes everything that is random.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Write here, replacing an earlier run. Default: a new folder.")]
Json = Annotated[bool, Option("--json", help="Print the results as one JSON object.")]
Epochs = Annotated[int, Option(metavar="N", help="Passes over the training rows.")]
BatchSize = Annotated[int, Option(metavar="N", help="Rows per step.")]


def repeatable(metavar: str, text: str, kind: type = str) -> Any:
    return Annotated[list[kind] | None, Option(metavar=metavar, help=f"{text} Repeatable.")]  # type: ignore[valid-type]


def single(metavar: str, text: str, kind: type = str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


COLUMNS = {
    "drop": repeatable("COL", "Leave this column out."),
    "categorical": repeatable("COL", "Read this column as levels."),
    "numeric": repeatable("COL", "Use this column as numbers, whatever they are; other text counts as empty."),
    "verbatim": repeatable("COL", "Read this column as levels, and merge no spellings."),
}
READING = {
    "missing": repeatable("[COL=]VALUE", "A value that means an empty cell, such as -200."),
    "encoding": single("NAME", "The text encoding, if not UTF-8: gb18030, cp1252, utf-16."),
    "sheet": single("NAME", "The sheet of a workbook."),
    "separator": single("CHAR", "What stands between cells, or tab or space."),
    "decimal": single(".|,", "The decimal mark."),
    "header_row": repeatable("N", "A row that holds column names, or 0 if there is none.", int),
    "date_order": single("dmy|mdy|ymd", "How to read a date such as 01/02/2024."),
    "first_year": single("YEAR", "The earliest year that two digits can stand for. Default: 1969.", int),
    "all_rows": Annotated[bool | None, Option("--all-rows", help="Skip no row as units, totals or notes.")],
}


def with_groups(**groups: dict[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show Typer each group's options, and hand them to the command as one dict under the group's name."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def gathered(**given: Any) -> None:
            grouped = {group: {name: given.pop(name) for name in options} for group, options in groups.items()}
            command(**given, **grouped)

        own = [parameter for name, parameter in signature(command).parameters.items() if name not in groups]
        shared = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for options in groups.values()
            for name, annotation in options.items()
        ]
        gathered.__signature__ = Signature(own + shared)  # type: ignore[attr-defined]
        gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
        return gathered

    return decorate
