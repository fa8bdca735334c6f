import random
import warnings
from copy import deepcopy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune
from torch.utils.data import DataLoader, Subset, TensorDataset

from weightdecay import from_decay, param_groups, sweep_sgd, sweep_torch, synthetic
from weightdecay.engines.nets import plan

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
STRATEGIES = ["stacked", "loop"]
DECAYS = [0, 0.1, 2]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def data(n=43, seed=0):
    X = torch.randn(n, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return X, X[:, :3].argmax(1)


def build(make):
    torch.manual_seed(0)
    return make().double()


def mlp():
    return nn.Sequential(nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))


def separate_run(model, decay, kind=torch.optim.AdamW, options=None, schedule=None, device="cpu"):
    model, (X, y) = (
        (deepcopy(model) if isinstance(model, nn.Module) else model()).to(device).train(),
        (part.to(device) for part in data()),
    )
    trainable = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trainable if (p.ndim > 1) == big], "weight_decay": decay * big} for big in (True, False)
    ]
    optimizer = kind(groups, lr=0.02, **options or {})
    by_step = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 15) if schedule == "cosine" else None
    by_epoch = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule) if callable(schedule) else None
    order = torch.Generator().manual_seed(0)
    torch.manual_seed(0)
    for _ in range(3):
        for rows in torch.randperm(len(X), generator=order).split(10):
            optimizer.zero_grad()
            F.cross_entropy(model(X[rows]), y[rows]).backward()
            optimizer.step()
            by_step and by_step.step()
        by_epoch and by_epoch.step()
    return model.eval()


def run(model, train=None, **options):
    usual = {
        "valid": data(25, 1),
        "loss": F.cross_entropy,
        "decays": DECAYS,
        "lr": 0.02,
        "epochs": 3,
        "batch_size": 10,
    }
    return sweep_torch(model, data() if train is None else train, **usual | options)


def assert_same_state(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("schedule", [None, "cosine", lambda epoch: 0.5**epoch])
@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("sgd", torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        ("sgd", torch.optim.SGD, {"maximize": True}),
        ("adam", torch.optim.Adam, {"amsgrad": True}),
        ("adamw", torch.optim.AdamW, {"betas": (0.8, 0.9)}),
    ],
)
def test_each_strength_equals_a_separate_run(name, kind, options, schedule, strategy, device):
    model, (X, y) = build(mlp), (part.to(device) for part in data(25, 1))
    sweep = run(
        model,
        optimizer=name,
        optimizer_options=options,
        lr_schedule=schedule,
        strategy=strategy,
        metrics="accuracy",
        device=device,
    )
    assert sweep.settings["strategy"] == strategy
    assert sweep.settings.get("cuda_graphs", False) == (device == "cuda" and strategy == "stacked" and not schedule)
    for index, decay in enumerate(DECAYS):
        expected = separate_run(model, decay, kind, options, schedule, device)
        assert_same_state(sweep.model(decay), expected)
        assert_allclose(sweep.valid_loss[index], F.cross_entropy(expected(X), y).item(), rtol=1e-9)
        assert_allclose(sweep.metrics["accuracy"].values[index], (expected(X).argmax(1) == y).double().mean().item())
        assert_allclose(
            sweep.weight_norm[index], torch.hypot(expected[0].weight.norm(), expected[3].weight.norm()).item()
        )


