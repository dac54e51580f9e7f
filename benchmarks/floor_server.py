"""For `floor.py`: the kernel's guards around one tool, in the least Python that sets them up."""

import _signal as signal
import _socket
import marshal
import os
import sys

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../profiles/linux/inside"))
import channel  # By themselves, as every further module would make each fork slower.
import kernel

requests = _socket.socket(fileno=int(sys.argv[1]))
setup, cgroups = channel.receive(requests)
scratch, abi, uid, gid = setup["scratch"], kernel.landlock_abi(), os.getuid(), os.getgid()
maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
if setup["kind"] == "function":
    import cloudpickle


def confine() -> None:
    kernel.load_filter(setup["seccomp"], setup["denylist"])
    if abi:
        kernel.restrict_with_landlock(abi, scratch, ["/dev"])


def tool(link: _socket.socket) -> None:
    for cgroup in cgroups:
        os.write(cgroup, b"0")
    if setup["kind"] != "line":
        confine()
    request, streams = channel.receive(link)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    if setup["kind"] == "function":
        os.write(3, marshal.dumps(cloudpickle.loads(request)(1, 2)))
        os._exit(0)
    os.execve(*request)


def supervise(link: int) -> None:
    if (os.fork() if setup["kind"] != "command" else kernel.bare_fork(setup["clone"])) == 0:
        try:
            tool(channel.adopt(link))
        finally:
            os._exit(1)
    if os.wait()[1] == 0:
        os.write(link, b"0")


def first_process(link: int) -> None:
    for name, text in maps.items():
        os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())
    for folder in scratch:
        kernel.mount_tmpfs(folder, 1 << 20)
    kernel.mount_private_ptys()
    kernel.mount_proc(setup["masked"])
    kernel.raise_loopback()
    kernel.drop_capabilities()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    supervise(link)


def next_link() -> int:
    try:
        return channel.receive(requests)[1][0]
    except EOFError:
        sys.exit()


kernel.forbid_new_privileges()
kernel.load_filter(setup["seccomp"], setup["allowlist"])
if setup["kind"] == "line":  # One sandbox serves every line.
    confine()
    while link := next_link():
        supervise(link)
        os.close(link)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
while link := next_link():
    if kernel.fork_into_namespaces(setup["clone"]) == 0:
        try:
            first_process(link)
        finally:
            os._exit(0)
    os.close(link)
