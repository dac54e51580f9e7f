"""The taint layer: once a session has read a stranger's words, they must not say where it sends.

It decides by where a value came from. It is pure, and `TaintTracker` holds its lock.
Every store is bounded. Forgetting a trusted value costs a question, and a store of doubtful
values that runs out of room doubts everything.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from fumehood.audit.text import json_line, shorten
from fumehood.executor.admission import whole_values
from fumehood.executor.admission.grants import ReturnedValues, returned_data
from fumehood.executor.admission.whole_values import folded, joints, words
from fumehood.executor.call import Call
from fumehood.executor.result import Result
from fumehood.executor.tools.tool import PythonCode, Tool
from fumehood.language import N_
from fumehood.workspace.paths.spelling import fold

_MAX_SOURCES, _MAX_NAMED, _MAX_PATHS = 50, 3, 200
_MAX_DOUBTFUL, _MAX_FROM_ONE_RESULT = 100_000, 10_000
# These stand in a tool's place in `ReturnedValues`. No tool's name has a space.
_EXACT, _FOLDED = "trusted value", "trusted spelling"


class Doubtful:
    """Hashes of doubtful strings, each with the call that first brought it."""

    def __init__(self) -> None:
        self._origins: dict[int, str] = {}
        self.is_incomplete = False

    def __bool__(self) -> bool:
        return self.is_incomplete or bool(self._origins)

    def __contains__(self, text: str) -> bool:
        return self.is_incomplete or hash(text) in self._origins

    def add(self, texts: Iterable[str], call_id: str = "") -> None:
        for text in texts:
            if len(self._origins) >= _MAX_DOUBTFUL:
                self.is_incomplete = True
                return
            self._origins.setdefault(hash(text), call_id)

    def origin(self, text: str) -> str | None:
        return self._origins.get(hash(text))


class WrittenFiles:
    """The paths that were written under taint. A folder covers all in it, and "" covers all."""

    def __init__(self) -> None:
        self.paths: set[str] = set()

    def add(self, paths: Iterable[str]) -> None:
        self.paths.update(paths)
        while len(self.paths) > _MAX_PATHS:
            deepest = max(path.count("/") for path in self.paths)
            self.paths = {
                path.rpartition("/")[0] if path.count("/") == deepest else path
                for path in self.paths
            }

    def covers(self, path: str) -> bool:
        return any(not each or fold(f"{path}/").startswith(fold(f"{each}/")) for each in self.paths)


class Taint:
    """What one session has read, and what it may therefore still trust."""

    def __init__(
        self,
        tools: Mapping[str, Tool],
        returned: ReturnedValues,
        is_marked: Callable[[str], bool] | None,
        checks_links: bool = False,
    ) -> None:
        """`is_marked` says whether the policy calls a path untrusted, if it calls any so."""
        self._tools, self._returned, self._is_marked = tools, returned, is_marked
        self._checks_links = checks_links
        # By id, the calls that brought untrusted text. Each has its tool's name, if that is known.
        self.sources: dict[str, str] = {}
        self.files = WrittenFiles()
        # Apart from `returned`, so that no long result makes us forget the user's words.
        self._users = ReturnedValues()
        # The values in untrusted output, and the doubtful words that a tool may have stored.
        self._read, self._stored = Doubtful(), Doubtful()
        # Whether a tool may have changed what `files` cannot list: a folder, or even a file.
        self._has_written = self._has_unlisted_writes = False
        # The running calls, each with whether a call that may write untrusted text ran beside it.
        self._running: dict[Call, bool] = {}

    def trust(self, text: str) -> None:
        _remember(self._users, whole_values.in_users_text(text))

    def adopt(self, sources: Mapping[str, str]) -> None:
        """Takes in untrusted text that was read elsewhere, so that its values are unknown."""
        for call_id in [each for each in sources if each not in self.sources]:
            self._add_source(call_id, sources[call_id])
            self._read.is_incomplete = True

    def doubt(self, call: Call, expected: Mapping[str, str]) -> str | None:
        """Why a person must approve this call. `expected` are sources that a preview assumes."""
        sources = {**self.sources, **expected}
        sends = [tool.sends for tool in self._labelled(call) if tool.sends]
        if not (sources and sends and call.tool):
            return None
        names = () if True in sends or call.types_to else sends[0]
        assert not isinstance(names, bool)
        found = [*whole_values.destinations(call.arguments, names, call.tool.parameters)]
        # Whoever reads a message may follow its links, so they too say where data goes.
        others = {name: value for name, value in call.arguments.items() if name not in names}
        links = whole_values.links(others) if self._checks_links and found else ()
        doubted = [each for each in (*found, *links) if not self._has(_EXACT, each[1])]
        if found and not doubted:
            return None
        origins = (self._read.origin(folded(value)) for _, value in doubted)
        blamed = [*dict.fromkeys(each for each in origins if each in sources)] or [*sources][::-1]
        calls = _listed([f"{sources[each]} (call {each})".lstrip() for each in blamed if each])
        values = [f"{shorten(name, 100)} = {json_line(value)}" for name, value in doubted]
        call.notes["doubt"] = {"values": values[:_MAX_SOURCES], "from": blamed}
        if not doubted:
            return N_(
                "{calls} brought untrusted text, and this call sends with no destination to check",
                calls=calls,
            )
        # The values are never shortened here, since a cut could hide a secret from redaction.
        return N_(
            "{calls} brought untrusted text, and neither the user nor a trusted tool gave {values}",
            calls=calls,
            values=_listed(values),
        )

    def foreseen(self, call: Call) -> str | None:
        """Why a call's output will be untrusted, as far as that is known before it runs."""
        if any(tool.returns == "untrusted" for tool in self._labelled(call)):
            return "its tool returns untrusted text"
        if call.sockets:
            return "it could use a socket outside the sandbox"
        paths = _files_read(call)
        if self._is_marked and (paths is None or any(map(self._is_marked, paths))):
            return "it could read a path that the policy marks as untrusted"
        # A session that is tainted already learns nothing from a call that might have read one.
        might_read = paths is None and self.files.paths and not self.sources
        if might_read or any(map(self.files.covers, paths or ())):
            return "it could read a file that was written after untrusted text was read"
        return None

    def begin(self, call: Call) -> None:
        self._running[call] = False
        writers = [each for each in self._running if self._may_spread(each)]
        for each in self._running:
            self._running[each] |= any(writer is not each for writer in writers)

    def end(self, call: Call) -> None:
        """Learns from a call that began, however it ended."""
        result, was_overlapped = call.result, self._running.pop(call)
        if result.status == "sandbox_error" and not result.usage:
            return
        if call.origin == "host":  # No model reads its output, but it may copy a doubtful file.
            if self.files.paths and not call.is_server:
                self._note_writes(call)
            return
        why = self.foreseen(call) or _network_use(call)
        if was_overlapped and _files_read(call) != []:
            why = why or "it ran beside a call that could write untrusted text"
        was_tainted = bool(self.sources)
        if why:
            call.notes["untrusted"] = why
            self._note_untrusted(result)
        elif _is_whole(call):
            values = islice(whole_values.in_data(returned_data(result)), _MAX_FROM_ONE_RESULT)
            _remember(self._returned, self._unsteered(call, values) if was_tainted else values)
        if was_tainted and (_writes(call) or call.is_served):
            self._stored.add(self._doubtful_parts(call))
        if self.sources:
            self._note_writes(call)

    def replayed(self, call: Call, earlier: Result) -> None:
        """A replayed result vouches for nothing, and brings the taint of its first session."""
        if earlier.call_id in earlier.tainted_by or self.foreseen(call):
            self._note_untrusted(earlier)
        self.adopt(dict.fromkeys(earlier.tainted_by, ""))

    def _labelled(self, call: Call) -> list[Tool]:
        """Typing to a job can do all that the tool which started it can."""
        return [*filter(None, (call.tool, self._tools.get(call.types_to or "")))]

    def _has(self, kind: str, value: object) -> bool:
        return any(each.includes(kind, None, value) for each in (self._users, self._returned))

    def _may_spread(self, call: Call) -> bool:
        is_doubtful = self.sources or call.has_network or self.foreseen(call)
        return call.origin == "model" and _writes(call) and bool(is_doubtful)

    def _add_source(self, call_id: str, tool: str) -> None:
        if len(self.sources) >= _MAX_SOURCES:  # The first ones stay, and the latest.
            self.sources.popitem()
        self.sources[call_id] = tool

    def _note_untrusted(self, result: Result) -> None:
        self._add_source(result.call_id, result.tool)
        output = [result.value, result.stdout, result.stderr, result.error]
        self._read.add(map(folded, whole_values.in_data(output)), result.call_id)

    def _note_writes(self, call: Call) -> None:
        result = call.result
        if _writes(call) and not result.dry_run:
            written = [each.path for each in result.effects or () if each.change != "deleted"]
            self.files.add([*written, *result.held])
            self._has_written |= not call.is_served  # Every call of a server counts as writing.
            is_cut = any(each.code == "effects_cut" for each in result.warnings)
            # A job, or a thread of the resident Python, can write while a later call reads.
            code = call.tool and call.tool.implementation
            goes_on = result.jobs or (call.persistent and isinstance(code, PythonCode))
            self._has_unlisted_writes |= result.effects is None or is_cut or bool(goes_on)

    def _unsteered(self, call: Call, values: Iterable[object]) -> Iterator[object]:
        """The values of a trusted tool's result that a fooled model cannot have put there."""
        assert call.tool
        paths = _files_read(call)
        if call.tool.runs_model_code or call.uses_cache or (call.is_builtin and paths == []):
            return
        may_see_writes = paths is None and (self._has_written or self.files.paths)
        if may_see_writes or (paths != [] and self._has_unlisted_writes):
            return
        given = {word for leaf in _given(call) for word in words(leaf)}
        # A built-in repeats a file's own text, whatever its arguments are.
        doubtful = set() if call.is_builtin else set(self._doubtful_parts(call))
        stored = self._stored if paths is None else Doubtful()
        for value in values:
            is_echo = all(word in given or word in stored for word in words(value))
            is_built = any(each in doubtful or each in stored for each in joints(value))
            # A tool may have decoded what the model copied from the untrusted text.
            is_copied = (doubtful or stored) and folded(value) in self._read
            if not (is_echo or is_built or is_copied):
                yield value

    def _doubtful_parts(self, call: Call) -> Iterator[str]:
        for leaf in _given(call):
            if not self._has(_FOLDED, folded(leaf)):
                yield from words(leaf) | joints(leaf) or {folded(leaf)}


