"""`allow_commands`: the lines that run without approval. A line in any doubt needs approval."""

from collections.abc import Callable, Sequence

from fumehood.executor.admission.shell.analysis import Analysis, analyse
from fumehood.executor.admission.shell.words import Word

# With any subcommand, this option makes git write a file as a redirection would.
_GIT_OUTPUT = "--output"


class AllowedCommands:
    """Each entry is the first words of a command."""

    def __init__(self, entries: Sequence[str], name_of: Callable[[str], str]) -> None:
        """`name_of` gives a program's name as rules spell it. Raises ValueError."""
        self._name_of = name_of
        # For each entry, its words, and then those of any command that it wraps.
        self._entries = [self._read(entry) for entry in entries]

    @property
    def programs(self) -> list[str]:
        return [start[0] for entry in self._entries for start in entry]

    def cover(self, analysis: Analysis, harmless: frozenset[str]) -> bool:
        commands = analysis.commands
        starts = [[name] for name in harmless]
        for entry in self._entries:
            if any(self._fits(each, entry[:1]) for each in commands):
                starts += entry
        return analysis.is_plain and all(self._fits(each, starts) for each in commands)

    def _fits(self, command: list[Word], starts: Sequence[list[str]]) -> bool:
        words = self._texts(command)
        # A variable or braces could become any option. A glob becomes only names of files.
        if any(word.inputs for word in command):
            return False
        if words[0] == "git" and any(word.partition("=")[0] == _GIT_OUTPUT for word in words):
            return False
        return any(words[: len(start)] == start for start in starts)

    def _read(self, entry: str) -> list[list[str]]:
        analysis = analyse(entry)
        words = analysis.commands[0] if analysis.commands else []
        is_whole = " ".join(word.source for word in words).split() == entry.split()
        if not (analysis.is_plain and words and is_whole) or any(w.computed for w in words):
            raise ValueError(
                f"allow_commands: {entry!r} must be the plain first words of one command, "
                "such as 'git status'; any further arguments are allowed"
            )
        return [self._texts(command) for command in analysis.commands]

    def _texts(self, command: list[Word]) -> list[str]:
        return [self._name_of(command[0].text), *(word.text for word in command[1:])]
