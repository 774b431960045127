"""A worker's lasting __main__: bind what shipments bring, but keep what is the worker's own."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple, Union

from . import depot
from . import namespace_skeletons as skeletons
from .namespace_fingerprint import fingerprint
from .namespace_imports import Home, Importer, Surroundings, is_standard
from .namespace_results import ResultPickler, note_origin
from .namespace_skeletons import ABSENT
from .namespace_standin import StandIn
from .namespace_standin import uses as stand_in_uses
from .parcel import PROTOCOL, Arrival, Draft
from .pickling import is_importable

Payload = Union[bytes, int, str]  # a pickle, its key in the depot, or why there is none
Census = tuple[int, frozenset[int]]  # of the keys below the first, the owner has kept only these
Place = tuple[int, str]  # a definition's key, and a name in it

_ADVICE = "Have the executor's initializer assign it, or define it in a module that is imported"
_RECEIVED_MAX = 1024
_UNSHARED = (str, bytes, tuple, frozenset)
_SMALL = (type(None), bool, int, float)


class Urgency:
    """What becomes of a binding whose value cannot cross."""

    REQUIRED = 0  # the task fails before it runs
    POSSIBLE = 1  # the task fails if it uses it, as one of a class's many methods may
    OPTIONAL = 2  # it is left unbound


class Entry(NamedTuple):
    """A binding."""

    place: Place
    generation: int = 0  # how often the owner has bound it to another object
    key: int = 0  # of its piece; 0 if it has been deleted
    can_change: bool = False  # in place
    home: Home | None = None
    urgency: int = Urgency.OPTIONAL
    label: str = ""


class Manifest(NamedTuple):
    surroundings: Surroundings | None
    payloads: dict[int, Payload]
    definitions: list[int]
    bindings: list[tuple[Any, ...]]  # entries, which pickle faster so
    stores: list[Place]  # that its code assigns
    submodules: list[str]
    sources: dict[str, Any]  # as linecache keeps them


class _Piece:
    def __init__(self, value: Any, memo: dict[int, Any]) -> None:
        self.value = value
        self.memo = memo
        self.is_opaque: Callable[[object], bool] | None = None  # if it can change in place
        self._fingerprint: object = None
        self._is_changed = False

    def watch(self, is_opaque: Callable[[object], bool]) -> None:
        self.is_opaque, self._fingerprint = is_opaque, fingerprint(self.value, is_opaque)

    def is_changed(self) -> bool:
        if self.is_opaque and not self._is_changed:
            self._is_changed = self._fingerprint != fingerprint(self.value, self.is_opaque)
        return self._is_changed


class _Bound(NamedTuple):
    generation: int
    key: int  # negative for a stand-in
    piece: _Piece


class _Unpicklable(pickle.PicklingError):
    """The owner could not pickle a piece."""


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, reference: Any) -> Any:
        """A place in another piece's memo; or else the object itself, which a call has found."""
        if type(reference) is tuple:
            return _namespace.load(reference[0]).memo[reference[1]]
        return reference


