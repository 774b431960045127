"""The bytes that a stream has received and that are not yet whole messages."""

from __future__ import annotations

import contextlib
import mmap
from typing import Union

Message = Union[bytes, memoryview]

_LARGE = 2 * 1024 * 1024


class Backlog:
    """A large message is gathered in huge pages, which fill several times as fast, and is handed
    over where it lies."""

    def __init__(self) -> None:
        self.size = 0
        self._small = bytearray()
        self._large: mmap.mmap | None = None

    def add(self, data: bytes) -> None:
        self.size += len(data)
        if self.size < _LARGE:
            self._small += data
            return
        if self._large is None:
            self._large = mmap.mmap(-1, 2 * _LARGE, mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):  # a kernel without them
                self._large.madvise(mmap.MADV_HUGEPAGE)
            self._large.write(self._small)
            self._small.clear()
        while self.size > len(self._large):
            self._large.resize(2 * len(self._large))  # this moves pages, and copies none
        self._large.write(data)

    def take(self, size: int) -> Message:
        self.size -= size
        if self._large is None:
            message = bytes(self._small[:size])
            del self._small[:size]
            return message
        whole, self._large = memoryview(self._large), None
        self._small += whole[size : size + self.size]
        return whole[:size]
