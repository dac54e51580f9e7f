"""Check, confine and log the tool calls of language models. Names load on first use."""

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.executor import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        return getattr(__import__("fumehood.executor", fromlist=["__all__"]), name)

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
