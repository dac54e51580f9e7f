"""A model of Seatbelt's language and precedence, from what other projects report of them.

It shows that the rules say what we mean. It cannot show that macOS reads them the same way.
"""

import errno
import os
import re
import sys
from typing import NamedTuple

OPERATIONS = {
    *("default", "signal", "pseudo-tty", "mach-lookup", "iokit-open", "system-fcntl"),
    *("process-exec", "process-fork", "process-info*", "sysctl-read", "sysctl-write"),
    *("file-read*", "file-read-data", "file-read-metadata", "file-map-executable", "file-ioctl"),
    *("file-write*", "file-write-data", "file-write-setugid", "file-write-unlink"),
    *("file-link", "file-clone", "ipc-posix-sem", "ipc-posix-shm*"),
    *("system-socket", "network-bind", "network-inbound", "network-outbound"),
}
# Reported to stay allowed under `(deny default)`.
BEYOND_DEFAULT = ("process-info", "file-link", "file-clone", "file-map-executable", "system-fcntl")
# Filters that compare one fact with each of their values: {filter: fact}.
_EQUAL = {"literal": "path", "global-name": "name", "sysctl-name": "name"} | {
    name: name.replace("-", "_")
    for name in (
        *("target", "extension", "vnode-type", "socket-domain", "fcntl-command"),
        "iokit-registry-entry-class",
    )
}
# What Python has on Linux alone. The stand-in takes these away.
NOT_ON_MACOS = {
    "os": ("O_PATH", "pipe2", "pidfd_open", "memfd_create", "listxattr"),
    "select": ("POLLRDHUP", "epoll"),
    "resource": ("prlimit",),
    "_socket": ("MSG_NOSIGNAL", "MSG_CMSG_CLOEXEC", "SO_PASSCRED"),
}
_TOKEN = re.compile(r'\s+|;[^\n]*|([()]|#?"[^"\\\n]*"|[\w*-]+)')


class Rule(NamedTuple):
    allows: bool
    operations: list
    filters: list
    message: str | None


def parse(text):
    stack, position = [[]], 0
    while position < len(text):
        found = _TOKEN.match(text, position)
        if not found:
            raise ValueError(f"cannot read {text[position:][:20]!r}")
        position, token = found.end(), found[1]
        if token == "(":
            stack.append([])
        elif token == ")" and len(stack) > 1:
            stack[-2].append(stack.pop())
        elif token:
            stack[-1].append(token)
    if len(stack) != 1 or not all(isinstance(form, list) for form in stack[0]):
        raise ValueError("unbalanced")
    return stack[0]


