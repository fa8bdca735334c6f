"""Dropout for stacked copies on CUDA, where a single model draws in a fused kernel and `vmap` does not."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class _Kept(torch.autograd.Function):
    """Marks the values that dropout keeps in one copy. Its own rule for vmap lets it draw as if there were none."""

    @staticmethod
    def forward(values: Tensor, p: float) -> Tensor:
        return F.dropout(torch.ones_like(values), p) != 0

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, in_dims: Any, values: Tensor, p: float) -> tuple[Tensor, None]:
        return _Kept.forward(values.select(in_dims[0], 0), p), None


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if inplace or not (training and 0 < p < 1):  # none of these is fused
        return F.dropout(input, p, training, inplace)
    return input * _Kept.apply(input.detach(), p) / (1 - p)


class SingleDropout(TorchFunctionMode):
    """Every copy gets the mask that a single model would draw."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_dropout if func is F.dropout else func)(*args, **kwargs or {})
