"""The per-file work of `clpd detect`, with a local model or through a service."""

import os
import time
from base64 import b64decode
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from clpd.common.locations import Location
from clpd.common.storage import IfExists, save_numbered
from clpd.detection.options import Options
from clpd.errors import ImageError, SaveError, ServiceError
from clpd.imaging.crops import encode_image
from clpd.imaging.decode import EncodedImage
from clpd.imaging.drawing import AMBER, draw_outline
from clpd.imaging.inputs import create_outcome
from clpd.imaging.metadata import read_capture_metadata
from clpd.imaging.pages import count_pages
from clpd.jobs.executors import Executor, map_in_order
from clpd.jobs.inputs import InputFile, Row, create_error_row, read_image_file
from clpd.models.manifest import Manifest
from clpd.models.model import Model
from clpd.models.settings import CLIENT_KEY_VARIABLE
from clpd.scheduling.tasks import Task
from clpd.schemas.responses import DetectResponse
from clpd.server.responses import build_detect_response

_CONCURRENT_REQUESTS = 8


@dataclass(frozen=True)
class DetectJob:
    """Detects the plates in one image.

    Attributes:
        if_exists: With "verify", a resumed job does not save the same drawing or crop twice.
        include_metadata: Whether rows have the GPS position and the capture time.
    """

    cost_per_image: ClassVar[int] = 1
    options: Options
    drawing_directory: Location | None = None
    crop_directory: Location | None = None
    if_exists: IfExists = "fail"
    include_metadata: bool = False

    def process(self, manifest: Manifest, file: InputFile) -> Task[Row]:
        content = read_image_file(file.path)
        response = yield from build_detect_response(
            content, self.options, manifest, time.perf_counter()
        )
        return self.create_row(file, content, response)

    def extend_executor(self, execute: Executor, model: Model, core_count: int) -> Executor:
        return execute

    def create_row(self, file: InputFile, content: bytes, response: DetectResponse) -> Row:
        """Save the drawing and the crops of the image `content`, and return its row."""
        row = {"path": str(file.path), **response.to_dict()}
        try:
            image = EncodedImage(content)
            header = image.open_header()
            if (page_count := count_pages(header)) > 1:
                row["page_count"] = page_count
            if self.include_metadata:
                row["metadata"] = read_capture_metadata(header)
            if self.drawing_directory and file.output_name:
                drawing = _draw_plates(image, response)
                save_numbered(self.drawing_directory / file.output_name, drawing, self.if_exists)
            if self.crop_directory and file.output_name:
                self._save_crops(self.crop_directory / file.output_name, response)
        except (SaveError, ImageError) as error:
            return row | create_error_row(file.path, error)
        return row

    def _save_crops(self, image_path: Location, response: DetectResponse) -> None:
        for number, plate in enumerate(response.plates, 1):
            if plate.crop:
                suffix = ".png" if plate.crop.media_type == "image/png" else ".jpg"
                path = image_path.with_name(f"{image_path.stem}-plate{number}{suffix}")
                save_numbered(path, b64decode(plate.crop.base64), self.if_exists)


def _draw_plates(image: EncodedImage, response: DetectResponse) -> bytes:
    pixels = image.decode()
    for plate in response.plates:
        caption = (
            f"{plate.text} {plate.text_confidence:.2f}" if plate.text else f"{plate.confidence:.2f}"
        )
        draw_outline(pixels, np.array(plate.corners), caption)
        for line in plate.lines or ():
            draw_outline(pixels, np.array(line.corners), colour=AMBER)
    return encode_image(pixels, "jpeg")


@contextmanager
def open_service_executor(url: str, job: DetectJob) -> Generator[Executor]:
    """Send the images to the service at `url`. An error that would fail them all ends the job."""
    from clpd.client import Client

    options = job.options.model_dump(exclude_defaults=True)

    def request_row(file: InputFile) -> Row:
        content = read_image_file(file.path)
        outcome = create_outcome(0, None, lambda: client.detect(content, **options))
        if outcome.result:
            return job.create_row(file, content, outcome.result)
        return create_error_row(file.path, outcome.error)

    with (
        Client(url, os.environ.get(CLIENT_KEY_VARIABLE)) as client,
        ThreadPoolExecutor(_CONCURRENT_REQUESTS) as threads,
    ):

        def submit(file: InputFile) -> Future[Row]:
            return threads.submit(request_row, file)

        yield partial(map_in_order, submit, _CONCURRENT_REQUESTS + 1, fatal_errors=(ServiceError,))
