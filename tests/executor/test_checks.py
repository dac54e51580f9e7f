"""The layers, through `check`, where nothing runs."""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import CASES, SECRET, codes, listing, write

FILES = {"session": {"mode": "auto", "tools": ["read_file", "write_file", "append_checklist"]}}


@pytest.fixture
def course(supervisor):
    return supervisor(CASES / "tool_schemas.json")


def test_every_objecting_layer_is_listed_in_order(course):
    result = course.check("create_note", {"filename": "../../outside", "content": "x"})
    assert [(finding.layer, finding.code) for finding in result.findings] == [
        ("schema", "pattern"),
        ("path", "path_traversal"),
        ("path", "extension_not_allowed"),
        ("content", "blocked_pattern"),
    ]


def test_check_runs_and_logs_nothing(course, workspace, log):
    assert course.check("create_note", {"filename": "a.md", "content": "x"}).status == "allowed"
    assert (listing(workspace), log.exists()) == ([], False)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("3/4... or a\\b", []),
        ("x" * 500, []),
        ("字" * 501, ["max_length", "content_too_long"]),
        ("<ScRiPt>", ["blocked_pattern"]),
        (5, ["type"]),
    ],
)
def test_global_rules_on_content(course, content, expected):
    assert codes(course.check("create_note", {"filename": "a.md", "content": content})) == expected


def test_blocked_patterns_reach_nested_values_and_keys(supervisor):
    tool = {"name": "t", "risk_level": "low", "parameters": {"type": "object"}}
    hood = supervisor({"tools": [tool], "global_rules": {"blocked_patterns": ["bad"]}})
    assert codes(hood.check("t", {"a": [{"b": "BAD"}]})) == ["blocked_pattern"]
    assert codes(hood.check("t", {"a": {"bad": 1}})) == ["blocked_pattern"]
    assert codes(hood.check("t", {"a": [{"b": "good"}]})) == []


def test_unknown_key_is_refused_with_the_valid_names(hood):
    (finding,) = hood.check("calc", {"expression": "1", "expresion": "2"}).findings
    assert finding.code == "additional_properties"
    assert "valid names are: expression" in finding.message


def test_nothing_is_repaired(hood):
    assert codes(hood.check("Calc", {"expression": "1"})) == ["unknown_tool"]
    assert codes(hood.check("calc", {"expression": 1})) == ["type"]
    assert codes(hood.check("calc", '{"expression": "1"}')) == ["invalid_arguments"]


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("a/../b.txt", None),
        ("..a", None),
        ("../x", "path_traversal"),
        ("../ws2/x", "path_traversal"),
        ("out/x", "path_traversal"),
        ("dangling", "path_traversal"),
        ("", "invalid_path"),
        ("a\0b", "invalid_path"),
        ("x" * 256, "invalid_path"),
        (".", "not_a_file"),
        ("fifo", "not_a_file"),
        ("loop", "not_a_file"),
        (".env", "hidden_path"),
        ("alias", "hidden_path"),
        (".git/hooks/pre-commit", "protected_path"),
        ("sub/.git", "protected_path"),
        ("nul", "reserved_name"),
        ("docs/COM1.txt", "reserved_name"),
        ("console.txt", None),
    ],
)
def test_paths_for_writing(supervisor, workspace, tmp_path, path, code):
    (workspace / "out").symlink_to(tmp_path)
    (workspace / "dangling").symlink_to(tmp_path / "absent")
    (workspace / "loop").symlink_to("loop")
    (workspace / "alias").symlink_to(write(workspace / ".env", SECRET))
    os.mkfifo(workspace / "fifo")
    result = supervisor(FILES).check("write_file", {"path": path, "content": ""})
    assert codes(result) == ([code] if code else [])


def test_absolute_path_is_judged_by_where_it_leads(supervisor, workspace, tmp_path):
    hood = supervisor(FILES)
    assert codes(hood.check("read_file", {"path": str(workspace / "a")})) == []
    assert codes(hood.check("read_file", {"path": str(tmp_path / "a")})) == ["path_traversal"]


def test_extension_rule_looks_through_links(course, workspace):
    (workspace / "a.md").symlink_to(write(workspace / "code.py"))
    result = course.check("append_checklist", {"filename": "a.md", "item": "x"})
    assert codes(result) == ["extension_not_allowed"]


@pytest.fixture
def among_links(supervisor, workspace):
    (workspace / "a/a").mkdir(parents=True)
    (workspace / "up").symlink_to("..")
    (workspace / "down").symlink_to("a/a")
    return supervisor(FILES)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.lists(st.sampled_from(["..", ".", "", "a", "ws", "up", "down", "é"]), max_size=7))
def test_no_allowed_path_leads_outside(among_links, workspace, names):
    path = "/".join([*names, "file"])
    if path.startswith("/"):
        path = f"{workspace}{path}"
    allowed = among_links.check("read_file", {"path": path}).status == "allowed"
    assert allowed == (workspace / path).resolve().is_relative_to(workspace)


@pytest.mark.parametrize(
    ("mode", "filesystem", "risk", "expected"),
    [
        (None, "write", "low", "allowed"),
        (None, "read", "medium", "needs_approval"),
        ("read-only", "read", "medium", "allowed"),
        ("read-only", "write", "low", "rejected"),
        ("read-only", "read", "high", "needs_approval"),
        ("confirm", "read", "medium", "allowed"),
        ("confirm", "write", "low", "needs_approval"),
        ("auto", "write", "medium", "allowed"),
        ("auto", "none", "high", "needs_approval"),
        ("auto", "none", "forbidden", "rejected"),
    ],
)
def test_mode_and_risk(supervisor, mode, filesystem, risk, expected):
    tool = {"name": "t", "risk_level": risk, "permissions": {"filesystem": filesystem}}
    hood = supervisor({"session": {"mode": mode}, "tools": [tool]})
    assert hood.check("t", {}).status == expected


def test_built_in_outside_the_session_is_not_allowed(hood):
    assert codes(hood.check("write_file", {"path": "a", "content": ""})) == ["tool_not_allowed"]
