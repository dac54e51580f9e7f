"""smolagents: our tools, and an executor that runs a `CodeAgent`'s code in the sandbox."""

import ast
import contextlib
import contextvars
import json
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

from smolagents import Tool
from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
from smolagents.tools import validate_tool_arguments

from fumehood import ConfigurationError, Result, Supervisor, json_values
from fumehood.adapters.framework_tools import Definition, definitions

__all__ = ["FumehoodExecutor", "tools"]
_INSIDE = (Path(__file__).parent / "inside" / "tool_calls.py").read_text("utf-8")
_SETUP = """import json as _json
if "_host" not in globals():
    exec({source!r}, _names := {{"__name__": "tool_calls"}})
    _host = _names["Host"]({address!r})
globals().update({{name: _host.tool(name) for name in {tools!r}}}, **_json.loads({variables!r}))"""
_LONGEST_LITERAL = 100_000


def tools(hood: Supervisor) -> list[Tool]:
    """smolagents cannot pause a run, so the supervisor's own approver is asked."""
    return [_Tool(hood, each) for each in definitions(hood)]


class _Tool(Tool):  # type: ignore[misc]
    """One of the policy's tools."""

    output_type = "string"
    skip_forward_signature_validation = True

    def __init__(self, hood: Supervisor, definition: Definition) -> None:
        super().__init__()
        self.hood, self.tool = hood, definition.tool
        self.name, self.description = re.sub(r"\W", "_", definition.name), definition.description
        required = definition.parameters.get("required", ())
        self.inputs = {
            name: {"type": "any", "description": "", **(schema if isinstance(schema, dict) else {})}
            | ({} if name in required else {"nullable": True})
            for name, schema in definition.parameters.get("properties", {}).items()
        }

    def forward(self, /, *positional: Any, **named: Any) -> str:
        return self.hood.call(self.tool, _by_name(self, positional, named)).text


class FumehoodExecutor(PythonExecutor):  # type: ignore[misc]
    """A `CodeAgent`'s `executor`. Each piece of code is a call to `run_python`.

    The agent's other tools run where they always do, in this process. Only JSON passes between.
    """

    def __init__(self, hood: Supervisor) -> None:
        offered = [each.name for each in hood.tool_info()]
        if "run_python" not in offered or not hood.policy.to_dict()["session"]["persistent"]:
            raise ConfigurationError(
                'a CodeAgent needs run_python and persistent = true, as in the "agent" preset'
            )
        self._hood, self._address = hood, "/tmp/.tool-calls"
        self._tools: dict[str, Any] = {}
        self._variables, self._is_set_up = "{}", False
        # smolagents looks here for what the code printed before it failed.
        self.state = {"_print_outputs": ""}

    def send_tools(self, tools: dict[str, Any]) -> None:
        # The Python is busy with the code that would call it.
        busy = [name for name, each in tools.items() if getattr(each, "tool", "") == "run_python"]
        self._tools = {name: each for name, each in tools.items() if name not in busy}
        self._is_set_up = False

    def send_variables(self, variables: dict[str, Any]) -> None:
        try:
            self._variables, self._is_set_up = json.dumps(variables, allow_nan=False), False
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"the code's variables must be JSON: {error}") from None

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        self._set_up()
        answers: list[Any] = []
        ended, context = threading.Event(), contextvars.copy_context()
        server = threading.Thread(target=context.run, args=(self._serve, ended, answers))
        server.start()
        try:
            result = self._hood.call("run_python", {"code": code_action})
        finally:
            ended.set()
            server.join()
        logs = self.state["_print_outputs"] = result.stdout + result.stderr
        if result.status != "executed":
            self._is_set_up = False  # Its Python may have been replaced.
            raise InterpreterError(result.text)
        return CodeOutput(answers[0] if answers else _value(result), logs, bool(answers))

    def _set_up(self) -> None:
        if self._is_set_up:
            return
        parts = {"source": _INSIDE, "address": self._address, "variables": self._variables}
        code = _SETUP.format(tools=[*self._tools], **parts)
        result = self._hood.call("run_python", {"code": code}, approver=_our_own_code)
        if result.status != "executed":
            raise InterpreterError(result.text)
        self._variables, self._is_set_up = "{}", True

    def _serve(self, ended: threading.Event, answers: list[Any]) -> None:
        """Answers the code's requests until it has ended."""
        command = [sys.executable, "-I", "-S", "-c", _INSIDE, self._address]
        options: dict[str, Any] = {"persistent": True, "cancel": ended, "cwd": os.curdir}
        answer = ""
        with contextlib.suppress(ConfigurationError):  # The supervisor is closing.
            while not ended.is_set():
                relay = self._hood.exec(
                    command, stdin=answer, action="pass on a tool call", **options
                )
                if relay.status != "executed":
                    return
                answer = json.dumps(self._answer(relay, answers), default=str)

    def _answer(self, relay: Result, answers: list[Any]) -> tuple[bool, Any]:
        """The request is the model's, so it is checked as a call in JSON would be."""
        try:
            if relay.truncated:
                raise ValueError("its arguments are larger than the policy's max_output")
            match json_values(relay.stdout):
                case [[str(name), list(positional), dict(named)]] if name in self._tools:
                    tool = self._tools[name]
                case _:
                    raise ValueError("this is no call to one of the agent's tools")
            arguments = _by_name(tool, positional, named)
            if not isinstance(tool, _Tool):
                validate_tool_arguments(tool, arguments)
            value = tool(**arguments)
        except Exception as error:
            return True, str(error)
        if name == "final_answer":
            answers.append(value)
            return False, None
        return False, value


def _our_own_code(_: object) -> bool:
    """The approver of the code above, in which a model has no say."""
    return True


def _by_name(tool: Any, positional: Any, named: dict[str, Any]) -> dict[str, Any]:
    names = [*tool.inputs][: len(positional)]
    if len(names) < len(positional) or named.keys() & names:
        raise TypeError(f"its arguments are {', '.join(tool.inputs) or 'none'}, each given once")
    return dict(zip(names, positional, strict=True)) | named


def _value(result: Result) -> Any:
    """The last expression, if its `repr` is a literal, and otherwise that text."""
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if len(result.value) <= _LONGEST_LITERAL:
            return ast.literal_eval(result.value)
    return result.value
