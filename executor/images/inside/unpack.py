"""Unpacks one source as `root` and `image.json` in the work folder. It answers in JSON."""

import ctypes
import errno
import json
import os
import resource
import shutil
import sys
from typing import Any

from fumehood.executor.images.inside.layers import Hashed, ImageError, Tree
from fumehood.executor.images.inside.manifests import Manifest, open_inside, read_manifest

SOURCE, WORK = "/run/source", "/run/work"
_ROOT, _ARCHIVE = f"{WORK}/root", f"{WORK}/archive"
_MEMORY = 2 << 30


def main() -> None:
    request = json.load(sys.stdin)
    sys.path += request["libraries"]
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    os.umask(0o022)
    try:
        answer = _unpack(request)
    except ImageError as error:
        answer = {"error": str(error)}
    except ImportError as error:
        answer = {"error": f"this Python cannot decompress it, as it lacks {error.name}"}
    except PermissionError as error:
        name = os.path.relpath(error.filename or SOURCE, SOURCE)
        answer = {"error": f"{name!r} in it cannot be read by this user"}
    except Exception as error:  # Each decompressor has errors of its own, and JSON has any shape.
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        problem = "there is no room for it" if is_full else "it is damaged"
        answer = {"error": f"{problem} ({type(error).__name__}: {error})"}
    json.dump(answer, sys.stdout)


def _unpack(request: dict[str, Any]) -> dict[str, Any]:
    def new_tree() -> Tree:
        return Tree(_ROOT, request["size"], request["entries"], request["first_id"])

    tree, folder = new_tree(), SOURCE
    config: dict[str, Any] = {}
    if not os.path.isdir(SOURCE):
        with open(SOURCE, "rb", buffering=0) as archive:
            digest, folder = tree.apply(archive, is_layer=False), _ROOT
    manifest = read_manifest(folder, request["tag"])
    if manifest:
        digest, config = manifest.digest, manifest.config.get("config") or {}
        if digest in request["known"]:
            return {"digest": digest}
        if folder == _ROOT:
            os.rename(_ROOT, _ARCHIVE)
            tree, folder = new_tree(), _ARCHIVE
        _apply_layers(tree, folder, manifest)
        shutil.rmtree(_ARCHIVE, ignore_errors=True)
    elif folder == SOURCE:
        digest = tree.copy(SOURCE)
    tree.finish()
    with open(f"{WORK}/image.json", "w") as file:
        facts = {"source": request["source"], "digest": digest, "size": tree.size}
        json.dump(facts | _settings(config), file)
        file.flush()
        # Or a power failure could leave an image in the store with some of its files empty.
        ctypes.CDLL(None).syncfs(file.fileno())
    return {"digest": digest}


def _apply_layers(tree: Tree, folder: str, manifest: Manifest) -> None:
    for layer in manifest.layers:
        with open_inside(folder, layer.path) as file:
            stored = Hashed(file, "sha256" if layer.is_of_plain else layer.digest.partition(":")[0])
            plain = tree.apply(stored, is_layer=True)
            if layer.digest != (plain if layer.is_of_plain else stored.digest()):
                raise ImageError(f"the content of the layer {layer.path} does not match its digest")


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    variables = config.get("Env") or []
    workdir, user = config.get("WorkingDir") or "", config.get("User") or ""
    entrypoint, command = config.get("Entrypoint") or [], config.get("Cmd") or []
    texts = [*variables, *entrypoint, *command, workdir, user]
    if any(not isinstance(text, str) or "\0" in text for text in texts):
        raise ImageError("one of its settings is not text")
    pairs = (each.partition("=") for each in variables)
    return {
        "env": {name: value for name, equals, value in pairs if name and equals},
        "workdir": os.path.normpath("/" + workdir.lstrip("/")) if workdir else None,
        "user": user or None,
        "entrypoint": entrypoint,
        "command": command,
    }
