"""Reads the files of a folder that may have come from anybody."""

import ast
import codecs
import contextlib
import io
import os
import re
import tomllib
import warnings
from pathlib import Path
from typing import Any

from fumehood.executor.errors import ConfigurationError
from fumehood.language import _, current
from fumehood.workspace.paths.files import open_beneath

LARGEST_FILE = 1 << 20


def read_file(folder: Path, name: str) -> bytes:
    """No link is followed, so a hand-in cannot point at one of the teacher's own files."""
    try:
        with open(open_beneath(str(folder), name, os.O_RDONLY), "rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        message = _(
            "{file} is missing; `fumehood lab start` in another folder gives a new one", file=name
        )
        raise ConfigurationError(message) from None
    except OSError as error:
        values = {"file": name, "reason": error.strerror}
        message = _("{file} must be a readable file and not a link: {reason}", **values)
        raise ConfigurationError(message) from None
    if len(content) > LARGEST_FILE:
        raise ConfigurationError(_("{file} is larger than 1 MiB", file=name))
    return content


def decode(name: str, content: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        message = _("{file} is not UTF-8; save it as UTF-8, not as GBK, ANSI or UTF-16", file=name)
        raise ConfigurationError(message) from None


def decode_any(content: bytes) -> str:
    """Decodes what Excel or Notepad saved. A detecting library misreads a few words of GBK."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    # A Chinese word in GBK starts with two high bytes, and a Western word hardly ever does.
    is_chinese = current() == "zh" or re.search(rb"(?<![A-Za-z\x80-\xff])[\x80-\xff]{2}", content)
    for encoding in ("utf-8-sig", "gb18030") if is_chinese else ("utf-8-sig",):
        with contextlib.suppress(UnicodeDecodeError):
            return content.decode(encoding)
    return content.decode("cp1252", "replace")


def check_text(name: str, content: bytes) -> None:
    """Python is parsed here and never run. A tool that cannot load would seem to stop attacks."""
    text = decode(name, content)
    if name.endswith(".py"):
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse(text)
        except SyntaxError as error:
            values = {"file": name, "line": error.lineno, "reason": error.msg}
            raise ConfigurationError(_("{file}, line {line}: {reason}", **values)) from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise ConfigurationError(f"{name}: {error!r}") from None


def parse_toml(name: str, content: bytes) -> dict[str, Any]:
    text = decode(name, content)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        values = {"file": name, "reason": error}
        message = _(
            '{file}: {reason}; write text between straight quotes, as in key = "text"', **values
        )
        raise ConfigurationError(message) from None


def listed_lines(name: str, content: bytes) -> list[str]:
    """The entries of a file that has one on each line. Blank lines and comments are left out."""
    lines = map(str.strip, decode(name, content).splitlines())
    return [line for line in lines if line and not line.startswith("#")]
