"""The arguments of `sweep_torch` that decide what a run gives. A worker prepares the same runs from them."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    model: Any
    train: Any
    valid: Any
    loss: Any
    step: Any
    eval_step: Any
    collate_fn: Any
    decay_to: Any
    optimizer: Any
    optimizer_options: Any
    scheduler: Any
    lr: Any  # at which the recipe is tried out; each run has its own
    lr_schedule: Any
    warmup: Any
    clip_grad_norm: Any
    accumulate: Any
    epochs: Any
    max_steps: Any
    batch_size: Any
    shuffle: Any
    eval_every: Any
    eval_every_steps: Any
    keep: Any
    patience: Any
    repeats: Any
    metrics: Any
    decay_filter: Any
    strategy: Any
    seed: Any
