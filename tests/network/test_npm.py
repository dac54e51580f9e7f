"""npm follows the project's .npmrc, also when that is hidden or a credential is lent."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import Web, secured

from fumehood.executor.planning.npm_settings import public_settings
from support import line, need, output, sh, write

NPM = "npm --no-update-notifier --fetch-retries=0"
TOKEN = "dummyWalnut0123456789"


class Registry(Web):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        about = {"name": "kit", "version": "1.2.3"}
        versions = {"dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": about}}
        self.answer(json.dumps({"name": "kit", **versions}).encode())


@pytest.fixture
def project(workspace):
    need("node", "npm")
    write(workspace / "package.json", "{}")
    return workspace


@pytest.mark.parametrize("folder", [".", "web"])
def test_a_hidden_npmrc_keeps_its_scopes_registry(allowing, serve, project, folder):
    registry = serve(Registry)
    place = f"//api.test:{registry.port}"
    hood = allowing(f"api.test:{registry.port}")
    write(project / folder / "package.json", "{}")
    view = f"(cd {folder}; {NPM} --registry=http:{place}/public/ view @team/kit version)"
    assert output(line(hood, view)) == "1.2.3\n"
    for path in ("own", "moved", TOKEN):
        text = f"@team:registry=http:{place}/{path}/\n{place}/:_authToken={TOKEN}\n"
        write(project / folder / ".npmrc", text)
        result = line(hood, view)
    assert [path.split("/")[1] for path, _ in registry.requests] == ["public", "own", "moved"]
    assert (result.status, "hidden.npmrc" in result.text) == ("failed", True)
    line(hood, f"cat ~/.npmrc {folder}/.npmrc > seen")
    assert TOKEN not in (project / "seen").read_text()


@pytest.mark.parametrize("setting", ["cafile", "ca"])
def test_a_lent_token_and_the_projects_own_authority_both_work(
    allowing, serve, https, project, tmp_path, monkeypatch, setting
):
    context, authority = secured("other.test", tmp_path)
    lent, other = serve(Registry, https.context), serve(Registry, context)
    hosts = [f"api.test:{lent.port}", f"other.test:{other.port}"]
    monkeypatch.setenv("API_TOKEN", TOKEN)
    hood = allowing(*hosts, credentials=[{"env": "API_TOKEN", "hosts": hosts[:1]}])
    views = [f"{NPM} --registry=https://{host}/ view kit version" for host in hosts]
    assert line(hood, views[1]).status == "failed"
    shutil.copy(authority, project / "company.crt")
    value = "company.crt" if setting == "cafile" else json.dumps(authority.read_text())
    write(project / ".npmrc", f"{setting}={value}\n//{hosts[0]}/:_authToken=${{API_TOKEN}}\n")
    assert output(line(hood, views[0])) == output(sh(hood, views[1])) == "1.2.3\n"
    assert (lent.requests, other.requests) == ([("/kit", f"Bearer {TOKEN}")], [("/kit", None)])


def test_switches_and_variables_are_kept_and_a_conflict_names_no_registry():
    top = "ignore-scripts = true ; why\n//a.test/:_authToken=${T}\n@a:registry='https://a.test/'\n"
    nested = "save-exact=true\n@b:registry=https://b.test/\n"
    kept = public_settings(
        {".npmrc": top, "x/.npmrc": nested, "y/.npmrc": "@b:registry=https://c.test/"}
    ).splitlines()
    assert kept[:3] == [
        "ignore-scripts=true",
        "//a.test/:_authToken=${T}",
        "@a:registry=https://a.test/",
    ]
    assert (kept[3].endswith(".invalid/"), kept[4:]) == (True, ["fetch-retries=0"])


PLACES = [
    *("_auth={}", "//a.test/:_password={}", "; {}", "{}", "{}=true", "otp={}"),
    *("registry=https://me:{}@a.test/", "registry=https://a.test/?key={}", "registry={}"),
    *("@a:registry=https://a.test/{}/b", "//a.test/{}/:_authToken=${{T}}", "#registry={}"),
]


@given(st.lists(st.sampled_from(PLACES)), st.sampled_from(["\n", "\r\n"]))
def test_no_token_is_copied(places, ending):
    assert TOKEN not in public_settings({".npmrc": ending.join(p.format(TOKEN) for p in places)})
