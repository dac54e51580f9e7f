"""Properties of the pure rules: what fits, when to publish, and what waits for the owner."""

import itertools
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.workspace.guards import git_files, git_settings
from fumehood.workspace.guards.guard import Guard
from fumehood.workspace.guards.holding import LARGEST_JUDGED, HoldRules
from fumehood.workspace.paths.nodes import Change, Node
from fumehood.workspace.paths.patterns import is_at_or_in
from fumehood.workspace.views.budget import excess, too_large
from fumehood.workspace.views.pacing import Pacing
from support import git, write

PATHS = st.lists(st.sampled_from("abc"), max_size=3).map(lambda names: "/".join([*names, "file"]))
FILE, LINK = Node("file", 0o644, "digest"), Node("link", content="elsewhere")
CONFIG = [("core.bare", "false"), ("remote.origin.url", "https://example.test/a.git")]
HARMLESS = [("user.name", 'A "B" \\ C'), ("pull.rebase", "true"), ("branch.a.remote", "origin")]
RUNS_A_PROGRAM = [
    ("core.hooksPath", "hooks"),
    ("core.fsmonitor", "./x"),
    ("alias.st", "!x"),
    ("include.path", "other"),
    ("filter.a.clean", "x"),
    ("remote.origin.uploadpack", "x"),
    ("remote.new.url", "ext::x"),
    ("submodule.a.update", "!x"),
]
REDIRECTS = [
    ("remote.origin.url", "https://example.test/b.git"),
    ("remote.origin.pushurl", "https://example.test/b.git"),
    ("branch.b.remote", "https://example.test/b.git"),
]


@given(st.dictionaries(PATHS, st.integers(0, 100)), st.integers(0, 300))
def test_the_rest_fits_in_the_budget(sizes, budget):
    chosen = too_large(sizes, budget)
    assert sum(size for path, size in sizes.items() if not is_at_or_in(path, chosen)) <= budget
    assert bool(chosen) == (sum(sizes.values()) > budget)


def test_the_choice_spares_the_code_beside_the_data():
    assert too_large({"app/main.py": 1, "app/data/a": 50, "app/data/b": 50}, 10) == {"app/data"}


@given(st.dictionaries(PATHS, st.integers(-50, 100)), st.integers(-10, 300))
def test_no_more_is_dropped_than_must_be(growth, room):
    chosen = excess(growth, room)
    rest = sum(size for path, size in growth.items() if path not in chosen)
    assert rest <= max(0, room)
    assert all(rest + growth[path] > max(0, room) for path in chosen)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 400)), max_size=6))
def test_a_change_is_published_in_bounded_time_and_nothing_else_is(periods):
    pacing, since = Pacing(), None
    ticks = [has_changed for has_changed, count in periods for _ in range(count)]
    for now, has_changed in zip(itertools.count(100, 0.125), ticks):
        since = since or (now if has_changed else None)
        if pacing.is_due(now, has_changed, is_waiting=since is not None):
            assert since is not None
            since = None
        assert since is None or now - since <= 30


def test_a_writer_that_never_rests_is_published_ever_less_often():
    pacing = Pacing()
    times = [t / 8 for t in range(800, 16000) if pacing.is_due(t / 8, True, is_waiting=True)]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert (gaps == sorted(gaps), gaps[0] < 3, gaps[-1]) == (True, True, 30)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_an_index_differs_by_what_is_staged_and_not_by_times(workspace, version):
    def index_after(*words):
        git(workspace, *words)
        return (workspace / ".git/index").read_bytes()

    git(workspace, "init", "--template=")
    files = [write(workspace / "folder" / ("n" * length), "text") for length in range(1, 10)]
    long_name = write(workspace / "folder" / ("a" * 200), "text")
    git(workspace, "add", "-A")
    git(workspace, "add", "--intent-to-add" if version == 3 else "--", write(workspace / "later"))
    first = index_after("update-index", f"--index-version={version}")
    for file in (*files, long_name):
        os.utime(file, (1, 1))
    refreshed = index_after("status")
    assert (refreshed != first, git_files.stages_the_same(first, refreshed)) == (True, True)
    with_mode = index_after("update-index", "--chmod=+x", files[-1])
    with_text = index_after("add", "--chmod=+x", write(files[-1], "other"))
    assert not git_files.stages_the_same(first, with_mode)
    assert not git_files.stages_the_same(with_mode, with_text)
    assert git_files.blob_id(b"other").hex() == git(workspace, "hash-object", files[-1]).strip()


