"""Measures the event store's goals. docs/events.md has the results.

python -m benchmarks.events crashes [--kills 200] [--postgresql]
python -m benchmarks.events build DIRECTORY [--events 10000000]
python -m benchmarks.events search|export|latency DIRECTORY

`latency` expires and adds some events in DIRECTORY.
"""

import argparse
import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np
import psutil

from benchmarks.event_crashes import run_crashes
from benchmarks.event_data import (
    CAMERAS,
    CROP_BYTES,
    EVENT_INTERVAL,
    build_history,
    create_event,
    generate_plate,
)
from benchmarks.postgresql import run_postgresql
from clpd.common.process import tune_process
from clpd.events.export import iter_csv
from clpd.events.journal import EventJournal
from clpd.events.queries import SearchQuery
from clpd.events.reader import EventReader
from clpd.events.records import EventRecord, Frame
from clpd.events.settings import StorageSettings
from clpd.events.store import EventStore
from clpd.imaging.crops import encode_image
from clpd.synthetic.scenes import Car, draw_street


def create_store(directory: Path) -> EventStore:
    return EventStore(StorageSettings(data_directory=directory, retention_days=36500))


def time_call(function: Callable[[], object]) -> float:
    """Return the milliseconds that one call takes."""
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


def print_times(name: str, milliseconds: list[float]) -> None:
    median, p99, maximum = np.percentile(milliseconds, [50, 99, 100])
    times = f"median {median:6.1f}  p99 {p99:6.1f}  max {maximum:6.1f} ms"
    print(f"{name:40} n={len(milliseconds):<5} {times}", flush=True)


def measure_search(store: EventStore) -> None:
    """Time the first page of each query once, as JSON."""
    generator = random.Random(1)
    # This reads the index's text, from the disk unless the operating system has cached it.
    first_query = SearchQuery(plate="ЖЖЖЖ")
    print_times("first search", [time_call(partial(store.search, first_query))])
    plates = [record.event.text or "" for record in store.read_after(0, None, 50)[0]]
    regular = store.search(SearchQuery(label="Staff", limit=1)).events[0].text

    def slice_plates(length: int) -> list[str]:
        return [
            plate[(start := generator.randint(0, len(plate) - length)) : start + length]
            for plate in plates
        ]

    common = ["L", "LB", "LB1", "0", "1", "00", "11", "111", "101", regular]
    # Their n-grams are frequent, but no plate format has them in this order.
    absent = ["Ж", "京A", "LBLB", "1111111", "0101010", "LB1LB1", "1A1A", "11A11A", "0000000"]
    absent += ["".join(generator.choices("ABLZ0123", k=8)) for _ in range(20)]
    parts = [part for length in range(4, 8) for part in slice_plates(length)]
    half_year_ago = datetime.now(UTC) - timedelta(days=180)
    cases: dict[str, list[dict[str, Any]]] = {
        "1 to 3 characters": [{"plate": p} for n in (1, 2, 3) for p in slice_plates(n)],
        "4 to 7 characters": [{"plate": part} for part in parts],
        "common": [{"plate": part} for part in common],
        "absent": [{"plate": part} for part in absent],
        "fuzzy, 4 to 7 characters": [{"plate": part, "fuzzy": True} for part in parts],
        "fuzzy, absent": [{"plate": part, "fuzzy": True} for part in absent if len(part) > 3],
        "with camera, direction and until": [
            {"plate": part, "camera": CAMERAS[0], "direction": "receding", "until": half_year_ago}
            for part in common + absent + parts[::4]
        ],
        # The worst case: all of the index's text and attributes are read, and nothing matches.
        "fuzzy, with an absent label": [
            {"plate": part, "fuzzy": True, "label": "Visitor"} for part in parts[::10]
        ],
        "by an absent camera or label": [{"camera": "yard"}, {"label": "Visitor"}],
    }
    for name, queries in cases.items():
        print_times(
            f"search, {name}",
            [time_call(lambda q=q: store.search(SearchQuery(**q)).to_json()) for q in queries],  # type: ignore[misc]
        )


