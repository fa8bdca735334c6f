"""Models and loaders as people really have them."""

import itertools
from copy import deepcopy

import numpy as np
import pytest
import torch
from noisy_rows import Noisy
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset

from weightdecay import param_groups, sweep_torch
from weightdecay.engines.nets import batches


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pair(n=64):
    X = torch.randn(n, 4)
    return X, (X[:, :1] > 0).float()


def test_coupled_adam_gets_a_grid_of_its_own_and_early_stopping_is_mentioned():
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    noisy = np.where(rng.random(len(y)) < 0.3, rng.integers(0, 10, len(y)), y)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    options = {"valid": (X[500:] / 16, noisy[500:]), "loss": F.cross_entropy, "lr": 0.01, "epochs": 40}
    sweep = sweep_torch(model, (X[:500] / 16, noisy[:500]), optimizer="adam", **options)
    assert 1e-3 < sweep.best_decay < 3e-2
    weak = sweep_torch(model, (X[:500] / 16, noisy[:500]), decays=[0, 0.01], **options)
    assert any("Stopping early beats decay" in note for note in weak.notes)


def test_bfloat16_weights_decay_as_float32_ones_do():
    model, (X, y) = nn.Linear(4, 1), pair()
    options = {"loss": lambda output, y: 0 * output.mean(), "decays": [0, 0.1, 1], "epochs": 50}
    coarse = sweep_torch(deepcopy(model).bfloat16(), (X.bfloat16(), y.bfloat16()), **options)
    assert_allclose(coarse.weight_norm / coarse.weight_norm[0], (1 - 1e-3 * coarse.decays) ** 100, rtol=1e-5)
    weights = coarse.model(1).weight
    assert weights.dtype == torch.bfloat16 and weights.norm().item() == pytest.approx(coarse.weight_norm[2], rel=0.01)


def test_what_a_model_asks_to_spare():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.position, self.rates = nn.Parameter(torch.ones(1, 4)), nn.Parameter(torch.ones(4, 4))
            self.rates._no_weight_decay = True

        def no_weight_decay(self):
            return {"position"}

        def forward(self, X):
            return (X + self.position) @ self.rates

    model = nn.Sequential(Encoder(), nn.Linear(4, 1))
    assert list(param_groups(model, 1).decayed) == ["1.weight"]
    trained = sweep_torch(model, pair(), loss=lambda output, y: 0 * output.mean(), decays=[5]).model()
    assert (trained[0].position == 1).all() and (trained[0].rates == 1).all()
    assert trained[1].weight.norm() < model[1].weight.norm()


def test_a_pretrained_model_inside_an_adapter_trains_with_all_its_dropout():
    base = nn.Sequential(nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5)).requires_grad_(False), nn.Linear(8, 1))
    wrapped, data = nn.Sequential(base.eval()), pair()
    options = {"loss": F.mse_loss, "decays": [0.1], "epochs": 2}
    found = sweep_torch(wrapped, data, **options)
    assert_allclose(found.train_loss, sweep_torch(deepcopy(wrapped).train(), data, **options).train_loss)
    wrapped.train()[0][0].eval()
    assert "stayed in eval mode, as they came: 0.0." in sweep_torch(wrapped, data, **options).notes[0]


@pytest.mark.parametrize("role", ["train", "valid"])
def test_an_endless_loader_is_refused(role, monkeypatch):
    class Endless(IterableDataset):
        def __iter__(self):
            return itertools.repeat((torch.zeros(4), torch.zeros(1)))

    monkeypatch.setattr(batches, "_MOST_UNSIZED", 50)
    data = {"train": pair(), "valid": pair(), role: DataLoader(Endless(), 2)}
    with pytest.raises(ValueError, match=f"{role} seems to be endless"):
        sweep_torch(nn.Linear(4, 1), data["train"], valid=data["valid"], loss=F.mse_loss)


@pytest.mark.parametrize("strong", [30, 50, 100, 1e3, 1e6])
def test_a_loss_or_metric_that_raises_on_overflow_costs_only_that_run(strong):
    model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1), nn.Sigmoid())
    options = {"optimizer": "sgd", "lr": 0.1, "epochs": 30, "metrics": {"auc": lambda out, y: roc_auc_score(y, out)}}
    sweep = sweep_torch(model, pair(), valid=pair(), loss=nn.BCELoss(), decays=[0.01, strong], **options)
    assert (sweep.diverged.tolist(), sweep.best_decay) == ([False, True], 0.01)


def test_persistent_workers_and_a_steps_generator_give_every_strength_the_same_draws():
    loader, rng = DataLoader(Noisy(), 4, num_workers=1, persistent_workers=True), np.random.default_rng(0)

    def step(model, batch):
        return F.mse_loss(model(batch[0] + rng.normal()), batch[1])

    sweep = sweep_torch(nn.Linear(4, 1), loader, step=step, decays=[0, 1e-12], epochs=1, strategy="loop")
    assert_allclose(*sweep.train_loss)
    assert loader.persistent_workers and rng.random() == np.random.default_rng(0).random()


def test_another_default_device_and_a_full_card():
    model, data, options = nn.Linear(4, 1), pair(), {"loss": F.mse_loss, "decays": [0, 1, 2], "epochs": 1}
    loader = DataLoader(list(zip(*data, strict=True)), 16, shuffle=True)
    options |= {"valid": loader, "metrics": {"auc": lambda output, y: roc_auc_score(y, output)}}
    expected = sweep_torch(model, data, **options)
    torch.set_default_device("meta")
    try:
        found = sweep_torch(model, data, **options)
    finally:
        torch.set_default_device(None)
    assert_allclose(found.valid_loss, expected.valid_loss)

    def greedy(output, y):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with pytest.raises(ValueError, match=r"out of memory.*batch_size"):
        sweep_torch(model, data, loss=greedy)


@pytest.mark.parametrize("kind", ["lora", "prompt"])
def test_hugging_face_adapters(kind):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    config = transformers.LlamaConfig(
        vocab_size=20, hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2
    )
    config.attention_dropout = 0.3
    adapter = {
        "lora": peft.LoraConfig(task_type="CAUSAL_LM", layers_to_transform=[1]),
        "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    }[kind]
    model = peft.get_peft_model(transformers.LlamaForCausalLM(config).eval(), adapter)
    data = [{"input_ids": ids, "labels": ids} for ids in (torch.randint(20, (3, n)) for n in (2, 12))]
    options = {"decays": [0.1], "epochs": 1, "lr": 0.01, "metrics": "accuracy"}
    sweep = sweep_torch(model, data, valid=data, step=lambda model, batch: model(**batch), **options)

    optimizer = torch.optim.AdamW(param_groups(model.train(), 0.1), lr=0.01)
    torch.manual_seed(0)
    for batch in data:
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    tokens = [1, 11] if kind == "lora" else [2, 12]  # after a prompt, the first token is predicted too
    expected = np.average([model.eval()(**batch).loss.item() for batch in data], weights=tokens)
    assert_allclose(sweep.valid_loss, expected, rtol=1e-5)
