"""Runs one Python tool in the sandbox: a JSON request on stdin, a JSON reply on descriptor 3.

The tool shares this process and could forge the reply, so the supervisor treats it as the tool's.
"""

import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REPLY_DESCRIPTOR = 3
_RUNNERS = ("fumehood.executor.", "asyncio.")


def main() -> None:
    channel = _REPLY_DESCRIPTOR
    if sys.platform == "win32":  # Windows passes on handles, not descriptors.
        import msvcrt

        channel = msvcrt.open_osfhandle(int(os.environ.pop("FUMEHOOD_REPLY_HANDLE")), os.O_WRONLY)
    os.set_inheritable(channel, False)
    request = json.loads(sys.stdin.buffer.read().decode())
    try:
        status, reply = 0, _encode(_run(request))
    except BaseException as error:
        if "builtin" in request:
            print(error, file=sys.stderr)
        else:
            _print_traceback(error)
        status, reply = 1, _encode({"error": f"{type(error).__name__}: {error}"})
    with open(channel, "wb") as pipe:
        pipe.write(reply)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # A thread that the tool left running must not hold the call open.


def _run(request: "dict[str, Any]") -> "dict[str, object]":
    if "builtin" not in request:
        from fumehood.executor.child.functions import call

        return {"value": call(request)}
    from fumehood.executor.child.builtins import Builtins

    builtins = Builtins(**request["options"])
    value = getattr(builtins, request["builtin"])(**request["arguments"])
    return {"value": value, "images": builtins.images} if builtins.images else {"value": value}


def _print_traceback(error: BaseException) -> None:
    """Prints the traceback from the tool's first frame, without the frames that ran the tool."""
    import traceback

    trace = error.__traceback__
    while trace and str(trace.tb_frame.f_globals.get("__name__")).startswith(_RUNNERS):
        trace = trace.tb_next
    traceback.print_exception(error.with_traceback(trace))


def _encode(reply: "dict[str, object]") -> bytes:
    return _ENCODER.encode(reply).encode(errors="replace")


def _as_json(value: object) -> object:
    import pydantic_core

    try:
        # The fallback is for NumPy's scalars and arrays.
        return pydantic_core.to_jsonable_python(value, fallback=lambda inner: inner.tolist())
    except (pydantic_core.PydanticSerializationError, AttributeError):
        raise TypeError(f"the tool returned a {type(value).__name__}, which is not JSON") from None


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_as_json)
