"""Sorts jobs into kinds that can share a fork server, and keeps what each kind has ready."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from fumehood.profiles import descriptors
from fumehood.profiles.job import Job
from fumehood.profiles.linux.fork_server import ForkServer
from fumehood.profiles.linux.worker import PlainWorkers, Worker
from fumehood.profiles.profile import Profile

Server = ForkServer | PlainWorkers

_MOST_SERVERS, _MOST_REMEMBERED = 16, 64
_MOST_IDLE_WORKERS = 8
# What an idle server or worker keeps open, and as much again for others.
_DESCRIPTORS_EACH = 64
# Taking a place sooner would leave kinds that come in rotation with none.
_IDLE_SECONDS = 10
_NO_GUARDS: dict[str, object] = {
    **dict.fromkeys(("hidden", "protected", "pinned_links", "sockets"), ()),
    "home_files": {},
    "copies": {},
}


class Kind:
    """Jobs that differ only in what a request can say."""

    def __init__(self, key: tuple[object, ...], family: object) -> None:
        self.key, self.family = key, family
        self.profile: Profile | None = None
        self.calls, self.used = 0, 0.0
        self.server: Server | None = None
        self.is_closed = False
        self.lock = threading.RLock()
        self._workers: list[Worker] = []

    def idle_worker(self) -> Worker | None:
        with self.lock:
            return self._workers.pop() if self._workers else None

    def keeper(self, server: Server) -> Callable[[Worker], None]:
        """Takes a worker back, unless its server has been retired meanwhile."""

        def keep(worker: Worker) -> None:
            with self.lock:
                has_room = not self._workers or len(self._workers) < _room(_MOST_IDLE_WORKERS)
                if self.server is server and has_room:
                    return self._workers.append(worker)
            return worker.close()

        return keep

    def retire(self) -> None:
        with self.lock, contextlib.ExitStack() as cleanup:
            for each in filter(None, (self.server, *self._workers)):
                cleanup.callback(each.close)
            self.server, self._workers, self.calls = None, [], 0
            closing = cleanup.pop_all()
        closing.close()

    def close(self) -> None:
        """It gets no further server."""
        self.is_closed = True
        self.retire()


class Kinds:
    """One backend's kinds."""

    def __init__(self) -> None:
        self._kinds: list[Kind] = []  # The most recently used is last.
        self._lock = threading.Lock()

    def of(self, profile: Profile, job: Job) -> Kind:
        """A kind whose guards are not this profile's is retired, since files have changed."""
        key = (job.observe, job.stateless, job.preload, job.argv if job.module else None)
        with self._lock:
            if self._kinds and (last := self._kinds[-1]).profile is profile and last.key == key:
                last.used = time.monotonic()
                return last
            alike = [each for each in reversed(self._kinds) if each.key == key]
            kind = next((each for each in alike if each.profile is profile), None)
            outdated = []
            if kind is None:
                shared = profile if job.module else replace(profile, env={})
                family = replace(shared, **_NO_GUARDS), bool(profile.copies)  # type: ignore[arg-type]
                kind = next((each for each in alike if each.family == family), None)
                if kind and kind.profile and replace(kind.profile, env=profile.env) != profile:
                    outdated, kind = [kind], None
                kind = kind or Kind(key, family)
                kind.profile = profile
            kind.used = time.monotonic()
            kept = [each for each in self._kinds if each is not kind and each not in outdated]
            outdated += kept[:-_MOST_REMEMBERED]
            self._kinds = [*kept[-_MOST_REMEMBERED:], kind]
        for each in outdated:
            each.close()
        return kind

    def make_room(self) -> bool:
        """For one more server. False if all are in use."""
        served = [each for each in self._kinds if each.server]
        if len(served) < _room(_MOST_SERVERS):
            return True
        if is_idle := time.monotonic() > served[0].used + _IDLE_SECONDS:
            served[0].retire()
        return is_idle

    def close(self) -> None:
        for kind in self._kinds:
            kind.close()


def _room(most: int) -> int:
    return max(1, min(most, descriptors.limit() // _DESCRIPTORS_EACH))
