from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from fumehood.executor import ConfigurationError, tool
from fumehood.executor.admission.rates import Rates
from fumehood.executor.formats.reading import parse_proposals
from fumehood.executor.policy.document import RateLimit
from support import codes, logged_calls


@tool
def search(q: str) -> dict:
    return {"query": q, "items": [{"id": "cam-1", "stock": 3}]}


@tool(filesystem="write")
def reserve(item: str, quantity: int | bool | str = 1) -> None:
    with open("ledger", "a") as ledger:
        print(item, quantity, file=ledger)


@pytest.fixture
def shop(supervisor):
    return supervisor({"session": {"mode": "auto"}}, tools=[search, reserve], user="ada")


def ledger(workspace):
    return (workspace / "ledger").read_text().splitlines()


def test_bound_arguments(shop, workspace):
    shop.call("reserve", {"item": "scope", "quantity": 2})
    shop.grant(
        "reserve", equals={"item": "cam-1"}, at_least={"quantity": 1}, at_most={"quantity": 1}
    )
    for item, quantity in (
        ("scope", 1),
        ("cam-1", 2),
        ("cam-1", -5),
        ("cam-1", "1"),
        ("cam-1", True),
    ):
        assert "outside_grant" in codes(shop.call("reserve", {"item": item, "quantity": quantity}))
    shop.call("reserve", {"item": "cam-1"})
    assert ledger(workspace) == ["scope 2", "cam-1 1"]


def test_true_is_not_one(shop):
    shop.grant("reserve", one_of={"quantity": [1, 2]})
    assert codes(shop.check("reserve", {"item": "a", "quantity": 2})) == []
    assert codes(shop.check("reserve", {"item": "a", "quantity": True})) == ["outside_grant"]


def test_value_must_first_be_returned_under_its_key(shop, supervisor, workspace):
    shop.grant("reserve", returned_by={"item": ("search", "id")})
    assert codes(shop.call("reserve", {"item": "cam-1"})) == ["value_not_returned"]
    shop.call("search", {"q": "scope"})
    assert codes(shop.call("reserve", {"item": "scope"})) == ["value_not_returned"]  # Only echoed.
    shop.call("reserve", {"item": "cam-1"})
    assert ledger(workspace) == ["cam-1 1"]
    other = supervisor({"session": {"mode": "auto"}}, tools=[search, reserve])
    other.grant("reserve", returned_by={"item": "search"})
    assert codes(other.check("reserve", {"item": "cam-1"})) == ["value_not_returned"]
    other.call("search", {"q": ""})
    assert codes(other.check("reserve", {"item": "cam-1"})) == []


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"user": "ada", "expires": timedelta(hours=1), "not_before": datetime(2000, 1, 1)}, []),
        ({"user": "bob"}, ["wrong_user"]),
        ({"expires": timedelta(0)}, ["grant_expired"]),
        ({"not_before": datetime(2900, 1, 1)}, ["grant_not_started"]),
        ({"uses": 0}, ["grant_exhausted"]),
    ],
)
def test_user_time_and_count(shop, terms, expected):
    shop.grant("reserve", **terms)
    assert codes(shop.check("reserve", {"item": "a"})) == expected


def test_count_holds_between_threads_and_checks_spend_nothing(shop, workspace, log):
    shop.grant("reserve", uses=2)
    for _ in range(3):
        shop.check("reserve", {"item": "a"})
        shop.call("reserve", {"wrong": 1})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: shop.call("reserve", {"item": "a"}), range(8)))
    assert len(ledger(workspace)) == 2
    made, *calls = logged_calls(log)
    assert made["arguments"] == {"tool": "reserve", "uses": 2}
    assert {call["grant"] for call in calls if call["status"] == "executed"} == {
        f"grant {made['call_id']}"
    }


def test_any_grant_may_cover_and_a_revoked_one_leaves_the_tool_closed(shop, log):
    first = shop.grant("reserve", equals={"item": "a"})
    second = shop.grant("reserve", equals={"item": "b"})
    first.revoke()
    assert [shop.check("reserve", {"item": item}).status for item in "ab"] == [
        "rejected",
        "allowed",
    ]
    second.revoke()
    assert codes(shop.check("reserve", {"item": "b"})) == ["grant_revoked"]
    assert [call["tool"] for call in logged_calls(log)] == ["grant", "grant", "revoke", "revoke"]


def test_grant_never_widens_the_policy(hood):
    hood.grant("run_terminal")
    assert codes(hood.check("run_terminal", {"cmd": "ls"})) == ["tool_not_allowed"]


@pytest.mark.parametrize(("minutes", "refusals"), [(59, []), (61, ["grant_expired"])])
def test_grant_that_expires_while_asking_does_not_run(
    supervisor, workspace, monkeypatch, minutes, refusals
):
    asked = []

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(minutes=minutes)

    def slow(request):
        asked.append(request.tool)
        monkeypatch.setattr("fumehood.executor.admission.gate.datetime", Later)
        return True

    hood = supervisor({"session": {"mode": "confirm"}}, tools=[reserve], approver=slow)
    hood.grant("reserve", expires=timedelta(hours=1))
    assert codes(hood.call("reserve", {"item": "a"})) == refusals
    assert asked == ["reserve"]
    assert (workspace / "ledger").exists() == (not refusals)


@pytest.mark.parametrize(
    ("name", "terms", "message"),
    [
        ("resrve", {}, "did you mean 'reserve'"),
        ("reserve", {"equals": {"itme": "a"}}, "did you mean 'item'"),
        ("reserve", {"returned_by": {"item": "serch"}}, "did you mean 'search'"),
        ("reserve", {"one_of": {"item": "abc"}}, "a list"),
        ("reserve", {"at_most": {"quantity": "1"}}, "numbers"),
        ("reserve", {"returned_by": {"item": ("search",)}}, "tool's name"),
        ("reserve", {"expires": 60}, "timedelta"),
    ],
)
def test_hosts_slip_raises(shop, name, terms, message):
    with pytest.raises(ConfigurationError, match=message):
        shop.grant(name, **terms)


def test_rate_limit_counts_admitted_calls_of_one_tool(supervisor, workspace):
    session = {"mode": "auto", "rate_limits": {"reserve": {"calls": 2, "seconds": 3600}}}
    hood = supervisor({"session": session}, tools=[search, reserve])
    hood.call("reserve", {})
    results = [hood.call("reserve", {"item": item}) for item in "abc"]
    assert [codes(result) for result in results] == [[], [], ["rate_limited"]]
    assert ledger(workspace) == ["a 1", "b 1"]
    assert codes(hood.check("search", {"q": ""})) == []


def test_rate_window_slides():
    rates = Rates({"t": RateLimit(calls=2, seconds=10)})
    rates.count("t", 0)
    rates.count("t", 6)
    assert "try again in 1 s" in rates.findings("t", 9.5)[0].message
    assert rates.findings("t", 10) == []
    rates.count("t", 10)
    assert rates.findings("t", 15)


def test_checking_a_batch_counts_rates_without_spending_them(supervisor):
    limit = {"calc": {"calls": 1, "seconds": 3600}}
    hood = supervisor({"session": {"tools": ["calc"], "rate_limits": limit}})
    batch = parse_proposals([{"tool": "calc", "arguments": {"expression": "1"}}] * 2)
    assert [codes(result) for result in hood._preview(batch)] == [[], ["rate_limited"]]
    assert hood.call("calc", {"expression": "1"}).value == 1
