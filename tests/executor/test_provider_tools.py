"""The tools that providers' models are trained on, and lists of tools as people paste them."""

import json

import pydantic
import pytest

from fumehood import ConfigurationError, Policy, tool
from support import agent, codes, logged_calls, write


@pytest.fixture
def hood(supervisor):
    return supervisor("agent")


def use(hood, name="str_replace_based_edit_tool", **given):
    return hood.submit({"type": "tool_use", "id": "1", "name": name, "input": given})[0]


def item(hood, kind, **fields):
    output = [{"type": kind, "id": "i", "call_id": "c", "status": "completed", **fields}]
    return hood.submit({"object": "response", "status": "completed", "output": output})


def patch(hood, kind, path, **more):
    return item(hood, "apply_patch_call", operation={"type": kind, "path": path, **more})[0]


def test_anthropics_editor_and_shell(hood, workspace, log):
    path = str(workspace / "src/a.txt")
    use(hood, command="create", path=path, file_text="one\ntwo\n")
    use(hood, command="str_replace", path=path, old_str="two", new_str="three")
    use(hood, command="insert", path=path, insert_line=1, insert_text="two")
    assert use(hood, "bash", command="cat src/a.txt").stdout == "one\ntwo\nthree\n"
    assert use(hood, command="view", path=path, view_range=[2, 2]).value == "two\n"
    assert [use(hood, command="view", path=each).value for each in (".", "src")] == [
        ["src/a.txt"]
    ] * 2
    tools = [each["tool"] for each in logged_calls(log)]
    assert tools[:5] == ["write_file", "edit_file", "edit_file", "run_terminal", "read_file"]
    assert codes(use(hood, "bash", restart=True)) == ["unsupported_call"]
    assert codes(use(hood, "bash", command="true", sudo=True)) == ["additional_properties"]


def test_openais_patches_and_shell(hood, workspace):
    assert patch(hood, "create_file", "a", diff="+one\n+two\n").reply()["status"] == "completed"
    patch(hood, "update_file", "a", diff="@@\n one\n-two\n+2\n")
    [ran] = item(
        hood, "shell_call", action={"commands": ["cat a", "exit 3"], "max_output_length": 9}
    )
    assert (ran.stdout, ran.reply()["max_output_length"]) == ("one\n2\n", 9)
    assert ran.reply()["output"][0]["outcome"] == {"type": "exit", "exit_code": 3}
    [late] = item(hood, "shell_call", action={"commands": ["sleep 20"], "timeout_ms": 200})
    assert late.reply()["output"][0]["outcome"] == {"type": "timeout"}
    (workspace / "link").symlink_to("a")
    assert patch(hood, "delete_file", "link").reply()["status"] == "failed"
    assert (workspace / "a").exists()
    patch(hood, "delete_file", "a")
    assert not (workspace / "a").exists()


def test_they_meet_the_same_checks(supervisor, workspace):
    hood = supervisor(agent({"deny_commands": ["touch"], "overwrite": "ask"}))
    for name in ("a", "b", ".env", "../outside"):
        write(workspace / name, "old\n")
    hood.grant("edit_file", one_of={"path": ["a", ".env", "../outside"]})
    names = ("a", "b", ".env", "../outside")
    results = [patch(hood, "update_file", name, diff="-old\n+new") for name in names]
    assert [each.status for each in results] == ["executed", *["rejected"] * 3]
    assert [(workspace / name).read_text() for name in names] == ["new\n", *["old\n"] * 3]
    assert codes(patch(hood, "delete_file", "b")) == ["no_approver"]
    use(hood, "bash", command="touch c")
    item(hood, "shell_call", action={"commands": ["true", "touch c"]})
    assert ((workspace / "b").exists(), (workspace / "c").exists()) == (True, False)


