"""The allow-list, which gives plate events their labels. When in doubt, it gives none."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import tzinfo
from itertools import islice
from pathlib import Path

from clpd.cameras.allow_list_csv import ParsedAllowList, parse_allow_list
from clpd.cameras.plate_numbers import PlateNumber
from clpd.common.textfiles import read_text
from clpd.errors import OptionError
from clpd.schemas.allow_list import AllowListStatus, SkippedRow
from clpd.text.recognition import HIGH_CONFIDENCE
from clpd.video.events import PlateEvent

_MAX_REPORTED_ROWS = 100
# For this long after a modification, a last line without a line break may be partly written.
_WRITE_TIMEOUT_SECONDS = 5

logger = logging.getLogger(__name__)


class AllowList:
    """A CSV file of plates and labels. Thread-safe.

    Every call reads the file, so a removed row stops matching at once, even where a file system's
    timestamps miss the change. While the file is unreadable, no event gets a label.

    Args:
        path: The CSV file.
        timezone: The zone of dates without a UTC offset. None is the system's.
        clock: Returns the current Unix time.

    Raises:
        OptionError: `path` is not a file. Invalid content is reported by `get_status` instead.
    """

    def __init__(
        self, path: Path, timezone: tzinfo | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        if not path.is_file():
            raise OptionError(f"known_plates: {path} does not exist, or is not a file.")
        self._path, self._timezone, self._clock = path, timezone, clock
        self._lock = threading.Lock()
        self._source: tuple[str, bool] | None = None
        self._parsed = ParsedAllowList()
        self._problem: str | None = None
        self._reload()

    def get_label(self, event: PlateEvent) -> str | None:
        """Return the label of the row that is valid now and matches a high-confidence `event`."""
        if not event.text or event.partial or event.text_confidence < HIGH_CONFIDENCE:
            return None
        number = PlateNumber.from_groups(event.groups or [event.text])
        parsed, _ = self._reload()
        now = self._clock()
        matches = [row for row in parsed.entries.get(number.key, ()) if row.number.matches(number)]
        valid = [row for row in matches if row.valid_from <= now <= row.valid_until]
        labels = {row.label for row in valid}
        # An event without a split can match two vehicles. Each must then be valid, with one label.
        if len(labels) == 1 and all(
            any(row.number.matches(match.number) for row in valid) for match in matches
        ):
            return labels.pop()
        return None

    def get_status(self) -> AllowListStatus:
        """Return the entry count and the problems of the file's current content."""
        parsed, problem = self._reload()
        return AllowListStatus(
            entries=sum(map(len, parsed.entries.values())),
            timezone=str(self._timezone or time.strftime("%Z")),
            problem=problem,
            skipped_row_count=len(parsed.row_problems),
            skipped_rows=[
                SkippedRow(line=line, problem=row_problem)
                for line, row_problem in islice(parsed.row_problems.items(), _MAX_REPORTED_ROWS)
            ],
        )

    def _reload(self) -> tuple[ParsedAllowList, str | None]:
        """Parse the file if it changed. Return its rows, and the problem of the whole file."""
        with self._lock:
            previous = self._problem, self._parsed.row_problems
            try:
                text = read_text(self._path, OptionError)
                may_be_truncated = not text.endswith(("\n", "\r")) and self._is_recently_modified()
                if (text, may_be_truncated) == self._source:
                    return self._parsed, self._problem
                self._parsed = parse_allow_list(text, self._timezone, may_be_truncated)
                self._source, self._problem = (text, may_be_truncated), None
            except OptionError as error:
                self._source, self._parsed, self._problem = None, ParsedAllowList(), str(error)
            if (self._problem, self._parsed.row_problems) != previous:
                self._log_problems()
            return self._parsed, self._problem

    def _is_recently_modified(self) -> bool:
        try:
            return abs(self._clock() - self._path.stat().st_mtime) < _WRITE_TIMEOUT_SECONDS
        except OSError:  # it is being replaced
            return True

    def _log_problems(self) -> None:
        if self._problem:
            logger.error("allow-list unreadable", extra={"fields": {"problem": self._problem}})
        for line, problem in islice(self._parsed.row_problems.items(), _MAX_REPORTED_ROWS):
            fields = {"line": line, "problem": problem}
            logger.warning("allow-list row skipped", extra={"fields": fields})
