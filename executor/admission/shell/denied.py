"""One entry of `deny_commands`: a program, its subcommands and perhaps some options."""

import contextlib
import shlex
from dataclasses import dataclass

from fumehood.executor.admission.shell import git
from fumehood.executor.admission.shell.words import ParseError, Word, literal


@dataclass(frozen=True)
class DeniedCommand:
    text: str
    program: str
    subcommands: tuple[str, ...]
    options: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "DeniedCommand":
        words = shlex.split(text)
        program = literal(words[0]).base_name if words else ""
        if not program or program.startswith("-") or "=" in program:
            raise ValueError("it must start with a program's name")
        if set(text) & set("|&;<>()$`*?\0\n"):
            raise ValueError("it must be plain words; patterns belong in deny")
        options: list[str] = []
        for word in filter(_is_option, words[1:]):
            options += [word] if word.startswith("--") else [f"-{letter}" for letter in word[1:]]
        subcommands = [word for word in words[1:] if not _is_option(word)]
        return cls(text, program, tuple(subcommands), tuple(options))

    def matches(self, command: list[Word], *, possibly: bool = False) -> bool:
        """With `possibly`, computed words are taken to be whatever would match."""
        program, words = command[0].base_name, command[1:]
        if program.startswith("git-") and self.program == "git":
            program, words = "git", [literal(program.removeprefix("git-")), *words]
        if program != self.program:
            return False
        operands = words
        if program == "git":
            with contextlib.suppress(ParseError):
                operands = git.GLOBAL_OPTIONS.split(program, words)[1]
        return self._has_subcommands(operands, possibly) and all(
            any(_gives(word, option, possibly) for word in words) for option in self.options
        )

    def _has_subcommands(self, words: list[Word], possibly: bool) -> bool:
        # Whether an option takes a value is unknown, so both readings are followed. Each reading
        # is the number of subcommands that it has matched so far.
        readings = {0}
        wanted = len(self.subcommands)
        after_option = False
        for word in words:
            if wanted in readings or not readings:
                break
            unknown = possibly and word.computed
            advanced = {
                count + 1
                for count in readings
                if word.text == self.subcommands[count]
                or (unknown and word.could_be(self.subcommands[count]))
            }
            if unknown and advanced and not word.single:
                return True
            # An option can also start with a plus, as in `cargo +nightly publish`.
            option = word.text.startswith(("-", "+")) or (unknown and word.could_be_option)
            may_vanish = unknown and not word.single
            readings = advanced | (readings if option or after_option or may_vanish else set())
            after_option = option and "=" not in word.text
        return wanted in readings


def _is_option(text: str) -> bool:
    return text.startswith("-") and text not in ("-", "--")


def _gives(word: Word, option: str, possibly: bool) -> bool:
    if possibly and word.computed and word.could_be_option:
        return True
    if not _is_option(word.text):
        return False
    if option.startswith("--"):
        # Programs accept the start of a long option.
        name = word.text if "=" in option else word.text.partition("=")[0]
        return name.startswith("--") and option.startswith(name)
    return not word.text.startswith("--") and option[1] in word.text
