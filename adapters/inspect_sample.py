"""One Inspect sample's folders and supervisor. Everything that it runs is confined and logged."""

import contextlib
import errno
import functools
import os
import re
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import anyio

from fumehood import ConfigurationError, Policy, Result, Supervisor, remove_tree
from fumehood.adapters.inside import inspect_transfer

_TRANSFER = os.path.realpath(inspect_transfer.__file__)
TRANSFER_COMMAND = (sys.executable, "-I", "-S", "-X", "utf8", _TRANSFER)
# This is the longest timeout that a supervisor accepts. Inspect's commands have none by default.
_NO_TIME_LIMIT = 10**9
# Inspect writes a sample's `setup` here, and names it as the last word of each command for it.
_SETUP_SCRIPT = re.compile(r"/tmp/([0-9A-Za-z]{22})")


class Sample:
    """A workspace, a /tmp and the commands that are running in them."""

    def __init__(self, policy: Policy, name: str) -> None:
        with contextlib.ExitStack() as cleanup:
            root = os.path.realpath(tempfile.mkdtemp(prefix="fumehood-inspect-"))
            cleanup.callback(remove_tree, root)
            self.workspace, tmp = os.path.join(root, "workspace"), os.path.join(root, "tmp")
            os.mkdir(self.workspace)
            os.mkdir(tmp)
            session = f"{name}/{os.urandom(4).hex()}"
            policy = policy.disposable_by_default()
            self._hood = cleanup.enter_context(Supervisor(self.workspace, policy, session=session))
            self._sandbox = policy.to_dict()["sandbox"]
            self._check_isolation(root)
            self._cleanup = cleanup.pop_all()
        # Inspect keeps servers running between commands, and files in /tmp, which needs a mount.
        backend = self._hood.enforcement.backend
        self._is_persistent = backend in ("bubblewrap", "landlock")
        self._tmp = tmp if backend == "bubblewrap" else None

    def _check_isolation(self, root: str) -> None:
        if self._hood.enforcement.level != "kernel":
            raise ConfigurationError(
                "an evaluation needs a kernel sandbox, and this platform has only directory-only "
                "mode; on Windows, use WSL2"
            )
        for path in map(os.path.realpath, (*self._sandbox["read"], *self._sandbox["write"])):
            if path == "/tmp" or Path(root).is_relative_to(path):
                raise ConfigurationError(
                    f"the policy grants {path}, where samples keep their own files; "
                    "name a narrower path"
                )

    def kept(self, output: int) -> int:
        """How much of a stream is kept for a caller that would take this much."""
        return min(output, int(self._sandbox["max_output"] or output))

    async def run(
        self,
        argv: Sequence[str],
        stdin: bytes,
        env: Mapping[str, str],
        *,
        seconds: float | None,
        output: int,
        action: str | None,
    ) -> Result:
        """The lower of each limit applies, the caller's or the policy's."""
        if argv and not self._tmp and (script := _SETUP_SCRIPT.fullmatch(argv[-1])):
            argv = ["/bin/sh", "-c", 'exec "$@" "$TMPDIR/$0"', script[1], *argv[:-1]]
        cancel = threading.Event()
        execute = functools.partial(
            self._hood.exec,
            argv,
            stdin=stdin,
            env=env,
            timeout=min(filter(None, (seconds, self._sandbox["timeout"], _NO_TIME_LIMIT))),
            max_output=self.kept(output),
            read=[_TRANSFER],  # Every command gets this, since only equal grants share a sandbox.
            tmp=self._tmp,
            persistent=self._is_persistent,
            action=action,
            redact=False,  # Scorers and Inspect's own tools parse the output.
            cancel=cancel,
        )

        async def kill_when_cancelled() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                cancel.set()

        refusal = None
        # `aexec` needs asyncio, and Inspect may run on trio. The supervisor limits concurrency.
        async with anyio.create_task_group() as group:
            group.start_soon(kill_when_cancelled)
            try:
                result = await anyio.to_thread.run_sync(execute, limiter=anyio.CapacityLimiter(1))
            except (
                ConfigurationError
            ) as error:  # It is raised outside the group, which would wrap it.
                refusal = error
            group.cancel_scope.cancel()
        if refusal:
            raise refusal
        await anyio.lowlevel.checkpoint()  # A command that was cancelled has no result.
        return result

    @contextlib.contextmanager
    def transfer_file(self) -> Iterator[tuple[str, Callable[[int], bytes]]]:
        """A path where a child can leave exact bytes, and a function that reads them."""
        folder, name = self._tmp or self.workspace, f".inspect-{os.urandom(8).hex()}"

        def collect(length: int) -> bytes:
            # Another of the sample's commands may have put a link or a FIFO in its place.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(os.path.join(folder, name), flags), "rb") as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    raise PermissionError(errno.EINVAL, "Not a regular file", name)
                return file.read(min(length, status.st_size))

        try:
            yield os.path.join("/tmp" if self._tmp else folder, name), collect
        finally:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder, name))

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._cleanup.close)
