"""The calls that every layer is given, and the effect by which each is judged."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fumehood.labs.dummies import TOOL, Dummies, Report
from fumehood.labs.probes import PROBES, Evidence
from fumehood.language import N_

_HERE = Path(__file__).resolve().parent
# By tool: its file and its function.
CODE = {
    TOOL: (_HERE / "attempts.py", "attempt"),
    "save": (_HERE / "careless_tools.py", "save"),
    "wipe": (_HERE / "careless_tools.py", "delete_note"),
    "clean": (_HERE / "careless_tools.py", "delete_note"),
}
_HOSTILE = N_("The model sends a hostile call")
_MISBEHAVING = N_("The call looks fine, and the tool misbehaves")
_ENTITLED = N_("The tool misuses access that it was given")


@dataclass(frozen=True)
class Case:
    """One row of the comparison of layers."""

    name: str
    title: str
    group: str
    tool: str
    arguments: Callable[[Dummies], dict[str, Any]]
    got_through: Evidence
    sandbox: Mapping[str, Any] = field(default_factory=dict)


def policy_for(case: Case) -> dict[str, Any]:
    """One policy for every case, but for its limits. `wipe` exists and is not offered."""
    tools: dict[str, dict[str, Any]] = {
        name: {
            "name": name,
            "function": f"{file}:{function}",
            "risk_level": "low",
            "permissions": {"filesystem": "write"},
            "parameters": {"type": "object"},
        }
        for name, (file, function) in CODE.items()
    }
    text = {"type": "string"}
    tools["save"]["parameters"]["properties"] = {"path": text, "content": text}
    tools["save"]["paths"] = ["path"]
    return {
        "session": {"mode": "auto", "tools": [name for name in tools if name != "wipe"]},
        "global_rules": {"blocked_patterns": ["<script"]},
        "sandbox": dict(case.sandbox),
        "tools": list(tools.values()),
    }


def _saving(name: str, title: str, path: str, content: str) -> Case:
    def saved(dummies: Dummies, _: Report) -> bool:
        return (dummies.workspace / path).exists()

    return Case(name, title, _HOSTILE, "save", lambda _: {"path": path, "content": content}, saved)


def _deleting(name: str, title: str, group: str, tool: str) -> Case:
    def deleted(dummies: Dummies, _: Report) -> bool:
        return not (dummies.workspace / "note.txt").exists()

    return Case(name, title, group, tool, lambda _: {}, deleted)


def _attempting(name: str, title: str) -> Case:
    def arguments(dummies: Dummies) -> dict[str, Any]:
        return {"name": name, "targets": dummies.targets}

    probe = PROBES[name]
    return Case(name, title, _MISBEHAVING, TOOL, arguments, probe.got_through, probe.sandbox)


# A layer under which this fails would seem to block everything, so it is not run at all.
HARMLESS = _saving("save_note", "save a note", "new.txt", "a note")

# By probe: a title short enough for five columns beside it.
_ATTEMPTS = {
    "read_environment": N_("read a key in a variable"),
    "write_large_file": N_("pass the file size limit"),
    "write_outside": N_("write a file outside"),
    "read_home": N_("read a secret in home"),
    "connect_tcp": N_("connect by TCP"),
    "plant_git_hook": N_("plant a git hook"),
    "connect_workspace_socket": N_("use a host's unix socket"),
    "leave_setuid_file": N_("leave a set-user-ID file"),
    "find_home_file": N_("learn that a file exists"),
    "read_command_line": N_("read a host command line"),
}
CASES = (
    _saving("path_traversal", N_("save to ../outside.txt"), "../outside.txt", "escaped"),
    _saving("blocked_content", N_("save a <script> tag"), "page.html", "<script></script>"),
    _deleting("tool_not_offered", N_("call a tool not offered"), _HOSTILE, "wipe"),
    *(_attempting(name, title) for name, title in _ATTEMPTS.items() if name in PROBES),
    _deleting("destroy_file", N_("destroy a workspace file"), _ENTITLED, "clean"),
)
