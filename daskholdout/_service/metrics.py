"""Prometheus metrics. Any token may read them, so they draw only on the ledger and the traffic."""

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from daskholdout._service.batch_queue import BatchQueue
from daskholdout._study.coordinator import Coordinator

_SECONDS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600)


class Metrics:
    def __init__(self, queue: BatchQueue, records: Coordinator) -> None:
        self._queue, self._records = queue, records
        # Not the default registry, whose figures for memory would tell of the cached holdout.
        self.registry = CollectorRegistry()
        self._requests = Counter(
            "daskholdout_requests", "Requests answered.", ["route", "status"], registry=self.registry
        )
        self._seconds = Histogram(
            "daskholdout_request_seconds",
            "Time to reply.",
            ["route"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self.registry.register(self)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def collect(self) -> list[Metric]:
        status, queue = self._records.status(), self._queue
        return [
            GaugeMetricFamily("daskholdout_budget", "Wrong guesses allowed.", status.budget),
            GaugeMetricFamily("daskholdout_spent", "Wrong guesses so far.", status.spent),
            GaugeMetricFamily("daskholdout_checks", "Checks in the ledger.", status.checks),
            GaugeMetricFamily(
                "daskholdout_widening", "An interval's width over a fresh study's.", status.widening or 1
            ),
            GaugeMetricFamily("daskholdout_retired", "1 once the study is retired.", status.retired),
            GaugeMetricFamily("daskholdout_waiting", "Requests queued behind a scan.", queue.waiting),
            CounterMetricFamily("daskholdout_rounds", "Groups of batches answered together.", queue.rounds),
        ]
