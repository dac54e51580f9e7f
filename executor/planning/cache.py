"""The private ~/.cache that one workspace's calls share, under one policy.

Tools write it, so the host only ever measures and removes it.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Iterator

from fumehood.audit.log import default_path
from fumehood.executor.call import new_id
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.planning.host_paths import HostPaths, out_of_reach
from fumehood.executor.policy.policy import Policy
from fumehood.executor.policy.sizes import format_size, parse_size
from fumehood.executor.result import Alert
from fumehood.profiles.job import SandboxError
from fumehood.workspace.paths.spelling import real_path
from fumehood.workspace.tracking.snapshot import snapshot

_BYTES_PER_ENTRY = 1024
# A cache that is slower to measure than this is measured less often: for a twentieth of the time.
_QUICK_SECONDS, _MEASURING_SHARE = 0.02, 0.05


class Cache:
    def __init__(self, folder: str, limit: int) -> None:
        self._folder, self.limit = folder, limit
        self._next_measurement = 0.0

    def made(self) -> str:
        if os.path.isdir(self._folder):
            return self._folder
        try:
            for folder in (os.path.dirname(os.path.dirname(self._folder)), self._folder):
                os.makedirs(folder, 0o700, exist_ok=True)
        except OSError as error:
            raise SandboxError(f"the cache cannot be made: {error}; set cache = false") from None
        return self._folder

    def keep_within_limit(self) -> Iterator[Alert]:
        """Empties a cache that is too large. Only its writers know which parts belong together."""
        if time.monotonic() < self._next_measurement:
            return
        began = time.thread_time()
        try:
            found = snapshot(self._folder)
        except FileNotFoundError:  # It was cleared meanwhile.
            return
        cost = time.thread_time() - began
        if cost > _QUICK_SECONDS:
            self._next_measurement = time.monotonic() + cost / _MEASURING_SHARE
        size = sum(stamp.size + _BYTES_PER_ENTRY for stamp in found.stamps.values())
        if size > self.limit or found.unreadable:
            _remove(self._folder)
            why = f"passed {format_size(self.limit)} (sandbox.cache_size)"
            why = why if size > self.limit else "held a folder that cannot be measured"
            yield Alert("cache_emptied", None, f"~/.cache {why}, so it was emptied")


def cache_for(policy: Policy, host: HostPaths) -> Cache | None:
    sandbox = policy._document.sandbox
    if not sandbox.cache:
        return None
    root = out_of_reach("the cache", _root(), host.untrusted)
    settings = policy.to_dict()
    del settings["session"]["persistent"]  # A dry run turns this off, but shares the cache.
    del settings["sandbox"]["publish"]
    key = _digest(json.dumps(settings, sort_keys=True))
    return Cache(os.path.join(root, _digest(host.workspace), key), parse_size(sandbox.cache_size))


def clear(workspace: str | None) -> bool:
    """Removes the cache of one workspace, or of all. False if there was none."""
    key = [_digest(real_path(workspace))] if workspace else []
    folder = os.path.join(real_path(_root()), *key)
    if not os.path.exists(folder):
        return False
    _remove(folder)
    if os.path.exists(folder):
        raise ConfigurationError(f"{folder} could not be removed; check its permissions")
    return True


def _remove(folder: str) -> None:
    """The folder is renamed first, so that no call starts with half of a cache."""
    from fumehood.profiles.scratch import remove_tree

    aside = f"{folder}.{new_id()}"
    with contextlib.suppress(OSError):
        os.rename(folder, aside)
        folder = aside
    remove_tree(folder)


def _root() -> str:
    return os.path.join(os.path.dirname(default_path()), "cache")


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