def test_a_form_does_not_get_round_a_narrowed_schema(supervisor, workspace):
    write(workspace / "a", "old\n")
    [schema] = (t["parameters"] for t in supervisor("agent").tools() if t["name"] == "edit_file")
    schema["properties"]["new"] = {"type": "string", "maxLength": 1}
    hood = supervisor(agent(tools=[{"name": "edit_file", "parameters": schema}]))
    assert codes(patch(hood, "update_file", "a", diff="-old\n+long")) == ["unsupported_call"]
    assert hood.call("edit_file", {"path": "a", "diff": "-old\n+long"}).status == "rejected"


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("shell_call", {"action": {"commands": 5}}),
        ("apply_patch_call", {"operation": {}}),
        ("custom_tool_call", {"name": "a", "input": ""}),
        ("local_shell_call", {"action": {"command": ["true"]}}),
        ("computer_call", {"action": {"type": "screenshot"}}),
        ("tool_search_call", {"execution": "client", "arguments": {}}),
        ("mcp_approval_request", {"name": "a", "arguments": "{}"}),
        ("function_call", {"name": "list_files", "arguments": "", "namespace": "other"}),
    ],
)
def test_a_refusal_has_the_type_that_the_sdk_expects(hood, kind, fields):
    from openai.types.responses.response_input_item import ResponseInputItem

    [result] = item(hood, kind, **fields)
    reply = pydantic.TypeAdapter(ResponseInputItem).validate_python(result.reply())
    assert result.status == "rejected"
    assert reply.type.startswith(kind.removesuffix("_call").removesuffix("_request"))


def test_what_the_provider_ran_is_not_run_again(hood):
    hosted = {"type": "container_reference", "container_id": "a"}
    assert item(hood, "shell_call", action={"commands": ["true"]}, environment=hosted) == []
    steps = [{"type": "function_call", "id": "1", "name": "grep", "arguments": {}}]
    steps += [{"type": "function_result", "call_id": "1", "result": ""}]
    assert hood.submit({"status": "completed", "steps": steps}) == []


def test_trained_tools_are_offered_only_where_the_policy_has_their_builtins(hood, supervisor):
    def offered(hood, format):
        return {each.get("name", each.get("type")) for each in hood.tools(format, trained=True)}

    rest = {"find_files", "grep", "run_python"}
    assert offered(hood, "anthropic") == {"bash", "str_replace_based_edit_tool", *rest}
    assert offered(hood, "openai-responses") == {"shell", "apply_patch", "read_file", *rest}
    assert "bash" not in offered(supervisor("read-only"), "anthropic")
    with pytest.raises(ConfigurationError, match="anthropic and openai-responses"):
        hood.tools("gemini", trained=True)


def test_a_name_that_a_provider_refuses_is_exported_as_another(supervisor):
    tools = [tool(name=n, risk_level="low", description="A.")(lambda: 1) for n in ("a.b", "a:b")]
    hood = supervisor({"session": {"tools": []}}, tools=tools)
    names = [each["name"] for each in hood.tools("anthropic")]
    assert all(name.isidentifier() for name in names)
    assert [use(hood, name).tool for name in names] == ["a.b", "a:b"]


SCHEMA = {"type": "object", "properties": {"type": {"type": "integer"}}}
PYTHONS = {"type": "dict", "properties": {"type": {"type": "int"}}}
GEMINIS = {"type": "OBJECT", "properties": {"type": {"type": "INTEGER"}}}
SERVED = {"name": "a", "title": "A", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}


@pytest.mark.parametrize(
    "pasted",
    [
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [SERVED], "nextCursor": "b"}},
        [{"type": "function", "function": {"name": "a", "parameters": PYTHONS, "strict": True}}],
        [{"name": "a", "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}],
        {"tools": [{"function_declarations": [{"name": "a", "parameters": GEMINIS}]}]},
    ],
)
def test_a_pasted_list_is_enforced(supervisor, tmp_path, pasted):
    hood = supervisor(write(tmp_path / "tools.txt", "\ufeff" + json.dumps(pasted, indent=1)))
    assert [hood.check("a", {"type": v}).status for v in (1, "1")] == ["needs_approval", "rejected"]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"type": "web_search"}, "provider's own tool"),
        ({"name": "a", "inputSchema": {}, "parameters": {}}, "has both"),
        ({"name": "a", "inputSchema": {}, "risk": "low"}, "unknown key"),
    ],
)
def test_a_doubtful_entry_is_refused(entry, said):
    with pytest.raises(ConfigurationError, match=said):
        Policy.from_dict({"tools": [entry]})
