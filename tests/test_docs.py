"""The manual's examples run as they are written."""

import re
import runpy
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest
from oracles import houses

from weightdecay import load_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def is_installed(code):
    return all(map(find_spec, re.findall(r"^(?:from|import) (lightning|transformers)", code, re.MULTILINE)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, run):
    houses().to_csv("houses.csv", index=False)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("weightdecay") and "houses.csv" in line:
            run(*shlex.split(line, comments=True)[1:])
    exec("\n".join(filter(is_installed, blocks(page, "python"))), {})
    for text in blocks(page, "json"):
        Path("model.json").write_text(text)
        assert load_model("model.json").targets == ["price"]
    for link in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


def test_the_reference_names_every_option(run):
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    for command in ("demo", "train", "fit", "predict"):
        options = set(re.findall(r"--[a-z-]+\b", run(command, "--help").out)) - {"--help", "--standardize"}
        assert {option for option in options if option not in reference} == set()


def test_the_digits_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = runpy.run_path(ROOT / "examples/digits.py")["sweep"]
    assert sweep.metrics["accuracy"].values[sweep.index_of(sweep.best_decay)] > 0.95
    assert "Chosen decay" in Path("digits-report.html").read_text("utf-8")
