"""Carry a pickle and its out-of-band buffers to another process.

A small one travels as bytes. A large one is copied once, into memory files that the receiver maps.
The first file holds a table and the pickle, and goes once that is loaded. The buffers lie in the
rest, which last as long as the values that are made of them.
"""

from __future__ import annotations

import marshal
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Union

from ._native import Mapping, count_mappings
from .descriptor import Descriptor, memory_file

PROTOCOL = 5
INLINE_BYTES_MAX = 256 << 10

# One buffer that is kept pins the rest of its file, but each file takes a descriptor on its way.
_FILE_BYTES = 32 << 20
_FILES_MAX = 16
_ALIGNMENT = 64
_WRITE_BYTES = 64 << 20  # Ctrl-C is seen between writes
_MAPPINGS_MAX = 16384  # a quarter of what the kernel allows a process by default
_TABLE_SIZE_BYTES = 8

Parcel = Union[bytes, Sequence[Descriptor]]


class Draft:
    """What a pickler writes to. It refers to the value's own memory until it is sealed."""

    __slots__ = ("buffers", "chunks", "loans", "write")

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.buffers: list[memoryview] = []
        self.loans: list[object] = []  # to be kept for as long as the pickle may be loaded
        self.write = self.chunks.append

    def is_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        """The pickler's buffer_callback."""
        view = buffer.raw()
        if view.nbytes < INLINE_BYTES_MAX:
            return True
        self.buffers.append(view)
        return False

    def seal(self, inline_bytes_max: int = INLINE_BYTES_MAX) -> Parcel:
        if len(self.chunks) == 1 and not self.buffers and len(self.chunks[0]) <= inline_bytes_max:
            return bytes(self.chunks[0])
        chunks = [pickle.PickleBuffer(chunk).raw() for chunk in self.chunks]
        if not self.buffers and sum(map(len, chunks)) <= inline_bytes_max:
            return b"".join(chunks)
        return _share(chunks, self.buffers)


def draft_plainly(value: object) -> Draft:
    draft = Draft()
    pickle.Pickler(draft, PROTOCOL, buffer_callback=draft.is_in_band).dump(value)
    return draft


def _share(chunks: list[memoryview], buffers: list[memoryview]) -> list[Descriptor]:
    files = [memory_file("mwpool-pickle")]
    places = []
    for group in _in_groups(buffers):
        files.append(memory_file("mwpool-buffers"))
        end = 0
        for buffer in group:
            start = end + -end % _ALIGNMENT
            end = _write(files[-1], start, [buffer])
            places.append((len(files) - 1, start, end))
    table = marshal.dumps(places)
    head = len(table).to_bytes(_TABLE_SIZE_BYTES, "little") + table
    _write(files[0], 0, [memoryview(head), *chunks])
    return files


def _in_groups(buffers: list[memoryview]) -> Iterator[list[memoryview]]:
    """Any two that follow each other are over the limit together, which bounds their number."""
    limit = max(_FILE_BYTES, 2 * sum(map(len, buffers)) // _FILES_MAX)
    group: list[memoryview] = []
    size = 0
    for buffer in buffers:
        if group and size + len(buffer) > limit:
            yield group
            group, size = [], 0
        group.append(buffer)
        size += len(buffer)
    if group:
        yield group


def _write(file: Descriptor, offset: int, views: Iterable[memoryview]) -> int:
    for view in views:
        while view:
            written = os.pwrite(file.number, view[:_WRITE_BYTES], offset)
            view = view[written:]
            offset += written
    return offset


class Arrival:
    """A parcel that has been received, and no longer needs its descriptors."""

    __slots__ = ("buffers", "pickle")

    def __init__(self, parcel: Parcel) -> None:
        self.pickle: bytes | memoryview
        self.buffers: list[memoryview] = []
        if isinstance(parcel, bytes):
            self.pickle = parcel
            return
        views = [_view_of(file) for file in parcel]
        table_end = _TABLE_SIZE_BYTES + int.from_bytes(views[0][:_TABLE_SIZE_BYTES], "little")
        places = marshal.loads(views[0][_TABLE_SIZE_BYTES:table_end])
        self.pickle = views[0][table_end:]
        self.buffers = [views[file][start:end] for file, start, end in places]

    def load(self) -> Any:
        return pickle.loads(self.pickle, buffers=self.buffers)


def _view_of(file: Descriptor) -> memoryview:
    """Private, so that a write is seen by no retry, no other worker and no forked child."""
    if count_mappings() < _MAPPINGS_MAX:
        return memoryview(Mapping(file.number, False))
    view = memoryview(bytearray(os.fstat(file.number).st_size))
    offset = 0
    while offset < len(view):
        offset += os.preadv(file.number, [view[offset:]], offset)
    return view
