"""Writing H.264, and serving it on loopback as a camera would. For benchmarks and tests."""

import json
import socket
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av

from clpd.common.arrays import Pixels

PASSWORD = "hush#$+hush"
# The defaults would open five more protocols, on every interface.
_MEDIAMTX_SETTINGS = {
    "logLevel": "error",
    "writeQueueSize": 8192,
    "rtspTransports": ["tcp"],
    **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
    "authInternalUsers": [
        {"user": "any", "permissions": [{"action": "publish"}]},
        {"user": "viewer", "pass": PASSWORD, "permissions": [{"action": "read"}]},
    ],
    "paths": {"all_others": {}},
}
_MAX_STREAM_SECONDS = 3600


def write_h264(path: Path, frames: Iterable[Pixels], rate: int, **settings: str) -> Path:
    """Encode as cameras do: no reordered frames, and by default a key frame each second."""
    with av.open(path, "w") as file:
        options = {"preset": "ultrafast", "crf": "20", "g": str(rate), "bf": "0", **settings}
        stream = file.add_stream("libx264", rate, options)
        assert isinstance(stream, av.VideoStream)
        for index, pixels in enumerate(frames):
            if not index:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        file.mux(stream.encode())
    return path


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def run_listener(port: int, *command: str | Path) -> Iterator[None]:
    """Run `command`, and enter the context once it listens on `port` or has exited."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(3000):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0 or process.poll() is not None:
                        break
                time.sleep(0.02)
            yield
        finally:
            process.terminate()


@contextmanager
def run_broker(port: int) -> Iterator[None]:
    """Run an MQTT broker."""
    with TemporaryDirectory() as directory:
        config = Path(directory, "conf")
        config.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
        with run_listener(port, "mosquitto", "-c", config):
            yield


@contextmanager
def run_rtsp_server(port: int, **settings: Any) -> Iterator[None]:
    """Run mediamtx with further `settings`. It is read as the user `viewer`, with `PASSWORD`."""
    with TemporaryDirectory() as directory:
        config = Path(directory, "conf.yml")
        address = {"rtspAddress": f"127.0.0.1:{port}"}
        config.write_text(json.dumps(_MEDIAMTX_SETTINGS | address | settings))
        with run_listener(port, "mediamtx", config):
            yield


class Publisher:
    """A context that streams a clip to an RTSP server, without decoding it.

    Args:
        clip: An H.264 file.
        url: The stream's address on the server.
        loop: Whether to repeat the clip. Otherwise its first frame is repeated until `play` is
            set, so that a reader can connect, and the clip is then sent once.
        speed: Seconds of video per second.
        transport: "tcp" or "udp".
    """

    def __init__(
        self, clip: Path, url: str, loop: bool = True, speed: float = 1, transport: str = "tcp"
    ) -> None:
        self._clip, self._url, self._transport = clip, url, transport
        self._loop, self._speed = loop, speed
        self.play, self.finished, self._stop = (threading.Event() for _ in range(3))
        self._thread = threading.Thread(target=self._publish)

    def __enter__(self) -> Publisher:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _publish(self) -> None:
        with (
            av.open(self._clip) as source,
            suppress(av.FFmpegError),
            av.open(self._url, "w", "rtsp", {"rtsp_transport": self._transport}) as output,
        ):
            video = source.streams.video[0]
            stream, started = output.add_stream_from_template(video), time.monotonic()
            packets = [packet for packet in source.demux(video) if packet.size]
            for index, (original, pts, dts) in enumerate(self._list_timestamps(packets)):
                seconds = float(index / video.guessed_rate)
                delay = max(started + seconds / self._speed - time.monotonic(), 0)
                if self._stop.wait(delay) or seconds > _MAX_STREAM_SECONDS:
                    return
                packet = av.Packet[av.VideoStream](bytes(original))
                packet.stream, packet.time_base = stream, video.time_base
                packet.pts, packet.dts, packet.is_keyframe = pts, dts, original.is_keyframe
                output.mux(packet)
            self.finished.set()
            self._stop.wait()

    def _list_timestamps(self, packets: list[Any]) -> Iterator[tuple[Any, int, int]]:
        first, offset = packets[0], 0
        while not (self._loop or self.play.is_set()):
            yield first, first.pts + offset, (first.dts or 0) + offset
            offset += first.duration
        period = max(packet.pts + packet.duration for packet in packets) - first.pts
        for repeat in count() if self._loop else [0]:
            shift = offset + repeat * period
            yield from ((each, each.pts + shift, (each.dts or 0) + shift) for each in packets)


@contextmanager
def run_rtsp_camera(clip: Path, port: int) -> Iterator[None]:
    """Loop the clip at rtsp://viewer:PASSWORD@127.0.0.1:port/gate."""
    with run_rtsp_server(port), Publisher(clip, f"rtsp://127.0.0.1:{port}/gate"):
        yield
