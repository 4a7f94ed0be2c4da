"""A large batch is decided in streaks. It must give, to the last bit, what its queries give one by one."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import daskholdout as dh
from daskholdout._study import answering, streaks
from daskholdout.errors import BudgetExhausted

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")

x, y, g = map(dh.col, "xyg")


def table(seed, shift):
    rng = np.random.default_rng(seed)
    values, groups = rng.random((2, 30_000)), (40 * rng.random(30_000) ** 4).astype(int)
    return {
        "x": values[0] * 9,
        "y": values[1] + shift * (groups % 9 == 1),
        "g": groups - 60 * (values[0] < 1e-4),
    }


def mixed_queries():
    rng = np.random.default_rng(0)
    kinds = [
        lambda cut: dh.mean(x < 9 * cut),
        lambda cut: dh.rate(x < 9 * cut),  # the check of the query above
        lambda cut: dh.mean((x < 9 * cut).fill_null(False)),
        lambda cut: dh.mean(x * cut, where=y > cut),
        lambda cut: dh.mean(y < cut, by="g"),  # some groups are corrected, and some too small
        lambda cut: dh.f1(y < cut, x < 4, by="g"),
        lambda cut: dh.root_mean_squared_error(x, x * cut),
        lambda cut: dh.recall(x < 9 * cut, y < 0.5),
        lambda cut: dh.balanced_accuracy(x < 9 * cut, y < 0.5),  # of that recall and another
        lambda cut: dh.roc_auc(x < 9 * cut, y),
        lambda cut: dh.gate(dh.mean(x < 9 * cut), at_least=cut - 0.03),
        lambda cut: dh.mean(x < 9 * cut).using(tolerance=0.1),
    ]
    queries = [kind(cut) for kind in kinds for cut in (0.2, 0.4, 0.5, 0.7, 0.8)]
    return [queries[at] for at in rng.integers(len(queries), size=120)]


def transcript(study, max_spend):
    queries = mixed_queries()
    for query in queries[:5]:
        study.ask(query)
    try:
        answers, stop = study.ask_many(queries, max_spend=max_spend), None
    except BudgetExhausted as error:
        answers, stop = error.answers, type(error)
    with closing(sqlite3.connect(study.folder / "ledger.sqlite")) as db:
        rows = [db.execute(f"SELECT * FROM {name}").fetchall() for name in ("checks", "answers")]
    return list(answers), stop, rows


@pytest.mark.parametrize(("budget", "max_spend"), [(1000, None), (17, None), (1000, 6)])
def test_streaks_change_nothing(make_study, monkeypatch, budget, max_spend):
    in_streaks, alone = (make_study(table(0, 0), table(1, 0.3), budget=budget) for _ in range(2))
    lengths, answer_streak = [], streaks._answer_streak
    monkeypatch.setattr(
        streaks, "_answer_streak", lambda *streak: lengths.append(len(streak[0])) or answer_streak(*streak)
    )
    answers, stop, rows = transcript(in_streaks, max_spend)
    assert len(lengths) > 3 and in_streaks.status().spent > 3
    assert bool(stop) == (budget < 1000 or bool(max_spend))

    monkeypatch.setattr(answering, "_FEWEST_IN_STREAKS", 10**9)
    assert transcript(alone, max_spend) == (answers, stop, rows)
    assert in_streaks.verify().checks == len(rows[0])
