"""The commands. Each imports its engine when it runs, so `--help` loads nothing heavy."""

from typing import Annotated

import typer

from weightdecay.cli import demo, fit, predict, train

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (demo.demo, train.train, fit.fit, predict.predict):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        import weightdecay

        print(weightdecay.__version__)
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find the right weight decay for a model, and see what it does."""
