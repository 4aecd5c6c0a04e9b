"""The labelled clips and the known hard inputs: as files, as cameras, and over RTSP."""

import json
import math
import shutil
import time
from urllib.parse import quote

import pytest

from benchmarks.streams import PASSWORD, Publisher, find_free_port, run_rtsp_server
from benchmarks.video import count_outcomes, watch_clip
from clpd.text.alphabet import normalize_text
from clpd.video.camera import Camera
from clpd.video.decoding import VideoDecoder, open_video_file
from clpd.video.options import WatchOptions
from tests.support import wait_until

pytestmark = pytest.mark.slow
ALTERNATING = ["KT482MX", "ZR917PL", "BD365NA", "HF708CE", "WS254GU", "LM639RV"]
EXPECTED_TEXTS = {
    "one-bad-frame.mp4": ["30F27313"],
    "late-bad-frame.mp4": ["30F27313"],
    "long-audio.mkv": ["30F27313"],
    "direction-file.mp4": ["30F27313"],
    "direction-live.mp4": ALTERNATING,
    "ghost-returns.mp4": ["AB12CDE", "AB12CDE"],
    "ghost-four-cars.mp4": ["KL55MNP", "RS66TUV", "GH77JKL", "AB12CDE"],
    "parked-glare.mp4": ["KT482MX"],
    "van-phone-panel.mp4": ["KT482MX"],
    "post-DUXA1009.mp4": None,
    "post-BS18219.mp4": None,
}
# These clips last 0.6 s, which is too short for a camera without a lead-in.
LEAD_IN_FRAME_COUNTS = {"post-DUXA1009.mp4": 10, "post-BS18219.mp4": 10}


def watch_over_rtsp(path, detector, monkeypatch, lead_in_frame_count=0):
    """The camera's clock is the stream's and nothing is dropped, whatever the machine's speed.

    It first receives at least `lead_in_frame_count` repeats of the first frame, or none with 0.
    """
    decoders, events, port = [], [], find_free_port()

    class Decoder(VideoDecoder):
        """Omits the publisher's repeats of the first frame, which would show a parked car."""

        has_started = lead_in_frame_count > 0

        def decode(self, packet):
            frames = super().decode(packet)
            self.has_started |= any(not frame.av_frame.key_frame for frame in frames)
            return frames if self.has_started else []

    def create_decoder(*arguments):
        decoders.append(Decoder(*arguments))
        return decoders[-1]

    def get_stream_time():
        return decoders[-1]._video_end if decoders else 0.0

    monkeypatch.setattr("clpd.video.camera.VideoDecoder", create_decoder)
    monkeypatch.setattr("clpd.video.camera._LAG_PER_SKIPPED_SECOND", math.inf)
    monkeypatch.setattr("clpd.video.buffering.MAX_LAG", math.inf)
    url = f"rtsp://viewer:{quote(PASSWORD)}@127.0.0.1:{port}/gate"
    arguments = WatchOptions(), detector.model.manifest, detector.scheduler, events.append
    camera = Camera("gate", url, *arguments, clock=get_stream_time)
    with (
        run_rtsp_server(port),
        Publisher(path, f"rtsp://127.0.0.1:{port}/gate", loop=False, speed=5) as publisher,
    ):
        camera.start()
        wait_until(lambda: camera.connections)
        wait_until(lambda: camera.frames >= lead_in_frame_count)
        publisher.play.set()
        wait_until(lambda: camera.frames)
        assert publisher.finished.wait(120)
        with open_video_file(path) as file:
            packet_count = sum(each.stream is file.stream for each in file.read_packets())
        wait_until(lambda: camera.frames >= packet_count - 5)  # the decoder holds the last few
    # The camera notices the closed stream only after all packets, and then decodes the rest.
    wait_until(lambda: camera.state == "silent" and not camera._buffer._packets)
    camera.stop()
    camera.join(time.monotonic() + 60)
    return events


@pytest.mark.parametrize("mode", ["file", "live", "rtsp"])
@pytest.mark.parametrize("name", EXPECTED_TEXTS)
def test_hard_clip_gives_its_expected_events(shared, require, detector, monkeypatch, name, mode):
    path = shared / "failures" / name
    if mode == "rtsp":
        require(shutil.which("mediamtx"), "the RTSP server mediamtx")
        events = watch_over_rtsp(path, detector, monkeypatch, LEAD_IN_FRAME_COUNTS.get(name, 0))
    else:
        events = watch_clip(path, detector.model, is_live=mode == "live")
    events.sort(key=lambda event: event.start)
    if EXPECTED_TEXTS[name] is None:  # a post hides the last character in every frame
        assert [(event.partial, event.text_confidence <= 0.5) for event in events] == [(True, True)]
        return
    assert [normalize_text(event.text or "") for event in events] == EXPECTED_TEXTS[name]
    directions = [event.direction for event in events]
    if name == "direction-live.mp4":
        assert directions == ["approaching", "receding"] * 3
    elif name == "direction-file.mp4":
        assert directions in (["approaching"], ["right"])
    elif name == "parked-glare.mp4":
        assert not events[0].arrived


@pytest.mark.parametrize("is_live", [False, True])
def test_labelled_clips_give_one_correct_event_for_13_of_15_plates(shared, detector, is_live):
    directory, outcomes = shared / "plates/videos", []
    for label in map(json.loads, (directory / "labels.jsonl").read_bytes().splitlines()):
        events = watch_clip(directory / label["file"], detector.model, is_live=is_live)
        outcomes.append(count_outcomes([plate["text"] for plate in label["plates"]], events))
    totals = {name: sum(each[name] for each in outcomes) for name in outcomes[0]}
    assert totals["one correct"] >= 13
    assert totals["duplicate"] == totals["confident and wrong"] == 0


@pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="the occlusion network flags AB12CDE's narrow margin"
)
def test_unoccluded_plates_are_not_partial(shared, detector):
    events = watch_clip(shared / "failures/ghost-four-cars.mp4", detector.model, is_live=False)
    assert not any(event.partial for event in events)
