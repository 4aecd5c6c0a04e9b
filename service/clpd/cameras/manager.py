"""The service's cameras, wired to the event store and the sinks."""

import threading
import time
from collections.abc import Mapping
from functools import partial

from clpd.cameras.allow_list import AllowList
from clpd.cameras.config import CameraConfig, Config
from clpd.cameras.delivery import DeliveryWorker, Sink
from clpd.cameras.mqtt import MqttSink
from clpd.cameras.webhooks import create_webhook_sinks
from clpd.events.journal import EventJournal
from clpd.events.queries import SearchQuery
from clpd.events.records import EventRecord, Frame
from clpd.events.settings import StorageSettings
from clpd.events.store import EventStore
from clpd.schemas.events import CameraResponse, CamerasResponse, EventResponse, SinkResponse
from clpd.video.connection import check_camera
from clpd.workers.camera_host import LocalCameras
from clpd.workers.messages import CameraEvent
from clpd.workers.remote_cameras import CameraRouter

_STOP_TIMEOUT_SECONDS = 20
_LATEST_EVENT_COUNT = 20
# An unlit scene is `blacked_out` until a vehicle's lights arrive, so that camera is available.
_AVAILABLE_STATES = "watching", "overloaded", "blacked_out"
_DUPLICATE_PROBLEM = (
    "Another replica has a camera of this name, so each may deliver the other's events. "
    "Give each camera its own name, on one replica."
)


class CameraManager:
    """Publishes each camera's events: label, store, then deliver.

    Args:
        config: The cameras file, if there is one.
        cameras: Runs the cameras, in this process or in the workers.
        settings: Where events are stored.

    Attributes:
        journal: None if there are no cameras and no `database_url`. No database is opened then.
        has_stopped: Whether the last event has been published.
    """

    def __init__(
        self, config: Config | None, cameras: LocalCameras | CameraRouter, settings: StorageSettings
    ) -> None:
        self.cameras = cameras
        self._camera_configs: Mapping[str, CameraConfig] = config.cameras if config else {}
        for each in self._camera_configs.values():  # here, where an error stops the start
            check_camera(each.url.get_secret_value(), each)
        self.allow_list: AllowList | None = None
        self.journal = (
            EventJournal(EventStore(settings)) if config or settings.database_url else None
        )
        self.delivery_workers: list[DeliveryWorker] = []
        if config and self.journal:
            if config.known_plates:
                self.allow_list = AllowList(config.known_plates, config.timezone)
            sinks: list[Sink] = [*create_webhook_sinks(config.webhooks)]
            if config.mqtt:
                sinks.append(MqttSink(config.mqtt, self._get_availability))
            self.delivery_workers = [
                DeliveryWorker(sink, self.journal, list(config.cameras)) for sink in sinks
            ]
        self._has_started = self.has_stopped = False
        self._stop_lock = threading.Lock()

    @property
    def storage_problem(self) -> str | None:
        """Why the event store is failing, or None. This never blocks."""
        return (self.journal.problem or self.journal.retention.problem) if self.journal else None

    def start(self) -> None:
        """Open the store, and start the sinks and the cameras."""
        self._has_started = True
        if self.journal:
            sink_keys = [worker.sink.key for worker in self.delivery_workers]
            self.journal.start(sink_keys, list(self._camera_configs))
        for worker in self.delivery_workers:
            worker.start()
        self.cameras.start(self._camera_configs, self.publish)

    def stop(self) -> None:
        """Publish the events of open tracks, and deliver what the sinks accept within 20 s."""
        with self._stop_lock:
            if self.has_stopped or not self._has_started:
                return
            deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
            self.cameras.stop(deadline)
            self.has_stopped = True
            if self.journal:
                self.journal.notify_subscribers()  # so that the event streams end
            for worker in self.delivery_workers:
                worker.stop(deadline)
            for worker in self.delivery_workers:
                worker.join()
            if self.journal:
                self.journal.close()

    def publish(self, camera_event: CameraEvent) -> None:
        """Label and store an event. Return once the sinks and listeners can read it."""
        assert self.journal
        plate_event, frame = camera_event.event, camera_event.frame
        event = plate_event.to_response()
        event.label = self.allow_list.get_label(plate_event) if self.allow_list else None
        event.role, event.has_frame = self._camera_configs[event.camera].role, frame is not None
        self.journal.append(EventRecord(event, Frame(*frame) if frame else None))

    def get_status(self) -> CamerasResponse:
        """Return the body of `GET /cameras`. This reads the store and the allow-list."""
        duplicates = self.journal.duplicate_cameras if self.journal else ()
        return CamerasResponse(
            cameras=[
                CameraResponse(
                    name=name,
                    role=self._camera_configs[name].role,
                    state=state,
                    problem=problem or (_DUPLICATE_PROBLEM if name in duplicates else None),
                    **{key: counters[key] for key in counters.keys() & CameraResponse.model_fields},
                )
                for name, state, problem, counters in self.cameras.get_statuses()
            ],
            passes=self._get_latest_events(),
            history=self.journal is not None,
            storage_problem=self.storage_problem,
            sinks=[
                SinkResponse(name=each.sink.name, problem=each.problem, waiting=each.waiting_count)
                for each in self.delivery_workers
            ],
            allow_list=self.allow_list.get_status() if self.allow_list else None,
        )

    def _get_latest_events(self) -> list[EventResponse]:
        if not self.journal:
            return []
        latest = [record.event for record in reversed(self.journal.get_buffered())]
        search = partial(self.journal.store.search, SearchQuery(limit=_LATEST_EVENT_COUNT))
        if page := self.journal.try_store(search):
            latest += page.events
        return list({event.id: event for event in latest}.values())[:_LATEST_EVENT_COUNT]

    def _get_availability(self) -> dict[str, bool]:
        """Sinks call this before the cameras have started, too."""
        states = {status.name: status.state for status in self.cameras.get_statuses()}
        return {name: states.get(name) in _AVAILABLE_STATES for name in self._camera_configs}
