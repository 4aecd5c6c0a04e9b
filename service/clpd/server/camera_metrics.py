"""Metrics of the cameras, the sinks, the event store and the allow-list, read at each scrape."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from clpd.cameras.manager import CameraManager
from clpd.video.camera import CameraState

# The help text of each of `CameraStatus.counters`.
_CAMERA_COUNTERS = {
    "frames": "Frames decoded.",
    "dropped_frames": "Frames skipped for lack of time.",
    "damaged_packets": "Packets that could not be decoded cleanly.",
    "connections": "Times that the stream was opened.",
    "passes": "Plate events published.",
}


class CameraCollector(Collector):
    """Reads only values in memory and the allow-list file, never the database."""

    def __init__(self, camera_manager: CameraManager) -> None:
        self._manager = camera_manager

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_cameras()
        yield from self._collect_deliveries()
        yield from self._collect_storage()
        yield from self._collect_allow_list()

    def _collect_cameras(self) -> Iterator[Metric]:
        states = GaugeMetricFamily(
            "clpd_camera_state", "1 for the camera's current state.", labels=["camera", "state"]
        )
        statuses = self._manager.cameras.get_statuses()
        for status in statuses:
            for state in get_args(CameraState):
                states.add_metric([status.name, state], state == status.state)
        yield states
        for name, help_text in _CAMERA_COUNTERS.items():
            counter = CounterMetricFamily(f"clpd_camera_{name}", help_text, labels=["camera"])
            for status in statuses:
                counter.add_metric([status.name], status.counters[name])
            yield counter
        duplicates = GaugeMetricFamily(
            "clpd_camera_duplicate", "1 while another replica uses the name.", labels=["camera"]
        )
        journal = self._manager.journal
        for status in statuses:
            is_duplicate = bool(journal and status.name in journal.duplicate_cameras)
            duplicates.add_metric([status.name], is_duplicate)
        yield duplicates

    def _collect_deliveries(self) -> Iterator[Metric]:
        outcomes = CounterMetricFamily(
            "clpd_deliveries",
            "Events delivered or lost, and failed attempts.",
            labels=["receiver", "outcome"],
        )
        waiting = GaugeMetricFamily(
            "clpd_deliveries_waiting", "Events not yet delivered.", labels=["receiver"]
        )
        for worker in self._manager.delivery_workers:
            waiting.add_metric([worker.sink.name], worker.waiting_count)
            outcomes.add_metric([worker.sink.name, "delivered"], worker.delivered_count)
            outcomes.add_metric([worker.sink.name, "lost"], worker.lost_count)
            outcomes.add_metric([worker.sink.name, "failed"], worker.failed_count)
        yield from (outcomes, waiting)

    def _collect_storage(self) -> Iterator[Metric]:
        if not (journal := self._manager.journal):
            return
        is_available = self._manager.storage_problem is None
        yield GaugeMetricFamily(
            "clpd_storage_available", "1 while the event store works.", is_available
        )
        yield GaugeMetricFamily(
            "clpd_storage_bytes", "Size of the stored events.", journal.stored_bytes
        )
        yield GaugeMetricFamily(
            "clpd_storage_buffered_events",
            "Events that wait to be stored.",
            len(journal.get_buffered()),
        )
        yield CounterMetricFamily(
            "clpd_storage_dropped_events",
            "Buffered events that were never stored.",
            journal.dropped_count,
        )

    def _collect_allow_list(self) -> Iterator[Metric]:
        if not self._manager.allow_list:
            return
        status = self._manager.allow_list.get_status()
        yield GaugeMetricFamily(
            "clpd_allow_list_entries", "Valid rows of known_plates.", status.entries
        )
        yield GaugeMetricFamily(
            "clpd_allow_list_skipped_rows",
            "Invalid rows of known_plates.",
            status.skipped_row_count,
        )
        yield GaugeMetricFamily(
            "clpd_allow_list_readable", "1 while known_plates can be read.", status.problem is None
        )
