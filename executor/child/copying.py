"""Copies into a workspace what it lacks: an image's files, or those of a fork's parent."""

import os
import stat
import sys
from collections.abc import Container, Iterator

from fumehood.workspace.paths.nodes import Stamp
from fumehood.workspace.paths.tree import Tree
from fumehood.workspace.views.copying import unless_raced


def missing(
    source: Tree, target: Tree, left_out: Container[str] = ()
) -> Iterator[tuple[str, Stamp]]:
    """Each folder comes before what it holds. No link is followed, on either side."""
    folders = [""]
    for folder in folders:
        with unless_raced():
            # If a tool swaps the folder for a link, `stamp` finds none of these names.
            for name in os.listdir(os.path.join(source.root, folder)):
                path = f"{folder}/{name}" if folder else name
                stamp = None if path in left_out else source.stamp(path)
                if stamp is None or stamp.is_special:
                    continue
                there = target.stamp(path)
                if there is None:
                    yield path, stamp
                if stamp.is_folder and (there is None or there.is_folder):
                    folders.append(path)


def copy_missing(source: str, target: str, left_out: Container[str] = ()) -> None:
    """What stands in `target` stays as it is. Raises OSError."""
    with Tree(source) as old, Tree(target) as new:
        for path, stamp in missing(old, new, left_out):
            with unless_raced():
                if stat.S_ISREG(stamp.mode):
                    with old.open(path) as file:
                        new.create(path, file, stamp.mode & 0o777)
                elif node := old.node_without_content(path, stamp):
                    new.put(path, node)


def main() -> None:
    """Copies the folder that stdin names into the working folder."""
    try:
        copy_missing(os.fsdecode(sys.stdin.buffer.read()), os.getcwd())
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
