"""From a function's outcomes to a `Sweep`."""

import numpy as np

from weightdecay.engines.function.outcome import Outcome, table
from weightdecay.results.metrics import direction_of
from weightdecay.results.parts import Method, NoModels, Runs
from weightdecay.results.points import Point, Scale, rates_and_decays
from weightdecay.results.repeats import pooled_scores
from weightdecay.results.sweep import Sweep

_OURS = "valid_loss", "train_loss", "weight_norm", "lr", "decay", "valid_se", "diverged", "chosen"


def errors_of(outcomes: list[list[Outcome]]) -> list[str | None]:
    """Each point's first."""
    return [next((each.error for each in repeats if each.error), None) for repeats in zip(*outcomes, strict=True)]


@np.errstate(all="ignore")
def held_out_losses(outcomes: list[list[Outcome]]) -> np.ndarray:
    """The mean over the repeats: infinite where one has diverged, and NaN where one has raised."""
    losses = table(outcomes, "valid_loss").mean(axis=0)
    return np.where(
        [bool(error) for error in errors_of(outcomes)], np.nan, np.where(np.isfinite(losses), losses, np.inf)
    )


@np.errstate(all="ignore")
def pooled(points: list[Point], outcomes: list[list[Outcome]], scale: Scale, method: Method) -> Sweep:
    """`outcomes` is (repeats, points)."""
    lrs, decays = rates_and_decays(points)
    runs = Runs(
        decays=decays,
        lrs=lrs,
        pulls=scale.pull(lrs, decays) if np.ptp(lrs) else None,
        train_loss=table(outcomes, "train_loss").mean(axis=0),
        weight_norm=table(outcomes, "weight_norm").mean(axis=0),
        diverged=~np.isfinite(held_out_losses(outcomes)),
        errors=errors_of(outcomes),
    )
    names = (name for repeat in outcomes for outcome in repeat for name in outcome.values if name not in _OURS)
    directions = {name: direction_of(name) for name in names}
    final = np.stack([table(outcomes, name) for name in ("valid_loss", *directions)], axis=1)
    return Sweep(runs=runs, scores=pooled_scores(runs, final, directions), models=NoModels(), method=method)
