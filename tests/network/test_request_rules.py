"""Entries that allow only some methods and paths of a host."""

import base64
import contextlib
import posixpath
import subprocess
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import ConfigurationError, Policy
from fumehood.profiles.network.gateway import Gateway
from fumehood.profiles.network.hosts import parse_hosts
from fumehood.profiles.network.proxy import ProxyFront
from fumehood.profiles.network.request_rules import parse_rules, rules_for
from support import connecting, git, line, need, output, sh, write

PIECES = ["/", ".", "..", "a", "%2e", "%2f", "%5c", "%25", "2e", "\\", ";", "%3b", "%20"]
SEND = """
import socket, sys
wire = socket.create_connection(("api.test", int(sys.argv[1])), timeout=20)
wire.sendall(sys.argv[2].encode())
wire.shutdown(socket.SHUT_WR)
print(wire.makefile("rb").read().decode())
"""


def allowed(pattern, path):
    return parse_rules([f"GET api.test:443{pattern}"])[0].allows("GET", path)


def request(start, *headers, body=""):
    return "\r\n".join([f"{start} HTTP/1.1", "Host: api.test", *headers, "", body])


def seen(server):
    return [f"{method} {path}" for method, path, *_ in server.requests]


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("", "/ /a /a%2fb /../a", ""),
        ("/a", "/a", "/ /A /a/ /ab /a/b /%61 a //a /./a /b/../a /a;x /a#"),
        ("/a/*", "/a/b /a/b%20c /a/.b", "/a /a/ /a/b/c /a/b%2Fc /a/.. /a/%2e%2E /a/b\\c /a/b%5cc"),
        ("/a/*.txt", "/a/b.txt", "/a/b.txt2 /a/b;.txt /a/b%3F.txt /a/b%00.txt /a/b#.txt"),
        ("/a/**", "/a/ /a/b/c /a/b%2Fc /a/%C3%BC", "/a /ab/c /a%2Fb/c /a/..%2Fb /a/%252e%252e/b"),
        ("/a/**", "/a/b/", "/a/..;/b /a/%c0%ae%c0%ae/b /a/%EF%BC%8E%EF%BC%8E/b /a/..%20/b /a/%zz"),
        ("/a%2Fb/%2A", "/a%2fb/*", "/a/b/* /a%2Fb/c"),
        ("/[ab]", "/[ab]", "/a"),
    ],
)
def test_patterns(pattern, matching, others):
    assert [path for path in (matching + " " + others).split() if allowed(pattern, path)] == (
        matching.split()
    )


@given(st.lists(st.sampled_from(PIECES)))
def test_no_allowed_path_leaves_its_folder_however_a_server_reads_it(pieces):
    path = "/a/" + "".join(pieces)
    if allowed("/a/**", path):
        for decoded in (path, unquote(path), unquote(unquote(path))):
            segments = decoded.replace("\\", "/").split("/")
            read = "/".join(each.partition(";")[0].strip() for each in segments)
            assert (posixpath.normpath(read) + "/").startswith("/a/")


@pytest.mark.parametrize(
    ("entries", "methods"),
    [
        (["*", "GET a.b.test"], ["GET"]),
        (["*.b.test", "GET a.b.test"], ["GET"]),
        (["GET *", "a.b.test"], []),
        (["GET *", "*.b.test"], []),
        (["GET *", "POST a.b.test/x"], ["GET", "POST"]),
        (["GET a.b.test:80", "a.b.test:443"], []),
    ],
)
def test_the_closest_entry_says_whether_rules_apply(entries, methods):
    found = rules_for(parse_rules(entries), parse_hosts(entries), "a.b.test", 443)
    assert [rule.method for rule in found] == methods


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["get a.test"], "not one of the methods"),
        (["GET a.test/a?b=c"], "no query"),
        (["GET a.test/a/../b"], "must be plain"),
        (["GET a.test/**/b"], "last segment"),
        (["GET https://a.test/b"], "not a URL"),
        (["GET a.test", "A.test:443"], "both with a method and without"),
    ],
)
def test_a_bad_rule_is_refused(entries, message):
    with pytest.raises(ConfigurationError, match=message):
        Policy.from_dict({"sandbox": {"network": entries}})


def test_git_can_clone_and_cannot_push(allowing, https, workspace):
    need("git")
    https.token, bare = "dummy", https.root / "repo.git"
    git(https.root, "init", "-q", "--bare", "-b", "main", bare)
    git(https.root, "clone", "-q", bare, "seed")
    write(https.root / "seed" / "a.txt", "one")
    for words in (["add", "."], ["commit", "-m", "one"], ["push", "origin", "HEAD:main"]):
        git(https.root / "seed", *words)
    place = f"api.test:{https.port}"
    rules = [f"GET {place}/repo.git/**", f"POST {place}/*/git-upload-pack"]
    hood = allowing(*rules)
    commit = "git -c user.name=t -c user.email=t@localhost commit -q --allow-empty -m two"
    output(sh(hood, f"git clone -q https://me:dummy@{place}/repo.git c && cd c && {commit}"))
    assert (workspace / "c" / "a.txt").read_text() == "one"

    refused = sh(hood, "git -C c push")
    (denial,) = refused.denials
    assert (denial.operation, denial.target) == (
        "request",
        f"POST {place}/repo.git/git-receive-pack",
    )
    assert "no rule for this host allows POST" in refused.warnings[0].message
    assert git(bare, "log", "--format=%s") == "one\n"
    hood.close()
    output(sh(allowing(*rules, denial.target), "git -C c push"))
    assert git(bare, "log", "--format=%s") == "two\none\n"


