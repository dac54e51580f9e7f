"""Regular expressions that match in linear time, because they run on a model's text.

The engine is Rust's, which pydantic ships for every platform. A policy's expressions are in RE2's
syntax, and are rewritten where the two differ.
"""

import re
from collections.abc import Callable

_ESCAPE = r"\\(?:[0-7]{1,3}|x\{\w*\}|x\w\w|[pP]\{[^}]*\}|[pP].|.)"
_MEMBER = rf"(?:{_ESCAPE}|[^\\])"
_NAMED_CLASS = r"\[:\^?[a-z]+:\]"
_TOKEN = (
    rf"(?s)\\Q(?P<quoted>.*?)(?:\\E|\Z)|(?P<escape>{_ESCAPE})"
    rf"|\[(?P<negation>\^?+)(?P<members>\]?+(?:{_NAMED_CLASS}|{_ESCAPE}|[^\\\]])*+)\]"
    r"|(?P<group>\(\?P?<\w+>)|\{(?:0|[1-9]\d*)(?:,(?:0|[1-9]\d*)?)?\}|(?P<brace>[{}])"
)
# In RE2, these classes and the word boundaries cover only ASCII.
_CLASSES = {"d": "0-9", "s": r"\t\n\f\r\x20", "w": "0-9A-Za-z_"}
_OTHERS = {"b": r"(?-u:\b)", "B": r"(?-u:\B)", "C": "(?s:.)"}


def compiled(pattern: str) -> Callable[[str], bool]:
    """Compiles a pattern in Rust's syntax, which ripgrep also uses. Raises ValueError."""
    from pydantic_core import SchemaError, SchemaValidator

    pattern.encode()  # Raises for half a surrogate pair, which pydantic would replace.
    try:
        schema = {"type": "str", "pattern": pattern, "regex_engine": "rust-regex"}
        return SchemaValidator(schema).isinstance_python
    except SchemaError as error:
        raise ValueError(str(error).rpartition("error: ")[2].strip()) from None


def searcher(key: str, pattern: str) -> Callable[[str], bool]:
    """Compiles a policy's RE2 expression. Raises ValueError, which names the policy's `key`."""
    try:
        matches = compiled(re.sub(_TOKEN, _in_rusts_syntax, pattern))
    except ValueError as error:
        raise ValueError(f"{key}: {pattern!r} is not an RE2 expression: {error}") from None
    # The engine would say no to any text that holds half a surrogate pair.
    return lambda text: matches(text.encode(errors="replace").decode())


def _in_rusts_syntax(token: re.Match[str]) -> str:
    if token["members"] is not None:
        sets = rf"{_NAMED_CLASS}|\\[dswDSW]|\\[pP](?:\{{[^}}]*\}}|.)"
        members = re.sub(f"(?s)({sets})|({_MEMBER})(?:-({_MEMBER}))?", _member, token["members"])
        return f"[{token['negation']}{members}]"
    if token["escape"]:
        return _character(token["escape"])
    plain = token["brace"] or token["quoted"]
    if plain is not None:
        return "".join(map(_character, plain))
    return "(?:" if token["group"] else token[0]


def _member(found: re.Match[str]) -> str:
    if found[0].startswith("[:") and found[1]:
        return found[0]
    return "-".join(map(_character, filter(None, found.groups())))


def _character(text: str) -> str:
    """Translates a character or an escape. A code point means the same in and out of a class."""
    name = text[1:]
    if len(text) == 1 or (len(name) == 1 and not name.isalnum()):
        return rf"\x{{{ord(text[-1]):x}}}"
    if re.fullmatch("0|[0-7]{2,3}", name):
        return rf"\x{{{int(name, 8):x}}}"
    if name.lower() in _CLASSES:
        negation = "^" if name.isupper() else ""
        return f"[{negation}{_CLASSES[name.lower()]}]"
    if name[1:].startswith("{^"):
        return f"\\{name[0].swapcase()}{{{name[3:]}"
    return _OTHERS.get(name, text)
