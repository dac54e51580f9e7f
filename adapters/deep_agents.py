"""A sandbox for Deep Agents, whose file tools root every path at `/`."""

import errno
import os
import posixpath
import re
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, cast

from deepagents.backends import StoreBackend
from deepagents.backends.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)
from deepagents.backends.sandbox import BaseSandbox
from langgraph.store.memory import InMemoryStore

from fumehood import Supervisor
from fumehood.adapters.framework_shell import Shell, ShellResult

_ERRORS = {
    errno.ENOENT: "file_not_found",
    errno.EISDIR: "is_directory",
    errno.EINVAL: "invalid_path",
}
# Where Deep Agents saves large results, summarised turns and binary content.
_SAVED = re.compile(r"/(large_tool_results|conversation_history)(/|$)|/blobs/[0-9a-f]{64}$")
_latest: ContextVar[ShellResult | None] = ContextVar("latest command")


def real_path(path: str, workspace: str, granted: Sequence[str], *, changes: bool) -> str:
    """The path in the sandbox. `/a.py` is the workspace's, and a real path stays as it is."""
    rooted = "/" + posixpath.normpath(f"/{path}").lstrip("/")
    if any(f"{rooted}/".startswith(f"{each}/") for each in (workspace, "/tmp", *granted)):
        return rooted
    top = rooted.split("/")[1]
    # Only the first name is looked up, so no link that a tool has made is followed.
    is_in_workspace = os.path.lexists(f"{workspace}/{top}")
    # A path beside the workspace, such as /home/me/other, is not meant as a new folder in it.
    is_new = changes and top != workspace.split("/")[1]
    return f"{workspace}{rooted}".rstrip("/") if is_in_workspace or is_new else rooted


class FumehoodSandbox(BaseSandbox):
    """Deep Agents' `backend`. Its commands and file operations are lines for `run_terminal`."""

    def __init__(self, hood: Supervisor) -> None:
        self._shell, self._workspace = Shell(hood), hood.workspace
        sandbox = hood.policy.to_dict()["sandbox"]
        self._granted = [*sandbox["read"], *sandbox["write"]]
        # Saved files stay in memory: the workspace is the user's, and /tmp may not be persistent.
        self._saved = StoreBackend(namespace=lambda _: ("saved",), store=InMemoryStore())

    @property
    def id(self) -> str:
        return f"fumehood:{self._workspace}"

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _response(self._shell.run(command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _response(await self._shell.arun(command, timeout))

    def ls(self, path: str) -> LsResult:
        backend, path = self._route(path)
        _latest.set(None)
        return _unless_failed(backend.ls(path))

    async def als(self, path: str) -> LsResult:
        backend, path = self._route(path)
        _latest.set(None)
        return _unless_failed(await backend.als(path))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        backend, path = self._route(file_path)
        return backend.read(path, offset, limit)

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        backend, path = self._route(file_path)
        return await backend.aread(path, offset, limit)

    def write(self, file_path: str, content: str) -> WriteResult:
        backend, path = self._route(file_path, changes=True)
        return backend.write(path, content)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        backend, path = self._route(file_path, changes=True)
        return await backend.awrite(path, content)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        backend, path = self._route(file_path)
        return backend.edit(path, old_string, new_string, replace_all)

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        backend, path = self._route(file_path)
        return await backend.aedit(path, old_string, new_string, replace_all)

    def delete(self, file_path: str) -> DeleteResult:
        backend, path = self._route(file_path, changes=True)
        roots = self._workspace, self._shell.inside(self._workspace)
        if any(f"{root}/".startswith(f"{path}/") for root in roots):
            return DeleteResult(error="Error: the workspace itself cannot be deleted")
        return backend.delete(path)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        backend, path = self._route(path or "/")
        return backend.grep(pattern, path, glob, max_count=max_count)

    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        backend, path = self._route(path or "/")
        return await backend.agrep(pattern, path, glob, max_count=max_count)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        pattern, path = _with_folder(pattern, path)
        backend, path = self._route(path)
        return backend.glob(pattern, path)

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        pattern, path = _with_folder(pattern, path)
        backend, path = self._route(path)
        return await backend.aglob(pattern, path)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [
            self._saved.upload_files([(path, content)])[0]
            if _SAVED.match(path)
            else FileUploadResponse(path, self._transfer(self._shell.write, path, content)[1])
            for path, content in files
        ]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [
            self._saved.download_files([path])[0]
            if _SAVED.match(path)
            else FileDownloadResponse(path, *self._transfer(self._shell.read, path))
            for path in paths
        ]

    def _route(self, path: str, changes: bool = False) -> tuple[BackendProtocol, str]:
        """The backend that holds the file, and the file's path there."""
        if _SAVED.match(path):
            return self._saved, path
        # Without mounts the terminal has the workspace at another path, which the model may name.
        inside = self._shell.inside(self._workspace)
        if f"{path}/".startswith(f"{inside}/"):
            path = self._workspace + path.removeprefix(inside)
        real = real_path(path, self._workspace, self._granted, changes=changes)
        return cast(BackendProtocol, super()), self._shell.inside(real)

    def _transfer(self, move: Any, path: str, *content: bytes) -> tuple[Any, str | None]:
        """What `move` returns, and Deep Agents' name for its error if it failed."""
        if not path.startswith("/") or "\0" in path:
            return None, "invalid_path"
        try:
            return move(self._route(path, changes=bool(content))[1], *content), None
        except OSError as error:
            is_the_policys = "[fumehood]" in str(error.strerror) or error.errno == errno.EFBIG
            fallback = error.strerror if is_the_policys else "permission_denied"
            return None, _ERRORS.get(error.errno or 0, fallback)


def _with_folder(pattern: str, path: str | None) -> tuple[str, str]:
    """The folders at the start of an absolute pattern are a path like any other."""
    folders = re.match(r"/[^*?\[{]*(?=/)", pattern)
    if folders and path in (None, "/"):
        return pattern[folders.end() :], folders[0]
    return pattern, path or "/"


def _unless_failed(listed: LsResult) -> LsResult:
    """Deep Agents takes a refused command for an empty folder, and a cut list for a whole one."""
    ended = _latest.get()
    if ended and ended.truncated:
        return LsResult(error="the folder has too many entries to list; use glob")
    if ended and ended.exit_code:
        return LsResult(error=ended.stderr or f"python3 ended with status {ended.exit_code}")
    return listed


def _response(ended: ShellResult) -> ExecuteResponse:
    _latest.set(ended)
    return ExecuteResponse(ended.stdout + ended.stderr, ended.exit_code, ended.truncated)
