"""Where the schema would stall, these would not finish."""

import select
import socket

import pytest

from fumehood.executor.tools.schema import Schema


def codes(schema, value, **extra):
    return [f.code for f in Schema({"properties": {"v": schema}, **extra}).findings({"v": value})]


@pytest.mark.parametrize(
    ("pattern", "value", "expected"),
    [
        (r"\.md$", "a.md\n", ["pattern"]),
        (r"^\d$", "\u0663", ["pattern"]),
        ("^(a+)+$", "a" * 100_000 + "!", ["pattern"]),
        (r"^(?!\.)", "a", []),
        (r"^(?!\.)", ".a", ["pattern"]),
        (r"^(?!\.)", "a" * 5000, ["too_complex"]),
    ],
    ids=range(6),
)
def test_patterns(pattern, value, expected):
    assert codes({"pattern": pattern}, value) == expected


def test_giving_up_on_a_pattern_is_never_a_pass():
    costly = {"pattern": r"^(a*)(a*)(a*)(a*)\1\2\3\4$"}
    assert codes({"not": costly}, "b") == []
    assert codes({"not": costly}, "a" * 200 + "b") == ["too_complex"]
    assert codes({"items": {"not": costly}}, ["a" * 13 + "b"] * 500_000) == ["too_complex"]


def test_deep_or_wide_arguments_are_decided_without_a_full_explanation():
    lists = [{"type": "array", "items": {"$ref": "#/$defs/n"}, "maxItems": n} for n in (5, 6)]
    definitions = {"$defs": {"n": {"anyOf": [*lists, {"type": "integer"}]}}}
    good, bad = 1, "a"
    for _ in range(60):
        good, bad = [good], [bad]
    assert codes({"$ref": "#/$defs/n"}, good, **definitions) == []
    assert codes({"$ref": "#/$defs/n"}, bad, **definitions) == ["schema_mismatch"]
    assert codes({"items": {"type": "string"}}, [0] * 500_000) == ["type"]


def test_earlier_drafts_follow_the_schema_keyword():
    bound = {"maximum": 1, "exclusiveMaximum": True}
    draft4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
    assert codes(bound, 1, **draft4) == ["exclusive_maximum"]
    with pytest.raises(ValueError, match="exclusiveMaximum"):
        codes(bound, 1)


def test_tool_without_parameters_refuses_any():
    for schema in (
        {"additionalProperties": False},
        {"properties": {}, "additionalProperties": False},
    ):
        assert [f.code for f in Schema(schema).findings({"a": 1})] == ["additional_properties"]


def test_references_are_never_fetched(tmp_path):
    (tmp_path / "s.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in (
            f"http://127.0.0.1:{listener.getsockname()[1]}/s",
            (tmp_path / "s.json").as_uri(),
        ):
            with pytest.raises(ValueError, match="disabled"):
                Schema({"$ref": target})
        assert select.select([listener], [], [], 0)[0] == []
