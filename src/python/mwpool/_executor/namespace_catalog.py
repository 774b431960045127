"""The owner's record of what it has pickled for its workers, and of whether that is still true.

A binding is one attribute of a definition, such as a global of __main__. Its value is pickled once,
as a piece. An object that two values share lies in the piece that met it first, and the other piece
refers to its place in that one's memo, so that they share it in the worker too.

Records last as long as a plan leads to them, and workers forget those that have gone.
"""

from __future__ import annotations

import functools
import itertools
import pickle
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, Optional, Union

from . import namespace
from . import namespace_anatomy as anatomy
from .depot import Depot, Shelved
from .namespace_code import Uses, study, uses_of_annotations
from .namespace_fingerprint import Watch
from .namespace_imports import names_of
from .namespace_journal import View
from .namespace_modules import Modules
from .namespace_picklers import Call, OwnerPickler, Skeleton, SkeletonPickler, ValuePickler
from .namespace_results import originals
from .namespace_skeletons import ABSENT, ANNOTATIONS, FUNCTION_SLOTS, is_native
from .parcel import Draft
from .pickling import NAMED, WRAPPERS, importable_module, is_importable

# What a pickle leads to: a definition, the globals that code uses, or a module's submodules.
Need = Union["Definition", tuple[Optional["Definition"], Uses], types.ModuleType]

_INLINE_BYTES_MAX = 2 << 10  # a larger piece is not repeated in each shipment
_FILES_WEIGHT = 2 << 20  # of a parcel that holds descriptors, so that few are on their way
_INERT = (*anatomy.ATOMS, tuple, frozenset, anatomy.Globals, Call, pickle.PickleBuffer)
_CODE = (*NAMED, *WRAPPERS, types.ModuleType, types.BuiltinFunctionType)

_keys = itertools.count(1)  # for the whole process, as `originals` is


class Definition:
    def __init__(self, catalog: Catalog, value: Any) -> None:
        self.key = next(_keys)
        self.value = value  # for a module, its dictionary
        self.is_module = isinstance(value, dict)
        self.view = View(value)  # of a module
        self.bindings: dict[str, Binding] = {}
        self.stored: set[str] = set()  # names that shipped code assigns
        self._catalog = catalog

    @functools.cached_property
    def skeleton(self) -> Piece:
        return Piece(self._catalog, self, self.key)

    @functools.cached_property
    def extras(self) -> dict[str, Any]:
        return anatomy.extras_of(self.value)

    @functools.cached_property
    def needs(self) -> list[Need]:
        value, catalog = self.value, self._catalog
        needs: list[Need] = []
        module = None
        if type(value) is types.FunctionType:
            module = catalog.module_of(value.__globals__)
            needs.append((module, study(value.__code__).uses))
        elif getattr(value, "__module__", None) == "__main__":
            module = catalog.main
        if module is None:
            return needs
        if ANNOTATIONS in self.extras:
            needs.append((module, uses_of_annotations(self.extras[ANNOTATIONS])))
        # Under its own name too, where a task's own use of pickle would look for it.
        name = str(getattr(value, "__qualname__", "")).partition(".")[0]
        if issubclass(type(module.value.get(name)), NAMED):
            needs.append((module, Uses(mentions=frozenset([name]))))
        return needs

    def describe(self, name: str) -> str:
        if self.is_module:
            return f"the global {name!r}"
        if type(self.value) is types.CellType:
            return "a closure's variable"
        return f"{getattr(self.value, '__qualname__', type(self.value).__qualname__)}.{name}"


class Binding:
    def __init__(self, name: str, read: anatomy.Reader) -> None:
        self.name = name
        self.read = read
        self.value = None if name in FUNCTION_SLOTS else ABSENT
        self.piece: Piece | None = None
        self.generation = 0  # how often the owner has bound it to another object

    def update(self, catalog: Catalog, is_watched: bool) -> None:
        """Unless it is watched, a change in place may go unseen."""
        value, piece = self.read(self.name, ABSENT), self.piece
        if value is self.value:
            if piece is None or (piece.is_current() if is_watched else not piece.is_retired):
                return
        if piece:
            piece.retire()
        is_absent = value is ABSENT or value is None and self.name in FUNCTION_SLOTS
        piece = None if is_absent else Piece(catalog, value, next(_keys))
        self.piece, self.value, self.generation = (
            piece,
            value,
            self.generation + (value is not self.value),
        )


