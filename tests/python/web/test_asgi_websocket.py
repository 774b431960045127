"""A WebSocket as its ASGI application sees it."""

import ast
import itertools

import pytest
from harness.gateway import Reply
from harness.waiting import wait_until
from harness.web import shared_site
from harness.websocket import BINARY, TEXT, WebSocket, close_frame, frame, handshake

SOURCE = """
import asyncio, os, time

ACCEPT = {"type": "websocket.accept"}
CLOSE = {"type": "websocket.close"}

def text(value):
    return {"type": "websocket.send", "text": value}

async def app(scope, receive, send):
    assert scope["type"] == "websocket"
    assert await receive() == {"type": "websocket.connect"}
    seen = await globals()[scope["path"][1:]](scope, receive, send)
    if name := scope["query_string"].decode():
        with open(name + ".new", "w") as file:
            file.write(repr(seen))
        os.rename(name + ".new", name)

async def outcome(sending):
    try:
        await sending
    except Exception as error:
        return "OSError" if isinstance(error, OSError) else type(error).__name__

async def show(scope, receive, send):
    await send({**ACCEPT, "subprotocol": scope["subprotocols"][-1], "headers": [(b"x-a", b"b")]})
    await send(text(repr(scope)))

async def echo(scope, receive, send):
    await send(ACCEPT)
    while (message := await receive())["type"] == "websocket.receive":
        await send({**message, "type": "websocket.send"})
    return message["code"], message["reason"], await outcome(send(text("late")))

async def gather(scope, receive, send):
    await send(ACCEPT)
    while await outcome(send(text("there?"))) is None:
        await asyncio.sleep(0.005)
    return [(message := await receive()).get("text") or message["code"] for _ in range(3)]

async def close(scope, receive, send):
    await send(ACCEPT)
    await send({**CLOSE, "code": 4001, "reason": "adi\\u00f3s"})
    return await receive(), await outcome(send(text("late")))

async def refuse(scope, receive, send):
    await send(CLOSE)
    return (await receive())["code"]

async def deny(scope, receive, send):
    await send({"type": "websocket.http.response.start", "status": 401, "headers": [(b"x", b"y")]})
    await send({"type": "websocket.http.response.body", "body": b"log ", "more_body": True})
    await send({"type": "websocket.http.response.body", "body": b"in"})

async def early(scope, receive, send):
    await send(text("before accept"))

async def silent(scope, receive, send):
    pass

async def fail(scope, receive, send):
    await send(ACCEPT)
    raise LookupError("no such room")

async def leave(scope, receive, send):
    await send(ACCEPT)

async def idle(scope, receive, send):
    await send(ACCEPT)
    try:
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        return "cancelled"

async def plod(scope, receive, send):
    await send(ACCEPT)
    while (await receive())["text"] != "last":
        time.sleep(0.02)
    await send(text("done"))

async def crowd(scope, receive, send):
    await send(ACCEPT)
    messages = [{"type": "websocket.send", "bytes": bytes([n]) * 400_000} for n in range(20)]
    await asyncio.gather(*map(send, messages))
"""

names = (f"seen{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def chat():
    with shared_site(SOURCE) as site:
        yield site


def seen(site, name):
    """What the application's function returned."""
    wait_until((site.folder / name).exists, "the application to end")
    return ast.literal_eval((site.folder / name).read_text())


def test_the_scope_offers_subprotocols_and_an_accept_picks_one(chat):
    ws = WebSocket(chat, "/show", {"Sec-WebSocket-Protocol": "v1, v2,v3"})
    assert (ws.headers["Sec-WebSocket-Protocol"], ws.headers["X-A"]) == ("v3", "b")
    scope = ast.literal_eval(ws.receive())
    assert scope["subprotocols"] == ["v1", "v2", "v3"]
    assert (scope["scheme"], scope["asgi"]["spec_version"]) == ("ws", "2.4")
    assert scope["extensions"] == {"websocket.http.response": {}}
    assert "method" not in scope


def test_text_and_bytes_go_both_ways_and_the_close_is_told(chat):
    ws = WebSocket(chat, f"/echo?{(name := next(names))}")
    for message in ["", "héllo\0", b"", b"\xff\0", b"x" * 1_000_000]:
        assert ws.ask(message) == message
    ws.write(close_frame(4000, b"bye"))
    assert seen(chat, name) == (4000, "bye", "OSError")


def test_a_client_that_vanishes_is_1006(chat):
    WebSocket(chat, f"/echo?{(name := next(names))}").sock.close()
    assert seen(chat, name) == (1006, "", "OSError")


def test_messages_sent_before_a_close_are_read_before_it(chat):
    ws = WebSocket(chat, f"/gather?{(name := next(names))}")
    ws.write(frame(TEXT, b"one"), frame(TEXT, b"two"), close_frame(1001))
    assert seen(chat, name) == ["one", "two", 1001]


def test_a_close_has_its_code_and_reason(chat):
    assert WebSocket(chat, f"/close?{(name := next(names))}").await_close() == (4001, "adiós")
    told = {"type": "websocket.disconnect", "code": 4001, "reason": "adiós"}
    assert seen(chat, name) == (told, "RuntimeError")


def test_a_return_closes_with_1000_and_an_exception_with_1011(chat):
    assert WebSocket(chat, "/leave").await_close()[0] == 1000
    assert WebSocket(chat, "/fail").await_close() == (1011, "")
    chat.pool.wait_log("GET /fail", "LookupError: no such room")


def test_a_handshake_can_be_refused_or_answered(chat):
    assert Reply.read(chat.raw(handshake(f"/refuse?{(name := next(names))}"))).status == 403
    assert seen(chat, name) == 1006
    reply = Reply.read(chat.raw(handshake("/deny")))
    assert (reply.status, reply.headers["x"], reply.body) == (401, "y", b"log in")


@pytest.mark.parametrize(
    ("path", "complaint"),
    [("/early", "Expected ASGI message 'websocket.accept'"), ("/silent", "without accepting")],
)
def test_a_failure_before_the_accept_is_a_500(chat, path, complaint):
    assert Reply.read(chat.raw(handshake(path))).status == 500
    chat.pool.wait_log(path, complaint)


def test_senders_that_wait_for_room_keep_their_order(chat):
    ws = WebSocket(chat, "/crowd")
    for number in range(20):
        assert ws.next_frame() == (BINARY, bytes([number]) * 400_000)


def test_neither_a_backlog_nor_idling_after_the_client_has_left_is_an_incident(site):
    chat = site(SOURCE, timeout="500ms")
    WebSocket(chat, "/idle?idled").sock.close()
    ws = WebSocket(chat, "/plod")
    ws.write(*[frame(TEXT, b"more")] * 50, frame(TEXT, b"last"))
    assert ws.receive() == "done"
    assert seen(chat, "idled") == "cancelled"
    assert not chat.pool.incidents()


def test_open_sockets_take_no_slot_and_a_reload_closes_each_with_1012(site):
    chat = site(SOURCE, concurrency=1)
    sockets = {name: WebSocket(chat, f"/echo?{name}") for name in itertools.islice(names, 3)}
    assert [ws.ask("hi") for ws in sockets.values()] == ["hi"] * 3
    chat.pool.reload()
    for name, ws in sockets.items():
        assert ws.await_close() == (1012, "")
        assert seen(chat, name) == (1012, "", "OSError")
    assert not chat.pool.complaints()
