import pytest

from fumehood.executor import ConfigurationError, Policy
from fumehood.executor.policy.sizes import parse_size
from support import codes, output, sh, write


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.toml", "[sesion]", "sesion: unknown key; did you mean 'session'?"),
        ("p.toml", "[sandbox]\ntimout = 5", "sandbox.timout: unknown key; did you mean 'timeout'?"),
        ("p.toml", "[sandbox]\ntimeout = '5'", "sandbox.timeout: must be a valid number"),
        ("p.toml", "[sandbox]\ntimeout = 0", "sandbox.timeout: 0.0 must be a number of seconds"),
        ("p.toml", "[sandbox]\nmemory = 'lots'", "sandbox.memory: 'lots' is not a size"),
        ("p.toml", "[sandbox]\nhide = '.env'", "sandbox.hide: must be a valid array"),
        ("p.toml", "[sandbox]\nenv = ['A=b']", "sandbox.env: give only a variable's name"),
        ("p.toml", "[session]\nmode = 'yolo'", "session.mode: 'yolo' is not one of"),
        ("p.toml", "[session]\ntools = ['clac']", "no tool 'clac'; did you mean 'calc'?"),
        ("p.toml", "[session\n", "not valid TOML"),
        ("p.toml", "[session]\nmode =\xa0'auto'", "column 7), U+00A0 NO-BREAK SPACE; fix"),
        ("p.toml", "extends = \u201cagent\u201d", "LEFT DOUBLE QUOTATION MARK"),
        ("p.toml", "extends = ''", "extends: '' is"),
        ("p.toml", "[session]\ndeny_commands = ['git\xa0push']", "an invisible character"),
        ("p.toml", "[session]\ndeny_commands = ['git push\u200b']", "an invisible character"),
        ("p.toml", "[[tools]]\ndescription = ''", "tools[0].name: required"),
        ("p.toml", "[[tools]]\nname = 'a'\n[[tools]]\nname = 'a'", "another tool has this name"),
        ("p.toml", "[[tools]]\nname = 'a'\npermissions.network = 'all'", "permissions.network"),
        ("p.toml", "[[tools]]\nname = 'a'\npermissions.netwrok = 'none'", "mean 'network'?"),
        ("p.toml", "[[tools]]\nname = 'a'\nparameters.type = 'objet'", "not a usable JSON Schema"),
        ("p.toml", "[[tools]]\nname = 'a'\nfunction = 'no.py:f'", "there is no file"),
        ("p.toml", "[[tools]]\nname = 'a'\npaths = ['p']", "paths: no parameter 'p'"),
        ("p.toml", "[global_rules]\naudit_log = '../a'", "without a folder"),
        ("p.json", '{"tools": [], "tools": []}', "appears twice"),
        ("p.json", '{\n"tools": [,]}', "line 2"),
        ("p.json", "[]", "the policy: must be an object"),
    ],
)
def test_bad_policy_gets_one_line_with_the_file_and_the_key(
    supervisor, tmp_path, name, text, message
):
    file = write(tmp_path / name, text)
    with pytest.raises(ConfigurationError) as raised:
        supervisor(file)
    assert str(raised.value).startswith(f"{file}: ")
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_misspelt_preset(supervisor):
    with pytest.raises(ConfigurationError, match="did you mean 'notes'"):
        supervisor("note")


def test_toml_and_json_as_windows_saves_them_are_one_structure(tmp_path):
    (tmp_path / "p.toml").write_bytes(b"\xef\xbb\xbf[session]\r\nmode = 'auto'\r\n")
    (tmp_path / "p.json").write_bytes(b'\xef\xbb\xbf{"session":\r\n{"mode": "auto"}}')
    expected = Policy.from_dict({"session": {"mode": "auto"}})._document
    assert [Policy.load(file)._document for file in tmp_path.glob("p.*")] == [expected] * 2


@pytest.mark.parametrize(
    "pasted", ["caf\xe9\xa0menu", "caf\xe9\u3000menu", "cafe\u0301 menu", "caf\xe9 menu\u200b"]
)
def test_a_pasted_pattern_matches_the_text_that_it_looks_like(supervisor, workspace, pasted):
    names = [write(workspace / name, "").name for name in ("caf\xe9 menu", "caf\xe9_menu")]
    for rule, code in (
        ({"sandbox": {"hide": [pasted]}}, "hidden_path"),
        ({"global_rules": {"blocked_patterns": [pasted]}}, "blocked_pattern"),
    ):
        hood = supervisor({"extends": "read-only", **rule})
        assert [codes(hood.check("read_file", {"path": name})) for name in names] == [[code], []]


def test_utf_16_is_named(tmp_path):
    (tmp_path / "p.toml").write_text("[session]", encoding="utf-16")
    with pytest.raises(ConfigurationError, match="save it as UTF-8"):
        Policy.load(tmp_path / "p.toml")


def test_relative_paths_start_at_the_policy_file(supervisor, tmp_path):
    data = write(tmp_path / "course/data/a", "text")
    policy = write(tmp_path / "course/p.toml", "[sandbox]\nread = ['data']")
    assert output(sh(supervisor(policy), f"cat {data}")) == "text"


@pytest.mark.parametrize(
    ("text", "size"),
    [(1000, 1000), ("1000", 1000), ("256MiB", 1 << 28), ("2 gb", 2 * 10**9), ("1.5K", 1536)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1", "1.5", "1,000", "MiB", True, "9" * 18 + "T"])
def test_bad_sizes(text):
    with pytest.raises(ValueError, match="size"):
        parse_size(text)
