"""Studies to serve, and the people who use them."""

import ssl
import threading
from contextlib import closing, contextmanager

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from prometheus_client.parser import text_string_to_metric_families

import daskholdout as dh
from daskholdout._service import server
from daskholdout._service.service import Service
from daskholdout._service.tokens import Tokens

x, y, g = dh.col("x"), dh.col("y"), dh.col("g")


def rows(seed, count=20_000):
    rng = np.random.default_rng(seed)
    values = rng.random(count)
    return {
        "id": seed * 10**7 + np.arange(count),
        "x": values,
        "y": values > rng.random(count),
        "g": rng.choice(["a", "b"], count),
    }


def write_splits(folder, count=20_000):
    folder.mkdir(parents=True)
    for seed, name in enumerate(["train", "holdout"], 1):
        pq.write_table(pa.table(rows(seed, count)), folder / f"{name}.parquet", row_group_size=25_000)
    return folder


def free(number):
    """A new query for each number, whose guess is right."""
    return dh.mean(x > 0.25 + number / 10**6).using(tolerance=0.1)


def costly(number):
    """A new query for each number, which spends 1."""
    return dh.mean(x > 0.5 + number / 10**6).using(guess=0.1, tolerance=0.01)


class Server:
    def __init__(self, process, folder):
        self.process, self.folder, self.url = process, folder, process.url
        self._tokens, self._clients = {}, []

    def token(self, name="ada", role="analyst", share=None):
        if name not in self._tokens:
            self._tokens[name] = Tokens(self.folder).create(name, role, share)[0]
        return self._tokens[name]

    def connect(self, *holder, **options):
        self._clients.append(dh.connect(self.url, token=self.token(*holder), **options))
        return self._clients[-1]

    def custodian(self):
        return self.connect("keeper", "custodian")

    def http(self, *holder):
        self._clients.append(http(self.url, self.token(*holder)))
        return self._clients[-1]

    def metric(self, name, **labels):
        with http(self.url, self.token("monitor")) as monitor:
            families = text_string_to_metric_families(monitor.get("/metrics").raise_for_status().text)
        samples = [
            each for family in families for each in family.samples if each.name == f"daskholdout_{name}"
        ]
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    def close(self):
        self.process.kill()
        for client in self._clients:
            client.close()


def http(url, token=None, ca_file=None):
    trusted = (
        ssl.create_default_context(cafile=ca_file) if ca_file else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=180, trust_env=False, verify=trusted)


@contextmanager
def in_this_process(folder, **options):
    """For a test that has to change a constant."""
    with closing(server.bind("127.0.0.1", 0)) as listener, closing(Service(folder, **options)) as service:
        running = server.configure(service)
        listener.listen()
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            running.should_exit = True
            thread.join()


def ask_until_stopped(url, token, number, start, results):
    """One of many analysts, in a process of its own. Half of its queries are everyone's."""
    received = []
    with dh.connect(url, token=token) as study:
        start.wait()
        try:
            for turn in range(1000):
                own = 1000 * (number + 1) + turn
                received += study.ask_many([free(own), costly(turn), costly(own), free(turn)])
        except dh.errors.BudgetExhausted as stop:
            results.put([*received, *stop.answers])
