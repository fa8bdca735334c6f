"""The same cells give the same types, model and verdict, in any order, block size or container."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import refused

from weightdecay import fit_table, load_model

N = 420


def german(value):
    return f"{value:,.3f}".rstrip("0").rstrip(",.").translate(str.maketrans(",.", ".,"))


def late(common, rare, count=12):
    """What tells the column's type comes only in its last rows."""
    return np.array([*common[: N - count], *np.resize(np.array(rare, object), count)], object)


def dates(rng):
    return pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, N), "D")


COLUMNS = {  # each with the type that it must get, or None if it must be left out
    "amount": ("number", lambda rng: rng.normal(size=N)),
    "gappy": ("number", lambda rng: np.where(rng.random(N) < 0.1, np.nan, rng.normal(size=N).round(2))),
    "rooms": ("number", lambda rng: rng.integers(1, 7, N)),
    "money": ("number", lambda rng: late(rng.integers(1, 999, N).astype(str), ["$1,200.50", "$7"])),
    "share": ("number", lambda rng: [f"{value}%" for value in rng.integers(0, 99, N)]),
    "lap": ("number", lambda rng: [f"0{h}:{m:02}:07" for h, m in rng.integers(0, 9, (N, 2))]),
    "district": ("category", lambda rng: late(rng.choice(["120", "150"], N), ["020", "070"])),
    "zipcode": ("category", lambda rng: rng.choice([98001, 98004, 98039], N)),
    "floor": ("category", lambda rng: late(rng.choice(["1", "2", "3"], N), ["basement"])),
    "state": ("category", lambda rng: rng.choice(["CA", "ND", "NA", "", "Average", "Total"], N)),
    "note": ("category", lambda rng: late([""] * N, ['5" pipe', "two\nlines", "a, b"])),
    "member": ("boolean", lambda rng: rng.choice(["Yes", ""], N)),
    "paid": ("boolean", lambda rng: np.where(rng.random(N) < 0.5, 1, np.nan)),
    "sold": ("date", lambda rng: late([f"0{d}/0{m}/2020" for d, m in rng.integers(1, 9, (N, 2))], ["25/12/2020"])),
    "day": ("date", lambda rng: dates(rng).strftime("%Y%m%d").astype(int)),
    "step": (None, lambda rng: np.arange(N)),
    "patient": (None, lambda rng: np.arange(N) // 3),
    "name": (None, lambda rng: [f"row {number}" for number in range(N)]),
}


def random_table(seed):
    rng = np.random.default_rng(seed)
    names = ["amount", *rng.permutation(list(COLUMNS)[1:])[:9]]
    frame = pd.DataFrame({name: COLUMNS[name][1](rng) for name in names})
    frame["y"] = np.where(rng.random(N) < 0.03, np.nan, frame.amount + rng.normal(size=N))
    return frame.assign(tax=0.2 * frame.y) if seed % 3 == 0 else frame


def saved(frame, path):
    writers = {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".tsv": lambda: frame.to_csv(path, index=False, sep="\t"),
        ".xlsx": lambda: frame.to_excel(path, index=False),
        ".parquet": lambda: frame.to_parquet(path, index=False, row_group_size=50),
        ".feather": lambda: frame.reset_index(drop=True).to_feather(path),
        ".json": lambda: frame.to_json(path, orient="records", double_precision=15),
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True, double_precision=15),
    }
    writers[path.suffix]()
    return path


def story(result):
    summary = [re.sub(r"rows of .*?:", "rows:", line) for line in result.origin.summary]
    notes = [note for note in result.sweep.notes if "order" not in note]
    return result.model.features, result.origin.left_out, summary, notes


