from types import SimpleNamespace

import pytest

from clpd.workers.sizing import choose_worker_count, get_memory_limit

GIGABYTE = 2**30


@pytest.mark.parametrize(
    ("device", "runtime", "thread_count", "gigabytes", "expected"),
    [
        ("cpu", "onnx", 1, 64, 1),
        ("cpu", "onnx", 64, 64, 64),
        ("cpu", "onnx", 2, 1.7, 2),
        ("cpu", "onnx", 64, 1.7, 3),  # a 2 GB container on a large host
        ("cpu", "onnx", 8, 0.7, 1),
        ("cpu", "torch", 2, 1.7, 1),
        ("cuda", "torch", 64, 256, 4),
    ],
)
def test_default_worker_count_fits_in_memory(device, runtime, thread_count, gigabytes, expected):
    model = SimpleNamespace(device=device, runtime=runtime)
    assert choose_worker_count(model, thread_count, gigabytes * GIGABYTE) == expected


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_memory_limit_comes_from_the_cgroup(tmp_path, name):
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text("max\n")
    assert get_memory_limit(tmp_path) > GIGABYTE
    (tmp_path / name).write_text(f"{GIGABYTE}\n")
    assert get_memory_limit(tmp_path) == GIGABYTE
