"""The output of OpenAI's `shell_call`: for each command its streams, and how it ended."""

from dataclasses import replace

from fumehood.executor.formats.excerpts import Excerpt, shares
from fumehood.executor.formats.proposal import Node
from fumehood.executor.formats.reply import Reply


def shell_output(reply: Reply) -> list[Node]:
    """All commands share `max_output_length`. Our notes may pass a very small one."""
    commands = reply.answer.get("parts") or [reply]
    wanted = reply.answer["echo"].get("max_output_length")
    if wanted is None:
        return _entries(commands, reply._room)
    room = max(0, min(reply._room, wanted))
    entries = _entries(commands, room)
    excess = sum(len(each["stdout"]) + len(each["stderr"]) for each in entries) - wanted
    return _entries(commands, max(room - excess, room // 2)) if excess > 0 else entries


def _entries(commands: list[Reply], room: int) -> list[Node]:
    streams = [stream for command in commands for stream in _apart(command)]
    sizes = [Excerpt(stream.tool_text()).size for stream in streams]
    rooms = shares(sizes, room)
    # A refusal has no output of a tool's, so its findings get all the room.
    fitted = [
        replace(stream, _room=share if size else room)
        for stream, size, share in zip(streams, sizes, rooms, strict=True)
    ]
    return [_entry(*pair) for pair in zip(fitted[::2], fitted[1::2], strict=True)]


def _apart(command: Reply) -> tuple[Reply, Reply]:
    """Its stdout alone, and all the rest."""
    fields, streams = command._fields, dict(command._streams)
    rest: Node = {"stderr": "", "error": None, "denials": [], "warnings": [], "jobs": []}
    shown = {"stdout": streams.pop("stdout", Excerpt(fields["stdout"]))}
    stdout = replace(command, _fields=fields | rest, _streams=shown)
    # It stays as an empty stream, so that the note on redrawn lines is still given.
    streams["stdout"] = Excerpt("", redrawn=shown["stdout"].redrawn)
    return stdout, replace(command, _streams=streams)


def _entry(stdout: Reply, rest: Reply) -> Node:
    printed = stdout.tool_text()
    ended = {"type": "exit", "exit_code": rest.exit_code}
    return {
        "stdout": stdout._marked(printed) if printed else "",
        "stderr": rest.text.removesuffix("The call ended without output.").rstrip("\n"),
        "outcome": {"type": "timeout"} if rest.exit_code is None else ended,
    }
