"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood.executor import Supervisor
from support import FUMEHOOD, write

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SELF_CONTAINED = ("README", "approval", "changes", "command-line", "library", "policy")


def blocks(language):
    for page in PAGES:
        found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
        for number, text in enumerate(found, 1):
            if page.stem in SELF_CONTAINED and not re.search(r"^(make|pip) ", text, re.M):
                yield pytest.param(text, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("code", list(blocks("python")))
def test_python_example(tmp_path, workspace, code):
    subprocess.run([sys.executable, write(tmp_path / "example.py", code)], cwd=tmp_path, check=True)


@pytest.mark.parametrize("script", list(blocks("sh")))
def test_shell_example(tmp_path, script):
    path = os.pathsep.join([os.path.dirname(FUMEHOOD), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": path}, "stdin": subprocess.DEVNULL}
    subprocess.run(["sh", "-ec", script], check=True, **options)


@pytest.mark.parametrize("text", list(blocks("toml")))
def test_policy_example(tmp_path, workspace, text):
    assert Supervisor(workspace, write(tmp_path / "policy.toml", text)).tools()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / (name or page.name)).read_text("utf-8")
        titles = re.findall(r"^#+ (.*)", text.lower(), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
