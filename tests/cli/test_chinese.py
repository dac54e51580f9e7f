"""What commands print for people follows the language. What they print for programs does not."""

import argparse
import codecs
import json
import os
import re

import pytest
from wcwidth import width

from fumehood import ConfigurationError, Policy
from fumehood.cli.display import lab_language
from fumehood.cli.parser import _build
from fumehood.language import speaking, translated
from tests.support import cli, json_lines

CALLS = [
    ("create_note", {"filename": "a.md", "content": "买茶"}),
    ("create_note", {"filename": "../b.md", "content": "<script>", "extra": 1}),
    ("create_note", {"filename": "a.md", "content": "again"}),
    ("create_note", {"filename": 5}),
    ("calc", {"expression": "9**9**9"}),
    ("run_terminal", {"cmd": "true"}),
    ("invented", {}),
]
LOG = ("--audit", "log.db")
WHERE = ("--workspace", "ws", *LOG)


def assert_chinese(text):
    assert re.search("[\u4e00-\u9fff]", text), text
    assert re.findall(r"\b[a-z]+(?: [a-z]+){2,}\b", re.sub("`.*?`|fumehood [a-z]+", "", text)) == []


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The current folder, which is a Chinese lab's."""
    folder = tmp_path / "lab"
    (folder / "ws").mkdir(parents=True)
    (folder / "lab.toml").write_bytes(codecs.BOM_UTF8 + b'exercise = "x"\r\nlang = "zh"\r\n')
    lines = [json.dumps({"tool": tool, "arguments": arguments}) for tool, arguments in CALLS]
    (folder / "calls.jsonl").write_text("\n".join([*lines, '{"tool" 1}', '{"tool": "calc"}']))
    (folder / "claims.jsonl").write_text('{"file": "a.md"}\n{"tool": "invented"}\n{"file": "z"}')
    monkeypatch.chdir(folder)
    return folder


def test_every_command_takes_lang():
    def leaves(parser):
        groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
        children = [child for each in groups for child in each.choices.values()]
        return [leaf for child in children for leaf in leaves(child)] or [parser]

    commands = leaves(_build())
    assert len(commands) > 30
    assert [each.prog for each in commands if "--lang" not in each.format_help()] == []


def test_people_read_chinese_and_the_log_stays_english(lab):
    ran = cli("run", "--policy", "notes", *WHERE, "calls.jsonl").stdout
    assert_chinese(ran)
    tools = [re.match(r"(  \d .*?)(create_note|calc|run_terminal)", x) for x in ran.splitlines()]
    assert len({width(found[1]) for found in tools if found}) == 1
    shown = cli("audit", "show", *LOG).stdout
    assert "已拒绝" in shown
    assert max(map(width, shown.splitlines())) <= 80
    for words in (
        ("audit", "claims", *LOG, "claims.jsonl"),
        ("audit", "verify", *LOG),
        ("audit", "verify", "--audit", "absent.db"),
        ("policy", "diff", "notes", "analysis", "--proposals", "calls.jsonl"),
        ("history", *WHERE),
        ("run",),
    ):
        done = cli(*words)
        assert_chinese(done.stdout + done.stderr)
    page = cli("audit", "report", *LOG).stdout
    assert '<html lang="zh">' in page
    assert_chinese(re.sub("(?s)<style>.*</style>|<pre>.*?</pre>|<.*?>", "\n", page))
    logged = cli("audit", "show", "--json", *LOG).stdout
    assert "leads outside the workspace" in logged
    assert logged.replace("买茶", "").isascii()


def test_json_is_the_same_in_each_language(lab):
    def findings(language):
        done = cli(
            "check", "--policy", "notes", *WHERE, "--json", "--lang", language, "calls.jsonl"
        )
        return [(each["status"], each["findings"]) for each in json_lines(done.stdout)]

    assert findings("zh") == findings("en") != []


def test_the_option_comes_before_the_folder(lab):
    assert "no audit log here" in cli("audit", "show", *LOG, "--lang", "en").stderr


def test_a_lab_folder_chooses_for_its_subfolders_but_not_for_marking(lab, monkeypatch):
    monkeypatch.chdir(lab / "ws")
    assert (lab_language(["run"]), lab_language(["lab", "grade"])) == ("zh", None)
    (lab / "lab.toml").write_bytes(b'\xff\nlang = "xx"')
    assert lab_language(["run"]) is None
    if hasattr(os, "mkfifo"):
        os.mkfifo("lab.toml")
        assert lab_language(["run"]) is None


@pytest.mark.parametrize(
    "text",
    [
        "[session]\nmode = auto",
        "[session]\nmode = “auto”",
        '[session]\nmode = "automatic"',
        '[session]\ntools = "calc"',
        '[session]\ntools = ["calc" "list_files"]',
        "[session]\n[session]",
        "[sesion]",
        "timeout = 5",
        'extends = "note"',
        '[sandbox]\nmemory = "much"',
        '[sandbox]\ntimeout = "5"',
        '[global_rules]\nallowed_extensions = ["md"]',
        '[tools]\nname = "calc"',
        '[[tools]]\ndescription = "x"',
    ],
)
def test_common_mistakes_in_a_policy(lab, text):
    (lab / "p.toml").write_text(text, "utf-8")
    with pytest.raises(ConfigurationError) as raised:
        Policy.load("p.toml")
    with speaking("zh"):
        assert_chinese(translated(str(raised.value)))


def test_a_csv_file_has_a_byte_order_mark_and_stdout_has_none(lab):
    cli("run", "--policy", "notes", *WHERE, "calls.jsonl")
    export = ("audit", "export", *LOG, "--format", "csv")
    printed = cli(*export).stdout
    cli(*export, "--output", "calls.csv")
    assert printed.startswith("time,")
    assert (lab / "calls.csv").read_bytes() == codecs.BOM_UTF8 + printed.encode()
