"""Pick out, among the values that are being pickled, those that multiprocessing would share.

Every pickler calls this, and so it imports nothing until it meets one.
"""

from __future__ import annotations

import _thread
import functools
import socket
import sys
import types
from typing import Any

# The bases of all that it shares, by name.
_BASES = frozenset(
    ("SemLock", "Condition", "Barrier", "Queue", "SimpleQueue", "Connection")
    + ("BufferWrapper", "SynchronizedBase", "BaseManager", "BaseProxy", "AuthenticationString")
)

# ForkingPickler has reducers for these too, which are worse than pickle's own.
_CALLABLES = (
    functools.partial,
    types.MethodType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)


def reduce(value: object, loans: list[object] | None, is_inherited: bool = False) -> Any:
    """For a reducer_override. `loans` gets what must live as long as the pickle, and is None in a
    worker's result. What `is_inherited`, a global or one of initargs, crosses as by a fork."""
    kind: Any = type(value)
    if _is_multiprocessings(kind) or kind is socket.socket or _is_registered(kind):
        from . import inheritance_reducers

        return inheritance_reducers.reduce(value, loans, is_inherited)
    if issubclass(kind, getattr(sys.modules.get("unittest.mock"), "NonCallableMock", ())):
        from . import inheritance_mocks

        return inheritance_mocks.reduce(value)
    if kind.__name__ == "_CallList" and kind.__module__ == "unittest.mock":  # it cannot be loaded
        return kind, ()
    if not is_inherited or loans is None:
        return NotImplemented
    if kind is _thread.LockType:
        return _thread.allocate_lock, ()
    if kind is _thread.RLock:
        return kind, ()
    if kind.__name__ == "ndarray" and kind.__module__ == "numpy":
        from .inheritance_views import reduce_view

        return reduce_view(value, loans)
    return NotImplemented


def is_shared(value: object) -> bool:
    """Whether owner and workers have one between them, so that no change to it needs sending."""
    kind: Any = type(value)
    return _is_multiprocessings(kind) or _is_registered(kind) and hasattr(value, "_wrapper")


def _is_multiprocessings(kind: type) -> bool:
    for base in kind.__mro__:
        if base.__name__ in _BASES and base.__module__.startswith("multiprocessing."):
            return True
    return False


def _is_registered(kind: type) -> bool:
    pickler = getattr(sys.modules.get("multiprocessing.reduction"), "ForkingPickler", None)
    return pickler is not None and kind in pickler._extra_reducers and kind not in _CALLABLES
