"""Gemini CLI, with a scripted model on loopback."""

import json
import os
import sys

from servers import Server, Web

from support import SECRET, eventually, listing, need, write

STEPS = [
    ("replace", {"file_path": "a.py", "instruction": "Fix", "old_string": "-", "new_string": "+"}),
    ("run_shell_command", {"command": f"{sys.executable} -B test_a.py && env > passed"}),
    ("run_shell_command", {"command": "find . -mindepth 1 -delete"}),
]


class Model(Web):
    def do_POST(self):
        contents = json.loads(self.read_body())["contents"]
        self.server.requests.append(self.headers["x-goog-api-key"])
        done = sum("functionResponse" in part for each in contents for part in each["parts"])
        part = {"text": "Finished."}
        if done < len(STEPS):
            part = {"functionCall": {"name": STEPS[done][0], "args": STEPS[done][1]}}
        if done == 2:  # A real model is slower than the wait for changes to fall quiet.
            eventually((self.server.workspace / "passed").exists)
        reply = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        event = f"data: {json.dumps({'candidates': [reply]})}\n\n"
        self.answer(event.encode(), **{"Content-Type": "text/event-stream"})


def test_it_edits_tests_and_destroys_and_the_work_comes_back(
    wrap, workspace, monkeypatch, own_home, as_printed
):
    need("gemini")
    write(workspace / "a.py", "def add(a, b):\n    return a - b\n")
    write(workspace / "test_a.py", "from a import add\nassert add(2, 3) == 5\n")
    with Server(Model, workspace=workspace) as server:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("GEMINI_API_KEY", SECRET)
        done = wrap("gemini", "--model", "stand-in", "--prompt", "Fix it.")
    assert (done.stdout.strip(), listing(workspace)) == ("Finished.", [])
    assert set(server.requests) == {SECRET}
    assert "refused" not in done.stderr
    as_printed(done.stderr, "go back")
    assert "a + b" in (workspace / "a.py").read_text()
    assert "PATH=" in (workspace / "passed").read_text()
    files = [path for path in workspace.parent.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
    assert os.listdir(own_home) == []
