"""Synchronous inference with a teacher model, on one image."""

from clpd.common.arrays import Quads
from clpd.detection.config import PipelineConfig
from clpd.detection.detections import Detections
from clpd.detection.inference import read_quads
from clpd.detection.pipeline import run_pipeline
from clpd.imaging.pyramid import Pyramid
from clpd.models.model import Model
from clpd.scheduling.batching import run_task_sync
from clpd.text.alphabet import normalize_text
from clpd.text.recognition import Recognition


def run_teacher(teacher: Model, pyramid: Pyramid, config: PipelineConfig) -> Detections:
    """Run the detection pipeline with `config`."""
    return run_task_sync(teacher, run_pipeline(pyramid, config, teacher.manifest))


def read_plates(teacher: Model, pyramid: Pyramid, quads: Quads) -> list[Recognition]:
    """Run the reader once on each of the (n, 4, 2) `quads`, without refining them."""
    return run_task_sync(teacher, read_quads(pyramid, quads, teacher.manifest))


def get_text_confidence(recognition: Recognition, text: str) -> float:
    """Return the confidence that `recognition` gives to `text`, in any confusable spelling."""
    return sum(
        candidate.confidence
        for candidate in recognition.candidates
        if normalize_text(candidate.text) == normalize_text(text)
    )
