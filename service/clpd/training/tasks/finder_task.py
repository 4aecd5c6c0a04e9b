"""The finder's training task: mosaics of four scenes, and CLPD's loss."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clpd.common.arrays import Array, Pixels, Quads
from clpd.geometry.gaussian import IGNORED, NEGATIVE, Gaussian, assign_cells, evaluate_gaussian
from clpd.geometry.quads import (
    compute_bounding_boxes,
    compute_side_lengths,
    create_rotation,
    create_scaling,
    transform_points,
)
from clpd.models.config import Search
from clpd.models.conventions import STRIDE, decode_corner_offsets
from clpd.networks.finder import Finder
from clpd.synthetic.sampling import choose_weighted
from clpd.training.augmentation import degradations, effects
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.scene import Scene, transform_to_patch
from clpd.training.tasks.base import Batch, ModelConfig
from clpd.training.tasks.corner_loss import compute_corner_distance, compute_corner_loss

_SIDE = 192
_MIN_PLATE_LENGTH, _MAX_PLATE_LENGTH = 5, Search().longest_plate
_CORNER_WEIGHT = 4.0
_DISTILLED_SCORE_WEIGHT, _DISTILLED_CORNER_WEIGHT = 2.0, 2.0
_SCENES = {
    SceneComposer.sample_real_plate: 0.515,
    SceneComposer.sample_synthetic_plate: 0.15,
    SceneComposer.sample_pasted_crop: 0.04,
    SceneComposer.sample_crop: 0.03,
    SceneComposer.sample_mined_negative: 0.13,
    SceneComposer.sample_synthetic_negative: 0.04,  # rare: text is illegible at this scale
    SceneComposer.sample_blanked_plate: 0.02,
    SceneComposer.sample_background: 0.035,
    SceneComposer.sample_whole_background: 0.01,
    SceneComposer.sample_street_background: 0.03,
}
# For tiny subjects. A close-up would shrink to a stamp, whose outline would give the plate away.
_DISTANT_SCENES = {
    SceneComposer.sample_distant_plate: 0.6,
    SceneComposer.sample_mined_negative: 0.15,
    SceneComposer.sample_street_background: 0.15,
    SceneComposer.sample_background: 0.1,
}
_EFFECTS = {
    effects.apply_nothing: 0.72,
    effects.add_shadow: 0.2,
    effects.crop_tightly: 0.05,
    effects.truncate: 0.02,
    effects.add_glare: 0.01,
}
# Ranges of the subject's length, in tile pixels.
_TINY = 6, 11  # as the cascade's scan sees the narrowest plates
_SMALL, _LARGE = (9, 30), (20, _MAX_PLATE_LENGTH)
_OVERSIZE = 1.4 * _MAX_PLATE_LENGTH, 3 * _MAX_PLATE_LENGTH  # parts of these are negatives
_LENGTHS = {_TINY: 0.15, _SMALL: 0.47, _LARGE: 0.36, _OVERSIZE: 0.02}
_MIN_CROP_LENGTH = 24
_TINTED_PROBABILITY = 0.1
_BACKDROP_PROBABILITY, _BLURRED_PROBABILITY, _COMPRESSED_PROBABILITY = 0.7, 0.15, 0.2
_ROLLED_PROBABILITY, _MIRRORED_PROBABILITY, _SIDE_VIEW_PROBABILITY = 0.22, 0.4, 0.1


def build(model_config: ModelConfig) -> Finder:
    return Finder(model_config.backbone)


def make_batch(
    model_config: ModelConfig, composer: SceneComposer, rng: Generator, size: int
) -> Batch:
    pixels = np.empty((size, _SIDE, _SIDE, 3), np.uint8)
    labels = (_render_mosaic(composer, rng, canvas) for canvas in pixels)
    targets = [
        build_finder_targets(corners, boxes, exact, ignored, _SIDE // STRIDE)
        for corners, boxes, exact, ignored in labels
    ]
    return {"pixels": pixels, **join_targets(targets)}


def build_finder_targets(
    corners: Quads, boxes: Quads, exact: Array, ignored: Quads, side: int
) -> Batch:
    """Return the cell mask and the positives' targets for an image of `side` x `side` cells."""
    owner, weight = assign_cells(corners / STRIDE, side, side)
    for left, top, right, bottom in (compute_bounding_boxes(ignored) / STRIDE).clip(0).astype(int):
        area = owner[max(top - 1, 0) : bottom + 2, max(left - 1, 0) : right + 2]
        area[area == NEGATIVE] = IGNORED
    rows, columns = np.nonzero(owner >= 0)
    plate = owner[rows, columns]
    whitenings = np.reshape(
        [Gaussian.from_quad(quad).whitening for quad in corners / STRIDE], (-1, 2, 2)
    )
    centres = (np.stack([columns, rows], 1)[:, None] + 0.5) * STRIDE
    return {
        "counted": owner.ravel() != IGNORED,
        "positives": rows * side + columns,  # indices: a mask would force a GPU sync
        # Large plates own more cells; without this they would dominate the loss.
        "weights": weight[rows, columns] * np.sqrt(4 / np.bincount(plate)[plate]),
        "corners": corners[plate] - centres,
        # The confidence's target is the plate's Gaussian, moved to each true corner.
        "whitenings": whitenings[plate],
        "boxes": boxes[plate] - centres,
        "exact": exact[plate],
    }


