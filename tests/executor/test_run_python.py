"""`run_python`, with a persistent sandbox and without."""

import base64
import subprocess
import sys

import pytest

from support import SECRET, agent, cell, codes, write


@pytest.fixture
def backend(backend):
    """Without a sandbox, code runs unasked only if the host has named the backend."""
    return "directory" if sys.platform == "win32" else backend


@pytest.fixture(params=[False, True] if sys.platform == "linux" else [False])
def hood(request, supervisor):
    return supervisor(agent({"persistent": request.param}), secrets=[SECRET])


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("x = 6\nx * 7", "42"),
        ("'é'", "'é'"),
        ("x = 1", None),
        ("# nothing", None),
        ("import sys; sys.exit()", None),
        ("import asyncio; await asyncio.sleep(0, 'a')", "'a'"),
        ("import asyncio; asyncio.run(asyncio.sleep(0, 1))", "1"),
        ("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))).__name__", "'A'"),
        ("def f(a: int): pass\nf.__annotations__", "{'a': <class 'int'>}"),
    ],
)
def test_the_value_is_that_of_the_last_expression(hood, code, value):
    result = cell(hood, code)
    assert (result.status, result.value) == ("executed", value)


@pytest.mark.parametrize("last", ["f()", "import asyncio; await asyncio.sleep(0); f()"])
def test_a_traceback_has_the_codes_own_frames(hood, last):
    result = cell(hood, f"def f():\n    return 1 / 0\n{last}")
    assert result.error == "ZeroDivisionError: division by zero"
    files = [each.split('"')[1] for each in result.stderr.splitlines() if "File " in each]
    assert (files, "return 1 / 0" in result.stderr) == (["<code 1>"] * 2, True)


def test_the_workspaces_modules_and_files(hood, workspace):
    write(workspace / "reading.py", "name = 'mine'")
    result = cell(hood, "import reading; open('out', 'w').write(reading.name)")
    assert (workspace / "out").read_text() == "mine"
    assert "out" in [each.path for each in result.effects]


def test_a_long_value_is_cut_and_redacted(hood):
    value = cell(hood, f"['{SECRET}'] * 200_000").value
    assert (len(value) < 200_000, "dummy" in value, value.endswith("characters]")) == (
        True,
        False,
        True,
    )


def test_a_value_of_one_long_word_keeps_its_start(hood):
    result = cell(hood, "'a' * 200_000")
    assert (result.value[:4], result.truncated) == ("'aaa", True)


def test_read_only_mode_refuses_it(hood):
    hood.set_mode("read-only")
    assert codes(cell(hood, "1")) == ["read_only_mode"]


def test_an_environment_needs_nothing_installed(hood, workspace):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"], check=True)
    code = "import importlib.util as u, sys; sys.prefix.endswith('.venv'), u.find_spec('psutil')"
    assert cell(hood, code).value == "(True, None)"


def test_an_unseen_python_is_granted_with_its_library(supervisor, workspace, tmp_path):
    write(tmp_path / "python/lib/os.py")
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/bin/python").symlink_to(write(tmp_path / "python/bin/python3.9", "", 0o755))
    assert cell(supervisor("agent"), "1").denials[0].remedy == f"--read {tmp_path}/python"


def test_figures_come_back_as_pictures(hood):
    code = """import matplotlib.pyplot as plt
plt.plot([1, 2]); plt.show(); plt.clf(); plt.show()
plt.bar([1], [2])
from matplotlib.figure import Figure
Figure().add_subplot().figure"""
    result = cell(hood, code)
    pictures = {base64.b64decode(each.data) for each in result.images}
    assert [each[:4] for each in pictures] == [b"\x89PNG"] * 3, result
    assert cell(hood, "1").images == []


def test_pillow_pictures_are_shown(hood):
    code = "from PIL import Image\nImage.new('CMYK', (4, 4)).show()\nImage.new('RGB', (4, 4))"
    assert [each.media_type for each in cell(hood, code).images] == ["image/png"] * 2


@pytest.mark.parametrize("last", ["figure", "figure.show()", "plotly.io.show(figure)"])
def test_a_plotly_figure_is_drawn_or_the_model_is_told(hood, last):
    result = cell(hood, f"import plotly.io, plotly.graph_objects as g\nfigure = g.Figure()\n{last}")
    assert result.status == "executed"
    assert len(result.images) + result.stderr.count("plotly figure cannot be shown") == 1
