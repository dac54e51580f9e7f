"""Deep Agents' own file tools and middleware, over the real sandbox."""

import asyncio
import random
import re

import pytest
from deepagents import create_deep_agent
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from fumehood.adapters.deep_agents import real_path
from fumehood.adapters.langchain import FumehoodSandbox, tools
from support import agent, listing, seen_workspace, write


class Model(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


@pytest.fixture(params=["sync", "async"])
def told(request):
    """Gives what the model is told for each of these calls."""

    def run(backend, *calls, **options):
        turns = [
            AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call{number}"}])
            for number, (name, arguments) in enumerate(calls)
        ]
        model = Model(messages=iter([*turns, AIMessage("Done.")]))
        deep, start = create_deep_agent(model, backend=backend, **options), {"messages": ["Go."]}
        state = deep.invoke(start) if request.param == "sync" else asyncio.run(deep.ainvoke(start))
        return [each.text for each in state["messages"] if each.type == "tool"]

    return run


def test_the_root_is_the_workspace(told, supervisor, workspace):
    write(workspace / "src/a.py", "walnut\n"), write(workspace / "old.txt")
    hood = supervisor("agent")
    root = seen_workspace(hood)
    found = told(
        FumehoodSandbox(hood),
        ("grep", {"pattern": "walnut"}),
        *[("glob", {"pattern": each}) for each in ("*.py", "/src/*.py", f"{workspace}/**/*.py")],
        ("ls", {"path": "/src"}),
        ("ls", {"path": "/"}),
        ("edit_file", {"file_path": "./src/a.py", "old_string": "wal", "new_string": "pea"}),
        ("read_file", {"file_path": f"{workspace}/src/a.py"}),
        ("write_file", {"file_path": "/lib/new.txt", "content": "new"}),
        ("delete", {"file_path": "old.txt"}),
        *[("delete", {"file_path": each}) for each in ("/", ".", str(workspace.parent), root)],
    )
    for each in found[:5]:
        assert re.findall(r"/[^\s'\":]+", each) == [f"{root}/src/a.py"]
    assert (f"{root}/old.txt" in found[5], "peanut" in found[7]) == (True, True)
    assert listing(workspace) == ["lib", "lib/new.txt", "src", "src/a.py"]


def test_real_paths_stay_as_they_are(tmp_path):
    (tmp_path / "lib").mkdir()

    def real(path, workspace=str(tmp_path), changes=False):
        return real_path(path, workspace, ["/data/sets"], changes=changes)

    assert (real("/usr/a.py"), real("/lib/a.py")) == ("/usr/a.py", f"{tmp_path}/lib/a.py")
    for path in ("/tmp/a", "/data/sets/a", "/people/me/other/a", "/people/me/project/a"):
        assert real(path, "/people/me/project", changes=True) == path
    chance, names = random.Random(1), ["lib", "tmp", "a", ".", "..", "", "data", "sets"]
    for _ in range(500):  # A write is routed again when it reaches `upload_files`.
        once = real("/".join(chance.choices(names, k=chance.randrange(5))), changes=True)
        assert real(once, changes=True) == once


@pytest.mark.parametrize("persistent", [True, False])
def test_a_large_result_is_saved_and_can_be_read(told, supervisor, workspace, persistent):
    ran, read, found = told(
        FumehoodSandbox(supervisor(agent({"persistent": persistent}))),
        ("execute", {"command": "seq 30000"}),
        ("read_file", {"file_path": "/large_tool_results/call0", "offset": 20000, "limit": 1}),
        ("grep", {"pattern": "12345", "path": "/large_tool_results"}),
    )
    assert (len(ran) < 5000, "/large_tool_results/call0" in ran) == (True, True)
    assert ("20001" in read, "call0" in found, listing(workspace)) == (True, True, [])


def test_summarised_turns_are_kept(told, supervisor, workspace):
    backend = FumehoodSandbox(supervisor("agent"))
    summariser = Model(messages=iter(["A summary."] * 9))
    short = SummarizationMiddleware(
        summariser, backend=backend, trigger=("messages", 3), keep=("messages", 2)
    )
    calls = [("execute", {"command": f"echo turn$(({number}))"}) for number in range(4)]
    told(backend, *calls, middleware=[short])
    (saved,) = backend.ls("/conversation_history").entries
    history = backend.download_files([saved["path"]])[0].content.decode()
    assert ("turn0" in history, "turn2" in history, listing(workspace)) == (True, True, [])


def test_a_refused_listing_is_not_an_empty_folder(told, supervisor):
    (listed,) = told(FumehoodSandbox(supervisor(agent({"mode": "confirm"}))), ("ls", {"path": "/"}))
    assert "refused" in listed


def test_a_failed_call_gives_its_pictures_to_the_host_alone(supervisor):
    (python,) = [each for each in tools(supervisor("agent")) if each.name == "run_python"]
    plot = "import matplotlib.pyplot as p\np.plot([1, 2])\np.show()\n"
    drawn, failed = (
        python.invoke({"type": "tool_call", "id": "1", "name": python.name, "args": {"code": code}})
        for code in (plot, f"{plot}1 / 0")
    )
    assert [each["type"] for each in drawn.content] == ["text", "image"]
    assert (failed.status, len(failed.artifact)) == ("error", 1)
    assert failed.content.endswith("Pictures are not shown for a call that failed.")
