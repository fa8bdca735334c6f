"""A linear probe: how well do a pretrained model's frozen embeddings tell Python's modules apart?

The sentences are the first lines of the standard library's own docstrings, so no data set is needed.
It needs `pip install transformers`, and downloads a model of 90 MB.
"""

import importlib
import inspect

import torch
from transformers import AutoModel, AutoTokenizer

from weightdecay import report, sweep_glm

NAME = "sentence-transformers/all-MiniLM-L6-v2"
MODULES = ["argparse", "decimal", "ipaddress", "logging", "mailbox", "pathlib", "tarfile", "threading"]


def first_lines(module_name):
    """Of the docstrings of a module's functions and classes, and of their methods."""
    module = importlib.import_module(module_name)
    owned = [each for each in vars(module).values() if getattr(each, "__module__", None) == module_name]
    members = [member for each in owned if inspect.isclass(each) for member in vars(each).values() if callable(member)]
    return {each.__doc__.strip().splitlines()[0] for each in owned + members if (each.__doc__ or "").strip()}


@torch.no_grad()
def embed(sentences):
    """The mean of each sentence's token vectors."""
    tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).eval()
    tokens = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
    is_word = tokens["attention_mask"][..., None]
    return (model(**tokens).last_hidden_state * is_word).sum(dim=1) / is_word.sum(dim=1)


module_of = {line: name for name in MODULES for line in sorted(first_lines(name))}
sweep = sweep_glm(embed(list(module_of)), list(module_of.values()))
print(sweep)

questions = ["Add a file to the compressed archive.", "Round the number to two places.", "Read the inbox."]
for question, answer in zip(questions, sweep.model().predict(embed(questions)), strict=True):
    print(f"{answer:>10}  {question}")
print("Wrote", report(sweep, "probe-report.html"))
