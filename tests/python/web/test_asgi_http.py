"""An ASGI application's HTTP requests: scope, receive, send, and how its task ends."""

import ast
import hashlib
import http.client
import os

import pytest
from harness.gateway import Reply
from harness.python import interpreters
from harness.waiting import holds_for, wait_until
from harness.web import shared_site

SOURCE = """
import asyncio, contextvars, hashlib, inspect, os, signal, sys, threading, time

imported_loop = asyncio.get_event_loop()
variable = contextvars.ContextVar("variable", default="unset")
START = {"type": "http.response.start", "status": 200}

def body(data=b"", more=False):
    return {"type": "http.response.body", "body": data, "more_body": more}

def mark(name, text=""):
    with open(name + ".new", "w") as file:
        file.write(text)
    os.rename(name + ".new", name)

async def until(name):
    while not os.path.exists(name):
        await asyncio.sleep(0.005)

def block_until(name):
    while not os.path.exists(name):
        time.sleep(0.005)

async def app(scope, receive, send):
    assert scope["type"] == "http"
    view = globals().get(scope["path"].strip("/"), show)
    value = await view(scope, receive, send)
    if value is not None:
        await send(START)
        await send(body(repr(value).encode()))

async def show(scope, receive, send):
    return scope

async def pid(scope, receive, send):
    return os.getpid()

async def digest(scope, receive, send):
    sizes, sum, more = [], hashlib.sha256(), True
    while more:
        message = await receive()
        sizes.append(len(message["body"]))
        sum.update(message["body"])
        more = message["more_body"]
    return sum.hexdigest(), max(sizes)

async def headers(scope, receive, send):
    pairs = [[b"Set-Cookie", b"a=1"], (b"set-cookie", bytearray(b"b=2"))]
    await send({**START, "status": 201, "headers": iter(pairs)})
    await send(body(memoryview(b"made")))

async def large(scope, receive, send):
    await send(START)
    await send(body(bytes(range(256)) * 12000))

async def together(scope, receive, send):
    await send(START)
    await asyncio.gather(*(send(body(bytes([each]) * 700_000, True)) for each in b"abc"))
    await send(body())

async def halved(scope, receive, send):
    await send(START)
    sending = asyncio.create_task(send(body(bytes(3_000_000), True)))
    await asyncio.sleep(0)
    sending.cancel()
    await asyncio.wait([sending])
    await send(body())

async def slow_head(scope, receive, send):
    await asyncio.sleep(0.001)
    asyncio.get_running_loop().call_soon(block_until, "head-seen")
    await send(START)
    await until("head-seen")
    await send(body(b"first\\n", True))
    block_until("first-seen")
    await send(body(b"last"))

async def flood(scope, receive, send):
    await send(START)
    await receive()
    left = asyncio.create_task(receive())
    flood.sent = 0
    while not left.done():
        await send(body(bytes(1 << 20), True))
        flood.sent += 1
    mark("flood-ended", left.result()["type"])

async def flooded(scope, receive, send):
    return flood.sent

async def abandoned(scope, receive, send):
    await receive()
    mark("waiting")
    message = await receive()
    await asyncio.sleep(0.01)
    await send(START)
    await send(body(b"unheard"))
    mark("abandoned", message["type"])

async def afterwards(scope, receive, send):
    await receive()
    listening = asyncio.create_task(receive())
    await asyncio.sleep(0)
    await send(START)
    await send(body(b"done"))
    block_until("reply-seen")
    mark("afterwards", (await listening)["type"])

async def background(scope, receive, send):
    await send(START)
    await send(body(b"accepted"))
    await until("go-on")
    mark("background-" + scope["query_string"].decode())

async def quiet(scope, receive, send):
    await send(START)
    await until("go-on")
    await send(body(b"at last"))

async def hang(scope, receive, send):
    try:
        await asyncio.Event().wait()  # hangs
    except asyncio.CancelledError:
        mark("cancelled")
        raise

async def block(scope, receive, send):
    async def work():
        mark("blocking")
        time.sleep(600)  # blocks
    await asyncio.create_task(work())

MISUSES = {
    "body-first": [body()],
    "start-twice": [START, START],
    "status": [{**START, "status": 101}],
    "split": [{**START, "headers": [(b"x", b"a\\r\\nb: c")]}],
    "text-header": [{**START, "headers": [("x", "y")]}],
    "text-body": [START, body("text")],
    "length": [{**START, "headers": [(b"content-length", b"many")]}],
    "longer": [{**START, "headers": [(b"Content-Length", b"1")]}, body(b"ab")],
    "shorter": [{**START, "headers": [(b"content-length", b"3")]}, body(b"ab")],
    "unanswered": [],
    "no-body": [START],
    "after-end": [START, body(), body()],
    "unfinished": [START, body(b"some", True)],
    "late": [START, body(b"some", True), START],
}

async def misuse(scope, receive, send):
    for message in MISUSES[scope["query_string"].decode()]:
        await send(message)

async def surroundings(scope, receive, send):
    loop, task, found = asyncio.get_running_loop(), asyncio.current_task(), variable.get()
    variable.set("set")
    woken, signalled = loop.create_future(), loop.create_future()
    threading.Timer(0.01, loop.call_soon_threadsafe, [woken.set_result, "woken"]).start()
    loop.add_signal_handler(signal.SIGWINCH, signalled.set_result, "signalled")
    threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGWINCH]).start()
    child = await asyncio.create_subprocess_exec("echo", "echoed", stdout=-1)
    return [
        type(task) is asyncio.Task and task is asyncio.current_task(),
        loop is imported_loop,
        inspect.iscoroutinefunction(receive) and inspect.iscoroutinefunction(send),
        found,
        variable.get(),
        await woken,
        await signalled,
        (await child.communicate())[0],
        await loop.run_in_executor(None, str, "threaded"),
    ]
"""

