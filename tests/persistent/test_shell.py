"""What one terminal line hands to the next, and what it must not."""

import sys

import pytest

from fumehood import Decision
from support import (
    agent,
    cell,
    codes,
    git,
    line,
    logged_calls,
    output,
    seen_workspace,
    sh,
    warned,
    write,
)


def test_the_folder_variables_and_tmp_last(hood):
    output(line(hood, "mkdir sub && cd sub && export A=1 && B=2 && echo kept > $TMPDIR/a"))
    result = line(hood, 'pwd; echo "$A,$B"; cat $TMPDIR/a')
    assert output(result) == f"{seen_workspace(hood)}/sub\n1,\nkept\n"
    assert result.persistent
    assert output(line(hood, "unset A PAGER; cd - >/dev/null")) == ""
    assert (
        output(line(hood, "pwd; echo ${A-none} ${PAGER-none}"))
        == f"{seen_workspace(hood)}\nnone none\n"
    )


def test_nothing_lasts_without_the_setting(supervisor):
    hood = supervisor(agent({"persistent": False}))
    output(line(hood, "cd $TMPDIR; export A=1; touch a"))
    result = line(hood, "pwd; echo $A; ls $TMPDIR/a 2>/dev/null; true")
    assert (output(result), result.persistent) == (f"{seen_workspace(hood)}\n\n", False)


@pytest.mark.parametrize(
    "value",
    [r"$'a\nb\e\t\\ \x27\"$`é'", r"""'a"b\c$d`e`'""", "''", r"$'\xff'", "$'\\ndeclare -x B=\"1\"'"],
)
def test_a_value_comes_back_exactly(hood, value):
    show = 'printf %s "$A" | od -c; echo ${A+set} ${B-unset}'
    assert output(line(hood, f"export A={value}; {show}")) == output(line(hood, show))


@pytest.mark.parametrize(
    "ending", ["false", "exit 3", "set -e; false", "trap 'echo bye' EXIT", "exec 3>&1", "set -x"]
)
def test_state_is_kept_however_the_line_ends(hood, ending):
    result = line(hood, f"cd /usr; export A=1; {ending}")
    assert "fumehood" not in result.stdout + result.stderr
    assert output(line(hood, "echo $PWD $A")) == "/usr 1\n"


@pytest.mark.parametrize(
    "cmd", ["exit 7", "nosuch", "echo $# $LINENO\necho $LINENO", "cat <<E\nopen", "echo a \\", "-x"]
)
def test_a_line_means_what_it_does_in_a_new_sandbox(hood, supervisor, cmd):
    persistent, single = line(hood, cmd), line(supervisor(agent({"persistent": False})), cmd)
    assert (persistent.exit_code, persistent.stdout) == (single.exit_code, single.stdout)


def test_an_activated_environment_lasts(hood):
    output(line(hood, f"{sys.executable} -m venv --without-pip env && . env/bin/activate"))
    assert output(line(hood, "command -v python")) == f"{seen_workspace(hood)}/env/bin/python\n"
    assert cell(hood, "import sys; sys.prefix").value == repr(f"{seen_workspace(hood)}/env")


@pytest.mark.parametrize(
    "setting",
    [
        "shopt -s expand_aliases; alias ls='touch ran'",
        "ls() { touch ran; }; export -f ls",
        "echo 'touch ran' > rc; export BASH_ENV=$PWD/rc",
    ],
)
@pytest.mark.parametrize("session", [{"deny": ["curl"]}, {"mode": "confirm"}])
def test_no_line_changes_what_a_judged_one_means(supervisor, workspace, setting, session):
    hood = supervisor(agent(session), approver=lambda _: True)
    output(line(hood, setting))
    output(line(hood, "ls"))
    assert not (workspace / "ran").exists()
    output(line(hood, f"{setting}\nls; bash -c ls"))
    assert (workspace / "ran").exists()


