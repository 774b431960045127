"""Cut the bytes that a stream has received into whole messages."""

from __future__ import annotations

import contextlib
import mmap
from typing import Union

from .._codec import import_msgpack

Message = Union[bytes, memoryview]

NOT_RPC = "what it sent is not MessagePack-RPC"
ENVELOPE_ALLOWANCE = 64 * 1024
ADD_MAX = 256 * 1024
_LARGE = 2 * 1024 * 1024


class Backlog:
    """A large message is gathered in huge pages, which fill several times as fast, and is handed
    over where it lies."""

    def __init__(self, max_message: int) -> None:
        self.size = 0
        self._limit = max_message + ENVELOPE_ALLOWANCE
        # Only finds where messages end, so that one that cannot be decoded fails only its call.
        self._framer = import_msgpack().Unpacker(max_buffer_size=self._limit + ADD_MAX)
        self._framed = 0
        self._small = bytearray()
        self._large: mmap.mmap | None = None

    def add(self, data: bytes) -> None:
        self._framer.feed(data)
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

    def take(self) -> Message | None:
        """The first message, or None while it is incomplete."""
        try:
            self._framer.skip()
        except ValueError:
            raise ConnectionError(NOT_RPC) from None
        except import_msgpack().OutOfData:
            if self.size > self._limit:
                why = "it sent a message larger than this client's max_message"
                raise ConnectionError(why) from None
            return None
        size: int = self._framer.tell() - self._framed
        self._framed += size
        self.size -= size
        if self._large is None:
            message = bytes(self._small[:size])
            del self._small[:size]
            return message
        whole, self._large = memoryview(self._large), None
        self._small += whole[size : size + self.size]
        return whole[:size]
