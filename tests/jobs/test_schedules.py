"""Each schedule passes its scheduler's validator, which refuses the same file with one fault."""

import subprocess
from pathlib import Path

import pytest
from service.processes import installed

SCHEDULES = Path(__file__).parents[2] / "deploy" / "schedules"
SYSTEMD = ["systemd-analyze", "verify", "--recursive-errors=no"]


@pytest.mark.parametrize(
    ("name", "validator", "right", "wrong"),
    [
        ("crontab", ["crontab", "-n"], "30 2 *", "30 25 *"),
        ("daskholdout-job.timer", SYSTEMD, "02:30:00", "25:30:00"),
        ("daskholdout-job.service", SYSTEMD, "TimeoutStartSec", "TimeoutStart"),
        ("cronjob.yaml", ["kubernetes-validate", "--strict"], "backoffLimit", "backOffLimit"),
        ("github-actions.yml", ["actionlint"], "30 2 * * *", "30 2 * *"),
    ],
)
def test_schedule(name, validator, right, wrong, tmp_path):
    for path in SCHEDULES.iterdir():
        # Systemd checks that the command is installed.
        text = path.read_text().replace("/opt/daskholdout/bin/daskholdout", installed("daskholdout"))
        (tmp_path / path.name).write_text(text)

    def validate():
        command = [installed(validator[0]), *validator[1:], tmp_path / name]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)

    assert (done := validate()).returncode == 0, done.stdout + done.stderr
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(right, wrong))
    assert validate().returncode != 0
