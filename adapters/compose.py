"""Reads a compose file that has one service. What cannot be honoured is refused by name."""

import logging
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fumehood import ConfigurationError

KEEP_ALIVE = ("tail", "-f", "/dev/null")
_READ = {
    *("image", "build", "command", "entrypoint", "environment", "working_dir", "user"),
    *("network_mode", "mem_limit", "pids_limit", "ulimits", "deploy"),
}
# These say how Docker should name, start or stop a container, which no command can tell.
_FOR_DOCKER = {
    *("container_name", "expose", "init", "labels", "pull_policy", "restart"),
    *("stdin_open", "stop_grace_period", "tty"),
}
_CPU_SHARES = ("cpus", "cpuset", "deploy.resources.limits.cpus")
_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?:(:?)-([^${}]*))?\}|(\{))")


@dataclass(frozen=True)
class Service:
    """An image, and how to start it. None leaves a setting as the image has it."""

    image: str
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None
    user: str | None = None
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = KEEP_ALIVE
    # Keys of a policy's [sandbox] table. Those that the policy sets itself stay as they are.
    limits: Mapping[str, Any] = field(default_factory=dict)
    is_offline: bool = False


def image_source(name: str, folder: str) -> str:
    """A name is a registry's, as in Docker. A path must start with `/` or `.`."""
    if name.startswith(("/", ".")):
        return os.path.join(folder, name)
    return name if "://" in name else f"docker://{name}"


def load(path: str) -> Any:
    import yaml

    try:
        with open(path, "rb") as file:
            return yaml.safe_load(file)
    except (OSError, yaml.YAMLError) as error:
        raise ConfigurationError(f"{path} cannot be read: {error}") from None


def read_service(
    document: Any, name: str, folder: str, variables: Mapping[str, str], base: Service | None = None
) -> Service:
    """`base` gives the image and the command, if the file need not. Raises ConfigurationError."""
    try:
        services = document["services"]
        if len(services) != 1:
            raise ValueError(f"it must have one service, but has: {', '.join(services) or 'none'}")
        [given] = _expanded(services, variables).values()
        settings = {key: value for key, value in given.items() if value is not None}
        _refuse(document, {"services", "version", "name"})
        return _service(settings, name, folder, variables, base)
    except ValueError as error:
        raise ConfigurationError(f"{name}: {error}") from None
    except (AttributeError, LookupError, TypeError):
        raise ConfigurationError(f"{name} does not have the form of a compose file") from None


def _service(
    settings: dict[str, Any], name: str, folder: str, host: Mapping[str, str], base: Service | None
) -> Service:
    _refuse(settings, {*_READ, *_FOR_DOCKER, *_CPU_SHARES})
    nested = _flat({key: settings.get(key, {}) for key in ("ulimits", "deploy")})
    _refuse(nested, {"ulimits.nproc", "deploy.resources.limits.memory", *_CPU_SHARES})
    if shares := [key for key in _CPU_SHARES if key in settings | nested]:
        message = "%s: fumehood does not limit the number of processors, so %s is not applied"
        logging.getLogger(__name__).warning(message, name, " or ".join(shares))
    network = settings.get("network_mode", "bridge")
    if network not in ("none", "bridge"):
        raise ValueError(f"the fumehood sandbox cannot honour network_mode: {network}")
    limits = {
        "memory": settings.get("mem_limit") or nested.get("deploy.resources.limits.memory"),
        "processes": int(settings.get("pids_limit") or nested.get("ulimits.nproc") or 0),
    }
    if limits["memory"]:  # Docker's "2gb" is binary.
        limits["memory"] = str(limits["memory"]).lower().removesuffix("b")
    command = _words(settings.get("command"))
    return Service(
        _image(settings, folder, base),
        _environment(settings.get("environment", {}), host),
        settings.get("working_dir"),
        str(settings["user"]) if "user" in settings else None,
        _words(settings.get("entrypoint")),
        base.command if base and command is None else command,
        {key: value for key, value in limits.items() if value},
        is_offline=network == "none",
    )


def _image(settings: dict[str, Any], folder: str, base: Service | None) -> str:
    if "build" in settings:
        build = settings["build"]
        build = {"context": build} if isinstance(build, str) else build
        _refuse(_flat({"build": build}), {"build.context", "build.dockerfile"})
        context = os.path.realpath(os.path.join(folder, build.get("context", ".")))
        dockerfile = os.path.join(context, build.get("dockerfile", "Dockerfile"))
        if not os.path.isfile(dockerfile):
            raise ValueError(f"{dockerfile} does not exist")
        return f"{context}:{os.path.relpath(dockerfile, context)}"
    if "image" in settings:
        return image_source(settings["image"], folder)
    if base is None:
        raise ValueError("its service has neither image nor build")
    return base.image


def _refuse(settings: Mapping[str, Any], known: set[str]) -> None:
    unknown = [key for key in settings if key not in known and not key.startswith("x-")]
    if unknown:
        raise ValueError(f"the fumehood sandbox cannot honour {', '.join(unknown)}")


def _flat(table: Mapping[str, Any]) -> dict[str, Any]:
    """With dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": each for inner, each in _flat(value).items()}
        else:
            flat[key] = value
    return flat


def _words(command: str | list[Any] | None) -> tuple[str, ...] | None:
    if command is None:
        return None
    return tuple(shlex.split(command) if isinstance(command, str) else map(str, command))


def _environment(given: list[str] | dict[str, Any], host: Mapping[str, str]) -> dict[str, str]:
    """A name without a value takes the host's."""
    if isinstance(given, list):
        parts = [each.partition("=") for each in given]
        given = {name: value if sign else None for name, sign, value in parts}
    values = {name: host.get(name) if value is None else value for name, value in given.items()}
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in values.items()
        if value is not None
    }


def _expanded(value: Any, variables: Mapping[str, str]) -> Any:
    def substitute(match: re.Match[str]) -> str:
        plain, braced, colon, default, other = match.groups()
        if other:
            raise ValueError(f"in {value!r}, only ${{NAME}} and ${{NAME:-default}} can be honoured")
        if not (plain or braced):
            return "$"
        found = variables.get(plain or braced)
        return (default or "") if found is None or (colon and not found) else found

    if isinstance(value, dict):
        return {key: _expanded(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each, variables) for each in value]
    return _VARIABLE.sub(substitute, value) if isinstance(value, str) else value
