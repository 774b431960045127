"""Pickle numpy's arrays so that a large one is copied once, and every one arrives writable.

numpy's own protocol 5 keeps an array read-only, and makes copies of most kinds. Apart from that,
what arrives is what the standard executor gives: the same class, in C's order or else Fortran's.
"""

from __future__ import annotations

import copyreg
import pickle
import sys
from collections.abc import Iterator
from typing import Any

from . import sharing
from .parcel import INLINE_BYTES_MAX, Buffer, Draft

_PIECE_BYTES = 256 << 10  # stays in the cache on its way from a strided array to a file
_PICKLED_BY_ITEM = 0x03  # a dtype's flags NPY_ITEM_REFCOUNT and NPY_LIST_PICKLE
_PICKLE_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")


def reduce(value: Any, draft: Draft, is_lasting: bool) -> Any:
    """NotImplemented for all else, and for a subclass that has its own way.

    A pickle that outlasts its task never takes an earlier task's copy, which may be out of date.
    """
    kind = type(value)
    plain = getattr(sys.modules.get("numpy"), "ndarray", None)
    if plain is None or not issubclass(kind, plain) or kind in copyreg.dispatch_table:
        return NotImplemented
    if kind is plain or _pickles_as(kind, plain):
        mapped = sharing.reduce_memmap(value, is_lasting)
        return mapped or _reduce_plain(value, plain, draft, is_lasting)
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if masked and _pickles_as(kind, masked) and value.nbytes >= INLINE_BYTES_MAX:
        mask = sys.modules["numpy.ma"].getmaskarray(value)
        return _rebuild_masked, (kind, value.data, mask, value._fill_value)
    return NotImplemented


def _pickles_as(kind: type, base: type) -> bool:
    return all(getattr(kind, name, None) is getattr(base, name, None) for name in _PICKLE_METHODS)


def _reduce_plain(value: Any, plain: Any, draft: Draft, is_lasting: bool) -> Any:
    array = plain.view(value, plain)
    is_in_band = draft.takes_in_band(array.nbytes)
    # numpy's older way is right for these. It would change the byte order of others.
    if array.dtype.flags & _PICKLED_BY_ITEM or is_in_band and array.dtype.isnative:
        return value.__reduce__()
    order = "F" if array.flags.fnc else "C"
    rows = array.T if order == "F" else array
    data: object
    if is_in_band:
        data = bytearray(rows.tobytes())
    else:
        place = None if is_lasting else sharing.place_of(value)
        data = pickle.PickleBuffer(Buffer(array.nbytes, lambda: _pieces(rows), place))
    return _rebuild, (type(value), array.shape, array.dtype, data, order)


def _pieces(array: Any) -> Iterator[memoryview]:
    """Its bytes in C's order."""
    if array.flags.c_contiguous:
        yield memoryview(array.reshape(-1).view("u1"))
    elif array.nbytes <= _PIECE_BYTES:
        yield from _pieces(array.copy())
    elif len(array) == 1:
        yield from _pieces(array[0])
    else:
        step = max(1, _PIECE_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), step):
            yield from _pieces(array[start : start + step])


def _rebuild(kind: type, shape: tuple[int, ...], dtype: Any, data: Any, order: str) -> Any:
    return sys.modules["numpy"].ndarray.__new__(kind, shape, dtype, data, order=order)


def _rebuild_masked(kind: Any, data: Any, mask: Any, fill_value: Any) -> Any:
    array = kind.__new__(kind, data, mask=mask, dtype=data.dtype)
    array.fill_value = fill_value
    return array
