"""Decay as a step of its own: `torch.optim` has no strength for each stacked copy, and no pull to the start."""

from typing import Any

import torch
from torch import Tensor


@torch.no_grad()
def decay_step(weights: Tensor, start: Tensor | None, decay: Any, lr: Any, decouples: bool, maximizes: bool) -> None:
    """Decoupled, w ← w - lr·decay·(w - start). Otherwise decay·(w - start) joins the gradient."""
    if weights.grad is None:  # torch.optim leaves unused parameters alone
        return
    if not decouples:
        pull = (weights if start is None else weights - start) * decay
        weights.grad.add_(pull, alpha=-1 if maximizes else 1)
    elif start is None:
        weights.mul_(1 - lr * decay)
    else:
        weights.lerp_(start, lr * decay)
