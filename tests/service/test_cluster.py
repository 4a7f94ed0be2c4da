import signal
import socket
import ssl
import time
from contextlib import suppress

import httpx
import pandas as pd
import psutil
import pytest
from service.processes import PATIENCE, Cluster
from service.team import Server, free, http, rows

import daskholdout as dh
from daskholdout import errors
from daskholdout._engine.cluster import _SECONDS_BETWEEN_ROLL_CALLS


@pytest.fixture
def old_release(tmp_path):
    """The environment of a process that finds version 0.0.1 installed."""
    (record := tmp_path / "old" / "daskholdout-0.0.1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: daskholdout\nVersion: 0.0.1\n")
    return {"PYTHONPATH": str(record.parent)}


def test_a_scheduler_of_another_version_is_named(serve, create, processes, tls, old_release):
    cluster = Cluster(processes, tls, **old_release)
    cluster.add_worker("current")
    with pytest.raises(errors.EngineError, match=r"scheduler has daskholdout 0\.0\.1"):
        serve(create(), cluster=cluster).connect().ask(free(0))


def test_a_worker_of_another_version_is_named(server, cluster, old_release):
    study = server.connect()
    study.ask(free(0))
    stale = cluster.add_worker("stale", **old_release)
    # Until the next roll call, scans keep to the workers that are known.
    time.sleep(_SECONDS_BETWEEN_ROLL_CALLS)
    try:
        with pytest.raises(errors.EngineError, match=r"worker stale at tls://.* has daskholdout 0\.0\.1"):
            study.ask(free(1))
    finally:
        cluster.workers.remove(stale)
        stale.kill()
    cluster.scheduler.said("Remove worker")
    assert (study.status().checks, study.ask(free(1)).verdict) == (1, "confirmed")


def test_attached_columns_reach_a_worker_that_cannot_see_the_studys_folder(serve, create, processes, tls):
    folder, cluster, table = (
        create(),
        Cluster(processes, tls),
        pd.concat(map(pd.DataFrame, map(rows, (1, 2)))),
    )
    cluster.add_worker("elsewhere", hidden=folder)
    study = serve(folder, cluster=cluster).custodian()
    study.attach(table.assign(score=table.x**2)[["id", "score"]].sample(frac=1), key="id")
    [answer] = study.finish([dh.mean(dh.col("score") * dh.col("y"), range=(0, 1))])
    assert answer.value == pytest.approx((rows(2)["x"] ** 2 * rows(2)["y"]).mean())


def test_a_server_without_the_clusters_tls_settings_says_so_and_exits_cleanly(create, processes, cluster):
    command = ("daskholdout", "serve", create(), "--port=0", f"--scheduler={cluster.address}")
    # Not forked, since the fault shows when the interpreter exits.
    output = processes.run(*command, code=1, fork=False)
    assert "DASK_CONFIG" in output and "Traceback" not in output


def test_the_scheduler_talks_only_to_those_with_its_key(cluster, tls):
    def greeting(identity):
        context = ssl.create_default_context(cafile=tls / "dask" / "tls.crt")
        if identity:
            context.load_cert_chain(tls / identity / "tls.crt", tls / identity / "tls.key")
        line = socket.create_connection(("127.0.0.1", int(cluster.address.rpartition(":")[2])), timeout=60)
        try:
            with context.wrap_socket(line, server_hostname="localhost") as secured:
                return secured.recv(100)
        except (ssl.SSLError, ConnectionError):
            return b""

    assert [bool(greeting(identity)) for identity in ("dask", "server", None)] == [True, False, False]


def test_a_local_cluster_offers_other_users_of_the_machine_nothing(create, processes):
    folder = create()
    process = processes.start("daskholdout", "serve", folder, "--port=0", "--workers=2", fork=False)
    with Server(process, folder).connect() as study:
        assert study.ask(free(0)).verdict == "confirmed"
    family = [server := psutil.Process(process.pid), *server.children(recursive=True)]
    listening = [[each.laddr for each in one.net_connections() if each.status == "LISTEN"] for one in family]
    assert sum(map(bool, listening)) == 3
    stranger = ssl.create_default_context()
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    for host, port in (address for addresses in listening for address in addresses):
        assert host == "127.0.0.1"
        if (url := f"http://{host}:{port}") == process.url:
            continue
        try:
            with http(url) as probe:
                paths = ("/", "/metrics", "/info/main/workers.html")
                assert {probe.get(path).status_code for path in paths} == {404}
        except httpx.TransportError:
            # Dask's own protocol opens with a greeting, which only the holder of the key gets.
            with suppress(ssl.SSLError, ConnectionError), socket.create_connection((host, port), 10) as line:
                assert not stranger.wrap_socket(line).recv(100)
    process.send(signal.SIGTERM)
    process.exit_code()
    assert not psutil.wait_procs(family[1:], PATIENCE)[1]
