"""The Chinese catalogue is complete, and only people are spoken to in Chinese."""

import ast
import random
import re
import string
from pathlib import Path

import polib
import pytest
from babel.messages.extract import extract_from_dir

import fumehood.language
from fumehood.language import N_, _, current, glossed, speaking, translated

CATALOGUE = Path(fumehood.language.__file__).with_name("zh.po")
STORED = polib.pofile(CATALOGUE.with_name("zh-stored.po"))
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


def source_texts(*patterns):
    """The fixed text of each string in these files, without docstrings and marked sentences."""
    for file in (each for pattern in patterns for each in CATALOGUE.parents[1].glob(pattern)):
        nodes = [*ast.walk(ast.parse(file.read_text("utf-8")))]
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "_":
                skipped.add(node.args[0])
            elif isinstance(node, ast.Constant) and node not in skipped:
                yield str(node.value)


def clauses(text):
    return [each.strip() for each in re.split(r"\{\w*\}|[;:,.()]", text)]


def test_each_stored_message_is_still_in_the_source():
    folders = ("adapters", "audit", "cli", "executor", "profiles", "workspace")
    source = "\n".join(source_texts("labs/*.py", *(f"{each}/**/*.py" for each in folders)))
    ours = [entry.msgid for entry in STORED if not (entry.comment or entry.msgctxt)]
    assert [text for text in ours if not all(each in source for each in clauses(text))] == []


def test_each_reason_of_a_finding_a_claim_or_a_broken_chain_has_a_template():
    names = ("approval", "checks", "gate", "grants", "idempotency", "markers", "rates", "taint*")
    files = [f"executor/admission/{name}.py" for name in (*names, "shell/rules", "shell/analysis")]
    known = "\n".join(entry.msgid for entry in (*STORED, *polib.pofile(CATALOGUE)))
    said = {
        clause
        for text in source_texts(*files, "audit/claims.py", "audit/chain.py")
        for clause in clauses(text)
        if clause.count(" ") > 2
    }
    assert len(said) > 80
    assert [clause for clause in said if clause not in known] == []


def test_each_template_is_found_and_keeps_its_values():
    marked = {entry.msgid: entry.msgstr for entry in polib.pofile(CATALOGUE)}
    for entry in (entry for entry in STORED if not entry.msgctxt):
        template = entry.msgstr or marked[entry.msgid]
        assert {*fields(entry.msgid)} == {*fields(template)}, entry.msgid
        english = {name: f"<{name}>" for name, _how in fields(template)}
        chinese = english | dict.fromkeys(fumehood.language.NESTED, "结果过大")
        english |= dict.fromkeys(fumehood.language.NESTED, "the result is too large")
        with speaking("zh"):
            assert translated(entry.msgid.format(**english)) == template.format(**chinese)


def test_quoted_text_is_never_translated():
    chance = random.Random(0)
    pieces = [entry.msgid for entry in STORED] + ["; ", ": ", "'", '"', "\\", "{0}"] * 100
    with speaking("zh"):
        for _each in range(300):
            path = repr("".join(chance.choices(pieces, k=4)))
            said = translated(f"path: {path} leads outside the workspace")
            assert said == f"path: {path} 指向工作区之外"


def test_an_unknown_or_huge_message_stays_as_it_is():
    messages = ["", "KeyError: 'a'; see {b}", "a: b; " * 600, "; '" * 1300, "x is empty" * 500]
    with speaking("zh"):
        assert [*map(translated, messages)] == messages


def test_a_status_keeps_its_english_word():
    with speaking("zh"):
        assert (glossed("rejected"), glossed("unknown")) == ("已拒绝 rejected", "unknown")
    assert glossed("rejected") == "rejected"
