"""LightGBM and XGBoost give their own predictions through the kernel."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler

from daskholdout._models.predict import predict, predict_proba
from daskholdout.errors import HoldoutWarning, QueryError

NUMBERS = ["month", "sched_dep_time", "dep_delay", "distance", "air_time", "weekend"]
MIXED = ["dep_delay", "carrier", "distance", "dest", "month"]
CATEGORICAL = dict.fromkeys(["carrier", "dest", "month"], "category")
FLOAT32_ERROR = 5e-7


def lgbm(target, **settings):
    kind = lightgbm.LGBMRegressor if target == "number" else lightgbm.LGBMClassifier
    return kind(**{"n_estimators": 8, "n_jobs": 1, "verbose": -1, "random_state": 0, **settings})


def xgb(target, **settings):
    kind = xgboost.XGBRegressor if target == "number" else xgboost.XGBClassifier
    return kind(**{"n_estimators": 8, "n_jobs": 1, "random_state": 0, **settings})


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("number", {}),
        ("number", {"reg_sqrt": True}),
        ("number", {"objective": "tweedie"}),
        ("number", {"objective": "quantile", "zero_as_missing": True}),
        ("number", {"use_missing": False}),
        ("number", {"min_child_samples": 5000}),
        ("number", {"objective": lambda y, p: (p - y, np.ones(len(y)))}),
        ("binary", {"sigmoid": 0.7}),
        ("binary", {"boosting_type": "dart"}),
        ("binary", {"objective": "cross_entropy"}),
        ("binary", {"objective": "cross_entropy_lambda"}),
        ("multiclass", {}),
        ("multiclass", {"objective": "multiclassova"}),
        ("multiclass", {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
    ],
)
def test_lightgbm(target, settings, sample, agrees):
    agrees(lgbm(target, **settings).fit(sample.train[NUMBERS], sample.targets[target]), sample.test[NUMBERS])


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("number", {}),
        ("number", {"objective": "count:poisson"}),
        ("number", {"objective": "reg:tweedie"}),
        ("number", {"objective": "reg:gamma"}),
        ("number", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
        ("number", {"missing": 0}),
        ("number", {"tree_method": "exact", "gamma": 3000}),
        ("binary", {}),
        ("binary", {"objective": "binary:logitraw"}),
        ("binary", {"booster": "dart", "rate_drop": 0.5}),
        ("multiclass", {"num_parallel_tree": 2, "subsample": 0.5}),
        ("multiclass", {"objective": "multi:softmax"}),
    ],
)
def test_xgboost(target, settings, sample, agrees):
    rows = sample.train[NUMBERS].fillna(0) if "missing" in settings else sample.train[NUMBERS]
    model = xgb(target, **settings).fit(rows, sample.targets[target])
    agrees(model, sample.test[NUMBERS], tolerance=FLOAT32_ERROR)


def test_early_stopping(sample, agrees):
    rows, late = sample.train[NUMBERS], sample.targets["binary"]
    fit, check = (rows[:2000], late[:2000]), (rows[2000:], late[2000:])
    model = xgb("binary", n_estimators=99, learning_rate=0.9, early_stopping_rounds=3)
    model.fit(*fit, eval_set=[check], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    agrees(model, sample.test[NUMBERS], tolerance=FLOAT32_ERROR)


def test_boosters(sample, evaluate):
    rows, late, test = sample.train[NUMBERS], sample.targets["binary"], sample.test[NUMBERS]
    stopped = lightgbm.train(
        {"objective": "binary", "learning_rate": 0.9, "verbose": -1, "num_threads": 1},
        lightgbm.Dataset(rows[:2000], late[:2000]),
        valid_sets=[lightgbm.Dataset(rows[2000:], late[2000:])],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert stopped.best_iteration < stopped.num_trees()
    whole = xgboost.train({"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(rows, late), 5)
    for booster, expected in (
        (stopped, stopped.predict(test)),
        (whole, whole.predict(xgboost.DMatrix(test))),
    ):
        shares, labels = evaluate(pa.Table.from_pandas(test), predict_proba(booster), predict(booster))
        np.testing.assert_allclose(shares, expected, rtol=0, atol=FLOAT32_ERROR)
        assert labels == (expected > 0.5).astype(int).tolist()


@pytest.mark.parametrize("target", ["number", "multiclass"])
def test_lightgbm_pandas_categoricals_unseen_and_missing(target, sample, agrees):
    model = lgbm(target, min_data_per_group=10).fit(
        sample.train[MIXED].astype(CATEGORICAL), sample.targets[target]
    )
    assert "cat_threshold" in model.booster_.model_to_string()
    agrees(model, sample.test[MIXED], inputs=sample.test[MIXED].astype(CATEGORICAL))


def test_lightgbm_ordered_categoricals(sample, agrees):
    origins = pd.CategoricalDtype(["LGA", "EWR", "JFK"], ordered=True)
    names, types = ["distance", "origin", "carrier"], {"origin": origins, "carrier": "category"}
    model = lgbm("number").fit(sample.train[names].astype(types), sample.targets["number"])
    agrees(model, sample.test[names], inputs=sample.test[names].astype(types))


def test_lightgbm_refuses_to_guess_which_column_was_categorical():
    rows = pd.DataFrame({"a": [0, 1] * 50, "b": pd.Categorical([7, 7, 9, 9] * 25, ordered=True)})
    with pytest.raises(QueryError, match="columns it did not record"):
        predict(lgbm("number").fit(rows, np.arange(100)))


@pytest.mark.parametrize("one_hot_below", [1, 200])
def test_xgboost_pandas_categoricals(one_hot_below, sample, agrees, evaluate):
    rows = sample.train[MIXED].astype(CATEGORICAL)
    model = xgb("multiclass", enable_categorical=True, max_cat_to_onehot=one_hot_below)
    model.fit(rows, sample.targets["multiclass"])
    test = sample.test[MIXED]
    seen = (test.carrier.isin(rows.carrier) | test.carrier.isna()) & (
        test.dest.isin(rows.dest) | test.dest.isna()
    )
    agrees(model, test[seen], inputs=test[seen].astype(CATEGORICAL), tolerance=FLOAT32_ERROR)
    with pytest.raises(xgboost.core.XGBoostError, match="not in the training set"):
        model.predict(test.assign(carrier="ZZ").astype(CATEGORICAL))
    assert set(evaluate(pa.Table.from_pandas(test[~seen]), predict(model))[0]) == {None}


def test_codes_that_are_negative_fractional_or_huge(agrees):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 70, 3000)
    fit = pd.DataFrame({"c": np.where(rng.random(3000) < 0.1, np.nan, codes)}), rng.normal(size=70)[codes]
    odd = [-5, -1, -0.5, -0.0, 0.5, 2.9999999999, 1e6, 3e9, 1e30, 1e300, np.inf, np.nan]
    rows = pd.DataFrame({"c": [*range(130), *odd]})
    agrees(lgbm("number", min_data_per_group=5).fit(*fit, categorical_feature=["c"]), rows)
    model = xgb("number", feature_types=["c"], enable_categorical=True).fit(fit[0].to_numpy(), fit[1])
    agrees(model, rows, inputs=rows.to_numpy(), columns=["c"], tolerance=FLOAT32_ERROR)


@pytest.mark.parametrize("make", [lgbm, partial(lgbm, zero_as_missing=True), xgb])
def test_values_on_and_beside_every_edge(make, around, agrees):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=600), np.zeros(100))
    model = make("number", n_estimators=20).fit(pd.DataFrame({"x": x}), rng.normal(size=700) + np.sign(x))
    if make is not xgb:
        edges = model.booster_.trees_to_dataframe().threshold.dropna().unique()
    else:
        edges = model.get_booster().trees_to_dataframe().Split.dropna().unique()
    agrees(model, around(edges, np.inf, -np.inf, 1e300, -1e300), tolerance=FLOAT32_ERROR)


@pytest.mark.parametrize("make", [lgbm, xgb])
@pytest.mark.parametrize("sparse_below", [0, 1])
def test_a_sparse_zero_is_missing_only_to_xgboost(make, sparse_below, sample, agrees):
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["carrier", "dest"]),
        (StandardScaler(), ["distance"]),
        remainder="passthrough",
        sparse_threshold=sparse_below,
    )
    model = make_pipeline(columns, MaxAbsScaler(), make("number"))
    model.fit(sample.train[MIXED], sample.targets["number"])
    assert columns.sparse_output_ == sparse_below
    agrees(model, sample.test[MIXED], columns=sample.train[MIXED], tolerance=FLOAT32_ERROR)


@pytest.mark.filterwarnings("error::daskholdout.errors.HoldoutWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "steps", [[SimpleImputer(), StandardScaler()], [MinMaxScaler()], [MaxAbsScaler()], [RobustScaler()]]
)
def test_scaled_values_land_on_xgboost_thresholds(steps, dtype, sample, agrees):
    model = make_pipeline(*steps, xgb("number"))
    model.fit(sample.train[NUMBERS].astype(dtype), sample.targets["number"])
    agrees(model, sample.test[NUMBERS].astype(dtype), tolerance=FLOAT32_ERROR)


def test_a_dataframe_as_columns_shows_which_were_float32(sample, agrees):
    types = {"dep_delay": np.float32, "air_time": np.float32, "month": np.int8}
    columns = make_column_transformer(
        (StandardScaler(), list(types)), (StandardScaler(), ["distance", "sched_dep_time"])
    )
    rows = sample.train[NUMBERS].astype(types)
    model = make_pipeline(columns, xgb("number")).fit(rows, sample.targets["number"])
    agrees(model, sample.test[NUMBERS].astype(types), columns=rows, tolerance=FLOAT32_ERROR)
    with pytest.warns(HoldoutWarning, match="float32.*columns=X_train"):
        predict(model)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (lgbm("binary", linear_tree=True), "linear_tree"),
        (lgbm("binary", pred_early_stop=True), "pred_early_stop"),
        (lgbm("binary", objective=lambda y, p: (p - y, np.ones(len(y)))), "objective 'custom'"),
        (xgb("binary", booster="gblinear"), "gblinear"),
        (xgb("binary", objective="binary:hinge"), "binary:hinge"),
        (xgb("number", objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]), "several targets"),
    ],
)
def test_unsupported_settings_are_named(model, named, sample):
    with pytest.raises(QueryError, match=f"{named}.*daskholdout attach"):
        predict(model.fit(sample.train[NUMBERS], sample.targets["binary"]))


def test_xgboost_garbles_names_outside_ascii():
    rows = pd.DataFrame({"city": pd.Categorical(["Köln", "Ulm"] * 5)})
    with pytest.raises(QueryError, match="outside ASCII"):
        predict(xgb("number", enable_categorical=True).fit(rows, np.arange(10)))
