"""A Harbor environment: `harbor run --env fumehood.adapters.harbor:FumehoodEnvironment`."""

import asyncio
import os
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.environments.tar_transfer import extract_dir

from fumehood import ConfigurationError, Policy
from fumehood.adapters import compose
from fumehood.adapters.container import Container

_LONGEST_OUTPUT = 64 << 20
_UNPACK = 'mkdir -p -- "$1" && exec tar -xf - -C "$1"'
# GNU tar exits with 1 if a file grew while it was read, as an agent's log may.
_PACK = 'tar -cf "$2" -C "$1" . || [ $? = 1 -a -s "$2" ]'


class FumehoodOptions(EnvironmentOptions):  # type: ignore[misc]
    # A preset or a policy file. Its [sandbox] table applies.
    policy: str = "read-only"


class FumehoodEnvironment(BaseEnvironment):  # type: ignore[misc]
    """Runs a task's commands in its image, confined and logged."""

    options_model = FumehoodOptions
    _container: Container | None = None

    @staticmethod
    def type() -> str:
        return "fumehood"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(memory_limit=True, fractional_cpus=True)

    def _validate_definition(self) -> None:
        image = self.task_env_config.docker_image
        require_agent_environment_definition(self.environment_dir, docker_image=image)
        if self._host_mounts:
            raise ConfigurationError("the fumehood environment cannot honour mounts")
        self._service(force_build=False)

    async def start(self, force_build: bool) -> None:
        if self._effective_cpus:
            self.logger.warning("fumehood does not share out processors, so cpus is not applied")
        parts = self._policy(), self.session_id, self._service(force_build)
        container = await asyncio.to_thread(Container, *parts)
        await container.start()
        self._container = container
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    async def stop(self, delete: bool) -> None:
        if self._container:
            await self._container.close()
        self._container = None

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        options: dict[str, Any] = {"cwd": cwd, "user": None if user is None else str(user)}
        options |= {"seconds": timeout_sec, "output": _LONGEST_OUTPUT}
        variables = self._merge_env(env) or {}
        result = await self._started.run(["bash", "-c", command], b"", variables, **options)
        if result.exit_code is None or result.limit == "time":
            raise RuntimeError(f"the command did not finish: {result.error}")
        stderr = result.stderr + (f"fumehood: {result.error}\n" if result.error else "")
        if callback := self._output_callback():
            await callback(result.stdout, "stdout")
            await callback(stderr, "stderr")
        return ExecResult(stdout=result.stdout, stderr=stderr, return_code=result.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        folder, name = os.path.split(target_path)
        await self._upload({name: Path(source_path).resolve()}, folder or ".")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._upload({each.name: each for each in Path(source_dir).iterdir()}, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        def save(file: BinaryIO) -> None:
            Path(target_path).parent.mkdir(parents=True, exist_ok=True)
            with open(target_path, "wb") as target:
                shutil.copyfileobj(file, target)

        await self._download('test -f "$1" && cat -- "$1" >"$2"', source_path, save)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self._download(_PACK, source_dir, lambda file: extract_dir(file, target_dir))

    @property
    def _started(self) -> Container:
        if self._container is None:
            raise RuntimeError("the environment is not running")
        return self._container

    async def _upload(self, sources: dict[str, Path], folder: str) -> None:
        def pack(archive: BinaryIO) -> None:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for name, path in sources.items():
                    tar.add(path, name, filter=_as_roots)
            archive.seek(0)

        with tempfile.TemporaryFile() as archive:
            await asyncio.to_thread(pack, archive)
            await self._script(_UNPACK, [folder], archive, f"upload to {folder}")

    async def _download(self, script: str, source: str, take: Any) -> None:
        with self._started.transfer_file() as (path, opened):
            await self._script(script, [source, path], b"", f"download {source}")
            with opened() as file:
                await asyncio.to_thread(take, file)

    async def _script(
        self, script: str, words: Sequence[str], stdin: bytes | BinaryIO, action: str
    ) -> None:
        argv = ["/bin/sh", "-c", script, "sh", *words]
        result = await self._started.run(argv, stdin, {}, user="0", action=action)
        if result.status != "executed":
            cause = result.error or result.stderr or "there is no such file"
            raise RuntimeError(f"cannot {action}: {cause}")

    def _policy(self) -> Policy:
        """The task's allowlist applies as it is. The policy's list narrows a public network."""
        document = Policy.load(self.options.policy).to_dict()
        sandbox = document["sandbox"]
        if self._network_is_allowlist:
            sandbox["network"] = self.network_policy.allowed_hosts
        elif self._network_is_public:
            sandbox["network"] = sandbox["network"] or ["*"]
        return Policy.from_dict(document)

    def _service(self, force_build: bool) -> compose.Service:
        task, folder = self.task_env_config, os.path.abspath(self.environment_dir)
        image = f"{folder}/Dockerfile"
        options = {"docker_image": task.docker_image, "force_build": force_build}
        if should_use_prebuilt_docker_image(self.environment_dir, **options):
            image = compose.image_source(task.docker_image, folder)
        service, path = compose.Service(image), f"{folder}/docker-compose.yaml"
        if os.path.exists(path):
            document = compose.load(path)
            variables = {**os.environ, **self._startup_env(), "CONTEXT_DIR": folder}
            service = compose.read_service(document, path, folder, variables, service)
            [name] = document["services"]
            if name != "main":
                raise ConfigurationError(f"{path}: it must have one service, but has: main, {name}")
        sizes = {"memory": self._effective_memory_mb, "disk": self._effective_storage_mb}
        limits = {key: f"{size}MiB" for key, size in sizes.items() if size}
        return replace(
            service,
            env={**service.env, **self._startup_env()},
            workdir=task.workdir or service.workdir,
            limits={**service.limits, **limits},
            is_offline=service.is_offline or self._network_disabled,
        )


def _as_roots(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry
