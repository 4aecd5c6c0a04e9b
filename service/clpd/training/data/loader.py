"""Deterministic batch loading, with data echoing and distillation targets."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from clpd.training.tasks.base import Batch

# Number of fresh batches between repeats of a batch. An immediate repeat contributes little.
_ECHO_INTERVAL = 32


@dataclass(frozen=True)
class BatchLoader(Dataset[dict[str, Tensor]]):
    """Seeds each batch by its index, so a resumed run gets the same batches as a continuous one."""

    make_batch: Callable[[Generator], Batch]
    seed: int
    workers: int = 0
    echo_factor: int = 1  # training steps per fresh batch
    teacher: nn.Module | None = None  # its outputs are added to each batch, as `teacher_outputs`

    def __getitem__(self, batch_index: int) -> dict[str, Tensor]:
        batch = self.make_batch(np.random.default_rng([self.seed, batch_index]))
        tensors = {name: torch.from_numpy(values) for name, values in batch.items()}
        return {name: t.float() if t.is_floating_point() else t for name, t in tensors.items()}

    def iter_batches(self, steps: range, device: torch.device) -> Iterator[dict[str, Tensor]]:
        """Yield one batch per step, on `device`."""
        if not steps:
            return
        history_length = (self.echo_factor - 1) * _ECHO_INTERVAL
        batch_indices = range(
            max(steps[0] // self.echo_factor - history_length, 0), steps[-1] // self.echo_factor + 1
        )
        history = deque[dict[str, Tensor]](maxlen=history_length + 1)
        for batch, batch_index in zip(
            self._iter_fresh_batches(batch_indices, device), batch_indices, strict=True
        ):
            history.appendleft(batch)
            for echo_index in range(self.echo_factor):
                if batch_index * self.echo_factor + echo_index in steps:
                    yield history[echo_index * _ECHO_INTERVAL % len(history)]

    def _iter_fresh_batches(
        self, batch_indices: range, device: torch.device
    ) -> Iterator[dict[str, Tensor]]:
        is_cuda = device.type == "cuda"
        if self.teacher:
            precision = torch.float16 if is_cuda else torch.float32
            self.teacher.eval().to(device, precision, memory_format=torch.channels_last)  # type: ignore[call-overload]
        loader = DataLoader(
            self,
            None,
            sampler=batch_indices,
            num_workers=self.workers,
            pin_memory=is_cuda,
            # Forked workers share the memory-mapped images. Other start methods copy them.
            multiprocessing_context="fork" if self.workers and sys.platform == "linux" else None,
        )
        for batch in loader:
            batch = move_to_device(batch, device)
            if self.teacher:
                with torch.no_grad():
                    batch["teacher_outputs"] = self.teacher(batch["pixels"])
            yield batch


def move_to_device(batch: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Move all tensors but `counts`, which losses use as sizes: reading it would synchronize."""
    return {
        name: values if name == "counts" else values.to(device, non_blocking=True)
        for name, values in batch.items()
    }