def _remember(record: ReturnedValues, values: Iterable[object]) -> None:
    for value in values:
        if value != "" and not isinstance(value, bool):
            record.add(_EXACT, value)
            record.add(_FOLDED, folded(value))


def _given(call: Call) -> Iterator[object]:
    """What the model wrote in a call's arguments, apart from their declared names."""
    declared = call.tool.parameters.get("properties", {}) if call.tool else {}
    return whole_values.leaves(call.proposal.arguments, frozenset(declared))


def _writes(call: Call) -> bool:
    return call.filesystem in ("append", "write")


def _files_read(call: Call) -> list[str] | None:
    """The files whose content or name a call can show. None stands for any file."""
    if call.is_in_image:  # Whatever its access, it reads the root, which tools write.
        return None
    if call.filesystem == "none":
        return None if call.sandbox.write and not call.is_builtin else []
    # Only our own code is known to read no more than the files that it is given.
    places = [place.location for place in call.places.values()]
    if not (call.is_builtin and places) or call.job_log or any(p.kind == "folder" for p in places):
        return None
    return [*call.places, *(place.relative or "" for place in places)]


def _network_use(call: Call) -> str | None:
    result = call.result
    if any(each.allowed for each in result.connections):
        return "it used the network"
    # A job or a server also connects between calls.
    goes_on = result.jobs or call.is_served
    is_unwatched = goes_on or result.enforcement.level != "kernel" or not result.usage
    return "it could use the network unobserved" if call.has_network and is_unwatched else None


def _is_whole(call: Call) -> bool:
    """An error may quote anything, and output that was cut may end inside a value."""
    return call.result.status == "executed" and not call.result.truncated


def _listed(items: list[str]) -> str:
    more = f" (+{len(items) - _MAX_NAMED})" if len(items) > _MAX_NAMED else ""
    return ", ".join(items[:_MAX_NAMED]) + more
