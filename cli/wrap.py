"""`fumehood wrap`: a recipe becomes a policy, and the program runs as one command of the host's."""

import _thread
import argparse
import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from dataclasses import replace

from fumehood.cli import wrap_summary
from fumehood.cli.calls import _foreground_stdin
from fumehood.cli.display import complain
from fumehood.cli.parser import NO_SANDBOX, TIMED_OUT
from fumehood.cli.supervisors import for_single_calls, policy_with_flags
from fumehood.executor import ConfigurationError, Policy, Result, Supervisor
from fumehood.executor.changes.published import WRAP
from fumehood.executor.host.commands import as_proposal, command_job, overrides
from fumehood.executor.planning import program_homes
from fumehood.executor.planning.host_paths import out_of_reach, resolve_workspace
from fumehood.executor.planning.installation import installation
from fumehood.executor.policy.document import Session
from fumehood.executor.policy.recipes import Found, Needs, find_recipe, needs_of, users_folder
from fumehood.executor.policy.sizes import format_size, parse_size
from fumehood.executor.recording.recorder import audit_paths
from fumehood.profiles.profile import GIB
from fumehood.profiles.selection import select_backend
from fumehood.workspace.paths.spelling import real_path

# These programs run builds and language servers beside themselves, and threads count as processes.
_LIMITS = {"memory": 8 * GIB, "processes": 4096, "file_size": 4 * GIB, "scratch": 4 * GIB}
# A question holds up its connection and the questions behind it, and often nobody is there.
_QUESTION_SECONDS = 60


def wrap(options: argparse.Namespace) -> int:
    command, *words = options.argv
    found = find_recipe(options.agent, command)
    workspace = resolve_workspace(options.workspace)
    needs = needs_of(
        found.recipe, os.environ, command, program_homes.home_path(workspace, found.name)
    )
    policy = _policy(options, found, needs)
    writable = [workspace, *map(os.path.realpath, policy._document.sandbox.write)]
    backend = select_backend(options.backend, writable)
    if backend.enforcement.level != "kernel":
        raise ConfigurationError(
            "wrap switches a program's own safeguards off, so it needs a sandbox, and "
            "directory-only mode has none; on Windows, use WSL2"
        )
    if backend.has_mounts:
        from fumehood.profiles.linux.system import HOME

        needs = needs_of(found.recipe, os.environ, command, HOME)
        policy = _policy(options, found, needs)
    with _supervisor(options, policy) as hood, _cancelling_signals() as (cancel, caught):
        result = _run(hood, found, needs, [command, *needs.args, *words], cancel)
        wrap_summary.conclude(hood, result, found.name, options)
    if caught:
        return 128 + caught[0]
    if result.exit_code is None or (result.exit_code == 0 and result.status != "executed"):
        return NO_SANDBOX
    return TIMED_OUT if result.limit == "time" else result.exit_code


def _policy(options: argparse.Namespace, found: Found, needs: Needs) -> Policy:
    """The user's policy and flags, with what the recipe adds. The user's own values win."""
    policy, recipe = policy_with_flags(options), found.recipe
    document = policy._document
    session, sandbox = document.session, document.sandbox
    has_rules = session.programs is not None or session.deny or session.deny_commands
    if session.mode not in (None, "auto") or has_rules:
        raise ConfigurationError(
            f"{options.policy}: wrap does not see the program's own commands, so it cannot "
            'enforce a mode or terminal rules; use a policy with extends = "agent", and remove '
            "mode, programs, deny and deny_commands"
        )
    if sandbox.publish:
        raise ConfigurationError(f"{options.policy}: wrap cannot open sandbox.publish; remove it")
    limits = {name: value for name, value in _LIMITS.items() if getattr(sandbox, name) is None}
    sandbox = replace(
        sandbox,
        read=(*sandbox.read, *filter(os.path.exists, map(os.path.expanduser, recipe.read))),
        env=(*sandbox.env, *recipe.env),
        set_env={k: v for k, v in needs.set_env.items() if k not in sandbox.env} | sandbox.set_env,
        network=tuple(dict.fromkeys((*needs.hosts, *sandbox.network))),
        timeout=options.timeout,
        cache=False,  # The home lasts, and ~/.cache with it.
        **limits,  # type: ignore[arg-type]
    )
    own = [each.env for each in document.credentials]
    credentials = (*document.credentials, *(c for c in needs.credentials if c.env not in own))
    session = replace(session, keep_undo=session.keep_undo is not False, ask_network=options.asks)
    if session.approval_timeout == Session().approval_timeout:
        session = replace(session, approval_timeout=_QUESTION_SECONDS)
    document = replace(document, session=session, sandbox=sandbox, credentials=credentials)
    # Tools can change none of a policy's files.
    files = (*policy._parents, users_folder(), *filter(None, [found.file]))
    return for_single_calls(replace(policy, _document=document, _parents=files))