class Namespace:
    def __init__(self) -> None:
        global _namespace
        _namespace = self
        sys.modules["__main__"] = types.ModuleType("__main__")
        self.importer = Importer()
        self._pieces: dict[int, _Piece] = {}
        self._bound: dict[Place, _Bound] = {}
        self._stored: set[Place] = set()
        self._payloads: dict[int, Payload] = {}  # of the shipment that is being received
        self._received: set[int] = set()  # shipments that would change nothing
        self._census = 0

    def receive(self, key: int, is_initializers: bool = False) -> None:
        """Before a task is unpickled. 0 is no shipment."""
        if not key or key in self._received:
            return
        parts, census = depot.fetch(key).load()
        manifest = Manifest(*parts)
        self._payloads = manifest.payloads
        self._is_opaque = self.importer.is_shared if is_initializers else self._is_opaque_to_tasks
        try:
            self._unpack(manifest)
        finally:
            self._payloads = {}
            self._forget(*census)
        if len(self._received) >= _RECEIVED_MAX:
            self._received.clear()
        self._received.add(key)

    def _unpack(self, manifest: Manifest) -> None:
        if manifest.surroundings:
            self.importer.follow(manifest.surroundings)
        if manifest.sources:
            importlib.import_module("linecache").cache.update(manifest.sources)
        try:
            for key in manifest.definitions:
                self.definition(key)
        except _Unpicklable as error:
            raise pickle.PicklingError(f"the task uses what cannot be pickled ({error})") from None
        self._bind_all([Entry(*each) for each in manifest.bindings])
        self._stored.update(manifest.stores)
        for name in manifest.submodules:
            with contextlib.suppress(ImportError):  # the name may be some other attribute's
                importlib.import_module(name)

    def _bind_all(self, entries: list[Entry]) -> None:
        """Loading one value may run code that needs another, so each gets further chances."""
        failures = self._bind_each(entries)
        while failures and len(failures) < len(entries):
            entries = [entry for entry, _ in failures]
            failures = self._bind_each(entries)
        for entry, error in failures:
            if entry.urgency == Urgency.REQUIRED:
                raise _error_for(entry.label, error)
            if entry.urgency == Urgency.POSSIBLE:
                self._bind_stand_in(entry, error)
            else:
                self._bind(Entry(entry.place))  # an old value would be a wrong one

    def _bind_each(self, entries: list[Entry]) -> list[tuple[Entry, Exception]]:
        failures = []
        for entry in entries:
            try:
                self._bind(entry)
            except Exception as error:
                failures.append((entry, error))
        return failures

    def _bind(self, entry: Entry) -> None:
        bound = self._bound.get(entry.place)
        if entry.key == (bound.key if bound else 0) or self._is_own(entry, bound):
            return
        piece = self.load(entry.key) if entry.key else _Piece(ABSENT, {})
        if entry.can_change and not piece.is_opaque:
            self._settle(piece, entry.home)
        self._put(entry.place, _Bound(entry.generation, entry.key, piece))

    def _bind_stand_in(self, entry: Entry, error: Exception) -> None:
        bound = self._bound.get(entry.place)
        if not bound or bound.key != -entry.key:
            stand_in = StandIn(lambda: _error_for(entry.label, error))
            self._put(entry.place, _Bound(entry.generation, -entry.key, _Piece(stand_in, {})))

    def _put(self, place: Place, bound: _Bound) -> None:
        skeletons.put(self.definition(place[0]), place[1], bound.piece.value)
        if place in self._bound:
            self._received.clear()
        self._bound[place] = bound

    def _settle(self, piece: _Piece, home: Home | None) -> None:
        if home:
            copy, piece.value = piece.value, self.importer.adopt(home, piece.value)
            piece.memo.update({at: piece.value for at, each in piece.memo.items() if each is copy})
        piece.watch(self._is_opaque)

    def _is_opaque_to_tasks(self, value: object) -> bool:
        """Just to read a DataFrame may change it, which must not keep the owner's changes out."""
        kind: Any = type(value)
        return self.importer.is_shared(value) or _is_from_a_library(kind)

    def _is_own(self, entry: Entry, bound: _Bound | None) -> bool:
        """Whether the worker has assigned it, or has changed in place what the owner has too."""
        value = skeletons.get(self.definition(entry.place[0]), entry.place[1])
        if bound is None:
            return value is not ABSENT
        if value is not bound.piece.value or entry.place in self._stored and bound.key > 0:
            return True
        return bound.generation == entry.generation and bound.piece.is_changed()

    def definition(self, key: int) -> Any:
        if key not in self._pieces:
            note_origin(self.load(key).value, key)
        return self._pieces[key].value

    def load(self, key: int) -> _Piece:
        if key not in self._pieces:
            payload = self._payloads[key]
            if isinstance(payload, str):
                raise _Unpicklable(payload)
            arrival = Arrival(payload) if isinstance(payload, bytes) else depot.fetch(payload)
            unpickler = _Unpickler(io.BytesIO(arrival.pickle), buffers=arrival.buffers)
            value = unpickler.load()
            memo = unpickler.memo.copy().items()
            shared = {at: each for at, each in memo if type(each) not in _UNSHARED}
            self._pieces[key] = _Piece(value, shared)
        return self._pieces[key]

    def _forget(self, limit: int, live: frozenset[int]) -> None:
        if limit <= self._census:
            return
        self._census = limit
        dead = {key for key in self._pieces.keys() - live if key < limit}
        for key in dead:
            del self._pieces[key]
        if dead:
            self._bound = {at: each for at, each in self._bound.items() if at[0] not in dead}
            self._stored = {at for at in self._stored if at[0] not in dead}

    def draft(self, value: object) -> Draft:
        """A task's result, or its exception."""
        if stand_in_uses:
            error = stand_in_uses.pop()
            if not isinstance(value, BaseException):
                raise error
        if type(value) in _SMALL:
            draft = Draft()
            draft.write(pickle.dumps(value, PROTOCOL))
            return draft
        pickler = ResultPickler.create()
        pickler.dump(value)
        return pickler.draft  # type: ignore[no-any-return]


@functools.lru_cache(256)
def _is_from_a_library(kind: type) -> bool:
    """But for the standard one and numpy, whose objects change only when they are meant to."""
    name = str(kind.__module__)
    return name.partition(".")[0] != "numpy" and is_importable(kind) and not is_standard(name)


def _error_for(label: str, cause: Exception) -> Exception:
    error: Exception
    if isinstance(cause, _Unpicklable):
        error = pickle.PicklingError(
            f"the task needs {label}, which cannot be pickled ({cause}). {_ADVICE}"
        )
    else:
        error = pickle.UnpicklingError(
            f"the task needs {label}, which cannot be unpickled ({cause!r}). {_ADVICE}"
        )
        error.__cause__ = cause
    return error


_namespace: Namespace


def shipped(key: int) -> Any:
    """How the owner's pickles name a definition."""
    return _namespace.definition(key)


def shared(home: Home, kind: str) -> Any:
    """How they name an object that belongs to a module."""
    return _namespace.importer.share(home, kind)
