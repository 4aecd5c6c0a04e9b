"""Which build of torch `./run` installs, with stubs for pip, nvidia-smi and clpd."""

import os
import shutil
import subprocess
import tomllib
from typing import NamedTuple

import pytest

from tests.support import ROOT


class RunResult(NamedTuple):
    extras: list[str]  # of each installation of the project
    has_cpu_torch: bool
    stderr: str


@pytest.fixture
def run_script(tmp_path):
    bin_directory, pip_log = tmp_path / ".venv/bin", tmp_path / "pip.log"
    bin_directory.mkdir(parents=True)
    for name in "run", "pyproject.toml", ".python-version":
        shutil.copy2(ROOT / name, tmp_path)
    os.utime(tmp_path / "pyproject.toml", (0, 0))

    def run(*arguments, has_driver=False, has_index=False, **variables):
        stubs = {
            "python": f"echo Python {(ROOT / '.python-version').read_text().strip()}.0",
            "clpd": 'echo "$@"',
            "uname": "echo Linux",
            "nvidia-smi": str(has_driver).lower(),
            "pip": f"""case "$*" in
                show*) test -e torch-cpu ;;
                *+cpu) {str(has_index).lower()} && touch torch-cpu ;;
                *) echo "${{@: -1}}" >>pip.log ;;
                esac""",
        }
        for name, code in stubs.items():
            (bin_directory / name).write_text(f"#!/usr/bin/env bash\n{code}\n")
            (bin_directory / name).chmod(0o755)
        pip_log.write_text("")
        process = subprocess.run(
            [tmp_path / "run", *arguments],
            cwd=tmp_path,
            env={"PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}", **variables},
            capture_output=True,
            text=True,
        )
        assert (process.returncode, process.stdout) == (0, " ".join(arguments) + "\n")
        extras = [line.removeprefix(str(tmp_path)) for line in pip_log.read_text().splitlines()]
        return RunResult(extras, (tmp_path / "torch-cpu").exists(), process.stderr)

    return run


def test_serve_installs_cpu_build_without_driver(run_script):
    result = run_script("serve", has_index=True)
    assert (result.extras, result.has_cpu_torch) == (["[torch]"], True)
    assert "GB" not in result.stderr


def test_serve_installs_cuda_build_with_driver(run_script):
    result = run_script("serve", has_driver=True, has_index=True)
    assert (result.extras, result.has_cpu_torch) == (["[torch]"], False)
    assert "NVIDIA driver" in result.stderr
    assert "5.5 GB" in result.stderr


def test_serve_omits_torch_when_index_is_unavailable(run_script):
    result = run_script("serve")
    assert result.extras == [""]
    assert "ONNX Runtime alone" in result.stderr.splitlines()[-1]
    assert run_script("serve") == ([], False, "")


@pytest.mark.parametrize(
    ("arguments", "variables", "extra"),
    [
        (["train", "data"], {}, "[train]"),
        (["serve", "--runtime", "torch"], {}, "[torch]"),
        (["detect", "--device=cuda", "image.jpg"], {}, "[torch]"),
        (["serve"], {"CLPD_RUNTIME": "torch"}, "[torch]"),
    ],
)
def test_command_that_needs_torch_falls_back_to_pypi(run_script, arguments, variables, extra):
    run_script("serve")
    result = run_script(*arguments, **variables)
    assert result.extras == [extra]
    assert "5.5 GB" in result.stderr


def test_empty_index_url_selects_pypi(run_script):
    result = run_script("serve", has_index=True, TORCH_INDEX_URL="")
    assert (result.extras, result.has_cpu_torch) == (["[torch]"], False)


def test_torch_is_only_an_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert not any(line.startswith("torch") for line in project["dependencies"])
    assert "clpd-service[torch]" in project["optional-dependencies"]["train"]
