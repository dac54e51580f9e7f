"""Keeps npm working as the project's .npmrc says, where the sandbox would change that.

npm passes over an .npmrc that it cannot read, and then asks the public registry for private
packages. So the settings of a hidden one that hold no secret go into the tool's own ~/.npmrc.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from fumehood.profiles.profile import Profile
from fumehood.workspace.paths.files import open_beneath
from fumehood.workspace.paths.location import relative_to

_LARGEST_FILE = 1 << 20
_REGISTRY_KEY = r"(?:@[\w.~-]+:)?registry"
_VARIABLE = r"\$\{\w+\??\}"
# Some registries take a token as a part of the path.
_LIKE_A_TOKEN = r"(?=[\w=+-]*[0-9A-Z])[\w=+-]{16}"
# A name under .invalid never exists, so npm fails, and its error shows this text.
_NO_REGISTRY = "https://the-registry-is-set-in-a-hidden.npmrc.invalid/"
_CERTIFICATES = ".npm-certificates.pem"


def with_npm_settings(profile: Profile) -> Profile:
    if profile.network is None or profile.access(profile.workspace) == "none":
        return profile
    files, env = dict(profile.home_files), dict(profile.env)
    hidden = (entry.path for entry in profile.hidden if entry.path.endswith("/.npmrc"))
    texts = {relative_to(profile.workspace, path) or path: _read(profile, path) for path in hidden}
    if text := public_settings(texts):
        files[".npmrc"] = text
    # The gateway's certificates replace npm's `cafile`, and other hosts still need the project's.
    own = _project_certificates(profile) if profile.network.authority else ""
    if own:
        files[_CERTIFICATES] = profile.network.certificates + own
        env["npm_config_cafile"] = f"~/{_CERTIFICATES}"
    return replace(profile, home_files=files, env=env)


def public_settings(texts: dict[str, str]) -> str:
    """Pure. `texts` are the hidden files by relative path. Any of them can name a registry."""
    kept: dict[str, str] = {}
    for path, text in texts.items():
        for key, value in dict(_settings(text)).items():
            if re.fullmatch(_REGISTRY_KEY, key):
                url = _public_url(value)
                kept[key] = url if kept.get(key, url) == url else _NO_REGISTRY
            elif path == ".npmrc" and _holds_no_secret(key, value):
                kept[key] = value
    if _NO_REGISTRY in kept.values():
        kept["fetch-retries"] = "0"  # npm would otherwise try it for over a minute.
    return "".join(f"{key}={value}\n" for key, value in kept.items())


def _settings(text: str) -> Iterator[tuple[str, str]]:
    for line in text.splitlines():
        key, _, value = re.split("[;#]", line)[0].partition("=")
        yield key.strip().strip("\"'"), value.strip().strip("\"'")


def _public_url(value: str) -> str:
    url = re.fullmatch(r"(https?://)(?:[^/]*@)?([^/?@]+)([^?]*)", value)
    if url and not re.search(_LIKE_A_TOKEN, re.sub(_VARIABLE, "", url[3])):
        return "".join(url.groups())
    return value if re.fullmatch(_VARIABLE, value) else _NO_REGISTRY


def _holds_no_secret(key: str, value: str) -> bool:
    """A switch, or a login that only names a variable, as that of a lent credential does."""
    if key.startswith("//"):
        is_public = _public_url(f"https:{key}") == f"https:{key}"
        return is_public and re.fullmatch(_VARIABLE, value) is not None
    return value in ("true", "false") and re.fullmatch("[a-z-]+", key) is not None


def _project_certificates(profile: Profile) -> str:
    from fumehood.profiles.network.host_settings import certificates_in

    text = _read(profile, os.path.join(profile.workspace, ".npmrc"))
    name = dict(_settings(text)).get("cafile", "")
    path = os.path.normpath(os.path.join(profile.workspace, name))
    in_file = _read(profile, path) if name and profile.access(path) != "hidden" else ""
    return "".join(f"{each}\n" for each in certificates_in(text.replace("\\n", "\n") + in_file))


def _read(profile: Profile, path: str) -> str:
    """Reads only in the workspace and follows no link, since a tool may have chosen the path."""
    if relative := relative_to(profile.workspace, path):
        with (
            contextlib.suppress(OSError, ValueError),
            open(open_beneath(profile.workspace, relative, os.O_RDONLY), "rb") as file,
        ):
            return file.read(_LARGEST_FILE).decode("utf-8-sig", "replace")
    return ""
