import itertools
import json
import os
import subprocess
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from pyarrow import fs
from service.processes import DEPLOY, Cluster, Processes, free_ports, installed
from service.team import Server, http, write_splits

import daskholdout as dh


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    installed("openssl")
    folder = tmp_path_factory.mktemp("tls")
    subprocess.run([DEPLOY / "certificates.sh", folder, "holdout.test"], check=True, capture_output=True)
    (folder / "dask.yaml").write_text((DEPLOY / "dask.yaml").read_text().replace("/tls/", f"{folder}/"))
    return folder


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, tls):
    with Processes(tmp_path_factory.mktemp("cluster")) as started:
        shared = Cluster(started, tls)
        shared.add_worker("only")
        yield shared


@pytest.fixture(scope="session")
def splits(tmp_path_factory):
    return write_splits(tmp_path_factory.mktemp("data") / "splits")


@pytest.fixture
def create(tmp_path, splits):
    numbers = itertools.count()

    def make(**options):
        folder = tmp_path / str(next(numbers)) / "study"
        named = {} if "holdout" in options else {"splits": splits}
        dh.create(folder, **{"reuse_holdout": True} | named | options).close()
        return folder

    return make


@pytest.fixture
def serve(processes, cluster):
    with ExitStack() as stack:

        def start(folder, *options, cluster=cluster, environment=()):
            command = ["daskholdout", "serve", folder, "--port=0", f"--scheduler={cluster.address}", *options]
            process = processes.start(*command, environment=cluster.environment | dict(environment))
            return stack.enter_context(closing(Server(process, folder)))

        yield start


@pytest.fixture
def server(serve, create):
    return serve(create(budget=5))


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """The environment that leads to a real S3 server, with the bucket `lake`, and to nothing else."""
    weed, folder = installed("weed"), tmp_path_factory.mktemp("seaweed")
    key, secret = "KEYOFTHETESTS", "secret-of-the-tests"
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with Processes(folder) as started, http(endpoint) as probe:
        process = started.start(
            *(
                weed,
                "server",
                f"-dir={folder}",
                "-ip=127.0.0.1",
                "-master.telemetry=false",
                "-master.peers=none",
            ),
            *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"),
            *("-s3", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0"),
            *(f"-{name}={port}" for name, port in ports.items()),
            fork=False,
        )
        process.until(lambda: probe.get("/healthz").is_success)
        environment = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        with pytest.MonkeyPatch.context() as patch:
            _only(environment, patch)
            store = _store(environment)

            def has_bucket():
                with suppress(OSError):
                    store.create_dir("lake")
                    return True

            process.until(has_bucket)
        yield environment
    for port in ports.values():
        for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            leftover.unlink()


@pytest.fixture
def s3(seaweed, monkeypatch):
    """Arrow's own view of the server, which this process's environment now names."""
    _only(seaweed, monkeypatch)
    return _store(seaweed)


def _only(environment, patch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    for name, value in environment.items():
        patch.setenv(name, value)


def _store(environment):
    return fs.S3FileSystem(
        endpoint_override=environment["AWS_ENDPOINT_URL"],
        region=environment["AWS_REGION"],
        access_key=environment["AWS_ACCESS_KEY_ID"],
        secret_key=environment["AWS_SECRET_ACCESS_KEY"],
        allow_bucket_creation=True,
    )
