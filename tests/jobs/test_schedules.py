"""Each schedule passes its scheduler's validator, which refuses the same file with one fault."""

import subprocess
from pathlib import Path

import pytest
import yaml
from service.processes import installed

from daskholdout._service.transport import CA_VARIABLE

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


def test_the_cronjob_names_a_certificate_that_it_mounts():
    text = (SCHEDULES / "cronjob.yaml").read_text()
    pod = yaml.safe_load(text)["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [path] = [Path(each["value"]) for each in container["env"] if each["name"] == CA_VARIABLE]
    [mount] = [each["name"] for each in container["volumeMounts"] if each["mountPath"] == str(path.parent)]
    [source] = [each["configMap"]["name"] for each in pod["volumes"] if each["name"] == mount]
    assert f"create configmap {source} --from-file={path.name}=" in text


def test_the_workflow_hands_the_certificate_to_the_steps_after_it(tmp_path):
    steps = yaml.safe_load((SCHEDULES / "github-actions.yml").read_text())["jobs"]["evaluate"]["steps"]
    scripts = [step.get("run") for step in steps]
    certificate = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----"
    runner = {"CERTIFICATE": certificate, "RUNNER_TEMP": tmp_path, "GITHUB_ENV": tmp_path / "env"}
    before = scripts[scripts.index("daskholdout run job.toml") - 1]
    subprocess.run([installed("bash"), "-ec", before], env=runner, check=True)
    name, path = (tmp_path / "env").read_text().strip().split("=")
    assert (name, Path(path).read_text().strip()) == (CA_VARIABLE, certificate)