def test_no_request_gets_round_a_rule(allowing, web):
    place = f"api.test:{web.port}"
    ruled = allowing(f"*:{web.port}", f"GET {place}/open/**", f"POST {place}/open/form")
    control = allowing(place)
    inner = request("POST /closed")
    for text in (
        inner,
        request("POST /open/a"),
        request("POST /closed?/open/form"),
        request("GET /open/../closed"),
        request("GET /open/%2e%2e/closed"),
        request("GET //closed/open/a"),
        request("GET http://api.test/closed"),
        request("GET /open/a", "X-HTTP-Method-Override: DELETE"),
        request("GET /open/a", "X_HTTP_METHOD: DELETE"),
        request("POST /open/form?a=1&%5Fmethod=DELETE"),
        request("GET /open/a", "X-Original-URL: /closed"),
        request("GET /open/a", "Upgrade: websocket", "Connection: Upgrade"),
        request("GET /open/a", f"Content-Length: {len(inner)}", body=inner),
    ):
        assert " 403 " in output(result := connecting(ruled, SEND, str(web.port), text)), text
        assert result.denials
        assert not web.requests, text
        connecting(control, SEND, str(web.port), text)
        assert web.requests, text
        web.requests.clear()


def test_each_request_of_a_connection_is_judged(allowing, web):
    hood = allowing(f"GET,POST api.test:{web.port}/open/**")
    upgrade = request("GET /open/b?q=../x", "Upgrade: h2c", "Connection: Upgrade")
    text = request("GET /open/a") + upgrade + request("GET /closed") + request("GET /open/c")
    output(connecting(hood, SEND, str(web.port), text))
    assert seen(web) == ["GET /open/a", "GET /open/b?q=../x"]
    assert "Upgrade" not in web.requests[1][2]
    output(
        connecting(
            hood, SEND, str(web.port), request("POST /open/a", "Content-Length: 1", body="x")
        )
    )
    assert web.requests[2][2]["Connection"] == "close"


def test_other_protocols_do_not_reach_a_host_with_rules(allowing, web):
    for text in ("SSH-2.0-x\r\n\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", request("CONNECT a:1")):
        connecting(allowing(f"GET api.test:{web.port}"), SEND, str(web.port), text)
    assert web.connections == 0
    connecting(allowing(f"api.test:{web.port}"), SEND, str(web.port), "SSH-2.0-x\r\n\r\n")
    assert web.connections == 1


def test_the_proxy_port_applies_rules_and_denies_too(allowing, https, web, tmp_path):
    """A sandbox without a network of its own reaches the gateway this way."""
    entries = f"*:{web.port}", f"GET api.test:{web.port}/a", f"GET api.test:{https.port}/echo"
    hood = allowing(*entries, sandbox={"deny_network": ["other.test"]})
    network = hood._stages.runner.plans.networks.for_list(entries, asks=False)
    gateway, trusted = Gateway(network), write(tmp_path / "trusted.pem", network.certificates)
    urls = [f"http://{name}:{web.port}/a" for name in ("api.test", "other.test")]
    urls += [f"http://api.test:{web.port}/b"]
    urls += [f"https://api.test:{https.port}/{path}" for path in ("echo", "b")]
    with contextlib.closing(gateway):
        proxy = ProxyFront(gateway).variables["http_proxy"]
        subprocess.run(["curl", "-s", "-x", proxy, "--cacert", trusted, *urls], check=True)
    assert (seen(web), seen(https)) == (["GET /a"], ["GET /echo"])


def test_another_name_for_a_ruled_address_is_refused(allowing, web):
    curl = f"curl -sf -d x other.test:{web.port}/"
    assert sh(allowing(f"*:{web.port}", f"GET localhost:{web.port}"), curl).exit_code
    assert not web.requests
    assert output(sh(allowing(f"*:{web.port}"), curl)) == "hellox"


def test_rules_bind_a_credential_and_a_tools_own_list(allowing, https, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "dummy-token-0123")
    place = f"api.test:{https.port}"
    tool = {"name": "run_terminal", "permissions": {"network": [f"GET {place}/echo"]}}
    hood = allowing(tools=[tool], credentials=[{"env": "API_TOKEN", "hosts": [place]}])
    curl = f'curl -sf -u "me:$API_TOKEN" https://{place}/echo'
    output(line(hood, curl))
    (denial,) = line(hood, f"{curl} -d x").denials
    assert denial.remedy == f'permissions.network = ["POST {place}/echo"]'
    ((_, _, headers, _),) = https.requests
    assert base64.b64decode(headers["Authorization"][6:]) == b"me:dummy-token-0123"


@pytest.mark.parametrize("sandbox", [{"network": ["GET a.test"]}, {"deny_network": ["a.test"]}])
def test_directory_only_mode_refuses_what_it_cannot_enforce(supervisor, sandbox):
    with pytest.raises(ConfigurationError, match="no network proxy"):
        supervisor(sandbox=sandbox, backend="directory")
