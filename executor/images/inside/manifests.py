"""Finds an image's settings and layers in an OCI layout or an unpacked `docker save` file."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from fumehood.executor.images.inside.layers import ImageError

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_TAG_KEYS = ("org.opencontainers.image.ref.name", "io.containerd.image.name")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "i686": "386", "armv7l": "arm"}
_LARGEST_DOCUMENT = 8 << 20
_DEEPEST_INDEX = 8


class Layer(NamedTuple):
    path: str
    digest: str
    # Whether the digest is of the plain archive, and not of the file as it is stored.
    is_of_plain: bool


class Manifest(NamedTuple):
    # It covers the settings and the layers' digests.
    digest: str
    config: dict[str, Any]
    layers: list[Layer]


def read_manifest(folder: str, tag: str | None) -> Manifest | None:
    """None if the folder is a plain root file system."""
    if os.path.isfile(f"{folder}/oci-layout"):
        found = _from_layout(folder, tag)
    elif _is_docker_save(folder):
        found = _from_docker_save(folder, tag)
    elif tag is None:
        return None
    else:
        raise ImageError("it is a plain root file system, which has no tags")
    if not _runs_here(found.config):
        raise ImageError(f"it is for {_platform(found.config)}, and this machine is {_here()}")
    return found


def open_inside(folder: str, name: str) -> IO[bytes]:
    path = os.path.realpath(os.path.join(folder, name))
    if not path.startswith(f"{folder}/"):
        raise ImageError(f"{name!r} leads outside the image")
    if not os.path.isfile(path):
        raise ImageError(f"its file {name!r} is missing")
    return open(path, "rb")


def _from_layout(folder: str, tag: str | None) -> Manifest:
    listed = json.loads(_read(folder, "index.json"))["manifests"]
    tags = [[(each.get("annotations") or {}).get(key) for key in _TAG_KEYS] for each in listed]
    chosen = _tagged(listed, tags, tag)
    found = list(_manifests(folder, chosen, _DEEPEST_INDEX))
    if not found:
        raise ImageError(f"it holds no image for {_here()}")
    digest, manifest = found[0]
    layers = [Layer(_blob(each["digest"]), each["digest"], False) for each in manifest["layers"]]
    return Manifest(digest, _verified(folder, manifest["config"]["digest"]), layers)


def _manifests(folder: str, listed: list[Any], depth: int) -> Iterator[tuple[str, Any]]:
    """The first manifest for this machine, through any nested indexes."""
    for each in listed:
        if depth and _runs_here(each.get("platform") or {}):
            document = _verified(folder, each["digest"])
            if "manifests" in document:
                yield from _manifests(folder, document["manifests"], depth - 1)
            else:
                yield each["digest"], document
            return


def _is_docker_save(folder: str) -> bool:
    try:
        return {"Config", "Layers"} <= set(json.loads(_read(folder, "manifest.json"))[0])
    except (ImageError, ValueError, LookupError, TypeError):
        return False


def _from_docker_save(folder: str, tag: str | None) -> Manifest:
    listed = json.loads(_read(folder, "manifest.json"))
    image = _tagged(listed, [each.get("RepoTags") or [] for each in listed], tag)[0]
    text = _read(folder, image["Config"])
    config = json.loads(text)
    digests = config["rootfs"]["diff_ids"]
    if len(digests) != len(image["Layers"]):
        raise ImageError("its manifest and its configuration list different layers")
    layers = [Layer(*pair, True) for pair in zip(image["Layers"], digests, strict=True)]
    return Manifest(f"sha256:{hashlib.sha256(text).hexdigest()}", config, layers)


def _tagged(images: list[Any], tags: list[list[str | None]], tag: str | None) -> list[Any]:
    """The images with this tag. With no tag, the choice must be plain."""
    names = ", ".join(sorted({name for each in tags for name in each if name})) or "none"
    if tag is None:
        has_platforms = all(each.get("platform") for each in images)
        is_one = len({each.get("digest") or each.get("Config") for each in images}) == 1
        if is_one or (has_platforms and all(each == tags[0] for each in tags)):
            return images
        raise ImageError(f"it holds several images, so add :TAG to its path; its tags: {names}")
    chosen = [
        image
        for image, known in zip(images, tags, strict=True)
        if any(name == tag or (name or "").endswith((f":{tag}", f"/{tag}")) for name in known)
    ]
    if not chosen:
        raise ImageError(f"it has no tag {tag!r}; its tags: {names}")
    return _tagged(chosen, [[tag]] * len(chosen), None)


def _verified(folder: str, digest: str) -> Any:
    text = _read(folder, _blob(digest))
    algorithm, _, wanted = digest.partition(":")
    if hashlib.new(algorithm, text).hexdigest() != wanted:
        raise ImageError(f"the content of {digest} does not match that digest")
    return json.loads(text)


def _blob(digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise ImageError(f"{digest!r} is not a digest")
    return f"blobs/{digest.replace(':', '/')}"


def _read(folder: str, name: str) -> bytes:
    with open_inside(folder, name) as file:
        text = file.read(_LARGEST_DOCUMENT + 1)
    if len(text) > _LARGEST_DOCUMENT:
        raise ImageError(f"its file {name!r} is too large")
    return text


def _here() -> str:
    machine = os.uname().machine
    return f"linux/{_ARCHITECTURES.get(machine, machine)}"


def _platform(described: dict[str, Any]) -> str:
    system, architecture = _here().split("/")
    return f"{described.get('os') or system}/{described.get('architecture') or architecture}"


def _runs_here(described: dict[str, Any]) -> bool:
    return _platform(described) == _here()
