"""How a worker's threads put their questions to the owner's broker."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import socket
import struct
import threading
from collections.abc import Sequence

from . import depot
from .depot import Message
from .descriptor import Descriptor, socket_pair

_LOOK_TIMEVAL = struct.pack("ll", 0, 250_000)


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

    def ask(self, verb: str, args: tuple[object, ...], files: Sequence[Descriptor]) -> Message:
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


def ask(verb: str, *args: object, files: Sequence[Descriptor] = ()) -> Message:
    thread = threading.get_ident()
    line = _lines.get(thread) or _lines.setdefault(thread, _Line())
    return line.ask(verb, args, files)


def _in_child() -> None:
    """It must not keep its parent's lines open, since their end is the news of a death."""
    global _account
    _account = os.urandom(16)
    while _lines:
        _lines.popitem()[1].close()


os.register_at_fork(after_in_child=_in_child)
