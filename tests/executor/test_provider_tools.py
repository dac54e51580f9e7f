"""The tools that providers' models are trained on, and lists of tools as people paste them."""

import json
import re
import sys

import pydantic
import pytest

from fumehood import ConfigurationError, Policy, tool
from support import agent, codes, logged_calls, seen_workspace, write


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


def shell(hood, *commands, **more):
    [result] = item(hood, "shell_call", action={"commands": [*commands], **more})
    return result


def exit_codes(result):
    return [each["outcome"].get("exit_code") for each in result.reply()["output"]]


def test_anthropics_editor_and_shell(hood, workspace, log):
    path = str(workspace / "src/a.txt")
    use(hood, command="create", path=path, file_text="one\ntwo\n")
    use(hood, command="str_replace", path=path, old_str="two", new_str="three")
    use(hood, command="insert", path=path, insert_line=1, insert_text="two")
    assert use(hood, "bash", command="cat src/a.txt").stdout == "one\ntwo\nthree\n"
    assert use(hood, command="view", path=path, view_range=[2, 2]).value == "two\n"
    tools = [each["tool"] for each in logged_calls(log)]
    assert tools[:5] == ["write_file", "edit_file", "edit_file", "run_terminal", "read_file"]
    assert codes(use(hood, "bash", command="true", sudo=True)) == ["additional_properties"]


def test_view_gives_each_line_its_number_in_the_file(hood, workspace):
    key = ["-----BEGIN PRIVATE KEY-----", "QUJD" * 16, "QUJE" * 16, "-----END PRIVATE KEY-----"]
    write(workspace / "a", "\n".join(["one\ftwo", *key, "six", "seven"]))
    whole, part = (use(hood, command="view", path="a", view_range=r).text for r in (None, [6, -1]))
    assert "     1\tone\ftwo\n     2\t[REDACTED:private_key]\nsix\n" in whole
    assert "     6\tsix\n     7\tseven\n" in part
    assert "QUJ" not in whole


def test_view_of_a_folder_has_two_levels_and_needs_only_read_file(supervisor, workspace):
    for name in ("a", ".dot", "src/b", "src/private", "src/deep/c"):
        write(workspace / name)
    (workspace / "empty").mkdir()
    hood = supervisor({"session": {"tools": ["read_file"]}, "sandbox": {"hide": ["src/private"]}})
    assert use(hood, command="view", path=".").value == [
        "a",
        "empty/",
        "src/",
        "src/b",
        "src/deep/",
    ]
    assert use(hood, command="view", path="src").value == ["src/b", "src/deep/", "src/deep/c"]
    assert codes(use(hood, command="view", path="..")) == ["path_traversal"]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"command": "insert", "insert_text": "x"}, "insert_line"),
        ({"command": "insert", "insert_line": 1}, "insert_text"),
        ({"command": "create", "file_text": 1}, "file_text"),
        ({"command": "str_replace", "old_str": "two"}, "old_str"),
        ({"command": "str_replace", "old_str": "one"}, "old_str"),
        ({"command": "view", "view_range": [2, 1]}, "view_range"),
        ({"command": "view", "view_range": [9, 9]}, "line 9"),
    ],
)
def test_an_error_has_the_editors_own_words(hood, workspace, given, named):
    write(workspace / "a", "one\none\n")
    reply = use(hood, path="a", **given).reply()
    assert reply["is_error"]
    assert named in reply["content"]
    ours = r'after_line|"text"|content:|`old`|limit|offset|replace_all'
    assert not re.search(ours, reply["content"])


def test_the_older_editor_inserts_new_str(hood, workspace):
    file = write(workspace / "a", "one\n")
    use(hood, "str_replace_editor", command="insert", path="a", insert_line=0, new_str="zero")
    assert file.read_text() == "zero\none\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a persistent sandbox")
def test_restart_forgets_the_folder_and_variables(hood):
    use(hood, "bash", command="cd /usr; export A=1")
    show = {"command": "echo $PWD ${A-unset}", "restart": None}
    assert use(hood, "bash", **show).stdout == "/usr 1\n"
    assert use(hood, "bash", restart=True).status == "executed"
    assert use(hood, "bash", **show).stdout == f"{seen_workspace(hood)} unset\n"


def test_each_command_has_its_own_streams_outcome_and_record(hood, log):
    result = shell(hood, "echo out; echo err >&2; exit 3", "touch made", "echo last")
    first, second, third = result.reply()["output"]
    assert (result.status, result.stdout, exit_codes(result)) == (
        "failed",
        "out\nlast\n",
        [3, 0, 0],
    )
    assert [re.findall("(?m)^(out|err)$", first[n]) for n in ("stdout", "stderr")] == [
        ["out"],
        ["err"],
    ]
    assert (second["stdout"], second["stderr"], "last" in third["stdout"]) == ("", "", True)
    assert ([each.path for each in result.effects], len(logged_calls(log))) == (["made"], 3)


def test_nothing_runs_after_a_command_that_was_killed_or_refused(supervisor, workspace):
    hood = supervisor(agent({"deny_commands": ["mkdir"]}))
    assert exit_codes(shell(hood, "sleep 20", "touch a", timeout_ms=200)) == [None, 1]
    # As one line, this only prints.
    assert shell(hood, "cat <<E", "mkdir b", "touch c", "E").status != "executed"
    assert not [*workspace.iterdir()]


@pytest.mark.parametrize("first", ["cd sub", "export A=sub", "A=sub"])
def test_no_command_runs_without_the_state_that_it_counts_on(supervisor, workspace, first):
    hood = supervisor(agent({"persistent": False}))
    (workspace / "sub").mkdir()
    assert codes(shell(hood, first, "touch ./$A/made")) == ["unsupported_call"]
    assert exit_codes(shell(hood, f"{first} && touch ./$A/made", "ls sub/made")) == [0, 0]


@pytest.mark.parametrize("count", [1, 3])
def test_the_commands_share_max_output_length(hood, count):
    output = shell(hood, *["seq 5000"] * count, max_output_length=2000).reply()["output"]
    assert 1500 < sum(len(each["stdout"] + each["stderr"]) for each in output) <= 2020
    assert all("left out" in each["stdout"] and "\n5000\n" in each["stdout"] for each in output)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("function_call", {"name": "none", "arguments": "{"}),
        ("shell_call", {"action": {"commands": ["true", "true"]}}),
        ("apply_patch_call", {"operation": {}}),
    ],
)
def test_an_output_goes_back_to_its_caller(hood, kind, fields):
    caller = {"type": "program", "caller_id": "p"}
    assert item(hood, kind, caller=caller, **fields)[0].reply()["caller"] == caller


def test_openais_patches_and_shell(hood, workspace):
    assert patch(hood, "create_file", "a", diff="+one\n+two\n").reply()["status"] == "completed"
    patch(hood, "update_file", "a", diff="@@\n one\n-two\n+2\n")
    [ran] = item(
        hood, "shell_call", action={"commands": ["cat a", "exit 3"], "max_output_length": 9}
    )
    assert (ran.stdout, ran.reply()["max_output_length"]) == ("one\n2\n", 9)
    assert exit_codes(ran) == [0, 3]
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
