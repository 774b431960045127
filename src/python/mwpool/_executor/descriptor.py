"""File descriptors that close with their last reference."""

from __future__ import annotations

import fcntl
import os
import socket
from collections.abc import Callable

from ._native import create_memory_file

_FIRST_FREE = 3


class Descriptor:
    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def fileno(self) -> int:
        return self.number

    def detach(self) -> int:
        number, self.number = self.number, -1
        return number

    def close(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone by then
        if self.number >= 0:
            close(self.detach())

    __del__ = close


def copy_of(number: int) -> int:
    """Never 0, 1 or 2, which a daemon may have closed, and stray prints still go to."""
    return fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)


def memory_file(name: str) -> Descriptor:
    first = Descriptor(create_memory_file(name))
    return first if first.number >= _FIRST_FREE else Descriptor(copy_of(first.number))


def socket_pair(kind: socket.SocketKind) -> tuple[socket.socket, socket.socket]:
    one, other = socket.socketpair(socket.AF_UNIX, kind)
    return _settle(one), _settle(other)


def _settle(end: socket.socket) -> socket.socket:
    if end.fileno() < _FIRST_FREE:
        with end:
            end = socket.socket(fileno=copy_of(end.fileno()))
    end.setblocking(True)  # whatever socket.setdefaulttimeout has said
    return end
