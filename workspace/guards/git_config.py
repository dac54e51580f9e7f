"""Git's config syntax, read as git reads it. Asking git would cost a process for every call."""

import functools
import re
from collections.abc import Iterator

_GAP = r"(?:\s++|[#;][^\n]*+)*+"
_SECTION = r'\[([\w.-]*+)(?:[ \t]++"((?:[^"\\\n]|\\.)*+)")?\]'
_QUOTED = r'"(?:[^"\\\n]|\\[\s\S])*+"'
_SETTING = rf'([A-Za-z][\w-]*+)[ \t]*+(?:=((?>[^"\\\n#;]|\\[\s\S]?|{_QUOTED})*+))?'
_ESCAPES = {"\n": "", "": "", "n": "\n", "t": "\t", "b": "\b"}


@functools.lru_cache(maxsize=32)
def settings(text: str) -> tuple[tuple[str, str], ...]:
    """(key, value) in order, up to any syntax error. A key is lower case but for its subsection."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    entry = re.compile(f"{_GAP}(?:{_SECTION}|{_SETTING})", re.ASCII)
    found, section, position = [], "", 0
    while match := entry.match(text, position):
        position = match.end()
        name, subsection, key, value = match.groups()
        if key is not None:
            found.append((section + key.lower(), "".join(_value(value or ""))))
        elif subsection is None:
            section = f"{name.lower()}."
        else:
            section = ".".join([name.lower(), re.sub(r"\\(.)", r"\1", subsection), ""])
    return tuple(found)


def _value(written: str) -> Iterator[str]:
    """Outside quotes, blanks count only between other characters."""
    quoted, begun, blanks = False, False, ""
    for token in re.findall(r'\\[\s\S]?|[ \t\r"]|[^\\ \t\r"]+', written):
        if token in " \t\r" and not quoted:
            blanks += token if begun else ""
            continue
        quoted ^= token == '"'
        text = _ESCAPES.get(token[1:], token[1:]) if token[0] == "\\" else token.strip('"')
        yield blanks + text
        begun, blanks = begun or bool(text), ""
