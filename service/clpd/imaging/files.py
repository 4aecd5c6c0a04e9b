"""Listing and reading image files."""

import os
from pathlib import Path

from clpd.errors import ImageError

SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".avif"),
    *(".heic", ".heif", ".tif", ".tiff", ".bmp", ".gif"),
}


def list_files(directory: Path) -> list[Path]:
    """Return the sorted files under `directory`, recursively and following symbolic links.

    Hidden files and directories, such as the `._name.jpg` of macOS, are omitted.
    """
    files, visited = [], set[Path]()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        if (real_path := Path(parent).resolve()) in visited:  # a cycle, or a second link to it
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def list_images(directory: Path) -> list[Path]:
    """Return those of `list_files(directory)` that have an image suffix."""
    return [path for path in list_files(directory) if path.suffix.lower() in SUFFIXES]


def read_bytes(path: Path) -> bytes:
    """Return the content of an image file, or raise `ImageError`."""
    try:
        return path.read_bytes()
    except IsADirectoryError:
        raise ImageError(f"{path} is a directory, not an image file.") from None
    except OSError as error:
        raise ImageError(f"Cannot read {path}: {error.strerror}.") from error
