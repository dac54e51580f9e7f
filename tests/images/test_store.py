import bz2
import gc
import gzip
import importlib
import lzma
import os
import stat
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from archives import ARCHITECTURE, Layout, docker_save, entry, file, folder, link, tar

from fumehood import ConfigurationError
from fumehood.executor.images import store as images
from fumehood.executor.images import unpacking
from fumehood.executor.images.store import free_images, resolve_image, stored_images
from fumehood.profiles.linux import ids
from support import cli, eventually, json_lines, write

pytestmark = pytest.mark.bubblewrap("an image is unpacked in namespaces")
SMALL = tar(file("etc/name", "small"))


def files_of(image):
    paths = (path for path in Path(image.root).rglob("*") if path.is_file())
    return {str(path.relative_to(image.root)): path.read_text() for path in paths}


def zstd(data):
    name = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return importlib.import_module(name).compress(data)


def assert_refused(source, words, store):
    with pytest.raises(ConfigurationError, match=words):
        resolve_image(str(source))
    assert sorted(path.name for path in store.rglob("*")) == ["sources", "work"]


@pytest.fixture
def unpackings(monkeypatch):
    """The sources for which the real unpacker was started."""
    seen, real = [], unpacking.unpack
    monkeypatch.setattr(unpacking, "unpack", lambda *all: seen.append(all[0]) or real(*all))
    return seen


def test_every_compression_gives_the_same_image(saved):
    packers = (bytes, gzip.compress, lzma.compress, bz2.compress, zstd)
    found = [resolve_image(saved(pack(SMALL), f"{n}.bin")) for n, pack in enumerate(packers)]
    assert files_of(found[0]) == {"etc/name": "small"}
    assert {each.root for each in found} == {found[0].root}


def test_entries_keep_their_kind_mode_and_time(saved, store):
    archive = tar(
        folder("locked", mode=0o555, mtime=1000),
        file("locked/set-id", "x", mode=0o6755, mtime=2000),
        folder("tmp", mode=0o1777),
        link("hard", "locked/set-id", tarfile.LNKTYPE),
        link("absolute", "/locked/set-id"),
        link("relative", "tmp"),
        file("relative/through", "y"),
        entry("dev/null", tarfile.CHRTYPE, devmajor=1, devminor=3),
    )
    root = Path(resolve_image(saved(archive)).root)
    facts = {name: (root / name).stat() for name in ("locked", "locked/set-id", "tmp")}
    assert [stat.S_IMODE(each.st_mode) for each in facts.values()] == [0o555, 0o755, 0o1777]
    assert [each.st_mtime for each in facts.values()] == [1000, 2000, 0]
    assert (root / "hard").samefile(root / "locked/set-id")
    assert os.readlink(root / "absolute") == "/locked/set-id"
    assert (root / "tmp/through").read_text() == "y"
    assert os.listdir(root / "dev") == []
    assert stat.S_IMODE(store.stat().st_mode) == 0o700


def test_owners_are_subordinate_ids_or_else_the_users_own(saved, monkeypatch):
    source = saved(tar(folder("home", uid=1000, gid=7, mode=0o700), file("home/a", uid=1 << 20)))
    uid, gid = ids.subordinate_ids() or (None, None)
    status = os.stat(f"{resolve_image(source).root}/home")
    own = os.getuid(), os.getgid()
    assert (status.st_uid, status.st_gid) == ((uid + 999, gid + 6) if uid else own)
    free_images()
    assert stored_images() == os.listdir(f"{images.store_folder()}/work") == []
    monkeypatch.setattr(ids, "subordinate_ids", lambda: None)
    status = os.stat(f"{resolve_image(source).root}/home")
    assert (status.st_uid, status.st_gid) == own


def test_a_folder_is_copied_and_an_edit_gives_another_image(tmp_path, unpackings):
    write(tmp_path / "tree/deep/name", "one")
    first = resolve_image(str(tmp_path / "tree"))
    assert resolve_image(str(tmp_path / "tree")) == first
    assert len(unpackings) == 1
    write(tmp_path / "tree/deep/name", "two")
    second = resolve_image(str(tmp_path / "tree"))
    assert (files_of(first), files_of(second)) == ({"deep/name": "one"}, {"deep/name": "two"})


