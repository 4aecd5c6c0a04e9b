import csv

import numpy as np
import pytest
import torch

from clpd.errors import OptionError
from clpd.imaging.decode import read_pixels
from clpd.training.data.loader import BatchLoader
from clpd.training.loop import Job, fit

pytestmark = pytest.mark.slow  # the first optimiser step imports much of torch


def compute_loss(outputs, batch):
    error = outputs.float() - batch["pixels"][:, :2]
    return {"squared": error.square().mean(), "absolute": error.abs().mean()}


def train(checkpoint, steps, max_batches=1000, compute_loss=compute_loss):
    remaining = iter(range(max_batches))

    def make_batch(rng):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        return {"pixels": rng.normal(size=(4, 3, 4, 4))}

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.BatchNorm2d(2))
    fit(network, Job("tiny", BatchLoader(make_batch, 0), compute_loss, steps, 0.1, checkpoint))
    return network.state_dict()


def test_resumed_run_equals_continuous_run(tmp_path, monkeypatch):
    monkeypatch.setattr("clpd.training.loop._CHECKPOINT_SECONDS", -1)
    resumed, continuous = tmp_path / "resumed.ckpt", tmp_path / "continuous.ckpt"
    with pytest.raises(KeyboardInterrupt):
        train(resumed, 6, max_batches=3)
    assert len(resumed.with_suffix(".csv").read_text().splitlines()) == 1 + 3
    torch.testing.assert_close(train(resumed, 6, max_batches=3), train(continuous, 6))
    assert resumed.with_suffix(".csv").read_text() == continuous.with_suffix(".csv").read_text()


def test_loss_log_has_every_term_and_reaches_the_last_step(tmp_path):
    train(tmp_path / "tiny.ckpt", 101)
    header, *rows = csv.reader((tmp_path / "tiny.csv").read_text().splitlines())
    steps, _, totals, squared, absolute = np.array(rows, float).T
    assert header == ["step", "learning_rate", "total", "squared", "absolute"]
    assert steps.tolist() == [*range(2, 101, 2), 101]
    assert totals == pytest.approx(squared + absolute)
    assert totals[-1] < totals[0] / 2
    assert read_pixels(tmp_path / "tiny.png").std() > 0


def test_divergence_stops_the_run_before_a_checkpoint(tmp_path):
    with pytest.raises(OptionError, match="loss is nan at step 1"):
        train(tmp_path / "a.ckpt", 5, compute_loss=lambda out, _: {"loss": out.sum() * np.nan})
    assert not (tmp_path / "a.ckpt").exists()
