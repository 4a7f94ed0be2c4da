import json
import os
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli.invoking import cli
from manual import blocks

import daskholdout as dh


def run(line):
    return cli(*shlex.split(line))


def as_json(line):
    return json.loads(run(f"{line} --json").stdout)


def write_trips():
    rng = np.random.default_rng(0)
    columns = {"km": rng.gamma(2, 5, 20_000), "city": rng.choice(["Zürich", "[red]"], 20_000)}
    pd.DataFrame(columns).assign(late=rng.random(20_000) < 0.2).to_csv("trips.csv", index=False)


def create_study():
    assert run("split trips.csv splits --seed 1").exit_code == 0
    assert as_json("init study --splits splits --budget 2")["remaining"] == 2


@pytest.fixture
def trips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_trips()


@pytest.fixture
def study(trips):
    create_study()


@pytest.fixture(scope="module")
def unasked(tmp_path_factory):
    """A folder like that of `study`, for the tests that must leave it as it is."""
    with chdir(folder := tmp_path_factory.mktemp("unasked")):
        write_trips()
        create_study()
    return folder


def test_the_manuals_commands_run(trips):
    results = [run(line.removeprefix("daskholdout ")) for line in blocks("commands.md", "sh")[0].splitlines()]
    assert [result.exit_code for result in results] == [0] * 8
    assert "[red]" in results[2].stdout and "passed" in results[3].stdout and "final" in results[-1].stdout
    assert results[4].stdout.startswith("Nothing was added. Skipped 20,000 rows")


def test_an_answer_is_validations_mean_and_goes_into_the_history(study):
    [answer] = as_json("ask study 'avg(late)'")["answers"]
    assert answer["value"] == pytest.approx(pd.read_parquet("splits/validation").late.mean())
    assert answer["low"] < pd.read_parquet("splits/holdout").late.mean() < answer["high"]
    assert as_json("history study")["answers"] == [answer]
    assert as_json("verify study") == {"answers": 1, "checks": 1, "spent": 0}


def test_a_spent_budget_exits_3_with_the_answers_so_far(study):
    ask = "ask study 'avg(km > 1)' 'avg(km > 2)' 'avg(km > 3)' --precise --json"
    assert (result := run(ask)).exit_code == 3
    assert len(json.loads(result.stdout)["answers"]) == 2
    assert as_json("budget study 3")["remaining"] == 1
    assert run(ask).exit_code == 0


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("ask study 'avg(lat)'", 2, "Did you mean 'late'"),
        ("ask study 'avg(city > 1)'", 2, "is text and 1 is integer"),
        ("ask study '{'", 2, "JSON"),
        ("ask study", 2, "Give a query"),
        ("ask study --file missing.sql", 2, "Cannot read missing.sql"),
        ("ask nowhere 'avg(late)'", 1, "no study"),
        ("ask 'avg(late)' study", 1, "no study"),
        (f"ask 'avg({'km + ' * 60}1)' study", 1, "no study"),
        ("ask study checks.sql", 2, "--file checks.sql"),
        ("split trips.csv", 2, "destination is missing"),
        ("retire study", 2, "Add --yes"),
        ("history study --leaderboard nope", 2, "board 'nope'"),
        ("history study --leaderboard default --last 1", 2, "Drop --last"),
        ("split missing.csv out", 1, "missing.csv"),
        ("split time=2024/key=a/event-time=9/trips.csv out", 1, "/time=*/key=*/event-time=*/trips.csv"),
        ("status snapshot=3", 1, "/snapshot=3:"),
        ("split trips.csv out --holdout 2", 2, "holdout"),
        ("split trips.csv out --time km", 2, "--time 'day', --cutoff"),
        ("init second --splits splits", 1, "--reuse-holdout"),
        ("init second --splits splits --mechanism median-oracle", 2, "needs --domain"),
        ("init second --splits splits --epsilon 1", 2, "takes no --epsilon"),
        ("status 127.0.0.1:8750", 2, "begins with https://"),
        ("status .", 1, "Name one inside it"),
        ("budget study 1", 2, "can only rise"),
    ],
)
def test_a_mistake_gets_a_message_and_spends_nothing(unasked, monkeypatch, line, code, message):
    monkeypatch.chdir(unasked)
    result = run(f"{line} --json")
    assert result.exit_code == code
    assert message in result.stderr and message in json.loads(result.stdout)["error"]["message"]
    now = as_json("status study")
    assert (now["checks"], now["retired"]) == (0, False)


@pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")
def test_history_ranks_a_leaderboard(study):
    assert "Nothing has been submitted" in run("history study --leaderboard default").stdout
    with dh.open("study") as opened:
        opened.ask(dh.mean("late"))
        opened.ask_many([dh.ladder(dh.rate(dh.col("km") > cut), name=f"over {cut}") for cut in (20, 5)])
    ranked = as_json("history study --leaderboard default")["answers"]
    assert [answer["name"] for answer in ranked] == ["over 5", "over 20"]
    assert "rate(km > 5)" in run("history study --leaderboard default").stdout