def measure_export(store: EventStore, max_rows: int) -> None:
    process, row_count, start = psutil.Process(), 0, time.perf_counter()
    initial_bytes = peak_bytes = process.memory_info().rss
    for chunk in iter_csv(store, SearchQuery()):
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        if (row_count := row_count + chunk.count(b"\n")) > max_rows:
            break
    rate, growth = row_count / (time.perf_counter() - start), (peak_bytes - initial_bytes) / 2**20
    print(f"export: {row_count - 1} rows, {rate:.0f} a second, memory grew by {growth:.1f} MB")


def measure_sync(directory: Path, sample_count: int) -> None:
    """Time the disk alone: a commit of this size cannot be faster."""
    with TemporaryFile(dir=directory, buffering=0) as file:

        def append_page_group() -> None:
            file.write(bytes(100_000))
            os.fdatasync(file.fileno())

        times = [time_call(append_page_group) for _ in range(sample_count)]
    print_times("append 100 KB to a file and sync it", times)


def measure_latency(store: EventStore, sample_count: int) -> None:
    """Time each event from its publication until a sink's reader has it, at up to 40 a second."""
    journal, generator, wakeup = EventJournal(store), random.Random(2), threading.Event()
    pixels = draw_street(1, (1920, 1080), [Car((900, 600), 150)]).pixels
    journal.start()
    reader = EventReader(journal, wakeup.set)

    def publish(with_frame: bool) -> None:
        frame = Frame(1920, 1080, encode_image(pixels, "jpeg")) if with_frame else None
        event = create_event(
            generate_plate(generator),
            generator.randbytes(CROP_BYTES),
            role="entry",
            has_frame=with_frame,
        )
        journal.append(EventRecord(event, frame))
        [record] = reader.read(1)
        assert record.position
        reader.consume(record)

    def measure(name: str, with_frame: bool, count: int) -> None:
        milliseconds = []
        for _ in range(count):
            time.sleep(generator.uniform(0.01, 0.04))
            milliseconds.append(time_call(partial(publish, with_frame)))
        print_times(name, milliseconds)

    measure("store the first event after the start", False, 1)
    measure("store an event", False, sample_count)
    measure("store an event with a 1080p frame", True, sample_count // 5)
    first_position, start = store.read_after(0, None, 1)[0][0].position or 0, time.perf_counter()
    store.retention = timedelta(days=1)
    while store.get_state().expired_position < first_position:
        time.sleep(0.05)
        start = time.perf_counter()
    measure("store an event during expiry", False, sample_count)
    expired = timedelta(microseconds=store.get_state().expired_position - first_position)
    print(f"expiry: {expired / EVENT_INTERVAL / (time.perf_counter() - start):.0f} events a second")
    journal.close()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["crashes", "build", "search", "export", "latency"])
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--events", type=int, default=10_000_000, help="to build, or to export")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--samples", type=int, default=500, help="for each latency figure")
    parser.add_argument("--postgresql", action="store_true", help="crashes: use a private server")
    arguments = parser.parse_args()
    tune_process()  # the service's allocator settings
    if arguments.command == "crashes":
        with ExitStack() as stack:
            settings: dict[str, Any] = {"data_directory": stack.enter_context(TemporaryDirectory())}
            if arguments.postgresql:
                settings["database_url"] = stack.enter_context(run_postgresql()).create_database()
            print(run_crashes(StorageSettings(**settings), arguments.kills))
    elif not arguments.directory:
        parser.error(f"{arguments.command} needs a directory")
    elif arguments.command == "build":
        build_history(arguments.directory, arguments.events)
    else:
        (store := create_store(arguments.directory)).open()
        with closing(store.database):
            if arguments.command == "search":
                measure_search(store)
            elif arguments.command == "export":
                measure_export(store, arguments.events)
            else:
                measure_sync(arguments.directory, arguments.samples)
                measure_latency(store, arguments.samples)


if __name__ == "__main__":
    main()
