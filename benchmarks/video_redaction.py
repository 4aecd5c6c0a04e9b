"""Video redaction: coverage on composed clips, leaks on labelled videos, and cost."""

import argparse
import json
import tempfile
import time
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice, repeat
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from clpd import Detector, Plate
from clpd.common.arrays import Array, Pixels, Quads
from clpd.detection.options import RedactOptions
from clpd.geometry.quads import compute_side_lengths, create_scaling, transform_points
from clpd.imaging.drawing import composite_layer
from clpd.imaging.pyramid import Pyramid
from clpd.redaction.fills import fill_outline
from clpd.redaction.video.files import redact_video
from clpd.redaction.video.tracks import VideoTracks
from clpd.redaction.video.transcoding import transcode_video
from clpd.synthetic.plates import draw_plate
from clpd.synthetic.scenes import draw_car, draw_street
from clpd.text.alphabet import normalize_text
from clpd.video.decoding import Frame, open_video_file

FRAME_RATE = 25
COMPOSED_SIZE_WH = 640, 360
_MIN_PLATE_WIDTH = 24
# A plate is covered if this much of its central 90% by 80% is painted, as far as that is in view.
_MIN_COVERAGE, _PLATE_CENTRE = 0.95, (0.9, 0.8)
# Instants within a shutter that is open for half of each frame.
_SHUTTER_OFFSETS = -0.25, -0.08, 0.08, 0.25


class Trajectory(NamedTuple):
    """A plate's centre x, centre y and width in the first and the last frame of a clip."""

    start: tuple[float, float, float]
    end: tuple[float, float, float]
    layout: str = "europe"


