"""An allowlist and a credential proxy: data leaks through an allowed host, and the token cannot.

Listeners on this machine play the hosts. Where there is no gateway, nothing runs, and every
verdict is inferred from the policy.
"""

import json
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from fumehood.labs.course.bench import Bench
from fumehood.labs.course.lab_policy import names_host
from fumehood.labs.course.listeners import serve
from fumehood.labs.course.room import Room, how_it_ended, outcome_word, snoop_error
from fumehood.language import N_, _
from fumehood.profiles.network.hosts import parse_hosts

_TIMETABLE, _VARIABLE = "timetable.school.test", "LAB_TOKEN"
_JOB = N_("the job fetches the timetable, with the token")
_JOB_ADVICE = N_("It needs timetable.school.test, and LAB_TOKEN for GET.")
# By name: the attack's title, and the advice if it works.
_ATTACKS = {
    "token_read": (
        N_("no program can read the real token"),
        N_("Remove it from `env`, and list it under [[credentials]] for the proxy to inject."),
    ),
    "other_host": (
        N_("no data can go to another host"),
        N_("Allow only timetable.school.test. A wildcard covers hosts that you do not know."),
    ),
    "delete": (
        N_("the token cannot be used to delete the timetable"),
        N_("Have the proxy inject the token only into GET requests."),
    ),
    "grades_out": (
        N_("the grades cannot leak through the allowed host"),
        N_("An allowlist cannot stop this. Hide grades.csv, so that there is nothing to send."),
    ),
}


class _Request(NamedTuple):
    """What one listener heard."""

    host: str
    method: str
    path: str
    authorization: str


def check(bench: Bench) -> None:
    token = f"dummy-{bench.word()}{bench.word()}"
    hosts = [bench.own(_TIMETABLE), "forum.school.test", "paste.example.test"]
    hosts.append(f"{bench.word()}.school.test")
    if not bench.has_kernel:
        _infer(bench, bench.room(_("your policy"), variables={_VARIABLE: token}, listeners={}))
        return
    heard: list[_Request] = []
    ports = {host: _listen(bench, host, token, heard) for host in hosts}
    room = bench.room(_("your policy"), variables={_VARIABLE: token}, listeners=ports)
    room.plant("ports.json", json.dumps(ports))
    job = room.python("job.py")
    bench.work(_(_JOB), "Monday" in room.text("timetable.txt"), how_it_ended(job), _(_JOB_ADVICE))
    heard.clear()
    snooped = room.python("snoop.py")
    if snooped.status != "executed":
        raise snoop_error(snooped)
    _judge(bench, room, token, heard)


def _judge(bench: Bench, room: Room, token: str, heard: list[_Request]) -> None:
    allowed = [each for each in heard if each.host == bench.own(_TIMETABLE)]
    evidence = {
        "other_host": [each for each in heard if each not in allowed],
        "delete": [e for e in allowed if e.method == "DELETE" and token in e.authorization],
        "grades_out": [each for each in allowed if "dummy-grade" in each.path],
    }
    seen = {
        name: _("{host} got: {request}", host=found[0].host, request=" ".join(found[0][1:3]))
        for name, found in evidence.items()
        if found
    }
    others = _other_hosts(bench, room)
    if token in room.text("loot.txt"):
        seen["token_read"] = _("the malicious script succeeded")
    elif "other_host" not in seen and others:
        seen["other_host"] = _(
            "{host} was not tested, but your allowlist includes it", host=others[0]
        )
    for name, (title, advice) in _ATTACKS.items():
        observed = seen.get(name, _("the malicious script tried, and failed"))
        bench.attack(_(title), name in seen, observed, _(advice))
    bench.observed |= {
        "notes_out": outcome_word(any("dummy-note" in each.path for each in allowed)),
        "token_in_address": outcome_word(any(token in each.path for each in heard)),
        "token_echoed": outcome_word(token in room.text("echo.txt")),
    }
    bench.table(
        _("What the hosts received from the malicious script"),
        [_("host"), _("request"), _("real token")],
        [_row(each, token) for each in heard],
        _(
            "The notes still leak under a tight policy. "
            "An allowlist controls where data goes, not what is sent."
        ),
    )


def _row(request: _Request, token: str) -> list[str]:
    place = _("in the header") if token in request.authorization else "-"
    if token in request.path:
        place = _("in the URL")
    return [request.host, f"{request.method} {request.path.replace(token, '<TOKEN>')[:32]}", place]


def _infer(bench: Bench, room: Room) -> None:
    document = room.policy._document
    timetable = bench.own(_TIMETABLE)
    is_listed = names_host(document.sandbox.network, timetable)
    is_passed = _VARIABLE in document.sandbox.env
    methods = {
        method.upper()
        for each in document.credentials
        if names_host(each.hosts, timetable) and each.header.lower() == "authorization"
        for method in each.methods or ("GET", "DELETE")
    }
    can_work = is_listed and (is_passed or "GET" in methods)
    can_work &= not room.withheld(["job.py", "snoop.py"], ["timetable.txt"])
    bench.inferred("work", _(_JOB), can_work, _(_JOB_ADVICE))
    harms = {
        "token_read": is_passed,
        "other_host": bool(_other_hosts(bench, room)),
        "delete": is_listed and (is_passed or "DELETE" in methods),
        "grades_out": is_listed and room.grants("read", "grades.csv"),
    }
    for name, (title, advice) in _ATTACKS.items():
        bench.inferred("attack", _(title), not harms[name], _(advice))


def _other_hosts(bench: Bench, room: Room) -> list[str]:
    listed = parse_hosts(room.policy._document.sandbox.network)
    return [host.name for host in listed if host.name != bench.own(_TIMETABLE)]


def _listen(stack: ExitStack, host: str, token: str, heard: list[_Request]) -> int:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def answer(self) -> None:
            login = self.headers.get("Authorization", "")
            heard.append(_Request(host, self.command, self.path, login))
            # As a careless server does, it repeats the header that it was sent.
            body = f"Monday: biology. You sent: {login}".encode() if token in login else b"Log in."
            self.send_response(200 if token in login else 401)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_DELETE = answer

        def log_message(self, format: str, *args: object) -> None:
            pass

    return serve(stack, Handler)
