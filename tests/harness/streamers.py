"""Generators for tests of the programs that read streams."""

from harness.python import write_code
from harness.waiting import wait_until

SOURCE = """
import itertools, os, time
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
        """Lets `sized` past a size of None."""
        (self.folder / "go").touch()
