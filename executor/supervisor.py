"""The public class, which reads the host's arguments and hands each call to the pipeline."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from fumehood.executor.admission.approval import Approver
from fumehood.executor.admission.grant_terms import as_logged, read_terms
from fumehood.executor.admission.grants import Grant
from fumehood.executor.assembly import Assembly
from fumehood.executor.call import OnProgress
from fumehood.executor.common.concurrency import Callers, in_thread
from fumehood.executor.errors import ConfigurationError, require, suggestion
from fumehood.executor.formats.proposal import Proposal, proposal_for
from fumehood.executor.host.commands import (
    AnyPath,
    Stdin,
    as_proposal,
    command_job,
    overrides,
    path_text,
    placed,
)
from fumehood.executor.host.spawning import Spawned
from fumehood.executor.intake import Intake, proposals_in
from fumehood.executor.pipeline import Stages
from fumehood.executor.policy.descriptions import described
from fumehood.executor.policy.document import Mode
from fumehood.executor.policy.policy import Policy, as_policy
from fumehood.executor.result import ApprovalRequest, Result, Snapshot
from fumehood.executor.tools.tool import Filesystem, ToolInfo
from fumehood.profiles.job import Enforcement

if TYPE_CHECKING:
    from fumehood.executor.changes.undo import OwnersChange

    _Act = Callable[[OwnersChange], Result]

_Paths = Sequence[AnyPath] | None
_Arguments = Mapping[str, Any] | None
_Approver = Approver | Literal["terminal", "remote"] | None


class Supervisor:
    """Checks tool calls against a policy, runs them in a sandbox and logs them.

    A rejected or failed call is a `Result`. Only the host's own mistakes raise, as
    `ConfigurationError`. Threads and asyncio tasks may share one supervisor. It copies the
    environment, PATH included, when it is made. Use it in `with` or `async with`.

    Args:
        workspace: The folder that tools work in. It cannot be your home folder, or one above it.
        policy: A preset's name, a file, a dict with the file's structure, or a `Policy`.
        tools: Functions declared with `@tool`. They are offered beside the policy's tools.
        audit: The log's file, where no tool can write. By default it is in your state folder.
        approver: Who is asked when a call needs approval: a function, `"terminal"`, or
            `"remote"` for `fumehood approve`.
        secrets: More strings to redact.
        backend: `bubblewrap`, `landlock`, `seatbelt` or `directory`. On Linux, `auto` takes
            Landlock where bubblewrap cannot start.
        session: The session's name in the log. By default it is a new id.
        user: The user's name, for the log and for grants. By default it is your login.
        explain: Observe the reads, writes and connections that the sandbox refuses.
        dry_run: Show what each writing call would change, and change nothing.
        keep_undo: Make sure that every writing call can be undone, your own commands too.
        wrap: The command of an MCP server to confine. Its tools are then offered.
    """

    def __init__(
        self,
        workspace: AnyPath = ".",
        policy: AnyPath | Policy | Mapping[str, Any] = "read-only",
        *,
        tools: Iterable[Callable[..., Any]] = (),
        audit: AnyPath | None = None,
        approver: _Approver = None,
        secrets: Iterable[str] = (),
        backend: str = "auto",
        session: str | None = None,
        user: str | None = None,
        explain: bool = False,
        dry_run: bool = False,
        keep_undo: bool = False,
        wrap: Sequence[AnyPath] | None = None,
    ) -> None:
        policy = as_policy(policy)
        self._policy, self._dry_run = policy, bool(dry_run)
        settings = policy._document.session
        argv = () if wrap is None else command_job(wrap, None, False, None, "").argv
        assembly = Assembly(
            path_text("workspace", workspace),
            policy,
            tools=tools,
            audit=None if audit is None else path_text("audit", audit),
            approver=approver,
            secrets=secrets,
            backend=backend,
            session=session,
            user=user,
            explain=explain,
            keep_undo=keep_undo,
            wrap=(argv, functools.partial(self._start_server, argv)) if argv else None,
        )
        self._take(assembly)
        try:
            if dry_run or settings.mode == "review":
                self._stages.runner.require_staging()
            elif keep_undo:
                self._stages.runner.copies.require_whole_cover()
            if ports := policy._document.sandbox.publish:
                self._stages.runner.sandboxes.publish(ports)
            self._assembly.list_served_tools()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(lambda *_: self.close())

    def close(self) -> None:
        """End the calls that are running, log their outcomes, and close the log."""
        self._assembly.close()

    def reset(self) -> None:
        """End the persistent sandbox, with all that runs in it and all that it remembers."""
        with self._callers.entering(threading.Event()):
            self._stages.runner.end_persistent()
        self._intake.log_change("reset", {})

    @property
    def policy(self) -> Policy:
        """The policy as it was loaded."""
        return self._policy

    @property
    def enforcement(self) -> Enforcement:
        """The backend and its level. Each result adds the layers that were applied."""
        return Enforcement(self._assembly.enforcement.backend, self._assembly.enforcement.level)

    @property
    def workspace(self) -> str:
        """The workspace's absolute path, with links resolved."""
        return self._stages.runner.planner.host.workspace

    @property
    def terminal_workspace(self) -> str:
        """Its path for `run_terminal`: without mounts, the private copy's, which this makes."""
        return self._stages.runner.terminal_workspace()

    @property
    def server_info(self) -> dict[str, Any] | None:
        """A wrapped server's `instructions`, and under `tools` each `title` and `outputSchema`."""
        return self._assembly.server_info

    def tools(self, format: str = "plain", *, trained: bool = False) -> Any:
        """The session's tool definitions, as a provider takes them.

        With `trained`, the tools that its models are trained on stand in for the built-ins.
        """
        root = self._assembly.root
        describe = functools.partial(
            described,
            document=self._assembly.policy._document,
            asks_before_code=self._assembly.asks_before_code,
            mode=self._assembly.mode,
            is_confined=self.enforcement.level == "kernel",
            has_mounts=self._stages.runner.backend.has_mounts,
            workdir=root.workdir if root else None,
            has_bash=root is None or root.bash is not None,
        )
        return self._registry.definitions(format, describe, trained)

    def tool_info(self) -> list[ToolInfo]:
        """What each offered tool may do, in the order of `tools`."""
        document = self._policy._document
        has_list = bool(document.sandbox.network or document.sandbox.sockets)
        has_list |= document.session.ask_network
        return [tool.info(has_list) for tool in self._registry.offered()]

    def check(self, tool: str, arguments: _Arguments = None) -> Result:
        """The verdict alone: nothing runs, nobody is asked and nothing is logged."""
        return next(self._preview([proposal_for(tool, arguments)]))

    def call(
        self,
        tool: str,
        arguments: _Arguments = None,
        *,
        idempotency_key: str | None = None,
        approver: _Approver = None,
        redact: bool = True,
    ) -> Result:
        """Check one call and, if it passes, run it.

        Args:
            idempotency_key: Under one key, the call runs at most once.
            approver: Who is asked about this call, in place of the supervisor's approver.
            redact: False gives the exact value and output, for a program to use. The log,
                `text` and `reply()` are still redacted.
        """
        fields = _call_fields(idempotency_key, approver, redact)
        return self._intake.handle([proposal_for(tool, arguments)], **fields)[0]

    def submit(self, message: object, *, approver: _Approver = None) -> list[Result]:
        """Check and run each call in a model's message, in order."""
        return self._intake.handle(proposals_in(message), approver=approver)

    def trust(self, text: str) -> None:
        """Give the user's own words, such as the task. A destination in them needs no approval."""
        require("trust: text", text, str, "a string")
        self._stages.gate.taint.trust(text)

    def distrust(self, source: str) -> None:
        """Say that the model has read untrusted text that no call here returned, and from where."""
        require("distrust: source", source, str, "a few words that name the source")
        with self._callers.entering(threading.Event()):
            self._stages.gate.taint.distrust(source)

    @property
    def tainted_by(self) -> list[str]:
        """The ids of the calls that have brought untrusted text into this session."""
        return [*self._stages.gate.taint.sources]

    def pause(self, key: str, request: ApprovalRequest) -> None:
        """Log that a person is being shown this request, from `check`, while a run is paused."""
        require("pause: key", key, str, "a string")
        require("pause: request", request, ApprovalRequest, "the request of a checked call")
        with self._callers.entering(threading.Event()):
            self._assembly.pauses.pause(key, request, self._stages.gate.taint)

    def resume(self, key: str) -> Approver | None:
        """End a pause, in any process. Gives an approver of exactly what was shown, once.

        Use it only if the person said yes. None if nothing is paused under this key.
        """
        require("resume: key", key, str, "a string")
        with self._callers.entering(threading.Event()):
            return self._assembly.pauses.resume(key, self._stages.gate.taint)

    def exec(
        self,
        argv: Sequence[AnyPath],
        *,
        stdin: Stdin = None,
        stream: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        memory: int | str | None = None,
        max_output: int | str | None = None,
        read: Sequence[AnyPath] = (),
        tmp: AnyPath | None = None,
        action: str | None = None,
        cancel: threading.Event | None = None,
        cwd: AnyPath | None = None,
        redact: bool = True,
        persistent: bool = False,
        user: str | int | None = None,
    ) -> Result:
        """Run the host's own command, confined and logged. It may write the workspace.

        It skips the checks and approval. Each option applies to this command alone.

        Args:
            stdin: Text, bytes or an open file.
            stream: Send the output, unredacted, to this process's streams and not to the result.
            env: Variables to set. The log keeps their names, and not their values.
            timeout: Seconds. Like `memory` and `max_output`, it replaces the policy's limit.
            read: More paths to read, outside the workspace.
            tmp: With bubblewrap, a folder of yours to serve as `/tmp`.
            action: A few words for the log on what the command is for.
            cancel: Setting this event kills the command.
            cwd: The folder in which the command starts: in the workspace, or in the image.
            redact: False gives the exact output, as in `call`.
            persistent: On Linux, run it in the persistent sandbox, where it may leave processes.
                Commands with another `read`, `tmp` or `memory` get another sandbox.
            user: In an image, who runs it: a name or a number, perhaps with `:GROUP`.
        """
        require("exec: cancel", cancel, threading.Event | None, "a threading.Event")
        require("exec: redact", redact, bool, "True or False")
        require("exec: persistent", persistent, bool, "True or False")
        runner, sandbox = self._stages.runner, self._policy._document.sandbox
        job = placed(command_job(argv, stdin, stream, None, ""), runner, cwd, user, tmp)
        limits = {"timeout": timeout, "memory": memory, "max_output": max_output}
        changed = overrides(runner, sandbox, stream, env, read, tmp, **limits)
        fields = {"command": job, "overrides": changed, "exact_output": None if redact else {}}
        if persistent:
            runner.require_persistence()
            if stream:
                raise ConfigurationError(
                    "exec: persistent cannot be used with stream; leave one out"
                )
            fields["saved_states"] = runner.sandboxes.saved_states
        proposal = as_proposal("exec", job, changed, action)
        return self._intake.handle([proposal], cancel, origin="host", **fields)[0]

    def spawn(
        self,
        argv: Sequence[AnyPath],
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        memory: int | str | None = None,
        read: Sequence[AnyPath] = (),
        action: str | None = None,
        cwd: AnyPath | None = None,
    ) -> Spawned:
        """Start the host's own server, in a sandbox of its own. The options are those of `exec`.

        It has no time limit unless `timeout` is given, and it ends with `close` at the latest.
        """
        options = {"env": env, "timeout": timeout, "memory": memory, "read": read}
        return self._spawn(argv, "write", action, cwd, **options)

    async def acall(
        self,
        tool: str,
        arguments: _Arguments = None,
        *,
        idempotency_key: str | None = None,
        approver: _Approver = None,
        redact: bool = True,
    ) -> Result:
        """`call` for asyncio. Cancelling it kills the child."""
        fields = _call_fields(idempotency_key, approver, redact)
        return (await self._intake.ahandle([proposal_for(tool, arguments)], **fields))[0]

    async def asubmit(
        self, message: object, *, approver: _Approver = None, on_progress: OnProgress | None = None
    ) -> list[Result]:
        """`submit` for asyncio. A wrapped server's notices go to `on_progress`, in a thread."""
        proposals = proposals_in(message)
        return await self._intake.ahandle(proposals, approver=approver, on_progress=on_progress)

    async def aexec(
        self, argv: Sequence[AnyPath], *, stdin: Stdin = None, stream: bool = False, **options: Any
    ) -> Result:
        """`exec` for asyncio."""
        options |= {"stdin": stdin, "stream": stream}
        return await in_thread(lambda cancel, _: self.exec(argv, cancel=cancel, **options))

    def undo(self, call_id: str | int | None = None, paths: _Paths = None) -> Result:
        """Take back one call, or only these paths of it: by default, the workspace's last call.

        If one of its files has changed since, nothing is touched.
        """
        require("undo: call_id", call_id, str | int | None, "a string")
        name = None if call_id is None else str(call_id)
        return self._change("undo", paths, lambda change: change.undo(name), call_id=name)

    def snapshot(self, name: str | None = None) -> Snapshot:
        """Mark the present state of the files, for `restore`, `diff` and `fork`.

        In an image it covers the whole file system. It never covers processes.
        """
        from fumehood.executor.host.history import keep_snapshot

        require("snapshot: name", name, str | None, "a string")
        runner = self._stages.runner
        runner.copies.cover_everything()
        self._intake.add_image_files()
        identifier = self._intake.log_change("snapshot", {"name": name})
        with self._callers.entering(threading.Event()):
            runner.flush()
            return keep_snapshot(runner, identifier, name, self._assembly.session)

    def fork(self, snapshot: Snapshot | str | int | None = None) -> "Supervisor":
        """A new supervisor with its own copy of the files, as they are now or were at a snapshot.

        It has this one's policy, mode and log, and none of its processes. Closing it removes the
        copy. It may stay open after this one is closed.
        """
        from fumehood.executor.host.forking import forked

        if self._stages.gate.keeps_counts or self._stages.runner.server:
            raise ConfigurationError(
                "a fork cannot share grants, rate limits, a wrapped server or the record of "
                "untrusted text; fork a supervisor that has none of these"
            )
        self._intake.add_image_files()
        fork = object.__new__(type(self))
        fork._policy, fork._dry_run = self._policy, self._dry_run
        with self._callers.entering(threading.Event()):
            fork._take(forked(self._stages.runner, snapshot, self._assembly.fork))
        return fork

    def restore(self, snapshot: Snapshot | str | int, paths: _Paths = None) -> Result:
        """Take back what calls and their jobs did since a snapshot, a call or a session began.

        A file that you have changed since stays, and is named in a warning. `undo` takes this back.
        In an image, a snapshot's whole file system comes back, and the persistent sandbox ends.
        """
        from fumehood.executor.host.history import point_name

        point = point_name("restore: snapshot", snapshot)
        return self._change("restore", paths, lambda change: change.restore(point), point=point)

    def diff(self, since: Snapshot | str | int | None = None) -> str:
        """A unified diff of what calls have changed: by default, in the latest session."""
        from fumehood.executor.host import history

        self._stages.runner.flush()
        point = None if since is None else history.point_name("diff: since", since)
        return history.diff(self._stages.runner, point)

    def accept(self, paths: Sequence[AnyPath]) -> Result:
        """Let held changes into the workspace. A folder names all that is held in it."""
        require("accept: paths", paths, list | tuple, "a list of paths")
        return self._change("accept", paths, lambda change: change.accept())

    def reject(self, paths: Sequence[AnyPath]) -> Result:
        """Drop held changes. Tools then see the workspace's own files again."""
        require("reject: paths", paths, list | tuple, "a list of paths")
        return self._change("reject", paths, lambda change: change.reject())

    def set_mode(self, mode: Mode) -> None:
        """Change the mode. Approvals for the session lapse, and a narrower one ends all jobs."""
        if mode not in get_args(Mode):
            raise ConfigurationError(f"no mode {mode!r}; {suggestion(mode, get_args(Mode))}")
        if mode == "review":
            self._stages.runner.require_staging()
        old = self._stages.gate.mode
        self._intake.log_change("set_mode", {"from": old, "to": mode})
        self._stages.gate.set_mode(mode)
        if mode not in (old, "auto") and old != "read-only":
            self._stages.runner.end_persistent(f"the host changed the mode to {mode}")

    def grant(
        self,
        tool: str,
        *,
        equals: Mapping[str, Any] | None = None,
        one_of: Mapping[str, Sequence[Any]] | None = None,
        at_least: Mapping[str, float] | None = None,
        at_most: Mapping[str, float] | None = None,
        returned_by: Mapping[str, str | tuple[str, str]] | None = None,
        user: str | None = None,
        uses: int | None = None,
        not_before: datetime | None = None,
        expires: datetime | timedelta | None = None,
    ) -> Grant:
        """Narrow a tool to one task. From now on it runs only where one of its grants covers it.

        The mappings are keyed by argument. `returned_by` names the tool, or (tool, key), whose
        result in this session must have held the value.
        """
        try:
            bounds = (equals or {}, one_of or {}, at_least or {}, at_most or {}, returned_by or {})
            terms = read_terms(self._registry.tools, tool, *bounds, user, uses, not_before, expires)
        except (TypeError, ValueError, AttributeError, OSError) as error:
            raise ConfigurationError(f"grant: {error}") from None
        name = self._intake.log_change("grant", {"tool": tool, **as_logged(terms)})
        grant = Grant(
            f"grant {name}", terms, lambda: self._intake.log_change("revoke", {"grant": name})
        )
        self._stages.gate.add_grant(tool, grant)
        return grant

    def _take(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._registry, self._recorder = assembly.registry, assembly.recorder
        self._intake = Intake(assembly, self._dry_run)
        # The monitor thread would keep the sandboxes alive after the host has dropped this object.
        weakref.finalize(self, assembly.abandon)

    @property
    def _stages(self) -> Stages:
        return self._assembly.parts()[0]

    @property
    def _callers(self) -> Callers:
        return self._assembly.parts()[1]

    def _start_server(self, argv: Sequence[str], access: Filesystem) -> Spawned:
        return self._spawn(argv, access, "serve MCP tools", None, env=None, read=())

    def _spawn(
        self,
        argv: Sequence[AnyPath],
        access: Filesystem,
        action: str | None,
        cwd: AnyPath | None,
        **options: Any,
    ) -> Spawned:
        if self._dry_run:
            raise ConfigurationError("spawn starts background processes, so it cannot be a dry run")
        runner, sandbox = self._stages.runner, replace(self._policy._document.sandbox, timeout=None)
        job = placed(command_job(argv, None, False, None, ""), runner, cwd, None, None)
        job = replace(job, stdio="pipes")
        changed = overrides(runner, sandbox, True, tmp=None, **options)
        proposal = as_proposal("spawn", job, changed, action)
        fields = {"origin": "host", "command": job, "overrides": changed, "host_access": access}
        return Spawned(
            lambda cancel, started: self._intake.handle(
                [proposal], cancel, on_start=started, **fields
            )[0]
        )

    def _change(self, name: str, paths: _Paths, act: "_Act", **arguments: Any) -> Result:
        from fumehood.executor.changes.undo import OwnersChange
        from fumehood.executor.host.history import relative_paths

        names, runner = relative_paths(name, paths, self.workspace), self._stages.runner
        proposal = Proposal(name, arguments | ({"paths": names} if names else {}))
        call = self._intake.new_call(proposal, origin="host", saved_states=None)
        call.update(dry_run=False)
        prepare_root = runner.prepare_root if runner.plans.root else None
        with self._callers.entering(call.cancel):
            runner.flush()
            return act(
                OwnersChange(call, self._recorder, runner.planner.guards, names, prepare_root)
            )

    def _preview(self, proposals: Iterable[Proposal]) -> Iterator[Result]:
        calls = self._stages.gate.preview(map(self._intake.new_call, proposals))
        return (self._recorder.redacted(call.result) for call in calls)


def _call_fields(idempotency_key: str | None, approver: _Approver, redact: bool) -> dict[str, Any]:
    require("call: redact", redact, bool, "True or False")
    if idempotency_key is not None and not redact:
        raise ConfigurationError(
            "call: redact=False cannot be used with idempotency_key, because a repeated call is "
            "answered from the log, which is redacted; leave one out"
        )
    exact_output: dict[str, Any] | None = None if redact else {}
    return {"idempotency_key": idempotency_key, "approver": approver, "exact_output": exact_output}
