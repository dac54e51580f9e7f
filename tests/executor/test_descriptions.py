"""What a model is told about its tools."""

import pytest

from fumehood import tool
from support import agent


def terminal(hood):
    return next(each["description"] for each in hood.tools() if each["name"] == "run_terminal")


def test_terminal_says_what_the_policy_allows(supervisor):
    session = {"programs": ["git", "ls"], "deny_commands": ["git push"], "allow_commands": ["ls"]}
    hood = supervisor({"extends": "agent", "session": session})
    for fact in ("no network", "300 seconds", "the workspace, ~/.cache", "git, ls", "git push"):
        assert fact in terminal(hood)
    assert "approve" not in terminal(hood)
    hood.set_mode("confirm")
    assert "These run at once: ls." in terminal(hood)


def test_reading_terminal_says_so(supervisor):
    assert "cannot change the workspace" in terminal(supervisor("batch"))


def test_nothing_is_promised_without_a_sandbox(supervisor):
    assert "network" not in terminal(supervisor(agent({"persistent": False}), backend="directory"))


def test_hosts_own_description_is_kept(supervisor):
    policy = {"extends": "agent", "tools": [{"name": "run_terminal", "description": "A shell."}]}
    assert terminal(supervisor(policy)) == "A shell."


@pytest.mark.parametrize(
    "notes",
    [
        "Args:\n    cups: How many\n        to make.",
        "Parameters\n----------\ncups : int\n    How many to make.",
        ":param cups: How many to make.",
    ],
    ids=["google", "numpy", "rest"],
)
def test_docstring_describes_the_arguments(supervisor, notes):
    def brew(cups: int) -> int:
        return cups

    brew.__doc__ = f"Make tea.\n\n{notes}"
    definition = supervisor(tools=[tool()(brew)]).tools()[-1]
    assert definition["description"] == "Make tea."
    assert definition["parameters"]["properties"]["cups"]["description"] == "How many to make."
