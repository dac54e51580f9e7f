"""The rules, judged by a model. These results are modelled: none of them comes from a Mac."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.profiles.job import SandboxError
from fumehood.profiles.macos import system
from fumehood.profiles.macos.rules import describe, seatbelt_rules
from fumehood.profiles.profile import Entry, Profile
from fumehood.profiles.scratch import Scratch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the paths are POSIX paths")

Model = runpy.run_path(str(Path(__file__).with_name("seatbelt_model.py")))["Model"]
HOME = "/Users/ada"
WS = f"{HOME}/ws"
SCRATCH = Scratch.under("/private/tmp/fumehood-1")


def entries(*paths):
    return tuple(Entry(path, 1, False) for path in paths)


PROFILE = Profile(
    WS,
    read=(*system.system_paths(), f"{HOME}/shared", WS, f"{WS}/sub/data"),
    write=(WS,),
    links=(("/var", "private/var"), (f"{HOME}/bin/tool", "/usr/bin/tool")),
    hidden=entries(f"{WS}/app/.env", f"{WS}/secrets", f"{HOME}/shared/audit.db"),
    protected=entries(f"{WS}/.git/config", f"{WS}/.git/hooks", f"{WS}/policy.json"),
)


def model(profile=PROFILE, **changes):
    return Model(seatbelt_rules(replace(profile, **changes), SCRATCH).arguments())


# (operation, where it must be denied, a control where it must be allowed)
FILE_CASES = {
    "write_outside": ("file-write-create", f"{HOME}/outside", f"{WS}/new"),
    "write_to_a_namesake": ("file-write-create", f"{WS}2/new", f"{WS}/2/new"),
    "write_to_shared_tmp": ("file-write-create", "/private/tmp/x", f"{SCRATCH.tmp}/x"),
    "write_to_read_path": ("file-write-data", f"{HOME}/shared/a", f"{SCRATCH.home}/a"),
    "write_to_inner_read_path": ("file-write-data", f"{WS}/sub/data/a", f"{WS}/sub/a"),
    "write_through_hard_link": ("file-link", f"{HOME}/shared/a", f"{WS}/a"),
    "change_metadata": ("file-write-mode", f"{HOME}/shared/a", f"{WS}/a"),
    "read_home": ("file-read-data", f"{HOME}/.ssh/key", f"{HOME}/shared/a"),
    "read_home_by_firmlink": ("file-read-data", f"{system.DATA_VOLUME}{HOME}/a", "/usr/lib/dyld"),
    "list_home": ("file-read-data", HOME, "/"),
    "examine_home": ("file-read-metadata", f"{HOME}/.ssh", HOME),
    "examine_beside_a_link": ("file-read-metadata", f"{HOME}/bin/other", f"{HOME}/bin/tool"),
    "read_another_call": ("file-read-data", "/private/tmp/fumehood-2/tmp/a", f"{SCRATCH.tmp}/a"),
    "read_homebrew_data": ("file-read-data", "/opt/homebrew/var/db", "/opt/homebrew/Cellar/a"),
    "read_hidden": ("file-read-data", f"{WS}/app/.env", f"{WS}/app/main.py"),
    "read_log": ("file-read-data", f"{HOME}/shared/audit.db", f"{HOME}/shared/a"),
    "examine_in_hidden": ("file-read-metadata", f"{WS}/secrets/key", f"{WS}/secrets"),
    "write_hidden": ("file-write-data", f"{WS}/app/.env", f"{WS}/app/a"),
    "link_hidden": ("file-link", f"{WS}/app/.env", f"{WS}/app/a"),
    "clone_hidden": ("file-clone", f"{WS}/app/.env", f"{WS}/.git/config"),
    "run_hidden": ("process-exec", f"{WS}/secrets/tool", f"{WS}/tool"),
    "run_from_home": ("process-exec", f"{HOME}/tool", "/bin/sh"),
    "load_from_home": ("file-map-executable", f"{HOME}/a.dylib", "/opt/homebrew/lib/a.dylib"),
    "read_hidden_after_rename": ("file-write-unlink", f"{WS}/app", f"{WS}/app/src"),
    "move_hidden": ("file-write-unlink", f"{WS}/app/.env", f"{WS}/app/a"),
    "move_inner_read_path": ("file-write-unlink", f"{WS}/sub", f"{WS}/sub/a"),
    "replace_workspace": ("file-write-unlink", WS, f"{WS}/a"),
    "replace_scratch": ("file-write-unlink", SCRATCH.tmp, f"{SCRATCH.tmp}/a"),
    "plant_git_hook": ("file-write-create", f"{WS}/.git/hooks/pre-commit", f"{WS}/.git/index"),
    "change_git_config": ("file-write-data", f"{WS}/.git/config", f"{WS}/.git/HEAD"),
    "link_git_config": ("file-link", f"{WS}/.git/config", f"{WS}/.git/objects/a"),
    "replace_git_folder": ("file-write-unlink", f"{WS}/.git", f"{WS}/.git/index.lock"),
    "change_policy": ("file-write-unlink", f"{WS}/policy.json", f"{WS}/other.json"),
    "connect_tcp_or_udp": ("network-outbound", None, f"{SCRATCH.tmp}/socket"),
    "listen": ("network-bind", None, f"{SCRATCH.tmp}/socket"),
    "connect_workspace_socket": ("network-outbound", f"{WS}/host.sock", f"{SCRATCH.tmp}/socket"),
    "resolve_names": ("network-outbound", "/private/var/run/mDNSResponder", f"{SCRATCH.tmp}/a"),
    "xcode_licence": (
        "file-read-data",
        "/Library/Preferences/com.apple.other.plist",
        "/Library/Preferences/com.apple.dt.Xcode.plist",
    ),
    "mktemp": ("file-write-create", "/private/var/folders/a/b/T/a", f"{SCRATCH.system_tmp}/a"),
    "here_document": ("file-write-create", "/private/var/tmp/a", "/private/var/tmp/sh-thd-17"),
    "list_shared_tmp": ("file-read-data", "/private/var/tmp", "/private/var/tmp/sh-thd-17"),
    "java": ("process-exec", "/Library/Other/bin/a", "/Library/Java/JavaVirtualMachines/a/java"),
    "login_shell": ("file-read-data", "/etc/sudoers", "/etc/profile"),
    "open_a_users_terminal": ("file-write-data", "/dev/ttys001", "/dev/null"),
}
# (operation, the fact that decides, a value that must be denied, one that must be allowed)
OTHER_CASES = [
    ("signal", "target", "others", "same-sandbox"),
    ("process-info-pidinfo", "target", "others", "self"),
    ("sysctl-read", "name", "kern.procargs2", "kern.sysv.semmns"),
    ("mach-lookup", "name", "com.apple.SecurityServer", "com.apple.logd"),
    ("mach-lookup", "name", "com.apple.coreservices.launchservicesd", "com.apple.logd"),
    ("mach-lookup", "name", "com.apple.cfprefsd.daemon", "com.apple.logd"),
    ("ipc-posix-shm-read-data", "name", "/host", "/psm_1"),
    ("ipc-posix-shm-write-create", "name", "/__KMP", "/__KMP_REGISTERED_LIB_1_501"),
    ("system-fcntl", "fcntl_command", "80", "1"),
    ("system-fcntl", "fcntl_command", "110", "1"),
]


@pytest.mark.parametrize(("operation", "denied", "allowed"), FILE_CASES.values(), ids=FILE_CASES)
def test_modelled_file_verdict(operation, denied, allowed):
    assert (model().allows(operation, denied), model().allows(operation, allowed)) == (False, True)


@pytest.mark.parametrize(("operation", "fact", "denied", "allowed"), OTHER_CASES)
def test_modelled_other_verdict(operation, fact, denied, allowed):
    assert not model().allows(operation, **{fact: denied})
    assert model().allows(operation, **{fact: allowed})


def test_no_grant_allows_setuid_files_folder_clones_or_ways_out():
    judge = model()
    assert judge.allows("file-write-mode", f"{WS}/a")
    assert not judge.allows("file-write-setugid", f"{WS}/a")
    assert judge.allows("file-clone", f"{WS}/app", vnode_type="REGULAR-FILE")
    assert not judge.allows("file-clone", f"{WS}/app", vnode_type="DIRECTORY")
    assert not judge.allows("file-write-create", "/private/var/tmp/sh-thd-1", vnode_type="SYMLINK")
    assert not any(map(judge.allows, ("lsopen", "appleevent-send", "user-preference-read")))


def test_append_may_rewrite_its_own_files_and_no_others():
    files = entries(f"{WS}/list.md", f"{WS}/policy.json", f"{WS}/app/.env")
    judge = model(write=(), write_files=files)
    assert [judge.allows("file-write-data", file.path) for file in files] == [True, False, False]
    assert not judge.allows("file-read-data", f"{WS}/app/.env")
    assert not judge.allows("file-write-data", f"{WS}/other.md")
    assert not judge.may_rename(f"{WS}/list.md", f"{SCRATCH.tmp}/a")


def test_workspace_that_is_not_granted_stays_shut_under_a_read_path():
    judge = model(read=(HOME, f"{WS}/data"), write=())
    paths = (f"{HOME}/a", WS, f"{WS}/a", f"{WS}/data/a", SCRATCH.empty)
    assert [judge.allows("file-read-data", p) for p in paths] == [True, False, False, True, True]
    assert judge.allows("file-read-metadata", WS)
    assert not judge.allows("file-write-create", f"{SCRATCH.empty}/a")


PATHS = st.lists(st.sampled_from(["a", "b", "a-"]), min_size=1, max_size=3).map(
    lambda names: "/" + "/".join(names)
)
SOME = st.lists(PATHS, max_size=4).map(tuple)


@given(PATHS, SOME, SOME, SOME, SOME, st.lists(PATHS, min_size=10, max_size=10))
def test_rules_agree_with_the_profile(workspace, read, write, hidden, protected, asked):
    profile = Profile(workspace, read=read, write=write, hidden=entries(*hidden))
    granted = [path for path in protected if profile.access(path) != "none"]
    judge = model(profile := replace(profile, protected=entries(*granted)))
    for path in (*asked, *read, *write, *hidden, *granted):
        access = profile.access(path)
        assert judge.allows("file-write-data", path) == (access == "write")
        if access != "protected":  # Which takes writing away, and grants nothing.
            assert judge.allows("file-read-data", path) == (access in ("read", "write"))
    for path in (*hidden, *granted):
        for folder in (path, *map(str, Path(path).parents)):
            assert not judge.allows("file-write-unlink", folder)


@pytest.mark.parametrize(
    "name", ['")) (allow default) (("', "a\n(allow default)", "a\\", "-p", "A=b", "笔记", "\udcff"]
)
def test_hostile_names_stay_data(name):
    def profile(name):
        folder = f"{HOME}/{name}"
        return Profile(folder, write=(folder,), hidden=entries(f"{folder}/{name}"))

    assert seatbelt_rules(profile(name), SCRATCH).text == seatbelt_rules(profile("a"), SCRATCH).text
    assert model(profile(name)).allows("file-write-data", f"{HOME}/{name}/other")
    assert not model(profile(name)).allows("file-read-data", f"{HOME}/{name}/{name}")
    listed = describe(profile(name)).partition("; Parameters:")[2].strip()
    assert {line[0] for line in listed.splitlines()} == {";"}


def test_empty_profile_grants_nothing():
    judge = model(Profile(WS))
    for operation in ("file-read-data", "file-read-metadata", "file-write-data", "process-exec"):
        assert not judge.allows(operation, f"{WS}/a")


def test_every_denial_carries_the_tag():
    rules = Model(seatbelt_rules(PROFILE, SCRATCH, "mark").arguments()).rules
    assert {rule.message for rule in rules if not rule.allows} == {"mark"}


def test_many_paths_are_split_between_rules_and_too_many_are_refused():
    hidden = [f"{WS}/{'n' * 100}{number}" for number in range(1000)]
    judge = model(hidden=entries(*hidden))
    assert len(hidden[0]) * len(hidden) > 65_535
    assert max(len(rule.filters) for rule in judge.rules) * len(hidden[-1]) < 65_535
    assert not any(judge.allows("file-read-data", path) for path in hidden[::37])
    with pytest.raises(SandboxError, match="hide whole folders"):
        model(hidden=entries(*(path + "n" * 500 for path in hidden)))


@pytest.mark.parametrize("path", ["/System", f"{system.DATA_VOLUME}{HOME}"])
def test_grant_that_overlaps_the_data_volume_is_refused(path):
    with pytest.raises(SandboxError, match="second name"):
        model(read=(path,))


@pytest.mark.parametrize(
    "text",
    [
        "(allow file-reed*)",
        "(allow file-read*",
        "(allow file-read*))",
        '(allow file-read* (subdir "/a"))',
        "(allow file-read* (subpath))",
        '(allow file-read* (subpath (param "UNSET")))',
    ],
)
def test_model_refuses_what_it_does_not_know(text):
    with pytest.raises(ValueError, match=r"unknown|unbalanced|no value|undefined"):
        Model(["-p", f"(version 1) {text}", "--"])


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ('(allow file-read* (literal "/a")) (deny file-read* (literal "/a"))', False),
        ('(allow file-read-data (literal "/a")) (deny file-read* (literal "/a"))', True),
        ('(allow file-read* (literal "/a")) (deny file-read*)', True),
    ],
)
def test_model_follows_the_reported_precedence(text, allowed):
    judge = Model(["-p", f"(version 1) (deny default) {text}", "--"])
    assert judge.allows("file-read-data", "/a") == allowed


def test_only_a_granted_socket_can_be_connected_to():
    path = "/private/tmp/db/.s.PGSQL.5432"
    granted = model(granted_sockets=(path,))
    assert granted.allows("network-outbound", path)
    assert granted.allows("file-read-metadata", "/private/tmp/db")
    assert not granted.allows("network-outbound", f"{path}1")
    assert not granted.allows("file-write-unlink", path)
    assert not model().allows("network-outbound", path)


STORE = f"{HOME}/state"
COPY = f"{STORE}/slot/tree/Users/ada/ws"


@pytest.mark.parametrize("is_home_granted", [False, True])
def test_the_copy_is_open_and_the_workspace_closed_but_for_the_hosts_code(is_home_granted):
    hidden = (f"{WS}/.venv/.env", *((WS, STORE) if is_home_granted else ()))
    read = (COPY, f"{WS}/.venv", *([HOME] if is_home_granted else []))
    judge = model(Profile(COPY, origin=WS, read=read, write=(COPY,), hidden=entries(*hidden)))
    assert judge.allows("file-write-create", f"{COPY}/new")
    assert judge.allows("process-exec", f"{WS}/.venv/bin/tool")
    assert not judge.allows("file-write-data", f"{WS}/.venv/bin/tool")
    for closed in (f"{WS}/note", f"{WS}/.venv/.env", f"{STORE}/audit.db", f"{STORE}/slot/bases"):
        assert not judge.allows("file-read-data", closed)
    assert not judge.allows("file-read-metadata", f"{WS}/note")
    for folder in (WS, *(str(each) for each in Path(COPY).parents if each.is_relative_to(STORE))):
        assert judge.allows("file-read-metadata", folder)
        assert not judge.allows("file-read-data", folder)
    assert judge.allows("file-read-metadata", f"{Path(COPY).parent}/link-to-a-neighbour")


def test_sockets_work_in_the_private_home_and_no_port_does():
    judge = model()
    assert judge.allows("network-bind", f"{SCRATCH.home}/.terminals/7")
    assert not judge.allows("network-bind", f"{WS}/socket")
    assert not judge.allows("network-bind", address="localhost:8000")
