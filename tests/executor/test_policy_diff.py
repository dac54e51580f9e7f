import dataclasses
import re
import tomllib
import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.executor import Policy
from fumehood.executor.policy.diff import policy_changes
from fumehood.executor.policy.document import Document
from fumehood.executor.policy.schema_diff import schema_changes
from fumehood.executor.policy.starter import STARTER
from fumehood.executor.tools.schema import Schema
from support import output, write

OPPOSITE = {"adds": "removes", "removes": "adds", "changes": "changes"}
TOOL = {"name": "t", "parameters": {"properties": {"p": {}}}}
EXAMPLE_MARK = re.compile(r"^#(?=[\w\[])", re.MULTILINE)


def load(policy):
    return Policy.load(policy) if isinstance(policy, str) else Policy.from_dict(policy)


def changes(a, b):
    return policy_changes(load(a), load(b))


def directions(a, b):
    return [(change.direction, change.key) for change in changes(a, b)]


def setting(key, value):
    """A policy with one key set, or left out for None. Keys under `tools` are the tool t's."""
    *tables, name = key.split(".")
    document = {} if value is None else {name: value}
    for table in reversed(tables):
        entry = {"tools": TOOL, "credentials": {"env": "A", "hosts": ["a.test"]}}.get(table)
        document = {table: [entry | document] if entry else document}
    return document


def rate(calls, seconds):
    return {"calc": {"calls": calls, "seconds": seconds}}


