"""The time of each part of detection."""

from collections import defaultdict

from clpd import Detector
from clpd.detection.loading import Source
from clpd.detection.options import Options
from clpd.detection.pipeline import detect_as
from clpd.scheduling.tasks import InferenceRequest, Task, measure_task
from clpd.schemas.plates import build_plate_response


def measure_stages(detector: Detector, images: list[bytes]) -> dict[str, float]:
    """Return the mean milliseconds per image, with reading: decoding, each network, and other."""

    def measure_image(source: Source) -> Task[dict[str, float]]:
        seconds, response = defaultdict[str, float](float), None
        task = measure_task(
            detect_as(build_plate_response, source, Options(read=True), detector.model.manifest)
        )
        try:
            while True:
                response = yield (request := task.send(response))
                if isinstance(request, InferenceRequest):
                    seconds[request.network] += request.seconds
        except StopIteration as finished:
            detection, total = finished.value
        seconds["decode"] = detection.decode_seconds
        return seconds | {"other": total - sum(seconds.values())}

    results = [outcome.result or {} for outcome in detector.run_each(images, measure_image)]
    stages = "decode", *detector.model.networks, "other"
    return {s: 1000 * sum(each.get(s, 0) for each in results) / len(images) for s in stages}
