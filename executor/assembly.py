"""Builds a supervisor's stages from the host's arguments: once, and again in each forked worker."""

import contextlib
import copy
import functools
import getpass
import os
import threading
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
from fumehood.executor.planning.cache import Cache, cache_for
from fumehood.executor.planning.call_plans import CallPlans
from fumehood.executor.planning.host_paths import resolve_host_paths
from fumehood.executor.planning.jobs import PRELOADED_TERMINAL
from fumehood.executor.planning.networks import Networks
from fumehood.executor.planning.planner import Planner
from fumehood.executor.policy.document import DEFAULT_DISK, Mode
from fumehood.executor.policy.network import check_together, needs_gateway
from fumehood.executor.policy.policy import Policy
from fumehood.executor.policy.served_tools import add_served, before_listing
from fumehood.executor.policy.sizes import parse_size
from fumehood.executor.policy.tool_entries import check_labels, registry_for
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
    from fumehood.executor.images.family import Family
    from fumehood.executor.images.roots import Root, State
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
        if not wrap:  # A server's tools are checked when it has listed them.
            check_labels(policy)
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

        self._rules, self._networks, self._environment = rules, networks, environment
        self._host, self._cache, self._ask, self._user = host, cache, ask, user
        self._wrap, self._explain, self._is_named = wrap, explain, bool(session)
        self._copying = {"keep_undo": keep_undo, "in_place": in_place, "is_private": in_place}
        self._disk = parse_size(document.sandbox.disk or DEFAULT_DISK)
        self.server_info: dict[str, Any] | None = None
        # What every call's records in the log say.
        self.notes: dict[str, str] = {}
        self.root: Root | None = None
        self.is_fork = False
        self._family: Family | None = None
        self._family_lock = threading.Lock()
        # What ends after the calls have: the root, and a fork's folder.
        self._cleanup = contextlib.ExitStack()
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self._cleanup)
            self._open_image(first_backend)
            self._by_process = {os.getpid(): self._assemble(settings.mode, first_backend)}
            on_failure.pop_all()

    def fork(self, fill: Callable[[str], None], state: "State") -> "Assembly":
        """One for a copy of the workspace, which `fill` makes, and a root in this state.

        Raises OSError or SandboxError.
        """
        from fumehood.executor.host.forking import ForkRecorder, paths_of_fork

        family, fork = self._own_family(), copy.copy(self)
        with contextlib.ExitStack() as cleanup:
            family.join(cleanup)
            folder = family.private_folder(cleanup)
            fork._workspace = workspace = os.path.join(folder, "workspace")
            os.mkdir(workspace)
            fill(workspace)
            if self.root:
                fork.root = cleanup.enter_context(contextlib.closing(self.root.fork(state)))
            fork.is_fork, fork.session = True, new_id()
            fork.notes = {**self.notes, "fork_of": self.session}
            store = os.path.join(folder, "store")  # So that its history goes with it.
            fork.recorder = ForkRecorder(self.recorder, fork.session, workspace, store)
            fork.pauses = Pauses(fork.recorder, workspace, self._user, self._ask)
            fork._host = paths_of_fork(self._host, workspace)
            fork._cache = self._cache and Cache(os.path.join(folder, "cache"), self._cache.limit)
            fork._copying = {**self._copying, "is_private": True}
            fork._cleanup = contextlib.ExitStack()
            parent = self.parts()[0].runner.planner
            fork._by_process = {os.getpid(): fork._assemble(self.mode, self._new_backend(), parent)}
            fork._cleanup.push(cleanup.pop_all())
        return fork

    def _own_family(self) -> "Family":
        from fumehood.executor.images.family import Family

        with self._family_lock:
            if self._family is None:
                self._family = Family(self.recorder.store, self._workspace, self._host.untrusted)
                self._family.cleanup.callback(self.recorder.close)  # Forks write to this log too.
                self._family.join(self._cleanup)
            return self._family

    def _open_image(self, backend: Backend) -> None:
        sandbox = self.policy._document.sandbox
        if sandbox.image is None:
            if sandbox.workdir is not None:
                raise ConfigurationError("sandbox.workdir is a path in an image; set sandbox.image")
            return
        if not backend.has_mounts:
            cause = backend.second_choice_because or "use bubblewrap, on Linux"
            raise ConfigurationError(
                "sandbox.image needs user namespaces and an overlay, and the "
                f"{self.enforcement.backend} backend has neither: {cause}"
            )
        from fumehood.executor.images.roots import open_root
        from fumehood.executor.images.store import resolve_image

        image = resolve_image(sandbox.image, self._host.untrusted)
        try:
            family = self._own_family()
        except OSError as error:
            raise ConfigurationError(
                f"sandbox.image needs a folder beside the log: {error}"
            ) from None
        self.root = open_root(
            family, image, sandbox.workdir, self._disk, backend, [PRELOADED_TERMINAL]
        )
        self._cleanup.callback(self.root.close)
        self.notes = {"image": image.digest, "image_source": sandbox.image}

    def _assemble(
        self, mode: Mode | None, backend: Backend, parent: Planner | None = None
    ) -> tuple[Stages, Callers]:
        document, settings = self.policy._document, self.policy._document.session
        recorder, redactor, rules = self.recorder, self.redactor, self._rules
        workspace, user = self._workspace, self._user
        planner = Planner(self._host, document.sandbox, backend, self._environment, parent)
        server = _wrapped_server(*self._wrap, planner, redactor) if self._wrap else None
        tracing = settings.persistent and rules.allows_tracing
        ports = () if self.is_fork else tuple(document.sandbox.publish)
        plans = CallPlans(
            planner, backend, self._cache, self._networks, self._explain, tracing, ports, self.root
        )
        copies = CopyRules(plans, document, recorder.store, **self._copying)
        runner = Runner(plans, recorder, redactor, settings, copies, self._disk, server)
        look, seconds = runner.look, planner.limits.seconds or 0
        approvals = Approvals(self._ask, settings.approval_timeout, redactor)
        grants, is_named = Grants(user, workspace), self._is_named
        taint = TaintTracker(
            rules.registry, settings, grants.returned, recorder, look, workspace, is_named=is_named
        )
        gate = Gate(
            rules,
            replace(settings, mode=mode),
            look,
            approvals,
            grants,
            MarkerCheck(workspace, look, redactor),
            HostApprovals(approvals, recorder.change),
            taint,
        )
        keys = IdempotencyKeys(recorder, workspace, user, rules.registry.enabled, seconds)
        callers = Callers(runner.close, recorder.close, self._cleanup.close)
        return Stages(keys, gate, recorder, runner), callers

    @property
    def mode(self) -> Mode | None:
        return [*self._by_process.values()][-1][0].gate.mode

    def parts(self) -> tuple[Stages, Callers]:
        """A forked worker gets new stages, as it has none of its parent's threads or sandboxes."""
        if os.getpid() not in self._by_process:
            stages, callers = [*self._by_process.values()][-1]
            if stages.gate.keeps_counts or callers.is_closed or self.root:
                raise ConfigurationError(
                    "this supervisor was made before the process forked, and cannot be shared: it "
                    "is closed, or has an image, grants, rate limits or tracking of untrusted "
                    "text; make a new one in this process"
                )
            # The folders stay with the process that made them.
            self._family, self._cleanup = None, contextlib.ExitStack()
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
            f"{policy._name}: sandbox.publish needs a persistent sandbox on Linux; remove it"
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
            "directory-only mode has no network proxy and cannot enforce an allowlist, so it "
            "cannot use credentials, hosts, ask_network, deny_network or request rules; on "
            "Windows, use WSL2"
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
