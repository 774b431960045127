"""A web server on loopback that records what it is sent, and misbehaves on request."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import unquote

from harness.waiting import PATIENCE


class Seen(NamedTuple):
    method: str
    path: str
    headers: Any
    body: bytes
    peer_port: int


class _Handler(BaseHTTPRequestHandler):
    """The first part of the path names what to do, and the rest is its argument."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = PATIENCE

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, self.path, self.headers, body, self.client_address[1])
        self.server.seen.append(seen)
        action, _, argument = self.path[1:].partition("/")
        getattr(self, f"serve_{action}")(argument)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def serve_ok(self, _):
        self.reply(200, b"{}")

    def serve_status(self, status):
        self.reply(int(status), b"\xff\0body")

    def serve_size(self, size):
        self.reply(200, b"x" * int(size))

    def serve_maps(self, count):
        self.reply(200, b"[" + b"{}," * int(count) + b"{}]")

    def serve_redirect(self, argument):
        """/redirect/302/ok leads to /ok, and /redirect/302/=URL to the URL."""
        status, _, rest = argument.partition("/")
        self.reply(int(status), b"moved", Location=rest[1:] if rest[0] == "=" else f"/{rest}")

    def serve_raw(self, text):
        self.wfile.write(unquote(text, "latin-1").encode("latin-1"))
        self.close_connection = True

    def serve_hang(self, text):
        """Sends the text, then waits for the client to leave."""
        self.serve_raw(text)
        with contextlib.suppress(ConnectionError):
            self.rfile.read(1)
        self.server.left.set()

    def serve_flood(self, argument):
        """/flood/TEXT/PIECE sends the text, then the piece, numbered, until the client leaves."""
        text, _, piece = argument.rpartition("/")
        self.serve_raw(text)
        for number in range(1_000_000):
            self.serve_raw(piece.replace("N", str(number)))

    def serve_meet(self, _):
        self.server.barrier.wait(PATIENCE)
        self.serve_ok("")


class Origin(ThreadingHTTPServer):
    """Serves within its `with` block; over TLS if it is given an SSLContext."""

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.seen = []
        self.left = threading.Event()  # a client has closed a connection that hung
        self.barrier = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients leave in mid-reply on purpose."""

    @property
    def requests(self):
        return [f"{seen.method} {seen.path}" for seen in self.seen]
