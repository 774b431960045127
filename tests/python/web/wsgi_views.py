"""The WSGI application of these tests. The first part of a path names the view."""

import contextvars
import gc
import hashlib
import io
import itertools
import json
import logging
import os
import sys
import threading
import time
from pathlib import Path
from urllib.parse import unquote
from wsgiref.validate import validator

import mwpool

TEXT = [("Content-Type", "text/plain")]
BLOCK = bytes(range(256)) * 256

from_import = contextvars.ContextVar("from_import", default="unset")
from_import.set("set")
visits = contextvars.ContextVar("visits", default=0)
local = threading.local()


def application(environ, start_response):
    name = environ["PATH_INFO"].strip("/").partition("/")[0]
    if name == "validated":
        environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix("/validated")
        return validator(application)(environ, start_response)
    return globals().get(name, variables)(environ, start_response)


def reply(start_response, value):
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(value).encode()]


def mark(environ, what):
    Path(f"{environ['QUERY_STRING']}.{what}").touch()


def await_mark(environ, what):
    while not os.path.exists(f"{environ['QUERY_STRING']}.{what}"):
        time.sleep(0.002)


class Closing:
    def __init__(self, chunks, close):
        self._chunks, self.close = chunks, close

    def __iter__(self):
        return iter(self._chunks)


def variables(environ, start_response):
    plain = {key: each for key, each in environ.items() if isinstance(each, (str, bool, tuple))}
    environ["left.behind"] = "by an earlier request"
    return reply(start_response, plain)


def lines(environ, start_response):
    body = environ["wsgi.input"]
    parts = [body.read(2), body.readline(), body.readline(3), next(iter(body))]
    rest = b"".join(body.readlines())
    ending = [hashlib.sha256(rest).hexdigest(), body.read(1).decode()]
    return reply(start_response, [each.decode() for each in parts] + ending)


def head(environ, start_response):
    """Starts the reply with the arguments in the query, and tells what that raised."""
    try:
        start_response(*json.loads(unquote(environ["QUERY_STRING"])))
    except Exception as error:
        return reply(start_response, [type(error).__name__, str(error)])
    return [b"0123", b"456789"]


def shaped(environ, start_response):
    sizes = [int(size) for size in environ["QUERY_STRING"].split(",") if size]
    chunks = [bytes([index]) * size for index, size in enumerate(sizes)]
    write = start_response("200 OK", TEXT)
    shape = environ["PATH_INFO"].rpartition("/")[2]
    if shape == "write":
        for chunk in chunks[:-1]:
            write(chunk)
        return chunks[-1:]
    if shape == "closing":
        return Closing(chunks, lambda: None)
    return {"list": chunks, "tuple": tuple(chunks), "generator": (each for each in chunks)}[shape]


def stepwise(environ, start_response):
    start_response("200 OK", TEXT)
    yield b"first"
    await_mark(environ, "go")
    yield b"second"


def stepwise_write(environ, start_response):
    start_response("200 OK", TEXT)(b"first")
    await_mark(environ, "go")
    return [b"second"]


def second_thoughts(environ, start_response):
    start_response("200 OK", [*TEXT, ("X-First", "1"), ("Content-Length", "99")])
    yield environ["QUERY_STRING"].encode()
    try:
        raise LookupError("second thoughts")
    except LookupError:
        start_response("418 Teapot", TEXT, exc_info=sys.exc_info())
    yield b"sorry"


def slow_close(environ, start_response):
    start_response("200 OK", TEXT)
    return Closing([b"done"], lambda: (await_mark(environ, "go"), mark(environ, "closed")))


def slow_end(environ, start_response):
    start_response("200 OK", [*TEXT, ("Content-Length", "4")])
    yield b"done"
    await_mark(environ, "go")
    mark(environ, "closed")


def endless(environ, start_response):
    start_response("200 OK", TEXT + [("Content-Length", "3")] * ("short" in environ["PATH_INFO"]))
    rest = itertools.repeat(b"" if "quiet" in environ["PATH_INFO"] else BLOCK)
    return Closing(itertools.chain([BLOCK], rest), lambda: mark(environ, "closed"))


def endless_write(environ, start_response):
    write = start_response("200 OK", TEXT)
    try:
        while True:
            write(BLOCK)
    finally:
        mark(environ, "closed")


