"""The training loop of every network: seeded, resumable, and on CUDA if it is available."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import tqdm

from clpd.common.process import release_freed_memory
from clpd.errors import OptionError
from clpd.networks.blocks import Output
from clpd.training.data.loader import BatchLoader
from clpd.training.loss_log import LossRow, save_loss_plot, write_loss_log
from clpd.training.muon import Muon

_CHECKPOINT_SECONDS = 60
# Reading a loss synchronizes with the GPU, so losses are averaged over an interval of steps.
_MAX_LOG_INTERVAL, _MIN_LOG_ROWS = 100, 50


@dataclass(frozen=True)
class Job:
    """One network's training. Its loss log and plot are written beside `checkpoint`."""

    name: str
    loader: BatchLoader
    compute_loss: Callable[[Tensor, dict[str, Tensor]], dict[str, Tensor]]
    steps: int
    learning_rate: float
    checkpoint: Path


def _create_optimisers(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    dense = {
        layer.weight: None
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d) and layer.groups == 1 and not isinstance(layer, Output)
    }
    others = [weight for weight in network.parameters() if weight not in dense]
    adam = torch.optim.AdamW(others, learning_rate, (0.9, 0.99), weight_decay=0.01, fused=True)
    return [Muon(dense, learning_rate, weight_decay=0.05), adam]


def _compute_rate_factor(step: int, steps: int) -> float:
    """Return the schedule's value at `step`: a warm-up, a plateau, then linear decay."""
    return min((step + 1) / min(200, steps / 10 + 1), 1, (steps - step) / (0.7 * steps))


def _average_losses(losses: dict[str, list[Tensor]], job: Job, step: int) -> dict[str, float]:
    means = {name: torch.stack(values).mean().item() for name, values in losses.items()}
    if not math.isfinite(total := sum(means.values())):
        raise OptionError(
            f"The {job.name} loss is {total} at step {step + 1}. "
            f"Use a --learning-rate below {job.learning_rate}."
        )
    return {"total": total, **means}


def fit(network: nn.Module, job: Job) -> None:
    """Train `network` in place, resuming from the checkpoint if there is one.

    It ends on the CPU, in evaluation mode, with the moving average of its weights.

    Raises:
        OptionError: The loss is not finite.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    native_bfloat16 = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device.type == "cuda"
        else bool(torch.cpu._is_avx512_bf16_supported())
    )
    low_precision = torch.autocast(device.type, torch.bfloat16, enabled=native_bfloat16)
    torch.backends.cudnn.benchmark = True  # every batch has the same shape
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    decay = max(0.0, 1 - 50 / job.steps)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
    optimisers = _create_optimisers(network, job.learning_rate)
    parts: list[nn.Module | torch.optim.Optimizer] = [network, average, *optimisers]
    completed_steps, loss_rows = 0, list[LossRow]()
    if job.checkpoint.exists():
        state_on_disk = torch.load(job.checkpoint, device)
        completed_steps, loss_rows = state_on_disk["step"], state_on_disk.get("losses", [])
        for part, state in zip(parts, state_on_disk["parts"], strict=True):
            part.load_state_dict(state)

    steps = range(completed_steps, job.steps)
    batches = job.loader.iter_batches(steps, device)
    progress = tqdm(
        batches, job.name, job.steps, initial=completed_steps, mininterval=2, smoothing=0.05
    )
    recent_losses: defaultdict[str, list[Tensor]] = defaultdict(list)
    log_interval = min(max(job.steps // _MIN_LOG_ROWS, 1), _MAX_LOG_INTERVAL)
    saved_at = time.monotonic()
    for batch, step in zip(progress, steps, strict=True):
        with low_precision:
            outputs = network(batch["pixels"])
        losses = job.compute_loss(outputs, batch)
        network.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5.0, foreach=True)
        learning_rate = job.learning_rate * _compute_rate_factor(step, job.steps)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate
            with low_precision:  # for Muon's matrix products, which tolerate it
                optimiser.step()
        average.update_parameters(network)
        for name, loss in losses.items():
            recent_losses[name].append(loss.detach())
        is_last_step = step + 1 == job.steps
        needs_checkpoint = is_last_step or time.monotonic() - saved_at > _CHECKPOINT_SECONDS
        if needs_checkpoint or (step + 1) % log_interval == 0:
            means = _average_losses(recent_losses, job, step)
            progress.set_postfix(means, refresh=False)
            loss_rows.append({"step": step + 1, "learning_rate": learning_rate, **means})
            recent_losses.clear()
        if needs_checkpoint:
            temporary_path = job.checkpoint.with_suffix(".part")
            states = [part.state_dict() for part in parts]
            torch.save({"step": step + 1, "parts": states, "losses": loss_rows}, temporary_path)
            temporary_path.replace(job.checkpoint)
            write_loss_log(loss_rows, job.checkpoint.with_suffix(".csv"))
            saved_at = time.monotonic()
            release_freed_memory()  # cached synthetic patches fragment the heap
    if loss_rows:
        save_loss_plot(loss_rows, job.name, job.checkpoint.with_suffix(".png"))
    network.load_state_dict(average.module.state_dict())
    network.cpu().eval()