class Piece:
    """One pickle: of a binding's value, or of a definition's skeleton."""

    def __init__(self, catalog: Catalog, value: Any, key: int) -> None:
        self.exports: dict[int, int] = {}  # places in the memo, by id; the watch keeps the objects
        self.key = key
        self.needs: list[Need] = []
        self.bases: dict[int, Piece] = {}  # those that it refers to
        self.rank = 0  # low ranks are loaded first
        self.is_retired = False
        self.can_change = False
        self._catalog = catalog
        self._checked = catalog.epoch
        self._dependants: weakref.WeakSet[Piece] = weakref.WeakSet()
        self._shelved: Shelved | None = None
        if type(value) is Definition:
            self.payload = self._pickle_skeleton(value)
        else:
            self._watch = Watch(value, catalog.modules.is_shared)
            self.payload = self._pickle_value(value)
            catalog.live[key] = self

    def _pickle_skeleton(self, definition: Definition) -> namespace.Payload:
        pickler = SkeletonPickler.create().serving(self._catalog)
        try:
            pickler.dump(Skeleton(definition, definition is self._catalog.main))
        except Exception as error:
            name = getattr(definition.value, "__qualname__", type(definition.value).__qualname__)
            return f"{name}: {_refusal(error)}"
        return self._keep(pickler)

    def _pickle_value(self, value: object) -> namespace.Payload:
        pickler = ValuePickler.create().serving(self._catalog)
        pickler.bases = self.bases
        try:
            pickler.dump(value)
        except Exception as error:
            self._watch.focus({})
            if home := self._catalog.modules.home_of(value):
                return pickle.dumps(Call(namespace.shared, (home, type(value).__name__)))
            self.can_change = True
            return _refusal(error)
        payload = self._keep(pickler)
        for base in self.bases.values():
            base._dependants.add(self)
        self._export(pickler.memo.copy(), value)
        return payload

    def _keep(self, pickler: OwnerPickler) -> namespace.Payload:
        self.needs = pickler.needs
        shelved = self._shelved = self._catalog.shelve(pickler.draft)
        is_small = isinstance(shelved.parcel, bytes) and len(shelved.parcel) <= _INLINE_BYTES_MAX
        return shelved.parcel if is_small else shelved.key  # type: ignore[return-value]

    def _export(self, memo: dict[int, tuple[int, object]], root: object) -> None:
        catalog = self._catalog
        definitions = {id(need.value) for need in self.needs if type(need) is Definition}
        ranks: Callable[[type], int] = functools.lru_cache(None)(_rank_of)
        kinds, parts = set(), {}
        for identity, place in memo.items():
            kind = type(place[1])
            if kind in anatomy.ATOMS or identity in definitions or not ranks(kind):
                continue
            kinds.add(kind)
            # Many unrelated values share a dtype or a time zone, and equal ones would do as well.
            if kind.__hash__ in (None, object.__hash__) or ranks(kind) > 1 or place[1] is root:
                parts[identity] = place[1]
        focus = self._watch.focus_plainly if kinds <= {list, dict, set} else self._watch.focus
        self.exports = {identity: memo[identity][0] for identity in focus(parts)}
        catalog.exporters.update(dict.fromkeys(self.exports, self.key))
        self.can_change = bool(kinds or self.bases)
        self.rank = max([0, *map(ranks, kinds), *(base.rank for base in self.bases.values())])

    def is_current(self) -> bool:
        if self.can_change and not self.is_retired and self._checked != self._catalog.epoch:
            if self._watch.has_changed() or not all(map(Piece.is_current, self.bases.values())):
                self.retire()
            self._checked = self._catalog.epoch
        return not self.is_retired

    def retire(self) -> None:
        """Tasks that are on their way may still load it, but nothing new refers to it."""
        retiring = [self]
        for piece in retiring:
            if not piece.is_retired:
                piece._catalog.retired.append(piece.key)
                piece.is_retired = True
                piece._withdraw()
                del piece._watch
                retiring += piece._dependants

    def _withdraw(self) -> None:
        exports, self.exports = self.exports, {}
        for identity in exports:
            self._catalog.exporters.pop(identity, None)

    __del__ = _withdraw


def _rank_of(kind: type) -> int:
    """Code is bound before data, and an instance is loaded when its class has all else."""
    if kind in _INERT or issubclass(kind, _CODE):
        return 0
    return 1 if is_importable(kind) or is_native(kind) else 2


def _refusal(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


class Catalog:
    def __init__(self, depot: Depot) -> None:
        self._depot = depot
        self.weight = 0  # of what it has shelved of late
        self.epoch = 1  # of refreshes
        self.live: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.exporters: dict[int, int] = {}  # the key of the piece that has an object, by its id
        self.retired: list[int] = []  # of late
        self.definitions: weakref.WeakValueDictionary[int, Definition]
        self.definitions = weakref.WeakValueDictionary()
        self.main = self.define(names_of(sys.modules.get("__main__")))
        self.modules = Modules(self.main.value)
        self.modules.survey()

    def define(self, value: Any) -> Definition:
        definition = self.definitions.get(id(value))
        if definition is None:
            definition = Definition(self, value)
            self.live[definition.key] = definition
            if type(value).__weakrefoffset__:
                originals[definition.key] = value
            self.definitions[id(value)] = definition
        return definition

    def module_of(self, names: dict[str, Any]) -> Definition | None:
        """None for the globals of a module that the worker can import."""
        if names is self.main.value:
            return self.main
        return (
            None
            if names_of(importable_module(names.get("__name__"))) is names
            else self.define(names)
        )

    def shelve(self, draft: Draft) -> Shelved:
        shelved = self._depot.shelve(draft)
        self.weight += len(shelved.parcel) if isinstance(shelved.parcel, bytes) else _FILES_WEIGHT
        return shelved

    def clear(self) -> None:
        """Records refer to each other, and large values should not wait for the collector."""
        for definition in list(self.definitions.values()):
            definition.bindings.clear()

    def census(self) -> namespace.Census:
        return next(_keys), frozenset(self.live)
