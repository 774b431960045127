"""Generators stream their items, and handlers read other methods' streams."""

import itertools
import json
import signal

import pytest
from harness.python import interpreters, line_of, serve_python
from harness.waiting import wait_until

HEAD = """
import asyncio, contextvars, functools, logging, os, threading, time, mwpool
from collections.abc import AsyncIterator, Iterator

app = mwpool.App()

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)

@app.method("echo")
def echo(value):
    return value

@app.method("plain")
def plain(code):
    try:
        for item in eval(code):
            yield item  # the plain yield
    finally:
        note("finally")

@app.method("async")
async def asynchronous(code):
    try:
        for item in eval(code):
            yield item  # the async yield
    finally:
        await asyncio.sleep(0.001)
        note("finally")

def passing(function):
    return functools.wraps(function)(lambda *args: function(*args))

app.method("decorated")(passing(plain))
app.method("decorated_async")(passing(asynchronous))
app.method("returned")(lambda code: plain(code))
app.method("returned_async")(lambda code: asynchronous(code))

@app.method("awaited")
async def awaited(code):
    return plain(code)

@app.method("awaited_async")
async def awaited_async(code):
    return asynchronous(code)

class Streamer:
    def __init__(self, code):
        self.items = iter(eval(code))

class PlainStreamer(Streamer):
    __iter__ = lambda self: self
    __next__ = lambda self: next(self.items)
    close = lambda self: note("finally")

class AsyncStreamer(Streamer):
    __aiter__ = lambda self: self

    async def __anext__(self):
        for item in self.items:
            return item
        raise StopAsyncIteration

    async def aclose(self):
        note("finally")

app.method("iterator")(lambda code: PlainStreamer(code))

@app.method("iterator_async")
async def iterator_async(code):
    return AsyncStreamer(code)

def forever(size=1):
    while True:
        yield "x" * size
"""
AROUNDS = """
@app.around
def transaction():
    try:
        yield
    except (Exception, asyncio.CancelledError):
        note("rollback")
        raise
    note("commit")

@app.around
def inner():
    yield
"""
KINDS = ["plain", "async"]
KINDS += [f"{way}{kind}" for way in ("decorated", "returned", "awaited") for kind in ("", "_async")]
KINDS += ["iterator", "iterator_async"]
FLOOD = "forever(50000)"


def next_item(client):
    method, (_, item) = client.notification()
    assert method == "stream.item"
    return item


def read(client, method, *args, **options):
    """The items, and the error or None."""
    answer = client.ask(method, *args, stream=True, **options)
    assert answer.result is None
    return [next_item(client) for _ in range(len(client.notifications))], answer.error


def take_notes(serve, count):
    path = serve.folder / "notes"
    wait_until(lambda: path.exists() and path.read_text().count("\n") >= count, "the notes")
    notes = path.read_text().split()
    path.unlink()
    return notes


@pytest.mark.parametrize("arounds", ["", AROUNDS], ids=["bare", "arounds"])
@pytest.mark.parametrize("interpreter", interpreters())
def test_every_kind_of_generator_streams_fails_and_is_closed(serve, interpreter, arounds):
    pool = serve_python(serve, HEAD + arounds, interpreter=interpreter, max_message="1M")
    client, pids = pool.connect(), pool.worker_pids()

    def assert_ended(how):
        expected = ["finally", how] if arounds else ["finally"]
        assert take_notes(serve, len(expected)) == expected, kind

    for kind in KINDS:
        for items in ([], [None], [[1], "a"], list(range(3000))):
            assert read(client, kind, repr(items)) == (items, None), kind
            assert_ended("commit")
            assert client.call(kind, repr(items)) == items, kind
            assert_ended("commit")
        for code, error_code, words in [
            ("(1 // n for n in (1, 0))", "handler", "by zero"),
            ("[1, object(), 3]", "handler", "an item cannot be sent: cannot encode"),
            ("[1, bytes(2 << 20), 3]", "too_large", "an item cannot be sent"),
        ]:
            items, error = read(client, kind, code)
            assert (items, error["code"], error["started"]) == ([1], error_code, True), kind
            assert words in error["message"]
            assert_ended("rollback")
        assert client.error(kind, FLOOD)["code"] == "too_large"  # as a list
        assert_ended("rollback")

        msgid = client.send(kind, "forever()", stream=True)
        next_item(client)
        client.notify("pool.cancel", msgid)
        assert client.answer(msgid).code == "cancelled"
        client.notifications.clear()
        assert_ended("rollback")
        with pool.connect() as leaving:
            leaving.send(kind, FLOOD, stream=True)
            next_item(leaving)
        assert_ended("rollback")
    assert pool.worker_pids() == pids
    assert not pool.log_lines("cancelled") and not pool.log_lines("already been answered")


