"""Builds a supervisor's stages from the host's arguments: once, and again in each forked worker."""

import functools
import getpass
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fumehood.executor.admission.approval import Approvals, Approver
from fumehood.executor.admission.checks import Rules
from fumehood.executor.admission.gate import Gate
from fumehood.executor.admission.grants import Grants
from fumehood.executor.admission.hosts import HostApprovals
from fumehood.executor.admission.idempotency import IdempotencyKeys
from fumehood.executor.admission.markers import MarkerCheck
from fumehood.executor.admission.pauses import Pauses
from fumehood.executor.admission.shell.rules import TerminalRules
from fumehood.executor.admission.taint_tracker import TaintTracker
from fumehood.executor.call import new_id, server_access
from fumehood.executor.changes.copy_rules import CopyRules
from fumehood.executor.common.concurrency import Callers
from fumehood.executor.common.late_imports import guard_imports
from fumehood.executor.errors import ConfigurationError, require, suggestion
from fumehood.executor.host.spawning import Spawned
from fumehood.executor.pipeline import Stages
from fumehood.executor.planning.cache import cache_for
from fumehood.executor.planning.call_plans import CallPlans
from fumehood.executor.planning.host_paths import resolve_host_paths
from fumehood.executor.planning.networks import Networks
from fumehood.executor.planning.planner import Planner
from fumehood.executor.policy.document import DEFAULT_DISK, Mode
from fumehood.executor.policy.network import check_together, needs_gateway
from fumehood.executor.policy.policy import Policy
from fumehood.executor.policy.served_tools import add_served, before_listing
from fumehood.executor.policy.sizes import parse_size
from fumehood.executor.policy.tool_entries import registry_for
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.running.runner import Runner
from fumehood.executor.tools.functions import function_tool
from fumehood.executor.tools.registry import command_files
from fumehood.executor.tools.tool import Filesystem
from fumehood.profiles.backend import Backend
from fumehood.profiles.environment import secret_variables
from fumehood.profiles.selection import BACKENDS, select_backend
from fumehood.workspace.paths.spelling import real_path

if TYPE_CHECKING:
    from fumehood.executor.wrapping.wrapped import WrappedServer


