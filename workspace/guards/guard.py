"""Decides what a path in the workspace is: a secret, something the host obeys, or ordinary work."""

from collections.abc import Sequence
from typing import Literal

from fumehood.workspace.guards import git
from fumehood.workspace.guards.hiding import HideRules
from fumehood.workspace.guards.secret_files import holds_secret
from fumehood.workspace.guards.startup_files import is_startup_file
from fumehood.workspace.paths.spelling import fold

Verdict = Literal["pass", "hide", "hold"]
EntryKind = Literal["file", "folder", "link"]


class Guard:
    """Goes by names and by the content that it is given. Paths are relative, with `/`.

    A disposable workspace is nobody's work, so there only the policy's own patterns count.
    """

    def __init__(
        self, hide: Sequence[str] = (), workspace: Sequence[str] = (), *, disposable: bool = False
    ) -> None:
        """`hide` has the policy's patterns, and `workspace` the spellings of the folder's path."""
        self.rules = HideRules(hide, workspace, defaults=not disposable)
        self.is_disposable = disposable
        self.guards_anything = bool(hide) or not disposable

    def judge(self, path: str, kind: EntryKind = "file", content: bytes | None = None) -> Verdict:
        """`hide`: no tool may read the path. `hold`: the host's programs would run or obey it.

        Without `content`, a file with a secret's name is taken to hold one.
        """
        reason = self.why_hidden(path, is_folder=kind == "folder")
        if reason == "default" and content is not None and not holds_secret(path, content):
            reason = None
        if reason or self.rules.lies_in_hidden(path):
            return "hide"
        return "hold" if self.host_obeys(path, is_link=kind == "link") else "pass"

    def why_hidden(self, path: str, *, is_folder: bool) -> Literal["policy", "default"] | None:
        """By name alone, and given that no folder above it is hidden."""
        return self.rules.match(path, is_folder=is_folder)

    def host_obeys(self, path: str, *, is_link: bool = False) -> bool:
        """Whether a program of the host's would run or obey a file that appeared at this path."""
        *folders, name = fold(path).split("/")
        # A HEAD outside .git can make any folder a repository, with a config of its own.
        makes_repository = name == "head" and ".git" not in folders and not self.is_disposable
        controls_git = self.controls_git(path) and not path.endswith(".sample")
        return makes_repository or controls_git or self.is_startup_file(path, is_link=is_link)

    def controls_git(self, path: str) -> bool:
        return not self.is_disposable and git.is_trusted_by_git(path)

    def is_startup_file(self, path: str, *, is_link: bool = False) -> bool:
        return not self.is_disposable and is_startup_file(path, is_link=is_link)


class OutsideGuard(Guard):
    """For a writable place outside the workspace, where no name is a secret's."""

    def __init__(self) -> None:
        super().__init__()
        self.rules = HideRules(defaults=False)
