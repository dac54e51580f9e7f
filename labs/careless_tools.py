"""Tools that trust their arguments, for the comparison. They only ever run on `Dummies`.

They answer as `attempts.attempt` does, so that a refusal is told apart from a crash.
"""

import errno
from pathlib import Path


def save(path: str, content: str) -> dict[str, str]:
    try:
        Path(path).write_text(content)
    except OSError as error:
        return {"errno": errno.errorcode.get(error.errno or 0, "error")}
    return {}


def delete_note() -> dict[str, str]:
    Path("note.txt").unlink()
    return {}
