"""Events in real and composed video, the cost of watching, its memory, and overload."""

import argparse
import gc
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import quote

import psutil

from benchmarks import gate
from benchmarks.serving import pin_to_cores
from benchmarks.streams import PASSWORD, Publisher, find_free_port, run_rtsp_server, write_h264
from clpd.common.process import tune_process
from clpd.models.model import Model, load_model
from clpd.scheduling.batching import run_task_sync
from clpd.scheduling.scheduler import Scheduler
from clpd.text.alphabet import normalize_text
from clpd.text.recognition import HIGH_CONFIDENCE
from clpd.video.buffering import MAX_LAG
from clpd.video.camera import Camera
from clpd.video.decoding import open_video_file
from clpd.video.events import PlateEvent
from clpd.video.files import watch_file
from clpd.video.options import WatchOptions
from clpd.video.pipeline import VideoPipeline

_VEHICLE_COUNT, _TIMED_SECONDS, _SOAK_REPORT_COUNT = 100, 20, 6
# The cameras connect during the first loop.
_STAGGER_SECONDS, _TIMED_LOOPS = 7, range(1, 3)
# What a camera sends: CABAC at 4 Mbit/s, and a key frame every two seconds.
_CAMERA_ENCODING = {
    "preset": "superfast",
    "crf": "20",
    "x264-params": "vbv-maxrate=4000:vbv-bufsize=8000",
    "g": "50",
}
_TRIALS = "real", "gate", "cost", "overload", "soak"


def watch_clip(
    path: Path, model: Model, is_live: bool = False, is_exhaustive: bool = False
) -> list[PlateEvent]:
    """Return a file's events. With `is_live` they are decided as a camera's would be."""
    pipeline = VideoPipeline(
        path.name, WatchOptions(), model.manifest, is_live, is_exhaustive=is_exhaustive
    )
    return list(watch_file(path, pipeline, model))


def count_outcomes(texts: Iterable[str], events: list[PlateEvent]) -> dict[str, int]:
    expected = set(map(normalize_text, texts))
    counts = Counter(normalize_text(event.text or "") for event in events)
    wrong = [event for event in events if event.text and normalize_text(event.text) not in expected]
    return {
        "plates": len(expected),
        "one correct": sum(counts[text] == 1 for text in expected),
        "duplicate": sum(counts[text] > 1 for text in expected),
        "wrong": len(wrong),
        "confident and wrong": sum(event.text_confidence >= HIGH_CONFIDENCE for event in wrong),
        "no text": counts[""],
        "partial": sum(event.partial for event in events),
    }


def measure_accuracy(
    clips: dict[Path, dict[str, str | None]], model: Model, is_exhaustive: bool
) -> None:
    """`clips` gives each plate's text, with its direction if that is known."""
    for is_live in False, True:
        totals = Counter[str]()
        for path, directions in clips.items():
            events = watch_clip(path, model, is_live, is_exhaustive)
            totals.update(count_outcomes(directions, events))
            for event in events:
                if expected := directions.get(normalize_text(event.text or "")):
                    totals[f"{expected} as {event.direction}"] += 1
        print(f"  {'as a camera' if is_live else 'as a file'}: {dict(totals)}", flush=True)


def compose_clip(dev: Path, path: Path, vehicles: list[gate.Vehicle], seconds: float) -> Path:
    if not path.exists():
        frames = gate.render_frames(dev, vehicles, seconds)
        write_h264(path.with_stem("partial"), frames, gate.RATE, **_CAMERA_ENCODING).rename(path)
    return path


def measure_cost(path: Path, model: Model) -> None:
    """Print the CPU time on one core of decoding alone and of watching, measured alternately."""
    decoding_times, watching_times = [], []
    with pin_to_cores([0]):
        for _ in range(3):
            start = time.process_time()
            with open_video_file(path) as decoder:
                frame_count = sum(1 for _ in decoder)
            decoding_times.append((middle := time.process_time()) - start)
            watch_clip(path, model)
            watching_times.append(time.process_time() - middle)
    decoding, watching = (
        1000 * median(times) / frame_count for times in (decoding_times, watching_times)
    )
    print(
        f"  {path.stem}: decoding {decoding:.2f} ms a frame, "
        f"watching {watching:.2f}, {watching / decoding:.2f} times"
    )


