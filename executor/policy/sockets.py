"""How a policy spells a unix socket, and which sockets give away the host. Pure."""

import re

_VARIABLE = r"\$(?:(\w+)|\{(\w+)\})(/.*)?"
# Whoever can connect to one of these can start a program outside the sandbox. By path.
_CONTROLS_THE_HOST = {
    "a container engine or a hypervisor": (
        r"docker|podman|containerd|cri-?o\b|buildkit|\blx[cd]\b|incus|libvirt|kubelet|colima"
        r"|orbstack|\.rd/|\blima\b|multipass"
    ),
    "D-Bus": r"dbus|/bus\Z|_bus_socket|at-spi",
    "a service manager": r"systemd|snapd|supervisor[^/]*\.sock|nix/daemon|launchd\.sock",
    "the desktop": r"x11-unix|xquartz|\.ice-unix|wayland|sway-ipc|/i3/|/hypr/",
    "a terminal or an editor": r"/tmux-|/screens?/|uscreens|zellij|kitty|wezterm|vscode|nvim|emacs",
}


def split_variable(entry: str) -> tuple[str | None, str]:
    """The variable that an entry starts with, if it has one, and the rest. Raises ValueError."""
    if not entry or "\0" in entry:
        raise ValueError("a path is empty or holds a NUL")
    if entry.startswith("@"):
        raise ValueError(f"{entry!r} is an abstract socket; only one with a path can be granted")
    if not entry.startswith("$"):
        return None, entry
    found = re.fullmatch(_VARIABLE, entry, re.ASCII)
    if not found:
        raise ValueError(f"{entry!r}: write a variable as '$NAME' or '$NAME/file'")
    return found[1] or found[2], found[3] or ""


def check_sockets(entries: tuple[str, ...]) -> None:
    for entry in entries:
        split_variable(entry)


def host_service(*spellings: str) -> str | None:
    """What a socket seems to belong to, if that would let a tool out. Only its name is judged."""
    for service, pattern in _CONTROLS_THE_HOST.items():
        if any(re.search(pattern, each.lower()) for each in spellings):
            return service
    return None


def danger_of(entry: str, *spellings: str) -> str | None:
    """The warning for a socket that gives away the host."""
    service = host_service(entry, *spellings)
    return service and (
        f"the socket {entry} GIVES FULL CONTROL OF THIS MACHINE: it seems to belong to {service}, "
        "through which a tool can run anything outside the sandbox"
    )
