"""A credential that the child uses and never holds."""

import base64
import os
import threading

import pytest
from servers import Web, secured

from fumehood import ConfigurationError
from support import connecting, git, line, output, python, sh

TOKEN = "Zdummy-Token/0123456789"
BEARER = '-H "Authorization: Bearer $API_TOKEN"'


@pytest.fixture
def lending(allowing, https, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)

    def make(*others, hosts=None, **entry):
        hosts = hosts or [f"api.test:{https.port}"]
        return allowing(
            *hosts, *others, credentials=[{"env": "API_TOKEN", "hosts": hosts, **entry}]
        )

    return make


@pytest.fixture
def url(https):
    return f"https://api.test:{https.port}"


def logins(server):
    return [headers["Authorization"] for _, _, headers, _ in server.requests]


def assert_unseen(workspace):
    """In files, since redaction would hide it in a result."""
    saved = b"".join(each.read_bytes() for each in workspace.rglob("*") if each.is_file())
    assert saved
    for part in (TOKEN.encode()[:12], base64.b64encode(f"xBearer {TOKEN}".encode())[14:-4]):
        assert part not in saved


def test_the_server_gets_the_value_and_the_child_does_not(
    lending, shell, https, url, workspace, log
):
    hood = lending()
    script = f"env > env; cat /proc/{{$$,$PPID,{os.getpid()}}}/environ > all 2>&1; "
    script += f"curl -siSL {BEARER} {url}/echo {url}/redirect > out"
    result = shell(hood, script)
    assert (result.status, logins(https), https.connections) == (
        "executed",
        [f"Bearer {TOKEN}"] * 3,
        1,
    )
    assert "X-Echo: Bearer [REDACTED]" in (workspace / "out").read_text()
    assert_unseen(workspace)
    hood.close()
    assert TOKEN.encode() not in log.read_bytes()


def test_without_the_guard_the_echo_would_show_it(allowing, https, url, workspace):
    hood = allowing(f"api.test:{https.port}", sandbox={"set_env": {"API_TOKEN": TOKEN}})
    sh(hood, f"curl -s {BEARER} {url}/echo > out")
    assert TOKEN in (workspace / "out").read_text()


def test_it_is_replaced_in_the_declared_header_alone(lending, https, url):
    places = f'{BEARER} -H "X-Key: $API_TOKEN" -d "$API_TOKEN" "{url}/?$API_TOKEN"'
    output(sh(lending(header="x-key"), f"curl -sS {places}"))
    ((_, path, headers, body),) = https.requests
    assert headers["X-Key"] == TOKEN
    assert all("placeholder" in each for each in (path, headers["Authorization"], body.decode()))


def test_another_allowed_host_gets_the_placeholder(lending, web):
    output(sh(lending(f"other.test:{web.port}"), f"curl -sS {BEARER} other.test:{web.port}"))
    assert "placeholder" in logins(web)[0]


@pytest.mark.parametrize(("name", "sent"), [("api.test", []), ("localhost", [f"Bearer {TOKEN}"])])
def test_clear_text_is_for_localhost_alone(lending, web, name, sent):
    result = sh(lending(hosts=[f"{name}:{web.port}"]), f"curl -sS {BEARER} {name}:{web.port}")
    assert (logins(web), "clear text" in result.text) == (sent, not sent)


@pytest.mark.parametrize("name", ["api.test", "other.test"])
def test_the_real_server_is_verified(lending, serve, tmp_path, monkeypatch, name):
    context, file = secured(name, tmp_path)
    if name == "other.test":  # A trusted certificate, for another name.
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
    false = serve(Web, context)
    result = sh(
        lending(hosts=[f"api.test:{false.port}"]),
        f"curl -ksS {BEARER} https://api.test:{false.port}",
    )
    assert (false.requests, "not verified" in result.text) == ([], True)


def test_host_is_checked_on_every_request(lending, https):
    code = f"""import http.client, os
server = http.client.HTTPSConnection("api.test", {https.port})
for host in ("api.test", "other.test"):
    server.request("GET", "/", headers={{"Host": host, "Authorization": os.environ["API_TOKEN"]}})
    print((reply := server.getresponse()).status, reply.read()[:5])"""
    assert output(connecting(lending(), code)) == "200 b'hello'\n403 b'fumeh'\n"
    assert logins(https) == [TOKEN]


def test_another_name_in_the_greeting_is_refused(lending, https):
    fronted = f"--connect-to other.test:443:api.test:{https.port} -H 'Host: api.test'"
    result = sh(lending(), f"curl -ksS {BEARER} {fronted} https://other.test/")
    assert (https.requests, "named another host" in result.text) == ([], True)


def test_a_reply_that_cannot_be_searched_is_prevented_or_refused(lending, https, url, workspace):
    result = sh(lending(), f"curl -sS --compressed -r 0-9 {BEARER} {url}/gzip > out")
    headers = https.requests[0][2]
    assert (headers["Accept-Encoding"], headers["Range"]) == ("identity", None)
    assert "compressed" in result.text
    assert_unseen(workspace)


def test_a_streamed_reply_arrives_as_it_comes_and_is_searched_across_pieces(
    lending, url, workspace
):
    script = f"curl -sSN {BEARER} {url}/stream | (read first; curl -s {url}/; cat > out)"
    assert output(sh(lending(), script, timeout=25)) == "hello"
    assert (workspace / "out").read_text().startswith("Bearer [REDACTED]")


