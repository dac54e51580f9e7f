"""`run_terminal(interactive=true)` and `send_input`."""

import re
import sys
import threading

import pytest

from fumehood.audit.reading import read_records
from fumehood.executor.formats.known import FORMATS
from fumehood.executor.formats.proposal import proposal_for
from support import SECRET, agent, codes, eventually, is_running, line, listing, need, output, write

# Far longer than a test may take, so a call that waits for it has missed the prompt.
PATIENT = 25


def start(hood, cmd, timeout=PATIENT):
    result = line(hood, cmd, interactive=True, timeout=timeout)
    assert result.jobs, result
    return result.jobs[0].pid, result


def send(hood, pid, text, timeout=PATIENT):
    return hood.call("send_input", {"pid": pid, "text": text, "timeout": timeout})


def test_a_prompt_is_answered_and_the_change_can_be_undone(hood, workspace, log):
    script = 'read -p "Name? " n; sleep 0.3; echo "hello $n" | tee made > /dev/stderr; exit 3'
    pid, first = start(hood, script)
    assert (first.stdout, f"process {pid}, still running" in first.text) == ("Name? ", True)
    last = send(hood, pid, "Ada\n")
    assert (last.stdout, last.exit_code, last.jobs) == ("Ada\nhello Ada\n", 3, [])
    assert ([each.path for each in last.effects], listing(workspace)) == (["made"], ["made"])
    records = [each.kind for each in read_records(str(log)) if each.call_id == last.call_id]
    assert records == ["intent", "outcome"]
    hood.undo(last.call_id)
    assert listing(workspace) == []
    assert "No interactive job" in send(hood, pid, "").text


def test_it_starts_with_the_shells_state(hood, workspace):
    output(line(hood, "mkdir sub; cd sub; export N=6 HOME=$PWD; f() { echo $N ${PWD##*/}; }"))
    pid, first = start(hood, "f; cat")
    assert (first.stdout, send(hood, pid, "a\n").stdout) == ("6 sub\n", "a\na\n")
    assert listing(workspace) == ["sub"]


def test_ctrl_c_ctrl_d_and_kill(hood):
    pid, _ = start(hood, f"{sys.executable} -q")
    assert send(hood, pid, "import time; time.sleep(99)\n", 0.5).jobs
    assert "KeyboardInterrupt" in send(hood, pid, "\x03").stdout
    assert "42" in send(hood, pid, "6 * 7\n").stdout
    assert "ended with status 0" in send(hood, pid, "\x04").text
    pid, _ = start(hood, "cat")
    output(line(hood, f"kill {pid}"))
    assert send(hood, pid, "").exit_code == 143


def test_pdb(hood, workspace):
    write(workspace / "a.py", "import time\ntime.sleep(0.5)\nx = 6\nprint(x)\n")
    pid, first = start(hood, f"{sys.executable} -m pdb a.py")
    said = [first.stdout, *(send(hood, pid, f"{each}\n").stdout for each in ("b 4", "c", "p x*7"))]
    assert all(each.endswith("(Pdb) ") for each in said), said
    assert ("-> print(x)" in said[2], said[3]) == (True, "p x*7\n42\n(Pdb) ")


def test_gdb(hood, workspace):
    need("gdb", "cc")
    write(workspace / "a.c", "int main(void) {\n  int x = 6;\n  return x;\n}\n")
    pid, _ = start(hood, "cc -g a.c && gdb -q -nx a.out")
    said = [send(hood, pid, f"{each}\n").stdout for each in ("break 3", "run", "print x * 7")]
    assert all(each.endswith("(gdb) ") for each in said), said
    assert "$1 = 42" in said[2]
    assert "(y or n)" in send(hood, pid, "quit\n").stdout
    assert not send(hood, pid, "y\n").jobs


def test_what_a_job_prints_between_calls_is_kept(hood, workspace, marker):
    script = f"sh -c 'until [ -e go ]; do sleep 0.01; done; echo later; exit 4' {marker}"
    pid, first = start(hood, script, 0.1)
    write(workspace / "go")
    eventually(lambda: (workspace / "go").exists() and not is_running(marker))
    last = send(hood, pid, "")
    assert (first.stdout, last.stdout, last.exit_code) == ("", "later\n", 4)


def test_much_output_comes_in_bounded_parts_and_whole(supervisor):
    hood = supervisor(agent(sandbox={"max_output": "10KB"}))
    pid, result = start(hood, "seq 12000")
    parts = [result.stdout]
    while result.jobs:
        result = send(hood, pid, "")
        parts.append(result.stdout)
    assert "".join(parts).split() == [str(number + 1) for number in range(12000)]
    assert max(map(len, parts)) <= 10_000


def test_output_is_plain_and_redacted(supervisor, log):
    hood = supervisor("agent", secrets=[SECRET])
    split = rf"{SECRET[:9]}\033[1m{SECRET[9:]}"
    _, first = start(hood, rf"printf '\033]0;title\007\033[31mred\a\n{split}\n'; cat")
    assert first.stdout == "red\n[REDACTED]\n"


