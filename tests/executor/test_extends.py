"""A policy that extends another."""

import pytest

from fumehood import ConfigurationError, Policy
from support import codes, write

COUNT = '[[tools]]\nname = "count"\ncommand = ["wc", "-l"]\nrisk_level = "low"\n'


def test_only_written_keys_change_a_preset():
    expected = Policy.load("agent").to_dict()
    expected["session"]["mode"] = "review"
    policy = Policy.from_dict({"extends": "agent", "session": {"mode": "review"}})
    assert policy.to_dict() == expected
    assert Policy.from_dict(expected).to_dict() == expected


def test_what_a_parent_forbids_stays_forbidden(supervisor, workspace, tmp_path):
    rules = '[session]\ndeny_commands = ["{0}"]\n[sandbox]\nhide = ["{0}"]\nset_env.{0} = "1"\n'
    write(tmp_path / "parent.toml", 'extends = "agent"\n' + rules.format("rm"))
    hood = supervisor(write(tmp_path / "c.toml", 'extends = "parent.toml"\n' + rules.format("mv")))
    for name in ("rm", "mv"):
        write(workspace / name)
        assert codes(hood.check("read_file", {"path": name})) == ["hidden_path"]
        assert codes(hood.check("run_terminal", {"cmd": name})) == ["denied_command"]
    assert hood.call("run_terminal", {"cmd": "echo $rm$mv"}).stdout == "11\n"


def test_lists_that_allow_are_replaced_and_paths_start_at_their_own_file(tmp_path):
    write(tmp_path / "team/a.toml", '[session]\nprograms = ["rm"]\n[sandbox]\nread = ["data"]\n')
    child = write(tmp_path / "b.toml", 'extends = "team/a.toml"\n[session]\nprograms = ["ls"]\n')
    document = Policy.load(child).to_dict()
    assert list(document["session"]["programs"]) == ["ls"]
    assert list(document["sandbox"]["read"]) == [str(tmp_path / "team/data")]


def test_tools_merge_by_name_and_new_ones_are_enabled(supervisor, tmp_path):
    parent = write(tmp_path / "a.toml", f'extends = "agent"\n{COUNT}')
    child = 'extends = "a.toml"\n[[tools]]\nname = "count"\nrisk_level = "high"\n'
    assert supervisor(parent).check("count").status == "allowed"
    assert supervisor(write(tmp_path / "b.toml", child)).check("count").status == "needs_approval"


def test_parent_in_the_workspace_is_protected(supervisor, workspace, tmp_path):
    parent = write(workspace / "parent.toml", 'extends = "agent"\n')
    hood = supervisor(write(tmp_path / "child.toml", 'extends = "ws/parent.toml"\n'))
    hood.call("run_terminal", {"cmd": "echo x > parent.toml; echo x > control"})
    assert parent.read_text() == 'extends = "agent"\n'
    assert (workspace / "control").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "a.toml"', r"a cycle: .*a\.toml extends .*b\.toml extends .*a\.toml"),
        ('extends = "b.toml"', "a cycle"),
        ('extends = "agnet"', "is not a preset or a file.*agent"),
        ('extends = ["agent"]', r"b\.toml: extends: must be"),
        ("[session]\nmod = 1", r"b\.toml: session\.mod: unknown key"),
    ],
)
def test_mistake_in_a_parent_is_named(tmp_path, text, message):
    write(tmp_path / "b.toml", text)
    with pytest.raises(ConfigurationError, match=message):
        Policy.load(write(tmp_path / "a.toml", 'extends = "b.toml"'))
