"""Keep shared an inherited numpy array that lies in a RawArray or a SharedMemory.

As a copy, it would lose in silence all that tasks write to it.
"""

from __future__ import annotations

import gc
import mmap
import sys
import weakref
from typing import Any

from ._native import Mapping
from .descriptor import Descriptor
from .inheritance_loans import Claim, lend

_numbers: weakref.WeakKeyDictionary[mmap.mmap, int | None] = weakref.WeakKeyDictionary()


def reduce_view(array: Any, loans: list[object]) -> Any:
    memory, number = _memory_under(array)
    if number is None:
        return NotImplemented
    loans.append(array)
    offset = array.ctypes.data - sys.modules["numpy"].frombuffer(memory, "B").ctypes.data
    layout = (array.shape, array.dtype, offset, array.strides, array.flags.writeable)
    return _rebuild_view, (type(array), lend(number, memory, loans), *layout)


def _memory_under(array: Any) -> tuple[Any, int | None]:
    """Its mapping, and the descriptor of that."""
    root = array
    while isinstance(root, (memoryview, type(array))):
        root = root.obj if isinstance(root, memoryview) else root.base
    if type(wrapper := getattr(root, "_wrapper", None)).__module__ == "multiprocessing.heap":
        (arena, _, _), _ = wrapper._state  # type: ignore[union-attr]
        return arena.buffer, arena.fd
    if not isinstance(root, mmap.mmap):
        return None, None
    if root not in _numbers:
        _numbers[root] = _shared_memory_of(root)
    return root, _numbers[root]


def _shared_memory_of(memory: mmap.mmap) -> int | None:
    """Nothing leads from a mapping to the object that made it."""
    kind = getattr(sys.modules.get("multiprocessing.shared_memory"), "SharedMemory", None)
    if kind is None:
        return None
    blocks = (each for each in gc.get_objects() if issubclass(type(each), kind))
    return next((block._fd for block in blocks if block._mmap is memory), None)


def _rebuild_view(
    kind: Any, claim: Claim, shape: Any, dtype: Any, offset: int, strides: Any, is_writable: bool
) -> Any:
    file = Descriptor(claim.detach())
    array = kind(shape, dtype, Mapping(file.number, True), offset, strides)
    array.flags.writeable = is_writable
    return array
