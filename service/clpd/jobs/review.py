"""HTML pages of thumbnails, on which a person checks the redacted files before publishing them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from html import escape
from itertools import batched
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from clpd.common.arrays import Pixels
from clpd.common.locations import Location, open_local_copy, parse_location
from clpd.common.storage import save_file
from clpd.errors import OptionError, escape_unprintable
from clpd.imaging.crops import encode_image
from clpd.imaging.decode import EncodedImage
from clpd.imaging.drawing import draw_outline
from clpd.jobs.disk_map import DiskMap
from clpd.jobs.inputs import InputFile, Row, read_image_file
from clpd.scheduling.cores import count_usable_cores
from clpd.video.decoding import open_video_file

FILES_PER_PAGE = 100
_THUMBNAIL_SIZE = 640
# A file that begins like this is an earlier review, and may be replaced.
_SIGNATURE = '<!doctype html><html lang="en"><meta charset="utf-8"><title>Redacted '
_HEAD = f"""{_SIGNATURE}files</title>
<style>body {{ font: 16px system-ui }} main {{ display: grid; gap: 1rem;
grid-template-columns: repeat(auto-fill, minmax(min(30rem, 100%), 1fr)) }} figure {{ margin: 0 }}
img {{ max-width: 100% }} figcaption {{ overflow-wrap: anywhere }} .failed {{ color: #b3261e }}
</style><h1>Redacted files</h1><p>Look for plates that are still visible. Failed files, which were
not copied, come first. Then come files with nothing painted, and then the others by their lowest
confidence. A thumbnail links to its file.</p>"""


class Review:
    """Collects rows, and writes the first page to `path` and all else to `asset_directory`.

    Thumbnails are made from the outputs, so the review shows nothing that they do not.
    """

    def __init__(self, path: Path) -> None:
        if path.exists():
            with path.open("rb") as file:
                if file.read(len(_SIGNATURE)) != _SIGNATURE.encode():
                    raise OptionError(f"{path} exists. Choose another name for --review.")
        self._path, self._entries = path, DiskMap[tuple[InputFile, Row]]()
        self.asset_directory = path.with_name(f"{path.stem}-files")

    def add_row(self, file: InputFile, row: Row) -> None:
        confidences = [region["confidence"] for region in row.get("painted", ())]
        rank = 0 if "error" in row else 2 + min(confidences, default=-1)
        self._entries.add(f"{rank:.3f} {row['path']}", (file, row))

    def write_pages(self) -> None:
        page_count = -(-len(self._entries) // FILES_PER_PAGE)
        pages = batched(self._entries.iter_values(sort_by_key=True), FILES_PER_PAGE, strict=False)
        with ThreadPoolExecutor(count_usable_cores()) as threads:
            for number, entries in enumerate(pages, 1):
                page = self._get_page_path(number)
                figures = threads.map(self._render_entry, entries, [page] * len(entries))
                navigation = self._render_navigation(number, page_count)
                parts = _HEAD, navigation, "<main>", *figures, "</main>", navigation, "</html>\n"
                save_file(page, "\n".join(parts).encode(), "replace")

    def _get_page_path(self, number: int) -> Path:
        return self._path if number == 1 else self.asset_directory / f"page-{number}.html"

    def _render_navigation(self, number: int, page_count: int) -> str:
        page = self._get_page_path(number)
        links = [
            f'<a href="{_create_link(self._get_page_path(target), page)}">{label}</a>'
            for label, target in (("Previous", number - 1), ("Next", number + 1))
            if 1 <= target <= page_count
        ]
        return f"<nav><p>Page {number} of {page_count} {' '.join(links)}</p></nav>"

    def _render_entry(self, entry: tuple[InputFile, Row], page: Path) -> str:
        file, row = entry
        if "error" in row:
            text = _escape_text(f"{row['path']}: {row['error']['detail']}")
            return f'<p class="failed">{text}</p>'
        output, figures = parse_location(row["output"]), []
        views = _iter_track_views if file.kind == "video" else _iter_image_views
        for index, (pixels, outlines, caption) in enumerate(views(output, row["painted"])):
            name = hashlib.sha256(os.fsencode(f"{output} {index}")).hexdigest()[:24]
            thumbnail = self.asset_directory / f"{name}.jpg"
            save_file(thumbnail, _create_thumbnail(pixels, outlines), "replace")
            target = output if isinstance(output, Path) else thumbnail  # no browser opens s3://
            figures.append(
                f'<figure><a href="{_create_link(target, page)}">'
                f'<img src="{_create_link(thumbnail, page)}" alt="" loading="lazy"></a>'
                f"<figcaption>{_escape_text(f'{output}: {caption}')}</figcaption></figure>"
            )
        return "\n".join(figures)


# An image, the regions to outline in it, and its caption.
type _View = tuple[Pixels, list[Row], str]


def _iter_image_views(output: Location, regions: list[Row]) -> Iterator[_View]:
    first_page = [region for region in regions if region.get("page", 1) == 1]
    yield EncodedImage(read_image_file(output)).decode(), first_page, f"{len(regions)} painted"


def _iter_track_views(output: Location, tracks: list[Row]) -> Iterator[_View]:
    """Yield the best frame of each track, or the first frame of a video without tracks."""
    waiting = sorted(enumerate(tracks, 1), key=lambda item: -item[1]["frame"])
    with open_local_copy(output) as path, open_video_file(path, count_usable_cores()) as decoder:
        for index, frame in enumerate(decoder):
            if not tracks:
                yield frame.to_bgr(), [], "no tracks"
            while waiting and waiting[-1][1]["frame"] == index:
                number, track = waiting.pop()
                frames = f"frames {track['first_frame']} to {track['last_frame']}"
                yield frame.to_bgr(), [track], f"track {number}, {frames}"
            if not waiting:
                return


def _create_thumbnail(pixels: Pixels, regions: Iterable[Row]) -> bytes:
    scale = min(_THUMBNAIL_SIZE / max(pixels.shape[:2]), 1)
    size_wh = [max(round(side * scale), 1) for side in pixels.shape[1::-1]]
    thumbnail = cv2.resize(pixels, size_wh, interpolation=cv2.INTER_AREA)
    for region in regions:
        draw_outline(thumbnail, scale * np.array(region["corners"]), f"{region['confidence']:.2f}")
    return encode_image(thumbnail, "jpeg")


def _create_link(target: Path, page: Path) -> str:
    return "./" + quote(os.fsencode(Path(os.path.relpath(target, page.parent)).as_posix()))


def _escape_text(text: str) -> str:
    return escape(escape_unprintable(text))
