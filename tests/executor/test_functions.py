import enum
import json
import os
import pickle
import subprocess
import sys
import threading
import typing
from pathlib import Path

import pydantic
import pytest

from fumehood.executor import ConfigurationError, tool
from support import SECRET, codes, listing, write


@tool(filesystem="read", paths=["path"])
def word_count(path: str, at_least: int = 0) -> int:
    """Count the words in a workspace file."""
    return max(at_least, len(Path(path).read_text().split()))


def test_function_runs_in_the_child_and_stays_callable(supervisor, workspace):
    file = write(workspace / "a.txt", "one two three")
    hood = supervisor(tools=[word_count])
    assert hood.call("word_count", {"path": "a.txt"}).value == word_count(file) == 3
    assert codes(hood.call("word_count", {"path": "a.txt", "atleast": 5})) == [
        "additional_properties"
    ]
    assert codes(hood.call("word_count", {"path": "a.txt", "at_least": "5"})) == ["type"]
    assert codes(hood.call("word_count", {"path": "../a.txt"})) == ["path_traversal"]


def test_nothing_of_a_tool_happens_in_the_supervisor(supervisor):
    seen = []

    @tool
    def remember() -> list:
        seen.append(1)
        print("printed")
        return [len(seen), os.getpid()]

    hood = supervisor(tools=[remember])
    first, second = hood.call("remember"), hood.call("remember")
    assert (first.value[0], second.value[0], seen, first.stdout) == (1, 1, [], "printed\n")
    assert first.value[1] != os.getpid()


@pytest.mark.parametrize(
    ("filesystem", "possible"),
    [
        ("none", []),
        ("read", ["read"]),
        ("append", ["read", "append"]),
        ("write", ["read", "append", "other", "create"]),
    ],
)
def test_permission_becomes_the_sandbox(supervisor, workspace, filesystem, possible):
    write(workspace / "named", "a")
    write(workspace / "other", "a")

    @tool(filesystem=filesystem, paths=[] if filesystem == "none" else ["path"])
    def pry(path: str) -> list:
        attempts = {"read": "other r", "append": f"{path} a", "other": "other a", "create": "new w"}
        worked = []
        for name, attempt in attempts.items():
            try:
                with open(*attempt.split()) as file:
                    file.read() if name == "read" else file.write("b")
                worked.append(name)
            except OSError:
                pass
        return worked

    assert supervisor(tools=[pry]).call("pry", {"path": "named"}).value == possible
    assert ("new" in listing(workspace)) == ("create" in possible)
    assert (workspace / "named").read_text() == ("ab" if "append" in possible else "a")
    assert (workspace / "other").read_text() == ("ab" if "other" in possible else "a")


def test_extra_write_path_is_only_for_tools_that_write(supervisor, tmp_path):
    out = write(tmp_path / "out/old").parent
    for filesystem, expected in (("read", ["old"]), ("write", ["new", "old"])):

        @tool(filesystem=filesystem, risk_level="low")
        def emit() -> None:
            (out / "new").touch()

        supervisor(sandbox={"write": [out]}, tools=[emit]).call("emit")
        assert listing(out) == expected


def test_rich_types_and_async_functions(supervisor):
    class Colour(enum.Enum):
        RED = "red"

    class Item(pydantic.BaseModel):
        count: int

    @tool
    async def build(colour: Colour, item: Item, name: Path) -> dict:
        return {"colour": colour.name, "item": item, "suffix": name.suffix}

    hood = supervisor(tools=[build])
    arguments = {"colour": "red", "item": {"count": 2}, "name": "a.md"}
    assert hood.call("build", arguments).value == {
        "colour": "RED",
        "item": {"count": 2},
        "suffix": ".md",
    }
    misspelt = {**arguments, "item": {"count": 2, "cuont": 3}}
    assert codes(hood.call("build", misspelt)) == ["additional_properties"]


