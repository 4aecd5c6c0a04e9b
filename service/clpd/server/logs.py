"""Logging as one JSON object per line, with the ID of the current request."""

import faulthandler
import json
import logging
import os
import sys
import threading
import time
import traceback
from collections import deque
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NamedTuple

from clpd.errors import ModelError
from clpd.workers.messages import WORKER_STACK_HEADING
from clpd.workers.process import WorkerError

current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
_MAX_PENDING_LINES = 10_000
_WRITE_INTERVAL = 0.05  # lines are written in batches, to avoid waking a thread for each
_FLUSH_TIMEOUT = 1.0
# These describe the machine. Other exceptions often quote their input, which can be plate text:
# KeyError, ValueError, pydantic's and SQLAlchemy's do.
_TYPES_WITH_LOGGED_MESSAGE = OSError, MemoryError, RuntimeError, ModelError, WorkerError

logger = logging.getLogger(__name__)


def format_exception(error: BaseException) -> str:
    """Return the stack and type of `error` and of its causes, without a message that holds data."""
    sections: dict[int, str] = {}
    cause: BaseException | None = error
    while cause is not None and id(cause) not in sections:
        message = f": {cause}" if isinstance(cause, _TYPES_WITH_LOGGED_MESSAGE) else ""
        notes = getattr(cause, "__notes__", ())
        sections[id(cause)] = "".join(
            [
                *traceback.format_tb(cause.__traceback__),
                *(note for note in notes if note.startswith(WORKER_STACK_HEADING)),
                f"{type(cause).__module__}.{type(cause).__qualname__}{message}",
            ]
        )
        if isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        else:
            cause = cause.__cause__ if cause.__suppress_context__ else cause.__context__
    return "\nCaused by:\n".join(sections.values())


class _Entry(NamedTuple):
    """A line before its formatting, which is cheaper in batches on the writer's thread."""

    unix_time: float
    level: int
    message: str
    fields: dict[str, Any]
    request_id: str | None

    def format(self) -> str:
        line = {
            "time": datetime.fromtimestamp(self.unix_time, UTC).isoformat(timespec="milliseconds"),
            "level": logging.getLevelName(self.level).lower(),
            "message": self.message,
            **self.fields,
        }
        if self.request_id:
            line["request_id"] = self.request_id
        return json.dumps(line, default=str) + "\n"


class DroppingHandler(logging.Handler):
    """Writes JSON lines from its own thread, and drops them instead of blocking."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self.dropped_count = 0
        self._descriptor, self._lines = descriptor, deque[_Entry]()
        self._has_lines = threading.Event()
        threading.Thread(target=self._write_lines, name="clpd-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        if record.exc_info and (error := record.exc_info[1]) is not None:
            fields = fields | {"exception": format_exception(error)}
        self.enqueue_line(record.levelno, record.getMessage(), fields)

    def enqueue_line(self, level: int, message: str, fields: dict[str, Any]) -> None:
        """Queue a line. `fields` must not change afterwards."""
        if len(self._lines) >= _MAX_PENDING_LINES:
            self.dropped_count += 1
        else:
            self._lines.append(
                _Entry(time.time(), level, message, fields, current_request_id.get())
            )
            if not self._has_lines.is_set():
                self._has_lines.set()

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        while self._lines and time.monotonic() < deadline:
            time.sleep(_WRITE_INTERVAL / 5)

    def _write_lines(self) -> None:
        while self._has_lines.wait():
            self._has_lines.clear()
            lines = list(self._lines)
            remaining = memoryview("".join(map(_Entry.format, lines)).encode())
            try:
                while remaining:
                    remaining = remaining[os.write(self._descriptor, remaining) :]
            except OSError:
                self.dropped_count += len(lines)
            for _ in lines:
                self._lines.popleft()
            time.sleep(_WRITE_INTERVAL)


def log_request(level: int, fields: dict[str, Any]) -> None:
    """Log a request without a `LogRecord`, which would cost a fifth of its time in this process."""
    if logger.isEnabledFor(level):
        for handler in logging.root.handlers:
            if isinstance(handler, DroppingHandler):
                handler.enqueue_line(level, "request", fields)


def count_dropped_lines() -> int:
    handlers = logging.root.handlers
    return sum(each.dropped_count for each in handlers if isinstance(each, DroppingHandler))


def configure_logs(level: str) -> None:
    # Native decoders write warnings directly to descriptor 2, where an unread pipe would block
    # them. The warnings can also quote an image's metadata. Workers inherit the redirection.
    descriptor = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sys.stderr = os.fdopen(descriptor, "w", 1, errors="backslashreplace", closefd=False)
    faulthandler.enable(descriptor)
    handler = DroppingHandler(descriptor)
    # Libraries stay at warning level: at debug level, Pillow logs an image's metadata.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("clpd").setLevel(level.upper())
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes bytes of the body
    logging.captureWarnings(True)
