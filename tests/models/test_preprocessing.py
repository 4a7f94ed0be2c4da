"""Pipelines give their own predictions through the kernel."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from daskholdout._models.importing import import_model
from daskholdout._models.predict import predict

pytestmark = pytest.mark.filterwarnings("ignore:Found unknown categories", "ignore:Stochastic Optimizer")

NUMBERS = ["dep_delay", "distance", "month", "air_time"]
CATEGORIES = ["carrier", "dest", "month", "weekend"]
UNKNOWN = {"handle_unknown": "use_encoded_value"}


def ridge_after(*steps):
    return make_pipeline(*map(clone, steps), Ridge())


@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(strategy="median", add_indicator=True), StandardScaler(with_mean=False)],
        [SimpleImputer(strategy="most_frequent"), StandardScaler(with_std=False)],
        [
            SimpleImputer(strategy="constant", fill_value=-1),
            SimpleImputer(missing_values=-1, add_indicator=True),
        ],
        [MinMaxScaler((-1, 2)), SimpleImputer()],
        [MinMaxScaler(clip=True), SimpleImputer()],
        [MaxAbsScaler(), SimpleImputer()],
        [RobustScaler(), SimpleImputer()],
        [SimpleImputer(), SelectKBest(f_regression, k=2)],
        [FunctionTransformer(), VarianceThreshold(20), SimpleImputer()],
        [make_union(StandardScaler(), MaxAbsScaler()), SimpleImputer()],
    ],
    ids=lambda value: re.sub(r" at 0x\w+|\s", "", str(value)),
)
def test_numbers(steps, sample, agrees):
    agrees(ridge_after(*steps).fit(sample.train[NUMBERS], sample.targets["number"]), sample.test[NUMBERS])


@pytest.mark.parametrize(
    "steps",
    [
        [OneHotEncoder(handle_unknown="ignore")],
        [OneHotEncoder(handle_unknown="ignore", drop="first", sparse_output=False)],
        [OneHotEncoder(handle_unknown="ignore", drop="if_binary", min_frequency=100)],
        [OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=6)],
        [OneHotEncoder(handle_unknown="warn", min_frequency=40, drop="first")],
        [OneHotEncoder(handle_unknown="ignore"), StandardScaler(with_mean=False), MaxAbsScaler()],
        [SimpleImputer(strategy="constant", fill_value="none"), OneHotEncoder(handle_unknown="ignore")],
        [SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")],
        [OrdinalEncoder(**UNKNOWN, unknown_value=-1, encoded_missing_value=-2)],
        [OrdinalEncoder(**UNKNOWN, unknown_value=-1), SimpleImputer(add_indicator=True)],
        [OrdinalEncoder(**UNKNOWN, unknown_value=np.nan, encoded_missing_value=-2), SimpleImputer()],
        [OrdinalEncoder(**UNKNOWN, unknown_value=-1, encoded_missing_value=-2, max_categories=5)],
        [TargetEncoder(target_type="continuous")],
    ],
    ids=lambda value: re.sub(r" at 0x\w+|\s", "", str(value)),
)
def test_unseen_and_missing_categories(steps, sample, agrees):
    assert "WN" in set(sample.test.carrier) - set(sample.train.carrier)
    model = ridge_after(*steps).fit(sample.train[CATEGORIES], sample.targets["number"])
    agrees(model, sample.test[CATEGORIES])


@pytest.mark.parametrize("target", ["binary", "multiclass"])
def test_target_encoder_for_classes(target, sample, agrees):
    model = make_pipeline(TargetEncoder(), LogisticRegression())
    agrees(model.fit(sample.train[CATEGORIES], sample.targets[target]), sample.test[CATEGORIES])


@pytest.mark.parametrize(
    "estimator", [Ridge(), MLPRegressor(hidden_layer_sizes=(3,), max_iter=2, random_state=0)]
)
def test_a_wide_one_hot_becomes_a_lookup(estimator, sample, agrees):
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore", drop="first"), estimator)
    model.fit(sample.train[["origin", "tailnum"]], sample.targets["number"])
    assert len(import_model(model).features) < 10 < 1000 < estimator.n_features_in_
    agrees(model, sample.test[["origin", "tailnum"]])


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_column_transformers(output, sample, agrees):
    names = ["carrier", "dep_delay", "origin", "distance", "dest", "month", "air_time", "day"]
    inner = make_column_transformer((StandardScaler(), [1]), ("passthrough", slice(0, 1)))
    columns = ColumnTransformer(
        [
            ("nested", inner, ["distance", "dep_delay"]),
            (
                "hot",
                OneHotEncoder(handle_unknown="ignore", sparse_output=False),
                make_column_selector("^[co]"),
            ),
            ("nothing", StandardScaler(), []),
            ("dropped", "drop", [name == "dest" for name in names]),
            ("from the end", MinMaxScaler(), [-1]),
        ],
        remainder="passthrough",
        transformer_weights={"nested": 3},
    ).set_output(transform=output)
    steps = [("skipped", "passthrough"), ("columns", columns), ("none", None)]
    model = Pipeline([*steps, ("rest", make_pipeline(HistGradientBoostingRegressor(max_iter=10)))])
    model.fit(sample.train[names], sample.targets["number"])
    agrees(model, sample.test[names], columns=sample.train[names])


def test_a_dropped_column_need_not_exist(sample, agrees):
    model = ridge_after(make_column_transformer((SimpleImputer(), ["dep_delay"])))
    agrees(model.fit(sample.train, sample.targets["number"]), sample.test[["dep_delay"]])


def test_searches_and_frozen_models(sample, agrees):
    search = GridSearchCV(ridge_after(SimpleImputer()), {"ridge__alpha": [1e9, 1]}, cv=2)
    search.fit(sample.train[NUMBERS], sample.targets["number"])
    agrees(search, sample.test[NUMBERS])
    agrees(FrozenEstimator(search), sample.test[NUMBERS])


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("keep", [False, True])
def test_imputing_a_column_that_was_empty(keep, agrees):
    model = ridge_after(SimpleImputer(keep_empty_features=keep, add_indicator=True))
    model.fit(pd.DataFrame({"empty": np.nan, "x": [1, 2, np.nan, 7]}), [1, 2, 3, 4])
    agrees(model, pd.DataFrame({"empty": [1, np.nan], "x": [np.nan, 3]}))


def test_none_is_a_category(agrees):
    rows = pd.DataFrame({"g": pd.Series(["a", None, "b", None], dtype=object)})
    agrees(ridge_after(OneHotEncoder()).fit(rows, [1, 5, 2, 6]), rows)


@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder()])
def test_an_unknown_category_is_null_where_the_encoder_raises(encoder, evaluate):
    # The estimator takes missing values, so the null must not simply flow into it.
    model = make_pipeline(
        make_column_transformer((encoder, ["g"]), sparse_threshold=0),
        HistGradientBoostingRegressor(max_iter=1),
    ).fit(pd.DataFrame({"g": ["a", "b"]}), [1.0, 3.0])
    assert evaluate(pa.table({"g": ["a", "new", None]}), predict(model)) == [[2.0, None, None]]


def test_infinity_is_null_where_a_scaler_raises(evaluate):
    model = ridge_after(MinMaxScaler(clip=True), SimpleImputer()).fit(pd.DataFrame({"x": [0, 1]}), [1, 1])
    assert evaluate(pa.table({"x": [np.inf, None, 5.0]}), predict(model)) == [[None, 1.0, 1.0]]


def test_infinity_is_null_in_a_column_that_a_selector_drops(evaluate):
    fitted_on = pd.DataFrame({"x": [0.0, 1, 2, 3], "noise": [1.0, 0, 0, 1]})
    model = ridge_after(SelectKBest(f_regression, k=1)).fit(fitted_on, [0, 1, 2, 4])
    rows = pd.DataFrame({"x": [1.0, 1.0], "noise": [np.inf, 0]})
    with pytest.raises(ValueError, match="infinity"):
        model.predict(rows)
    assert evaluate(rows, predict(model)) == [[None, pytest.approx(model.predict(rows[1:])[0])]]
