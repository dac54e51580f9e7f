"""The entry point: runs one subcommand and turns what can go wrong into an exit status."""

import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

from fumehood.audit.database import AuditError
from fumehood.cli.display import complain, lab_language
from fumehood.cli.parser import NO_SANDBOX, RUN_A_PROGRAM, UNUSABLE_INPUT, parse_arguments
from fumehood.executor.errors import ConfigurationError
from fumehood.language import speak
from fumehood.profiles.job import SandboxError
from fumehood.profiles.sink import is_closed_pipe

# The signals that would end this process at once. No platform has them all.
_ENDING_SIGNALS = (
    *("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK", "SIGABRT", "SIGALRM", "SIGUSR1", "SIGUSR2"),
    *("SIGXCPU", "SIGVTALRM", "SIGPROF", "SIGPOLL", "SIGPWR"),
)
_BROKEN_PIPE = 141


def main() -> int:
    _prepare_streams()
    speak(lab_language(sys.argv[1:]))
    options = parse_arguments(sys.argv[1:])
    speak(options.lang)
    if options.command == "exec":
        gc.disable()  # One call makes little garbage, and collecting is a tenth of its start-up.
    for number in (getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _leave)
    module, function = options.handler
    try:
        handler = getattr(importlib.import_module(f"fumehood.cli.{module}"), function)
        status: int = handler(options)
        sys.stdout.flush()
    except (ConfigurationError, AuditError) as error:
        complain(str(error))
        return NO_SANDBOX if options.command in RUN_A_PROGRAM else UNUSABLE_INPUT
    except SandboxError as error:
        complain(str(error))
        return NO_SANDBOX
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # Python flushes stdout again as it exits, and that must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if is_closed_pipe(error):
            return _BROKEN_PIPE
        complain(str(error))
        return NO_SANDBOX if options.command in RUN_A_PROGRAM else UNUSABLE_INPUT
    gc.freeze()  # Nothing is left that needs collecting on the way out.
    # A Windows exit code has 32 bits, and Python passes on only a signed one.
    return status - (1 << 32) if status >= 1 << 31 else status


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Opening in order gives a closed stream its number back.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        # JSON is UTF-8 whatever the locale says.
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]


def _leave(number: int, _: object) -> NoReturn:
    """Unwind, so that the child is ended, its outcome logged and the terminal restored."""
    raise SystemExit(128 + number)


if __name__ == "__main__":
    sys.exit(main())
