"""The gateway's decisions and parsers, as pure functions. No packet is sent."""

import contextlib
import html
import itertools
import json
import re
import ssl
import struct
from urllib.parse import quote, quote_plus

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import ConfigurationError, Policy
from fumehood.profiles.network import dns, websocket
from fumehood.profiles.network.access import Credential
from fumehood.profiles.network.host_sniffing import UnreadableError, all_match, sniff_hosts
from fumehood.profiles.network.hosts import allows, is_public, parse_hosts, plain_name
from fumehood.profiles.network.masking import Masking
from fumehood.profiles.network.requests import upstream_request
from fumehood.profiles.network.tally import Destination, Tally
from fumehood.profiles.network.upstream import StoppedError, permitted_addresses

LIST = parse_hosts(["API.Example.com.", " *.example.org:22 ", "faß.example", "localhost:5432"])


@pytest.mark.parametrize(
    ("name", "port", "is_allowed"),
    [
        ("api.example.com", 443, True),
        ("Api.EXAMPLE.com.", 80, True),
        ("api.example.com", 22, False),
        ("x.api.example.com", 443, False),
        ("a.b.example.org", 22, True),
        ("example.org", 22, False),
        ("badexample.org", 22, False),
        ("a.example.org.example", 22, False),
        ("xn--fa-hia.example", 443, True),
        ("fass.example", 443, False),
        ("127.0.0.1", 5432, True),
        ("127.0.0.2", 5432, False),
    ],
)
def test_what_a_list_allows(name, port, is_allowed):
    assert allows(LIST, plain_name(name), port) == is_allowed


@pytest.mark.parametrize(
    "name", ["a..b", "a.b..", "", "a b", "a\0.b", "\u212a.example", "a\n", "*.a"]
)
def test_what_is_no_name(name):
    assert plain_name(name) is None


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("https://api.example.com/v1", "write 'api.example.com'"),
        ("http://me:dummy@api.example.com:8080", "write 'api.example.com:8080'"),
        ("api.example.com/", "write 'api.example.com'"),
        ("ssh://git@example.com/a", "write 'example.com:22'"),
        ("git@example.com:a/b.git", "write 'example.com:22'"),
        (".example.com", "write '*.example.com'"),
        ("**", "a star can only"),
        ("a.example, b.example", "entry of its own"),
        ("a.example:0", "1 to 65535"),
        ("192.0.2.0/24", "is a range"),
        ("[2001:db8::1]:443", "sandbox.hosts"),
        ("2130706433", "whole IPv4 address"),
        ("0.0.0.0:80", "localhost:PORT"),
    ],
)
def test_a_wrong_entry_gets_the_right_spelling(entry, words):
    with pytest.raises(ConfigurationError, match=re.escape(words)) as raised:
        Policy.from_dict({"sandbox": {"network": [entry]}})
    assert "dummy" not in str(raised.value)


