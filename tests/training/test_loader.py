import sys
from collections import Counter
from itertools import count

import numpy as np
import pytest
import torch

from benchmarks.gpu import create_synthetic_composer
from clpd.models.registry import NETWORKS
from clpd.text.alphabet import ALPHABET
from clpd.training.data.loader import BatchLoader
from clpd.training.tasks.base import ModelConfig, get_task

CPU = torch.device("cpu")


def make_random_batch(rng):
    return {"pixels": rng.integers(2**60, size=1)}


def list_batch_ids(loader, steps):
    return [batch["pixels"].item() for batch in loader.iter_batches(steps, CPU)]


@pytest.mark.parametrize("echo_factor", [1, 3])
@pytest.mark.parametrize("completed_steps", [1, 50, 400, 600])
def test_resumed_run_gets_the_same_batches(echo_factor, completed_steps):
    loader = BatchLoader(make_random_batch, 0, echo_factor=echo_factor)
    assert (
        list_batch_ids(loader, range(completed_steps, 600))
        == list_batch_ids(loader, range(600))[completed_steps:]
    )


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers cannot be forked")
def test_forked_workers_make_the_same_batches_without_pickling():
    unpicklable = BatchLoader(lambda rng: make_random_batch(rng), 0, workers=2)
    assert list_batch_ids(unpicklable, range(6)) == list_batch_ids(
        BatchLoader(make_random_batch, 0), range(6)
    )


def test_echoed_batch_is_made_once_and_repeated_at_intervals():
    counter = count()
    batch_ids = list_batch_ids(
        BatchLoader(lambda _: {"pixels": np.array([next(counter)])}, 0, echo_factor=4), range(1600)
    )
    assert next(counter) == 400
    assert {Counter(batch_ids)[batch_id] for batch_id in range(100, 300)} == {4}
    assert min(np.diff(np.flatnonzero(np.equal(batch_ids, 200)))) > 100


@pytest.mark.slow
@pytest.mark.parametrize("name", ["finder", "refiner", "reader"])
def test_distillation_gradient_points_to_teacher_outputs(name):
    patches = {name: kind.patch for name, kind in NETWORKS.items() if kind.patch}
    task, model_config, composer = (
        get_task(name),
        ModelConfig("nano", ALPHABET, patches),
        create_synthetic_composer(),
    )
    loader = BatchLoader(
        lambda rng: task.make_batch(model_config, composer, rng, 4),
        0,
        teacher=task.build(model_config),
    )
    [batch] = loader.iter_batches(range(1), CPU)

    def compute_descent_direction(offset):
        outputs = (batch["teacher_outputs"] + offset).requires_grad_()
        task.compute_loss(outputs, batch)["distillation"].backward()
        return -outputs.grad

    torch.manual_seed(0)
    offset = 0.3 * torch.randn_like(batch["teacher_outputs"])
    assert (compute_descent_direction(offset) * offset).sum() < -0.01
    assert compute_descent_direction(0).abs().max() < 1e-5
