"""Recipes: what one program needs in order to run under `fumehood wrap`."""

import dataclasses
import os
import re
import string
import tomllib
import unicodedata
import urllib.parse
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import NamedTuple

import platformdirs
import pydantic

from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.policy.document import CredentialEntry, Document, SandboxSettings
from fumehood.executor.policy.network import check_credentials
from fumehood.executor.policy.sandbox import check_sandbox
from fumehood.profiles.network.hosts import is_localhost
from fumehood.profiles.network.request_rules import check_list

_SHIPPED = Path(__file__).with_name("agents")
_LARGEST_RECIPE = 1 << 20


class _Table(pydantic.BaseModel, extra="forbid", strict=True):
    """A table of a recipe's file. docs/reference/integrations.md describes the keys."""


class Provider(_Table):
    """One service that has the program's model."""

    url: str
    # The variable in which the user can export another URL.
    url_env: str | None = None
    # {variable: the header that carries it}
    keys: dict[str, str] = {}
    args: list[str] = []


class Recipe(_Table):
    """One program's needs. With no key set, it is the plain recipe."""

    # If this is set, no command of another name gets the arguments.
    program: str | None = None
    args: list[str] = []
    read: list[str] = []
    hosts: list[str] = []
    login_hosts: list[str] = []
    providers: list[Provider] = []
    env: list[str] = []
    set_env: dict[str, str] = {}
    # {path in the private home: the text that it starts with}
    files: dict[str, str] = {}
    # Patterns for names at the top of the workspace, whose changes are never published.
    discard: list[str] = []


@dataclasses.dataclass(frozen=True)
class Needs:
    """What a recipe asks for, given the user's environment."""

    hosts: list[str] = field(default_factory=list)
    credentials: list[CredentialEntry] = field(default_factory=list)
    args: list[str] = field(default_factory=list)
    set_env: dict[str, str] = field(default_factory=dict)


class Found(NamedTuple):
    """`file` is None for the plain recipe."""

    name: str
    file: str | None
    recipe: Recipe


def users_folder() -> str:
    return os.path.join(platformdirs.user_config_dir("fumehood", appauthor=False), "agents")


def find_recipe(agent: str | None, command: str) -> Found:
    """A name is never looked up in the current folder, where a tool could have left a recipe."""
    if agent and (os.sep in agent or agent.endswith(".toml")):
        return Found(Path(agent).stem, os.path.abspath(agent), load_recipe(agent))
    folders = (_SHIPPED, Path(users_folder()))
    files = {file.stem: str(file) for folder in folders for file in folder.glob("*.toml")}
    program = os.path.basename(command)
    name = program if agent is None else agent
    if name in files:
        return Found(name, files[name], load_recipe(files[name]))
    if agent not in (None, "plain"):
        hint = suggestion(agent, [*files, "plain"])
        raise ConfigurationError(f"--agent: there is no recipe {agent!r}; {hint}")
    return Found(program, None, Recipe())


def load_recipe(path: str) -> Recipe:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_RECIPE + 1)
        if len(text) > _LARGEST_RECIPE:
            raise ValueError("a recipe may be at most 1 MiB")
        recipe = Recipe.model_validate(tomllib.loads(text))
        _check(recipe)
        return recipe
    except OSError as error:
        problem = f"cannot read the recipe: {error.strerror}; check the path"
    except UnicodeDecodeError:
        problem = "the recipe is not UTF-8; save it as UTF-8"
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        problem = f"not valid TOML: {error}; {_advice(text, str(error))}"
    except pydantic.ValidationError as error:
        problem = _explain(error)
    except ValueError as error:
        problem = str(error)
    raise ConfigurationError(f"{path}: {problem}")


