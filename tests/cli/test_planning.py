import json
import math
import re

import numpy as np
import pytest
from cli.invoking import cli
from manual import DOCS, blocks
from scipy.stats import binom

import daskholdout as dh


def plan(**options):
    done = cli("plan", "--json", *[f"--{name}={value}" for name, value in options.items()])
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def test_a_real_study_of_the_planned_size_meets_the_margin_for_comparisons(make_study):
    n = plan(margin=0.02, queries=8, disagreement=0.1)["rows"]["no_wrong_guess"]

    def rows(seed):
        draws = np.random.default_rng(seed).random((9, n))
        old = draws[8] < 0.5
        return {"label": np.ones(n, bool), "old": old} | {
            f"m{at}": old ^ (draws[at] < 0.1) for at in range(8)
        }

    study = make_study(rows(1), rows(2), rows(3))
    said = [dh.mean(dh.col(f"m{at}") * 1 - dh.col("old"), range=(-1, 1)) for at in range(4)]
    said += [dh.compare(dh.accuracy("label", f"m{at}"), dh.accuracy("label", "old")) for at in range(4, 8)]
    answers = list(map(study.ask, said))
    assert study.status().spent == 0
    assert 0.012 < max(max(a.high - a.value, a.value - a.low) for a in answers) <= 0.02


def test_rows_give_the_finest_margin_that_needs_no_more():
    work = {"queries": 50, "budget": 10, "mean": 0.9}
    margins = plan(rows=30_000, **work)["margins"]
    assert margins.keys() == plan(margin=0.1, **work)["rows"].keys()
    for way, margin in margins.items():
        needed, for_finer = (plan(margin=each, **work)["rows"][way] for each in (margin, 0.99 * margin))
        assert needed <= (60_000 if way == "fresh_test_sets" else 30_000) < for_finer
    assert set(plan(rows=3, **work)["margins"].values()) == {None}


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ([], "either --margin"),
        (["--rows=100", "--margin=0.1"], "either --margin"),
        (["--rows=0"], "--rows must be a whole number"),
        (["--rows=100", "--epsilon=1", "--atoms=3"], "in place of --rows"),
    ],
)
def test_a_plan_starts_from_a_margin_or_from_rows(options, told):
    done = cli("plan", "--queries=10", *options)
    assert done.exit_code == 2 and told in done.stderr


def test_the_other_ways_agree_with_their_sources():
    # The bound is 0.0114462625 at a million rows.
    assert plan(margin=0.0114462625, queries=1000, budget=10)["rows"]["theorem4"] == pytest.approx(
        10**6, abs=2
    )
    rows = plan(margin=0.01, queries=50)["rows"]
    n = rows["fixed_queries"]
    assert 50 * 2 * binom.sf(math.floor(0.51 * n), n, 0.5) == pytest.approx(0.05, rel=0.03)
    assert rows["fresh_test_sets"] == 50 * n


def test_it_says_when_plain_splitting_is_better_and_what_would_change_that():
    assert "Plain splitting is the better choice" in cli("plan", "--margin=0.01", "--queries=5").stdout
    assert plan(margin=0.01, queries=1000)["best"] == "reusable_holdout"
    advice = plan(margin=0.01, queries=100)["advice"]
    budget = int(advice.removesuffix(".").rpartition("a budget of at most ")[2])
    best = [plan(margin=0.01, queries=100, budget=each)["best"] for each in (budget, budget + 1)]
    assert best == ["reusable_holdout", "fresh_test_sets"]


def test_the_sufficient_size_is_the_one_at_which_a_release_is_guaranteed(make_study):
    sizes = plan(margin=0.1, queries=3, epsilon=0.5, atoms=3)["private_release"]
    domain, errors = dh.Domain({"x": [0, 1]}), []
    for n in (sizes["sufficient"] - 1, sizes["sufficient"]):
        study = make_study({"x": np.arange(n) % 3}, mechanism=dh.NetMechanism(domain, epsilon=1))
        errors.append(study.release(domain.marginals(1), epsilon=0.5, alpha=0.05).error)
    assert errors == [None, 0.1]
    assert 1 < sizes["necessary"] < sizes["sufficient"]
    shown = cli("plan", "--margin=0.1", "--queries=3", "--epsilon=0.5", "--atoms=3").stdout
    assert f"private release {sizes['sufficient']:,} {sizes['necessary']:,}" in " ".join(shown.split())


@pytest.mark.parametrize(
    ("option", "told"),
    [
        ("--margin=1", "for one point of accuracy, give 0.01"),
        ("--margin=nan", "--margin must be a finite number"),
        ("--queries=0", "--queries must be a whole number"),
        ("--queries=10000000000", "at most"),
        ("--budget=0", "--budget must be"),
        ("--delta=1e-320", "--delta must be at least"),
        ("--mean=90", "--mean must lie"),
        ("--disagreement=10", "--disagreement is a share"),
        ("--epsilon=1", "both --epsilon and --atoms"),
    ],
)
def test_a_wrong_option_is_named(option, told):
    done = cli("plan", "--margin=0.01", "--queries=10", option)
    assert done.exit_code == 2 and told in done.stderr


def test_the_manuals_figures_are_the_programs():
    transcripts = blocks("planning.md", "console")
    assert len(transcripts) == 3
    for command, _, printed in (transcript.partition("\n") for transcript in transcripts):
        assert cli(*command.split()[2:]).stdout.split() == printed.split()
    page = (DOCS / "planning.md").read_text("utf-8")
    [common] = re.findall(r"`daskholdout (plan .*)` gives", page)
    table = re.findall(r"\| `(--disagreement .*)` \| ([\d,]+) \| ([\d,]+) \| ([\d,]+) \|", page)
    assert table
    for options, *figures in table:
        rows = json.loads(cli(*common.split(), *options.split(), "--json").stdout)["rows"]
        assert figures == [
            f"{rows[way]:,}" for way in ("foretold_gates", "reusable_holdout", "fresh_test_sets")
        ]
