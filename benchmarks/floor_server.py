"""For `floor.py`: the kernel's guards around /bin/true, and nothing else. It has no cgroup."""

import _signal as signal
import _socket
import os
import sys

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../profiles/linux/inside"))
import kernel  # By itself, as every further module would make each fork slower.

control, clone, seccomp = map(int, sys.argv[1:4])
allowlist, denylist = map(bytes.fromhex, sys.argv[4:6])
scratch, abi, uid, gid = sys.argv[6:], kernel.landlock_abi(), os.getuid(), os.getgid()
maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}


def first_process(link: int) -> None:
    for name, text in maps.items():
        os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())
    for folder in scratch:
        kernel.mount_tmpfs(folder, 1 << 20)
    kernel.mount_private_ptys()
    kernel.mount_proc([])
    kernel.raise_loopback()
    kernel.drop_capabilities()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if os.fork() == 0:
        kernel.load_filter(seccomp, denylist)
        if abi:
            kernel.restrict_with_landlock(abi, scratch, ["/dev"])
        if os.read(link, 1):
            os.execv("/bin/true", ["true"])
    elif os.wait()[1] == 0:
        os.write(link, b"0")


kernel.forbid_new_privileges()
kernel.load_filter(seccomp, allowlist)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
requests = _socket.socket(fileno=control)
while rights := requests.recvmsg(1, _socket.CMSG_SPACE(4))[1]:
    link = int.from_bytes(rights[0][2], sys.byteorder)
    if kernel.fork_into_namespaces(clone) == 0:
        try:
            first_process(link)
        finally:
            os._exit(0)
    os.close(link)
