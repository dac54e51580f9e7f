import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.executor.formats.strict_json import (
    LARGEST_PROPOSAL,
    JsonError,
    decode,
    parse_json,
    plain_copy,
)

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def refusal(function, value):
    with pytest.raises(JsonError) as raised:
        function(value)
    return raised.value


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"a": 1, "a": 1}', "duplicate_key"),
        (r'[{"a": 1, "\u0061": 2}]', "duplicate_key"),
        ("[NaN]", "invalid_number"),
        ("-Infinity", "invalid_number"),
        ("1e999", "invalid_number"),
        pytest.param("9" * 100_000, "invalid_number", id="digits"),
        (r'"\ud800"', "lone_surrogate"),
        (r'{"\udc00": 1}', "lone_surrogate"),
        ("[" * 65 + "]" * 65, "too_deep"),
        pytest.param("[" * 1_000_000, "too_deep", id="brackets"),
        ("{} {}", "invalid_json"),
        ('{"a": 1,}', "invalid_json"),
        ("", "invalid_json"),
    ],
)
def test_a_fault_is_refused_by_name(text, code):
    assert refusal(parse_json, text).code == code


@given(VALUES, st.booleans())
def test_sound_json_survives(value, escaped):
    assert parse_json(json.dumps(value, ensure_ascii=escaped)) == value


def test_the_limits_are_exact_and_size_counts_bytes():
    assert parse_json("[" * 64 + "]" * 64)
    largest = "é" * (LARGEST_PROPOSAL // 2 - 1)
    assert plain_copy(largest) == largest
    assert refusal(plain_copy, largest + "x").code == "too_large"


def test_cycles_and_shared_lists_end():
    cycle = []
    cycle.append(cycle)
    assert refusal(plain_copy, cycle).code == "too_deep"
    shared = ["x" * 1000]
    for _ in range(50):
        shared = [shared, shared]
    assert refusal(plain_copy, shared).code == "too_large"


def test_a_marked_fault_spoils_only_its_own_part():
    [[bad, good]] = decode('[{"a": 1, "a": 2}, {"a": 3}]')
    assert refusal(plain_copy, bad).code == "duplicate_key"
    assert plain_copy(good) == {"a": 3}
