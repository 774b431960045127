"""Work out all that a task needs of the owner, and keep a shipment of it up to date."""

from __future__ import annotations

import linecache
import re
import types
from collections import deque
from collections.abc import Sized
from typing import Any

from . import namespace_anatomy as anatomy
from .depot import Shelved
from .namespace import Entry, Manifest, Urgency
from .namespace_catalog import Binding, Catalog, Definition, Need, Piece
from .namespace_code import Uses
from .namespace_modules import submodules
from .namespace_skeletons import ABSENT, FUNCTION_SLOTS
from .parcel import draft_plainly

_WALKS_MAX = 3

_Attribute = tuple[Definition, str, anatomy.Reader, bool]  # the last says whether it is watched

# IPython keeps every input and output under these.
_HISTORY = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[dio]h|In|Out|exit|quit|get_ipython|open|__\w+__")


class Shipment:
    """It keeps alive all that a worker may fetch for it, and all that a result may refer to."""

    def __init__(self, shelved: Shelved, records: object) -> None:
        self.key = shelved.key
        self._kept = (shelved, records)


class Plan:
    """For all the tasks whose pickles have these needs."""

    def __init__(self, catalog: Catalog, needs: tuple[Need, ...]) -> None:
        self.shipment: Shipment | None = None
        self.checked = 0  # when, as the shipper counts
        self._catalog = catalog
        self._needs = needs
        self._walk: _Walk | None = None
        self._manifest: Manifest | None = None
        self._is_doubted = False

    def update(self) -> None:
        if self._is_doubted or self._walk is None or not self._walk.holds():
            self._renew()

    def doubt(self) -> None:
        self._is_doubted, self.checked = True, 0

    def let_go_of(self, retired: list[int]) -> None:
        """So that no plan keeps an old version of a large value."""
        if self._walk and not self._walk.pieces.keys().isdisjoint(retired):
            self.checked = 0
            self._walk = self._manifest = self.shipment = None

    def _renew(self) -> None:
        catalog = self._catalog
        # A new value retires the pieces that refer to the old one, and some may have been passed.
        for _ in range(_WALKS_MAX):
            walk = _Walk(catalog, self._needs)
            if not any(piece.is_retired for piece in walk.watched + walk.unwatched):
                break
        manifest = walk.manifest()
        if manifest != self._manifest:
            shipment = None
            if any(manifest):
                shelved = catalog.shelve(draft_plainly((tuple(manifest), catalog.census())))
                shipment = Shipment(shelved, walk)
            self.shipment, self._manifest = shipment, manifest
        walk.settle()
        self._walk, self._is_doubted = walk, False


