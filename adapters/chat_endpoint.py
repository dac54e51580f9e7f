"""Asks an OpenAI-compatible endpoint for one reply, and trusts nothing that comes back.

The SDK's defaults suit a trusted service. It follows redirects, times each read and not the whole,
reads an error's body without limit, and adds headers from OPENAI_* variables. Each is undone here.
"""

import asyncio
import contextlib
import email.utils
import ipaddress
import itertools
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import httpx2
import openai

from fumehood.adapters.chat_reply import Completion, Stop, read_response
from fumehood.adapters.chat_settings import KEY_VARIABLE, EndpointSettings

_LARGEST_REPLY = 8 << 20
_MAX_RETRIES = 3
# These statuses mean that the server is busy, overloaded, or failing for the moment.
_TRANSIENT = (408, 429, 500, 502, 503, 504, 529)
_SENT_HEADERS = (
    *("host", "accept", "content-length", "content-type", "user-agent"),
    "x-stainless-raw-response",  # The SDK reads this back, to know that the body is ours to read.
)
_FAILURES = (openai.APIError, httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError)
_ADVICE = {
    401: f"; set {KEY_VARIABLE} to its key",
    404: "; check --model and the URL, which usually ends in /v1",
}


class _Refusal(Stop):
    """An HTTP response whose status is not a success."""

    def __init__(self, message: str, response: httpx2.Response, body: str) -> None:
        super().__init__("endpoint_error", message)
        self.status, self.headers, self.body = response.status_code, response.headers, body


class Endpoint:
    """A model behind HTTP, which the chat loop calls as a function."""

    def __init__(
        self, settings: EndpointSettings, notify: Callable[[str], None] = lambda _: None
    ) -> None:
        self._settings, self._notify = settings, notify

    def __call__(self, messages: list[Any], tools: list[Any]) -> Completion:
        hide_key = self._settings.hide_key
        try:
            reply = read_response(asyncio.run(self._fetch(messages, tools)))
        except Stop as stop:
            raise Stop(stop.cause, hide_key(str(stop))) from None
        # A key in a reply would go on to the screen, a recording or a child.
        said = json.dumps(reply, ensure_ascii=False)
        if hide_key(said) != said:
            advice = "unset it if the endpoint needs no key"
            raise Stop("malformed", f"the reply holds the value of {KEY_VARIABLE}; {advice}")
        return reply

    async def _fetch(self, messages: list[Any], tools: list[Any]) -> bytes:
        url, seconds = self._settings.base_url, self._settings.timeout
        try:
            async with asyncio.timeout(seconds) as limit, self._client() as client:
                create = client.chat.completions.with_streaming_response.create
                for tried in itertools.count():
                    try:
                        async with create(
                            model=self._settings.model,
                            messages=messages,
                            tools=tools or openai.omit,
                        ) as response:
                            return await _body(response.http_response)
                    except _Refusal as refusal:
                        wait = _retry_delay(refusal.status, refusal.headers, refusal.body, tried)
                        left = (limit.when() or 0) - asyncio.get_running_loop().time()
                        if wait is None or wait >= left:
                            raise
                        self._notify(f"{refusal}; trying again in {wait:.3g} s")
                        await asyncio.sleep(wait)
                raise AssertionError
        except TimeoutError:
            late = f"no whole reply came within --reply-timeout {seconds:g}"
            raise Stop("timeout", late) from None
        except _FAILURES as error:
            cause = error.__cause__ or error
            why = self._quoted(str(cause) or type(cause).__name__)
            raise Stop("endpoint_error", f"no reply from {url}: {why}; is the server up?") from None

    def _client(self) -> openai.AsyncOpenAI:
        url = self._settings.base_url
        # With a transport of its own, the client ignores the proxy variables.
        direct = httpx2.AsyncHTTPTransport() if _is_local(url) else None
        try:
            http = openai.DefaultAsyncHttpxClient(
                follow_redirects=False,
                transport=direct,
                event_hooks={"request": [self._set_headers], "response": [self._refuse_failure]},
            )
        except (ImportError, ValueError) as error:
            raise Stop("endpoint_error", f"cannot use the proxy variables: {error}") from None
        return openai.AsyncOpenAI(
            base_url=url, api_key="set-below", http_client=http, max_retries=0, timeout=None
        )

    async def _set_headers(self, request: httpx2.Request) -> None:
        for name in [name for name in request.headers if name not in _SENT_HEADERS]:
            del request.headers[name]
        if self._settings.key:
            request.headers["authorization"] = f"Bearer {self._settings.key}"

    async def _refuse_failure(self, response: httpx2.Response) -> None:
        if response.is_success:
            return
        if response.is_redirect:
            place = self._quoted(response.headers.get("location", "nowhere"))
            detail = f"it redirects to {place}, and redirects are not followed"
        else:
            detail = self._quoted((await _body(response)).decode(errors="replace")) or "no reason"
        status = response.status_code
        message = f"the endpoint answered {status} ({detail}){_ADVICE.get(status, '')}"
        raise _Refusal(message, response, detail)

    def _quoted(self, text: str) -> str:
        """The server's text, shortened and without the key, which some servers repeat."""
        return " ".join(self._settings.hide_key(text).split())[:300]


def _retry_delay(status: int, headers: Mapping[str, str], body: str, tried: int) -> float | None:
    """The seconds to wait before a retry, or None for no retry. `tried` counts earlier retries."""
    # An account with no credit gets 429 too, and waiting does not help it.
    is_transient = status in _TRANSIENT and "insufficient_quota" not in body
    may_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_transient)
    if not may_retry or tried >= _MAX_RETRIES:
        return None
    asked = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(headers.get("retry-after-ms", "")) / 1000)
    with contextlib.suppress(ValueError):
        return max(0.0, float(asked))
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, email.utils.parsedate_to_datetime(asked).timestamp() - time.time())
    return 0.5 * 2.0**tried


async def _body(response: httpx2.Response) -> bytes:
    """The body, within a limit that counts decompressed bytes and ignores the headers' claim."""
    body = bytearray()
    async with contextlib.aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > _LARGEST_REPLY:
                raise Stop("too_large", "the reply is over 8 MiB")
    return bytes(body)


def _is_local(url: str) -> bool:
    """A proxy cannot reach a server on this machine, and must not see the requests for it."""
    host = httpx2.URL(url).host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
