"""`run_python`: runs pieces of code in one namespace. A JSON request on stdin, a reply on 3.

It is a script for whichever Python the workspace has, so it needs Python 3.8 and nothing else.
With the argument `resident` it goes on to serve later calls, as `Job.resident` describes.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":
    del sys.path[0]  # The modules in this script's folder would hide the user's modules.

import array
import ast
import binascii
import contextlib
import importlib.machinery
import io
import json
import linecache
import os
import re
import signal
import socket
import traceback
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_REPLY, _CHANNEL, _LOG = 3, 4, 5
_STREAMS = 4
_SOURCES_KEPT = 500
_LONGEST_WORD = 200
_AWAITS = 0x80  # inspect.CO_COROUTINE
# The modules whose `show` would open a window, and the method of `Figures` that replaces it.
_SHOWING = {
    "matplotlib.pyplot": "show_matplotlib",
    "PIL.ImageShow": "show_pillow",
    "plotly.io._renderers": "show_plotly",
}


class Figures:
    """Collects pictures as a notebook would: at `show`, and at the end of the code."""

    def __init__(self) -> None:
        self._pictures: list[bytes] = []
        self._is_importing = False

    def find_spec(self, name: str, *_: object) -> Any:
        """The import hook that replaces `show`, so that we need not import any library here."""
        if name not in _SHOWING or self._is_importing:
            return None
        import importlib.util

        self._is_importing = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_importing = False
        execute = spec.loader.exec_module

        def execute_and_replace(module: Any) -> None:
            if name == "matplotlib.pyplot":
                sys.modules["matplotlib"].rcParams["backend"] = "agg"  # There is no screen.
            execute(module)
            # The lambda is needed because matplotlib sets an attribute on `show`.
            module.show = lambda *given, **named: getattr(self, _SHOWING[name])(*given, **named)

        spec.loader.exec_module = execute_and_replace
        return spec

    def take(self, value: object, room: int, most: int) -> list[dict[str, str]]:
        try:
            self._draw(value if _is_a(value, "matplotlib.figure", "Figure") else None)
            if _is_a(value, "PIL.Image", "Image"):
                self.show_pillow(value)
            elif _is_a(value, "plotly.basedatatypes", "BaseFigure"):
                self.show_plotly(value)
        finally:
            pictures, self._pictures = self._pictures, []
        taken: list[dict[str, str]] = []
        for picture in pictures:
            data = binascii.b2a_base64(picture, newline=False).decode()
            if len(data) <= room and len(taken) < most:
                room -= len(data)
                taken.append({"data": data})
        if left_out := len(pictures) - len(taken):
            _say(f"{left_out} figures are left out: draw fewer or smaller ones.")
        return taken

    def show_matplotlib(self, *_: object, **__: object) -> None:
        self._draw(None)

    def show_pillow(self, image: Any, *_: object, **__: object) -> bool:
        if not (image.width and image.height):
            _say("The picture is empty, so it cannot be shown.")
            return False
        fits_png = image.mode in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
        file = io.BytesIO()
        (image if fits_png else image.convert("RGBA")).save(file, "PNG")
        self._pictures.append(file.getvalue())
        return True

    def show_plotly(self, fig: object, *_: object, **__: object) -> None:
        try:
            self._pictures.append(importlib.import_module("plotly.io").to_image(fig, "png"))
        except Exception as error:  # Each version of plotly and kaleido raises other errors.
            cause = _cut(" ".join(str(error).split()), 300)
            _say(f"The plotly figure cannot be shown; use matplotlib, or write_html. ({cause})")

    def _draw(self, last: Any) -> None:
        """Saves matplotlib's open figures, and `last` unless it is None."""
        figures = []
        pyplot: Any = sys.modules.get("matplotlib.pyplot")
        if hasattr(pyplot, "close"):
            figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
            pyplot.close("all")
        for figure in figures if last is None or last in figures else [*figures, last]:
            if len(figure.get_children()) < 2:  # The figure is empty, as after `clf`.
                continue
            file = io.BytesIO()
            figure.savefig(file, format="png", bbox_inches="tight")
            self._pictures.append(file.getvalue())


