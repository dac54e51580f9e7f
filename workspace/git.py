"""The parts of a git repository that make git run programs, and so must not change."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence

from fumehood.workspace.files import AS_IT_IS
from fumehood.workspace.paths import relative_to

# In a git folder: commands, settings that name commands, and pointers to other git folders.
TRUSTED_NAMES = ("commondir", "config", "config.worktree", "gitdir", "hooks")
_LONGEST_CONFIG = 1 << 20
_MOST_INCLUDES = 10
_MOST_SETTINGS = 100
_PATH_SETTING = re.compile(r'^[ \t]*(hookspath|path)[ \t]*=[ \t]*"?([^"\n;#]+)', re.I | re.M)


def is_git_folder(path: str, names: Collection[str]) -> bool:
    looks_like_one = "HEAD" in names and ("objects" in names or "commondir" in names)
    return looks_like_one or os.path.basename(path) == ".git"


def is_trusted_by_git(relative: str) -> bool:
    """By name alone, whether or not it exists yet."""
    names = relative.lower().split("/")
    if ".git" not in names:
        return False
    inside = names[names.index(".git") + 1 :]
    if not inside:
        return True
    nested = inside[0] in ("modules", "worktrees")
    return any(name in TRUSTED_NAMES for name in (inside if nested else inside[:1]))


def trusted_paths(git_folder: str) -> Iterator[str]:
    """What git reads on this repository's word. Some of the paths may not exist."""
    yield from (os.path.join(git_folder, name) for name in TRUSTED_NAMES)
    hook_folders = [os.path.join(git_folder, "hooks")]
    configs = [os.path.join(git_folder, name) for name in ("config", "config.worktree")]
    for config in configs:
        for key, value in _PATH_SETTING.findall(_read_small(config))[:_MOST_SETTINGS]:
            named = os.path.expanduser(value.strip().replace("\0", ""))
            if key.lower() == "hookspath":
                hook_folders.append(os.path.join(os.path.dirname(git_folder), named))
                yield hook_folders[-1]
            elif len(configs) < _MOST_INCLUDES:
                configs.append(os.path.join(os.path.dirname(config), named))
                yield configs[-1]
    for folder in hook_folders:
        # Each one by name, as a hook is often a link to a script in the working tree.
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            with os.scandir(folder) as hooks:
                yield from [hook.path for hook in hooks if not hook.name.endswith(".sample")]


def main_git_folder(workspace: str, untrusted: Sequence[str]) -> str | None:
    """The repository of a linked worktree, if that repository names this worktree in return.

    A child can write the pointer in the workspace, but not the one that points back.
    """
    pointer = os.path.join(workspace, ".git")
    text = _read_small(pointer).rstrip("\r\n")
    if not text.startswith("gitdir: ") or "\0" in text:
        return None
    own = os.path.realpath(os.path.join(workspace, text.removeprefix("gitdir: ")))
    worktrees = os.path.dirname(own)
    main = os.path.dirname(worktrees)
    back = _read_small(os.path.join(own, "gitdir")).rstrip("\r\n")
    genuine = (
        all(relative_to(root, own) is None for root in untrusted)
        and os.path.basename(worktrees) == "worktrees"
        and all(os.path.exists(os.path.join(main, name)) for name in ("HEAD", "objects"))
        and "\0" not in back
        and os.path.basename(back) == ".git"
        and os.path.realpath(os.path.join(own, os.path.dirname(back))) == workspace
    )
    return main if genuine else None


def _read_small(path: str) -> str:
    """The start of a regular file, or nothing: a child may have left a FIFO or a link there."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return ""
        descriptor = os.open(path, os.O_RDONLY | AS_IT_IS)
        try:
            return os.fsdecode(os.read(descriptor, _LONGEST_CONFIG))
        finally:
            os.close(descriptor)
    except (OSError, UnicodeDecodeError):  # Only Windows refuses to decode some bytes.
        return ""