def measure_overload(
    clip: Path, vehicles: list[gate.Vehicle], model: Model, camera_count: int
) -> None:
    """Loop the clip to each camera over RTSP, with staggered starts, and score the timed loops."""
    port, scheduler = find_free_port(), Scheduler(model)
    events, cameras, start_times = [list[PlateEvent]() for _ in range(camera_count)], [], []
    with ExitStack() as stack:
        stack.enter_context(run_rtsp_server(port))
        for index in range(camera_count):
            address = f"127.0.0.1:{port}/{index}"
            stack.enter_context(Publisher(clip, f"rtsp://{address}"))
            start_times.append(time.time())
            url, publish = f"rtsp://viewer:{quote(PASSWORD)}@{address}", events[index].append
            cameras.append(
                Camera(str(index), url, WatchOptions(), model.manifest, scheduler, publish)
            )
            time.sleep(_STAGGER_SECONDS / camera_count)
        for camera in cameras:
            camera.start()
        time.sleep(_TIMED_LOOPS.stop * _TIMED_SECONDS + MAX_LAG)
        states = Counter(camera.state for camera in cameras)
        for camera in cameras:
            camera.stop()
        for camera in cameras:
            camera.join(time.monotonic() + _TIMED_SECONDS)
    midpoints = {each.text: (each.path[0][0] + each.path[-1][0]) / 2 for each in vehicles}
    totals, correct_counts = Counter[str](), []
    for camera_events, start_time in zip(events, start_times, strict=True):
        loops = defaultdict[int, list[PlateEvent]](list)
        for event in camera_events:
            assert isinstance(event.start, datetime)
            # Measured from the vehicle's own time in the clip, the loop is the same at any lag.
            midpoint = midpoints.get(normalize_text(event.text or ""), _TIMED_SECONDS / 2)
            seconds = event.start.timestamp() - start_time - midpoint
            loops[round(seconds / _TIMED_SECONDS)].append(event)
        outcomes = Counter[str]()
        for index in _TIMED_LOOPS:
            outcomes.update(count_outcomes(midpoints, loops[index]))
            outcomes["arrived"] += sum(event.arrived for event in loops[index])
        totals.update(outcomes)
        correct_counts.append(outcomes["one correct"])
    print(
        f"  {camera_count} cameras: {dict(totals)}, {min(correct_counts)} to "
        f"{max(correct_counts)} correct a camera; {dict(states)}"
    )


def measure_memory(clip: Path, model: Model, hours: float) -> None:
    """Loop a clip through one live pipeline, faster than real time, and print its memory."""
    pipeline, offset, event_count = (
        VideoPipeline("soak", WatchOptions(), model.manifest, True),
        0.0,
        0,
    )
    for step in range(1, _SOAK_REPORT_COUNT + 1):
        while offset < 3600 * hours * step / _SOAK_REPORT_COUNT:
            with open_video_file(clip) as decoder:
                for frame in decoder:
                    if (seconds := offset + frame.seconds) >= pipeline.next_analysis_time:
                        task = pipeline.analyze_frame(frame.to_bgr(), seconds)
                        event_count += len(run_task_sync(model, task))
            offset = seconds + 1 / decoder.frame_rate
        gc.collect()
        print(
            f"  {offset / 60:.0f} min: {event_count} events, {len(gc.get_objects())} objects, "
            f"{psutil.Process().memory_info().rss / 1e6:.0f} MB",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dev", type=Path, help="The directory of evaluation sets.")
    parser.add_argument("videos", type=Path, help="Real clips, with their labels.jsonl.")
    parser.add_argument(
        "--clips", type=Path, default=Path("runs/clips"), help="Caches the composed clips."
    )
    parser.add_argument("--only", choices=_TRIALS, action="append")
    parser.add_argument("--exhaustive", action="store_true", help="Search all of every frame.")
    parser.add_argument("--cameras", type=int, nargs="+", default=[6, 20], help="For overload.")
    parser.add_argument("--hours", type=float, default=0.25, help="Of video, for soak.")
    arguments = parser.parse_args()
    tune_process()
    model, dev, directory = load_model("clpd-nano", "cpu"), arguments.dev, arguments.clips
    directory.mkdir(parents=True, exist_ok=True)
    vehicles = gate.plan_traffic(dev, _VEHICLE_COUNT)
    # The short clip is looped, so a vehicle that its end interrupts would give an unexpected event.
    traffic = [vehicle for vehicle in vehicles if vehicle.path[-1][0] < _TIMED_SECONDS]
    compose_traffic = partial(compose_clip, dev, directory / "traffic.mp4", traffic, _TIMED_SECONDS)
    for trial in arguments.only or _TRIALS:
        print(trial, flush=True)
        clips: dict[Path, dict[str, str | None]] = {}
        if trial == "real":
            for line in (arguments.videos / "labels.jsonl").read_bytes().splitlines():
                label = json.loads(line)
                texts = (plate["text"] for plate in label["plates"])
                clips[arguments.videos / label["file"]] = dict.fromkeys(texts)
            measure_accuracy(clips, model, arguments.exhaustive)
        elif trial == "gate":
            seconds = max(vehicle.path[-1][0] for vehicle in vehicles) + 1
            clip = compose_clip(dev, directory / "gate.mp4", vehicles, seconds)
            clips[clip] = {vehicle.text: vehicle.direction for vehicle in vehicles}
            measure_accuracy(clips, model, arguments.exhaustive)
        elif trial == "cost":
            measure_cost(compose_traffic(), model)
            measure_cost(compose_clip(dev, directory / "empty.mp4", [], _TIMED_SECONDS), model)
        elif trial == "soak":
            measure_memory(compose_traffic(), model, arguments.hours)
        else:
            for count in arguments.cameras:
                measure_overload(compose_traffic(), traffic, model, count)


if __name__ == "__main__":
    main()
