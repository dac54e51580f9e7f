"""The git settings that run no program, and so may cross the sandbox's boundary. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fumehood.workspace.guards import git_config

# A list of what is known to be harmless, since git gains new ways to run programs. Not here:
# pull.twohead and branch.*.mergeoptions, which name a strategy's program.
_PREFERENCE = (
    r"user\.(?:name|email)|init\.defaultbranch|(?:advice|color)\..+"
    r"|core\.(?:abbrev|autocrlf|eol|filemode|ignorecase|quotepath|safecrlf|whitespace)"
    r"|branch\.(?:autosetupmerge|autosetuprebase|sort)|diff\.(?:algorithm|context|renames)"
    r"|fetch\.prune|merge\.(?:conflictstyle|ff)|pull\.(?:ff|rebase)|rerere\.enabled"
    r"|push\.(?:autosetupremote|default|followtags)|rebase\.(?:autosquash|autostash)"
    r"|status\.(?:branch|short)|tag\.sort"
)
_BOOKKEEPING = (
    r"branch\..+\.(?:description|merge|rebase|gh-merge-base|vscode-merge-base)"
    r"|remote\..+\.(?:fetch|prune|tagopt)|submodule\.(?:.+\.)?active|submodule\..+\.branch"
)
# `git init` and `git clone` write these.
_OF_A_NEW_REPOSITORY = (
    r"core\.(?:bare|logallrefupdates|precomposeunicode|repositoryformatversion|symlinks)"
    r"|extensions\.(?:objectformat|refstorage)"
)
# Where a branch has its remote's name, git takes an address too.
_ADDRESS = r"(?:remote|submodule)\..+\.(?:push)?url|branch\..+\.(?:push)?remote"
# Any other scheme, or `name::`, has git run a helper. A leading dash could pass for an option.
_PLAIN_ADDRESS = r"(?:(?:https?|ssh|git|file)://)?+(?!-|.*(?:::|://|@-))[^\x00-\x1f\x7f]+"


class ConfigChanges(NamedTuple):
    """By key, its new values: none for a key that was removed."""

    harmless: dict[str, list[str]]
    refused: list[str]


def changes_between(old: str, new: str) -> ConfigChanges:
    before, after = _by_key(old), _by_key(new)
    changed = {key: after[key] for key in {**before, **after} if before[key] != after[key]}
    harmless = {key: values for key, values in changed.items() if _is_harmless(key, values)}
    return ConfigChanges(harmless, [key for key in changed if key not in harmless])


def is_harmless_change(old: str, new: str, *, is_owners: bool) -> bool:
    """Whether the new config runs no new program and, if the repository is the owner's, sends no
    push or fetch elsewhere."""
    harmless, refused = changes_between(old, new)
    if not git_config.is_well_formed(new):
        return False
    if not is_owners:
        return all(re.fullmatch(_OF_A_NEW_REPOSITORY, key) for key in refused)
    before = _by_key(old)
    remotes = {".", *(key[7:-4] for key in before if re.fullmatch(r"remote\..+\.url", key))}
    for key, values in harmless.items():
        follows_a_remote = key.startswith("branch.") and remotes.issuperset(values)
        is_new_or_gone = not (values and before[key])
        if re.fullmatch(_ADDRESS, key) and not (follows_a_remote and is_new_or_gone):
            return False
    return not refused


def is_preference(key: str) -> bool:
    return bool(re.fullmatch(_PREFERENCE, key))


def written(settings: Iterable[tuple[str, str]]) -> str:
    """The text of a config file with these settings."""
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, dot, name = rest.rpartition(".")
        heading = f"{section} {_quoted(subsection)}" if dot else section
        setting = f"{name} = {_quoted(value)}" if value else name
        lines.append(f"[{heading}]\n\t{setting}\n")
    return "".join(lines)


def _is_harmless(key: str, values: list[str]) -> bool:
    if "\0" in key + "".join(values):
        return False
    if re.fullmatch(_ADDRESS, key):
        return all(re.fullmatch(_PLAIN_ADDRESS, value) for value in values)
    goes_with_its_section = not values and key.startswith(("branch.", "remote.", "submodule."))
    return goes_with_its_section or is_preference(key) or bool(re.fullmatch(_BOOKKEEPING, key))


def _by_key(text: str) -> dict[str, list[str]]:
    values: dict[str, list[str]] = defaultdict(list)
    for key, value in git_config.settings(text):
        values[key].append(value)
    return values


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text).replace("\n", r"\n") + '"'
