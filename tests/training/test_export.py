import json

import numpy as np
import onnx
import pytest

from clpd.cli.main import main
from clpd.models.model import load_model
from clpd.models.onnx import OnnxNetwork
from clpd.training.export import portable
from tests.support import write_labelled_directory


@pytest.fixture(autouse=True)
def fewer_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(portable, "_SYNTHETIC_IMAGE_COUNT", 6)


@pytest.mark.slow
def test_export_writes_standard_operators_that_reproduce_the_model(tmp_path, street, capsys):
    write_labelled_directory(tmp_path / "gate", 8)
    assert main(["export", "gate", "--out", "out"]) == 0
    report, model = json.loads(capsys.readouterr().out), load_model("clpd-nano", "cpu", "torch")
    assert report["checked_plates"] > 6
    metadata = json.loads((tmp_path / "out/metadata.json").read_bytes())
    assert metadata["networks"]["reader"]["text"]["alphabet"] == model.manifest.text.alphabet
    for name, network in model.networks.items():
        width, height = metadata["networks"][name].get("patch", {}).get("size_wh", (192, 96))
        top, left = 400 - height // 2, 230 - width // 2
        batch = np.stack([street.pixels[top : top + height, left : left + width]] * 3)
        paths = [tmp_path / f"out/{name}.{kind}.onnx" for kind in ("float", "qdq")]
        for path, is_quantized in zip(paths, (False, True), strict=True):
            nodes = onnx.load(path).graph.node
            assert {node.domain for node in nodes} == {""}
            assert any(node.op_type == "DequantizeLinear" for node in nodes) == is_quantized
        exact, quantized = (OnnxNetwork(path.read_bytes())(batch) for path in paths)
        assert exact == pytest.approx(network(batch), abs=0.01)
        assert np.abs(quantized - exact).mean() < 0.1 * np.abs(exact).mean()


@pytest.mark.slow
def test_inaccurate_quantization_is_not_written(tmp_path, monkeypatch, capsys):
    quantize = portable.quantize_to_qdq

    def quantize_on_flat_input(path, batches):
        quantize(path, [np.full_like(batches[0], 115)])

    monkeypatch.setattr(portable, "quantize_to_qdq", quantize_on_flat_input)
    assert main(["export", "--out", "out"]) == 2
    assert "Only the float files were written" in capsys.readouterr().err
    assert (tmp_path / "out/finder.float.onnx").exists()
    assert not list(tmp_path.glob("out/*.qdq.onnx"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--out", "used"], "not empty"), (["used", "--out", "new"], "not a directory with images")],
)
def test_invalid_paths_are_rejected(tmp_path, arguments, message, capsys):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/notes.txt").touch()
    assert main(["export", *arguments]) == 2
    assert message in capsys.readouterr().err
