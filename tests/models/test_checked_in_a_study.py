"""A study checks a model before it spends anything."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import daskholdout as dh
from daskholdout.errors import HoldoutWarning, QueryError


@pytest.fixture
def churn(tmp_path, client):
    """A study on a CSV file, and pandas' reading of that file."""
    random = np.random.default_rng(0)
    words = {"partner": ["Yes", "No"], "plan": ["None", "Basic"], "fee": ["1,200.5", "900"]}
    table = pd.DataFrame({name: random.choice(choices, 3000) for name, choices in words.items()})
    table["left"] = ((table.partner == "No") ^ (random.random(3000) < 0.1)) * 1
    table.reset_index().to_csv(tmp_path / "churn.csv", index=False)
    dh.create(
        tmp_path / "study", splits=dh.split(tmp_path / "churn.csv", tmp_path / "splits", seed=1)
    ).close()
    with dh.open(tmp_path / "study", client=client) as study:
        yield study, pd.read_csv(tmp_path / "churn.csv")


def fitted(table, name):
    return make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression()).fit(
        table[[name]], table.left
    )


@pytest.mark.filterwarnings("error::daskholdout.errors.HoldoutWarning")
def test_yes_and_no_give_the_librarys_own_accuracy(churn, tmp_path):
    study, table = churn
    model, holdout = (
        fitted(table, "partner"),
        table.loc[pd.read_parquet(tmp_path / "splits/holdout")["index"]],
    )
    [answer] = study.finish([dh.accuracy("left", dh.predict(model))])
    assert answer.value == pytest.approx(model.score(holdout[["partner"]], holdout.left))
    with pytest.raises(QueryError, match=r"text_columns=\['fee'\]"):
        study.preview(dh.accuracy("left", dh.predict(fitted(table, "fee"))))


def test_unseen_categories_are_warned_of(churn):
    study, table = churn
    query = dh.accuracy("left", dh.predict(fitted(table.fillna("Plus"), "plan")))
    assert "never saw the category of 'plan'" in study.preview(query).warnings[0]
    with pytest.warns(HoldoutWarning, match=r"such as \['None'\]"):
        study.ask(query)


@pytest.mark.parametrize("method", ["preview", "ask_many", "finish"])
def test_a_difference_on_train_refuses_the_batch_for_free(method, churn):
    study, table = churn
    model = fitted(table, "partner")
    query, own = dh.accuracy("left", dh.predict(model)), model.predict
    model.predict = lambda rows: 1 - own(rows)
    with pytest.raises(QueryError, match=r"on (\d+) of \1 sampled rows of train and validation"):
        getattr(study, method)([dh.mean("left"), query])
    status = study.status()
    assert (status.checks, status.spent, status.retired) == (0, 0, False)
