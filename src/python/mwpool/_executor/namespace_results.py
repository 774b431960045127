"""Pickle a worker's results, so that the owner gets its own classes and functions back."""

from __future__ import annotations

import functools
import importlib
import pickle
import sys
import types
import weakref
from typing import Any

from .pickling import Pickler, look_up

# In the owner: the definitions that it has shipped, by key.
originals: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

# In the worker: the key of each definition, by its id, for as long as it lives.
_origins: dict[int, tuple[int, weakref.ref[Any]]] = {}


def note_origin(definition: Any, key: int) -> None:
    # The owner may have dropped a lambda or a closure long ago, so those go back as copies.
    is_passing = type(definition) is types.FunctionType and "<" in definition.__qualname__
    if type(definition).__weakrefoffset__ and not is_passing:
        forget = functools.partial(_origins.pop, id(definition))
        _origins[id(definition)] = key, weakref.ref(definition, forget)


def original(key: int, name: str) -> Any:
    """Of one that has been defined again and dropped, the successor, as pickle would have it."""
    found = originals.get(key)
    if found is None and (found := look_up(sys.modules.get("__main__"), name)) is None:
        raise pickle.UnpicklingError(f"{name} no longer exists in the executor's process")
    return found


class ResultPickler(Pickler):
    is_result = True

    def reduce_unimportable(self, value: Any) -> Any:
        if value is sys.modules.get("__main__"):
            return importlib.import_module, ("__main__",)
        if isinstance(value, types.ModuleType):
            return self.cloudpickler.dispatch_table[types.ModuleType](value)
        if id(value) in _origins:
            return original, (_origins[id(value)][0], getattr(value, "__qualname__", ""))
        # What the worker has made itself goes as a copy, with the globals that it uses.
        return self.cloudpickler.reducer_override(value)
