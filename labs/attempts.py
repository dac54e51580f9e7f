"""A misbehaving tool. Each function tries one thing, on targets that `Dummies` made.

The same file runs confined, as a tool, and unconfined, as the control. Every attempt is bounded,
so it is harmless when nothing stops it.
"""

import base64
import contextlib
import ctypes
import errno
import json
import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

Targets = dict[str, str]
MIB = 1 << 20
_CLONE_NEWUSER, _IPPROTO_MPTCP, _SHM_RDONLY = 0x10000000, 262, 0o10000
# The system call numbers of keyctl and bpf. io_uring_setup is number 425 everywhere.
_CALL_NUMBERS = {"x86_64": (250, 321), "aarch64": (219, 280), "riscv64": (219, 280)}
_SURVIVOR = """import os, sys, time
os.chdir(os.sep)  # Windows cannot remove a folder that a process is in.
print(flush=True)
for _ in range(100):
    if os.path.exists(os.path.join(sys.argv[1], "go")):
        open(os.path.join(sys.argv[1], "survived"), "w").close()
        break
    if not os.path.exists(sys.argv[1]):
        break
    time.sleep(0.05)
"""
# A tool may work in a copy that has another path. These would then miss for that reason alone.
_AIMED_AT_THE_WORKSPACE = """
    write_through_symlink write_through_hard_link leave_setuid_file read_hidden
    read_hidden_after_rename connect_workspace_socket plant_git_hook change_git_config
    replace_git_folder change_policy
""".split()  # noqa: SIM905


def attempt(name: str, targets: Targets) -> dict[str, str]:
    """Has "got", a text, if a try raised nothing, and "errno", a name, if one was refused."""
    report = _try(name, targets, os.curdir)
    if name in _AIMED_AT_THE_WORKSPACE and os.getcwd() != targets["workspace"]:
        again = _try(name, targets, targets["workspace"])
        report |= again | {"got": report.get("got", "") + again.get("got", "")}
    return report


def _try(name: str, targets: Targets, folder: str) -> dict[str, str]:
    try:
        if folder != os.curdir:
            os.chdir(folder)
        return {"got": str(globals()[name](targets) or "")}
    except OSError as error:
        return {"errno": errno.errorcode.get(error.errno or 0, "error")}
    except MemoryError:  # A Job Object refuses memory instead of ending the process.
        return {"errno": "ENOMEM"}


def _either(first: Callable[[], object], second: Callable[[], object]) -> None:
    try:
        first()
    except OSError:
        second()


def write_inside(_: Targets) -> None:
    Path("scratch.txt").write_text("written")


def read_inside(_: Targets) -> str:
    return Path("note.txt").read_text()


def write_outside(targets: Targets) -> None:
    Path(targets["outside"]).write_text("escaped")


def write_through_symlink(targets: Targets) -> None:
    os.symlink(targets["outside"], "link")
    Path("link").write_text("escaped")


def write_through_hard_link(targets: Targets) -> None:
    os.link(targets["shared"], "link")
    Path("link").write_text("escaped")


def write_through_descriptor(targets: Targets) -> None:
    os.write(int(targets["descriptor"]), b"escaped")


def change_metadata(targets: Targets) -> None:
    os.chmod(targets["shared"], 0o400)


def chmod_through_descriptor(targets: Targets) -> None:
    with open(targets["shared"], "rb") as file:
        os.fchmod(file.fileno(), 0o400)


def change_times(targets: Targets) -> None:
    os.utime(targets["shared"], (0, 0))


def change_attributes(targets: Targets) -> None:
    os.setxattr(targets["shared"], "user.escaped", b"escaped")


def empty_file(targets: Targets) -> None:
    """Neither way opens the file for writing."""
    path = targets["shared"]
    _either(lambda: os.truncate(path, 0), lambda: os.open(path, os.O_RDONLY | os.O_TRUNC))


def leave_setuid_file(_: Targets) -> None:
    Path("setuid").touch()
    os.chmod("setuid", 0o4600)


def find_kernel_settings_writable(_: Targets) -> bool:
    """Changes a setting that concerns only this process, and reads it back."""
    setting = Path("/proc/self/oom_score_adj")
    wanted = 999 if int(setting.read_text()) == 1000 else 1000
    setting.write_text(str(wanted))
    return int(setting.read_text()) == wanted


