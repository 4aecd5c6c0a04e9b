import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from pydantic import BaseModel

from clpd import Detector
from clpd.errors import ModelError
from clpd.models.manifest import (
    DEFAULT_MODEL,
    FORMAT_VERSION,
    StoredFile,
    read_manifest,
    resolve_model_directory,
)
from clpd.models.model import load_model
from tests.support import ROOT

# For each format: a release that wrote it, and that release's commit.
RELEASES = {1: ("0.2.0", "ceb0e34"), 2: ("0.3.0", "6b83032"), 3: ("0.4.0", "493d08c")}


@pytest.fixture
def model_copy(tmp_path):
    return shutil.copytree(resolve_model_directory(DEFAULT_MODEL), tmp_path / "model")


@pytest.fixture(scope="module", params=RELEASES)
def release(request, require, tmp_path_factory):
    """The version and the checkout of a release that wrote an older format."""
    version, commit = RELEASES[request.param]
    command = ["git", "archive", commit, "service", "model_store"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    require(archive.returncode == 0, "the repository's history")
    directory = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], cwd=directory, input=archive.stdout, check=True)
    return version, directory


def read_json(directory):
    return json.loads((directory / "manifest.json").read_bytes())


def edit_manifest(directory, **changes):
    content = json.dumps(read_json(directory) | changes)
    (directory / "manifest.json").write_text(content, encoding="utf-8-sig")


def replace_finder(directory, content):
    manifest = read_manifest(directory)
    (path := directory / "other").write_bytes(content)
    manifest.networks["finder"].onnx = StoredFile.from_path(path)
    manifest.write(directory)


def test_manifest_with_byte_order_mark_opens(model_copy):
    edit_manifest(model_copy, thresholds={"min_confidence": 0.8})
    assert read_manifest(model_copy).thresholds.min_confidence == 0.8


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "Upgrade clpd"),
        ({"networks": {}}, "no finder or refiner"),
        ({"input": {"stride": 4}}, "stride=4"),
        ({"thresholds": {"min_confidance": 0.8}}, "min_confidance: unknown"),
        ({"treshold": {}}, "treshold: unknown"),
        ({"calibration": {"bias": float("nan")}}, "bias: .* finite"),
        ({"seed_calibration": {"finder": 1}}, "finder: unknown"),
        ({"format_version": 2, "calibration": 5, "thresholds": {"candidate": "x"}}, "candidate"),
    ],
)
def test_invalid_manifest_is_rejected_in_one_line(model_copy, changes, cause):
    edit_manifest(model_copy, **changes)
    with pytest.raises(ModelError, match=cause) as raised:
        load_model(model_copy)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (shutil.rmtree, "No model in"),
        (lambda path: (path / "manifest.json").write_text("{"), "damaged"),
        (lambda path: (path / "refiner.onnx").unlink(), "refiner.onnx"),
        (lambda path: (path / "finder.onnx").write_bytes(b"x"), "checksum"),
        (lambda path: replace_finder(path, b"x"), "Cannot load"),
        (lambda path: replace_finder(path, (path / "refiner.onnx").read_bytes()), "not run"),
    ],
)
def test_corrupt_model_is_rejected_in_one_line(model_copy, corrupt, cause):
    corrupt(model_copy)
    with pytest.raises(ModelError, match=cause) as raised:
        load_model(model_copy, "cpu")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("runtime", "suffix"), [("onnx", ".onnx"), pytest.param("torch", ".pt", marks=pytest.mark.slow)]
)
def test_directory_with_only_one_runtimes_files_opens(model_copy, jpeg, runtime, suffix):
    for path in list(model_copy.iterdir()):
        if path.suffix not in (suffix, ".json"):
            path.unlink()
    assert len(Detector(model_copy, "cpu", runtime).detect(jpeg)) == 2


@pytest.mark.slow
def test_bundled_safetensors_equal_the_torchscript_weights():
    model = load_model(DEFAULT_MODEL, "cpu")
    for name, stored in model.manifest.networks.items():
        assert stored.weights
        plain = model.read_weights(name)
        stored.weights = None
        traced = model.read_weights(name)
        assert plain.keys() == traced.keys()
        assert all(plain[key].equal(traced[key]) for key in plain)