class Model:
    def __init__(self, arguments):
        """Takes sandbox-exec's arguments, and raises ValueError for whatever it does not know."""
        end = arguments.index("--")
        flag, text, *definitions = arguments[:end]
        self.command = arguments[end + 1 :]
        self.parameters = dict(word.removeprefix("-D").split("=", 1) for word in definitions)
        version, *forms = parse(text)
        if (flag, version) != ("-p", ["version", "1"]):
            raise ValueError("no version")
        self.rules = [self._rule(*form) for form in forms]

    def allows(self, operation, path=None, **facts):
        """A named operation beats its family, a filter beats none, and then the last rule wins."""
        facts["path"] = path
        ranked = [
            (rank, bool(rule.filters), index, rule.allows)
            for index, rule in enumerate(self.rules)
            for name in rule.operations
            if (rank := _rank(name, operation))
            and (not rule.filters or any(matches(facts) for matches in rule.filters))
        ]
        return max(ranked)[-1] if ranked else True

    def may_rename(self, source, target):
        return self.allows("file-write-unlink", source) and self.allows("file-write-create", target)

    def _rule(self, action, *parts):
        operations = [part for part in parts if isinstance(part, str)]
        if action not in ("allow", "deny") or not operations or set(operations) - OPERATIONS:
            raise ValueError(f"unknown: {action} {operations}")
        forms, message = list(parts[len(operations) :]), None
        if forms and forms[-1][:2] == ["with", "message"]:
            message = self._value(forms.pop()[2])
        return Rule(action == "allow", operations, [self._filter(*form) for form in forms], message)

    def _filter(self, kind, *parts):
        if kind == "require-all":
            inner = [self._filter(*part) for part in parts]
            return lambda facts: all(matches(facts) for matches in inner)
        if kind in ("local", "remote") and parts[0] == "unix-socket":
            return self._filter(*parts[1])
        if kind == "remote" and parts[0] == "ip":
            return lambda facts: facts.get("address") == self._value(parts[1])
        values = [self._value(part) for part in parts]
        if not values:
            raise ValueError(f"{kind} has no value")
        if kind in _EQUAL:
            return lambda facts: facts.get(_EQUAL[kind]) in values
        if kind in ("sysctl-name-prefix", "ipc-posix-name-prefix"):
            return lambda facts: facts.get("name", "").startswith(tuple(values))
        if kind == "subpath":
            folders = tuple(value.rstrip("/") + "/" for value in values)
            return lambda facts: bool(facts["path"]) and (facts["path"] + "/").startswith(folders)
        if kind == "regex":
            return lambda facts: any(re.search(value, facts["path"] or "") for value in values)
        raise ValueError(f"unknown filter {kind}")

    def _value(self, part):
        if isinstance(part, str):
            return part.removeprefix("#").strip('"')
        if part[0] != "param" or self._value(part[1]) not in self.parameters:
            raise ValueError(f"undefined: {part}")
        return self.parameters[self._value(part[1])]


def _rank(name, operation):
    if name == "default":
        return 0 if operation.startswith(BEYOND_DEFAULT) else 1
    if name.endswith("*"):
        return 2 if operation.startswith(name[:-1]) else 0
    return 3 if name == operation else 0


def stand_in(arguments, ignoring=()):
    """Plays sandbox-exec, with an audit hook for a kernel. It binds `python -c` and nothing else.

    `ignoring` names operations that this imagined macOS fails to check.
    """
    model = Model(arguments)

    def check(operation, path=None):
        real = path if path in (None, "/dev/fd") else os.path.realpath(path)  # A link on Linux.
        if operation not in ignoring and not model.allows(operation, real):
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), path)

    def hook(event, details):
        match event, details:
            case "open", (str(path), _, flags):
                writes = flags & (os.O_WRONLY | os.O_RDWR)
                check("file-write-data" if writes else "file-read-data", path)
            case "os.listdir" | "os.scandir", (str(path),):
                check("file-read-data", path)
            case "os.rename", (source, *_):
                check("file-write-unlink", source)
            case "os.link", (source, *_):
                check("file-link", source)
            case "socket.connect", (_, address):
                check("network-outbound", address if isinstance(address, str) else None)

    def become(program, argv, env, really=os.execvpe):
        words = [os.fsdecode(word) for word in argv]
        if "python" not in os.path.basename(words[0]) or "-c" not in words:
            really(program, argv, env)
        code, *rest = words[words.index("-c") + 1 :]
        sys.argv = ["-c", *rest]
        os.environb.update(env)
        sys.path_importer_cache.clear()  # It holds listings from before the hook.
        exec(code, {})
        sys.stdout.flush()
        os._exit(0)

    def open_at(path, flags, mode=0o777, *, dir_fd=None, really=os.open):
        """The hook is not told the folder."""
        folder = "" if dir_fd is None else os.readlink(f"/dev/fd/{dir_fd}")
        return really(os.path.join(folder, os.fsdecode(path)), flags, mode)

    for module, names in NOT_ON_MACOS.items():
        for name in names:
            vars(__import__(module)).pop(name, None)
    sys.addaudithook(hook)
    os.execvpe, os.open = become, open_at
    become(model.command[0], model.command, {})
