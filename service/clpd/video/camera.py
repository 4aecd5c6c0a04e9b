"""A live camera: reconnection, decoding, scheduling of the analysis, and its health."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

import av

from clpd.common.backoff import compute_retry_delay
from clpd.errors import ClpdError, VideoError
from clpd.models.manifest import Manifest
from clpd.scheduling.scheduler import Scheduler
from clpd.video.buffering import BufferedPacket, PacketBuffer
from clpd.video.connection import TIMEOUT_SECONDS, check_camera, connect_camera
from clpd.video.decoding import Frame, VideoDecoder
from clpd.video.events import PlateEvent
from clpd.video.options import WatchOptions
from clpd.video.pipeline import VideoPipeline

CameraState = Literal[
    "connecting", "watching", "overloaded", "silent", "frozen", "blacked_out", "failing"
]
_INITIAL_RETRY_DELAY, _MAX_RETRY_DELAY = 0.5, 5.0
_KEY_FRAME_TIMEOUT = 30.0
_BLACKOUT_TIMEOUT = 10.0
# An encoder repeats a static scene exactly between its key frames, which can be far apart.
_FREEZE_TIMEOUT = 120.0
_POLL_INTERVAL = 0.1
# A camera whose decoding lags analyses fewer frames: lag / this many seconds are skipped extra.
_LAG_PER_SKIPPED_SECOND = 5.0
# Frame times follow the stream's timestamps, which have no network jitter. They may run this
# much slower than the local clock, and stay within this many seconds of the arrival time.
_CLOCK_TOLERANCE, _MAX_JITTER = 1.01, 2.0
_OVERLOAD_PROBLEM = (
    "Decoding and analysis fall behind, so frames are dropped. Lower the frame rate or the "
    "resolution, or add cores."
)

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Connection:
    decoder: VideoDecoder
    max_jitter: float
    stream_seconds: float | None = None  # the timestamp of the latest frame


type _Payload = tuple[_Connection, av.Packet[Any]]


class Camera:
    """Watches one camera until it is stopped.

    One thread receives packets and reconnects. Another decodes them, and submits one frame at a
    time to the scheduler for analysis.

    Args:
        name: The camera's name in events and logs.
        url: Its address, with any credentials. A malformed one raises OptionError.
        options: The search and TLS options. An unreadable `ca_file` raises OptionError.
        manifest: The model's manifest.
        scheduler: Runs the analysis.
        publish: Called with each event, from the camera's or the scheduler's threads.
        keep_frames: Whether events carry their best frame.
        clock: Returns monotonic seconds.

    Attributes:
        frames: Frames decoded.
        damaged_packets: Packets that were skipped, or decoded with concealed errors.
        connections: Times that the stream was opened.
        passes: Events published.
        frame_size: Width and height of the latest analysed frame.
    """

    def __init__(
        self,
        name: str,
        url: str,
        options: WatchOptions,
        manifest: Manifest,
        scheduler: Scheduler,
        publish: Callable[[PlateEvent], None],
        keep_frames: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        check_camera(url, options)
        self.name = name
        self.frames = self.damaged_packets = self.connections = self.passes = 0
        self.frame_size: tuple[int, int] | None = None
        self._url, self._options, self._scheduler = url, options, scheduler
        self._publish, self._clock = publish, clock
        self._pipeline = VideoPipeline(name, options, manifest, True, keep_frames)
        self._buffer = PacketBuffer[_Payload](clock)
        self._connection: _Connection | None = None
        self._connection_problem: str | None = None
        self._analysis_problem: str | None = None
        self._logged_problem: str | None = None
        self._skipped_frame_count = 0
        self._frame_time = -math.inf
        self._packet_time = self._decode_time = self._change_time = self._detail_time = clock()
        self._is_decoding = False  # whether the current connection has given a frame
        self._stopping, self._analysis_lock = threading.Event(), threading.Lock()
        self._receiver = threading.Thread(target=self._receive, name="clpd-camera", daemon=True)
        self._worker = threading.Thread(target=self._process, name="clpd-camera", daemon=True)

    @property
    def dropped_frames(self) -> int:
        """Frames that were not decoded, or were due for analysis and skipped, for lack of time."""
        return self._buffer.dropped_count + self._skipped_frame_count

    @property
    def state(self) -> CameraState:
        return self._get_status()[0]

    @property
    def problem(self) -> str | None:
        """The cause of the state, if it is a failure. It never holds a password."""
        return self._get_status()[1]

    def start(self) -> None:
        self._receiver.start()
        self._worker.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self, deadline: float) -> None:
        """Wait until the open tracks are published, or until `deadline` (`time.monotonic()`)."""
        self._worker.join(max(deadline - time.monotonic(), 0))

    def _get_status(self) -> tuple[CameraState, str | None]:
        now = self._clock()
        if self._connection_problem:
            return "silent", self._connection_problem
        if now - self._packet_time > TIMEOUT_SECONDS:
            return "silent", f"No data for {TIMEOUT_SECONDS:.0f} s."
        if now - self._decode_time > _KEY_FRAME_TIMEOUT and not self._buffer.is_overloaded:
            return "silent", (
                f"No key frame for {_KEY_FRAME_TIMEOUT:.0f} s. Shorten the "
                "camera's key frame interval, or turn its smart codec off."
            )
        if self._analysis_problem:
            return "failing", self._analysis_problem
        if self._buffer.is_overloaded:
            return "overloaded", _OVERLOAD_PROBLEM
        if not self._is_decoding:
            return "connecting", None
        if self._decode_time - self._detail_time > _BLACKOUT_TIMEOUT:
            return "blacked_out", None
        return "frozen" if now - self._change_time > _FREEZE_TIMEOUT else "watching", None

    def _receive(self) -> None:
        retry_count = 0
        while not self._stopping.is_set():
            frame_count = self.frames
            try:
                self._receive_stream()
            except Exception as error:
                self._connection_problem = _describe_error(error)
            retry_count = 0 if self.frames > frame_count else retry_count + 1
            self._stopping.wait(
                compute_retry_delay(retry_count, _INITIAL_RETRY_DELAY, _MAX_RETRY_DELAY)
            )

    def _receive_stream(self) -> None:
        with connect_camera(self._url, self._options) as container:
            decoder = VideoDecoder(container, "the camera")
            # MJPEG over HTTP has no timestamps.
            connection = _Connection(decoder, _MAX_JITTER if self._url.startswith("rtsp") else 0)
            self.connections += 1
            self._decode_time = self._packet_time = self._clock()
            self._is_decoding, self._connection_problem = False, None
            for packet in decoder.read_packets():
                if self._stopping.is_set():
                    return
                if packet.stream_index == decoder.stream.index:
                    self._packet_time = self._clock()
                    self._buffer.put((connection, packet), packet.is_keyframe)
        raise VideoError("The camera closed the stream.")

    def _process(self) -> None:
        while not self._stopping.is_set():
            try:
                self._process_next_packet()
            except Exception as error:
                self._analysis_problem = _describe_error(error)
            self._log_problem()
        self._publish_finished(math.inf)

    def _process_next_packet(self) -> None:
        # Under overload, the analysis of a key frame decides whether the frames after it are kept.
        if self._buffer.is_overloaded and not self._pipeline.has_pending_plate:
            with self._analysis_lock:
                pass
        if buffered := self._buffer.get(self._pipeline.has_pending_plate, _POLL_INTERVAL):
            self._decode(buffered)
        else:
            self._publish_finished(self._frame_time + self._clock() - self._packet_time)

    def _decode(self, buffered: BufferedPacket[_Payload]) -> None:
        connection, packet = buffered.payload
        decoder = connection.decoder
        if buffered.follows_gap:
            decoder.flush()
        damaged_count = decoder.damaged_packet_count
        frames = decoder.decode(packet)
        if connection is self._connection:  # packets before the first key frame are not damaged
            self.damaged_packets += decoder.damaged_packet_count - damaged_count
        for frame in frames:
            self._decode_time, self.frames = self._clock(), self.frames + 1
            self._advance_frame_time(connection, frame, buffered.arrival_time)
            if connection is not self._connection:
                self._start_connection(connection)
            if self._frame_time < self._pipeline.next_analysis_time:
                continue
            extra_delay = (self._clock() - buffered.arrival_time) / _LAG_PER_SKIPPED_SECOND
            is_late = self._frame_time < self._pipeline.next_analysis_time + extra_delay
            if is_late and self._analysis_lock.locked():
                self._skipped_frame_count += 1
            else:
                self._submit_frame(frame)

    def _advance_frame_time(self, connection: _Connection, frame: Frame, arrival: float) -> None:
        expected = arrival
        if connection.stream_seconds is not None:
            elapsed = frame.seconds - connection.stream_seconds
            expected = self._frame_time + _CLOCK_TOLERANCE * elapsed
        connection.stream_seconds = frame.seconds
        self._frame_time = min(max(expected, arrival - connection.max_jitter), arrival)

    def _start_connection(self, connection: _Connection) -> None:
        with self._analysis_lock:
            self._pipeline.restart()
        self._change_time = self._detail_time = self._clock()
        self._connection, self._is_decoding = connection, True

    def _submit_frame(self, frame: Frame) -> None:
        pixels = frame.to_bgr()
        self.frame_size = pixels.shape[1], pixels.shape[0]
        self._analysis_lock.acquire()
        try:
            task = self._pipeline.analyze_frame(pixels, self._frame_time)
            analysis = self._scheduler.submit_frame(task)
        except BaseException:
            self._analysis_lock.release()
            raise
        analysis.add_done_callback(self._finish_analysis)

    def _finish_analysis(self, analysis: Future[list[PlateEvent]]) -> None:
        try:
            self._publish_events(analysis.result())
            self._analysis_problem = None
        except Exception as error:
            self._analysis_problem = _describe_error(error)
        finally:
            if not self._pipeline.motion.is_repeat:
                self._change_time = self._clock()
            if not self._pipeline.motion.is_blank:
                self._detail_time = self._clock()
            self._analysis_lock.release()

    def _publish_finished(self, seconds: float) -> None:
        with self._analysis_lock:
            self._publish_events(self._pipeline.collect_events(seconds))

    def _publish_events(self, events: list[PlateEvent]) -> None:
        for event in events:
            self.passes += 1
            self._publish(event)

    def _log_problem(self) -> None:
        """Log each change of the problem once."""
        state, problem = self._get_status()
        if problem != self._logged_problem and state != "connecting":
            self._logged_problem = problem
            level = logging.WARNING if problem else logging.INFO
            fields = {"camera": self.name, "problem": problem}
            message = "camera problem" if problem else "camera recovered"
            logger.log(level, message, extra={"fields": fields})


def _describe_error(error: Exception) -> str:
    """Only the type of a library's exception is given, since its text may quote the URL."""
    return str(error) if isinstance(error, ClpdError) else type(error).__name__
