"""Builds a sandbox's mounts on the root of an image, and enters it. It needs Linux 5.12.

Tools write that root, also while we work. So each mount is made apart and attached by descriptor,
no link is followed, and a mount beneath another of ours is reached from that mount's descriptor.
"""

import contextlib
import ctypes
import os
import resource
import stat

from fumehood.profiles.linux.inside import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import ImageSetup

_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_CLONE, _FROM_AND_TO_DESCRIPTORS, _DETACH = 1, 0x44, 2
_SET_STRING, _CREATE = 1, 6
_READ_ONLY, _NO_SUID, _NO_DEVICES, _NO_PROGRAMS = 1, 2, 4, 8
_PLAIN = _NO_SUID | _NO_DEVICES
_DEVICES = ("full", "null", "random", "tty", "urandom", "zero")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_HOSTS = b"127.0.0.1 localhost fumehood\n"


def mount_overlay(target: str, lower: list[str], upper: str, work: str) -> None:
    """`lower` starts with the top layer. The root never outlasts a crash, so nothing is synced."""
    options = f"lowerdir={':'.join(lower)},upperdir={upper},workdir={work}"
    options += ",userxattr,volatile,index=off"
    kernel.call("mount", b"overlay", target.encode(), b"overlay", _PLAIN, options.encode())


def detach(path: str) -> None:
    kernel.call("umount2", path.encode(), _DETACH)


def enter_root(setup: "ImageSetup") -> None:
    """Afterwards nothing else of the host is mounted, and this process has no descriptor of it."""
    with contextlib.ExitStack() as opened:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)  # Each guard takes a few descriptors.
        opened.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        root = _Root(setup["root"], opened)
        root.add_system(setup["private_proc_files"])
        for path, text in setup["files"].items():
            root.add_file(path, text)
        for kind, source, target, is_sealed in setup["mounts"]:
            root.add(kind, source, target, is_sealed=is_sealed)
        root.enter(setup["pivot_call"], is_writable=setup["is_writable"])


