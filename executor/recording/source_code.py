"""Tells source code from a secret, in what follows a credential's name. Pure.

A random password can have the syntax of an expression, so code must also be spelt in words.
"""

import re
from functools import cache

# How much of the line after the name is read.
WINDOW = 200

_NAME = r"[@$]{0,2}[A-Za-z_]\w*+"
# A name with its prefix, then members: user.name, user?.name, user->name, User::NAME.
_MEMBER = rf"(?:[?!&]?\.#?|->|::){_NAME}|\.\d(?=[.,;)])"
_CHAIN = rf"([&*!]{{1,2}}|:{{1,2}}|\.{{3}})?({_NAME})((?:{_MEMBER})*+)([?!]?)"
_AFTER_A_CHAIN = (
    r"""[)\]}]*+(?:[\s;"'`\\]|[,:](?:[\s"'\\]|\Z|[\w$]++[=:,)}])"""
    r"""|\.(?:\s|\Z|[a-z]{3})|\|[|\s]|&&|[=!]==?[a-z]{3}|(?<=\))\{|\Z)"""
)
# As in minified JavaScript: password:!0,image:!0
_CONSTANT = r"(?:[!-]?\d|\[\]|\{\})(?:,[A-Za-z]{3,}+:|===|\}[;,)])"
_OPENING = r"(?:\?\.)?[(\[{<]"
# After the opening bracket of code: its closing bracket, or a sign that the statement goes on.
_CLOSING = (
    r"""[)\]}>](?:[\s.,;:?)\]}>(\[{`]|->|!\.|["'\\](?!\w{3})|\Z)"""
    r"""|[(\[{]["'\s]|[(\[{,|]\s*\Z| [-+*/%=&|]"""
)
_CAST = r"\([A-Za-z][\w.<>*]{2,}\)[&*]?[A-Za-z_]"
# The last member of settings.SECRET_KEY or config.db_password.
_SETTING = r"(?i)\.[a-z_]*_(?:password|secret|token|key)\Z"
# As in a docstring: `password: user-supplied text`.
_PROSE = r"[A-Za-z][a-z]++(?:-[a-z]++){1,2} [a-z]++(?![=:])"
# The first term ends at a space, a string or a regular expression.
_FIRST_TERM = r"""(?:(?!\(/)[^\s"'`])*+"""
_NOT_IN_CODE = (
    r"[\w)\]](?:[#@~^]|[!?][\w#@$]|\\(?![nrt]|\Z)|\$(?![A-Za-z]{3}))|(?<!!)[,(\[][,%^=>]"
    r"|(?<![\w.])\d++(?![xob_])[A-Za-z]{2}"
)
_PIECE = r"[A-Z]?[a-z]++|[A-Z]+(?![a-z])|\d++"
# Words whose digits are no sign of a secret.
_NUMBERED_WORD = (
    r"(?i)(?:base|sha|md|utf|int|float|bytes|oauth|http|pkcs|aes|ipv|krb|x(?=509)|ed(?=25519))"
    r"-?\d{1,5}(?!\d)|(?<![a-z\d])[vs]\d(?![a-z\d])|(?-i:U8\b)"
)
_TYPE_OR_CREDENTIAL = (
    r"(?i)string|boolean|number|integer|object|unknown|buffer|required|optional"
    r"|.*(?:pass|pwd|secret|token|key|credential|auth).*"
)


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def is_spelt_in_words(text: str) -> bool:
    """Random text changes between capitals, small letters and digits at every second character."""
    text = compiled(_NUMBERED_WORD).sub("_", text)
    pieces = compiled(_PIECE).findall(text)
    changes = len(pieces) - len(compiled(r"[A-Za-z\d]++").findall(text))
    return 4 * changes <= sum(map(len, pieces))


def is_only_words(text: str) -> bool:
    return not has_digits(text, 1) and is_spelt_in_words(text)


def starts_as_code(line: str) -> bool:
    term = _first_term(line)
    return is_spelt_in_words(term) and not compiled(_NOT_IN_CODE).search(term)


def is_bracketed(line: str, is_variable: bool) -> bool:
    """Whether a line starts with a call, an index, a generic type, a cast or a collection.

    `is_variable` is for `NAME=`, a flag or a query, where the value itself usually follows.
    """
    start = compiled(rf"(?:{_CHAIN}(?:::)?|[&*!]?){_OPENING}").match(line)
    if not start or not starts_as_code(line):
        return False
    if is_variable and start[0][:-1].isalnum() and has_digits(_first_term(line), 2):
        return False  # PASSWORD=Winter(2024)
    return bool(compiled(_CLOSING).search(line, start.end() - 1) or compiled(_CAST).match(line))


def is_reference(line: str, separator: str, is_variable: bool) -> bool:
    """Whether a line starts with the name of a variable, a member or a type."""
    if not is_variable and compiled(f"{_CONSTANT}|{_PROSE}").match(line):
        return True
    chain = compiled(f"{_CHAIN}(?={_AFTER_A_CHAIN})").match(line)
    if not chain or not starts_as_code(line):
        return False
    prefix, name, members, suffix = chain.groups()
    rest = line[chain.end() :].rstrip()
    in_list = compiled(r"[,)}](?![\w.]++(?!=))").match(rest) is not None
    is_operand = bool(members and compiled(r" (?:\+|or|if|\?\?) ").match(rest))
    ends_statement = rest.startswith(";") and bool(members or separator.startswith(" "))
    if is_variable:
        is_setting = compiled(_SETTING).search(members) is not None
        is_code = in_list or is_operand or ends_statement or is_setting
        return is_code and not has_digits(chain[0], 1)
    if members or ends_statement:
        return not has_digits(chain[0], 3)
    is_known = compiled(_TYPE_OR_CREDENTIAL).fullmatch(name) is not None
    if has_digits(name, 1):
        return is_known and in_list and not has_digits(name, 2)
    # Alone on its line, as in a settings file: `password: swordfish`.
    is_plain = name.isalpha() and name.islower() and not prefix and not separator.startswith(" ")
    return bool(rest or is_known or not (is_plain or suffix))


def _first_term(line: str) -> str:
    return str(compiled(_FIRST_TERM).findall(line[:WINDOW])[0])


def has_digits(text: str, in_a_row: int) -> bool:
    text = compiled(_NUMBERED_WORD).sub("_", text)
    return compiled(rf"\d{{{in_a_row}}}").search(text) is not None
