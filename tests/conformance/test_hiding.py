import os

import pytest

from fumehood.executor import ConfigurationError
from support import SECRET, git, need, output, sh, write


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("*.pem", "a/b/key.pem"),
        ("secrets/", "a/secrets/key"),
        ("/top", "top"),
        ("a/*/key", "a/b/key"),
        ("a/**/key", "a/b/c/key"),
        ("**/key", "a/key"),
        ("a/**", "a/b/key"),
        ("key?", "key1"),
        ("key[0-9]", "key1"),
        ("密钥*", "文档/密钥.txt"),
        ("key", "new\nline/key"),
    ],
)
def test_each_pattern_shape_hides(supervisor, workspace, pattern, path):
    file = write(workspace / path, SECRET)
    assert supervisor().exec(["cat", path]).stdout == SECRET
    hood = supervisor(sandbox={"hide": [pattern]})
    result = hood.exec(["sh", "-c", 'cat "$0"; echo x > "$0"; rm -f "$0"; cat "$0"', path])
    assert (result.status, result.stdout, file.read_text()) == ("failed", "", SECRET)


@pytest.mark.parametrize("pattern", ["", "# comment", "[a", "../up", "./here", "a\\"])
def test_pattern_that_cannot_match_stops_loading(supervisor, pattern):
    with pytest.raises(ConfigurationError, match=r"sandbox\.hide"):
        supervisor(sandbox={"hide": [pattern]})


def test_env_files_are_hidden_by_default(supervisor, workspace):
    for name in (".env", "a/.env.local", ".env.example", "b/.env/bin/activate"):
        write(workspace / name, name + "\n")
    line = "cat .env a/.env.local .env.example b/.env/bin/activate"
    assert sh(supervisor(), line).stdout.split() == [".env.example", "b/.env/bin/activate"]
    assert sh(supervisor(sandbox={"hide": ["!/.env", "!a"]}), line).stdout.split() == [
        ".env",
        ".env.example",
        "b/.env/bin/activate",
    ]


def test_renaming_a_parent_does_not_unhide_for_a_later_call(supervisor, workspace):
    write(workspace / "a/b/key", SECRET)
    hood = supervisor(sandbox={"hide": ["/a/b/key"]})
    sh(hood, "mv a/b a/c; mv a z; ln a/b/key linked; cp -a a copy")
    assert SECRET not in sh(hood, "grep -r dummy .").stdout
    assert (workspace / "a/b/key").read_text() == SECRET


def test_files_still_move_in_and_out_of_a_folder_that_holds_a_hidden_one(hood, workspace):
    write(workspace / "app/.env", SECRET)
    inode = write(workspace / "app/src/main.py").stat().st_ino
    output(sh(hood, "mv app/src src"))
    assert (workspace / "src/main.py").stat().st_ino == inode  # Renamed, not copied.


def test_locking_a_parent_does_not_unhide_for_a_later_call(hood, workspace):
    write(workspace / "app/.env", SECRET)
    output(sh(hood, "chmod 000 app"))
    assert sh(hood, "chmod 755 app; cat app/.env; echo ran").stdout == "ran\n"
    (workspace / "app").chmod(0o755)


def test_read_path_shows_no_hidden_file_to_a_tool_without_the_workspace(supervisor, workspace):
    write(workspace / "data/.env", SECRET)
    write(workspace / "data/a", "shown")
    write(workspace / "b", "not granted")
    entry = {"name": "t", "command": ["cat", "data/.env", "data/a", "b"], "risk_level": "low"}
    hood = supervisor({"sandbox": {"read": [workspace / "data"]}, "tools": [entry]})
    assert hood.call("t").stdout == "shown"


def test_long_chain_of_links_cannot_break_the_supervisor(supervisor, workspace):
    for number in range(1500):
        (workspace / f"l{number}").symlink_to(f"l{number + 1}")
    (workspace / ".env").symlink_to("l0")
    hood = supervisor("read-only")
    assert sh(hood, "echo 'cat: l0: Permission denied' >&2").status == "executed"
    assert hood.call("read_file", {"path": "l0"}).status in ("rejected", "failed")


def test_links_and_absent_paths_launch(supervisor, workspace, tmp_path):
    write(workspace / "real/file", SECRET)
    write(workspace / "store/key", SECRET)
    (workspace / "link").symlink_to("real/file")
    (workspace / "folder").symlink_to("store")
    (workspace / "dangling").symlink_to("nowhere")
    (workspace / "loop").symlink_to("loop")
    (workspace / "out").symlink_to(write(tmp_path / "outside", SECRET))
    os.mkfifo(workspace / "fifo")
    names = ["link", "folder/", "dangling", "loop", "out", "fifo", "absent"]
    result = sh(supervisor(sandbox={"hide": names}), "cat link folder/key out; echo ran")
    assert result.stdout == "ran\n"


def test_file_hidden_after_the_first_call_is_covered(hood, workspace):
    output(sh(hood, "true"))
    write(workspace / "late/.env", SECRET)
    assert "Permission denied" in sh(hood, "cat late/.env").stderr


def test_scattered_matches_are_capped_but_a_folder_is_one(supervisor, workspace):
    for number in range(1001):
        write(workspace / f"keys/{number}.pem")
    refused = sh(supervisor(sandbox={"hide": ["*.pem"]}), "touch ran")
    assert refused.status == "sandbox_error"
    assert "limit is 1000" in refused.error
    assert not (workspace / "ran").exists()
    output(sh(supervisor(sandbox={"hide": ["keys/"]}), "! ls keys"))
    (workspace / "keys/0.pem").unlink()
    output(sh(supervisor(sandbox={"hide": ["*.pem"]}), "! cat keys/1000.pem"))


def test_git_add_passes_over_hidden_files(hood, workspace):
    need("git")
    write(workspace / "a b/.env", SECRET)
    write(workspace / "code.py")
    output(sh(hood, "git init -q && git add -A && git commit -qm first"))
    assert git(workspace, "ls-files") == "code.py\n"
