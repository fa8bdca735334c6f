"""A folder that keeps finished runs and those under way. Every file appears whole, so any moment is safe to stop at.

checkpoint.json          the format's version, and what the runs depend on
going-*.safetensors      a group of runs at its last evaluation
done-*.safetensors       a group's results, written after its models
model-*.safetensors      one trained model
rates-*.safetensors      the losses of some short runs, which a search began with
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, claimed, read_versioned, whole_file
from weightdecay.engines.nets.keeping.files import DRAFTS, read_header, read_tree, write_tensors, write_tree
from weightdecay.engines.nets.keeping.identity import differences, has_unsaved_state, identity
from weightdecay.engines.nets.keeping.models import as_tensors
from weightdecay.engines.nets.runs import Run
from weightdecay.engines.nets.session import Session
from weightdecay.results.points import Point, rates_and_decays

FORMAT, VERSION, MANIFEST = "weightdecay-checkpoint", 1, "checkpoint.json"


@dataclass(frozen=True)
class Slot:
    path: Path
    points: list[Point]

    def save(self, state: Any, runs: list[Run]) -> None:
        records = [vars(run) | {"weights": None if run.weights is None else as_tensors(run.weights)} for run in runs]
        lrs, decays = (json.dumps(each.tolist()) for each in rates_and_decays(self.points))
        write_tree(self.path, [state, records], decays=decays, lrs=lrs)

    def load(self) -> tuple[Any, list[Run]] | None:
        if not self.path.exists():
            return None
        state, records = read_tree(self.path)
        return state, [Run(**record) for record in records]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    keeps_progress: bool
    lr: float  # the manifest's, which is that of any run that names no other

    def _token(self, repeat: int, points: list[Point]) -> str:
        lrs, decays = rates_and_decays(points)
        named = decays if (lrs == self.lr).all() else np.append(decays, lrs)
        return f"{repeat}-{hashlib.sha256(named.astype('<f8').tobytes()).hexdigest()[:16]}"

    def slot(self, repeat: int, points: list[Point], strategy: str) -> Slot | None:
        path = self.folder / f"going-{self._token(repeat, points)}-{strategy}.safetensors"
        return Slot(path, points) if self.keeps_progress else None

    def under_way(self, repeat: int) -> list[list[Point]]:
        """Each group that has been begun."""
        groups = []
        for header in map(read_header, sorted(self.folder.glob(f"going-{repeat}-*.safetensors"))):
            decays = json.loads(header.get("decays", "[]"))
            lrs = json.loads(header["lrs"]) if "lrs" in header else [self.lr] * len(decays)
            groups.append(list(map(Point, lrs, decays, strict=True)))
        return groups

    def finish(self, repeat: int, points: list[Point], runs: list[Run]) -> list[Run]:
        """The same runs, with their models left on disk."""
        token, records = self._token(repeat, points), []
        for place, ((lr, decay), run) in enumerate(zip(points, runs, strict=True)):
            name = f"model-{token}-{place}.safetensors"
            if run.weights is not None:
                write_tensors(self.folder / name, as_tensors(run.weights))
            records.append((repeat, decay, vars(run) | {"weights": None if run.weights is None else name}, lr))
        write_tree(self.folder / f"done-{token}.safetensors", records)
        for path in self.folder.glob(f"going-{token}-*"):
            path.unlink(missing_ok=True)
        return [self._run(record) for _, _, record, _ in records]

    def _run(self, record: dict[str, Any]) -> Run:
        name = record["weights"]
        return replace(Run(**record), weights=None if name is None else self.folder / Path(name).name)

    def _is_whole(self, record: dict[str, Any]) -> bool:
        weights = self._run(record).weights
        return not isinstance(weights, Path) or weights.exists()

    def remembering(self, probe: Callable[[list[float]], np.ndarray], rates: list[float]) -> np.ndarray:
        """So that a search goes on as it began, on any device."""
        path = self.folder / f"rates-{self._token(0, [Point(lr, 0.0) for lr in rates])}.safetensors"
        if not path.exists():
            write_tree(path, probe(rates))
        return read_tree(path)

    def finished(self) -> dict[tuple[int, Point], Run]:
        return {
            (repeat, Point(lr[0] if lr else self.lr, decay)): self._run(record)
            for path in sorted(self.folder.glob("done-*.safetensors"))
            for repeat, decay, record, *lr in read_tree(path)
            if self._is_whole(record)
        }


def saved_rate(folder: PathLike) -> float | None:
    """The rate at which an earlier call's recipe was recorded."""
    if not Path(folder, MANIFEST).exists():
        return None
    call = read_versioned(Path(folder, MANIFEST), FORMAT, VERSION, "checkpoint").get("call")
    return call.get("lr") if isinstance(call, dict) else None


@contextmanager
def opened(folder: PathLike, session: Session) -> Iterator[Checkpoint]:
    now = json.loads(json.dumps(identity(session)))
    with claimed(folder) as folder:
        if not (folder / MANIFEST).exists():
            if any(folder.glob("done-*.safetensors")) or any(folder.glob("going-*.safetensors")):
                raise InputError(
                    f"{folder} holds runs but no {MANIFEST}, so they can't be trusted. Use another folder."
                )
            with whole_file(folder / MANIFEST) as stream:
                stream.write(json.dumps({"format": FORMAT, "version": VERSION, "call": now}, indent=1).encode())
        saved = read_versioned(folder / MANIFEST, FORMAT, VERSION, "checkpoint").get("call")
        try:
            changed = differences(saved if isinstance(saved, dict) else {}, now)
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{folder / MANIFEST} is damaged: {error!r}") from error
        if changed:
            raise InputError(
                f"The checkpoint {folder} was made with another {' and '.join(changed)}. "
                "Repeat that call, or use another folder."
            )
        for draft in folder.glob(DRAFTS):
            draft.unlink()
        yield Checkpoint(folder, keeps_progress=not has_unsaved_state(session), lr=now["lr"])