class _Walk:
    """Follows needs to their end, the most urgent first."""

    def __init__(self, catalog: Catalog, needs: tuple[Need, ...]) -> None:
        self.pieces: dict[int, Piece] = {}
        self.watched: list[Piece] = []
        self.unwatched: list[Piece] = []
        self._catalog = catalog
        self._definitions: dict[Definition, int] = {}  # each with its urgency
        self._bindings: dict[Binding, tuple[Definition, int]] = {}
        self._watched_bindings: set[Binding] = set()
        self._uses: set[tuple[Definition | None, Uses]] = set()
        self._modules: dict[int, types.ModuleType] = {}
        self._stores: dict[tuple[Definition, str], None] = {}
        self._sizes: list[tuple[Sized, int]] = []
        self._readings: list[tuple[anatomy.Reader, str, object]] = []
        self._lists_subclasses = False
        self._urgency = Urgency.REQUIRED
        self._needs = deque(needs)
        self._possible: deque[_Attribute] = deque()
        self._optional: deque[_Attribute] = deque()
        self._follow()
        self._urgency = Urgency.POSSIBLE
        self._bind_all(self._possible)
        while self._lists_subclasses and self._add_subclasses():
            self._follow()
            self._bind_all(self._possible)
        self._urgency, self._possible = Urgency.OPTIONAL, self._optional
        self._bind_all(self._optional)

    def _bind_all(self, attributes: deque[_Attribute]) -> None:
        while attributes:
            self._bind(*attributes.popleft())
            self._follow()

    def _follow(self) -> None:
        while self._needs:
            need = self._needs.popleft()
            if isinstance(need, Definition):
                self._add_definition(need)
            elif isinstance(need, tuple):
                self._add_uses(*need)
            else:
                self._modules[id(need)] = need

    def _add_definition(self, definition: Definition) -> None:
        if definition in self._definitions:
            return
        self._definitions[definition] = self._urgency
        self._add_piece(definition.skeleton)
        if definition.is_module:
            return
        self._needs += definition.needs
        self._optional += ((definition, n, definition.extras.get, False) for n in definition.extras)
        dictionary = anatomy.dictionary_of(definition.value)
        self._sizes.append((dictionary, len(dictionary)))
        gone = {
            n: each.read for n, each in definition.bindings.items() if n not in definition.extras
        }
        is_class = isinstance(definition.value, type)
        for name, read in {**gone, **anatomy.readers_of(definition.value)}.items():
            if is_class:
                # Such as __dataclass_fields__, which are large and which nobody changes.
                is_machinery = name.startswith("_") and name.endswith("_")
                self._possible.append((definition, name, read, not is_machinery))
            else:
                self._bind(definition, name, read, True)

    def _add_subclasses(self) -> bool:
        for definition in self._definitions:
            if isinstance(definition.value, type):
                found = map(self._catalog.define, type.__subclasses__(definition.value))
                self._needs += [each for each in found if each not in self._definitions]
        return bool(self._needs)

    def _add_uses(self, module: Definition | None, uses: Uses) -> None:
        if (module, uses) in self._uses:
            return
        self._uses.add((module, uses))
        if module is None:
            return
        self._add_definition(module)
        self._lists_subclasses |= "__subclasses__" in uses.names
        names, read = module.view, module.view.get
        if self._urgency != Urgency.OPTIONAL:
            self._stores.update(dict.fromkeys((module, name) for name in sorted(uses.stores)))
        for name in sorted(uses.loads - {"__builtins__", "__spec__", "__loader__"}):
            self._bind(module, name, read, True)
        self._optional += ((module, name, read, True) for name in sorted(uses.mentions))
        if uses.is_open:
            self._sizes.append((names, len(names)))
            others = (name for name in [*names, *module.bindings] if isinstance(name, str))
            self._optional += (
                (module, n, read, False) for n in others if not _HISTORY.fullmatch(n)
            )

    def _bind(self, holder: Definition, name: str, read: anatomy.Reader, is_watched: bool) -> None:
        binding = holder.bindings.get(name) or Binding(name, read)
        if binding in (self._watched_bindings if is_watched else self._bindings):
            return
        is_first_value = name in holder.stored and binding.piece is not None
        if not is_first_value:
            binding.update(self._catalog, is_watched)
        if binding.generation:
            holder.bindings[name] = binding
        self._bindings.setdefault(binding, (holder, self._urgency))
        if is_watched:
            self._watched_bindings.add(binding)
        if binding.piece:
            self._add_piece(binding.piece)
            if not is_first_value:
                (self.watched if is_watched else self.unwatched).append(binding.piece)
        if not is_first_value:
            self._readings.append((read, name, binding.value))

    def _add_piece(self, piece: Piece) -> None:
        pieces = [piece]
        for piece in pieces:
            if piece.key not in self.pieces:
                self.pieces[piece.key] = piece
                self._needs += piece.needs
                pieces += piece.bases.values()

    def manifest(self) -> Manifest:
        names = frozenset().union(*(uses.names for _, uses in self._uses))
        files = {uses.file for _, uses in self._uses}
        ranked = sorted(self._bindings, key=lambda each: each.piece.rank if each.piece else 0)
        return Manifest(
            self._catalog.modules.surroundings,
            {key: piece.payload for key, piece in self.pieces.items()},
            [each.key for each in self._needed_definitions()],
            [tuple(self._entry(binding)) for binding in ranked if binding.generation],
            [(module.key, name) for module, name in self._stores],
            sorted(name for each in self._modules.values() for name in submodules(each, names)),
            {file: entry for file in files if (entry := _source_of(file))},
        )

    def _needed_definitions(self) -> list[Definition]:
        """Those that no binding may lead to. The worker makes the rest as it meets them."""
        least = Urgency.POSSIBLE if self._lists_subclasses else Urgency.REQUIRED
        return [each for each, urgency in self._definitions.items() if urgency <= least]

    def _entry(self, binding: Binding) -> Entry:
        holder, urgency = self._bindings[binding]
        name, piece = binding.name, binding.piece
        if piece is None:
            return Entry((holder.key, name), binding.generation)
        if name in holder.stored or (holder, name) in self._stores:
            urgency = max(urgency, Urgency.POSSIBLE)
        elif name in FUNCTION_SLOTS and urgency == Urgency.POSSIBLE:  # no stand-in fits there
            urgency = Urgency.REQUIRED
        home = self._catalog.modules.home_of_copy(binding.value)
        about = (piece.key, piece.can_change, home, urgency, holder.describe(name))
        return Entry((holder.key, name), binding.generation, *about)

    def settle(self) -> None:
        """Once its shipment is made."""
        for module, name in self._stores:
            module.stored.add(name)
        # Another plan may ship a name that the owner deletes again before this one looks.
        self._sizes += ((each.bindings, len(each.bindings)) for each in self._definitions)
        self.watched = [piece for piece in self.watched if piece.can_change]

    def holds(self) -> bool:
        for read, name, value in self._readings:
            if read(name, ABSENT) is not value:
                return False
        for dictionary, size in self._sizes:
            if len(dictionary) != size:
                return False
        for piece in self.watched:
            if not piece.is_current():
                return False
        return not self._lists_subclasses


def _source_of(file: str) -> Any:
    """The lines of a notebook's cell, which are in no file."""
    entry: Any = linecache.cache.get(file, ())
    return entry if len(entry) == 4 and entry[1] is None else None
