"""The public interface, which `fumehood` itself offers too. Every other name is internal."""

TYPE_CHECKING = False  # Names load on use: every sandboxed call imports this package too.
if TYPE_CHECKING:
    from fumehood.audit.text import visible as visible
    from fumehood.executor.admission.approval import Decision as Decision
    from fumehood.executor.batch.batch import run_batch as run_batch
    from fumehood.executor.batch.results import JobResult as JobResult
    from fumehood.executor.errors import ConfigurationError as ConfigurationError
    from fumehood.executor.formats.proposal import Proposal as Proposal
    from fumehood.executor.formats.reading import parse_proposals as parse_proposals
    from fumehood.executor.formats.strict_json import json_values as json_values
    from fumehood.executor.images.store import resolve_image as resolve_image
    from fumehood.executor.policy.policy import Policy as Policy
    from fumehood.executor.result import ApprovalRequest as ApprovalRequest
    from fumehood.executor.result import Result as Result
    from fumehood.executor.supervisor import Supervisor as Supervisor
    from fumehood.executor.tools.functions import tool as tool
    from fumehood.profiles.job import SandboxError as SandboxError
    from fumehood.profiles.scratch import remove_tree as remove_tree
else:
    _MODULES = {
        "ApprovalRequest": "executor.result",
        "ConfigurationError": "executor.errors",
        "Decision": "executor.admission.approval",
        "JobResult": "executor.batch.results",
        "Policy": "executor.policy.policy",
        "Proposal": "executor.formats.proposal",
        "Result": "executor.result",
        "SandboxError": "profiles.job",
        "Supervisor": "executor.supervisor",
        "json_values": "executor.formats.strict_json",
        "parse_proposals": "executor.formats.reading",
        "visible": "audit.text",
        "remove_tree": "profiles.scratch",
        "resolve_image": "executor.images.store",
        "run_batch": "executor.batch.batch",
        "tool": "executor.tools.functions",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"fumehood has no attribute {name!r}")
        return getattr(__import__(f"fumehood.{_MODULES[name]}", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return __all__
