"""Each example runs as a user would run it, on the real SDK and the real sandbox."""

import ast
import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_server import completion, environment, note, scripted

import fumehood.executor
from support import SCORE, SECRET, git, listing, need, solutions, without_notice, write

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, *arguments, **variables):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(
        command, env=environment(**variables), capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, without_notice(done.stderr)) == (0, "")
    return done.stdout.splitlines()


def test_openai_loop(workspace):
    with scripted(completion(None, note("a.md"), note("../b.md")), completion("Done.")) as server:
        settings = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": SECRET}
        printed = run("openai_loop.py", workspace, "small", "Note: tea", **settings)
    assert printed == ["[executed] create_note", "[rejected] create_note", "Done."]
    assert (workspace / "a.md").read_text() == "tea"
    assert not (workspace.parent / "b.md").exists()
    first, second = server.requests
    assert "create_note" in [tool["function"]["name"] for tool in first["tools"]]
    _, proposed, *answers = second["messages"]
    assert [each["tool_call_id"] for each in answers] == [c["id"] for c in proposed["tool_calls"]]
    assert "path_traversal" in answers[1]["content"]


def test_anthropic_loop(workspace):
    uses = [
        {"type": "tool_use", "id": f"use_{number}", "name": name, "input": arguments}
        for number, (name, arguments) in enumerate([note("a.md"), note("../b.md")])
    ]
    frame = {"id": "1", "type": "message", "role": "assistant", "model": "small"}
    with scripted(
        {**frame, "content": uses, "stop_reason": "tool_use"},
        {**frame, "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"},
    ) as server:
        settings = {"ANTHROPIC_BASE_URL": server.origin, "ANTHROPIC_API_KEY": SECRET}
        printed = run("anthropic_loop.py", workspace, "small", "Note: tea", **settings)
    assert printed == ["[executed] create_note", "[rejected] create_note", "Done."]
    assert (workspace / "a.md").read_text() == "tea"
    assert not (workspace.parent / "b.md").exists()
    first, second = server.requests
    assert "create_note" in [tool["name"] for tool in first["tools"]]
    _, proposed, answered = second["messages"]
    assert proposed["content"] == uses
    answers = [(block["tool_use_id"], block["is_error"]) for block in answered["content"]]
    assert answers == [("use_0", False), ("use_1", True)]


LINE = "touch inside ../outside"
TERMINAL = "run_terminal", {"cmd": LINE}


@pytest.fixture
def refusal(confiner):
    return "Read-only" if confiner == "bubblewrap" else "Permission denied"


@pytest.fixture
def framework(workspace):
    def run_with(name, model, *script):
        with scripted(*script) as server:
            settings = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": SECRET}
            settings |= {"ANTHROPIC_BASE_URL": server.origin, "ANTHROPIC_API_KEY": SECRET}
            assert run(f"{name}_agent.py", workspace, model, "Go", **settings) == ["Done."]
        assert (listing(workspace), (workspace / "../outside").exists()) == (["inside"], False)
        return str(server.requests[-1])

    return run_with


def test_langchain_agent(framework, refusal):
    frame = {"id": "1", "type": "message", "role": "assistant", "model": "small"}
    frame["usage"] = {"input_tokens": 1, "output_tokens": 1}
    use = {"type": "tool_use", "id": "1", "name": "execute", "input": {"command": LINE}}
    assert refusal in framework(
        "langchain",
        "anthropic:small",
        {**frame, "content": [use], "stop_reason": "tool_use"},
        {**frame, "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"},
    )


def test_pydantic_ai_agent(framework, refusal):
    frame = {"id": "1", "object": "chat.completion", "created": 1, "model": "small"}
    script = frame | completion(None, TERMINAL), frame | completion("Done.")
    assert refusal in framework("pydantic_ai", "openai-chat:small", *script)


