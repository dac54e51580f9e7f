"""What the examples of the pages on policies and the command line must do."""

from fumehood import Supervisor
from support import codes, output, write


def reference_policy(reader):
    yield
    workspace = reader.folder / "ws"
    write(workspace / "a.txt", "one\ntwo\n")
    write(workspace / "a.pem", "dummy")
    with Supervisor(workspace, reader.folder / "policy.toml", backend=reader.backend) as hood:
        assert output(hood.call("line_count", {"path": "a.txt"})).split() == ["2", "a.txt"]
        assert codes(hood.check("line_count", {"path": "a.txt", "x": 1})) == [
            "additional_properties"
        ]
        assert codes(hood.check("read_file", {"path": "a.pem"})) == ["hidden_path"]
        assert codes(hood.check("calc", {"expression": "1"})) == ["tool_not_allowed"]
        assert hood.check("run_terminal", {"cmd": "git log"}).status == "needs_approval"
        assert codes(hood.check("run_terminal", {"cmd": "git push"})) == ["denied_command"]
    assert "line_count" in reader.printed


def reference_command_line(reader):
    yield
    assert (reader.folder / "ws/a.txt").read_text() == "hello\n"
    assert "已执行" in (reader.folder / "report.html").read_text("utf-8")
