"""Takes the few files that marking needs out of a zip or tar file. Anybody may have made it."""

import functools
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.reading import LARGEST_FILE
from fumehood.language import _

_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_UNREAD_ENDINGS = (".rar", ".7z")
_UTF8_NAMES = 0x800
_LARGEST_INNER_ARCHIVE = 64 << 20
_DEEPEST_NAME = 20
# zipfile raises the last two for a password, and for a method that it lacks.
_DAMAGE = (
    *(OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, tarfile.TarError),
    *(zipfile.BadZipFile, RuntimeError, NotImplementedError),
)


@dataclass
class UnpackBudget:
    """What one archive may still unpack to, counting the archives inside it."""

    entries: int = 200_000
    # The sizes that the entries state. Even a skipped entry of a tar has to be decompressed.
    stated_bytes: int = 2 << 30
    written_bytes: int = 256 << 20

    def spend(self, entries: int = 0, stated: int = 0, written: int = 0) -> None:
        self.entries -= entries
        self.stated_bytes -= stated
        self.written_bytes -= written
        if min(self.entries, self.stated_bytes, self.written_bytes) < 0:
            message = _("it unpacks to too much; hand in only the exercise's folder")
            raise ConfigurationError(message)


class _Member(NamedTuple):
    name: str
    size: int
    # None for a folder, a link or a device.
    open: Callable[[], IO[bytes] | None] | None


def stem_of_archive(name: str) -> str | None:
    """The name without its ending, if that is an archive's."""
    for ending in (*_ENDINGS, *_UNREAD_ENDINGS):
        if name.lower().endswith(ending):
            return name[: -len(ending)]
    return None


def readable_name(raw: bytes) -> str:
    """Decodes a file name. Chinese Windows writes names in GBK, and does not mark them."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("gb18030", "replace")


def unpack(
    archive: Path, target: Path, wanted: Collection[str], budget: UnpackBudget
) -> list[list[str]]:
    """Extracts plain files with a wanted name, and inner archives. Raises ConfigurationError.

    Returns the parts of every entry's path, whether it was extracted or not.
    """
    listed = []
    if archive.name.lower().endswith(_UNREAD_ENDINGS):
        message = _("{suffix} cannot be read; hand in a zip or tar file", suffix=archive.suffix)
        raise ConfigurationError(message)
    try:
        for member in _members(archive):
            budget.spend(entries=1, stated=member.size)
            name = member.name.replace("\\", "/")
            parts = [part for part in name.split("/") if part not in ("", ".")]
            if ".." in parts or name.startswith("/"):
                raise ConfigurationError(_("it holds a path that leads out of its own folder"))
            names_drive_or_stream = os.name == "nt" and ":" in name
            if names_drive_or_stream:
                continue
            listed.append(parts[:_DEEPEST_NAME])
            if not member.open or not 0 < len(parts) <= _DEEPEST_NAME:
                continue
            is_inner = stem_of_archive(parts[-1]) is not None
            if not is_inner and parts[-1] not in wanted:
                continue
            if source := member.open():
                # One byte too many is kept, so that the later check of sizes reports the file.
                data = source.read((_LARGEST_INNER_ARCHIVE if is_inner else LARGEST_FILE) + 1)
                budget.spend(written=len(data) + 4096 * len(parts))
                path = target.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
    except ConfigurationError:
        raise
    except _DAMAGE as error:
        if "encrypted" in str(error):
            raise ConfigurationError(_("it needs a password")) from None
        raise ConfigurationError(_("it is damaged, or no archive")) from None
    return listed


def _members(archive: Path) -> Iterator[_Member]:
    if zipfile.is_zipfile(archive) and archive.suffix.lower() != ".tar":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                name = entry.filename
                if not entry.flag_bits & _UTF8_NAMES:
                    name = readable_name(entry.orig_filename.encode("cp437"))
                is_plain = not entry.is_dir() and entry.external_attr >> 28 in (0, 0o10)
                open_entry = functools.partial(zipped.open, entry) if is_plain else None
                yield _Member(name, entry.file_size, open_entry)
        return
    with tarfile.open(archive, tarinfo=_BoundedHeader) as tarred:
        for each in tarred:
            opener = functools.partial(tarred.extractfile, each) if each.isfile() else None
            yield _Member(readable_name(os.fsencode(each.name)), each.size, opener)


class _BoundedHeader(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, however large it claims to be."""

    def _proc_member(self, tarred: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in b"LKxgX" and self.size > LARGEST_FILE:
            raise ConfigurationError(_("it has a header of more than 1 MiB"))
        return super()._proc_member(tarred)  # type: ignore[misc, no-any-return]
