"""The manual's examples of jobs run."""

import shlex
from pathlib import Path

from cli.invoking import cli
from manual import blocks


def test_jobs(flights, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (setup, task), (job, roll), names = blocks("jobs.md", "python"), blocks("jobs.md", "toml"), {}
    exec(setup, names)
    project.job.write_text(job)
    for line in "".join(blocks("jobs.md", "sh")).splitlines():
        assert cli(*shlex.split(line, comments=True)[1:]).exit_code == 0
    exec(task, names)
    assert "Both gates passed" in Path("latest.html").read_text("utf-8")

    flights.to_parquet("flights.parquet")
    cli("split", "flights.parquet", "months/2024-06", "--seed", 2)
    project.job.write_text(job.replace('"study"', '"studies"') + roll)
    assert project.run(None, "--dry-run").exit_code == 0
    assert Path("studies/2024-06").is_dir()
