"""The manual's examples run, and its links lead somewhere."""

import ast
import contextlib
import dataclasses
import html
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import indent

import pytest

from fumehood import Result
from manual_reader import PAGES, ROOT, Reader, blocks
from support import write

# A set-up is a generator named after its page, as `guides_network` is. It prepares the reader,
# yields while the page is followed, and then checks the effects.
SET_UPS = {
    name: item
    for file in sorted(Path(__file__).parent.glob("set_ups_*.py"))
    for name, item in runpy.run_path(str(file)).items()
}


def name_of(page):
    return re.sub(r"\W", "_", page.relative_to(ROOT).as_posix().removeprefix("docs/")[:-3]).lower()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
def test_examples(tmp_path, confiner, page):
    reader, set_up = Reader(tmp_path, confiner), SET_UPS.get(name_of(page))
    with contextlib.contextmanager(set_up)(reader) if set_up else contextlib.nullcontext():
        reader.follow(page)


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse\ntrue\n```",
        "```sh\ntrue  # Exits with 1.\n```",
        "```python\nassert 0\n```",
        "```sh\necho a\n```\n```text\nb\n```",
        "```toml\n[session]\nmood = 1\n```",
    ],
)
def test_a_wrong_example_fails(tmp_path, confiner, text):
    with pytest.raises(AssertionError):
        Reader(tmp_path, confiner).follow(write(tmp_path / "page.md", text))


def test_architecture_pages_built_in_needs_nothing_but_its_two_halves(
    tmp_path, workspace, confiner
):
    """Both are added to a copy of the source, since the method must be found in the sandbox."""
    (_, declaration), (_, method) = blocks(ROOT / "docs/design/architecture.md")[-3:-1]
    copy = tmp_path / "source/fumehood"
    for folder in ("audit", "executor", "language", "profiles", "workspace"):
        shutil.copytree(ROOT / folder, copy / folder)
    shutil.copy(ROOT / "__init__.py", copy)
    for name, place, added in (
        ("tools", "_DECLARED = (\n", f"*{declaration.strip()},\n"),
        ("child", "        self.images: list[dict[str, str]] = []\n", indent(method, "    ")),
    ):
        file = copy / f"executor/{name}/builtins.py"
        write(file, file.read_text("utf-8").replace(place, place + added))
    write(workspace / "a.txt", "12345")
    use = f"""
from fumehood import Supervisor
with Supervisor("ws", {{"session": {{"tools": ["file_size"]}}}}, backend={confiner!r}) as hood:
    result = hood.call("file_size", {{"path": "a.txt"}})
    assert result.value == 5, result
    assert hood.call("file_size", {{"path": "../a.txt"}}).status == "rejected"
"""
    subprocess.run([sys.executable, write(copy.parent / "use.py", use)], cwd=tmp_path, check=True)


def test_architecture_pages_format_needs_nothing_but_its_module():
    module = blocks(ROOT / "docs/design/architecture.md")[-1][1]
    use = """
from fumehood.executor.formats.known import FORMATS
FORMATS["example"] = FORMAT
import json
from fumehood import parse_proposals
block = {"use": {"id": "1", "name": "calc", "input": {}}}
message = {"role": "assistant", "content": [block]}
read = lambda value: [p.problem.code if p.problem else p.format for p in parse_proposals(value)]
for value in (block, message, {"turn": message, "ended": "stop"}):
    assert read(value) == read(f"```json\\n{json.dumps(value)}\\n```") == ["example"]
for value in (message, {"turn": message}):
    assert read({**value, "ended": "length"}) == ["incomplete_call"]
assert read({"turn": {**message, "role": "user"}}) == read({"answer": {}}) == []
assert read({"role": "assistant", "content": "Done."}) == []
"""
    subprocess.run([sys.executable, "-P", "-c", module + use], check=True)


def test_troubleshooting_quotes_real_messages():
    folders = ("audit", "cli", "executor", "profiles", "workspace")
    trees = (ast.parse(f.read_bytes()) for name in folders for f in (ROOT / name).rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    source = str([node.value for node in nodes if isinstance(node, ast.Constant)]).replace("\\", "")
    page = (ROOT / "docs/start/troubleshooting.md").read_text("utf-8")
    cells = re.findall(r"^\| (`.*?`) \|", page, re.M)
    messages = re.findall("`(.*?)`", "".join(cells))
    assert messages
    assert [each for each in messages if each not in source] == []


def test_api_reference_is_what_make_docs_writes():
    script = runpy.run_path(str(ROOT / "scripts/api_reference.py"))
    assert script["page"]() == script["PAGE"].read_text("utf-8")


def test_results_page_names_every_field():
    page = (ROOT / "docs/reference/results.md").read_text("utf-8")
    names = [each.name for each in dataclasses.fields(Result) if not each.name.startswith("_")]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_picture_shows_what_wrap_prints(tmp_path):
    """Without the lines on single steps, since a busy machine may cut the steps elsewhere."""
    script = runpy.run_path(str(ROOT / "scripts/summary_picture.py"))
    shown = html.unescape(script["PICTURE"].read_text("utf-8")).replace("\xa0", " ")
    lines = re.sub(r"\b[0-9a-f]{16}\b", "", script["summary"](tmp_path)).splitlines()
    stable = [line.strip() for line in lines if not re.search("step|go back", line)]
    assert len(stable) > 5
    assert [line for line in stable if line not in shown] == []


def test_index_lists_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / name for name in re.findall(r"\]\(([^)#]*)", index.read_text("utf-8"))}
    assert linked == {page for page in PAGES if page.parent not in (ROOT, index.parent)}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples/README.md"], ids=name_of
)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / (name or page.name)).read_text("utf-8")
        titles = re.findall(r"^#+ (.*)", text.lower(), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
