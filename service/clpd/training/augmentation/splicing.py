"""New registrations in real typefaces: the left of one plate beside the right of another.

The reader otherwise overfits to a dataset of a few hundred plates.
"""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Pixels
from clpd.detection.lines import find_lines
from clpd.geometry.quads import box_to_corners, compute_homography, compute_side_lengths
from clpd.imaging.pyramid import Pyramid
from clpd.models.model import Model
from clpd.scheduling.batching import run_task_sync
from clpd.text.alphabet import ROW_BREAK, normalize_text
from clpd.training.augmentation.scene import Scene
from clpd.training.data.dataset import TrainingDataset
from clpd.training.data.samples import Sample, Transcript
from clpd.training.pseudo_labels.teacher import read_plates

_PLATE_WH, _MARGIN_XY = np.array([160, 56]), np.array([16, 12])
_INNER = box_to_corners((*_MARGIN_XY, *(_MARGIN_XY + _PLATE_WH)))
_SEAM = 3  # pixels
# Two plates have the same layout if all character positions differ by at most this.
_MAX_POSITION_OFFSET = 0.06
_MAX_ATTEMPTS = 6


def locate_characters(model: Model, pyramid: Pyramid, sample: Sample) -> Sample:
    """Add character positions to the one-row plates that `model` reads as they are labelled."""
    patch, transcripts = model.manifest.get_patch("reader"), dict(sample.transcripts)
    plates = sample.corners[list(transcripts)]
    lines = run_task_sync(model, find_lines(pyramid, list(plates), model.manifest))
    stretch = patch.size_wh[0] / patch.plate_wh[0]
    for index, recognition, rows in zip(
        transcripts, read_plates(model, pyramid, plates), lines, strict=True
    ):
        transcript, centres = transcripts[index], np.subtract(recognition.positions, 1)
        is_read = normalize_text(recognition.text or "") == normalize_text(transcript.text)
        # A reader may emit a dataset's usual prefix before it reaches those characters.
        early = int((centres < 0).sum())
        is_one_row = ROW_BREAK not in transcript.text and (not early or len(rows) == 1)
        if is_read and is_one_row and early < len(centres) / 3:
            centres[:early] = np.linspace(0, centres[early], early + 2)[1:-1]
            transcripts[index] = transcript._replace(
                character_centres=tuple(0.5 + (centres - 0.5) * stretch)
            )
    return replace(sample, transcripts=transcripts)


def splice(
    rng: Generator, dataset: TrainingDataset, scene: Scene, left: Transcript
) -> tuple[Scene, Transcript]:
    """Return the inputs unchanged if the dataset has no other plate with the same layout."""
    if len(left.character_centres) < 2:
        return scene, left
    similar = dataset.plates_by_character_count[
        scene.sample.path.parent, len(left.character_centres)
    ]
    for sample, index in (similar[each] for each in rng.integers(len(similar), size=_MAX_ATTEMPTS)):
        right = sample.transcripts[index]
        if (
            np.abs(np.subtract(left.character_centres, right.character_centres)).max()
            <= _MAX_POSITION_OFFSET
        ):
            break
    else:
        return scene, left
    kept = int(rng.integers(1, len(left.character_centres)))
    seam, own_seam = (
        sum(t.character_centres[kept - 1 : kept + 1]) / 2 * _PLATE_WH[0] for t in (left, right)
    )
    width, height = map(int, _PLATE_WH + 2 * _MARGIN_XY)
    size_wh = width, height
    pixels = scene.pyramid.warp(compute_homography(_INNER, scene.subject), size_wh)
    shifted = _INNER + np.array([seam - own_seam, 0])
    other = dataset.pyramids[sample.path].warp(
        compute_homography(shifted, sample.corners[index]), size_wh
    )
    ramp = (np.arange(size_wh[0]) + 0.5 - _MARGIN_XY[0] - seam) / _SEAM + 0.5
    weights = np.tile(ramp.clip(0, 1).astype(np.float32), (size_wh[1], 1))
    pixels = cv2.blendLinear(_match_tone(other, pixels), pixels, weights, 1 - weights)
    text = left.text[:kept] + right.text[kept:]
    return (
        Scene(
            scene.sample, Pyramid(pixels), _INNER, original_wh=compute_side_lengths(scene.subject)
        ),
        Transcript(text, left.model_labelled or right.model_labelled),
    )


def _match_tone(pixels: Pixels, reference: Pixels) -> Pixels:
    x, y = 2 * _MARGIN_XY
    (mean, std), (target_mean, target_std) = (
        cv2.meanStdDev(each[y:-y, x:-x]) for each in (pixels, reference)
    )
    gain = (target_std.mean() + 1) / (std.mean() + 1)
    return cv2.transform(pixels, np.c_[gain * np.eye(3), target_mean - gain * mean])
