"""All that a wrapped server says reaches the model or the client, or leaves a note."""

import asyncio
import base64
import json
import random
import re
import sys
from pathlib import Path

import mcp_types as types
import pytest
from mcp import Client, MCPError

from fumehood import Supervisor
from fumehood.adapters import mcp_server
from fumehood.adapters.mcp_calls import McpCalls, mcp_client
from fumehood.executor.wrapping.mcp_client import answered_id
from support import SECRET, logged_calls, warned

SCRIPT, GARDEN = (str(Path(__file__).with_name(f"{n}_mcp.py")) for n in ("scripted", "garden"))
PNG = re.search('PNG = "(.*)"', Path(SCRIPT).read_text())[1]
PONG = '{"jsonrpc": "2.0", "id": <ID>, "result": {"content": [{"type": "text", "text": "pong"}]}}'
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3
generations = pytest.mark.parametrize("mode", ["legacy", "auto"])


def text(words):
    return {"type": "text", "text": words}


def encoded(content):
    return base64.b64encode(content).decode()


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "garden://a", **fields}}


@pytest.fixture(scope="module")
def answering(tmp_path_factory):
    """Gives the result of a call that the server answers with these bytes, or these fields."""
    workspace, state = (tmp_path_factory.mktemp(name) for name in ("ws", "state"))
    policy = {"session": {"mode": "auto"}, "sandbox": {"read": [SCRIPT], "timeout": 30}}
    options = {"audit": state / "log.db", "secrets": [SECRET], "wrap": [sys.executable, SCRIPT]}
    with Supervisor(workspace, policy, **options) as hood:

        def call(*content, line=None, redact=True, **fields):
            result = json.dumps({"content": content, **fields})
            line = line or f'{{"jsonrpc": "2.0", "id": <ID>, "result": {result}}}'
            (workspace / "answer").write_bytes(line.encode(errors="surrogateescape"))
            return hood.call("say", redact=redact)

        yield call


@pytest.mark.parametrize("data", [{"trees": ["alder", None]}, {"result": 0}, {}])
@pytest.mark.parametrize("is_error", [False, True])
@pytest.mark.parametrize("summary", [[], [text("Found.")]])
def test_structured_data_reaches_the_model(answering, data, is_error, summary):
    result = answering(*summary, structuredContent=data, isError=is_error)
    assert json.dumps(data) in result.text
    assert ("Found." in result.text) == bool(summary)
    assert result.status == ("failed" if is_error else "executed")


@pytest.mark.parametrize(
    ("texts", "data"),
    [
        (['{\n "b": 1, "a": 2}'], {"a": 2, "b": 1}),
        (["one"], {"content": "one"}),
        (["true"], {"result": True}),
        (["one", '{"a": 1}'], {"result": ["one", {"a": 1}]}),
    ],
)
def test_data_that_repeats_the_text_is_given_once(answering, texts, data):
    result = answering(*map(text, texts), structuredContent=data)
    assert (result.value, result.served["structuredContent"]) == ("\n".join(texts), data)


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"type": "resource_link", "uri": "garden://a", "name": "plan"}, ["garden://a", "plan"]),
        ({"type": "audio", "mimeType": "audio/wav", "data": "AP8="}, ["audio/wav: 2 bytes"]),
        ({"type": "image", "mimeType": "image/svg+xml", "data": encoded(b"<svg/>")}, ["<svg/>"]),
        (resource(text="north"), ["garden://a", "north"]),
        (resource(blob=encoded("a,é".encode())), ["garden://a", "a,é"]),
        (resource(blob="AP8=", mimeType="application/pdf"), ["application/pdf: 2 bytes"]),
    ],
)
def test_each_kind_of_part_is_shown_or_named(answering, part, words):
    told = answering(part).text
    assert [each for each in words if each not in told] == []


@pytest.mark.parametrize("is_error", [False, True])
def test_pictures_come_from_resources_and_errors_too(answering, is_error):
    picture = {"type": "image", "mimeType": "image/png", "data": PNG}
    parts = [picture, resource(blob=f"{PNG[:8]}\n{PNG[8:]}", mimeType="image/png")]
    result = answering(*parts, structuredContent={"content": parts}, isError=is_error)
    assert (len(result.images), PNG in result.text) == (2, False)


def test_a_long_error_is_whole(answering):
    lines = "\n".join(f"test {number} failed" for number in range(500))
    assert lines in answering(text(lines), isError=True).text


def test_a_protocol_errors_data_is_shown(answering):
    error = json.dumps({"code": -32602, "message": "bad", "data": {"field": "depth"}})
    assert "depth" in answering(line=f'{{"jsonrpc": "2.0", "id": <ID>, "error": {error}}}').error


@pytest.mark.parametrize("secret", [SECRET, TOKEN])
def test_no_kind_of_part_carries_a_secret(answering, secret):
    parts = [resource(blob=encoded(start + secret.encode())) for start in (b"a ", b"\0\xff ")]
    parts += [{"type": "audio", "mimeType": "audio/wav", "data": parts[1]["resource"]["blob"]}]
    data = {"note": f"a\n{secret}"}
    result = answering(*parts, structuredContent=data)
    assert secret not in result.text + json.dumps(result.served)
    (audio,) = result.served["content"]
    assert base64.b64decode(audio["data"]) == b"[REDACTED]"
    exact = answering(*parts, structuredContent=data, redact=False)
    assert (exact.served["content"], exact.served["structuredContent"]) == (parts[1:], data)
    assert secret not in exact.text