def compose_frames(
    seed: int, trajectory: Trajectory, size_wh: tuple[int, int], frame_count: int
) -> Iterator[tuple[Pixels, Quads]]:
    """Yield the motion-blurred frames of a car at constant speed, with its plate's corners."""
    rng = np.random.default_rng(seed)
    layer, corners = draw_car(rng, draw_plate(rng, trajectory.layout, 440))
    background, car = draw_street(seed, size_wh, []).pixels, Pyramid(layer)
    start, end = np.array(trajectory.start), np.array(trajectory.end)

    def compute_transform(frame_position: float) -> Array:
        # In perspective, a position is weighted by its distance, which is inverse to the width.
        progress = frame_position / (frame_count - 1)
        weights = (1 - progress) / start[2], progress / end[2]
        x, y, width = np.average([start, end], 0, weights)
        step = np.ptp(corners[:, 0]) / width
        return create_scaling(step, step, corners.mean(0) - step * np.array([x, y]))

    for index in range(frame_count):
        exposures = [background.copy() for _ in _SHUTTER_OFFSETS]
        for exposure, offset in zip(exposures, _SHUTTER_OFFSETS, strict=True):
            composite_layer(exposure, car.warp(compute_transform(index + offset), size_wh))
        pixels = (np.sum(exposures, 0, np.uint16) // 4).astype(np.uint8)
        yield pixels, transform_points(corners, np.linalg.inv(compute_transform(index)))


def compose_random_clip(seed: int) -> Iterator[tuple[Pixels, Quads]]:
    """A car that approaches, recedes or crosses, entering or leaving through an edge."""
    rng = np.random.default_rng(seed)
    side, layout = float(rng.choice([-1, 1])), str(rng.choice(["europe", "north-america"]))
    near = 320 + side * 440, rng.uniform(200, 400), rng.uniform(60, 200)
    far = rng.uniform(220, 420), rng.uniform(120, 180), 16.0
    opposite = 320 - side * 440, rng.uniform(150, 300), near[2]
    start, end = [(far, near), (near, far), (near, opposite)][seed % 3]
    return compose_frames(
        seed, Trajectory(start, end, layout), COMPOSED_SIZE_WH, int(rng.integers(25, 75))
    )


def write_video(path: Path, frames: Iterable[Pixels], size_wh: tuple[int, int]) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", Fraction(FRAME_RATE), {"preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = size_wh
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        container.mux(stream.encode(None))


def iter_masks(tracks: VideoTracks, size_wh: tuple[int, int]) -> Iterator[Array]:
    for outlines in islice(tracks.iter_outlines(), tracks.frame_count):
        mask = np.zeros(size_wh[::-1], np.uint8)
        for outline in outlines:
            fill_outline(mask, outline, 1)
        yield mask


def check_coverage(mask: Array, corners: Quads) -> bool | None:
    """Return whether the plate is covered, or None if it is too narrow or out of view."""
    centre = corners.mean(0) + (corners - corners.mean(0)) * _PLATE_CENTRE
    inside = fill_outline(np.zeros_like(mask), centre, 1) > 0
    if compute_side_lengths(corners)[0] < _MIN_PLATE_WIDTH or not inside.any():
        return None
    return bool(mask[inside].mean() >= _MIN_COVERAGE)


def run_redaction(detector: Detector, source: Path, output: Path) -> VideoTracks:
    return redact_video(
        source, output, RedactOptions(), detector.model, detector.scheduler, if_exists="replace"
    )


def read_plates(detector: Detector, frame: Frame) -> list[Plate]:
    return detector.detect(frame.to_bgr(), read=True, min_plate_width=_MIN_PLATE_WIDTH, crop="none")


def measure_composed(detector: Detector, directory: Path, seeds: range) -> None:
    size_wh, results, excess = COMPOSED_SIZE_WH, list[bool](), list[float]()
    leak_count = 0
    for seed in seeds:
        frames, quads = zip(*compose_random_clip(seed), strict=True)
        write_video(directory / "clip.mp4", frames, size_wh)
        tracks = run_redaction(detector, directory / "clip.mp4", directory / "copy.mp4")
        missed = []
        for index, (mask, quad) in enumerate(zip(iter_masks(tracks, size_wh), quads, strict=True)):
            if (is_covered := check_coverage(mask, quad)) is not None:
                results.append(is_covered)
                missed += [index] * (not is_covered)
            excess.append(fill_outline(mask, quad, 0).mean())
        with open_video_file(directory / "copy.mp4") as copies:
            leak_count += sum(any(each.text for each in read_plates(detector, f)) for f in copies)
        if missed:
            print(f"clip {seed}, of {len(frames)} frames: not covered in {missed}", flush=True)
    print(
        f"composed: covers {sum(results)} of {len(results)}, any text in {leak_count} of "
        f"{len(excess)} frames, paints {np.mean(excess):.2%} more"
    )


def measure_labelled(detector: Detector, directory: Path, videos: Path, step: int) -> None:
    """Read every `step`th frame of the original and of the copy."""
    for line in (videos / "labels.jsonl").read_text("utf-8").splitlines():
        label = json.loads(line)
        source, output = videos / label["file"], directory / "copy.mp4"
        tracks = run_redaction(detector, source, output)
        texts = {normalize_text(plate["text"]) for plate in label["plates"]}
        results, leak_count, excess = list[bool](), 0, list[float]()
        with open_video_file(source) as originals, open_video_file(output) as copies:
            size_wh = originals.stream.cctx.width, originals.stream.cctx.height
            frames = zip(originals, copies, iter_masks(tracks, size_wh), strict=True)
            for original, copy, mask in islice(frames, 1, None, step):
                before, after = read_plates(detector, original), read_plates(detector, copy)
                leak_count += any(normalize_text(plate.text or "") in texts for plate in after)
                checks = [check_coverage(mask, plate.corners) for plate in before]
                results += [check for check in checks if check is not None]
                for plate in before:
                    fill_outline(mask, plate.corners, 0)
                excess.append(mask.mean())
        print(
            f"{source.name}: covers {sum(results)} of {len(results)} detections, a labelled text "
            f"in {leak_count} of {len(excess)} frames, paints {np.mean(excess):.2%} more, "
            f"{len(tracks.tracks)} tracks",
            flush=True,
        )


def measure_cost(detector: Detector, directory: Path, source: Path, frame_count: int) -> None:
    """Time the redaction and a plain re-encode of `source`, scaled to 1080p."""
    clip, size_wh = directory / "1080p.mp4", (1920, 1080)
    with open_video_file(source) as decoder:
        frames = (cv2.resize(frame.to_bgr(), size_wh) for frame in decoder)
        write_video(clip, islice(frames, frame_count), size_wh)
    start, start_cpu = time.perf_counter(), time.process_time()
    frame_count = transcode_video(clip, directory / "plain.mp4", "mp4", repeat([]))
    plain, plain_cpu = time.perf_counter() - start, time.process_time() - start_cpu
    run_redaction(detector, clip, directory / "copy.mp4")
    total = time.perf_counter() - start - plain
    total_cpu = time.process_time() - start_cpu - plain_cpu
    print(
        f"{source.name}, {frame_count} frames: re-encode {plain:.1f} s, redaction {total:.1f} s, "
        f"ratio {total / plain:.2f} (CPU time {total_cpu / plain_cpu:.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--composed", type=int, default=0, help="The number of clips to compose.")
    parser.add_argument("--seed", type=int, default=0, help="That of the first composed clip.")
    parser.add_argument("--labelled", type=Path, help="A directory of videos with labels.jsonl.")
    parser.add_argument("--step", type=int, default=1, help="Read every STEPth labelled frame.")
    parser.add_argument("--cost", type=Path, nargs="+", default=[], help="Videos to time.")
    parser.add_argument("--frames", type=int, default=150, help="The number of frames to time.")
    arguments, detector = parser.parse_args(), Detector()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.composed:
            seeds = range(arguments.seed, arguments.seed + arguments.composed)
            measure_composed(detector, Path(directory), seeds)
        if arguments.labelled:
            measure_labelled(detector, Path(directory), arguments.labelled, arguments.step)
        for source in arguments.cost:
            measure_cost(detector, Path(directory), source, arguments.frames)


if __name__ == "__main__":
    main()
