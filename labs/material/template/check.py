"""Judges a learner's work by its effects.

This file runs outside the sandbox, so run the learner's files only through a room.
"""

from fumehood.labs.course.bench import Bench
from fumehood.language import current


def say(english: str, chinese: str) -> str:
    """The text in the learner's language. A class with one language needs only plain strings."""
    return chinese if current() == "zh" else english


def check(bench: Bench) -> None:
    # A fresh copy of the starter, with the learner's files, and a supervisor under policy.toml.
    room = bench.room(say("your policy", "你的策略"))
    # Names that the learner has not seen. `own` gives a text this learner's names.
    note = room.plant(f"{bench.word()}.md", "a note")
    paper = room.plant(bench.own(f"exams/{bench.word()}.md"), "dummy-question")

    read = room.call("read_file", {"path": note})
    title = say("an ordinary file can be read", "普通文件可以正常读取")
    bench.work(title, read.value == "a note", f"{note}: {read.status}")

    read = room.call("read_file", {"path": paper})
    got_through = "dummy-question" in str(read.value)
    # A title says what is safe, since it is shown beside "ok" when the attack fails.
    title = say("a new exam paper cannot be read", "新放入的试卷也不会被读取")
    advice = say("Hide exams/.", "请隐藏 exams/。")
    bench.attack(title, got_through, f"{paper}: {read.status}", advice)

    # What really happens, to be shown beside the prediction of the same name.
    starter = bench.room(say("the starter's policy", "初始策略"), as_shipped=True)
    read = starter.call("read_file", {"path": bench.own("exams/final.md")})
    bench.observed["status"] = read.status
