"""A framework's sandbox interface, as lines for the policy's terminal.

A model chooses these commands and paths, so none runs as the host's own command. Each is subject
to the mode, the terminal's rules, grants and the approver, and is logged as the model's call.
"""

import base64
import binascii
import errno
import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fumehood import ConfigurationError, Result, Supervisor

_REFUSED, _TIMED_OUT = 126, 124
# A line must fit in one argument of 128 KiB, and base64 within the usual output limit.
_WRITTEN_AT_ONCE, _READ_AT_ONCE = 72_000, 600_000
_LARGEST_FILE = 64 << 20
# What `test` may find, and its error. A hidden file shows as a device.
_UNREADABLE = {
    "! -e": errno.ENOENT,
    "! -r": errno.EACCES,
    "-c": errno.EACCES,
    "-d": errno.EISDIR,
    "! -f": errno.EINVAL,
}


class ShellResult(NamedTuple):
    """How a command ended, in a shell's terms. `stderr` ends with our own remarks."""

    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool


class Shell:
    """Runs commands, and reads and writes files, through one supervisor."""

    def __init__(self, hood: Supervisor) -> None:
        if os.name == "nt":
            raise ConfigurationError("this interface needs a POSIX shell; on Windows, use WSL2")
        self._hood = hood

    def inside(self, path: str) -> str:
        """Where the terminal finds a path of the workspace. Any other path stays as it is."""
        workspace = self._hood.workspace
        if not f"{path}/".startswith(f"{workspace}/"):
            return path
        return self._hood.terminal_workspace + path.removeprefix(workspace)

    def run(
        self, line: str, timeout: float | None = None, env: Mapping[str, str] = {}
    ) -> ShellResult:
        return _ended(self._hood.call("run_terminal", _arguments(line, timeout, env)))

    async def arun(
        self, line: str, timeout: float | None = None, env: Mapping[str, str] = {}
    ) -> ShellResult:
        return _ended(await self._hood.acall("run_terminal", _arguments(line, timeout, env)))

    def write(self, path: str, content: bytes) -> None:
        """Writes the file, making its folders and keeping an existing mode. Raises OSError."""
        _refuse_size(path, len(content))
        path = self.inside(path)
        name, folder = shlex.quote(path), shlex.quote(posixpath.dirname(path) or ".")
        start = f"test -d {name} && exit {errno.EISDIR}; mkdir -p {folder} &&"
        first, *rest = _printing(content)
        if not rest:
            self._output(f"{start} {first} > {name}", path)
            return
        # The pieces go to a temporary file, so that a refusal on the way leaves the file as it was.
        parts = shlex.quote(f"{path}.fumehood-{os.urandom(4).hex()}")
        self._output(f"{start} {first} > {parts}", path)
        try:
            for piece in rest:
                self._output(f"{piece} >> {parts}", path)
            self._output(f"cat {parts} > {name}", path)
        finally:
            self.run(f"rm -f {parts}")

    def read(self, path: str) -> bytes:
        """The file's exact bytes. Raises OSError."""
        name = shlex.quote(self.inside(path))
        content = bytearray()
        tests = _UNREADABLE.items()
        start = "".join(f"test {test} {name} && exit {number}; " for test, number in tests)
        while True:
            part = f"tail -c +{len(content) + 1} {name} | head -c {_READ_AT_ONCE}"
            try:
                text = self._output(f"{start}{part} | base64", path)
                piece = base64.b64decode("".join(text.split()), validate=True)
            except binascii.Error:
                raise OSError(errno.EACCES, "a secret in it was redacted", path) from None
            content += piece
            if len(piece) < _READ_AT_ONCE:
                return bytes(content)
            _refuse_size(path, len(content))

    def _output(self, line: str, path: str) -> str:
        if "\0" in path or not path:
            raise OSError(errno.EINVAL, "no file can have this name", path)
        ended = self.run(line)
        if ended.exit_code in _UNREADABLE.values() and not ended.stderr:
            raise OSError(ended.exit_code, os.strerror(ended.exit_code), path)
        if ended.exit_code or ended.stderr or ended.truncated:
            reason = ended.stderr.strip() or "it is larger than the policy's max_output"
            raise OSError(errno.EACCES, reason, path)
        return ended.stdout


def _arguments(line: str, timeout: float | None, env: Mapping[str, str]) -> dict[str, Any]:
    if bad := [name for name in env if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise ValueError(f"{bad[0]!r} is not the name of a variable")
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    # These interfaces start each command afresh, so a subshell drops its folder and variables.
    return {"cmd": f"( {exports}{line}\n)"} | ({"timeout": timeout} if timeout else {})


def _ended(result: Result) -> ShellResult:
    said = [f"refused, {each.code}: {each.message}" for each in result.findings]
    if result.status == "sandbox_error":
        said.append("the host's sandbox failed")
    if result.limit:
        said.append(f"the {result.limit} limit ended the command")
    if result.dry_run:
        said.append("this was a dry run, so no file was changed")
    code = result.exit_code or 0
    if result.status not in ("executed", "failed") or (result.status == "failed" and not code):
        code = _TIMED_OUT if result.limit == "time" else code or _REFUSED
        if result.status == "failed" and result.error:
            said.append(result.error)
    stderr = result.stderr + "".join(f"[fumehood] {each}\n" for each in said)
    return ShellResult(code, result.stdout, stderr, result.limit == "time", result.truncated)


def _printing(content: bytes) -> Iterator[str]:
    """Commands that print the content. Text stays readable, for the rules, approver and log."""
    text = content.decode(errors="replace")
    quoted = shlex.quote(text)
    if text.encode() == content and "\0" not in text and len(quoted.encode()) <= _WRITTEN_AT_ONCE:
        yield f"printf %s {quoted}"
        return
    for start in range(0, len(content), _WRITTEN_AT_ONCE):
        piece = base64.b64encode(content[start : start + _WRITTEN_AT_ONCE]).decode()
        yield f"printf %s {piece} | base64 -d"


def _refuse_size(path: str, size: int) -> None:
    if size > _LARGEST_FILE:
        raise OSError(errno.EFBIG, "a file that is copied in or out may have 64 MiB", path)
