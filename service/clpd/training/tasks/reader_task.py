"""The reader's training task: real and synthetic plates with text, and illegible patches."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clpd.common.arrays import Array
from clpd.geometry.quads import (
    compute_homography,
    compute_side_lengths,
    create_scaling,
    transform_points,
)
from clpd.models.patches import compute_patch_transform
from clpd.networks.reader import Reader
from clpd.synthetic.sampling import choose_weighted
from clpd.text.alphabet import (
    ALPHABET,
    BLANK_CLASS,
    CONFUSABLES,
    GAP,
    GAP_CLASS,
    ROW_BREAK,
    ROW_BREAK_CLASS,
    Legibility,
    build_class_map,
)
from clpd.training.augmentation import degradations, effects
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.jitter import add_refiner_error
from clpd.training.augmentation.scene import Scene
from clpd.training.augmentation.splicing import splice
from clpd.training.data.samples import MAX_TWO_ROW_ASPECT_RATIO
from clpd.training.tasks.base import Batch, ModelConfig

_MAX_TEXT_LENGTH = 24
_EFFECTS = {
    effects.apply_nothing: 0.62,
    effects.add_shadow: 0.12,
    effects.add_specks: 0.12,
    effects.add_glare: 0.05,
    effects.crop_tightly: 0.09,
}
_OCCLUSIONS = {effects.truncate: 0.4, effects.occlude_end: 0.4, effects.occlude_middle: 0.2}
_CORNER_PERMUTATIONS = {(2, 3, 0, 1): 0.6, (1, 0, 3, 2): 0.2, (1, 2, 3, 0): 0.1, (3, 0, 1, 2): 0.1}
_NON_PLATES = {
    SceneComposer.sample_mined_negative: 0.6,
    SceneComposer.sample_synthetic_negative: 0.3,
    SceneComposer.sample_background: 0.1,
}
# The gradient of a real label halves at this loss, since some labels are wrong.
_ROBUST_LOSS_SCALE = 8.0
_LEGIBILITY_WEIGHT, _ALIGNMENT_WEIGHT = 3.0, 0.4
_DISTILLATION_WEIGHT, _DISTILLATION_TEMPERATURE = 1.5, 1.5
_SPLICED_PROBABILITY = 0.35
# Limits degradation, which quickly makes half-height letters illegible.
_STACKED_SHARPNESS = 0.4
_UNKNOWN = -1


class _Example(NamedTuple):
    scene: Scene
    legibility: Legibility = Legibility.WHOLE
    text: str = ""
    is_synthetic: bool = False
    is_model_labelled: bool = False
    is_one_row: bool = False  # known to be


def build(model_config: ModelConfig) -> Reader:
    return Reader(len(model_config.alphabet), model_config.is_wide)


def make_batch(
    model_config: ModelConfig, composer: SceneComposer, rng: Generator, size: int
) -> Batch:
    patch, classes = model_config.patches["reader"], build_class_map(model_config.alphabet)
    pixels, examples = [], []
    labels, lengths = np.zeros((size, _MAX_TEXT_LENGTH), int), np.zeros(size, int)
    step_classes = np.full((size, Reader.STEPS), _UNKNOWN)
    for index in range(size):
        example = choose_weighted(rng, _EXAMPLES)(composer, rng)
        scene = example.scene
        to_image = compute_patch_transform(patch, add_refiner_error(rng, scene.subject))
        rendered = scene.render(rng, to_image, patch.size_wh, allow_aliasing=False)
        size_wh = (
            compute_side_lengths(scene.subject) if scene.original_wh is None else scene.original_wh
        )
        width, height = size_wh.clip(1)
        sharpness = 1 if example.is_synthetic else min(width / patch.plate_wh[0], 1)
        if example.is_synthetic and _has_stacked_characters(scene):
            sharpness = _STACKED_SHARPNESS
        pixels.append(degradations.degrade_text(rng, rendered, width / height, sharpness))
        if not set(example.text) <= classes.keys():
            example = example._replace(legibility=Legibility.FOREIGN, text="")
        lengths[index] = len(text := example.text[:_MAX_TEXT_LENGTH])
        labels[index, : len(text)] = [classes[character] for character in text]
        if example.is_synthetic and text:
            to_steps = create_scaling(Reader.STEPS / 2 / patch.size_wh[0], 1) @ np.linalg.inv(
                to_image
            )
            _mark_character_steps(step_classes[index], scene, to_steps, classes)
        # Otherwise the reader emits a dataset's usual prefix in the upper half, from its prior.
        if example.is_one_row and text:
            step_classes[index, : Reader.STEPS // 2] = BLANK_CLASS
        examples.append(example)
    return {
        "pixels": np.stack(pixels),
        "labels": labels,
        "counts": lengths,
        "has_text": lengths > 0,
        "step_classes": step_classes,
        "legibility": np.array([example.legibility for example in examples]),
        "is_synthetic": np.array([example.is_synthetic for example in examples]),
        "is_model_labelled": np.array([example.is_model_labelled for example in examples]),
    }


def _has_stacked_characters(scene: Scene) -> bool:
    return bool(scene.pasted_patch and not np.diff(scene.pasted_patch[0].centres[-1]).all())


def _mark_character_steps(
    step_classes: Array, scene: Scene, to_steps: Array, classes: dict[str, int]
) -> None:
    """Marks the step at the middle of each synthetic character. One row goes in the lower half.

    CTC alone settles on every second step, and then drops or doubles what lies between two.
    """
    assert scene.pasted_patch
    (pasted_patch, quad), halves = scene.pasted_patch, step_classes.reshape(2, -1)
    lines = transform_points(
        pasted_patch.lines, to_steps @ compute_homography(pasted_patch.corners, quad)
    )
    for half, line, row, centres in zip(
        halves[-len(lines) :], lines, pasted_patch.rows, pasted_patch.centres, strict=True
    ):
        left, right = line[[0, 3], 0].mean(), line[[1, 2], 0].mean()
        steps = _separate_steps(left + centres * (right - left)).clip(0, len(half) - 1).astype(int)
        half[steps] = [classes[character] for character in row.replace(GAP, "")]


def _separate_steps(steps: Array) -> Array:
    """Stacked characters move apart, each way alike, until a blank fits between them."""
    min_offsets = 2 * np.arange(len(steps))
    tight = steps - min_offsets
    spread: Array = (np.maximum.accumulate(tight) + np.minimum.accumulate(tight[::-1])[::-1]) / 2
    return spread + min_offsets


def compute_loss(outputs: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Merges the classes that a label cannot distinguish: gaps, row breaks and confusables."""
    legibility, logits = _split_outputs(outputs)
    alignment = functional.cross_entropy(
        logits.flatten(0, 1),
        batch["step_classes"].flatten(),
        ignore_index=_UNKNOWN,
        reduction="sum",
    )
    labels, is_real, is_model_labelled = (
        batch["labels"],
        ~batch["is_synthetic"],
        batch["is_model_labelled"],
    )
    classes = build_class_map(ALPHABET)  # every alphabet starts alike
    folds = [
        (GAP_CLASS, BLANK_CLASS, is_real),
        (ROW_BREAK_CLASS, BLANK_CLASS, is_real & ~is_model_labelled),
    ]
    folds += [
        (classes[one], classes[other], is_model_labelled) for one, other in CONFUSABLES.items()
    ]
    columns: dict[int, Tensor] = {}
    for source, target, where in folds:
        unknown, own = where[:, None], logits[..., source]
        kept = columns.get(target, logits[..., target])
        columns[target] = torch.where(unknown, torch.logaddexp(kept, own), kept)
        columns[source] = own.masked_fill(unknown, -1e4)
        labels = labels.masked_fill(unknown & (labels == source), target)
    # These classes have low indices, and an index list would need a copy to the device.
    count = max(columns) + 1
    own_columns = logits[..., :count].unbind(-1)
    folded = [columns.get(index, own) for index, own in enumerate(own_columns)]
    logits = torch.cat([torch.stack(folded, -1), logits[..., count:]], -1)
    steps = torch.full((len(logits),), Reader.STEPS)
    costs = functional.ctc_loss(
        logits.log_softmax(-1).transpose(0, 1), labels, steps, batch["counts"], reduction="none"
    )
    costs = torch.where(
        is_real, _ROBUST_LOSS_SCALE * torch.log1p(costs / _ROBUST_LOSS_SCALE), costs
    )
    legibility_loss = functional.cross_entropy(legibility, batch["legibility"])
    losses = {
        "text": (costs * batch["has_text"]).mean(),
        "alignment": _ALIGNMENT_WEIGHT * alignment / len(outputs),
        "legibility": _LEGIBILITY_WEIGHT * legibility_loss,
    }
    if "teacher_outputs" in batch:
        legibility_costs, characters = map(
            _compute_divergence,
            _split_outputs(outputs),
            _split_outputs(batch["teacher_outputs"].float()),
            strict=True,
        )
        costs = _LEGIBILITY_WEIGHT * legibility_costs + characters.sum(1) * batch["has_text"]
        losses["distillation"] = _DISTILLATION_WEIGHT * costs.mean()
    return losses


