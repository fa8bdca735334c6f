import io
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from oracles import houses, refits
from sklearn.model_selection import KFold

from weightdecay import fit_table, load_model, sweep_exact, synthetic, textbook
from weightdecay.base import files
from weightdecay.engines.ridge.routes import careful
from weightdecay.engines.ridge.routes.choice import only


@pytest.fixture
def table(tmp_path):
    houses().to_csv(tmp_path / "t.csv", index=False)
    return "t.csv"


def test_demo_equals_the_chapters_trainers(run):
    found = run("demo", "--json", "--batch-size", 20, "--seed", 3).json
    start = torch.tensor(np.random.default_rng([3, 2]).standard_normal(201))
    train, test = (textbook.load_array([torch.tensor(a) for a in pair], 100) for pair in synthetic(seed=3))
    for name, trainer, bias, loss in (
        ("scratch", textbook.train_scratch, 0, textbook.squared_loss),
        ("concise", textbook.train_concise, 1, torch.nn.MSELoss()),
    ):
        assert found[name]["decays"] == [0, 5, 10]
        w, b = trainer(train, test, 5, start=(start[1:, None], bias * start[:1]))
        losses = [textbook.evaluate_loss(lambda X, w=w, b=b: X @ w + b, batches, loss) for batches in (train, test)]
        assert_allclose(
            [found[name][key][1] for key in ("train_loss", "valid_loss", "weight_norm")],
            [*losses, w.norm()],
            rtol=1e-9,
        )
    assert found["same_steps"]["gap"] < 1e-12


def test_demo_explains_and_never_overwrites(run):
    text = " ".join(run("demo").out.split())
    for phrase in (
        "never to the reported loss",
        "predicting the mean scores",
        "erases the random start",
        "exact",
    ):
        assert phrase in text
    assert run("demo", "--lr", 9, "--json").json["scratch"]["valid_loss"] == [None] * 3
    assert len(list(Path().glob("weightdecay-demo-*/curves.png"))) == 2


