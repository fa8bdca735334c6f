"""A guess never overrules the data or the user, and is named when it acts."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import houses, refused

from weightdecay import fit_table, load_model

CASES = Path(__file__).with_name("cases")
RNG = np.random.default_rng(0)
PLAIN = pd.DataFrame(RNG.normal(size=(120, 2)).round(3), columns=["x", "y"])


def with_column(cells, name="c", **options):
    return fit_table(PLAIN.assign(**{name: np.resize(np.array(cells, object), 120)}), "y", **options)


def said(result):
    return " ".join(result.origin.summary + result.sweep.notes)


@pytest.mark.parametrize("level", ["Average", "Total"])
def test_a_level_is_no_total(level):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"kind": rng.choice([level, "Good", "Poor"], 200), "y": rng.poisson(1, 200)})
        assert fit_table(frame, "y", decays=[1]).origin.n_rows == 200


def test_subtotals_are_refused():
    parts = [part for _, part in houses()[["town", "area", "price"]].groupby("town")]
    rows = pd.concat([pd.concat([p, pd.DataFrame([p[["area", "price"]].sum()]).assign(town="Total")]) for p in parts])
    with refused(r"total of other rows.*--all-rows"):
        fit_table(rows, "price")


@pytest.mark.parametrize("level", ["ND", "NA", "None", "-"])
def test_a_blank_is_no_real_level(level):
    model = with_column(["CA", "NY", "TX", level]).model
    known = model.predict(pd.DataFrame({"x": 0, "c": ["CA", "NY", "TX", level]}))
    with pytest.warns(UserWarning, match="2 unseen levels"):
        assert_allclose(model.predict(pd.DataFrame({"x": 0, "c": ["", "?"]})), known.y.mean())


@pytest.mark.parametrize("cells", [["Yes", ""], ["Y", ""], ["TRUE", ""], ["1", ""], [1, None], ["Yes", "-"]], ids=str)
def test_ticks(cells, tmp_path):
    result, expected = with_column(cells, out=tmp_path), with_column([1, 0])
    assert_allclose(result.model.coef, expected.model.coef)
    assert "empty cell as the opposite answer, in c" in said(result)
    found = load_model(tmp_path).predict(pd.DataFrame({"x": 0, "c": ["yes", "no", None]}))
    assert_allclose(found, expected.model.predict(pd.DataFrame({"x": 0, "c": [1, 0, 0]})))


def test_a_declared_category_wins(tmp_path):
    frame = PLAIN.assign(c=pd.Categorical(np.resize([1, 2, 30], 120)), d=pd.Categorical(["low", "Low"] * 60))
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.feather")
    frame.astype({"c": str}).astype({"c": "category"}).to_stata(tmp_path / "t.dta", write_index=False)
    for data in (frame, *tmp_path.iterdir()):
        assert fit_table(data, "y").model.features == ["x", "c=1", "c=2", "c=30", "d=low"]
    assert fit_table(frame, "y", numeric="c").model.features[1] == "c"
    assert "(--verbatim)" in said(with_column(["low", "Low", "high"]))
    assert len(with_column(["low", "Low", "high"], verbatim="c").model.features) == 4


def test_polars():
    polars = pytest.importorskip("polars")
    assert_allclose(
        fit_table(polars.from_pandas(houses()), "price").model.coef, fit_table(houses(), "price").model.coef
    )


def test_a_cell_that_equals_a_columns_name(tmp_path):
    PLAIN.assign(axis=["x", "y", "z"] * 40).to_csv(tmp_path / "t.csv")
    assert fit_table(tmp_path / "t.csv", "y").origin.n_rows == 120


@pytest.mark.parametrize("target", ["9", "15", "M", "rings"])
def test_no_header(target):
    with refused(r"no header.*--header-row 0"):
        fit_table(CASES / "headerless.csv", target)
    result = fit_table(CASES / "headerless.csv", 4, header_row=0)
    assert (result.origin.n_rows, result.model.features[-2:]) == (40, ["2", "3"])
    assert len(result.model.predict(CASES / "headerless.csv", header_row=0)) == 40


@pytest.mark.parametrize("names", [[0, 1, 2], [2019, 2020, 2021], [428.0, 429.0, 431.0]], ids=str)
def test_numbers_may_be_names(names, tmp_path):
    PLAIN.assign(z=PLAIN.x**2).set_axis(names, axis=1).to_csv(tmp_path / "t.csv", index=False)
    assert fit_table(tmp_path / "t.csv", names[1]).origin.n_rows == 120


@pytest.mark.parametrize(
    ("name", "target", "feature"),
    [
        ("survey.csv", "Steak?", "Smoke? Response"),
        ("survey_multi.csv", "Fan?", "Which have you seen? Ep2=Ep2"),
        ("two_headers.xlsx", "Murder Rate", "Robbery Number"),
    ],
)
def test_a_header_of_two_rows(name, target, feature, run):
    command = "fit", CASES / name, "--target", target
    assert "--header-row 1 --header-row 2" in run(*command, expect=2).err
    found = run(*command, "--header-row", 1, "--header-row", 2, "--json").json
    assert found["n_rows"] == 30 and feature in next(iter(found["coef"].values()))


def test_stray_commas_compact_dates_codes_and_identifiers():
    assert fit_table(CASES / "stray_commas.csv", "y").model.features == ["x"]
    assert "date (2014-05-01 to 2014-06-09)" in said(fit_table(CASES / "iso_basic.csv", "y", time="date"))
    assert "categories, not amounts: zipcode (--numeric)" in said(fit_table(CASES / "zip.csv", "price"))
    assert fit_table(CASES / "zip.csv", "price", numeric="zipcode").model.features == ["zipcode", "sqft"]
    repeated, single = said(fit_table(CASES / "subject.csv", "y")), said(fit_table(CASES / "patient.csv", "case"))
    assert "subject# (identifier)" in repeated and "--group 'subject#'" in repeated
    assert "patient (identifier)" in single and "--group" not in single
    for name in ("patients", "visits per patient", "lines_of_code"):
        assert with_column([3, 5, 9], name).model.features == ["x", name]


def test_a_sentinel(run):
    command = "fit", CASES / "sentinel.csv", "--target", "co"
    assert "--missing -200" in run(*command, expect=2).err
    assert run(*command, "--numeric", "co", "--numeric", "sensor", "--json").json["n_rows"] == 300
    assert run(*command, "--missing", -200, "--json", "--out", "m").json["n_rows"] == 260
    with pytest.warns(UserWarning, match="2 missing cells"):
        found = load_model("m").predict(pd.DataFrame({"sensor": ["-200.0", None]}))
    assert found.co[0] == found.co[1]


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ([1, 2, 3, 4, 5, 98, 99], 99),
        ([*range(0, 50_000, 1000), -999, -999], -999),
        ([*np.linspace(1, 2, 20), 500], 500),
        ([0, *range(1950, 1970)], None),
        ([1, 10, 100], None),
        ([4.99, 9.99, 19.99, 99.99], None),
        ([-1, 0, 1], None),
        ([*range(18, 100, 9)], None),
    ],
)
def test_what_is_taken_for_a_sentinel(cells, code):
    if code is None:
        assert with_column(cells).model.features == ["x", "c"]
    else:
        with refused(f"--missing {code},"):
            with_column(cells)
        assert code not in with_column(cells, missing=[f"c={code}", 98]).model.encoder.columns[1].range


@pytest.mark.parametrize("cells", [["7%", "7"], ["$7", "¥1050"], ["1:02:10", "59:30"]], ids=str)
def test_mixed_units(cells):
    with refused("same units") as error:
        with_column(cells)
    assert all(repr(cell) in str(error.value) for cell in cells)
    assert "face value" in said(with_column(cells, numeric="c"))


def test_later_rows_must_keep_the_units():
    percent, dollars = with_column(["7%", "9%", "0"]).model, with_column(["$7", "9 USD", "8"]).model
    assert_allclose(*percent.predict(pd.DataFrame({"x": 0, "c": [0.08, 0.08]})).y)
    for model, cell in ((percent, 8), (dollars, "€8")):
        with refused("Write it as they were"):
            model.predict(pd.DataFrame({"x": [0], "c": [cell]}))


def test_durations_and_two_digit_years(tmp_path):
    frame = PLAIN.assign(lap=pd.to_timedelta(RNG.integers(0, 200_000, 120), "s"))
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert_allclose(fit_table(tmp_path / "t.csv", "y").model.coef, fit_table(frame, "y").model.coef)
    assert "c (2050-01-25 to 2060-01-25). Took two-digit years" in said(with_column(["25 Jan 50", "25 Jan 60"]))
    assert "c (1950-01-25 to 1960-01-25)" in said(with_column(["25 Jan 50", "25 Jan 60"], first_year=1930))


def test_a_folder_of_several_formats(tmp_path):
    PLAIN[:40].to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    PLAIN[40:80].to_csv(tmp_path / "b.txt", index=False, sep="\t")
    PLAIN[80:].to_excel(tmp_path / "c.xlsx", index=False)
    (tmp_path / "README.txt").write_text("Measured in May.\n")
    (tmp_path / "plot.png").write_bytes(b"\0")
    result = fit_table(tmp_path, "y")
    assert_allclose(result.model.coef, fit_table(PLAIN, "y").model.coef)
    assert "README.txt, plot.png" in said(result)


def test_messages_name_the_true_cause(tmp_path):
    with refused("has no column 'glucose'"):
        fit_table(CASES / "wavelengths.csv", "glucose")
    with refused("'lost' is not a number"):
        with_column([*(f"15{number:02}.8" for number in range(99)), "lost"])
    for name, content in (("t.xml", b"<a/>"), ("t.sav", b"x"), ("t.bin", b"\0\1"), ("t.zip", b"PK")):
        (tmp_path / name).write_bytes(content)
        with refused(r"\.parquet, \.feather, \.json"):
            fit_table(tmp_path / name, "y")
    for name in ("t.json", "t.dta", "t.feather"):
        (tmp_path / name).write_text("x,y\n1,2\n")
        with refused(f"{name} can't be read"):
            fit_table(tmp_path / name, "y")


def test_the_report_shows_each_columns_range(tmp_path):
    fit_table(PLAIN, "y", out=tmp_path)
    assert f"number, from {PLAIN.x.min():g} to {PLAIN.x.max():g}" in (tmp_path / "report.html").read_text("utf-8")


def test_real_files(run, shared):
    air = "fit", shared("data/AirQualityUCI.csv"), "--target", "CO(GT)"
    assert "--missing -200" in run(*air, expect=2).err
    found = run(*air, "--missing", -200, "--json").json
    assert min(found["valid_loss"]) ** 0.5 < 0.6 and not any("," in name for name in found["coef"]["CO(GT)"])
    assert "--header-row 0" in run("fit", shared("data/abalone.csv"), "--target", 9, expect=2).err
    assert run("fit", shared("data/abalone.csv"), "--target", 9, "--header-row", 0, "--json").json["n_rows"] == 4177
    crime = "fit", shared("data/us-crime-2.xlsx"), "--target", "Robbery"
    assert "--header-row 4 --header-row 5" in run(*crime, expect=2).err
    assert run(*crime, "--header-row", 4, "--header-row", 5, "--missing", "*", "--json").json["n_rows"] > 190
    claims = run("fit", shared("data/SingaporeAuto.csv"), "--target", "Clm_Count")
    assert "no better than" not in claims.out and "chance can explain" in claims.out


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series([10001, 10002, 60601, None] * 30, name="zip"),
        pd.Series([20190105, 20190220, 20201231, None] * 30, name="day"),
        pd.Series([1, 2, 3, None] * 30, name="c", dtype=float).astype("category"),
        pd.Series(pd.to_datetime(["2020-01-01", "2020-02-01", "2020-03-01"] * 40), name="c").astype("category"),
    ],
)
def test_a_model_of_a_frame_reads_what_pandas_writes_of_it(cells, tmp_path):
    frame = PLAIN.join(cells)
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = fit_table(frame, "y").model
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(model.predict(tmp_path / "t.csv"), model.predict(frame))
    if cells.dtype != "category":
        assert fit_table(tmp_path / "t.csv", "y").model.encoder.columns == model.encoder.columns


@pytest.mark.parametrize(
    ("trained", "later"),
    [([0, 30, 60], "20%"), (["0%", "30%", "59%"], 40), (["5:00", "7:30"], "0:05:00"), (["9:00", "14:00"], 14)],
)
def test_later_cells_in_another_form(trained, later):
    with refused("Write it as they were"):
        with_column(trained).model.predict(pd.DataFrame({"x": [0], "c": [later]}))


def test_what_is_no_total_and_what_is():
    brands = PLAIN.abs().assign(brand=["Colgate Total", "Crest", "Aim"] * 40)
    brands.loc[::3, ["x", "y"]] *= 1.3
    small = pd.DataFrame({"dose": [10, 20, 20, 50], "vol": [1, 2, 2, 5], "y": [3.1, 4.9, 5.2, 9.7]})
    summed = pd.concat([brands, pd.DataFrame({"y": [brands.y.sum()]})])
    assert [fit_table(frame, "y").origin.n_rows for frame in (brands, small, summed)] == [120, 4, 120]


def test_a_folder_says_why_it_skips_a_file_and_a_series_is_no_table(tmp_path):
    PLAIN.to_csv(tmp_path / "a.csv", index=False)
    PLAIN.rename(columns={"x": "größe"}).to_csv(tmp_path / "b.txt", index=False, encoding="cp1252")
    assert "b.txt is not UTF-8 text" in said(fit_table(tmp_path, "y"))
    with refused("not Series"):
        fit_table(PLAIN.y, "y")


def test_stray_cells_and_sentinels_are_named_for_all_columns_at_once():
    frame = pd.DataFrame(np.random.default_rng(0).random((60, 4)), columns=list("abcy"))
    coded = frame.copy()
    coded.loc[:9, "a"], coded.loc[:5, "c"] = -200, 999
    with pytest.raises(ValueError, match=r"-200 fills 10 cells of a.*999 in c"):
        fit_table(coded, "y")
    typed = frame.astype(object)
    typed.loc[3, "a"], typed.loc[7, "b"], typed.loc[9, "c"] = "oops", "12o", "see note"
    with pytest.raises(ValueError, match=r"'a': 'oops' is not a number.*'b': '12o'; row \d+, column 'c': 'see note'"):
        fit_table(typed, "y")


def test_the_screen_has_the_errors_margin_and_the_end_of_a_long_name():
    rng = np.random.default_rng(0)
    name, level = "the kind of heating that the house had when it was sold", rng.choice(["gas", "oil", "wood"], 200)
    result = fit_table(pd.DataFrame({name: level, "y": (level == "oil") + rng.normal(size=200)}), "y")
    loss, se = (each[result.sweep.best_index[0]] for each in (result.sweep.valid_loss, result.sweep.valid_se))
    assert f"{loss**0.5:.4g} ± {se / 2 / loss**0.5:.3f}" in str(result) and "sold=oil" in str(result)
