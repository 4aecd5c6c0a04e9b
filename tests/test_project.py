"""The manual and the Docker constraints agree with the code."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from clpd.detection.options import Options
from clpd.server.settings import Settings
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASE_0_3_COMMIT = "6b83032"


def find_examples(markdown):
    """Return each sh and python block as (language, code), except one that installs and serves."""
    blocks = re.findall(r"```(sh|python)\n(.*?)```", markdown, re.DOTALL)
    return [(language, code) for language, code in blocks if "./run serve" not in code]


def run_example(language, code, directory, server_url):
    shutil.copytree(ROOT / "docs", directory / "docs")
    code = code.replace("http://127.0.0.1:8000", server_url).replace("./run ", "clpd ")
    shell = ["bash", "-eo", "pipefail", "-c", code.replace("curl ", "curl --fail ")]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = shell if language == "sh" else [sys.executable, "-c", code]
    process = subprocess.run(
        command, cwd=directory, env={**os.environ, "PATH": path}, capture_output=True
    )
    assert process.returncode == 0, f"{code}\n{process.stderr.decode()}"
    assert process.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "code"),
    [
        pytest.param(*example, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, example in enumerate(find_examples(page.read_text()))
    ],
)
def test_manual_example_runs(server, tmp_path, language, code):
    run_example(language, code, tmp_path, server.url)


@pytest.mark.slow
def test_examples_of_release_0_3_manual_run(server, tmp_path, require):
    command = ["git", "grep", "-h", "", RELEASE_0_3_COMMIT, "--", "README.md", "docs/*.md"]
    manual = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    examples = require(find_examples(manual), "the repository's history")
    for index, (language, code) in enumerate(examples):
        run_example(language, code, tmp_path / str(index), server.url)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_relative_links_resolve(page):
    broken_links = []
    for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        if not path.exists() or (anchor and anchor not in list_anchors(path)):
            broken_links.append(f"{target}#{anchor}")
    assert broken_links == []


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("fields_type", "page"), [(Options, "api.md"), (Settings, "operations.md")]
)
def test_every_option_and_setting_is_documented(fields_type, page):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in fields_type.model_fields if f"`{name}`" not in text] == []


def test_image_pins_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"]
    pinned = re.findall(r"^([\w-]+)==", (ROOT / "docker/constraints.txt").read_text(), re.MULTILINE)
    assert {
        re.match(r"[\w-]+", line)[0] for line in requirements if "== 'win32'" not in line
    } <= set(pinned)
