import json

import pytest

from clpd.cli.main import main
from clpd.imaging.decode import read_pixels
from clpd.models.manifest import read_manifest, resolve_model_directory
from tests.support import write_labelled_directory


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_labelled_directory(tmp_path / "data/gate", 16)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Glyph")
def test_eval_prints_metrics_and_saves_plots(data, capsys):
    labels = data / "labels.jsonl"
    labels.write_text(labels.read_text().replace('"quad"', '"text": "皖$\\\\x$", "quad"', 2))
    assert main(["eval", str(data), "--plot", "out/pr.png", "--misses", "out/misses.png"]) == 0
    line = json.loads(capsys.readouterr().out)
    assert (line["set"], line["photos"], line["right"]) == (str(data), 16, 0)
    assert line["ap50"] > 90
    assert all(read_pixels(data.parents[1] / "out" / n).std() > 0 for n in ("pr.png", "misses.png"))


@pytest.mark.slow
def test_two_models_are_compared_per_set_and_pooled(data, tmp_path, capsys):
    write_labelled_directory(tmp_path / "data/yard", 2)
    manifest = read_manifest(resolve_model_directory("clpd-nano").copy(tmp_path / "blind"))
    manifest.calibration.bias = manifest.seed_calibration.bias = -100
    manifest.write(tmp_path / "blind")
    models = ["--model", "clpd-nano", "--model", "blind"]
    assert main(["eval", "data", *models, "--plot", "pr.png", "--misses", "changes.png"]) == 0
    output = capsys.readouterr()
    gate, yard, pooled = map(json.loads, output.out.splitlines())
    assert gate["models"] == ["clpd-nano", "blind"]
    assert "recall" in gate["worse"]
    assert (len(yard["broken"]), yard["worse"]) == (1, [])
    assert (pooled["set"], pooled["broken"]) == ("all", gate["broken"] + yard["broken"])
    assert "found -> missed" in output.err
    assert read_pixels(tmp_path / "changes.png").std() > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--model", "a"] * 3, "3 times"), (["--plot", "curve.docx"], "Use .png")],
)
def test_invalid_flags_fail_before_reading_data(flags, message, capsys):
    assert main(["eval", "missing", *flags]) == 2
    assert message in capsys.readouterr().err
