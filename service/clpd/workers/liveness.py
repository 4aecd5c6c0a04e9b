"""Whether a process can still run inference."""

import logging
import threading
import time

from clpd.errors import ModelError
from clpd.models.model import Model
from clpd.scheduling.scheduler import Scheduler

_PROBE_INTERVAL = 10.0
_PROBE_TIMEOUT = 60.0

logger = logging.getLogger(__name__)


class LivenessMonitor:
    """Checks a scheduler's threads, and periodically runs the model's warm-up input.

    The threads alone prove too little: a faulted GPU fails every forward pass but ends no thread.
    """

    def __init__(self, model: Model, scheduler: Scheduler) -> None:
        self._model, self._scheduler = model, scheduler
        self._model_fault: str | None = None
        self._probe_thread, self._probe_started_at = threading.Thread(), time.monotonic()

    def get_fault(self) -> str | None:
        """Return the latest fault, or None. Starts a probe if one is due, and never blocks."""
        if not self._scheduler.is_alive:
            return "An inference thread has died."
        probe_age = time.monotonic() - self._probe_started_at
        if self._probe_thread.is_alive() and probe_age > _PROBE_TIMEOUT:
            return f"The model's warm-up input has not finished in {_PROBE_TIMEOUT:g} s."
        if self._model_fault or probe_age > _PROBE_INTERVAL:
            self.start_probe()
        return self._model_fault

    def start_probe(self) -> None:
        """Run the warm-up input in the background, unless a probe is already running."""
        if not self._probe_thread.is_alive():
            self._probe_started_at = time.monotonic()
            self._probe_thread = threading.Thread(None, self._run_probe, "clpd-probe", daemon=True)
            self._probe_thread.start()

    def _run_probe(self) -> None:
        try:
            self._model.warm_up()
        except ModelError:
            if not self._model_fault:
                logger.exception("the model no longer runs")
            self._model_fault = "The model no longer runs."
        else:
            self._model_fault = None
