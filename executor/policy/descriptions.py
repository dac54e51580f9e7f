"""Adds to a built-in's description what the policy allows, so that a model need not find out."""

from collections.abc import Iterator

from fumehood.executor.policy.document import Document, Mode, Session
from fumehood.executor.policy.sandbox import limits_of
from fumehood.executor.tools.builtins import BUILTINS
from fumehood.executor.tools.tool import JobInput, Served, Tool
from fumehood.profiles.network.hosts import overlap, parse_hosts

_PERSISTENT_SHELL = (
    "The working folder, exported variables and /tmp last between calls; functions and aliases {}. "
    "End a command with & to leave it running: the result names its process and the file that "
    "takes its output, which read_file can read. The file tools always start from the workspace, "
    "and cannot see /tmp."
)
_PERSISTENT_PYTHON = (
    "Names last between calls. The working folder, variables and /tmp are the terminal's."
)
_NO_MOUNTS = "/tmp is closed, and the workspace may have another path here, so use relative paths."


def described(
    tool: Tool,
    *,
    document: Document,
    mode: Mode | None,
    is_confined: bool,
    asks_before_code: bool = False,
    has_mounts: bool = True,
    workdir: str | None = None,
    has_bash: bool = True,
) -> str:
    """A description that the host wrote stays as it is. The last two are facts of an image."""
    builtin = BUILTINS.get(tool.name)
    is_served = isinstance(tool.implementation, Served)
    if builtin is None or is_served or tool.description != builtin.description:
        return tool.description
    if isinstance(tool.implementation, JobInput):
        return tool.description
    facts = [*_sandbox(tool, document, mode, is_confined)] if tool.runs_model_code else []
    if facts and is_confined and not has_mounts:
        facts = [*(fact.replace("/tmp", "$TMPDIR") for fact in facts), _NO_MOUNTS]
    if facts and workdir:
        facts.append(f"It runs as root in an image, where the workspace is {workdir}.")
    if tool.shell_argument and not has_bash:
        facts = [fact.replace("do too", "do not") for fact in facts]
        facts.append("The image has no bash, so the command runs in a POSIX sh.")
    if tool.shell_argument:
        facts += _terminal(document.session)
    return " ".join([tool.description, *facts, *_approval(tool, document, mode, asks_before_code)])


def _sandbox(tool: Tool, document: Document, mode: Mode | None, is_confined: bool) -> Iterator[str]:
    session, sandbox = document.session, document.sandbox
    if session.persistent:
        has_rules = session.programs is not None or session.deny or session.deny_commands
        is_judged = has_rules or mode != "auto" or tool.risk_level == "high"
        shell = _PERSISTENT_SHELL.format("do not" if is_judged else "do too")
        yield shell if tool.shell_argument else _PERSISTENT_PYTHON
    else:
        program = "shell" if tool.shell_argument else "Python"
        new = program if sandbox.image and tool.writes else f"{program}, home and /tmp"
        yield f"Each call has a new {new}, and its background jobs end with it."
    if is_confined:
        yield from _network(tool, document)
        if tool.filesystem == "write":
            places = ["the workspace", *sandbox.write]
            if sandbox.cache and not sandbox.image:
                places.append("~/.cache")
            when = "After this session, files" if session.persistent or sandbox.image else "Files"
            yield f"{when} last only in {', '.join(places)}."
        else:
            yield "It cannot change the workspace."
    yield f"The time limit is {limits_of(sandbox, streaming=False).seconds:g} seconds."


def _network(tool: Tool, document: Document) -> Iterator[str]:
    session, sandbox = document.session, document.sandbox
    hosts = sandbox.network if tool.network is None else tool.network
    if asks := session.ask_network and tool.network is None:
        listed = f" but {', '.join(hosts)}" if hosts else ""
        yield f"A person must approve each host{listed}."
    elif any(host.name == "*" for host in parse_hosts(hosts)):
        yield f"It can reach these hosts, where * is any public name: {', '.join(hosts)}."
    elif hosts:
        yield f"The only hosts that it can reach are: {', '.join(hosts)}."
    else:
        own = ", except for servers that you start here" if session.persistent else ""
        yield f"There is no network{own}."
    if sandbox.deny_network and (hosts or asks):
        yield f"These hosts are always refused: {', '.join(sandbox.deny_network)}."
    if sandbox.sockets and tool.network is None:
        yield f"It can connect to these unix sockets: {', '.join(sandbox.sockets)}."
    for each in document.credentials:
        if asks or overlap(parse_hosts(each.hosts), parse_hosts(hosts)):
            yield f"${each.env} works in the {each.header} header for {', '.join(each.hosts)}."
    if sandbox.publish:
        yield f"The user can open these ports: {', '.join(map(str, sandbox.publish))}."


def _terminal(session: Session) -> Iterator[str]:
    if session.programs is not None:
        yield f"The only programs are: {', '.join(session.programs) or 'none'}."
    if session.deny_commands:
        yield f"These commands are refused: {', '.join(session.deny_commands)}."
    if session.deny:
        yield f"A command is refused if it matches: {' or '.join(session.deny)}"


def _approval(
    tool: Tool, document: Document, mode: Mode | None, asks_before_code: bool
) -> Iterator[str]:
    session = document.session
    if mode == "read-only" and (tool.writes or tool.runs_model_code):
        yield "It is refused for now, since the mode is read-only."
    elif tool.risk_level == "high" or (asks_before_code and tool.runs_model_code):
        yield "A person must approve each call."
    elif mode == "review" and tool.writes:
        yield "A person must approve changes to existing files."
    elif tool.shell_argument and mode != "auto" and session.allow_commands:
        yield f"These run at once: {', '.join(session.allow_commands)}."
        yield "A person must approve other commands, and those that redirect to a file or use $."
    elif (tool.shell_argument and mode != "auto") or (mode == "confirm" and tool.writes):
        yield "A person must approve each call."
    elif tool.overwrites and session.overwrite == "ask":
        yield "A person must approve replacing an existing file."