def policy_keys(table=Document, prefix=""):
    for field in dataclasses.fields(table):
        inner = (typing.get_args(field.type) or [field.type])[0]
        if dataclasses.is_dataclass(inner):
            yield from policy_keys(inner, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


SETTINGS = [
    ("session.mode", "read-only", "confirm", "adds"),
    ("session.mode", "confirm", "auto", "adds"),
    ("session.mode", None, "auto", "adds"),
    ("session.mode", None, "confirm", "changes"),
    ("session.mode", None, "read-only", "changes"),
    ("session.tools", ["calc"], ["calc", "read_file"], "adds"),
    ("session.programs", ["ls"], ["git", "ls"], "adds"),
    ("session.programs", [], None, "adds"),
    ("session.deny", None, ["curl"], "removes"),
    ("session.deny_commands", None, ["git push"], "removes"),
    ("session.allow_commands", None, ["git status"], "adds"),
    ("session.overwrite", None, "allow", "adds"),
    ("session.max_reply", "30KB", None, "adds"),
    ("session.persistent", False, True, "adds"),
    ("session.max_reply", 9000, "30KB", "adds"),
    ("sandbox.set_env", None, {"CI": "1"}, "adds"),
    ("sandbox.set_env", {"CI": "0"}, {"CI": "1"}, "changes"),
    ("sandbox.disposable", None, True, "adds"),
    ("sandbox.disposable", False, None, "adds"),
    ("sandbox.image", None, "docker://debian", "changes"),
    ("sandbox.workdir", "/app", "/work", "changes"),
    ("sandbox.cache", None, True, "adds"),
    ("sandbox.live", [], ["data"], "adds"),
    ("sandbox.disk", None, "20GiB", "adds"),
    ("session.keep_undo", None, False, "adds"),
    ("sandbox.cache_size", None, "5GiB", "adds"),
    ("session.rate_limits", None, rate(1, 60), "removes"),
    ("session.rate_limits", rate(1, 60), rate(2, 60), "adds"),
    ("session.rate_limits", rate(1, 60), rate(1, 30), "adds"),
    ("session.rate_limits", rate(1, 1), rate(60, 60), "changes"),
    ("session.approval_timeout", None, 5, "changes"),
    ("session.scan", None, True, "changes"),
    ("session.scan_patterns", None, ["x"], "changes"),
    ("session.effects", None, False, "changes"),
    ("session.require_kernel", None, True, "removes"),
    ("session.mode", "confirm", "review", "adds"),
    ("sandbox.read", None, ["/opt"], "adds"),
    ("sandbox.write", None, ["/opt"], "adds"),
    ("sandbox.env", None, ["TZ"], "adds"),
    ("sandbox.hide", None, ["*.pem"], "removes"),
    ("sandbox.hide", None, ["!.env"], "adds"),
    ("sandbox.hide", ["*.pem", "!a.pem"], ["!a.pem", "*.pem"], "changes"),
    ("sandbox.hide", ["*.pem", "!a.pem"], ["*.pem", "!a.pem", "*.pem"], "changes"),
    ("sandbox.timeout", None, 61, "adds"),
    ("sandbox.cpu", None, 1000, "removes"),
    ("sandbox.processes", None, 8, "removes"),
    ("sandbox.memory", "900MiB", "1GiB", "adds"),
    ("sandbox.file_size", None, "2GiB", "adds"),
    ("sandbox.scratch", None, "1MiB", "removes"),
    ("sandbox.max_output", None, 1000, "removes"),
    ("global_rules.max_content_length", 0, None, "adds"),
    ("global_rules.allowed_extensions", [".md"], [".md", ".py"], "adds"),
    ("global_rules.allowed_extensions", [], None, "adds"),
    ("global_rules.blocked_patterns", None, ["eval("], "removes"),
    ("global_rules.audit_log", None, "audit.log", "changes"),
    ("tools.command", ["ls"], ["ls", "-a"], "changes"),
    ("tools.function", f"{__file__}:load", f"{__file__}:rate", "changes"),
    ("session.untrusted_paths", None, ["inbox/"], "removes"),
    ("session.check_links", None, True, "removes"),
    ("tools.returns", None, "untrusted", "removes"),
    ("tools.sends", None, True, "removes"),
    ("tools.paths", None, ["p"], "removes"),
    ("tools.risk_level", None, "low", "adds"),
    ("tools.risk_level", "high", "forbidden", "removes"),
    ("tools.permissions.filesystem", "read", "write", "adds"),
    ("tools.permissions.network", "none", ["a.test"], "adds"),
    ("session.ask_network", None, True, "adds"),
    ("sandbox.network", ["a.b.test"], ["*.b.test"], "adds"),
    ("sandbox.network", ["a.test", "*.b.test"], ["*"], "adds"),
    ("sandbox.network", ["GET a.test/x"], ["a.test"], "adds"),
    ("sandbox.network", ["GET a.test/x"], ["GET a.test"], "adds"),
    ("sandbox.network", ["GET a.test"], ["GET,POST a.test"], "adds"),
    ("sandbox.network", ["*", "GET a.test"], ["*"], "adds"),
    ("sandbox.network", ["GET *"], ["GET *", "a.test"], "adds"),
    ("sandbox.deny_network", None, ["a.test"], "removes"),
    ("sandbox.deny_network", ["a.b.test:443"], ["*.b.test"], "removes"),
    ("sandbox.sockets", None, ["$SSH_AUTH_SOCK"], "adds"),
    ("sandbox.hosts", None, {"a.test": "127.0.0.1"}, "changes"),
    ("sandbox.publish", None, [8000], "adds"),
    ("credentials.hosts", ["a.test:443"], ["a.test"], "adds"),
    ("credentials.header", None, "X-Key", "changes"),
    ("credentials.methods", ["GET"], None, "adds"),
    ("tools.parameters", {}, {"required": ["p"]}, "removes"),
]


@pytest.mark.parametrize(("key", "old", "new", "direction"), SETTINGS)
def test_each_key_has_its_direction_both_ways(key, old, new, direction):
    a, b = setting(key, old), setting(key, new)
    ((forward, reported),) = directions(a, b)
    assert forward == direction
    assert key.rpartition(".")[2] in reported.split(".")
    assert directions(b, a) == [(OPPOSITE[direction], reported)]


def test_every_policy_key_has_a_case_above():
    identifies_or_describes = {"tools.name", "tools.description", "credentials.env"}
    assert set(policy_keys()) - {key for key, *_ in SETTINGS} == identifies_or_describes | {
        "extends",  # It is compared by what it brings.
        "tools.permissions.scope",  # It has one possible value.
        "sandbox.gpu",  # So has this.
    }


@pytest.mark.parametrize(
    ("key", "old", "new"),
    [
        ("session.tools", ["calc", "read_file"], ["read_file", "calc", "calc"]),
        ("session.deny", ["a", "b"], ["b", "a"]),
        ("sandbox.timeout", None, 60),
        ("sandbox.memory", None, "2048MiB"),
        ("sandbox.read", ["/opt/data"], ["/opt/./data/"]),
        ("sandbox.hide", ["a", "b", "!c"], ["b", "a", "!c"]),
        ("global_rules.allowed_extensions", [".md"], [".MD"]),
        ("global_rules.blocked_patterns", ["Eval"], ["eval"]),
        ("tools.risk_level", None, "medium"),
        ("tools.description", "One.", "Another."),
    ],
)
def test_another_spelling_is_no_change(key, old, new):
    assert changes(setting(key, old), setting(key, new)) == []


def test_presets_are_compared_by_their_effect():
    assert directions("analysis", "batch") == [
        ("removes", "tools.run_terminal.permissions.filesystem"),
        ("adds", "session.mode"),
        ("removes", "session.programs"),
    ]


def test_a_new_tool_is_shown_with_its_rights():
    (change,) = changes({}, {"tools": [{"name": "t", "command": ["ls"]}]})
    assert (change.direction, change.key, change.old) == ("adds", "tools.t", None)
    assert change.new == {"filesystem": "none", "risk_level": "medium", "command": ("ls",)}


def test_a_tool_that_cannot_be_called_adds_nothing_but_is_reported():
    unlisted = {"session": {"tools": []}}
    assert directions({}, setting("tools.risk_level", "forbidden")) == [("changes", "tools.t")]
    assert directions({}, unlisted | {"tools": [TOOL]}) == [("changes", "tools.t")]
    adjusted = unlisted | {"tools": [{"name": "run_terminal", "risk_level": "low"}]}
    assert directions({}, adjusted) == [("changes", "tools.run_terminal.risk_level")]


def test_losing_write_access_in_a_read_only_session_is_not_called_a_removal():
    a = {"session": {"mode": "read-only", "tools": ["run_terminal"]}}
    b = a | {"tools": [{"name": "run_terminal", "permissions": {"filesystem": "read"}}]}
    assert directions(a, b) == [("changes", "tools.run_terminal.permissions.filesystem")]


def test_declaring_a_path_under_a_length_limit_has_no_direction():
    limit = setting("global_rules.max_content_length", 5)
    a, b = (limit | setting("tools.paths", paths) for paths in ([], ["p"]))
    assert directions(a, b) == [("changes", "tools.t.paths")]


CLOSED = {"additionalProperties": False}
NOT_P = {"not": {"$ref": "#/properties/p"}}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"maxLength": 5}, {"maxLength": 6}, "adds .maxLength"),
        ({}, {"minimum": 0}, "removes .minimum"),
        ({"minItems": 2}, {"minItems": 1}, "adds .minItems"),
        ({"exclusiveMinimum": True}, {"exclusiveMinimum": False}, "changes .exclusiveMinimum"),
        ({"enum": [1]}, {"enum": [1, True]}, "adds .enum"),
        ({}, {"const": None}, "removes .const"),
        ({"type": "integer"}, {"type": "number"}, "adds .type"),
        ({}, {"uniqueItems": True}, "removes .uniqueItems"),
        ({}, {"pattern": "a"}, "removes .pattern"),
        ({"pattern": "a"}, {"pattern": "b"}, "changes .pattern"),
        ({"default": "a"}, {"default": "b"}, "changes .default"),
        (CLOSED, {}, "adds .additionalProperties"),
        (CLOSED, CLOSED | {"properties": {"p": {}}}, "adds .properties.p"),
        ({}, {"properties": {"p": {"type": "string"}}}, "removes .properties.p.type"),
        ({"items": {"items": {"maximum": 1}}}, {}, "adds .items.items.maximum"),
        ({"items": [{}]}, {"items": [False]}, "changes .items"),
        ({"anyOf": [{"maximum": 1}]}, {"anyOf": [{"maximum": 2}]}, "changes .anyOf"),
        ({"$defs": {"d": {"maximum": 1}}}, {"$defs": {"d": {}}}, "changes .$defs.d.maximum"),
        (NOT_P | {"properties": {"p": False}}, NOT_P | {"properties": {"p": {}}}, "changes "),
        ({"unevaluatedItems": False}, {"unevaluatedItems": False, "items": True}, "changes "),
    ],
)
def test_schema_keywords(old, new, expected):
    direction, key = expected.split(" ")
    for a, b, wanted in ((old, new, direction), (new, old, OPPOSITE[direction])):
        assert [(each.direction, each.key) for each in schema_changes("", a, b)] == [(wanted, key)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"minLength": 0, "required": [], "additionalProperties": True, "title": "T"}),
        ({"type": "number"}, {"type": ["integer", "number"]}),
        ({"enum": [1, 2], "required": ["a", "b"]}, {"enum": [2, 1], "required": ["b", "a"]}),
        ({"anyOf": [{"type": "null"}, CLOSED]}, {"anyOf": [CLOSED, {"type": "null"}]}),
    ],
)
def test_equivalent_schemas_are_no_change(old, new):
    assert list(schema_changes("", old, new)) == []