class Assembly:
    """Makes what a host and its forked workers share. `parts` gives each process its own stages."""

    def __init__(
        self,
        workspace: str,
        policy: Policy,
        *,
        audit: str | None,
        backend: str,
        session: str | None,
        user: str | None,
        tools: Iterable[Callable[..., Any]] = (),
        approver: Approver | str | None = None,
        secrets: Iterable[str] = (),
        explain: bool = False,
        keep_undo: bool = False,
        in_place: bool = False,
        wrap: tuple[tuple[str, ...], Callable[[Filesystem], Spawned]] | None = None,
        unseen: Iterable[str] = (),
    ) -> None:
        """`wrap` is a server's command and its starter. `unseen` files are hidden, like the log.

        With `in_place`, no call works in a private copy.
        """
        if backend not in BACKENDS:
            raise ConfigurationError(f"no backend {backend!r}; {suggestion(backend, BACKENDS)}")
        require("tools", tools, Iterable, "a list of functions")
        require("session", session, str | None, "a string")
        require("user", user, str | None, "a string")
        untrusted = [*map(real_path, (workspace, *policy._document.sandbox.write))]
        first_backend = select_backend(backend, untrusted)
        self._new_backend = functools.partial(select_backend, backend, untrusted)
        self.enforcement = first_backend.enforcement
        is_confined = self.enforcement.level == "kernel"
        is_agent = policy._document.session.persistent or _offers_python(policy)
        # Only a host that names the directory backend has shown that it expects no sandbox.
        self.asks_before_code = is_agent and not is_confined and backend == "auto"
        self.lacks_persistence = (
            policy._document.session.persistent and not first_backend.has_persistence
        )
        if self.lacks_persistence:
            policy = _without_persistence(policy)
        document, settings = policy._document, policy._document.session
        if settings.scan_patterns and not settings.scan:
            raise ConfigurationError(f"{policy._name}: session.scan_patterns needs scan = true")
        environment, user = dict(os.environ), user or _login()
        known = _secrets(secrets) | secret_variables(environment | document.sandbox.set_env)
        lent = {each.env: environment.get(each.env, "") for each in document.credentials}
        known |= {name: value.strip() for name, value in lent.items() if value.strip()}
        redactor = Redactor(known.values())
        self.policy, self.session, self.redactor = policy, session or new_id(), redactor
        functions = [function_tool(each, known) for each in tools]
        self.registry = registry_for(before_listing(policy) if wrap else policy, functions)
        real = real_path(workspace)
        self.recorder = recorder = Recorder(
            audit,
            document.global_rules.audit_log,
            redactor,
            session=self.session,
            user=user,
            workspace=real,
            policy=policy._file or policy._name,
            enforcement=self.enforcement,
        )
        self._audit, self._workspace = audit and os.path.abspath(audit), real
        terminal = TerminalRules(
            settings.programs, settings.deny, settings.deny_commands, settings.allow_commands
        )
        sources = [*filter(None, [policy._file]), *policy._parents]
        sources += command_files(wrap[0], real) if wrap else ()
        host = resolve_host_paths(
            workspace,
            document.sandbox,
            [*recorder.files, *unseen],
            [*sources, *self.registry.source_files(real)],
            self.registry.programs(),
            terminal.named_programs,
        )
        ask = self.read_approver(approver)
        self.pauses = Pauses(recorder, real, user, ask)
        guard_imports(host.trusted, host.untrusted)
        rules = Rules(
            self.registry,
            document.global_rules,
            terminal,
            settings.overwrite,
            self.asks_before_code,
        )
        cache = cache_for(policy, host)
        lists = [document.sandbox.network, *(t.network or () for t in self.registry.tools.values())]
        _check_network(policy, is_confined)
        networks = Networks(document, lists, host, environment)

        def assemble(mode: Mode | None, chosen: Backend) -> tuple[Stages, Callers]:
            planner = Planner(host, document.sandbox, chosen, environment)
            server = _wrapped_server(*wrap, planner, redactor) if wrap else None
            tracing = settings.persistent and rules.allows_tracing
            ports = tuple(document.sandbox.publish)
            plans = CallPlans(planner, chosen, cache, networks, explain, tracing, ports)
            copies = CopyRules(
                plans, document, recorder.store, keep_undo=keep_undo, in_place=in_place
            )
            disk = parse_size(document.sandbox.disk or DEFAULT_DISK)
            runner = Runner(plans, recorder, redactor, settings, copies, disk, server)
            look, seconds = runner.look, planner.limits.seconds or 0
            approvals = Approvals(ask, settings.approval_timeout, redactor)
            markers = MarkerCheck(real, look, redactor)
            grants = Grants(user, real)
            taint = TaintTracker(
                rules.registry,
                settings,
                grants.returned,
                recorder,
                look,
                real,
                is_named=bool(session),
            )
            gate = Gate(
                rules,
                replace(settings, mode=mode),
                look,
                approvals,
                grants,
                markers,
                HostApprovals(approvals, recorder.change),
                taint,
            )
            keys = IdempotencyKeys(recorder, real, user, rules.registry.enabled, seconds)
            return Stages(keys, gate, recorder, runner), Callers(runner.close, recorder.close)

        self.server_info: dict[str, Any] | None = None
        self._assemble = assemble
        self._by_process = {os.getpid(): assemble(settings.mode, first_backend)}

    @property
    def mode(self) -> Mode | None:
        return [*self._by_process.values()][-1][0].gate.mode

    def parts(self) -> tuple[Stages, Callers]:
        """A forked worker gets new stages, as it has none of its parent's threads or sandboxes."""
        if os.getpid() not in self._by_process:
            stages, callers = [*self._by_process.values()][-1]
            if stages.gate.keeps_counts or callers.is_closed:
                raise ConfigurationError(
                    "this supervisor comes from before a fork, and it is closed or has grants or "
                    "rate limits, or follows untrusted text, which processes cannot share; make "
                    "one in this process"
                )
            parts = self._assemble(self.mode, self._new_backend())
            self._by_process.setdefault(os.getpid(), parts)
        return self._by_process[os.getpid()]

    def read_approver(self, approver: Approver | str | None) -> Approver | None:
        if approver == "terminal":
            from fumehood.executor.admission.terminal_approver import terminal

            return terminal
        if approver == "remote":
            if self.enforcement.level != "kernel":
                raise ConfigurationError(
                    "in directory-only mode a tool could answer a remote approver's questions; "
                    "use the terminal approver"
                )
            from fumehood.executor.admission.remote_approval import RemoteApprover

            return RemoteApprover(self._audit, self._workspace)
        if approver is None or callable(approver):
            return approver
        raise ConfigurationError("approver must be a function, 'terminal', 'remote' or None")

    def list_served_tools(self) -> None:
        if server := self.parts()[0].runner.server:
            offer = server.describe(server_access(self.mode))
            self.server_info = add_served(self.registry, self.policy, offer, self.redactor.json)

    def close(self) -> None:
        if parts := self._by_process.get(os.getpid()):
            if server := parts[0].runner.server:
                server.hang_up()
            parts[1].close()

    def abandon(self) -> None:
        """Only sets a flag, because the garbage collector may call this while any lock is held."""
        if parts := self._by_process.get(os.getpid()):
            parts[0].runner.sandboxes.closing.set()


def _offers_python(policy: Policy) -> bool:
    return "run_python" in (policy._document.session.tools or ())


def _without_persistence(policy: Policy) -> Policy:
    document = policy._document
    if document.sandbox.publish:
        raise ConfigurationError(
            f"{policy._name}: sandbox.publish needs the Linux sandbox, which alone is persistent"
        )
    session = replace(document.session, persistent=False)
    return replace(policy, _document=replace(document, session=session))


def _check_network(policy: Policy, is_confined: bool) -> None:
    document = policy._document
    try:
        check_together(document)
    except ValueError as error:
        raise ConfigurationError(f"{policy._name}: {error}") from None
    if not is_confined and needs_gateway(document):
        raise ConfigurationError(
            "directory-only mode has no gateway and cannot enforce a network list, so it cannot "
            "use credentials, hosts, ask_network, deny_network or request rules; "
            "on Windows, use WSL2"
        )


def _wrapped_server(*parts: Any) -> "WrappedServer":
    try:
        from fumehood.executor.wrapping.wrapped import WrappedServer
    except ImportError as error:
        raise ConfigurationError(
            f"wrap needs the MCP SDK ({error}): pip install 'mcp>=2.4'"
        ) from None
    return WrappedServer(*parts)


def _secrets(secrets: Iterable[str]) -> dict[str, str]:
    is_list = isinstance(secrets, Iterable) and not isinstance(secrets, str | Mapping)
    secrets = list(secrets) if is_list else ()
    if not is_list or not all(isinstance(each, str) for each in secrets):
        raise ConfigurationError("secrets must be a list of the secret strings themselves")
    return {f"secrets[{index}]": value for index, value in enumerate(secrets) if value.strip()}


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"