def assert_same(found, expected):
    assert story(found) == story(expected)
    assert_allclose(found.sweep.valid_loss, expected.sweep.valid_loss, rtol=1e-7, atol=1e-12)
    assert_allclose(found.model.coef, expected.model.coef, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_order_blocks_and_containers_change_nothing(seed, tmp_path, small_pieces):
    frame, options = random_table(seed), {"cv": 4 if seed % 2 else None, "decays": [0.01, 0.1, 1]}
    expected = fit_table(frame, "y", **options)
    types = {column.name: column.type for column in expected.model.encoder.columns}
    assert all(types.get(name) == COLUMNS[name][0] for name in frame if name in COLUMNS)
    assert any("give the target away" in note for note in expected.sweep.notes) == ("tax" in frame)
    with warnings.catch_warnings(action="ignore"):
        predictions = expected.model.predict(frame)
        forms = [".csv", ".xlsx", ".parquet", [".tsv", ".feather", ".json", ".jsonl"][seed % 4]]
        for size, rows in ((2**21, frame[::-1]), (700 + seed, frame), (1500, frame.sample(frac=1, random_state=seed))):
            small_pieces(size)
            for data in (
                rows,
                pa.Table.from_pandas(rows, preserve_index=False),
                *(saved(rows, tmp_path / f"t{each}") for each in forms),
            ):
                assert_same(fit_table(data, "y", **options), expected)
                assert_allclose(expected.model.predict(data), predictions.loc[rows.index], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("options", ["train", "train --copies apart", "fit --group patient", "fit --time day"])
def test_the_order_of_rows_changes_no_split(options, run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: COLUMNS[name][1](rng) for name in ("amount", "state", "patient", "day")})
    frame = pd.concat([frame.assign(y=frame.amount + rng.normal(size=N))] * 2)
    losses = []
    for rows in (frame, frame.sample(frac=1, random_state=0)):
        rows.to_csv("t.csv", index=False)
        losses.append(run(*options.split(), "t.csv", "--target", "y", "--json").json["valid_loss"])
    assert_allclose(*losses, rtol=1e-9)


@pytest.mark.parametrize("position", [0, 200, N])
@pytest.mark.parametrize("label", ["Total", ""])
def test_a_total_is_skipped_wherever_it_is(label, position, tmp_path, small_pieces):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"town": rng.choice(["a", "b"], N), "x": rng.random(N).round(3), "y": rng.random(N).round(3)})
    total = pd.DataFrame([[label, frame.x.sum(), frame.y.sum()]], columns=frame.columns)
    rows, expected = pd.concat([frame[:position], total, frame[position:]]), fit_table(frame, "y")
    small_pieces(300 + position)
    for data in (rows, saved(rows, tmp_path / "t.csv"), saved(rows, tmp_path / "t.xlsx")):
        found = fit_table(data, "y")
        assert_allclose(found.sweep.valid_loss, expected.sweep.valid_loss)
        assert "Skipped 1 row of totals (--all-rows)." in found.origin.summary
    assert fit_table(rows, "y", all_rows=True).origin.n_rows == N + 1


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("cells", [2**21, 200])
def test_a_decimal_mark_that_shows_late(reverse, cells, tmp_path, small_pieces):
    def fill(rows):
        (tmp_path / "t.csv").write_text("\n".join(["x;y", *rows[:: -1 if reverse else 1]]))
        return fit_table(tmp_path / "t.csv", "y").model.encoder.columns[0].range

    small_pieces(cells)
    whole = [f"{row % 7};{row % 11}" for row in range(400)]
    with refused(r"'8,995' may have.*--decimal"):
        fill([*whole, "8,995;3"])
    assert fill([*whole, "8,995;3,5"]) == (0, 8.995)
    assert fill(["2.500;1", *whole, "1;3,5"]) == (0, 2500)
    assert fill(["2.500;1", *whole, "1;3.5"]) == (0, 6)


def test_a_decimal_comma_holds_in_every_container(tmp_path):
    x = np.random.default_rng(0).uniform(500, 3000, 50).round(1)
    frame = pd.DataFrame({"x": [*map(german, x), "2.954"], "y": [*x, 2954]})
    assert fit_table(frame, "y", out=tmp_path, decays=[0]).model.coef == pytest.approx(1)
    new = pd.DataFrame({"x": ["6,096"], "other": ["a"]})
    with warnings.catch_warnings(action="ignore"):
        for data in (new, *(saved(new, tmp_path / f"n{each}") for each in (".csv", ".xlsx", ".parquet"))):
            assert load_model(tmp_path).predict(data).y[0] == pytest.approx(6.096)
        stored = pd.DataFrame({"x": [6.096, "n/a"], "other": "a"})
        assert load_model(tmp_path).predict(saved(stored, tmp_path / "s.xlsx")).y[0] == pytest.approx(6.096)


@pytest.mark.parametrize("seed", range(4))
def test_quotes_are_read_as_pandas_reads_them_wherever_the_text_is_cut(seed, tmp_path, small_pieces):
    rng = np.random.default_rng(seed)
    cells = ['5" pipe', '"two\nlines"', '"a,\n"', '"say ""hi""\nthen"', '""', "plain", '"x,""\n"""']
    lines = [f"{rng.choice(cells)},{rng.random()},{rng.choice(cells)},{rng.random()}" for _ in range(300)]
    (tmp_path / "t.csv").write_text("\n".join(["a,x,b,y", *lines]))
    expected = fit_table(pd.read_csv(tmp_path / "t.csv"), "y")
    small_pieces(30 + 7 * seed)
    assert_same(fit_table(tmp_path / "t.csv", "y"), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [("t.json", {}), ("t.json.gz", {"orient": "records"}), ("t.jsonl.gz", {"orient": "records", "lines": True})],
)
def test_json_keeps_numbers_under_names_like_dates(name, options, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"sold_at": rng.integers(10**9, 2 * 10**9, 60), "y": rng.random(60).round(3)})
    frame.to_json(tmp_path / name, **options)
    assert_allclose(fit_table(tmp_path / name, "y").sweep.valid_loss, fit_table(frame, "y").sweep.valid_loss)


@pytest.mark.parametrize("n_rows", range(30, 36))
def test_a_total_in_text_that_is_alone_in_its_block(n_rows, tmp_path, small_pieces):
    cents = np.random.default_rng(0).integers(100, 999, (n_rows, 2))
    lines = ["x,y", *(f"${x},${y}" for x, y in [*cents, cents.sum(axis=0)])]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    small_pieces(50)
    assert fit_table(tmp_path / "t.csv", "y").origin.n_rows == n_rows
