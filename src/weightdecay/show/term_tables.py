"""The ladder and the list of terms, as rows of text for the terminal and the report."""

import numpy as np

from weightdecay.base.text import figure, printable
from weightdecay.families.family import Family
from weightdecay.results.effects import Effects
from weightdecay.results.ladder import Ladder
from weightdecay.show.digest import with_decimals_of

_PARTS = ("line", "detail")


def ladder_table(ladder: Ladder, family: Family) -> list[list[str]]:
    table = [["Terms", f"held-out {family.error_name}", "gain ± s.e.", "over", ""]]
    errors = family.error(np.array([rung.loss for rung in ladder.rungs]))
    spelt = with_decimals_of(errors[ladder.chosen])
    for position, rung in enumerate(ladder.rungs):
        gain = over = ""
        if rung.over is not None:
            over, gain = ladder.rungs[rung.over].name, spelt(errors[rung.over] - errors[position])
        if rung.over is not None and rung.gain_se is not None:
            middle = (rung.loss + ladder.rungs[rung.over].loss) / 2
            gain += f" ± {spelt(float(family.error_se(np.array(middle), np.array(rung.gain_se))))}"
        table.append([rung.name, spelt(errors[position]), gain, over, "chosen" if position == ladder.chosen else ""])
    return table


def terms_table(effects: Effects, family: Family, most: int, longest: int, by_part: bool = False) -> list[list[str]]:
    table = [[f"Terms of {printable(effects.target, 30)}", "kind", "importance", "decay", "dof"]]
    if by_part:
        table[0] += [f"{part}'s decay" for part in _PARTS]
    for term in effects.terms[:most]:
        size = f"{np.expm1(min(term.importance, 9)):.1%}" if family.is_exponential else figure(term.importance)
        table.append(
            [printable(term.name, longest), term.kind, size, _brief(term.decays[term.kind]), f"{term.dof:.1f}"]
        )
        if by_part:
            table[-1] += [
                _brief(term.decays[part]) if term.kind != part and part in term.decays else "" for part in _PARTS
            ]
    return table


def _brief(decay: float) -> str:
    return f"{decay:.2g}"


def importance_meaning(family: Family) -> str:
    moved = "the log odds" if family.name == "logistic" else "the prediction"
    return f"Importance is how far a term typically moves {moved}, and dof how many free numbers the decay leaves it."