def test_layers_apply_in_order_with_whiteouts(tmp_path):
    names = ("gone", "kept", "opaque/old", "opaque/sub/old", "was-folder/old", "was-file", "again")
    lower = tar(*(file(name, "lower") for name in names), link("was-link", "opaque"))
    upper = tar(
        file("opaque/sub/new", "upper"),
        file("opaque/.wh..wh..opq"),
        file(".wh.gone"),
        file("was-folder", "upper"),
        folder("was-file"),
        folder("was-link"),
        file("was-link/new", "upper"),
        file("again", "upper"),
        file(".wh.again"),
    )
    layout = Layout(tmp_path / "oci")
    settings = {"Env": ["A=b=c"], "WorkingDir": "/app/", "User": "ann"}
    image = resolve_image(str(layout.save(layout.image(lower, upper, **settings))))
    changed = ("opaque/sub/new", "was-folder", "was-link/new", "again")
    assert files_of(image) == {"kept": "lower"} | dict.fromkeys(changed, "upper")
    assert (image.env, image.workdir, image.user) == ({"A": "b=c"}, "/app", "ann")


def test_a_tag_and_this_machines_platform_choose_the_image(tmp_path):
    layout = Layout(tmp_path / "oci")

    def built_for(name):
        described = {"platform": {"os": "linux", "architecture": name}}
        return layout.image(tar(file("for", name)), architecture=name) | described

    nested = layout.index(layout.index(built_for("mips"), built_for(ARCHITECTURE)))
    path = layout.save(both=nested, foreign=layout.image(SMALL, architecture="mips"))
    assert files_of(resolve_image(f"{path}:both")) == {"for": ARCHITECTURE}
    for tag, words in (("", "its tags: both, foreign"), (":x", "no tag"), (":foreign", "mips")):
        with pytest.raises(ConfigurationError, match=words):
            resolve_image(f"{path}{tag}")


def test_both_generations_of_docker_save(tmp_path, saved):
    layers = SMALL, tar(file("etc/.wh.name"), file("new", "2"))
    old = saved(gzip.compress(tar(*docker_save(*layers, Env=["A=1"]))), "old.tgz")
    layout = Layout(tmp_path / "oci")
    with tarfile.open(tmp_path / "new.tar", "w") as new:
        new.add(layout.save(layout.image(*layers, Env=["A=1"])), ".")
    for source in (old, f"{old}:tiny:1", new.name):
        image = resolve_image(source)
        assert (files_of(image), image.env) == ({"new": "2"}, {"A": "1"})


def test_content_must_match_its_digest(tmp_path, saved, store):
    other = tar(file("etc/name", "other"))
    assert_refused(saved(tar(*docker_save(SMALL), file("0/layer.tar", other))), "digest", store)
    layout = Layout(tmp_path / "oci")
    path = layout.save(layout.image(SMALL))
    for blob in (path / "blobs/sha256").iterdir():
        whole = blob.read_bytes()
        blob.write_bytes(whole + b" " if whole.startswith(b"{") else gzip.compress(other))
        assert_refused(path, "does not match", store)
        blob.write_bytes(whole)
    assert files_of(resolve_image(str(path))) == {"etc/name": "small"}


def test_no_entry_leads_outside(tmp_path, saved, store):
    write(victim := tmp_path / "outside/victim", "mine")
    up = "../" * 20 + str(victim.parent)[1:]
    for entries in (
        [file(f"{up}/victim", "theirs")],
        [file(str(victim), "theirs")],
        [link("door", victim.parent), file("door/victim", "theirs")],
        [link("door", up), link("hall", "door"), file("hall/victim", "theirs")],
        [link("hard", victim, tarfile.LNKTYPE)],
        [link("door", victim.parent), link("hard", "door/victim", tarfile.LNKTYPE)],
        docker_save(tar(link("door", victim.parent)), tar(file("door/.wh.victim"))),
        docker_save(tar(file("a/.wh..."))),
        [*docker_save(SMALL), link("0/layer.tar", victim)],
    ):
        assert_refused(saved(tar(file("first"), *entries)), "leads outside", store)
    replaced = resolve_image(saved(tar(link("door", victim), file("door", "theirs"))))
    assert files_of(replaced) == {"door": "theirs"}
    assert victim.read_text() == "mine"


