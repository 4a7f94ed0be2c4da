"""The metrics of a score on simulated rare events, against their spread over fresh samples."""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

import daskholdout as dh
from benchmarks.validity.references import precision_at, recall_at
from benchmarks.validity.tasks import PLAIN_Z

METRICS = {
    "roc_auc": (roc_auc_score, {}),
    "average_precision": (average_precision_score, {}),
    "recall_at": (recall_at, {"false_positive_rate": 0.01}),
    "precision_at": (precision_at, {"share": 0.01}),
}
RIVALS = ("blunt", "close")
_SAMPLES = 100


def draw(seed, positives=537, rows=63_000):
    """`sharp` has an AUC of 0.97, `close` of 0.95 and `blunt` of 0.80."""
    rng = np.random.default_rng(seed)
    y, noise = rng.permutation(rows) < positives, rng.normal(size=rows)
    sharp, blunt = 2.66 * y + noise, 1.19 * y + 0.6 * noise + 0.8 * rng.normal(size=rows)
    shop, close = rng.choice(["a", "b"], rows), sharp + 0.6 * rng.normal(size=rows)
    return pd.DataFrame({"y": y, "sharp": sharp, "close": close, "blunt": blunt, "shop": shop})


def _sample(seed):
    return draw(seed, np.random.default_rng([seed, 1]).binomial(63_000, 537 / 63_000))


def table(bench, runs):
    samples = [_sample(seed) for seed in range(_SAMPLES)]
    for name, (theirs, options) in METRICS.items():
        values = {
            score: np.array([theirs(rows.y.values, rows[score].values, **options) for rows in samples])
            for score in ("sharp", *RIVALS)
        }
        own, *others = (getattr(dh, name)("y", score, **options) for score in values)
        answers = []
        for run in range(runs):
            splits = dict(zip(("train", "validation", "holdout"), samples[3 * run :], strict=False))
            with bench.study(splits) as study:
                answers.append(
                    [study.ask(query) for query in (own, *(dh.compare(own, each) for each in others))]
                )
        for rival, found in zip((None, *RIVALS), zip(*answers, strict=True), strict=True):
            truth = values["sharp"] - (values[rival] if rival else 0)
            half = np.median([(each.high - each.low) / 2 for each in found])
            yield {
                "query": f"{name} of sharp" + f" against {rival}" * bool(rival),
                "value": truth.mean(),
                "half-width": half,
                "times plain": half / (PLAIN_Z * truth.std(ddof=1)),
                "plain z": truth.mean() / truth.std(ddof=1) if rival else np.nan,
                "share decided": np.mean([each.decision == "better" for each in found]) if rival else np.nan,
            }
