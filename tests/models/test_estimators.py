"""scikit-learn's estimators give their own predictions through the kernel."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import dummy, ensemble, neural_network, svm, tree
from sklearn import linear_model as linear
from sklearn.base import clone, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskholdout._models.predict import predict

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NUMBERS = ["month", "sched_dep_time", "dep_delay", "distance", "air_time", "weekend"]
TAKE_MISSING = [
    tree.DecisionTreeClassifier(),
    tree.DecisionTreeRegressor(),
    tree.ExtraTreeClassifier(),
    # An even number of pure trees makes ties.
    ensemble.RandomForestClassifier(4),
    ensemble.RandomForestRegressor(5),
    ensemble.ExtraTreesClassifier(6, min_samples_leaf=3),
    ensemble.ExtraTreesRegressor(3),
    ensemble.HistGradientBoostingClassifier(max_iter=8),
    ensemble.HistGradientBoostingRegressor(max_iter=60, early_stopping=True, learning_rate=0.8),
    ensemble.HistGradientBoostingRegressor(max_iter=8, loss="poisson"),
    dummy.DummyClassifier(),
    dummy.DummyRegressor(),
]
NEED_IMPUTING = [
    ensemble.GradientBoostingClassifier(n_estimators=6),
    ensemble.GradientBoostingRegressor(n_estimators=6, loss="huber"),
    ensemble.GradientBoostingRegressor(n_estimators=6, init="zero"),
    linear.LinearRegression(),
    linear.Ridge(fit_intercept=False),
    linear.Lasso(),
    linear.BayesianRidge(),
    linear.HuberRegressor(),
    linear.SGDRegressor(),
    linear.PoissonRegressor(),
    linear.TweedieRegressor(power=0),
    linear.LogisticRegression(),
    linear.RidgeClassifier(),
    linear.Perceptron(),
    linear.SGDClassifier(),
    linear.SGDClassifier(loss="log_loss"),
    linear.SGDClassifier(loss="modified_huber"),
    svm.LinearSVC(),
    neural_network.MLPClassifier((7, 5), max_iter=5),
    neural_network.MLPClassifier((6,), activation="tanh", max_iter=5),
    neural_network.MLPRegressor(hidden_layer_sizes=(6,), activation="logistic", max_iter=5),
    neural_network.MLPRegressor(hidden_layer_sizes=(3,), activation="identity", loss="poisson", max_iter=5),
]


def cases(estimators):
    return [
        pytest.param(estimator, target, id=f"{type(estimator).__name__}-{index}-{target}")
        for index, estimator in enumerate(estimators)
        for target in (["binary", "multiclass"] if is_classifier(estimator) else ["number"])
    ]


def seeded(estimator):
    copy = clone(estimator)
    return copy.set_params(random_state=0) if "random_state" in copy.get_params() else copy


@pytest.mark.parametrize(("estimator", "target"), cases(TAKE_MISSING))
def test_estimators_that_take_missing_values(estimator, target, sample, agrees):
    agrees(seeded(estimator).fit(sample.train[NUMBERS], sample.targets[target]), sample.test[NUMBERS])


@pytest.mark.parametrize(("estimator", "target"), cases(NEED_IMPUTING))
def test_estimators_behind_an_imputer(estimator, target, sample, agrees):
    model = make_pipeline(SimpleImputer(), StandardScaler(), seeded(estimator))
    agrees(model.fit(sample.train[NUMBERS], sample.targets[target]), sample.test[NUMBERS])


def test_exponential_loss_doubles_the_score(sample, agrees):
    boosted = ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=5, random_state=0)
    model = make_pipeline(SimpleImputer(), boosted).fit(sample.train[NUMBERS], sample.targets["binary"])
    agrees(model, sample.test[NUMBERS])


@pytest.mark.parametrize("target", ["binary", "multiclass"])
def test_histogram_boosting_with_unseen_and_missing_categories(target, sample, agrees):
    names = ["dep_delay", "carrier", "distance", "dest", "month"]
    types = dict.fromkeys(["carrier", "dest", "month"], "category")
    model = ensemble.HistGradientBoostingClassifier(max_iter=8, random_state=0)
    model.fit(sample.train[names].astype(types), sample.targets[target])
    assert any(trees[0].nodes["is_categorical"].any() for trees in model._predictors)
    agrees(model, sample.test[names], inputs=sample.test[names].astype(types))


def test_a_tree_compares_as_float32(evaluate):
    model = tree.DecisionTreeClassifier().fit(pd.DataFrame({"x": [0.0, 1.0]}), ["left", "right"])
    assert evaluate(pa.table({"x": [0.5, 0.50000001, 0.5000001]}), predict(model)) == [
        ["left", "left", "right"]
    ]


@pytest.mark.parametrize(
    "estimator",
    [tree.ExtraTreeRegressor(), tree.DecisionTreeRegressor(), ensemble.HistGradientBoostingRegressor()],
)
def test_values_on_and_beside_every_edge(estimator, around, agrees):
    rng = np.random.default_rng(0)
    model = seeded(estimator).fit(pd.DataFrame({"x": rng.normal(size=300)}), rng.normal(size=300))
    if hasattr(model, "tree_"):
        edges = model.tree_.threshold
    else:
        edges = np.unique(np.concatenate([trees[0].nodes["num_threshold"] for trees in model._predictors]))
    agrees(model, around(edges))


@pytest.mark.parametrize(
    "estimator", [ensemble.GradientBoostingClassifier(n_estimators=2), linear.LogisticRegression()]
)
def test_a_score_of_zero_follows_the_library(estimator, agrees):
    rows = pd.DataFrame({"x": [0.0, 0.0, 1.0, 1.0]})
    model = estimator.fit(rows, [0, 1, 0, 1])
    assert not model.decision_function(rows).any()
    agrees(model, rows)


@pytest.mark.parametrize(
    ("estimator", "refused"),
    [
        (linear.LinearRegression(), [np.nan, np.inf]),
        (ensemble.GradientBoostingRegressor(n_estimators=2), [np.nan, -np.inf, 1e39]),
        (tree.DecisionTreeRegressor(), [np.inf, -1e39]),
    ],
)
def test_null_where_the_library_raises_even_for_an_unused_column(estimator, refused, evaluate):
    model = estimator.fit(pd.DataFrame({"x": [0.0, 1.0], "unused": 0.0}), [0.0, 1.0])
    for value in refused:
        with pytest.raises(ValueError, match="Input X contains"), np.errstate(over="ignore"):
            model.predict(pd.DataFrame({"x": [1.0], "unused": value}))
    rows = pd.DataFrame({"x": 1.0, "unused": [0.0, *refused]})
    [values] = evaluate(pa.Table.from_pandas(rows), predict(model))
    assert values == [pytest.approx(model.predict(rows[:1])[0]), *[None] * len(refused)]