def test_the_commands_need_no_extra(table, tmp_path):
    script = """
import sys
sys.modules.update(torch=None, dask=None, distributed=None, pyarrow=None)
from weightdecay.cli.app import app
for line in ("demo", "train t.csv --target price", "fit t.csv --target price --out m", "predict m t.csv"):
    assert not app(line.split(), standalone_mode=False)
from weightdecay import sweep_torch
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    message = ended.stderr.split("MissingExtraError: ")[1].splitlines()[0]  # Python adds a line on the lazy import
    assert message.endswith('pip install ".[torch]"')


def test_fit_equals_refits_and_predict_reproduces_it(run, table):
    found = run("fit", table, "--target", "price", "--decay", 0.02, "--decay", 5, "--json", "--out", "m").json
    frame = houses()
    days = (pd.to_datetime(frame.sold) - pd.Timestamp(0)).dt.days
    X = np.column_stack([frame.area, frame.rooms, pd.get_dummies(frame.town), frame.garden == "yes", days])
    losses, coefs = refits(X, frame.price, [0.02, 5], standardize=True)
    assert (found["n_rows"], found["n_features"], found["best_decay"]) == (120, 7, 0.02)
    assert_allclose(found["valid_loss"], losses[:, 0])
    assert_allclose(list(found["coef"]["price"].values()), coefs[0, 0])
    assert_allclose(pd.read_csv("m/sweep.csv").valid_loss, losses[:, 0])

    frame.iloc[:, ::-1].assign(extra="x").rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",", index=False)
    predictions = pd.read_csv(io.StringIO(run("predict", "m/model.json", "new.csv").out))
    assert_allclose(predictions.price, X @ coefs[0, 0] + found["intercept"]["price"])


def test_predict_fills_gaps_keeps_identifiers_and_names_what_is_missing(run, table):
    run("fit", table, "--target", "price", "--out", "m")
    Path("new.csv").write_text(
        "id,area,rooms,town,garden,sold\n007,,2,Mars,no,2021-03-04\n=1+1,900,2,north,no,2021-03-04\n"
    )
    printed = run("predict", "m", "new.csv", "--keep", "id", "--out", "p.csv")
    assert "1 missing cell" in printed.err
    assert "1 unseen level" in printed.err
    assert [line.split(",")[0] for line in Path("p.csv").read_text().splitlines()] == ["id", "007", "'=1+1"]
    Path("new.csv").write_text("area,rooms,town,garden,sold\nNA,NA,NA,NA,NA\n")
    assert float(run("predict", "m", "new.csv").out.split()[1]) == pytest.approx(houses().price.mean())
    Path("new.csv").write_text("area,town,garden,sold\n1,a,no,2021-03-04\n")
    assert "no column 'rooms'" in run("predict", "m", "new.csv", expect=2).err
    assert "would be overwritten" in run("predict", "m", table, "--out", table, expect=2).err


@pytest.mark.parametrize("command", ["fit", "train"])
def test_test_rows_change_nothing(command, run, table):
    other = houses(30, seed=1).assign(town="Mars", area=1e5)
    other.to_csv("test.csv", index=False)
    run(command, table, "--target", "price", "--out", "a")
    found = run(command, table, "--target", "price", "--out", "b", "--test", "test.csv", "--json").json
    assert Path("a/model.json").read_bytes() == Path("b/model.json").read_bytes()
    with pytest.warns(UserWarning, match="unseen"):
        assert_allclose(found["test_loss"]["price"], np.mean((load_model("a").predict(other).price - other.price) ** 2))


def test_train_takes_no_fill_from_held_out_rows(run):
    frame = houses(20).assign(area=2.0 ** np.arange(20), town=["North", "South"] * 5 + list("abcdefghij"))
    frame.to_csv("t.csv", index=False)
    run("train", "t.csv", "--target", "price", "--out", "m", "--valid-fraction", 0.5, "--categorical", "town")
    area, _, town, *_ = load_model("m").encoder.columns
    trained_on = [bool(round(area.fill * 10) >> row & 1) for row in range(20)]  # each row is one bit of the sum
    assert sum(trained_on) == 10
    assert dict(zip(town.levels, town.counts, strict=True)) == frame.town[trained_on].value_counts().to_dict()
    assert {path.name for path in Path("m").iterdir()} == {
        "model.json",
        "sweep.csv",
        "report.html",
        "curves.png",
    }


def test_the_reports_command_repeats_the_run(run, table):
    from html import unescape

    run("fit", table, "--target", "price", "--cv", 4, "--rule", "1se", "--weight", "rooms", "--out", "my run")
    model = Path("my run/model.json").read_bytes()
    command = unescape(Path("my run/report.html").read_text("utf-8").split("<pre>")[1].split("</pre>")[0])
    Path("my run/model.json").unlink()
    run(*shlex.split(command)[1:])
    assert Path("my run/model.json").read_bytes() == model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv --target price", "no file absent.csv"),
        ("train t.csv --target prise", "Did you mean 'price'"),
        ("train t.csv --target price --decay -1", "negative"),
        ("train t.csv --target price --lr 50", "lr=50"),
        ("train t.csv --target price --valid-fraction 1", "--valid-fraction"),
        ("train t.csv --target town", "column 'town' holds classes, not numbers. Use fit"),
        ("fit t.csv --target price --drop price", "both --target and --drop"),
        ("fit t.csv --target price --cv 500", "more folds"),
        ("fit t.csv --target price --time town", "--time needs dates"),
        ("fit t.csv --target price --device cuda:99", "no usable device"),
        ("fit t.csv --target price --encoding klingon", "klingon"),
        ("demo --n-train 0", "n_train"),
    ],
)
def test_bad_input_exits_2_and_touches_nothing(arguments, message, run, table):
    Path("m").mkdir()
    Path("m/model.json").write_text("earlier")
    printed = run(*arguments.split(), "--out", "m", expect=2)
    assert message in printed.err
    assert (printed.out, [path.read_text() for path in Path("m").iterdir()]) == ("", ["earlier"])


def test_files_are_written_whole_or_not_at_all(tmp_path):
    files.write_files(tmp_path, {"a": b"old", "b": b"old"})
    with pytest.raises(TypeError):
        files.write_files(tmp_path, {"a": b"new", "b": None})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old", "b": b"old"}


def notes(frame, **options):
    return " ".join(fit_table(frame, "price", **options).sweep.notes)


def test_the_verdict_on_the_table():
    frame = houses(300)
    assert not any(word in notes(frame) for word in ("--time", "--group", "--drop"))
    assert "from taxed, which may give the target away" in notes(frame.assign(taxed=(frame.price * 1.2).round()))
    assert "--time sold" in notes(frame.sort_values("sold"))
    assert "--time" not in notes(frame.sort_values("sold"), time="sold") + notes(frame.sort_values("price"))
    assert "ordered or grouped" in notes(frame.assign(price=frame.price + 40 * np.sin(np.arange(300) / 9)))
    assert "--group agent_id" in notes(frame.assign(agent_id=np.arange(300) * 7 % 30))


@pytest.mark.parametrize(
    ("name", "target", "n_rows", "n_features", "rmse"),
    [
        ("Hitters.csv", "Salary", 263, 19, 338.3),
        ("gasoline.csv", "octane", 60, 401, 0.210),
        ("AmesHousing.txt", "SalePrice", 2930, 341, 27_950),
        ("diabetes.data", "Y", 442, 10, None),
        ("prostate.data", "lpsa", 97, 9, None),
        ("winequality-red.csv", "quality", 1599, 11, None),
        ("ENB2012_data.xlsx", "Y1", 768, 9, None),
    ],
)
def test_real_tables(name, target, n_rows, n_features, rmse, run, shared):
    found = run("fit", shared(f"data/{name}"), "--target", target, "--json").json
    assert (found["n_rows"], found["n_features"]) == (n_rows, n_features)
    assert rmse is None or min(found["valid_loss"]) ** 0.5 == pytest.approx(rmse, rel=0.003)


def test_bike_days(run, shared):
    command = "fit", shared("data/day.csv"), "--target", "cnt"
    assert "casual, registered" in run(*command, "--json").json["notes"][0]
    found = run(*command, "--drop", "casual", "--drop", "registered", "--time", "dteday", "--json").json
    assert min(found["valid_loss"]) ** 0.5 == pytest.approx(1280, rel=0.02)


def test_wine_by_training(run, shared):
    found = run("train", shared("data/winequality-red.csv"), "--target", "quality", "--json").json
    assert min(found["valid_loss"]) ** 0.5 == pytest.approx(0.65, abs=0.04)
    assert_allclose(found["valid_loss"], found["exact"]["valid_loss"], rtol=0.03)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize(("n_levels", "lone"), [(4, 0), (4, 2), (250, 0), (250, 30)])
def test_categories_give_the_answer_of_their_one_hot_matrix(n_levels, lone, cv, standardize, monkeypatch):
    rng, n = np.random.default_rng(0), 2000
    level = np.r_[np.arange(n - lone) % n_levels, n_levels + np.arange(lone)]
    frame = pd.DataFrame({"x": rng.normal(size=n), "a": [f"L{i:03}" for i in level], "b": rng.choice(list("pqr"), n)})
    y = frame.x + rng.normal(size=level.max() + 1)[level] + rng.normal(size=n)
    options = {"cv": cv and KFold(cv, shuffle=True, random_state=0), "standardize": standardize}
    found = fit_table(frame.assign(y=y), "y", **options).sweep
    assert ("fast" in found.settings["route"]) == (not lone or cv is not None)
    monkeypatch.setattr(careful, "_FEWEST_SQUARED", n)
    with only("QR"):
        expected = sweep_exact(pd.get_dummies(frame), y, **options)
    for name in ("decays", "valid_loss", "train_loss", "weight_norm", "dof"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8, err_msg=name)
    assert_allclose(found.model(0).coef[0], expected.model(0).coef, atol=1e-8)
