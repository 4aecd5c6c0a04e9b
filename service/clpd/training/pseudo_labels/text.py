"""Model-labelled text for real plates, from RapidOCR's recogniser."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from clpd.common.arrays import Quads
from clpd.detection.lines import find_lines
from clpd.geometry.quads import box_to_corners, compute_homography, compute_side_lengths
from clpd.imaging.pyramid import Pyramid
from clpd.models.model import Model
from clpd.scheduling.batching import run_task_sync
from clpd.text.alphabet import ROW_BREAK, extract_characters, normalize_text
from clpd.training.data.samples import MAX_TWO_ROW_ASPECT_RATIO, Sample, Transcript
from clpd.training.pseudo_labels.ocr import load_ocr
from clpd.training.pseudo_labels.teacher import get_text_confidence, read_plates

_MIN_PLATE_WIDTH = 44
_HEIGHT = 48  # of the recogniser's input
# Each row is read in two framings: (horizontal stretch, border above and below in pixels).
_FRAMINGS = (1.0, 5.5), (1.3, 3.5)
_SIDE_BORDER, _PADDING = 10, 12
_MIN_OCR_SCORE = 0.93
# If the framings disagree, or score lower, the teacher's reader must confirm the text.
_MIN_CONFIDENCE_IF_DIFFERENT, _MIN_CONFIDENCE_IF_LOW_SCORE = 0.6, 0.05
# From this confidence the teacher's own reading is taken, which is much faster.
_MIN_TEACHER_CONFIDENCE = 0.97
_MIN_CHARACTER_COUNT = 4
# The recogniser skips blurred characters, which makes the mean character width implausible.
_MAX_CHARACTER_WIDTH = 1.25  # in row heights


@cache
def _load_recogniser() -> Any:
    # It would otherwise pad every row to 320 px.
    return load_ocr(**{"Global.use_det": False, "Rec.rec_img_shape": [3, _HEIGHT, 2 * _HEIGHT]})


def pseudo_label_text(teacher: Model, pyramid: Pyramid, sample: Sample) -> Sample:
    """Return `sample` with a transcript for each unlabelled plate that RapidOCR reads reliably.

    Some sets label a two-row plate in its one-row order. Such a label takes RapidOCR's order if
    the characters are the same, and is dropped otherwise.
    """
    transcripts = dict(sample.transcripts)
    for index, (width, height) in enumerate(compute_side_lengths(sample.corners)):
        label = transcripts.get(index)
        is_usable = sample.has_corners[index] and width >= _MIN_PLATE_WIDTH
        if not is_usable or (label and width > MAX_TWO_ROW_ASPECT_RATIO * height):
            continue
        [lines] = run_task_sync(
            teacher, find_lines(pyramid, sample.corners[[index]], teacher.manifest)
        )
        if label and len(lines) < 2:
            continue
        text = _find_agreed_text(
            teacher, pyramid, sample.corners[index], [line.corners for line in lines]
        )
        if text and (
            not label or sorted(normalize_text(label.text)) == sorted(normalize_text(text))
        ):
            transcripts[index] = Transcript(text, model_labelled=True)
        elif label:
            del transcripts[index]
    return replace(sample, transcripts=transcripts)


def _find_agreed_text(teacher: Model, pyramid: Pyramid, plate: Quads, lines: list[Quads]) -> str:
    [recognition] = read_plates(teacher, pyramid, plate[None])
    own = ROW_BREAK.join(map("".join, recognition.rows))
    if recognition.confidence >= _MIN_TEACHER_CONFIDENCE and own.isascii():
        return own if len(normalize_text(own)) >= _MIN_CHARACTER_COUNT else ""
    passes = [[_read_row(pyramid, line, *framing) for line in lines] for framing in _FRAMINGS]
    texts = [ROW_BREAK.join(row for row, _ in rows) for rows in passes]
    passes_agree = len(set(map(normalize_text, texts))) == 1
    has_high_scores = all(score >= _MIN_OCR_SCORE for rows in passes for _, score in rows)
    min_confidence = 0 if has_high_scores else _MIN_CONFIDENCE_IF_LOW_SCORE
    if not passes_agree:
        min_confidence = _MIN_CONFIDENCE_IF_DIFFERENT
    for text in filter(str.isascii, texts):
        is_long_enough = len(normalize_text(text)) >= _MIN_CHARACTER_COUNT
        is_confirmed = get_text_confidence(recognition, text) >= min_confidence
        if all(text.split(ROW_BREAK)) and is_long_enough and is_confirmed:
            return text
    return ""


def _read_row(pyramid: Pyramid, corners: Quads, stretch: float, border: float) -> tuple[str, float]:
    row_width, row_height = compute_side_lengths(corners).clip(1)
    aspect = min(row_width / row_height, 12)
    width = max(int((_HEIGHT - 2 * border) * aspect * stretch), _HEIGHT)
    inner = box_to_corners((_SIDE_BORDER, border, _SIDE_BORDER + width, _HEIGHT - border))
    pixels = pyramid.warp(compute_homography(inner, corners), (width + 2 * _SIDE_BORDER, _HEIGHT))
    result = _load_recogniser()(np.pad(pixels, [(0, 0), (_PADDING, _PADDING), (0, 0)], "edge"))
    text = extract_characters(result.txts[0])
    return (text, result.scores[0]) if len(text) * _MAX_CHARACTER_WIDTH >= aspect else ("", 0)
