"""Video files, through the decoder, `Detector.watch` and the command."""

import json

import av
import numpy as np
import pytest

from benchmarks.streams import write_h264
from clpd import ClpdError
from clpd.cli.main import main
from clpd.imaging.decode import read_pixels
from clpd.text.alphabet import normalize_text
from clpd.video.decoding import open_video_file
from tests.clips import RATE, create_approach, render_frames

CAR = create_approach(1, 0.5, 1)


def write_noise(path, seconds, audio_seconds=0, **options):
    """Write frames of equal size in bytes, so that a file is cut in proportion to its time."""
    rng = np.random.default_rng(0)
    with av.open(path, "w", options=options) as file:
        video = file.add_stream("libx264", 10, {"preset": "ultrafast", "g": "10"})
        video.cctx.width = video.cctx.height = 64
        if audio_seconds:
            audio = file.add_stream("aac", 8000, layout="mono")
            samples = np.zeros((1, 8000 * audio_seconds), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux(audio.encode(silence) + audio.encode())
        for _ in range(10 * seconds):
            pixels = rng.integers(256, size=(64, 64, 3), dtype=np.uint8)
            file.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        file.mux(video.encode())
    return path


def decode_times(path):
    with open_video_file(path) as decoder:
        times = [frame.seconds for frame in decoder]
        decoder.check_complete()
    return times


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_h264(
        tmp_path_factory.mktemp("clip") / "100%d gate.mp4", render_frames([CAR], 2), RATE
    )


def test_command_prints_and_saves_events_and_reports_bad_files(clip, tmp_path, capsys, jpeg):
    (image := tmp_path / "image.jpg").write_bytes(jpeg)
    (text := tmp_path / "notes.mp4").write_text("not a video")
    paths = ["missing.mp4", str(image), str(text), str(clip)]
    assert main(["watch", *paths, "--save", str(tmp_path / "saved")]) == 1
    output = capsys.readouterr()
    [line] = map(json.loads, output.out.splitlines())
    assert (line["camera"], normalize_text(line["text"])) == (str(clip), normalize_text(CAR.text))
    assert (line["arrived"], line["partial"], line["direction"]) == (True, False, "approaching")
    assert (line["start"], line["end"]) == pytest.approx((0.5, 1.5), abs=0.3)
    assert read_pixels(tmp_path / line["frame_path"]).shape == (360, 640, 3)
    assert read_pixels(tmp_path / line["crop_path"]).shape[0] == 64
    for cause in "missing.mp4: No such file", "use clpd detect", "notes.mp4 is not a video":
        assert cause in output.err
    assert main(["detect", str(clip)]) == 1
    assert "clpd watch" in capsys.readouterr().err


@pytest.mark.parametrize("packet_index", [0, 3, 38])
def test_damaged_packet_is_skipped_and_counted(clip, tmp_path, capsys, packet_index):
    with av.open(clip) as file:
        position = [packet.pos for packet in file.demux()][packet_index]
    content = bytearray(clip.read_bytes())
    content[position : position + 4] = b"\x7f\xff\xff\xff"  # the length of its first unit
    (damaged := tmp_path / "damaged.mp4").write_bytes(content)
    assert main(["watch", str(damaged)]) == 0
    output = capsys.readouterr()
    assert normalize_text(json.loads(output.out)["text"]) == normalize_text(CAR.text)
    assert "damaged packets skipped: 1." in output.err


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "ts", "flv"])
def test_audio_that_outlasts_the_video_is_not_damage(tmp_path, suffix):
    times = decode_times(write_noise(tmp_path / f"clip.{suffix}", 2, audio_seconds=9))
    assert np.diff(times) == pytest.approx([0.1] * 19, abs=0.002)


@pytest.mark.parametrize(
    ("suffix", "options"), [("mkv", {}), ("avi", {}), ("mp4", {"movflags": "faststart"})]
)
def test_file_that_is_truncated_near_its_end_is_reported(tmp_path, suffix, options):
    path = write_noise(tmp_path / f"clip.{suffix}", 20, **options)
    assert len(decode_times(path)) == 200
    path.write_bytes(path.read_bytes()[: int(0.9 * path.stat().st_size)])
    with pytest.raises(ClpdError, match=r"truncated: it ends at 1[78]\.\d s of 20\.0 s"):
        decode_times(path)


def test_truncated_file_gives_its_events_before_the_error(detector, tmp_path):
    def add_noise(pixels, now):
        pixels[:20] = np.random.default_rng(int(now * 100)).integers(256, size=pixels[:20].shape)

    path = write_h264(tmp_path / "clip.mkv", render_frames([CAR], 4, add_noise), RATE)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    events = detector.watch(path)
    assert normalize_text(next(events).text) == normalize_text(CAR.text)
    with pytest.raises(ClpdError, match="truncated"):
        next(events)


@pytest.mark.parametrize("suffix", ["ts", "h264"])
def test_time_keeps_increasing_in_concatenated_and_raw_streams(tmp_path, suffix):
    path = write_noise(tmp_path / f"clip.{suffix}", 2)
    path.write_bytes(2 * path.read_bytes())
    assert np.diff(decode_times(path)) == pytest.approx([0.1] * 39, abs=0.002)


def test_rotation_metadata_is_applied(tmp_path):
    upright = next(render_frames([create_approach(1, 0)], 0.01))
    path = write_h264(tmp_path / "phone.mp4", [np.rot90(upright).copy()] * 2, RATE)
    identity, rotation_matrix = (
        np.array([a, b, 0, -b, a, 0, 0, 0, 2**30], ">i4").tobytes()
        for a, b in ((2**16, 0), (0, 2**16))
    )
    head, marker, tail = path.read_bytes().partition(b"tkhd")
    path.write_bytes(head + marker + tail.replace(identity, rotation_matrix, 1))
    with open_video_file(path) as decoder:
        assert np.abs(next(iter(decoder)).to_bgr().astype(int) - upright).mean() < 6
