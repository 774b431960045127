"""Tell whether a value has changed in place. Fingerprints compare only within one process."""

from __future__ import annotations

import copyreg
import pickle
import types
import zlib
from collections.abc import Callable
from typing import Any

from . import inheritance
from .parcel import PROTOCOL
from .pickling import NAMED

_BY_IDENTITY = (*NAMED, types.ModuleType)


class _Digest:
    value = 0

    def write(self, data: Any) -> None:
        if type(data) is not bytes:
            view = pickle.PickleBuffer(data).raw()
            data = (len(view), zlib.crc32(view))
        self.value = hash((self.value, data))


class _Pickler(pickle.Pickler):
    is_opaque: Callable[[object], bool]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is int:
            return NotImplemented
        if kind is types.MappingProxyType:
            return int, (dict(value),)
        if issubclass(kind, _BY_IDENTITY) or self.is_opaque(value) or inheritance.is_shared(value):
            return int, (id(value),)
        try:
            reduce = copyreg.dispatch_table.get(kind)
            reduced = reduce(value) if reduce else value.__reduce_ex__(PROTOCOL)
        except Exception:  # a lock or a connection, with nothing to see inside
            reduced = ""
        return (int, (id(value),)) if isinstance(reduced, str) else reduced


def fingerprint(value: object, is_opaque: Callable[[object], bool]) -> object:
    """Of an opaque part it takes only the identity."""
    digest = _Digest()
    pickler = _Pickler(digest, PROTOCOL, buffer_callback=digest.write)
    pickler.is_opaque = is_opaque
    try:
        pickler.dump(value)
    except Exception:  # too deep, or another thread is changing it
        return object()
    return digest.value
