"""Check, confine and log the tool calls of language models.

The names in `__all__` are the whole public interface. Everything else in fumehood is internal.
"""

TYPE_CHECKING = False  # Names load on use: every sandboxed call imports this package too.
if TYPE_CHECKING:
    from fumehood.executor.admission.approval import ApprovalRequest, Decision
    from fumehood.executor.errors import ConfigurationError
    from fumehood.executor.policy.document import Policy
    from fumehood.executor.result import Result
    from fumehood.executor.supervisor import Supervisor
    from fumehood.executor.tools.functions import tool

__all__ = [
    "ApprovalRequest",
    "ConfigurationError",
    "Decision",
    "Policy",
    "Result",
    "Supervisor",
    "tool",
]

_MODULES = {
    "ApprovalRequest": "admission.approval",
    "ConfigurationError": "errors",
    "Decision": "admission.approval",
    "Policy": "policy.document",
    "Result": "result",
    "Supervisor": "supervisor",
    "tool": "tools.functions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_MODULES[name]}", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return __all__
