"""Advancing many tasks in step, so that they share forward passes."""

import math
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from clpd.common.arrays import Array, Pixels
from clpd.errors import BusyError
from clpd.imaging.pyramid import BLANK
from clpd.models.conventions import ALIGNMENT
from clpd.models.model import Model
from clpd.models.registry import NETWORKS
from clpd.scheduling.tasks import InferenceRequest, MemoryRequest, Task

# Input pixels in one forward pass. A CPU is fastest while the activations fit its cache.
_PIXELS_PER_PASS = {"cpu": 2**18, "cuda": 2**25}
# A GPU gains more from fuller batches than it loses to padding.
_PADDING_STEP = {"cpu": ALIGNMENT, "cuda": 4 * ALIGNMENT}


@dataclass(eq=False)
class Job[Result]:
    """A task and its state. `future` stays pending while it runs, so that it can be cancelled."""

    task: Task[Result]
    deadline: float = math.inf  # in `time.monotonic()`
    future: Future[Result] = field(default_factory=Future)
    request: InferenceRequest | MemoryRequest | None = None
    has_ended: bool = False
    outputs: Any = None

    def check_active(self) -> bool:
        """End the job if it was cancelled or is past its deadline. Return whether it goes on."""
        if not self.has_ended and (self.future.cancelled() or time.monotonic() > self.deadline):
            self.fail(BusyError("deadline", "Processing the image exceeded work_timeout."))
        return not self.has_ended

    def advance(self) -> None:
        """Run the task up to its next request."""
        if not self.check_active():
            return
        outputs, self.outputs, self.request = self.outputs, None, None
        try:
            self.request = self.task.send(outputs)
        except StopIteration as finished:
            self.has_ended = True
            with suppress(InvalidStateError):
                self.future.set_result(finished.value)
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        """End the job with `error`."""
        traceback.clear_frames(error.__traceback__)  # they would keep the image's pixels alive
        self.has_ended, self.request, self.outputs = True, None, None
        self.task.close()
        with suppress(InvalidStateError):
            self.future.set_exception(error)


# One image of a pass: its job, its request, its index there, and its pixels.
type _Slot = tuple[Job[Any], InferenceRequest, int, Pixels]


def run_inference(model: Model, jobs: Sequence[Job[Any]]) -> None:
    """Serve the jobs' requests. Images of one network and padded shape share forward passes."""
    buckets: dict[tuple[str, int, int], list[_Slot]] = defaultdict(list)
    for job in jobs:
        if isinstance(request := job.request, InferenceRequest):
            job.outputs = [None] * len(request.images_bgr)
            step = 1 if NETWORKS[request.network].patch else _PADDING_STEP[model.device]
            for index, image in enumerate(request.images_bgr):
                # Padding depends on the image alone, so that other jobs cannot change its result.
                height, width, _ = image.shape
                key = request.network, height + -height % step, width + -width % step
                buckets[key] += [(job, request, index, image)]
    is_first_pass = True  # `Job.advance` has just checked every job
    for (network, height, width), slots in buckets.items():
        size = _PIXELS_PER_PASS[model.device] // (height * width) or 1
        if model.device == "cuda":
            size = 1 << size.bit_length() - 1
        for start in range(0, len(slots), size):
            batch = slots[start : start + size]
            if batch := batch if is_first_pass else _select_active(batch):
                _run_pass(model, network, (height, width), batch)
            is_first_pass = False


def run_task_sync[Result](model: Model, task: Task[Result]) -> Result:
    """Run `task` on the caller's thread, without a memory budget, and return its result."""
    job = Job(task)
    job.advance()
    while not job.has_ended:
        run_inference(model, [job])
        job.advance()
    return job.future.result()


def _select_active(slots: list[_Slot]) -> list[_Slot]:
    active = {job for job in {slot[0] for slot in slots} if job.check_active()}
    return [slot for slot in slots if slot[0] in active]


def _run_pass(model: Model, network: str, shape: tuple[int, int], slots: list[_Slot]) -> None:
    """Store each slot's output in its job. A failing pass is bisected to the images at fault."""
    try:
        started = time.perf_counter()
        batch = _stack_images([slot[3] for slot in slots], shape, model.device)
        min_logits = [slot[1].min_logit for slot in slots if slot[1].min_logit is not None]
        outputs: Array | list[Array]
        if min_logits:
            cells = model.networks[network](batch, min(min_logits))
            bounds = cells[:, 0].searchsorted(range(len(slots) + 1))
            outputs = [cells[start:stop, 1:] for start, stop in pairwise(bounds)]
        else:
            outputs = model.networks[network](batch, None)
        seconds = (time.perf_counter() - started) / len(slots)
        for (job, request, index, _), output in zip(slots, outputs, strict=False):
            job.outputs[index] = output
            request.seconds += seconds
        return
    except Exception as error:
        if len(slots) == 1:
            slots[0][0].fail(error)
            return
    # Outside the handler, whose traceback would keep the failed pass's memory.
    for half in slots[: len(slots) // 2], slots[len(slots) // 2 :]:
        if active := _select_active(half):
            _run_pass(model, network, shape, active)


def _stack_images(images: list[Pixels], shape: tuple[int, int], device: str) -> Pixels:
    # cuDNN plans anew for each input shape, so a GPU's batch sizes are powers of two.
    count = 1 << (len(images) - 1).bit_length() if device == "cuda" else len(images)
    if device != "cuda" and {image.shape[:2] for image in images} == {shape}:
        return np.array(images)
    batch = np.empty((count, *shape, 3), np.uint8)
    for padded, image in zip(batch, images, strict=False):
        bottom, right = shape[0] - image.shape[0], shape[1] - image.shape[1]
        cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, padded, (BLANK,) * 3)
    batch[len(images) :] = BLANK
    return batch
