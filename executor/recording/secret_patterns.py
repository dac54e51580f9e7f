"""Finds secrets by their shape or by the name that they are given.

A pattern is compiled only once a text holds its keyword. To keep matching linear, a repeat that can
be followed by a failure is bounded, or stops at the next place where its own pattern could start.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from fumehood.executor.recording import source_code
from fumehood.executor.recording.source_code import compiled, is_only_words, is_spelt_in_words


class Span(NamedTuple):
    start: int
    end: int
    kind: str = ""


# Kind, prefixes, and what follows the prefix.
_KEY_FORMATS = (
    ("api_key", "sk-", r"(?!ecdsa-|ssh-)[\w-]{20,}"),  # sk-ecdsa- and sk-ssh- are SSH key types.
    ("api_key", "gsk_ xai- pplx-", r"[A-Za-z0-9]{32,}"),
    ("aws_key", "AKIA ASIA", r"[A-Z0-9]{16,}"),
    ("github_token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{20,}"),
    ("gitlab_token", "glpat-", r"[\w-]{20,}"),
    ("google_key", "AIza ya29. GOCSPX-", r"[\w-]{28,}"),
    ("huggingface_token", "hf_", r"[A-Za-z0-9]{30,}"),
    ("jwt", "eyJ", r"(?:(?!eyJ)[\w-]){8,2048}\.[\w-]{8,}(?:\.[\w-]*){0,3}"),
    ("npm_token", "npm_", r"[A-Za-z0-9]{30,}"),
    ("pypi_token", "pypi-Ag", r"[\w-]{30,}"),
    ("slack_token", "xox", r"[abeprs]-[\w-]{10,}"),
    ("slack_token", "hooks.slack.com/services/", r"[\w/]{20,}"),
    ("stripe_key", "sk_live_ sk_test_ rk_live_ whsec_", r"[A-Za-z0-9]{16,}"),
)
_PREFIXES = [(each, kind, rest) for kind, row, rest in _KEY_FORMATS for each in row.split()]

_KEY_LABEL = r"[a-z0-9 ]{0,20}private key(?: block)?-----"
_PRIVATE_KEY = (
    rf"(?s)(-----begin {_KEY_LABEL}(?:"
    # A quote straight after the first line is a program that names the line, not a key.
    rf"""(?!["'])(?:(?!-----begin).){{0,16384}}?-----end {_KEY_LABEL}"""
    # No last line: base64, with room between for headers, line numbers or quotes; then bare lines.
    r"|(?=.{0,120}?[a-z0-9+/]{40}|(?:\r?\n|\\n)[\w+/=-])(?:.{0,120}?[a-z0-9+/=]{40,})*"
    r"""(?:(?:\r?\n|(?:\\r)?\\n)[\w+/=-]++(?![^\r\n\\"']))*"""
    r"))"
)
_HEADER_COLON = r"""\\?["']?\]?[ \t]{0,8}[:=][ \t]{0,8}\\?["']?"""
# Kind, keyword, and a pattern over lower-case text whose group is the secret.
_CONTEXTS = (
    ("private_key", "private key", _PRIVATE_KEY),
    ("password", "://", r"""://[^\s:/"<>]{0,256}+:([^\s/"<>]{1,2048})@"""),
    ("password", "curl ", r""" (?:-u ?|--user[ =])["']?[\w.@-]{0,256}+:([^\s"';|]+)"""),
    (
        "authorization",
        "authorization",
        rf"authorization{_HEADER_COLON}(?:bearer|basic|token|bot|apikey|negotiate|ntlm) {{1,8}}"
        r"([\w.~+/=-]+)",
    ),
    ("authorization", "bearer ", r"bearer ((?=[a-z._-]{0,64}\d)[\w.~+/=-]{16,})"),
)
_STRICT_CONTEXTS = (
    *_CONTEXTS,
    ("cookie", "cookie", rf"""cookie{_HEADER_COLON}([\w.-]{{1,256}}+=[^\r\n"'\\]+)"""),
)
KINDS = frozenset(kind for kind, _, _ in (*_KEY_FORMATS, *_STRICT_CONTEXTS))

# A name counts by its ending, which leaves max_tokens and password_file alone.
_NAME_KEYWORDS = ("pass", "pwd", "secret", "token", "key", "credential", "auth", "_pat")
_CREDENTIAL_NAME = (
    r"(pass(?:word|wd|phrase)|_pass|_pwd|_pat|_auth|secret(?:_key_base)?|token|credentials?"
    r"|authorization|key)"
)
_SECRET_KEY_OWNER = r"(?:api|access|secret|private|signing|encryption|account|master|auth)[_-]?\Z"
# These endings often name things that are no secret, so their values must also look secret.
_AMBIGUOUS = ("token", "credential", "credentials", "authorization", "key", "_auth", "_pat")
# As in `password: str = "..."`.
_DECLARED_TYPE = r"""[: ] ?[a-z&][\w&'\[\]<>|.?]{0,32}+(?: \| none| str)? = (?=["'])"""
_SEPARATOR = r"[ \t]{0,32}(?::=|=>|=(?!=|~ )|:(?!:))[ \t]{0,32}"
_ASSIGNMENT = (
    rf"""{_CREDENTIAL_NAME}(?:(?:\\?["']\]?)?({_DECLARED_TYPE}|{_SEPARATOR})|( )(?=[^\s-]))"""
)
_QUOTED = (
    r"""[bru]?(?:"{3}|'{3}|(?=\\?["']))"""
    r"""(?:"((?:[^"\\\n]|\\.)*)|'([^'\n]*)|\\"((?:(?!\\")[^\n])*)|([^"'\n]*))"""
)
# An unquoted value ends where a shell, a query string or an escaped line would end it.
_BARE = r"""(?:(?![&,][\w.-]{1,64}=|&&|\\[nr"])[^\s"'`;|])+"""
_SHORTEST_BARE = 6
# How much of a name is read before its ending.
_STEM = 32
_PLACEHOLDER = (
    r"(?i:true|false|null|none|nil|undefined|bearer|basic|token)|[\W_]*+|\$[A-Z_][A-Z_\d]*+"
    r"|\$[a-z_]++|\$[({].*|\{.*\}|<.*>|(?:%(?:\(\w++\))?[sr]:?){1,2}|%\w++%"
)
# Results keep the next three kinds of value too. The log hides them.
_REFERENCE = (
    r"\$[\d@*]|%~?\d|\$env:\w++|\$[a-z]++(?:[A-Z][a-z]++)++|\$[A-Z_]++[/$].*|(?:#\{|\{\{|<%|/\^).*"
)
_EXAMPLE = (
    r"(?i:pass(?:word|wd)?|pwd|x{3,}|your[-_ ][a-z_ -]++|yes|no|on|off|\w|-?0x[\da-f]{1,8}u?l?)"
)
_CREDENTIAL = "(?:pass(?:word|phrase)|secret|token|key|credentials?)"
# A path, a CSS class, the name of a constant, or a message about a credential.
_DESCRIPTION = (
    rf"(?:~|\.{{0,2}})/[\w.-]++/?[\w./-]*+|\.[a-z-]++|(?:[A-Z]++_)+{_CREDENTIAL.upper()}"
    rf"|(?=[A-Z][a-z]*+ )(?:\S++ )*?(?i:{_CREDENTIAL})\b.*"
)
# After a flag in a sentence or a usage message: --password is, --password PASSWORD.
_AFTER_A_FLAG = r"[A-Z_]++|[<>].*|and|or|is|are|to|for|with|but|if|in|must|option|argument|flag"
# What follows a quote that closes a prompt such as "Password: " rather than opening a value.
_AFTER_A_STRING = r"[\s),;\]]|\.format\(|\.append\(|[`']?\+[\w.]++(?:[+(][`']?)?\Z"


# Wide separators count as their ASCII forms. Chinese puts no space after a value, so its
# punctuation counts as a line end. Each character becomes one character, so that no index moves.
_PLAIN_PUNCTUATION = str.maketrans("：＝\u3000\xa0", ":=  ") | str.maketrans(
    dict.fromkeys("，。、；！？（）【】《》“”‘’「」『』", "\n")
)
_WIDE_QUOTED = r"[“‘「『]([^”’」』\n]{1,2048})"
_CHINESE_LABELS = (
    *("密码", "密碼", "口令", "密钥", "密鑰", "秘钥", "私钥", "私鑰", "金鑰"),
    *("令牌", "權杖", "凭据", "凭证", "憑證", "授权码", "授權碼"),
)
_CHINESE_LABEL = f"(?:{'|'.join(_CHINESE_LABELS)})"
# Without quotes, Chinese after the label is a sentence and not a value.
_CHINESE_ASSIGNMENT = (
    rf"""{_CHINESE_LABEL}\\?["'”」】*]{{0,2}}[ \t\u3000]{{0,8}}(?:[是为為][:：]?|[:：=＝])"""
    rf"""[ \t\u3000*]{{0,8}}(?:{_WIDE_QUOTED}|\\?["'`]([^"'`\n]{{1,2048}}?)\\?["'`]"""
    r"""|((?:(?![;"'`])[!-~]){4,}))"""
)


def find(text: str, strict: bool) -> Iterator[Span]:
    for prefix, kind, rest in _PREFIXES:
        if prefix in text:
            yield from (Span(*key.span(), kind) for key in _key_format(prefix, rest).finditer(text))
    lowered = _lowered(text)
    for kind, keyword, pattern in _STRICT_CONTEXTS if strict else _CONTEXTS:
        if keyword in lowered:
            for found in compiled(pattern).finditer(lowered):
                if not _is_placeholder(text[found.start(1) : found.end(1)], strict):
                    yield Span(*found.span(1), kind)
    if _has_name_keyword(lowered):
        yield from _assignments(text, lowered, strict)
    if not text.isascii() and any(map(text.__contains__, _CHINESE_LABELS)):
        for found in compiled(_CHINESE_ASSIGNMENT).finditer(text):
            if not _is_placeholder(found[found.lastindex or 0], strict):
                yield Span(*found.span(found.lastindex or 0))


def credential_word(name: str, strict: bool) -> str | None:
    """The ending that makes this the name of a credential, if it has one."""
    if name.endswith(_CHINESE_LABELS):
        return "password"
    name = "_" + name[-64:]
    lowered = _lowered(name)
    found = _has_name_keyword(lowered) and compiled(_CREDENTIAL_NAME + r"\Z").search(lowered)
    return _word(name, lowered, found, strict) if found else None


def is_credential(word: str, literal: str, strict: bool) -> bool:
    """Whether to hide a literal value whose name ends in this word."""
    if _is_placeholder(literal, strict):
        return False
    if strict:
        return True
    if len(literal) <= source_code.WINDOW and _is_description(word, literal):
        return False
    if word not in _AMBIGUOUS:
        return True
    if word == "authorization":
        literal = literal.rpartition(" ")[2]
    if " " in literal or len(literal) < 8:
        return False
    return len(literal) >= 20 or not is_only_words(literal)


@cache
def _key_format(prefix: str, rest: str) -> re.Pattern[str]:
    # The prefix starts a word, or follows an escape or a colour code. Looking back only after it
    # lets the engine search for it as a literal.
    start = re.escape(prefix)
    escapes = (r"\\[nrt]", r"%[0-9A-F]{2}", r"[\[\d]m")
    after_escape = "|".join(f"(?<={escape}{start})" for escape in escapes)
    return compiled(f"{start}(?:(?<![A-Za-z0-9]{start})|{after_escape}){rest}")


def _lowered(text: str) -> str:
    # Not str.lower, which can change the length and so move every index.
    plain = text if text.isascii() else text.translate(_PLAIN_PUNCTUATION)
    return plain.encode("ascii", "replace").lower().decode("ascii")


def _has_name_keyword(lowered: str) -> bool:
    return any(map(lowered.__contains__, _NAME_KEYWORDS))


def _is_placeholder(value: str, strict: bool) -> bool:
    pattern = _PLACEHOLDER if strict else f"{_PLACEHOLDER}|{_REFERENCE}|{_EXAMPLE}"
    return value.isascii() and compiled(pattern).fullmatch(value) is not None


def _is_description(word: str, literal: str) -> bool:
    if word in _AMBIGUOUS and literal.startswith(("https://", "http://")):
        runs = compiled(r"[\w-]{8,}").findall(literal)
        return not source_code.has_digits(literal, 3) and all(map(is_spelt_in_words, runs))
    # A token is made by a machine, so words joined as in a dotted name are none.
    is_name = word == "key" or (word in _AMBIGUOUS and compiled(r"[./:]|\A_").search(literal))
    return bool(is_name or compiled(_DESCRIPTION).fullmatch(literal)) and is_only_words(literal)


def _repeats_name(value: str, name: str) -> bool:
    """Whether the value only repeats its name, as in `FIELD_API_KEY = "api-key"`."""
    letters, named = (compiled("[-_. ]").sub("", each.lower()) for each in (value, name))
    return len(letters) > 2 and named.endswith(letters[-_STEM:])


def _word(text: str, lowered: str, name: re.Match[str], strict: bool) -> str | None:
    word = name[1]
    start, end = name.span(1)
    before = lowered[max(0, start - 16) : start]
    if word == "key" and compiled(_SECRET_KEY_OWNER).search(before):
        return "secret"
    if word in ("key", "_pat"):
        # In lower case, `key` is mostly a mapping's key and `_pat` a pattern.
        return word if text.endswith(("_KEY", "_PAT"), 0, end) else None
    # A model needs a pagination token to ask for the next page.
    is_cursor = word == "token" and before.rstrip("_-").endswith(("page", "next", "continuation"))
    return None if is_cursor and not strict else word


def _assignments(text: str, lowered: str, strict: bool) -> Iterator[Span]:
    position = 0
    while name := compiled(_ASSIGNMENT).search(lowered, position):
        position = name.end()
        word = _word(text, lowered, name, strict)
        if word is None:
            continue
        stem = lowered[max(0, name.start() - _STEM) : name.start()]
        is_flag = "--" in stem and compiled(r"--(?!no-)[\w-]*+\Z").search(stem) is not None
        if name[3] and not is_flag:
            continue
        if quoted := compiled(f"{_WIDE_QUOTED}|{_QUOTED}").match(text, position):
            start, end = quoted.span(quoted.lastindex or 0)
            value = text[start:end]
            is_name = not strict and _repeats_name(value, stem + name[1])
            is_code = compiled(_AFTER_A_STRING).match(value) and source_code.starts_as_code(value)
            # A header keeps its scheme, such as Bearer. Another pattern hides what follows it.
            is_header = word == "authorization" and " " in value
            if not (is_name or is_code or is_header) and is_credential(word, value, strict):
                yield Span(start, end)
                position = end
            continue
        separator = name[2] or name[3]
        spelt = text[name.start() : name.end(1)]
        # As in the environment, or in a connection string: Server=db;Password=...
        is_variable = spelt.isupper() or (stem.endswith(";") and spelt.istitle())
        is_literal = is_flag or (separator == "=" and (is_variable or "?" in stem))
        line = text[position : position + source_code.WINDOW].partition("\n")[0]
        if not (strict and is_literal) and source_code.is_bracketed(line, is_literal):
            continue
        if bare := compiled(_BARE).match(lowered, position):
            position = bare.end()
            value = _without_sentence(text[bare.start() : position])
            value = value if _is_placeholder(value, strict) else value.rstrip(",:)]}")
            if name[3] and compiled(_AFTER_A_FLAG).fullmatch(value):
                continue
            is_short = len(value) < _SHORTEST_BARE and not is_literal
            if not strict and (is_short or source_code.is_reference(line, separator, is_literal)):
                continue
            if is_credential(word, value, strict):
                yield Span(bare.start(), bare.start() + len(value))


def _without_sentence(value: str) -> str:
    """The value without the Chinese words that follow it with no space between."""
    end = len(value)
    while end and "\u3400" <= value[end - 1] <= "\u9fff":
        end -= 1
    return value[:end] or value
