"""Changes a text file wholly or not at all, and changes nothing but what was asked."""

import codecs
import contextlib
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator

from fumehood.workspace.paths.files import Folder, has_writer

_CHUNK = 1 << 20
_LARGEST_EDITED = 64 << 20
_ATTEMPTS = 4


class _ConcurrentWriteError(Exception):
    """Another program has changed the file since it was read, or has it open to do so."""


def write_text(path: str, text: str, temporary: str, *, may_replace: bool) -> int:
    """Returns the file's new size. Without `may_replace`, a file that is there is an error."""
    data = text.encode()
    with _locked_folder(path, create=True) as folder:
        if may_replace:
            with contextlib.suppress(FileNotFoundError):
                return _replace(folder, temporary, data, contextlib.nullcontext())
        _swap_in(folder, temporary, data, None, contextlib.nullcontext())
    return len(data)


def edit_text(path: str, edit: Callable[[str], str], temporary: str) -> None:
    """If another program writes the file meanwhile, the edit starts again from what it wrote."""
    with _locked_folder(path) as folder:
        for attempt in range(_ATTEMPTS):
            time.sleep(0.01 * attempt)
            with open(folder.open(folder.name, os.O_RDONLY), "rb") as file:
                before = file.read(_LARGEST_EDITED + 1)
            if len(before) > _LARGEST_EDITED:
                raise ValueError(f"{path} is larger than 64 MiB, which is too large to edit")
            try:
                if b"\0" in before:  # The file is binary or UTF-16.
                    raise UnicodeError
                text = before.decode()
            except UnicodeError:
                raise not_text(path) from None
            with contextlib.suppress(_ConcurrentWriteError):
                _replace(folder, temporary, edit(text).encode(), _unchanged(folder, before))
                return
    raise ValueError(
        f"another program is writing {path}, or has it open for writing, so the edit was not "
        "made. Edit it when that program has closed it"
    )


def append_line(path: str, line: str) -> int:
    """Returns how many bytes were added. The line ends as the file's own lines do."""
    with (
        _locked_folder(path) as folder,
        open(folder.open(folder.name, os.O_RDWR | os.O_APPEND), "r+b", 0) as file,
    ):
        decoder, end = codecs.getincrementaldecoder("utf-8-sig")(), ""
        try:
            while chunk := file.read(_CHUNK):
                if b"\0" in chunk:  # The file is binary or UTF-16.
                    raise UnicodeError
                end = (end + decoder.decode(chunk))[-4096:]
            decoder.decode(b"", final=True)
        except UnicodeError:
            raise not_text(path) from None
        newline = "\r\n" if "\r\n" in end else "\n"
        lead = newline if end and not end.endswith("\n") else ""
        data = (lead + line + newline).encode()
        # A single write keeps the lines of concurrent calls from mixing.
        written = file.write(data)
        if written < len(data):
            file.truncate(file.tell() - written)
            raise OSError(f"{path} has no room for {len(data)} more bytes")
    return written


def not_text(path: str) -> ValueError:
    return ValueError(f"{path} is not UTF-8 text; if it is text, save it as UTF-8")


@contextlib.contextmanager
def _locked_folder(path: str, *, create: bool = False) -> Iterator[Folder]:
    """The built-ins that write in one folder take turns, so that none undoes another."""
    with Folder(".", path, create=create) as folder:
        if sys.platform != "win32" and folder.descriptor is not None:
            import fcntl

            with contextlib.suppress(OSError):  # NFS cannot lock a folder.
                fcntl.flock(folder.descriptor, fcntl.LOCK_EX)
        yield folder