def test_annotations_and_decorated_generators_are_listed_but_the_result_decides(serve):
    source = f"""{HEAD}
@app.method("annotated")
def annotated() -> Iterator[int]:
    return (n for n in range(2))

@app.method("annotated_async")
def annotated_async() -> "AsyncIterator[int]":
    return asynchronous("[0, 1]")

@app.method("gathered")
@lambda function: functools.wraps(function)(lambda: "".join(function()))
def gathered() -> Iterator[str]:
    yield from "ab"

@app.method("unasynced")
@functools.wraps(asynchronous)
def unasynced(code):
    async def gather():
        return [item async for item in asynchronous(code)]
    yield from asyncio.run(gather())

@app.method("mistaken")
def mistaken() -> Iterator[int]:
    return [0, 1]
"""
    client = serve_python(serve, source).connect()
    methods = {each["name"]: each for each in client.call("pool.methods", True)}
    streaming = {name for name, each in methods.items() if each.get("streams")}
    twins = {"annotated", "annotated_async", "decorated", "decorated_async"}
    assert streaming == {"plain", "async", "gathered", "mistaken", "unasynced", *twins}
    assert methods["annotated"]["schema"]["item"] == {"type": "integer"}
    assert client.call("annotated") == client.call("annotated_async") == [0, 1]
    assert client.call("unasynced", "[0, 1]") == [0, 1]
    assert (client.call("gathered"), client.call("mistaken")) == ("ab", [0, 1])


def test_an_iterator_is_no_stream_if_it_is_a_file_a_value_or_a_hooks(serve):
    source = f"""{HEAD}
import dataclasses, io

@dataclasses.dataclass
class Countdown:
    left: int
    __iter__ = lambda self: self
    __next__ = lambda self: 1 / 0

app.method("make")(lambda code: eval(code))
"""
    pool = serve_python(serve, source)
    client = pool.connect()
    for code in ("map(int, '01')", "AsyncStreamer('[0, 1]')"):
        assert read(client, "make", code) == ([0, 1], None)
    assert client.call("make", "Countdown(1)") == {"left": 1}
    assert client.error("make", "io.BytesIO(b'a')")["type"] == "bad_result"
    path = serve.folder / "tasks.py"
    path.write_text(source.replace("mwpool.App()", "mwpool.App(encode=''.join)"))
    pool.cli("reload")
    assert client.call("make", "iter('ab')") == "ab"


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_held_generator_shows_its_line_and_is_closed_at_send_timeout(serve, kind):
    pool = serve_python(serve, HEAD, send_timeout="1s", timeout="800ms")
    (pid,) = pool.worker_pids()
    with pool.connect() as stalled:
        stalled.send(kind, FLOOD, stream=True)
        place = f'tasks.py", line {line_of(serve.folder, f"the {kind} yield")} in '
        wait_until(lambda: f"({kind}), at a yield:" in pool.cli("stack", str(pid)).stdout)
        assert place in pool.cli("stack", str(pid)).stdout
        assert take_notes(serve, 1) == ["finally"]
    assert pool.call("echo", 1) == 1 and pool.worker_pids() == {pid}
    assert not pool.log_lines("timed out")


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_generator_is_closed_with_its_worker(serve, kind):
    pool = serve_python(serve, HEAD, shutdown_timeout="100ms")
    with pool.connect() as client:
        client.send(kind, FLOOD, stream=True)
        next_item(client)
        pool.signal(signal.SIGTERM)
        assert take_notes(serve, 1) == ["finally"]
    assert pool.wait_exit() == 0


