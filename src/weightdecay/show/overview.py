"""How any sweep prints, in a terminal or a notebook."""

import html

import numpy as np

from weightdecay.base.text import counted, printable
from weightdecay.results.sweep import Sweep

_SHOWN_ROWS = 12


def shown_index(sweep: Sweep, output: int = 0) -> int:
    """The strength that pictures and tables describe: the chosen one, or else the weakest usable one."""
    if sweep.best_index is None:
        return int(sweep.diverged.argmin())
    return int(sweep.best_index[output if sweep.method.n_targets > 1 else 0])


def output_labels(sweep: Sweep) -> list[str]:
    """A linear model has coefficients for each target, or for each of three or more classes."""
    return [] if sweep.linear is None else sweep.linear.output_labels(sweep.method.n_targets)


def strength_table(sweep: Sweep, most: int = _SHOWN_ROWS) -> list[list[str]]:
    """A header and about `most` rows as text: evenly spread strengths or the best runs, and the chosen one."""
    columns = sweep.columns()
    chosen, diverged = columns.pop("chosen"), columns.pop("diverged")
    table = [[*map(printable, columns), ""]]
    if sweep.runs.compares_rates and sweep.valid_loss is not None:
        ranked = np.argsort(np.where(diverged, np.inf, sweep.valid_loss), kind="stable")
        shown = (
            ranked if len(ranked) <= most + most // 2 else [*ranked[: most - 1], sweep.runs.weakest(sweep.valid_loss)]
        )
    else:
        shown = np.linspace(0, len(sweep.decays) - 1, most).round().astype(int)
    marks = np.select([chosen, sweep.runs.failed, diverged], ["chosen", "failed", "diverged"], "")
    for index in np.union1d(shown, np.flatnonzero(chosen)[:most]):
        cells = [f"{values[index]:.{6 if name == 'decay' else 4}g}" for name, values in columns.items()]
        table.append([*cells, str(marks[index])])
    return table


def timescale_sentence(sweep: Sweep) -> str:
    if sweep.timescales is None or not sweep.best_decay:
        return ""
    epochs, rows = sweep.timescales[shown_index(sweep)], sweep.settings["batch_size"]
    return (
        f"The chosen timescale, 1/(lr·decay), is {epochs:.3g} epochs. As a rule of thumb, keep it: use decay "
        f"{sweep.decay_for(batch_size=2 * rows):.3g} at batch size {2 * rows}, or "
        f"{sweep.decay_for(times_the_data=2):.3g} with twice the data."
    )


def _headline(sweep: Sweep) -> str:
    text, choice = f"Sweep of {counted(len(sweep.decays), sweep.runs.noun)} ({sweep.method.engine})", sweep.choice
    if sweep.best_index is None:
        return f"{text}: none chosen"
    chosen = "one decay per target" if choice.per_target else f"best decay {sweep.best_decay:g}"
    chosen += f" at lr {sweep.best_lr:g}" if sweep.runs.compares_rates else ""
    return f"{text}: {chosen} (rule {choice.rule}, by the {choice.criterion})"


def as_text(sweep: Sweep) -> str:
    table = strength_table(sweep)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths, strict=True)).rstrip() for row in table]
    if len(table) - 1 < len(sweep.decays):
        lines.append(f"({len(table) - 1} rows shown; to_frame() has all)")
    return "\n".join(
        [
            _headline(sweep),
            *lines,
            *filter(None, [timescale_sentence(sweep)]),
            *(f"Note: {note}" for note in sweep.notes),
        ]
    )


def as_html(sweep: Sweep) -> str:
    def wrap(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    header, *rows = strength_table(sweep)
    notes = [*filter(None, [timescale_sentence(sweep)]), *sweep.notes]
    body = "".join(f"<tr>{wrap('td', row)}</tr>" for row in rows)
    return f"{wrap('p', [_headline(sweep)])}<table><tr>{wrap('th', header)}</tr>{body}</table>{wrap('p', notes)}"
