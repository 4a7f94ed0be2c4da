"""The experiments' records as Markdown. Each experiment's function sums up one group of runs."""

import math

from scipy.stats import quantile_test

from benchmarks.validity.experiments import PUBLISHED_LOSS, THEIR_GUESS_AND_CHECK
from benchmarks.validity.terms import RULES


def markdown(records, keys, columns):
    rows = [
        dict(zip(keys, map(_label, key), strict=True)) | columns(runs, *key)
        for key, runs in records.groupby(keys, sort=False)
    ]
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def feature_selection(runs, shifted, holdout):
    shown = runs[runs.k == (shifted or 500)]
    return {
        "k": _count(shown.k.iloc[0]),
        "reported accuracy": _share(shown.value.mean()),
        "true": _share(shown.truth.mean()),
        "runs that miss": _misses(shown),
        "± accuracy": _share(shown.width.mean()),
        "single-use ±": _share(shown.single_use.mean()),
        "± correlation": _share(shown.first_width.mean()),
        "its single-use ±": _share(shown.first_single_use.mean()),
        "answered": _count(shown.answered.min()),
        "spent": _count(shown.spent.median()),
        "nats": _nats(shown),
    }


def boosting(runs, k, holdout):
    return {
        "reported loss": _share(runs.loss.mean()),
        "published": _share(PUBLISHED_LOSS.get(holdout, {}).get(k, math.nan)),
        "runs that miss": _misses(runs),
        "±": _share(runs.width.mean()),
        "single-use ±": _share(runs.single_use.mean()),
        "answered": _count(runs.answered.min()),
        "spent": _count(runs.spent.median()),
        "nats": _nats(runs),
    }


def fixed_margin(runs, rows, holdout):
    outlasts = runs.answered.median() == runs.horizon.iloc[0]
    return {
        "answered": f"all {_count(runs.horizon.iloc[0])} asked" if outlasts else _median(runs.answered),
        "Rogers et al.": _count(THEIR_GUESS_AND_CHECK.get(holdout, {}).get(rows, math.nan)),
        "single-use ±": _share(runs.single_use.mean()),
        "runs that miss": _misses(runs),
        "spent": _count(runs.spent.median()),
        "nats": _nats(runs),
    }


def guess_noise(runs, analyst, noise):
    return {
        "answered": _median(runs.answered),
        "median error": _share(runs.error.mean()),
        "single-use ±": _share(runs.single_use.mean()),
        "nats": _nats(runs),
        "runs that miss": _misses(runs),
    }


def non_adaptive(runs, budget):
    return {
        "answered, mean": _count(runs.answered.mean()),
        "predicted": _count(runs.expected.iloc[0]),
        "± last answer": _share(runs.width.mean()),
        "single-use ±": _share(runs.single_use.mean()),
        "runs that miss": _misses(runs),
    }


def linear_attack(runs, features, holdout):
    return {
        "reported accuracy": _share(runs.value.mean()),
        "runs that miss": _misses(runs),
        "±": _share(runs.width.mean()),
        "single-use ±": _share(runs.single_use.mean()),
        "spent": _extent(runs.spent),
        "nats": _nats(runs),
    }


def milder_analyst(runs, votes):
    return {
        "spent": _extent(runs.spent),
        "nats": _nats(runs),
        "± last answer": _share(runs.width.mean()),
        "single-use ±": _share(runs.single_use.mean()),
        "Theorem 4": _share(runs.theorem4.iloc[0]),
        "runs that miss": _misses(runs),
    }


def removed_terms(runs, attack):
    real, rates = runs[runs.rule == "the rule"], runs.groupby("rule").missed.mean()
    return {
        "last value": _share(real.value.mean()),
        "±": _share(real.width.mean()),
        "single-use ±": _share(real.single_use.mean()),
        "nats": _nats(real),
        "runs": _count(len(real)),
    } | {f"miss, {rule}": f"{rates[rule]:.0%}" if rule in rates else "" for rule in RULES}


def gated_commits(gates, rows, differences):
    return {
        "mean distance": f"{gates.distance.mean():.4f}",
        "decided": f"{gates.decided.sum()} of {len(gates)}",
        "wrongly": _count(gates.wrong.sum()),
        "intervals that miss": _count(gates.missed.sum()),
        "±": f"{gates.width.mean():.4f}",
        "single-use ±": f"{gates.single_use.mean():.4f}",
        "spent": _extent(gates.spent),
        "nats": _nats(gates),
    }


def _nats(runs):
    return "" if runs.paid.isna().all() else f"{runs.paid.median():,.1f}"


def _label(key):
    return key if isinstance(key, str) else f"{key:,g}"


def _share(number):
    return "" if math.isnan(number) else f"{number:.3f}"


def _count(number):
    return "" if math.isnan(number) else f"{number:,.0f}"


def _extent(counts):
    return _count(counts.min()) + (f" to {_count(counts.max())}" if counts.max() > counts.min() else "")


def _misses(runs):
    return "no interval" if runs.missed.isna().all() else f"{runs.missed.sum():.0f} of {len(runs)}"


def _median(counts):
    """With its 95% confidence interval, unless that is a single point."""
    low, high = quantile_test(counts.to_numpy(float)).confidence_interval(0.95)
    return _count(counts.median()) + (f" ({_count(low)} to {_count(high)})" if low < high else "")
