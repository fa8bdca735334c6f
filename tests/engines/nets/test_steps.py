"""Recipes by steps, each against a loop written by hand."""

import itertools
import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset

from weightdecay import param_groups, plot, sweep_torch

DECAYS = [0, 0.5, 3]


@pytest.fixture
def problem():
    torch.manual_seed(0)
    X = torch.randn(70, 5, dtype=torch.float64)
    y = (X[:, 0] + torch.randn(70) > 0).long()
    model = nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Dropout(0.1), nn.Linear(12, 2)).double()
    return model, (X[:44], y[:44]), (X[44:], y[44:])


def epochs_of(train):
    order = torch.Generator().manual_seed(0)
    while True:
        yield [(train[0][rows], train[1][rows]) for rows in torch.randperm(len(train[0]), generator=order).split(8)]


def by_hand(model, groups, optimizers, schedulers=(), clip=None, before_step=lambda: None):
    torch.manual_seed(0)
    for group in groups:
        model.train().zero_grad()
        for X, y in group:
            (F.cross_entropy(model(X), y) / len(group)).backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        with torch.no_grad():
            before_step()
        for each in (*optimizers, *schedulers):
            each.step()
    return model.eval()


def assert_same(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("strategy", ["stacked", "loop"])
@pytest.mark.parametrize("name", ["adamw", "sgd"])
@pytest.mark.parametrize(
    "length", [{"max_steps": 9, "eval_every_steps": 2}, {"epochs": 4}, {"epochs": 4, "eval_every_steps": 3}]
)
def test_warm_up_clipping_and_accumulation(problem, strategy, name, length):
    start, train, valid = problem
    recipe = {"lr": 0.05, "lr_schedule": "cosine", "warmup": 0.25, "clip_grad_norm": 0.2, "accumulate": 4}
    options = {"decays": DECAYS, "batch_size": 8, "strategy": strategy, "optimizer": name}
    sweep = sweep_torch(start, train, valid=valid, loss=F.cross_entropy, **options, **recipe, **length)
    if "epochs" in length:
        groups = [part for epoch in itertools.islice(epochs_of(train), 4) for part in (epoch[:4], epoch[4:])]
    else:
        batches = itertools.chain.from_iterable(epochs_of(train))
        groups = [list(itertools.islice(batches, 4)) for _ in range(9)]
    rise = math.ceil(len(groups) / 4)

    def factor(step):
        return step / rise if step < rise else (1 + math.cos(math.pi * (step - rise) / (len(groups) - rise))) / 2

    for decay in DECAYS:
        model = deepcopy(start)
        optimizer = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[name](param_groups(model, decay), lr=0.05)
        assert_same(
            sweep.model(decay),
            by_hand(model, groups, [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, factor)], 0.2),
        )
    assert sweep.settings["strategy"] == strategy


def muon_and_adamw(model, decay, lr):
    rest = [
        {"params": [model[3].weight], "weight_decay": decay},
        {"params": [model[0].bias, model[3].bias], "lr": lr / 3},
    ]
    return [
        torch.optim.Muon([model[0].weight], lr=2 * lr, weight_decay=decay),
        torch.optim.AdamW(rest, lr, weight_decay=0),
    ]


@pytest.mark.parametrize("timing", ["scheduler", "lr_schedule"])
def test_optimizers_and_schedulers_of_your_own(problem, timing):
    start, train, _ = problem

    def scheduler(optimizer, steps):
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)

    given = {"scheduler": scheduler} if timing == "scheduler" else {"lr_schedule": lambda step: 1 - step / 12}
    options = {"loss": F.cross_entropy, "decays": DECAYS, "batch_size": 8, "lr": 0.02, "epochs": 2}
    sweep = sweep_torch(start, train, optimizer=muon_and_adamw, **given, **options)
    groups = [[batch] for epoch in itertools.islice(epochs_of(train), 2) for batch in epoch]
    optimizers = muon_and_adamw(model := deepcopy(start), 3, 0.02)
    assert_same(sweep.model(3), by_hand(model, groups, optimizers, [scheduler(each, 12) for each in optimizers]))
    assert list(sweep.history.layer_norms) == ["0.weight", "3.weight"]


