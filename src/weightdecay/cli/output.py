"""Results to standard output, progress to standard error, and files to their folder."""

import json
import math
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from weightdecay.base.files import new_folder, write_files
from weightdecay.base.text import printable
lazy from weightdecay.tables.fitting.result import TableFit


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(_finite(content), allow_nan=False), flush=True)


def _finite(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def save(contents: dict[str, bytes], out: Path | None, purpose: str) -> Path:
    folder = new_folder(purpose) if out is None else out
    try:
        write_files(folder, contents)
    except BaseException:
        if out is None and not any(folder.iterdir()):
            folder.rmdir()
        raise
    return folder


def deliver(result: TableFit, purpose: str, out: Path | None, as_json: bool, **more_files: bytes) -> None:
    """Write a fit's files, then print it."""
    origin = replace(result.origin, command=shlex.join(["weightdecay", *sys.argv[1:]]))
    result = replace(result, origin=origin)
    contents = result.files() | more_files
    folder = save(contents, out, purpose)
    if as_json:
        for line in origin.summary:
            print(printable(line), file=sys.stderr)
        print_json(_as_json(result) | {"out": str(folder)})
    else:
        print(f"{result}\n\nWrote {', '.join(contents)} to {printable(folder)}", flush=True)


def _as_json(result: TableFit) -> dict[str, Any]:
    sweep, model, origin = result.sweep, result.model, result.origin

    def by_target(values: Any) -> dict[str, Any]:
        return dict(zip(model.targets, values, strict=True))

    def by_output(values: Any) -> dict[str, Any]:
        names = model.targets if len(model.coef) == len(model.targets) else model.prediction_names
        return dict(zip(names, values, strict=True))

    fields = (
        "decays",
        "train_loss",
        "valid_loss",
        "valid_se",
        "weight_norm",
        "diverged",
        "baseline_loss",
        "notes",
    )
    content = {"n_rows": origin.n_rows, "n_features": len(model.features), "left_out": origin.left_out}
    content |= {name: getattr(sweep, name) for name in fields} | {
        "best_decay": by_target(sweep.best_decay) if sweep.choice.per_target else sweep.best_decay,
        "intercept": by_output(model.intercept),
        "coef": by_output(dict(zip(model.features, row, strict=True)) for row in model.coef.tolist()),
        "settings": sweep.settings,
    }
    if sweep.optimum is not None:
        content["exact"] = {name: getattr(sweep.optimum, name) for name in ("train_loss", "valid_loss", "weight_norm")}
    content["family"] = model.family.name
    if origin.ladder is not None:
        content["ladder"] = result.ladder.to_dict("records")
    if origin.effects:
        content["terms"] = result.terms.to_dict("records")
    for name, metric in sweep.metrics.items():
        content |= {name: metric.values, f"{name}_se": metric.se}
    if sweep.scores is not None and sweep.scores.classes is not None:
        content["classes"] = model.classes
        content["base_rate"], content["base_rate_se"] = sweep.scores.classes.base_rate
    if origin.test is not None and origin.test.loss_by_target is not None:
        content["test_loss"] = by_target(origin.test.loss_by_target[0])
        content |= {f"test_{name}": metric.values[0] for name, metric in origin.test.metrics.items()}
    return content
