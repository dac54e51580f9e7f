"""The I/O of `audit claims`: reads the claims, the log and the files as they are now."""

import errno
from collections.abc import Sequence
from pathlib import PurePath

from fumehood.audit.claims import Claim, ClaimResult, Present, judge, malformed
from fumehood.audit.reading import LogReader
from fumehood.audit.records import Checkpoint
from fumehood.audit.selection import Selection
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.formats.strict_json import JsonError, json_values
from fumehood.workspace.paths.nodes import sha256
from fumehood.workspace.paths.spelling import real_path

_LARGEST_INPUT = 8 << 20
# No effect has a hash for a larger file, so one that is larger now has changed.
_LARGEST_HASHED = 1 << 30
# Hashing fails with these errors on a link, a FIFO, a socket, a folder or a huge file.
_NOT_A_FILE = (errno.ELOOP, errno.ENOTDIR, errno.EINVAL, errno.ENXIO, errno.EOPNOTSUPP, errno.EFBIG)


def read_claims(name: str) -> list[Claim]:
    """Reads one claim, a list of them or one on each line. The name `-` means stdin."""
    try:
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
            data = file.read(_LARGEST_INPUT + 1)
        if len(data) > _LARGEST_INPUT:
            raise ConfigurationError(f"{name}: claims may be at most 8 MiB; split them up")
        values = json_values(data.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigurationError(f"{name}: {error.strerror}; check the path") from None
    except UnicodeError:
        raise ConfigurationError(f"{name}: not UTF-8; save it as UTF-8") from None
    except JsonError as error:
        raise ConfigurationError(f"{name}: {error}") from None
    claims = [each for value in values for each in (value if isinstance(value, list) else [value])]
    if not claims:
        raise ConfigurationError(f"{name}: holds no claim; write one JSON object per line")
    for number, claim in enumerate(claims, 1):
        if problem := malformed(claim):
            raise ConfigurationError(f"{name}, claim {number}: {problem}")
    return claims


def answer_claims(
    claims: Sequence[Claim],
    log: str,
    *,
    session: str | None = None,
    workspace: str | None = None,
    kept: Checkpoint | None = None,
) -> list[ClaimResult]:
    with LogReader(log) as snapshot:
        chain = snapshot.verify(kept)
        if chain.problem:  # No path from a broken log is opened.
            said = f"the log's chain is broken, so it proves nothing: {chain.problem}"
            return [ClaimResult(claim, "unverified", said, chain.first_bad) for claim in claims]
        calls = snapshot.calls(Selection(session=session))
        if workspace is not None:
            real = real_path(workspace)
            calls = (call for call in calls if call.get("workspace") == real)
        answers = list(judge(claims, calls, look_at))
    pruned = f" (records up to {chain.pruned_through} were pruned)" if chain.pruned_through else ""
    return [
        each._replace(reason=each.reason + pruned) if each.verdict == "never_proposed" else each
        for each in answers
    ]


def look_at(workspace: str, path: str) -> Present:
    """What is at an effect's path, following no link that a child may have left on the way."""
    given = PurePath(path)
    root = given.anchor or workspace
    try:
        if real_path(root) != root:  # The root had no links when it was recorded.
            return Present("other")
        return Present("file", sha256(root, str(given.relative_to(given.anchor)), _LARGEST_HASHED))
    except FileNotFoundError:
        return Present("absent")
    except OSError as error:
        return Present("other" if error.errno in _NOT_A_FILE else "unreadable")
    except ValueError:  # No file can have this name.
        return Present("unreadable")
