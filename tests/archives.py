"""Tiny images, made on the spot in each format."""

import gzip
import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import tarfile
from functools import cache

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine())
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
PROGRAMS = "sh bash cat chmod cp env head id ln ls mkdir rm sleep stat tar test true"


def entry(name, kind=tarfile.REGTYPE, content=b"", **more):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(content)
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for key, value in more.items():
        setattr(info, key, value)
    return info, content


def file(name, text="", **more):
    return entry(name, content=text if isinstance(text, bytes) else text.encode(), **more)


def folder(name, **more):
    return entry(name, tarfile.DIRTYPE, **more)


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, kind, linkname=str(target))


def tar(*entries):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


@cache
def system():
    """The entries of a root file system: a few of this machine's programs, and their libraries."""
    programs = {f"bin/{name}": shutil.which(name) for name in PROGRAMS.split()}
    listed = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    libraries = {word[1:]: word for word in listed.split() if word[0] == "/" and ".so" in word}
    found = [folder("tmp", mode=0o1777), folder("root")]
    found += [file("etc/passwd", "root:x:0:0::/root:/bin/sh\nann:x:1000:1000::/tmp:/bin/sh\n")]
    found += [file("etc/group", "root:x:0:\nann:x:1000:\n")]
    for name, path in (programs | libraries).items():
        with open(path, "rb") as program:
            found.append(file(name, program.read(), mode=0o755))
    return tuple(found)


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def config(layers, architecture=ARCHITECTURE, **settings):
    rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    described = {"os": "linux", "architecture": architecture, "config": settings, "rootfs": rootfs}
    history = [{"created": "2020-01-01T00:00:00Z"}] * len(layers)
    return json.dumps(described | {"history": history}).encode()


class Layout:
    """An OCI layout."""

    def __init__(self, path):
        self.path = path
        (path / "blobs" / "sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob(self, data, kind):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.file_of(digest(data)).write_bytes(data)
        kind = f"application/vnd.oci.image.{kind}"
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def file_of(self, name):
        return self.path / "blobs" / name.replace(":", os.sep)

    def image(self, *layers, **settings):
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST}
        manifest["config"] = self.blob(config(layers, **settings), "config.v1+json")
        packed = [gzip.compress(layer, 1, mtime=0) for layer in layers]
        manifest["layers"] = [self.blob(each, "layer.v1.tar+gzip") for each in packed]
        return self.blob(manifest, "manifest.v1+json")

    def index(self, *manifests):
        return self.blob({"schemaVersion": 2, "manifests": manifests}, "index.v1+json")

    def save(self, *manifests, **tagged):
        names = [{"org.opencontainers.image.ref.name": tag} for tag in tagged]
        named = [m | {"annotations": n} for m, n in zip(tagged.values(), names, strict=True)]
        index = {"schemaVersion": 2, "manifests": [*manifests, *named]}
        (self.path / "index.json").write_text(json.dumps(index))
        return self.path


def docker_save(*layers, tag="tiny:1", **settings):
    """The entries of the file that Docker wrote before version 25."""
    names = [f"{number}/layer.tar" for number in range(len(layers))]
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": names}]
    found = [file(name, layer) for name, layer in zip(names, layers, strict=True)]
    found.append(file("config.json", config(layers, **settings)))
    return [*found, file("manifest.json", json.dumps(manifest))]