def test_a_line_that_the_terminal_would_cut_is_not_typed(hood):
    pid, _ = start(hood, "wc -c")
    assert "Nothing was typed" in send(hood, pid, "x" * 5000 + "\n").stderr
    assert send(hood, pid, ("x" * 999 + "\n") * 100 + "\x04").stdout.endswith("100000\n")


def test_a_cancelled_call_loses_neither_the_job_nor_its_output(hood, workspace):
    pid, _ = start(hood, "read; echo kept; touch seen; until [ -e go ]; do sleep 0.01; done; cat")
    cancel = threading.Event()
    proposal = proposal_for("send_input", {"pid": pid, "text": "\n", "timeout": PATIENT})
    thread = threading.Thread(target=hood._intake.handle, args=([proposal], cancel))
    thread.start()
    eventually((workspace / "seen").exists)
    cancel.set()
    thread.join()
    write(workspace / "go")
    assert send(hood, pid, "").stdout == "\nkept\n"


def test_the_limits_hold(supervisor, workspace):
    hood = supervisor(agent(sandbox={"timeout": 2, "file_size": "1KB"}))
    pid, _ = start(hood, "sh")
    send(hood, pid, "head -c 5000 /dev/zero > large\n")
    assert (workspace / "large").stat().st_size <= 1000
    waited = send(hood, pid, "sleep 60\n")
    assert (waited.usage.wall_seconds < 30, bool(waited.jobs)) == (True, True)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (agent({"persistent": False}), "no persistent sandbox"),
        (agent({"deny_commands": ["rm"]}), "cannot check"),
        (agent({"programs": ["sh"]}), "cannot check"),
        (agent({"deny": ["rm"]}), "cannot check"),
        (agent({"tools": ["run_terminal"]}), "need the built-ins"),
        (agent(tools=[{"name": "send_input", "permissions": {"filesystem": "read"}}]), "different"),
    ],
)
def test_it_is_refused_with_the_cause_and_not_offered(supervisor, policy, cause):
    hood = supervisor(policy)
    for result in (line(hood, "sh", interactive=True), send(hood, 1, "")):
        assert ("not_interactive" in codes(result), cause in result.text) == (True, True)
    assert not re.search("send_input|interactive", str(hood.tools()))
    assert line(hood, "true", interactive=False).status == "executed"


def test_every_format_offers_it(hood):
    for name in FORMATS:
        assert {"send_input", "interactive"} <= set(re.findall(r"\w+", str(hood.tools(name))))
    assert "send_input" not in str(hood.tools("anthropic", trained=True))


@pytest.mark.parametrize(
    "policy",
    [
        agent({"mode": "confirm", "allow_commands": ["tee"]}),
        agent(tools=[{"name": "run_terminal", "risk_level": "high"}]),
    ],
)
def test_each_input_is_approved_where_a_line_would_be(supervisor, workspace, policy):
    asked = []
    hood = supervisor(policy, approver=lambda r: asked.append(r) or "refused" not in r.text)
    pid, _ = start(hood, "tee typed")
    assert codes(send(hood, pid, "refused\n")) == ["approval_denied"]
    send(hood, pid, "allowed\n")
    assert output(line(hood, "cat typed")) == "allowed\n"
    assert (len(asked), asked[2].scope) == (4, None)


def test_a_narrower_mode_ends_the_job(hood, marker):
    pid, _ = start(hood, f"sh -s {marker}")
    assert is_running(marker)
    hood.set_mode("read-only")
    assert (codes(send(hood, pid, "")), is_running(marker)) == (["read_only_mode"], False)


@pytest.mark.parametrize("way", ["auto", "review", "dry run"])
def test_a_review_and_a_dry_run_cover_what_is_typed(supervisor, workspace, way, marker):
    files = [write(workspace / name, "old") for name in ("now", "later")]
    mode = "review" if way == "review" else "auto"
    hood = supervisor(agent({"mode": mode}), dry_run=way == "dry run", approver=lambda _: False)
    pid, _ = start(hood, "sh")
    send(hood, pid, f"echo new > now; sh -c 'sleep 1; echo new > later' {marker} &\n")
    eventually(lambda: not is_running(marker))
    hood.close()
    assert {each.read_text() for each in files} == {"new\n" if way == "auto" else "old"}


def test_the_terminals_grants_and_rate_cover_typing(supervisor, workspace):
    hood = supervisor(agent({"rate_limits": {"run_terminal": {"calls": 2, "seconds": 600}}}))
    hood.grant("run_terminal", equals={"cmd": "sh"})
    pid, _ = start(hood, "sh")
    assert codes(send(hood, pid, "touch a\n")) == ["outside_grant"]
    hood.grant("send_input", one_of={"text": ["touch b\n", "touch c\n"]})
    send(hood, pid, "touch b\n")
    assert (codes(send(hood, pid, "touch c\n")), listing(workspace)) == (["rate_limited"], ["b"])
