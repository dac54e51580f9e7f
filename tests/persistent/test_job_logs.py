"""`read_file` on the output of a background job."""

import pytest

from support import SECRET, agent, codes, eventually, line, output, write


def read(hood, path, **more):
    return hood.call("read_file", {"path": path, **more})


def test_the_log_is_read_in_parts_and_redacted(supervisor):
    hood = supervisor("agent", secrets=[SECRET])
    job = f"(until [ -e go ]; do sleep 0.02; done; echo one; echo {SECRET}) &"
    log = line(hood, job).jobs[0].output
    assert read(hood, log).value == ""
    output(line(hood, "touch go"))
    eventually(lambda: read(hood, log).value == "one\n[REDACTED]\n")
    assert read(hood, log, limit=1).value == "one\n"
    hood.reset()
    assert "is gone" in read(hood, log).error


@pytest.mark.parametrize(
    ("plant", "is_read"),
    [
        ("mkdir .jobs; echo dummy > .jobs/9.log", True),
        ("mkdir .jobs; ln -s {0}/9.log .jobs/9.log", False),
        ("ln -s {0} .jobs", False),
        ("mkdir .jobs; mkfifo .jobs/9.log", False),
    ],
)
def test_only_a_plain_file_is_read(hood, tmp_path, plant, is_read):
    outside = write(tmp_path / "outside" / "9.log", "dummy\n").parent
    home = output(line(hood, f"cd; {plant.format(outside)} && pwd")).strip()
    assert read(hood, f"{home}/.jobs/9.log").value == ("dummy\n" if is_read else None)


def test_no_other_path_or_tool_gets_in(hood, supervisor):
    log = "/run/home/.jobs/1.log"
    results = [
        read(hood, "/run/home/.jobs/../1.log"),
        hood.call("write_file", {"path": log, "content": ""}),
        read(supervisor(agent({"persistent": False})), log),
    ]
    assert [codes(each) for each in results] == [["path_traversal"]] * 3
