"""The files in a call's private home: git's settings, and what the built-ins must leave out."""

import contextlib
import fnmatch
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from fumehood.executor.child.listing import HIDDEN_LIST, USERS_IGNORE_FILE
from fumehood.executor.planning.host_paths import HostPaths
from fumehood.profiles.programs import UntrustedLinkError, resolve
from fumehood.workspace.guards import git, git_config, git_settings
from fumehood.workspace.paths.location import relative_to

# This identity lets git commit where the user has set none.
_IDENTITY = (("user.name", "fumehood"), ("user.email", "fumehood@localhost"))
_LARGEST_FILE = 1 << 18
_DEEPEST_INCLUDE = 10


class HomeFiles:
    """Reads the user's own git settings once, and passes on only preferences and ignore rules."""

    def __init__(self, host: HostPaths, environment: Mapping[str, str]) -> None:
        self._host = host
        self._home = environment.get("HOME") or os.path.expanduser("~")
        folder = environment.get("XDG_CONFIG_HOME") or os.path.join(self._home, ".config")
        usual = [os.path.join(folder, "git", "config"), os.path.join(self._home, ".gitconfig")]
        named = environment.get("GIT_CONFIG_GLOBAL")
        settings = [each for path in ([named] if named else usual) for each in self._settings(path)]
        preferences = (each for each in settings if git_settings.is_preference(each[0]))
        self._config = git_settings.written([*_IDENTITY, *preferences])
        ignore_file = dict(settings).get("core.excludesfile", os.path.join(folder, "git", "ignore"))
        self._ignored = self._read(self._expanded(ignore_file))

    def files(self, hidden: Sequence[str]) -> dict[str, str]:
        """Git ignores what is hidden too, as `git add -A` would stop at a file it cannot read."""
        names = [name for path in hidden if (name := relative_to(self._host.workspace, path))]
        patterns = (re.sub(r"([][*?\\ ])", r"\\\1", name).replace("\n", "?") for name in names)
        return {
            ".config/git/config": self._config,
            ".config/git/ignore": self._ignored + "".join(f"\n**/{each}" for each in patterns),
            USERS_IGNORE_FILE: self._ignored,
            HIDDEN_LIST: json.dumps(names),
        }

    def _settings(self, path: str, depth: int = 0) -> Iterator[tuple[str, str]]:
        for key, value in git_config.settings(self._read(path)):
            if key == "include.path" or self._is_included_here(key):
                included = os.path.join(os.path.dirname(path), self._expanded(value))
                yield from self._settings(included, depth + 1) if depth < _DEEPEST_INCLUDE else ()
            else:
                yield key, value

    def _is_included_here(self, key: str) -> bool:
        """People choose their name for work by folder. Git's other conditions are not followed."""
        found = re.fullmatch(r"includeif\.gitdir(/i)?:(.+)\.path", key)
        if not found:
            return False
        pattern = self._expanded(found[2]) + ("*" if found[2].endswith("/") else "")
        pattern = pattern if os.path.isabs(pattern) else f"*/{pattern}"
        folders = (self._host.workspace, self._host.given_workspace)
        fold = str.lower if found[1] else str
        return any(fnmatch.fnmatch(fold(f"{folder}/.git"), fold(pattern)) for folder in folders)

    def _expanded(self, path: str) -> str:
        return self._home + path[1:] if path.startswith("~/") else path

    def _read(self, path: str) -> str:
        """Follows no link that a tool could have pointed at a secret."""
        with contextlib.suppress(UntrustedLinkError, ValueError):
            if os.path.isabs(path):
                data = git.read_regular(resolve(path, self._host.untrusted)[0], _LARGEST_FILE)
                return data.decode("utf-8-sig", "replace")
        return ""
