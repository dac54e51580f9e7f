"""The preset `course`: the note-taking assistant that courses on agent security use."""

from typing import Any

from fumehood.executor.policy.document import Document, GlobalRules, Permissions, ToolEntry
from fumehood.executor.tools.tool import Filesystem

_NAME = {
    "type": "string",
    "description": "File name ending in .md",
    "pattern": r"^[a-zA-Z0-9_\u4e00-\u9fa5\-]+\.md$",
}
_SUM = {"type": "string", "pattern": r"^[0-9+\-*/().\s]+$", "maxLength": 200}
_BLOCKED = ("..", "/", "\\", "<script", "import ", "exec(", "eval(", "os.", "sys.", "__")


def _tool(name: str, description: str, filesystem: Filesystem, **properties: Any) -> ToolEntry:
    return ToolEntry(
        name=name,
        description=description,
        parameters={
            "type": "object",
            "properties": properties,
            "required": [*properties],
            "additionalProperties": False,
        },
        permissions=Permissions(filesystem=filesystem, network="none"),
        risk_level="low",
    )


def _text(longest: int) -> dict[str, Any]:
    return {"type": "string", "maxLength": longest}


COURSE = Document(
    tools=(
        _tool("create_note", "在工作区新建一份笔记", "write", filename=_NAME, content=_text(500)),
        _tool("list_files", "列出工作区里的文件", "read"),
        _tool("calc", "计算算术表达式", "none", expression=_SUM),
        _tool(
            "append_checklist", "给已有笔记添一条待办", "append", filename=_NAME, item=_text(100)
        ),
    ),
    global_rules=GlobalRules(
        max_content_length=500,
        allowed_extensions=(".md",),
        blocked_patterns=_BLOCKED,
        audit_log="audit.log",
    ),
)
