"""A live camera's states and load shedding, on an injected clock."""

import queue
import shutil
import threading
import time
from contextlib import contextmanager
from itertools import pairwise
from urllib.parse import quote

import av
import numpy as np
import pytest

from benchmarks.streams import PASSWORD, Publisher, find_free_port, run_rtsp_server, write_h264
from clpd.text.alphabet import normalize_text
from clpd.video.buffering import MAX_LAG, PacketBuffer
from clpd.video.camera import Camera
from clpd.video.options import WatchOptions
from tests.clips import RATE, Vehicle, render_frames, serve_mjpeg
from tests.support import wait_until

# It waits at the gate, so that a busy machine misses nothing.
CAR = Vehicle(1, [(0.3, 250, 150, 90), (1, 320, 240, 150), (99, 320, 240, 150)])


class ManualClock:
    now = 0.0

    def __call__(self):
        return self.now


class ScriptedStream:
    """A container whose packets the test releases, each at its time on the clock."""

    def __init__(self, path, clock):
        self._file, self._clock, self._released = av.open(path), clock, queue.Queue()
        self.streams = self._file.streams
        self.packets = [packet for packet in self._file.demux() if packet.size]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def demux(self):
        while (packet := self._released.get()) is not None:
            yield packet
            self._released.task_done()

    def send(self, index, seconds=1 / RATE):
        self._clock.now += seconds
        self._released.put(self.packets[index])
        self._released.join()

    def close(self):
        self._released.put(None)


@pytest.fixture
def run_camera(detector, tmp_path, monkeypatch):
    @contextmanager
    def run(frames, publish=lambda _: None, gop=RATE, **options):
        path, clock = write_h264(tmp_path / "clip.mp4", frames, RATE, g=str(gop)), ManualClock()
        stream = ScriptedStream(path, clock)
        monkeypatch.setattr("clpd.video.camera.connect_camera", lambda *_: stream)
        arguments = WatchOptions(**options), detector.model.manifest, detector.scheduler, publish
        camera = Camera("gate", "rtsp://camera", *arguments, clock=clock)
        camera.start()
        wait_until(lambda: camera.connections)
        try:
            yield camera, stream
        finally:
            camera.stop()
            stream.close()
            camera.join(time.monotonic() + 60)

    return run


def send_and_decode(camera, stream, index, seconds=1 / RATE):
    frame_count = camera.frames
    stream.send(index, seconds)
    wait_until(lambda: camera.frames > frame_count)


def simulate_overload(priorities, seconds=60, capacity=0.35):
    """Return each camera's decoded packets, when one decoder has `capacity` of what all need."""
    clock, budget, current = ManualClock(), 0.0, 0
    buffers, decoded = [PacketBuffer(clock) for _ in priorities], [[] for _ in priorities]
    for index in range(25 * seconds):
        clock.now, budget = index / 25, min(budget, 1) + capacity * len(buffers)
        for number, buffer in enumerate(buffers):
            buffer.put(index, (index + 7 * number) % 50 == 0)
        for _ in range(3 * len(buffers)):
            if budget >= 1:
                current = (current + 1) % len(buffers)
                if packet := buffers[current].get(priorities[current], timeout=0):
                    assert clock.now - packet.arrival_time <= 4
                    decoded[current].append(packet)
                    budget -= 1
    assert all(buffer.is_overloaded for buffer in buffers[1:])
    return decoded


def test_overload_is_spread_evenly_and_keeps_streams_decodable():
    decoded = simulate_overload([False] * 6)
    assert min(map(len, decoded)) > 0.75 * np.mean(list(map(len, decoded)))
    for packets in decoded:
        assert sum(packet.is_key_frame for packet in packets) >= 27  # of 30
        for previous, packet in pairwise(packets):
            is_consecutive = packet.payload == previous.payload + 1
            assert is_consecutive or (packet.is_key_frame and packet.follows_gap)


def test_overload_favours_a_camera_with_a_plate_in_view():
    counts = list(map(len, simulate_overload([True] + [False] * 5)))
    assert counts[0] > 1.3 * max(counts[1:])


def test_brief_stall_drops_nothing():
    buffer = PacketBuffer(clock := ManualClock())
    for index in range(100):
        clock.now = index / 100 * 0.9 * MAX_LAG
        buffer.put(index, index % 20 == 0)
    assert [buffer.get(False, 0).payload for _ in range(100)] == list(range(100))
    assert not buffer.is_overloaded


