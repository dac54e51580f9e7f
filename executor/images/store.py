"""The store of unpacked images. Each is unpacked once, and then never changes.

STORE/DIGEST/root         the files; whoever uses them holds a shared lock on STORE/DIGEST
STORE/DIGEST/image.json   the settings
STORE/sources/KEY         a link to the DIGEST that a source had when its key was this
STORE/work/KEY            an unpacking in progress, under an exclusive lock
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fumehood.audit.log import default_path
from fumehood.executor.errors import ConfigurationError
from fumehood.profiles.profile import GIB, within, within_any
from fumehood.profiles.scratch import remove_tree

LARGEST_SIZE, MOST_ENTRIES = 20 * GIB, 1_000_000


@dataclass(frozen=True)
class Image:
    """An unpacked image. It cannot be freed while this object lives."""

    # A host folder that never changes.
    root: str
    env: Mapping[str, str]
    workdir: str | None
    # As the image's settings have it: NAME, UID, or either with :GROUP.
    user: str | None
    digest: str
    _lock: object = field(default=None, repr=False, compare=False)


def store_folder() -> str:
    return os.path.realpath(os.path.join(os.path.dirname(default_path()), "images"))


def resolve_image(source: str, untrusted: Sequence[str] = ()) -> Image:
    """Unpacks the source unless the store has it. `untrusted` is where tools can write.

    Raises ConfigurationError.
    """
    from fumehood.executor.images.unpacking import unpack

    path, store = os.path.realpath(source), store_folder()
    if not os.path.exists(path):
        raise ConfigurationError(f"the image {source} does not exist")
    if within_any(path, untrusted) or any(within(each, path) for each in untrusted):
        raise ConfigurationError(f"the image {source} lies where tools can write")
    status = os.stat(path)
    key = hashlib.sha256(repr((path, status.st_ino, status.st_ctime_ns)).encode()).hexdigest()
    os.makedirs(store, 0o700, exist_ok=True)
    os.makedirs(f"{store}/sources", exist_ok=True)
    if not os.path.exists(f"{store}/sources/{key}"):
        work = f"{store}/work/{os.urandom(8).hex()}"
        os.makedirs(work)
        try:
            request = {"size": LARGEST_SIZE, "entries": MOST_ENTRIES, "tag": None, "known": []}
            answer = unpack(path, work, request, untrusted)
            if "error" in answer:
                raise ConfigurationError(f"the image {source} cannot be used: {answer['error']}")
            with open(f"{work}/image.json", "w") as file:
                json.dump(answer, file)
            name = answer["digest"].replace(":", "-")
            with contextlib.suppress(OSError):
                os.rename(work, f"{store}/{name}")
            with contextlib.suppress(OSError):
                os.symlink(f"../{name}", f"{store}/sources/{key}")
        finally:
            remove_tree(work)
    folder = os.path.realpath(f"{store}/sources/{key}")
    with open(f"{folder}/image.json") as file:
        found = json.load(file)
    return Image(f"{folder}/root", found["env"], found["workdir"], found["user"], found["digest"])
