"""A server with an http:// listener, and plain HTTP clients of it."""

import contextlib
import http.client
import json
import re
import select
import socket
import subprocess
import sys
from dataclasses import dataclass

from harness.python import write_code
from harness.waiting import PATIENCE

JSON = {"Content-Type": "application/json"}
LINES, EVENTS = "application/x-ndjson", "text/event-stream"


def make_certificate(folder, name):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command += f" -subj /CN=localhost -addext subjectAltName=DNS:localhost -out {name}.crt"
    subprocess.run([*command.split(), "-keyout", f"{name}.key"], cwd=folder, check=True, timeout=60)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def is_closed(sock):
    with contextlib.suppress(ConnectionError):
        return bool(select.select([sock], [], [], 0)[0]) and sock.recv(1) == b""
    return True


def read_to_end(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, sock):
        with http.client.HTTPResponse(sock) as response:
            response.begin()
            return cls(response.status, response.headers, response.read())

    @property
    def result(self):
        assert self.status in (200, 202), self.body
        return json.loads(self.body)["result"]

    @property
    def error(self):
        return json.loads(self.body)["error"]

    @property
    def refusal(self):
        return self.status, self.error["code"]


class Stream:
    """The server-sent events of one request, or its lines."""

    def __init__(self, sock):
        self.sock = sock
        self.response = http.client.HTTPResponse(sock)
        self.response.begin()

    def next(self):
        """The next event's type and data, or None at the end."""
        fields = {}
        while line := self.response.readline().decode():
            if line == "\n" and fields:
                return fields.get("event", "message"), json.loads(fields["data"])
            name, _, value = line.rstrip("\n").partition(": ")
            if value:
                fields[name] = value
        return None

    def __iter__(self):
        """What each line or event holds."""
        if self.response.headers.get_content_type() == EVENTS:
            return (data for _, data in iter(self.next, None))
        return map(json.loads, self.response)

    def close(self):
        self.response.close()
        self.sock.close()


class Gateway(contextlib.ExitStack):
    """`listener` has the listener's settings; other keywords go to `serve`."""

    def __init__(self, serve, listener=None, start=None, **settings):
        super().__init__()
        self.port = serve.port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.headers = {}
        self.tls = None
        self.source = "127.0.0.1"
        self.pool = (start or serve)(listen=[{"endpoint": self.url} | (listener or {})], **settings)

    @property
    def pid(self):
        (pid,) = self.pool.worker_pids("mwpool.gateway")
        return pid

    def connect(self):
        sock = socket.create_connection(("127.0.0.1", self.port), PATIENCE, (self.source, 0))
        if self.tls:
            sock = self.tls.wrap_socket(sock, server_hostname="localhost")
        return self.enter_context(sock)

    def encode(self, verb, path, body=b"", headers=None):
        """A header whose value is None is left out."""
        fields = {"Host": f"127.0.0.1:{self.port}", "Content-Length": len(body)}
        fields |= (JSON if body else {}) | self.headers | (headers or {})
        lines = "".join(f"{k}: {v}\r\n" for k, v in fields.items() if v is not None)
        return f"{verb} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body

    def send(self, *request, **keywords):
        sock = self.connect()
        sock.sendall(self.encode(*request, **keywords))
        return sock

    def request(self, *request, **keywords):
        with self.send(*request, **keywords) as sock:
            return Reply.read(sock)

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def post(self, path, value, headers=None):
        return self.request("POST", path, json.dumps(value).encode(), headers)

    def start(self, method, *args, headers=None):
        """The socket of a call, for Reply.read."""
        return self.send("POST", f"/call/{method}", json.dumps(args).encode(), headers)

    def call(self, method, *args, headers=None):
        return self.post(f"/call/{method}", args, headers)

    def events(self, query="", headers=None):
        stream = Stream(self.send("GET", f"/events{query}", headers=headers))
        self.enter_context(stream.response)
        assert stream.response.status == 200
        return stream

    def stream(self, method, *args, accept=LINES, headers=None):
        """The reply to a call that asks for a stream, with its head read."""
        stream = Stream(self.start(method, *args, headers={"Accept": accept} | (headers or {})))
        self.enter_context(stream.response)
        return stream

    def metrics(self):
        """Each series, as it is written, with its value."""
        reply = self.get("/metrics")
        assert reply.status == 200, reply.body
        samples = re.findall(r"^(mwpool_.*) (\S+)$", reply.body.decode(), re.MULTILINE)
        return {series: float(value) for series, value in samples}


def python_gateway(gateway, folder, source, listener=None, **settings):
    """From the fixture `gateway`: one worker on `source`, as the file tasks.py."""
    code = {"python": str(write_code(folder, source)), "interpreter": sys.executable}
    return gateway(listener, **code | {"workers": 1} | settings)
