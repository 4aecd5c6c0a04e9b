import json

import pytest

from clpd.datasets.discovery import read_datasets
from clpd.errors import OptionError
from clpd.training.data.samples import is_held_out
from clpd.training.data.splits import split_datasets


@pytest.fixture
def datasets(tmp_path, monkeypatch, jpeg):
    monkeypatch.chdir(tmp_path)
    for name in "data/gate", "data/yard", "data/roof", "other/gate":
        (directory := tmp_path / name).mkdir(parents=True)
        lines = [json.dumps({"file": f"{index}.jpg", "plates": []}) for index in range(10)]
        (directory / "labels.jsonl").write_text("\n".join(lines))
        for index in range(10):
            (directory / f"{index}.jpg").write_bytes(jpeg)
    (tmp_path / "link").symlink_to(tmp_path / "data/yard")
    return read_datasets([tmp_path / "data"])


def list_sets(images):
    return sorted({"/".join(image.path.absolute().parts[-3:-1]) for image in images})


def test_default_split_hashes_file_names(datasets):
    training, validation = split_datasets(datasets)
    assert len(training) + len(validation) == 30
    assert validation
    assert all(map(is_held_out, validation))
    assert not any(map(is_held_out, training))


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["yard"], ["data/yard"]),
        (["yard, roof"], ["data/roof", "data/yard"]),
        (["data/yard", "yard"], ["data/yard"]),
        (["link"], ["data/yard"]),
        (["other"], ["other/gate"]),
        (["other/gate", "roof"], ["data/roof", "other/gate"]),
    ],
)
def test_validation_sets_are_excluded_whole_and_the_rest_trains(datasets, entries, expected):
    training, validation = split_datasets(datasets, entries)
    expected_training = sorted({"data/gate", "data/roof", "data/yard"} - set(expected))
    assert (list_sets(validation), len(validation)) == (expected, 10 * len(expected))
    assert (list_sets(training), len(training)) == (expected_training, 10 * len(expected_training))


def test_random_split_combines_with_whole_sets(datasets):
    training, validation = split_datasets(datasets, ["yard", ":random"])
    assert list_sets(training) == ["data/gate", "data/roof"]
    assert not any(map(is_held_out, training))
    assert all(is_held_out(image) or image.path.parent.name == "yard" for image in validation)


@pytest.mark.parametrize("entry", ["yards", "yard,nowhere/else", ""])
def test_unknown_validation_entry_lists_the_sets(datasets, entry):
    with pytest.raises(OptionError, match="The sets are: gate, roof, yard"):
        split_datasets(datasets, [entry])