@contextlib.contextmanager
def _unchanged(folder: Folder, before: bytes) -> Iterator[None]:
    """Wraps the step that replaces a file, so that no other program's write is lost."""
    with open(folder.open(folder.name, os.O_RDONLY), "rb", 0) as old:
        status = os.fstat(old.fileno())
        if old.readall() != before or has_writer(old.fileno()):
            raise _ConcurrentWriteError
        if not os.path.samestat(status, _status(folder)):
            raise _ConcurrentWriteError
        if sys.platform == "win32":
            old.close()  # Windows cannot replace a file that we or a writer have open.
        yield
        if old.closed or os.path.samestat(status, _status(folder)):
            return
        # A program that opened the file just before the rename writes to the old one.
        deadline = time.monotonic() + 1
        while has_writer(old.fileno()) and time.monotonic() < deadline:
            time.sleep(0.001)
        old.seek(0)
        late = old.readall()
    if late != before:
        is_appended = late.startswith(before)
        flags = os.O_WRONLY | (os.O_APPEND if is_appended else os.O_TRUNC)
        with open(folder.open(folder.name, flags), "wb") as new:
            new.write(late.removeprefix(before))
        if not is_appended:
            raise _ConcurrentWriteError


def _status(folder: Folder) -> os.stat_result:
    return os.lstat(folder.at(folder.name), dir_fd=folder.descriptor)


_Attributes = tuple[os.stat_result, dict[str, bytes]]
_Check = contextlib.AbstractContextManager[None]


def _replace(folder: Folder, temporary: str, data: bytes, check: _Check) -> int:
    # The file is opened for writing, so that a rename cannot replace a read-only file.
    with open(folder.open(folder.name, os.O_RDWR), "r+b", 0) as old:
        # Reading drops the byte-order mark, so a model cannot know to write it back.
        if old.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            data = codecs.BOM_UTF8 + data.removeprefix(codecs.BOM_UTF8)
        attributes = _attributes(old.fileno()) if _can_swap(folder, old.fileno()) else None
    if attributes:
        _swap_in(folder, temporary, data, attributes, check)
    else:
        with check, open(folder.open(folder.name, os.O_RDWR), "r+b", 0) as old:
            _overwrite(old.fileno(), data)
    return len(data)


def _attributes(file: int) -> _Attributes:
    """Extended attributes hold a file's access control list."""
    try:
        return os.fstat(file), {name: os.getxattr(file, name) for name in os.listxattr(file)}
    except (AttributeError, OSError):  # Only Linux has them, and not on every file system.
        return os.fstat(file), {}


def _can_swap(folder: Folder, old: int) -> bool:
    """Whether a new file can take the old one's place, and belong to the same user and group."""
    if folder.descriptor is None:
        return True
    status, above = os.fstat(old), os.fstat(folder.descriptor)
    group = above.st_gid if above.st_mode & stat.S_ISGID else os.getegid()
    is_ours = (status.st_uid, status.st_gid) == (os.geteuid(), group)
    return is_ours and os.access(".", os.W_OK, dir_fd=folder.descriptor)


def _swap_in(
    folder: Folder, temporary: str, data: bytes, old: _Attributes | None, check: _Check
) -> None:
    """Replaces by renaming, so that the file is whole even if this process is killed."""
    new_file = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    at = folder.descriptor
    file = folder.open(temporary, new_file, 0o600 if old else 0o666)
    try:
        try:
            _write_all(file, data)
            if old and at is not None:
                os.fchmod(file, old[0].st_mode & 0o777)
                for name, value in old[1].items():
                    if not name.startswith("security."):  # The system sets these itself.
                        os.setxattr(file, name, value)
            if old:
                os.fsync(file)
        finally:
            os.close(file)
        # A file that has appeared since the checks must be kept. On Windows, rename sees to that.
        if not old and at is not None:
            os.close(folder.open(folder.name, new_file))
        move = os.replace if old else os.rename
        with check:
            move(folder.at(temporary), folder.at(folder.name), src_dir_fd=at, dst_dir_fd=at)
    except BaseException:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(folder.at(temporary), dir_fd=at)
        raise


def _overwrite(file: int, data: bytes) -> None:
    """Writes in place, for a file that cannot be swapped. A failure restores the old content."""
    size, before = os.fstat(file).st_size, os.pread(file, len(data), 0)
    os.lseek(file, 0, os.SEEK_SET)
    try:
        _write_all(file, data)
    except OSError:
        os.pwrite(file, before[: os.lseek(file, 0, os.SEEK_CUR)], 0)
        os.ftruncate(file, size)
        raise
    os.ftruncate(file, len(data))


def _write_all(file: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file, rest) :]
