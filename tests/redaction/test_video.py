import json
from contextlib import ExitStack
from fractions import Fraction
from itertools import repeat, zip_longest
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from benchmarks.video_redaction import (
    COMPOSED_SIZE_WH,
    Trajectory,
    check_coverage,
    compose_frames,
    compose_random_clip,
    iter_masks,
    run_redaction,
    write_video,
)
from clpd.cli.main import main
from clpd.errors import SaveError, VideoError
from clpd.geometry.quads import box_to_corners, create_scaling, transform_points
from clpd.imaging.pyramid import Pyramid
from clpd.jobs.journal import JOURNAL_NAME
from clpd.redaction.regions import FrameRegions, Region
from clpd.redaction.video.propagation import Propagator, Track
from clpd.redaction.video.templates import Template
from clpd.redaction.video.tracking import _Tracker
from clpd.redaction.video.tracks import RedactionTrack, compress_outlines, read_tracks
from clpd.redaction.video.transcoding import select_suffix, transcode_video
from clpd.scheduling.batching import run_task_sync
from clpd.video.decoding import open_video_file

SIZE_WH = 320, 192
TIMESTAMPS_MS = [0, 40, 80, 200, 240, 250]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def write_white_video(name, pixel_format="yuv420p", rotation=0, audio="aac", size_wh=(96, 64)):
    """A variable frame rate, a sine tone, and a location tag."""
    with av.open(name, "w") as container:
        container.metadata["location"] = "+33.5100+018.2500/"
        video = container.add_stream("libx264", 25, time_base=Fraction(1, 1000))
        video.cctx.width, video.cctx.height, video.cctx.pix_fmt = *size_wh, pixel_format
        video.set_display_rotation(rotation)
        sound = container.add_stream(audio, 8000, layout="mono")
        for pts in TIMESTAMPS_MS:
            pixels = np.full((*size_wh[::-1], 3), 250, np.uint8)
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            frame.pts, frame.time_base = pts, Fraction(1, 1000)
            container.mux(video.encode(frame))
        samples = np.sin(np.arange(2048, dtype=np.float32))[None]
        tone = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
        tone.sample_rate, tone.pts = 8000, 0
        container.mux([*video.encode(None), *sound.encode(tone), *sound.encode(None)])
    return Path(name)


def read_frames(path):
    with open_video_file(Path(path)) as decoder:
        return list(decoder)


def count_audio_samples(path):
    with av.open(path) as container:
        return sum(frame.samples for frame in container.decode(audio=0))


def read_audio_packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(audio=0)]


@pytest.mark.parametrize(
    ("pixel_format", "rotation", "style"),
    [
        ("yuv420p", 0, "flat"),
        ("yuvj420p", 90, "flat"),
        ("yuv420p10le", 270, "flat"),
        ("yuv420p", 180, "flat"),
        ("yuv420p10le", 0, "soft"),
    ],
)
def test_copy_keeps_timestamps_rotation_depth_and_audio(pixel_format, rotation, style):
    source = write_white_video("in/a.mp4", pixel_format, rotation)
    outlines = repeat([box_to_corners((4, 8, 28, 24))])
    assert transcode_video(source, Path("b.mp4"), "mp4", outlines, style) == len(TIMESTAMPS_MS)
    frames = read_frames("b.mp4")
    assert [round(frame.av_frame.time * 1000) for frame in frames] == TIMESTAMPS_MS
    for frame in frames:
        assert (frame.rotation, frame.av_frame.format.name) == (rotation, pixel_format)
        pixels = frame.to_bgr().astype(int)
        assert np.abs(pixels[10:22, 6:26] - (96 if style == "flat" else 250)).max() < 12
        assert np.abs(pixels[32:] - 250).max() < 6
    assert read_audio_packets("b.mp4") == read_audio_packets(source)
    with av.open(source) as original, av.open("b.mp4") as copy:
        assert ("location" in original.metadata, "location" in copy.metadata) == (True, False)


def test_other_streams_are_dropped_and_a_second_camera_is_reported(capsys):
    Path("gps.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nSECRET position\n")
    front = write_white_video("front.mp4")
    with av.open("in/a.mkv", "w") as container, ExitStack() as stack:
        sources = [
            stack.enter_context(av.open(name)).streams[0] for name in (front, front, "gps.srt")
        ]
        targets = [container.add_stream_from_template(source) for source in sources]
        for source, target in zip(sources, targets, strict=True):
            for packet in source.container.demux(source):
                if packet.size:
                    packet.stream = target
                    container.mux(packet)
    assert b"SECRET" in Path("in/a.mkv").read_bytes()
    assert main(["redact", "in", "--out", "out"]) == 0
    captured = capsys.readouterr()
    [warning] = json.loads(captured.out)["warnings"]
    assert ("Only video stream" in warning, warning in captured.err) == (True, True)
    with av.open("out/a.mkv") as copy:
        assert [stream.type for stream in copy.streams] == ["video"]
    assert b"SECRET" not in Path("out/a.mkv").read_bytes()


