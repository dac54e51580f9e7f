"""What an endpoint is sent, and what it cannot make the client do."""

import gzip
import json
import os
import time

import httpx2
import openai
import pytest
from scripted_server import completion, http, is_ambient, scripted

from fumehood.adapters.chat_endpoint import Endpoint
from fumehood.adapters.chat_reply import Stop
from fumehood.adapters.chat_settings import read_settings
from fumehood.executor import ConfigurationError
from support import SECRET

MESSAGES = [{"role": "user", "content": "hello"}]
MIB = 1 << 20


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in filter(is_ambient, list(os.environ)):
        monkeypatch.delenv(name)


def ask(server, timeout=30):
    return Endpoint(read_settings(server.url, "small", timeout))(MESSAGES, [])


def stop_at(step, **options):
    with scripted(step) as server, pytest.raises(Stop) as stopped:
        ask(server, **options)
    assert len(server.requests) <= 1  # Nothing is tried again.
    return stopped.value


def ask_with_the_sdks_defaults(server, **options):
    with openai.OpenAI(base_url=server.url, api_key=SECRET, **options) as client:
        return client.chat.completions.create(model="small", messages=MESSAGES)


def test_only_our_own_key_is_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ambient-key")
    monkeypatch.setenv("OPENAI_ORG_ID", "ambient-organisation")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: ambient-header")
    with scripted(*[completion("hi")] * 3) as server:
        assert ask(server).words == "hi"
        monkeypatch.setenv("FUMEHOOD_API_KEY", f"{SECRET}\r\n")
        ask(server)
        ask_with_the_sdks_defaults(server)
    keyless, keyed, control = server.headers
    assert "authorization" not in keyless
    assert keyed["authorization"] == f"Bearer {SECRET}"
    assert "ambient" not in json.dumps([keyless, keyed])
    assert control["x-gateway"] == "ambient-header"
    assert server.paths[0] == "/v1/chat/completions"
    assert server.requests[0] == {"model": "small", "messages": MESSAGES}


def test_redirect_is_not_followed():
    with scripted(completion("hi")) as elsewhere:
        redirect = http(307, location=f"{elsewhere.url}/chat/completions")
        assert "redirects are not followed" in str(stop_at(redirect))
        assert elsewhere.requests == []
        with scripted(redirect) as server:
            ask_with_the_sdks_defaults(server)
        assert len(elsewhere.requests) == 1


def test_local_endpoint_is_not_reached_through_a_proxy(monkeypatch):
    with scripted(completion("proxy")) as proxy, scripted(completion("direct")) as server:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin)
        assert ask(server).words == "direct"
        assert proxy.requests == []
        httpx2.post(server.url, json={})
        assert len(proxy.requests) == 1


def drip(opening, drops):
    def answer(handler):
        handler.wfile.write(b"HTTP/1.0 " + opening)
        for _ in range(drops):
            if handler.server.closing.wait(0.02):
                return
            handler.wfile.write(b" ")
        handler.wfile.write(json.dumps(completion("at last")).encode())

    return answer


@pytest.mark.parametrize("opening", [b"200 OK\r\n\r\n", b"500 No\r\n\r\n", b"200 OK\r\nX-Slow: a"])
def test_slow_drip_does_not_outlast_the_timeout(opening):
    began = time.monotonic()
    assert stop_at(drip(opening, 3000), timeout=0.4).cause == "timeout"
    assert time.monotonic() - began < 20


def test_drip_within_the_timeout_is_a_reply():
    with scripted(drip(b"200 OK\r\n\r\n", 5)) as server:
        assert ask(server).words == "at last"


@pytest.mark.parametrize("status", [200, 500])
def test_reading_stops_at_the_size_limit(status):
    sent = []

    def flood(handler):
        handler.begin(status)
        for _ in range(256):
            sent.append(handler.wfile.write(b" " * MIB))

    assert stop_at(flood).cause == "too_large"
    assert sum(sent) < 64 * MIB


