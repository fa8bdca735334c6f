"""Copies of a user's model that behave as the original does."""

from collections.abc import Collection
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

_NUMBER = "="  # ends the name of a Python number that is kept as a tensor
Weights = dict[str, Tensor] | nn.Module  # a whole module where tensors alone would not bring it back


def copy_model(model: nn.Module, emptied: Collection[str] = ()) -> nn.Module:
    """`deepcopy`, which alone drops parameters' hooks and marks, and refuses the computed weights of pruned layers.

    The frozen parameters named in `emptied` take no memory in the copy, until it is `refilled`.
    """
    attributes = [value for module in model.modules() for value in vars(module).values()]
    computed = {
        id(value): value.detach().clone() for value in attributes if isinstance(value, Tensor) and not value.is_leaf
    }
    empty = {id(model.get_parameter(name)): nn.Parameter(torch.empty(0), requires_grad=False) for name in emptied}
    twin = deepcopy(model, computed | empty)
    for original, parameter in zip(model.parameters(), twin.parameters(), strict=True):
        vars(parameter).update(vars(original) | vars(parameter))
        for hook in (original._backward_hooks or {}).values():
            parameter.register_hook(hook)
        for hook in (original._post_accumulate_grad_hooks or {}).values():
            parameter.register_post_accumulate_grad_hook(hook)
    return twin


def refilled(model: nn.Module, start: nn.Module) -> nn.Module:
    originals = dict(start.named_parameters())
    for name, parameter in model.named_parameters():
        if not parameter.numel() and name in originals:
            parameter.data = originals[name].detach().clone()
    return model


def still_frozen(model: nn.Module, start: nn.Module) -> set[str]:
    """The frozen parameters that are as they began. Under an adapter, they are nearly the whole model."""
    originals = dict(start.named_parameters())
    return {
        name
        for name, p in model.named_parameters()
        if type(p) is nn.Parameter and not p.requires_grad and name in originals and _is_same(p, originals[name])
    }


def _is_same(a: Tensor, b: Tensor) -> bool:
    return a.layout == torch.strided and (a.dtype, a.device) == (b.dtype, b.device) and a.equal(b)


def changing_tensors(model: nn.Module, with_all: bool = False) -> dict[str, Tensor]:
    """The trained parameters and the buffers, each once. `with_all` adds frozen ones, plain tensors and numbers."""
    found = {name: p.detach() for name, p in model.named_parameters() if p.requires_grad or (with_all and p.numel())}
    found |= {name: buffer.detach() for name, buffer in model.named_buffers()}
    for prefix, module in model.named_modules() if with_all else ():
        for key, value in vars(module).items():
            name = f"{prefix}.{key}".lstrip(".")
            if isinstance(value, Tensor):
                found[name] = value.detach()
            elif isinstance(value, int | float) and key != "training" and abs(value) < 2**63:
                found[name + _NUMBER] = torch.from_numpy(np.array(value))
    return found


def load_tensors(model: nn.Module, tensors: dict[str, Tensor]) -> nn.Module:
    """In place, so that tied weights stay tied. A buffer may have changed its shape."""
    device = next(model.parameters()).device
    for name, saved in tensors.items():
        owner, _, own_name = name.rpartition(".")
        held = getattr(model.get_submodule(owner), own_name, None)
        if name.endswith(_NUMBER):
            setattr(model.get_submodule(owner), own_name.removesuffix(_NUMBER), saved.item())
        elif isinstance(held, nn.Parameter) or (
            isinstance(held, Tensor) and (held.shape, held.dtype) == (saved.shape, saved.dtype)
        ):
            held.detach().copy_(saved)
        else:
            setattr(model.get_submodule(owner), own_name, saved.to(device, copy=True))
    return model


def has_backward_hooks(model: nn.Module) -> bool:
    on_modules = any(module._backward_hooks or module._backward_pre_hooks for module in model.modules())
    return on_modules or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in model.parameters())


def held_in_eval(model: nn.Module, prefix: str = "") -> list[str]:
    """Frozen parts that the user has put in eval mode, inside a model that is training.

    A pretrained model arrives in eval mode as a whole. An adapter's wrapper around it says nothing of its parts.
    """
    if not model.training:
        return []
    if hasattr(model, "get_base_model") and not model.get_base_model().training:  # type: ignore[operator]
        return []
    held = []
    for name, part in model.named_children():
        trainable = [parameter.requires_grad for parameter in part.parameters()]
        if not part.training and trainable and not any(trainable):
            held.append(prefix + name)
        held += held_in_eval(part, f"{prefix}{name}.")
    return held


def set_training(model: nn.Module, training: bool, held: list[str]) -> nn.Module:
    model.train(training)
    for name in held:
        model.get_submodule(name).eval()
    return model
