"""Real processes on loopback, for the tests to talk to, pause and kill."""

import json
import multiprocessing.forkserver
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from http.server import ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import httpx
import psutil
import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"
PATIENCE = 180

# Imports take seconds, so most commands are forked from a parent that has done them.
FORKS = multiprocessing.get_context("forkserver")
# A cluster that watches itself takes a twentieth of a core while it is idle.
UNWATCHED = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "2s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}
MAINS = {"daskholdout": "daskholdout._cli.app", "dask": "dask.__main__"}


@cache
def _start_forking():
    FORKS.set_forkserver_preload(["service.warm"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        multiprocessing.forkserver.ensure_running()


def _search_path():
    """The tests may run in an environment that is not activated."""
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def installed(program):
    if not (path := shutil.which(program, path=_search_path())):
        unavailable(f"{program} is not installed; see .ci/tools")
    return path


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def with_own_mounts():
    """The start of a command that runs a shell script, whose mounts no other process sees."""
    command = [installed("unshare"), "--user", "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run([*command, "mount -t tmpfs none /tmp"]).returncode:
        unavailable("this user cannot mount a disk")
    return command


def free_ports(count):
    """Below those that the system hands out, so that no connection takes one while its server restarts."""
    ports = []
    while len(ports) < count:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            ports += {port} - set(ports)
    return ports


@contextmanager
def serving(handler):
    """The URL of a server in this process."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.block_on_close = False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def until(condition, pause=0.01):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(pause)
    return result


def _environment(added):
    """Without the settings of whoever runs the tests, which could lead to a real service."""
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DASK", "KUBE"))
    }
    return kept | UNWATCHED | {"PATH": _search_path(), **added}


def _main(command, environment, log):
    import dask

    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.path[:0] = filter(None, [environment.get("PYTHONPATH")])
    dask.config.refresh(paths=[environment["DASK_CONFIG"]] if "DASK_CONFIG" in environment else [])
    sys.argv = command
    if command[0] == "-c":
        exec(sys.argv.pop(1), {"__name__": "__main__"})
    else:
        import_module(MAINS[command[0]]).main()


class Process:
    """A forked command is one of `MAINS`, or "-c" with a script and its arguments."""

    def __init__(self, command, log, environment=(), fork=True):
        command, environment = list(map(str, command)), _environment(dict(environment))
        self.log = log
        log.touch()
        if fork:
            _start_forking()
            child = FORKS.Process(target=_main, args=(command, environment, log))
            child.start()
            self.exit_code = lambda: child.exitcode
        else:
            with log.open("a") as file:
                child = subprocess.Popen(command, env=environment, stdout=file, stderr=file, cwd=log.parent)
            self.exit_code = child.poll
        self.pid = child.pid

    def send(self, number):
        os.kill(self.pid, number)

    def wait(self):
        until(lambda: self.exit_code() is not None, 0.002)
        return self.exit_code()

    def kill(self):
        if self.exit_code() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(self.pid)
                for each in [parent, *parent.children(recursive=True)]:
                    each.kill()
            self.wait()

    def until(self, condition):
        def while_alive():
            assert self.exit_code() is None, self.log.read_text()
            with suppress(httpx.TransportError):
                return condition()

        return until(while_alive)

    def said(self, text):
        self.until(lambda: text in self.log.read_text())
        return self

    def events(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    @property
    def url(self):
        self.said('"listening"')
        return next(each["url"] for each in self.events() if each["event"] == "listening")


class Processes:
    """Whatever it starts ends with the `with` block."""

    def __init__(self, folder):
        self.folder, self._started = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            process.kill()

    def start(self, *command, environment=(), fork=True):
        log = self.folder / f"{len(self._started)}-{Path(command[0]).name}.log"
        self._started.append(Process(command, log, environment, fork))
        return self._started[-1]

    def run(self, *command, code=0, **options):
        process = self.start(*command, **options)
        assert process.wait() == code, process.log.read_text()
        return process.log.read_text()


class Cluster:
    """`dask scheduler` and `dask worker`, with the TLS settings of deploy/."""

    def __init__(self, processes, tls, **environment):
        self._processes, [self._port] = processes, free_ports(1)
        self.address = f"tls://127.0.0.1:{self._port}"
        self.environment = {"DASK_CONFIG": str(tls / "dask.yaml")}
        self.workers = []
        self.start_scheduler(**environment)

    def _start(self, *command, hidden=None, **environment):
        """The process finds the folder `hidden` empty, as if it were on another machine."""
        options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        before = [*with_own_mounts(), 'mount -t tmpfs none "$0"; exec "$@"', hidden] if hidden else []
        return self._processes.start(
            *before, "dask", *command, *options, environment=self.environment | environment, fork=not hidden
        )

    def start_scheduler(self, **environment):
        self.scheduler = self._start("scheduler", "--protocol=tls", f"--port={self._port}", **environment)
        self.scheduler.said("Scheduler at")

    def add_worker(self, name, **environment):
        options = [
            f"--name={name}",
            "--no-nanny",
            "--nthreads=2",
            f"--local-directory={self._processes.folder}",
        ]
        self.workers.append(
            self._start("worker", self.address, *options, **environment).said("Registered to")
        )
        return self.workers[-1]

    @contextmanager
    def paused(self):
        """Scans that start in here cannot finish."""
        for worker in self.workers:
            worker.send(signal.SIGSTOP)
        try:
            yield
        finally:
            for worker in self.workers:
                worker.send(signal.SIGCONT)
