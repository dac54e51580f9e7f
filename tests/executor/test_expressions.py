"""A policy's expressions mean what they mean in RE2."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.executor.common.expressions import searcher

_PIECES = r"""
    a b K é 删 - & && ~~ -- ] [ [^ ^ $ . * + ? *? | ( ) (?: (?i: (?s: (?P<n> { } {2} {1,} ,
    \b \B \d \D \w \W \s \S \Q \E \< \> \- \. \] \\ \0 \141 \x61 \x{e9} \n \A \z
    \pL \p{Han} \p{^Han} \PL [:alpha:] [[:^digit:]] [a-c] [\w-.] []a] [^]] {,2} {01} 1
"""
PIECES = [*_PIECES.split(), " "]
TEXTS = [
    "",
    "a",
    "ab",
    "aa b",
    "k",
    "é",
    "删a除",
    "a-b",
    "{}",
    "a{,2}",
    "[]",
    "<a>",
    "&~",
    "1\n",
    "\\",
]


@pytest.mark.parametrize(
    ("pattern", "text", "matches"),
    [
        (r"\brm\b", "请rm删除", True),
        (r"-exec .* {}", "find -exec rm {} +", True),
        (r"\Qa.b\E", "axb", False),
        (r"\> */dev", "a > /dev/null", True),
        (r"[&&|]", "a & b", True),
        (r"\d", "٣", False),
        ("rm", "rm \ud800", True),
        ("(a+)+$", "a" * 100_000 + "b", False),
    ],
    ids=range(8),
)
def test_where_the_syntaxes_differ(pattern, text, matches):
    assert searcher("deny", pattern)(text) == matches


@pytest.mark.parametrize("pattern", ["(?=a)", r"(a)\1", "(", "[a", "\\", "\ud800"], ids=ascii)
def test_a_bad_one_is_refused_in_one_line(pattern):
    with pytest.raises(ValueError, match=r"\Adeny: .* is not an RE2 expression: .+\Z"):
        searcher("deny", pattern)


@settings(max_examples=1000)
@given(st.sampled_from(["", "(?i)"]), st.lists(st.sampled_from(PIECES), max_size=6))
def test_whatever_re2_takes_matches_alike(flags, pieces):
    pattern = flags + "".join(pieces)
    re2 = pytest.importorskip("re2")
    options = re2.Options()
    options.log_errors = False
    try:
        theirs = re2.compile(pattern, options).search
    except re2.error:
        return
    ours = searcher("deny", pattern)
    # RE2 finds \B between the bytes of one character.
    texts = [text for text in TEXTS if text.isascii() or r"\B" not in pattern]
    assert [ours(text) for text in texts] == [bool(theirs(text)) for text in texts]
