import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood.executor import ConfigurationError
from support import (
    SECRET,
    eventually,
    git,
    has_mounts,
    need,
    output,
    python,
    sh,
    was_kept_out,
    write,
)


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
    output(python(hood, "import os; os.rename('app/src', 'src')"))
    assert [(workspace / name).exists() for name in ("app/src", "src/main.py")] == [False, True]
    assert not has_mounts(hood) or (workspace / "src/main.py").stat().st_ino == inode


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
    write(workspace / "keys/readme")  # Else the folder would be hidden whole, as one.
    refused = sh(supervisor(sandbox={"hide": ["*.pem"]}), "touch ran")
    assert refused.status == "sandbox_error"
    assert "limit is 1000" in refused.error
    assert not (workspace / "ran").exists()
    output(sh(supervisor(sandbox={"hide": ["keys/"]}), "! ls keys"))
    (workspace / "keys/0.pem").unlink()
    output(sh(supervisor(sandbox={"hide": ["*.pem"]}), "! cat keys/1000.pem"))


def test_folder_with_only_hidden_files_counts_as_one(supervisor, workspace):
    for number in range(1001):
        write(workspace / f"rows/{number}", SECRET)
    assert output(sh(supervisor(sandbox={"hide": ["rows/*"]}), "cat rows/0 || echo ran")) == "ran\n"


def test_git_add_passes_over_hidden_files(hood, workspace):
    need("git")
    write(workspace / "a b/.env", SECRET)
    write(workspace / "code.py")
    output(sh(hood, "git init -q && git add -A && git commit -qm first"))
    assert git(workspace, "ls-files") == "code.py\n"


def seen_both_ways(hood, path):
    """By a program, and by the built-in."""
    return {hood.exec(["cat", path]).stdout, hood.call("read_file", {"path": path}).value or ""}


READING = {"session": {"tools": ["read_file"]}}


@pytest.mark.parametrize(
    "pattern",
    [
        "{ws}/a/plans.doc",
        "{ws}/a",
        "~/ws/a/*.doc",
        "$HOME/ws/a",
        "*.{{odt, doc}}",
        "a\\plans.doc",
        " a/",
    ],
)
def test_pattern_as_people_type_it_hides(supervisor, workspace, monkeypatch, pattern):
    monkeypatch.setenv("HOME", str(workspace.parent))
    write(workspace / "a/plans.doc", SECRET)
    write(workspace / "other", "shown")
    hood = supervisor({**READING, "sandbox": {"hide": [pattern.format(ws=workspace)]}})
    assert (seen_both_ways(hood, "a/plans.doc"), seen_both_ways(hood, "other")) == ({""}, {"shown"})


@pytest.mark.parametrize("pattern", [r"\.pem$", "^key", "(a|b)", "*.pem,*.key", "[[:digit:]]"])
def test_pattern_in_another_syntax_is_refused_by_name(supervisor, pattern):
    with pytest.raises(ConfigurationError, match=re.escape(repr(pattern))):
        supervisor(sandbox={"hide": [pattern]})


def test_absolute_pattern_hides_in_a_granted_folder(supervisor, tmp_path):
    files = [write(tmp_path / "data" / name, name) for name in ("a.doc", "b.txt")]
    hood = supervisor(sandbox={"read": [tmp_path / "data"], "hide": [f"{tmp_path}/data/*.doc"]})
    assert hood.exec(["cat", *files]).stdout == "b.txt"


def test_exception_inside_a_hidden_folder_works(supervisor, workspace):
    for name in ("keys/a/public", "keys/a/private", "keys/b"):
        write(workspace / name, f"{name}\n")
    hood = supervisor(sandbox={"hide": ["keys/", "!keys/a/public"]})
    assert sh(hood, "cat keys/a/* keys/b").stdout == "keys/a/public\n"


def test_well_known_secret_files_are_hidden_and_their_harmless_kin_are_not(supervisor, workspace):
    names = ".netrc a/.git-credentials .ssh/config id_ed25519 prod.env .aws/credentials a.tfstate"
    hidden = dict.fromkeys([*names.split(), "server.key", "config/secrets.yml"], "walnut")
    hidden[".npmrc"] = "//localhost/:_authToken=walnut"
    hidden["tls.pem"] = "walnut -----BEGIN PRIVATE KEY-----"
    shown = dict.fromkeys(["id_rsa.pub", "example.env", "node_modules/a/test.key"], "plain")
    shown["a/.npmrc"] = "save-exact=true\n//localhost/:_authToken=${NPM_TOKEN}"
    shown["ca.pem"] = "-----BEGIN CERTIFICATE-----"
    for name, text in (hidden | shown).items():
        write(workspace / name, text)
    hood = supervisor(READING)
    assert {name for name in hidden | shown if seen_both_ways(hood, name) == {""}} == set(hidden)
    assert all("" not in seen_both_ways(hood, name) for name in shown)
    write(workspace / "a/.npmrc", hidden[".npmrc"])
    assert seen_both_ways(hood, "a/.npmrc") == {""}


