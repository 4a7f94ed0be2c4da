"""A model fitted on pandas' reading of a CSV gives its library's numbers, or names a fix that does."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import daskholdout as dh
from daskholdout.errors import QueryError

ROWS = 2000
CELLS = {
    "partner": ["Yes", "No"],
    "flag": ["t", "f"],
    "plan": ["None", *["Basic"] * 20, *["Plus"] * 20],
    "day": ["2024-03-01", "2024-03-02"],
    "code": ["007", "012"],
    "town": [" Leeds", " York"],
    "fee": ["1,200.5", "900"],
}


@pytest.fixture(scope="module")
def csv(tmp_path_factory):
    random = np.random.default_rng(0)
    table = pd.DataFrame({name: random.choice(cells, ROWS) for name, cells in CELLS.items()})
    marks = sum(table[name] == cells[0] for name, cells in CELLS.items())
    path = tmp_path_factory.mktemp("readings") / "churn.csv"
    table.assign(left=(marks > 3) * 1).to_csv(path, index_label="id")
    return path


def opened(csv, name, client, **options):
    splits = dh.split(csv, csv.with_name(f"{name}-splits"), seed=1, **options)
    dh.create(csv.with_name(name), splits=splits, reuse_holdout=True).close()
    return dh.open(csv.with_name(name), client=client)


@pytest.fixture(scope="module")
def study(csv, client):
    with opened(csv, "plain", client) as found:
        yield found


@pytest.fixture(scope="module")
def mended(csv, client):
    options = {"text_columns": ["partner", "flag", "day", "fee"], "null_values": ["None"]}
    with opened(csv, "mended", client, **options) as found:
        yield found


def fitted(table, *names):
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), list(names)))
    return make_pipeline(encoder, LogisticRegression()).fit(table[list(names)], table.left)


def previewed(study, proba):
    return study.preview(dh.mean(proba, range=(0, 1))).answers[0].value


def expected(csv, model):
    """The library's own mean on pandas' reading of the rows that `preview` reads."""
    rows = pd.read_csv(csv).loc[pd.read_parquet(csv.with_name("plain-splits") / "validation").id]
    return pytest.approx(model.predict_proba(rows[model.feature_names_in_])[:, 1].mean(), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("partner", r"text_columns=\['partner'\]"),
        ("flag", r"text_columns=\['flag'\]"),
        ("day", r"text_columns=\['day'\]"),
        ("fee", "pass columns=X_train"),
        ("plan", r"null_values=\['None'\]"),
    ],
)
def test_a_python_model_is_refused_with_a_fix_that_works(name, fix, csv, study, mended):
    proba = dh.predict_proba(model := fitted(pd.read_csv(csv), name), via="python")
    with pytest.raises(QueryError, match=fix):
        study.ask(dh.brier_score("left", proba))
    assert study.status().checks == 0
    assert previewed(mended, proba) == expected(csv, model)


@pytest.mark.parametrize("name", ["code", "town"])
def test_codes_and_spaces_are_refused_too(name, csv, study):
    with pytest.raises(QueryError, match=f"It knows '{name}' by values such as.*train split"):
        previewed(study, dh.predict_proba(fitted(pd.read_csv(csv), name), via="python"))


def test_the_training_frame_shows_the_words_for_booleans_but_hides_no_null(csv, study):
    model = fitted(table := pd.read_csv(csv), "partner", "flag")
    assert previewed(study, dh.predict_proba(model, via="python", columns=table)) == expected(csv, model)
    for name, fix in [("plan", "null_values="), ("fee", "text_columns=")]:
        with pytest.raises(QueryError, match=fix):
            previewed(study, dh.predict_proba(fitted(table, name), via="python", columns=table))


@pytest.mark.parametrize("via", [None, "python"])
def test_a_model_fitted_on_the_train_split_is_accepted(via, csv, study):
    train, validation = (
        pd.read_parquet(csv.with_name("plain-splits") / each) for each in ("train", "validation")
    )
    model = fitted(train, "partner", "plan", "code", "town", "fee")
    own = model.predict_proba(validation)[:, 1].mean()
    assert previewed(study, dh.predict_proba(model, via=via)) == pytest.approx(own, abs=1e-6)


def test_an_imported_model_is_refused_for_a_rare_none_with_fixes_that_work(csv, study, mended):
    model, plan = fitted(pd.read_csv(csv), "plan"), dh.col("plan")
    with pytest.raises(QueryError, match=r"null_values=\['None'\].*is_in\(\['None'\]\)"):
        previewed(study, dh.predict_proba(model))
    assert previewed(mended, dh.predict_proba(model)) == expected(csv, model)
    reread = dh.predict_proba(model, columns=[dh.when(~plan.is_in(["None"])).then(plan)])
    assert previewed(study, reread) == expected(csv, model)


def test_an_onnx_model_is_refused_with_a_fix_that_works(csv, study, mended):
    model = fitted(table := pd.read_csv(csv), "partner")
    proba = dh.predict_proba(to_onnx(model, table[["partner"]][:1].astype(object)))
    with pytest.raises(QueryError, match=r"text_columns=\['partner'\]"):
        previewed(study, proba)
    assert previewed(mended, proba) == expected(csv, model)
