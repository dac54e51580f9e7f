"""The store of unpacked images. Each is unpacked once, and then never changes.

    STORE/DIGEST/root         the files; whoever uses them holds a shared lock on STORE/DIGEST
    STORE/DIGEST/image.json   the settings
    STORE/sources/KEY         a link to the DIGEST of the source that has this key
    STORE/work/NAME           an unpacking or a removal, under an exclusive lock

An image appears and goes by one rename, so a killed process leaves only a folder in `work`.
"""

import contextlib
import glob
import json
import os
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fumehood.audit.log import default_path
from fumehood.audit.text import visible
from fumehood.executor.common.digests import json_digest
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.images.inside.layers import TOO_LARGE, ImageError
from fumehood.executor.images.sources import STORED, Source, read_source, trusted_path
from fumehood.executor.policy.sizes import format_size, parse_size
from fumehood.profiles.profile import within

if sys.platform == "linux":
    import fcntl

    from fumehood.executor.images import fetching, unpacking

SIZE_VARIABLE = "FUMEHOOD_IMAGE_SIZE"
_DEFAULT_SIZE, _MOST_ENTRIES = "20GiB", 1_000_000


@dataclass(frozen=True)
class Image:
    """An unpacked image. It cannot be freed while this object lives."""

    # A host folder that never changes.
    root: str
    env: Mapping[str, str]
    workdir: str | None
    # As the image's settings have it: NAME or UID, perhaps with :GROUP.
    user: str | None
    digest: str
    # What Docker would start in it. Nothing here starts them.
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()

    @property
    def pinned(self) -> str:
        """A source that names this very image, for as long as the store has it."""
        return f"{STORED}{self.digest}"


def store_folder() -> str:
    return os.path.join(os.path.dirname(default_path()), "images")


def resolve_image(source: str | os.PathLike[str], untrusted: Sequence[str] = ()) -> Image:
    """Pull, build or unpack an image, unless the store has it. Raises ConfigurationError.

    Args:
        source: What `sandbox.image` takes.
        untrusted: The folders that tools can write. A source in one of them is refused.
    """
    if sys.platform != "linux":
        raise ConfigurationError(f"the image {source} cannot be used: images need Linux")
    source, untrusted = os.fspath(source), [os.path.realpath(each) for each in untrusted]
    try:
        store = _Store(untrusted)
        if source.startswith(STORED):
            return store.stored(source.removeprefix(STORED))
        return store.get(read_source(source, untrusted), source)
    except (ImageError, OSError) as error:
        why = "\n".join(map(visible, str(error).splitlines()))
        if why == TOO_LARGE:
            why += f", which is {format_size(_largest_size())}; set {SIZE_VARIABLE} to raise it"
        raise ConfigurationError(f"the image {source} cannot be used: {why}") from None


def stored_images() -> list[dict[str, Any]]:
    """The `source`, `digest` and `size` of each image."""
    found = []
    for folder in _image_folders(store_folder()):
        with contextlib.suppress(FileNotFoundError):
            found.append(_settings(folder))
    return found


def free_images() -> None:
    """Removes every image that no process is using."""
    if os.path.isdir(store_folder()):
        _Store(()).free()


