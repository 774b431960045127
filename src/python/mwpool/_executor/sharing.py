"""Pass arrays as joblib's users expect: a np.memmap as its file, and a large one copied only once.

An executor alone does neither, since the standard one gives each task a copy of what is there now.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from typing import Any

from .parcel import Place

_FILES_MAX = 32  # each holds a descriptor
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Sharing:
    """For the tasks of one Parallel call. Arrays over `bytes_min` are taken not to change in it."""

    def __init__(self, bytes_min: int | None = None) -> None:
        self._bytes_min = bytes_min
        self._places: dict[int, tuple[weakref.ref[Any], Place]] = {}  # the latest used is last

    def place_of(self, array: Any) -> Place | None:
        if self._bytes_min is None or array.nbytes <= self._bytes_min:
            return None
        entry = self._places.pop(id(array), None)
        if entry is None or entry[0]() is not array:
            entry = weakref.ref(array), Place()
        self._places[id(array)] = entry
        return entry[1]

    def trim(self) -> None:
        """Forgets the arrays that have gone, and those that have not been used for longest."""
        places = self._places
        files = set()
        for key, (array, place) in reversed(list(places.items())):
            if array() is not None:
                files.add(place.file)
            if array() is None or len(files) > _FILES_MAX:
                del places[key]

    def close(self) -> None:
        self._bytes_min = None
        self._places = {}


class _Thread(threading.local):
    sharing: Sharing | None = None  # for whatever it pickles


this_thread = _Thread()


def place_of(array: Any) -> Place | None:
    return this_thread.sharing.place_of(array) if this_thread.sharing else None


def reduce_memmap(array: Any, is_inherited: bool) -> Any:
    """None unless another process can see the same bytes by opening a file. A global or one of
    initargs `is_inherited`, and a fork would have shared it too."""
    whole = _memmap_under(array) if is_inherited or this_thread.sharing else None
    if whole is None or whole.mode == "c" or not array.size:
        return None
    file = _file_of(whole)
    if file is None or not os.path.isfile(file):
        if is_inherited and array.flags.writeable:  # what a task wrote to a copy would be lost
            raise TypeError("cannot share a writable memmap whose file has no name")
        return None
    mode = "r+" if array.flags.writeable else "r"
    start = array.ctypes.data - whole.ctypes.data
    layout = (array.shape, array.dtype, start, array.strides)
    return _open_memmap, (type(array), (file, mode, whole.offset, whole.nbytes), layout)


def _file_of(whole: Any) -> Any:
    """By the kernel's word, since another file may have taken the name that it was opened by."""
    start = whole.ctypes.data - whole.offset % _PAGE_BYTES
    end = start + len(whole._mmap) + -len(whole._mmap) % _PAGE_BYTES
    try:
        return os.readlink(f"/proc/self/map_files/{start:x}-{end:x}")
    except OSError:  # it has merged the mapping with a neighbour
        return whole.filename


def is_mapped(value: Any) -> bool:
    """Whether it is an array whose bytes are a file's, so that no change to it needs sending."""
    if not issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ())):
        return False
    whole = _memmap_under(value)
    return whole is not None and whole.mode != "c"


def _memmap_under(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        if isinstance(array, sys.modules["numpy"].memmap) and base is array._mmap:
            return array
        array = base
    return None


def _open_memmap(kind: Any, extent: tuple[Any, ...], layout: tuple[Any, ...]) -> Any:
    numpy = sys.modules["numpy"]
    whole = numpy.memmap(extent[0], "u1", *extent[1:])
    shape, dtype, start, strides = layout
    array = numpy.ndarray.__new__(kind, shape, dtype, whole, start, strides)
    if isinstance(array, numpy.memmap):
        array.__array_finalize__(whole)  # which gives it the file's name, and `flush`
    return array
