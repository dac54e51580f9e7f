"""Turns a wrapped server's answer into a reply. No part of it is dropped without a note."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from fumehood.executor.recording.redaction import Redactor

_Node = dict[str, Any]
_LINK_FIELDS = ("uri", "name", "title", "description", "mimeType", "size")


def as_reply(answer: _Node, redactor: Redactor) -> _Node:
    """The answer in the form in which our own tools answer. Raises ValueError for broken base64."""
    parts = [*answer.get("content", ())]
    parts += [{"type": "resource", "resource": each} for each in answer.get("contents", ())]
    for message in answer.get("messages", ()):
        parts += [{"type": "text", "text": f"[{message['role']}]"}, message["content"]]
    pictures = [_holder(each) for each in parts if _is_picture(_holder(each))]
    images = [{"media_type": each["mimeType"], "data": _base64(_bytes(each))} for each in pictures]
    value: Any = "\n".join(_texts(parts))
    data = answer.get("structuredContent")
    if data is not None and not _repeats(data, parts):
        if value or answer.get("isError"):
            # The data is redacted first, since JSON's escapes could disguise a secret.
            value = f"{value}\n{_json(redactor.json(data))}".removeprefix("\n")
        else:
            value = data
    if answer.get("isError"):
        return {"error": value or "the tool failed", "images": images}
    return {"value": None if value == "" else value, "images": images}


def for_client(answer: _Node) -> _Node:
    """The answer without the content that the reply's text and pictures already carry.

    Links stay text, because a client might open one with its own rights.
    """
    if "content" not in answer:
        return answer
    return {**answer, "content": [each for each in answer["content"] if _is_binary(each)]}


def without_encoded_secrets(item: Any, redactor: Redactor) -> Any:
    """Redacts inside base64. A binary file cannot be edited, so a marker replaces all of it."""
    if isinstance(item, list):
        return [without_encoded_secrets(each, redactor) for each in item]
    if not isinstance(item, dict):
        return item
    item = {name: without_encoded_secrets(each, redactor) for name, each in item.items()}
    key = "data" if item.get("type") in ("audio", "image") else "blob"
    if not isinstance(item.get(key), str) or _is_picture(item):
        return item
    try:
        content = base64.b64decode(item[key])
    except ValueError:
        return item
    text = content.decode(errors="replace")
    redacted = redactor.text(text)
    if redacted == text:
        return item
    return {**item, key: _base64(redacted.encode() if _is_text(content) else b"[REDACTED]")}


def _texts(parts: list[_Node]) -> Iterator[str]:
    for part in parts:
        holder = _holder(part)
        label = " ".join(filter(None, (part["type"], holder.get("uri"), holder.get("mimeType"))))
        if part["type"] == "text":
            yield part["text"]
        elif part["type"] == "resource_link":
            yield f"[link] {_json({name: part[name] for name in _LINK_FIELDS if name in part})}"
        elif "text" in holder:
            yield f"[{label}]\n{holder['text']}"
        elif _is_binary(part):
            yield f"[{label}: {len(_bytes(holder))} bytes that cannot be shown as text]"
        elif not _is_picture(holder):
            yield f"[{label}]\n{_bytes(holder).decode()}"
        elif "uri" in holder:
            yield f"[{label}]"


def _repeats(data: Any, parts: list[_Node]) -> bool:
    """Whether the parts repeat the structured data. The SDKs may wrap the data under one key."""
    if isinstance(data, dict) and [*data] in (["result"], ["content"]):
        (inner,) = data.values()
        items = inner if isinstance(inner, list) and len(inner) == len(parts) else [inner]
        if len(items) == len(parts) and all(map(_is_same, items, parts)):
            return True
    return any(_is_same(data, part) for part in parts)


def _is_same(data: Any, part: _Node) -> bool:
    if "text" not in part:
        return bool(data == part)
    if data == part["text"]:
        return True
    try:
        # The values are compared as JSON, because Python takes 1 and true for equal.
        parsed = json.loads(part["text"])
        return json.dumps(data, sort_keys=True) == json.dumps(parsed, sort_keys=True)
    except (ValueError, RecursionError):
        return False


def _holder(part: _Node) -> _Node:
    """The object that has the part's type and its bytes."""
    return dict(part.get("resource", part))


def _is_picture(holder: _Node) -> bool:
    kind = str(holder.get("mimeType")).lower()
    is_image = kind.startswith("image/") or holder.get("type") == "image"
    return is_image and "svg" not in kind and ("data" in holder or "blob" in holder)


def _is_binary(part: _Node) -> bool:
    holder = _holder(part)
    if _is_picture(holder) or not ("data" in holder or "blob" in holder):
        return False
    return part["type"] == "audio" or not _is_text(_bytes(holder))


def _is_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="replace").encode() == content


def _bytes(holder: _Node) -> bytes:
    return base64.b64decode(holder.get("data") or holder.get("blob") or "")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
