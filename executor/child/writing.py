"""Changes a text file wholly or not at all, and changes nothing but what was asked."""

import codecs
import os
import stat
import sys

from fumehood.workspace.files import Folder, open_beneath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CHUNK = 1 << 20
_LARGEST_EDITED = 64 << 20


def write_text(path: str, text: str, temporary: str, *, may_replace: bool) -> int:
    """Returns the file's new size. Without `may_replace`, a file that is there is an error."""
    data = text.encode()
    with Folder(".", path, create=True) as folder:
        try:
            # For writing, so that a read-only file refuses as it would without the rename.
            old = folder.open(folder.name, os.O_RDWR) if may_replace else None
        except FileNotFoundError:
            old = None
        if old is None:
            _swap_in(folder, temporary, data, None)
            return len(data)
        try:
            # Reading drops the byte-order mark, so a model cannot know to write it back.
            if os.read(old, len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
                data = codecs.BOM_UTF8 + data.removeprefix(codecs.BOM_UTF8)
            if not _can_swap(folder, old):
                _overwrite(old, data)
                return len(data)
            attributes = _attributes(old)
        finally:
            os.close(old)  # Windows replaces no file that is open.
        _swap_in(folder, temporary, data, attributes)
    return len(data)


def edit_text(path: str, edit: "Callable[[str], str]", temporary: str) -> None:
    """Edits of files in one folder take turns, so that none undoes another."""
    with Folder(".", path) as folder:
        if sys.platform != "win32" and folder.descriptor is not None:
            import fcntl

            fcntl.flock(folder.descriptor, fcntl.LOCK_EX)
        with open(folder.open(folder.name, os.O_RDONLY), "rb") as file:
            data = file.read(_LARGEST_EDITED + 1)
        if len(data) > _LARGEST_EDITED:
            raise ValueError(f"{path} is larger than 64 MiB, which is too large to edit")
        try:
            if b"\0" in data:  # As in UTF-16.
                raise UnicodeError
            text = data.decode()
        except UnicodeError:
            raise not_text(path) from None
        write_text(path, edit(text), temporary, may_replace=True)


def append_line(path: str, line: str) -> int:
    """Returns how many bytes were added. The line ends as the file's own lines do."""
    with open(open_beneath(".", path, os.O_RDWR | os.O_APPEND), "r+b", 0) as file:
        decoder, end = codecs.getincrementaldecoder("utf-8-sig")(), ""
        try:
            while chunk := file.read(_CHUNK):
                if b"\0" in chunk:  # As in UTF-16.
                    raise UnicodeError
                end = (end + decoder.decode(chunk))[-4096:]
            decoder.decode(b"", final=True)
        except UnicodeError:
            raise not_text(path) from None
        newline = "\r\n" if "\r\n" in end else "\n"
        lead = newline if end and not end.endswith("\n") else ""
        data = (lead + line + newline).encode()
        # One write, so that lines from calls that run side by side do not mix.
        if (written := file.write(data)) < len(data):
            file.truncate(file.tell() - written)
            raise OSError(f"{path} has no room for {len(data)} more bytes")
    return written


def not_text(path: str) -> ValueError:
    return ValueError(f"{path} is not UTF-8 text; if it is text, save it as UTF-8")


_Attributes = tuple[os.stat_result, dict[str, bytes]]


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


def _swap_in(folder: Folder, temporary: str, data: bytes, old: _Attributes | None) -> None:
    """The name shows the old file or the new, even if this process is killed."""
    new_file, at = os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder.descriptor
    file = folder.open(temporary, new_file, 0o600 if old else 0o666)
    try:
        try:
            _write_all(file, data)
            if old and at is not None:
                os.fchmod(file, old[0].st_mode & 0o777)
                for name, value in old[1].items():
                    if not name.startswith("security."):  # The system gives it its own.
                        os.setxattr(file, name, value)
            if old:
                os.fsync(file)
        finally:
            os.close(file)
        # A file that has appeared since the checks must be kept. On Windows, rename sees to that.
        if not old and at is not None:
            os.close(folder.open(folder.name, new_file))
        move = os.replace if old else os.rename
        move(folder.at(temporary), folder.at(folder.name), src_dir_fd=at, dst_dir_fd=at)
    except BaseException:
        os.unlink(folder.at(temporary), dir_fd=at)
        raise


def _overwrite(file: int, data: bytes) -> None:
    """In place, for a file that cannot be swapped. What a failure has touched is put back."""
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
