"""Runs a batch's groups of jobs as Ray tasks. Ray places and queues each, and notices a loss.

Ray's own retries are off: it would start an attempt without telling the driver, which must log
each attempt's intent first.
"""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

from fumehood import ConfigurationError

# After a stop, the driver waits at most this long for a node that does not answer.
_STOP_SECONDS = 2
_T = TypeVar("_T")


class RayCluster:
    """A batch's `Cluster` on Ray. Threads may share one."""

    def __init__(self, address: str) -> None:
        if address == "local" and "ray" not in sys.modules:
            # Ray then listens on loopback, and does not probe an outside address to find its own.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError as error:
            message = f"a batch on Ray needs the ray extra ({error}): pip install 'fumehood[ray]'"
            raise ConfigurationError(message) from None
        self._ray: Any = ray
        self._is_ours = not ray.is_initialized()
        if self._is_ours:
            local = {"include_dashboard": False} if address == "local" else {}
            try:
                self._ray.init(address, logging_level="ERROR", log_to_driver=False, **local)
            except (OSError, ValueError, RuntimeError) as error:
                message = f"cannot connect to Ray at {address}: {error}; check it with `ray status`"
                raise ConfigurationError(message) from None
        elif address != "auto":
            raise ConfigurationError("this program is connected to Ray already; pass ray='auto'")
        self._task = ray.remote(num_cpus=1, max_retries=0)(_new_task())
        self._usable = self._task
        self._excluded: set[str] = set()
        self._running: set[Any] = set()
        self._is_stopped = False
        self._lock = threading.Lock()
        self.cores = int(self._ray.cluster_resources().get("CPU", 0))

    def run(
        self, work: Callable[[], Iterator[_T]]
    ) -> Generator[tuple[str, _T | Exception], None, None]:
        self._raise_if_stopped()
        task = self._usable.remote(pickle.dumps(work))
        with self._lock:
            self._running.add(task)
        try:
            while not self._is_stopped:
                if self._ray.wait([task], timeout=_STOP_SECONDS, fetch_local=False)[0]:
                    node, value, problem = self._ray.get(next(task))
                    yield node, value if problem is None else RuntimeError(problem)
            self._ray.cancel(task)  # The stop may have come before the task was listed.
            raise InterruptedError
        except self._ray.exceptions.RayError as error:
            self._raise_if_stopped()
            raise ConnectionError(str(error).strip().partition("\n")[0]) from None
        finally:
            with self._lock:
                self._running.remove(task)

    def exclude(self, node: str) -> bool:
        with self._lock:
            self._excluded.add(node)
            others = {"ray.io/node-id": f"!in({','.join(self._excluded)})"}
            self._usable = self._task.options(label_selector=others)
            return any(
                each["Alive"] and each["Resources"].get("CPU")
                for each in self._ray.nodes()
                if each["NodeID"] not in self._excluded
            )

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            for task in self._running:
                self._ray.cancel(task)

    def close(self) -> None:
        if self._is_ours:
            self._ray.shutdown()

    def _raise_if_stopped(self) -> None:
        if self._is_stopped:
            raise InterruptedError


def _new_task() -> Callable[[bytes], Iterator[tuple[str, Any, str | None]]]:
    """An inner function is sent whole, so that a node without fumehood can still say so."""

    def fumehood_jobs(work: bytes) -> Iterator[tuple[str, Any, str | None]]:
        import ray

        node = ray.get_runtime_context().get_node_id()
        try:
            for value in pickle.loads(work)():
                yield node, value, None
        except Exception as error:
            yield node, None, str(error)

    return fumehood_jobs
