"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood.audit.log import default_path
from fumehood.executor import Supervisor
from support import CASES, FUMEHOOD, write

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These install fumehood, need a model's client, or take a minute and have tests of their own.
NOT_RUN = re.compile(r"^(make|pip|fumehood compare) |client\.chat", re.M)


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    return [text for text in found if not NOT_RUN.search(text)]


def pages_with(language):
    chosen = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.stem)


@pytest.fixture
def used_log(tmp_path, workspace):
    """The default log, with a call in it for the pages that read one."""
    with Supervisor(workspace) as hood:
        hood.call("calc", {"expression": "1"})
    shutil.copy(default_path(), tmp_path / "audit.db")


@pages_with("python")
def test_python_examples(tmp_path, used_log, page):
    for number, code in enumerate(blocks(page, "python")):
        script = write(tmp_path / f"example{number}.py", code)
        subprocess.run([sys.executable, script], cwd=tmp_path, check=True)


@pages_with("sh")
def test_shell_examples(tmp_path, used_log, page):
    """A page's blocks run in order, in one folder."""
    path = os.pathsep.join([os.path.dirname(FUMEHOOD), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": path}, "stdin": subprocess.DEVNULL}
    (tmp_path / "ws").rmdir()
    shutil.copytree(CASES, tmp_path / "tests/cases")
    for script in blocks(page, "sh"):
        subprocess.run(["sh", "-ec", script], check=True, **options)


@pages_with("toml")
def test_policy_examples(tmp_path, workspace, page):
    for text in blocks(page, "toml"):
        with Supervisor(workspace, write(tmp_path / "policy.toml", text)) as hood:
            assert hood.check("calc", {}).status == "rejected"


def test_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([^)#]*)", PAGES[0].read_text("utf-8")))
    assert linked == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / (name or page.name)).read_text("utf-8")
        titles = re.findall(r"^#+ (.*)", text.lower(), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
