"""What passes between smolagents and the sandbox: schemas, names, values and printed text."""

import datetime
import json
from typing import Any, Literal

import numpy
import pydantic
import pytest
import smolagents
from smolagents.models import get_tool_json_schema
from smolagents.tools import validate_tool_arguments

from fumehood import tool
from fumehood.adapters.smolagents import FumehoodExecutor, tools
from fumehood.adapters.smolagents_inputs import inputs
from support import SECRET, agent, logged_calls, write

NO_TOOLS = {"session": {"tools": [], "mode": "auto"}}
DRAW = "import matplotlib.pyplot as p; p.plot([1, 2]); p.show()"


def executor(hood, fetched=None):
    def fetch() -> object:
        """Give the test's value."""
        return fetched

    run = FumehoodExecutor(hood)
    run.send_tools(
        {
            each.name: each
            for each in (smolagents.tool(fetch), smolagents.FinalAnswerTool(), *tools(hood))
        }
    )
    return run


def test_code_gets_exact_data_while_the_model_and_the_log_get_none(supervisor, workspace, log):
    text = f"password = '{SECRET}'\n"
    write(workspace / "a", text)
    run = executor(supervisor("agent", secrets=[SECRET]), text)
    shown = run("x = read_file('a'); write_file('b', x); print(x, fetch()); x")
    assert (workspace / "b").read_text() == text
    assert "[REDACTED]" in shown.logs
    assert SECRET not in f"{shown.logs} {shown.output}"
    done = run("final_answer([x, fetch(), run_terminal('cat a; echo aside >&2')])")
    assert (done.output, done.logs) == ([text] * 3, "aside\n")
    with pytest.raises(Exception, match=r"exit status 1(?s:.*)REDACTED") as raised:
        run("write_file('c', run_terminal('cat a; false'))")
    assert not (workspace / "c").exists()
    assert SECRET not in f"{raised.value} {logged_calls(log)}"


def test_code_gets_a_functions_value_and_never_a_part_of_an_output(supervisor):
    @tool
    def same(value: Any) -> Any:
        return value

    run = executor(supervisor(agent(sandbox={"max_output": "20KiB"}), tools=[same]))
    assert run("[same(None), same({'a': [1]}), run_terminal('true')]").output == [
        None,
        {"a": [1]},
        "",
    ]
    with pytest.raises(Exception, match="cut short"):
        run("run_terminal('seq 9000')")
    assert "its end was not kept" in run("print('a' * 30_000)").logs


def test_data_arrives_whole_or_not_at_all(supervisor):
    hood = supervisor("agent")
    assert executor(hood, numpy.arange(2000))("len(fetch())").output == 2000
    for value in ({1: "a"}, [datetime.date(2000, 1, 1)], b"a"):
        with pytest.raises(Exception, match="only JSON"):
            executor(hood, value)("fetch()")
    with pytest.raises(Exception, match="keys must be strings"):
        executor(hood)("final_answer({1: 'a'})")


def test_printed_text_is_bounded_by_max_reply(supervisor):
    run = executor(supervisor(agent(session={"max_reply": "5KB"})))
    logs = run("for n in range(60000): print(n)").logs
    assert (logs[:2], logs[-6:], len(logs) < 5200) == ("0\n", "59999\n", True)
    with pytest.raises(Exception, match="ZeroDivisionError"):
        run("print('a' * 99999); 1 / 0")
    assert len(run.state["_print_outputs"]) < 5200


def test_the_model_is_told_that_it_gets_no_picture(supervisor):
    hood = supervisor("agent")
    [run_python] = [each for each in tools(hood) if each.name == "run_python"]
    assert "cannot be shown" in run_python(code=DRAW)
    assert "cannot be shown" in executor(hood)(DRAW).logs


def test_schemas_stand_alone_and_null_leaves_out_only_what_cannot_be_null(supervisor):
    class Node(pydantic.BaseModel):
        size: int
        children: list["Node"] = []

    @tool
    def draw(
        root: Node,
        either: Node | list[int],
        scale: float | None,
        anything: Any,
        other: Node | None = None,
        way: Literal["up", "down"] = "up",
        limit: int | None = 5,
    ) -> str:
        return repr([scale, way, limit])

    [offered] = tools(supervisor(NO_TOOLS, tools=[draw]))
    sent = get_tool_json_schema(offered)["function"]["parameters"]
    assert "$ref" not in json.dumps(sent)
    assert sent["required"] == ["root", "either", "scale", "anything"]
    for name in ("root", "other"):
        assert sent["properties"][name]["properties"]["children"]["items"] == {"type": "object"}
    assert "children" in json.dumps(sent["properties"]["either"])
    assert "object" in sent["properties"]["anything"]["type"]
    given = {"root": {"size": 1}, "either": [1], "anything": [], "way": None, "limit": None}
    validate_tool_arguments(offered, given | {"scale": 1})
    validate_tool_arguments(offered, given | {"scale": None})
    assert "[None, 'up', None]" in offered(**given, scale=None)


def test_definitions_that_all_refer_to_each_other_stay_small():
    references = {f"d{number}": {"$ref": f"#/$defs/d{number}"} for number in range(9)}
    definitions = {key: {"type": "object", "properties": references} for key in references}
    assert len(json.dumps(inputs({"properties": references, "$defs": definitions}))) < 500_000


def test_names_are_usable_and_distinct(supervisor):
    names = ["2fa-code", "class", "a-b", "a_b"]
    entries = [{"name": name, "command": ["echo", f"<{name}>"]} for name in names]
    offered = tools(supervisor({"session": {"tools": names, "mode": "auto"}, "tools": entries}))
    assert [each.name for each in offered[1:]] == ["class_", "a_b_", "a_b"]
    assert (offered[0].name.isidentifier(), "2fa_code" in offered[0].name) == (True, True)
    assert all(f"<{name}>" in each() for name, each in zip(names, offered, strict=True))
