"""Twelve training tasks. The search was tuned on the first six, and is reported on the others.

Each gives the arguments of `sweep_torch`. The tables come from ../shared/data, and two tasks need Transformers.
"""

import inspect
import random
import re
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics

import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def mlp(*sizes):
    return lambda: nn.Sequential(*[part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())][:-1])


def split(X, y, n_train, n_valid=1000):
    order = torch.randperm(len(X), generator=torch.Generator().manual_seed(0))
    train, valid = order[:n_train], order[n_train : n_train + n_valid]
    return {"train": (X[train], y[train]), "valid": (X[valid], y[valid])}


def table(name, target, is_class, **reading):
    frame = pd.read_csv(DATA / name, **reading).drop(columns="test", errors="ignore")
    X = torch.tensor(pd.get_dummies(frame.drop(columns=target)).to_numpy("float32"))
    if is_class:
        return (X - X.mean(0)) / X.std(0), torch.tensor(pd.factorize(frame[target])[0])
    y = torch.tensor(frame[[target]].to_numpy("float32"))
    return (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std()


def digits():
    X, y = load_digits(return_X_y=True)
    return torch.tensor(X / 16, dtype=torch.float32), torch.tensor(y)


def digits_mlp():
    return {"model": mlp(64, 64, 10), **split(*digits(), 320), "loss": F.cross_entropy, "epochs": 50}


def concrete_mlp():
    rows = split(*table("concrete.csv", "strength", False), 480)
    return {"model": mlp(8, 64, 64, 1), **rows, "loss": F.mse_loss, "epochs": 60, "lr_schedule": "cosine"}


def letters_mlp():
    rows = split(*table("letterdata.csv", "letter", True), 1280)
    return {"model": mlp(16, 96, 26), **rows, "loss": F.cross_entropy, "epochs": 30, "lr_schedule": "cosine"}


def abalone_mlp():
    rows = split(*table("abalone.csv", 8, False, header=None), 320)
    return {"model": mlp(10, 64, 64, 1), **rows, "loss": F.mse_loss, "epochs": 80}


def phoneme_adam():
    rows = split(*table("phoneme.csv", 5, True, header=None), 480)
    recipe = {"optimizer": "adam", "epochs": 60, "lr_schedule": "cosine"}
    return {"model": mlp(5, 64, 64, 2), **rows, "loss": F.cross_entropy, **recipe}


def spam_adam():
    rows = split(*table("Spam.txt", "spam", True), 640)
    return {"model": mlp(57, 64, 2), **rows, "loss": F.cross_entropy, "optimizer": "adam", "epochs": 30}


MOMENTUM = {
    "loss": F.cross_entropy,
    "optimizer": "sgd",
    "optimizer_options": {"momentum": 0.9},
    "lr_schedule": "cosine",
}


def digits_cnn():
    def model():
        first = nn.Conv2d(1, 12, 3, padding=1), nn.BatchNorm2d(12), nn.ReLU()
        second = nn.Conv2d(12, 24, 3, stride=2, padding=1), nn.BatchNorm2d(24), nn.ReLU()
        return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(384, 10))

    X, y = digits()
    noisy = X + 0.25 * torch.randn(X.shape, generator=torch.Generator().manual_seed(1))
    return {"model": model, **split(noisy.reshape(-1, 1, 8, 8), y, 320), "epochs": 30, **MOMENTUM}


def signals_cnn():
    """Six shapes, each at a random place in a noisy signal."""

    def model():
        first, second = nn.Conv1d(1, 16, 5, stride=2), nn.Conv1d(16, 24, 5, stride=2)
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten(), nn.Linear(168, 6))

    draws = torch.Generator().manual_seed(2)
    shapes, y = torch.randn(6, 12, generator=draws).cumsum(1), torch.randint(6, (1640,), generator=draws)
    X = 0.6 * torch.randn(1640, 40, generator=draws)
    places = torch.randint(28, (1640, 1), generator=draws) + torch.arange(12)
    X.scatter_add_(1, places, ((shapes - shapes.mean(1, keepdim=True)) / shapes.std(1, keepdim=True))[y])
    return {"model": model, **split(X[:, None], y, 640), "epochs": 25, **MOMENTUM}


