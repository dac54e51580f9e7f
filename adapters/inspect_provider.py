"""Inspect's `sandbox="fumehood"`: its operations as confined commands, and its own errors back."""

import errno
import os
from collections.abc import Mapping, Sequence
from typing import Literal, overload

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
    is_compose_yaml,
    is_dockerfile,
    sandboxenv,
)

from fumehood import ConfigurationError, Policy, Result
from fumehood.adapters.inspect_sample import TRANSFER_COMMAND, Sample

_IN_FOLDER = ("/bin/sh", "-c", 'cd "$1" && shift && exec "$@"', "sh")
_TRANSFER_SECONDS = 600
_NOT_EXECUTABLE = 126
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_IMAGE_FILES = (*_COMPOSE_FILES, "Dockerfile")


@sandboxenv(name="fumehood")
class InspectSandbox(SandboxEnvironment):
    def __init__(self, sample: Sample) -> None:
        super().__init__()
        self.sample = sample

    @classmethod
    def config_files(cls) -> list[str]:
        """Makes Inspect pass a task's image to us, so that it is refused and not ignored."""
        return [*_IMAGE_FILES]

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Stops the task if no sandbox works. A later failure would be scored as the model's."""
        trial = cls(Sample(_policy(config), task_name))
        try:
            await trial.exec(["true"])
        finally:
            await trial.sample.close()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        name = f"{task_name}/{metadata.get('__sample_id__', '')}"
        return {"default": cls(Sample(_policy(config), name))}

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
        if cwd is not None:
            cmd = [*_IN_FOLDER, os.path.join(self.sample.workspace, cwd), *cmd]
        try:
            result = await self._run(cmd, input or b"", env or {}, user, timeout)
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
        with self.sample.transfer_file() as (path, collect):
            await self._transfer("read", file, (path, str(limit + 1)), b"", user)
            contents = await anyio.to_thread.run_sync(collect, limit + 1)
        if len(contents) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return contents.decode() if text else contents

    async def _transfer(
        self, action: str, file: str, more: Sequence[str], stdin: str | bytes, user: str | None
    ) -> None:
        command = (*TRANSFER_COMMAND, action, file, *more)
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
    ) -> Result:
        if user is not None and user != str(os.getuid()):
            raise SandboxUserUnsupportedError(f"the fumehood sandbox cannot switch to user {user}")
        result = await self.sample.run(
            argv,
            stdin.encode() if isinstance(stdin, str) else stdin,
            env,
            seconds=seconds,
            output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
            action=action,
        )
        if result.exit_code is None:
            raise SandboxUnavailableError(result.error or "the sample has ended")
        if result.limit == "time":
            output = result.stdout + result.stderr
            raise SandboxTimeoutError(f"the command {result.error}", output, reason="command")
        return result


def _policy(config: SandboxEnvironmentConfigType | None) -> Policy:
    if image := _image_for(config):
        raise ConfigurationError(
            f"this task needs the image that {image} describes, and the fumehood sandbox cannot "
            "run images. Use Docker. If the task does not need it, pass --sandbox "
            "fumehood:read-only, or name a policy file in another folder"
        )
    if config is not None and not isinstance(config, str):
        raise ConfigurationError("the fumehood sandbox's config must be a policy file's path")
    return Policy.load(config or "read-only")


def _image_for(config: SandboxEnvironmentConfigType | None) -> str | None:
    if isinstance(config, ComposeConfig):
        return "its ComposeConfig"
    if is_dockerfile(config) or is_compose_yaml(config):
        return config
    if isinstance(config, str) and os.path.isfile(config):
        # Given a policy, Inspect does not look for an image. The policy usually lies by the task.
        beside = (os.path.join(os.path.dirname(config), name) for name in _IMAGE_FILES)
        return next(filter(os.path.isfile, beside), None)
    return None
