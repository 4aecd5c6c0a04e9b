import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from clpd import Detector
from clpd.cli.main import main
from clpd.datasets.jsonl import read_jsonl
from clpd.imaging.crops import encode_image
from clpd.models.manifest import read_manifest, resolve_model_directory
from clpd.models.model import load_model
from clpd.training.data.cache import prepare_samples
from clpd.training.data.samples import Sample, is_held_out
from clpd.training.export.networks import load_stored_network
from tests.support import assert_corners_match, get_corners, write_labelled_directory

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("clpd.training.run._QUANTIZATION_BATCH_SIZE", 16)
    monkeypatch.setattr("clpd.training.run.count_usable_cores", lambda: 1)
    return write_labelled_directory(tmp_path / "gate", 8)


def train(flags, directory="gate"):
    """Networks have no steps unless `flags` gives them some."""
    defaults = "--finder-steps 0 --refiner-steps 0 --batch-size 2"
    return main(["train", directory, *defaults.split(), *flags.split()])


def test_fine_tuned_model_is_compared_on_validation_set_and_served(
    tmp_path, capsys, make_app, street, jpeg
):
    write_labelled_directory(tmp_path / "yard", 4)
    start = read_manifest(resolve_model_directory("clpd-nano").copy(tmp_path / "start"))
    start.suppression.max_overlap, start.notes = 0.35, {"owner": "gate"}
    start.write(tmp_path / "start")
    steps = "--finder-steps 3 --refiner-steps 3 --line-steps 2"
    assert train(f"--start start --name mine --validation yard {steps}") == 0

    output = capsys.readouterr()
    report = json.loads(output.out)
    assert report["held_out"]["recall"] == report["start"]["recall"] == 100
    assert (report["worse"], report["metrics"]["recall"]["interval"]) == ([], [0, 0])
    assert "validation: yard: 4 images, 3 plates" in output.err
    assert {"finder.csv", "finder.png", "refiner.csv"} < {
        p.name for p in Path("runs/mine").iterdir()
    }
    model = load_model("model_store/mine")
    for inherited in "calibration", "suppression", "notes":  # 4 images are too few to calibrate
        assert getattr(model.manifest, inherited) == getattr(start, inherited)
    assert start.networks.keys() - model.networks.keys() == {"screener"}
    assert model.manifest.data == start.data | {"gate": 8}
    expected_weights = dict(load_stored_network(model, "finder").state_dict())
    Path("model_store/mine/finder.pt").unlink()  # format 3 weights do not need TorchScript
    torch.testing.assert_close(model.read_weights("finder"), expected_weights)
    response = make_app(model).post("/detect?lines=true", content=jpeg)
    assert response.json()["model"] == "mine 1"
    assert_corners_match(get_corners(response), street.corners)


def test_screener_is_trained_on_request(street):
    assert train("--start clpd-nano --screener-steps 2") == 0
    before, after = map(load_model, ("clpd-nano", "model_store/custom"))
    changed = {
        n for n, old in before.manifest.networks.items() if old != after.manifest.networks[n]
    }
    assert changed == {"screener"}


def test_format_1_model_can_be_fine_tuned(release_0_2, street):
    assert train(f"--start {release_0_2}/model_store/clpd-nano --refiner-steps 2") == 0
    assert_corners_match(Detector("model_store/custom").detect(street.pixels), street.corners)


def test_distillation_requires_the_same_alphabet(data, capsys):
    flags = "--start clpd-nano --imitate clpd-nano --reader-steps 2 --showings 2"
    labels = (data / "labels.jsonl").read_text()
    (data / "labels.jsonl").write_text(labels.replace('"quad"', '"text": "ԱԲ12", "quad"'))
    assert train(flags) == 2
    assert "different patch size or alphabet" in capsys.readouterr().err
    (data / "labels.jsonl").write_text(labels.replace('"quad"', '"text": "AB12", "quad"'))
    assert train(flags) == 0
    assert "distillation" in Path("runs/custom/reader.csv").read_text()
    record = read_manifest(Path("model_store/custom")).training[-1]
    assert record["imitate"] == read_manifest(resolve_model_directory("clpd-nano")).label