def _split_outputs(outputs: Tensor) -> tuple[Tensor, Tensor]:
    legibility, logits = outputs[:, : len(Legibility)], outputs[:, len(Legibility) :]
    return legibility, logits.view(len(outputs), Reader.STEPS, -1)


def _compute_divergence(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    student, teacher = (
        (each / _DISTILLATION_TEMPERATURE).log_softmax(-1) for each in (logits, teacher_logits)
    )
    return functional.kl_div(student, teacher, reduction="none", log_target=True).sum(-1)


def _sample_synthetic(composer: SceneComposer, rng: Generator) -> _Example:
    scene = composer.generate_synthetic_plate(rng)
    assert scene.pasted_patch
    choose_weighted(rng, _EFFECTS)(rng, scene)
    rows = scene.pasted_patch[0].rows
    return _Example(scene, text=ROW_BREAK.join(rows), is_synthetic=True, is_one_row=len(rows) == 1)


def _sample_real(composer: SceneComposer, rng: Generator) -> _Example:
    if not composer.dataset.with_text:
        return _sample_synthetic(composer, rng)
    while True:
        scene = composer.sample_plate_from(rng, composer.dataset.with_text)
        if transcript := scene.sample.transcripts.get(scene.plate_index or 0):
            break
    is_thin = np.divide(*compute_side_lengths(scene.subject).clip(1)) > MAX_TWO_ROW_ASPECT_RATIO
    is_one_row = bool(transcript.character_centres) or (
        is_thin and ROW_BREAK not in transcript.text
    )
    if rng.random() < _SPLICED_PROBABILITY:
        scene, transcript = splice(rng, composer.dataset, scene, transcript)
    choose_weighted(rng, _EFFECTS)(rng, scene)
    return _Example(
        scene,
        text=transcript.text,
        is_model_labelled=transcript.model_labelled,
        is_one_row=is_one_row,
    )


def _sample_any_plate(composer: SceneComposer, rng: Generator) -> _Example:
    return choose_weighted(rng, _PLATE_SOURCES)(composer, rng)


def _sample_partial(composer: SceneComposer, rng: Generator) -> _Example:
    example = _sample_any_plate(composer, rng)
    choose_weighted(rng, _OCCLUSIONS)(rng, example.scene)
    return example._replace(legibility=Legibility.PARTIAL, text="")


def _sample_rotated(composer: SceneComposer, rng: Generator) -> _Example:
    example = _sample_any_plate(composer, rng)
    example.scene.subject = example.scene.subject[list(choose_weighted(rng, _CORNER_PERMUTATIONS))]
    return example._replace(legibility=Legibility.FOREIGN, text="")


def _sample_foreign(composer: SceneComposer, rng: Generator) -> _Example:
    if not composer.dataset.with_foreign_text:
        return _sample_rotated(composer, rng)
    return _Example(
        composer.sample_plate_from(rng, composer.dataset.with_foreign_text), Legibility.FOREIGN
    )


def _sample_non_plate(composer: SceneComposer, rng: Generator) -> _Example:
    return _Example(choose_weighted(rng, _NON_PLATES)(composer, rng), Legibility.NO_PLATE)


_PLATE_SOURCES = {_sample_real: 0.7, _sample_synthetic: 0.3}
_EXAMPLES = {
    _sample_real: 0.48,
    _sample_synthetic: 0.38,
    _sample_partial: 0.06,
    _sample_non_plate: 0.055,
    _sample_rotated: 0.015,
    _sample_foreign: 0.01,
}
