"""Writes the entries of tar archives into one folder, as the layers of an image."""

import contextlib
import hashlib
import importlib
import io
import os
import re
import shutil
import stat
import sys
import tarfile
from collections.abc import Iterator
from typing import IO, Any

TOO_LARGE = "it is larger than the limit on an image's size"
_CHUNK = 1 << 20
_LAST_ID = 65535
# Each module is imported on use, since a Python may be built without it.
_COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"\xfd7zXZ\x00": "lzma",
    rb"BZh\d1AY&SY": "bz2",
    rb"\x28\xb5\x2f\xfd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
# A tar header, with room for a long name and its extended records.
_BYTES_PER_HEADER = 4096


class ImageError(Exception):
    """The image is unusable. The message is for the person who named it."""


class Hashed(io.RawIOBase):
    """Hashes what is read through it, and refuses to read more than `most` bytes."""

    def __init__(self, source: IO[bytes], algorithm: str = "sha256", most: int = 1 << 62) -> None:
        self._source, self._hash, self._left = source, hashlib.new(algorithm), most

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(len(buffer))
        self._left -= len(data)
        if self._left < 0:
            raise ImageError(TOO_LARGE)
        self._hash.update(data)
        buffer[: len(data)] = data
        return len(data)

    def digest(self) -> str:
        """Reads the rest first."""
        while self.read(_CHUNK):
            pass
        return f"{self._hash.name}:{self._hash.hexdigest()}"


