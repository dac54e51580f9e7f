"""Reads some lines of a text file, in constant memory whatever its size."""

import codecs
import io
import json
import sys

_CHUNK = 1 << 20


def read_lines(
    file: io.BufferedReader, first: int, column: int, count: int | None, room: int
) -> str:
    """`room` is for the text as JSON. Raises UnicodeError, or ValueError if the file is shorter.

    Three dots stand where a line is cut, so that redaction can find the rest of a secret there.
    """
    if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        file.seek(0)
    total = _skip_lines(file, first - 1)
    if total is not None:
        raise ValueError(f"offset {first} is past the end: the file has {total} lines")
    _skip_characters(file, column - 1)
    lines: list[str] = []
    left = room
    while len(lines) != count:
        data = file.readline(room)
        if not data:
            break
        if b"\0" in data:  # The file is binary or UTF-16.
            raise UnicodeError
        line = codecs.getincrementaldecoder("utf-8")().decode(data, final=len(data) < room)
        left -= len(json.dumps(line, ensure_ascii=False).encode())
        if left >= 0 and len(data) < room:
            lines.append(line)
            continue
        if not lines:
            shown = line[: room // 6]
            lines.append(f"{shown}...")
            rest = f"offset={first} and column={column + len(shown)}"
            print(f"line {first} is too long to show whole; its rest has {rest}", file=sys.stderr)
        print(f"the output is full; go on with offset={first + len(lines)}", file=sys.stderr)
        break
    return ("..." if column > 1 else "") + "".join(lines)


def _skip_characters(file: io.BufferedReader, count: int) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")()
    left = count
    while left:
        # No character is shorter than a byte, so this cannot read too far.
        data = file.readline(min(left, _CHUNK))
        left -= len(decoder.decode(data))
        if not data or data.endswith(b"\n"):
            length = count - left - bool(data)
            raise ValueError(
                f"column {count + 1} is past the end: the line has {length} characters"
            )


def _skip_lines(file: io.BufferedReader, count: int) -> int | None:
    """Skips `count` lines. Returns None if a line follows, or else the file's number of lines."""
    seen, is_open = 0, False
    while seen < count:
        chunk = file.read(_CHUNK)
        if not chunk:
            break
        found = chunk.count(b"\n")
        if seen + found >= count:
            found = count - seen
            file.seek(-len(chunk.split(b"\n", found)[-1]), io.SEEK_CUR)
        seen += found
        is_open = seen < count and not chunk.endswith(b"\n")
    return None if not count or file.peek(1) else seen + is_open