def join_targets(targets: list[Batch]) -> Batch:
    shifted = [
        each | {"positives": each["positives"] + index * len(each["counted"])}
        for index, each in enumerate(targets)
    ]
    return {name: np.concatenate([each[name] for each in shifted]) for name in targets[0]}


def compute_loss(outputs: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    outputs, cells, weights = outputs.reshape(-1, 12), batch["positives"], batch["weights"]
    logits, corners = outputs[:, :4], batch["corners"]
    predicted = decode_corner_offsets(outputs[cells, 4:]).view(-1, 4, 2)
    targets = torch.zeros_like(logits)
    targets[cells] = evaluate_gaussian((predicted.detach() - corners) / STRIDE, batch["whitenings"])
    cell_weights = batch["counted"].float()
    cell_weights[cells] = weights
    # Focal loss for soft targets: a cell is weighted by its squared error.
    focal = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    focal = focal * (logits.sigmoid() - targets).square()
    total = weights.sum().clamp(min=1)
    corner_weights = weights / total / ((corners[:, 2] - corners[:, 0]).norm(dim=-1) + 4)
    errors = compute_corner_loss(predicted, corners, batch["boxes"], batch["exact"])
    losses = {
        "confidence": (focal.mean(1) * cell_weights).sum() / total,
        "corners": _CORNER_WEIGHT * errors @ corner_weights,
    }
    if "teacher_outputs" in batch:
        teacher_outputs = batch["teacher_outputs"].reshape(-1, 12).float()
        scores = teacher_outputs[:, :4].sigmoid()
        costs = functional.binary_cross_entropy_with_logits(logits, scores, reduction="none")
        costs = costs * (logits.detach().sigmoid() - scores).abs()
        errors = compute_corner_distance(
            predicted, decode_corner_offsets(teacher_outputs[cells, 4:]).view(-1, 4, 2)
        )
        losses["distillation"] = (
            _DISTILLED_SCORE_WEIGHT * costs.mean(1).sum() / total
            + _DISTILLED_CORNER_WEIGHT * errors @ corner_weights
        )
    return losses


def _render_mosaic(composer: SceneComposer, rng: Generator, canvas: Pixels) -> tuple[Array, ...]:
    """Fill `canvas`. Return the positives' corners, boxes and exactness, and the ignored quads."""
    y, upper_x, lower_x = map(int, rng.integers(_SIDE // 4, _SIDE * 3 // 4, 3))
    tiles = [
        (0, 0, upper_x, y),
        (upper_x, 0, _SIDE, y),
        (0, y, lower_x, _SIDE),
        (lower_x, y, _SIDE, _SIDE),
    ]
    labels = []
    for left, top, right, bottom in tiles:
        size_wh = right - left, bottom - top
        lengths = choose_weighted(rng, _LENGTHS)
        scene = choose_weighted(rng, _DISTANT_SCENES if lengths is _TINY else _SCENES)(
            composer, rng
        )
        if scene.plate_index is not None and lengths is not _TINY:
            choose_weighted(rng, _EFFECTS)(rng, scene)
        if rng.random() < _TINTED_PROBABILITY:
            effects.tint_surroundings(rng, scene)
        to_tile = _sample_tile_transform(rng, scene, size_wh, lengths)
        backdrop = (
            composer.sample_backdrop(rng, size_wh) if rng.random() < _BACKDROP_PROBABILITY else None
        )
        pixels = scene.render(rng, np.linalg.inv(to_tile), size_wh, backdrop)
        if rng.random() < _BLURRED_PROBABILITY:
            pixels = degradations.blur(rng, pixels, 0.9)
        canvas[top:bottom, left:right] = degradations.jitter_exposure(rng, pixels)
        sample, shift = scene.sample, (left, top)
        plates = transform_to_patch(np.concatenate([sample.corners, sample.unlabelled]), to_tile)
        required, ignored = _classify_plates(plates, size_wh)
        count = len(sample.corners)
        ignored[count:] |= required[count:]
        kept = np.flatnonzero(required[:count])
        boxes = transform_to_patch(sample.boxes[kept], to_tile)
        ignored_quads = plates[ignored].clip(0, size_wh)
        labels.append(
            (plates[kept] + shift, boxes + shift, sample.exact[kept], ignored_quads + shift)
        )
    if rng.random() < _COMPRESSED_PROBABILITY:
        canvas[:] = degradations.compress(rng, canvas)
    return tuple(map(np.concatenate, zip(*labels, strict=True)))


def _sample_tile_transform(
    rng: Generator, scene: Scene, size_wh: tuple[int, int], lengths: tuple[float, float]
) -> Array:
    """Return a random matrix to a tile that shows the subject at a length within `lengths`."""
    own_length = max(compute_side_lengths(scene.subject).max(), 1)
    longest = min(_MAX_PLATE_LENGTH, size_wh[0] * 1.05)
    # Blanked: a far plate shows no lettering either.
    if scene.overlays and scene.plate_index is None:
        lengths = _LARGE
    if scene.window is not None:
        length = rng.uniform(_MIN_CROP_LENGTH, longest)
    elif lengths is _OVERSIZE and scene.plate_index is not None:
        length = rng.uniform(*lengths)
    else:
        length = np.exp(rng.uniform(*np.log(np.minimum(lengths, longest))))
        length = min(length, own_length * (0.9 if scene.plate_index is None else 2.5))
    roll = rng.uniform(-45, 45) if rng.random() < _ROLLED_PROBABILITY else rng.normal(0, 4)
    stretch = np.exp(rng.normal(0, 0.1))
    scale = length / own_length
    shape = create_scaling(
        scale * stretch * (-1 if rng.random() < _MIRRORED_PROBABILITY else 1), scale / stretch
    )
    shape[1, 0] = scale * rng.normal(0, 0.07)
    if length > _LARGE[0] and scene.window is None and rng.random() < _SIDE_VIEW_PROBABILITY:
        shape[0, 0] *= rng.uniform(0.3, 0.7)
        shape[1, 0] = scale * rng.normal(0, 0.3)
    if scene.window is not None:  # an image's edge is level
        top_left, top_right = transform_points(scene.window[:2], shape)
        roll = -np.degrees(np.arctan(np.divide(*(top_right - top_left)[::-1])))
    matrix = create_rotation(roll) @ shape @ create_scaling(1, 1, -scene.subject.mean(0))
    reach = np.minimum(
        np.abs(transform_points(scene.subject, matrix)).max(0), np.divide(size_wh, 2)
    )
    centre = (rng.normal(0.5, 0.22, 2) * size_wh).clip(reach, size_wh - reach)
    to_tile: Array = create_scaling(1, 1, centre) @ matrix
    return to_tile


def _classify_plates(plates: Quads, size_wh: tuple[int, int]) -> tuple[Array, Array]:
    """Return masks of the plates that are positives in a tile, and of those that are ignored."""
    low, high = plates.min(1), plates.max(1)
    visible_fractions = (high.clip(0, size_wh) - low.clip(0, size_wh)).prod(1) / (
        (high - low).prod(1) + 1e-6
    )
    lengths = compute_side_lengths(plates).max(1)
    required = (
        (visible_fractions > 0.75)
        & (lengths >= _MIN_PLATE_LENGTH)
        & (lengths <= _MAX_PLATE_LENGTH * 1.1)
    )
    return required, ~required & (visible_fractions > 0.25) & (lengths < _MAX_PLATE_LENGTH * 1.3)