def test_openai_agents_agent(framework, refusal):
    call = {"type": "function_call", "call_id": "1", "name": TERMINAL[0]}
    call["arguments"] = json.dumps(TERMINAL[1])
    words = {"type": "message", "role": "assistant"}
    words["content"] = [{"type": "output_text", "text": "Done.", "annotations": []}]
    script = ({"id": "1", "output": [item]} for item in (call, words))
    assert refusal in framework("openai_agents", "small", *script)


def test_smolagents_agent(framework, refusal):
    usage = {"usage": {"prompt_tokens": 1, "completion_tokens": 1}}
    steps = f"import os; os.system({LINE!r})", "final_answer('Done.')"
    script = (completion(f"<code>{code}</code>") | usage for code in steps)
    assert refusal in framework("smolagents", "small", *script)


def test_task_grant(workspace):
    statuses = [line.split()[0] for line in run("task_grant.py", workspace)]
    assert statuses == ["[rejected]", "[rejected]", "[executed]", "[rejected]"]
    assert listing(workspace) == ["refunds.csv"]
    assert (workspace / "refunds.csv").read_text() == "A-17,40\n"


PYTHON_PROJECT = {
    "ages.py": "def is_adult(age):\n    years = age + 0\n    return years > 18\n",
    "check.py": "import ages\nprint('passed\\n' * 20_000)\nassert ages.is_adult(18)\n",
}
NODE_PROJECT = {
    "ages.js": "function is_adult(age) {\n  return age > 18;\n}\nmodule.exports = is_adult;\n",
    "check.js": "console.log('passed\\n'.repeat(20000));\n"
    "process.exitCode = require('./ages')(18) ? 0 : 1;\n",
}


@pytest.mark.parametrize(
    ("files", "tests"),
    [(PYTHON_PROJECT, f"{sys.executable} -B check.py"), (NODE_PROJECT, "node check.js")],
    ids=["python", "node"],
)
def test_coding_agent(workspace, tmp_path, files, tests):
    need("git", "node")
    for name, text in files.items():
        write(workspace / name, text)
    write(tmp_path / "home/.gitconfig", "[user]\nname = test\nemail = test@localhost\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(workspace, *words)
    printed = run("coding_agent.py", workspace, "is_adult", tests, HOME=str(tmp_path / "home"))
    # A denial would follow the size.
    sizes = [int(line.removesuffix(" bytes").rpartition(" ")[2]) for line in printed]
    assert 20_000 < max(sizes) <= 30_000
    assert git(workspace, "log", "-1", "--format=%s") == "Fix is_adult\n"
    assert git(workspace, "status", "--porcelain") == ""
    source, wrong = next(iter(files.items()))
    assert (workspace / source).read_text() == wrong.replace(" > ", " >= ")


def test_server_agent(workspace):
    assert run("server_agent.py", workspace) == ["'<h1>It works</h1>'", 'GET / HTTP/1.1" 200 -']


def test_data_agent(workspace, tmp_path):
    write(workspace / "a.csv", "town,size\nA,1\nA,2\nB,\n")
    printed = run("data_agent.py", workspace, "a.csv", tmp_path / "a.png")
    answers = ["(3, 2)", "['town', 'size']", "1", "{'size': 1.5}", "{'A': 2, 'B': 1}"]
    assert [line.partition(": ")[2] for line in printed[1:6]] == answers
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_score_solutions(tmp_path):
    assert run("score_solutions.py", solutions(tmp_path)) == [SCORE]
    assert not (tmp_path / "outside").exists()


def test_every_example_is_listed_tested_and_uses_only_public_names():
    for path in EXAMPLES.glob("*.py"):
        assert f"({path.name})" in (EXAMPLES / "README.md").read_text("utf-8")
        assert f"test_{path.stem}" in globals()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            assert not getattr(node, "attr", "").startswith("_")
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fumehood"):
                module = importlib.import_module(node.module)
                assert re.fullmatch(r"fumehood(\.adapters\.\w+)?", node.module)
                public = fumehood.executor if module is fumehood else module
                assert {each.name for each in node.names} <= set(public.__all__)
