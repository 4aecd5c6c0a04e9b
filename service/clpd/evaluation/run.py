"""Running a model over labelled images."""

from collections.abc import Sequence
from functools import partial

from tqdm import tqdm

from clpd.datasets.labels import LabelledImage
from clpd.detection.options import Options
from clpd.detection.pipeline import detect
from clpd.detector import Detector
from clpd.errors import ImageError
from clpd.evaluation.metrics import RANKING_CONFIDENCE, Predictions


def predict(
    detector: Detector,
    images: Sequence[LabelledImage],
    options: Options | None = None,
    description: str = "evaluating",
) -> Predictions:
    """Detect the plates in `images`, and read them if any label has a text.

    `options.min_confidence` sets only the threshold of the metrics: detections down to
    RANKING_CONFIDENCE are always kept. `description` labels the progress bar.

    Raises:
        ImageError: An image cannot be read.
    """
    options, manifest = options or Options(), detector.model.manifest
    threshold = manifest.thresholds.get_min_confidence(options.min_confidence)
    overrides = {
        "min_confidence": min(RANKING_CONFIDENCE, threshold),
        "crop": "none",
        "read": any(plate.text for image in images for plate in image.plates),
    }
    create_task = partial(detect, options=options.model_copy(update=overrides), manifest=manifest)
    outcomes, results = detector.run_each([image.path for image in images], create_task), []
    for outcome in tqdm(outcomes, description, len(images), leave=False, disable=None):
        if outcome.result is None:
            raise ImageError(f"{outcome.name}: {outcome.error}")
        results.append(outcome.result)
    return Predictions(images, results, threshold)