@pytest.mark.parametrize("strategy", ["stacked", "loop"])
@pytest.mark.parametrize("name", ["adamw", "adam"])
def test_decay_toward_the_start(problem, strategy, name):
    start, train, _ = problem
    options = {"loss": F.cross_entropy, "decays": DECAYS, "batch_size": 8, "lr": 0.05, "strategy": strategy}
    sweep, model = sweep_torch(start, train, optimizer=name, decay_to="start", epochs=2, **options), deepcopy(start)
    pairs = [(model[layer].weight, start[layer].weight.detach()) for layer in (0, 3)]

    def pull():
        for weights, first in pairs:
            weights.sub_(0.05 * 3 * (weights - first)) if name == "adamw" else weights.grad.add_(3 * (weights - first))

    groups = [[batch] for epoch in itertools.islice(epochs_of(train), 2) for batch in epoch]
    assert_same(sweep.model(3), by_hand(model, groups, [torch.optim.Adam(model.parameters(), 0.05)], before_step=pull))
    assert sweep.weight_norm[2] == pytest.approx(math.hypot(*((w - first).norm().item() for w, first in pairs)))


@pytest.mark.parametrize("strategy", ["stacked", "loop"])
def test_the_best_evaluation_and_patience(problem, strategy):
    start, train, valid = problem
    options = {"valid": valid, "loss": F.cross_entropy, "decays": DECAYS, "lr": 0.05, "batch_size": 8, "epochs": 20}
    options |= {"strategy": strategy, "metrics": "accuracy"}
    whole, best = sweep_torch(start, train, **options).history, sweep_torch(start, train, keep="best", **options)
    lowest = whole.valid_loss.argmin(axis=0)
    assert_allclose(best.valid_loss, whole.valid_loss.min(axis=0))
    assert_allclose(best.metrics["accuracy"].values, whole.metrics["accuracy"][lowest, range(3)])
    assert_allclose(best.kept_at, lowest + 1)
    assert F.cross_entropy(best.model(0)(valid[0]), valid[1]).item() == pytest.approx(best.valid_loss[0])

    patient = sweep_torch(start, train, patience=2, **options)
    ends = [next((e for e in range(20) if e - curve[: e + 1].argmin() >= 2), 19) for curve in whole.valid_loss.T]
    assert_allclose(patient.valid_loss, whole.valid_loss[ends, range(3)])
    assert min(ends) < 19 and len(patient.history.epochs) == max(ends) + 1
    assert {"Held-out accuracy during training", "Each layer at"} <= {
        ax.get_title().split(" decay")[0] for ax in plot(patient).axes
    }


def test_an_endless_loader_is_only_sampled_for_its_loss():
    class Endless(IterableDataset):
        served = 0

        def __iter__(self):
            while True:
                Endless.served += 1
                yield (x := torch.randn(3)), x[:1]

    options = {"loss": F.mse_loss, "decays": [0], "lr": 0.05, "max_steps": 200, "eval_every_steps": 10}
    sweep = sweep_torch(nn.Linear(3, 1), DataLoader(Endless(), 2), **options)
    assert sweep.train_loss[0] < 1e-3 and sweep.history.steps[-1] == 200 and Endless.served < 2 * 230
    assert sweep.timescales is None


def test_timescales(problem):
    start, train, valid = problem
    sweep = sweep_torch(start, train, valid=valid, loss=F.cross_entropy, decays=[2], lr=0.01, batch_size=11, epochs=1)
    assert_allclose(sweep.to_frame().timescale, 1 / (0.01 * 2 * 4))
    assert (sweep.decay_for(batch_size=22), sweep.decay_for(times_the_data=4)) == (4, 0.5)
    assert "rule of thumb" in repr(sweep)


