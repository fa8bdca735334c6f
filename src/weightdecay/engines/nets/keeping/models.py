"""Each strength's trained model: what differs from the start, in memory or in a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from weightdecay.base.errors import InputError
from weightdecay.engines.nets.copies.copying import Weights, changing_tensors, copy_model, load_tensors, refilled
from weightdecay.engines.nets.keeping.files import read_tensors, write_tensors


def as_tensors(weights: Weights | Path) -> dict[str, Tensor]:
    if isinstance(weights, Path):
        return read_tensors(weights)[0]
    return changing_tensors(weights, with_all=True) if isinstance(weights, nn.Module) else weights


@dataclass(frozen=True, eq=False)
class KeptModels:
    start: nn.Module
    weights: Sequence[Weights | Path | None]  # None for a run that ended in an overflow

    def model(self, index: np.ndarray) -> nn.Module:
        weights = self.weights[int(index[0])]
        assert weights is not None
        if isinstance(weights, nn.Module):
            return refilled(copy_model(weights).to(next(self.start.parameters()).device), self.start).eval()
        return load_tensors(copy_model(self.start), as_tensors(weights)).eval()

    def write(self, folder: Path, prefix: str) -> dict[str, object]:
        """A file for each model's `state_dict`, less the frozen tensors, which have one file for all."""
        own = {id(p) for p in self.start.parameters() if not p.requires_grad}
        frozen = {name: p for name, p in self.start.state_dict(keep_vars=True).items() if id(p) in own}
        write_tensors(folder / f"{prefix}-frozen.safetensors", frozen)
        names = [None if each is None else f"{prefix}-{index}.safetensors" for index, each in enumerate(self.weights)]
        for index, name in enumerate(names):
            if name is not None:
                state = self.model(np.array([index])).state_dict()
                is_new = {key: key not in frozen or not value.equal(frozen[key]) for key, value in state.items()}
                write_tensors(folder / name, {key: value for key, value in state.items() if is_new[key]})
        return {"frozen": f"{prefix}-frozen.safetensors", "files": names}


@dataclass(frozen=True, eq=False)
class SavedModels:
    """Files hold no code, so without a module of the user's a model is its `state_dict`."""

    frozen: Path
    files: Sequence[Path | None]
    like: nn.Module | None

    def model(self, index: np.ndarray) -> nn.Module | dict[str, Tensor]:
        file = self.files[int(index[0])]
        assert file is not None
        state = as_tensors(self.frozen) | as_tensors(file)
        if self.like is None:
            return state
        model = copy_model(self.like)
        try:
            model.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(f"model= is not of the kind that was saved: {error}") from error
        return model.eval()

    def write(self, folder: Path, prefix: str) -> dict[str, object]:
        if self.frozen.parent.samefile(folder):
            return {"frozen": self.frozen.name, "files": [each and each.name for each in self.files]}
        names = [None if each is None else f"{prefix}-{index}.safetensors" for index, each in enumerate(self.files)]
        for name, file in zip([*names, f"{prefix}-frozen.safetensors"], [*self.files, self.frozen], strict=True):
            if name and file:
                write_tensors(folder / name, as_tensors(file))
        return {"frozen": f"{prefix}-frozen.safetensors", "files": names}
