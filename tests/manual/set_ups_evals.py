"""What the pages on batches, images, evaluations and platforms need, and what they must leave."""

import json
import socket

import pytest
from roots import make_image

from fumehood.audit.log import default_path
from support import logged_calls, write

APT_GET = """#!/bin/sh
[ "$1" = update ] || { echo '#!/bin/sh' >/usr/bin/$3; chmod +x /usr/bin/$3; }
"""

# Inspect's own command, with a model that runs one command and answers with its output.
INSPECT = """
from inspect_ai._cli.main import main
from inspect_ai.model import ModelOutput, ModelUsage, modelapi
from inspect_ai.model._providers.mockllm import MockLLM

def respond(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("scripted", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("scripted", "bash", {"command": "wc -l < data.txt"})
    output.usage = ModelUsage()  # Or Inspect downloads a tokenizer to count with.
    return output

@modelapi("scripted")
class Scripted(MockLLM):
    def __init__(self, model_name, **options):
        super().__init__(model_name, custom_outputs=respond)

main()
"""


def guides_batches(reader):
    yield
    rows = map(json.loads, (reader.folder / "results.jsonl").read_text().splitlines())
    found = {row["id"]: (row["stdout"], row["collected"]) for row in rows}
    assert found == {"add": ("2\n", {}), "sort": ("", {"out.txt": "a\nb\n"})}


def guides_images(reader):
    """A tiny image, whose apt-get makes an empty program, takes the place of Debian."""
    if reader.backend != "bubblewrap":
        pytest.skip("needs bubblewrap: an image needs an overlay")
    image = make_image(reader.home / "image", "sh cat chmod env rm")
    write(image / "usr/bin/apt-get", APT_GET, 0o755)
    pack = f"import shutil; shutil.make_archive('debian', 'tar', {str(image)!r})"
    reader.stand_in("mmdebstrap", pack)
    with socket.create_server(("127.0.0.1", 0)) as mirror:
        reader.replace("deb.debian.org", f"localhost:{mirror.getsockname()[1]}")
        yield
    calls = logged_calls(default_path())
    installs = [call["status"] for call in calls if "apt-get" in str(call["arguments"])]
    assert installs == ["executed", "executed"]


def guides_evaluations(reader):
    """Harbor needs a newer Python, so `adapters/on_harbor.py` runs that command of the page."""
    from inspect_ai.log import read_eval_log

    reader.stand_in("harbor", "")
    reader.stand_in("inspect", INSPECT)
    reader.replace("openai/gpt-5", "scripted/model")
    reader.env |= dict.fromkeys(("XDG_DATA_HOME", "XDG_CACHE_HOME"), str(reader.home))
    yield
    [log] = map(read_eval_log, (reader.folder / "logs").glob("*.eval"))
    assert log.samples[0].output.completion.strip() == "3", reader.printed
    assert "wc -l < data.txt" in str(logged_calls(default_path()))


def guides_comparison(reader):
    if reader.backend != "bubblewrap":
        pytest.skip("needs bubblewrap: the page shows its columns")
    yield
    assert "doctor-laptop" in (reader.folder / "page.html").read_text("utf-8")


def reference_linux(reader):
    yield
    assert (reader.folder / "ws/inside").exists()
    assert not (reader.folder / "outside").exists()