class _Root:
    def __init__(self, folder: str, opened: contextlib.ExitStack) -> None:
        self._opened = opened
        # By path: the descriptor of each mount, and whether it shows the host's files.
        self._mounts = {"/": (self._kept(os.open(folder, os.O_PATH)), False)}
        # The kernel makes no inherited mount the root, so a clone of it is attached on top.
        self._attach(self._clone(self._mounts["/"][0], _PLAIN), "/")
        # These become read-only once the mounts beneath them are in place.
        self._sealed: list[int] = []

    def add_system(self, private_proc_files: list[str]) -> None:
        # Our own files lie in /run. As a mount point, no tool can swap it for a link.
        self._attach(self._clone(self._place("/run", is_folder=True), _PLAIN), "/run")
        self._attach(self._new("proc", "", _PLAIN | _NO_PROGRAMS | _READ_ONLY), "/proc")
        for path in private_proc_files:
            self.add("--ro-bind", os.devnull, path)
        self.add("--tmpfs", "mode=0755", "/dev", is_sealed=True)
        for name in _DEVICES:  # They stay usable, but the host's nodes cannot be given a new mode.
            device = self._clone(self._source(f"/dev/{name}"), _NO_SUID | _READ_ONLY)
            self._attach(device, f"/dev/{name}")
        for name, target in _DEVICE_LINKS.items():
            self.add("--symlink", target, f"/dev/{name}")
        ptys = self._new("devpts", "ptmxmode=0666,mode=620", _NO_SUID | _NO_PROGRAMS)
        self._attach(ptys, "/dev/pts")
        self._fill_gaps()

    def add_file(self, path: str, text: bytes) -> None:
        devices = self._mounts["/dev"][0]
        made = os.open("new", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=devices)
        with open(made, "wb") as file:
            file.write(text)
        source = kernel.pin(devices, b"new", follow=False)
        self._attach(self._clone(self._kept(source), _PLAIN | _READ_ONLY), path)
        os.unlink("new", dir_fd=devices)

    def add(self, kind: str, source: str, target: str, *, is_sealed: bool = False) -> None:
        """`kind` is bubblewrap's option. The `source` of a tmpfs is its options."""
        if kind == "--symlink":
            folder = self._place(os.path.dirname(target), is_folder=True)
            with contextlib.suppress(FileExistsError):
                os.symlink(source, os.path.basename(target), dir_fd=folder)
        elif kind == "--tmpfs":
            mount = self._new("tmpfs", source, _PLAIN)
            self._attach(mount, target)
            self._sealed += [mount] if is_sealed else []
        else:
            flags = _PLAIN | (_READ_ONLY if kind == "--ro-bind" else 0)
            self._attach(self._clone(self._source(source), flags), target, is_hosts=True)

    def enter(self, pivot_call: int, *, is_writable: bool) -> None:
        whole = [] if is_writable else [self._mounts["/"][0], self._mounts["/run"][0]]
        os.fchdir(self._mounts["/"][0])
        kernel.call("syscall", pivot_call, b".", b".")
        detach(".")
        os.chdir("/")
        for mount in (*self._sealed, *whole):
            _restrict(mount, _READ_ONLY)

    def _fill_gaps(self) -> None:
        """A small image may lack /tmp. Its /etc/hosts is often empty, as engines supply one."""
        with contextlib.suppress(OSError):
            os.mkdir("tmp", dir_fd=self._mounts["/"][0])
            made = kernel.pin(self._mounts["/"][0], b"tmp", follow=True, any_links=False)
            os.chmod(f"/proc/self/fd/{self._kept(made)}", 0o1777)
        with contextlib.suppress(OSError):
            folder = self._place("/etc", is_folder=True)
            with contextlib.suppress(FileNotFoundError):
                if os.lstat("hosts", dir_fd=folder).st_size:
                    return
            flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open("hosts", flags, 0o644, dir_fd=folder), "wb") as file:
                file.write(_HOSTS)

    def _attach(self, mount: int, target: str, *, is_hosts: bool = False) -> None:
        place = self._place(target, is_folder=stat.S_ISDIR(os.fstat(mount).st_mode))
        kernel.call("syscall", _MOVE_MOUNT, mount, b"", place, b"", _FROM_AND_TO_DESCRIPTORS)
        prefix = f"{target}/"
        self._mounts = {p: each for p, each in self._mounts.items() if not p.startswith(prefix)}
        self._mounts[target] = mount, is_hosts

    def _place(self, path: str, *, is_folder: bool) -> int:
        """Opens a mount point. Outside the host's files, it replaces whatever is in the way."""
        base = path
        while base not in self._mounts:
            base = os.path.dirname(base)
        place, is_hosts = self._mounts[base]
        names = [name for name in path[len(base) :].split("/") if name]
        for depth, name in enumerate(names, 1):
            needs_folder = is_folder or depth < len(names)
            if not is_hosts:
                _make(place, name, is_folder=needs_folder)
            place = self._kept(kernel.pin(place, os.fsencode(name), follow=True, any_links=False))
        return place

    def _source(self, path: str) -> int:
        return self._kept(kernel.pin(_AT_FDCWD, os.fsencode(path), follow=True, any_links=False))

    def _clone(self, source: int, flags: int) -> int:
        how = _CLONE | os.O_CLOEXEC | _AT_EMPTY_PATH | _AT_RECURSIVE
        mount = self._kept(kernel.call("syscall", _OPEN_TREE, source, b"", how))
        _restrict(mount, flags, _AT_RECURSIVE)
        return mount

    def _new(self, kind: str, options: str, flags: int) -> int:
        draft = self._kept(kernel.call("syscall", _FSOPEN, kind.encode(), 1))
        for option in filter(None, options.encode().split(b",")):
            kernel.call("syscall", _FSCONFIG, draft, _SET_STRING, *option.split(b"="), 0)
        kernel.call("syscall", _FSCONFIG, draft, _CREATE, None, None, 0)
        return self._kept(kernel.call("syscall", _FSMOUNT, draft, 1, flags))

    def _kept(self, descriptor: int) -> int:
        self._opened.callback(os.close, descriptor)
        return descriptor


def _restrict(mount: int, flags: int, depth: int = 0) -> None:
    change = (ctypes.c_uint64 * 4)(flags)
    how = _AT_EMPTY_PATH | depth
    kernel.call("syscall", _MOUNT_SETATTR, mount, b"", how, change, ctypes.sizeof(change))


def _make(folder: int, name: str, *, is_folder: bool) -> None:
    with contextlib.suppress(FileNotFoundError):
        mode = os.lstat(name, dir_fd=folder).st_mode
        if not stat.S_ISLNK(mode) and stat.S_ISDIR(mode) == is_folder:
            return
        if stat.S_ISDIR(mode):
            os.rename(name, f"{name}.{os.urandom(4).hex()}", src_dir_fd=folder, dst_dir_fd=folder)
        else:
            os.unlink(name, dir_fd=folder)
    with contextlib.suppress(FileExistsError):  # Another sandbox is starting too.
        if is_folder:
            os.mkdir(name, 0o755, dir_fd=folder)
        else:
            os.mknod(name, 0o644, dir_fd=folder)
