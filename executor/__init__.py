"""Check, confine and log the tool calls of language models.

The names in `__all__` are the whole public interface. Everything else in fumehood is internal.
"""

TYPE_CHECKING = False  # Names load on use: every sandboxed call imports this package too.
if TYPE_CHECKING:
    from fumehood.executor.approval import ApprovalRequest, Decision
    from fumehood.executor.errors import ConfigurationError
    from fumehood.executor.functions import tool
    from fumehood.executor.policy import Policy
    from fumehood.executor.result import Result
    from fumehood.executor.supervisor import Supervisor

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
    "ApprovalRequest": "approval",
    "ConfigurationError": "errors",
    "Decision": "approval",
    "Policy": "policy",
    "Result": "result",
    "Supervisor": "supervisor",
    "tool": "functions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_MODULES[name]}", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return __all__
