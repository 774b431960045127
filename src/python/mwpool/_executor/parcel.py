"""Carry a pickle and its out-of-band buffers to another process.

A small one travels as bytes. A large one is copied once, into memory files that the receiver maps.
The first file holds a table and the pickle, and goes once that is loaded. The buffers lie in the
rest, which last as long as the values that are made of them.
"""

from __future__ import annotations

import itertools
import marshal
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Union

from ._native import Mapping, count_mappings, make_pages_huge
from .descriptor import Descriptor, memory_file

PROTOCOL = 5
INLINE_BYTES_MAX = 256 << 10

# A value that is made of many buffers is large too, though none of them is.
_IN_BAND_BYTES_MAX = 4 << 20
_SMALL_BYTES = 16 << 10

# One buffer that is kept pins the rest of its file, but each file takes a descriptor on its way.
_FILE_BYTES_MIN = 2 << 20
_FILES_MAX = 8
_REUSED_FILES_MAX = 16
_ALIGNMENT = 64
_WRITE_BYTES = 64 << 20  # Ctrl-C is seen between writes
_HUGE_STEP_BYTES = 8 << 20  # this much is mapped meanwhile, and counts towards kill_memory
_MAPPINGS_MAX = 12288  # each may count twice towards the kernel's limit, 65530 by default
_TABLE_SIZE_BYTES = 8

Parcel = Union[bytes, Sequence[Descriptor]]


class Place:
    """Where a buffer has been written. A later parcel may name it, and so spare the copy."""

    file: Descriptor | None = None
    start = 0


class Buffer(bytearray):
    """Bytes that are read only when a draft is sealed, and that need not lie in one piece.

    It is a bytearray, and empty, so that a PickleBuffer can stand for it, and arrive writable.
    """

    def __init__(
        self, size: int, read: Callable[[], Iterable[memoryview]], place: Place | None = None
    ) -> None:
        self.size = size
        self.read = read
        self.place = place or Place()
        self.is_kept = place is not None  # for later parcels


class Draft:
    """What a pickler writes to. It refers to the value's own memory until it is sealed."""

    __slots__ = ("_buffers", "_in_band_bytes", "chunks", "loans", "write")

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.loans: list[object] = []  # to be kept for as long as the pickle may be loaded
        self.write = self.chunks.append
        self._buffers: list[Buffer] = []
        self._in_band_bytes = 0

    def takes_in_band(self, size: int) -> bool:
        """Whether a buffer of this size should be part of the pickle. If so, it is counted."""
        is_light = self._in_band_bytes < _IN_BAND_BYTES_MAX
        if size >= (INLINE_BYTES_MAX if is_light else _SMALL_BYTES):
            return False
        self._in_band_bytes += size
        return True

    def is_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        """The pickler's buffer_callback."""
        view = buffer.raw()
        if isinstance(view.obj, Buffer):
            self._buffers.append(view.obj)
        elif self.takes_in_band(len(view)):
            return True
        else:
            self._buffers.append(Buffer(len(view), lambda: [view]))
        return False

    def seal(self, inline_bytes_max: int = INLINE_BYTES_MAX, arrives_once: bool = False) -> Parcel:
        """If it arrives only once, its receiver may write to the files themselves."""
        if len(self.chunks) == 1 and not self._buffers and len(self.chunks[0]) <= inline_bytes_max:
            return bytes(self.chunks[0])
        chunks = [pickle.PickleBuffer(chunk).raw() for chunk in self.chunks]
        if not self._buffers and sum(map(len, chunks)) <= inline_bytes_max:
            return b"".join(chunks)
        return _share(chunks, self._buffers, arrives_once)

    def flatten(self) -> tuple[bytes, list[bytearray]]:
        """Copies of the pickle and its buffers."""
        return b"".join(self.chunks), [bytearray().join(each.read()) for each in self._buffers]


def draft_plainly(value: object) -> Draft:
    draft = Draft()
    pickle.Pickler(draft, PROTOCOL, buffer_callback=draft.is_in_band).dump(value)
    return draft


def _share(chunks: list[memoryview], buffers: list[Buffer], arrives_once: bool) -> list[Descriptor]:
    written = dict.fromkeys(each.place.file for each in buffers if each.place.file)
    is_sole: dict[Any, bool] = dict.fromkeys(itertools.islice(written, _REUSED_FILES_MAX), False)
    for group in _in_groups([each for each in buffers if each.place.file not in is_sole]):
        is_sole[_write_group(group)] = arrives_once and not any(each.is_kept for each in group)
    numbers = {file: number for number, file in enumerate(is_sole)}
    places = [(numbers[each.place.file], each.place.start, each.size) for each in buffers]
    table = marshal.dumps((list(is_sole.values()), places))
    head = len(table).to_bytes(_TABLE_SIZE_BYTES, "little") + table
    first = _new_file("mwpool-pickle", len(head) + sum(map(len, chunks)))
    _write(first, 0, [memoryview(head), *chunks])
    return [first, *is_sole]


def _in_groups(buffers: list[Buffer]) -> Iterator[list[Buffer]]:
    """Largest first, each group takes its share of what is left. So a large buffer lies alone."""
    rest = sorted(buffers, key=lambda buffer: buffer.size)
    rest_bytes = sum(buffer.size for buffer in rest)
    for files_left in range(_FILES_MAX, 0, -1):
        goal = rest_bytes - max(_FILE_BYTES_MIN, rest_bytes // files_left)
        group = []
        while rest and rest_bytes > goal:
            group.append(rest.pop())
            rest_bytes -= group[-1].size
        if group:
            yield group


def _write_group(buffers: list[Buffer]) -> Descriptor:
    file = _new_file("mwpool-buffers", sum(buffer.size for buffer in buffers))
    end = 0
    for buffer in buffers:
        start = end + -end % _ALIGNMENT
        end = _write(file, start, buffer.read())
        buffer.place.file, buffer.place.start = file, start
    return file


def _new_file(name: str, size: int) -> Descriptor:
    file = memory_file(name)
    for offset in range(0, size, _HUGE_STEP_BYTES):
        make_pages_huge(file.number, offset, min(_HUGE_STEP_BYTES, size - offset))
    return file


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
        first = _view_of(parcel[0], is_sole=False)
        table_end = _TABLE_SIZE_BYTES + int.from_bytes(first[:_TABLE_SIZE_BYTES], "little")
        are_sole, places = marshal.loads(first[_TABLE_SIZE_BYTES:table_end])
        views = list(map(_view_of, parcel[1:], are_sole))
        self.pickle = first[table_end:]
        self.buffers = [views[file][start : start + size] for file, start, size in places]

    def load(self) -> Any:
        return pickle.loads(self.pickle, buffers=self.buffers)


def _view_of(file: Descriptor, is_sole: bool) -> memoryview:
    """A write to it is seen by no retry, no other worker and no forked child."""
    if count_mappings() < _MAPPINGS_MAX:
        return memoryview(Mapping(file.number, False, is_sole))
    view = memoryview(bytearray(os.fstat(file.number).st_size))
    offset = 0
    while offset < len(view):
        offset += os.preadv(file.number, [view[offset:]], offset)
    return view
