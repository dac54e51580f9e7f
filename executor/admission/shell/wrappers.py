"""Programs that run a command given in their arguments."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fumehood.executor.admission.shell.facts import ARGUMENTS, Facts
from fumehood.executor.admission.shell.options import Options
from fumehood.executor.admission.shell.words import HOLE, INPUT, ParseError, Word, literal


@dataclass(frozen=True)
class Script:
    """Text that a shell will parse."""

    text: str
    shell: str = "sh"


Inner = Iterator[list[Word] | Script]
# An unwrapper yields what a command runs, and adds what else it learns to the facts.
Unwrap = Callable[[str, list[Word], Facts], Inner | None]

_DIGITS = "0 1 2 3 4 5 6 7 8 9"
# Program: (its options, the number of operands before the command).
_PREFIXES = {
    "builtin": (Options(), 0),
    "busybox": (Options(), 0),
    "caffeinate": (Options("d i m s u", "t w"), 0),
    "chrt": (Options("a b f i o r v"), 1),
    "doas": (Options("n", "u"), 0),
    "exec": (Options("c l"), 0),
    "ionice": (Options("t ignore", "c n class classdata"), 0),
    "nice": (Options(_DIGITS, "n adjustment"), 0),
    "nohup": (Options(), 0),
    "setsid": (Options("c f w ctty fork wait"), 0),
    "stdbuf": (Options("", "i o e input output error"), 0),
    "taskset": (Options("a c all-tasks cpu-list"), 1),
    "time": (Options("a l p q v append portability quiet verbose", "f o format output"), 0),
    "timeout": (Options("v foreground preserve-status verbose", "k s kill-after signal"), 1),
}
_ENV = Options("0 i v debug ignore-environment null", "C u chdir unset")
_SUDO = Options("A b E H k n P S non-interactive", "g p u group prompt user", "preserve-env")
_FLOCK = Options("e F n o s u x close exclusive nonblock shared unlock", "E w timeout wait")
_WATCH = Options("b c e g p t w x color exec no-title", "n interval", "d differences")
_XARGS = Options(
    "0 o p r t x exit interactive no-run-if-empty null open-tty verbose",
    "a d E I L n P s arg-file delimiter max-args max-chars max-procs",
    "e i l eof max-lines replace",
)
_SHELL = Options("a c e f n u v x noprofile norc posix", "o")
_SHELL_SETTING = re.compile(r"--.*|-[^o]*o?|errexit|nounset|pipefail|xtrace")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


def joined(words: list[Word]) -> str:
    return " ".join(word.text for word in words)


def _after(count: int, words: list[Word]) -> list[Word]:
    for word in words[:count]:
        if word.computed:
            raise ParseError(f"which word is the program depends on {word.shown}")
    return words[count:]


def _prefix(program: str, words: list[Word], facts: Facts) -> Inner:
    options, operands = _PREFIXES[program]
    yield _after(operands, options.split(program, words)[1])


def _command(program: str, words: list[Word], facts: Facts) -> Inner:
    given, rest = Options("p v V").split(program, words)
    if not given.keys() & {"v", "V"}:
        yield rest


def _with_variables(program: str, words: list[Word], facts: Facts) -> Inner:
    rest = (_ENV if program == "env" else _SUDO).split(program, words)[1]
    for index, word in enumerate(rest):
        name, equals, value = word.text.partition("=")
        if equals and HOLE not in name and word.single:
            facts.assign(name, word.with_text(value))
        elif index or word.text != "-":
            yield rest[index:]
            return


def _flock(program: str, words: list[Word], facts: Facts) -> Inner:
    rest = _after(1, _FLOCK.split(program, words)[1])
    yield Script(joined(rest[1:])) if rest and rest[0].text in ("-c", "--command") else rest


def _watch(program: str, words: list[Word], facts: Facts) -> Inner:
    given, rest = _WATCH.split(program, words)
    yield rest if given.keys() & {"x", "exec"} else Script(joined(rest))


def _xargs(program: str, words: list[Word], facts: Facts) -> Inner:
    given, rest = _XARGS.split(program, words)
    command = rest or [literal("echo")]
    placeholders = [given[name] for name in ("I", "i", "replace") if name in given]
    for placeholder in placeholders:
        if placeholder.computed:
            raise ParseError(f"the placeholder {placeholder.shown} is computed")
        command = [word.filled_at(placeholder.text or "{}") for word in command]
    # A limit on lines or arguments can cancel the placeholder.
    limited = given.keys() & {"L", "l", "n", "max-lines", "max-args"}
    yield command if placeholders and not limited else [*command, INPUT]


def _shell(program: str, words: list[Word], facts: Facts) -> Inner:
    given, rest = _SHELL.split(program, words)
    facts.assign(ARGUMENTS, INPUT)
    if not all(_SHELL_SETTING.fullmatch(word.text) for word in words[: len(words) - len(rest)]):
        facts.doubts.append(f"an option of {program} may change how it reads commands")
    if "c" in given and rest and not rest[0].text.startswith(("+", "-")):
        yield Script(rest[0].text, program)
    elif not given.keys() & {"n", "help", "version"} or "c" in given or joined(rest[:1])[:1] == "+":
        raise ParseError(f"{program} runs commands that are not in its arguments")


def _find(program: str, words: list[Word], facts: Facts) -> Inner:
    command: list[Word] | None = None
    previous = ""
    for word in words:
        if word.text in _FIND_ACTIONS:
            if command is not None:
                facts.doubts.append(f"find has {word.shown} inside another action")
                yield command
            command = []
        elif command is not None and (word.text == ";" or (previous, word.text) == ("{}", "+")):
            yield command
            command = None
        elif command is not None:
            command.append(word.filled_at("{}"))
        previous = word.text
    yield command or []
    _trust_find_arguments(words, facts)


def _trust_find_arguments(words: list[Word], facts: Facts) -> None:
    could_end = False
    following = ""
    for word in reversed(words):
        # A single word starts an action only if a program and a terminator come after it.
        could_start = not word.single or (could_end and not re.match(r"[-(!);+]", following))
        if word.computed and could_start and any(map(word.could_be, _FIND_ACTIONS)):
            doubt = f"{word.shown} could give find an action that runs a program"
            facts.trust(word.inputs, doubt)
            if re.search(r"-(?:exec|ok)|^-", word.written):
                facts.doubts.append(doubt)
        could_end = could_end or word.could_be(";") or word.could_be("+")
        following = word.text


def not_followed(program: str, words: list[Word], facts: Facts) -> Inner:
    raise ParseError(f"the commands that {program} runs cannot be determined from its arguments")


_OTHER_RUNNERS = (
    "bwrap chroot fakeroot ltrace nsenter parallel pkexec prlimit runuser script setarch setpriv "
    "sg strace su systemd-run unbuffer unshare csh fish tcsh"
)
WRAPPERS: dict[str, Unwrap] = {
    **dict.fromkeys(_PREFIXES, _prefix),
    **dict.fromkeys(("ash", "bash", "dash", "ksh", "rbash", "sh", "zsh"), _shell),
    **dict.fromkeys(_OTHER_RUNNERS.split(), not_followed),
    "command": _command,
    "env": _with_variables,
    "find": _find,
    "flock": _flock,
    "sudo": _with_variables,
    "watch": _watch,
    "xargs": _xargs,
}
