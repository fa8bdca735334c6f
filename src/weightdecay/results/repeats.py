"""Standard errors of training runs: over seeds, and over held-out rows."""

import numpy as np

from weightdecay.results.metrics import Metric
from weightdecay.results.parts import Runs, Scores


def between_repeats(values: np.ndarray) -> np.ndarray | None:
    """The standard error of the mean over the first axis."""
    return values.std(axis=0, ddof=1) / len(values) ** 0.5 if len(values) > 1 else None


def paired_se(losses: np.ndarray, influence: np.ndarray | None, other: int) -> np.ndarray | None:
    """Of each run's difference from the `other`: new seeds would move it, and so would new held-out rows.

    `losses` is (repeats, runs). With u a row's `influence` on a run's loss, the rows add the variance
    Σ(u - u_other)²·n/(n - 1).
    """
    by_seeds = between_repeats(losses - losses[:, [other]])
    if influence is None:
        return by_seeds
    n_rows = influence.shape[1]
    variance = ((influence - influence[other]) ** 2).sum(axis=1) * n_rows / (n_rows - 1)
    return np.sqrt(variance + (0 if by_seeds is None else by_seeds**2))


def pooled_scores(
    runs: Runs, final: np.ndarray, directions: dict[str, str | None], influence: np.ndarray | None = None
) -> Scores:
    """`final` is (repeats, the loss and then each metric that `directions` names, runs)."""
    with np.errstate(all="ignore"):
        means, errors = final.mean(axis=0), between_repeats(final)
        lowest = int(np.where(runs.diverged, np.inf, means[0]).argmin())
        return Scores(
            loss=means[0],
            se=None if errors is None else errors[0],
            gain_se=paired_se(final[:, 0], influence, runs.weakest(means[0])),
            gap_se=paired_se(final[:, 0], influence, lowest) if runs.compares_rates else None,
            metrics={
                name: Metric(means[row], None if errors is None else errors[row], direction)
                for row, (name, direction) in enumerate(directions.items(), 1)
            },
        )
