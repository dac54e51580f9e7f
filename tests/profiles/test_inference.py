"""Denials from messages alone: no connection is attempted here."""

import pytest

from fumehood.profiles.denials import find_denials
from fumehood.profiles.job import Enforcement, Outcome, Output, Usage
from fumehood.profiles.profile import Profile


def targets(workspace, stderr="", stdout="", exit_code=1):
    streams = [Output(tail=text.encode()) for text in (stdout, stderr)]
    outcome = Outcome(Enforcement("test", "kernel"), exit_code, False, Usage(0, 0, 0), *streams)
    profile = Profile(str(workspace), write=(str(workspace),))
    return [(each.target, each.remedy) for each in find_denials(profile, (), ["x"], outcome)]


@pytest.mark.parametrize(
    ("message", "target"),
    [
        ("curl: (6) Could not resolve host: files.invalid", "files.invalid"),
        ("Error: getaddrinfo EAI_AGAIN files.invalid", "files.invalid"),
        ("OSError: [Errno 101] Network is unreachable", "network"),
    ],
)
def test_network_failure_names_its_host(workspace, message, target):
    assert targets(workspace, message) == [(target, None)]


def test_text_that_a_successful_command_prints_is_not_a_denial(workspace):
    assert targets(workspace, stdout="Network is unreachable", exit_code=0) == []


def test_hostile_messages_do_not_raise(workspace):
    lines = [
        "'\0': Permission denied",
        "'" + "a/" * 9000 + "': No such file",
        "Connection refused 99999",
    ]
    assert targets(workspace, "\n".join(lines)) == []


@pytest.mark.parametrize(
    ("message", "denial"),
    [
        ("cat: {}/outside: Operation not permitted", ("read", "outside")),
        ("sh: {}/new: Operation not permitted", ("write", "new")),
        ("PermissionError: [Errno 1] Operation not permitted: '{}/shown'", ("write", "shown")),
        ("Error: connect EPERM 127.0.0.1:9", ("connect", "127.0.0.1")),
        (
            "    s.connect(a)\nPermissionError: [Errno 1] Operation not permitted",
            ("connect", "network"),
        ),
        ("gaierror: [Errno 8] nodename nor servname provided", ("connect", "network")),
    ],
)
def test_seatbelt_refuses_with_eperm(workspace, message, denial):
    """The messages are written after public reports. None comes from a Mac."""
    outside = workspace.parent
    (outside / "outside").touch()
    (outside / "shown").touch()
    streams = [Output(), Output(tail=message.format(outside).encode())]
    outcome = Outcome(Enforcement("seatbelt", "kernel"), 1, False, Usage(0, 0, 0), *streams)
    profile = Profile(str(workspace), read=(str(outside / "shown"),), write=(str(workspace),))
    found = find_denials(profile, (), ["x"], outcome)
    assert [(each.operation, each.target.rpartition("/")[2]) for each in found] == [denial]
