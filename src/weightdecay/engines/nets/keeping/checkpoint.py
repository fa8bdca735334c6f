"""A folder that keeps finished runs and those under way. Every file appears whole, so any moment is safe to stop at.

checkpoint.json          the format's version, and what the runs depend on
going-*.safetensors      a group of runs at its last evaluation
done-*.safetensors       a group's results, written after its models
model-*.safetensors      one trained model
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, locked, read_versioned, require_writable, whole_file
from weightdecay.engines.nets.keeping.files import DRAFTS, read_header, read_tree, write_tensors, write_tree
from weightdecay.engines.nets.keeping.identity import differences, has_unsaved_state, identity
from weightdecay.engines.nets.keeping.models import as_tensors
from weightdecay.engines.nets.runs import Run
from weightdecay.engines.nets.session import Session

FORMAT, VERSION, MANIFEST = "weightdecay-checkpoint", 1, "checkpoint.json"


def _token(repeat: int, decays: np.ndarray) -> str:
    return f"{repeat}-{hashlib.sha256(decays.astype('<f8').tobytes()).hexdigest()[:16]}"


@dataclass(frozen=True)
class Slot:
    path: Path
    decays: np.ndarray

    def save(self, state: Any, runs: list[Run]) -> None:
        records = [vars(run) | {"weights": None if run.weights is None else as_tensors(run.weights)} for run in runs]
        write_tree(self.path, [state, records], decays=json.dumps(self.decays.tolist()))

    def load(self) -> tuple[Any, list[Run]] | None:
        if not self.path.exists():
            return None
        state, records = read_tree(self.path)
        return state, [Run(**record) for record in records]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    keeps_progress: bool

    def slot(self, repeat: int, decays: np.ndarray, strategy: str) -> Slot | None:
        path = self.folder / f"going-{_token(repeat, decays)}-{strategy}.safetensors"
        return Slot(path, decays) if self.keeps_progress else None

    def under_way(self, repeat: int) -> list[list[float]]:
        """The strengths of each group that has been begun."""
        paths = sorted(self.folder.glob(f"going-{repeat}-*.safetensors"))
        return [json.loads(read_header(path).get("decays", "[]")) for path in paths]

    def finish(self, repeat: int, decays: np.ndarray, runs: list[Run]) -> list[Run]:
        """The same runs, with their models left on disk."""
        token, records = _token(repeat, decays), []
        for place, (decay, run) in enumerate(zip(decays.tolist(), runs, strict=True)):
            name = f"model-{token}-{place}.safetensors"
            if run.weights is not None:
                write_tensors(self.folder / name, as_tensors(run.weights))
            records.append((repeat, decay, vars(run) | {"weights": None if run.weights is None else name}))
        write_tree(self.folder / f"done-{token}.safetensors", records)
        for path in self.folder.glob(f"going-{token}-*"):
            path.unlink(missing_ok=True)
        return [self._run(record) for _, _, record in records]

    def _run(self, record: dict[str, Any]) -> Run:
        name = record["weights"]
        return replace(Run(**record), weights=None if name is None else self.folder / Path(name).name)

    def _is_whole(self, record: dict[str, Any]) -> bool:
        weights = self._run(record).weights
        return not isinstance(weights, Path) or weights.exists()

    def finished(self, decays: np.ndarray, repeats: int) -> dict[tuple[int, int], Run]:
        index_of = {decay: index for index, decay in enumerate(decays.tolist())}
        return {
            (repeat, index_of[decay]): self._run(record)
            for path in sorted(self.folder.glob("done-*.safetensors"))
            for repeat, decay, record in read_tree(path)
            if decay in index_of and repeat < repeats and self._is_whole(record)
        }


@contextmanager
def opened(folder: PathLike, session: Session) -> Iterator[Checkpoint]:
    folder, now = Path(folder).absolute(), json.loads(json.dumps(identity(session)))
    require_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, busy=f"Another sweep is using the checkpoint {folder}."):
        if not (folder / MANIFEST).exists():
            if any(folder.glob("done-*.safetensors")) or any(folder.glob("going-*.safetensors")):
                raise InputError(
                    f"{folder} holds runs but no {MANIFEST}, so they can't be trusted. Use another folder."
                )
            with whole_file(folder / MANIFEST) as stream:
                stream.write(json.dumps({"format": FORMAT, "version": VERSION, "call": now}, indent=1).encode())
        saved = read_versioned(folder / MANIFEST, FORMAT, VERSION, "checkpoint").get("call")
        if changed := differences(saved if isinstance(saved, dict) else {}, now):
            raise InputError(
                f"The checkpoint {folder} was made with another {' and '.join(changed)}. "
                "Repeat that call, or use another folder."
            )
        for draft in folder.glob(DRAFTS):
            draft.unlink()
        yield Checkpoint(folder, keeps_progress=not has_unsaved_state(session))