class Sources:
    """Notices edits to the modules that the code has imported, except to installed ones."""

    def __init__(self) -> None:
        # For each module: its file, and the file's stamp when it was read.
        self._read: dict[str, tuple[str, object]] = {}
        self._edited: set[str] = set()
        loader: Any = importlib.machinery.SourceFileLoader
        get_code, library = loader.get_code, os.path.dirname(os.__file__) + os.sep

        def note_and_get_code(source: Any, name: str) -> Any:
            path = source.path
            if not (path.startswith(library) or re.search(r"\b(site|dist)-packages\b", path)):
                self._read[name] = path, _stamp(path)
            if path in self._edited:  # A .pyc misses an edit of the same size in the same second.
                return source.source_to_code(source.get_data(path), path)
            return get_code(source, name)

        loader.get_code = note_and_get_code

    def forget_edited(self) -> None:
        """Unloads all these modules if one has changed, since the others may hold parts of it."""
        loaded = {name: each for name, each in self._read.items() if name in sys.modules}
        edited = {name: path for name, (path, stamp) in loaded.items() if _stamp(path) != stamp}
        if not edited:
            return
        self._edited.update(edited.values())
        self._read.clear()
        for name in loaded:
            module = sys.modules.pop(name)
            package, _, child = name.rpartition(".")
            # A namespace package stays, and `from package import child` would look there.
            if package not in loaded and getattr(sys.modules.get(package), child, None) is module:
                delattr(sys.modules[package], child)
        _say(
            f"Changed since their import: {', '.join(edited)}. An import from now on gets the new "
            "code. Names that were imported earlier keep the old code."
        )