class Odd(nn.Module):
    """Layers a (6 → 6) and b (6 → 3), and one peculiarity."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.a, self.b, self.calls = kind, nn.Linear(6, 6), nn.Linear(6, 3), 0
        self.other = {"twice": self.a, "gru": nn.GRU(6, 6), "lstm": nn.LSTM(6, 6)}.get(kind, nn.Linear(6, 6))
        self.held = [self.a.weight] * (kind == "list")
        self.register_buffer("seen", torch.zeros(6))
        self.a.requires_grad_(kind != "frozen")
        if kind == "tied":
            self.other.weight = self.a.weight

    def forward(self, X):
        hidden = self.a(X.relu_() if self.kind == "in place" else X).tanh()
        if self.kind in ("twice", "tied"):
            hidden = self.other(hidden)
        elif self.kind == "list":
            hidden = hidden @ self.held[0]
        elif self.kind in ("gru", "lstm"):
            hidden = self.other(hidden[None])[0][0]
        elif self.kind == "dropout":
            hidden = F.dropout(hidden, 0.3, self.training)
        elif self.kind == "counter" and self.training:
            self.calls += 1
            hidden = hidden / self.calls
        elif self.kind == "new buffer" and self.training:
            self.seen = self.seen + hidden.detach().mean(0)
        elif self.kind == "late branch" and len(X) == 3 and hidden.sum() > 0:
            hidden = -hidden
        return self.b(hidden)


STACKABLE = ["unused", "frozen", "twice", "tied", "dropout", "in place"]


@pytest.mark.parametrize("strategy", ["auto", *STRATEGIES])
@pytest.mark.parametrize("kind", [*STACKABLE, "list", "gru", "lstm", "counter", "new buffer", "late branch"])
def test_peculiar_models_get_the_right_answer_and_stay_untouched(kind, strategy):
    model, train = build(lambda: Odd(kind)), data()
    before, parameters = deepcopy(model), list(model.parameters())
    with warnings.catch_warnings(record=True, action="always") as caught:
        sweep = run(model, train, strategy=strategy)
    assert sweep.settings["strategy"] == ("stacked" if kind in STACKABLE and strategy != "loop" else "loop")
    assert any("can't be stacked" in str(w.message) for w in caught) == (
        strategy == "stacked" and kind not in STACKABLE
    )
    trained = sweep.model(2)
    assert_same_state(trained, separate_run(model, 2))
    assert_same_state(model, before)
    assert all(a is b and a.grad is None for a, b in zip(model.parameters(), parameters, strict=True))
    assert torch.equal(train[0], data()[0])
    assert (trained.other.weight is trained.a.weight) if kind == "tied" else type(trained) is Odd
    if kind == "frozen":
        assert torch.equal(trained.a.weight, model.a.weight)
        assert torch.equal(trained.other.weight, model.other.weight)


class HomeMadeNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(6))

    def forward(self, X):
        return X * self.gain


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("optimizer", "expected"), [("sgd", 0.95), ("adamw", 0.95), ("adam", 0.9)])
def test_one_step_with_zero_gradients(optimizer, expected, strategy):
    model = nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6), HomeMadeNorm(), nn.Linear(6, 6)).double()
    model[3].weight = model[0].weight
    for parameter in model.parameters():
        nn.init.ones_(parameter)
    options = {
        "decays": [0.5],
        "lr": 0.1,
        "epochs": 1,
        "batch_size": 99,
        "optimizer": optimizer,
        "strategy": strategy,
    }
    sweep = run(model, loss=lambda output, y: 0 * output.sum(), **options)
    for parameter in sweep.model().parameters():
        assert_allclose(parameter.detach(), expected if parameter.ndim > 1 else 1, rtol=1e-7)
    assert_allclose(sweep.weight_norm, 6 * expected, rtol=1e-7)


def test_param_groups():
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm((2, 2)), nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False))
    model[2].weight = model[0].weight
    groups = param_groups(model, 0.1)
    assert (list(groups.decayed), list(groups.spared)) == (
        ["0.weight"],
        ["0.bias", "1.weight", "1.bias", "2.bias"],
    )
    assert [group["weight_decay"] for group in torch.optim.AdamW(groups).param_groups] == [0.1, 0]
    assert list(param_groups(model, 1, decay_filter=lambda name, p: name.startswith("0")).decayed) == ["0.bias"]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "loss",
    [F.cross_entropy, lambda out, y: F.binary_cross_entropy(out[:, 0].sigmoid(), y / 2.0 + out.new_zeros(1))],
)
@pytest.mark.filterwarnings("ignore:The model can't be stacked")
def test_a_diverging_copy_changes_no_other(strategy, loss):
    model, options = build(mlp), {"optimizer": "sgd", "strategy": strategy, "loss": loss}
    both, alone = run(model, decays=[0.1, 1e200], **options), run(model, decays=[0.1], **options)
    assert (both.diverged.tolist(), both.best_decay) == ([False, True], 0.1)
    assert_same_state(both.model(), alone.model())


def test_agrees_with_sweep_sgd_on_the_chapters_data():
    (X, y), valid = synthetic()
    layer, options = (
        build(lambda: nn.Linear(200, 1)),
        {"valid": valid, "epochs": 20, "batch_size": 5, "shuffle": False, "eval_every": 5},
    )
    start = {"coef_init": layer.weight, "intercept_init": layer.bias}
    linear = sweep_sgd(X, y, decays=[0, 5, 10], lr=0.003, standardize=False, **start, **options)
    net = sweep_torch(
        layer,
        (X, y),
        loss=nn.MSELoss(),
        optimizer="sgd",
        decays=from_decay([0, 5, 10], "torch"),
        lr=0.0015,
        **options,
    )
    for name in ("epochs", "train_loss", "valid_loss", "weight_norm"):
        assert_allclose(getattr(net.history, name), getattr(linear.history, name), rtol=1e-9)


def test_groups_and_threads_change_nothing(monkeypatch):
    model, threads = build(mlp), torch.get_num_threads()
    expected = run(model, decays=None)
    assert_allclose(expected.decays[[0, 1, -1]] * 0.02 * 15, [0, 0.01, 7.5])
    monkeypatch.setattr(plan, "_CPU_STACK_BYTES", 30_000)
    assert_allclose(
        run(model, decays=None, strategy="stacked").history.valid_loss, expected.history.valid_loss, rtol=1e-9
    )
    monkeypatch.setattr(plan, "_STACKS_ON_CPU", 0)
    events = []
    side_by_side = run(model, decays=None, callback=events.append)
    assert (side_by_side.settings["strategy"], torch.get_num_threads()) == ("loop", threads)
    assert_allclose(side_by_side.history.valid_loss, expected.history.valid_loss, rtol=1e-9)
    assert [event.done for event in events] == sorted({event.done for event in events})
    assert events[-1].done == events[-1].total


def test_repeats_give_standard_errors_and_metrics_can_choose():
    metrics = {"accuracy": "accuracy", "error": lambda output, y: (output.argmax(1) != y).double().mean()}
    sweep = run(lambda: mlp().double(), repeats=3, metrics=metrics)
    singles = [run(lambda: mlp().double(), seed=seed) for seed in range(3)]
    losses = np.array([single.valid_loss for single in singles])
    assert_allclose([sweep.valid_loss, sweep.valid_se], [losses.mean(axis=0), losses.std(axis=0, ddof=1) / 3**0.5])
    assert_same_state(sweep.model(0.1), singles[0].model(0.1))
    assert singles[0].valid_se is None
    best = sweep.decays[sweep.metrics["accuracy"].values > sweep.metrics["accuracy"].values.max() - 1e-9][-1]
    assert sweep.select(metric="accuracy").best_decay == sweep.select(metric="error").best_decay == best


def test_every_kind_of_data():
    model, (X, y) = build(mlp), data()
    expected, dataset = run(model, shuffle=False).train_loss, Subset(TensorDataset(X, y), range(43))
    for train in (
        dataset,
        DataLoader(dataset, 10),
        list(DataLoader(dataset, 10)),
        list(dataset),
        (X.numpy(), y.int().numpy()),
    ):
        assert_allclose(run(model, train, shuffle=False).train_loss, expected, rtol=1e-9)
    assert_allclose(run(model, dataset).train_loss, run(model).train_loss, rtol=1e-9)

    def step(model, batch):
        output = model(batch["x"])
        return F.cross_entropy(output, batch["labels"]), output

    named = {"x": X, "labels": y}
    sweep = run(model, named, valid=named, loss=None, step=step, shuffle=False, metrics="accuracy")
    assert_allclose([sweep.train_loss, sweep.valid_loss], [expected, expected], rtol=1e-9)


@pytest.mark.parametrize("own_generator", [False, True])
def test_a_shuffling_loader_gives_every_strength_the_same_batches(own_generator):
    generator = torch.Generator().manual_seed(5) if own_generator else None
    model, loader = (
        build(lambda: Odd("dropout")),
        DataLoader(TensorDataset(*data()), 10, shuffle=True, generator=generator),
    )
    state = generator and generator.get_state()
    stacked, loop = run(model, loader, strategy="stacked", eval_every=3), run(model, loader, strategy="loop")
    assert_allclose(stacked.valid_loss, loop.valid_loss, rtol=1e-9)
    assert generator is None or torch.equal(generator.get_state(), state)


@pytest.mark.parametrize("interrupt", [None, KeyboardInterrupt, ZeroDivisionError])
def test_random_state_is_untouched(interrupt):
    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002

    def callback(_):
        if interrupt:
            raise interrupt

    before = states()
    with pytest.raises(interrupt) if interrupt else torch.no_grad():
        run(lambda: Odd("dropout").double(), callback=callback, repeats=2)
    assert states() == before


def test_lazy_layers_and_sparse_gradients():
    lazy = nn.Sequential(nn.LazyLinear(3, dtype=torch.float64))
    assert run(lazy).model()[0].weight.shape == (3, 6)
    assert nn.parameter.is_lazy(lazy[0].weight)
    model = nn.Sequential(nn.Embedding(3, 4, sparse=True), nn.Linear(4, 3))
    pair = (data()[1],) * 2
    sweep = run(model, pair, valid=pair, optimizer="sgd", decay_filter=lambda name, p: name == "1.weight")
    assert not torch.equal(sweep.model()[0].weight, model[0].weight)
    assert (np.diff(sweep.weight_norm) < 0).all()


ORIGINAL = build(mlp)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": nn.ReLU()}, "no trainable parameters"),
        ({"model": build(mlp).requires_grad_(False)}, "no trainable parameters"),
        ({"model": "resnet"}, "must be a torch.nn.Module"),
        ({"decay_filter": lambda name, p: False}, "No trainable parameter decays"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, r"one number.*shape \(10,\)"),
        ({"loss": None}, "Give one function"),
        (
            {"loss": None, "step": lambda model, batch: F.cross_entropy(ORIGINAL(batch[0]), batch[1])},
            "original model",
        ),
        ({"train": iter([data()])}, "one-shot"),
        ({"train": []}, "empty"),
        ({"train": DataLoader(TensorDataset(*data(3)), 10, drop_last=True)}, "empty"),
        ({"train": (data()[0], data(5)[1])}, "differ in rows"),
        ({"train": (data()[0] * np.nan, data()[1])}, "NaN"),
        ({"valid": (data()[0].index_fill(0, torch.tensor([40]), np.nan), data()[1])}, "NaN"),
        ({"optimizer_options": {"momentum": 0.9}}, "option 'momentum'"),
        ({"optimizer_options": {"weight_decay": 1}}, "decays="),
        ({"optimizer_options": {"betas": (2, 2)}}, "beta"),
        ({"optimizer": "lion"}, "one of"),
        ({"lr_schedule": "warm"}, "lr_schedule"),
        ({"metrics": ["f1"]}, "Metric 'f1'"),
        ({"device": "cuda:99"}, "no usable device"),
        ({"device": "abacus"}, "no usable device"),
    ],
)
def test_bad_input_is_named_before_training(changes, message):
    events = []
    with pytest.raises(ValueError, match=message):
        run(**{"model": ORIGINAL, "callback": events.append} | changes)
    assert events == []


@pytest.mark.parametrize("kind", ["parameter", "module", "activation"])
def test_gradient_hooks_act_as_in_a_separate_run(kind):
    def hook_on_output(module, inputs, output):
        if output.requires_grad:
            output.register_hook(lambda gradient: gradient.clamp(-0.05, 0.05))

    def make():
        model = build(mlp)
        if kind == "parameter":
            model[0].weight.register_hook(lambda gradient: 0 * gradient)
        elif kind == "module":
            model[3].register_full_backward_hook(lambda _, inputs, __: (inputs[0].clamp(-0.02, 0.02),))
        else:
            model[2].register_forward_hook(hook_on_output)
        return model

    assert_same_state(run(make()).model(0.1), separate_run(make, 0.1))


def test_a_frozen_part_in_eval_mode_stays_so_and_pruned_layers_train():
    model = build(mlp)
    model[:2].requires_grad_(False).eval()
    prune.l1_unstructured(model[3], "weight", 0.5)
    trained = run(model).model()
    assert_same_state(trained[:2], model[:2])
    assert not torch.equal(trained[3].weight_orig, model[3].weight_orig)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_scores_are_those_of_the_whole_held_out_set(strategy):
    X, y = data(25, 1)
    X, y = X[y.argsort()], y.sort().values
    y[20:] = -100
    loss = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 10, 3], dtype=torch.float64))
    metrics = {"auc": lambda output, y: roc_auc_score(y == 0, output[:, 0]), "accuracy": "accuracy"}
    sweep = run(build(mlp), valid=(X, y), loss=loss, strategy=strategy, batch_size=5, train=data(40), metrics=metrics)
    with torch.no_grad():
        output = sweep.model(0)(X)
    expected = loss(output, y), metrics["auc"](output[:20], y[:20]), (output.argmax(1) == y).sum() / 20
    assert_allclose(
        [sweep.valid_loss[0], *(metric.values[0] for metric in sweep.metrics.values())], expected, rtol=1e-6
    )


def test_a_data_sets_own_generator_is_shared_by_strengths_and_varied_by_repeats():
    class Noisy(Subset):
        def __getitems__(self, rows):
            return [(X + self.rng.normal(), y) for X, y in super().__getitems__(rows)]

        __getitem__ = Subset.__getitem__

    dataset = Noisy(TensorDataset(*data()), range(43))
    dataset.rng = np.random.default_rng(0)
    sweep = run(build(mlp), dataset, decays=[0, 1e-14], strategy="loop", shuffle=False, repeats=2)
    assert_allclose(*sweep.valid_loss, rtol=1e-9)
    assert sweep.valid_se[0] > 1e-4
    assert dataset.rng.random() == np.random.default_rng(0).random()


def test_autocast_around_a_sweep_is_refused():
    with torch.autocast("cpu"), pytest.raises(ValueError, match="inside step="):
        run(build(mlp))


def test_momentum_with_a_branch_that_starts_late():
    class Late(nn.Module):
        def __init__(self):
            super().__init__()
            self.usual, self.rare = nn.Linear(6, 3), nn.Linear(6, 3)

        def forward(self, X):
            return self.usual(X) + (self.rare(X) if len(X) < 10 else 0)

    model, options = build(Late), {"momentum": 0.9}
    sweep = run(model, optimizer="sgd", optimizer_options=options, strategy="loop")
    assert not torch.equal(sweep.model(0).rare.weight, model.rare.weight)
