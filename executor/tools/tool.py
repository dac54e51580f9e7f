"""What a tool is: its definition for the model, its rights and what runs in the child."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from fumehood.executor.formats.reply import Recipient
from fumehood.executor.result import Finding
from fumehood.profiles.values import Value

Filesystem = Literal["none", "read", "append", "write"]
Risk = Literal["low", "medium", "high", "forbidden"]
Returns = Literal["trusted", "untrusted"]


class Builtin(NamedTuple):
    """A method of `child.builtins.Builtins`."""

    method: str
    # The method's modules that use installed packages. Without any, Python starts sooner.
    imports: tuple[str, ...] = ()
    # Programs that the method uses if they are on PATH.
    programs: tuple[str, ...] = ()


class Command(NamedTuple):
    """A program and its arguments, in which `{name}` stands for an argument of the call."""

    template: tuple[str, ...]


class FileFunction(NamedTuple):
    """A function that a policy names. Its file is only ever imported in a child."""

    file: str
    name: str
    # The installed modules that the file imports.
    imports: tuple[str, ...] = ()


class PickledFunction(NamedTuple):
    """A function of the host's, which travels to the child by value."""

    pickled: bytes
    # The file that defines the function. Children must not change it.
    file: str
    imports: tuple[str, ...]


class PythonCode(NamedTuple):
    """The model's own code. `argument` names the argument that holds it."""

    argument: str


class JobInput(NamedTuple):
    """Typing to the interactive jobs that another tool has started."""

    tool: str


class Served(NamedTuple):
    """A tool of a wrapped MCP server, as the server first listed it."""

    definition: dict[str, Any]


Implementation = Builtin | Command | FileFunction | JobInput | PickledFunction | PythonCode | Served


class Tool(Value, kw_only=True):
    """A built-in, a command or a function. No other code treats a tool by its name."""

    name: str
    description: str
    parameters: dict[str, Any]
    # What the tool may do to the workspace. "append" is to write its own paths, which must exist.
    filesystem: Filesystem = "none"
    # The hosts that the tool may reach. None stands for the sandbox's list.
    network: tuple[str, ...] | None = ()
    # The arguments that are workspace paths.
    paths: tuple[str, ...] = ()
    risk_level: Risk = "medium"
    # Whether its output may hold a stranger's words.
    returns: Returns = "trusted"
    # If it acts outside: the arguments that say where, or True if none does.
    sends: tuple[str, ...] | bool = False
    # None for a tool that can be checked but not run.
    implementation: Implementation | None = None
    # Whether the tool's paths must name files, and not folders.
    needs_files: bool = False
    # Whether the tool replaces the whole file at its path, which loses an existing file's content.
    overwrites: bool = False
    # What an approval for the session covers: these exact arguments, or any call on these files.
    approval_scope: Literal["arguments", "files"] = "arguments"
    # The argument that is a line for the shell, and so meets the terminal's rules.
    shell_argument: str | None = None
    # Whether the tool runs the model's code. It then uses the persistent sandbox, if there is one.
    runs_model_code: bool = False
    # The argument that shortens the call's time limit.
    timeout_argument: str | None = None
    # The arguments that give the line and the column at which the tool's value starts.
    position_arguments: tuple[str, ...] = ()
    # Tells a model how to get the lines that a reply leaves out.
    advice: str = Recipient().advice
    # An extra check of the arguments. It runs in the supervisor, so it must be pure.
    check: Callable[[Mapping[str, Any]], Finding | None] | None = None

    @property
    def writes(self) -> bool:
        return self.filesystem in ("append", "write")

    def info(self, sandbox_has_network: bool) -> "ToolInfo":
        has_network = sandbox_has_network if self.network is None else bool(self.network)
        runnable = self.implementation is not None
        return ToolInfo(self.name, self.filesystem, self.risk_level, runnable, has_network)


class ToolInfo(NamedTuple):
    """What a host may need to know about a tool, beside its definition."""

    name: str
    filesystem: Filesystem
    risk_level: Risk
    # False for a tool that has no command or function, and so can only be checked.
    runnable: bool
    # Whether the tool may reach any host, or ask to.
    has_network: bool
