"""What a child must read to run the programs on PATH, without the rest of the home folder.

A child can plant links wherever it writes, hoping that a later call mounts their targets. So no
link in those places is ever followed, and a link elsewhere counts only if it ends at a program.
"""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence

from fumehood.profiles.interpreter import base_executable, library_folders
from fumehood.profiles.profile import parents, within, within_any

_MAX_LINK_HOPS = 40
_SYSTEM_FOLDERS = "/usr/bin:/bin:/run/current-system/sw/bin:/run/current-system/profile/bin"
_PROGRAM_FOLDERS = ("bin", "sbin")
# The parts of an installation. Credentials lie beside them (~/.cargo), never in them.
_INSTALLATION_PARTS = ("bin", "sbin", "include", "lib", "lib64", "libexec", "pyvenv.cfg", "share")
# Installations that keep more beside `bin`, each known by one of its files.
_EXTRA_PARTS = {
    "release": ("conf", "jmods", "release"),  # a JDK
    "conda-meta/history": ("ssl/cacert.pem", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf"),
    "go.env": ("go.env", "pkg", "src", "VERSION"),
}
# Shims and workspace venvs lead to these without any link that could be trusted.
# Variable that names the manager's folder: (its default under home, the parts that hold programs).
_VERSION_MANAGERS = {
    "ASDF_DATA_DIR": (".asdf", ("bin", "installs", "lib", "plugins", "shims")),
    "MISE_DATA_DIR": (".local/share/mise", ("installs", "shims")),
    "PYENV_ROOT": (
        ".pyenv",
        ("bin", "libexec", "plugins", "pyenv.d", "shims", "version", "versions"),
    ),
    "RBENV_ROOT": (
        ".rbenv",
        ("bin", "libexec", "plugins", "rbenv.d", "shims", "version", "versions"),
    ),
    "RUSTUP_HOME": (".rustup", ("settings.toml", "toolchains", "update-hashes")),
    "UV_PYTHON_INSTALL_DIR": (".local/share/uv/python", ("",)),
    "VOLTA_HOME": (".volta", ("bin", "tools")),
}


class UntrustedLinkError(Exception):
    """A path passes through a link that a child could have written. The argument is the link."""


def resolve(path: str, untrusted: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The real path, and the links on the way to it as {link: target}."""
    if sys.platform == "win32":
        return _resolve_by_ancestors(path, untrusted), {}
    links: dict[str, str] = {}
    resolved, pending = os.sep, path.split(os.sep)[::-1]
    # Roots are compared by identity, since some file systems have many spellings for a name.
    hops, roots = 0, {_look_at(root)[0]: root for root in untrusted}
    while pending:
        candidate = os.path.normpath(os.path.join(resolved, pending.pop()))
        identity, is_link = _look_at(candidate)
        if not is_link:
            resolved = roots.get(identity, candidate)
            continue
        hops += 1
        if within_any(candidate, untrusted) or hops > _MAX_LINK_HOPS:
            raise UntrustedLinkError(candidate)
        links[candidate] = target = os.readlink(candidate)
        pending.extend(target.split(os.sep)[::-1])
        if os.path.isabs(target):
            resolved = os.sep
    return resolved, links


def _look_at(path: str) -> tuple[object, bool]:
    """The file's identity, and whether it is a link."""
    try:
        status = os.lstat(path)
    except (OSError, ValueError):
        return path, False
    return (status.st_dev, status.st_ino), stat.S_ISLNK(status.st_mode)


def _resolve_by_ancestors(path: str, untrusted: Sequence[str]) -> str:
    """For Windows, where only `realpath` knows junctions, short names and drives."""
    step = os.path.abspath(path)
    for parent in parents(step):
        folder = os.path.realpath(parent)
        if within_any(folder, untrusted) and os.path.dirname(os.path.realpath(step)) != folder:
            raise UntrustedLinkError(step)
        step = parent
    return os.path.realpath(path)


def find_trusted_program(name: str, untrusted: Sequence[str]) -> str | None:
    """The first program of this name on PATH that no child could have put there."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        found = shutil.which(name, path=folder)
        with contextlib.suppress(UntrustedLinkError):
            real = found and resolve(found, untrusted)[0]
            if real and not within_any(real, untrusted):
                return real
    return None


def system_program(name: str) -> str:
    """A program of the system, whatever PATH holds. NixOS has next to nothing in /bin."""
    return shutil.which(name, path=_SYSTEM_FOLDERS) or f"/bin/{name}"


class Programs:
    """The readable paths, links and variables that the host's programs need."""

    def __init__(
        self, system_paths: Iterable[str], host: Mapping[str, str], untrusted: Sequence[str]
    ) -> None:
        self.read: set[str] = set()
        self.links: dict[str, str] = {}
        self.env: dict[str, str] = {}
        self._untrusted = untrusted
        self._home = os.path.realpath(host.get("HOME") or os.path.expanduser("~"))
        self._scanned: set[str] = set()

        for path in system_paths:
            self._expose(path)
        self._system = tuple(self.read)
        self._system_prefixes = tuple(path + os.sep for path in self._system)
        self._add_version_managers(host)
        if sys.platform == "win32":
            return  # Everything is readable there, and System32 is slow to go through.
        self._add_interpreter()
        for folder in filter(os.path.isabs, host.get("PATH", os.defpath).split(os.pathsep)):
            self._add_path_folder(folder)
        # Python looks for what `pip install --user` put there under HOME, which is another inside.
        base = os.path.realpath(host.get("PYTHONUSERBASE") or os.path.join(self._home, ".local"))
        if any(within(path, os.path.join(base, "lib")) for path in self.read):
            self.env["PYTHONUSERBASE"] = base

    def _trace(self, path: str) -> tuple[str, dict[str, str]] | None:
        try:
            real, links = resolve(path, self._untrusted)
        except UntrustedLinkError:
            return None
        return (real, links) if os.path.exists(real) else None

    def _expose(self, path: str) -> str | None:
        """Make a path readable under the name given. Returns where it really is."""
        traced = self._trace(path)
        if traced is None or within(self._home, traced[0]):
            return None
        real, links = traced
        self.links.update(links)
        if within_any(real, self._untrusted):
            return None
        self.read.add(real)
        return real

    def _add_version_managers(self, host: Mapping[str, str]) -> None:
        for variable, (default, parts) in _VERSION_MANAGERS.items():
            root = os.path.abspath(host.get(variable) or os.path.join(self._home, default))
            if os.path.isdir(root):
                self.env[variable] = root
                for part in parts:
                    self._expose(os.path.join(root, part))

    def _add_interpreter(self) -> None:
        for path in (base_executable(), sys.executable, *library_folders()):
            self._expose(path)
        for prefix in (sys.base_prefix, sys.prefix):
            self._add_installation(prefix)

    def _add_path_folder(self, folder: str) -> None:
        traced = self._trace(folder)
        if traced is None or within_any(traced[0], self._untrusted):
            return
        real, links = traced
        self.links.update(links)
        if os.path.basename(real) in _PROGRAM_FOLDERS:
            self._expose(real)
            self._add_installation(os.path.dirname(real))
        self._scan(real)

    def _add_installation(self, prefix: str) -> None:
        if within(self._home, prefix) or within_any(prefix, self._system):
            return
        parts = list(_INSTALLATION_PARTS)
        if os.path.basename(prefix) == ".local":
            parts.remove("share")  # Every application's private data, keyrings included.
        for marker, extra in _EXTRA_PARTS.items():
            if os.path.isfile(os.path.join(prefix, marker)):
                parts += extra
        for part in parts:
            real = self._expose(os.path.join(prefix, part))
            if real and part in _PROGRAM_FOLDERS:
                self._scan(real)

    def _scan(self, folder: str) -> None:
        """Expose each program in a folder. Other files in it stay out of reach."""
        if folder in self._scanned or not os.access(folder, os.R_OK) or not os.path.isdir(folder):
            return
        self._scanned.add(folder)
        already_readable = within_any(folder, self.read)
        with os.scandir(folder) as entries:
            for entry in entries:
                if not already_readable or (entry.is_symlink() and self._leaves(entry.path)):
                    self._add_program(entry.path)

    def _leaves(self, link: str) -> bool:
        """Whether a link may lead out of its own folder and out of the system's."""
        target = os.readlink(link)
        if os.sep not in target:
            return False
        if not os.path.isabs(target) or "/.." in target:
            target = os.path.normpath(os.path.join(os.path.dirname(link), target))
        return not target.startswith(self._system_prefixes)

    def _add_program(self, path: str) -> None:
        traced = self._trace(path)
        if traced is None or not (os.path.isfile(traced[0]) and os.access(traced[0], os.X_OK)):
            return
        real = self._expose(path)
        folder = os.path.dirname(real or "")
        if os.path.basename(folder) in _PROGRAM_FOLDERS:
            self._add_installation(os.path.dirname(folder))
