"""The state that a call in a persistent sandbox leaves for the next. Tools control all of it."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

# Bash sets the first few itself. The others would make it read a checked line in another way.
_NEVER_SAVED = re.compile(
    r"_|PWD|SHLVL|__fumehood\w*|BASH\w*|SHELLOPTS|ENV|PS4|IFS|POSIXLY_CORRECT|POSIX_PEDANTIC"
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# This size is well below Linux's limit on an environment, so the next call can still start.
LARGEST_STATE = 100_000
# Where a persistent sandbox keeps the output of background jobs.
JOB_LOG = re.compile(r"/[^\0]{1,300}/\.jobs/(?:python-)?[0-9]{1,20}\.log")


class ShellState(NamedTuple):
    """The working folder, exported variables, functions and aliases that calls have left."""

    folder: str | None = None  # An absolute path, or None for the workspace.
    # A variable that was unset has the value None.
    variables: Mapping[str, str | None] = {}
    # The bash code that defines the functions and aliases again. A call whose state has None
    # neither gets any nor leaves any.
    definitions: str | None = None

    def applied_to(self, env: Mapping[str, str]) -> dict[str, str]:
        return {
            name: value for name, value in {**env, **self.variables}.items() if value is not None
        }

    def without(self, is_withheld: Callable[[str], object]) -> "ShellState":
        kept = {name: value for name, value in self.variables.items() if not is_withheld(name)}
        return self._replace(variables=kept)

    @property
    def exported(self) -> dict[str, str | None]:
        """The variables without OLDPWD, which `cd` sets as a side effect."""
        return {name: value for name, value in self.variables.items() if name != "OLDPWD"}

    @property
    def size(self) -> int:
        texts = [self.folder, *self.variables, *self.variables.values()]
        return sum(len(text.encode(errors="replace")) + 8 for text in texts if text)


class SavedShellStates(NamedTuple):
    """The states at the moment a call arrived. The call is judged, shown and run with them."""

    # How many times the sandboxes had been ended before the call arrived.
    endings: int = 0
    # Each level of file access has its own state, so a reading tool cannot affect a writing one.
    states: Mapping[str, ShellState] = {}


def can_be_saved(name: str, value: object) -> bool:
    is_text = isinstance(value, str) and not re.search("[\0\ud800-\udc7f\udd00-\udfff]", value)
    is_refused = _NEVER_SAVED.fullmatch(name) or not _NAME.fullmatch(name)
    return (value is None or is_text) and not is_refused
