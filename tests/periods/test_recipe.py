"""The manual's recipe and the benchmarks run, on a few weeks."""

from contextlib import chdir

import manual
import pytest

import daskholdout as dh
from benchmarks import splitting
from benchmarks.validity import renewal


def test_the_manuals_recipe(tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 1)
    names = manual.run("periods.md", {}, tmp_path, slice(1))
    with chdir(tmp_path), names["study"]:
        # Each gate is of other trees, which may differ more or less, so one fixed query shows the narrowing.
        weeks = [(names["run"](number), names["study"].ask(dh.rate("late"))) for number in (1, 2, 3)]
    gates, rates = zip(*weeks, strict=True)
    assert [gate.window for gate in gates] == [(1, 1), (1, 2), (1, 3)]
    assert rates[-1].high - rates[-1].low < rates[0].high - rates[0].low


@pytest.mark.filterwarnings("ignore:The study is spending fast")
def test_an_attack_on_each_period_misses_only_if_wear_is_forgotten_too_soon(tmp_path):
    honest, attacked, forgetful = renewal.coverage(tmp_path, weeks=8, window=7, runs=1)
    assert (honest["promises"], honest["broken"], attacked["broken"]) == (2, 0, 0)
    assert forgetful["broken"] > 0


def test_the_flights_benchmark(tmp_path, monkeypatch):
    for name, value in {"TRIALS": 2, "NIGHTS": 1, "PROBES": renewal.PROBES[:1]}.items():
        monkeypatch.setattr(renewal, name, value)
    first, second = renewal.flights(tmp_path, weeks=2, window=2)
    assert 0 < float(second["least difference decided"]) < 0.04
    assert int(second["holdout rows"].replace(",", "")) > int(first["holdout rows"].replace(",", ""))


@pytest.mark.parametrize("part", ["copies", "renewing"])
def test_the_benchmark_of_splitting(part, tmp_path):
    header, *rows = splitting.PARTS[part](tmp_path, 16_000)
    assert [len(row) for row in rows] == [len(header)] * (4 if part == "copies" else 2)