NOT_PUBLIC = """127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254
    100.64.0.1 192.0.0.192 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff0e::1
    ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["11.0.0.1", "2600::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"])
def test_addresses_that_are(address):
    assert is_public(address)


def test_only_checked_addresses_are_used():
    assert permitted_addresses(["10.0.0.1", "11.0.0.1"], 443, LIST) == ["11.0.0.1"]
    assert permitted_addresses(["10.0.0.1"], 443, parse_hosts(["10.0.0.1"])) == ["10.0.0.1"]
    with pytest.raises(StoppedError):
        permitted_addresses(["10.0.0.1"], 22, parse_hosts(["10.0.0.1"]))


def greeting(name):
    """What OpenSSL really sends."""
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


HELLO = greeting("other.test")
REQUEST = b"GET / HTTP/1.1\r\nA: b\r\nHost: other.test\r\n\r\n"


def passes(pieces):
    """Whether all of it would be sent to api.test."""
    seen = b""
    for piece in pieces:
        try:
            if (named := sniff_hosts(seen := seen + piece)) is not None:
                return all_match("api.test", named)
        except UnreadableError:
            return False
    return True


def cut(data, points):
    points = sorted({0, len(data), *(point % len(data) for point in points)})
    return [data[start:end] for start, end in itertools.pairwise(points)]


@pytest.mark.parametrize(
    ("first_bytes", "is_passed"),
    [
        (greeting("API.test"), True),
        (greeting(None), True),
        (b"GET / HTTP/1.1\r\nHost: api.test.:80\r\n\r\nHost: other.test\r\n", True),
        (b"GET /?to=http://other.test HTTP/1.0\r\n\r\n", True),
        (b"SSH-2.0-x\r\n", True),
        (bytes(70_000), True),
        (b"\r\n\r\nGET / HTTP/1.1\nhOsT : other.test\n\n", False),
        (b"GET / HTTP/1.1\r\nHost: api.test\r\nHost: other.test\r\n\r\n", False),
        (b"GET / HTTP/1.1\r\nHost: api.test\r\n .other.test\r\n\r\n", False),
        (b"GET / HTTP/1.1\r\nA: b\r\n Host: other.test\r\n\r\n", False),
        (b"GET / HTTP/1.1\r\nHost: api.test:x@other.test\r\n\r\n", False),
        (b"GET http://other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n", False),
        (b"CONNECT other.test:443 HTTP/1.1\r\n\r\n", False),
        (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 12_000, False),
        (b"GET /" + b"a" * 70_000, False),
    ],
    ids=lambda value: "first_bytes" if isinstance(value, bytes) else None,
)
def test_first_bytes(first_bytes, is_passed):
    assert passes([first_bytes]) == is_passed


@given(st.sampled_from([HELLO, REQUEST]), st.lists(st.integers(0, 2000), max_size=30))
def test_no_cutting_into_packets_hides_a_name(first_bytes, points):
    assert not passes(cut(first_bytes, points))


@given(st.lists(st.integers(0, 2000), max_size=80), st.lists(st.integers(0, 2000), max_size=9))
def test_no_cutting_into_records_does(records, points):
    parts = cut(HELLO[5:], records)
    assert not passes(cut(b"".join(HELLO[:3] + len(p).to_bytes(2) + p for p in parts), points))


def damaged(*samples):
    changes = st.lists(st.tuples(st.integers(0, 600), st.binary(max_size=3)), max_size=4)

    def apply(sample, edits, length):
        for at, data in edits:
            sample = sample[: at % len(sample)] + data + sample[at % len(sample) + 1 :]
        return sample[:length]

    lengths = st.one_of(st.none(), st.integers(0, 600))
    return st.binary(max_size=80) | st.builds(apply, st.sampled_from(samples), changes, lengths)


@given(damaged(HELLO, REQUEST))
def test_any_opening_gets_a_verdict(data):
    assert passes([data]) in (True, False)


QUERY = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + b"\3api\4test\0\0\1\0\1"


def test_a_query_is_answered():
    reply = dns.answer(QUERY, {"api.test": "127.77.0.2"}.get)
    assert (struct.unpack_from("!4H", reply), reply[-4:]) == ((7, 0x8180, 1, 1), b"\x7f\x4d\0\2")
    assert plain_name(dns.read_question(QUERY.replace(b"\3api\4", b"\10api.")).name) is None


@given(damaged(QUERY))
def test_any_packet_gets_a_small_answer_or_none(packet):
    reply = dns.answer(packet, lambda _: "127.77.0.2")
    assert reply is None or (reply[:2] == packet[:2] and len(reply) <= len(packet) + 16)


def test_no_two_remembered_names_share_an_address():
    addresses = dns.Addresses()
    kept = addresses.of("kept")
    for number in range(70_000):
        assert addresses.of(f"n{number}") != kept
        if number % 1000 == 0:
            assert addresses.of("kept") == kept
    assert (addresses.name_at(kept), len(addresses._by_address)) == ("kept", 4096)


@given(
    st.lists(st.sampled_from([b"abab-secret", b"ab", b"abab-sec", b"x", b"ret"]), min_size=1),
    st.lists(st.integers(0, 99)),
)
def test_no_cutting_lets_a_secret_through(parts, points):
    data, masking = b"".join(parts), Masking([b"abab-secret", b"zz"])
    out = b"".join(map(masking.feed, cut(data, points))) + masking.flush()
    assert (out, len(out), b"abab-secret" in out) == (masking.whole(data), len(data), False)


SECRET = "dummy/wal nut+<&\"Q7\\'=="
SIGNS = [sign for sign in SECRET if not sign.isalnum()]


def escaping(form, signs):
    return lambda text: text.translate({ord(sign): form.format(ord(sign)) for sign in signs})


def as_json(text):
    return json.dumps(text)[1:-1]


ENCODERS = [
    *(quote, quote_plus, html.escape, as_json),
    lambda text: quote(quote(text, safe="")),
    lambda text: as_json(as_json(text).replace("/", "\\/")),
    lambda text: html.escape(html.escape(text)),
    lambda text: escaping("\\u{:04x}", "&")(as_json(html.escape(text))),
]
FORMS = ["%{:02x}", "%{:02X}", "\\u{:04x}", "\\u{:04X}", "\\x{:02x}", "&#{:03};", "&#x{:X};"]


@given(
    st.sampled_from(ENCODERS)
    | st.builds(escaping, st.sampled_from(FORMS), st.sets(st.sampled_from(SECRET))),
    st.lists(st.integers(0, 200)),
)
def test_no_escaping_lets_a_secret_through(encode, points):
    echo, masking = encode(SECRET).encode(), Masking([], [SECRET.encode()])
    out = b"".join(map(masking.feed, cut(b"(%s)" % echo, points))) + masking.flush()
    assert out == b"(%s)" % b"[REDACTED]".ljust(len(echo), b"*")


@given(st.lists(st.sampled_from([b"dummy", b"%2F", b"\\", b"&amp;", b"wal", b"\n"]), min_size=1))
def test_other_text_passes_unchanged_and_a_line_is_not_held_back(pieces):
    masking = Masking([SECRET.upper().encode()], [SECRET.encode()])
    assert b"".join(map(masking.feed, [*pieces, b"\n"])) == b"".join(pieces) + b"\n"


def test_an_escaped_sign_in_base64_is_masked():
    assert Masking([b"ZHVt+XkvL/=="]).whole(rb"ZHVt\u002BXkvL\/%3d=") == b"[REDACTED]" + b"*" * 10


@given(
    st.lists(st.integers(0, 999), max_size=6), st.lists(st.integers(0, 999)), st.integers(1, 400)
)
def test_no_framing_lets_a_secret_through_or_changes_a_message(fragments, packets, longest):
    frames = pytest.importorskip("websockets.frames")
    protocol = pytest.importorskip("websockets.protocol")
    reader = protocol.Protocol(protocol.CLIENT)
    parts = cut(message := b"a" * 150 + b"dummy-secret" + b"b" * 150 + b"dum", fragments)
    stream = b""
    for index, part in enumerate(parts):
        opcode = frames.Opcode.CONT if index else frames.Opcode.BINARY
        stream += frames.Frame(opcode, part, index == len(parts) - 1).serialize(mask=False)
        stream += frames.Frame(frames.Opcode.PING, b"dummy-secret").serialize(mask=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(websocket, "MAX_FRAME_BYTES", longest)
        masking = websocket.FrameMasking(Masking([b"dummy-secret"]))
        reader.receive_data(b"".join(map(masking.feed, cut(stream, packets))))
    received = reader.events_received()
    pings = [each.data for each in received if each.opcode == frames.Opcode.PING]
    data = [each for each in received if each.opcode != frames.Opcode.PING]
    assert (pings, data[-1].fin) == ([b"[REDACTED]**"] * len(parts), True)
    assert b"".join(each.data for each in data) == message.replace(b"dummy-secret", pings[0])


@pytest.mark.parametrize("frame", [b"\xc1\x01a", b"\x81\x81maska", b"\x89\x7e\xff\xff"])
def test_a_frame_that_cannot_be_searched_is_refused(frame):
    with pytest.raises(StoppedError):
        websocket.FrameMasking(Masking([b"dummy-secret"])).feed(frame)


LENT = Credential("T", "PLACE", "dummy-value", (), (), "Authorization", None)


@given(
    damaged(b"POST /PLACE HTTP/1.1\r\nHost: api.test\r\nA: PLACE\r\nAuthorization: PLACE\r\n\r\n")
)
def test_the_value_goes_nowhere_but_into_its_header_for_its_host(data):
    (reader := h11.Connection(h11.SERVER)).receive_data(data)
    with contextlib.suppress(h11.ProtocolError, StoppedError):
        if isinstance(request := reader.next_event(), h11.Request):
            sent = upstream_request(request, "api.test", [LENT], is_private=True)[0]
            lines = h11.Connection(h11.CLIENT).send(sent).lower().split(b"\r\n")
            assert all(each.startswith(b"authorization:") for each in lines if b"dummy" in each)
            assert any(each.startswith(b"host: api.test") for each in lines)


def test_a_tally_stays_small_and_loses_no_byte():
    tally = Tally(None)
    for number in range(9000):
        tally.count(number, Destination(f"n{number}.test", 443), True, 1, 2)
    rows = tally.traffic().connections
    assert (len(rows), sum(each.received_bytes for each in rows)) == (2001, 18_000)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"sandbox": {"ask_network": True}}, "it belongs under [session]"),
        ({"sandbox": {"hosts": {"api": {"test": "127.0.0.1"}}}}, "in quotes"),
        ({"credentials": {"env": "A"}}, "[[credentials]]"),
    ],
)
def test_a_usual_mistake_in_the_file_is_named(document, words):
    with pytest.raises(ConfigurationError, match=re.escape(words)):
        Policy.from_dict(document)
