import math

import numpy as np
import pytest
import torch

from clpd.detection.lines import fit_rows
from clpd.geometry.quads import box_to_corners, compute_bounding_boxes
from clpd.geometry.shrinking import compute_shrink_distance, compute_unclip_distance
from clpd.models.config import Rows
from clpd.models.manifest import DEFAULT_MODEL, resolve_model_directory
from clpd.models.torchscript import load_torchscript
from clpd.training.tasks.binarization import (
    build_line_labels,
    compute_binarization_loss,
    compute_binary_logits,
    compute_mined_cross_entropy,
)

SHAPE = 64, 128


def test_labels_of_a_100_by_20_line():
    assert compute_shrink_distance(2000, 240) == pytest.approx(7)
    shrunk, threshold, grown = build_line_labels(
        box_to_corners(np.array([[10, 20, 110, 40]])), SHAPE
    )
    assert shrunk.sum() == shrunk[27:33, 17:103].sum() == 86 * 6
    assert grown.sum() == grown[13:47, 3:117].sum() == 114 * 34
    distances = np.abs(np.arange(13, 27) + 0.5 - 20)
    assert threshold[13:27, 60] == pytest.approx(0.7 - 0.4 * distances / 7, abs=1e-5)


@pytest.mark.parametrize(("width", "height"), [(100, 20), (30, 30), (500, 9)])
def test_regrowing_inverts_shrinking(width, height):
    distance = compute_shrink_distance(width * height, 2 * (width + height))
    width, height = width - 2 * distance, height - 2 * distance
    assert compute_unclip_distance(width * height, 2 * (width + height)) == pytest.approx(distance)


@pytest.mark.parametrize("boxes", [[], [[10, 20, 110, 40]], [[30, 6, 98, 29], [8, 33, 120, 58]]])
def test_round_trip_through_the_map(boxes):
    boxes = np.reshape(boxes, (-1, 4))
    logits = np.where(build_line_labels(box_to_corners(boxes), SHAPE).shrunk, 9.0, -9.0)
    rows = list(zip(*fit_rows(logits[None], Rows())[1:], strict=True))
    assert np.reshape(
        [compute_bounding_boxes(corners) for corners, _ in rows], (-1, 4)
    ) == pytest.approx(boxes, abs=1.5)


def test_a_row_split_by_a_gap_is_one_row():
    logits = np.full(SHAPE, -9.0)
    logits[28:36, 15:50] = logits[28:36, 70:110] = 9
    assert len(fit_rows(logits[None], Rows()).corners) == 1


def test_the_step_is_differentiable_with_k_50():
    probability = torch.tensor(0.5, requires_grad=True)
    compute_binary_logits(probability, torch.tensor(0.5)).sigmoid().backward()
    assert probability.grad == 50 / 4


def test_mining_keeps_the_three_hardest_negatives_a_positive():
    logits = torch.tensor([2.0, 3, -5, 1, 0, -4, -6])
    expected = sum(math.log1p(math.exp(x)) for x in (-2, 3, 1, 0)) / 4
    assert compute_mined_cross_entropy(logits, torch.arange(7) == 0, 1).item() == pytest.approx(
        expected
    )


def test_mining_stays_at_three_to_one_when_easy_negatives_cost_exactly_nothing():
    logits = torch.tensor([0.0, 0.0] + [-200.0] * 98)
    assert compute_mined_cross_entropy(logits, torch.arange(100) == 0, 1).item() == pytest.approx(
        math.log(2) / 2
    )


def test_threshold_loss_applies_only_inside_the_dilated_lines():
    shrunk, grown = torch.tensor([[[True, False, False]]]), torch.tensor([[[True, True, False]]])
    batch = {"shrunk": shrunk, "grown": grown, "threshold": torch.tensor([[[0.3, 0.7, 0.0]]])}
    losses = compute_binarization_loss(torch.zeros(1, 2, 1, 3), batch | {"counts": shrunk.sum()})
    assert [loss.item() for loss in losses.values()] == pytest.approx([math.log(2), math.log(2), 2])


def test_the_export_has_no_threshold_branch():
    weights = load_torchscript(
        (resolve_model_directory(DEFAULT_MODEL) / "lines.pt").read_bytes()
    ).state_dict()
    assert {name.partition(".")[0] for name in weights} == {
        "normalise",
        "backbone",
        "neck",
        "probability",
    }
