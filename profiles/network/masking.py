"""Takes secrets out of a reply as it streams past, however their signs are escaped. Pure."""

import functools
import re
import string
from collections.abc import Iterable
from html.entities import html5
from typing import NamedTuple

_FILLER = b"[REDACTED]"
_SIGNS = frozenset(string.punctuation.encode() + b" ")
_LONGEST_ESCAPE = 32
# The data ends here, perhaps in the middle of an escape.
_CUT_OFF = rb"(?:[%&\\][\\#;\w]{0,31})?\Z"


class _Patterns(NamedTuple):
    whole: re.Pattern[bytes]
    # Also matches any start of the secret that runs to the end of the data, even an empty one.
    start: re.Pattern[bytes]
    longest: int


class Masking:
    """Each secret is overwritten with as many bytes, so that a stated length stays true.

    Encoders seldom escape letters and digits. That is slow to search for, so only `values` are.
    """

    def __init__(self, secrets: Iterable[bytes], values: Iterable[bytes] = ()) -> None:
        escapes_all = dict.fromkeys(filter(None, secrets), False) | dict.fromkeys(values, True)
        longest_first = sorted(escapes_all, key=len, reverse=True)
        self._patterns = [_patterns(each, escapes_all[each]) for each in longest_first]
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for patterns in self._patterns:
            data = patterns.whole.sub(_filler, data)
        return data

    def feed(self, piece: bytes) -> bytes:
        """All but an end that could be the start of a secret."""
        data = self.whole(self._held + piece)
        starts = (each.start.search(data, len(data) - each.longest) for each in self._patterns)
        end = min((start.start() for start in starts if start), default=len(data))
        self._held = data[end:]
        return data[:end]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _filler(match: re.Match[bytes]) -> bytes:
    return _FILLER.ljust(len(match[0]), b"*")[: len(match[0])]


@functools.lru_cache(maxsize=256)
def _patterns(secret: bytes, escapes_all: bool) -> _Patterns:
    whole, start, longest = b"", b"", 0
    for byte in secret:
        if escapes_all or byte in _SIGNS:
            whole += b"(?:%s)" % _forms(byte)
            start += b"(?:%s|%s)" % (_forms(byte), _CUT_OFF)
            longest += _LONGEST_ESCAPE
        else:
            whole += rb"\x%02x" % byte
            start += rb"(?:\x%02x|\Z)" % byte
            longest += 1
    return _Patterns(re.compile(whole), re.compile(start), longest)


@functools.cache
def _forms(byte: int) -> bytes:
    """A pattern for one character as URLs, JSON, string literals and HTML write it, even nested."""
    digits = "".join(f"[{digit}{digit.upper()}]" for digit in f"{byte:02x}")
    names = [name for name, text in html5.items() if text == chr(byte) and name.endswith(";")]
    entity = "(?:amp;)?(?:{})".format(
        "|".join([f"#0{{0,3}}{byte};", f"#[xX]0{{0,3}}{digits};", *names])
    )
    forms = [
        f"%(?:25){{0,2}}{digits}",
        rf"\\\\{{0,3}}(?:u00|x){digits}",
        f"&{entity}",
        rf"\\u0026{entity}",
        rf"\x{byte:02x}",
    ]
    if byte in _SIGNS:
        forms.insert(-1, rf"\\\\{{0,6}}\x{byte:02x}")
    if byte == ord(" "):
        forms.append(r"\+")
    return "|".join(forms).encode()
