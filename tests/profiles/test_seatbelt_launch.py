"""The launch path, against stand-ins for sandbox-exec and log. Modelled: no Mac takes part."""

import json
import os
import runpy
import sys

import pytest
from seatbelt import CONFINES_NOTHING, MODEL, modelled, script
from servers import Server, Web, secured

from fumehood.profiles.job import Attempt, Job, SandboxError
from fumehood.profiles.macos.rules import seatbelt_rules
from fumehood.profiles.macos.unified_log import attempt_in
from fumehood.profiles.profile import Profile
from fumehood.profiles.scratch import Scratch
from fumehood.profiles.selection import select_backend
from support import SECRET, backend_of, cli, eventually, output, profile_of, python, sh, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are POSIX scripts")


def refusal(hood, workspace):
    result = sh(hood, ": > ran")
    assert (result.status, (workspace / "ran").exists()) == ("sandbox_error", False)
    return result.error


def test_call_runs_once_the_canaries_are_stopped(under, workspace, tmp_path):
    hood = under(f"print(file=open({str(tmp_path / 'launches')!r}, 'a'), flush=True)\n{modelled()}")
    result = sh(hood, ": > ran")
    assert (result.status, (workspace / "ran").exists()) == ("executed", True)
    assert {"seatbelt", "best-effort-tree-kill"} <= set(result.enforcement.layers)
    assert hood.call("calc", {"expression": "2+3*4"}).value == 14
    assert (tmp_path / "launches").read_text() == "\n" * 3  # The canaries ran only once.


def test_stand_in_that_confines_nothing_is_refused_every_time(under, workspace):
    hood = under(CONFINES_NOTHING)
    assert refusal(hood, workspace).count("(got through)") == 10
    assert "canary" in refusal(hood, workspace)


@pytest.mark.parametrize(
    ("unchecked", "canary"),
    [
        ("file-write-data", "write outside the workspace"),
        ("file-read-data", "read a secret outside"),
        ("network-outbound", "connect by TCP"),
        ("file-link", "link to a hidden file"),
        ("file-write-unlink", "rename a hidden file's folder"),
    ],
)
def test_one_gap_is_enough_to_refuse(under, workspace, unchecked, canary):
    assert f"{canary} (got through)" in refusal(under(modelled(unchecked)), workspace)


def test_profile_that_denies_the_controls_proves_nothing(under, workspace):
    denies_writes = "sys.argv[2] += '(deny file-write-data (subpath \"/\"))'\n"
    assert "did not finish" in refusal(under(denies_writes + modelled()), workspace)


@pytest.mark.parametrize(
    ("status", "cause"), [(65, "did not accept"), (71, "does not nest"), (0, "did not start")]
)
def test_handshake_tells_a_failed_start_from_the_tools_own_exit(under, workspace, status, cause):
    error = refusal(under(f"print('its words', file=sys.stderr); sys.exit({status})"), workspace)
    assert cause in error
    assert "its words" in error
    result = sh(under(modelled()), f"exit {status}")
    assert (result.exit_code, result.error) == (status, None)


def test_missing_sandbox_exec_runs_nothing(under, workspace, tmp_path):
    hood = under(modelled())
    (tmp_path / "sandbox-exec").unlink()
    assert "could not be started" in refusal(hood, workspace)


@pytest.mark.parametrize("explain", [False, True])
@pytest.mark.parametrize("name", [".env", ".git/config"])
def test_rule_that_misses_its_path_runs_nothing(under, workspace, name, explain):
    """Plays a system that spells an accent otherwise than the rule does."""
    write(workspace / "café" / name, SECRET)
    output(sh(under(modelled(), explain=explain), "true"))
    respelled = "sys.argv = [word.replace('\\xe9', 'e\\u0301') for word in sys.argv]\n"
    assert "has no effect" in refusal(under(respelled + modelled(), explain=explain), workspace)


def test_path_moved_since_the_survey_runs_nothing(under, workspace):
    write(workspace / "app/.env", SECRET)
    hood = under(modelled())
    profile = profile_of(hood)
    (workspace / "app").rename(workspace / "moved")
    (workspace / "app").symlink_to("moved")
    with pytest.raises(SandboxError, match="changed while"):
        backend_of(hood).run(profile, Job(("true",)))
    (workspace / "app").unlink()
    (workspace / "moved").rename(workspace / "app")
    assert backend_of(hood).run(profile, Job(("true",))).exit_code == 0


def test_hostile_workspace_name_reaches_the_rules_whole(under, tmp_path):
    folder = tmp_path / '")) (allow default)\n; -Dx=\\'
    write(folder / ".env", SECRET)
    write(folder / "note", "shown")
    hood = under(modelled(), folder=folder)
    assert output(python(hood, "print(open('note').read())")) == "shown\n"
    assert python(hood, "print(open('.env').read())").stdout == ""


def entry(message, pid=0):
    return json.dumps({"processID": pid, "eventMessage": message}).encode()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (entry("Sandbox: cat(7) deny(1) file-read-data /a b\ntag"), ("read", "/a b")),
        (entry("Sandbox: sh(7) deny(1) file-write-create /a\ntag"), ("write", "/a")),
        (entry("Sandbox: nc(7) deny(1) network-outbound remote:*:80\ntag"), ("connect", "*:80")),
        (entry("Sandbox: sh(7) deny(1) sysctl-read kern.bootargs\ntag"), None),
        (entry("Sandbox: cat(7) deny(1) file-read-data /a\nother"), None),
        (entry("Sandbox: cat(7) deny(1) file-read-data /a\ntag", pid=7), None),
        (b"Filtering the log data", None),
    ],
)
def test_only_the_kernels_entries_for_this_call_count(line, expected):
    attempt = attempt_in(line, "tag")
    assert (attempt[:2] if isinstance(attempt, Attempt) else None) == expected


