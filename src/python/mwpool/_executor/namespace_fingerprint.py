"""Tell whether a value has changed in place. Fingerprints compare only within one process."""

from __future__ import annotations

import copyreg
import operator
import pickle
import types
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any

from . import arrays, inheritance, sharing
from .parcel import PROTOCOL, Buffer, Draft
from .pickling import NAMED

_BY_IDENTITY = (*NAMED, types.ModuleType)

_unknown = count(1)  # fingerprints that match no other


class _Digest:
    value = 0

    def write(self, data: Any) -> None:
        if type(data) is not bytes:
            view = pickle.PickleBuffer(data).raw()
            pieces = view.obj.read() if isinstance(view.obj, Buffer) else [view]
            data = (len(view), *map(zlib.crc32, pieces))
        self.value = hash((self.value, data))


class _Pickler(pickle.Pickler):
    digest: _Digest
    is_opaque: Callable[[object], bool]

    def add(self, value: object) -> object:
        try:
            self.dump(value)
        except Exception:  # too deep, or another thread is changing it
            self.digest.value = next(_unknown)
        return self.digest.value

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is int:
            return NotImplemented
        if kind is types.MappingProxyType:
            return int, (dict(value),)
        is_shared = inheritance.is_shared(value) or sharing.is_mapped(value)
        if is_shared or issubclass(kind, _BY_IDENTITY) or self.is_opaque(value):
            return int, (id(value),)
        try:
            reduced = _reduce(value)
        except Exception:  # a lock or a connection, with nothing to see inside
            reduced = ""
        return (int, (id(value),)) if isinstance(reduced, str) else reduced


def _reduce(value: Any) -> Any:
    if reduce := copyreg.dispatch_table.get(type(value)):
        return reduce(value)
    reduced = arrays.reduce(value, Draft(), is_lasting=True)  # numpy's own way copies many
    return value.__reduce_ex__(PROTOCOL) if reduced is NotImplemented else reduced


def _begin(value: object, is_opaque: Callable[[object], bool]) -> _Pickler:
    digest = _Digest()
    pickler = _Pickler(digest, PROTOCOL, buffer_callback=digest.write)
    pickler.digest, pickler.is_opaque = digest, is_opaque
    pickler.add(value)
    return pickler


def fingerprint(value: object, is_opaque: Callable[[object], bool]) -> object:
    """Of an opaque part it takes only the identity."""
    return _begin(value, is_opaque).digest.value


class Watch:
    """On a value that the owner ships. Begin it before the value is pickled, so that a change that
    another thread makes meanwhile is seen the next time, and call `focus` after."""

    def __init__(self, value: object, is_opaque: Callable[[object], bool]) -> None:
        self._value = value
        self._is_opaque = is_opaque
        self._first = _begin(value, is_opaque)
        self._parts: list[object] = []
        self._contents: _Contents | None = None
        self._is_confirmed = False  # that the contents were taken of what was pickled

    def focus(self, parts: dict[int, Any]) -> dict[int, Any]:
        """On objects that the pickle holds, by id: to replace one by its equal is a change too.
        Gives those that are parts of the value, and were not just made in order to pickle it."""
        if parts:
            met = self._first.memo.copy()
            parts = {identity: part for identity, part in parts.items() if identity in met}
        self._parts = list(parts.values())
        self._fingerprint = self._first.add(self._parts)
        del self._first
        return parts

    def focus_plainly(self, containers: dict[int, Any]) -> dict[int, Any]:
        """Nothing in it can change but these lists, dicts and sets, which allows a quicker look."""
        self.focus({})
        self._contents = _Contents(list(containers.values()))
        return containers

    def has_changed(self) -> bool:
        if self._contents and not self._contents.are_the_same():
            return True
        if self._contents and self._is_confirmed:
            return False
        now = _begin(self._value, self._is_opaque).add(self._parts)
        self._is_confirmed = now == self._fingerprint
        return not self._is_confirmed


class _Contents:
    def __init__(self, containers: list[Any]) -> None:
        self._parts = containers + [each.values() for each in containers if type(each) is dict]
        self._sizes = list(map(len, self._parts))
        self._items = list(self._iterate())

    def _iterate(self) -> Iterator[object]:
        return chain.from_iterable(self._parts)

    def are_the_same(self) -> bool:
        if list(map(len, self._parts)) != self._sizes:
            return False
        return all(map(operator.is_, self._items, self._iterate()))