@contextlib.contextmanager
def _supervisor(options: argparse.Namespace, policy: Policy) -> Iterator[Supervisor]:
    from fumehood.executor.admission.remote_approval import remote_approver

    sandbox = policy._document.sandbox
    names = ("audit", "backend", "session", "user", "explain")
    settings = {name: getattr(options, name) for name in names}
    # The log's place is checked first, because the approver makes a folder beside it.
    writable = [real_path(path) for path in (options.workspace, *sandbox.write)]
    out_of_reach("audit log", audit_paths(options.audit)[0], writable)
    with (
        remote_approver(options.audit, options.workspace) as approver,
        Supervisor(options.workspace, policy, approver=approver, **settings) as hood,
    ):
        yield hood


def _run(
    hood: Supervisor, found: Found, needs: Needs, argv: list[str], cancel: threading.Event
) -> Result:
    runner, sandbox = hood._stages.runner, hood.policy._document.sandbox
    host, limit = runner.planner.host, parse_size(sandbox.scratch or 0)
    system = [*runner.backend.system_paths()]
    read, links = installation(argv[0], runner.planner.environment, system, host.untrusted)
    job = command_job(argv, _foreground_stdin(), True, None, hood.workspace)
    changed = overrides(runner, sandbox, True, None, read, None)
    proposal = as_proposal(WRAP, job, changed, None)
    proposal.arguments.update(recipe=found.file, discard=found.recipe.discard)
    too_large = (
        f"the program's private home holds more than {format_size(limit)}, or cannot be measured; "
        "raise --scratch, or remove the home with `fumehood space --free homes --workspace DIR`"
    )
    with program_homes.opened_home(host, found.name, found.recipe.files) as home:
        if program_homes.passes(home, limit):
            raise ConfigurationError(too_large)
        changed |= {"home": home, "links": links.items()}
        wrap_summary.print_grants(hood, found, needs, read)
        with _watching(home, limit, cancel) as has_passed:
            fields = {"origin": "host", "command": job, "overrides": changed}
            (result,) = hood._intake.handle([proposal], cancel, **fields)
    if has_passed.is_set():
        complain(too_large)
    return result


@contextlib.contextmanager
def _watching(home: str, limit: int, cancel: threading.Event) -> Iterator[threading.Event]:
    """Cancels the call if its home passes the limit, and then sets the event that it yields."""
    stop, has_passed = threading.Event(), threading.Event()

    def watch() -> None:
        if program_homes.wait_until_it_passes(home, limit, stop):
            has_passed.set()
            cancel.set()

    threading.Thread(target=watch, name="fumehood", daemon=True).start()
    try:
        yield has_passed
    finally:
        stop.set()


@contextlib.contextmanager
def _cancelling_signals() -> Iterator[tuple[threading.Event, list[int]]]:
    """Yields an event that ending signals set, and their numbers. A cancelled call still has its
    changes and connections in its result, which an exception would lose."""
    cancel, caught = threading.Event(), list[int]()

    def note(number: int, _: object) -> None:
        caught.append(number)
        _thread.start_new_thread(cancel.set, ())  # The interrupted code may hold the event's lock.

    with contextlib.ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, note))
        yield cancel, caught