SURROUNDINGS = [True, True, True, "unset", "set", "woken", "signalled", b"echoed\n", "threaded"]


@pytest.fixture(scope="module")
def shop():
    with shared_site(SOURCE) as site:
        yield site


def value_of(reply):
    assert reply.status == 200, reply.body
    return ast.literal_eval(reply.body.decode())


def marked(site, name):
    wait_until((site.folder / name).exists, f"the file {name}")
    return (site.folder / name).read_text()


def begin(site, path):
    """A response whose head has been read."""
    response = site.enter_context(http.client.HTTPResponse(site.send("GET", path)))
    response.begin()
    return response


def test_the_scope_describes_the_request(shop):
    head = (
        b"PUT /caf%C3%A9/a%2Fb%ff%zz?x=%20&y HTTP/1.0\r\nHost: h\r\nX-Two: 1\r\nx-two: \xe9\r\n\r\n"
    )
    sock = shop.raw(head)
    assert value_of(Reply.read(sock)) == {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.0",
        "method": "PUT",
        "scheme": "http",
        "path": "/café/a/b\ufffd%zz",
        "raw_path": b"/caf%C3%A9/a%2Fb%ff%zz",
        "root_path": "",
        "query_string": b"x=%20&y",
        "headers": [(b"host", b"h"), (b"x-two", b"1"), (b"x-two", b"\xe9")],
        "client": sock.getsockname(),
        "server": ("127.0.0.1", shop.port),
        "state": {},
    }
    scope = value_of(shop.get("/", {"X-Forwarded-Proto": "https"}))
    assert (scope["scheme"], scope["method"], scope["http_version"]) == ("https", "GET", "1.1")


def test_the_path_includes_the_root_once_whether_or_not_a_proxy_took_it_off(site, serve):
    endpoint = serve.endpoint()
    shop = site(SOURCE, {"script_name": "/shop", "endpoint": endpoint})
    for sent, whole in [("/a", "/shop/a"), ("/shop/a", "/shop/a"), ("/shops", "/shop/shops")]:
        scope = value_of(shop.get(sent))
        assert (scope["root_path"], scope["path"]) == ("/shop", whole)
        assert scope["raw_path"] == whole.encode()
    assert (scope["client"], scope["server"]) == (None, (endpoint.removeprefix("unix:"), None))


@pytest.mark.parametrize("size", [0, 1000, 256 * 1024, 512 * 1024, 3_000_001])
def test_a_body_arrives_whole_in_pieces_of_bounded_size(shop, size):
    data = os.urandom(size)
    digest, largest = value_of(shop.fetch("POST", "/digest", data))
    assert digest == hashlib.sha256(data).hexdigest()
    assert largest <= 256 * 1024


def test_headers_may_be_any_iterable_of_pairs(shop):
    reply = shop.get("/headers")
    assert (reply.status, reply.body) == (201, b"made")
    assert reply.headers.get_all("set-cookie") == ["a=1", "b=2"]


def test_large_bodies_are_split_and_never_mixed(shop):
    assert shop.get("/large").body == bytes(range(256)) * 12000
    assert shop.get("/together").body == b"a" * 700_000 + b"b" * 700_000 + b"c" * 700_000


def test_neither_a_head_nor_a_piece_waits_for_code_that_blocks(shop):
    response = begin(shop, "/slow_head")
    (shop.folder / "head-seen").touch()
    assert response.readline() == b"first\n"
    (shop.folder / "first-seen").touch()
    assert response.read() == b"last"