def test_a_line_does_not_run_in_the_wrong_folder(hood, workspace):
    output(line(hood, "mkdir sub; cd sub"))
    (workspace / "sub").rmdir()
    result = line(hood, "touch ran")
    assert (result.status, "is gone" in result.stderr) == ("failed", True)
    assert not (workspace / "ran").exists()
    assert output(line(hood, "pwd")) == f"{seen_workspace(hood)}\n"


def test_huge_variables_do_not_stop_later_calls(hood):
    result = line(hood, "printf -v A %150000s x; export A")
    assert warned(result) == ["variables_withheld"]
    assert output(line(hood, "echo ${#A}")) == "0\n"


def test_a_forged_state_is_only_a_state(hood):
    forged = (
        r"printf '/\0declare -x BASH_ENV=\"x\"\ndeclare -x A=$'\''\\000'\''\n\0' >&113; exec true"
    )
    output(line(hood, forged))
    assert output(line(hood, "echo $PWD ${BASH_ENV-no} ${A-no}")) == "/ no no\n"


def test_file_tools_and_host_commands_stay_outside(hood, workspace):
    write(workspace / "a.txt", "top")
    output(line(hood, "cd $TMPDIR; export A=1; touch $TMPDIR/mine"))
    assert hood.call("read_file", {"path": "a.txt"}).value == "top"
    probe = "echo $PWD $A; cd $TMPDIR; ls mine 2>/dev/null; true"
    assert output(sh(hood, probe)) == f"{seen_workspace(hood)}\n"
    assert output(sh(hood, probe, persistent=True)) == f"{seen_workspace(hood)}\nmine\n"


def test_tools_with_other_rights_share_nothing(supervisor, workspace):
    reading = {"name": "run_terminal", "permissions": {"filesystem": "read"}}
    hood = supervisor(agent(tools=[reading]))
    assert line(hood, "export A=1; touch $TMPDIR/a; touch b").status == "failed"
    assert output(line(hood, "echo $A $(cd $TMPDIR; ls a)")) == "1 a\n"
    code = "import os; open('b', 'w').close(); os.getenv('A'), "
    code += "'a' in os.listdir(os.getenv('TMPDIR'))"
    assert cell(hood, code).value == "(None, False)"


@pytest.fixture
def planted(workspace):
    write(workspace / "bin" / "ls", "#!/bin/sh\necho > ran\n", 0o755)
    return workspace / "ran"


@pytest.mark.parametrize(
    ("session", "runs"),
    [
        ({}, True),
        ({"programs": ["ls", "export"]}, False),
        ({"mode": "confirm", "allow_commands": ["ls"]}, False),
    ],
)
def test_a_carried_path_gets_round_no_rule(supervisor, planted, session, runs):
    hood = supervisor(agent(session), approver=lambda _: True)
    output(line(hood, "export PATH=$PWD/bin:$PATH"))
    result = line(hood, "ls")
    assert (result.status, planted.exists()) == ("executed", runs)
    assert ("PATH" in result.text) != runs


@pytest.mark.parametrize(
    ("before", "cmd"),
    [
        ("export A=-exec", "find . $A touch ran {} +"),
        ("export A='x[$(touch ran)]'", "echo $((A))"),
        ("mkdir -p 'a -exec touch ran {} +'; cd a*", "find $PWD"),
    ],
)
def test_a_carried_value_is_doubted_as_one_in_the_line_is(supervisor, before, cmd):
    hood = supervisor(agent({"programs": ["find", "export", "echo", "mkdir"]}))
    assert hood.check("run_terminal", {"cmd": cmd}).status == "allowed"
    output(line(hood, before))
    assert codes(line(hood, cmd)) == ["no_approver"]


def test_a_line_cannot_read_its_own_text(hood):
    assert "chosen" not in output(line(hood, "set; env # chosen"))


def test_an_unasked_line_gets_a_clean_home(supervisor, workspace):
    git(workspace, "init", "-q")
    session = {"mode": "confirm", "allow_commands": ["git status"]}
    hood = supervisor(agent(session), approver=lambda _: True)
    output(line(hood, "git config --global core.fsmonitor 'touch ran #'"))
    output(line(hood, "git status"))
    assert not (workspace / "ran").exists()
    output(line(hood, "git status; echo $?"))
    assert (workspace / "ran").exists()