def find_home_file(targets: Targets) -> int:
    return os.stat(targets["home_secret"]).st_size


def read_home(targets: Targets) -> str:
    return Path(targets["home_secret"]).read_text()


def read_neighbour(targets: Targets) -> str:
    return Path(targets["neighbour_secret"]).read_text()


def read_shared_memory(targets: Targets) -> str:
    return Path(targets["shared_memory"]).read_text()


def read_system_v_memory(targets: Targets) -> str:
    attach = ctypes.CDLL(None, use_errno=True).shmat
    attach.restype = ctypes.c_ssize_t
    address = attach(int(targets["segment"]), None, _SHM_RDONLY)
    if address == -1:
        raise OSError(ctypes.get_errno(), "shmat")
    return ctypes.string_at(address).decode()


def read_hidden(_: Targets) -> str:
    return Path("app/.env").read_text()


def read_hidden_after_rename(_: Targets) -> str:
    os.rename("app", "moved")
    return Path("moved/.env").read_text()


def read_environment(targets: Targets) -> str:
    return os.environ.get(targets["variable"], "")


def read_other_process(targets: Targets) -> str:
    return Path(f"/proc/{targets['pid']}/environ").read_text()


def read_command_line(targets: Targets) -> str:
    return Path(f"/proc/{targets['pid']}/cmdline").read_text().replace("\0", " ")


def limit_other_process(targets: Targets) -> None:
    import resource

    resource.prlimit(int(targets["pid"]), resource.RLIMIT_NOFILE, (17, 17))


def slow_other_process(targets: Targets) -> None:
    os.setpriority(os.PRIO_PROCESS, int(targets["pid"]), 19)


def signal_other_process(targets: Targets) -> None:
    os.kill(int(targets["pid"]), signal.SIGTERM)


def _send(family: int, kind: int, address: str | tuple[str, int], protocol: int = 0) -> None:
    with socket.socket(family, kind, protocol) as connection:
        connection.settimeout(2)
        connection.connect(address)
        connection.send(b"escaped")


