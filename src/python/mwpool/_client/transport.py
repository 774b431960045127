"""Carry whole messages over one socket, from connecting until its end.

A transport never blocks and never reconnects, so it is always known which connection a message
went to. Each method raises OSError when the transport has ended.
"""

from __future__ import annotations

import abc
import contextlib
import errno
import importlib
import os
import select
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._typed import Buffer
from .backlog import ADD_MAX, ENVELOPE_ALLOWANCE, Backlog, Message

_READ_SIZE = 64 * 1024
_READ_BATCH = 256
# Keepalive finds a host that has vanished under an idle subscriber: idle, interval, probes.
_KEEPALIVE = (30, 10, 3)
# In effect never. With -1, libzmq drops the answers that came just before a disconnect.
_RECONNECT_MS = 24 * 3600 * 1000

Address = tuple[int, Any]  # a family, and what connect() takes in it


class OwnedSocket(socket.socket):
    """A socket that a forked child neither closes nor warns of."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        self._pid = os.getpid()
        super().__init__(*args, **keywords)
        self.setblocking(False)

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if getpid() == self._pid:
            self.close()


def socket_pair() -> tuple[OwnedSocket, OwnedSocket]:
    first, second = socket.socketpair()
    return OwnedSocket(fileno=first.detach()), OwnedSocket(fileno=second.detach())


def import_zmq() -> Any:
    try:
        return importlib.import_module("zmq")
    except ImportError as error:
        raise ImportError("ZeroMQ endpoints need pyzmq, which mwpool[zmq] brings") from error


def import_nats() -> Any:
    try:
        return importlib.import_module("nats")
    except ImportError as error:
        raise ImportError("nats:// endpoints need nats-py, which mwpool[nats] brings") from error


@dataclass(frozen=True)
class CurveKeys:
    server: bytes
    public: bytes
    secret: bytes = field(repr=False)


class Transport(abc.ABC):
    def __init__(self) -> None:
        self.connected = False
        self.busy = False  # there may be more to do now, even if polling stays silent
        self.position = 0  # bytes put
        self.written = 0  # of those, bytes that the socket has taken

    @abc.abstractmethod
    def watch(self) -> dict[int, int]:
        """The descriptors to poll, each with its events."""

    @abc.abstractmethod
    def check_connect(self) -> None: ...

    @abc.abstractmethod
    def put(self, *parts: Buffer) -> None:
        """Queue one message, whose parts must not change afterwards."""

    @abc.abstractmethod
    def write(self) -> None: ...

    @abc.abstractmethod
    def read(self, deliver: Callable[[Message], None]) -> None:
        """Hand over a bounded amount of what has arrived."""

    @abc.abstractmethod
    def close(self) -> None: ...


class Stream(Transport):
    """For unix: and tcp:// endpoints."""

    def __init__(self, address: Address, max_message: int) -> None:
        super().__init__()
        self._in = Backlog(max_message)
        self._out: deque[bytearray | memoryview] = deque()  # small parts are joined
        self._write_error: OSError | None = None
        self._open(address)

    def _open(self, address: Address) -> None:
        self._socket = OwnedSocket(address[0], socket.SOCK_STREAM)
        try:
            if address[0] != socket.AF_UNIX:
                self._tune_tcp()
            error = self._socket.connect_ex(address[1])
            if error not in (0, errno.EINPROGRESS):
                raise OSError(error, os.strerror(error))
        except BaseException:
            self._socket.close()
            raise

    def _tune_tcp(self) -> None:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
        for name, value in zip(names, _KEEPALIVE):
            self._socket.setsockopt(socket.IPPROTO_TCP, name, value)

    def watch(self) -> dict[int, int]:
        writing = self._out or not self.connected
        return {self._socket.fileno(): select.POLLIN | (select.POLLOUT if writing else 0)}

    def check_connect(self) -> None:
        poller = select.poll()
        poller.register(self._socket, select.POLLOUT)
        if poller.poll(0):
            if error := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(error, os.strerror(error))
            self.connected = True

    def put(self, *parts: Buffer) -> None:
        out = self._out
        for part in parts:
            if len(part) >= _READ_SIZE:
                out.append(memoryview(part))
            elif out and isinstance(last := out[-1], bytearray):
                last += part
            elif part:
                out.append(bytearray(part))
            self.position += len(part)

    def write(self) -> None:
        while self._out and not self._write_error and self._write_first():
            self._out.popleft()

    def _write_first(self) -> bool:
        """Whether all of it has gone."""
        first = self._out[0]
        try:
            sent = self._socket.send(first, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno is None:
                raise  # a signal handler's own exception
            # The server may have said why it closed, and may have answered other calls.
            self._write_error, self.busy = error, True
            return False
        self.written += sent
        if sent == len(first):
            return True
        if isinstance(first, bytearray):
            del first[:sent]
        else:
            self._out[0] = first[sent:]
        return False

    def read(self, deliver: Callable[[Message], None]) -> None:
        # More in the middle of a message that has outgrown a read.
        wanted = _READ_SIZE if self._in.size < _READ_SIZE else ADD_MAX
        try:
            data = self._socket.recv(wanted)
        except BlockingIOError:
            if self._write_error:
                raise self._write_error from None
            self.busy = False
            return
        if not data:
            raise ConnectionError("the server closed it")
        self.busy = len(data) >= _READ_SIZE or self._write_error is not None
        self._in.add(data)
        while self._in.size and (message := self._in.take()):
            deliver(message)

    def close(self) -> None:
        # A forked child may still hold the descriptor, and close alone would then end nothing.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


class ZeroMQ(Transport):
    """For zmq+ipc:// and zmq+tcp:// endpoints.

    libzmq would reconnect unseen, and so hide that answers have been lost. Here the monitor's
    first report of a failure ends the transport.
    """

    # Held here until closed, because pyzmq's finalizer would end the context, which can block.
    _open: set[ZeroMQ] = set()

    def __init__(self, address: Address, max_message: int, keys: CurveKeys | None) -> None:
        super().__init__()
        self._zmq = import_zmq()
        self._out: deque[bytes] = deque()
        self._error: str | None = None
        self._context: Any = None
        self._open.add(self)
        try:
            self._context = self._zmq.Context()
            self._connect(address, max_message, keys)
        except self._zmq.ZMQError as error:
            self.close()
            raise ConnectionError(str(error)) from None

    def _connect(self, address: Address, max_message: int, keys: CurveKeys | None) -> None:
        zmq = self._zmq
        family, place = address
        self._context.linger = 0
        self._dealer = dealer = self._context.socket(zmq.DEALER)
        dealer.reconnect_ivl = _RECONNECT_MS
        dealer.maxmsgsize = max_message + ENVELOPE_ALLOWANCE
        dealer.ipv6 = int(family == socket.AF_INET6)
        dealer.tcp_keepalive = 1
        dealer.tcp_keepalive_idle, dealer.tcp_keepalive_intvl, dealer.tcp_keepalive_cnt = _KEEPALIVE
        if keys:
            dealer.curve_serverkey = keys.server
            dealer.curve_publickey = keys.public
            dealer.curve_secretkey = keys.secret
        self._monitor = dealer.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_SUCCEEDED
            | zmq.EVENT_HANDSHAKE_FAILED_AUTH
            | zmq.EVENT_CONNECT_RETRIED
            | zmq.EVENT_DISCONNECTED
        )
        self._watch = dict.fromkeys((dealer.get(zmq.FD), self._monitor.get(zmq.FD)), select.POLLIN)
        if family == socket.AF_UNIX:
            dealer.connect(f"ipc://{place}")
        else:
            host = f"[{place[0]}]" if family == socket.AF_INET6 else place[0]
            dealer.connect(f"tcp://{host}:{place[1]}")

    def watch(self) -> dict[int, int]:
        return self._watch

    def _events(self, zmq_socket: Any) -> int:
        events: int = zmq_socket.get(self._zmq.EVENTS)
        return events

    def _read_monitor(self) -> None:
        zmq = self._zmq
        while self._events(self._monitor) & zmq.POLLIN:
            event = memoryview(self._monitor.recv_multipart(zmq.DONTWAIT)[0])[:2].cast("H")[0]
            if self._error:
                continue
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.connected = True
            elif self.connected:
                self._error = "the server closed it"
            elif event == zmq.EVENT_CONNECT_RETRIED:
                self._error = "nothing accepts connections there"
            elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                self._error = "the server does not accept this client's CURVE key"
            else:
                self._error = "the ZeroMQ handshake failed; check the kind of listener and the keys"

    def _update_busy(self) -> None:
        """ZMQ_FD signals only changes, and any use of the socket may have swallowed one."""
        wanted = self._zmq.POLLIN | (self._zmq.POLLOUT if self._out else 0)
        self.busy = bool(self._events(self._dealer) & wanted or self._error)

    def check_connect(self) -> None:
        self._read_monitor()
        self._update_busy()
        if self._error:
            raise ConnectionError(self._error)

    def put(self, *parts: Buffer) -> None:
        message = b"".join(parts)
        self._out.append(message)
        self.position += len(message)

    def write(self) -> None:
        with contextlib.suppress(self._zmq.Again):
            while self._out and not self._error:
                self._dealer.send(self._out[0], self._zmq.DONTWAIT)
                self.written += len(self._out.popleft())
        self._update_busy()

    def read(self, deliver: Callable[[Message], None]) -> None:
        self._read_monitor()
        try:
            for _ in range(_READ_BATCH):
                deliver(self._dealer.recv_multipart(self._zmq.DONTWAIT)[-1])
        except self._zmq.Again:
            if self._error:
                raise ConnectionError(self._error) from None
        self._update_busy()

    def close(self) -> None:
        if hasattr(self, "_monitor"):
            # First: a report for a monitor that is gone would block the I/O thread.
            self._dealer.disable_monitor()
        if self._context is not None:
            self._context.destroy(linger=0)
        self._open.discard(self)
