"""The policy's rules for a terminal line. They catch mistakes, and only the sandbox confines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from fumehood.audit.text import quoted, shorten
from fumehood.executor.common.expressions import searcher
from fumehood.executor.result import Finding
from fumehood.language import _
from fumehood.profiles.values import Value

if TYPE_CHECKING:
    from fumehood.executor.admission.shell.analysis import Analysis
    from fumehood.executor.admission.shell.denied import DeniedCommand

ALWAYS_ALLOWED = frozenset({"cd", "true", "false", "test", "[", ":"})
# No child can write to these, so a program in one is the program that was listed.
_SYSTEM_FOLDERS = frozenset({"/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin"})
_MAX_PROGRAMS_NAMED = 20
_CMD_LINE_LIMIT = 8000


class LineVerdict(Value):
    findings: list[Finding]
    # Why the line could evade the rules, so that a person must decide.
    doubt: str | None = None
    # Whether `allow_commands` covers the whole line.
    is_allowed: bool = False


class TerminalRules:
    """The rules never change once they are made, so threads may share them."""

    def __init__(
        self,
        programs: Sequence[str] | None,
        deny: Sequence[str],
        deny_commands: Sequence[str],
        allow_commands: Sequence[str] = (),
    ) -> None:
        for program in programs or ():
            if program.split() != [program] or set(program) & set("*?\0"):
                raise ValueError(f"programs: {program!r} is not the name or path of one program")
        self._programs = None if programs is None else dict.fromkeys(programs)
        self._patterns = [(pattern, searcher("deny", pattern)) for pattern in deny]
        self._commands = [_denied_command(text) for text in deny_commands]
        self._allowed = None
        if allow_commands:
            from fumehood.executor.admission.shell.allowed import AllowedCommands

            self._allowed = AllowedCommands(allow_commands, _listed_name)

    @property
    def named_programs(self) -> list[str] | None:
        """The programs that rules trust by name, or None if no rule trusts a name."""
        if self._programs is None and self._allowed is None:
            return None
        return [*(self._programs or ()), *(self._allowed.programs if self._allowed else ())]

    @property
    def can_reject(self) -> bool:
        return self._programs is not None or bool(self._patterns or self._commands)

    @property
    def is_empty(self) -> bool:
        return not (self.can_reject or self._allowed)

    def withholds(self, variable: str) -> bool:
        """Whether a value from an earlier call could get round the rules, unseen in the line."""
        if not self.can_reject:
            return False
        from fumehood.executor.admission.shell.analysis import finds_programs, runs_code

        return runs_code(variable) or (self._programs is not None and finds_programs(variable))

    def judge(self, line: str, saved_variables: Iterable[str] = ()) -> LineVerdict:
        """`saved_variables` are the names of the variables that earlier calls have set."""
        if self.is_empty:
            return LineVerdict([])
        from fumehood.executor.admission.shell.analysis import analyse

        analysis = analyse(line, saved_variables)
        # Patterns also see each command without its quotes, so that `c'url'` cannot evade them.
        unquoted = (" ".join(word.text for word in command) for command in analysis.commands)
        findings = [
            *islice(self._unlisted(analysis), _MAX_PROGRAMS_NAMED),
            *self._denied_patterns([line, *unquoted]),
            *self._denied_commands(analysis),
        ]
        is_allowed = bool(self._allowed and self._allowed.cover(analysis, ALWAYS_ALLOWED))
        return LineVerdict(findings, next(self._doubts(analysis), None), is_allowed)

    def judge_for_cmd(self, line: str) -> LineVerdict:
        """For cmd.exe. We cannot parse its syntax, and parsing it as bash finds other programs."""
        if "\n" in line or "\r" in line or len(line) > _CMD_LINE_LIMIT:  # cmd drops the rest.
            message = f"cmd must be one line of at most {_CMD_LINE_LIMIT} characters; join with &&"
            return LineVerdict([Finding("rules", "invalid_argument", message)])
        # Patterns also see the line as cmd does, so that `C^URL` cannot evade them.
        plain = line.replace("^", "").replace('"', "")
        findings = list(self._denied_patterns([line, plain, plain.lower()]))
        names_programs = self._programs is not None or self._commands
        doubt = "it is for cmd.exe, and the rules can parse only bash"
        return LineVerdict(findings, doubt if names_programs else None)

    def _is_listed(self, program: str) -> bool:
        if self._programs is None:
            return True
        names = (program, _listed_name(program))
        return any(each in self._programs or each in ALWAYS_ALLOWED for each in names)

    def _unlisted(self, analysis: "Analysis") -> Iterator[Finding]:
        names = dict.fromkeys(name.text for name, *_rest in analysis.commands if not name.computed)
        for name in names:
            if not self._is_listed(name) and name not in analysis.functions:
                listed = shorten(", ".join(self._programs or ()), 1000) or "none"
                message = f"{quoted(name)} is not in session.programs; the programs are: {listed}"
                yield Finding("rules", "program_not_allowed", message, "session.programs")

    def _denied_patterns(self, spellings: Iterable[str]) -> Iterator[Finding]:
        texts = set(spellings)
        for index, (pattern, search) in enumerate(self._patterns):
            if any(map(search, texts)):
                rule = f"session.deny[{index}]"
                message = f"the command matches {rule}, `{pattern}`; leave out that part"
                yield Finding("rules", "denied_pattern", message, rule)

    def _denied_commands(self, analysis: "Analysis") -> Iterator[Finding]:
        for index, denied in enumerate(self._commands):
            if any(map(denied.matches, analysis.commands)):
                rule = f"session.deny_commands[{index}]"
                message = f"{denied.text!r} is denied by {rule}, in any spelling; leave it out"
                yield Finding("rules", "denied_command", message, rule)

    def _doubts(self, analysis: "Analysis") -> Iterator[str]:
        if self._programs is not None or self._commands:
            yield from analysis.doubts
        if self._programs is not None:
            for variable in analysis.search_variables:
                yield f"setting {shorten(variable, 100)} changes which program an allowed name runs"
            for name, *_rest in analysis.commands:
                # If the function's definition is skipped, a program with that name runs.
                if name.text in analysis.functions and not self._is_listed(name.text):
                    yield f"{name.shown} may be a shell function or a program that is not allowed"
        for denied in self._commands:
            for command in analysis.commands:
                if denied.matches(command, possibly=True) and not denied.matches(command):
                    yield f"a computed argument could make the command {denied.text!r}"


def _listed_name(program: str) -> str:
    folder, _slash, name = program.rpartition("/")
    return name if folder in _SYSTEM_FOLDERS else program


def commands_in(line: str) -> Iterator[str]:
    """A summary for a person. Each program appears once, so that none can hide among repeats."""
    from fumehood.executor.admission.shell.analysis import analyse

    by_program: dict[str, list[str]] = {}
    for command in analyse(line).commands:
        if command[0].text not in ALWAYS_ALLOWED:
            by_program.setdefault(command[0].source, []).append(" ".join(w.source for w in command))
    if by_program:
        yield _("programs: {names}", names=" ".join(by_program))
    for first, *rest in by_program.values():
        more = " " + _("(and {count} more like it)", count=len(rest)) if rest else ""
        yield _("runs {command}", command=first) + more


def _denied_command(text: str) -> "DeniedCommand":
    from fumehood.executor.admission.shell.denied import DeniedCommand

    try:
        # A no-break space would join two words, and the rule would then deny nothing.
        if not re.sub(r"[\t\r\n]", "", text).isprintable():
            raise ValueError("it has an invisible character; type it again with plain spaces")
        return DeniedCommand.parse(text)
    except ValueError as error:
        raise ValueError(f"deny_commands: {text!r} is unusable: {error}") from None
