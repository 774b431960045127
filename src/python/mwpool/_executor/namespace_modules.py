"""Survey the owner's imported modules: where they came from, and which objects are theirs."""

from __future__ import annotations

import collections
import os
import sys
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from .namespace_anatomy import ATOMS
from .namespace_imports import Home, Location, Surroundings, is_installed, is_standard, names_of
from .namespace_skeletons import native_base
from .pickling import NAMED, importable_module, is_importable

_CONTAINERS = (dict, list, set, collections.defaultdict, collections.OrderedDict)
_HOMELESS = ATOMS | {tuple, frozenset, types.ModuleType, *NAMED}
_METHODS = (types.MethodType, types.BuiltinMethodType)


class Modules:
    def __init__(self, main: dict[str, Any]) -> None:
        self.homes: dict[int, Home] = {}  # by id; a hint, since it keeps nothing alive
        self.surroundings: Surroundings | None = None  # unless a new worker has them anyway
        self._main = main
        self._first_path = self._path = list(sys.path)
        self._count = 0
        self._indexed = {"__main__", "__mp_main__", "builtins"}
        self._locations: dict[str, Location | None] = {}

    def have_changed(self) -> bool:
        return len(sys.modules) != self._count or sys.path != self._path

    def survey(self) -> None:
        modules, path = sys.modules.copy(), list(sys.path)
        if path != self._path:
            self._locations.clear()
        for name, module in modules.items():
            if name not in self._locations:
                self._locations[name] = _location_of(name, module, path)
            if name not in self._indexed:
                self._index(name, module)
        locations = _with_parents({name: at for name, at in self._locations.items() if at})
        imported = [self.home_of(value) for value in self._main.copy().values()]
        homes = [home for home in imported if home and _is_copied(home)]
        self.surroundings = None
        if locations or homes or path != self._first_path:
            entries = [entry for entry in path if isinstance(entry, str)]
            self.surroundings = Surroundings(entries, locations, homes)
        self._count, self._path = len(modules), path

    def _index(self, name: str, module: object) -> None:
        """A module enters sys.modules for good after those that it imports, so the first wins."""
        for attribute, value in names_of(module).copy().items():
            if type(value) not in _HOMELESS and id(value) not in self.homes:
                self.homes[id(value)] = (name, attribute)
        self._indexed.add(name)

    def home_of(self, value: object) -> Home | None:
        home = self.homes.get(id(value))
        if home is None or _at(home) is not value or issubclass(type(value), type):
            return None
        kind = type(value)
        if not importable_module(home[0]) or kind.__module__ == "__main__":
            return None
        # A private name is likely to hold what the program gave to the module.
        is_private = home[1].startswith("_") and kind is not object and not is_standard(home[0])
        return None if is_private or isinstance(value, types.ModuleType) else home

    def is_shared(self, value: object) -> bool:
        """Whether the worker is to use its own module's object, and no copy of the owner's."""
        home = self.home_of(value)
        if home is None:
            return False
        if type(value) is object or type(value) in _METHODS or is_standard(home[0]):
            return True
        return is_installed(home[0]) and type(value) not in _CONTAINERS

    def home_of_copy(self, value: object) -> Home | None:
        """Where the worker is to put its copy of the value."""
        home = self.home_of(value)
        return home if home and _is_copied(home) else None


def _at(home: Home) -> Any:
    return names_of(sys.modules.get(home[0])).get(home[1])


def _is_copied(home: Home) -> bool:
    """Scripts change such things after they import them: `from settings import LIMITS`."""
    kind = type(_at(home))
    if kind in _CONTAINERS:
        return not is_standard(home[0])
    is_plain = native_base(kind) is object and hasattr(_at(home), "__dict__")
    return is_plain and is_importable(kind) and not is_installed(home[0])


def _location_of(name: str, module: object, path: list[str]) -> Location | None:
    """Only of a module that a search of the path would miss."""
    spec = names_of(module).get("__spec__")
    if not isinstance(spec, ModuleSpec) or spec.name != name or name == "__main__":
        return None
    if not spec.has_location or not str(spec.origin).endswith((".py", ".so")):
        return None
    parent, _, last = name.rpartition(".")
    if _is_stand_in(parent):
        return None
    folder, file = os.path.split(str(spec.origin))
    if file.startswith("__init__."):
        folder, file = os.path.split(folder)
    folders = _folders_of(parent) if parent else path
    if file.partition(".")[0] == last and (folder in folders or folder in _absolute(folders)):
        return None
    return spec.origin, _folders_of(name) or None


def _is_stand_in(name: str) -> bool:
    """A package may put an object in its own place, which hides its path: torch.backends does."""
    return name in sys.modules and type(sys.modules[name]) is not types.ModuleType


def _absolute(folders: list[str]) -> Iterator[str]:
    return (os.path.abspath(folder) for folder in folders if isinstance(folder, str))


def _folders_of(package: str) -> list[str]:
    return list(names_of(sys.modules.get(package)).get("__path__") or ())


def _with_parents(locations: dict[str, Location]) -> dict[str, Location]:
    """A module that was loaded from a file may have a dotted name, and no package to go with it."""
    for name in list(locations):
        while name := name.rpartition(".")[0]:
            if "__file__" not in names_of(sys.modules.get(name)) and not _is_stand_in(name):
                locations.setdefault(name, (None, _folders_of(name)))
    return locations


def submodules(module: types.ModuleType, names: frozenset[str]) -> Iterator[str]:
    """Those that code with these names may reach from it, and that `import a.b` has loaded."""
    attributes = names_of(module)
    for name in attributes.keys() & names:
        full_name = f"{attributes.get('__name__')}.{name}"
        if attributes[name] is sys.modules.get(full_name, module):
            yield full_name
            if attributes[name] is not module:
                yield from submodules(attributes[name], names)