class Cells:
    """The user's namespace, and what runs code in it."""

    def __init__(self) -> None:
        self._ours = sys.modules["__main__"]  # This reference keeps our own module alive.
        # The code runs as `__main__`, so that pickle and multiprocessing find what it defines.
        self._main = sys.modules["__main__"] = types.ModuleType("__main__")
        self._workspace, self._environment = os.getcwd(), dict(os.environ)
        self._applied: dict[str, str | None] = {}
        self._started_in: str | None = None
        self._count = 0
        self._loop: Any = None
        self._is_running = False
        self._figures, self._sources = Figures(), Sources()
        sys.meta_path.insert(0, self._figures)
        sys.path.insert(0, "")
        sys.argv[:] = [""]

    def serve(self, reply_to: int) -> int:
        """Runs one request, and returns the exit status."""
        with open(0, "rb", 0, closefd=False) as file:
            request = json.loads(file.readall())
        reply: dict[str, object] = {}
        pid, value = os.getpid(), None
        with self._state(request, reply):
            with self._catching(reply):
                self._sources.forget_edited()
                importlib.invalidate_caches()  # Imports must find a module that was just written.
                value = self._run(request["code"], request["folder"])
                shown = "" if value is None else repr(value)
                reply["value"] = None if value is None else _cut(shown, request["longest"])
                reply["truncated"] = len(shown) > request["longest"]
            if os.getpid() != pid:  # The code forked, and one answer is enough.
                os._exit(0)
            with self._catching(reply):
                self._sources.forget_edited()  # The code itself may have edited one.
                reply["images"] = self._figures.take(value, *request["images"])
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        with open(reply_to, "wb") as pipe:
            pipe.write(json.dumps(reply).encode())
        return int("error" in reply)

    @contextlib.contextmanager
    def _state(self, request: dict[str, Any], reply: dict[str, object]) -> Iterator[None]:
        """Takes on the terminal's variables, and reports what the code changes."""
        wanted = request["variables"]
        for name in {*self._applied, *wanted}:
            value = wanted.get(name, self._environment.get(name))
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        before = dict(os.environ)
        yield
        after = dict(os.environ)
        names = (name for name in {*before, *after} if before.get(name) != after.get(name))
        changed = {name: after.get(name) for name in names}
        self._applied = {**wanted, **changed}
        try:
            now = os.getcwd()
        except OSError:  # The folder is gone, and the next call must not silently run elsewhere.
            now = "/(a folder that was removed)"
        folder = None if now == self._started_in else now
        if folder or changed:
            reply["changes"] = [folder, changed]

    @contextlib.contextmanager
    def _catching(self, reply: dict[str, object]) -> Iterator[None]:
        try:
            try:
                signal.signal(signal.SIGINT, self._interrupt)
                self._is_running = True
                yield
            finally:
                self._is_running = False
        except BaseException as error:
            if isinstance(error, SystemExit) and not error.code:
                reply.setdefault("value", None)
                return
            _print_traceback(error)
            last = traceback.format_exception_only(type(error), error)[-1]
            reply.setdefault("error", _cut(last.strip(), 4000))

    def _interrupt(self, *_: object) -> None:
        if self._is_running:  # A late interrupt must not end this process.
            raise KeyboardInterrupt

    def _run(self, source: str, folder: str | None) -> object:
        self._started_in = folder
        try:
            os.chdir(folder or self._workspace)
        except OSError:
            os.chdir(self._workspace)
            raise FileNotFoundError(
                f"the working folder {folder} is gone, so the code did not run. "
                "The next call starts in the workspace."
            ) from None
        self._started_in = os.getcwd()
        self._count += 1
        name = f"<code {self._count}>"
        # Tracebacks need the source. Only the latest sources are kept, so that memory stays flat.
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        linecache.cache.pop(f"<code {self._count - _SOURCES_KEPT}>", None)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree: Any = compile(source, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        is_expression = tree.body and isinstance(tree.body[-1], ast.Expr)
        last = [(ast.Expression(tree.body.pop().value), "eval")] if is_expression else []
        parts = [compile(part, name, mode, flags, True) for part, mode in [(tree, "exec"), *last]]
        if any(part.co_flags & _AWAITS for part in parts):
            return self._await(self._run_awaiting(parts))
        return [eval(part, vars(self._main)) for part in parts][-1]

    async def _run_awaiting(self, parts: list[types.CodeType]) -> object:
        for part in parts:
            value = eval(part, vars(self._main))
            value = await value if part.co_flags & _AWAITS else value
        return value

    def idle_until_readable(self, channel: socket.socket) -> None:
        """Lets the code's own tasks and servers go on between calls."""
        if self._loop and not self._loop.is_closed():
            self._loop.add_reader(channel, self._loop.stop)
            with contextlib.suppress(
                SystemExit, KeyboardInterrupt, RuntimeError
            ):  # Tasks may raise.
                self._loop.run_forever()
            self._loop.remove_reader(channel)

    def _await(self, coroutine: Any) -> object:
        """All calls share one loop, because a connection that the code keeps belongs to a loop."""
        import asyncio

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        task = self._loop.create_task(coroutine)
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()  # An interrupted task would otherwise go on during the next call.


def _is_a(value: object, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _say(note: str) -> None:
    with contextlib.suppress(Exception):  # The code may have closed the stream.
        print(note, file=sys.stderr)


def _cut(text: str, longest: int) -> str:
    """Shortens the text between words, so that no half of a secret gets past redaction."""
    text = text.encode(errors="replace").decode()
    if len(text) <= longest:
        return text
    kept = text[:longest]
    kept = kept[:-_LONGEST_WORD] + re.sub(r"[\w+/=-]+\Z", "", kept[-_LONGEST_WORD:])
    return f"{kept} [... of {len(text)} characters]"


def _print_traceback(error: BaseException) -> None:
    """Prints the traceback from the user's first frame, and without this file's frames."""
    shown = traceback.TracebackException.from_exception(error)
    frames = [each for each in shown.stack if each.filename != __file__]
    own = (index for index, each in enumerate(frames) if each.filename.startswith("<code "))
    shown.stack[:] = frames[next(own, len(frames)) :]
    _say("".join(shown.format()).rstrip("\n"))


def _serve_later_calls(cells: Cells, status: int) -> None:
    channel = socket.socket(fileno=_CHANNEL)
    channel.settimeout(None)  # The code may have set a default for all sockets.
    while True:
        for stream in (1, 2):
            os.dup2(_LOG, stream)
        channel.sendall(bytes([status]))
        cells.idle_until_readable(channel)
        message, rights, _, _ = channel.recvmsg(64, socket.CMSG_SPACE(4 * _STREAMS))
        if not message:
            return
        *streams, reply_to = array.array("i", rights[0][2])
        for target, source in enumerate(streams):
            os.dup2(source, target)
            os.close(source)
        os.set_inheritable(reply_to, False)
        status = cells.serve(reply_to)


def main() -> None:
    is_resident = sys.argv[1:] == ["resident"]
    reply_to = _REPLY
    if sys.platform == "win32":  # Windows passes on handles, not descriptors.
        import msvcrt

        reply_to = msvcrt.open_osfhandle(int(os.environ.pop("FUMEHOOD_REPLY_HANDLE")), os.O_WRONLY)
    for descriptor in (reply_to, _CHANNEL, _LOG) if is_resident else (reply_to,):
        os.set_inheritable(descriptor, False)
    cells = Cells()
    status = cells.serve(reply_to)
    if is_resident:
        _serve_later_calls(cells, status)
    os._exit(status)  # A thread that the code left running must not hold the call open.


if __name__ == "__main__":
    main()
