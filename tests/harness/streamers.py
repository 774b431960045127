"""Generators for tests of the programs that read streams."""

import contextlib
import socket
import threading

import msgpack

from harness.python import write_code
from harness.waiting import PATIENCE, wait_until

SOURCE = """
import asyncio, itertools, os, time
from pathlib import Path

import mwpool

app = mwpool.App()
app.method("test.ping")(lambda: True)

@app.method("count")
def count(total, gap=0):
    for number in range(total):
        yield number
        if gap:
            time.sleep(gap)

@app.method("each")
def each(*values, **named):
    yield from values
    yield from named.values()

@app.method("meta")
def meta():
    yield dict(mwpool.request().meta)

@app.method("fail")
def fail(total):
    yield from range(total)
    raise mwpool.HandlerError("no more", status=422)

@app.method("die", idempotent=True)
def die(total):
    yield from range(total)
    os._exit(3)

@app.method("clash")
def clash():
    yield from (0, {1: 0, "1": 0}, 2)

@app.method("sized")
def sized(*sizes):
    for size in sizes:
        while size is None and not Path("go").exists():
            time.sleep(0.01)
        yield "x" * (size or 0)

@app.method("late")
async def late(size):
    yield ""
    while not Path("go").exists():
        await asyncio.sleep(0.2)
    yield "x" * size

@app.method("endless")
def endless(name, size=0):
    try:
        with open(name + ".made", "wb", buffering=0) as made:
            for number in itertools.count():
                made.write(b".")
                yield [number, "x" * size]
    finally:
        Path(name).touch()

@app.method("silent", idempotent=True)
def silent(name):
    with open(name + ".made", "a") as made:
        made.write(".")
    try:
        yield 0
        while not mwpool.request().cancelled:
            time.sleep(0.01)
    finally:
        Path(name).touch()
"""


class Streamers:
    """For `serve(python=streamers.path)`. A test names each endless or silent stream."""

    def __init__(self, folder):
        self.folder = folder
        self.path = str(write_code(folder, SOURCE))

    def made(self, name):
        """How many items an endless stream has made, or how often a silent one has begun."""
        path = self.folder / f"{name}.made"
        return path.stat().st_size if path.exists() else 0

    def wait_cancelled(self, name):
        wait_until((self.folder / name).exists, f"the stream {name} to be cancelled")

    def release(self):
        """Lets `sized` past a size of None, and `late` past its first item."""
        (self.folder / "go").touch()


class Flooder:
    """A faulty server for one connection: it sends all of a stream's items with no regard for the
    window, and never its answer. Any other call is answered after them."""

    def __init__(self, folder, count, size):
        self.endpoint = f"unix:{folder}/flood.sock"
        self.notified = []
        self._listener = socket.create_server(f"{folder}/flood.sock", family=socket.AF_UNIX)
        self._listener.settimeout(PATIENCE)
        threading.Thread(target=self._serve, args=(count, size), daemon=True).start()

    def _serve(self, count, size):
        with self._listener, self._listener.accept()[0] as peer, contextlib.suppress(OSError):
            peer.settimeout(PATIENCE)
            for kind, first, *rest in msgpack.Unpacker(peer.makefile("rb", buffering=0)):
                if kind == 2:
                    self.notified.append(first)
                elif rest[0] != "flood":
                    peer.sendall(msgpack.packb([1, first, None, True]))
                else:
                    for number in range(count):
                        item = f"{number}\n".rjust(size)
                        peer.sendall(msgpack.packb([2, "stream.item", [first, item]]))

    def wait_cancelled(self):
        wait_until(lambda: "pool.cancel" in self.notified, "the client to cancel")
