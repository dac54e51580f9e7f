"""Makes each proposal's record, and sends it down the pipeline while the supervisor is open."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fumehood.audit.text import shorten
from fumehood.executor.assembly import Assembly
from fumehood.executor.call import Call, new_id
from fumehood.executor.common.concurrency import in_thread
from fumehood.executor.common.late_imports import guard_forks
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.formats.reply import Recipient
from fumehood.executor.pipeline import handle
from fumehood.executor.policy.sizes import parse_size
from fumehood.executor.result import Alert, Result
from fumehood.executor.tools import command_lists
from fumehood.executor.tools.binding import bound
from fumehood.profiles.job import Enforcement
from fumehood.workspace.paths.location import folder_named

_NOT_PERSISTENT = Alert(
    "not_persistent",
    None,
    "This platform has no persistent sandbox. The working folder, variables, Python's names and "
    "background jobs end with each call.",
)


class Intake:
    """In each method, `fields` are fields of `Call`."""

    def __init__(self, assembly: Assembly, dry_run: bool = False) -> None:
        self._assembly, self._dry_run = assembly, dry_run
        max_reply = assembly.policy._document.session.max_reply
        self._lacks_image_files = bool(assembly.root and not (assembly.is_fork or dry_run))
        self._adding = threading.Lock()
        self._max_reply = parse_size(max_reply) if max_reply else None

    def new_call(self, proposal: Proposal, **fields: Any) -> Call:
        guard_forks()
        assembly = self._assembly
        stages, document = assembly.parts()[0], assembly.policy._document
        if fields.get("origin") != "host":
            runner, workspace = stages.runner, stages.runner.planner.host.workspace
            proposal = bound(
                proposal,
                assembly.registry,
                lambda path: folder_named(workspace, runner.on_the_host(path)),
            )
        result = Result(
            call_id=new_id(),
            provider_call_id=proposal.provider_call_id,
            session_id=assembly.session,
            tool=shorten(proposal.tool, 200),
            status="allowed",
            rule="built-in: host_command" if "command" in fields else None,
            enforcement=Enforcement(assembly.enforcement.backend, assembly.enforcement.level),
            dry_run=self._dry_run,
            disposable=bool(document.sandbox.disposable),
            _reply_to=Recipient(
                proposal.format, proposal.provider_call_id, self._max_reply, proposal._answer
            ),
        )
        if document.session.persistent and "command" not in fields:
            fields.setdefault("saved_states", stages.runner.sandboxes.saved_states)
        tool = assembly.registry.tools.get(proposal.tool)
        if assembly.lacks_persistence and tool and tool.runs_model_code and "command" not in fields:
            result = replace(result, warnings=[_NOT_PERSISTENT])
        return Call(
            proposal,
            result,
            mode=stages.gate.mode,
            sandbox=document.sandbox,
            may_ask_network=document.session.ask_network,
            notes=dict(assembly.notes),
            **fields,
        )

    def handle(
        self, proposals: list[Proposal], cancel: threading.Event | None = None, **fields: Any
    ) -> list[Result]:
        key = fields.get("idempotency_key")
        if key is not None and not (isinstance(key, str) and key):
            raise ConfigurationError("idempotency_key must be a string that is not empty")
        fields["approver"] = self._assembly.read_approver(fields.get("approver"))
        stages, callers = self._assembly.parts()
        cancel = cancel or threading.Event()

        def run(proposal: Proposal) -> Result:
            call = self.new_call(proposal, cancel=cancel, **fields)
            result = handle(call, stages)
            if call.origin == "model":
                stages.gate.note_returned(call.proposal.tool, result)
            return result

        self.add_image_files()
        with callers.entering(cancel):
            return [self._by_command(proposal, run) for proposal in proposals]

    def add_image_files(self) -> None:
        """Once, before anything runs: the workspace gets what the image has at its place."""
        if not self._lacks_image_files:
            return
        from fumehood.executor.host.image_files import copying_call

        stages, callers = self._assembly.parts()
        cancel = threading.Event()
        with self._adding, callers.entering(cancel):
            if fields := self._lacks_image_files and copying_call(stages.runner):
                result = handle(
                    self.new_call(Proposal("image_files"), cancel=cancel, **fields), stages
                )
                if result.status != "executed":
                    problem = result.error or result.stderr.strip()
                    raise ConfigurationError(f"the image's files could not be added: {problem}")
            self._lacks_image_files = False

    def _by_command(self, proposal: Proposal, run: Callable[[Proposal], Result]) -> Result:
        """Several commands run one by one, unless they are refused together."""
        lines = command_lists.split(proposal)
        if not lines:
            return run(proposal)
        whole = next(self._assembly.parts()[0].gate.preview([self.new_call(proposal)]))
        if whole.is_rejected:
            return run(proposal)
        if reason := command_lists.lost_state(lines, whole.persistent):
            return run(proposal.refused(reason, "unsupported_call"))
        return command_lists.run_each(lines, run)

    async def ahandle(self, proposals: list[Proposal], **fields: Any) -> list[Result]:
        return await in_thread(
            lambda cancel, loop: self.handle(proposals, cancel, loop=loop, **fields)
        )

    def log_change(self, name: str, arguments: Mapping[str, Any]) -> str:
        with self._assembly.parts()[1].entering(threading.Event()):
            return self._assembly.recorder.change(name, arguments)


def proposals_in(message: object) -> list[Proposal]:
    """The wire formats load on first use, since a host's command needs none."""
    from fumehood.executor.formats.reading import parse_proposals

    return parse_proposals(message)
