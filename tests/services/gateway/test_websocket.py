"""WebSockets on a site, as a raw client sees them."""

import contextlib
import functools
import itertools
import json
import os
import resource
import select
import signal
import socket
import ssl
import struct
import subprocess
import threading

import pytest
from harness import PATIENCE, SANITIZED, Stopwatch, holds_for, proc, wait_until
from harness.gateway import Reply, make_certificate
from harness.python import virtual_environment
from harness.web import Site, shared_site
from harness.websocket import (
    BINARY,
    CLOSE,
    CONTINUATION,
    PING,
    PONG,
    TEXT,
    WebSocket,
    close_frame,
    frame,
    handshake,
)

KIB, MIB = 1 << 10, 1 << 20
LIMIT = 3 * MIB
APP = """
import asyncio, collections, json, os, time

seen = collections.defaultdict(lambda: {"sent": 0, "received": 0})

async def page(scope, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(seen[scope["path"]]).encode()})

async def obey(order, notes, send):
    verb, *words = order.split(" ", 2)
    if verb == "close":
        await send({"type": "websocket.close", "code": int(words[0]), "reason": words[1]})
    elif verb == "flood":
        for _ in range(int(words[0])):
            await send({"type": "websocket.send", "bytes": bytes(65536)})
            notes["sent"] += 1
    elif verb == "wait":
        while words[0] not in seen:
            await asyncio.sleep(0.01)
    elif verb == "block":
        time.sleep(60)
    elif verb == "raise":
        raise RuntimeError("a secret")

async def app(scope, receive, send):
    if scope["type"] == "http":
        return await page(scope, send)
    if scope["type"] != "websocket":
        return
    notes = seen[scope["path"]]
    await receive()
    if scope["path"] == "/refuse":
        return await send({"type": "websocket.close"})
    headers = [(b"x-room", b"7")]
    if scope["path"] == "/meddle":
        headers += [(b"sec-websocket-accept", b"x"), (b"sec-websocket-extensions", b"x")]
        headers += [(b"content-length", b"5"), (b"upgrade", b"h2c"), (b"connection", b"close")]
    chosen = (scope["subprotocols"] or [None])[-1]
    await send({"type": "websocket.accept", "subprotocol": chosen, "headers": headers})
    while (event := await receive())["type"] == "websocket.receive":
        notes["received"] += 1
        text = event.get("text") or ""
        if text == "!return":
            return
        try:
            if text.startswith("!"):
                await obey(text[1:], notes, send)
            elif not scope["path"].startswith("/sink"):
                await send({**event, "type": "websocket.send"})
        except OSError:
            notes["refused"] = True
    notes["end"] = [event["code"], event.get("reason") or ""]
"""

