"""Promises that hold across stages: withdrawn rights, interruptions, secrets and the envelope."""

import dataclasses
import re
import signal
import subprocess
import sys

import pytest

from fumehood import Result
from fumehood.workspace.paths.tree import Tree
from support import SECRET, cli, codes, listing, logged_calls, output, sh, write

TOOLS = ["run_terminal", "read_file", "write_file", "append_checklist"]


def session(mode):
    return {"session": {"mode": mode, "tools": TOOLS}}


@pytest.mark.parametrize(
    ("withdrawal", "code"),
    [("nothing", None), ("revoke", "grant_revoked"), ("mode", "mode_changed")],
)
def test_right_withdrawn_during_review_stops_the_change(supervisor, workspace, withdrawal, code):
    note = write(workspace / "a", "old")

    def approver(_):
        {"revoke": grant.revoke, "mode": lambda: hood.set_mode("read-only")}.get(withdrawal, int)()
        return True

    hood = supervisor(session("review"), approver=approver)
    grant = hood.grant("run_terminal", uses=1)
    result = hood.call("run_terminal", {"cmd": "printf new > a"})
    assert (codes(result), note.read_text()) == (([code], "old") if code else ([], "new"))
    assert bool(result.effects) == (code is None)


@pytest.mark.parametrize("link", ["ln -sf other.md todo.md", "ln -f other.md todo.md"])
def test_grant_for_a_path_does_not_follow_a_link(supervisor, workspace, link):
    other, _ = write(workspace / "other.md"), write(workspace / "todo.md")
    hood, arguments = supervisor(session("auto")), {"filename": "todo.md", "item": "x"}
    hood.grant("append_checklist", equals={"filename": "todo.md"})
    output(hood.call("append_checklist", arguments))
    sh(hood, link)
    assert (codes(hood.call("append_checklist", arguments)), other.read_text()) == (
        ["outside_grant"],
        "",
    )
    output(supervisor(session("auto")).call("append_checklist", arguments))
    # A published file leaves its hard links.
    assert (workspace / ("other.md" if "-s" in link else "todo.md")).read_text()


@pytest.mark.parametrize("tool", ["write_file", "run_terminal"])
def test_marker_is_never_written_over_a_secret(supervisor, workspace, tool):
    files = [write(workspace / "app.ini", f"key={SECRET}\n"), write(workspace / "notes", "plain")]
    hood = supervisor(session("auto"), approver=lambda _: True, secrets=[SECRET])
    text = hood.call("read_file", {"path": "app.ini"}).value + "more=1\n"
    for name, expected in (("app.ini", ["redaction_marker"]), ("notes", [])):
        line = {"cmd": f"cat >{name} <<'E'\n{text}E"}
        result = hood.call(
            tool, line if tool == "run_terminal" else {"path": name, "content": text}
        )
        assert codes(result) == expected
    assert [file.read_text() for file in files] == [f"key={SECRET}\n", text]


def test_killed_write_leaves_the_old_file_and_no_other(supervisor, workspace, monkeypatch):
    """The file-size signal, which Python ignores, is made to end the built-in half way."""
    from fumehood.profiles import interpreter

    fatal = "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    monkeypatch.setattr(interpreter, "_BOOTSTRAP", fatal + interpreter._BOOTSTRAP)
    file = write(workspace / "a", "old")
    for keep_undo in (False, True):
        policy = {**session("auto"), "sandbox": {"file_size": 100}}
        hood = supervisor(policy, approver=lambda _: True, keep_undo=keep_undo)
        assert hood.call("write_file", {"path": "a", "content": "n" * 500}).status == "killed"
        assert (listing(workspace), file.read_text()) == (["a"], "old")


@pytest.mark.parametrize("during", ["apply", "undo"])
def test_signal_leaves_all_the_changes_or_none_and_a_true_record(workspace, log, during):
    files = [write(workspace / name, "old") for name in "abcd"]
    code = f"""
import os, signal, time
from fumehood import Supervisor
from fumehood.workspace.paths.tree import Tree
hood, put = Supervisor('{workspace}', audit='{log}', keep_undo=True), Tree.put
change = lambda: hood.exec(['sh', '-c', 'for f in *; do printf new > $f; done'])
def interrupting(tree, *arguments, **options):
    stamp = put(tree, *arguments, **options)
    if tree.root == '{workspace}':
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.1)
    return stamp
if '{during}' == 'undo':
    change()
Tree.put = interrupting
hood.undo() if '{during}' == 'undo' else change()
"""
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True)
    assert done.returncode == -signal.SIGINT
    assert {file.read_text() for file in files} == {"new" if during == "apply" else "old"}
    assert [effect["path"] for effect in logged_calls(log)[-1]["effects"]] == list("abcd")


