"""The ladder and the list of terms, as rows of text for the terminal and the report."""

import numpy as np

from weightdecay.base.text import figure, printable
from weightdecay.families.family import Family
from weightdecay.results.effects import Effects
from weightdecay.results.ladder import Ladder


def ladder_table(ladder: Ladder, family: Family) -> list[list[str]]:
    table = [["Terms", f"held-out {family.error_name}", "gain ± s.e.", "over", ""]]
    errors = family.error(np.array([rung.loss for rung in ladder.rungs]))
    for position, rung in enumerate(ladder.rungs):
        gain = over = ""
        if rung.over is not None:
            over, gain = ladder.rungs[rung.over].name, figure(errors[rung.over] - errors[position])
        if rung.over is not None and rung.gain_se is not None:
            middle = (rung.loss + ladder.rungs[rung.over].loss) / 2
            slope = (family.error(np.array(middle * (1 + 1e-6))) - family.error(np.array(middle))) / (
                1e-6 * middle or 1
            )
            gain += f" ± {figure(float(f'{slope * rung.gain_se:.2g}'))}"
        table.append([rung.name, figure(errors[position]), gain, over, "chosen" if position == ladder.chosen else ""])
    return table


def terms_table(effects: Effects, family: Family, most: int, longest: int) -> list[list[str]]:
    table = [[f"Terms of {printable(effects.target, 30)}", "kind", "importance", "decay", "dof"]]
    for term in effects.terms[:most]:
        size = f"{np.expm1(min(term.importance, 9)):.1%}" if family.is_exponential else figure(term.importance)
        decays = ", ".join(f"{decay:.1e}".replace("e-0", "e-").replace("e+0", "e") for decay in term.decays)
        table.append([printable(term.name, longest), term.kind, size, decays, f"{term.dof:.1f}"])
    return table


def importance_meaning(family: Family) -> str:
    moved = "the log odds" if family.name == "logistic" else "the prediction"
    return f"Importance is how far a term typically moves {moved}, and dof how many free numbers the decay leaves it."
