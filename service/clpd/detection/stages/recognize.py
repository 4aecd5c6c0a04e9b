"""Stage 5: each plate's text, its rows, and whether the image's border cuts it."""

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.detection.config import PipelineConfig
from clpd.detection.detections import Detections, create_object_column
from clpd.detection.inference import read_quads, run_on_patches
from clpd.detection.lines import find_lines
from clpd.geometry.quads import create_centred_rectangle, map_unit_points
from clpd.imaging.pyramid import Pyramid
from clpd.models.config import Rereading
from clpd.models.conventions import sigmoid
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import Task
from clpd.text.alphabet import Legibility
from clpd.text.recognition import PARTIAL_CONFIDENCE, Recognition

# A plate that spans this fraction of the image's width or height was cropped on purpose.
_CROP_FRACTIONS = np.array([0.75, 0.6])


def recognize(
    pyramid: Pyramid, detections: Detections, config: PipelineConfig, manifest: Manifest
) -> Task[Detections]:
    """Fill `lines`, `recognitions` and `truncated`, as far as `config` asks for them."""
    if not detections:
        return detections
    if config.lines:
        lines = yield from find_lines(pyramid, detections.corners, manifest)
        detections = detections.with_columns(lines=create_object_column(lines))
    if not (config.read or config.truncation):
        return detections
    corners, recognitions = detections.corners, detections.recognitions.copy()
    is_near, is_touching = _compare_with_border(pyramid, corners, manifest)
    needed = (is_near | config.read).nonzero()[0].tolist()
    if unread := [index for index in needed if recognitions[index] is None]:
        results = yield from read_quads(pyramid, corners[unread], manifest)
        recognitions[unread] = create_object_column(results)
    settings = manifest.rereading
    if config.reread and (
        again := [i for i in needed if needs_rereading(recognitions[i], settings)]
    ):
        results = yield from read_quads(pyramid, reframe_quads(corners[again], settings), manifest)
        for index, second in zip(again, results, strict=True):
            recognitions[index] = recognitions[index].average_with(second)
    if config.formats:
        for index in needed:
            recognitions[index] = recognitions[index].apply_formats(config.formats)
    # A border between two characters looks like the plate's end, so touching it suffices.
    truncated = is_touching
    for index in is_near.nonzero()[0].tolist():
        truncated[index] |= recognitions[index].legibility[Legibility.PARTIAL] > 0.5
    if config.read and "occlusion" in manifest.networks:
        yield from _mark_occluded_plates(pyramid, corners, recognitions, manifest)
    return detections.with_columns(recognitions=recognitions, truncated=truncated)


def _mark_occluded_plates(
    pyramid: Pyramid, quads: Quads, recognitions: Array, manifest: Manifest
) -> Task[None]:
    """Mark partly hidden plates in `recognitions`. The reader sees too little context for that."""
    indices = [i for i, each in enumerate(recognitions) if each.confidence > PARTIAL_CONFIDENCE]
    probabilities = yield from run_on_patches(
        pyramid, quads[indices], manifest, "occlusion", lambda outputs, _: sigmoid(outputs[:, 0])
    )
    for index, probability in zip(indices, probabilities, strict=True):
        if probability > manifest.networks["occlusion"].threshold:
            recognitions[index] = recognitions[index].mark_as_partial()


def needs_rereading(recognition: Recognition, settings: Rereading) -> bool:
    """Return whether a second pass may change the text. It must not promote a partial plate."""
    is_whole = recognition.legibility[Legibility.WHOLE] > 0.5
    return bool(
        is_whole and settings.min_confidence < recognition.confidence < settings.max_confidence
    )


def reframe_quads(quads: Quads, settings: Rereading) -> Quads:
    """Return the (n, 4, 2) framings of the second pass, which shift the text on the CTC grid."""
    framing = create_centred_rectangle(1, settings.height_scale) + np.array([settings.shift, 0])
    return map_unit_points(framing, quads)


def _compare_with_border(pyramid: Pyramid, quads: Quads, manifest: Manifest) -> tuple[Array, Array]:
    """Return whether each plate is near the border, and whether an uncropped plate touches it."""
    low, high, size_wh = quads.min(1), quads.max(1), (pyramid.width, pyramid.height)
    clearances = np.minimum(low, size_wh - high) / (high - low + 1e-6)
    is_crop = (high - low >= _CROP_FRACTIONS * size_wh).any(1)
    settings = manifest.truncation
    return (clearances < settings.near).any(1), (clearances < settings.touching).any(1) & ~is_crop
