import json
import sys

import pytest

from fumehood.executor import ConfigurationError
from support import codes, output

SHOW = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


def policy(*words, required=("v",), **schema):
    parameters = {"type": "object", "properties": {"v": schema}, "required": list(required)}
    entry = {"name": "t", "command": list(words), "risk_level": "low", "parameters": parameters}
    return {"tools": [entry]}


@pytest.mark.parametrize("value", ["a b", "$(touch x); `id` * '", "", "a\nb", "{v}", "中文"])
def test_value_is_exactly_one_argument(supervisor, value):
    hood = supervisor(policy(*SHOW, "{v}", "--key={v}", "{{v}}", "{ print $1 }"))
    shown = json.loads(output(hood.call("t", {"v": value})))
    assert shown == [value, f"--key={value}", "{v}", "{ print $1 }"]


@pytest.mark.parametrize(
    ("words", "value", "expected"),
    [
        (["{v}"], "-rf", ["option_injection"]),
        (["{v}"], -1, ["option_injection"]),
        (["{v}.txt", "--"], "--output=x", ["option_injection"]),
        (["--", "{v}"], "-rf", []),
        (["--name={v}"], "-rf", []),
        (["{v}"], ["a", "b"], ["invalid_argument"]),
        (["{v}"], None, ["invalid_argument"]),
        (["{v}"], "a\0b", ["invalid_argument"]),
        pytest.param(["{v}"], "x" * 200_000, ["invalid_argument"], id="long"),
    ],
)
def test_value_cannot_become_an_option_or_a_list(supervisor, words, value, expected):
    assert codes(supervisor(policy("echo", *words)).check("t", {"v": value})) == expected


def test_default_fills_an_optional_value(supervisor):
    assert output(supervisor(policy("echo", "{v}", required=(), default=3)).call("t")) == "3\n"


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (policy("{v}"), "fixed program"),
        (policy(), "fixed program"),
        (policy("echo", "{w}"), "no parameter 'w'"),
        (policy("echo", "{v}", required=()), "must be required or have a default"),
    ],
)
def test_unsafe_template_stops_loading(supervisor, document, message):
    with pytest.raises(ConfigurationError, match=message):
        supervisor(document)
