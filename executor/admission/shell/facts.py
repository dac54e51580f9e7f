"""What reading a line has found so far.

A variable holds the host's value unless the line sets it, or an earlier call has exported it. That
is why `find $HOME` is beyond doubt while `x=-exec; find . $x rm {} +` is not.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fumehood.executor.admission.shell.words import NAME, PRODUCED, Word

# Setting a name with this suffix records that the variable is an array.
ARRAY = "[]"
# This name stands for $1, $2 and so on, which are empty until a function, set or sh -c fills them.
ARGUMENTS = "@"
# Bash fills these from text that the line chooses.
_SET_BY_BASH = re.compile(r"_|REPLY|OPTARG|MAPFILE|FUNCNAME|BASH_\w+")
_INTEGERS = frozenset({"BASHPID", "HISTCMD", "OPTIND", "RANDOM", "SECONDS", "SRANDOM"})


@dataclass
class Facts:
    commands: list[list[Word]] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)
    assignments: list[tuple[str, Word]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    # Whether the line has a substitution, or a redirection that opens a file.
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
        """Notes a word that bash evaluates as arithmetic, where `a[$(cmd)]` as a value runs cmd."""
        names = re.findall(NAME, word.text)
        hidden = word.multiplies or re.search(r"[$`]|[\w\0]\0|\0\w", word.text)
        doubt = f"bash evaluates {word.shown}, whose value could hold a command"
        self.trust([*names, *word.inputs, *([PRODUCED] if hidden else [])], doubt)
        if re.search(r"(?<![=!])=(?!=)|\+\+|--", word.text):
            self.assignments += [(name, Word("0", word.source)) for name in names]

    def broken_trust(self, saved_variables: Iterable[str]) -> list[str]:
        """The doubts of those trusted variables whose values the model could have chosen."""
        assigned = (name for name, value in self.assignments if not value.numeric)
        chosen = {PRODUCED, *saved_variables, *assigned}
        return [
            doubt
            for name, doubt in self._trusted.items()
            if name in chosen or _SET_BY_BASH.fullmatch(name)
        ]