def test_a_reader_that_stops_holds_its_sender_and_nobody_else(site):
    shop = site(SOURCE, {"max_spool": "4M", "max_body": "1M"})
    sock = shop.send("GET", "/flood")
    assert sock.recv(12) == b"HTTP/1.1 200"
    counts = []

    def has_stopped():
        counts.append(value_of(shop.get("/flooded")))
        return counts[-12:] == [counts[-1]] * 12

    wait_until(has_stopped)
    assert counts[-1] < 100
    sock.close()
    assert marked(shop, "flood-ended") == "http.disconnect"
    assert not shop.pool.log_lines("Z error ")


def test_a_hang_up_is_told_and_cancels_nothing(shop):
    with shop.send("GET", "/abandoned"):
        marked(shop, "waiting")
    assert marked(shop, "abandoned") == "http.disconnect"


def test_work_after_the_reply_does_not_delay_it(shop):
    assert shop.get("/afterwards").body == b"done"
    (shop.folder / "reply-seen").touch()
    assert marked(shop, "afterwards") == "http.disconnect"


def test_what_follows_a_head_has_no_timeout_takes_no_slot_and_is_awaited_at_a_stop(site):
    shop = site(SOURCE, timeout="500ms", concurrency=1, shutdown_timeout="30s")
    stream = begin(shop, "/quiet")
    assert [shop.get(f"/background?{each}").body for each in "ab"] == [b"accepted"] * 2
    holds_for(0.7, lambda: not shop.pool.complaints())
    shop.pool.process.terminate()
    holds_for(0.2, lambda: shop.pool.process.poll() is None)
    (shop.folder / "go-on").touch()
    assert stream.read() == b"at last"
    assert shop.pool.wait_exit() == 0
    assert (shop.folder / "background-a").exists() and (shop.folder / "background-b").exists()


def test_a_view_that_waits_too_long_is_cancelled_and_one_that_blocks_is_blamed(site):
    shop = site(SOURCE, timeout="500ms")
    first = value_of(shop.get("/pid"))
    assert shop.get("/hang").status == 504
    marked(shop, "cancelled")
    assert value_of(shop.get("/pid")) == first

    blocked = shop.send("GET", "/block")
    marked(shop, "blocking")
    behind = shop.send("GET", "/pid")
    assert Reply.read(blocked).status == 504
    assert value_of(Reply.read(behind)) != first
    for path, text in [("/hang", "# hangs"), ("/block", "# blocks")]:
        (summary,) = [each for each in shop.pool.wait_incidents(2) if f"GET {path}" in str(each)]
        assert f"line {shop.line_of(text)} " in str(shop.pool.call("pool.incidents", summary["id"]))


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        ("body-first", "RuntimeError: Expected ASGI message 'http.response.start', but got"),
        ("start-twice", "RuntimeError: Expected ASGI message 'http.response.body', but got"),
        ("status", "RuntimeError: Invalid HTTP status code 101"),
        ("split", "ValueError: the header 'x' has a line break"),
        ("text-header", "TypeError: A header's name and value must be bytes"),
        ("text-body", "TypeError: A response's body must be bytes, not str"),
        ("length", "ValueError: the header 'Content-Length' must be one number"),
        ("longer", "RuntimeError: Response content longer than Content-Length"),
        ("shorter", "RuntimeError: Response content shorter than Content-Length"),
        ("unanswered", "returned without starting its response"),
        ("no-body", "returned without completing its response"),
    ],
)
def test_a_failure_before_anything_is_sent_is_a_500(shop, misuse, complaint):
    assert shop.get(f"/misuse?{misuse}").status == 500
    shop.pool.wait_log("GET /misuse", complaint)


@pytest.mark.parametrize("misuse", ["unfinished", "late"])
def test_a_failure_after_the_head_cuts_the_reply(shop, misuse):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        shop.get(f"/misuse?{misuse}")


def test_half_a_body_never_passes_for_a_whole_reply(shop):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        shop.get("/halved")
    shop.pool.wait_log("GET /halved", "half sent")


def test_a_failure_after_the_reply_is_only_logged_with_its_traceback(shop):
    assert shop.get("/misuse?after-end").status == 200
    shop.pool.wait_log("GET /misuse", "after response already completed")
    shop.pool.wait_log("app.py", "in misuse")


def test_asyncio_works_as_in_any_program(shop):
    for _ in range(2):
        assert value_of(shop.get("/surroundings")) == SURROUNDINGS


@pytest.mark.parametrize("interpreter", interpreters())
def test_preloaded_workers_each_have_the_loop_that_the_import_saw(site, interpreter):
    source = SOURCE + "imported_loop.create_task(until('never'))\n"
    shop = site(source, preload=True, workers=2, interpreter=interpreter)
    for _ in range(3):
        assert value_of(shop.get("/surroundings")) == SURROUNDINGS
    assert shop.pool.stop() == 0
    assert not shop.pool.complaints()
