"""Which program a job names, and the single string that Windows gives it in place of an argv.

Pure, so that it is tested on every platform.
"""

import ntpath
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence

# No AutoRun commands from the registry, no `!name!` expansion, and the line taken as it stands.
_CMD_OPTIONS = ("/d", "/v:off", "/s", "/c")
_BATCH_FILES = (".bat", ".cmd")
_PROGRAMS = (".com", ".exe", *_BATCH_FILES)
# No quoting is safe for these: a batch file can strip the quotes and have cmd read them again.
_CMD_SYNTAX = re.compile(r'["%!^&|<>()\x00-\x1f]')
_PLAIN_WORD = re.compile(r"[\w#$*+\-./:?@\\]+", re.ASCII)


class UnsafeArgumentError(ValueError):
    """cmd.exe would read part of an argument as a command."""


def cmd_argv(environment: Mapping[str, str]) -> tuple[str, ...]:
    """What comes before a line for cmd.exe. COMSPEC is ignored, as it may name another shell."""
    root = environment.get("SYSTEMROOT", r"C:\Windows")
    return (ntpath.join(root, "System32", "cmd.exe"), *_CMD_OPTIONS)


def is_cmd(program: str) -> bool:
    return ntpath.basename(program).lower() in ("cmd", "cmd.exe")


def would_leave(program: str, folder: str) -> bool:
    """cmd.exe cannot work in a network folder, and runs the line in C:\\Windows instead."""
    return is_cmd(program) and folder.startswith("\\\\")


def cmd_syntax_in(argument: str) -> str | None:
    found = _CMD_SYNTAX.search(argument)
    return found[0] if found else None


def find_program(
    name: str, workspace: str, folders: Sequence[str], is_file: Callable[[str], bool]
) -> str | None:
    """A bare name is sought in `folders` alone, though Windows would try the workspace first."""
    places = folders if ntpath.basename(name) == name else [workspace]
    # Every candidate ends in a known extension, so `run.bat.` cannot pass for something else.
    extensions = ("",) if name.lower().endswith(_PROGRAMS) else _PROGRAMS
    candidates = (
        ntpath.normpath(ntpath.join(place, name + extension))
        for place in places
        for extension in extensions
    )
    return next(filter(is_file, candidates), None)


def command_line(
    program: str,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    *,
    own_console: bool = False,
) -> tuple[str, str]:
    """The executable to start and its command line. Raises UnsafeArgumentError."""
    if program.lower().endswith(_BATCH_FILES):
        if "%" in program:
            raise UnsafeArgumentError("cmd.exe would expand the % in this batch file's path")
        line = " ".join([f'"{program}"', *map(_batch_argument, arguments)])
        program = cmd_argv(environment)[0]
    elif is_cmd(program) and tuple(arguments[:-1]) == _CMD_OPTIONS:
        line = arguments[-1]  # cmd does not know the backslashes that other programs expect.
    else:
        return program, subprocess.list2cmdline([program, *arguments])
    if own_console:  # Results are read as UTF-8, and cmd writes in its console's code page.
        chcp = ntpath.join(ntpath.dirname(cmd_argv(environment)[0]), "chcp.com")
        line = f'"{chcp}" 65001 >nul 2>nul <nul & {line}' if line.strip() else line
    return program, f'{subprocess.list2cmdline([program, *_CMD_OPTIONS])} "{line}"'


def _batch_argument(argument: str) -> str:
    if character := cmd_syntax_in(argument):
        raise UnsafeArgumentError(
            f"a batch file cannot safely be given an argument that holds {character!r}"
        )
    if _PLAIN_WORD.fullmatch(argument):
        return argument
    # Final backslashes are doubled, or the next program would see the last quote as escaped.
    backslashes = argument[len(argument.rstrip("\\")) :]
    return f'"{argument}{backslashes}"'
