"""What a file inside a git folder is for, by its path and bytes. Pure."""

import hashlib
import re

from fumehood.workspace.paths.spelling import fold

_INDEX_HEADER, _ENTRY_START, _EXTENDED = 12, 40, 0x4000


def split(path: str) -> tuple[str, str] | None:
    """The git folder that holds the path, and the rest. A submodule's counts as its parent's."""
    names = path.split("/")
    folded = [*map(fold, names[:-1])] if ".git" in path.lower() else []
    if ".git" not in folded:
        return None
    end = folded.index(".git") + 1
    return "/".join(names[:end]), "/".join(names[end:])


def _matches(pattern: str, path: str) -> bool:
    parts = split(path)
    return bool(parts and re.fullmatch(rf"(?:(?:modules|worktrees)/.+/)?(?:{pattern})", parts[1]))


def is_object(path: str) -> bool:
    return _matches(r"(?:lfs/)?objects(?:/.*)?", path)


def is_index(path: str) -> bool:
    return _matches("index", path)


def is_state(path: str) -> bool:
    """These files only make sense together: the branches, the current one, and what is staged."""
    return _matches("HEAD|index|packed-refs|(?:refs|reftable)/.+", path)


def is_lock(path: str) -> bool:
    return path.endswith(".lock") and split(path) is not None


def needs_lock(path: str) -> bool:
    return is_state(path) or _matches("config", path)


def can_run_or_redirect(path: str, content: bytes) -> bool:
    """Beside hooks and config: old ways to name a remote, and the commands of a paused rebase."""
    if _matches(r"(?:rebase-merge|rebase-apply|sequencer)/.+", path):
        chooses_program = path.endswith(("/strategy", "/opts", "/gpg_sign_opt"))
        is_usual = content.strip() in (b"", b"ort", b"recursive")
        return re.search(rb"(?m)^\s*(?:x|exec)\s", content) is not None or (
            chooses_program and not is_usual
        )
    return _matches(r"(?:remotes|branches)/.+", path)


def stages_the_same(one: bytes, other: bytes) -> bool:
    """Whether two index files differ only in the file times that `git status` refreshes."""
    entries = _index_entries(one)
    return entries is not None and entries == _index_entries(other)


def _index_entries(index: bytes) -> list[bytes] | None:
    """Each entry's mode, object, flags and path. None unless it is SHA-1 and version 2 to 4."""
    version, count = int.from_bytes(index[4:8]), int.from_bytes(index[8:12])
    if not index.startswith(b"DIRC") or version not in (2, 3, 4) or count > len(index):
        return None
    entries, start = [], _INDEX_HEADER
    for _ in range(count):
        name = start + _ENTRY_START + 22
        if int.from_bytes(index[name - 2 : name]) & _EXTENDED:
            name += 2
        end = index.find(b"\0", name + (version == 4))
        if end < 0:
            return None
        entries.append(index[start + 24 : start + 28] + index[start + _ENTRY_START : end])
        start = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
    # A split index keeps its entries in another file.
    return None if index[start : start + 4] == b"link" else entries


def blob_id(content: bytes) -> bytes:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).digest()
