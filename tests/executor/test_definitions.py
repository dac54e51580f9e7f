"""Names and schemas, as each provider accepts them."""

import json
import re

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import tool
from fumehood.adapters.framework_tools import definitions
from fumehood.executor.formats import schemas
from fumehood.executor.formats.known import FORMATS
from support import codes

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))
PAIR = {"type": "array", "items": [TEXT, NUMBER], "additionalItems": False}


def offered(schema, format="anthropic"):
    return schemas.definition("a", "", schema, FORMATS[format])["parameters"]


def with_tool(supervisor, name):
    @tool(name=name, risk_level="low", description="A.")
    def declared(城市: str):
        return 城市

    return supervisor({"session": {"tools": []}}, tools=[declared])


@given(st.text(min_size=1))
def test_every_provider_takes_an_alias(name):
    for format in FORMATS.values():
        assert re.fullmatch(format.tool_name, schemas.alias(name))
        assert re.fullmatch(format.parameter_name, schemas.alias(name))


@pytest.mark.parametrize("name", ["2fa", "查询", "a" * 100])
def test_a_framework_gets_names_that_every_provider_takes(supervisor, name):
    hood = with_tool(supervisor, name)
    [definition] = definitions(hood)
    [parameter] = definition.parameters["required"]
    assert re.fullmatch(r"[A-Za-z_]\w{,63}", definition.name, re.ASCII)
    assert parameter.isascii()
    assert definition.parameters["properties"][parameter]["title"] == "城市"
    assert hood.call(definition.tool, {parameter: "x"}).value == "x"
    assert codes(hood.call(name, {parameter: "x", "城市": "y"})) == ["ambiguous_proposal"]


def test_gemini_is_answered_under_the_name_that_it_called(supervisor):
    hood = with_tool(supervisor, "2fa")
    [declared] = hood.tools("gemini")[0]["functionDeclarations"]
    [result] = hood.submit({"functionCall": {"name": declared["name"], "args": {"城市": "x"}}})
    assert (result.tool, result.value) == ("2fa", "x")
    assert result.reply()["functionResponse"]["name"] == declared["name"] != "2fa"


def test_a_name_changes_only_for_those_that_refuse_it(supervisor):
    hood = with_tool(supervisor, "notes:list")
    assert hood.tools("gemini-interactions")[0]["name"] == "notes:list"
    assert hood.tools("mcp")[0]["name"] == schemas.alias("notes:list")
    assert [*hood.tools("openai")[0]["function"]["parameters"]["properties"]] == ["城市"]


@pytest.mark.parametrize("format", ["anthropic", "openai", "openai-responses"])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"$schema": DRAFT_7, "properties": {"a": PAIR}}, ["x", 1], ["x", 1, 2]),
        ({"properties": {"a": {"type": "array", "prefixItems": [TEXT]}}}, ["x", 1], [1]),
        ({"properties": {"a": {"anyOf": [{"type": ["array", "null"]}]}}}, [1], 1),
        (
            {"$schema": DRAFT_4, "properties": {"a": {"minimum": 0, "exclusiveMinimum": True}}},
            1,
            0,
        ),
        ({"oneOf": [{"properties": {"a": TEXT}}, {"properties": {"a": NUMBER}}]}, 1, None),
        ({"allOf": [{"properties": {"a": TEXT}}], "not": {"required": ["b"]}}, "x", 1),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": TEXT}}}}, "x", 1),
        ({"properties": {"$b": TEXT, "a": {"$ref": "#/properties/$b"}}}, "x", 1),
        ({"properties": {"a": {"$ref": "#/anyOf/0/properties/b"}},
          "anyOf": [{"properties": {"b": TEXT}}]}, "x", 1),
        ({"properties": {"a": {"$ref": "#"}, "b": TEXT}}, {"a": {"b": "x"}}, {"a": {"b": 1}}),
    ],
)  # fmt: skip
def test_a_schema_keeps_its_meaning_in_a_form_that_is_accepted(format, schema, good, bad):
    shown = offered(schema, format)
    for each in (jsonschema_rs.validator_for(schema), jsonschema_rs.Draft202012Validator(shown)):
        assert (each.is_valid({"a": good}), each.is_valid({"a": bad})) == (True, False)
    assert not shown.keys() & {"allOf", "anyOf", "oneOf", "not", "$ref"}
    nodes = []
    json.loads(json.dumps(shown), object_hook=lambda node: nodes.append(node) or node)
    assert all(type(node["items"]) is dict for node in nodes if "array" in node.get("type", ()))


def test_a_rule_that_leaves_the_root_is_told_and_still_enforced(supervisor):
    either = [{"required": ["id"]}, {"required": ["title"]}]
    parameters = {"type": "object", "properties": {"id": TEXT, "title": TEXT}, "anyOf": either}
    hood = supervisor({"tools": [{"name": "a", "description": "A.", "parameters": parameters}]})
    assert json.dumps(either) in hood.tools("anthropic")[0]["input_schema"]["description"]
    assert hood.tools("mcp")[0]["inputSchema"] == parameters
    assert codes(hood.check("a", {})) == ["any_of"]


def test_data_is_not_taken_for_a_schema():
    schema = {"type": "object", "properties": {"items": {"default": {"type": "array"}}}}
    assert offered(schema) == schema
