"""Approval for frameworks that pause a run, and resume it later."""

import pytest

from support import codes, logged_calls, write

POLICY = {"session": {"mode": "confirm", "tools": ["write_file"], "overwrite": "allow"}}
CALL = "write_file", {"path": "a", "content": "new"}


@pytest.fixture
def paused(supervisor):
    """A second supervisor, after the first has paused the call and closed."""
    with supervisor(POLICY) as hood:
        result = hood.check(*CALL)
        assert (result.status, result.request.arguments) == ("needs_approval", CALL[1])
        assert "request" not in result.to_dict()
        hood.pause("key", result.request)
    return supervisor(POLICY)


def test_an_approver_for_one_call(supervisor):
    hood = supervisor(POLICY, approver=lambda _: False)
    message = {"tool": CALL[0], "arguments": CALL[1]}
    assert hood.call(*CALL, approver=lambda _: True).status == "executed"
    assert hood.submit(message, approver=lambda _: True)[0].status == "executed"
    assert codes(hood.call(*CALL)) == ["approval_denied"]


def test_a_yes_covers_what_was_shown_once(paused, log):
    approver = paused.resume("key")
    other = paused.call("write_file", {"path": "a", "content": "other"}, approver=approver)
    statuses = [
        each.status for each in (other, *(paused.call(*CALL, approver=approver) for _ in "ab"))
    ]
    assert statuses == ["rejected", "executed", "rejected"]
    assert (paused.resume("key"), paused.resume("unknown")) == (None, None)
    assert [each["tool"] for each in logged_calls(log)][:2] == ["pause", "resume"]


def test_a_link_made_during_the_pause_voids_it(paused, workspace):
    write(workspace / "b", "old")
    (workspace / "a").symlink_to("b")
    assert codes(paused.call(*CALL, approver=paused.resume("key"))) == ["approval_denied"]
    assert (workspace / "b").read_text() == "old"