@pytest.mark.parametrize(
    "line",
    [
        PONG[:-2],
        f"working...{PONG}",
        json.dumps(json.loads(PONG.replace("<ID>", '"<ID>"')), indent=1),
        '{"jsonrpc": "2.0", "id": <ID>}',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}',
        PONG.replace('"type": "text"', '"type": "smell"'),
        PONG.replace('"text", "text": "pong"', '"audio", "mimeType": "audio/wav", "data": "A"'),
    ],
)
def test_an_unreadable_answer_fails_its_call_alone(answering, line):
    result = answering(line=line)
    assert (result.status, "cannot be read" in result.text) == ("failed", True)
    after = answering(line=PONG)
    assert (after.value, "sandbox_restarted" in warned(after)) == ("pong", False)


@pytest.mark.parametrize("broken", ["\\ud83d", "\udcff"])
def test_a_broken_character_does_not_lose_the_answer(answering, broken):
    assert answering(line=PONG.replace("pong", f"pong{broken}")).value == "pong\ufffd"


def test_a_logged_answer_does_not_fail_the_call(answering):
    assert answering(line=f"sending {PONG}\n{PONG}").value == "pong"


def test_a_cut_answer_is_never_taken_for_another_requests():
    chance = random.Random(1)
    for _ in range(300):
        result = {"result": {"rows": [{"id": 3}] * chance.randrange(80)}}
        fields = [("jsonrpc", "2.0"), ("id", 7), *result.items()]
        chance.shuffle(fields)
        line = json.dumps(dict(fields)).encode()
        assert answered_id(line[: -chance.randrange(1, 30)] + b"\n", 7) in (7, None), line
    for line in (b"ready", b'{"level": 30, "id": 7}', b'got {"jsonrpc": "2.0", "id": 7, "method":'):
        assert answered_id(line, 7) is None


@pytest.fixture
def in_the_garden(supervisor):
    """Runs `script(client)` with the SDK's client, through the supervisor to the SDK's server."""

    def run(script, mode, session=(), **options):
        sandbox = {"read": [GARDEN], "set_env": {"WORD": SECRET}}
        policy = {"session": {"mode": "auto", **dict(session)}, "sandbox": sandbox}
        wrap = [sys.executable, GARDEN]
        hood = supervisor(policy, wrap=wrap, secrets=[SECRET], approver=mcp_client)

        async def main():
            server = mcp_server.build_server(hood, McpCalls(hood))
            async with asyncio.timeout(60), Client(server, mode=mode, **options) as client:
                await script(client)

        asyncio.run(main())
        hood.close()

    return run


@generations
def test_a_client_gets_all_that_the_server_offers(in_the_garden, workspace, log, mode, monkeypatch):
    monkeypatch.setattr(mcp_server, "_NOTICE_SECONDS", 0.05)
    notices = []

    async def note(*notice):
        notices.append(notice)
        if [each[1:] for each in notices].count((4, "first bed [REDACTED]")) == 3:
            (workspace / "enough").touch()

    async def script(client):
        assert (client.protocol_version >= "2026") == (mode == "auto")
        assert client.instructions == "Water first. [REDACTED]"
        oldest, *others = (await client.list_tools()).tools
        assert [each.name for each in others] == ["birdsong", "water"]
        assert (oldest.title, oldest.output_schema["required"]) == ("Oldest tree", ["name", "age"])
        tree = await client.call_tool("oldest")
        assert tree.structured_content == {"name": "alder [REDACTED]", "age": None}
        _, song = (await client.call_tool("birdsong")).content
        assert base64.b64decode(song.data) == b"RIFF\0\xff"

        await client.call_tool("water", progress_callback=note)
        numbers = [each[0] for each in notices]
        assert (numbers == sorted(set(numbers)), 1 in numbers) == (True, True)

        (plan,) = (await client.list_resources()).resources
        assert (plan.uri, plan.icons) == ("garden://plan", None)
        assert (await client.read_resource(plan.uri)).contents[0].text == "north [REDACTED]"
        (seeds,) = (await client.list_resource_templates()).resource_templates
        for kind, content in [("plain", b"\0\xffseeds"), ("secret", b"[REDACTED]")]:
            read = await client.read_resource(seeds.uri_template.format(kind=kind))
            assert base64.b64decode(read.contents[0].blob) == content
        with pytest.raises(MCPError, match="garden://none"):
            await client.read_resource("garden://none")
        (prune,) = (await client.list_prompts()).prompts
        prompt = await client.get_prompt(prune.name, {"tree": "birch"})
        assert prompt.messages[0].content.text == "Prune the birch."

    in_the_garden(script, mode)
    logged = [(each["tool"], each["arguments"]) for each in logged_calls(log)]
    assert ("mcp_read_resource", {"uri": "garden://plan"}) in logged


@generations
def test_reading_a_resource_needs_approval_and_listing_does_not(in_the_garden, mode):
    answers = [True, False]

    async def user(*_):
        return types.ElicitResult(action="accept", content={"approve": answers.pop()})

    async def script(client):
        (plan,) = (await client.list_resources()).resources
        with pytest.raises(MCPError, match="approval_denied"):
            await client.read_resource(plan.uri)
        assert "north" in (await client.read_resource(plan.uri)).contents[0].text

    in_the_garden(script, mode, {"mode": "confirm"}, elicitation_callback=user)


def test_a_list_of_tools_leaves_resources_and_prompts_out(in_the_garden):
    async def script(client):
        assert client.server_capabilities.resources is client.server_capabilities.prompts is None
        assert (await client.call_tool("mcp_read_resource", {"uri": "garden://plan"})).is_error

    in_the_garden(script, "legacy", {"tools": ["oldest"]})
