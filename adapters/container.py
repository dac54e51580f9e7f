"""A sample that runs in an image, as Docker would start it. Inspect and Harbor share it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from fumehood import ConfigurationError, Policy, Result, resolve_image
from fumehood.adapters.compose import Service
from fumehood.adapters.sample import IN_FOLDER, Sample, Stdin

# The workspace only carries files out. The task's own folders then stay as the image has them.
_WORKSPACE = "/.fumehood"
_START = 'mkdir -p -- "$1" && chmod 1777 "$2"'
_IN_BACKGROUND = ("/bin/sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh")
# These take the arguments of `inspect_transfer.py`, and fail as it does. An image may lack Python.
_TRANSFER = """fail() { echo "$1"; exit 1; }
case $2 in /*) path=$2 ;; *) path=./$2 ;; esac
[ -d "$path" ] && fail 21
[ -e "$path" ] && [ ! -f "$path" ] && fail 6
if [ "$1" = write ]; then
    mkdir -p "${path%/*}/" && true >"$path" || fail 13
    exec cat >"$path"
fi
[ -e "$path" ] || { [ -d "${path%/*}/" ] && [ ! -x "${path%/*}/" ] && fail 13; fail 2; }
[ -r "$path" ] || fail 13
umask 022
exec head -c "$4" "$path" >"$3"
"""


class Container(Sample):
    """Making one may pull, build or unpack its image. Call `start` before any command."""

    transfer_command = ("/bin/sh", "-c", _TRANSFER, "sh")

    def __init__(self, policy: Policy, name: str, service: Service) -> None:
        document = policy.to_dict()
        sandbox = document["sandbox"]
        if sandbox["hide"]:
            raise ConfigurationError("sandbox.hide cannot hide the files of a task's image")
        image = resolve_image(service.image, sandbox["write"])
        self.folder = service.workdir or sandbox["workdir"] or image.workdir or "/"
        self._user, self._env = service.user or image.user, service.env
        self._known_users = {"0"}
        entrypoint = image.entrypoint if service.entrypoint is None else service.entrypoint
        usual = image.command if service.entrypoint is None else ()
        self._main = (*entrypoint, *(usual if service.command is None else service.command))
        sandbox |= {key: sandbox[key] or value for key, value in service.limits.items()}
        sandbox |= {"image": image.pinned, "workdir": _WORKSPACE}
        document["session"]["keep_undo"] = False  # Nothing of a sample outlasts it.
        if service.is_offline:
            sandbox |= {"network": [], "deny_network": [], "hosts": {}}
            document["credentials"] = []
        super().__init__(Policy.from_dict(document), name)

    async def start(self) -> None:
        """Starts the image's entry point in the background. Raises ConfigurationError."""
        try:
            prepare = ("/bin/sh", "-c", _START, "sh", self.folder, _WORKSPACE)
            await self._require(prepare, user="0", cwd="/")
            await self._require((*_IN_BACKGROUND, *self._main))
        except BaseException:
            await self.close()
            raise

    async def run(
        self, argv: Sequence[str], stdin: Stdin, env: Mapping[str, str], **options: Any
    ) -> Result:
        options["user"] = options.get("user") or self._user
        folder, env = os.path.join(self.folder, options.pop("cwd", "") or ""), {**self._env, **env}
        result = await super().run(argv, stdin, env, cwd=folder, **options)
        if result.status != "sandbox_error":
            return result
        # Nothing ran. If the cause is a missing folder, the command must fail, and not the sample.
        return await super().run([*IN_FOLDER, folder, *argv], stdin, env, cwd="/", **options)

    async def why_not_as(self, user: str) -> str | None:
        if user not in self._known_users:
            try:
                await self._require(("/bin/sh", "-c", ""), user=user, cwd="/")
            except ConfigurationError as error:
                return str(error)
            self._known_users.add(user)
        return None

    def _placed(self, argv: Sequence[str], cwd: str | None) -> dict[str, Any]:
        return {"argv": argv, "cwd": cwd, "persistent": True}

    def _transfer_folder(self) -> tuple[str, str]:
        return self.workspace, _WORKSPACE

    async def _require(self, argv: Sequence[str], **options: Any) -> None:
        result = await self.run(argv, b"", {}, action="start", **options)
        if result.status != "executed":
            cause = result.error or result.stderr
            raise ConfigurationError(f"nothing can be started in the image: {cause}")
