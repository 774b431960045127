"""The socket by which workers ask their owner for things, and the two pass descriptors.

All workers share one end, which the template inherits as its standard input. Each question brings
a socket for its reply, so any thread or child of a worker may ask, and may die at any moment.
"""

from __future__ import annotations

import array
import atexit
import contextlib
import errno
import itertools
import marshal
import os
import socket
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .descriptor import Descriptor, copy_of, socket_pair
from .parcel import Arrival, Draft, Parcel

INLINE_BYTES_MAX = 32 << 10
_MESSAGE_BYTES_MAX = 2 * INLINE_BYTES_MAX
_DESCRIPTORS_MAX = 253  # the kernel's limit for one message
_CROWDED_PAUSE = 0.005
_CROWDED_TRIES = 2000

# A value that marshal can write, within the limits above.
Message = tuple[Any, Sequence[Descriptor]]
Service = Callable[[Any, Sequence[Descriptor]], Message]
NOTHING: Message = (None, ())


def enclose(parcel: Parcel) -> Message:
    return (parcel, ()) if isinstance(parcel, bytes) else (None, parcel)


def enclose_bytes(data: bytes | memoryview) -> Message:
    """They arrive as the `pickle` of what is taken out."""
    draft = Draft()
    draft.write(data)
    return enclose(draft.seal(INLINE_BYTES_MAX))


def take_out(value: Any, descriptors: Sequence[Descriptor]) -> Arrival:
    return Arrival(descriptors or value)


def send(end: socket.socket, value: Any, descriptors: Sequence[Any]) -> None:
    numbers = array.array("i", [each.fileno() for each in descriptors])
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, numbers)] if numbers else []
    for tries_left in reversed(range(_CROWDED_TRIES)):
        try:
            end.sendmsg([marshal.dumps(value)], rights, socket.MSG_NOSIGNAL)
            return
        except OSError as error:
            # A user may have only as many descriptors on their way as one process may have open.
            if error.errno != errno.ETOOMANYREFS or not tries_left:
                raise
        time.sleep(_CROWDED_PAUSE)


def receive(end: socket.socket) -> tuple[Any, list[Descriptor], bool]:
    """The value is None at the end. The flag is false if some descriptors found no room."""
    numbers = array.array("i")
    room = socket.CMSG_SPACE(_DESCRIPTORS_MAX * numbers.itemsize)
    data, rights, flags, _ = end.recvmsg(_MESSAGE_BYTES_MAX, room, socket.MSG_CMSG_CLOEXEC)
    for _, _, packed in rights:
        numbers.frombytes(packed)
    descriptors = [Descriptor(number) for number in numbers]
    return marshal.loads(data) if data else None, descriptors, not flags & socket.MSG_CTRUNC


class Shelved:
    """A parcel that any worker can fetch by its key, for as long as the owner keeps this."""

    def __init__(self, key: int, draft: Draft) -> None:
        self.key = key
        self.parcel = draft.seal(INLINE_BYTES_MAX)
        self.loans = draft.loans


class Depot:
    """The owner's end. Services run on the thread that calls `serve`, so none may block."""

    def __init__(self) -> None:
        self._end, self.workers_end = socket_pair(socket.SOCK_SEQPACKET)
        self._shelf: weakref.WeakValueDictionary[int, Shelved] = weakref.WeakValueDictionary()
        self._keys = itertools.count(1)
        self.services: dict[str, Service] = {"fetch": self._fetch}

    def shelve(self, draft: Draft) -> Shelved:
        shelved = Shelved(next(self._keys), draft)
        self._shelf[shelved.key] = shelved
        return shelved

    def _fetch(self, key: int, descriptors: Sequence[Descriptor]) -> Message:
        return enclose(self._shelf[key].parcel)

    def serve(self) -> None:
        """Until `stop`."""
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        question, descriptors, is_whole = receive(self._end)
        if question is None:
            return False
        if not descriptors:  # no room for even the reply's socket, and so its asker sees it close
            return True
        with socket.socket(fileno=descriptors.pop(0).detach()) as asker:
            try:
                if not is_whole:
                    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
                value, enclosed = self.services[question[0]](question[1], descriptors)
                send(asker, (True, value), enclosed)
            except Exception as error:
                with contextlib.suppress(OSError):  # it has died
                    send(asker, (False, f"{type(error).__name__}: {error}"), ())
        return True

    def stop(self) -> None:
        self._end.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        self._end.close()
        self.workers_end.close()
        self.services.clear()
        for shelved in list(self._shelf.values()):  # whoever still holds one, its memory goes now
            shelved.parcel, shelved.loans = b"", []


_owner: socket.socket


def attach() -> None:
    """In the template. Tasks then find nothing on standard input, as with the standard executor."""
    global _owner
    _owner = socket.socket(fileno=copy_of(0))
    atexit.register(_owner.close)
    nothing = Descriptor(os.open(os.devnull, os.O_RDONLY))
    os.dup2(nothing.number, 0)


def sentinel() -> int:
    """In a worker: a descriptor that becomes readable when the owner has gone."""
    return _owner.fileno()


def ask(service: str, value: object = None, descriptors: Sequence[Descriptor] = ()) -> Message:
    """In a worker. It waits for as long as the owner takes, and dies with the owner."""
    own, owners = socket_pair(socket.SOCK_SEQPACKET)
    with own:
        with owners:
            send(_owner, (service, value), [owners, *descriptors])
        reply, enclosed, is_whole = receive(own)
    if reply is None or not is_whole:
        whose = "the executor's process" if reply is None else "the worker"
        raise OSError(errno.EMFILE, f"{whose} has too many open files")
    if not reply[0]:
        raise OSError(f"the executor's process could not serve its worker: {reply[1]}")
    return reply[1], enclosed


def fetch(key: int) -> Arrival:
    return take_out(*ask("fetch", key))
