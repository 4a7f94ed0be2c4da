"""Without `range=` or `cap=`, every interval and decision agrees with scikit-learn on the holdout."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from metrics.references import OF_ONE_UNIT, expected_calibration_error
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import daskholdout as dh
from benchmarks.validity.references import precision_at, precision_at_recall, recall_at
from daskholdout._query.registry import metrics

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning", "ignore::UserWarning")

ROWS = 4000


def draw(rng, trouble, is_holdout):
    """Model `a` has the trouble, and `b` is sound."""
    rate = 0.004 if trouble == "rare classes" else 0.3
    y, amount = rng.random(ROWS) < rate, rng.normal(50, 10, ROWS)
    signal, error = 3 * (y - 0.5) + rng.normal(0, 1.5, ROWS), rng.normal(0, 4, ROWS)
    kind, weight = rng.choice(4, ROWS, p=[0.6, 0.3, 0.099, 0.001]), rng.integers(1, 4, ROWS) * 1.0
    said_kind = np.where(rng.random(ROWS) < 0.7, kind, rng.integers(0, 3, ROWS))
    if trouble == "overfitted":
        signal, error = (signal * 9, error * 3) if is_holdout else (30 * (y - 0.5) + signal, error / 100)
    if trouble == "heavy tails":
        amount, error, weight = (rng.pareto(power, ROWS) + 0.1 for power in (0.9, 0.7, 1.2))
        error[: 3 * is_holdout] *= 1e6
    if trouble == "ties":
        signal, amount, error = np.round(signal / 3), np.round(amount / 20), np.round(error / 4)
    if trouble == "rare classes" and is_holdout:
        kind[:3], said_kind[:3] = (7, 8, 9), (7, 0, 6)
    p = expit(signal * 25).astype(np.float32) if trouble == "saturated float32" else expit(signal)
    if trouble == "crowded near 1":
        p = expit(signal + 30)
    sound = expit(2 * (y - 0.5) + rng.normal(0, 1.5, ROWS))
    return pd.DataFrame(
        {"y": y, "amount": amount, "kind": kind, "weight": weight, "group": rng.choice(["m", "n"], ROWS)}
        | {"p_a": p, "said_a": p > 0.5, "fit_a": amount + error, "kind_a": said_kind}
        | {"p_b": sound, "said_b": sound > 0.5, "fit_b": amount + rng.normal(0, 6, ROWS)}
        | {"kind_b": np.where(rng.random(ROWS) < 0.6, kind, 0)}
    )


def false_positive_rate(y, said, sample_weight=None):
    return 1 - sk.recall_score(~y, ~said, sample_weight=sample_weight)


def of_model(name, theirs, label, output, weighs=True, **options):
    """The query for a model, and its value on some rows."""

    def reference(rows, model, **weight):
        return theirs(rows[label].to_numpy(), rows[f"{output}_{model}"].to_numpy(), **options, **weight)

    return (
        (lambda model, **scope: getattr(dh, name)(label, f"{output}_{model}", **options, **scope)),
        reference,
        weighs,
    )


def error(rows, model):
    return abs(rows.amount - rows[f"fit_{model}"])


def error_of(model):
    return abs(dh.col("amount") - dh.col(f"fit_{model}"))


NUMBERS = {
    "accuracy": of_model("accuracy", sk.accuracy_score, "kind", "kind"),
    "balanced_accuracy": of_model("balanced_accuracy", sk.balanced_accuracy_score, "kind", "kind"),
    "false_positive_rate": of_model("false_positive_rate", false_positive_rate, "y", "said"),
    **{
        f"{name} {average}": of_model(name, getattr(sk, f"{name}_score"), *columns, average=average)
        for name in ("precision", "recall", "f1")
        for average, columns in {
            "binary": ("y", "said"),
            "macro": ["kind"] * 2,
            "weighted": ["kind"] * 2,
        }.items()
    },
    "log_loss": of_model("log_loss", sk.log_loss, "y", "p"),
    "brier_score": of_model("brier_score", sk.brier_score_loss, "y", "p"),
    "expected_calibration_error": of_model(
        "expected_calibration_error", expected_calibration_error, "y", "p"
    ),
    "matthews_corrcoef": of_model("matthews_corrcoef", sk.matthews_corrcoef, "kind", "kind"),
    "matthews_corrcoef binary": of_model("matthews_corrcoef", sk.matthews_corrcoef, "y", "said"),
    "roc_auc": of_model("roc_auc", sk.roc_auc_score, "y", "p"),
    "average_precision": of_model("average_precision", sk.average_precision_score, "y", "p", False),
    "recall_at": of_model("recall_at", recall_at, "y", "p", False, false_positive_rate=0.1),
    "precision_at": of_model("precision_at", precision_at, "y", "p", False, share=0.2),
    **{
        name: of_model(name, getattr(sk, name), "amount", "fit")
        for name in (
            "mean_absolute_error",
            "mean_squared_error",
            "root_mean_squared_error",
            "mean_absolute_percentage_error",
        )
    },
    "mean_pinball_loss": of_model("mean_pinball_loss", sk.mean_pinball_loss, "amount", "fit", alpha=0.9),
    "r2": of_model("r2", sk.r2_score, "amount", "fit"),
    "mean": (
        lambda model, **scope: dh.mean(error_of(model), **scope),
        lambda rows, model, sample_weight=None: np.average(error(rows, model), weights=sample_weight),
        True,
    ),
    "rate": (
        lambda model, **scope: dh.rate(error_of(model) > 1, **scope),
        lambda rows, model, sample_weight=None: np.average(error(rows, model) > 1, weights=sample_weight),
        True,
    ),
    "ratio": (
        lambda model, **scope: dh.ratio(dh.mean(error_of(model), **scope), dh.mean("amount", **scope)),
        lambda rows, model, sample_weight=None: np.divide(
            *(np.average(values, weights=sample_weight) for values in (error(rows, model), rows.amount))
        ),
        True,
    ),
    "quantile": (
        lambda model, **scope: dh.quantile(error_of(model), 0.9, **scope),
        lambda rows, model: np.quantile(error(rows, model), 0.9),
        False,
    ),
}
TABLES = {
    "roc_curve": (dh.roc_curve("y", "p_a"), lambda rows, rate: recall_at(rows.y, rows.p_a, rate)),
    "precision_recall_curve": (
        dh.precision_recall_curve("y", "p_a"),
        lambda rows, recall: precision_at_recall(rows.y, rows.p_a, recall),
    ),
    "confusion_matrix": (
        dh.confusion_matrix("y", "said_a"),
        lambda rows, cell: ((rows.y == cell[0]) & (rows.said_a == cell[1])).mean(),
    ),
    "histogram": (
        dh.histogram("fit_a", bins=[5]),
        lambda rows, name: ((rows.fit_a < 5) == (name == "< 5")).mean(),
    ),
    "calibration_curve": (
        dh.calibration_curve("y", "p_b", n_bins=2),
        lambda rows, name: calibration_curve(rows.y, rows.p_b, n_bins=2)[0][int(name[0] == "(")],
    ),
    "calibration_means": (
        dh.calibration_means("y", "p_b", n_bins=2),
        lambda rows, name: calibration_curve(rows.y, rows.p_b, n_bins=2)[1][int(name[0] == "(")],
    ),
}
TROUBLES = ["overfitted", "heavy tails", "ties", "saturated float32", "crowded near 1", "rare classes"]


def test_every_metric_is_tried():
    assert {name.split()[0] for name in NUMBERS} | set(TABLES) | set(OF_ONE_UNIT) == set(metrics())


def cases(holdout):
    """Each query with its value on the holdout, or with a function that gives each group's."""
    groups = dict(list(holdout.groupby("group")))
    for name, (query, reference, weighs) in NUMBERS.items():
        a, b = (reference(holdout, model) for model in "ab")
        by_group = {group: reference(rows, "a") for group, rows in groups.items()}
        yield name, query("a"), a
        yield f"{name} by group", query("a", by="group"), by_group.get
        yield f"{name} compared", dh.compare(query("a"), query("b")), a - b
        if weighs:
            a, b = (reference(holdout, model, sample_weight=holdout.weight.to_numpy()) for model in "ab")
            weighted = partial(query, sample_weight="weight")
            yield f"{name} weighted", weighted("a"), a
            yield f"{name} weighted, compared", dh.compare(weighted("a"), weighted("b")), a - b
        if name in ("accuracy", "log_loss", "mean"):
            yield f"{name} gap", dh.gap(query("a", by="group")), np.ptp(list(by_group.values()))
    for name, (query, reference) in TABLES.items():
        yield name, query, partial(reference, holdout)