def test_odd_frame_size_is_padded():
    source = write_white_video("in/a.mp4", "yuv444p", size_wh=(95, 63))
    transcode_video(source, Path("b.mp4"), "mp4", repeat([]))
    pixels = read_frames("b.mp4")[0].to_bgr()
    assert (pixels.shape, pixels.min() > 240) == ((64, 96, 3), True)


@pytest.mark.parametrize(
    ("name", "audio", "expected"),
    [
        ("a.ts", "aac", ".mp4"),
        ("a.avi", "pcm_s16le", ".mov"),
        ("a.avi", "pcm_alaw", ".mov"),
        ("a.mov", "pcm_f32le", ".mkv"),
    ],
)
def test_container_suits_the_audio(name, audio, expected):
    source = write_white_video(f"in/{name}", audio=audio)
    assert select_suffix(source) == expected
    assert main(["redact", "in", "--out", "out"]) == 0
    [output] = Path("out").glob(f"a*{expected}")
    assert len(read_frames(output)) == len(TIMESTAMPS_MS)
    assert count_audio_samples(output) == count_audio_samples(source) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "end"),
    [
        ((150, 70, 16), (400, 150, 110)),
        ((-80, 150, 110), (170, 70, 16)),
        ((-70, 99, 80), (390, 99, 80)),
        ((400, 99, 150), (100, 99, 150)),
    ],
)
def test_plate_is_covered_in_every_frame_despite_edges_and_glare(detector, start, end):
    frames, quads = zip(*compose_frames(1, Trajectory(start, end), SIZE_WH, 30), strict=True)
    for pixels in frames[14:17]:
        pixels[:] = 255
    write_video(Path("a.mp4"), frames, SIZE_WH)
    tracks = run_redaction(detector, Path("a.mp4"), Path("b.mp4"))
    masks = list(iter_masks(tracks, SIZE_WH))
    assert set(map(check_coverage, masks, quads, strict=True)) - {None} == {True}
    assert np.mean(masks) < 0.06 * max(start[2] / 110, 1) ** 2
    copies = [frame.to_bgr() for frame in read_frames("b.mp4")]
    assert not any(plate.text for each in detector.detect(copies, read=True) for plate in each)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [104, 107, 108, 114, 149, 159])
def test_blurred_or_truncated_plate_is_covered(detector, seed):
    frames, quads = zip(*compose_random_clip(seed), strict=True)
    write_video(Path("a.mp4"), frames, COMPOSED_SIZE_WH)
    tracks = run_redaction(detector, Path("a.mp4"), Path("b.mp4"))
    masks = iter_masks(tracks, COMPOSED_SIZE_WH)
    assert set(map(check_coverage, masks, quads, strict=True)) - {None} == {True}


def test_outline_does_not_grow_while_only_its_template_matches():
    pyramid = Pyramid(np.random.default_rng(0).integers(0, 256, (192, 320, 3), np.uint8))
    corners = box_to_corners((140, 90, 180, 100))
    propagator = Propagator(Track(), pyramid, 0, box_to_corners((144, 91, 176, 99)))
    propagator.confirm_detection(1, corners, corners, pyramid)
    for frame_index in range(2, 30):
        propagator.move_to(frame_index, propagator.match_template(pyramid, frame_index).corners)
    assert np.abs(propagator.corners - corners).max() < 1


@pytest.mark.parametrize(("shift", "scale"), [((-150, 5), 1), ((20, 92), 1), ((150, 0), 1.06)])
def test_template_locates_a_plate_that_the_frame_cuts(shift, scale):
    noise = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
    pyramid, corners = Pyramid(cv2.resize(noise, SIZE_WH)), box_to_corners((120, 84, 200, 108))
    transform = create_scaling(scale, scale, np.add(shift, (1 - scale) * corners.mean(0)))
    moved = Pyramid(pyramid.warp(np.linalg.inv(transform), SIZE_WH))
    expected = transform_points(corners, transform)
    match = Template(pyramid, corners).find_match(moved, corners, corners + shift + 6, 20)
    assert np.abs(match.corners - expected).max() < 5.2  # two samples of the template


