"""The pipeline's stages in order, and their configuration for detection in a still image."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from clpd.detection.config import CropConfig, PipelineConfig
from clpd.detection.detections import Detections
from clpd.detection.loading import Source, load_image
from clpd.detection.options import Options, SearchOptions
from clpd.detection.results import Plate
from clpd.detection.stages.crop import crop
from clpd.detection.stages.propose import propose
from clpd.detection.stages.recognize import recognize
from clpd.detection.stages.refine import refine, screen_candidates
from clpd.detection.stages.score import score
from clpd.detection.stages.suppress import suppress
from clpd.imaging.decode import DEFAULT_MAX_PIXELS
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import Task


def run_pipeline(pyramid: Pyramid, config: PipelineConfig, manifest: Manifest) -> Task[Detections]:
    """Run every stage on one image. Detection, redaction, video and training all call this."""
    detections = yield from propose(pyramid, config, manifest)
    if config.screen and "screener" in manifest.networks:
        detections = yield from screen_candidates(pyramid, detections, manifest)
    detections = yield from refine(pyramid, detections, manifest)
    detections = yield from score(pyramid, detections, manifest)
    detections = yield from suppress(pyramid, detections, config, manifest)
    detections = yield from recognize(pyramid, detections, config, manifest)
    return (yield from crop(pyramid, detections, config, manifest))


def configure_search(options: SearchOptions) -> PipelineConfig:
    """Return the configuration that decides which plates a still image has."""
    return PipelineConfig(
        searches=[options],
        whole_image_fallback=not options.rotate,
        cascade=True,
        screen=True,
        selection=options,
    )


def configure_detection(
    options: Options, convert: Callable[[Plate], Any] | None = None
) -> PipelineConfig:
    """Return the configuration that `options` stand for. `convert` is as in `CropConfig`."""
    crop_height = None if options.crop == "none" else options.crop_height
    return replace(
        configure_search(options),
        max_plates=options.max_plates,
        truncation=True,
        read=options.read,
        reread=options.read,  # a still image has no further frames to resolve an uncertain text
        formats=options.formats,
        lines=options.lines or options.read,
        crop=CropConfig(crop_height, options.crop_margin, convert),
    )


class ImageResult[Result](NamedTuple):
    """An image's upright size in pixels, its plates, and the time that decoding took."""

    width: int
    height: int
    plates: list[Result]
    decode_seconds: float


def detect_as[Result](
    convert: Callable[[Plate], Result],
    source: Source,
    options: Options,
    manifest: Manifest,
    max_pixels: int = DEFAULT_MAX_PIXELS,
) -> Task[ImageResult[Result]]:
    """Decode `source` and detect its plates, applying `convert` to each as it is cropped."""
    pyramid, _, decode_seconds = yield from load_image(source, options, manifest, max_pixels)
    detections = yield from run_pipeline(pyramid, configure_detection(options, convert), manifest)
    return ImageResult(pyramid.width, pyramid.height, detections.plates.tolist(), decode_seconds)


def detect(source: Source, options: Options, manifest: Manifest) -> Task[list[Plate]]:
    """Decode `source` and return its plates, by descending confidence."""
    return (yield from detect_as(lambda plate: plate, source, options, manifest)).plates