def test_a_generator_that_misbehaves_fails_only_its_request(serve):
    source = f"""{HEAD}
import sys

def throttle():
    raise mwpool.Throttled

@app.method("stubborn")
def stubborn():
    for _ in range(2):
        try:
            yield from forever()
        except GeneratorExit:
            pass
"""
    pool = serve_python(serve, source)
    with pool.connect() as leaving:
        leaving.send("stubborn", stream=True)
        next_item(leaving)
    pool.wait_log("generator ignored GeneratorExit")
    client = pool.connect()
    for kind in ("plain", "async"):
        assert client.error(kind)["code"] == "bad_request"
        items, error = read(client, kind, "(n or throttle() for n in (1, 0))")
        assert (items, error["code"], error["attempts"]) == ([1], "overloaded", 1)
        items, error = read(client, kind, "(n or sys.exit() for n in (1, 0))")
        assert (items, error["type"]) == ([1], "SystemExit")


def test_a_generator_that_never_waits_leaves_the_loop_to_coroutines(serve):
    source = f"""{HEAD}
ticks = []

@app.resource
async def clock():
    async def tick():
        while True:
            ticks.append(1)
            await asyncio.sleep(0.001)
    yield asyncio.create_task(tick())

def until_ticked():
    ticks.clear()
    while len(ticks) < 3:
        time.sleep(0.0001)
        yield
"""
    client = serve_python(serve, source).connect()
    for kind in ("plain", "async", "awaited"):
        assert len(client.call(kind, "until_ticked()")) < 1000


CONTEXT = """
variable = contextvars.ContextVar("variable", default="unset")

def facts(name):
    time.sleep(0.002)  # so that each item ends a slice
    logging.warning("logged by %s", name)
    mwpool.progress()
    return [mwpool.request().method, variable.get(), os.getcwd()]

@app.method("context")
def context():
    token = variable.set("mine")
    os.chdir("/")
    for _ in range(3):
        assert asyncio._get_running_loop() is None
        yield [*facts("context"), mwpool.call("echo", 1)]
    variable.reset(token)

@app.method("late")
def late():
    yield facts("late")
    variable.set("late")
    yield facts("late")

@app.method("context_async")
async def context_async(name):
    token = variable.set(name)
    for _ in range(3):
        yield [*facts(name)[:2], await mwpool.acall("echo", 1)]
    variable.reset(token)

@app.method("threaded")
def threaded():
    seen, done = set(), threading.Event()
    def watch():
        while not done.wait(0.0001):
            try:
                seen.add(mwpool.request().method)
            except RuntimeError:
                seen.add("none")
    thread = threading.Thread(target=watch)
    thread.start()
    yield from (bytes(50000) for _ in range(200))
    done.set()
    thread.join()
    yield list(seen)
"""


@pytest.mark.parametrize("boot", ["", "contextvars.ContextVar('boot').set(1)"])
def test_each_resumption_has_its_requests_context(serve, boot):
    pool = serve_python(serve, HEAD + CONTEXT + boot, workers=2, log_format="json")
    client, home = pool.connect(), str(serve.folder)
    assert client.call("context") == [["context", "mine", "/", 1]] * 3
    for _ in range(2):
        assert client.call("late") == [["late", "unset", home], ["late", "late", home]]
    answers = client.gather([client.send("context_async", name) for name in "ab"])
    assert [each.unwrap() for each in answers] == [[["context_async", n, 1]] * 3 for n in "ab"]
    assert read(client, "threaded")[0][-1] == ["threaded"]
    wait_until(lambda: len(pool.log_lines("logged by b")) == 3)
    for name in ("context", "a", "b"):
        lines = pool.log_lines(f"logged by {name}")
        assert len({json.loads(line)["request"] for line in lines}) == 1


