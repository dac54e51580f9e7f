"""Applies the taint layer to a session's calls, and keeps in the log what must outlast a process.

It does nothing unless a tool or the policy declares something for it.
"""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fumehood.audit.database import AuditError
from fumehood.executor.admission.grants import ReturnedValues
from fumehood.executor.admission.taint import Taint
from fumehood.executor.call import Call, Place
from fumehood.executor.common.digests import json_digest
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.policy.document import Session
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Alert, Finding, Result
from fumehood.executor.tools.registry import Registry
from fumehood.language import N_
from fumehood.workspace.guards.hiding import HideRules
from fumehood.workspace.paths.spelling import real_path

_RULE = "built-in: untrusted_text"


class TaintTracker:
    """One session's `Taint`, with its lock and its records."""

    def __init__(
        self,
        registry: Registry,
        settings: Session,
        returned: ReturnedValues,
        recorder: Recorder,
        look: Callable[[str], Place],
        workspace: str,
        *,
        is_named: bool,
    ) -> None:
        """`is_named` says that the host named the session, so the log may have its start."""
        self._registry, self._recorder, self._look = registry, recorder, look
        self._is_named = is_named
        self._marked = None
        if settings.untrusted_paths:
            patterns = [*_with_link_targets(settings.untrusted_paths, workspace)]
            self._marked = HideRules(patterns, [workspace], defaults=False)
        is_marked = self._is_marked if self._marked else None
        self._taint = Taint(registry.tools, returned, is_marked, settings.check_links)
        self._files_key = json_digest(["untrusted_files", workspace])
        # The written paths as the log last had them.
        self._logged: set[str] = set()
        self._has_loaded = False
        self._lock = threading.RLock()
        recorder.on_background = self._note_background

    @property
    def is_on(self) -> bool:
        tools = (self._registry.tools[name] for name in self._registry.enabled)
        return bool(self._marked) or any(t.sends or t.returns == "untrusted" for t in tools)

    @property
    def sources(self) -> dict[str, str]:
        with self._lock:
            return dict(self._taint.sources)

    def trust(self, text: str) -> None:
        if self.is_on:
            with self._lock:
                self._taint.trust(text)

    def distrust(self, source: str) -> None:
        if self.is_on:
            self.adopt({self._recorder.change("distrust", {"source": source}): source})

    def adopt(self, sources: Mapping[str, str]) -> None:
        with self._lock:
            self._taint.adopt(sources)

    def take_over(self, session: str, sources: Mapping[str, str]) -> None:
        """Goes on from a paused session, whose other calls may have ended after the pause."""
        try:
            self.adopt({**self._recorder.sources_of(session), **sources})
        except AuditError as error:
            raise ConfigurationError(str(error)) from error

    def judge(self, call: Call, expected: dict[str, str] | None = None) -> None:
        """Makes a doubtful send need approval. A preview's `expected` gathers its own sources."""
        if not (call.tool and self.is_on):
            return
        self._load(call)
        with self._lock:
            call.doubt = self._taint.doubt(call, expected or {})
            call.update(tainted_by=[*self._taint.sources, *(expected or ())])
            if expected is not None and self._taint.foreseen(call):
                expected[call.result.call_id] = call.result.tool
        if call.doubt:
            other = call.approval_reason
            both = N_("{reason}; and {other}", reason=call.doubt, other=other)
            call.approval_reason = both if other else call.doubt
            call.risk_level = "high"  # No answer for the session covers a high risk.
            call.state = call.state._replace(definitions=None)  # A line must run as it was shown.
            call.update(rule=_RULE)

    def late_findings(self, call: Call) -> list[Finding]:
        """Objects to a call that was in no doubt when it was judged, and is in doubt now."""
        with self._lock:
            doubt = not (call.doubt or call.result.usage) and self._taint.doubt(call, {})
            if not doubt:
                return []
            call.update(tainted_by=[*self._taint.sources])
        message = f"while this call waited, {doubt}; propose it again"
        return [Finding("approval", "untrusted_text", message, _RULE)]

    @contextlib.contextmanager
    def running(self, call: Call) -> Iterator[None]:
        """Around a call's run. The session knows of the output before any caller has it."""
        if not self.is_on:
            yield
            return
        with self._lock:
            self._taint.begin(call)
        try:
            yield
        finally:
            with self._lock:
                self._taint.end(call)
                call.update(tainted_by=[*self._taint.sources])
            call.warn(*self._save_files())

    def replayed(self, call: Call, earlier: Result) -> list[str]:
        """The `tainted_by` for a result that is answered from the log."""
        if self.is_on:
            call.tool = self._registry.tools.get(call.proposal.tool)
            with self._lock:
                self._taint.replayed(call, earlier)
        return [*self.sources]

    def _is_marked(self, path: str) -> bool:
        assert self._marked
        return bool(self._marked.match(path, is_folder=False)) or self._marked.lies_in_hidden(path)

    def _note_background(self, record_id: str, seen: Mapping[str, list[dict[str, Any]]]) -> None:
        """What a job fetched or wrote between calls may show in any later call."""
        if not self.is_on:
            return
        with self._lock:
            if any(each["allowed"] for each in seen.get("connections", ())):
                self._taint.adopt({record_id: "background"})
            if self._taint.sources:
                self._taint.files.add(each["path"] for each in seen.get("effects", ()))
        self._save_files()

    def _load(self, call: Call) -> None:
        """Takes in what other processes have logged. Raises AuditError, and nothing then runs."""
        if not self._recorder.has_log:
            return
        is_due = not self._has_loaded or (call.tool and call.tool.sends)
        if self._is_named and is_due and not self.sources:
            self.adopt(self._recorder.sources_of(self._recorder.session))
        self._has_loaded = True
        self._load_files()

    def _load_files(self) -> None:
        logged = set(self._recorder.latest_detail(self._files_key).get("paths", ()))
        # A file that is gone is forgotten, so that the owner can end the doubt by removing it.
        present = [path for path in logged - self._taint.files.paths if self._exists(path)]
        with self._lock:
            self._taint.files.add(present)
            self._logged = logged

    def _exists(self, path: str) -> bool:
        return not path or os.path.isabs(path) or self._look(path).location.kind != "absent"

    def _save_files(self) -> list[Alert]:
        with self._lock:
            paths = {*map(self._loggable, self._taint.files.paths)}
            if paths <= self._logged:
                return []
            try:
                # Another session may have added to the list since this one read it.
                theirs = set(self._recorder.latest_detail(self._files_key).get("paths", ()))
                listed = sorted(paths | (theirs - self._logged))
                new = {"added": sorted(paths - self._logged)}
                self._recorder.change("untrusted_files", new, self._files_key, paths=listed)
            except (AuditError, ConfigurationError) as error:
                message = f"later sessions will not know that these files are untrusted: {error}"
                return [Alert("not_logged", None, message)]
            self._logged |= paths
        return []

    def _loggable(self, path: str) -> str:
        """A name that the log would redact is kept as its folder."""
        while path and not self._recorder.keeps_exactly(path):
            path = path.rpartition("/")[0]
        return path


def _with_link_targets(patterns: Iterable[str], workspace: str) -> Iterator[str]:
    """If a pattern starts with the name of a link, it covers the same files by their real names."""
    for pattern in patterns:
        yield pattern
        start = re.sub(r"/?[^/]*[*?\[{].*", "", pattern).rstrip("/")
        named = os.path.join(workspace, *start.split("/"))
        real = real_path(named)
        if start and real != named and real.startswith(workspace + os.sep):
            target = real.removeprefix(workspace).replace(os.sep, "/")
            # A final slash would match only a folder, and the target may be a file.
            yield re.sub(r"[^\w/.-]", "?", target) + pattern[len(start) :].rstrip("/")
