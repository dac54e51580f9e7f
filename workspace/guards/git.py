"""The parts of a git repository that make git run programs, and so must not change."""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from fumehood.workspace.guards import git_config
from fumehood.workspace.paths.files import AS_IT_IS
from fumehood.workspace.paths.location import relative_to
from fumehood.workspace.paths.spelling import fold, real_path

# In a git folder: commands, settings that name commands, and pointers to other git folders.
TRUSTED_NAMES = ("commondir", "config", "config.worktree", "gitdir", "hooks")
LARGEST_INDEX = 256 << 20
_LONGEST_CONFIG = 1 << 20
_MAX_CONFIG_FILES = 50
_MAX_SETTINGS = 100
_SYSTEM_CONFIGS = ("/etc/gitconfig", "/usr/local/etc/gitconfig", "/opt/homebrew/etc/gitconfig")
# Settings whose command git runs in the course of ordinary work.
_COMMAND_KEY = (
    r"core\.(?:askpass|editor|fsmonitor|pager|sshcommand)|sequence\.editor|diff\.external"
    r"|(?:credential|diff|filter|gpg|hook|merge)\.(?:.*\.)?"
    r"(?:clean|command|driver|helper|process|program|smudge|textconv)"
)


def is_git_folder(path: str, names: Collection[str]) -> bool:
    """Git asks for each name, so the file system decides which spellings count."""
    if _is_dot_git(path):
        return True
    has_head = "head" in map(fold, names) and os.path.lexists(os.path.join(path, "HEAD"))
    return has_head and not {"objects", "commondir"}.isdisjoint(map(fold, names))


def _is_dot_git(path: str) -> bool:
    return fold(os.path.basename(path)) == ".git"


def is_trusted_by_git(relative: str) -> bool:
    """Decides by name alone, whether or not the path exists yet."""
    names = fold(relative).split("/")
    if ".git" not in names:
        return False
    inside = names[names.index(".git") + 1 :]
    if not inside:
        return True
    nested = inside[0] in ("modules", "worktrees")
    return any(name in TRUSTED_NAMES for name in (inside if nested else inside[:1]))


def user_configs(environment: Mapping[str, str]) -> list[str]:
    """The config files that apply to every repository."""
    home = environment.get("HOME") or os.path.expanduser("~")
    folder = environment.get("XDG_CONFIG_HOME") or os.path.join(home, ".config")
    named = (environment.get(f"GIT_CONFIG_{scope}") for scope in ("GLOBAL", "SYSTEM"))
    usual = (os.path.join(home, ".gitconfig"), os.path.join(folder, "git", "config"))
    return [*usual, *_SYSTEM_CONFIGS, *filter(None, named)]


def places_above(folder: str) -> Iterator[str]:
    """Where a `.git` could stand in the folders that hold this one, nearest first."""
    while folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
        yield os.path.join(folder, ".git")


def repositories_above(folder: str) -> Iterator[str]:
    return filter(os.path.lexists, places_above(folder))


def folder_behind(dot_git: str) -> str:
    """The git folder itself, given it or a file that points to it."""
    return _pointed_to(dot_git, "gitdir: ") or dot_git


