"""One point's record in one repeat, and which of its evaluations is kept."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weightdecay.engines.nets.copies.copying import Weights

TRAIN_LOSS, NORM, VALID_LOSS = range(3)  # rows of the curves; the metrics follow, and then each layer's norm


@dataclass(eq=False)
class Run:
    curves: np.ndarray  # (quantities, evaluations), NaN until measured
    kept: int = -1  # the evaluation that stands for the run
    influence: np.ndarray | None = None  # of each held-out row on the loss there
    weights: Weights | Path | None = None  # there, in the first repeat only
    is_over: bool = False

    @property
    def result(self) -> np.ndarray:
        return self.curves[:, self.kept]

    def record(self, evaluation: int, values: np.ndarray, keeps_best: bool, patience: int | None) -> bool:
        """Whether this evaluation is now the kept one."""
        self.curves[:, evaluation] = values
        best = int(np.nan_to_num(self.curves[VALID_LOSS, : evaluation + 1], nan=np.inf).argmin())
        is_spent = patience is not None and evaluation - best >= patience
        # NaN in the weights is for ever. Any other run may yet win, as in grokking.
        is_lost = bool(np.isnan(values[NORM]))
        self.is_over = is_lost or is_spent or evaluation == self.curves.shape[1] - 1
        if is_kept := best == evaluation if keeps_best else self.is_over:
            self.kept = evaluation
        return is_kept
