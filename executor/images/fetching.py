"""Pulls with skopeo and builds with buildah. Both run on the host, with the user's own settings."""

import contextlib
import ipaddress
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from fumehood.executor.images.inside.layers import TOO_LARGE, ImageError
from fumehood.executor.images.sources import REGISTRY
from fumehood.profiles import forks
from fumehood.profiles.programs import find_trusted_program
from fumehood.workspace.tracking.snapshot import snapshot

_REGISTRY_HOST = re.compile(r"(?<![\w.-])(localhost|[\d.]+|\[::1\])(:\d+)?(?=/)")
_SETTINGS = ("~/.config/containers/registries.conf", "/etc/containers/registries.conf")
_LAST_LINES = 15


def pull(name: str, layout: str, largest: int, untrusted: Sequence[str]) -> None:
    """Leaves the image as an OCI layout."""

    def check_size() -> None:
        if sum(stamp.size for stamp in snapshot(layout).stamps.values()) > largest:
            raise ImageError(TOO_LARGE)

    # As in Docker, a registry on this machine needs no certificate.
    is_local = name.partition("/")[0] in loopback_registries(name)
    options = ["--src-tls-verify=false"] if is_local else []
    words = ["copy", "--quiet", *options, f"{REGISTRY}{name}", f"oci:{layout}:image"]
    _run("skopeo", words, untrusted, check_size)


def build(context: str, dockerfile: str, work: str, untrusted: Sequence[str]) -> str:
    """The id of the built image. buildah's own cache makes an unchanged build short."""
    settings = Path(work, "registries.conf")
    settings.write_text(_registry_settings(Path(dockerfile).read_text(errors="replace")))
    # Only Docker's format has SHELL.
    words = ["build", "--format=docker", "--force-rm", "--network=host"]
    words += [f"--registries-conf={settings}", f"--iidfile={work}/id", f"--file={dockerfile}"]
    try:
        _run("buildah", [*words, "--layers", context], untrusted)
    except ImageError as error:
        # Older versions cannot cache steps on a base image that lacks its optional history.
        if "internal error: history lists" not in str(error):
            raise
        _run("buildah", [*words, context], untrusted)
    return Path(work, "id").read_text().strip().removeprefix("sha256:")


def export(built: str, layout: str, untrusted: Sequence[str]) -> None:
    _run("buildah", ["push", "--disable-compression", built, f"oci:{layout}:image"], untrusted)


def loopback_registries(text: str) -> list[str]:
    """Each HOST or HOST:PORT before a slash that can only be this machine."""
    found = set()
    for match in _REGISTRY_HOST.finditer(text):
        with contextlib.suppress(ValueError):
            if match[1] == "localhost" or ipaddress.ip_address(match[1].strip("[]")).is_loopback:
                found.add(match[0])
    return sorted(found)


def _registry_settings(dockerfile: str) -> str:
    """The user's registries.conf, with additions that make FROM mean what it means to Docker."""
    paths = [os.environ.get("CONTAINERS_REGISTRIES_CONF", ""), *map(os.path.expanduser, _SETTINGS)]
    own = next((Path(path).read_text() for path in paths if os.path.isfile(path)), "")
    is_set = re.search(r"^\s*unqualified-search-registries", own, re.MULTILINE)
    search = "" if is_set else 'unqualified-search-registries = ["docker.io"]'
    hosts = (host for host in loopback_registries(dockerfile) if f'"{host}"' not in own)
    local = (f'[[registry]]\nlocation = "{host}"\ninsecure = true' for host in hosts)
    return "\n".join([search, own, *local])


def _run(
    name: str, words: list[str], untrusted: Sequence[str], check: Callable[[], None] = lambda: None
) -> None:
    """Calls `check` every second while the program runs."""
    program = find_trusted_program(name, untrusted)
    if program is None:
        raise ImageError(f"it needs {name}; install that package, as in `apt install {name}`")
    with tempfile.TemporaryFile() as output:
        with forks.no_fork:
            process = subprocess.Popen(
                [program, *words], stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/"
            )
        try:
            while process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                check()
        finally:
            process.send_signal(signal.SIGTERM)
            process.wait()
        if process.returncode:
            output.seek(max(0, output.tell() - 4000))
            lines = output.read().decode(errors="replace").splitlines()[-_LAST_LINES:]
            raise ImageError("\n".join([f"{name} failed:", *lines]))
