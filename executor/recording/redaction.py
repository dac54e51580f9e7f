"""Replaces secrets with markers, in text and in JSON values."""

import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from fumehood.executor.recording import secret_patterns
from fumehood.executor.recording.secret_patterns import Span, credential_word, is_credential
from fumehood.executor.recording.source_code import compiled

# Bytes to read past a cut: more than any pattern needs to recognise what began before it.
LOOKAHEAD = 20 * 1024

_MARKER = "[REDACTED]"
# This matches only our own kinds, so that no secret can hide inside a forged marker.
ANY_MARKER = rf"\[REDACTED(?::({'|'.join(sorted(secret_patterns.KINDS))}))?\]"
# A known value too long for the lookahead is recognised at a cut by this many characters.
_LONG_VALUE_HEAD = 256
_SHORTEST_BASE64 = 8
_SHORTEST_PART = 8
_ELLIPSIS = "..."
_MAX_PASSES = 5
_LONGEST_CACHED = 200
# This depth stays well below Python's recursion limit.
_DEEPEST = 200


class Redactor:
    """Hides the given values and whatever looks like a secret. `strict` is for the audit log."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = frozenset(secret for secret in secrets if secret.strip())
        self._spellings = {each for secret in self._secrets for each in spellings_of(secret)}
        # Short texts are cached, because the same names, rules and paths come with every call.
        self._cached = functools.lru_cache(maxsize=512)(self._whole)

    def text(self, text: str, *, strict: bool = False, keep: int | None = None) -> str:
        """With `keep`, returns only text[:keep]. The rest reveals a secret that spans the cut."""
        if keep is not None and keep < len(text):
            text = _replaced(
                text[:keep], [*self._cut_values(text, keep), *self._find(text, strict)]
            )
        return (self._whole if len(text) > _LONGEST_CACHED else self._cached)(text, strict)

    def _whole(self, text: str, strict: bool) -> str:
        # A marker gives its neighbours a new context, in which they can turn out to be secrets.
        for _ in range(_MAX_PASSES):
            spans = self._find(text, strict)
            redacted = _replaced(text, spans) if spans else text
            if redacted == text:
                return text
            text = redacted
        return _MARKER

    def known_values(self, text: str) -> str:
        """Hides only the given values, for text whose other parts must all stay visible."""
        return _replaced(text, list(self._known(text)))

    def json(self, value: Any, *, strict: bool = False) -> Any:
        """A redacted copy: strings, keys, and values under keys that name a credential."""
        return self._copy(value, strict, None, 0)

    def _copy(self, value: Any, strict: bool, word: str | None, depth: int) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if depth > _DEEPEST:
            return _MARKER
        if isinstance(value, dict):
            return self._copy_object(value, strict, word, depth)
        if isinstance(value, list | tuple):
            return [
                self._copy(element, strict, word or _flag_word(previous, strict), depth + 1)
                for previous, element in zip((None, *value), value, strict=False)
            ]
        written = str(value)
        if word and is_credential(word, written, strict):
            return _MARKER
        if isinstance(value, str):
            return self.text(value, strict=strict)
        return _MARKER if written in self._secrets else value

    def _copy_object(
        self, members: dict[Any, Any], strict: bool, word: str | None, depth: int
    ) -> dict[Any, Any]:
        copy: dict[Any, Any] = {}
        # An object under a credential's name is often a schema or settings, so results keep it.
        inherited = word if strict else None
        for number, (key, value) in enumerate(members.items(), 1):
            name = self.json(key, strict=strict)
            # Two keys that were redacted alike must not become one.
            while name != key and (name in copy or name in members):
                name = f"{name} ({number})"
            own = credential_word(str(key), strict)
            copy[name] = self._copy(value, strict, own or inherited, depth + 1)
        return copy

    def _find(self, text: str, strict: bool) -> list[Span]:
        return [*secret_patterns.find(text, strict), *self._known(text), *self._shortened(text)]

    def _known(self, text: str) -> Iterator[Span]:
        for spelling in self._spellings:
            start = text.find(spelling)
            while start >= 0:
                end = start + len(spelling)
                yield Span(start, end)
                start = text.find(spelling, end)

    def _shortened(self, text: str) -> Iterator[Span]:
        """What is left of a known value where a message or an excerpt was cut, at its `...`."""
        if _ELLIPSIS not in text:
            return
        for secret in self._secrets:
            yield from _starts_before_ellipsis(text, secret)
            if secret[-_SHORTEST_PART:] in text:
                for start, end, _ in _starts_before_ellipsis(text[::-1], secret[::-1]):
                    yield Span(len(text) - end, len(text) - start)

    def _cut_values(self, text: str, keep: int) -> Iterator[Span]:
        for spelling in self._spellings:
            if len(spelling) > _LONG_VALUE_HEAD:
                start = text.find(spelling[:_LONG_VALUE_HEAD], max(0, keep - len(spelling) + 1))
                if start >= 0:
                    yield Span(start, start + len(spelling))


def _starts_before_ellipsis(text: str, secret: str) -> Iterator[Span]:
    start = text.find(secret[:_SHORTEST_PART])
    while start >= 0:
        end = start + 1
        while end - start < len(secret) and text[end : end + 1] == secret[end - start]:
            end += 1
        if text.startswith(_ELLIPSIS, end):
            yield Span(start, end)
        start = text.find(secret[:_SHORTEST_PART], end)


def _flag_word(argument: object, strict: bool) -> str | None:
    is_flag = isinstance(argument, str) and argument.startswith("--") and "--no-" not in argument
    return credential_word(str(argument), strict) if is_flag and "=" not in str(argument) else None


def spellings_of(secret: str) -> Iterator[str]:
    # These imports are late, to keep start-up fast for a host with no secrets.
    from base64 import b64encode
    from urllib.parse import quote, quote_plus

    secret = secret.strip()
    try:
        raw = secret.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raw = secret.encode("utf-8", "surrogatepass")
    if "\n" in secret:  # A diff or a search shows such a value line by line.
        lines = (line.strip() for line in secret.splitlines())
        yield from (line for line in lines if len(line) >= _SHORTEST_PART and "-----" not in line)
    escaped = json.dumps(secret)[1:-1]
    yield from (secret, raw.decode("utf-8", "replace"), repr(secret)[1:-1])
    yield from (escaped, escaped.replace("/", r"\/"), json.dumps(secret, ensure_ascii=False)[1:-1])
    yield from (quote(raw), quote(raw, safe=""), quote_plus(raw))
    if len(raw) >= _SHORTEST_BASE64:
        yield b64encode(raw).decode()
        # Inside longer data a value has three alignments. Keep the digits that it alone decides.
        for offset in range(3):
            first, last = (offset * 8 + 5) // 6, (offset + len(raw)) * 8 // 6
            for alphabet in (b"+/", b"-_"):
                yield b64encode(bytes(offset) + raw, alphabet)[first:last].decode()


def _replaced(text: str, spans: list[Span]) -> str:
    """One marker for each group of overlapping spans. Markers already there keep their kind."""
    markers = compiled(ANY_MARKER).finditer(text)
    spans = [*(Span(*marker.span(), marker[1] or "") for marker in markers), *spans]
    pieces: list[str] = []
    done = 0
    for start, end, kind in sorted(spans, key=lambda span: (span.start, -span.end)):
        if done <= start < len(text):
            pieces += text[done:start], f"[REDACTED:{kind}]" if kind else _MARKER
        elif start >= len(text):
            break
        done = max(done, end)
    return "".join(pieces) + text[done:]
