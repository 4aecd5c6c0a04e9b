"""A job's progress on standard error: a bar on a terminal, and otherwise a line each minute."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from tqdm import tqdm

_LOG_INTERVAL_SECONDS = 60
_LOG_FORMAT = "clpd: {n_fmt} of {total_fmt} files, {rate_noinv_fmt}, {remaining} remaining"


def report_progress[Item](
    items: Iterable[Item],
    total_count: int,
    initial_count: int,
    clock: Callable[[], float] = time.monotonic,
) -> Iterator[Item]:
    """Yield `items`, each of which is one file more than the `initial_count` finished earlier."""
    if sys.stderr.isatty():
        yield from tqdm(
            items,
            total=total_count,
            initial=initial_count,
            unit=" files",
            delay=0.5,
            leave=False,
            smoothing=0.05,
        )
        return
    start = last_report = clock()
    for count, item in enumerate(items, initial_count + 1):
        yield item
        if (now := clock()) >= last_report + _LOG_INTERVAL_SECONDS:
            last_report = now
            line = tqdm.format_meter(
                count,
                total_count,
                now - start,
                unit=" files",
                bar_format=_LOG_FORMAT,
                initial=initial_count,
            )
            with suppress(OSError):  # a closed standard error must not end the job
                print(line, file=sys.stderr)
