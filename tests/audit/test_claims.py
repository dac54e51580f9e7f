import os

import pytest

from fumehood.audit import claims
from fumehood.audit.claims import Present, judge
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.recording.claims import answer_claims, look_at, read_claims
from support import write

MADE = {"effects": [{"path": "a.md", "change": "created", "sha256": "h"}]}
REFUSED = {"status": "rejected"}


@pytest.mark.parametrize(
    ("history", "now", "verdict"),
    [
        ([MADE, REFUSED], Present("file", "h"), "confirmed"),
        ([MADE], Present("file", "other"), "changed_since"),
        ([MADE], Present("absent"), "changed_since"),
        ([MADE], Present("unreadable"), "unverified"),
        ([MADE, {**REFUSED, "workspace": "/other"}], None, "rejected"),
        ([{**MADE, "dry_run": True}], None, "failed"),
        ([REFUSED, {}], None, "rejected"),
        ([{"status": "killed"}], None, "failed"),
        ([{"status": "interrupted"}], None, "unverified"),
        ([{"effects": None}], None, "unverified"),
        ([{}], None, "never_proposed"),
    ],
)
def test_file_verdicts(history, now, verdict):
    usual = {"tool": "t", "call_id": "c", "status": "executed", "workspace": "/ws", "effects": []}
    usual["arguments"] = {"cmd": "cat x >./a.md"}
    calls = [{**usual, "records": [seq], **call} for seq, call in enumerate(history, 1)]
    (answer,) = judge([{"file": "a.md", "change": "created"}], calls, lambda *_: now)
    assert answer.verdict == verdict


def test_claims_about_real_calls(hood, workspace, log):
    hood.call("create_note", {"filename": "a.md", "content": "hi"})
    hood.call("calc", {"expression": 1})
    claims = [{"file": "a.md"}, {"tool": "create_note", "arguments": {"filename": "a.md"}}]
    claims += [{"tool": "calc", "arguments": {"expression": each}} for each in (1, True)]

    def verdicts(**filters):
        return [answer.verdict for answer in answer_claims(claims, str(log), **filters)]

    assert verdicts(workspace=workspace) == ["confirmed", "confirmed", "rejected", "never_proposed"]
    assert verdicts(session="other") == verdicts(workspace=log.parent) == ["never_proposed"] * 4
    write(workspace / "a.md", "edited")
    assert verdicts()[0] == "changed_since"


def test_what_a_child_left_is_not_read(workspace, tmp_path):
    outside = write(tmp_path.resolve() / "out/file", "x")
    (workspace / "link").symlink_to(outside)
    (workspace / "folder").symlink_to(outside.parent)
    os.mkfifo(workspace / "fifo")
    os.truncate(write(workspace / "sparse"), 1 << 33)
    for path in ("link", "folder/file", "fifo", "sparse"):
        assert look_at(str(workspace), path) == Present("other")
    assert look_at(str(workspace), str(outside)).kind == "file"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("shape", ["\r\n%s\r\n\r\n%s\r\n", "[\n%s,\n%s]"])
def test_claims_as_people_save_them(tmp_path, encoding, shape):
    (tmp_path / "c").write_bytes((shape % ('{"file": "今"}', '{"tool": "t"}')).encode(encoding))
    assert read_claims(str(tmp_path / "c")) == [{"file": "今"}, {"tool": "t"}]


@pytest.mark.parametrize("text", ["", "[]", "{", "5", '{"file": 5}', '{"file": "a", "chnge": 1}'])
def test_unusable_claims_are_refused(tmp_path, text):
    with pytest.raises(ConfigurationError):
        read_claims(str(write(tmp_path / "c", text)))


def test_a_call_meets_only_the_claims_that_bear_on_it(monkeypatch):
    weighed = []
    for name in ("_on_tool", "_on_effect"):
        weigh = getattr(claims, name)
        monkeypatch.setattr(claims, name, lambda *a, weigh=weigh: weighed.append(1) or weigh(*a))
    calls = [
        {
            "tool": "t",
            "status": "executed",
            "call_id": str(n),
            "records": [n],
            "workspace": "/w",
            "arguments": {"same": 1, "n": n},
            "effects": [{"path": f"{n}/a", "change": "deleted"}],
        }
        for n in range(200)
    ]
    asked = [{"file": f"{n}/a", "change": "deleted"} for n in range(200)]
    asked += [{"tool": "t", "arguments": {"same": 1, "n": n}} for n in range(200)]
    answers = judge(asked, calls, lambda *_: Present("absent"))
    assert [each.record for each in answers] == [*range(200)] * 2
    assert len(weighed) == 400


def test_claims_past_the_limit_are_refused(tmp_path):
    (tmp_path / "claims").write_bytes(b'{"file": "a"}\n' * 700_000)
    with pytest.raises(ConfigurationError, match="at most 8 MiB"):
        read_claims(str(tmp_path / "claims"))
