"""The private ~/.cache, which lasts between calls."""

import pytest

from fumehood import ConfigurationError
from support import agent, cli, output, sh

FILL, SHOW = "echo warm > ~/.cache/entry", "ls ~/.cache 2>/dev/null || true"


@pytest.fixture
def warm(supervisor):
    hood = supervisor("agent")
    output(sh(hood, FILL))
    return hood


def test_cache_is_shared_by_one_workspace_under_one_policy(warm, supervisor, tmp_path):
    assert output(sh(supervisor("agent"), "cat ~/.cache/entry")) == "warm\n"
    (tmp_path / "other").mkdir()
    other_policy = {"extends": "agent", "sandbox": {"timeout": 99}}
    for hood in (supervisor("agent", folder=tmp_path / "other"), supervisor(other_policy)):
        assert output(sh(hood, SHOW)) == ""


def test_without_it_nothing_lasts(hood):
    output(sh(hood, f"mkdir -p ~/.cache; {FILL}"))
    assert output(sh(hood, SHOW)) == ""


@pytest.mark.parametrize(("access", "left"), [("write", "entry\n"), ("read", "")])
def test_only_a_tool_that_may_write_can_fill_it(supervisor, access, left):
    entry = {"name": "run_terminal", "permissions": {"filesystem": access}}
    hood = supervisor({"extends": "agent", "tools": [entry]})
    output(hood.call("run_terminal", {"cmd": f"mkdir -p ~/.cache; {FILL}"}))
    assert output(sh(hood, SHOW)) == left


def test_cache_inside_the_workspace_is_refused(supervisor, workspace, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(workspace / "state"))
    with pytest.raises(ConfigurationError, match=r"the cache .* lies where tools can write"):
        supervisor("agent")


def test_rest_of_the_home_does_not_last(warm):
    output(sh(warm, "echo x > ~/.bashrc"))
    assert sh(warm, "cat ~/.bashrc").status == "failed"


def test_dry_run_leaves_nothing_in_it(warm, supervisor):
    output(
        sh(
            supervisor(agent({"persistent": False}), dry_run=True),
            "mkdir -p ~/.cache; touch ~/.cache/new",
        )
    )
    assert output(sh(warm, SHOW)) == "entry\n"


def test_full_cache_is_emptied_with_a_warning(supervisor):
    hood = supervisor(sandbox={"cache": True, "cache_size": "100KB"})
    assert sh(hood, FILL).warnings == []
    result = sh(hood, "head -c 200000 /dev/zero > ~/.cache/large")
    assert [warning.code for warning in result.warnings] == ["cache_emptied"]
    assert output(sh(hood, SHOW)) == ""


def test_clearing_follows_no_link(warm, workspace):
    output(sh(warm, f"touch kept; ln -s {workspace} ~/.cache/link"))
    assert cli("cache", "clear", "--workspace", workspace).stdout == "The cache is emptied.\n"
    assert (workspace / "kept").exists()
    assert cli("cache", "clear", "--workspace", workspace).stdout == "There is no cache.\n"
    assert output(sh(warm, SHOW)) == ""