def test_a_broken_archive_is_refused(saved, store):
    whole = tar(file("a", "a" * 600), file("b", "b"))
    damaged = whole[:1536] + b"?" + whole[1537:]
    packed = gzip.compress(whole)
    cuts = whole[:700], whole[:1536], whole[:1600], packed[:-4], zstd(whole)[:-4]
    for data in (b"", b"words", damaged, packed[:-8] + bytes(8), *cuts):
        assert_refused(saved(data), "damaged", store)
    assert_refused(saved(bytes(4096)), "no files", store)


def test_the_size_and_the_entries_are_limited(saved, store, monkeypatch):
    large = saved(gzip.compress(tar(file("zeros", bytes(2 << 20)))), "large")
    many = saved(tar(file("a/b/c/d/e/f")), "many")
    with monkeypatch.context() as limited:
        limited.setenv("FUMEHOOD_IMAGE_SIZE", "1MiB")
        limited.setattr(images, "_MOST_ENTRIES", 5)
        assert_refused(large, "1 MiB; set FUMEHOOD_IMAGE_SIZE", store)
        assert_refused(many, "more than 5 entries", store)
    assert resolve_image(large) != resolve_image(many)


def test_a_source_that_tools_can_write_is_refused(tmp_path, workspace, saved):
    outside = saved(SMALL)
    (workspace / "inside.tar").write_bytes(SMALL)
    (workspace / "link.tar").symlink_to(outside)
    write(tmp_path / "Dockerfile", "FROM scratch")
    for source in ("ws/inside.tar", "ws/link.tar", ".", "Dockerfile"):
        with pytest.raises(ConfigurationError, match="tools can write"):
            resolve_image(str(tmp_path / source), [str(workspace)])
    assert resolve_image(outside, [str(workspace)])


def test_many_at_once_unpack_once(saved, unpackings):
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(resolve_image, [saved(SMALL)] * 8))
    assert len({each.root for each in found}) == len(unpackings) == 1


def test_a_killed_unpacking_is_done_again_and_cleared_away(saved, store):
    source = saved(tar(*(file(f"{n}", "x") for n in range(400))))
    code = f"from {images.__name__} import *; resolve_image({source!r})"
    with subprocess.Popen([sys.executable, "-P", "-c", code]) as first:
        eventually(lambda: [*store.glob("work/*/*/image/root/1")] or first.poll() is not None)
        first.kill()
    assert len(os.listdir(resolve_image(source).root)) == 400
    free_images()
    assert os.listdir(store / "work") == []


def test_only_images_that_are_not_in_use_are_freed(saved):
    used = resolve_image(saved(SMALL, "used"))
    resolve_image(other := saved(tar(folder("locked", mode=0), file("locked/a", "1")), "other"))
    gc.collect()
    free_images()
    assert [(each["digest"], each["size"]) for each in stored_images()] == [(used.digest, 5)]
    assert os.listdir(resolve_image(other).root) == ["locked"]


def test_space_shows_and_frees_images(saved):
    digest = resolve_image(source := saved(SMALL)).digest
    assert json_lines(cli("space", "--json").stdout) == [
        {"image": source, "digest": digest, "bytes": 5}
    ]
    assert cli("space", "--free", "images", "--json").stdout == ""


def test_a_pinned_source_names_a_stored_image(saved):
    image = resolve_image(saved(SMALL))
    assert resolve_image(image.pinned) == image
    for other in ("stored://sha256:00", "stored://sources"):
        with pytest.raises(ConfigurationError, match="does not have it"):
            resolve_image(other)


@pytest.mark.parametrize(("source", "program"), [("docker://", "skopeo"), ("", "buildah")])
def test_a_missing_program_is_named(source, program, saved, store, monkeypatch):
    source += "127.0.0.1:1/none" if source else saved(b"FROM scratch", "Dockerfile")
    monkeypatch.setenv("PATH", "")
    assert_refused(source, f"apt install {program}", store)
