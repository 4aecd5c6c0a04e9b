"""The per-file work of `clpd redact` for images."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import ClassVar

from clpd.common.locations import Location
from clpd.common.storage import save_file
from clpd.detection.options import RedactOptions
from clpd.errors import OptionError, SaveError
from clpd.jobs.disk_map import DiskMap
from clpd.jobs.inputs import InputFile, Row, read_image_file
from clpd.jobs.journal import ENTRY_FIELD, add_status, describe_output
from clpd.models.manifest import Manifest
from clpd.redaction.images import redact_pages
from clpd.scheduling.tasks import Task

_SUFFIXES_BY_FORMAT = {
    "jpeg": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "png": (".png",),
    "tiff": (".tif", ".tiff"),
}
_LOSSLESS_SUFFIXES = ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"


@dataclass(frozen=True)
class ImageRedactJob:
    """Writes the redacted copy of one image, with all of its pages."""

    cost_per_image: ClassVar[int] = 10
    options: RedactOptions
    output_directory: Location
    keep_metadata: bool = False

    def process(self, manifest: Manifest, file: InputFile) -> Task[Row]:
        file = add_status(file)
        content = read_image_file(file.path)
        encoded, pages = yield from redact_pages(
            content, self.options, manifest, self.keep_metadata
        )
        name = select_output_name(file, _SUFFIXES_BY_FORMAT[encoded.image_format])
        output = self.output_directory / name
        try:
            # A kill may have come between writing the output and recording it.
            save_file(output, encoded.content, "verify")
        except FileExistsError:
            message = f"{output} exists, from another file or other options. It is kept."
            raise SaveError(message) from None
        painted = [
            {"corners": corners.round(1).tolist(), "confidence": round(confidence, 3)}
            | ({"page": number} if len(pages) > 1 else {})
            for number, regions in enumerate(pages, 1)
            for corners, confidence in regions
        ]
        entry = describe_output(file, name, len(encoded.content))
        return {
            "path": str(file.path),
            "output": str(output),
            "painted": painted,
            ENTRY_FIELD: entry,
        }


def select_output_name(file: InputFile, suffixes: tuple[str, ...]) -> PurePath:
    """Return the reserved name if it has one of the `suffixes` that suit the output's format.

    Otherwise the name derives from the input's whole name, which is unique in its directory.
    """
    assert file.output_name
    for name in file.output_name, file.relative_path:
        if name.suffix.lower() in suffixes:
            return name
    return PurePath(f"{file.relative_path}{suffixes[0]}")


def predict_output_name(file: InputFile) -> PurePath:
    """Return the output's relative path, assuming that the input's suffix states its format."""
    path, suffix = file.relative_path, file.relative_path.suffix.lower()
    if file.kind == "video":
        return path if suffix in (".mp4", ".m4v", ".mov", ".mkv") else path.with_suffix(".mp4")
    if suffix in (*_SUFFIXES_BY_FORMAT["jpeg"], ".png"):
        return path
    return path.with_suffix(".png" if suffix in _LOSSLESS_SUFFIXES else ".jpg")


def check_output_directory(inputs: DiskMap[InputFile], output_directory: Location) -> None:
    """Raise OptionError if a copy would share its directory with an original."""
    resolve_directory, input_directories = lru_cache(lambda path: path.resolve()), DiskMap[bool]()
    for file in inputs.iter_values():
        input_directories.add(str(resolve_directory(file.path.parent)), True)
    for file in inputs.iter_values():
        target = resolve_directory(output_directory / file.relative_path.parent)
        if not file.row and input_directories.get(str(target)):
            raise OptionError(
                f"In {output_directory} the copies would be mixed with the originals. "
                "Choose another --out."
            )
