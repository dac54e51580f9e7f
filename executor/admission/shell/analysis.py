"""Every command that a line runs, through any depth of wrappers, and what remains unknown."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from fumehood.audit.text import quoted
from fumehood.executor.admission.shell import git
from fumehood.executor.admission.shell.bash_builtins import BUILTINS
from fumehood.executor.admission.shell.facts import Facts
from fumehood.executor.admission.shell.grammar import Parser
from fumehood.executor.admission.shell.program_options import PROGRAM_OPTIONS
from fumehood.executor.admission.shell.words import HOLE, ParseError, Word
from fumehood.executor.admission.shell.wrappers import WRAPPERS, Script

_MAX_WRAPPERS = 16
# The text of each `eval` or `sh -c` is parsed again, up to the line's length plus this much.
_SPARE_CHARACTERS = 65536

_UNWRAP = {**WRAPPERS, **BUILTINS, **PROGRAM_OPTIONS, "git": git.unwrap}
# Where sh is not bash, these mean something else: dash runs `((rm))` as a command.
_BASH_ONLY = re.compile(r"\[\[|(?<!\$)\(\(|\$['\[]|&>")
_RUNS_CODE = re.compile(
    r"BASH_(?:ALIASES|CMDS|ENV|FUNC_.*)|BASHOPTS|SHELLOPTS|PS4"
    r"|TAR_OPTIONS|RIPGREP_CONFIG_PATH|GIT_CONFIG(?:_COUNT|_GLOBAL|_SYSTEM|_PARAMETERS)?"
)
_FINDS_PROGRAMS = re.compile(
    r"PATH|SHELL|EXECIGNORE|GIT_EXEC_PATH|LD_(?:AUDIT|LIBRARY_PATH|PRELOAD)|DYLD_\w+"
)
_HOLDS_COMMAND = re.compile(
    r"(?:GIT_)?(?:EDITOR|PAGER)|VISUAL|GIT_(?:ASKPASS|EXTERNAL_DIFF|SEQUENCE_EDITOR|SSH(?:_COMMAND)?)"
)


@dataclass(frozen=True)
class Analysis:
    """All that can be known about a line without running it."""

    # Each command starts with its program. A wrapper and the command that it runs are both listed.
    commands: list[list[Word]]
    functions: set[str]
    # Why the line may run something that is not among the commands.
    doubts: list[str]
    # The variables that the line sets and that decide which file a program's name stands for.
    search_variables: list[str]
    # Whether the line only runs commands, with no variable, function, substitution or file.
    is_plain: bool = False


def runs_code(variable: str) -> bool:
    return bool(_RUNS_CODE.fullmatch(variable) or _HOLDS_COMMAND.fullmatch(variable))


def finds_programs(variable: str) -> bool:
    return bool(_FINDS_PROGRAMS.fullmatch(variable))


def analyse(line: str, saved_variables: Iterable[str] = ()) -> Analysis:
    if HOLE in line:
        return Analysis([], set(), ["the command holds a NUL character"], [])
    facts = Facts()
    commands = _follow(line, facts)
    names = [name for name, _ in facts.assignments]
    doubts = [
        *facts.doubts,
        *(f"setting {quoted(name)} can run code" for name in filter(_RUNS_CODE.fullmatch, names)),
        *facts.broken_trust(saved_variables),
    ]
    sets_variables = set(names) - {"PWD", "OLDPWD", "DIRSTACK"}  # `cd` sets these.
    is_plain = not (doubts or sets_variables or facts.functions or facts.substitutes_or_opens)
    search_variables = [*filter(finds_programs, names)]
    return Analysis(commands, facts.functions, doubts, search_variables, is_plain)


def _follow(line: str, facts: Facts) -> list[list[Word]]:
    commands = []
    waiting: deque[tuple[list[Word] | Script, int]] = deque([(Script(line, "bash"), 0)])
    characters_left = 2 * len(line) + _SPARE_CHARACTERS
    while waiting:
        item, depth = waiting.popleft()
        inner: list[list[Word] | Script] = []
        known_assignments = len(facts.assignments)
        try:
            if depth > _MAX_WRAPPERS:
                raise ParseError(f"the command has more than {_MAX_WRAPPERS} layers of wrappers")
            if isinstance(item, Script):
                characters_left -= len(item.text)
                if characters_left < 0:
                    raise ParseError("the command holds too much nested shell text")
                _read(item, facts)
            elif item:
                commands.append(item)
                if item[0].computed:
                    facts.doubts.append(f"the program name {item[0].shown} is computed")
                name = item[0].base_name
                if unwrap := _UNWRAP.get(name):
                    inner += unwrap(name, item[1:], facts) or ()
        except ParseError as error:
            facts.doubts.append(str(error))
        inner += facts.commands
        facts.commands.clear()
        inner += [
            Script(value.text)
            for name, value in facts.assignments[known_assignments:]
            if _HOLDS_COMMAND.fullmatch(name)
        ]
        waiting += [(each, depth + 1) for each in inner]
    return commands


def _read(script: Script, facts: Facts) -> None:
    if HOLE in script.text:
        facts.doubts.append("text that a shell will run is computed; pass values as arguments")
    if script.shell == "zsh" or (script.shell != "bash" and _BASH_ONLY.search(script.text)):
        facts.doubts.append(f"{script.shell} may parse commands differently from bash")
    Parser(script.text, facts).script()
