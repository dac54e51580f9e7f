"""Reading recipes, and what they ask for. Nothing here starts a program or a connection."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.executor import ConfigurationError
from fumehood.executor.planning.installation import installation
from fumehood.executor.policy.recipes import (
    Recipe,
    find_recipe,
    load_recipe,
    needs_of,
    users_folder,
)
from fumehood.profiles.network.hosts import parse_hosts
from fumehood.profiles.profile import within_any
from fumehood.workspace.guards.startup_files import is_startup_file
from support import write


def needs(name, command=None, **environment):
    return needs_of(find_recipe(name, name).recipe, environment, command or name, "/home")


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode", "aider"])
def test_an_exported_url_is_the_only_host_and_gets_the_key(name):
    recipe = find_recipe(None, f"/opt/bin/{name}").recipe
    keys = {key: "dummy" for each in recipe.providers for key in each.keys}
    provider = recipe.providers[0]
    found = needs(name, **keys, **{provider.url_env: "http://127.0.0.1:8000/v1"})
    assert found.hosts == ["localhost:8000"]
    lent = {each.env: each.hosts for each in found.credentials}
    assert lent == dict.fromkeys(provider.keys, ("localhost:8000",))


def test_keys_choose_the_hosts_and_without_one_a_login_is_possible():
    assert needs("aider", DEEPSEEK_API_KEY="dummy", OPENAI_API_KEY=" ").hosts == [
        "api.deepseek.com:443"
    ]
    assert "auth.openai.com:443" in needs("codex").hosts
    assert "auth.openai.com:443" not in needs("codex", OPENAI_API_KEY="dummy").hosts
    assert needs("codex").credentials == []


def test_only_the_recipes_own_program_gets_its_arguments():
    assert 'env_key="OPENAI_API_KEY"' in needs("codex", OPENAI_API_KEY="dummy").args[-1]
    assert needs("codex", "sh", OPENAI_API_KEY="dummy").args == []


@pytest.mark.parametrize("program", ["Helper", "helper.", "helper ", "\uff48elper"])
def test_a_misspelt_program_does_not_silently_lose_its_arguments(program):
    recipe = Recipe(program=program, args=["-v"])
    assert needs_of(recipe, {}, f"/opt/bin/{program}", "/home").args == ["-v"]
    with pytest.raises(ConfigurationError, match="but the command is 'helper'"):
        needs_of(recipe, {}, "/opt/bin/helper", "/home")


@given(st.text('ab:/@[]1.* "\\', max_size=14))
def test_any_url_gives_one_host_or_a_message(text):
    try:
        (host,) = needs("claude", ANTHROPIC_BASE_URL=f"https://{text}").hosts
    except ConfigurationError as error:
        problem = str(error)
    else:
        problem = None
        assert len({each.port for each in parse_hosts([host])}) == 1
        assert "*" not in host
    assert problem is None or problem.startswith("ANTHROPIC_BASE_URL: ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("host = []", "host: unknown key; did you mean 'hosts'"),
        ("args = '-v'", "args: must be a valid list"),
        ("args = ['$HOME']", "write $$"),
        ("hosts = ['https://a.test/x']", "hosts or login_hosts: "),
        ("read = ['lib']", "read: each path must start"),
        ("[files]\n'../a' = ''", "files: give each path"),
        ("[files]\n'/a' = ''", "files: give each path"),
        ("[set_env]\nHOME = 'a'", "set_env: HOME cannot be set"),
        ("[[providers]]\nkeys = {}", "providers[0].url: required"),
        ("[[providers]]\nurl = 'https://me:pw@a.test'", "providers[0]: the program would see"),
        ("[[providers]]\nurl = 'https://a.test'\nkeys = {A = 'Host'}", "keys: header"),
        ("args = [", "not valid TOML"),
        ("args = []\nenv =\xa0[]", "special space U+00A0"),
        ("args = ['\xa0']\nenv = ?", "fix that line"),
        ("program = ''", "program: give the command's name"),
        ("program = '/opt/bin/helper'", "program: give the command's name"),
        ("env = ['$MODEL']", "env or set_env: give a variable's name"),
        ("[[providers]]\nurl = 'https://a.test'\nurl_env = '$URL'", "providers[0].url_env: give"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_key(tmp_path, text, message):
    with pytest.raises(ConfigurationError) as raised:
        load_recipe(str(write(tmp_path / "mine.toml", text)))
    assert message in str(raised.value)


def test_a_name_is_the_users_then_ours_and_never_the_current_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "mine.toml", "args = ['planted']")
    assert find_recipe(None, "mine").file is None
    with pytest.raises(ConfigurationError, match="did you mean 'claude'"):
        find_recipe("claud", "sh")
    write(tmp_path / users_folder() / "claude.toml", "\ufeffargs = ['own']\r\n")
    assert find_recipe(None, "claude").recipe.args == ["own"]
    assert find_recipe("plain", "claude").file is None


def test_no_installation_is_derived_from_a_link_that_a_tool_could_write(tmp_path, workspace):
    program = write(tmp_path / "other/node_modules/a/cli.js", "", 0o755)
    for folder in (tmp_path, workspace):
        (folder / "tool").symlink_to(program)
        read, _ = installation(str(folder / "tool"), {}, [], [str(workspace)])
        assert within_any(str(program), read) == (folder == tmp_path)


@pytest.mark.parametrize(
    "path",
    ["opencode.jsonc", ".aider.conf.yml", ".aider.tags.cache.v4/cache.db", ".gemini/.env", ".env"],
)
def test_what_an_agent_runs_from_the_project_is_held(path):
    assert is_startup_file(path)
