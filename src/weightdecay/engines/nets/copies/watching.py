"""What a model does while it runs that stacking, threads or a CUDA graph would get wrong."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from weightdecay.engines.nets.batches import map_tensors, tensors_in
from weightdecay.engines.nets.randomness import state_of
from weightdecay.engines.nets.reaching import GENERATORS, leaves_of


class HookWatcher(TorchFunctionMode):
    """Notices a hook that is put on an activation, which vmap would silently never call."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen |= func is Tensor.register_hook
        return func(*args, **kwargs or {})


class SyncWatcher(TorchDispatchMode):
    """Notices a step that needs a tensor's values on the host. Capturing one spoils the stream."""

    seen = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is torch.ops.aten.index.Tensor:
            self.seen |= any(index.dtype == torch.bool for index in tensors_in(args[1]))
        else:
            self.seen |= bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags))
        self.seen |= len({tensor.device.type for tensor in tensors_in([args, result]) if tensor.ndim}) > 1
        return result


class NanWatcher(TorchFunctionMode):
    """Notices a NaN."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.seen = self.seen or (isinstance(result, Tensor) and bool(result.isnan().any()))
        return result


def attributes(model: nn.Module) -> list[Any]:
    """A snapshot that shows whether a forward pass has rebound an attribute or changed a plain container."""
    values = [value for module in model.modules() for key, value in vars(module).items() if key != "_modules"]
    items = [list(value.values()) if isinstance(value, dict) else value for value in values]
    return [each for item in items for each in (item if isinstance(item, list) else [item])]


def python_state(*holders: Any) -> list[Any]:
    """The numbers and generator states that objects and closures hold, however deep."""
    return [state_of(each) if isinstance(each, GENERATORS) else repr(each) for each in leaves_of(*holders)]


def held_outside(model: nn.Module) -> bool:
    """Whether a parameter or buffer is also held in a plain attribute, where a stacked copy can't replace it."""
    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    plain = [value for m in model.modules() for key, value in vars(m).items() if key not in ("_parameters", "_buffers")]
    found: list[Tensor] = []
    map_tensors(found.append, [list(value.values()) if isinstance(value, dict) else value for value in plain])
    return any(id(tensor) in own for tensor in found)
