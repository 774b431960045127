"""Tell whether a module's global is the same in two processes that each have imported it."""

from __future__ import annotations

import copyreg
import enum
import marshal
import os
import pickle
import types
import zlib
from itertools import chain, repeat
from typing import Any

from . import inheritance, sharing
from .namespace_anatomy import ATOMS
from .namespace_imports import names_of
from .parcel import PROTOCOL
from .pickling import NAMED

_SMALL = (type(None), bool, int, float, str)
_SMALL_BYTES = 1024
_UNSHARING = 2  # the last version of marshal that does not care which parts are one object

# The objects of any other library count by their class alone. They are applications, threads and
# clients, of which a copy is no use, and some act when they are pickled, as Django's queries do.
_DATA_LIBRARIES = frozenset(
    ("numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn", "torch", "xarray")
    + ("argparse", "array", "builtins", "collections", "configparser", "datetime", "decimal")
    + ("fractions", "functools", "ipaddress", "itertools", "operator", "pathlib", "random", "re")
    + ("string", "time", "types", "urllib", "uuid", "zoneinfo")
)


class _Sum:
    size = checksum = 0

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.size, self.checksum = self.size + len(view), zlib.crc32(view, self.checksum)


class _Pickler(pickle.Pickler):
    own: frozenset[str]

    def reducer_override(self, value: Any) -> Any:
        if value is int:
            return NotImplemented
        outline = self._outline(value)
        if outline is not None:
            return int, outline
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(PROTOCOL)
        except Exception:  # a lock or a connection, with nothing to see inside
            return int, (type(value),)
        return (int, (reduced,)) if isinstance(reduced, str) else reduced

    def _outline(self, value: Any) -> tuple[object, ...] | None:
        """For what is not to be looked into."""
        kind = type(value)
        if kind is types.FunctionType:
            cells = value.__closure__ if "<" in value.__qualname__ else None
            return value.__code__.co_filename, value.__code__.co_firstlineno, cells
        if kind is types.CellType:
            return (value.cell_contents,)
        if kind in (staticmethod, classmethod):
            return (value.__func__,)
        if issubclass(kind, types.ModuleType):
            return (names_of(value).get("__name__"),)
        if issubclass(kind, NAMED):
            return (f"{getattr(value, '__module__', '')}.{value.__name__}",)
        if inheritance.is_shared(value) or sharing.is_mapped(value):
            return (os.getpid(),)  # never the same, since there is to be only one
        home = str(kind.__module__)
        if home in self.own or home == "__main__" or home.partition(".")[0] in _DATA_LIBRARIES:
            return None
        return (value._name_, kind) if issubclass(kind, enum.Enum) else (kind,)


def _quick_digest(value: Any) -> tuple[Any, ...] | None:
    """For the commonest and the largest. A set's order differs from process to process."""
    kind = type(value)
    if kind is types.FunctionType and "<" not in value.__qualname__:
        return value.__code__.co_filename, value.__code__.co_firstlineno
    if kind is type:
        return str(value.__module__), value.__qualname__
    if kind not in (dict, list, tuple, set, frozenset):
        return None
    if not ATOMS.issuperset(map(type, chain(value, value.values() if kind is dict else ()))):
        return None
    if kind in (set, frozenset):
        parts = map(marshal.dumps, value, repeat(_UNSHARING))
        return kind.__name__, len(value), sum(map(zlib.crc32, parts))
    return len(value), zlib.crc32(marshal.dumps(value, _UNSHARING))


def digest(value: object, own: frozenset[str]) -> tuple[Any, ...]:
    """Of a small value it is that value, alone. `own` names the program's modules."""
    if type(value) in _SMALL and value.__sizeof__() <= _SMALL_BYTES:
        return (value,)
    if quick := _quick_digest(value):
        return quick
    total = _Sum()
    pickler = _Pickler(total, PROTOCOL, buffer_callback=total.write)
    pickler.own = own
    try:
        pickler.dump(value)
    except Exception:  # too deep, or another thread is changing it
        return 0, 0
    return total.size, total.checksum
