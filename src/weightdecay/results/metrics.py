"""Held-out scores other than the loss, and whether more or less of each is better."""

import re
from dataclasses import dataclass

import numpy as np

DIRECTIONS = ("min", "max")

_LOWER = "loss error err mse rmse msle rmsle mae mape smape nll entropy perplexity ppl bpc wer cer deviance brier ece"
_HIGHER = "accuracy acc auc auroc auprc f1 precision recall sensitivity specificity r2 iou miou bleu rouge mcc kappa"
_KNOWN = dict.fromkeys(_LOWER.split(), "min") | dict.fromkeys(_HIGHER.split(), "max")
_QUALIFIER = re.compile(r"score|rate|macro|micro|weighted|mean|val|valid|at|top\d*|\d+")
_REVERSAL = re.compile(r"neg\w*|minus|inv\w*|not|non|delta|drop|gap|gain|change|diff\w*|reduc\w*|improv\w*")


@dataclass(frozen=True, eq=False)
class Metric:
    """A held-out score for each strength."""

    values: np.ndarray
    se: np.ndarray | None = None
    direction: str | None = None  # "min" or "max", if that is known
    by_target: np.ndarray | None = None  # (A, T)


def direction_of(name: str) -> str | None:
    """Known only if the name ends in a standard metric's, and nothing in it turns that around.

    >>> [direction_of(name) for name in ("top5_accuracy", "log_loss", "terrain_iou", "neg_log_loss", "quality")]
    ['max', 'min', 'max', None, None]
    """
    words = re.findall(r"[^\W_]+", name.lower())
    if any(map(_REVERSAL.fullmatch, words)) or re.match(r"\s*1?\s*[-−/]", name):
        return None
    telling = [word for word in words if not _QUALIFIER.fullmatch(word)]
    return _KNOWN.get(telling[-1]) if telling else None
