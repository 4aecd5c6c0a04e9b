"""Video decoding on PyAV. A damaged packet is skipped and counted."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from clpd.common.arrays import Pixels
from clpd.errors import VideoError

_DEFAULT_FRAME_RATE, _MAX_FRAME_RATE = 25.0, 1000.0
# Consecutive demuxer errors after which the input counts as unreadable.
_MAX_READ_ERRORS = 100
# Seconds by which the packets of a complete file may end before the duration in its header.
_DURATION_TOLERANCE = 1.0


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded frame. Its conversion to BGR is deferred, since most frames never need one.

    Attributes:
        av_frame: PyAV's frame, with its original timestamp and pixel format.
        seconds: Time since the start of the stream. It increases strictly.
    """

    av_frame: av.VideoFrame
    seconds: float
    _reformatter: VideoReformatter

    @property
    def rotation(self) -> int:
        """Counterclockwise degrees that turn the stored frame upright: 0, 90, 180 or 270."""
        return round(self.av_frame.rotation / 90) % 4 * 90

    def to_bgr(self) -> Pixels:
        """Return the upright frame, (height, width, 3). Call it from one thread at a time."""
        converted = self._reformatter.reformat(self.av_frame, format="bgr24", threads=1)
        upright = np.rot90(converted.to_ndarray(), self.rotation // 90)
        return np.ascontiguousarray(upright, np.uint8)


class VideoDecoder:
    """Decodes the main video stream of an open container. Iterate over it for the frames.

    Args:
        container: An open file or camera connection, which the caller closes.
        name: The source's name in error messages. It must not hold a password.
        thread_count: Decoder threads. Each beyond the first delays the output by one frame.

    Attributes:
        damaged_packet_count: Packets that were skipped, or decoded with concealed errors.
    """

    def __init__(self, container: InputContainer, name: str, thread_count: int = 1) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise VideoError(f"{name} has no video stream.")
        if stream.cctx is None:
            raise VideoError(f"{name} uses a video codec that FFmpeg cannot decode.")
        self.container, self.stream, self.name = container, stream, name
        self.damaged_packet_count = 0
        self._codec, self._reformatter = stream.cctx, VideoReformatter()
        self._codec.thread_count, self._codec.thread_type = thread_count, "AUTO"
        frame_rate = float(stream.guessed_rate or 0)
        self.frame_rate = frame_rate if 0 < frame_rate < _MAX_FRAME_RATE else _DEFAULT_FRAME_RATE
        self._time_base = float(stream.time_base)
        self._start_time = (stream.start_time or 0) * self._time_base
        self._time_offset, self._last_seconds = -self._start_time, -1 / self.frame_rate
        self._video_end = self._container_end = 0.0

    @property
    def duration(self) -> float | None:
        """Seconds of video according to the header, or None if it gives none."""
        return self._get_stream_duration() or (self.container.duration or 0) / av.time_base or None

    def __iter__(self) -> Iterator[Frame]:
        for packet in self.read_packets():
            if packet.stream_index == self.stream.index:
                yield from self.decode(packet)
        yield from self.flush()

    def read_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the non-empty packets of every stream, skipping those that cannot be demuxed."""
        error_count = 0
        while error_count < _MAX_READ_ERRORS:
            try:
                for packet in self.container.demux():
                    if packet.size:
                        error_count = 0
                        self._record_end_time(packet)
                        yield packet
            except av.InvalidDataError:
                self.damaged_packet_count += not error_count
                error_count += 1
            except av.FFmpegError as error:
                raise VideoError(f"Reading {self.name} failed: {error.strerror}.") from None
            else:
                return
        raise VideoError(
            f"{self.name} is damaged: no packet after {self._video_end:.1f} s can be demuxed."
        )

    def decode(self, packet: av.Packet[Any] | None) -> list[Frame]:
        """Return the frames that a video packet completes: none if the packet is damaged."""
        try:
            av_frames = self._codec.decode(packet)
        except av.FFmpegError:
            self.damaged_packet_count += 1
            return []
        self.damaged_packet_count += sum(bool(frame.decode_error_flags) for frame in av_frames)
        return [Frame(frame, self._advance_clock(frame), self._reformatter) for frame in av_frames]

    def flush(self) -> list[Frame]:
        """Return the frames that the decoder still holds. It then resumes at any key frame."""
        frames = self.decode(None)
        self._codec.flush_buffers()
        return frames

    def check_complete(self) -> None:
        """Raise VideoError if the packets that were read end before the header's duration."""
        if stream_duration := self._get_stream_duration():
            end, duration = self._video_end - self._start_time, stream_duration
        else:  # the container's duration is that of its longest stream, which may be audio
            end, duration = self._container_end, self.duration or 0
        is_estimate = self.container.duration_estimation_method == "bitrate"
        if end < duration - _DURATION_TOLERANCE and not is_estimate:
            raise VideoError(
                f"{self.name} is truncated: it ends at {end:.1f} s of {duration:.1f} s."
            )

    def _get_stream_duration(self) -> float:
        # A frame lasts at least one tick. FFmpeg shortens the duration of a truncated AVI file,
        # but keeps its frame count.
        return max(self.stream.duration or 0, self.stream.frames) * self._time_base

    def _record_end_time(self, packet: av.Packet[Any]) -> None:
        end = ((packet.pts or packet.dts or 0) + (packet.duration or 0)) * float(packet.time_base)
        self._container_end = max(self._container_end, end)
        if packet.stream_index == self.stream.index:
            self._video_end = max(self._video_end, end)

    def _advance_clock(self, av_frame: av.VideoFrame) -> float:
        """Raw streams have no timestamps, and those of concatenated recordings restart."""
        next_seconds = self._last_seconds + 1 / self.frame_rate
        if (ticks := av_frame.best_effort_timestamp) is not None:
            timestamp = ticks * self._time_base
            if timestamp + self._time_offset <= self._last_seconds:
                self._time_offset = next_seconds - timestamp
            next_seconds = timestamp + self._time_offset
        self._last_seconds = next_seconds
        return next_seconds


@contextmanager
def open_video_file(path: Path, thread_count: int = 1) -> Iterator[VideoDecoder]:
    """Open a video file. Raises VideoError with the cause if it cannot be opened."""
    try:
        # A playlist that is named like a video must not make FFmpeg contact a host.
        container = av.open(path, "r", options={"protocol_whitelist": "file"})
    except OSError as error:
        raise VideoError(f"Cannot read {path}: {error.strerror}.") from error
    except av.FFmpegError as error:
        raise VideoError(f"{path} is not a video, or its header is damaged.") from error
    with container:
        yield VideoDecoder(container, str(path), thread_count)