class Transformer(nn.Module):
    def __init__(self, n_tokens, context, width, depth):
        super().__init__()
        self.embedding, self.places = nn.Embedding(n_tokens, width), nn.Parameter(torch.randn(context, width))
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True, norm_first=True)
        self.body = nn.TransformerEncoder(layer, depth, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, n_tokens)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        return self.head(self.body(self.embedding(tokens) + self.places, mask, is_causal=True))


def next_character(text, n_train, width, depth, steps):
    text = " ".join(text.split())[: n_train + 2000]
    letters = sorted(set(text))
    codes = torch.tensor([letters.index(letter) for letter in text])
    train, valid = codes[:n_train].unfold(0, 17, 3), codes[n_train:].unfold(0, 17, 16)
    return {
        "model": lambda: Transformer(len(letters), 16, width, depth),
        "train": (train[:, :-1], train[:, 1:]),
        "valid": (valid[:, :-1], valid[:, 1:]),
        "loss": lambda logits, following: F.cross_entropy(logits.flatten(0, 1), following.flatten()),
        **{"max_steps": steps, "batch_size": 16, "warmup": 0.05, "lr_schedule": "cosine", "clip_grad_norm": 1.0},
    }


def prose_transformer():
    return next_character(topics["specialnames"], 4000, 48, 1, 400)


def code_transformer():
    return next_character(inspect.getsource(import_module("textwrap"))[3000:], 5000, 32, 2, 400)


class Classifier(nn.Module):
    def __init__(self, encoder, n_classes):
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(encoder.config.hidden_size, n_classes)
        encoder.get_input_embeddings().requires_grad_(False)

    def forward(self, **tokens):
        return self.head(self.encoder(**tokens).last_hidden_state.mean(1))


def fine_tuning(name, texts, **recipe):
    """The first two layers of a pretrained encoder learn which source a line comes from."""
    from transformers import AutoModel, AutoTokenizer

    def model():
        return Classifier(AutoModel.from_pretrained(name, num_hidden_layers=2, add_pooling_layer=False), len(texts))

    def step(model, batch):
        return F.cross_entropy(model(input_ids=batch["input_ids"]), batch["labels"])

    rows = []
    for label, text in enumerate(texts):
        words = re.findall("[A-Za-z]{2,}", text)
        lines = sorted({" ".join(words[start : start + 10]) for start in range(0, len(words) - 10, 10)})
        rows += [(line, label) for line in random.Random(0).sample(lines, 64)]
    random.Random(0).shuffle(rows)
    options = {"padding": "max_length", "truncation": True, "max_length": 12, "return_tensors": "pt"}
    columns = dict(AutoTokenizer.from_pretrained(name)([line for line, _ in rows], **options))
    columns["labels"] = torch.tensor([label for _, label in rows])
    return {
        "model": model,
        "train": {key: values[:128] for key, values in columns.items()},
        "valid": {key: values[128:] for key, values in columns.items()},
        "step": step,
        **{"epochs": 5, "batch_size": 16, "warmup": 0.1, "lr_schedule": "linear", "clip_grad_norm": 1.0, **recipe},
    }


def topics_minilm():
    texts = [topics[name] for name in ("debugger", "formatstrings", "string-methods", "typesseq")]
    return fine_tuning("sentence-transformers/all-MiniLM-L6-v2", texts)


def modules_e5():
    sources = [inspect.getsource(import_module(name)) for name in ("smtplib", "statistics", "threading", "turtle")]
    texts = [" ".join(re.findall('"""(.*?)"""', source, re.DOTALL)) for source in sources]
    return fine_tuning("intfloat/e5-small-v2", texts, decay_to="start")


# With the lowest of four decades of rates, as someone who knows the kind of model would give them to a tuner.
TUNING = {
    digits_mlp: 1e-4,
    concrete_mlp: 1e-4,
    phoneme_adam: 1e-4,
    digits_cnn: 1e-3,
    prose_transformer: 1e-4,
    topics_minilm: 1e-6,
}
REPORTED = {
    letters_mlp: 1e-4,
    abalone_mlp: 1e-4,
    spam_adam: 1e-4,
    signals_cnn: 1e-3,
    code_transformer: 1e-4,
    modules_e5: 1e-6,
}