def test_file_is_spared_only_while_git_can_show_its_bytes(supervisor, workspace):
    need("git")
    file = write(workspace / "app/.env.test", "committed")
    hood = supervisor(READING)
    git(workspace, "init", "-q")
    assert seen_both_ways(hood, "app/.env.test") == {""}
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "first")
    assert seen_both_ways(hood, "app/.env.test") == {"committed"}
    assert output(sh(hood, "git status --porcelain")) == ""
    assert supervisor(sandbox={"hide": [".env.test"]}).exec(["cat", file]).stdout == ""
    write(file, "walnut")
    assert seen_both_ways(hood, "app/.env.test") == {""}


@pytest.mark.parametrize("forgery", ["index", "alternates"])
def test_tool_cannot_have_a_file_spared(supervisor, workspace, tmp_path, forgery):
    need("git")
    file = write(workspace / ".env", "walnut")
    for folder in (workspace, tmp_path / "other"):
        git(tmp_path, "init", "-q", folder)
    blob = git(tmp_path / "other", "hash-object", "-w", file).strip()
    hood = supervisor(READING)
    output(sh(hood, f"git update-index --add --cacheinfo 100644,{blob},.env"))
    if forgery == "alternates":
        output(sh(hood, f"echo {tmp_path}/other/.git/objects > .git/objects/info/alternates"))
        assert git(workspace, "show", ":.env") == "walnut"  # The host's git can, a tool's cannot.
    assert seen_both_ways(hood, ".env") == {""}


@pytest.mark.parametrize("line", ["rm .env", "mv .env x", "ln -sf y .env", "rm step", "mv a b"])
def test_link_that_hides_its_target_stays(supervisor, workspace, line):
    write(workspace / "a/settings", SECRET)
    (workspace / "step").symlink_to("a")
    (workspace / ".env").symlink_to("step/settings")
    result = sh(supervisor(), line)
    assert any(was_kept_out(result, path) for path in (".env", "step", "a/settings"))
    assert "pinned-links" not in result.enforcement.missing
    assert sh(supervisor(), "cat */settings").stdout == ""
    (workspace / ".env").unlink()
    # With another log, which has no held change to show.
    assert SECRET in sh(supervisor(audit=workspace.parent / "other/log"), "cat a/settings").stdout


def test_other_name_of_a_hidden_file_is_hidden(hood, workspace):
    (workspace / "twin").hardlink_to(write(workspace / ".env", SECRET))
    assert sh(hood, "cat twin").stdout == ""
    (workspace / ".env").unlink()
    assert sh(hood, "cat twin").stdout == SECRET


@pytest.mark.parametrize("save", ["rename over", "move aside", "delete"])
@pytest.mark.parametrize("name", [".env", ".git/config"])
@pytest.mark.bubblewrap("a mount is lost with the file that it covers")
def test_call_is_stopped_when_the_host_replaces_a_guarded_file(hood, workspace, name, save):
    file = write(workspace / name, "old")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(sh, hood, "echo begun; touch started; sleep 40; touch late")
        eventually((workspace / "started").exists)
        if save == "rename over":
            write(workspace.parent / "new", SECRET).replace(file)
        else:
            file.rename(workspace / "backup~") if save == "move aside" else file.unlink()
            write(file, SECRET)
    result = call.result()
    assert (result.status, (workspace / "late").exists()) == ("killed", False)
    assert result.error.startswith(f"{name} was replaced from outside")
    assert result.stdout == ("" if name == ".env" else "begun\n")


@pytest.mark.parametrize("is_new", [False, True], ids=["in place", "replaced"])
def test_running_call_never_reads_a_secret_that_the_host_saves(hood, workspace, is_new):
    file = write(workspace / ".env", "old")
    wait = "touch started; until [ -e saved ]; do sleep 0.01; done; cat .env"
    with ThreadPoolExecutor() as pool:
        call = pool.submit(sh, hood, wait)
        eventually((workspace / "started").exists)
        write(workspace.parent / "new" if is_new else file, SECRET).replace(file)
        eventually(lambda: call.done() or not (is_new and has_mounts(hood)))
        write(workspace / "saved")
    assert (call.result().stdout, call.result().limit, file.read_text()) == ("", None, SECRET)


def test_deep_folders_cost_few_mounts(hood, workspace):
    nest = "import os\nfor _ in range(2400): os.mkdir('a'); os.chdir('a')"
    try:
        assert [each.code for each in python(hood, nest).warnings] == ["unreadable_folder"]
        assert int(output(sh(hood, "wc -l < /proc/self/mountinfo"))) < 300
    finally:
        subprocess.run(["rm", "-rf", workspace / "a"], check=True)
