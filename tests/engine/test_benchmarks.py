"""Each benchmark runs at a tiny size. Each asserts, as it runs, that its results agree with its peers'."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from cli.invoking import cli
from distributed import get_task_stream
from matplotlib.image import imread
from service.processes import installed
from threadpoolctl import threadpool_limits

from benchmarks import model_check, nightly, private, report, trees
from benchmarks.scale import clusters, parts
from benchmarks.scale.__main__ import PARTS
from benchmarks.speed import __main__ as speed
from benchmarks.speed import workloads
from benchmarks.speed.table import FEATURES, Table
from daskholdout._answers.types import AnswerList


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    with ExitStack() as resources:
        yield Table(tmp_path_factory.mktemp("speed"), 60_000, resources)


@pytest.mark.parametrize("name", sorted(speed.WORKS.keys() - {"tenth"}))
def test_each_work_agrees_with_duckdb_and_polars(table, name):
    work = speed.WORKS[name][1](table, np.random.default_rng(list(name.encode())))
    answers, peers = work.ours(), [*work.submitted.values(), *work.rewritten.values()]
    assert len(peers) >= 3
    for peer in peers:
        speed.check(answers, means := peer())
    with pytest.raises(AssertionError):
        speed.check(answers, [means[0] + 1e-6, means[1]])


@pytest.fixture
def timed(monkeypatch):
    """The results of all that the benchmark of speed has timed."""
    results, real = [], speed.timed

    def noted(form):
        seconds, result = real(form)
        results.append(result)
        return seconds, result

    monkeypatch.setattr(speed, "timed", noted)
    return results


def test_the_counts_agree_with_duckdb_beside_workers_and_on_them(table, client, timed, monkeypatch):
    drawn, rules = [], workloads._rules
    monkeypatch.setattr(workloads, "_rules", lambda rng, _: drawn.append(rules(rng, 10)) or drawn[-1])
    monkeypatch.setattr(speed.cluster, "local", lambda count: nullcontext(client.scheduler.address))
    with get_task_stream(client) as stream:
        speed.beside_workers(table, np.random.default_rng(1), 1)
    assert stream.data and len(timed) == 6
    for answers, batch in zip(timed, drawn, strict=True):
        speed.check(answers, workloads._shares(table, batch).submitted["DuckDB"]())


def test_the_suite_agrees_with_duckdb_while_its_scans_are_timed_apart(table, timed, monkeypatch):
    works, suite = [], workloads.suite
    monkeypatch.setattr(workloads, "PREDICTIONS", ["p0"])
    monkeypatch.setattr(workloads, "suite", lambda *given: works.append(suite(*given)) or works[-1])
    speed.outside_the_scan(table, np.random.default_rng(2), 1)
    answers = [result for result in timed if isinstance(result, pa.Table)]
    assert len(timed) - len(answers) >= len(answers) == 2
    for each, work in zip(answers, works, strict=True):
        speed.check(each, work.rewritten["DuckDB"]())


def test_the_scans_beside_memory_have_duckdbs_means(table, timed):
    speed.scan_beside_memory(table, 60_000, SimpleNamespace(random=partial(next, count(0.5, 1e-6))))
    features = ", ".join(f"avg({name})" for name in FEATURES)
    means = np.array(table.duckdb.execute(f"SELECT {features} FROM train").fetchone())
    first = next(result for result in timed if isinstance(result, AnswerList))
    assert [answer.guess for answer in first] == pytest.approx(means * (0.5 + 1e-6 * np.arange(len(means))))


def test_the_command_of_speed_prints_and_draws_what_it_checked(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(speed, "MORE_ROUNDS", {})
    speed.main(["one", "--rows=200000", "--rounds=1", "--quick", f"--chart={tmp_path}/speed.png"])
    assert re.search(r"\| one query \|.*\((DuckDB|Polars).*\n\nEvery peer's", capsys.readouterr().out)
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_the_pictured_report_shows_the_broken_carrier(tmp_path, monkeypatch, flights):
    monkeypatch.setattr(report, "NIGHTS", 2)
    monkeypatch.setattr(report, "BROKEN", 2)
    columns = ["month", "day", "hour", "dep_delay", "arr_delay", "carrier", "flight", "origin", "dest"]
    monkeypatch.setattr(pd, "read_csv", lambda path: flights[columns][::3])
    with threadpool_limits(1):
        report.run_nightly(tmp_path)
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert "UA" in {fall["group"] for fall in results["falls"]}
    installed("chromium")
    report.photograph(tmp_path / "out" / "report.html", tmp_path / "report.png")
    assert imread(tmp_path / "report.png").shape[1] == 1880


def test_the_nightly_job_holds_the_scripts_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(nightly, "_FITTED_ROWS", 3000)
    with threadpool_limits(1):
        nightly.prepare(tmp_path / "nightly", 20_000)
    assert np.min(nightly.one_round(tmp_path / "nightly")) > 0


SHRINKS = {"rows": 50_000, "inputs": 100, "ledger": 2000}


@pytest.mark.parametrize("name", PARTS)
def test_the_parts_of_scale_agree_with_duckdb(tmp_path, monkeypatch, client, name):
    def in_this_process(*arguments, **environment):
        assert (result := cli(*arguments)).exit_code == 0, result.output

    monkeypatch.setattr(parts, "command", in_this_process)
    for module in (parts, clusters):
        monkeypatch.setattr(module, "small_workers", lambda count: nullcontext(client))
    for constant, value in {"_ROUNDS": 1, "_WORKERS": [1], "_MILLIONS": [1]}.items():
        monkeypatch.setattr(clusters, constant, value)
    monkeypatch.setattr(clusters, "batch", lambda size=100: parts.batch(min(size, 20)))
    monkeypatch.setattr(clusters, "losses", partial(clusters.losses, 5))
    header, *rows = PARTS[name](tmp_path, SHRINKS.get(name, 500))
    assert rows and all(len(row) == len(header) for row in rows)


def test_scale_does_not_time_a_command_that_fails():
    with pytest.raises(subprocess.CalledProcessError) as failure:
        parts.command("no-such-command")
    assert b"No such command" in failure.value.stderr


def test_trees_and_their_checks_agree_with_the_libraries(tmp_path, capsys):
    with threadpool_limits(1):
        trees.main(["--rows", "1000", "--repeats", "1", "--only", "categorical"])
        model_check.main(tmp_path, 500, 1)
    assert len(re.findall(r"^\| \w.* \d", capsys.readouterr().out, re.MULTILINE)) == 3 + 5


@pytest.mark.skipif(sys.platform != "linux", reason="it pins its processes to a core")
def test_an_onnx_models_kept_predictions_are_its_runtimes():
    command = [sys.executable, "-m", "benchmarks.any_model", "--rows", "3000", "--repeats", "1"]
    printed = subprocess.check_output([*command, "--only", "PyTorch as ONNX"], cwd=Path(__file__).parents[2])
    assert b"| PyTorch as ONNX |" in printed


def test_private_releases_are_near_the_true_marginals(tmp_path, capsys):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.choice(["a", "b"], 20_000, p=[0.8, 0.2]) for name in private.CATEGORICAL})
    rows.assign(age=rng.integers(18, 80, len(rows))).to_parquet(path := tmp_path / "census.parquet")
    private.compare(path, pd.read_parquet(path), SimpleNamespace(repeats=1, smartnoise=None))
    worst_errors = re.findall(r"\| 1 \| ([\d.]+) \|", capsys.readouterr().out)
    assert len(worst_errors) == 2 and max(map(float, worst_errors)) < 0.1
