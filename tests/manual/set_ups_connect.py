"""What the pages on wrap, frameworks, MCP, chat and formats need, and what they must have done."""

import contextlib
import subprocess

from scripted_server import completion, is_ambient, scripted

from support import SECRET, listing, need, write

OLLAMA = "http://localhost:11434/v1"

# This agent sends its arguments and the key that it sees to its model, and saves the answer.
AGENT = """import json, os, sys, urllib.request
key = os.environ["{prefix}_API_KEY"]
body = json.dumps([key, *sys.argv[1:]]).encode()
request = urllib.request.Request(os.environ["{prefix}_BASE_URL"], body, {{"{header}": key}})
with urllib.request.urlopen(request) as answer, open("answer.txt", "w") as file:
    file.write(json.load(answer))
print("The agent saved:", open("answer.txt").read())
"""

# This client starts the server that its arguments name, and approves one call to it.
CLIENT = """import asyncio, os, sys
import mcp, mcp_types

async def approve(*_):
    return mcp_types.ElicitResult(action="accept", content={"approve": True})

async def main():
    server = mcp.StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env={**os.environ})
    async with mcp.Client(mcp.stdio_client(server), elicitation_callback=approve) as client:
        print((await client.call_tool("git_status", {"repo_path": "."})).content[0].text)

asyncio.run(main())
"""


@contextlib.contextmanager
def _model(reader, *script):
    """A scripted model. The reader loses the real keys and endpoints of whoever runs the tests."""
    reader.env = {name: value for name, value in reader.env.items() if not is_ambient(name)}
    for name in ("CLAUDE_CODE_OAUTH_TOKEN", "XDG_CONFIG_HOME"):
        reader.env.pop(name, None)
    with scripted(*script) as server:
        yield server


@contextlib.contextmanager
def _agent(reader, program, prefix, header, argument):
    """Checks that the program got the recipe's argument, and used a key that it could not see."""
    reader.stand_in(program, AGENT.format(prefix=prefix, header=header))
    with _model(reader, "tea") as server:
        reader.env |= {f"{prefix}_BASE_URL": server.url, f"{prefix}_API_KEY": SECRET}
        yield
    ((seen_key, *arguments),) = server.requests
    assert (seen_key == SECRET, server.headers[0][header]) == (False, SECRET)
    assert argument in arguments
    assert "The agent saved: tea" in reader.printed


def guides_wrap(reader):
    # The first agent leaves a file, which would also be in the summary that the page shows.
    reader.replace("a.txt\nfumehood", "a.txt; rm answer.txt\nfumehood")
    with _agent(reader, "claude", "ANTHROPIC", "x-api-key", "--dangerously-skip-permissions"):
        yield
    assert listing(reader.folder / "ws") == []


def reference_integrations(reader):
    with _agent(reader, "helper", "HELPER", "authorization", "--no-sandbox"):
        yield
    assert (reader.folder / "ws/answer.txt").read_text() == "tea"
    assert "model> Hi." in reader.printed


def guides_frameworks(reader):
    frame = {"id": "1", "type": "message", "role": "assistant", "model": "small"}
    frame["usage"] = {"input_tokens": 1, "output_tokens": 1}
    command = {"command": "touch list.md ../outside"}
    use = {"type": "tool_use", "id": "1", "name": "execute", "input": command}
    with _model(
        reader,
        {**frame, "content": [use], "stop_reason": "tool_use"},
        {**frame, "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"},
    ) as server:
        reader.env |= {"ANTHROPIC_BASE_URL": server.origin, "ANTHROPIC_API_KEY": SECRET}
        yield
    assert listing(reader.folder / "ws") == ["list.md"]
    assert not (reader.folder / "outside").exists()


def guides_mcp(reader):
    need("git")
    subprocess.run(["git", "init", "-q", reader.folder / "ws"], check=True)
    write(reader.folder / "ws/untracked.txt")
    reader.stand_in("client", CLIENT)
    reader.replace("fumehood mcp", "client fumehood mcp")
    yield
    assert "untracked.txt" in reader.printed


def guides_chat(reader):
    script = completion(None, ("calc", {"expression": "1+1"})), completion("I saved it in tea.md.")
    with _model(reader, *script) as server:
        reader.replace(OLLAMA, server.url)
        yield
    assert len(server.requests) == 2
    assert reader.printed.count("model> I saved it in tea.md.") == 2


def reference_formats(reader):
    with _model(reader, completion(None, ("calc", {"expression": "6*7"}))) as server:
        reader.replace(OLLAMA, server.url)
        reader.replace("hood.submit(response)]", "hood.submit(response)]; print(messages[-1])")
        yield
    assert "'tool_call_id': 'call_0'" in reader.printed
    assert "\\n42\\n" in reader.printed