def test_staged_run_resumes_only_with_same_settings_and_never_overwrites(data, capsys):
    flags = "--finder-steps 2 --refiner-steps 2"
    assert train(f"{flags} --only finder") == 0
    assert train(f"{flags} --seed 1") == 2
    assert "other settings" in capsys.readouterr().err
    labels = (data / "labels.jsonl").read_text()
    changed_labels = labels.replace('"plates": []', '"plates": [{"box": [1, 1, 9, 9]}]')
    (data / "labels.jsonl").write_text(changed_labels)
    assert train(flags) == 2
    (data / "labels.jsonl").write_text(labels)
    assert train(flags) == 0
    assert Detector("model_store/custom").model.manifest.data == {"gate": 8}
    assert train(flags) == 2
    assert "already exists" in capsys.readouterr().err


def test_teacher_pseudo_labels_corners_for_a_run_from_scratch(data):
    lines = [
        {"file": image.path.name, "plates": [{"box": p.box.tolist()} for p in image.plates]}
        for image in read_jsonl(data)
    ]
    (data / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    samples = [Sample.from_image(image) for image in read_jsonl(data) if not is_held_out(image)]

    def list_has_corners(name, flags=""):
        assert train(f"--name {name} --only finder --finder-steps 1 --refiner-steps 1 {flags}") == 0
        cached = prepare_samples(samples, None, Path("runs", name, "cache"))
        return np.concatenate([sample.has_corners for sample, _ in cached])

    assert not list_has_corners("without").any()
    assert list_has_corners("with", "--teacher clpd-nano").mean() > 0.8


def test_large_backbone_is_initialised_from_nano_with_a_finer_search(detector, street, capsys):
    assert train("--start clpd-nano --backbone pp-lcnet --finder-steps 2") == 2
    assert "cannot be initialised from nano" in capsys.readouterr().err
    assert train("--start clpd-nano --backbone large") == 2
    assert train("--start clpd-nano --backbone large --finder-steps 2 --batch-size 4") == 0
    large = Detector("model_store/custom")
    assert large.model.manifest.search.scale > detector.model.manifest.search.scale
    assert_corners_match(large.detect(street.pixels), street.corners)


def test_reader_learns_a_new_character(tmp_path, capsys):
    (directory := tmp_path / "crops").mkdir()
    lines = []
    for index in range(4):
        text, pixels = f"K{4721 + 137 * index}", np.full((56, 200, 3), 235, np.uint8)
        cv2.rectangle(pixels, (4, 4), (195, 51), (20, 20, 20), 2)
        cv2.polylines(pixels, [np.array([(16, 42), (29, 14), (42, 42)])], True, (20, 20, 20), 3)
        cv2.putText(pixels, text, (54, 41), cv2.FONT_HERSHEY_SIMPLEX, 1.3, (20, 20, 20), 3)
        (directory / f"{index}.jpg").write_bytes(encode_image(pixels, "jpeg"))
        lines.append(json.dumps({"file": f"{index}.jpg", "text": "Δ" + text}))
    (directory / "labels.jsonl").write_text("\n".join(lines))
    directory.copy(tmp_path / "same-crops")
    flags = "--start clpd-nano --learning-rate 0.003 --reader-steps 70 --batch-size 4"
    assert train(f"{flags} --validation same-crops", "crops") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["start"]["right"], report["held_out"]["right"]) == (0, 100)
    assert len(report["fixed"]) == 4


def test_new_occlusion_network_starts_from_the_refiner_backbone(detector):
    assert train("--start clpd-nano --fresh occlusion --occlusion-steps 1") == 0
    model = load_model("model_store/custom", "cpu")
    weights, refiner = model.read_weights("occlusion"), detector.model.read_weights("refiner")
    key = next(key for key in refiner if key.startswith("backbone.") and refiner[key].ndim == 4)
    torch.testing.assert_close(weights[key], refiner[key], atol=0.01, rtol=0)
    expected_threshold = detector.model.manifest.networks["occlusion"].threshold
    assert model.manifest.networks["occlusion"].threshold == expected_threshold
