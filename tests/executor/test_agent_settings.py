"""allow_commands, overwrite, set_env, and a terminal call's own time limit."""

import pytest

from fumehood import ConfigurationError, Policy
from support import SECRET, codes, logged_calls, output, sh, write

ALLOWED = ["git status", "git diff", "ls", "timeout 5 make"]


def agent(sandbox=None, **session):
    return {"extends": "agent", "session": session, "sandbox": sandbox or {}}


@pytest.fixture
def asking(supervisor):
    return supervisor(
        agent(mode="confirm", allow_commands=ALLOWED, deny_commands=["git diff --cached"])
    )


def statuses(hood, lines):
    return {line: hood.check("run_terminal", {"cmd": line}).status for line in lines}


def test_listed_commands_run_unasked(asking):
    lines = [
        *("git status", "git 'status' -s", "cd src && git diff | ls", "ls *.py 2>&1"),
        *("ls 2>/dev/null", "timeout 5 make test"),
    ]
    assert statuses(asking, lines) == dict.fromkeys(lines, "allowed")
    assert asking.call("run_terminal", {"cmd": "ls"}).status == "executed"


def test_anything_more_still_asks(asking):
    lines = [
        *("git push", "git statusx", "git -c core.pager=x status", "./ls", "make", "ls; rm a"),
        *("ls > a", "ls >> a", "ls &> a", "ls >& a", "{ ls; } > a", "git diff --output=a"),
        *("ls $(ls)", "ls `ls`", "ls <(ls)", "ls $X", "git diff {--output,a}", "ls 'open"),
        *("PATH=. ls", "GIT_EXTERNAL_DIFF=x git diff", "ls() { :; }; ls", "timeout 5 rm a"),
    ]
    assert statuses(asking, lines) == dict.fromkeys(lines, "needs_approval")


def test_allowing_overrules_neither_a_denial_nor_the_mode(asking):
    assert codes(asking.check("run_terminal", {"cmd": "git diff --cached"})) == ["denied_command"]
    asking.set_mode("read-only")
    assert codes(asking.check("run_terminal", {"cmd": "ls"})) == ["read_only_mode"]


@pytest.mark.parametrize("entry", ["", "ls; rm", "ls > a", "git *", "$X"])
def test_entry_must_be_plain_words(entry):
    with pytest.raises(ConfigurationError, match=r"session\.allow_commands"):
        Policy.from_dict(agent(allow_commands=[entry]))


@pytest.mark.parametrize(("overwrite", "text"), [("allow", "new"), ("ask", "old")])
def test_overwrite(supervisor, workspace, overwrite, text):
    file = write(workspace / "a", "old")
    supervisor(agent(overwrite=overwrite)).call("write_file", {"path": "a", "content": "new"})
    assert file.read_text() == text


def test_set_env_reaches_the_child_and_a_secret_in_it_stays_out_of_results(supervisor, log):
    hood = supervisor(agent({"set_env": {"CI": "a $b", "API_TOKEN": SECRET}}))
    first, second, length = output(sh(hood, 'echo "$CI,$API_TOKEN,${#API_TOKEN}"')).split(",")
    assert (first, int(length)) == ("a $b", len(SECRET))
    assert SECRET not in second + str(logged_calls(log))


@pytest.mark.parametrize("variables", [{"HOME": "/"}, {"A=B": "c"}, {"A": "\0"}, {"A": 1}])
def test_unusable_variable_is_refused(variables):
    with pytest.raises(ConfigurationError, match=r"sandbox\.set_env"):
        Policy.from_dict(agent({"set_env": variables}))


@pytest.mark.parametrize(("policy", "call"), [(60, 0.5), (0.5, 60)])
def test_shorter_time_limit_holds(supervisor, workspace, policy, call):
    hood = supervisor(agent({"timeout": policy}))
    result = hood.call("run_terminal", {"cmd": "sleep 20; touch late", "timeout": call})
    assert (result.status, result.limit) == ("killed", "time")
    assert not (workspace / "late").exists()


def test_exec_in_a_folder_and_with_exact_output(supervisor, workspace, log):
    write(workspace / "part/key", SECRET)
    hood = supervisor(secrets=[SECRET])
    assert SECRET not in output(hood.exec(["cat", "key"], cwd="part"))
    assert output(hood.exec(["cat", "key"], cwd="part", redact=False)) == SECRET
    assert SECRET not in str(logged_calls(log))
    with pytest.raises(ConfigurationError, match="cwd"):
        hood.exec(["ls"], cwd="..")


def test_exact_value_is_for_the_program_alone(supervisor, workspace, log):
    write(workspace / "key", SECRET)
    hood = supervisor("read-only", secrets=[SECRET])
    assert SECRET not in hood.call("read_file", {"path": "key"}).to_json()
    result = hood.call("read_file", {"path": "key"}, redact=False)
    assert result.value == SECRET
    assert SECRET not in f"{result.text} {result.reply('anthropic')} {logged_calls(log)}"
    with pytest.raises(ConfigurationError, match="idempotency_key"):
        hood.call("read_file", {"path": "key"}, redact=False, idempotency_key="once")