@pytest.mark.parametrize(("confidences", "track_count"), [([0.3], 0), ([0.3, 0.2, 0.3], 1)])
def test_large_uncertain_region_needs_several_detections(detector, confidences, track_count):
    [(pixels, corners), _] = compose_frames(1, Trajectory(*[(160, 100, 120)] * 2), SIZE_WH, 2)
    write_video(Path("a.mp4"), [pixels] * 6, SIZE_WH)
    tracker = _Tracker(detector.model.manifest, 25, 0.1)
    for frame, confidence in zip_longest(read_frames("a.mp4"), confidences):
        regions = FrameRegions([], [Region(corners, confidence)] if confidence else [])
        run_task_sync(detector.model, tracker.add_frame(frame, None, regions))
    assert len(run_task_sync(detector.model, tracker.finish())) == track_count


def test_repeated_detections_correct_an_outline_that_is_too_long():
    pyramid, plate = Pyramid(np.zeros((192, 320, 3), np.uint8)), box_to_corners((160, 90, 220, 120))
    propagator = Propagator(Track(), pyramid, 0, box_to_corners((100, 90, 220, 120)))
    lengths = []
    for frame_index in range(1, 12):
        propagator.confirm_detection(frame_index, plate, propagator.corners, pyramid)
        lengths.append(np.ptp(propagator.corners[:, 0]))
    assert (lengths[0] > 100, lengths[-1]) == (True, 60)


def test_tracks_of_an_earlier_bundled_model_are_accepted(detector):
    source = write_white_video("in/a.mp4")
    detector.redact_video(source, "b.mp4", tracks="a.json")
    text, label = Path("a.json").read_text(), detector.model.manifest.label
    Path("a.json").write_text(text.replace(label, "clpd-nano 12"))
    assert detector.redact_video(source, "c.mp4", tracks="a.json").search.startswith("clpd-nano 12")
    Path("a.json").write_text(text.replace(label, "other 12"))
    with pytest.raises(VideoError, match="another video, model"):
        detector.redact_video(source, "d.mp4", tracks="a.json")


def test_edited_tracks_are_applied_without_detection(monkeypatch, capsys):
    trajectory = Trajectory((150, 100, 80), (160, 100, 80))
    frames = [pixels for pixels, _ in compose_frames(1, trajectory, SIZE_WH, 5)]
    write_video(Path("in/a.mp4"), frames, SIZE_WH)
    command = ["redact", "in", "--out", "out", "--review", "review.html"]
    assert main(command) == main(command) == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert second == first | {"resumed": True}
    assert Path("review.html").read_text().count("<img") == len(first["painted"]) == 1
    assert np.ptp(read_frames("out/a.mp4")[2].to_bgr()[95:105, 125:185]) < 10

    monkeypatch.delattr("clpd.redaction.video.files.track_plates")
    path = Path("out-tracks/a.mp4.json")
    tracks = json.loads(path.read_text())
    tracks["tracks"] = [{"areas": [{"frame": index, "box": [0, 0, 40, 20]} for index in (1, 3)]}]
    path.write_text(json.dumps(tracks))
    assert main(command) == 0
    copies = [frame.to_bgr() for frame in read_frames("out/a.mp4")]
    assert [each[:16, :36].max() < 110 for each in copies] == [False, True, True, True, False]
    assert np.ptp(copies[2][95:105, 125:185]) > 100

    for invalid, cause in ({"track": []}, "unknown name"), ({"video_sha256": "0"}, "another video"):
        path.write_text(json.dumps(tracks | invalid))
        assert main(command) == 1
        assert cause in capsys.readouterr().err


def test_unreadable_video_is_an_error_row_and_leaves_no_file(capsys):
    Path("in/a.mp4").write_bytes(write_white_video("a.mp4").read_bytes()[:900])
    assert main(["redact", "in", "--out", "out"]) == 1
    assert "not a video" in json.loads(capsys.readouterr().out)["error"]["detail"]
    assert [path.name for path in Path("out").iterdir()] == [JOURNAL_NAME]


@pytest.mark.parametrize("seed", range(5))
def test_compressed_outlines_stay_within_the_tolerance(seed):
    quads = np.random.default_rng(seed).normal(1, 0.4, (80, 4, 2)).cumsum(0)
    track = RedactionTrack(areas=compress_outlines(dict(enumerate(quads, 7))))
    assert len(track.areas) < 40
    for frame_index, quad in enumerate(quads, 7):
        assert np.abs(track.interpolate_outline(frame_index) - quad).max() <= 1.05


def test_detector_writes_a_copy_and_never_overwrites(detector):
    source = write_white_video("in/a.mp4")
    tracks = detector.redact_video(source, "b.mp4", tracks="a.json")
    assert (tracks.frame_count, tracks.tracks) == (len(read_frames("b.mp4")), [])
    assert read_tracks(Path("a.json")) == tracks
    with pytest.raises(SaveError, match="exists"):
        detector.redact_video(source, source)
