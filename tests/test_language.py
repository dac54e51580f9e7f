"""The Chinese catalogue is complete, and only people are spoken to in Chinese."""

import re
import string
from pathlib import Path

import polib
import pytest
from babel.messages.extract import extract_from_dir

import fumehood.language
from fumehood.language import N_, _, current, speaking

CATALOGUE = Path(fumehood.language.__file__).with_name("zh.po")
FOLDERS = ("audit", "cli", "executor", "labs", "language")


def marked():
    methods = [("material/**", "ignore"), ("**.py", "python"), ("**.html", "jinja2")]
    return {
        text: None
        for folder in FOLDERS
        for _file, _line, text, *_rest in extract_from_dir(CATALOGUE.parents[1] / folder, methods)
        if text
    }


def fields(text):
    return sorted((name, how) for _text, name, _spec, how in string.Formatter().parse(text) if name)


def test_every_marked_sentence_is_translated_with_its_values():
    translations = {entry.msgid: entry.msgstr for entry in polib.pofile(CATALOGUE)}
    assert translations.keys() == marked().keys()
    for english, chinese in translations.items():
        assert fields(english) == fields(chinese), english
        assert re.search("[\u3000-\u9fff\uff00-\uffef]", chinese), english


@pytest.mark.parametrize(
    ("variables", "language"),
    [
        ({"LANG": "zh_CN.UTF-8"}, "zh"),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C"}, "en"),
        ({"LANG": "en_US.UTF-8", "LANGUAGE": "zh_TW:en"}, "zh"),
        ({"LANG": "de_DE.UTF-8"}, "en"),
    ],
)
def test_the_locale_chooses_unless_one_was_named(monkeypatch, variables, language):
    monkeypatch.delenv("LANGUAGE")
    for name in ("LC_ALL", "LC_MESSAGES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with speaking("en"):
        assert current() == "en"
    assert current() == language


def test_values_stay_as_they_are():
    phrase = N_("{tool} is a high-risk tool", tool="blocked {0}")
    with speaking("zh"):
        assert (phrase, _(phrase)) == (
            "blocked {0} is a high-risk tool",
            "blocked {0} 是高风险工具",
        )


def test_the_person_is_asked_in_chinese_and_the_model_hears_english(supervisor, workspace):
    asked, arguments = [], {"path": "a.txt", "content": "x"}
    policy = {"session": {"mode": "confirm", "tools": ["write_file", "edit_file"]}}
    with speaking("zh"):
        supervisor(policy, approver=asked.append).call("write_file", arguments)
        unasked = supervisor(policy).call("write_file", arguments)
    assert "可以修改文件" in asked[0].text
    assert asked[0].reason == "write_file can change files, and the mode is confirm"
    assert asked[0].reason in unasked.findings[0].message