class _Entry(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the end of the archive. This does not."""

    ends: tuple[str, ...] = ("EOFHeaderError",)

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ in cls.ends:
                raise
            raise ImageError(f"it is not a tar archive, or it is damaged ({error})") from None


class _LayerEntry(_Entry):
    """Some builders leave out the blocks that end an archive. A layer's digest shows it whole."""

    ends = (*_Entry.ends, "EmptyHeaderError")


class Tree:
    """A root file system under construction. No entry is written outside it."""

    def __init__(self, root: str, size: int, entries: int, first_id: int | None) -> None:
        """`first_id` is the id that user and group 1 get. With None, user 0 owns everything."""
        os.mkdir(root, 0o755)
        self.root, self._first_id = root, first_id
        self._most_size, self._most_entries = size, entries
        self.size = self.entries = 0
        # Writing in a folder changes its time, so the times are set last.
        self._folder_times: dict[str, float] = {}

    def apply(self, archive: Any, *, is_layer: bool) -> str:
        """Adds a tar archive, compressed or not. Returns the digest of the plain archive."""
        most = self._most_size + self._most_entries * _BYTES_PER_HEADER
        plain = Hashed(_decompressed(archive), most=most)
        written: set[str] = set()
        kind = _LayerEntry if is_layer else _Entry
        with tarfile.open(fileobj=plain, mode="r|", tarinfo=kind) as tar:
            for entry in iter(tar.next, None):
                tar.members.clear()  # type: ignore[attr-defined]  # It would keep every entry.
                self._count(entry)
                path = self._place(entry.name)
                if is_layer and os.path.basename(path).startswith(_WHITEOUT):
                    self._white_out(path, entry.name, written)
                    continue
                self._write(path, entry, tar.extractfile(entry) if entry.isreg() else None)
                while path != self.root and path not in written:
                    written.add(path)
                    path = os.path.dirname(path)
        return plain.digest()

    def copy(self, folder: str) -> str:
        """Adds a folder, whose owner becomes user 0. Returns a digest of what was copied."""
        digest, top = hashlib.sha256(), os.stat(folder)
        with tarfile.open(fileobj=io.BytesIO(), mode="w") as describer:
            for source in _walk(folder):
                entry = describer.gettarinfo(source, os.path.relpath(source, folder))
                if entry is None:  # A socket.
                    continue
                entry.uid, entry.gid = _owner(entry.uid, top.st_uid), _owner(entry.gid, top.st_gid)
                self._count(entry)
                with open(source, "rb") if entry.isreg() else io.BytesIO() as file:
                    content = Hashed(file)
                    self._write(self._place(entry.name), entry, content)
                    digest.update(content.digest().encode())
                facts = entry.name, entry.type, entry.mode, entry.uid, entry.gid, entry.linkname
                digest.update(ascii(facts).encode())
        return f"sha256:{digest.hexdigest()}"

    def finish(self) -> None:
        if not os.listdir(self.root):
            raise ImageError("it holds no files")
        for path, modified in self._folder_times.items():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if os.path.realpath(path) == path:
                    os.utime(path, (modified, modified))

    def _count(self, entry: tarfile.TarInfo) -> None:
        self.size += max(entry.size, 0)
        self.entries += 1
        if self.size > self._most_size:
            raise ImageError(TOO_LARGE)
        if self.entries > self._most_entries:
            raise ImageError(f"it has more than {self._most_entries:,} entries")

    def _place(self, name: str) -> str:
        """The entry's path, with the links among its folders resolved."""
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if not parts:
            return self.root
        if name.startswith("/") or ".." in parts:
            raise ImageError(f"the entry {name!r} leads outside the image")
        folder = os.path.realpath(os.path.join(self.root, *parts[:-1]))
        if not f"{folder}/".startswith(f"{self.root}/"):
            raise ImageError(f"the entry {name!r} leads outside the image, through a link")
        return os.path.join(folder, parts[-1])

    def _white_out(self, path: str, name: str, written: set[str]) -> None:
        """Removes what lower layers put there, and keeps what this layer did."""
        folder, marker = os.path.split(path)
        if marker.removeprefix(_WHITEOUT) in ("", ".", ".."):
            raise ImageError(f"the entry {name!r} leads outside the image")
        self._make_folders(folder)
        names = os.listdir(folder) if marker == _OPAQUE else [marker.removeprefix(_WHITEOUT)]
        pending = [os.path.join(folder, each) for each in names]
        while pending:
            path = pending.pop()
            if path not in written:
                _remove(path)
            elif _is_folder(path):
                pending += (os.path.join(path, each) for each in os.listdir(path))

    def _make_folders(self, folder: str) -> None:
        """An archive need not list the folders that hold its entries."""
        if not os.path.isdir(folder):
            self._make_folders(os.path.dirname(folder))
            self._count(tarfile.TarInfo())
            os.mkdir(folder, 0o755)

    def _write(self, path: str, entry: tarfile.TarInfo, content: Any) -> None:
        if path == self.root:  # It keeps its mode and owner, as in Docker.
            if not entry.isdir():
                raise ImageError(f"the entry {entry.name!r} would replace the image's root")
            return
        if entry.islnk() and entry.linkname == entry.name and os.path.lexists(path):
            return  # GNU tar writes this for a file that was named twice.
        self._make_folders(os.path.dirname(path))
        if not (entry.isdir() and _is_folder(path)):
            _remove(path)
        if entry.isdir():
            os.makedirs(path, exist_ok=True)
            self._folder_times[path] = entry.mtime
        elif entry.isreg() and content:
            with open(path, "xb") as file:
                shutil.copyfileobj(content, file, _CHUNK)
        elif entry.issym():
            os.symlink(entry.linkname, path)
        elif entry.islnk():
            self._link(path, entry)
            return
        elif entry.isfifo():
            os.mkfifo(path)
        else:
            return  # A device. The sandbox has its own /dev.
        self._set_attributes(path, entry)

    def _link(self, path: str, entry: tarfile.TarInfo) -> None:
        try:
            os.link(self._place(entry.linkname), path, follow_symlinks=False)
        except (ImageError, FileNotFoundError):
            raise ImageError(
                f"the hard link {entry.name!r} leads outside the image, to {entry.linkname!r}"
            ) from None

    def _set_attributes(self, path: str, entry: tarfile.TarInfo) -> None:
        if first := self._first_id:
            uid, gid = (first + n - 1 if 0 < n <= _LAST_ID else 0 for n in (entry.uid, entry.gid))
            os.chown(path, uid, gid, follow_symlinks=False)
        if not entry.issym():
            # No sandbox honours a set-id program, and on the host it would run as the store's user.
            os.chmod(path, entry.mode & (0o3777 if entry.isdir() else 0o1777))
        os.utime(path, (entry.mtime, entry.mtime), follow_symlinks=False)


def _decompressed(archive: Any) -> Any:
    """The first bytes decide, since file names and media types are often wrong."""
    stream = io.BufferedReader(archive, _CHUNK)
    for start, module in _COMPRESSIONS.items():
        if re.match(start, stream.peek(10)):
            return importlib.import_module(module).open(stream)
    return stream


def _owner(id: int, of_folder: int) -> int:
    if of_folder == 1:  # A rootless builder has used the first subordinate id for user 0.
        return id - 1
    return 0 if id == of_folder else id


def _walk(folder: str) -> Iterator[str]:
    yield folder
    if _is_folder(folder):
        for name in sorted(os.listdir(folder)):
            yield from _walk(os.path.join(folder, name))


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except FileNotFoundError:
        return False


def _remove(path: str) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