def needs_of(recipe: Recipe, environment: Mapping[str, str], command: str, home: str) -> Needs:
    """An exported URL replaces all of the recipe's hosts. Without one, the keys that are set choose
    the providers. With neither, the program is given all that it needs for a login."""

    def is_set(variable: str | None) -> bool:
        return bool(environment.get(variable or "", "").strip())

    moved = [each for each in recipe.providers if is_set(each.url_env)]
    chosen = moved or [each for each in recipe.providers if any(map(is_set, each.keys))]
    needs = Needs([] if moved else [*recipe.hosts], args=_filled(recipe.args, home=home))
    if not chosen:
        needs.hosts.extend([*(_host(each.url) for each in recipe.providers), *recipe.login_hosts])
    for provider in chosen:
        variable = provider.url_env or ""
        url = environment[variable].strip() if moved else provider.url
        try:
            host = _host(url)
        except ValueError as error:
            raise ConfigurationError(f"{variable}: {error}") from None
        keys = [*filter(is_set, provider.keys)]
        needs.hosts.append(host)
        needs.credentials.extend(
            CredentialEntry(env=key, hosts=(host,), header=provider.keys[key]) for key in keys
        )
        key = next(iter(keys or provider.keys), "")
        needs.args.extend(_filled(provider.args, home=home, url=url, key=key))
        if moved:
            needs.set_env[variable] = url
    values = _filled([*recipe.set_env.values()], home=home)
    needs.set_env.update(zip(recipe.set_env, values, strict=True))
    name = os.path.basename(command)
    if recipe.program is not None and recipe.program != name:
        if _simplified(recipe.program) == _simplified(name):
            raise ConfigurationError(
                f"the recipe's program is {recipe.program!r}, but the command is {name!r}; "
                "spell them alike, or the command would not get the recipe's arguments"
            )
        needs.args.clear()
    return needs


def _simplified(name: str) -> str:
    """The name without the differences that a typing mistake makes: case, width and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _filled(texts: list[str], **values: str) -> list[str]:
    try:
        return [string.Template(text).substitute(values) for text in texts]
    except (KeyError, ValueError):
        known = ", ".join(f"${name}" for name in values)
        raise ValueError(f"only {known} can be filled in; write $$ for a dollar sign") from None


def _host(url: str) -> str:
    """The entry of a network list that allows this URL. Messages do not quote the URL, as it may
    hold a password."""
    parts = urllib.parse.urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r'[\s"\\*]', url):
        raise ValueError("give a URL such as https://api.example.com/v1")
    if "@" in parts.netloc:
        raise ValueError("the program would see the login in this URL; remove it")
    name = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    port = parts.port or (443 if parts.scheme == "https" else 80)
    entry = f"localhost:{port}" if is_localhost(name) else f"{name}:{port}"
    check_list([entry])
    return entry


def _check(recipe: Recipe) -> None:
    """Raises ValueError, which names the key."""
    settings = SandboxSettings(read=(*recipe.read,), env=(*recipe.env,), set_env=recipe.set_env)
    check_sandbox(settings, str)
    try:
        key = "program"
        if recipe.program == "" or "/" in (recipe.program or ""):
            raise ValueError("give the command's name with no folder, or leave the key out")
        key = "env or set_env"
        _check_variables(*recipe.env, *recipe.set_env)
        key = "hosts or login_hosts"
        check_list([*recipe.hosts, *recipe.login_hosts])
        key = "args or set_env"
        _filled([*recipe.args, *recipe.set_env.values()], home="")
        key = "read"
        if not all(path.startswith(("/", "~/")) for path in recipe.read):
            raise ValueError("each path must start with / or ~/")
        key = "files"
        if any({"", ".", ".."} & set(name.split("/")) or "\0" in name for name in recipe.files):
            raise ValueError("give each path from the home folder, as in '.tool/settings.json'")
        key = "discard"
        if any("/" in pattern or not pattern for pattern in recipe.discard):
            raise ValueError("give names at the top of the workspace, with no /")
        credentials = []
        for index, provider in enumerate(recipe.providers):
            key = f"providers[{index}].url_env"
            if provider.url_env is not None:
                _check_variables(provider.url_env)
            key = f"providers[{index}]"
            _filled(provider.args, home="", url="", key="")
            hosts = (_host(provider.url),)
            for name, header in provider.keys.items():
                credentials.append(CredentialEntry(env=name, hosts=hosts, header=header))
            check_credentials(Document(credentials=tuple(credentials)))
    except ValueError as error:
        problem = re.sub(r"^credentials\[\d+\]", "keys", str(error))
        raise ValueError(f"{key}: {problem}") from None


def _check_variables(*names: str) -> None:
    """A name such as `$URL` would never be found, and the key would go to the default host."""
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in names):
        raise ValueError("give a variable's name alone, with no $, space or value")


def _advice(text: str, error: str) -> str:
    """Text that is copied from a web page may have spaces that look right and are not TOML's."""
    place = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if space := re.search(r"[^\S \t]", line):
        return f"replace the special space U+{ord(space[0]):04X} there with a plain one"
    return "fix that line"


def _explain(error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    location = problem["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    message = problem["msg"].replace("Input should be", "must be").replace("Field r", "r")
    if problem["type"] == "extra_forbidden":
        known = (Provider if len(location) > 1 else Recipe).model_fields
        message = f"unknown key; {suggestion(location[-1], known)}"
    return f"{key[1:]}: {message}"
