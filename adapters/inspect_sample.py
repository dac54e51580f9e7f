"""One Inspect sample's folders and supervisor. Everything that it runs is confined and logged."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import anyio

from fumehood.adapters.inside import inspect_transfer
from fumehood.executor.admission.approval import Caller
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.policy.document import Policy
from fumehood.executor.policy.sandbox import limits_of
from fumehood.executor.result import Result
from fumehood.executor.running.planner import Setting
from fumehood.executor.supervisor import Supervisor, _words
from fumehood.profiles.interpreter import base_executable
from fumehood.profiles.profile import within
from fumehood.profiles.scratch import remove_tree
from fumehood.workspace.files import open_beneath

_TRANSFER = os.path.realpath(inspect_transfer.__file__)
TRANSFER_COMMAND = (base_executable(), "-I", "-S", "-X", "utf8", _TRANSFER)


class Sample:
    def __init__(self, policy: Policy, name: str) -> None:
        with contextlib.ExitStack() as cleanup:
            root = os.path.realpath(tempfile.mkdtemp(prefix="fumehood-inspect-"))
            cleanup.callback(remove_tree, root)
            self.workspace, tmp = os.path.join(root, "workspace"), os.path.join(root, "tmp")
            os.mkdir(self.workspace)
            os.mkdir(tmp)
            session = f"{name}/{os.urandom(4).hex()}"
            hood = cleanup.enter_context(Supervisor(self.workspace, policy, session=session))
            self._pipeline = hood._pipeline
            self._check_isolation(root)
            self._cleanup = cleanup.pop_all()
        # Inspect keeps files in /tmp between commands, its setup scripts among them.
        self._tmp = tmp if self._pipeline.backend.can_mount else None
        # As for streaming: only the policy's own limits on time and output, not their defaults.
        self._limits = limits_of(policy._document.sandbox, streaming=True)
        self._running: dict[threading.Event, anyio.Event] = {}

    def _check_isolation(self, root: str) -> None:
        if self._pipeline.backend.enforcement.level != "kernel":
            raise ConfigurationError(
                "an evaluation needs a kernel sandbox, and this platform has only directory-only "
                "mode; on Windows, use WSL2"
            )
        host = self._pipeline.planner.host
        for path in (*host.read, *host.write):
            if path == "/tmp" or within(root, path):
                raise ConfigurationError(
                    f"the policy grants {path}, where samples keep their own files; "
                    "name a narrower path"
                )

    def kept(self, output: int) -> int:
        """How much of a stream is kept for a caller that would take this much."""
        return min(output, self._limits.kept_output or output)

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
        limits = replace(
            self._limits,
            seconds=min(filter(None, (seconds, self._limits.seconds)), default=None),
            kept_output=self.kept(output),
        )
        setting = Setting(limits=limits, env=env, code=(_TRANSFER,), tmp=self._tmp, action=action)
        words, cancel = _words(argv), threading.Event()

        def execute() -> Result:
            return self._pipeline.execute(words, stdin, False, Caller(cancel), setting)

        async def kill_when_cancelled() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                cancel.set()

        # Not `aexec`, which needs asyncio: Inspect may run on trio. The supervisor limits how many
        # run at once.
        self._running[cancel] = anyio.Event()
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(kill_when_cancelled)
                result = await anyio.to_thread.run_sync(execute, limiter=anyio.CapacityLimiter(1))
                group.cancel_scope.cancel()
        finally:
            self._running.pop(cancel).set()
        await anyio.lowlevel.checkpoint()  # A command that was cancelled has no result.
        return result

    @contextlib.contextmanager
    def parcel(self) -> Iterator[tuple[str, Callable[[int], bytes]]]:
        """A path where a child can leave bytes, and their reader. Output would arrive as text."""
        folder, name = self._tmp or self.workspace, f".fumehood-{os.urandom(8).hex()}"

        def collect(length: int) -> bytes:
            # Another of the sample's commands may have put a link or a FIFO in its place.
            with open(open_beneath(folder, name, os.O_RDONLY), "rb") as file:
                return file.read(min(length, os.fstat(file.fileno()).st_size))

        try:
            yield os.path.join("/tmp" if self._tmp else folder, name), collect
        finally:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder, name))

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._running:
                for cancel in self._running:
                    cancel.set()
                await next(iter(self._running.values())).wait()
            await anyio.to_thread.run_sync(self._cleanup.close)
