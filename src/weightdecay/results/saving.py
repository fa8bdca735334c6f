"""A sweep as `sweep.json` and safetensors files, which docs/model-format.md describes."""

import json
import re
import secrets
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load as from_bytes
from safetensors.numpy import save as as_bytes

from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, checksum, locked, read_versioned, require_writable, whole_file
from weightdecay.base.progress import History
from weightdecay.base.trees import packed, unpacked
from weightdecay.data.arrays import Layout
from weightdecay.families.family import Family
from weightdecay.families.known import family_named
from weightdecay.families.logistic import Logistic
from weightdecay.families.tweedie import Tweedie
from weightdecay.results.choice import Choice
from weightdecay.results.generalized import GlmPath
from weightdecay.results.linear import HeldOutSample, LinearPath, StoredPath
from weightdecay.results.metrics import Metric
from weightdecay.results.parts import ClassScores, Method, NoModels, Runs, Scores

FORMAT, VERSION, MANIFEST = "weightdecay-sweep", 1, "sweep.json"
_RECORDS = {
    kind.__name__: kind
    for kind in (
        Runs,
        Scores,
        Method,
        Choice,
        History,
        Metric,
        ClassScores,
        HeldOutSample,
        Layout,
        StoredPath,
        GlmPath,
        NoModels,
    )
}
_OWN_FILE = re.compile(r"sweep-[0-9a-f]{8}-\w+\.safetensors")


def save(folder: PathLike, runs: Runs, scores: Scores | None, method: Method, choice: Choice, models: Any) -> Path:
    """The manifest comes last and names the other files, so an earlier sweep there stays whole until then."""
    if not (isinstance(models, LinearPath | NoModels) or hasattr(models, "write")):
        raise InputError("This sweep's models belong to a table. Use the save of the result that holds it.")
    folder, prefix, arrays = Path(folder), f"sweep-{secrets.token_hex(4)}", dict[str, Any]()
    require_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        kept = _stored(models, runs, method) if isinstance(models, LinearPath) else models
        kept = kept.write(folder, prefix) if hasattr(kept, "write") else kept
        parts = {"runs": runs, "scores": scores, "method": method, "choice": choice, "models": kept}
        try:
            tree = packed(_as_plain(parts), arrays)
        except TypeError as error:
            raise InputError(f"Names and classes must be text or numbers: {error}.") from error
        name = f"{prefix}-arrays.safetensors"
        data = as_bytes({key: np.array(array, order="C") for key, array in arrays.items()})
        head = {"format": FORMAT, "version": VERSION, "arrays": name, "crc32": _checksum(tree, data)}
        text = json.dumps(head | {"sweep": tree})
        with whole_file(folder / name) as stream:
            stream.write(data)
        with whole_file(folder / MANIFEST) as stream:
            stream.write(text.encode())
        for path in folder.iterdir():
            if _OWN_FILE.fullmatch(path.name) and path.name not in text:
                path.unlink()
    return folder


def _checksum(tree: Any, data: bytes) -> str:
    return checksum([json.dumps(tree, sort_keys=True).encode(), data])


def _stored(path: LinearPath, runs: Runs, method: Method) -> StoredPath:
    if isinstance(path, StoredPath):
        return path
    targets = np.arange(method.n_targets)
    coefs, intercepts = zip(*(path.parameters(targets * 0 + i, targets) for i in range(len(runs.decays))), strict=True)
    return StoredPath(path.layout, path.scale, np.array(coefs), np.array(intercepts))


def _as_plain(value: Any) -> Any:
    if isinstance(value, Family):
        classes = value.classes.tolist() if isinstance(value, Logistic) else None
        power = value.power if isinstance(value, Tweedie) else None
        return {"record": "Family", "fields": {"name": value.name, "classes": classes, "power": power}}
    if is_dataclass(value):
        own = {field.name: _as_plain(getattr(value, field.name)) for field in fields(value)}
        return {"record": type(value).__name__, "fields": own}
    return {key: _as_plain(item) for key, item in value.items()} if isinstance(value, dict) else value


def _from_plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value.keys() != {"record", "fields"}:
        return {key: _from_plain(item) for key, item in value.items()}
    return (_RECORDS | {"Family": family_named})[value["record"]](**_from_plain(value["fields"]))


def read(folder: Path) -> dict[str, Any]:
    """The parts of a `Sweep`. A network's `models` only names its files."""
    content = read_versioned(folder / MANIFEST, FORMAT, VERSION, "sweep")
    try:
        tree, data = content["sweep"], (folder / Path(content["arrays"]).name).read_bytes()
        if "crc32" in content and content["crc32"] != _checksum(tree, data):
            raise ValueError("it has changed since it was saved")
        return _from_plain(unpacked(tree, from_bytes(data)))
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"The sweep in {folder} is damaged: {error!r}") from error