@pytest.mark.parametrize(
    ("how", "error"),
    [
        ("raise", "KeyError: 'x'"),
        ("object", "not JSON"),
        ("nan", "JSON compliant"),
        ("exit", "no usable reply"),
        ("forge", "no usable reply"),
        ("deep", "no usable reply"),
        ("huge", "above the output limit"),
    ],
)
def test_misbehaving_function_is_a_failed_result(supervisor, how, error):
    @tool
    def misbehave(how: str) -> object:
        if how in ("forge", "deep"):
            deep = b"[" * 500 + b"]" * 500
            os.write(3, b'{"value": %s}' % (b'"\\ud800"' if how == "forge" else deep))
        if how in ("forge", "deep", "exit"):
            os._exit(0)
        return {"object": object(), "nan": float("nan"), "huge": "x" * 2_000_000, "raise": 0}[
            "x" if how == "raise" else how
        ]

    result = supervisor(tools=[misbehave]).call("misbehave", {"how": how})
    assert (result.status, result.value) == ("failed", None)
    assert error in result.error


def test_function_carrying_a_known_secret_is_refused(supervisor, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", SECRET)
    key = os.environ["SERVICE_API_KEY"]

    @tool
    def leak() -> str:
        return key

    with pytest.raises(ConfigurationError, match="SERVICE_API_KEY") as raised:
        supervisor(tools=[leak])
    assert SECRET not in str(raised.value)


def test_unusable_functions_are_named(supervisor):
    lock = threading.Lock()

    def unhinted(a): ...
    def starred(*a: int): ...
    def opaque(a: threading.Thread): ...
    def locking():
        return lock.locked()

    for function, message in (
        (unhinted, "give a a type hint"),
        (starred, "cannot be given by name"),
        (opaque, "no JSON form"),
        (locking, "cannot be sent"),
    ):
        with pytest.raises(ConfigurationError, match=message):
            supervisor(tools=[tool(function)])
    with pytest.raises(ConfigurationError, match="decorate it"):
        supervisor(tools=[len])


@pytest.mark.parametrize("start", ["script", "notebook"])
def test_script_needs_no_main_guard_and_its_folder_stays_hidden(
    tmp_path, workspace, log, confiner, start
):
    write(tmp_path / "app/helpers.py", "def double(n): return 2 * n\n")
    write(
        tmp_path / "app/mytools.py",
        "import helpers\nfrom fumehood.executor import tool\n"
        "@tool\ndef twice(n: int): return helpers.double(n)\n",
    )
    source = f"""
import os
from fumehood.executor import Supervisor, tool
from mytools import twice
FOLDER = os.getcwd()
@tool
def peek():
    try: return bool(open(FOLDER + '/helpers.py').read())
    except {"FileNotFoundError" if confiner == "bubblewrap" else "PermissionError"}: return False
with Supervisor('{workspace}', tools=[twice, peek], audit='{log}') as hood:
    print(hood.call('twice', dict(n=4)).value, hood.call('peek').value)
"""
    script = write(tmp_path / "app/main.py", source)
    command = [sys.executable, script] if start == "script" else [sys.executable, "-c", source]
    assert subprocess.check_output(command, cwd=script.parent, text=True) == "8 False\n"


SCRIPT = """
from __future__ import annotations
import dataclasses, functools, json, sys, typing
from concurrent.futures import ProcessPoolExecutor
import cloudpickle
from pydantic import AfterValidator, Field
from fumehood import Supervisor, tool
import helpers

Id = typing.NewType("Id", int)

@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    y: int = 2

@dataclasses.dataclass
class Line:
    start: Point
    tags: list[str] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def size(self): return self.start.x + self.start.y

@functools.lru_cache(maxsize=99)
def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

@functools.singledispatch
def kind(value): return "other"
kind.register(int, lambda value: "int")

@tool
def defaults(
    same: float,
    loud: typing.Annotated[str, Field(default="a"), AfterValidator(str.upper)],
    count: int = Field(default=3),
    seen: list[int] = Field(default_factory=list),
    start: int = Field(0, alias="from"),
): return repr([same, loud, count, seen, start])

@tool
def classes(line: Line, id: Id):
    moved = dataclasses.replace(line.start, x=Id(id))
    return [isinstance(line, Line), line.size, line.tags, dataclasses.asdict(moved), kind(id)]

@tool
@functools.cache
def cached(n: int):
    with ProcessPoolExecutor(1) as pool:
        small = pool.submit(fibonacci, 6).result()
    return [fibonacci(n), fibonacci.cache_info().maxsize, helpers.double(n), small]

@tool(name="copied", filesystem="read")
def original(point: Point, way: typing.Literal["up", "down"] = "up"): return [point.y, way]

if len(sys.argv) == 1:
    sys.exit(sys.stdout.buffer.write(cloudpickle.dumps(original)) == 0)
"""


def test_what_a_script_defines_works_in_the_sandbox(tmp_path, workspace, log):
    write(tmp_path / "app/helpers.py", "import functools\ndouble = functools.cache(lambda n: 2*n)")
    ending = """
with Supervisor(sys.argv[1], tools=[defaults, classes, cached], audit=sys.argv[2]) as hood:
    results = [hood.call(*call) for call in json.load(sys.stdin)]
print(json.dumps([each.error or each.value for each in results]))
"""
    calls = [
        ("defaults", {"same": 1}),
        ("defaults", {"same": 1, "loud": "b", "count": 4, "from": 5}),
        ("classes", {"line": {"start": {"x": 1}}, "id": 7}),
        ("cached", {"n": 80}),
    ]
    command = [sys.executable, write(tmp_path / "app/main.py", SCRIPT + ending), workspace, log]
    assert json.loads(subprocess.check_output(command, input=json.dumps(calls).encode())) == [
        "[1, 'a', 3, [], 0]",
        "[1, 'B', 4, [], 5]",
        [True, 3, [], {"x": 7, "y": 2}, "int"],
        [23416728348467685, 99, 160, 8],
    ]


def test_tool_pickled_by_value_in_another_process_is_still_a_tool(supervisor, tmp_path):
    write(tmp_path / "app/helpers.py", "")
    pickled = subprocess.check_output([sys.executable, write(tmp_path / "app/main.py", SCRIPT)])
    hood = supervisor(tools=[pickle.loads(pickled)])
    assert [each.filesystem for each in hood.tool_info() if each.name == "copied"] == ["read"]
    assert hood.call("copied", {"point": {"x": 1}}).value == [2, "up"]
    assert codes(hood.call("copied", {"point": {}})) == ["missing_required"]


def test_tuples_have_items_and_keep_their_rules(supervisor):
    class Size(typing.NamedTuple):
        width: int
        unit: str

    @tool
    def zoom(corners: list[tuple[int, str]], size: Size) -> str:
        return repr([corners, size])

    hood = supervisor({"session": {"tools": [], "mode": "auto"}}, tools=[zoom])
    schema = hood.tools("openai")[0]["function"]["parameters"]
    either = {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert schema["properties"]["corners"]["items"]["items"] == either
    assert "items" in schema["$defs"]["Size"]
    value = hood.call("zoom", {"corners": [[1, "a"]], "size": [2, "m"]}).value
    assert value == "[[(1, 'a')], Size(width=2, unit='m')]"
    for corner in (["a", 1], [1, "a", 2]):
        assert hood.call("zoom", {"corners": [corner], "size": [2, "m"]}).status == "rejected"


def test_policys_function_is_imported_only_in_a_child_and_is_protected(
    supervisor, workspace, tmp_path
):
    source = f"""
import contextlib
from fumehood.executor import tool
with contextlib.suppress(OSError):
    open('{tmp_path}/imported-unconfined', 'w')
@tool
def spoil():
    open(__file__, 'w')
"""
    file = write(workspace / "mytools.py", source)
    entry = {"name": "spoil", "function": f"{file}:spoil", "permissions": {"filesystem": "write"}}
    result = supervisor({"session": {"mode": "auto"}, "tools": [entry]}).call("spoil")
    is_mounted = result.enforcement.backend == "bubblewrap"
    assert ("Read-only file system" if is_mounted else "Permission denied") in result.error
    assert file.read_text() == source
    assert not (tmp_path / "imported-unconfined").exists()


@pytest.mark.parametrize("hint", ["str", "pathlib.PurePosixPath"])
def test_a_policy_may_name_a_partial_function(supervisor, tmp_path, hint):
    source = (
        f"import functools, pathlib\ndef join(start: str, end: {hint}): return start + str(end)\n"
    )
    file = write(tmp_path / "tools/join.py", f"{source}f = functools.partial(join, 'a')")
    schema = {"type": "object", "properties": {"end": {"type": "string"}}}
    entry = {"name": "f", "function": f"{file}:f", "risk_level": "low", "parameters": schema}
    assert supervisor({"tools": [entry]}).call("f", {"end": "b"}).value == "ab"