def test_a_generator_that_hangs_is_found_at_its_line_after_its_items(serve):
    source = f"""{HEAD}
@app.method("stuck", timeout=0.3)
def stuck():
    time.sleep(0.002)
    yield 1
    time.sleep(60)  # stuck here

@app.method("waiting", timeout=0.3)
async def waiting():
    yield 1
    await asyncio.sleep(60)  # waiting here
"""
    pool = serve_python(serve, source)
    client = pool.connect()
    items, error = read(client, "waiting")
    assert (items, error["code"]) == ([1], "timeout")
    pool.wait_log(f"line {line_of(serve.folder, 'waiting here')} in waiting")
    items, error = read(client, "stuck")
    assert (items, error["code"]) == ([1], "wedged")
    incident = pool.wait_incidents()[0]["stack"]
    assert f"line {line_of(serve.folder, 'stuck here')} in stuck" in incident


RELAYS = """
import itertools

@app.method("relay")
def relay(code, count=None):
    yield from itertools.islice(mwpool.stream("source.plain", code), count)

@app.method("relay_async")
async def relay_async(code, count=None):
    async for item in mwpool.astream("source.async", code=code):
        yield item
        count = count and count - 1
        if count == 0:
            break

app.method("relay_own_loop")(lambda *args: relay_async(*args))

@app.method("leave")
def leave():
    for _ in mwpool.stream("source.plain", "forever()"):
        break
    while not os.path.exists("notes"):
        time.sleep(0.005)

@app.method("leave_async")
async def leave_async():
    async for _ in mwpool.astream("source.plain", "forever()"):
        break
    while not os.path.exists("notes"):
        await asyncio.sleep(0.005)

@app.method("hurried")
def hurried():
    try:
        for _ in mwpool.options(timeout=0.1).stream("source.plain", "forever()"):
            pass
    except mwpool.Error as error:
        return error.code
"""


def test_handlers_read_streams_and_leaving_cancels(serve):
    source = HEAD.replace('app.method("', 'app.method("source.')
    (serve.folder / "source.py").write_text(source)
    (serve.folder / "tasks.py").write_text(HEAD + RELAYS)
    pools = {name: {"python": f"{name}.py", "workers": 1} for name in ("source", "tasks")}
    pool = serve(config={"pools": pools})
    client = pool.connect()
    for relay, count in itertools.product(["relay", "relay_async", "relay_own_loop"], [0, 30000]):
        assert read(client, relay, f"range({count})") == (list(range(count)), None)
        take_notes(serve, 1)
    for relay in ("relay", "relay_async", "relay_own_loop"):
        items, error = read(client, relay, "(1 // n for n in (1, 0))")
        assert (items, error["data"]["type"]) == ([1], "ZeroDivisionError")
        take_notes(serve, 1)
        assert client.call(relay, "forever()", 2) == ["x", "x"]
        assert take_notes(serve, 1) == ["finally"]
        with pool.connect() as leaving:
            leaving.send(relay, FLOOD, stream=True)
            next_item(leaving)
        assert take_notes(serve, 1) == ["finally"]
    for method in ("leave", "leave_async"):  # each waits until its source has been closed
        client.call(method)
        assert take_notes(serve, 1) == ["finally"]
    assert client.call("hurried") == "timeout"
    assert not pool.log_lines("cancelled")


def test_a_child_that_a_generator_forks_sends_nothing(serve):
    client = serve_python(serve, HEAD).connect()
    code = "(os.waitpid(pid, 0)[1] if (pid := os.fork()) else 'child' for _ in range(2))"
    for kind in ("plain", "async"):
        assert client.call(kind, code) == [0, 0]
        assert take_notes(serve, 1) == ["finally"]
