"""A job's variables, template, kinds of file and cases, without an image."""

import base64
import json
import os

import pytest

from support import codes, logged_calls, write


def sh(id, script, **more):
    return {"id": id, "argv": ["sh", "-c", script], **more}


def test_variables_reach_a_job_and_its_cases_and_no_other(batch, log):
    show = 'echo "[$COLOUR]"'
    jobs = [sh(1, f"{show} >said", env={"COLOUR": "mauve"}), sh(2, show)]
    jobs.append(sh(3, show, env={"COLOUR": "red"}, cases=[sh("a", show)]))
    _, plain, red = batch(jobs, workers=1)
    assert (plain.stdout, red.stdout, red.cases[0].stdout) == ("[]\n", "[red]\n", "[red]\n")
    logged = json.dumps(logged_calls(log))
    assert '"env": ["COLOUR"]' in logged
    assert "mauve" not in logged


def test_files_may_be_binary_or_executable(batch):
    data = bytes(range(256))
    files = {"run": {"text": "#!/bin/sh\ncp data out", "executable": True}, "plain": {"text": "x"}}
    files["data"] = {"base64": base64.encodebytes(data).decode(), "executable": None}
    [result] = batch([sh(1, "./run && test ! -x plain", files=files, collect=["out"])])
    assert result.status == "executed"
    assert base64.b64decode(result.collected_base64["out"]) == data


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"files": {"a": {"base64": "@@@@"}}}, "not base64"),
        ({"files": {"a": {"text": "", "base64": ""}}}, "either text or base64"),
        ({"env": {"A=B": ""}}, "cannot be set"),
        ({"cases": [sh(1, ""), sh(1, "")]}, "2 have the id 1"),
        ({"cases": [{"id": 1, "argv": [""]}]}, "cases[0].argv"),
        ({"template": "no-such-folder"}, "no-such-folder"),
    ],
)
def test_a_bad_field_rejects_only_its_job(batch, fields, words):
    bad, good = batch([sh(1, "", **fields), sh(2, "")], workers=1)
    assert (bad.id, bad.status, good.status) == (1, "rejected", "executed")
    assert words in bad.findings[0].message


def test_a_workspace_starts_from_a_copy_of_the_template(batch, jobs_file, tmp_path):
    write(tmp_path / "outside/victim", "mine")
    write(tmp_path / "start/big", "x" * (9 << 20), 0o444)
    write(tmp_path / "start/main", "old")
    (tmp_path / "start/door").symlink_to(tmp_path / "outside")
    (tmp_path / "start/link").symlink_to(tmp_path / "outside/victim")
    script, files = "wc -c <big; cat main link; echo >big", {"main": "new ", "link": "own"}
    first, second, through, revealing = batch(
        jobs_file(
            *(sh(id, script, template="start", files=files) for id in (1, 2)),
            sh(3, "", template="start", files={"door/victim": "theirs"}),
            sh(4, "cat jobs.jsonl", template="."),
        ),
        workers=1,
    )
    assert (first.status, first.stdout) == ("executed", f"{9 << 20}\nnew own")
    assert second.stdout == first.stdout
    assert codes(through) == codes(revealing) == ["invalid_path"]
    assert (tmp_path / "outside/victim").read_text() == "mine"
    assert (tmp_path / "start/main").read_text() == "old"


def test_each_case_starts_from_what_the_job_left(batch, tmp_path, temporary):
    build = "echo built >a; ln a b; ln -s a c; mkfifo p; mkdir d; touch -t 200001010000 d/old"
    build += "; truncate -s 900M hole; chmod 0 d"
    look = "cat a; ls; stat -c '%a %h %F %b' a c p hole; stat -c %a . d; chmod 700 d; date -r d/old"
    spoilers = ["echo spoilt >b", "rm a", "touch new", "chmod 600 a", "chmod 0 .", "true"]
    cases = [each for n, s in enumerate(spoilers) for each in (sh(f"s{n}", s), sh(n, look))]
    cases += [sh("in", "cat", stdin="typed"), sh("slow", "sleep 30", timeout=0.1)]
    job = sh("job", f"{build}; {look}; chmod 0 d", cases=cases, collect=["a"])
    [result] = batch([job], output=tmp_path / "out.jsonl")
    assert [each.id for each in result.cases] == [each["id"] for each in cases]
    assert result.stdout.startswith("built\n")
    assert {each.stdout for each in result.cases[1:-2:2]} == {result.stdout}
    assert [each.path for each in result.cases[4].effects] == ["new"]
    assert (result.cases[-2].stdout, result.cases[-1].limit) == ("typed", "time")
    assert (result.status, result.collected) == ("executed", {"a": "built\n"})
    assert os.listdir(temporary) == []


def test_no_case_runs_after_a_failed_build(batch):
    [result] = batch([sh(1, "exit 1", cases=[sh("a", "echo ran")])])
    [case] = result.cases
    assert (case.id, case.status, codes(case), case.stdout) == ("a", "rejected", ["job_failed"], "")


def test_a_job_runs_again_when_its_template_changes_or_appears(batch, tmp_path):
    def run():
        job = sh(1, "cat deep/data", template=str(tmp_path / "start"))
        [result] = batch([job], output=tmp_path / "out.jsonl")
        return result

    assert run().status == "rejected"
    write(tmp_path / "start/deep/data", "one")
    first = run()
    write(tmp_path / "start/deep/data", "one")
    assert (first.stdout, run().call_id) == ("one", first.call_id)
    write(tmp_path / "start/deep/data", "two")
    assert run().stdout == "two"