LEAVES = [
    *({"type": name} for name in ("string", "integer", "number", "array", "object")),
    *({word: bound} for word in ("maxLength", "minLength", "minimum") for bound in (0, 2)),
    *({"enum": values} for values in ([1], [True], [1, "a"])),
    *({}, CLOSED, {"required": ["p"]}, {"pattern": "a"}, {"patternProperties": {"p": {}}}),
]
SCHEMAS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        st.builds(dict.__or__, inner, inner),
        inner.map(lambda schema: {"properties": {"p": schema}}),
        st.builds(
            lambda word, schema: {word: schema},
            st.sampled_from(["items", "additionalProperties", "not"]),
            inner,
        ),
    ),
    max_leaves=4,
)
SCALARS = [None, True, -1, 1, 2.5, "", "a", "bcd"]
VALUES = [{}, *(form for x in SCALARS for form in (x, [x], {"p": x}, {"q": x}, {"p": [x]}))]


@settings(max_examples=500)
@given(SCHEMAS, SCHEMAS, SCHEMAS)
def test_whatever_the_validator_treats_differently_is_reported(shared, one, other):
    old, new = ({"properties": {"x": shared | each}} for each in (one, other))
    reported = {change.direction for change in schema_changes("", old, new)}
    validators = Schema(old), Schema(new)
    for value in VALUES:
        before, after = (not any(each.findings({"x": value})) for each in validators)
        if before != after:
            assert reported & {"changes", "adds" if after else "removes"}, value


