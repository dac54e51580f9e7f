"""Refuses a log on a file system that another machine serves.

SQLite's write-ahead mode needs memory that all writers share, and two machines share none.
"""

import os
import sys

from fumehood.audit.database import AuditError

_REMOTE = {"afpfs", "afs", "ceph", "cifs", "fuse.glusterfs", "fuse.sshfs", "gpfs", "lustre"}
_REMOTE |= {"nfs", "nfs4", "remote", "smb3", "smbfs", "webdav"}
# Folders that another kernel shares: WSL's Windows drives, and a virtual machine's host.
_REMOTE |= {"9p", "drvfs", "fuse.vmhgfs-fuse", "prl_fs", "v9fs", "vboxsf", "virtiofs", "vmhgfs"}


def require_local(folder: str) -> None:
    """`folder` must exist, and its path must have no links."""
    kind = _kind(folder)
    if kind in _REMOTE:
        raise AuditError(
            f"{folder} is on a network or shared file system ({kind}), where an audit log can lose "
            "records. Give --audit or audit= a path on a local disk, or set XDG_STATE_HOME to a "
            "local folder"
        )


def kind_in(mount_table: str, device: int) -> str | None:
    """The device's file system type in /proc/self/mountinfo, which escapes spaces in paths."""
    wanted = f"{os.major(device)}:{os.minor(device)}"
    rows = (line.split(" ") for line in mount_table.split("\n") if line)
    return next((row[row.index("-", 6) + 1] for row in rows if row[2] == wanted), None)


def _kind(folder: str) -> str | None:
    if sys.platform == "linux" and os.path.exists("/proc/self"):
        with open("/proc/self/mountinfo", "rb") as file:
            return kind_in(os.fsdecode(file.read()), os.stat(folder).st_dev)
    if sys.platform == "win32":  # `realpath` gives a mapped drive its network name.
        return "remote" if folder.startswith("\\\\") else None
    if sys.platform != "darwin":
        return None
    import psutil

    mounts = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    while folder not in mounts and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return mounts.get(folder)
