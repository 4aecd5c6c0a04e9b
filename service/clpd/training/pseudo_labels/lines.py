"""Model-labelled text lines for real plates, from the teacher's line map."""

from dataclasses import replace

import numpy as np

from clpd.detection.lines import find_lines
from clpd.geometry.quads import compute_side_lengths
from clpd.imaging.pyramid import Pyramid
from clpd.models.model import Model
from clpd.scheduling.batching import run_task_sync
from clpd.training.data.samples import Sample
from clpd.training.pseudo_labels.teacher import read_plates

_MIN_PLATE_WIDTH = 45


def pseudo_label_lines(teacher: Model, pyramid: Pyramid, sample: Sample) -> Sample:
    """Return `sample` with `lines` for each transcribed plate that has as many lines as rows."""
    is_wide = compute_side_lengths(sample.corners)[:, 0] >= _MIN_PLATE_WIDTH
    indices = [index for index in sample.transcripts if is_wide[index]]
    quads = sample.corners[indices]
    results = zip(
        indices,
        run_task_sync(teacher, find_lines(pyramid, quads, teacher.manifest)),
        read_plates(teacher, pyramid, quads),
        strict=True,
    )
    lines = {
        index: np.array([line.corners for line in found])
        for index, found, recognition in results
        if recognition.text and len(found) == len(recognition.rows) <= 2
    }
    return replace(sample, lines=lines)