def test_the_starter_allows_what_the_default_preset_does(tmp_path):
    assert changes("read-only", str(write(tmp_path / "policy.toml", STARTER))) == []


def test_the_starter_shows_every_key():
    def keys(table, prefix=""):
        for name, value in table.items():
            yield prefix + name
            for inner in value if isinstance(value, list) else [value]:
                if isinstance(inner, dict):
                    yield from keys(inner, f"{prefix}{name}.")

    assert set(policy_keys()) <= set(keys(tomllib.loads(EXAMPLE_MARK.sub("", STARTER))))


def test_the_starter_s_examples_work(tmp_path, workspace, supervisor, monkeypatch):
    text = EXAMPLE_MARK.sub("", STARTER).replace('"calc"]', '"calc", "line_count"]')
    # It must open no fixed port, and not need Linux.
    text = re.sub(r"(?m)^(publish|persistent|image|workdir) = .*", "", text)
    monkeypatch.setenv("API_TOKEN", "dummy-token-0123")
    write(tmp_path / "mytools.py", "def today(): ...\n")
    (tmp_path / "output").mkdir()
    write(workspace / "a.md", "one\ntwo\n")
    hood = supervisor(write(tmp_path / "policy.toml", text))
    assert output(hood.call("line_count", {"path": "a.md"})).split() == ["2", "a.md"]
