"""Answer the workers that compare their modules with the owner's. See inheritance_restore.py."""

from __future__ import annotations

import io
import queue
import threading
import types
from collections.abc import Callable
from typing import Any

from . import namespace
from .depot import Depot, Shelved
from .inheritance_digest import digest
from .inheritance_snapshot import Place, Snapshot
from .namespace_anatomy import ATOMS
from .namespace_imports import Home
from .namespace_modules import Modules
from .namespace_picklers import Call, TaskPickler
from .namespace_plan import Shipment
from .namespace_shipper import Shipper
from .parcel import Draft
from .pickling import is_importable

Survey = dict[Place, tuple[int, tuple[Any, ...]]]  # each value's id, and its digest

# A copy would be cut off from the file or the threads that the worker's own has.
_LIVE = (io.TextIOWrapper, threading.Thread, queue.Queue)
_LIVE_MODULES = ("asyncio.", "concurrent.")


def _library_home(value: object, modules: Modules, snapshot: Snapshot) -> Home | None:
    """Of an object that the worker's library has too."""
    if id(value) not in modules.homes or not modules.is_shared(value) or snapshot.is_patch(value):
        return None
    home = modules.home_of(value)
    return None if home is None or home[0] in snapshot.own else home


class _Pickler(TaskPickler):
    snapshot: Snapshot
    known: frozenset[int]  # the ids of what the worker has the like of
    wanted: set[int]

    def persistent_id(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return None
        if id(value) in self.known:
            return id(value)
        if home := _library_home(value, self.catalog.modules, self.snapshot):
            return Call(namespace.shared, (home, type(value).__name__))
        kind = type(value)
        if issubclass(kind, _LIVE) or str(kind.__module__).startswith(_LIVE_MODULES):
            raise TypeError(f"cannot pickle a {kind.__name__}")
        return None

    def reducer_override(self, value: Any) -> Any:
        """A patch may bear the name of what it has replaced."""
        if type(value) is types.FunctionType and id(value) in self.wanted and is_importable(value):
            if value.__code__.co_name != value.__name__:
                return self.reduce_unimportable(value)
        return super().reducer_override(value)


class State:
    """For one thread at a time. Each answer is worked out once, for all workers."""

    def __init__(self, snapshot: Snapshot, depot: Depot, shipper: Shipper, shipping: Any) -> None:
        self._snapshot = snapshot
        self._depot = depot
        self._shipper = shipper
        self._shipping = shipping
        self._surveys: dict[str, Survey] = {}
        self._parcels: dict[object, tuple[Shelved, Shipment | None]] = {}

    def survey(self, module: str) -> Survey:
        if module not in self._surveys:
            self._surveys[module] = {
                place: (id(value), digest(value, self._snapshot.own))
                for place, value in self._snapshot.values_of(module)
                if not self._is_imported(place, value)
            }
        return self._surveys[module]

    def _is_imported(self, place: Place, value: object) -> bool:
        """From a library, as `environ` is from `os`."""
        home = _library_home(value, self._shipper.modules, self._snapshot)
        return home is not None and home[1] == place[2]

    def shelve(self, places: tuple[Place, ...], known: frozenset[int]) -> tuple[int, int]:
        """The keys of a parcel and of its shipment. It has the values that can cross, the parts
        that can of some others, and why those cannot."""
        if (places, known) not in self._parcels:
            values = {place: self._snapshot.at(place) for place in places}
            wanted = set(map(id, values.values()))

            def draft(value: object) -> tuple[Draft, Shipment | None]:
                pickler = _Pickler.create()
                pickler.known, pickler.wanted, pickler.snapshot = known, wanted, self._snapshot
                with self._shipping:
                    return self._shipper.draft(value, is_inherited=True, pickler=pickler)

            whole, shipment = _draft_values(values, draft)
            self._parcels[places, known] = self._depot.shelve(whole), shipment
        shelved, shipment = self._parcels[places, known]
        return shelved.key, shipment.key if shipment else 0


def _draft_values(values: dict[Place, Any], draft: Callable[[object], Any]) -> Any:
    try:
        return draft((values, {}, {}))
    except Exception:
        refusals = _refusals(values, draft)
    parts = {}
    for place in refusals:
        value = values.pop(place)
        names = value if type(value) is dict else getattr(value, "__dict__", None)
        if type(names) is dict and not callable(value):
            refused = _refusals(names := names.copy(), draft)
            kept = {name: each for name, each in names.items() if name not in refused}
            parts[place] = kept, [name for name in refused if type(name) is str]
    return draft((values, parts, refusals))


def _refusals(values: dict[Any, Any], draft: Callable[[object], Any]) -> dict[Any, str]:
    refusals = {}
    for name, value in values.copy().items():
        try:
            draft((name, value))
        except Exception as error:
            refusals[name] = f"{type(error).__name__}: {error}"
    return refusals
