"""Finds the files with a secret's name that need no hiding, which would only break ordinary work.

A file is exempt if it holds no secret, or if git can already show its very bytes to a tool. A tool
can write git's index, so the index only says which files to ask about. The answer that counts is
that of git itself, in a sandbox where the file is hidden.
"""

import functools
import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable

from fumehood.workspace.guards import git
from fumehood.workspace.guards.guard import Guard
from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.location import relative_to
from fumehood.workspace.tracking.snapshot import snapshot_files

_LARGEST_FILE = 1 << 20
# Takes a work tree, the input for `git cat-file --batch` and the output's size. Gives the output.
AskGit = Callable[[str, bytes, int], bytes]


class SecretExemptions:
    """Remembers each answer until the file or its repository's index changes."""

    def __init__(self, workspace: str, guard: Guard) -> None:
        self._workspace, self._guard = workspace, guard
        self._answers: dict[tuple[str, bool], tuple[object, bool]] = {}

    def exempt(self, paths: Iterable[str], ask_git: AskGit | None = None) -> set[str]:
        """Without `ask_git` the index is believed. That will do only where no guard rests on it."""
        stamps: dict[str, object] = {}
        questions: dict[str, dict[str, tuple[str, bytes]]] = defaultdict(dict)
        index_of = functools.cache(_index_of)
        read_index = functools.cache(lambda path: git.read_regular(path, git.LARGEST_INDEX))
        exempt = set()
        for path in paths:
            tree, index = index_of(next(git.repositories_above(path), None))
            stamp = snapshot_files("", [path, index]).stamps
            known, answer = self._answers.get((path, bool(ask_git)), (None, False))
            if known != stamp:
                stamps[path], answer = stamp, False
                relative = relative_to(self._workspace, path) or ""
                content = self._content(relative)
                if content is None:
                    continue
                if self._guard.judge(relative, content=content) != "hide":
                    answer = True
                elif blob := _indexed_blob(content, read_index(index)):
                    questions[tree][path], answer = (blob, content), not ask_git
            if answer:
                exempt.add(path)
        if ask_git:
            for tree, files in questions.items():
                exempt |= _shown_by_git(tree, files, ask_git)
        for path, seen in stamps.items():
            self._answers[path, bool(ask_git)] = seen, path in exempt
        return exempt

    def _content(self, relative: str) -> bytes | None:
        """None for anything but a small regular file, which alone can be judged."""
        try:
            with nodes.open_file(self._workspace, relative) as file:
                content = file.read(_LARGEST_FILE + 1)
        except OSError:
            return None
        return content if len(content) <= _LARGEST_FILE else None


def _index_of(dot_git: str | None) -> tuple[str, str]:
    if dot_git is None:
        return "", ""
    return os.path.dirname(dot_git), os.path.join(git.folder_behind(dot_git), "index")


def _indexed_blob(content: bytes, index: bytes) -> str | None:
    """The name of a blob with this content, if the index has it."""
    for algorithm in ("sha1", "sha256") if index else ():
        name = hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content))
        if name.digest() in index:
            return name.hexdigest()
    return None


def _shown_by_git(tree: str, files: dict[str, tuple[str, bytes]], ask_git: AskGit) -> set[str]:
    expected = {
        path: b"%s blob %d\n%s\n" % (blob.encode(), len(content), content)
        for path, (blob, content) in files.items()
    }
    names = "".join(f"{blob}\n" for blob, _ in files.values()).encode()
    shown = ask_git(tree, names, sum(map(len, expected.values())) + len(names))
    return {path for path, answer in expected.items() if answer in shown}
