"""One supervisor's root: an image, the layers that snapshots have frozen, and a layer to write."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence

from fumehood.executor.errors import ConfigurationError
from fumehood.executor.images.family import Family
from fumehood.executor.images.store import Image
from fumehood.profiles.backend import Backend
from fumehood.profiles.job import SandboxError
from fumehood.profiles.linux.backend import LinuxBackend
from fumehood.profiles.linux.bubblewrap.root_server import Overlay
from fumehood.profiles.linux.inside.layers import has_others_files
from fumehood.profiles.profile import within_any

_DEFAULT_WORKDIR = "/workspace"
# Each sandbox has its own of these.
_NO_WORKDIRS = ("/dev", "/proc", "/run", "/sys")
# The kernel takes 500 layers, and each slows the search for a file. More than this are merged.
MOST_LAYERS = 64
_MOST_LINKS = 40


class _Layer:
    """A folder of the family, which goes once no root and no snapshot refers to it."""

    def __init__(self, family: Family) -> None:
        self.name = family.new_folder()
        self.files = f"{self.name}/files"
        weakref.finalize(self, family.unused.append, self.name)


# The layers above the image, the top one first.
State = tuple[_Layer, ...]


class Root:
    """Every method raises SandboxError or OSError."""

    def __init__(
        self, family: Family, image: Image, workdir: str, disk: int, state: State = ()
    ) -> None:
        assert family.server is not None
        self.image, self.workdir, self._disk = image, workdir, disk
        self.family, self._server = family, family.server
        self.has_users = family.server.has_users
        # The workspace and the root share `disk`.
        self.added_to_workspace = 0
        self.snapshots: dict[str, State] = {}
        self._replaced: dict[str, State] = {}
        self._changed = threading.Condition()
        self._calls = 0
        self._state: State = state
        self._cleanup = contextlib.ExitStack()
        self._mount(state)

    @functools.cached_property
    def folder(self) -> str:
        """For files that go when the root does."""
        return self.family.private_folder(self._cleanup)

    @functools.cached_property
    def bash(self) -> str | None:
        """Its path in the image, if the image came with one."""
        root, paths = self.image.root, ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash")
        return next((path for path in paths if os.path.isfile(root + real_in(root, path))), None)

    @functools.cached_property
    def files_at_workdir(self) -> str | None:
        """A folder that the supervisor can read, with what the image has at `workdir`."""
        source = self.image.root + self.workdir
        if not os.path.isdir(source):
            return None
        if not self.has_others_files(source):
            return source
        copy = os.path.join(self.folder, "workdir")
        os.mkdir(copy)
        self._server.ask("merge", [source], copy)
        self.give_back(copy)
        return copy

    @property
    def used(self) -> int:
        return int(min(self._overlay.used, 2 * self._disk))

    @contextlib.contextmanager
    def in_use(self, *, discards: bool) -> Iterator[Overlay]:
        """For one call. With `discards`, what it writes goes when the block ends."""
        with contextlib.ExitStack() as cleanup:
            with self._changed:
                root = self.fork(self._state) if discards else self
                if discards:
                    cleanup.callback(root.close)
                self._calls += 1
                cleanup.callback(self._leave)
            yield root._overlay

    def freeze(self, close_if_idle: Callable[[], bool]) -> State:
        """The present state. `close_if_idle` closes the sandboxes unless a process runs in one.

        The written layer itself is frozen. While processes may write it, it is copied instead.
        """
        with self._changed:
            if self._is_unwritten():
                return self._state
            state = (self._upper, *self._state)
            is_idle = not self._calls and close_if_idle()
            if len(state) > MOST_LAYERS:
                state = (self._merged(state),)
            elif not is_idle:
                state = (self._merged(state[:1]), *self._state)
            if is_idle:
                self._switch(state)
            return state

    def state_at(self, point: str) -> State | None:
        """At a snapshot, or before the latest restore, by its id."""
        return self.snapshots.get(point, self._replaced.get(point))

    def restore(self, state: State, name: str, end_processes: Callable[[], None]) -> None:
        """Waits for the calls that are running. `state_at(name)` is then the replaced state."""
        with self._changed:
            end_processes()
            self._changed.wait_for(lambda: not self._calls)
            end_processes()
            is_unwritten = self._is_unwritten()
            self._replaced = {name: self._state if is_unwritten else (self._upper, *self._state)}
            self._switch(state)

    def fork(self, state: State) -> "Root":
        fork = Root(self.family, self.image, self.workdir, self._disk, state)
        fork._overlay.start_ahead()
        return fork

    def has_others_files(self, folder: str, paths: set[str] | None = None) -> bool:
        """Whether a tool has given away the folder, or one of these paths, or else any in it."""
        return self.has_users and has_others_files(folder, paths)

    def give_back(self, folder: str) -> None:
        self._server.ask("give_back", folder)

    def close(self) -> None:
        with contextlib.suppress(SandboxError):
            self._overlay.unmount()
        self._state, self.snapshots, self._replaced = (), {}, {}
        del self._upper
        self._cleanup.close()
        self.family.remove_unused()

    def _leave(self) -> None:
        with self._changed:
            self._calls -= 1
            self._changed.notify_all()

    def _room(self) -> int:
        return self._disk - self.added_to_workspace

    def _is_unwritten(self) -> bool:
        with contextlib.suppress(PermissionError):
            return not os.listdir(os.path.join(self.family.folder, self._upper.files))
        return False

    def _mount(self, state: State) -> None:
        upper, lower = _Layer(self.family), [*(layer.files for layer in state), "image"]
        self._overlay = Overlay(self._server, upper.name, lower, self._room)
        self._upper, self._state = upper, state

    def _switch(self, state: State) -> None:
        self._overlay.unmount()
        self._mount(state)
        self.family.remove_unused()

    def _merged(self, state: State) -> _Layer:
        layer = _Layer(self.family)
        os.mkdir(os.path.join(self.family.folder, layer.files))
        self._server.ask("merge", [each.files for each in state], layer.files)
        return layer


def open_root(
    family: Family,
    image: Image,
    workdir: str | None,
    disk: int,
    backend: Backend,
    preload: Sequence[str],
) -> Root:
    """The first root of a family. Raises ConfigurationError."""
    parents = backend.cgroup_parents if isinstance(backend, LinuxBackend) else None
    try:
        family.start_server(image.root, preload, parents.admit if parents else None)
        return Root(family, image, _workdir_in(image, workdir), disk)
    except (OSError, SandboxError) as error:
        raise ConfigurationError(f"sandbox.image cannot be used here: {error}") from None


def _workdir_in(image: Image, given: str | None) -> str:
    """Where the workspace appears, free of the image's links. Raises ConfigurationError."""
    named = given or image.workdir or "/"
    workdir = real_in(image.root, named)
    if workdir == "/" and not given:
        return _DEFAULT_WORKDIR
    if workdir == "/" or within_any(workdir, _NO_WORKDIRS):
        raise ConfigurationError(
            f"the workspace cannot appear at {named}; set sandbox.workdir to a folder such as /app"
        )
    return workdir


def real_in(root: str, path: str) -> str:
    """The path with its links resolved as a process in this root would resolve them."""
    real, names, links = "/", path.split("/")[::-1], 0
    while names:
        step = os.path.normpath(os.path.join(real, names.pop()))
        if not os.path.islink(root + step):
            real = step
            continue
        links += 1
        if links > _MOST_LINKS:
            raise ConfigurationError(f"in the image, {path} leads through too many links")
        target = os.readlink(root + step)
        real = "/" if target.startswith("/") else real
        names += target.split("/")[::-1]
    return real
