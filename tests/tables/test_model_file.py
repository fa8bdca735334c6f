import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import houses

from weightdecay import fit_table, load_model
from weightdecay.base.errors import InputError

VERSION_1 = Path(__file__).with_name("model-v1.json")
VERSION_2 = Path(__file__).with_name("model-v2.json")
ROWS = pd.DataFrame(
    {
        "area": ["10", "oops"],
        "garden": ["yes", None],
        "sold": ["03/01/1970", None],
        "town": ["北京", "Atlantis"],
        "kind": ["20", "120"],
    }
)


def test_a_version_1_file_opens_whole():
    model = load_model(VERSION_1)
    assert json.loads(model.to_json()) == json.loads(VERSION_1.read_bytes()) | {"version": 2, "family": "gaussian"}
    with pytest.warns(UserWarning, match="missing cell|unseen level"):
        predictions = model.predict(ROWS)
    first = 100 + 2 * 10 + 5 * 1 + 0.5 * 2 + 30 + 7
    second = 100 + 2 * 50 + 5 * 0.25 + 0.5 * 1000 + (0.1 * 10 + 0.3 * 20 + 0.6 * 30)
    assert_allclose(predictions, [[first, -1 + 10], [second, -1 + 50]])


def test_saving_loses_nothing(tmp_path):
    result = fit_table(houses(), ["price", "area"], per_target=True, out=tmp_path)
    assert_array_equal(load_model(tmp_path).predict(houses()), result.model.predict(houses()))
    assert_array_equal(load_model(tmp_path / "model.json").decay, result.sweep.best_decay)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "newer.*Upgrade"),
        ("weightdecay-model", "other", "not a weightdecay model"),
        ("]}\n", "", "not valid JSON"),
        ('"fill": 50.0', '"fill": NaN', "fill of 'area'"),
        ("[10.0, 20.0, 30.0]", "[10.0, 20.0]", "coef of 'town'"),
        ('"intercept": [100.0, -1.0], ', "", "'intercept' is missing"),
        ('"fill": 50.0, ', "", "fill of 'area'"),
        ('"decimal"', '"link": "log", "decimal"', "'link' is not a key"),
        ('"lenient"', '"curve": [], "lenient"', "'curve' of 'area' is not a key"),
    ],
)
def test_damaged_and_newer_files(old, new, message, tmp_path):
    (tmp_path / "m").write_text(VERSION_1.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "m")


ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(-1e100, 1e100)
    | st.sampled_from(["", "date", "category", "number"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(route=st.lists(st.integers(0, 20), min_size=1, max_size=5), value=ANY_JSON, in_columns=st.booleans())
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_edit_gives_a_working_model_or_a_message(route, value, in_columns, tmp_path_factory):
    content = json.loads(VERSION_1.read_bytes())
    node = content["columns"] if in_columns else content
    for step in route:
        if isinstance(node, dict | list):
            parent, key = node, list(node)[step % len(node)] if isinstance(node, dict) else step % len(node)
            node = parent[key]
    parent[key] = value
    path = tmp_path_factory.mktemp("fuzz") / "model.json"
    path.write_text(json.dumps(content))
    try:
        predictions = load_model(path).predict(ROWS)
    except InputError:
        return
    assert np.isfinite(predictions.to_numpy()).all()


def test_a_version_2_file_opens_whole():
    content = json.loads(VERSION_2.read_bytes())
    model = load_model(VERSION_2)
    assert json.loads(model.to_json()) == content
    row = pd.DataFrame({"area": [-1], "share": ["10%"], "member": [None], "born": ["01/01/60"], "town": ["South"]})
    features = [[content["columns"][0]["fill"]], [0.1], [0], [-3653], [0, 0, 1]]
    terms = [np.dot(column["coef"][0], values) for column, values in zip(content["columns"], features, strict=True)]
    with pytest.warns(UserWarning, match="1 missing cell"):
        assert_allclose(model.predict(row), content["intercept"][0] + sum(terms))