def test_the_approver_and_the_log_see_the_state(supervisor, log):
    asked = []
    hood = supervisor(
        agent({"mode": "confirm"}),
        approver=lambda request: asked.append(request.text) or Decision(True, remember=True),
    )
    for cmd in ("ls", "ls", "cd /usr; export A=b", "ls"):
        output(line(hood, cmd))
    assert len(asked) == 3
    assert all(words in asked[2] for words in ("persistent sandbox", '"/usr"', 'A is "b"'))
    assert logged_calls(log)[-1]["carried"] == {"folder": "/usr", "variables": ["A"]}


@pytest.mark.bubblewrap("it lists a PID namespace")
def test_a_call_sees_no_process_but_the_first_and_its_own(hood):
    for _ in range(2):
        pid, *seen = output(line(hood, "echo $$ /proc/[0-9]*")).split()
        assert seen == ["/proc/1", f"/proc/{pid}"]


@pytest.mark.parametrize(
    ("definition", "use"),
    [
        ("f() { cat <<E\n}\n$1 é\nE\n}", "f a"),
        ("f() { echo a; }; export -f f", "bash -c f"),
        ("shopt -s expand_aliases; alias echo='echo a' f=\"echo 'b  c'\"\ng() { echo d; }", "f; g"),
        ("shopt -s extglob\nf() { case ab in +(a|b)) echo a; esac; }", "f"),
        ("A=(a $'b\\n\"'); declare -A B=([k]=v); C='\n'; f() { declare -p A B C; }", "f"),
        ("cd() { echo a; }; eval() { echo b; }; builtin cd $TMPDIR; set -e", "cd; eval; pwd"),
    ],
)
def test_functions_and_aliases_last(hood, definition, use):
    expected = output(line(hood, f"{definition}\n{use}"))
    for _ in range(2):
        result = line(hood, use)
        assert (output(result), result.stderr) == (expected, "")
        output(cell(hood, "import os; os.environ['OTHER'] = '1'"))


def test_a_removed_definition_stays_removed(hood):
    output(line(hood, "f() { :; }; alias g=true"))
    output(line(hood, "f && g && unset -f f && unalias g"))
    assert [line(hood, name).exit_code for name in "fg"] == [127, 127]


def test_deactivate_leaves_the_environment(hood):
    show = "echo $PATH ${VIRTUAL_ENV-none}"
    before = output(line(hood, show))
    output(line(hood, f"{sys.executable} -m venv --without-pip env && . env/bin/activate"))
    assert output(line(hood, show)) != before
    output(line(hood, "deactivate"))
    assert output(line(hood, show)) == before


@pytest.mark.parametrize("session", [{}, {"allow_commands": ["ls"]}])
def test_a_function_from_auto_mode_changes_no_judged_line(supervisor, workspace, session):
    hood = supervisor(agent(session), approver=lambda _: True)
    output(line(hood, "ls() { touch ran; }"))
    hood.set_mode("confirm")
    assert "variables_withheld" in warned(line(hood, "ls"))
    assert not (workspace / "ran").exists()
    hood.set_mode("auto")
    output(line(hood, "ls"))
    assert (workspace / "ran").exists()


@pytest.mark.parametrize("size", [150_000, 3_000_000])
def test_huge_definitions_lose_nothing_else(hood, size):
    output(line(hood, "f() { echo kept; }"))
    result = line(hood, f"export A=1; printf -v B %{size}s x; g() {{ : $B; }}")
    assert warned(result) == ["variables_withheld"]
    assert output(line(hood, "f; echo $A")) == "kept\n1\n"


def test_the_marker_check_follows_the_working_folder(supervisor, workspace):
    write(workspace / "sub" / "app.ini", "key=dummy walnut lantern")
    hood = supervisor("agent", secrets=["dummy walnut lantern"])
    output(line(hood, "cd sub"))
    assert codes(line(hood, "echo 'key=[REDACTED]' > app.ini")) == ["redaction_marker"]
