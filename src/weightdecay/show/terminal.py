"""A sweep on a table, as one screen of plain text."""

import textwrap
from shutil import get_terminal_size

from rich.cells import cell_len

from weightdecay.base.text import counted, figure, printable
from weightdecay.families.family import Family
from weightdecay.results.effects import Effects
from weightdecay.results.sweep import Sweep
from weightdecay.show import digest, term_tables
from weightdecay.show.origin import Origin
from weightdecay.show.overview import output_labels

_TARGETS = 8
_COEFFICIENTS = 6  # over all targets
_TERMS = 8
_WIDEST = 110


def paragraph(text: str, indent: str = "", hang: int = 0) -> str:
    width = max(min(get_terminal_size().columns, _WIDEST), 30)
    hanging = " " * (len(indent) + hang)
    wrapper = textwrap.TextWrapper(width, indent, hanging, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(printable(text))


def aligned(rows: list[list[str]]) -> str:
    """The first column to the left and the others to the right, with wide characters counted twice."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [row[0] + pads[0], *(pad + cell for pad, cell in zip(pads[1:], row[1:], strict=True))]
        lines.append(("  " + "  ".join(cells)).rstrip())
    return "\n".join(lines)


def screen(sweep: Sweep, origin: Origin) -> str:
    path, n_targets, family = sweep.linear, sweep.method.n_targets, sweep.method.family
    assert family is not None
    table = digest.score_table(sweep, origin)[: _TARGETS + 1]
    scores = aligned(table)
    if cell_len(scores.partition("\n")[0]) > get_terminal_size().columns and len(table) < len(table[0]) - 1:
        scores = aligned([list(row) for row in zip(*table, strict=True)])
    if n_targets > _TARGETS:
        scores += f"\n  ({n_targets - _TARGETS} more targets are in the report)"
    sections = [
        "\n".join(paragraph(line, hang=2) for line in origin.summary),
        f"{paragraph(digest.choice_sentence(sweep))}\n{scores}",
    ]

    labels = output_labels(sweep)
    if origin.ladder:
        sections.insert(1, aligned(term_tables.ladder_table(origin.ladder, family)))
    if path is None:
        sections += [_terms(effects, family, _TERMS // min(n_targets, 2)) for effects in origin.effects[:2]]
        sections[-1] += "\n" + paragraph(term_tables.importance_meaning(family), "  ")
    elif len(labels) > n_targets:  # the classes of one target
        sections.append(_effects(sweep, origin, path.layout.target_label(0), dict(enumerate(labels)), _COEFFICIENTS))
    else:
        shown = min(n_targets, 2)
        sections += [_effects(sweep, origin, labels[each], {each: ""}, _COEFFICIENTS // shown) for each in range(shown)]
    if sweep.notes:
        sections.append("\n".join(["Verdict", *(paragraph(note, "  - ") for note in sweep.notes)]))
    return "\n\n".join(sections)


def _terms(effects: Effects, family: Family, most: int) -> str:
    table, more = aligned(term_tables.terms_table(effects, family, most, 38)), len(effects.terms) - most
    return table + (f"\n  ({counted(more, 'more term')} in the report)" if more > 0 else "")


def _effects(sweep: Sweep, origin: Origin, title: str, outputs: dict[int, str], most: int) -> str:
    """The largest coefficients among those of some outputs, each of which may have a label."""
    found = [
        (each, label)
        for output, label in outputs.items()
        for each in digest.largest_coefficients(sweep, origin, output, most)[1]
    ]
    found = sorted(found, key=lambda pair: -abs(pair[0].effect))[:most]
    columns = {f"Largest effects on {printable(title, 30)}": [printable(each.name, 40) for each, _ in found]}
    if len(outputs) > 1:
        columns["for"] = [printable(label, 30) for _, label in found]
    columns["coefficient"] = [figure(each.value) for each, _ in found]
    if sweep.method.standardize:
        columns["per sd"] = [figure(each.effect) for each, _ in found]
    unit = ""
    if sweep.method.family and sweep.method.family.effect_name:
        columns[sweep.method.family.effect_name] = [figure(each.natural_ratio) for each, _ in found]
        unit = "per sd" if sweep.method.standardize else ""
    columns[""] = [counted(each.rows, "row") if each.rows else "" if each.is_indicator else unit for each, _ in found]
    return aligned([list(columns), *map(list, zip(*columns.values(), strict=True))])
