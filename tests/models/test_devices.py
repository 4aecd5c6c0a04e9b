import sys
from types import SimpleNamespace

import pytest

from clpd.errors import ModelError
from clpd.models.devices import select_device
from clpd.models.manifest import DEFAULT_MODEL
from clpd.models.model import load_model


def fail_without_kernel(*_, **__):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device")


def return_tensor(*_, **__):
    return SimpleNamespace(add=lambda _: SimpleNamespace(item=lambda: 2))


@pytest.fixture
def simulate_machine(monkeypatch):
    def simulate(build, driver_cuda, is_available=None, ones=fail_without_kernel):
        """With `is_available` None, importing torch raises ImportError."""
        torch = SimpleNamespace(
            cuda=SimpleNamespace(is_available=lambda: is_available),
            version=SimpleNamespace(cuda="13.0"),
            ones=ones,
        )
        monkeypatch.setitem(sys.modules, "torch", None if is_available is None else torch)
        monkeypatch.setattr("clpd.models.devices.get_torch_version", lambda: build)
        monkeypatch.setattr("clpd.models.devices.get_driver_cuda_version", lambda: driver_cuda)

    return simulate


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ((None, 13), "pip install 'clpd-service[torch]'"),
        (("2.15.0+cpu", 13), "a CUDA build of torch"),
        (("2.15.0", 12, False), "upgrade the driver to 580 or later"),
        (("2.15.0", 13, False), "torch finds no GPU"),
        (("2.15.0", 13, True), "no kernel image"),
    ],
)
def test_unusable_gpu_is_explained(simulate_machine, caplog, machine, cause):
    simulate_machine(*machine)
    assert select_device("auto", "auto") == "cpu"
    assert cause in caplog.text
    with pytest.raises(ModelError) as raised:
        select_device("cuda", "auto")
    assert cause in str(raised.value)


@pytest.mark.parametrize("build", [None, "2.15.0", "2.15.0+cpu"])
def test_without_a_driver_auto_is_silent_and_does_not_import_torch(simulate_machine, caplog, build):
    simulate_machine(build, None)
    assert (select_device("auto", "auto"), caplog.text) == ("cpu", "")
    with pytest.raises(ModelError, match="no GPU"):
        select_device("cuda", "auto")


@pytest.mark.parametrize(("build", "driver_cuda"), [("2.15.0", 13), ("2.15.0+rocm7.2", None)])
def test_working_gpu_is_selected_unless_the_runtime_is_onnx(simulate_machine, build, driver_cuda):
    simulate_machine(build, driver_cuda, True, return_tensor)
    assert (select_device("auto", "auto"), select_device("auto", "onnx")) == ("cuda", "cpu")


def test_torch_runtime_without_torch_names_the_extra(monkeypatch):
    monkeypatch.setattr("clpd.models.model.get_torch_version", lambda: None)
    with pytest.raises(ModelError, match=r"clpd-service\[torch]"):
        load_model(DEFAULT_MODEL, "cpu", "torch")
