"""smolagents: our tools, and an executor that runs a `CodeAgent`'s code in the sandbox."""

import ast
import contextlib
import contextvars
import json
import keyword
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

from smolagents import Tool
from smolagents.local_python_executor import (
    DEFAULT_MAX_LEN_OUTPUT,
    CodeOutput,
    InterpreterError,
    PythonExecutor,
)
from smolagents.tools import validate_tool_arguments
from smolagents.utils import truncate_content

from fumehood import ConfigurationError, Result, Supervisor, json_values
from fumehood.adapters.framework_tools import Definition, definitions
from fumehood.adapters.inside.tool_calls import as_json
from fumehood.adapters.smolagents_inputs import inputs, takes_null

__all__ = ["FumehoodExecutor", "tools"]
_INSIDE = (Path(__file__).parent / "inside" / "tool_calls.py").read_text("utf-8")
_SETUP = """import json as _json
if "_host" not in globals():
    _names = {{"__name__": "tool_calls"}}
    exec({source!r}, _names)
    _host = _names["HostTools"]({address!r})
globals().update({{name: _host.tool(name) for name in {tools!r}}}, **_json.loads({variables!r}))"""
_LONGEST_LITERAL = 100_000
_NO_PICTURES = "\nThe pictures cannot be shown to you. To keep one, save it to a file.\n"
_CUT = "\nThe output went on, and its end was not kept.\n"


def tools(hood: Supervisor) -> list[Tool]:
    """smolagents cannot pause a run, so the supervisor's own approver is asked."""
    offered = definitions(hood)
    taken = {each.name for each in offered}
    return [_SmolagentsTool(hood, each, _identifier(each.name, taken)) for each in offered]


def _identifier(name: str, taken: set[str]) -> str:
    """A name that Python can use, and that no other tool has."""
    if name.isidentifier() and not keyword.iskeyword(name):
        return name
    name = re.sub(r"\W", "_", name)
    if not name.isidentifier():
        name = f"tool_{name}"
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name


class _SmolagentsTool(Tool):  # type: ignore[misc]
    """One of the policy's tools. A model gets the reply's text, and code gets the exact value."""

    output_type = "any"
    skip_forward_signature_validation = True

    def __init__(self, hood: Supervisor, definition: Definition, name: str) -> None:
        super().__init__()
        self.hood, self.tool = hood, definition.tool
        self.name, self.description = name, definition.description
        self.inputs = inputs(definition.parameters)
        self._null_means_absent = {
            key
            for key, schema in self.inputs.items()
            if schema.get("nullable") and not takes_null(definition.parameters, key)
        }
        commands = [each["name"] for each in hood.policy.to_dict()["tools"] if each["command"]]
        self._is_command = self.tool in ("run_terminal", "send_input", *commands)

    def forward(self, /, *positional: Any, **named: Any) -> str:
        return _text(self._call(_by_name(self, positional, named), redact=True))

    def answer_code(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """As `subprocess.check_output` does, a command gives its stdout or an error."""
        result = self._call(arguments, redact=False)
        if result.status != "executed" or result.truncated:
            return {"error": _text(result)}
        printed = result.stderr + (_NO_PICTURES if result.images else "")
        if self._is_command:
            return {"value": result.stdout, "printed": printed}
        return {"value": result.value, "printed": result.stdout + printed}

    def _call(self, arguments: dict[str, Any], redact: bool) -> Result:
        given = {
            key: value
            for key, value in arguments.items()
            if value is not None or key not in self._null_means_absent
        }
        return self.hood.call(self.tool, given, redact=redact)


class FumehoodExecutor(PythonExecutor):  # type: ignore[misc]
    """A `CodeAgent`'s `executor`. Each piece of code is a call to `run_python`.

    The agent's other tools run where they always do, in this process. Only JSON passes between.
    """

    def __init__(self, hood: Supervisor) -> None:
        offered = [each.name for each in hood.tool_info()]
        session = hood.policy.to_dict()["session"]
        if "run_python" not in offered or not session["persistent"]:
            raise ConfigurationError(
                'a CodeAgent needs run_python and persistent = true, as in the "agent" preset'
            )
        self._hood = hood
        folder = "/tmp" if hood.enforcement.backend == "bubblewrap" else "$TMPDIR"
        self._address = f"{folder}/.tool-calls"
        self._longest_logs = session["max_reply"] or DEFAULT_MAX_LEN_OUTPUT
        self._tools: dict[str, Any] = {}
        self._variables, self._is_set_up = "{}", False
        # smolagents looks here for what the code printed before it failed.
        self.state = {"_print_outputs": ""}

    def send_tools(self, tools: dict[str, Any]) -> None:
        # The code cannot call `run_python`, because that interpreter is busy running the code.
        busy = [name for name, each in tools.items() if getattr(each, "tool", "") == "run_python"]
        self._tools = {name: each for name, each in tools.items() if name not in busy}
        self._is_set_up = False

    def send_variables(self, variables: dict[str, Any]) -> None:
        try:
            self._variables = json.dumps(as_json(variables), allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigurationError(f"the code's variables must be JSON: {error}") from None
        self._is_set_up = False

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
        # smolagents leaves it to the executor to shorten what the code printed.
        logs = truncate_content(result.stdout + result.stderr, self._longest_logs)
        logs += (_CUT if result.truncated else "") + (_NO_PICTURES if result.images else "")
        self.state["_print_outputs"] = logs
        if result.status != "executed":
            self._is_set_up = False  # The interpreter may have been replaced.
            raise InterpreterError(truncate_content(_text(result), self._longest_logs))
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
                    command, stdin=answer, action="pass on a tool call", redact=False, **options
                )
                if relay.status != "executed":
                    return
                answer = json.dumps(self._answer(relay, answers))

    def _answer(self, relay: Result, answers: list[Any]) -> dict[str, Any]:
        """The request is the model's, so it is checked as a call in JSON would be."""
        try:
            if relay.truncated:
                raise ValueError("its arguments are larger than the policy's max_output")
            match json_values(relay.stdout):
                case [[str(name), list(positional), dict(named)]] if name in self._tools:
                    tool = self._tools[name]
                case _:
                    raise ValueError("this is not a call to one of the agent's tools")
            arguments = _by_name(tool, positional, named)
            if isinstance(tool, _SmolagentsTool):
                return tool.answer_code(arguments)
            validate_tool_arguments(tool, arguments)
            value = tool(**arguments)
            if name == "final_answer":
                answers.append(value)
                return {}
            return {"value": as_json(value)}
        except Exception as error:
            return {"error": str(error)}


def _text(result: Result) -> str:
    """The reply's text without pictures, which smolagents never shows to a model."""
    return str(result.reply("openai")["content"])


def _our_own_code(_: object) -> bool:
    """Approves `_SETUP`, which holds no code of a model's."""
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