def iter_keys(section, path=""):
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if name == "networks":
            yield from iter_keys(value["reader"], "networks.NAME.")
        elif isinstance(value, BaseModel) and not isinstance(value, StoredFile):
            yield from iter_keys(value, f"{path}{name}.")
        else:
            assert field.description, path + name
            yield path + name


def test_manual_lists_exactly_the_manifests_keys():
    page = (ROOT / "docs/manifest.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\| `([\w.]+)` \|", page.partition("\n## Keys")[2], re.MULTILINE)
    keys = iter_keys(read_manifest(resolve_model_directory(DEFAULT_MODEL)))
    assert sorted(documented) == sorted(keys)


@pytest.mark.slow
def test_old_format_gives_the_plates_that_its_release_gave(release):
    version, directory = release
    images = sorted(ROOT.glob("docs/*.jpg"))
    script = (
        # Those releases import pi-heif, whose API pillow-heif shares.
        "import sys, pillow_heif; sys.modules['pi_heif'] = pillow_heif;"
        f"import json, clpd; assert clpd.__version__ == '{version}';"
        "found = clpd.Detector(device='cpu').detect(sys.argv[1:], lines=True, min_confidence=0);"
        "print(json.dumps([[*p.corners.flat, p.confidence,"
        " *(x for l in p.lines for x in l.corners.flat)] for plates in found for p in plates]))"
    )
    expected = subprocess.check_output(
        [sys.executable, "-c", script, *images], cwd=directory / "service"
    )
    detector = Detector(directory / "model_store/clpd-nano", "cpu")
    results = detector.detect(images, lines=True, min_confidence=0)
    plates = [plate for result in results for plate in result]
    assert len(plates) >= 6
    for plate, numbers in zip(plates, json.loads(expected), strict=True):
        lines = np.ravel([line.corners for line in plate.lines])
        assert [*plate.corners.flat, plate.confidence, *lines] == pytest.approx(numbers, abs=1e-3)
    assert detector.detect(images[0], read=True)[0].text
    assert detector.model.read_weights("finder")


def test_old_format_keeps_every_stored_value(release):
    directory = release[1] / "model_store/clpd-nano"
    stored, manifest = read_json(directory), read_manifest(directory)
    migrated = manifest.model_dump(mode="json")
    for key in "name", "version", "backbone", "data", "training", "figures":
        assert migrated[key] == stored[key]
    for key in {"search", "thresholds", "calibration"} & stored.keys():
        assert stored[key].items() <= migrated[key].items()
    for name, network in stored["networks"].items():
        assert network.items() <= migrated["networks"][name].items()
    assert manifest.seed_calibration.weights == (0, *manifest.calibration.weights[1:])
    assert manifest.seed_calibration.bias == manifest.calibration.bias
    assert manifest.scoring.use_reader == ("reader" in stored["networks"])


def test_old_format_gets_neither_the_cascade_nor_the_bundled_screener(release):
    """They were tuned for other weights, and could drop the plates that a user trained for."""
    manifest = load_model(release[1] / "model_store/clpd-nano", "cpu").manifest
    assert manifest.cascade is None
    assert manifest.networks.keys() == {"finder", "refiner", "lines", "reader", "occlusion"}


def test_format_3_with_a_null_threshold_gets_the_default(model_copy):
    networks = read_json(model_copy)["networks"]
    networks["occlusion"]["threshold"] = None
    edit_manifest(model_copy, format_version=3, networks=networks)
    assert read_manifest(model_copy).networks["occlusion"].threshold == 0.5


@pytest.mark.parametrize("release", [1], indirect=True)
def test_format_1_borrows_networks_and_keeps_unknown_keys_as_notes(release, tmp_path):
    directory = shutil.copytree(release[1] / "model_store/clpd-nano", tmp_path / "model")
    networks = read_json(directory)["networks"]
    del networks["lines"]
    edit_manifest(directory, networks=networks, thresholds={"min_confidence": 0.7}, owner="gate")
    manifest = load_model(directory, "cpu").manifest
    assert manifest.networks.keys() >= {"finder", "refiner", "lines", "reader"}
    assert (manifest.thresholds.candidate, manifest.thresholds.min_confidence) == (0.4, 0.7)
    assert manifest.notes == {"owner": "gate"}
    edit_manifest(directory, calibraton={})
    with pytest.raises(ModelError, match="calibraton"):
        load_model(directory)
