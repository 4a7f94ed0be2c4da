import json
import os
from textwrap import dedent

import numpy as np
import pandas as pd
from cli.invoking import cli
from service.processes import Processes

import daskholdout as dh

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

# The real command, which dies without warning just after the named function first returns.
KILLED_AFTER = """
import functools, importlib, os, signal, sys
module, *owners, name = sys.argv.pop(1).split(":")
owner = functools.reduce(getattr, owners, importlib.import_module(module))
real = getattr(owner, name)
def fatal(*args, **kwargs):
    real(*args, **kwargs)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, fatal)
from daskholdout._cli.app import main
main()
"""


def table(seed, rows=20_000, memorised=0.8):
    """Models of known accuracy: `good` 0.9, `fair` 0.8, and `memorised` whatever it is told."""
    random = np.random.default_rng(seed)
    label = random.random(rows) < 0.4
    region = random.choice(["north", "south", "west"], rows)
    probability = np.clip(0.3 + 0.4 * label + random.normal(0, 0.2, rows), 0.01, 0.99)
    accuracies = {"good": np.where(region == "west", 0.8, 0.95), "fair": 0.8, "memorised": memorised}
    predictions = {name: label == (random.random(rows) < right) for name, right in accuracies.items()}
    return pd.DataFrame(
        {"id": seed * 10**7 + np.arange(rows), "label": label, "region": region, "p": probability}
        | predictions
    )


class Project:
    """A folder with a study and a job file, as a user has it."""

    table = staticmethod(table)

    def __init__(self, folder):
        self.folder, self.study, self.out = folder, folder / "study", folder / "out"
        self.job = folder / "job.toml"

    def splits(self, folder, train=None, holdout=None):
        """Train flatters `memorised`, so each guess about it is wrong."""
        folder.mkdir(parents=True)
        self.train = table(1, memorised=1) if train is None else train
        self.holdout = table(2) if holdout is None else holdout
        self.train.to_parquet(folder / "train.parquet")
        self.holdout.to_parquet(folder / "holdout.parquet")
        return folder

    def create(self, train=None, holdout=None, **options):
        dh.create(self.study, splits=self.splits(self.folder / "splits", train, holdout), **options).close()
        return self

    def write(self, body, study="study", output="out", name="job.toml"):
        path = self.folder / name
        path.write_text(f"version = 1\nstudy = '{study}'\noutput = '{output}'\n{dedent(body)}", "utf-8")
        return path

    def run(self, body=None, *flags):
        return cli("run", self.job if body is None else self.write(body), *flags)

    def run_killed(self, after):
        with Processes(self.folder) as processes:
            processes.run("-c", KILLED_AFTER, after, "run", self.job, code=-9)

    def status(self):
        with dh.open(self.study) as study:
            return study.status()

    def results(self):
        return json.loads((self.out / "results.json").read_text())

    def outputs(self):
        return {
            path.name: path.read_bytes() for path in self.out.iterdir() if path.name != ".daskholdout.lock"
        }
