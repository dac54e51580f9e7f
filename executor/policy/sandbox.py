"""The sandbox's settings, whether they come from a policy or from the command line."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from fumehood.executor.policy.document import SandboxSettings
from fumehood.executor.policy.network import check_addresses, check_ports
from fumehood.executor.policy.sizes import parse_size
from fumehood.executor.policy.sockets import check_sockets
from fumehood.executor.tools.templates import unfit_for_argv
from fumehood.profiles.network.hosts import parse_denied
from fumehood.profiles.network.request_rules import check_list
from fumehood.profiles.profile import Limits
from fumehood.workspace.guards.hiding import HideRules

_LONGEST_SECONDS = 10**9
_MAX_PROCESSES = 1 << 21


def _seconds(value: float) -> float:
    if not 0 < value <= _LONGEST_SECONDS:
        raise ValueError(
            f"{value} must be a number of seconds above zero, and at most {_LONGEST_SECONDS:,}"
        )
    return value


def _count(value: int) -> int:
    if not 0 < value <= _MAX_PROCESSES:
        raise ValueError(f"{value} must be between 1 and {_MAX_PROCESSES}")
    return value


def _variable_names(names: tuple[str, ...]) -> None:
    for name in names:
        if not name or "=" in name or "\0" in name:
            shown = name.partition("=")[0]
            raise ValueError(f"give only a variable's name, such as {shown or 'TZ'!r}, to pass on")


def _variables(values: dict[str, str]) -> None:
    for name, value in values.items():
        if not name or "=" in name or unfit_for_argv(name + value):
            raise ValueError(f"{name!r} cannot be set to that value")
        if name == "HOME":
            raise ValueError("HOME cannot be set, since each call has a private one")


def _paths(paths: tuple[str, ...]) -> None:
    if any(not path or "\0" in path for path in paths):
        raise ValueError("a path is empty or holds a NUL")


def _workdir(path: str) -> None:
    if not path.startswith("/") or "\0" in path:
        raise ValueError(f"{path!r} must be an absolute path in the image, such as /app")


def _no_gpu(is_wanted: bool) -> None:
    if is_wanted:
        raise ValueError("this version cannot give a tool a GPU; remove the key")


# Key: (the limit that it sets, how its value is read).
LIMITS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "timeout": ("seconds", _seconds),
    "cpu": ("cpu_seconds", _seconds),
    "processes": ("processes", _count),
    "memory": ("memory", parse_size),
    "file_size": ("file_size", parse_size),
    "scratch": ("scratch", parse_size),
    "max_output": ("kept_output", parse_size),
}
LISTS: dict[str, Callable[[Any], object]] = {
    "read": _paths,
    "write": _paths,
    "live": _paths,
    "hide": HideRules,
    "env": _variable_names,
    "network": check_list,
    "deny_network": parse_denied,
    "sockets": check_sockets,
}
_CHECKS = {
    **LISTS,
    **{name: read for name, (_, read) in LIMITS.items()},
    "set_env": _variables,
    "hosts": check_addresses,
    "publish": check_ports,
    "cache_size": parse_size,
    "disk": parse_size,
    "gpu": _no_gpu,
    "image": lambda source: _paths((source,)),
    "workdir": _workdir,
}


def check_sandbox(
    sandbox: SandboxSettings, spelled: Callable[[str], str], names: Iterable[str] = _CHECKS
) -> None:
    """Raises ValueError, naming the setting as `spelled` spells it."""
    for name in names:
        value = getattr(sandbox, name)
        if value not in (None, (), {}):
            try:
                _CHECKS[name](value)
            except ValueError as error:
                raise ValueError(f"{spelled(name)}: {error}") from None


def anchored(sandbox: SandboxSettings, folder: str) -> SandboxSettings:
    def absolute(paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(os.path.join(folder, os.path.expanduser(path)) for path in paths)

    sockets = tuple(each if each[0] == "$" else absolute((each,))[0] for each in sandbox.sockets)
    read, write = absolute(sandbox.read), absolute(sandbox.write)
    image = sandbox.image
    if image and "://" not in image:
        image = absolute((image,))[0]
    return replace(sandbox, image=image, read=read, write=write, sockets=sockets)


def limits_of(sandbox: SandboxSettings, *, streaming: bool) -> Limits:
    defaults = Limits(seconds=None, kept_output=None) if streaming else Limits()
    given = {
        limit: read(getattr(sandbox, name))
        for name, (limit, read) in LIMITS.items()
        if getattr(sandbox, name) is not None
    }
    return replace(defaults, **given)