def counted(environ, start_response):
    start_response("200 OK", TEXT)
    for counted.blocks in range(1, int(environ["QUERY_STRING"]) + 1):
        yield BLOCK


def count(environ, start_response):
    return reply(start_response, counted.blocks)


def objects(environ, start_response):
    gc.collect()
    return reply(start_response, sys.getallocatedblocks())


def file(environ, start_response):
    _, _, start, length = environ["PATH_INFO"].removeprefix("/validated").split("/")
    opened = open(environ["QUERY_STRING"], "rb")
    opened.seek(int(start))
    close = opened.close
    opened.close = lambda: (close(), mark(environ, "closed"))  # as Django does
    start_response("200 OK", TEXT + [("Content-Length", length)] * bool(length))
    return environ["wsgi.file_wrapper"](opened, 4096)


def block_sizes(environ, start_response):
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, open(writing, "wb"), open(__file__, "rb") as regular:
        wrappers = (environ["wsgi.file_wrapper"](each, 7) for each in (pipe, regular, io.BytesIO()))
        return reply(start_response, [each.blksize for each in wrappers])


def mistake(environ, start_response):
    kind = environ["QUERY_STRING"]
    if kind == "raise":
        raise KeyError("a secret")
    if kind == "throttled":
        raise mwpool.Throttled
    if kind == "handler":
        raise mwpool.HandlerError("gone", "a secret", status=404)
    if kind == "exit":
        sys.exit(3)
    if kind == "unstarted":
        return [b"body"]
    start_response("200 OK", TEXT)
    if kind == "twice":
        start_response("200 OK", TEXT)
    lazy = Closing((1 // each for each in [0]), lambda: mark(environ, "closed"))
    return {"none": None, "text": ["text"], "bytes": b"bytes", "lazy": lazy}[kind]


def failing_close(environ, start_response):
    start_response("200 OK", TEXT)
    return Closing([b"done"], lambda: {}["from close"])


def too_late(environ, start_response):
    kept = getattr(too_late, "kept", None)
    if kept is None:
        too_late.kept = start_response("200 OK", TEXT)
        return []
    try:
        kept(b"stolen")
    except RuntimeError as error:
        return reply(start_response, str(error))


def forking(environ, start_response):
    if child := os.fork():
        os.waitpid(child, 0)
    return reply(start_response, "parent" if child else "child")


def state(environ, start_response):
    visits.set(visits.get() + 1)
    local.visits = getattr(local, "visits", 0) + 1
    thread = threading.current_thread()
    facts = {"import": from_import.get(), "visits": [visits.get(), local.visits]}
    facts |= {"thread": thread.name, "daemon": threading.Thread().daemon, "pid": os.getpid()}
    return reply(start_response, facts)


def chatty(environ, start_response):
    word = environ["QUERY_STRING"]
    print(f"printed {word}")
    logging.getLogger("shop").warning("logged %s", word)
    environ["wsgi.errors"].write(f"unfinished {word}")
    return reply(start_response, mwpool.request().id)


def calling(environ, start_response):
    def ask():
        items = list(mwpool.stream("tasks.count", 3))
        found.extend([mwpool.call("tasks.add", 2, 3), items, dict(mwpool.request().meta)])

    found = []
    if environ["QUERY_STRING"]:  # as Django runs an async view
        thread = threading.Thread(target=contextvars.copy_context().run, args=[ask])
        thread.start()
        thread.join()
    else:
        ask()
    return reply(start_response, found)


def listening(environ, start_response):
    mwpool.describe(timeout=1000)
    with mwpool.subscribe("shop/*") as events:
        mwpool.fire("shop/sold", 7)
        data = events.next().data
    return reply(start_response, [data, mwpool.request().deadline - time.monotonic()])


def submitting(environ, start_response):
    with mwpool.Client(unquote(environ["QUERY_STRING"])) as client:
        return reply(start_response, client.submit("tasks.add", 4, 5).result())


def waiting(environ, start_response):
    mark(environ, "began")
    await_mark(environ, "go")
    return reply(start_response, os.getpid())


def leaving_a_thread(environ, start_response):
    threading.Thread(target=lambda: (await_mark(environ, "go"), mark(environ, "done"))).start()
    return reply(start_response, os.getpid())