def trusted_paths(
    repositories: Iterable[str], configs: Sequence[str], may_list: Callable[[str], bool]
) -> Iterator[str]:
    """What git reads or runs for these repositories. Some of the paths may not exist.

    A child may have written any pointer or setting here, so a folder is listed only if `may_list`
    allows it. Every value counts, whether or not a later one or a condition would overrule it.
    """
    shared_files, shared = _read_configs(configs)
    yield from shared_files
    # None stands for the repositories elsewhere, whose hooks may lie here by an absolute path.
    for dot_git in (None, *repositories):
        folders, settings, trees = [], shared, [os.sep]
        if dot_git:
            own = folder_behind(dot_git)
            folders = list({own: 0, _pointed_to(os.path.join(own, "commondir")) or own: 0})
            named = [os.path.join(each, name) for each in folders for name in TRUSTED_NAMES]
            files, local = _read_configs([p for p in named if p.endswith(("config", ".worktree"))])
            yield from (*named, *files)
            settings = shared + local
            trees = [os.path.dirname(dot_git) if _is_dot_git(dot_git) else own]
            trees += [os.path.join(own, tree) for key, tree in local if key == "core.worktree"][-1:]
        hook_folders = [os.path.join(folder, "hooks") for folder in folders]
        for key, value in settings:
            if key == "core.hookspath":
                hook_folders += [os.path.join(tree, os.path.expanduser(value)) for tree in trees]
            elif key != "core.worktree":
                words = re.findall(r"""[^\s'"!;|&]+""", value)[:_MAX_SETTINGS]
                scripts = (os.path.join(tree, word) for tree in trees for word in words)
                yield from filter(os.path.isfile, scripts)
        for folder in hook_folders:
            yield folder
            # Each hook is named too, as a hook is often a link to a script in the working tree.
            with contextlib.suppress(OSError, RecursionError):
                if may_list(folder):
                    names = (name for name in os.listdir(folder) if not name.endswith(".sample"))
                    yield from (os.path.join(folder, name) for name in names)


def _read_configs(paths: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """These files and those that they include, and their settings that lead to programs."""
    files, found = list(paths), list[tuple[str, str]]()
    for file in files:
        for key, value in git_config.settings(_read_small(file)):
            if not value or "\0" in value or len(found) >= _MAX_SETTINGS:
                continue
            if key.startswith(("include.", "includeif.")) and key.endswith(".path"):
                included = os.path.join(os.path.dirname(file), os.path.expanduser(value))
                if included not in files and len(files) < _MAX_CONFIG_FILES:
                    files.append(included)
            elif key in ("core.hookspath", "core.worktree") or re.fullmatch(_COMMAND_KEY, key):
                found.append((key, value))
    return files, found


def _pointed_to(pointer: str, prefix: str = "") -> str | None:
    text = _read_small(pointer).rstrip("\r\n")
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.join(os.path.dirname(pointer), text.removeprefix(prefix))


def main_git_folder(workspace: str, untrusted: Sequence[str]) -> str | None:
    """The repository of a linked worktree or a submodule, if that names this folder in return.

    A child can write the pointer in the workspace, but not the one that points back.
    """
    pointer = os.path.join(workspace, ".git")
    target = None if os.path.islink(pointer) else _pointed_to(pointer, "gitdir: ")
    if not target:
        return None
    own = real_path(target)
    if any(relative_to(root, own) is not None for root in untrusted):
        return None
    tree = dict(git_config.settings(_read_small(os.path.join(own, "config")))).get("core.worktree")
    if tree and "\0" not in tree and real_path(os.path.join(own, tree)) == workspace:
        return own
    worktrees = os.path.dirname(own)
    main = os.path.dirname(worktrees)
    back = _read_small(os.path.join(own, "gitdir")).rstrip("\r\n")
    genuine = (
        os.path.basename(worktrees) == "worktrees"
        and all(os.path.exists(os.path.join(main, name)) for name in ("HEAD", "objects"))
        and "\0" not in back
        and os.path.basename(back) == ".git"
        and real_path(os.path.join(own, os.path.dirname(back))) == workspace
    )
    return main if genuine else None


def read_regular(path: str, largest: int, inode: int | None = None) -> bytes:
    """The start of a regular file, or nothing: a child may have left a FIFO or a device's link."""
    try:
        status = os.stat(path)
        if not (stat.S_ISREG(status.st_mode) and status.st_size):
            return b""
        with open(os.open(os.path.realpath(path), os.O_RDONLY | AS_IT_IS), "rb", 0) as file:
            is_meant = inode in (None, os.fstat(file.fileno()).st_ino)
            return (is_meant and file.read(min(status.st_size, largest))) or b""
    except (OSError, RecursionError):
        return b""


def _read_small(path: str) -> str:
    return read_regular(path, _LONGEST_CONFIG).decode(errors="surrogateescape")