def test_status_shows_a_domain_and_its_cells(trips):
    Path("domain.json").write_text('[{"column": "city"}, {"column": "km", "edges": [5, 10]}]')
    run("split trips.csv splits --seed 1")
    run("init study --splits splits --mechanism median-oracle --domain domain.json --queries 5")
    assert "12 cells: city (3) x km (4)" in run("status study").stdout


@pytest.mark.parametrize(("limit", "decision"), [(0.5, "failed"), (0.2, "undecided")])
def test_a_gate_that_does_not_pass_says_why_and_exits_4(study, limit, decision):
    result = run(f"ask study 'avg(late)' --at-least {limit}")
    assert result.exit_code == 4 and decision in result.stdout


def test_a_console_that_cannot_show_a_name_still_gets_its_answer(study):
    command = [sys.executable, "-m", "daskholdout", "ask", "study", "SELECT avg(late) GROUP BY city"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"Z\xfcrich" in done.stdout


def test_a_script_that_forgets_to_close_its_study_ends_quietly(study):
    script = "import daskholdout as dh; study = dh.open('study'); study.ask(dh.mean('late'))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_every_public_name_loads_and_json_needs_no_other_import():
    script = (
        f"import daskholdout as dh; dh.Query.from_json({dh.f1('a', 'b').to_json()!r});"
        "print(*(getattr(dh, name).__name__.rpartition('.')[2] for name in dh.__all__))"
    )
    found = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert found == ["Literal" if name in ("Decision", "Verdict") else name for name in dh.__all__]


def test_help_imports_no_engine():
    script = "import sys, daskholdout._cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"dask", "numba", "numpy", "pandas", "pyarrow", "scipy", "matplotlib", "fastapi"} & set(loaded)


def test_the_demo_shows_a_stale_holdout_beside_valid_intervals():
    shown = as_json("demo")
    rounds = shown["rounds"]
    assert rounds[-1]["plain"]["truth"] < rounds[-1]["plain"]["low"]
    assert all(turn["ours"]["low"] <= turn["ours"]["truth"] <= turn["ours"]["high"] for turn in rounds)
    assert shown["widening"] > 1 and 0 < shown["spent"] < shown["budget"]


def test_status_and_ask_lead_with_wear_in_words(study):
    assert run("status study").stdout.startswith("Wear is 1.0: differences are decided as readily")
    added = as_json("ask study 'avg(late)' --preview")["widening"] - 1
    assert f"It should add about {added:.0%} to the wear" in run("ask study 'avg(late)' --preview").stdout
    asked = run("ask study 'avg(late)' --guess 0.9").stdout
    with dh.open("study") as opened:
        status = opened.status()
    sentence = f"a difference must be {status.widening:.1f} times as clear as on a fresh study."
    assert status.widening > 1.1 and sentence in asked
    assert run("status study").stdout.startswith(str(status)) and str(status).splitlines()[0].endswith(
        sentence
    )
    assert status._repr_html_().startswith(f"<p><b>{status.wear}</b>")
    assert "1 of the budget's 2 wrong guesses are spent." in str(status)


def test_a_splits_key_becomes_the_unit_unless_rows_are_counted(trips):
    pd.read_csv("trips.csv").assign(driver=np.arange(20_000) // 4).to_csv("keyed.csv", index=False)
    assert "counts units of driver" in run("split keyed.csv splits --key driver").stdout
    assert "units of driver" in run("init study --splits splits").stdout
    assert as_json("init rows --splits splits --count-rows --reuse-holdout")["unit"] is None


def test_copies_are_refused_with_the_flags_that_lead_out(trips):
    pd.concat([pd.read_csv("trips.csv")] * 2).to_csv("twice.csv", index=False)
    refused = run("split twice.csv splits")
    assert refused.exit_code == 1 and "--allow-copies" in refused.stderr and "--key" in refused.stderr
    assert run("split twice.csv splits --allow-copies").exit_code == 0
    pd.read_csv("trips.csv").to_parquet("train.parquet")
    pd.read_csv("trips.csv").sample(4000, random_state=0).to_parquet("holdout.parquet")
    init = "init study --train train.parquet --holdout holdout.parquet"
    assert "--allow-copies" in run(init).stderr
    assert run(f"{init} --allow-copies").exit_code == 0


def test_a_plan_with_a_window_divides_its_rows_among_the_periods():
    plan = "plan --queries 90 --budget 5"
    sized = as_json(f"{plan} --margin 0.05 --window 13")
    assert 0 <= 13 * sized["rows_per_period"] - sized["rows"]["reusable_holdout"] < 13
    assert as_json(f"{plan} --rows 1000 --window 13") == as_json(f"{plan} --rows 13000")