@pytest.mark.parametrize("fails_at", ["a", "b"])
def test_failed_undo_is_logged_as_failed(supervisor, workspace, log, monkeypatch, fails_at):
    for name in "ab":
        write(workspace / name, "old")
    hood, put = supervisor(keep_undo=True), Tree.put
    sh(hood, "rm a b")

    def without_room(tree, path, *rest, **options):
        if (tree.root, path) == (str(workspace), fails_at):
            raise OSError(28, "No space left on device")
        return put(tree, path, *rest, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Tree, "put", without_room)
        result = hood.undo()
    last = logged_calls(log)[-1]
    assert (result.status, last["tool"], last["status"]) == ("failed", "undo", "failed")
    assert ("No space left" in last["error"], listing(workspace)) == (True, [])
    assert (hood.undo().status, listing(workspace)) == ("executed", ["a", "b"])
    assert logged_calls(log)[-1]["status"] == "applied"


def test_no_field_of_a_result_or_a_record_holds_a_secret(supervisor, tmp_path, log):
    folder = write(tmp_path / SECRET / "keep").parent
    options = {"secrets": [SECRET], "session": SECRET, "user": SECRET, "keep_undo": True}
    hood = supervisor(session("auto"), folder=folder, **options)
    call = {"tool": "run_terminal", "arguments": {"cmd": f"touch {SECRET} ../x"}, "id": SECRET}
    results = [*hood.submit(call), hood.undo(), hood.undo(), hood.check(SECRET)]
    hood.grant("read_file", equals={"path": SECRET})
    assert results[0].reply("openai")["tool_call_id"] == SECRET  # The provider needs it back.
    (folder / "keep").unlink(), folder.rmdir()
    results.append(sh(hood, "true"))
    shown = [result.to_json() for result in results]
    shown.append(cli("audit", "export", "--format", "json", "--audit", log).stdout)
    assert [text for text in shown if SECRET in text] == []


def test_new_field_is_redacted_and_enveloped_without_being_named(supervisor):
    hood = supervisor(secrets=[SECRET])
    Grown = dataclasses.make_dataclass(
        "Grown", [("new", str)], bases=(Result,), frozen=True, kw_only=True
    )
    result = hood._recorder.redacted(Grown(**vars(hood.check("calc")), new=f"words {SECRET}"))
    assert result.new == "words [REDACTED]"
    assert result.reply()["new"].startswith("<untrusted_data ")


@pytest.mark.parametrize("format", ["plain", "openai"])
def test_names_that_a_tool_chose_stay_inside_the_envelope(supervisor, workspace, format):
    write(workspace / "name", "TOOLS-WORDS")
    line = 'mkdir "$(cat name)" && touch "$(cat name)/conftest.py"'
    reply = str(supervisor(session("review")).call("run_terminal", {"cmd": line}).reply(format))
    assert "TOOLS-WORDS" in reply
    assert "TOOLS-WORDS" not in re.sub(r"<untrusted_data .*?</untrusted_data>", "", reply)


@pytest.mark.parametrize(("stem", "count"), [("file", 25), ("word", 1100)])
def test_padding_gets_no_marker_past_the_check(supervisor, workspace, stem, count):
    file = write(workspace / "app.ini", f"key={SECRET}\n")
    for number in range(25):
        write(workspace / f"file{number}")
    hood = supervisor(session("auto"), approver=lambda _: True, secrets=[SECRET])
    padding = " ".join(f"{stem}{number}" for number in range(count))
    result = hood.call("run_terminal", {"cmd": f": {padding}; echo '[REDACTED]' > app.ini"})
    assert (codes(result), file.read_text()) == (["redaction_marker"], f"key={SECRET}\n")
    output(hood.call("run_terminal", {"cmd": f": {padding}; echo plain > app.ini"}))
