"""Runs jobs on this machine, for a driver that has logged their intents. It keeps no log."""

import atexit
import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from fumehood.executor.batch.folder import remove_abandoned
from fumehood.executor.batch.jobs import BatchJob
from fumehood.executor.batch.slot import BatchSettings, Finished, Slot
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.images.store import Image, resolve_image
from fumehood.executor.result import Finding
from fumehood.profiles.job import SandboxError

# A node reports on a group after this long, and gives back the jobs that it has not started.
GROUP_SECONDS = 1.0
# Ray interrupts a task only when its thread wakes.
_WAKE_SECONDS = 0.1
# By a job's place in its group: how it ended, why the node can run no job, or None if given back.
Report = dict[int, Finished | SandboxError | None]


class BatchNode:
    """Runs jobs for any number of threads. It unpickles as the receiving process's own node."""

    def __init__(self, settings: BatchSettings) -> None:
        self._settings = settings
        self._idle: list[Slot] = []
        self._lock = threading.Lock()
        # By source: the image, which cannot be freed while it is here, or why it is unusable.
        self._images: dict[str, Image | str] = {}
        remove_abandoned()

    def __reduce__(self) -> tuple[Callable[[BatchSettings], "BatchNode"], tuple[BatchSettings]]:
        return _node_of_this_process, (self._settings,)

    def prepare(self) -> None:
        """Sets up the first slot, so that a ConfigurationError is raised before any job runs."""
        source = self._settings.policy._document.sandbox.image
        slot, refusal = self._slot_for(source)
        self._idle.append(slot)
        if refusal:
            raise ConfigurationError(refusal.message)

    def run(self, job: BatchJob, cancel: threading.Event) -> Finished:
        """Raises SandboxError or ConfigurationError if this machine can run no job."""
        try:
            slot, refusal = self._slot_for(job.image)
            with contextlib.ExitStack() as on_failure:
                on_failure.push(slot)
                finished = slot.run(job, cancel, refusal)
                on_failure.pop_all()
        except OSError as error:
            raise SandboxError(f"a job's workspace could not be made: {error}") from error
        self._idle.append(slot)
        return finished

    def run_group(self, jobs: Sequence[BatchJob]) -> Iterator[Report]:
        """Runs jobs one after another, in such a way that a slow one does not delay the others."""
        cancel = threading.Event()
        with contextlib.ExitStack() as cleanup:
            thread = ThreadPoolExecutor(1, "fumehood-job")
            cleanup.callback(thread.shutdown, cancel_futures=True)
            cleanup.callback(cancel.set)
            runs = [thread.submit(self._timed, job, cancel) for job in jobs]
            wait(runs, GROUP_SECONDS)
            for run in reversed(runs[1:]):
                run.cancel()
            left = dict(enumerate(runs))
            while left:
                if ended := [place for place, run in left.items() if run.done()]:
                    yield {place: _answer(left.pop(place)) for place in ended}
                wait(left.values(), _WAKE_SECONDS)

    def _timed(self, job: BatchJob, cancel: threading.Event) -> Finished:
        began = time.monotonic()
        return self.run(job, cancel)._replace(seconds=time.monotonic() - began)

    def close(self) -> None:
        """Call this only when no job is running."""
        while self._idle:
            self._idle.pop().close()
        self._images.clear()

    def _slot_for(self, source: str | None) -> tuple[Slot, Finding | None]:
        """If the image is unusable, a slot without one, and the cause."""
        if source is None:
            return self._take(None), None
        image = self._images.get(source)
        try:
            image = image or self._images.setdefault(source, resolve_image(source))
            if isinstance(image, Image):
                return self._take(image.pinned), None
        except ConfigurationError as error:
            image = self._images[source] = str(error)
        return self._take(None), Finding("path", "invalid_image", image)

    def _take(self, image: str | None) -> Slot:
        """A new slot replaces an idle one, so that there are never more slots than workers."""
        with self._lock:
            fitting = [slot for slot in self._idle if slot.image == image]
            slot = fitting[-1] if fitting else self._idle[0] if self._idle else None
            if slot:
                self._idle.remove(slot)
        if slot and fitting:
            return slot
        if slot:
            slot.close()
        return Slot(self._settings, image)


def _answer(run: Future[Finished]) -> Finished | SandboxError | None:
    if run.cancelled():
        return None
    return SandboxError(str(run.exception())) if run.exception() else run.result()


_kept: list[BatchNode] = []


def _node_of_this_process(settings: BatchSettings) -> BatchNode:
    """The node of a cluster's worker, which runs one job at a time and may outlast the batch."""
    if not (_kept and _kept[0]._settings == settings):
        _close_kept()
        _kept.append(BatchNode(settings))
    return _kept[0]


@atexit.register
def _close_kept() -> None:
    while _kept:
        _kept.pop().close()
