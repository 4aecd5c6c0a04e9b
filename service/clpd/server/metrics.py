"""Prometheus metrics. The main process records all of them, so one scrape covers every worker."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from clpd.server.buffers import BufferBudget
from clpd.server.logs import count_dropped_lines
from clpd.server.tasks import EncodedDetection
from clpd.workers.dispatcher import Dispatcher
from clpd.workers.threads import ThreadDispatcher

_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15)
_STAGES = "queue", "decode", "inference"
_SHED_REASONS = "queue", "memory", "deadline", "client_gone", "stalled"
_CPU_SECONDS = "process_cpu_seconds_total"
_SUMMED_SAMPLES = _CPU_SECONDS, "process_resident_memory_bytes", "process_virtual_memory_bytes"


class ServiceCollector(Collector):
    """The values that are read at each scrape."""

    def __init__(self, dispatcher: Dispatcher | ThreadDispatcher, budget: BufferBudget) -> None:
        self._dispatcher, self._budget = dispatcher, budget

    def collect(self) -> Iterator[Metric]:
        dispatcher = self._dispatcher
        yield GaugeMetricFamily(
            "clpd_queue_depth", "Images waiting for a thread.", dispatcher.queue_depth
        )
        yield GaugeMetricFamily(
            "clpd_upload_bytes", "Request and response bodies held.", self._budget.reserved_bytes
        )
        yield GaugeMetricFamily(
            "clpd_worker_processes", "Worker processes that are ready.", len(dispatcher.worker_pids)
        )
        yield CounterMetricFamily(
            "clpd_worker_restarts", "Dead worker processes replaced.", dispatcher.restart_count
        )
        yield CounterMetricFamily(
            "clpd_log_lines_dropped", "Log lines that nothing read in time.", count_dropped_lines()
        )
        yield from self._collect_process_metrics()

    def _collect_process_metrics(self) -> Iterator[Metric]:
        """Yield this process's `process_*`, with the workers' CPU time and memory added."""
        times = os.times()
        totals = defaultdict(float, {_CPU_SECONDS: times.children_user + times.children_system})
        for pid in self._dispatcher.worker_pids:
            for family in _collect_process(pid):
                for sample in family.samples:
                    if sample.name in _SUMMED_SAMPLES:
                        totals[sample.name] += sample.value
        for family in _collect_process(os.getpid()):
            family.samples = [s._replace(value=s.value + totals[s.name]) for s in family.samples]
            yield family


def _collect_process(pid: int) -> Iterable[Metric]:
    return prometheus.ProcessCollector(pid=lambda: pid, registry=None).collect()


class Metrics:
    """The values that are recorded per request."""

    def __init__(self) -> None:
        prometheus.disable_created_metrics()
        registry = self.registry = prometheus.CollectorRegistry()
        prometheus.PlatformCollector(registry=registry)

        def create_counter(name: str, description: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, description, labels, "clpd", registry=registry)

        def create_histogram(
            name: str, description: str, buckets: tuple[float, ...], *labels: str
        ) -> prometheus.Histogram:
            return prometheus.Histogram(
                name, description, labels, "clpd", registry=registry, buckets=buckets
            )

        self.batch_size = create_histogram(
            "batch_size", "Images that a thread took at once.", (1, 2, 4, 8, 16, 32, 64, 128, 256)
        )
        self.shed = create_counter(
            "shed_requests", "Requests rejected or dropped under load.", "reason"
        )
        self.model = prometheus.Info("model", "The model in use.", (), "clpd", registry=registry)
        requests = create_counter("requests", "HTTP requests.", "route", "status")
        durations = create_histogram(
            "request_duration_seconds", "Time to answer a request.", _SECONDS_BUCKETS, "route"
        )
        # `labels` validates and locks on every call.
        self._get_request_counter = cache(requests.labels)
        self._get_duration_histogram = cache(durations.labels)
        self._images = create_counter("photos", "Images searched.")
        self._plates = create_counter("plates", "Plates returned.")
        self._confidence = create_histogram(
            "plate_confidence", "Confidence of plates returned.", (0.3, 0.5, 0.7, 0.8, 0.9, 0.99)
        )
        stages = create_histogram(
            "stage_duration_seconds", "An image's time by stage.", _SECONDS_BUCKETS, "stage"
        )
        self._stages = {stage: stages.labels(stage) for stage in _STAGES}
        for reason in _SHED_REASONS:  # rate() misses an increase of a series that did not exist
            self.shed.labels(reason)

    def record_request(self, route: str, status: int, seconds: float) -> None:
        self._get_request_counter(route, status).inc()
        self._get_duration_histogram(route).observe(seconds)

    def record_detection(self, detection: EncodedDetection) -> None:
        self._images.inc()
        self._plates.inc(len(detection.confidences))
        for confidence in detection.confidences:
            self._confidence.observe(confidence)
        for stage, histogram in self._stages.items():
            histogram.observe(detection.timing_ms[stage] / 1000)
