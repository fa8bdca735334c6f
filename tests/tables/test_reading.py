"""A file as people save it gives the clean file's model, or a message that names the cause."""

import gzip
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import houses, refused

from weightdecay import fit_table
from weightdecay.base.errors import InputError
from weightdecay.tables.cells.dates import read_dates
from weightdecay.tables.cells.numbers import read_number

CLEAN = houses()
CSV = CLEAN.to_csv(index=False)
DATES = pd.to_datetime(CLEAN.sold)


def csv(options=None, **columns):
    return CLEAN.assign(**columns).to_csv(index=False, **options or {})


def fit(tmp_path, content, name="t.csv", target="price", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return fit_table(tmp_path / name, target, decays=[0.01, 1], **options)


def assert_clean(result):
    expected = fit_table(CLEAN, "price", decays=[0.01, 1])
    assert_allclose(result.sweep.valid_loss, expected.sweep.valid_loss, rtol=1e-9)
    assert_allclose(result.model.coef, expected.model.coef, rtol=1e-8)


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "plain": CSV,
    "tabs": csv({"sep": "\t"}),
    "pipes": csv({"sep": "|"}),
    "spaces": csv({"sep": " "}).replace("\n", "  \n  "),
    "decimal commas": csv({"sep": ";", "decimal": ","}),
    "quoted decimal commas": csv({"decimal": ","}),
    "German thousands": csv({"sep": ";", "decimal": ","}, area=CLEAN.area.map(german)),
    "money": csv(area=CLEAN.area.map("${:,.2f}".format)),
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "padded": CSV.replace(",", " ,  "),
    "all quoted": csv({"quoting": 1}),
    "empty rows": "\n" + CSV.replace("\n", "\n\n,,,,,\n", 3) + "\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CSV.splitlines()),
    "trailing separators": CSV.replace("\n", ",\n").replace("price,", "price"),
    "titles": "House prices, 2021\nprice\n,,,,,\n" + CSV,
    "units": CSV.replace("\n", "\nm²,-,,,,$\n", 1),
    "sep line": "sep=;\n" + csv({"sep": ";"}),
    "footnote": CSV + "\nSource: the land registry\n",
    "total row": CSV + f"{CLEAN.area.sum()},{CLEAN.rooms.sum()},Total,,,{CLEAN.price.sum()}\n",
    "counter, totals and notes": CLEAN.to_csv(index_label="n")
    + f"Total,{CLEAN.area.sum()},,,,,9\n\nData as of May\n* rounded\n",
    "total first": CSV.replace("\n", f"\n,,Total,,,{CLEAN.price.sum()}\n", 1),
    "unlabelled total": CSV + f"{CLEAN.area.sum()},{CLEAN.rooms.sum()},,,,{CLEAN.price.sum()}\n",
    "total and mean": CSV + f",,合 计,,,{CLEAN.price.sum()}\n,,Average,,,{CLEAN.price.mean()}\n",
    "pandas index": CLEAN.set_axis(np.random.default_rng(0).permutation(len(CLEAN))).to_csv(),
    "R row names": CLEAN.to_csv(index_label=False),
    "upper-case names": CSV.replace("price", " PRICE "),
    "mixed case": csv(town=[town.upper() if i % 5 == 0 else town for i, town in enumerate(CLEAN.town)]),
    "true and false": csv(garden=CLEAN.garden == "yes"),
    "day first": csv(sold=DATES.dt.strftime("%d.%m.%Y")),
    "month first": csv(sold=DATES.dt.strftime("%m/%d/%y")),
    "month names": csv(sold=DATES.dt.strftime("%b %d, %Y")),
    "Chinese dates": csv(sold=[f"{d.year}年{d.month}月{d.day}日" for d in DATES]),
    "midnight": csv(sold=DATES.dt.strftime("%Y-%m-%dT00:00:00Z")),
    "identifiers and constants": csv(
        n=range(1, 121), house_id=np.arange(120) * 7 % 251, name=[f"h{i}" for i in range(120)], c=0.1, d="x"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_the_same_table(form, tmp_path):
    assert_clean(fit(tmp_path, FORMS[form]))


def test_other_containers(tmp_path):
    assert_clean(fit(tmp_path, gzip.compress(CSV.encode()), "t.csv.gz"))
    assert_clean(fit(tmp_path, CSV.encode("utf-16"), encoding="utf-16"))
    assert_clean(fit(tmp_path, CSV.replace("rooms", "房间").encode("gb18030"), encoding="gb18030"))
    typed = CLEAN.assign(sold=DATES, garden=CLEAN.garden == "yes", town=CLEAN.town.astype("category"))
    assert_clean(fit(tmp_path, typed.set_axis(np.arange(120) ** 2).to_parquet(), "t.parquet"))
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        pd.DataFrame({"About": ["houses"]}).to_excel(book, sheet_name="Notes")
        for name in ("2020", "2021"):
            typed.to_excel(book, sheet_name=name, index=False, startrow=3, startcol=2)
        book.sheets["2021"]["A1"] = "A title"
    assert_clean(fit_table(tmp_path / "b.xlsx", "price", sheet="2021", decays=[0.01, 1]))
    with refused(r"\(2020, 2021\).*--sheet"):
        fit_table(tmp_path / "b.xlsx", "price")


@pytest.mark.parametrize("stray", ["?", "-", "n/a", "NA", "#N/A", "", " Null "])
@pytest.mark.parametrize("row", [3, 400])
def test_a_stray_mark_leaves_a_column_numeric(stray, row, tmp_path):
    frame = houses(450).astype({"area": object})
    mean = frame.area.drop(row).mean()
    frame.loc[row, "area"] = stray
    result = fit(tmp_path, frame.to_csv(index=False))
    assert result.origin.n_rows == 450
    assert result.model.encoder.columns[0].fill == pytest.approx(mean)
    assert any("Filled 1 missing number" in line for line in result.origin.summary)


def test_words_for_nothing_are_levels_and_codes_keep_their_zeros(tmp_path):
    frame = houses(400).assign(
        alley=[*["NA", "None", ""] * 130, *["Paved"] * 10], kind=["020", "120"] * 200, gene=["AA", "Aa"] * 200
    )
    model = fit(tmp_path, frame.to_csv(index=False)).model
    assert model.features[-6:] == [
        "alley=(empty)",
        "alley=NA",
        "alley=None",
        "alley=Paved",
        "kind=020",
        "gene=Aa",
    ]
    assert_allclose(model.predict(frame.astype({"kind": int})), model.predict(tmp_path / "t.csv"))


def damaged(row, column, value):
    frame = CLEAN.astype(object)
    frame.loc[row - 2, column] = value
    return frame.to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (damaged(7, "area", "12o5"), "row 7, column 'area': '12o5' is not a number"),
        (damaged(9, "area", "inf"), "row 9, column 'area'"),
        (damaged(5, "price", "ask"), "row 5, column 'price': 'ask'"),
        (damaged(6, "sold", "2020-02-31"), "row 6, column 'sold'"),
        (csv(sold=["01/02/2024", "03/04/2024"] * 60), "--date-order"),
        ("a;price\n1,234;5\n2,500;7\n3,100;9\n", "--decimal"),
        (CSV.replace("town", "Straße").encode("cp1252"), "--encoding.*gb18030.*cp1252.*utf-16"),
        (CSV.encode("utf-16-le"), "--encoding"),
        (CSV + "1,2,3,4,5,6,7\n", "row 122: more cells"),
        (houses(500).to_csv(index=False) + "1,2,3,4,5,6,7\n", "row 502: more cells"),
        (houses(500).to_csv(index=False) + "1,2,3,4,5,6,7,8\n", "row 502: more cells"),
        (houses(500).to_csv(index=False) + '1,2,"North\n', "row 502: a quotation mark"),
        (CSV.replace("price", "prices"), "no column 'price'. Did you mean 'prices'"),
        (CSV.replace("rooms", "price"), "more than one column 'price'"),
        ("", "empty"),
        ("x,price\n10,5,1\n11,5,2\n13,6,2\n", "row 2: more cells"),
        ("a;price\n1.234;5\n2.500;7\n3.100;9\n", "--decimal"),
        (csv(sold=DATES.dt.strftime("%y/%m/%d")), "--date-order"),
        (damaged(5, "price", "T"), "'T' is not a number"),
        (CSV.replace(",South,", ',"South,', 2), "stray quotation mark"),
        (CSV.replace("\n", f"\n,,Subtotal,,,{CLEAN.price[:9].sum()}\n", 1), "row 2.*total of other rows"),
        ("a,price\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        ("a,price\n1,\n2,\n", "at least 2 rows"),
        ("a,price\n1,1\n1,2\n", r"no column to predict from.*a \(constant\)"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_the_cause_is_named(content, message, tmp_path):
    with refused(message):
        fit(tmp_path, content)


def test_predict_skips_units_and_matches_accents_however_they_are_stored(tmp_path):
    model = fit(tmp_path, csv(town=CLEAN.town + "\u00e9")).model
    (tmp_path / "new.csv").write_bytes(csv(town=CLEAN.town + "e\u0301").replace("\n", "\n-,-,,,,$\n", 1).encode())
    with pytest.warns(UserWarning, match="^Skipped 1 row") as notices:
        assert_allclose(model.predict(tmp_path / "new.csv"), model.predict(tmp_path / "t.csv"))
    assert len(notices) == 1


def test_a_model_remembers_its_decimal_mark_and_the_option_reaches_frames(tmp_path):
    model = fit(tmp_path, "rate;area;price\n5,3;2.500;5\n1,5;1.000;2\n2,5;4.000;8\n").model
    (tmp_path / "new.csv").write_text("rate;area\n5;2.500\n")
    expected = model.predict(pd.DataFrame({"rate": [5], "area": [2500]}))
    assert_allclose(model.predict(tmp_path / "new.csv"), expected)
    assert_allclose(model.predict(pd.DataFrame({"rate": ["5,000"], "area": [2500]}), decimal=","), expected)


def test_merged_cells_arrow_dates_periods_and_letters(tmp_path):
    CLEAN.sort_values("town", kind="stable").set_index(["town", "garden"]).to_excel(tmp_path / "b.xlsx")
    merged = fit_table(tmp_path / "b.xlsx", "price", decays=[0.01, 1])
    assert_allclose(merged.sweep.valid_loss, fit(tmp_path, CSV).sweep.valid_loss)
    assert_clean(fit_table(CLEAN.assign(sold=DATES.dt.date.astype("date32[pyarrow]")), "price", decays=[0.01, 1]))
    assert set(read_dates(["1971Q2", "04/1971", "Apr-71", "71/04/01"])["ymd"]) == {455}
    assert "kind=N" in fit(tmp_path, csv(kind=["F", "N"] * 60)).model.features


def test_the_named_options_settle_it(tmp_path):
    assert fit(tmp_path, "a;price\n1,234;5\n2,500;7\n3,100;9\n", decimal=",").model.encoder.columns[
        0
    ].fill == pytest.approx(2.278)
    days = fit(tmp_path, csv(sold=["02/01/1970", "04/01/1970"] * 60), date_order="dmy").model.encoder.columns[-1]
    assert (days.fill, days.date_order) == (2, "dmy")
    assert fit(tmp_path, damaged(7, "area", "12o5"), numeric="area").model.features[0] == "area"
    assert "rooms=6" in fit(tmp_path, CSV, categorical="rooms").model.features
    assert_clean(fit(tmp_path, "price:a:b:c:d:e\n" + csv({"sep": ":"}), separator=":", header_row=2))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz"])
def test_damaged_containers(name, tmp_path):
    with refused(name):
        fit(tmp_path, CSV, name)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,234.5", 1234.5),
        ("(1,200)", -1200),
        ("−3", -3),
        ("-$4", -4),
        ("5 %", 0.05),
        ("1 234", 1234),
        ("12,34,567", 1234567),
        ("1.2.3", np.nan),
        ("1_0", np.nan),
    ],
)
def test_numbers_as_people_type_them(text, value):
    assert_allclose(read_number(text).with_point, value)


CELLS = st.one_of(
    st.sampled_from(
        [
            "",
            "1",
            "2.5",
            "1,5",
            "007",
            "NA",
            "yes",
            "no",
            "2020-01-02",
            "1/2/20",
            "inf",
            "1e999",
            "a",
            "A",
            "$",
            "٣",
            "²",
        ]
    ),
    st.text(st.characters(codec="utf-8"), max_size=4),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    pools=st.lists(st.lists(CELLS, min_size=1, max_size=3), min_size=1, max_size=3),
    separator=st.sampled_from(",;\t"),
)
def test_any_cells_give_a_model_that_predicts_or_a_message(pools, separator, tmp_path_factory):
    columns = {f"c{index}": np.resize(np.array(pool, object), 8) for index, pool in enumerate(pools)}
    folder = tmp_path_factory.mktemp("fuzz")
    try:
        model = fit(
            folder, pd.DataFrame(columns | {"price": np.arange(8) ** 2}).to_csv(index=False, sep=separator)
        ).model
    except InputError:
        return
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        assert np.isfinite(model.predict(folder / "t.csv").to_numpy()).all()


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("5 Jan 70", "1970-01-05"),
        ("05-Jan-68 1:00 PM", "2068-01-05 13:00"),
        ("2020-01-05 10:00 GMT+2", "2020-01-05 08:00"),
    ],
)
def test_centuries_and_offsets(text, same):
    assert read_dates([text])["dmy"] == read_dates([same])["dmy"]


