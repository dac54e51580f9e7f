"""A Job Object: the kernel's record of a process tree, with ceilings on the whole of it."""

# Checked on every platform, though only Windows has some of these names.
# mypy: disable-error-code="attr-defined"

import contextlib
import ctypes
import time
from collections.abc import Iterator
from ctypes import wintypes

import psutil
import pywintypes
import win32api
import win32con
import win32file
import win32job
import win32process

from fumehood.profiles.job import Limit
from fumehood.profiles.process import KILLED
from fumehood.profiles.profile import Limits
from fumehood.profiles.usage import Measurement

_TICKS_A_SECOND = 10_000_000
_LONGEST_EXIT = 5.0
_BREACHES: dict[int, Limit] = {
    win32job.JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT: "processes",
    win32job.JOB_OBJECT_MSG_JOB_MEMORY_LIMIT: "memory",
}
# pywin32 cannot give a job a port, and would take the process ID in a message for a pointer.
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_set_information = _kernel32.SetInformationJobObject
_set_information.argtypes = [wintypes.HANDLE, ctypes.c_int, wintypes.LPVOID, wintypes.DWORD]
_next_message = _kernel32.GetQueuedCompletionStatus
_next_message.argtypes = [wintypes.HANDLE, *[wintypes.LPVOID] * 3, wintypes.DWORD]


class JobObject(contextlib.ExitStack):
    """Leaving it ends the tree. So does the supervisor's death, which closes the only handle."""

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self._breach: Limit | None = None
        with _as_os_error():
            self.handle: int = win32job.CreateJobObject(None, "")  # type: ignore[func-returns-value, assignment]
            self.callback(win32api.CloseHandle, self.handle)
            self.port = win32file.CreateIoCompletionPort(win32file.INVALID_HANDLE_VALUE, 0, 0, 1)
            self.callback(win32api.CloseHandle, self.port)
            kind = win32job.JobObjectAssociateCompletionPortInformation
            key_and_port = (wintypes.HANDLE * 2)(0, int(self.port))
            if not _set_information(
                int(self.handle), kind, key_and_port, ctypes.sizeof(key_and_port)
            ):
                raise ctypes.WinError(ctypes.get_last_error())
            self._set(limits)
        self.callback(self.empty)

    def adopt(self, pid: int) -> None:
        """Take in a process that was started suspended, and only then let it run."""
        with _as_os_error():
            rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
            process = win32api.OpenProcess(rights, False, pid)
            try:
                win32job.AssignProcessToJobObject(self.handle, process)
            finally:
                win32api.CloseHandle(process)
            psutil.Process(pid).resume()

    def kill(self) -> None:
        win32job.TerminateJobObject(self.handle, KILLED)

    def empty(self) -> None:
        """End the tree and wait for it: until a process is gone, its files cannot be removed."""
        deadline = time.monotonic() + _LONGEST_EXIT
        self.kill()
        while self._members() and time.monotonic() < deadline:
            time.sleep(0.005)
            self.kill()

    def breach(self) -> Limit | None:
        """The first ceiling at which the kernel refused something. It ends nothing for that."""
        message, unused = wintypes.DWORD(), ctypes.c_void_p()
        outputs = [ctypes.byref(each) for each in (message, unused, unused)]
        while self._breach is None and _next_message(int(self.port), *outputs, 0):
            self._breach = _BREACHES.get(message.value)
        return self._breach

    def measure(self) -> Measurement:
        """Memory is sampled too, because Wine takes a job's limits and enforces none."""
        members = self._members()
        memory = sum(map(_committed, members))
        account = win32job.QueryInformationJobObject(
            self.handle, win32job.JobObjectBasicAccountingInformation
        )
        cpu_seconds = (account["TotalUserTime"] + account["TotalKernelTime"]) / _TICKS_A_SECOND
        return Measurement(cpu_seconds, memory, len(members))

    def peak_memory(self) -> int:
        kind = win32job.JobObjectExtendedLimitInformation
        return int(win32job.QueryInformationJobObject(self.handle, kind)["PeakJobMemoryUsed"])

    def _members(self) -> tuple[int, ...]:
        kind = win32job.JobObjectBasicProcessIdList
        return tuple(win32job.QueryInformationJobObject(self.handle, kind))

    def _set(self, limits: Limits) -> None:
        kind = win32job.JobObjectExtendedLimitInformation
        settings = win32job.QueryInformationJobObject(self.handle, kind)
        settings["JobMemoryLimit"] = limits.memory
        basic = settings["BasicLimitInformation"]
        basic["ActiveProcessLimit"] = limits.processes
        # Neither breakaway flag is set, so no descendant can ask to leave.
        basic["LimitFlags"] = (
            win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            | win32job.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
            | win32job.JOB_OBJECT_LIMIT_JOB_MEMORY
            | win32job.JOB_OBJECT_LIMIT_ACTIVE_PROCESS
        )
        if limits.cpu_seconds is not None:
            basic["PerJobUserTimeLimit"] = max(1, int(limits.cpu_seconds * _TICKS_A_SECOND))
            basic["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_JOB_TIME
        win32job.SetInformationJobObject(self.handle, kind, settings)


def _committed(pid: int) -> int:
    """psutil is avoided: under Wine it gives our own size for a process that is still starting."""
    try:
        process = win32api.OpenProcess(win32con.PROCESS_QUERY_LIMITED_INFORMATION, False, pid)
        try:
            return int(win32process.GetProcessMemoryInfo(process)["PagefileUsage"])
        finally:
            win32api.CloseHandle(process)
    except pywintypes.error:
        return 0


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except (pywintypes.error, psutil.Error) as error:
        raise OSError(f"Job Object: {error}") from error
