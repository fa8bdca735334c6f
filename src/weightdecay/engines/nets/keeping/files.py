"""One safetensors file for a tree of tensors and plain values. The tree is JSON in the file's header."""

import json
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from weightdecay.base.errors import InputError
from weightdecay.base.files import checksum
from weightdecay.base.trees import packed, unpacked

DRAFTS = ".*.part"


def _checksum(tensors: dict[str, torch.Tensor], header: dict[str, str]) -> str:
    names = sorted(tensors)
    layout = [(name, str(tensors[name].dtype), tensors[name].shape) for name in names]
    flat = (tensors[name].as_strided((tensors[name].numel(),), (1,)) for name in names)
    contents = (tensor.view(torch.uint8).numpy() for tensor in flat)
    return checksum([json.dumps([header, layout], sort_keys=True).encode(), *contents])


def write_tensors(path: Path, tensors: dict[str, Any], header: dict[str, str] | None = None) -> None:
    """Whole or not at all."""
    own, seen = {}, set()
    for name, value in tensors.items():
        if not isinstance(value, np.ndarray | torch.Tensor):
            raise InputError(f"{name} is a {type(value).__name__}, and only tensors can be saved without running code.")
        tensor = (torch.from_numpy(np.array(value)) if isinstance(value, np.ndarray) else value).detach()
        tensor = (tensor.to_dense() if tensor.is_sparse else tensor).cpu().contiguous()
        is_shared = tensor.untyped_storage().data_ptr() in seen  # which safetensors refuses
        seen.add(tensor.untyped_storage().data_ptr())
        own[name] = tensor.clone() if is_shared else tensor
    draft = path.with_name(DRAFTS.replace("*", secrets.token_hex(6)))
    try:
        save_file(own, draft, (header or {}) | {"crc32": _checksum(own, header or {})})
        draft.replace(path)
    except SafetensorError as error:
        raise OSError(f"Can't write {path}: {error}") from error
    finally:
        draft.unlink(missing_ok=True)


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            header = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error
    if "crc32" in header and header.pop("crc32") != _checksum(tensors, header):
        raise InputError(f"{path} is damaged: it has changed since it was saved.")
    return tensors, header


def read_header(path: Path) -> dict[str, str]:
    """Empty for a file that has gone or is damaged."""
    with suppress(InputError):
        return read_tensors(path)[1]
    return {}


def write_tree(path: Path, tree: Any, **header: str) -> None:
    tensors: dict[str, Any] = {}
    try:
        text = json.dumps(packed(tree, tensors))
    except TypeError as error:
        raise InputError(f"checkpoint= can't keep this optimizer's state: {error}.") from error
    write_tensors(path, tensors, header | {"tree": text})


def read_tree(path: Path) -> Any:
    tensors, header = read_tensors(path)
    try:
        return unpacked(json.loads(header["tree"]), tensors)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Delete it, and its runs will be trained again.") from error
