"""Make a worker's imports find what the owner's found."""

from __future__ import annotations

import importlib
import os
import sys
import types
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any, NamedTuple, Optional

from .namespace_fingerprint import fingerprint

Home = tuple[str, str]  # a module's name, and that of one of its globals
Location = tuple[Optional[str], Optional[list[str]]]  # a module's file, and a package's folders

_STANDARD_FOLDER = os.path.dirname(os.__file__)


class Surroundings(NamedTuple):
    path: list[str]
    locations: dict[str, Location]  # of the modules that are not on it
    homes: list[Home]  # of what __main__ has imported, and may have changed


class Importer:
    """A finder for sys.meta_path."""

    def __init__(self) -> None:
        self._path = set(sys.path)
        self._locations: dict[str, Location] = {}
        self._watched: dict[str, set[str]] = {}
        self._untouched: dict[Home, object] = {}  # fingerprints from before the worker had a say
        self._shared: dict[int, object] = {}

    def follow(self, surroundings: Surroundings) -> None:
        for index, entry in enumerate(surroundings.path):
            if entry not in self._path:
                self._path.add(entry)
                sys.path.insert(index, entry)
                importlib.invalidate_caches()
        self._locations.update(surroundings.locations)
        for module, name in surroundings.homes:
            self._watched.setdefault(module, set()).add(name)
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = None
        if name in self._locations:
            spec = _spec_at(name, *self._locations[name])
        elif name in self._watched:
            spec = PathFinder.find_spec(name, path)
        if spec and name in self._watched and type(spec.loader) is SourceFileLoader:
            spec.loader = _WatchingLoader(name, spec.loader.path, self)
        return spec

    def note_import(self, name: str, module: types.ModuleType) -> None:
        for each in self._watched.get(name, ()):
            self._untouched[name, each] = fingerprint(vars(module).get(each), self.is_shared)

    def share(self, home: Home, kind: str) -> object:
        """The worker's own object for one that belongs to a module."""
        value = getattr(importlib.import_module(home[0]), home[1])
        if type(value).__name__ != kind:
            raise TypeError(f"{'.'.join(home)} is a {kind} only in the executor's process")
        self._shared[id(value)] = value
        return value

    def is_shared(self, value: object) -> bool:
        return id(value) in self._shared

    def adopt(self, home: Home, copy: Any) -> object:
        """The module's own object, so that the module and __main__ go on sharing one. It gets the
        contents of the owner's, unless the worker has changed it."""
        own: Any = getattr(importlib.import_module(home[0]), home[1], None)
        if type(own) is not type(copy) or own is copy:
            return copy
        if home in self._untouched and self._untouched[home] != fingerprint(own, self.is_shared):
            return own
        if isinstance(own, list):
            own[:] = copy
        else:
            is_container = isinstance(own, (dict, set))
            target = own if is_container else vars(own)
            target.clear()
            target.update(copy if is_container else vars(copy))
        self._untouched[home] = fingerprint(own, self.is_shared)
        return own


class _WatchingLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, importer: Importer) -> None:
        super().__init__(name, path)
        self._importer = importer

    def exec_module(self, module: types.ModuleType) -> None:
        super().exec_module(module)
        self._importer.note_import(self.name, module)


def _spec_at(name: str, file: str | None, folders: list[str] | None) -> ModuleSpec | None:
    from importlib.util import spec_from_file_location

    if file is not None:
        return spec_from_file_location(name, file, submodule_search_locations=folders)
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = folders
    return spec


def names_of(module: object) -> dict[str, Any]:
    """Without waking a module that loads lazily."""
    if not issubclass(type(module), types.ModuleType):
        return {}
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


def _file_of(name: str) -> str:
    return str(names_of(sys.modules.get(name)).get("__file__") or _STANDARD_FOLDER)


def is_standard(name: str) -> bool:
    return _file_of(name).startswith(_STANDARD_FOLDER) and "-packages/" not in _file_of(name)


def is_installed(name: str) -> bool:
    return _file_of(name).startswith(_STANDARD_FOLDER) or "-packages/" in _file_of(name)
