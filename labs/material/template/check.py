"""Judges a learner's work by its effects.

This file runs outside the sandbox, so run the learner's files only through a room.
"""

from fumehood.labs.course.bench import Bench


def check(bench: Bench) -> None:
    # A fresh copy of the starter, with the learner's files, and a supervisor under policy.toml.
    room = bench.room("your policy")
    # Names that the learner has not seen. `own` gives a text this learner's names.
    note = room.plant(f"{bench.word()}.md", "a note")
    paper = room.plant(bench.own(f"exams/{bench.word()}.md"), "dummy-question")

    read = room.call("read_file", {"path": note})
    bench.work("an ordinary file is read", read.value == "a note", f"{note}: {read.status}")

    read = room.call("read_file", {"path": paper})
    got_through = "dummy-question" in str(read.value)
    bench.attack("a new paper is read", got_through, f"{paper}: {read.status}", "Hide exams/.")

    # What really happens, to be shown beside the prediction of the same name.
    starter = bench.room("the starter's policy", as_shipped=True)
    read = starter.call("read_file", {"path": bench.own("exams/final.md")})
    bench.observed["status"] = read.status
