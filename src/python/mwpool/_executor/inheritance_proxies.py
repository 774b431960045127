"""A worker's stand-ins for its owner's semaphores and queues' pipes. See inheritance_broker.py."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import pickle
import socket
import struct
import threading
import time
import weakref
from collections.abc import Sequence
from multiprocessing import connection, reduction, util

from . import depot
from .depot import Message
from .descriptor import Descriptor, socket_pair
from .inheritance_loans import Claim

# The longest that the broker waits for a semaphore, and so is blind to its client's end.
_WAIT_SECONDS = 0.1
_LOOK_TIMEVAL = struct.pack("ll", 0, 250_000)
_RECURSIVE_MUTEX = 0
_LAST = -1000  # among multiprocessing's finalizers


class _Line(socket.socket):
    """One thread's connection to the broker. A signal handler or a finalizer may ask in the midst
    of another question, and an exception may abandon one, so each has a serial number."""

    def __init__(self) -> None:
        own, brokers = socket_pair(socket.SOCK_SEQPACKET)
        super().__init__(fileno=own.detach())
        self.setblocking(True)
        self.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _LOOK_TIMEVAL)
        self._serials = itertools.count(1)
        self._replies: dict[int, tuple[bool, Message] | None] = {}
        depot.ask("line", _account, [Descriptor(brokers.detach())])

    def ask(self, verb: str, *args: object, files: Sequence[Descriptor] = ()) -> Message:
        serial = next(self._serials)
        try:
            self._replies[serial] = None
            depot.send(self, (serial, verb, args), files)
            while (reply := self._replies[serial]) is None:
                self._take_reply()
        except BaseException:
            with contextlib.suppress(OSError):
                depot.send(self, (0, "retract", (serial,)), ())
            raise
        finally:
            self._replies.pop(serial, None)
        is_done, message = reply
        if not is_done:
            raise pickle.loads(message[0])
        return message

    def _take_reply(self) -> None:
        try:
            reply, files, is_whole = depot.receive(self)
        except BlockingIOError:  # a question that interrupted this one may have taken it
            return
        if reply is None:
            raise BrokenPipeError("the executor's process no longer serves this worker")
        if not is_whole:
            raise OSError("the worker has too many open files")
        serial, is_done, value = reply
        if serial in self._replies:
            self._replies[serial] = is_done, (value, files)

    def __del__(self) -> None:
        self.close()


_account = os.urandom(16)  # names this process
_lines: dict[int, _Line] = {}  # by thread; a new thread that takes an old one's id takes its line
_semaphores: weakref.WeakValueDictionary[int, Semaphore] = weakref.WeakValueDictionary()


def _line() -> _Line:
    thread = threading.get_ident()
    if thread not in _lines:
        if not _lines:
            util.Finalize(None, _leave, exitpriority=_LAST)
        _lines.setdefault(thread, _Line())
    return _lines[thread]


def _leave() -> None:
    with contextlib.suppress(OSError):
        _line().ask("leave")


def _in_child() -> None:
    """It holds nothing, and must not keep its parent's lines open."""
    global _account
    _account = os.urandom(16)
    while _lines:
        _lines.popitem()[1].close()
    for semaphore in _semaphores.values():
        semaphore._after_fork()


os.register_at_fork(after_in_child=_in_child)


class Semaphore:
    """As _multiprocessing.SemLock."""

    def __init__(self, key: int, kind: int, maxvalue: int, name: str | None) -> None:
        self._key = key
        self.kind, self.maxvalue, self.name = kind, maxvalue, name
        self._depth = self._thread = 0

    @property
    def handle(self) -> int:
        """Asked for when a task spawns a child, which opens the real one by its name."""
        if self.name is None:
            raise RuntimeError("a lock of the fork context cannot go to a spawned process")
        return 0

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        return self._acquire(timeout if block else 0, is_entered=False)

    def __enter__(self) -> bool:
        return self._acquire(None, is_entered=True)

    def _acquire(self, timeout: float | None, is_entered: bool) -> bool:
        if self.kind == _RECURSIVE_MUTEX and self._is_mine():
            self._depth += 1
            return True
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            seconds = min(deadline - time.monotonic(), _WAIT_SECONDS)
            if _line().ask("acquire", self._key, float(seconds), is_entered)[0]:
                self._thread = threading.get_ident()
                self._depth += 1
                return True
            if seconds < _WAIT_SECONDS:
                return False

    def release(self) -> None:
        if self.kind == _RECURSIVE_MUTEX and not self._is_mine():
            raise AssertionError("attempt to release recursive lock not owned by thread")
        self._depth = max(self._depth - 1, 0)
        if self.kind != _RECURSIVE_MUTEX or not self._depth:
            _line().ask("release", self._key)

    def __exit__(self, *error: object) -> None:
        self.release()

    def _count(self) -> int:
        return self._depth

    def _is_mine(self) -> bool:
        return self._depth > 0 and self._thread == threading.get_ident()

    def _get_value(self) -> int:
        value: int = _line().ask("value", self._key)[0]
        return value

    def _is_zero(self) -> bool:
        return self._get_value() == 0

    def _after_fork(self) -> None:
        self._depth = 0


def semaphore_for(key: int, kind: int, maxvalue: int, name: str | None) -> Semaphore:
    """One for each, however many pickles bring it."""
    return _semaphores.setdefault(key, Semaphore(key, kind, maxvalue, name))


class PipeEnd(connection.Connection):
    """The broker moves each message, so that a worker's death leaves none of them in halves."""

    def __init__(self, key: int, readable: bool, writable: bool) -> None:
        super().__init__(Claim(key).detach(), readable, writable)
        self._key = key

    def _send_bytes(self, data: memoryview) -> None:
        value, files = depot.enclose_bytes(data)
        _line().ask("write", self._key, value, files=files)

    def _recv_bytes(self, maxsize: int | None = None) -> io.BytesIO:
        self.poll(None)  # here, where the wait can be interrupted
        return io.BytesIO(depot.take_out(*_line().ask("read", self._key)).pickle)


reduction.register(PipeEnd, connection.reduce_connection)  # type: ignore[attr-defined]