def assert_holds(name, answer, truth):
    for group, part in answer.items() if callable(truth) else [(None, answer)]:
        value = truth(group) if callable(truth) else truth
        slack = 1e-6 * abs(value)  # scikit-learn adds float32 losses as float32
        assert part.low - slack <= value <= part.high + slack, (name, group, value, part)
        if part.decision in ("better", "worse", "higher", "lower"):
            side = "higher" if value > 0 else "lower"
            assert part.decision in (side, "better" if side == part.direction else "worse"), name


@pytest.mark.parametrize(("seed", "trouble"), list(enumerate(TROUBLES)), ids=TROUBLES)
def test_every_interval_holds_the_holdouts_own_value(make_study, seed, trouble):
    rng = np.random.default_rng(seed)
    train, validation, holdout = (draw(rng, trouble, is_holdout) for is_holdout in (False, False, True))
    names, queries, truths = zip(*cases(holdout), strict=True)
    # The last batch releases the private intervals themselves, which leave the least room.
    for case in zip(names, make_study(train, holdout, validation).finish(queries), truths, strict=True):
        assert_holds(*case)
    # Any other interval holds its private one, so the troubles share the cases between them.
    study, some = make_study(train, holdout, validation, budget=1000), slice(seed % 3, None, 3)
    for case in zip(names[some], study.ask_many(queries[some]), truths[some], strict=True):
        assert_holds(*case)
    assert study.verify().answers >= len(set(queries[some]))


