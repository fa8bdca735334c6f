"""`load_sweep`."""

from pathlib import Path
from typing import Any

from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike
from weightdecay.results.saving import read
from weightdecay.results.sweep import Sweep


def load_sweep(folder: PathLike, *, model: Any = None) -> Sweep:
    """Open what `Sweep.save` wrote. No code is run.

    Args:
        model: For a network, a module of the same kind, which is not changed. `Sweep.model()` then gives copies of it
            with the trained weights, and otherwise their `state_dict`.
    """
    folder = Path(folder).absolute()
    parts = read(folder)
    try:
        if isinstance(named := parts["models"], dict):
            from weightdecay.engines.nets.keeping.models import SavedModels

            files = [None if name is None else folder / Path(name).name for name in named["files"]]
            parts["models"] = SavedModels(folder / Path(named["frozen"]).name, files, model)
        sweep = Sweep(**parts)
        if {len(values) for values in sweep.columns().values()} != {len(sweep.decays)}:
            raise ValueError("its arrays differ in length")
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"The sweep in {folder} is damaged: {error!r}") from error
    return sweep