def test_rows_of_dicts(problem):
    start, train, _ = problem
    rows = [{"x": x.tolist(), "labels": int(y)} for x, y in zip(*train, strict=True)]

    def step(model, batch):
        return F.cross_entropy(model(batch["x"].double()), batch["labels"])

    def collate(rows):
        return {key: torch.tensor([row[key] for row in rows]) for key in rows[0]}

    expected = sweep_torch(start, train, loss=F.cross_entropy, decays=[1], epochs=2, strategy="loop")
    for given in {}, {"collate_fn": collate}:
        found = sweep_torch(start, rows, step=step, decays=[1], epochs=2, **given)
        assert_allclose(found.train_loss, expected.train_loss, rtol=0.02)


def clipping_step(model, batch):
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    return F.cross_entropy(model(batch[0]), batch[1])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"loss": None, "step": clipping_step}, "Pass clip_grad_norm="),
        ({"max_steps": 5, "epochs": 2}, "leave out epochs"),
        ({"warmup": 999}, "longer than the run"),
        ({"keep": "best"}, "need valid="),
        ({"optimizer": torch.optim.AdamW}, "lambda model, decay, lr"),
        ({"optimizer": lambda model, decay, lr: torch.optim.AdamW(model.parameters(), lr)}, "all strengths would be"),
        ({"optimizer": lambda *_: torch.optim.AdamW(nn.Linear(1, 1).parameters())}, "its model argument"),
        ({"scheduler": lambda optimizer, _: torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)}, "needs a loss"),
        ({"scheduler": lambda *_: None, "warmup": 1}, "leave out lr_schedule and warmup"),
    ],
)
def test_refusals(problem, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        sweep_torch(*problem[:2], **{"loss": F.cross_entropy} | options)


def test_a_schedule_that_never_got_going_is_named(problem):
    sweep = sweep_torch(*problem[:2], loss=F.cross_entropy, decays=[0], lr_schedule=lambda t: min(t / 500, 1))
    assert "name its argument step" in sweep.notes[0]


def test_lora_with_a_padding_collator_matches_trainer(tmp_path):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 20,
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    config = transformers.BertConfig(
        hidden_dropout_prob=0, attention_probs_dropout_prob=0, initializer_range=0.5, **sizes
    )
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"])
    start = peft.get_peft_model(transformers.BertForSequenceClassification(config), lora)
    tokenizer = transformers.BertTokenizer(
        vocab={word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]"])}
    )
    rng, collator = np.random.default_rng(0), transformers.DataCollatorWithPadding(tokenizer)
    rows = [{"input_ids": rng.integers(4, 20, rng.integers(3, 9)).tolist(), "label": i % 2} for i in range(24)]

    class InOrder(transformers.Trainer):
        def _get_train_sampler(self, *_):
            return torch.utils.data.SequentialSampler(rows)

    arguments = {"learning_rate": 0.01, "weight_decay": 2.0, "warmup_steps": 2, "per_device_train_batch_size": 8}
    settings = transformers.TrainingArguments(tmp_path, save_strategy="no", report_to=[], use_cpu=True, **arguments)
    trainer = InOrder(deepcopy(start), settings, collator, rows)
    trainer.train()
    recipe = {"lr": 0.01, "lr_schedule": "linear", "warmup": 2, "clip_grad_norm": 1, "epochs": 3, "batch_size": 8}
    data = {"valid": rows, "collate_fn": collator, "shuffle": False, "metrics": "accuracy"}
    sweep = sweep_torch(start, rows, step=lambda model, batch: model(**batch), decays=[0, 2], **recipe, **data)
    torch.testing.assert_close(sweep.model(2).state_dict(), trainer.model.state_dict(), rtol=1e-3, atol=2e-5)


def test_a_16_bit_model_is_scored_in_32_bits(problem):
    start, *sets = problem
    train, valid = ((X.bfloat16(), y) for X, y in sets)
    sweep = sweep_torch(start.bfloat16(), train, valid=valid, loss=F.cross_entropy, decays=[0], metrics="accuracy")
    assert sweep.valid_loss[0] == pytest.approx(F.cross_entropy(sweep.model()(valid[0]).float(), valid[1]).item())
