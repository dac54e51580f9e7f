"""Builtins that run text, set variables or change what a name means."""

import re
from itertools import pairwise

from fumehood.executor.admission.shell.facts import ARGUMENTS, ARRAY, Facts
from fumehood.executor.admission.shell.grammar import DECLARATIONS
from fumehood.executor.admission.shell.options import Options
from fumehood.executor.admission.shell.words import HOLE, INPUT, NAME, PRODUCED, ParseError, Word
from fumehood.executor.admission.shell.wrappers import Inner, Script, Unwrap, joined, not_followed

# Builtin: (its options, the option that names a variable, the operands that name variables).
_SETTERS = {
    "getopts": (Options(), "", slice(1, 2)),
    "mapfile": (Options("t", "d n O s u"), "", slice(1)),
    "printf": (Options("", "v"), "v", slice(0)),
    "read": (Options("e r s", "a d i n N p t u"), "a", slice(None)),
    "readarray": (Options("t", "d n O s u"), "", slice(1)),
    "unset": (Options("f n v"), "", slice(None)),
    "wait": (Options("f n", "p"), "p", slice(0)),
}
_DECLARED = re.compile(rf"({NAME})(?:(\+?=)(.*))?", re.DOTALL)
# Any of these changes how later commands are read.
_RISKY_SETTING = re.compile(r"\0|^-[a-zA-Z]*[kH]|^(?:keyword|histexpand|interactive.comments)$")


def _eval(program: str, words: list[Word], facts: Facts) -> Inner:
    yield Script(joined(Options().split(program, words)[1]), "bash")


def _trap(program: str, words: list[Word], facts: Facts) -> Inner:
    given, rest = Options("l p").split(program, words)
    if rest and not given and rest[0].text != "-" and (rest[1:] or rest[0].computed):
        yield Script(rest[0].text, "bash")


def _set_variables(program: str, words: list[Word], facts: Facts) -> None:
    options, naming_option, naming_operands = _SETTERS[program]
    given, rest = options.split(program, words)
    if program == "printf" and rest and rest[0].computed and rest[0].could_be_option:
        inputs = [PRODUCED] if "-" in rest[0].written or not rest[0].single else rest[0].inputs
        facts.trust(inputs, f"{rest[0].shown} could be an option of printf; start with a format")
    for word in rest[naming_operands] + ([given[naming_option]] if naming_option in given else []):
        if not re.fullmatch(NAME, word.text):
            raise ParseError(f"{word.shown} is not the plain name of a variable")
        facts.assign(word.text, INPUT)
        if "a" in given or program in ("mapfile", "readarray"):
            facts.assign(word.text + ARRAY, INPUT)


def _declare(program: str, words: list[Word], facts: Facts) -> None:
    # -i and -n are left out: they make a later assignment evaluate its value or set another name.
    given, rest = Options("a A f F g p r x").split(program, words)
    for word in rest:
        match = _DECLARED.fullmatch(word.text)
        # Bash splits the value into words unless the variable's name is written without quotes.
        if not match or (word.splits and not word.source.startswith(match[1])):
            raise ParseError(f"{word.shown} is not the plain name of a variable")
        name, equals, value = match.groups()
        # Given to an array, a value in parentheses is expanded a second time.
        if equals and value.startswith(("(", HOLE)):
            if given.keys() & {"a", "A"} or value.startswith("("):
                facts.evaluate(word.with_text(value))
            elif program != "export":
                facts.trust([name + ARRAY], f"{word.shown} could hold a command")
        if given.keys() & {"a", "A"}:
            facts.assign(name + ARRAY, INPUT)
        if equals or program != "export":
            facts.assign(name, word.with_text(value or ""))


def _let(program: str, words: list[Word], facts: Facts) -> None:
    for word in words:
        facts.evaluate(word)


def _test(program: str, words: list[Word], facts: Facts) -> None:
    """`test -v 'a[$(cmd)]'` runs cmd, and `test` is allowed even if `programs` lacks it."""
    for word in words:
        if not word.single:
            facts.trust(word.inputs, f"{word.shown} could expand to any test; quote it")
            if "[" in word.text or (word.splits and word.multiplies):
                facts.evaluate(word)
    for left, right in pairwise(words):
        if left.could_be("-v") and (right.computed or "[" in right.text):
            facts.evaluate(right)


def _change_folder(program: str, words: list[Word], facts: Facts) -> None:
    for name in ("PWD", "OLDPWD", "DIRSTACK"):
        facts.assign(name, INPUT)


def _settings(program: str, words: list[Word], facts: Facts) -> None:
    facts.assign(ARGUMENTS, INPUT)
    for word in words:
        if word.text == "--" and program == "set":
            break
        if _RISKY_SETTING.search(word.text):
            raise ParseError(f"{program} {word.shown} may change how bash reads commands")


def _rename(program: str, words: list[Word], facts: Facts) -> None:
    marker = {"alias": "=", "hash": "^-.*p", "enable": "", "jobs": "^-.*x"}[program]
    if any(word.computed or re.search(marker, word.text) for word in words):
        raise ParseError(f"{program} can make a name run another program")


BUILTINS: dict[str, Unwrap] = {
    **dict.fromkeys(_SETTERS, _set_variables),
    **dict.fromkeys(DECLARATIONS, _declare),
    **dict.fromkeys(("alias", "enable", "hash", "jobs"), _rename),
    **dict.fromkeys(("cd", "popd", "pushd"), _change_folder),
    **dict.fromkeys(("set", "shopt"), _settings),
    **dict.fromkeys(("test", "["), _test),
    **dict.fromkeys((".", "compgen", "fc", "source"), not_followed),
    "eval": _eval,
    "let": _let,
    "trap": _trap,
}