def test_logged_denial_reaches_the_result(under, tmp_path):
    secret = write(tmp_path / "neighbour/secret", SECRET)
    log = (
        f"print(os.getpid(), file=open({str(tmp_path / 'pid')!r}, 'w'), flush=True)\n"
        f"message = 'Sandbox: cat(7) deny(1) file-read-data {secret}\\n'\n"
        "message += sys.argv[-1].split('\"')[1]\n"
        "print(json.dumps({'processID': 0, 'eventMessage': message}), flush=True)\n"
        "time.sleep(60)"
    )
    assert sh(under(modelled(), log), "true").denials == []
    result = sh(under(modelled(), log, explain=True), "true")
    assert [(each.target, each.source) for each in result.denials] == [(str(secret), "observed")]
    assert result.enforcement.missing == []
    import psutil

    eventually(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))


def test_call_runs_and_says_so_when_the_log_is_refused(under):
    result = sh(under(modelled(), "sys.exit('Must be admin')", explain=True), "true")
    assert (result.status, result.enforcement.missing) == ("executed", ["unified-log"])


def test_no_setting_selects_a_stand_in(tmp_path, monkeypatch):
    from fumehood.profiles.macos.backend import Seatbelt

    script(tmp_path / "sandbox-exec", CONFINES_NOTHING)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        chosen = [select_backend("auto", ()), select_backend("seatbelt", ())]
    assert {(type(each), each._sandbox_exec) for each in chosen} == {
        (Seatbelt, "/usr/bin/sandbox-exec")
    }


@pytest.mark.parametrize(
    ("platform", "name", "shown"),
    [
        ("linux", "seatbelt", "(deny default"),
        ("darwin", "bubblewrap", "--unshare-all"),
        ("freebsd14", "auto", "--unshare-all"),
    ],
)
def test_foreign_backend_describes_and_never_runs(workspace, monkeypatch, platform, name, shown):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        backend = select_backend(name, ())
    profile = Profile(str(workspace), write=(str(workspace),))
    assert shown in backend.describe(profile)
    with pytest.raises(SandboxError, match="backend runs on"):
        backend.run(profile, Job(("true",)))


def test_profile_is_printed_on_any_platform(workspace, log):
    shown = cli("profile", "--backend", "seatbelt", "--workspace", workspace, "--audit", log).stdout
    assert "(deny default" in shown
    assert f"={workspace}\n" in shown


def test_a_list_works_through_the_proxy_variables(under, tmp_path, monkeypatch):
    context, trusted = secured("api.test", tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    monkeypatch.setenv("API_TOKEN", SECRET)
    with Server(Web) as web, Server(Web) as other, Server(Web, context) as https:
        hosts = [f"api.test:{https.port}", f"api.test:{web.port}"]
        policy = {
            "sandbox": {"network": hosts, "hosts": {"api.test": "127.0.0.1"}},
            "credentials": [{"env": "API_TOKEN", "hosts": hosts[:1]}],
        }
        hood = under(modelled(), policy=policy)
        urls = f"https://{hosts[0]} {hosts[1]} api.test:{other.port}"
        result = sh(hood, f'curl -s -H "Authorization: $API_TOKEN" {urls}')
        assert (result.stdout, https.requests[0][2]["Authorization"]) == ("hellohello", SECRET)
        assert "Proxy-Authorization" not in web.requests[0][2]
        assert (other.connections, result.denials[0].remedy) == (
            0,
            f"--network api.test:{other.port}",
        )
        sh(hood, f"curl -s -x ${{http_proxy#*@}} {hosts[1]}")  # Without the password.
        assert web.connections == 1


def test_the_profile_opens_the_gateways_port_alone(hood):
    model = runpy.run_path(str(MODEL))["Model"]
    made = seatbelt_rules(profile_of(hood), Scratch.under("/private/tmp/a"), port=4000)
    addresses = ("localhost:4000", "localhost:4001")
    rules = model([*made.arguments(), "true"])
    assert [rules.allows("network-outbound", address=each) for each in addresses] == [True, False]


@pytest.mark.parametrize("words", [(), ("--network", "api.test")])
def test_the_printed_profile_has_the_gateways_rule(workspace, log, words):
    options = ("--backend", "seatbelt", "--workspace", workspace, "--audit", log)
    shown = cli("profile", *options, *words).stdout
    assert ("(deny default" in shown, "(remote ip " in shown) == (True, bool(words))


def test_the_closed_certificate_service_is_explained(under):
    hood = under(modelled(), policy={"sandbox": {"network": ["api.test"]}})
    result = sh(hood, "echo $GODEBUG; echo 'x509: OSStatus -26276' >&2; exit 1")
    assert result.stdout == "x509sslcertoverrideplatform=1\n"
    assert "legacy-certs" in result.warnings[0].message
    assert sh(hood, "echo 'x509: expired' >&2; exit 1").warnings == []