@pytest.mark.parametrize("trouble", ["ties", "saturated float32", "crowded near 1"])
def test_paired_average_precisions_hold_the_holdouts_own_difference(make_study, trouble):
    rng = np.random.default_rng(11)
    train, holdout = (draw(rng, trouble, is_holdout) for is_holdout in (False, True))
    query, reference, _ = NUMBERS["average_precision"]
    [answer] = make_study(train, holdout).finish([dh.compare(query("a"), query("b"))])
    truth = reference(holdout, "a") - reference(holdout, "b")
    assert "not paired" not in (answer.note or "")
    assert answer.value == pytest.approx(truth, abs=0.003)
    assert_holds(trouble, answer, truth)


def test_with_units_every_interval_holds_the_holdouts_own_value(make_study):
    rng = np.random.default_rng(10)
    train, holdout = (
        draw(rng, "ties", False).assign(id=first + rng.integers(0, 1500, ROWS)) for first in (0, ROWS)
    )
    # Units of over 6 rows would take the brute force too long.
    holdout = holdout[holdout.groupby("id").cumcount() < 6]
    listed = [case for case in cases(holdout) if not case[0].endswith(("by group", "weighted, compared"))]
    units = [(rows.kind.to_numpy(), rows.p_a.to_numpy()) for _, rows in holdout.groupby("id")]
    for name, reference in OF_ONE_UNIT.items():
        listed.append(
            (name, getattr(dh, name)("kind", "p_a", k=2), np.mean([reference(*own, 2) for own in units]))
        )
    names, queries, truths = zip(*listed, strict=True)
    answers = make_study(train, holdout, unit="id").finish(queries)
    for case in zip(names, answers, truths, strict=True):
        assert_holds(*case)


@pytest.mark.parametrize(("seed", "holed"), list(enumerate(["a", "b", "ab"])))
def test_every_comparison_holds_the_holdouts_own_difference_on_the_rows_that_both_predict(
    make_study, seed, holed
):
    def with_nulls():
        rows = draw(rng, None, False)
        for model in holed:
            # Those are the rows on which a gap matters most: a model's misses in one class.
            is_miss = (rows.kind == 1) & (rows[f"kind_{model}"] != 1) | rows.y & ~rows[f"said_{model}"]
            is_null = is_miss & (rng.random(ROWS) < 0.4)
            for output in ("p", "said", "fit", "kind"):
                rows[f"{output}_{model}"] = rows[f"{output}_{model}"].convert_dtypes().mask(is_null)
        return rows

    rng = np.random.default_rng(seed)
    train, holdout = with_nulls(), with_nulls()
    common = holdout.dropna().astype(draw(rng, None, False).dtypes)
    queries, truths = {}, {}
    for name, (query, reference, weighs) in NUMBERS.items():
        for weight in (None, "weight") if weighs else (None,):
            ours, theirs = (
                {"sample_weight": given} if weight else {} for given in (weight, common.weight.values)
            )
            queries[name, weight] = dh.compare(query("a", **ours), query("b", **ours))
            truths[name, weight] = reference(common, "a", **theirs) - reference(common, "b", **theirs)
    for key, answer in make_study(train, holdout).finish(queries).items():
        assert_holds(key, answer, truths[key])
        # These values come from bins, or from thresholds that train placed.
        if key[0] not in ("roc_auc", "average_precision", "recall_at", "precision_at", "quantile"):
            assert answer.value == pytest.approx(truths[key], rel=1e-5, abs=1e-6), key