@pytest.mark.parametrize("framing", ["", "-H 'Transfer-Encoding: chunked'"])
def test_large_bodies_pass_whole(lending, url, workspace, framing):
    (workspace / "in").write_bytes(data := os.urandom(3 << 20))
    output(sh(lending(), f"curl -sS {BEARER} {framing} --data-binary @in {url}/ > out"))
    assert (workspace / "out").read_bytes() == b"hello" + data


@pytest.mark.parametrize("words", ["-d a", "-H 'X-HTTP-Method-Override: DELETE'"])
def test_methods_make_it_read_only(lending, https, url, words):
    hood = lending(methods=["get"])
    assert "only for GET" in sh(hood, f"curl -sS {BEARER} {words} {url}/").text
    assert https.requests == []
    assert output(sh(hood, f"curl -sS {BEARER} {url}/")) == "hello"


def test_git_pushes_over_https(lending, https, serve, workspace):
    https.token, other = TOKEN, serve()
    git(https.root, "init", "-q", "--bare", "repo.git")
    git(workspace, "init", "-qb", "main")
    (workspace / "large").write_bytes(os.urandom(2 << 20))
    remote = f"https://me:$API_TOKEN@api.test:{https.port}/repo.git"
    hood = lending()
    output(
        line(
            hood,
            f"git add . && git commit -qm pushed && git push {remote} main",
        )
    )
    output(line(hood, f"git clone -q {remote} $TMPDIR/clone"))
    assert git(https.root / "repo.git", "log", "--format=%s", "main") == "pushed\n"
    line(hood, f"git push http://me:$API_TOKEN@other.test:{other.port}/repo.git main")
    assert other.connections == 0
    assert_unseen(workspace)


def test_a_tool_without_that_host_has_no_placeholder(allowing, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    show = {"name": "show", "command": ["env"], "permissions": {"network": ["other.test"]}}
    credentials = [{"env": "API_TOKEN", "hosts": ["api.test"]}]
    hood = allowing("api.test", credentials=credentials, tools=[show])
    assert "API_TOKEN" not in output(hood.call("show"))
    assert "API_TOKEN" in output(line(hood, "env"))
    assert "$API_TOKEN works in the Authorization header" in str(hood.tools())


@pytest.mark.parametrize(
    ("value", "sandbox", "words"),
    [
        ("", {}, "is not set"),
        ("short", {}, "at least 8"),
        ("two lines\nof text", {}, "one line"),
        (TOKEN, {"env": ["API_TOKEN"]}, "remove it from sandbox.env"),
        (TOKEN, {"network": []}, "not on any allowlist"),
    ],
)
def test_a_credential_that_cannot_work_is_refused(supervisor, monkeypatch, value, sandbox, words):
    monkeypatch.setenv("API_TOKEN", value)
    credentials = [{"env": "API_TOKEN", "hosts": ["api.test"]}]
    with pytest.raises(ConfigurationError, match=words):
        supervisor({"sandbox": {"network": ["api.test"], **sandbox}, "credentials": credentials})


def test_a_server_may_answer_while_it_reads(lending, url, workspace):
    (workspace / "in").write_bytes(data := os.urandom(20 << 20))
    output(sh(lending(), f"curl -sS {BEARER} -T in {url}/ > out"))
    assert (workspace / "out").read_bytes() == data


def test_a_servers_failure_is_neither_a_success_nor_a_denial(lending, url):
    hood = lending()
    cut, dropped = sh(hood, f"curl -sSf {url}/cut"), sh(hood, f"curl -sSf {url}/drop")
    assert (cut.status, cut.denials, dropped.denials) == ("failed", [], [])
    assert ("502" in dropped.stderr, dropped.connections[0].allowed) == (True, True)


@pytest.fixture
def chat(https):
    """A WebSocket server's port. It sends the login back in fragments, and then echoes."""
    sockets = pytest.importorskip("websockets.sync.server")

    def talk(peer):
        https.requests.append(login := peer.request.headers["Authorization"])
        peer.send(iter(login))
        for message in peer:
            peer.send(message)

    with sockets.serve(talk, "127.0.0.1", 0, ssl=https.context, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]


CHAT = """import os, sys
from websockets.sync.client import connect
login = {"Authorization": "Bearer " + os.environ["API_TOKEN"]}
with connect(f"wss://api.test:{sys.argv[1]}", additional_headers=login, max_size=None) as peer:
    open("out", "w").write(peer.recv())
    for message in ("é", os.urandom(200), os.urandom(3 << 20)):
        peer.send(message)
        print(peer.recv() == message, peer.ping().wait(20))
"""


@pytest.mark.parametrize("entry", [{}, {"methods": ["websocket"]}])
def test_a_websocket_is_carried_and_searched(lending, https, chat, workspace, entry):
    result = python(lending(hosts=[f"api.test:{chat}"], **entry), CHAT, str(chat))
    assert (output(result), result.warnings) == ("True True\n" * 3, [])
    assert https.requests == [f"Bearer {TOKEN}"]
    assert (workspace / "out").read_text().startswith("Bearer [REDACTED]")


def test_a_credential_for_reading_opens_no_websocket(lending, https, chat):
    result = python(lending(hosts=[f"api.test:{chat}"], methods=["GET"]), CHAT, str(chat))
    assert (https.requests, "only for GET" in result.text) == ([], True)
