"""Plain MessagePack-RPC clients that share no code with the product.

Each checks the promise as it reads: an answer to nothing, or a second answer, fails the test.
"""

import select
import socket
import time
from collections import deque
from typing import Any, NamedTuple

import msgpack
import zmq

from harness.waiting import PATIENCE


def pack(value):
    return msgpack.packb(value, use_bin_type=True)


class Answer(NamedTuple):
    msgid: Any
    error: Any
    result: Any

    @property
    def code(self):
        """The error's code, or "ok"."""
        return "ok" if self.error is None else self.error["code"]

    def unwrap(self):
        assert self.error is None, f"request {self.msgid} failed: {self.error}"
        return self.result


class Client:
    """The bookkeeping. A transport supplies `write`, `_read` and `close`."""

    def __init__(self):
        self.pending = set()  # sent and not yet answered
        self.answers = {}  # received and not yet taken, in order of arrival
        self.refusals = deque()  # answers whose msgid is nil
        self.notifications = deque()  # (method, params)
        self.ended = False  # the server has closed the connection
        self._last_msgid = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def expect(self, msgid=None):
        """Registers a request that the test writes by hand, and returns its msgid."""
        if msgid is None:
            msgid = self._last_msgid = self._last_msgid + 1
        self.pending.add(msgid)
        return msgid

    def encode(self, method, *args, params=None, **options):
        """The msgid and bytes of a request. Keywords are its options: timeout_ms, meta."""
        message = [0, self.expect(), method, list(args) if params is None else params]
        return message[1], pack([*message, options] if options else message)

    def send(self, method, *args, **keywords):
        msgid, data = self.encode(method, *args, **keywords)
        self.write(data)
        return msgid

    def notify(self, method, *args):
        self.write(pack([2, method, list(args)]))

    def answer(self, msgid, timeout=PATIENCE):
        self._read_until(lambda: msgid in self.answers, f"the answer to {msgid}", timeout)
        return self.answers.pop(msgid)

    def gather(self, msgids):
        return [self.answer(msgid) for msgid in msgids]

    def ask(self, method, *args, **keywords):
        """The Answer, good or bad."""
        return self.answer(self.send(method, *args, **keywords))

    def call(self, method, *args, **keywords):
        """The result of a call that must succeed."""
        return self.ask(method, *args, **keywords).unwrap()

    def error(self, method, *args, **keywords):
        """The error of a call that must fail."""
        answer = self.ask(method, *args, **keywords)
        assert answer.error is not None, f"{method} succeeded with {answer.result!r}"
        return answer.error

    def refusal(self):
        """The next answer that has no msgid."""
        self._read_until(lambda: self.refusals, "an answer with no msgid", PATIENCE)
        return self.refusals.popleft()

    def notification(self, timeout=PATIENCE):
        self._read_until(lambda: self.notifications, "a notification", timeout)
        return self.notifications.popleft()

    def event(self, timeout=PATIENCE):
        """The next event's (tag, data)."""
        method, params = self.notification(timeout)
        assert method == "event", f"expected an event, got {method} {params}"
        return tuple(params)

    def poll(self, seconds=0.0):
        """Takes in what has arrived, waiting this long at most for the first of it."""
        if not self.ended:
            self._read(seconds)

    def wait_closed(self):
        self._read_until(lambda: self.ended, "the server to close", PATIENCE)

    def _read_until(self, condition, what, timeout):
        deadline = time.monotonic() + timeout
        while not condition():
            assert not self.ended, f"the connection closed before {what}"
            left = deadline - time.monotonic()
            assert left > 0, f"waited {timeout:g} s in vain for {what}"
            self._read(left)

    def _take(self, message):
        if message[0] == 2:
            _, method, params = message
            self.notifications.append((method, params))
            return
        kind, *fields = message
        assert kind == 1, f"not an answer: {message!r}"
        answer = Answer(*fields)
        if answer.msgid is None:
            self.refusals.append(answer)
            return
        assert answer.msgid in self.pending, f"a second or unasked answer: {answer}"
        self.pending.remove(answer.msgid)
        self.answers[answer.msgid] = answer


def open_socket(endpoint):
    """A connected socket for a `unix:` or `tcp://` endpoint."""
    if endpoint.startswith("tcp://"):
        host, _, port = endpoint.removeprefix("tcp://").rpartition(":")
        sock = socket.create_connection((host.strip("[]"), int(port)), PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(PATIENCE)
    try:
        sock.connect(endpoint.removeprefix("unix:"))
    except OSError:
        sock.close()
        raise
    return sock


class StreamClient(Client):
    def __init__(self, endpoint):
        super().__init__()
        self.socket = open_socket(endpoint)
        self._unpacker = msgpack.Unpacker(strict_map_key=False, max_buffer_size=1 << 30)

    def write(self, data):
        self.socket.sendall(data)

    def half_close(self):
        self.socket.shutdown(socket.SHUT_WR)

    def close(self):
        self.socket.close()

    def _read(self, seconds):
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        if not poller.poll(seconds * 1000):
            return
        try:
            data = self.socket.recv(1 << 18)
        except ConnectionResetError:
            data = b""
        self.ended = not data
        self._unpacker.feed(data)
        for message in self._unpacker:
            self._take(message)


class ZmqClient(Client):
    """Keywords are socket options, such as rcvhwm=1 or curve_serverkey=KEY."""

    def __init__(self, endpoint, kind=zmq.DEALER, **options):
        super().__init__()
        self.socket = zmq.Context.instance().socket(kind)
        wait_ms = int(PATIENCE * 1000)
        defaults = {"linger": 0, "ipv6": "[" in endpoint, "sndtimeo": wait_ms, "rcvtimeo": wait_ms}
        for name, value in (defaults | options).items():
            setattr(self.socket, name, value)
        self.socket.connect(endpoint.removeprefix("zmq+"))

    def write(self, data):
        self.socket.send(data)

    def close(self):
        self.socket.close()

    def _read(self, seconds):
        if self.socket.poll(seconds * 1000):
            self._take(msgpack.unpackb(self.socket.recv_multipart()[-1], strict_map_key=False))


def connect(endpoint, **options):
    kind = ZmqClient if endpoint.startswith("zmq+") else StreamClient
    return kind(endpoint, **options)
