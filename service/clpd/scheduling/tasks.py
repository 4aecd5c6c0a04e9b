"""The work on one image is a generator, which yields requests and is sent their responses.

Each yield ends a scheduler step. There the task can be cancelled, and other tasks can run.
"""

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from clpd.common.arrays import Pixels


@dataclass(eq=False)
class InferenceRequest:
    """A request for a network's outputs. The response is a list with one for each image.

    Attributes:
        network: The network's name.
        images_bgr: A list of (height, width, 3) uint8 images of any sizes, or one array of n
            images of the network's patch size.
        min_logit: If given, the output for a grid has only the cells whose first value exceeds
            it, and perhaps a few more. Each is a row of its row, its column and its values.
        seconds: Set by the scheduler to these images' part of the forward passes' time.
    """

    network: str
    images_bgr: list[Pixels] | Pixels
    min_logit: float | None = None
    seconds: float = 0


class MemoryRequest(NamedTuple):
    """The task's peak memory from here on. It waits until the budget has that capacity.

    Attributes:
        size: In bytes.
        is_large: Whether the task takes so long that it would delay interactive ones.
    """

    size: int
    is_large: bool = False


# Yielding None requests nothing, and only ends the step.
type Task[Result] = Generator[InferenceRequest | MemoryRequest | None, Any, Result]


def measure_task[Result](task: Task[Result]) -> Task[tuple[Result, float]]:
    """Return the result of `task`, and the seconds spent on it alone."""
    seconds, response = 0.0, None
    while True:
        started = time.perf_counter()
        try:
            request = task.send(response)
        except StopIteration as finished:
            return finished.value, seconds + time.perf_counter() - started
        seconds += time.perf_counter() - started
        response = yield request
        if isinstance(request, InferenceRequest):
            seconds += request.seconds