@given(st.integers(0, 5), st.integers(1, 3), st.binary(max_size=60))
def test_a_damaged_index_equals_nothing(version, count, rest):
    index = b"DIRC" + version.to_bytes(4) + count.to_bytes(4) + rest
    assert not git_files.stages_the_same(index, index)


@given(
    st.sampled_from(["", "a/", "a.git/b/"]),
    st.sampled_from(["", "modules/lib/", "worktrees/w/"]),
    st.sampled_from(["HEAD", "index", "refs/heads/a", "packed-refs", "objects/ab/cd", "logs/HEAD"]),
)
def test_git_files_are_known_in_any_repository(above, part, name):
    path = f"{above}.git/{part}{name}"
    assert git_files.split(path) == (f"{above}.git", part + name)
    assert git_files.is_object(path) == name.startswith("objects")
    assert not git_files.is_state(above + name)
    if not name.startswith(("objects", "logs")):
        assert git_files.is_state(path)
    assert not holds(path, FILE, FILE)


@given(
    st.lists(st.sampled_from(HARMLESS), unique=True),
    st.sampled_from(RUNS_A_PROGRAM + REDIRECTS),
    st.booleans(),
    st.data(),
)
def test_one_risky_setting_makes_a_change_wait(harmless, risky, is_owners, data):
    def is_harmless(settings):
        texts = map(git_settings.written, (CONFIG, data.draw(st.permutations(settings))))
        return git_settings.is_harmless_change(*texts, is_owners=is_owners)

    assert is_harmless([*CONFIG, *harmless])
    assert is_harmless([*CONFIG, *harmless, risky]) == (risky in REDIRECTS and not is_owners)


def test_a_config_that_cannot_be_read_to_its_end_waits():
    assert not git_settings.is_harmless_change("", "[user\n[alias]\nst = !x\n", is_owners=False)


def holds(path, old, new, text=b"", *, is_own=False):
    rules = HoldRules(Guard(), ["tools/hooks"])
    return rules.holds(Change(path, old, new), is_own, lambda _: (b"", text))


@given(
    st.sampled_from([".mcp.json", "a/.vscode/tasks.json", ".git/hooks/pre-push", "tools/hooks/a"]),
    st.sampled_from([None, FILE, LINK, Node("folder")]),
    st.sampled_from([FILE, LINK]),
    st.sampled_from([str, str.upper]),
    st.booleans(),
)
def test_what_the_host_obeys_is_held_whatever_stood_there(path, old, new, spelling, is_own):
    assert holds(spelling(path), old, new, is_own=is_own)
    assert holds(spelling(path), new, None, is_own=is_own) == (not is_own)
    assert not holds("src/main.py", old, new, is_own=is_own)


@pytest.mark.parametrize(
    ("path", "new", "text", "is_held"),
    [
        ("tools", LINK, b"", True),
        ("tools", Node("folder"), b"", False),
        (".git/refs/heads", LINK, b"", True),
        (".git/commondir", FILE, b"..", True),
        (".git/config", FILE, b"[user]\nname = a\n", False),
        (".git/config", FILE, b"[core]\npager = a\n", True),
        pytest.param(".git/config", FILE, b"\n" * (LARGEST_JUDGED + 1), True, id="long"),
        (".git/rebase-merge/git-rebase-todo", FILE, b"pick abc a\n", False),
        (".git/rebase-merge/git-rebase-todo", FILE, b"pick abc a\nexec a\n", True),
    ],
)
def test_new_file(path, new, text, is_held):
    assert holds(path, None, new, text) == is_held
