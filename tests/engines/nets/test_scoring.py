"""The reported loss and metrics are those of the whole held-out set, however it is batched or ordered."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score, roc_auc_score
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

from weightdecay import sweep_torch

WEIGHTS = torch.tensor([1.0, 9, 3], dtype=torch.float64)
QUICK = {"decays": [0, 1, 3], "epochs": 1, "lr": 0.05}


def rows(n, seed):
    generator = torch.Generator().manual_seed(seed)
    X = torch.randn(n, 5, dtype=torch.float64, generator=generator)
    return X, (X[:, :3] + torch.randn(n, 3, generator=generator)).argmax(1)


def linear(outputs=3):
    torch.manual_seed(0)
    return nn.Linear(5, outputs).double()


def each(output, y):
    return F.cross_entropy(output, y, reduction="none")


def soft_dice(output, y):
    p, hot = output.softmax(1), y[:, None] == torch.arange(3)
    return 1 - (2 * (p * hot).sum(0) / (p.sum(0) + hot.sum(0))).mean()


MEANS = {  # of rows, which can be scored from any batches
    "functional weights": lambda out, y: F.cross_entropy(out, y, weight=WEIGHTS),
    "module, smoothed": nn.CrossEntropyLoss(weight=WEIGHTS, label_smoothing=0.1),
    "ignored class": lambda out, y: F.nll_loss(out.log_softmax(1), y, ignore_index=0),
    "weights by hand": lambda out, y: (each(out, y) * WEIGHTS[y]).sum() / WEIGHTS[y].sum(),
    "a Python count": lambda out, y: F.cross_entropy(out, y, WEIGHTS, reduction="sum") / 2 / WEIGHTS[y].sum().item(),
    "a guarded mask": lambda out, y: (each(out, y) * (y > 0)).sum() / (y > 0).sum().clamp(min=1),
    "two terms": lambda out, y: 0.5 * F.cross_entropy(out, y, weight=WEIGHTS) + out.square().mean() - 1,
    "a mean of row means": lambda out, y: (out.abs().sum(1) / (y + 1)).mean(),
}
OTHERS = {
    "root": lambda out, y: F.mse_loss(out[:, 0], y.double()).sqrt(),
    "dot": lambda out, y: each(out, y) @ (WEIGHTS[y] / WEIGHTS[y].sum()),
    "dice": soft_dice,
    "stacked": lambda out, y: torch.stack([F.cross_entropy(out, y, weight=WEIGHTS), out.abs().mean()]).mean(),
    "sum": nn.CrossEntropyLoss(reduction="sum"),
}


def batchings(seed):
    """The same rows, sorted by class or shuffled, in batches of several sizes."""
    X, y = rows(41, 1)
    rng = np.random.default_rng(seed)
    for order in (y.argsort(), torch.tensor(rng.permutation(41))):
        yield X[order], y[order], int(rng.choice([4, 5, 10, 20]))


def as_step(loss):
    return lambda model, batch: loss(model(batch["x"]), batch["labels"])


@pytest.mark.parametrize("name", [*MEANS, *OTHERS])
@pytest.mark.filterwarnings("ignore:The model can't be stacked")
def test_any_spelling_of_the_loss(name):
    loss, train = (MEANS | OTHERS)[name], rows(40, 0)
    named = {"x": train[0], "labels": train[1]}
    for X, y, size in batchings(len(name)):
        dicts = [{"x": x, "labels": labels} for x, labels in zip(X.split(size), y.split(size), strict=True)]
        calls = [
            (train, {"valid": (X, y), "loss": loss, "batch_size": size, "strategy": "stacked"}),
            (train, {"valid": DataLoader(TensorDataset(X, y), size, shuffle=True), "loss": loss, "strategy": "loop"}),
            (named, {"valid": dicts, "step": as_step(loss)}),
        ]
        if name in OTHERS:
            data, options = calls.pop()
            with pytest.raises(ValueError, match="eval_step"):
                sweep_torch(linear(), data, **options, **QUICK)
        for data, options in calls:
            sweep = sweep_torch(linear(), data, **options, **QUICK)
            for index in range(3):
                model = sweep.model(sweep.decays[index])
                assert_allclose(sweep.valid_loss[index], loss(model(X), y).item(), rtol=1e-9)
                assert_allclose(sweep.train_loss[index], loss(model(train[0]), train[1]).item(), rtol=1e-9)


def test_eval_step_gives_the_shares():
    X, y, size = next(batchings(0))
    dicts = [{"x": x, "labels": labels} for x, labels in zip(X.split(size), y.split(size), strict=True)]

    def eval_step(model, batch):
        output, labels = model(batch["x"]), batch["labels"]
        return each(output, labels) @ WEIGHTS[labels], WEIGHTS[labels].sum(), output

    options = {"step": as_step(OTHERS["dot"]), "eval_step": eval_step, "metrics": "accuracy"}
    sweep = sweep_torch(linear(), dicts, valid=dicts, **options, **QUICK)
    output = sweep.model(1)(X)
    assert_allclose(sweep.valid_loss[1], F.cross_entropy(output, y, weight=WEIGHTS).item())
    assert_allclose(sweep.metrics["accuracy"].values[1], (output.argmax(1) == y).double().mean())


class Causal(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(7, 7).double()

    def forward(self, input_ids, labels):
        logits = self.table(input_ids)
        loss = F.cross_entropy(logits[:, :-1].reshape(-1, 7), labels[:, 1:].reshape(-1))
        return SimpleOutput(loss=loss, logits=logits)


class SimpleOutput(dict):
    def __getattr__(self, name):
        return getattr(SimpleNamespace(**self), name)


def padded(sequences, size):
    groups = [sequences[start : start + size] for start in range(0, len(sequences), size)]
    return [{"input_ids": pad_sequence(g, True), "labels": pad_sequence(g, True, -100)} for g in groups]


def next_token_accuracy(output, batch):
    labels = batch["labels"][:, 1:]
    return (output.logits[:, :-1].argmax(-1) == labels)[labels != -100].double().mean()


@pytest.mark.parametrize("size", [1, 3, 8])
def test_a_causal_model_on_batches_of_different_lengths(size):
    rng = np.random.default_rng(size)
    short = [torch.tensor(rng.integers(0, 7, 2)) for _ in range(9)]
    sequences = short + [(torch.arange(n) + n) % 7 for n in rng.integers(10, 30, 8)]
    metrics = {"accuracy": "accuracy", "perplexity": "perplexity", "mine": next_token_accuracy}
    metrics["ppl"] = lambda output, batch: output.loss.exp()
    batches, options = padded(sequences, size), QUICK | {"epochs": 20, "step": lambda model, batch: model(**batch)}
    sweep = sweep_torch(Causal(), batches, valid=batches, metrics=metrics, **options)
    (whole,) = padded(sequences, 99)
    output = sweep.model(0)(**whole)
    right, loss = next_token_accuracy(output, whole).item(), output.loss.item()
    assert right > 0.5
    found = [sweep.valid_loss[0], *(metric.values[0] for metric in sweep.metrics.values())]
    assert_allclose(found, [loss, right, math.exp(loss), right, math.exp(loss)])
    assert sweep.select(metric="ppl").best_decay == sweep.best_decay

    careless = {"hits": lambda output, batch: (output.logits.argmax(-1) != batch["labels"]).double().sum()}
    with pytest.raises(ValueError, match="skip labels of -100"):
        sweep_torch(Causal(), batches, valid=batches, metrics=careless, **options)


def test_whole_set_metrics_with_dict_batches():
    def step(model, batch):
        output = model(batch["x"])
        return F.cross_entropy(output, batch["labels"]), output

    metrics = {
        "f1": lambda output, batch: f1_score(batch["labels"], output.argmax(1), average="macro"),
        "auc": lambda output, batch: roc_auc_score(batch["labels"] == 0, output[:, 0]),
    }
    for X, y, size in batchings(0):
        data = {"x": X, "labels": y}
        sweep = sweep_torch(linear(), data, valid=data, step=step, metrics=metrics, batch_size=size, **QUICK)
        output = sweep.model(1)(X).detach()
        for name, metric in metrics.items():
            assert_allclose(sweep.metrics[name].values[1], metric(output, data))


@pytest.mark.parametrize(
    ("squash", "loss"),
    [(True, nn.BCELoss()), (True, nn.MSELoss()), (False, nn.BCEWithLogitsLoss()), (False, F.mse_loss)],
)
def test_accuracy_of_a_single_output(squash, loss):
    X = rows(200, 0)[0]
    data, model = (X, (X[:, 0] > 0.8).double()), nn.Sequential(linear(1), *[nn.Sigmoid()] * squash)
    sweep = sweep_torch(model, data, valid=data, loss=loss, metrics="accuracy", decays=[0], lr=0.1)
    threshold = 0 if isinstance(loss, nn.BCEWithLogitsLoss) else 0.5
    expected = ((sweep.model()(X)[:, 0] > threshold) == data[1]).double().mean()
    assert sweep.metrics["accuracy"].values[0] == pytest.approx(expected) and expected > 0.85


def test_a_direction_is_known_or_asked_for():
    def error(output, y):
        return each(output, y).mean()

    lower = ["ppl", "wer", "rmsle", "deviance", "val_loss"]
    metrics = dict.fromkeys([*lower, "terrain_iou", "quality", "neg_log_loss"], error)
    sweep = sweep_torch(linear(), rows(99, 0), valid=rows(50, 1), loss=F.cross_entropy, metrics=metrics, **QUICK)
    best, worst = sweep.decays[[sweep.valid_loss.argmin(), sweep.valid_loss.argmax()]]
    assert {sweep.select(metric=name).best_decay for name in lower} == {best}
    assert (
        sweep.select(metric="terrain_iou").best_decay == sweep.select(metric="ppl", direction="max").best_decay == worst
    )
    assert "highest held-out terrain_iou" in repr(sweep.select(metric="terrain_iou"))
    for name in ("quality", "neg_log_loss"):
        with pytest.raises(ValueError, match="direction="):
            sweep.select(metric=name)
        assert sweep.select(metric=name, direction="min").best_decay == best


@pytest.mark.parametrize("size", [7, 100])
@pytest.mark.parametrize("name", ["functional weights", "weights by hand"])
def test_the_gains_standard_error_includes_the_rows(name, size):
    X, y = rows(100, 1)
    valid = DataLoader(TensorDataset(X, y), size, shuffle=True)
    options = QUICK | {"shuffle": False, "repeats": 2}  # so the repeats are identical
    sweep = sweep_torch(linear(), rows(99, 0), valid=valid, loss=MEANS[name], **options)
    w = WEIGHTS[y].numpy()
    difference = (each(sweep.model(3)(X), y) - each(sweep.model(0)(X), y)).detach().numpy()
    deviations = w * (difference - np.average(difference, weights=w)) / w.sum()
    assert_allclose(sweep.gain_se[2], math.sqrt(deviations @ deviations * 100 / 99))


def focal(output, y):
    return (F.binary_cross_entropy_with_logits(output, y, reduction="none")).sum() / y.sum().clamp(min=1)


def dice_and_bce(output, y, smooth=1e-12):
    p = output.sigmoid()
    return (
        F.binary_cross_entropy_with_logits(output, y) + 1 - (2 * (p * y).sum() + smooth) / (p.sum() + y.sum() + smooth)
    )


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize(
    "loss",
    [focal, dice_and_bce, partial(dice_and_bce, smooth=1), lambda out, y: F.mse_loss(out, y, reduction="sum") / 2],
)
def test_single_rows_single_columns_and_batches_that_count_nothing(loss, size):
    X = rows(41, 0)[0]
    y = (X[:, :1] > 1).double()
    forms = [(X, y), list(zip(X.split(size), y.split(size), strict=True))] if loss is focal else [(X, y)]
    for data in forms:
        sweep = sweep_torch(linear(1), data, valid=data, loss=loss, batch_size=size, **QUICK)
        assert_allclose(sweep.valid_loss[1], loss(sweep.model(1)(X), y).item())


@pytest.mark.parametrize("spelling", ["masked", "stacked", "summed"])
def test_padding_that_is_handled_by_hand(spelling):
    def loss(output, y):
        if spelling == "masked":
            return (each(output.flatten(0, 1), y.flatten()) * (y != 0).flatten()).sum() / (y != 0).sum()
        by_row = [F.cross_entropy(own, labels, ignore_index=0) for own, labels in zip(output, y, strict=True)]
        return torch.stack(by_row).mean() if spelling == "stacked" else sum(by_row) / len(y)

    rng = np.random.default_rng(0)
    sequences = [torch.tensor(rng.integers(1, 7, n)) for n in rng.integers(2, 20, 13)]
    batches = [(X, X.flip(1) * (X > 0) % 6 + (X > 0)) for X in (each["input_ids"] for each in padded(sequences, 4))]
    metrics = "accuracy" if spelling == "masked" else None
    sweep = sweep_torch(Causal().table, batches, valid=batches, loss=loss, metrics=metrics, **QUICK)
    X, y = (pad_sequence([row for part in parts for row in part], True) for parts in zip(*batches, strict=True))
    output = sweep.model(1)(X)
    assert_allclose(sweep.valid_loss[1], loss(output, y).item())
    if metrics:
        assert_allclose(sweep.metrics["accuracy"].values[1], (output.argmax(-1) == y)[y != 0].double().mean())


def test_class_weights_under_autocast():
    X, y = rows(40, 0)

    def step(model, batch):
        with torch.autocast("cpu", torch.bfloat16):
            return F.cross_entropy(model(batch[0]), batch[1], weight=WEIGHTS.float())

    data = X.float(), y
    sweep = sweep_torch(linear().float(), data, valid=data, step=step, batch_size=7, **QUICK)
    assert_allclose(sweep.valid_loss[1], step(sweep.model(1), data).item(), rtol=1e-3)


def test_a_single_value_beside_a_mean_is_no_count():
    X, y = rows(41, 0)

    def step(model, batch):
        output = model(batch[0])
        return F.cross_entropy(output, batch[1]), output.abs().mean()

    metrics = {"size": lambda output, y: output}
    sweep = sweep_torch(linear(), (X, y), valid=(X, y), step=step, eval_step=step, metrics=metrics, **QUICK)
    assert_allclose(
        [sweep.valid_loss[1], sweep.metrics["size"].values[1]], torch.stack(step(sweep.model(1), (X, y))).detach()
    )
    with pytest.raises(ValueError, match="must be the batch's sum"):
        sweep_torch(linear(), (X, y), step=step, eval_step=lambda model, batch: (step(model, batch)[0], len(batch[1])))


def test_a_metric_on_sequences_that_come_first():
    X = rows(60, 0)[0].reshape(5, 12, 5)
    batches = [(part, part[..., :1]) for part in X.split(4, dim=1)]

    def step(model, batch):
        output = model(batch[0]).cumsum(0)
        return F.mse_loss(output, batch[1]), output

    def last(output, y):
        return (output[-1] - y[-1]).abs().mean()

    sweep = sweep_torch(linear(1), batches, valid=batches, step=step, metrics=last, **QUICK)
    assert_allclose(sweep.metrics["last"].values[1], last(sweep.model(1)(X).cumsum(0), X[..., :1]).item())


@pytest.mark.parametrize("n_rows", [33, 34])
@pytest.mark.parametrize("n_terms", [1, 2])
def test_a_last_batch_with_as_many_rows_as_the_loss_has_terms(n_rows, n_terms):
    def loss(output, y):
        return sum(F.cross_entropy(output * k, y, weight=WEIGHTS) for k in range(1, n_terms + 1)) / n_terms

    X, y = rows(n_rows, 1)
    batches = list(zip(X.split(8), y.split(8), strict=True))
    sweep = sweep_torch(linear(), rows(40, 0), valid=batches, loss=loss, **QUICK)
    assert_allclose(sweep.valid_loss, [loss(sweep.model(decay)(X), y).item() for decay in sweep.decays])


def test_half_a_sum_is_no_mean():
    def half_sum(model, batch):
        return (model(batch[0])[:, 0] - batch[1]).square().sum() / 2, len(batch[1])

    X, y = rows(41, 1)
    sweep = sweep_torch(linear(), rows(40, 0), valid=(X, y), loss=F.cross_entropy, eval_step=half_sum, **QUICK)
    assert_allclose(sweep.valid_loss, [half_sum(sweep.model(decay), (X, y))[0].item() / 41 for decay in sweep.decays])
