"""The benchmark's command at a tiny size, from the experiments to their tables and figure."""

import re
from functools import partial

import pytest
from scipy.stats import norm

from benchmarks.validity import __main__ as command
from benchmarks.validity import commits, rare, real_tables, tasks

TINY = {
    "feature_selection": {"n": 2_000, "features": 2_000},
    "boosting": {"submissions": [100]},
    "fixed_margin": {"sizes": [5_000]},
    "guess_noise": {"horizon": 50},
    "non_adaptive": {"budgets": [1, 2]},
    "linear_attack": {"n": 1_000},
    "milder_analyst": {"n": 1_000, "queries": 200},
    "removed_terms": {},
}


def rows_of(printed):
    """Each row of the tables, as its cells by their headings."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", printed):
        header, _, *rows = (line[2:-2].split(" | ") for line in table.splitlines())
        yield from (dict(zip(header, row, strict=True)) for row in rows)


def test_the_attacks_break_a_plain_holdout_and_not_ours(tmp_path, monkeypatch, capsys):
    for name, sizes in TINY.items():
        part = command.ATTACKS[name]
        tiny = part._replace(experiment=partial(part.experiment, **sizes), quick_runs=1)
        monkeypatch.setitem(command.ATTACKS, name, tiny)
    monkeypatch.setattr("sys.argv", ["validity", *TINY, "--quick", f"--chart={tmp_path}/validity.png"])
    command.main()
    rows = list(rows_of(capsys.readouterr().out))
    plain, ours = (
        {row["runs that miss"] for row in rows if row.get("holdout") == name} for name in ("plain", "ours")
    )
    assert "1 of 1" in plain and ours == {"0 of 1"}
    assert (tmp_path / "validity.png").read_bytes().startswith(b"\x89PNG")


def test_the_gates_on_commits_decide_none_wrongly(monkeypatch, capsys):
    for name, value in {"THEIR_ROWS": 20_000, "COMMITS": 2, "DISTANCES": {"far": (0.05, 0.0)}}.items():
        monkeypatch.setattr(commits, name, value)
    monkeypatch.setattr(commits, "planned_rows", lambda: 30_000)
    monkeypatch.setattr("sys.argv", ["validity", "gated_commits", "--quick"])
    command.main()
    found = [(row["decided"], row["wrongly"]) for row in rows_of(capsys.readouterr().out)]
    assert found == [("2 of 2", "0")] * 2


def test_the_table_of_rare_events_has_the_known_auc_and_decides_the_clear_comparison(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(rare, "_SAMPLES", 3)
    monkeypatch.setattr(rare, "METRICS", {"roc_auc": rare.METRICS["roc_auc"]})
    real_tables.show("Rare events", rare.table(tasks.Bench(tmp_path), 1))
    alone, against_blunt, _ = rows_of(capsys.readouterr().out)
    assert float(alone["value"]) == pytest.approx(norm.cdf(2.66 / 2**0.5), abs=0.01)
    assert against_blunt["share decided"] == "1.00"