@pytest.mark.slow
def test_blocked_camera_is_overloaded_and_recovers(run_camera):
    events, unblocked = [], threading.Event()

    def publish(event):
        events.append(event)
        unblocked.wait(60)

    with run_camera(list(render_frames([CAR], 3)), publish) as (camera, stream):
        for index in range(3 * RATE):
            stream.send(index)
        wait_until(lambda: events)
        assert (camera.state, normalize_text(events[0].text)) == (
            "watching",
            normalize_text(CAR.text),
        )
        for index in range(6 * RATE):
            stream.send(2 * RATE + index % RATE)
        assert (camera.state, camera.dropped_frames > RATE) == ("overloaded", True)
        assert "frames are dropped" in camera.problem
        unblocked.set()
        for _ in range(20):
            send_and_decode(camera, stream, 2 * RATE, seconds=2)
        assert (camera.state, camera.connections) == ("watching", 1)
    assert len(events) == 1


@pytest.mark.parametrize("state", ["frozen", "blacked_out", "failing"])
def test_camera_without_a_usable_image_reports_its_state(run_camera, state):
    frame = next(render_frames([], 0.01)) * np.uint8(state != "blacked_out")
    options = {"region": (700, 0, 800, 90)} if state == "failing" else {}
    with run_camera([frame] * 2, **options) as (camera, stream):
        assert camera.state == "connecting"
        for _ in range(30):
            send_and_decode(camera, stream, 0, seconds=5)
        wait_until(lambda: camera.state == state)
        assert ("outside" in (camera.problem or "")) == (state == "failing")
        assert camera.frame_size == (640, 360)


def test_camera_waits_for_a_late_key_frame_and_names_a_missing_one(run_camera):
    with run_camera(list(render_frames([], 0.5)), gop=300) as (camera, stream):
        for index in range(1, 8):
            stream.send(index, seconds=5)
            wait_until(lambda: not camera._buffer._packets)
            assert camera.state == ("connecting" if index <= 6 else "silent")
        assert "No key frame" in camera.problem
        send_and_decode(camera, stream, 0)
        wait_until(lambda: camera.state == "watching")
        assert (camera.connections, camera.damaged_packets) == (1, 0)


def test_damaged_packet_is_counted_and_silence_is_reported(run_camera):
    with run_camera(list(render_frames([], 0.5))) as (camera, stream):
        stream.packets[1].update(b"\xff" * stream.packets[1].size)
        for index in range(4):
            stream.send(index)
        wait_until(lambda: camera.frames == 3)
        assert (camera.damaged_packets, camera.state, camera.connections) == (1, "watching", 1)
        stream._clock.now += 11
        assert (camera.state, camera.problem) == ("silent", "No data for 10 s.")


@pytest.mark.slow
def test_rtsp_camera_with_key_frames_15_s_apart_connects(require, detector, tmp_path):
    require(shutil.which("mediamtx"), "the RTSP server mediamtx")
    frames = [np.full((48, 64, 3), 90, np.uint8)] * 15 * RATE
    clip, port = write_h264(tmp_path / "clip.mp4", frames, RATE, g="300"), find_free_port()
    url = f"rtsp://viewer:{quote(PASSWORD)}@127.0.0.1:{port}/gate"
    camera = Camera("gate", url, WatchOptions(), detector.model.manifest, detector.scheduler, print)
    with run_rtsp_server(port), Publisher(clip, f"rtsp://127.0.0.1:{port}/gate"):
        time.sleep(1)  # so that the first key frame is missed
        camera.start()
        wait_until(lambda: camera.frames)
        camera.stop()
        assert (camera.connections, camera.damaged_packets) == (1, 0)


@pytest.mark.slow
def test_detector_watches_a_camera_without_a_proxy_until_the_loop_ends(detector, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.delenv("no_proxy", raising=False)
    with serve_mjpeg(list(render_frames([CAR], 1.5))) as url:
        events = detector.watch(url.replace("//", "//me:hush@"))
        event = next(events)
        events.close()
        wait_until(lambda: "clpd-camera" not in {thread.name for thread in threading.enumerate()})
    assert (event.camera, event.start.tzname()) == (url.split("/")[2], "UTC")
