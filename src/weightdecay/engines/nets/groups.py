"""Which parameters decay."""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from weightdecay.base.checks import positive_number
from weightdecay.base.errors import InputError

DecayFilter = Callable[[str, nn.Parameter], bool]


class ParamGroups(list[dict[str, Any]]):
    """Two groups for a `torch.optim` optimizer, the decayed one first. Print it to see what is in each."""

    def __init__(self, decayed: dict[str, nn.Parameter], spared: dict[str, nn.Parameter], decay: float) -> None:
        pairs = (decayed, decay), (spared, 0.0)
        super().__init__({"params": list(named.values()), "weight_decay": strength} for named, strength in pairs)
        self.decayed, self.spared = decayed, spared

    def __repr__(self) -> str:
        lines = []
        for group, named in zip(self, (self.decayed, self.spared), strict=False):
            lines.append(f"weight_decay={group['weight_decay']:g}: {sum(p.numel() for p in named.values()):,} values")
            lines += [f"  {name} {tuple(parameter.shape)}" for name, parameter in named.items()]
        return "\n".join(lines)


def param_groups(model: nn.Module, decay: float, *, decay_filter: DecayFilter | None = None) -> ParamGroups:
    """Parameter groups in which matrices and kernels decay, and biases and norm gains don't.

    Nor do those that a module's `no_weight_decay()` names, or that are marked `_no_weight_decay`. Frozen parameters
    are left out, and tied ones appear once. `decay_filter(name, parameter)` replaces the rule; a
    tied parameter decays if it says so under every name.

    >>> param_groups(nn.Linear(3, 2), 0.1)
    weight_decay=0.1: 6 values
      weight (2, 3)
    weight_decay=0: 2 values
      bias (2,)
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}.")

    modules = dict(model.named_modules(remove_duplicate=False))
    exempt = [pattern for prefix, module in modules.items() for pattern in _exempt(prefix, module)]

    def by_default(name: str, parameter: nn.Parameter) -> bool:
        owner, _, own_name = name.rpartition(".")
        is_gain = isinstance(modules[owner], nn.LayerNorm | nn.RMSNorm)  # these may have several dimensions
        is_marked = getattr(parameter, "_no_weight_decay", False) or any(fnmatchcase(name, each) for each in exempt)
        return parameter.ndim >= 2 and not (is_gain or is_marked or own_name in ("bias", "bias_k", "bias_v"))

    decays = decay_filter or by_default
    vetoed = {id(p) for name, p in model.named_parameters(remove_duplicate=False) if not decays(name, p)}
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if not trainable:
        raise InputError("The model has no trainable parameters.")
    return ParamGroups(
        {name: p for name, p in trainable.items() if id(p) not in vetoed},
        {name: p for name, p in trainable.items() if id(p) in vetoed},
        positive_number("decay", decay, or_zero=True),
    )


def _exempt(prefix: str, module: nn.Module) -> Iterator[str]:
    """Patterns for the parameters that a module itself asks to spare, by the convention of timm's models."""
    prefix = f"{prefix}." if prefix else ""
    if callable(names := getattr(module, "no_weight_decay", None)):
        yield from (f"{prefix}{name}{inside}" for name in names() for inside in ("", ".*"))
    if callable(words := getattr(module, "no_weight_decay_keywords", None)):
        yield from (f"{prefix}*{word}*" for word in words())
