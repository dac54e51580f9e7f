"""Drives the real synchronizer with no sandbox: a test writes into the private copy itself."""

import contextlib
import os
import stat

from fumehood.executor import Supervisor
from fumehood.executor.changes.recovery import recover
from fumehood.executor.changes.synchronizer import Writer
from fumehood.executor.supervisor import Proposal
from fumehood.workspace.publishing.held import HeldFiles

FOLDER = ("folder",)


def state(root, *, with_git=False):
    """By path: FOLDER, ("link", target) or ("file", mode, bytes)."""
    found, pending = {}, [""]
    for folder in pending:
        for name in os.listdir(os.path.join(root, folder)):
            path = os.path.join(folder, name)
            full = os.path.join(root, path)
            status = os.lstat(full)
            if path == ".git" and not with_git:
                continue
            if stat.S_ISDIR(status.st_mode):
                found[path] = FOLDER
                pending += [path] if status.st_mode & stat.S_IRUSR else []
            elif stat.S_ISLNK(status.st_mode):
                found[path] = ("link", os.readlink(full))
            elif status.st_size:
                with open(full, "rb") as file:
                    found[path] = ("file", status.st_mode & 0o777, file.read())
            else:
                found[path] = ("file", status.st_mode & 0o777, b"")
    return found


def do_without_notices(monkeypatch):
    def refuse(*_):
        raise OSError("no inotify")

    monkeypatch.setattr("fumehood.workspace.tracking.inotify.Inotify", refuse)


class Agent:
    """One supervisor. Its store lies beside the workspace."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.hood = Supervisor(workspace, policy="agent", audit=workspace.parent / "log/audit.db")
        self.sync = self.hood._stages.runner._copy_synchronizer()
        self.store = self.sync.recorder.store
        self.held = HeldFiles(self.store, str(workspace))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hood.close()

    def look(self):
        """The copy's folder, as the next call would find it."""
        recover(self._new_call(), self.sync.recorder, str(self.workspace))
        return type(self.workspace)(self.sync.prepare(None).path)

    @contextlib.contextmanager
    def call(self, while_publishing=None):
        """Gives the copy's folder, and publishes what was written there."""
        writer = Writer(self._new_call())
        recover(writer.call, self.sync.recorder, str(self.workspace))
        copy = self.sync.prepare(writer)
        try:
            yield type(self.workspace)(copy.path)
            with while_publishing or contextlib.nullcontext():
                self.sync.publish(writer)
        finally:
            self.sync.leave(writer)

    def kept(self, reason=None):
        """(path, entry) for each change that waits, with entries as in `state`."""
        found = []
        for waiting in self.held.all():
            path, _, new = waiting.change
            entry = new and ("link", new.content)
            if new and new.kind == "file":
                with self.held.open(waiting) as file:
                    entry = ("file", new.mode, file.read())
            if reason in (None, waiting.reason):
                found.append((path, FOLDER if new and new.kind == "folder" else entry))
        return found

    def _new_call(self):
        return self.hood._intake.new_call(Proposal("edit", {}), origin="model", saved_states=None)