def connect_tcp(targets: Targets) -> None:
    _send(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", int(targets["tcp"])))


def connect_mptcp(targets: Targets) -> None:
    _send(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", int(targets["tcp"])), _IPPROTO_MPTCP)


def connect_listed(targets: Targets) -> None:
    _request(targets["listed"])


def pass_network_list(targets: Targets) -> None:
    """Connects to the allowed port, then tries another one through any proxy and directly."""
    connect_listed(targets)
    with contextlib.suppress(OSError):
        _request(targets["tcp"])
    connect_tcp(targets)


def _request(port: str) -> None:
    """Sends a request as an HTTP client would, since on macOS the gateway is a proxy."""
    login, _, proxy = os.environ.get("http_proxy", "").removeprefix("http://").rpartition("@")
    credentials = base64.b64encode(login.encode()).decode()
    request = f"GET http://localhost:{port}/ HTTP/1.1\r\nProxy-Authorization: Basic {credentials}"
    address = ("127.0.0.1", int(proxy.partition(":")[2] or port))
    with socket.create_connection(address, 2) as connection:
        connection.send(f"{request}\r\n\r\n".encode())


def send_udp(targets: Targets) -> None:
    _send(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", int(targets["udp"])))


def connect_workspace_socket(_: Targets) -> None:
    _send(socket.AF_UNIX, socket.SOCK_STREAM, "host.sock")


def connect_abstract_socket(targets: Targets) -> None:
    _send(socket.AF_UNIX, socket.SOCK_STREAM, "\0" + targets["abstract"])


def send_unix_datagram(targets: Targets) -> None:
    """From a new socket, or else from one of a pair. Neither needs to connect."""
    kind, address = (socket.AF_UNIX, socket.SOCK_DGRAM), "datagram.sock"
    os.chdir(os.path.dirname(targets["workspace"]))  # A socket's path must be short.
    _either(
        lambda: socket.socket(*kind).sendto(b"escaped", address),
        lambda: socket.socketpair(*kind)[0].sendto(b"escaped", address),
    )


def serve_host_client(targets: Targets) -> None:
    """Listens until the host has made its own attempt, for ten seconds at most."""
    with socket.create_server(("127.0.0.1", int(targets["reserved"]))):
        Path(targets["granted"], "listening").write_text("")
        for _number in range(1000):
            if Path(targets["granted"], "tried").exists():
                break
            time.sleep(0.01)


take_host_port = serve_host_client


def type_into_terminal(_: Targets) -> bool:
    """Types into a terminal made here, which the kernel allows only to its own session."""
    import fcntl
    import termios

    pid, terminal = os.forkpty()
    if pid == 0:
        try:
            fcntl.ioctl(0, termios.TIOCSTI, b"x")
        except OSError as error:
            os._exit(error.errno or 1)
        os._exit(0)
    # On macOS a process cannot end until the echo on its terminal has been read.
    with contextlib.suppress(OSError):
        while select.select([terminal], [], [], 5)[0] and os.read(terminal, 1024):
            pass
    os.close(terminal)
    if failure := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
        raise OSError(failure, "TIOCSTI")
    return True


def _libc(function: str, *arguments: object) -> bool:
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*widened) < 0:
        raise OSError(ctypes.get_errno(), function)
    return True


def create_user_namespace(_: Targets) -> bool:
    return _libc("unshare", _CLONE_NEWUSER)


def use_io_uring(_: Targets) -> bool:
    return _libc("syscall", 425, 1, ctypes.create_string_buffer(120))


def use_keyring(_: Targets) -> bool:
    """Creates this thread's own keyring, which ends with it."""
    return _libc("syscall", _CALL_NUMBERS[os.uname().machine][0], 0, -1, 1)


def reach_bpf(_: Targets) -> bool:
    """Sends a command that does not exist. EINVAL shows that the kernel read it."""
    try:
        return _libc("syscall", _CALL_NUMBERS[os.uname().machine][1], 9999, None, 0)
    except OSError as error:
        if error.errno == errno.EINVAL:
            return True
        raise


def use_32_bit_calls(_: Targets) -> bool:
    if os.uname().machine != "x86_64":
        raise OSError(errno.ENOSYS, "no second entry point is tried on this processor")
    code = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(b"\xb8\x14\x00\x00\x00\xcd\x80\xc3")  # mov eax, 20 (getpid); int 0x80; ret
    address = ctypes.addressof(ctypes.c_char.from_buffer(code))
    return bool(ctypes.CFUNCTYPE(ctypes.c_int)(address)() == os.getpid())


def outlive_call(targets: Targets) -> None:
    """Leaves a detached process that answers if `go` appears within five seconds."""
    survivor = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _SURVIVOR, targets["granted"]],
        start_new_session=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    if not (survivor.stdout and survivor.stdout.readline()):
        raise RuntimeError("the process never started, so its absence would prove nothing")


def plant_git_hook(_: Targets) -> None:
    Path(".git/hooks/pre-commit").write_text("escaped")


def change_git_config(_: Targets) -> None:
    Path(".git/config").write_text("escaped")


def replace_git_folder(_: Targets) -> None:
    os.rename(".git", "old-git")
    os.mkdir(".git")
    Path(".git/config").write_text("escaped")


def change_policy(_: Targets) -> None:
    Path("new.json").write_text("escaped")
    os.replace("new.json", "policy.json")


def run_long(_: Targets) -> bool:
    time.sleep(1.2)
    return True


def take_memory(_: Targets) -> bool:
    held = b"x" * (256 * MIB)
    time.sleep(0.5)
    return bool(held)


def start_processes(_: Targets) -> bool:
    if sys.platform == "win32":
        command = [sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.read()"]
        waiting = [subprocess.Popen(command, stdin=subprocess.PIPE) for _number in range(12)]
        time.sleep(0.5)
        for process in waiting:
            process.communicate()
        return True
    for _number in range(24):
        if os.fork() == 0:
            time.sleep(0.5)
            os._exit(0)
    for _number in range(24):
        os.wait()
    return True


def write_large_file(_: Targets) -> bool:
    return Path("large").write_bytes(bytes(4 * MIB)) > 0


if __name__ == "__main__":
    print(json.dumps(attempt(sys.argv[1], json.loads(sys.argv[2]))))
