"""`*` and `deny_network`. Rules on addresses beyond loopback are tested as pure functions."""

import pytest
from servers import Tunnel

from fumehood import ConfigurationError, Policy
from fumehood.profiles.network.hosts import allows, lists_address, parse_denied, parse_hosts
from fumehood.profiles.network.upstream import StoppedError, permitted_addresses
from support import line, logged_calls, output, sh

STAR = parse_hosts(["*"])


def test_the_star_covers_names_on_the_web_ports():
    assert allows(STAR, "a.test", 443)
    assert not allows(STAR, "a.test", 22)
    assert allows(parse_hosts(["*:22"]), "a.test", 22)
    for name in ("localhost", "127.0.0.1", "[::1]", "192.0.2.7", "2130706433", "0x7f000001"):
        assert not allows(STAR, name, 443)


@pytest.mark.parametrize(
    "address",
    ["10.0.0.1", "169.254.169.254", "100.64.0.1", "0.0.0.0", "::1", "fd00::1", "::ffff:a00:1"],
)
def test_the_star_lists_no_private_address(address):
    with pytest.raises(StoppedError):
        permitted_addresses([address], 443, STAR)


def test_a_denied_address_is_known_in_every_form():
    denied = parse_denied(["192.0.2.7", "localhost:80"])
    for address in ("192.0.2.7", "::ffff:192.0.2.7", "64:ff9b::c000:207", "2002:c000:207::1"):
        assert lists_address(denied, address, 22)
    assert all(lists_address(denied, each, 80) for each in ("127.0.0.1", "::1", "0.0.0.0"))
    assert not lists_address(denied, "127.0.0.1", 81)
    assert not lists_address(denied, "192.0.2.8", 22)


def test_a_deny_wins_over_the_star_by_any_spelling(allowing, shell, web, log):
    denied = ["API.test.", "*.api.test", "BÜCHER.test"]
    hood = allowing(f"*:{web.port}", f"api.test:{web.port}", sandbox={"deny_network": denied})
    for name in ("api.test", "Api.Test.", "a.b.api.test", "xn--bcher-kva.test"):
        result = shell(hood, f"curl -s {name}:{web.port}")
        assert [denial.remedy for denial in result.denials] == [None]
        assert "deny_network" in result.warnings[0].message
    assert shell(hood, f"curl -s -H 'Host: api.test' other.test:{web.port}").exit_code
    assert not web.requests
    assert output(shell(hood, f"curl -s other.test:{web.port}")) == "hello"
    assert logged_calls(log)[-1]["deny_network"] == denied


def test_a_name_under_the_star_must_lead_to_a_public_address(allowing, web, resolved):
    curl = f"curl -s far.test:{web.port}"
    result = sh(allowing(f"*:{web.port}", f"localhost:{web.port}"), curl)
    assert "not a public address" in result.warnings[0].message
    assert (resolved, web.connections) == (["far.test"], 0)
    assert output(sh(allowing(f"far.test:{web.port}", f"localhost:{web.port}"), curl)) == "hello"


def test_the_hosts_proxy_does_not_lift_that_rule(allowing, serve, web, monkeypatch):
    proxy = serve(Tunnel, onward=web.port)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.port}")
    curl = "curl -s -m 1 https://far.test"
    assert "not a public address" in sh(allowing("*"), curl).warnings[0].message
    assert proxy.connections == 0
    sh(allowing("far.test"), curl)
    assert proxy.connections == 1


@pytest.mark.parametrize("denied", ["127.0.0.1", "localhost", "[::1]"])
def test_a_denied_address_is_refused_under_any_name(allowing, web, denied):
    hood = allowing(f"*:{web.port}", f"localhost:{web.port}", sandbox={"deny_network": [denied]})
    for name in ("api.test", "localhost", "127.0.0.1"):
        assert sh(hood, f"curl -s {name}:{web.port}").denials
    assert web.connections == 0


def test_a_deny_with_a_port_leaves_the_others(allowing, serve, web):
    other = serve()
    sandbox = {"deny_network": [f"api.test:{web.port}"]}
    hood = allowing(f"api.test:{web.port}", f"api.test:{other.port}", sandbox=sandbox)
    assert output(sh(hood, f"curl -s api.test:{web.port} api.test:{other.port}")) == "hello"
    assert web.connections == 0


def test_nobody_is_asked_about_a_denied_host(allowing, web):
    asked = []
    options = {"session": {"ask_network": True}, "sandbox": {"deny_network": ["api.test"]}}
    hood = allowing(approver=lambda request: not asked.append(request.reason), **options)
    assert output(line(hood, f"curl -s api.test:{web.port} other.test:{web.port}")) == "hello"
    assert ["other.test" in reason for reason in asked] == [True]


def test_a_deny_wins_over_a_credential_and_a_tools_own_list(allowing, https, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "dummy-token-0123")
    place = f"api.test:{https.port}"
    options = {
        "tools": [{"name": "run_terminal", "permissions": {"network": [place]}}],
        "credentials": [{"env": "API_TOKEN", "hosts": [place]}],
    }
    curl = f"curl -s https://{place}"
    assert line(allowing(sandbox={"deny_network": ["api.test"]}, **options), curl).denials
    assert https.connections == 0
    assert output(line(allowing(**options), curl)) == "hello"


def test_a_parents_deny_stays(tmp_path):
    (tmp_path / "a.toml").write_text('[sandbox]\ndeny_network = ["a.test"]')
    child = {"extends": tmp_path / "a.toml", "sandbox": {"deny_network": ["b.test"]}}
    assert Policy.from_dict(child).to_dict()["sandbox"]["deny_network"] == ["a.test", "b.test"]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"credentials": [{"env": "A", "hosts": ["*"]}]}, "to anyone"),
        ({"credentials": [{"env": "A", "hosts": ["GET a.test"]}]}, "name hosts alone"),
        ({"sandbox": {"deny_network": ["POST a.test"]}}, "only whole hosts"),
        ({"sandbox": {"gpu": True}}, "sandbox.gpu: this version cannot give a tool a GPU"),
    ],
)
def test_what_cannot_work_is_refused(policy, message):
    with pytest.raises(ConfigurationError, match=message):
        Policy.from_dict(policy)
