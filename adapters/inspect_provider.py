"""Inspect's `sandbox="fumehood"`: its operations as confined commands, and its own errors back."""

import errno
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

import anyio
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_dockerfile,
    sandboxenv,
)

from fumehood import ConfigurationError, Policy, Result, resolve_image
from fumehood.adapters import compose
from fumehood.adapters.container import Container
from fumehood.adapters.sample import Sample

_TRANSFER_SECONDS = 600
_NOT_EXECUTABLE = 126
_METADATA = "SAMPLE_METADATA_"
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_IMAGE_FILES = (*_COMPOSE_FILES, "Dockerfile")
# By source, until the run ends. A build's context may hold the run's own log, which grows.
_images: dict[str, Any] = {}


class _NeedsSampleError(Exception):
    """The compose file uses a sample's metadata, so only a sample can be started from it."""


@sandboxenv(name="fumehood")
class InspectSandbox(SandboxEnvironment):
    def __init__(self, sample: Sample) -> None:
        super().__init__()
        self.sample = sample

    @classmethod
    def config_files(cls) -> list[str]:
        """Makes Inspect pass a task's image to us."""
        return [*_IMAGE_FILES]

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Stops the task if no sandbox works. A later failure would be scored as the model's."""
        try:
            trial = cls(await _new_sample(config, task_name, None))
        except _NeedsSampleError:
            return
        try:
            await trial.exec(["true"])
        finally:
            await trial.sample.close()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        name = f"{task_name}/{metadata.get('__sample_id__', '')}"
        return {"default": cls(await _new_sample(config, name, metadata))}

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        _images.clear()

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).sample.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        try:
            result = await self._run(cmd, input or b"", env or {}, user, timeout, cwd=cwd)
        except ConfigurationError as error:  # A model's command must not end the sample.
            return ExecResult(False, _NOT_EXECUTABLE, "", f"fumehood: {error}\n")
        if result.truncated:
            limit = f"{self.sample.kept(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE):,} bytes"
            raise OutputLimitExceededError(limit, result.stdout + result.stderr)
        if result.exit_code == _NOT_EXECUTABLE and result.error:
            raise PermissionError(errno.EACCES, result.error.rpartition(": ")[2], cmd[0])
        assert result.exit_code is not None
        stderr = result.stderr + (f"fumehood: {result.error}\n" if result.error else "")
        return ExecResult(result.status == "executed", result.exit_code, result.stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        await self._transfer("write", file, (), contents, user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with self.sample.transfer_file() as (path, opened):
            await self._transfer("read", file, (path, str(limit + 1)), b"", user)
            with opened() as copy:
                size = min(limit + 1, os.fstat(copy.fileno()).st_size)
                contents = await anyio.to_thread.run_sync(copy.read, size)
        if len(contents) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return contents.decode() if text else contents

    async def _transfer(
        self, action: str, file: str, more: Sequence[str], stdin: str | bytes, user: str | None
    ) -> None:
        command = (*self.sample.transfer_command, action, file, *more)
        try:
            result = await self._run(
                command, stdin, {}, user, _TRANSFER_SECONDS, f"{action} {file}"
            )
        except ConfigurationError as error:
            raise FileNotFoundError(errno.ENOENT, str(error), file) from None
        if result.status == "executed":
            return
        if not result.stdout.strip().isdecimal():
            cause = result.error or result.stderr
            raise SandboxUnavailableError(f"cannot {action} {file}: {cause}")
        number = int(result.stdout)
        reason = "Not a regular file" if number == errno.ENXIO else os.strerror(number)
        # Inspect passes these kinds on to the model. Any other would end the sample, which a
        # command could then bring about by leaving a FIFO or a loop of links.
        kind = {
            errno.ENOENT: FileNotFoundError,
            errno.ENOTDIR: FileNotFoundError,
            errno.EISDIR: IsADirectoryError,
        }.get(number, PermissionError)
        raise kind(number, reason, file)

    async def _run(
        self,
        argv: Sequence[str],
        stdin: str | bytes,
        env: Mapping[str, str],
        user: str | None,
        seconds: float | None,
        action: str | None = None,
        cwd: str | None = None,
    ) -> Result:
        if not isinstance(self.sample, Container) and user == str(os.getuid()):
            user = None
        if user is not None and (why := await self.sample.why_not_as(user)):
            raise SandboxUserUnsupportedError(f"cannot switch to user {user}: {why}")
        result = await self.sample.run(
            argv,
            stdin.encode() if isinstance(stdin, str) else stdin,
            env,
            seconds=seconds,
            output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
            action=action,
            cwd=cwd,
            user=user,
        )
        if result.exit_code is None:
            raise SandboxUnavailableError(result.error or "the sample has ended")
        if result.limit == "time":
            output = result.stdout + result.stderr
            raise SandboxTimeoutError(f"the command {result.error}", output, reason="command")
        return result


async def _new_sample(
    config: SandboxEnvironmentConfigType | None, name: str, metadata: dict[str, str] | None
) -> Sample:
    described = _described_by(config)
    if described is None and not isinstance(config, str | None):
        raise ConfigurationError("the fumehood sandbox's config must be a file's path")
    policy = Policy.load(config if isinstance(config, str) and config != described else "read-only")
    sandbox = policy.to_dict()["sandbox"]
    if sandbox["image"]:
        service = compose.Service(sandbox["image"])
    elif described:
        service = _service(described, metadata)
    else:
        return Sample(policy, name)

    def make() -> Container:
        image = _images.get(service.image) or resolve_image(service.image, sandbox["write"])
        pinned = _images.setdefault(service.image, image).pinned
        return Container(policy, name, replace(service, image=pinned))

    container = await anyio.to_thread.run_sync(make)
    await container.start()
    return container


def _described_by(config: SandboxEnvironmentConfigType | None) -> str | ComposeConfig | None:
    """The task's Dockerfile or compose file."""
    if isinstance(config, ComposeConfig):
        return config
    if not isinstance(config, str):
        return None
    if is_dockerfile(config) or config.endswith((".yaml", ".yml")):
        return config
    # Given a policy, Inspect does not look for an image. The policy usually lies by the task.
    beside = (os.path.join(os.path.dirname(config), name) for name in _IMAGE_FILES)
    return next(filter(os.path.isfile, beside), None) if os.path.isfile(config) else None


def _service(described: str | ComposeConfig, metadata: dict[str, str] | None) -> compose.Service:
    if isinstance(described, ComposeConfig):
        document = described.model_dump(exclude_none=True, by_alias=True)
        name, folder = "the task's ComposeConfig", os.getcwd()
    elif described.endswith((".yaml", ".yml")):
        document = compose.load(described)
        name, folder = described, os.path.dirname(os.path.abspath(described))
    else:
        return compose.Service(os.path.abspath(described))
    if metadata is None and _METADATA in str(document):
        raise _NeedsSampleError
    own = {_METADATA + k.replace(" ", "_").upper(): str(v) for k, v in (metadata or {}).items()}
    return compose.read_service(document, name, folder, {**os.environ, **own})
