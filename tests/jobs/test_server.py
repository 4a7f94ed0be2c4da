import html
import json
import re
from functools import partial

import httpx
import pytest
from cli.invoking import cli

import daskholdout as dh

JOB = """
models.new.file = "model.json"
metrics = [{name = "accuracy", sql = "accuracy(label, prediction)", slices = ["region"]}]
gates = [{name = "flattered", sql = "avg(memorised = label)", at_least = 0.6}]
"""


@pytest.fixture
def url(project, processes):
    return processes.start("daskholdout", "serve", project.create().study, "--port", "0").url


def test_a_job_on_a_server_is_the_job_on_a_folder(project, url, monkeypatch):
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier(max_depth=2).fit(project.train[["p"]], project.train.label)
    dh.export(model, project.folder / "model.json")
    project.write(JOB, study=url)
    monkeypatch.delenv("DASKHOLDOUT_TOKEN", raising=False)
    assert "DASKHOLDOUT_TOKEN" in project.run().stderr
    token = cli("token", "create", project.study, "--name", "nightly").stdout.strip()
    monkeypatch.setenv("DASKHOLDOUT_TOKEN", token)

    assert (project.run(None, "--dry-run").exit_code, project.status().checks) == (0, 0)
    assert dh.run(project.job).spent == 1
    outputs = project.outputs()
    assert dh.run(project.job).spent == 0
    assert project.outputs() == outputs
    assert not any(token.encode() in content for content in outputs.values())

    dh.create(project.folder / "twin", splits=project.folder / "splits", reuse_holdout=True).close()
    twin = project.write(f"name = 'job'\n{JOB}", study="twin", output="twin-out", name="twin.toml")
    dh.run(twin)
    local = json.loads((project.folder / "twin-out" / "results.json").read_text())
    assert local["answers"] == project.results()["answers"]

    assert cli("report", url, "--output", project.folder / "report.html").exit_code == 0
    assert (project.folder / "report.html").read_bytes() == outputs["report.html"]
    served = httpx.get(f"{url}/v1/report", headers={"Authorization": f"Bearer {token}"}, timeout=120)
    assert "<h1>The gate passed</h1>" in served.text
    history = partial(httpx.get, f"{url}/v1/history", headers={"Authorization": f"Bearer {token}"})
    with dh.connect(url) as study:
        study.ask(dh.accuracy("label", "memorised"), name="first by hand")
    repeating = 'metrics = [{name = "again", sql = "accuracy(label, memorised)"}]'
    dh.run(project.write(repeating, study=url, output="repeating-out", name="repeating.toml"))
    found = [history(params={"name": "again", "by_hand": only}).json()["answers"] for only in (False, True)]
    assert list(map(len, found)) == [1, 0]

    # The server's study is now an earlier one, and needs a token of its own.
    twin.write_text(f"earlier_studies = ['{url}']\n{twin.read_text()}")
    with pytest.warns(dh.errors.HoldoutWarning, match="DASKHOLDOUT_EARLIER_TOKENS"):
        dh.run(twin)
    monkeypatch.setenv("DASKHOLDOUT_EARLIER_TOKENS", token)
    dh.run(twin)
    assert "A dotted line starts a fresh holdout" in (project.folder / "twin-out" / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")
def test_a_run_warns_before_its_token_s_share_of_wear_stops_it(project, url, monkeypatch):
    token = cli("token", "create", project.study, "--name", "nightly", "--share", 0.1).stdout.strip()
    monkeypatch.setenv("DASKHOLDOUT_TOKEN", token)
    warnings = []
    for night in range(1, 10):
        project.write(f'metrics = [{{name = "m", sql = "avg(p > 0.{night})", precise = true}}]', study=url)
        if project.run().exit_code:
            break
        warnings = project.results()["warnings"]
    assert project.results()["stopped_by"] == "share" and project.status().spent < 10
    assert warnings[0].startswith("Wear is") and "of the wear that its share allows" in warnings[0]


def test_a_job_adds_its_source_to_a_server_with_the_custodian_s_token(project, url, monkeypatch):
    project.table(3, 5000).to_parquet(project.folder / "week.parquet")
    metric = 'metrics = [{name = "a", sql = "avg(good = label)", better = "higher", weakest_slices = true}]'
    project.write(f'source = "week.parquet"\n{metric}', study=url)
    for role in ("analyst", "custodian"):
        token = cli("token", "create", project.study, "--name", role, "--role", role).stdout.strip()
        monkeypatch.setenv("DASKHOLDOUT_TOKEN", token)
        done = project.run()
        assert ("custodian" in done.stderr, done.exit_code == 0) == (role == "analyst", role == "custodian")
    overall, weakest, *_ = project.results()["answers"]
    assert (overall["window"], weakest["by"]) == ([1, 2], "region == 'west'")
    assert dh.run(project.job).added.period is None and project.results()["run"] == 1


def test_on_a_server_a_past_run_s_page_leads_to_the_latest(project, url, monkeypatch):
    token = cli("token", "create", project.study, "--name", "nightly").stdout.strip()
    monkeypatch.setenv("DASKHOLDOUT_TOKEN", token)
    for limit in (0.5, 0.6):
        gate = f'{{name = "a", sql = "avg(good = label)", at_least = {limit}}}'
        dh.run(project.write(f'name = "a & b"\ngates = [{gate}]', study=url))
    get = partial(httpx.get, headers={"Authorization": f"Bearer {token}"}, timeout=120)
    [link] = re.findall('The latest is <a href="(.*?)"', get(f"{url}/v1/report?run=1").text)
    assert "a &amp; b, run 2" in get(f"{url}/v1/report{html.unescape(link)}").text