def test_tiny_numbers_written_out_in_full(tmp_path):
    tiny = fit(tmp_path, csv(area=(CLEAN.area * 1e-20).map("{:.35f}".format)))
    assert_allclose(tiny.sweep.valid_loss, fit(tmp_path, CSV).sweep.valid_loss, rtol=1e-9)


def test_long_integers_with_gaps_and_list_columns(tmp_path):
    codes = pd.array([None, *(2**60 + np.arange(len(CLEAN) - 1) % 2)], "Int64")
    CLEAN.assign(code=codes, tags=[["a"]] * len(CLEAN)).to_parquet(tmp_path / "t.parquet")
    for data in (tmp_path / "t.parquet", pd.read_parquet(tmp_path / "t.parquet", dtype_backend="pyarrow")):
        assert f"code={2**60 + 1}" in fit_table(data, "price", categorical="code").model.features


@pytest.mark.parametrize("first", ["G,studio", ",studio", "g,", "?,-"])
def test_a_first_row_of_words_is_no_row_of_units(first, tmp_path):
    floors, beds = np.resize(["G", "g", "1", "2", "3"], 60), np.resize(["studio", "1", "2", "3"], 60)
    model = fit_table(pd.DataFrame({"floor": floors, "beds": beds, "y": np.arange(60) % 7}), "y").model
    (tmp_path / "new.csv").write_text(f"floor,beds\n{first}\n1,2\n3,1\ng,2\n")
    with warnings.catch_warnings(action="ignore"):
        assert len(model.predict(tmp_path / "new.csv")) == 4