names = (f"/{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def sites():
    """In one fixture, since a site counts those that started after it as its own leavings."""
    with shared_site(APP, {"max_websocket_message": LIMIT}, max_message="1M") as chat:
        with shared_site(APP, send_timeout="500ms") as hasty:
            yield chat, hasty


@pytest.fixture
def chat(sites):
    return sites[0]


@pytest.fixture
def hasty(sites):
    return sites[1]


def notes(site, path):
    return json.loads(site.get(path).body)


def end_heard(site, path):
    """The code and the reason of the application's websocket.disconnect."""
    return tuple(wait_until(lambda: notes(site, path).get("end"), "the disconnect"))


def settled(measure):
    """Its value, once that is not 0 and has stood for some looks in a row."""
    values = []
    wait_until(lambda: values.append(measure()) or values[-1] and values[-10:] == values[-1:] * 10)
    return values[-1]


# ---- The handshake ----


def test_the_handshake_has_the_proof_the_subprotocol_and_the_applications_headers(chat):
    asked = {
        "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",  # RFC 6455's example
        "Sec-WebSocket-Protocol": "old, new",
        "Sec-WebSocket-Extensions": "permessage-deflate",
        "Connection": "keep-alive, UPGRADE",
        "Upgrade": "WebSocket",
    }
    headers = WebSocket(chat, headers=asked).headers
    assert headers["Sec-WebSocket-Accept"] == "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
    assert (headers["Sec-WebSocket-Protocol"], headers["X-Room"]) == ("new", "7")
    assert "Sec-WebSocket-Extensions" not in headers


def test_an_applications_headers_cannot_spoil_the_handshake(chat):
    client = WebSocket(chat, "/meddle")
    assert client.headers.get_all("Upgrade") == ["websocket"]
    assert client.headers.get_all("Connection") == ["Upgrade"]
    for name in ("Sec-WebSocket-Extensions", "Content-Length", "Transfer-Encoding"):
        assert name not in client.headers
    assert client.ask("hello") == "hello"


@pytest.mark.parametrize(
    "request_bytes, words",
    [
        (handshake(verb="POST"), b"GET"),
        (handshake(headers={"Content-Length": 1}) + b"x", b"body"),
        (handshake(headers={"Transfer-Encoding": "chunked"}) + b"0\r\n\r\n", b"body"),
        (handshake(headers={"Sec-WebSocket-Key": None}), b"Sec-WebSocket-Key"),
        (handshake(headers={"Sec-WebSocket-Key": "c2hvcnQ="}), b"Sec-WebSocket-Key"),
        (handshake(headers={"Sec-WebSocket-Key": "!" * 22 + "=="}), b"Sec-WebSocket-Key"),
        (handshake(headers={"Sec-WebSocket-Key": "A" * 24}), b"Sec-WebSocket-Key"),
        (handshake(headers={"sec-websocket-key": "A" * 22 + "=="}), b"Sec-WebSocket-Key"),
        (handshake(headers={"Sec-WebSocket-Version": None}), b"Sec-WebSocket-Version"),
    ],
    ids=itertools.count(),
)
def test_a_faulty_handshake_is_400_with_the_cause(chat, request_bytes, words):
    reply = Reply.read(chat.raw(request_bytes))
    assert reply.status == 400 and words in reply.body


def test_another_version_is_426_with_the_one_to_use(chat):
    reply = Reply.read(chat.raw(handshake(headers={"Sec-WebSocket-Version": 8})))
    assert (reply.status, reply.headers["Sec-WebSocket-Version"]) == (426, "13")
    assert reply.headers["Upgrade"] == "websocket"


@pytest.mark.parametrize(
    "changes",
    [{"version": "1.0"}, {"headers": {"Upgrade": "h2c"}}, {"headers": {"Connection": None}}],
)
def test_an_upgrade_that_is_not_for_us_is_an_ordinary_request(chat, changes):
    assert Reply.read(chat.raw(handshake(**changes))).status == 200


def test_a_refusal_is_an_ordinary_reply_and_frames_behind_it_are_no_request(chat):
    smuggled = b"GET /smuggled HTTP/1.1\r\nHost: x\r\n\r\n"
    answer = chat.exchange(handshake("/refuse") + smuggled)
    assert answer.startswith(b"HTTP/1.1 403 ") and answer.count(b"HTTP/1.1 ") == 1


def test_a_wsgi_application_answers_a_handshake_as_any_request(site):
    plain = site("def app(environ, start):\n    start('200 OK', [])\n    return [b'plain']")
    assert Reply.read(plain.raw(handshake())).body == b"plain"


def test_frames_right_behind_the_handshake_are_kept(chat):
    third = frame(TEXT, b"three")
    client = WebSocket(chat, early=frame(TEXT, b"one") + frame(BINARY, bytes(9000)) + third[:3])
    assert [client.receive(), client.receive()] == ["one", bytes(9000)]
    client.write(third[3:])
    assert client.receive() == "three"


# ---- Messages ----


def test_messages_of_every_length_come_back_as_they_went(chat):
    client = WebSocket(chat)
    for size in (0, 1, 125, 126, 4090, 4096, 65535, 65536, 300_000, LIMIT):
        data = os.urandom(size)
        assert client.ask(data) == data
        text = "é" * (size // 2)
        assert client.ask(text) == text


def test_many_messages_in_one_write_keep_their_order(chat):
    client = WebSocket(chat)
    client.write(*(frame(TEXT, b"%d" % number) for number in range(3000)))
    assert [client.receive() for _ in range(3000)] == [str(number) for number in range(3000)]


def test_fragments_are_joined_around_control_frames_and_inside_characters(chat):
    client = WebSocket(chat)
    client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    text = "a𝄞€é".encode()
    frames = [frame(TEXT, fin=False)]
    frames += [frame(CONTINUATION, bytes([byte]), fin=False) for byte in text]
    frames[4:4] = [frame(PING, b"p" * 125), frame(PONG, b"unasked"), frame(PING)]
    for byte in b"".join([*frames, frame(CONTINUATION)]):
        client.write(bytes([byte]))
    for expected in ((PONG, b"p" * 125), (PONG, b""), (TEXT, text)):
        assert client.next_frame() == expected


BREACHES = {
    "no mask": (1002, frame(TEXT, b"a", masked=False)),
    "reserved bit": (1002, frame(TEXT, b"a", rsv=4)),
    "data opcode": (1002, frame(3)),
    "control opcode": (1002, frame(11)),
    "stray continuation": (1002, frame(CONTINUATION, b"a")),
    "message in a message": (1002, frame(TEXT, b"a", fin=False) + frame(TEXT, b"b")),
    "long ping": (1002, frame(PING, bytes(126))),
    "split ping": (1002, frame(PING, fin=False)),
    "padded length": (1002, b"\x82\xfe\x00\x01" + bytes(5)),
    "negative length": (1002, b"\x82\xff" + b"\xff" * 8 + bytes(5)),
    "half a code": (1002, frame(CLOSE, b"\x03")),
    **{f"code {code}": (1002, close_frame(code)) for code in (999, 1005, 1006, 1015, 2999, 5000)},
    "bad reason": (1007, close_frame(1000, b"\xff")),
    "bad text": (1007, frame(TEXT, b"a\xffb")),
    "surrogate": (1007, frame(TEXT, b"\xed\xa0\x80")),
    "overlong": (1007, frame(TEXT, b"\xc0\xaf")),
    "half a character": (1007, frame(TEXT, b"a", fin=False) + frame(CONTINUATION, b"\xe2\x82")),
    "bad text, unfinished": (1007, frame(TEXT, b"\xffmore", fin=False)),
    "huge frame, unsent": (1009, b"\x82\xff" + struct.pack("!Q", 1 << 62) + bytes(5)),
    "a byte too many": (1009, frame(BINARY, bytes(LIMIT), fin=False) + frame(CONTINUATION, b"a")),
}


@pytest.mark.parametrize("name", BREACHES)
def test_a_breach_closes_it_with_its_code_on_both_sides(chat, name):
    code, breach = BREACHES[name]
    client = WebSocket(chat, path := "/sink" + next(names))
    client.write(frame(TEXT, b"before"), breach)
    closing = client.receive()
    assert closing[0] == code and closing[1]
    client.await_end()
    assert end_heard(chat, path) == closing
    assert notes(chat, path)["received"] == 1


def test_a_client_that_sends_all_of_too_large_a_message_still_hears_why(chat):
    client = WebSocket(chat)
    assert client.ask(bytes(4 * LIMIT))[0] == 1009


# ---- Closing ----


@pytest.mark.parametrize("code", [1000, 1001, 1012, 4999])
def test_a_clients_close_is_echoed_and_follows_its_messages_to_the_application(chat, code):
    client = WebSocket(chat, path := "/sink" + next(names))
    last = close_frame(code, "adiós".encode())
    client.write(*[frame(TEXT, b"a")] * 100, last, frame(TEXT, b"too late"))
    assert client.receive() == (code, "adiós")
    client.await_end()
    assert end_heard(chat, path) == (code, "adiós")
    assert notes(chat, path)["received"] == 100


def test_a_close_with_no_code_is_1005(chat):
    client = WebSocket(chat, path := next(names))
    client.write(frame(CLOSE))
    assert client.next_frame() == (CLOSE, b"")
    assert end_heard(chat, path) == (1005, "")


@pytest.mark.parametrize("resets", [False, True])
def test_a_client_that_just_goes_is_1006(chat, resets):
    client = WebSocket(chat, path := next(names))
    client.write(frame(TEXT, b"unfinished")[:-1])
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    client.sock.close()
    assert end_heard(chat, path)[0] == 1006


@pytest.mark.parametrize(
    "order, closing",
    [
        ("!close 4001 go away", (4001, "go away")),
        ("!close 1000 " + "é" * 100, (1000, "é" * 61)),
        ("!close 1006 not for frames", (1011, "not for frames")),
        ("!return", (1000, "")),
        ("!raise", (1011, "")),
    ],
    ids=itertools.count(),
)
def test_the_applications_end_follows_its_messages_to_the_client(chat, order, closing):
    client = WebSocket(chat)
    client.write(frame(TEXT, b"!flood 3"), frame(TEXT, order.encode()))
    assert [client.receive() for _ in range(3)] == [bytes(64 * KIB)] * 3
    assert client.await_close() == closing


def test_a_close_that_is_not_answered_has_a_deadline_which_chatter_does_not_move(hasty):
    client = WebSocket(hasty)
    watch = Stopwatch()
    assert client.ask("!close 1000 bye") == (1000, "bye")
    while not select.select([client.sock], [], [], 0.05)[0] and watch.elapsed < PATIENCE:
        client.write(frame(TEXT, b"deaf"), frame(PING))
    client.await_end()
    watch.assert_at(0.5)


def test_a_lost_worker_is_1011_and_a_lost_router_too(site):
    chat = site(APP)
    client = WebSocket(chat)
    os.kill(min(chat.worker_pids()), signal.SIGKILL)
    assert client.await_close() == (1011, "")
    client = WebSocket(chat)
    chat.pool.router_may_restart = True
    os.kill(chat.pool.router_pid(), signal.SIGKILL)
    assert client.receive()[0] in (1011, 1012)


@pytest.mark.slow
def test_it_may_be_quiet_past_the_timeout_but_not_hold_the_loop(site):
    chat = site(APP, timeout="500ms", concurrency=1)
    clients = [WebSocket(chat) for _ in range(3)]
    holds_for(0.8, lambda: not select.select([each.sock for each in clients], [], [], 0)[0])
    assert clients[0].ask("still here") == "still here"
    clients[0].send("!block")
    assert [client.await_close() for client in clients] == [(1011, "")] * 3


def test_a_reload_and_a_stop_close_it_with_1012(site):
    chat = site(APP)
    client = WebSocket(chat)
    chat.pool.reload()
    assert client.await_close()[0] == 1012
    client = WebSocket(chat)
    chat.pool.signal(signal.SIGTERM)
    assert client.await_close()[0] == 1012
    assert chat.pool.wait_exit() == 0 and not chat.pool.complaints()


def test_the_removal_of_its_listener_closes_it_with_1012(site, serve):
    other = f"http://127.0.0.1:{(port := serve.port())}"
    chat = site(APP, listen=[{"endpoint": other, "web": "web"}])
    client = WebSocket(chat)
    chat.pool.reload(listen=[{"endpoint": other, "web": "web"}])
    assert client.await_close()[0] == 1012
    chat.port = port
    assert WebSocket(chat).ask("hello") == "hello"


# ---- Pings and back-pressure ----


def test_pings_find_a_dead_peer_and_leave_a_quiet_one(hasty):
    watch = Stopwatch()
    dead, quiet = WebSocket(hasty, path := next(names)), WebSocket(hasty)
    for _ in range(2):
        assert quiet.next_frame() == (PING, b"")
        quiet.write(frame(PONG))
    assert quiet.ask("alive") == "alive"
    assert dead.next_frame() == (PING, b"")
    assert dead.receive()[0] == end_heard(hasty, path)[0] == 1011
    dead.await_end()
    watch.assert_at(1)


def test_a_client_waits_for_a_slow_application_and_is_not_taken_for_dead(hasty):
    client = WebSocket(hasty, path := "/sink" + next(names))
    client.send("!wait /go")
    message, sent = frame(BINARY, bytes(64 * KIB)), []

    def send_all():
        for _ in range(1000):
            client.write(message)
            sent.append(1)
        client.send("!flood 1")

    sender = threading.Thread(target=send_all)
    sender.start()
    assert settled(lambda: len(sent)) < 300  # the window, and the kernel's buffers
    assert [client.next_frame() for _ in range(2)] == [(PING, b"")] * 2
    hasty.get("/go")
    sender.join(PATIENCE)
    assert client.receive() == bytes(64 * KIB)
    assert notes(hasty, path)["received"] == 1002


def test_a_slow_reader_pauses_its_sender_and_nobody_else(chat):
    client = WebSocket(chat, path := next(names))
    client.send("!flood 1000")
    assert settled(lambda: notes(chat, path)["sent"]) < 200
    assert WebSocket(chat).ask("hello") == "hello"
    assert all(client.receive() == bytes(64 * KIB) for _ in range(1000))


def test_a_reader_that_has_stopped_is_cut_after_send_timeout(hasty):
    client = WebSocket(hasty, path := next(names))
    watch = Stopwatch()
    client.send("!flood 1000")
    assert end_heard(hasty, path)[0] == 1006
    watch.assert_at(0.5)
    assert notes(hasty, path)["sent"] < 200


def test_pings_from_a_client_that_does_not_read_cost_bounded_memory(chat):
    client = WebSocket(chat, path := "/sink" + next(names))
    client.write(frame(PING, bytes(125)) * 100_000, frame(PING, b"last"), frame(TEXT, b"done"))
    wait_until(lambda: notes(chat, path)["received"])
    pongs = list(iter(client.next_frame, (PONG, b"last")))
    assert len(pongs) < 60_000


@pytest.mark.slow
def test_unfinished_messages_count_in_the_gateways_budget(site):
    chat = site(APP)
    chat.source = "127.0.0.2"
    modest = WebSocket(chat)
    modest.write(frame(BINARY, bytes(16 * MIB - 1), fin=False))
    chat.source = "127.0.0.1"
    start = frame(BINARY, bytes(15 * MIB), fin=False) + frame(PING)
    hogs = [WebSocket(chat) for _ in range(20)]
    for hog in hogs:
        with contextlib.suppress(ConnectionError, EOFError):
            hog.write(start)
            hog.next_frame()
    cut = len(select.select([hog.sock for hog in hogs], [], [], 0)[0])
    assert 2 <= cut <= 4
    modest.write(frame(CONTINUATION, b"\0"))
    assert modest.receive() == bytes(16 * MIB)


# ---- With the rest of a site ----


def test_it_works_over_tls_and_has_one_line_in_the_access_log(site, folder):
    make_certificate(folder, "a")
    chat = site(APP, {"tls_certificate": "a.crt", "tls_key": "a.key", "access_log": "access.log"})
    chat.tls = ssl.create_default_context(cafile=folder / "a.crt")
    client = WebSocket(chat, "/room?a=1", early=frame(TEXT, b"early"))
    assert client.receive() == "early"
    assert client.ask(data := os.urandom(MIB)) == data
    client.write(close_frame(1000))
    assert client.receive() == (1000, "")
    client.await_end()
    (line,) = wait_until(lambda: (folder / "access.log").read_text().splitlines())
    assert '"GET /room?a=1 HTTP/1.1" 101 ' in line


@pytest.mark.slow
def test_ten_thousand_at_once_leave_room_for_requests(site):
    count = 10_100
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 2 * count - 1000:
        pytest.skip("the hard limit on open files is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    chat = site(APP, workers=2)
    before = proc.memory(chat.pid)
    clients = [WebSocket(chat) for _ in range(count)]
    assert chat.get("/").status == 200
    for number, client in enumerate(clients):
        client.send(str(number))
    assert [client.receive() for client in clients] == [str(number) for number in range(count)]
    assert SANITIZED or proc.memory(chat.pid) - before < count * 8 * KIB
    chat.pool.reload()
    assert {client.receive()[0] for client in clients} == {1012}


def test_when_there_are_too_many_the_next_is_503_and_requests_are_still_served(serve):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (144, 144))

    limited = functools.partial(serve, popen={"preexec_fn": few_files})
    limited.folder, limited.port = serve.folder, serve.port
    with Site(limited, APP) as chat:
        clients = [WebSocket(chat) for _ in range(60)]  # three quarters of the 80 for clients
        reply = Reply.read(chat.raw(handshake()))
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert chat.get("/").status == 200
        clients[0].send("!return")
        clients[0].await_close()
        assert WebSocket(chat).ask("room") == "room"


REAL_CLIENT = """
import os, sys, websockets.exceptions, websockets.sync.client as client

with client.connect(sys.argv[1] + "/real", subprotocols=["a", "b"], max_size=None) as chat:
    assert chat.subprotocol == "b" and chat.ping().wait(20)
    for message in ("", "héllo", os.urandom(2 << 20)):
        chat.send(message)
        assert chat.recv() == message
    chat.send(["frag", "men", "ts"])
    assert chat.recv() == "fragments"
    chat.close(4000, "done")
assert (chat.close_code, chat.close_reason) == (4000, "done")

for order, code in (("!close 4001 no", 4001), ("!raise", 1011), (bytes(4 << 20), 1009)):
    with client.connect(sys.argv[1]) as chat:
        try:
            chat.send(order)
            sys.exit(f"it was not closed, and sent {chat.recv()}")
        except websockets.exceptions.ConnectionClosedError as error:
            assert error.rcvd.code == code, error
try:
    with client.connect(sys.argv[1] + "/refuse"):
        sys.exit("it was not refused")
except websockets.exceptions.InvalidStatus as error:
    assert error.response.status_code == 403
"""


@pytest.mark.slow
def test_the_websockets_package_is_served(chat):
    python = virtual_environment("web") / "bin/python"
    command = [python, "-c", REAL_CLIENT, f"ws://127.0.0.1:{chat.port}"]
    subprocess.run(command, check=True, timeout=60, env=os.environ | {"no_proxy": "*"})
    assert end_heard(chat, "/real") == (4000, "done")
