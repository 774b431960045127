"""A WSGI application that tells what it was sent, or replies as the request tells it to.

For the tests of the gateway's side of a site. It also imitates a few of the gateway's own routes,
so that one test can check a rule of HTTP on both kinds of listener.
"""

import json

SOURCE = """
import json, os, time, zlib

BLOCK = bytes(range(256)) * 4096

def perform(steps):
    for step in steps:
        if isinstance(step, str):
            yield step.encode()
        elif isinstance(step, int):
            for start in range(0, step, len(BLOCK)):
                yield BLOCK[: step - start]
        elif step[0] == "touch":
            open(step[1], "w").close()
        elif step[0] == "await":
            while not os.path.exists(step[1]):
                time.sleep(0.005)
        elif step[0] == "repeat":
            try:
                while True:
                    yield from perform(step[2:])
            finally:
                open(step[1], "w").close()
        elif step[0] == "sleep":
            time.sleep(step[1])
        elif step[0] == "exit":
            os._exit(1)
        else:
            raise RuntimeError("a secret")

def describe(environ):
    seen = {key: value for key, value in environ.items() if isinstance(value, str)}
    size = crc = 0
    while block := environ["wsgi.input"].read(1 << 20):
        size, crc = size + len(block), zlib.crc32(block, crc)
    return seen | {"size": size, "crc": crc}

def imitate(environ):
    path = environ["PATH_INFO"]
    if path == "/call/test.echo":
        return json.load(environ["wsgi.input"])[0]
    if path == "/call/test.sleep":
        return time.sleep(json.load(environ["wsgi.input"])[0])
    return True if path == "/healthz" else describe(environ)

def app(environ, start_response):
    if "HTTP_X_SCRIPT" in environ:
        status, headers, whole, steps = json.loads(environ["HTTP_X_SCRIPT"])
        start_response(status, [tuple(header) for header in headers])
        return [b"".join(perform(steps))] if whole else perform(steps)
    status = "404 Not Found" if environ["PATH_INFO"] == "/nowhere" else "200 OK"
    start_response(status, [("Content-Type", "application/json")])
    result = {"result": imitate(environ)}
    return [json.dumps(result, separators=(",", ":")).encode() + b"\\n"]
"""

CLOSE = {"Connection": "close"}
CHUNKED = {"Content-Length": None, "Transfer-Encoding": "chunked"}


def script(*steps, status="200 OK", headers=(), whole=False):
    """The request's header for such a reply. A step is text, a number of bytes, or an action."""
    return {"X-Script": json.dumps([status, headers, whole, steps], default=str)}


def pattern(size):
    """What the step `size` sends."""
    return (bytes(range(256)) * (size // 256 + 1))[:size]
