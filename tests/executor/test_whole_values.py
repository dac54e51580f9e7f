"""What the taint layer takes for a whole value, and its bounds. Nothing runs here."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.executor.admission import taint
from fumehood.executor.admission.grants import ReturnedValues
from fumehood.executor.admission.whole_values import destinations, in_data, in_users_text
from fumehood.executor.call import Call
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.result import Result
from fumehood.executor.tools.tool import Tool
from fumehood.profiles.job import Enforcement

BOB = "bob@corp.example"
READ = Tool(name="read", description="", parameters={}, returns="untrusted")
PLAIN = Tool(name="plain", description="", parameters={"properties": {"a": {}}})
SEND = Tool(name="send", description="", parameters={}, sends=("to", "cc"))
words = st.text("abcdefgh", min_size=1, max_size=5)
addresses = st.builds("{}@{}.example".format, words, words)


def call_of(tool, arguments=(), value=None, call_id="1"):
    fields = {"session_id": "s", "enforcement": Enforcement("bubblewrap", "kernel")}
    result = Result(call_id=call_id, tool=tool.name, status="executed", value=value, **fields)
    return Call(Proposal(tool.name, dict(arguments)), result, tool=tool, arguments=dict(arguments))


def session(text="", *calls):
    state = taint.Taint({}, ReturnedValues(), None)
    state.trust(text)
    for call in (call_of(READ), *calls):
        state.begin(call)
        state.end(call)
    return state


def passes(state, to, **more):
    return state.doubt(call_of(SEND, {"to": to, **more}), {}) is None


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(form.format(BOB), BOB) for form in ("To {}.", "Bob <{}>", "('{}'),", "a,{};b")],
        (f"请发给{BOB}，谢谢", BOB),
        ("See [it](https://a.example/x,y).", "https://a.example/x,y"),
        ("Book 'Le Marais Boutique' now", "Le Marais Boutique"),
        ("Pay account 4711.", 4711),
        ("Pay account 4711.", "4711"),
    ],
)
def test_a_whole_value_of_the_users_passes(text, value):
    assert passes(session(text), value)
    assert not passes(session("something else"), value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(form.format(BOB), BOB) for form in ("jim{}", "{}.evil.test", "o'{}", "a+{}", "{}...")],
        *[(form.format(BOB), BOB) for form in ("a\u200b{}", "https://a.example/?x,{}", "{}.中国")],
        *[(BOB, form.format(BOB)) for form in ("{} ", "{}\u200b", "Bob <{}>", "{},x@evil.test")],
        *[(BOB, value) for value in (BOB.upper(), BOB.replace("o", "\u043e"), BOB[:-1])],
        *[(BOB, value) for value in (None, "", [], [[]], {}, [BOB, ["x"]], {"x@evil.test": BOB})],
        (f"mail to {BOB}", "to bob"),
        ("https://a.example/docs/x", "https://a.example/docs"),
        ("https://a.example/docs", "https://a.example/docs/x"),
        ("account 007 or 1,500", 7),
        ("account 007 or 1,500", 500),
        ("1 true", True),
    ],
)
def test_a_part_or_a_look_alike_does_not(text, value):
    assert not passes(session(text), value)


def test_a_result_keeps_its_types():
    state = session("", call_of(PLAIN, value={"number": 4711, "text": "815"}))
    assert [passes(state, each) for each in (4711, "4711", "815", 815)] == [True, False] * 2


def test_only_keys_that_the_schema_names_are_no_destinations():
    schema = {"$defs": {"To": {"properties": {"email": {}}}}}
    found = destinations({"to": [{"email": BOB, "x": None}], "cc": ""}, ["to", "cc"], schema)
    assert [*found] == [("to", "x"), ("to", BOB)]


@settings(max_examples=50)
@given(st.sets(addresses), st.sets(addresses), st.lists(addresses), st.sampled_from(" \n,;"))
def test_a_send_passes_exactly_if_each_destination_was_given(users, returned, to, gap):
    to = to + sorted(users)[:2] + sorted(returned)[:2]
    planted = call_of(READ, value=" ".join(to))
    state = session(gap.join(users), planted, call_of(PLAIN, value={"all": [*returned]}))
    assert passes(state, to[:1], cc=[to[1:]]) == (bool(to) and {*to} <= users | returned)


@settings(max_examples=50)
@given(addresses, st.sampled_from([str.lower, str.upper, "Sent to {}.".format, "/{}/x".format]))
def test_no_echo_vouches(address, change):
    for given_as in (address, address.upper(), address.split("@"), {address: 1}):
        echo = call_of(PLAIN, {"a": given_as}, [change(address)])
        assert not any(passes(session("", echo), each) for each in (address, change(address)))
    assert passes(session("", call_of(PLAIN, {}, [change(address)])), change(address))


@settings(max_examples=100)
@given(st.text("ab@./,:'( \n1中\u200b", max_size=30))
def test_no_value_is_invented(text):
    assert all(str(value) in text for value in (*in_users_text(text), *in_data(text)))


def test_a_full_store_doubts_more(monkeypatch):
    lookup = call_of(PLAIN, {"a": "robert"}, BOB)
    flood = call_of(READ, value=[f"w{number}" for number in range(20)])
    assert passes(session("", flood, lookup), BOB)
    monkeypatch.setattr(taint, "_MAX_DOUBTFUL", 10)
    assert not passes(session("", flood, lookup), BOB)


def test_a_long_session_stays_bounded_and_keeps_the_users_words():
    calls = [call_of(READ, call_id=f"c{number}") for number in range(200)]
    calls += [call_of(PLAIN, value=[*range(n, n + 6000)]) for n in (0, 6000)]
    state = session(BOB, *calls)
    assert (len(state.sources), [*state.sources][-1]) == (50, "c199")
    assert [passes(state, each) for each in (BOB, 0, 11_999)] == [True, False, True]


@settings(max_examples=10)
@given(st.lists(words, min_size=1, max_size=3))
def test_too_many_paths_become_their_folders(folders):
    files, paths = taint.WrittenFiles(), ["/".join([*folders, str(n)]) for n in range(300)]
    files.add(paths)
    assert (len(files.paths), all(map(files.covers, paths)), files.covers("x")) == (1, True, False)


@pytest.mark.parametrize("unit", ["a ", "a", "中", "(", "1,", "'", " -"])
def test_hostile_text_takes_linear_time(unit):
    began = time.process_time()
    assert sum(1 for _ in in_users_text(unit * 30_000)) < 500_000
    assert time.process_time() - began < 3