class _Store:
    def __init__(self, untrusted: Sequence[str]) -> None:
        self._folder, self._untrusted = trusted_path(store_folder(), untrusted), untrusted
        os.makedirs(os.path.dirname(self._folder), 0o700, exist_ok=True)
        for part in ("", "sources", "work"):
            os.makedirs(f"{self._folder}/{part}", 0o700, exist_ok=True)
        os.chmod(self._folder, 0o700)  # An image has folders that anyone may write.

    def get(self, source: Source, name: str) -> Image:
        if source.kind == "files" and within(self._folder, source.place):
            raise ImageError("it holds the store of images itself")
        key = source.key()
        while not (image := self._open(os.path.realpath(self._link(key)))):
            # The lock is on the place, so that one process works while the others wait for it.
            with self._work_folder(json_digest(source)) as work:
                if not os.path.exists(self._link(key)):
                    self._remove_abandoned()
                    self._record(key, self._add(source, name, work))
        return image

    def stored(self, digest: str) -> Image:
        folder = self._image_folder(digest)
        image = self._open(folder) if folder in _image_folders(self._folder) else None
        if image is None:
            raise ImageError("the store does not have it")
        return image

    def free(self) -> None:
        self._remove_abandoned()
        with self._work_folder("freed") as work:
            for folder in _image_folders(self._folder):
                if (lock := _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)) is not None:
                    os.rename(folder, f"{work}/{os.path.basename(folder)}")
                    os.close(lock)
        for link in os.scandir(f"{self._folder}/sources"):
            if not os.path.exists(link):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(link)

    def _open(self, folder: str) -> Image | None:
        lock = _lock(folder, fcntl.LOCK_SH)
        if lock is None:
            return None
        saved = _settings(folder)
        fields = {name: saved[name] for name in ("env", "workdir", "user", "digest")}
        fields |= {name: tuple(saved[name]) for name in ("entrypoint", "command")}
        image = Image(f"{folder}/root", **fields)
        weakref.finalize(image, os.close, lock)
        return image

    def _add(self, source: Source, name: str, work: str) -> str:
        """Brings the source into the store, and gives its folder there."""
        layout = f"{work}/layout"
        if source.kind == "files":
            return self._unpack(source.place, source.part, name, work)
        if source.kind == "registry":
            fetching.pull(source.place, layout, _largest_size(), self._untrusted)
            return self._unpack(layout, None, name, work)
        built = fetching.build(source.place, str(source.part), work, self._untrusted)
        if not os.path.exists(self._link(built)):
            fetching.export(built, layout, self._untrusted)
            self._record(built, self._unpack(layout, None, name, work))
        return os.path.realpath(self._link(built))

    def _unpack(self, path: str, tag: str | None, name: str, work: str) -> str:
        new = f"{work}/image"
        os.mkdir(new)
        known = [each["digest"] for each in stored_images()]
        known = [each for each in known if os.path.isdir(self._image_folder(each))]
        request = {"tag": tag, "known": known, "size": _largest_size(), "entries": _MOST_ENTRIES}
        settings = unpacking.unpack(path, new, {**request, "source": name}, self._untrusted)
        folder = self._image_folder(settings["digest"])
        if settings["digest"] not in known:
            try:
                os.rename(new, folder)
            except OSError:
                if not os.path.isdir(folder):  # Or another source had the same content.
                    raise
        return folder

    def _image_folder(self, digest: str) -> str:
        return f"{self._folder}/{digest.replace(':', '-')}{unpacking.owners_suffix()}"

    def _link(self, key: str) -> str:
        return f"{self._folder}/sources/{key}{unpacking.owners_suffix()}"

    def _record(self, key: str, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._link(key))
        with contextlib.suppress(FileExistsError):
            os.symlink(f"../{os.path.basename(folder)}", self._link(key))

    @contextlib.contextmanager
    def _work_folder(self, name: str) -> Iterator[str]:
        """An empty folder that no other thread or process has."""
        folder = f"{self._folder}/work/{name}"
        while True:
            # Not `exist_ok`, which fails if the lock's holder removes the folder just then.
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder)
            if (lock := _lock(folder, fcntl.LOCK_EX)) is not None:
                break
        try:
            # A killed process may have left files here, and a program that still writes them.
            own = f"{folder}/{os.urandom(4).hex()}"
            os.mkdir(own)
            yield own
        finally:
            self._remove(folder, lock)

    def _remove_abandoned(self) -> None:
        for entry in os.scandir(f"{self._folder}/work"):
            if (lock := _lock(entry.path, fcntl.LOCK_EX | fcntl.LOCK_NB)) is not None:
                self._remove(entry.path, lock)

    def _remove(self, folder: str, lock: int) -> None:
        try:
            # Removing takes several steps, and another process may take the name between them.
            aside = f"{self._folder}/work/{os.urandom(8).hex()}"
            os.rename(folder, aside)
            unpacking.remove(aside, self._untrusted)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # A worker that the host has forked shares the lock.
            os.close(lock)


def _lock(folder: str, kind: int) -> int | None:
    """A descriptor that holds the lock. None if the folder is taken, or went while we waited."""
    with contextlib.ExitStack() as cleanup, contextlib.suppress(FileNotFoundError, BlockingIOError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        cleanup.callback(os.close, descriptor)
        fcntl.flock(descriptor, kind)
        if os.path.samestat(os.fstat(descriptor), os.stat(folder)):
            cleanup.pop_all()
            return descriptor
    return None


def _image_folders(store: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(store)}/sha*"))


def _settings(folder: str) -> Any:
    with open(f"{folder}/image.json") as file:
        return json.load(file)


def _largest_size() -> int:
    try:
        return parse_size(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE)
    except ValueError as error:
        raise ImageError(f"{SIZE_VARIABLE}: {error}") from None
