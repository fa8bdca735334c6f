"""Copies of a user's model that behave as the original does."""

from copy import deepcopy

from torch import Tensor, nn


def copy_model(model: nn.Module) -> nn.Module:
    """`deepcopy`, which alone drops parameters' hooks and refuses the computed weights of pruned layers."""
    attributes = [value for module in model.modules() for value in vars(module).values()]
    computed = {
        id(value): value.detach().clone() for value in attributes if isinstance(value, Tensor) and not value.is_leaf
    }
    twin = deepcopy(model, computed)
    for original, parameter in zip(model.parameters(), twin.parameters(), strict=True):
        for hook in (original._backward_hooks or {}).values():
            parameter.register_hook(hook)
        for hook in (original._post_accumulate_grad_hooks or {}).values():
            parameter.register_post_accumulate_grad_hook(hook)
    return twin


def has_backward_hooks(model: nn.Module) -> bool:
    on_modules = any(module._backward_hooks or module._backward_pre_hooks for module in model.modules())
    return on_modules or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in model.parameters())


def held_in_eval(model: nn.Module) -> list[str]:
    """Frozen parts that the user has put in eval mode, inside a model that is training."""

    def is_frozen(module: nn.Module) -> bool:
        flags = [parameter.requires_grad for parameter in module.parameters()]
        return bool(flags) and not any(flags)

    return [
        name for name, module in model.named_modules() if model.training and not module.training and is_frozen(module)
    ]


def set_training(model: nn.Module, training: bool, held: list[str]) -> nn.Module:
    model.train(training)
    if held:
        modules = dict(model.named_modules())
        for name in held:
            modules[name].eval()
    return model
