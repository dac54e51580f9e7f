"""What reading a line has found so far.

A variable holds the host's value unless the line sets it, or an earlier call has exported it. That
is why `find $HOME` is beyond doubt while `x=-exec; find . $x rm {} +` is not.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fumehood.executor.admission.shell.words import NAME, PRODUCED, Word

# After a variable's name: the fact that it is an array.
ARRAY = "[]"
# Stands for $1, $2 and the rest, which are empty until a function, set or sh -c fills them.
ARGUMENTS = "@"
# Bash fills these from text that the line chooses.
_SET_BY_BASH = re.compile(r"_|REPLY|OPTARG|MAPFILE|FUNCNAME|BASH_\w+")
_INTEGERS = frozenset({"BASHPID", "HISTCMD", "OPTIND", "RANDOM", "SECONDS", "SRANDOM"})


@dataclass
class Facts:
    """The commands, variables and doubts met so far."""

    commands: list[list[Word]] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)
    assignments: list[tuple[str, Word]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    # Whether it has a substitution, or a redirection that opens a file.
    substitutes_or_opens: bool = False
    # By variable: the doubt that arises if the line sets it to anything but a number.
    _trusted: dict[str, str] = field(default_factory=dict)

    def assign(self, name: str, value: Word) -> None:
        self.assignments.append((name, value))
        if name in _INTEGERS:
            self.evaluate(value)

    def trust(self, inputs: Iterable[str], doubt: str) -> None:
        for name in inputs:
            self._trusted.setdefault(ARGUMENTS if name.isdigit() or name == "*" else name, doubt)

    def evaluate(self, word: Word) -> None:
        """Bash takes the word as arithmetic, where a value such as `a[$(cmd)]` runs cmd."""
        names = re.findall(NAME, word.text)
        hidden = word.multiplies or re.search(r"[$`]|[\w\0]\0|\0\w", word.text)
        doubt = f"bash evaluates {word.shown}, whose value could hold a command"
        self.trust([*names, *word.inputs, *([PRODUCED] if hidden else [])], doubt)
        if re.search(r"(?<![=!])=(?!=)|\+\+|--", word.text):
            self.assignments += [(name, Word("0", word.source)) for name in names]

    def broken_trust(self, carried: Iterable[str]) -> list[str]:
        chosen = {
            PRODUCED,
            *carried,
            *(name for name, value in self.assignments if not value.numeric),
        }
        return [
            doubt
            for name, doubt in self._trusted.items()
            if name in chosen or _SET_BY_BASH.fullmatch(name)
        ]