def test_size_is_counted_after_decompression():
    def padded(size):
        body = b" " * size + json.dumps(completion("hi")).encode()
        return http(200, gzip.compress(body, 1), content_encoding="gzip")

    assert stop_at(padded(9 * MIB)).cause == "too_large"
    with scripted(padded(7 * MIB)) as server:
        assert ask(server).words == "hi"


def saying(**fields):
    return {"choices": [{"message": {"role": "assistant", **fields}}]}


MALFORMED = [
    (http(200, b"<html>"), "not valid JSON"),
    (http(200, b""), "not valid JSON"),
    (http(200, b"\xff"), "not UTF-8"),
    (http(200, b"[" * 100_000), "nested deeper"),
    (http(200, b'{"choices": [], "choices": []}'), "appears twice"),
    ([], '"choices"'),
    ({"choices": []}, '"choices"'),
    ({"choices": completion("a")["choices"] * 2}, '"choices"'),
    ({"choices": [{"delta": {}}]}, '"message"'),
    (saying(role="tool", content="a"), '"role"'),
    (saying(content=7), '"content"'),
    (saying(content="\ud800"), "lone surrogate"),
    (saying(tool_calls={}), '"tool_calls"'),
    (saying(tool_calls=["calc"]), '"tool_calls"'),
    (saying(function_call={"name": "calc"}), '"function_call"'),
]


@pytest.mark.parametrize(("step", "named"), MALFORMED)
def test_malformed_reply_is_named(step, named):
    stop = stop_at(step)
    assert (stop.cause, named in str(stop)) == ("malformed", True)


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (http(401, b"who?"), "401 (who?); set FUMEHOOD_API_KEY"),
        (http(404), "ends in /v1"),
        (http(429, b"insufficient_quota", retry_after="0"), "429 (insufficient_quota)"),
        (http(200, b"not gzip", content_encoding="gzip"), "no reply from"),
        (lambda handler: None, "no reply from"),
        (lambda handler: handler.begin(200, content_length=9), "no reply from"),
    ],
)
def test_failing_endpoint_is_named(step, named):
    stop = stop_at(step)
    assert (stop.cause, named in str(stop)) == ("endpoint_error", True)


def test_a_busy_endpoint_is_tried_three_times_more():
    busy = http(429, b"later", retry_after="0")
    with scripted(*[busy] * 3, completion("hi"), *[busy] * 5) as server:
        assert ask(server).words == "hi"
        with pytest.raises(Stop, match="later"):
            ask(server)
    assert len(server.requests) == 8


@pytest.mark.parametrize("headers", [{"x_should_retry": "false"}, {"retry_after": "86400"}])
def test_no_retry_that_is_forbidden_or_would_come_too_late(headers):
    assert "503" in str(stop_at(http(503, **headers)))


def test_key_that_the_endpoint_repeats_is_not_shown(monkeypatch):
    echo = http(401, b"x" * 280 + SECRET.encode() * 2)  # It straddles the end of the quotation.
    assert SECRET[:12] in str(stop_at(echo))
    monkeypatch.setenv("FUMEHOOD_API_KEY", SECRET)
    assert SECRET[:12] not in str(stop_at(echo))


@pytest.mark.parametrize(
    "url",
    [
        *("", "localhost:1/v1", "ftp://127.0.0.1", "http://", "http://[", "http://127.0.0.1:x"),
        *(f"http://me:{SECRET}@127.0.0.1/v1", f"http://127.0.0.1/v1?key={SECRET}"),
    ],
)
def test_unusable_url_is_refused_and_not_repeated(url):
    with pytest.raises(ConfigurationError, match="endpoint") as refused:
        read_settings(url, "small", 1)
    assert SECRET not in str(refused.value)


def test_unusable_key_is_refused_and_not_repeated(monkeypatch):
    monkeypatch.setenv("FUMEHOOD_API_KEY", f"{SECRET}\nX-More: 1")
    with pytest.raises(ConfigurationError, match="FUMEHOOD_API_KEY") as refused:
        read_settings("http://127.0.0.1/v1", "small", 1)
    assert SECRET not in str(refused.value)
