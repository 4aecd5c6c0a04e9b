import io
import os
from pathlib import Path

import pytest

from clpd.errors import OptionError
from clpd.jobs.inputs import InputLister, assign_output_names
from clpd.jobs.redact import predict_output_name


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a/DCIM/car.jpg", "b/DCIM/car.jpg":
        Path(name).parent.mkdir(parents=True)
        Path(name).touch()


def list_inputs(*paths, files_from=None, kinds=("image", "video"), on_skip=print):
    return InputLister(kinds, [], on_skip).list_inputs(list(map(Path, paths)), files_from)


def get_relative_paths(inputs):
    return [file.relative_path.as_posix() for file in inputs.iter_values()]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["a"], ["DCIM/car.jpg"]),
        (["a/DCIM/car.jpg"], ["car.jpg"]),
        (["a/DCIM/car.jpg", "./a/../a/DCIM/car.jpg"], ["car.jpg"]),
        (["a/DCIM", "b"], ["DCIM/car.jpg", "b/DCIM/car.jpg"]),
        (["a/DCIM", "b/DCIM"], ["a/DCIM/car.jpg", "b/DCIM/car.jpg"]),
        (["a/DCIM/car.jpg", "b/DCIM/car.jpg"], ["a/DCIM/car.jpg", "b/DCIM/car.jpg"]),
    ],
)
def test_relative_paths_are_distinct(paths, expected):
    assert get_relative_paths(list_inputs(*paths)) == expected


def test_path_list_from_stdin_stays_inside_the_output_directory(monkeypatch, tmp_path):
    text = f"\ufeffa/DCIM/car.jpg\r\n\r\n../{tmp_path.name}/b\r\na/DCIM/car.jpg"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    expected = ["a/DCIM/car.jpg", f"{tmp_path.as_posix()[1:]}/b/DCIM/car.jpg"]
    assert get_relative_paths(list_inputs(files_from="-")) == expected


def test_utf_16_path_list_is_refused():
    Path("list.txt").write_text("a/DCIM/car.jpg\n", "utf-16")
    with pytest.raises(OptionError, match="line 1"):
        list_inputs(files_from="list.txt")


def test_every_entry_is_listed_or_reported():
    contents = {"clip.mp4": b"", "notes.txt": b"G" * 600, "raw.dng": b"II*\0", ".car.jpg": b""}
    for name, content in contents.items():
        Path("a", name).write_bytes(content)
    os.mkfifo("a/pipe")
    Path("a/cycle").symlink_to(".")
    skipped = []
    inputs = list_inputs("a", kinds=["image"], on_skip=lambda path, _: skipped.append(path.name))
    assert get_relative_paths(inputs) == ["DCIM/car.jpg"]
    assert skipped == sorted([*contents, "pipe"])


def test_empty_directory_is_an_error_row():
    Path("empty").mkdir()
    [file] = list_inputs("empty").iter_values()
    assert "no image or video" in file.row["error"]["detail"]


def test_output_names_are_unique_and_prefer_unchanged_names():
    for name in "car.heic", "car-2.jpg", "CAR.avif":
        Path("a/DCIM", name).touch()
    assign_output_names(inputs := list_inputs("a/DCIM"), predict_output_name)
    assert {file.path.name: str(file.output_name) for file in inputs.iter_values()} == {
        "car.jpg": "car.jpg",
        "car-2.jpg": "car-2.jpg",
        "CAR.avif": "CAR-3.jpg",
        "car.heic": "car-4.jpg",
    }
