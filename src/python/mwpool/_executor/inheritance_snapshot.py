"""Note, at an executor's first task, what the globals of the owner's modules are bound to.

A fork would have them so, but a worker's own import gives each its first value: `config.LIMIT = 5`
would be lost in silence. The copies are shallow, and nothing is pickled until a worker asks.
"""

from __future__ import annotations

import abc
import copyreg
import functools
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .namespace_anatomy import ATOMS
from .namespace_imports import is_installed, is_standard, names_of
from .namespace_skeletons import CELL_CONTENTS, FUNCTION_SLOTS, get
from .pickling import importable_module

Place = tuple[str, str, str]  # a module, one of its classes or functions or "", and an attribute
_HOLDERS = (type, abc.ABCMeta, types.FunctionType)
_PACKAGE = __name__.partition(".")[0]


class Snapshot:
    """`maker` is the module that made the executor."""

    def __init__(self, maker: str) -> None:
        self.modules: dict[str, dict[str, dict[str, Any]]] = {}  # as a Place goes
        main = names_of(sys.modules.get("__main__"))
        is_own = _own_test({maker, str(main.get("__package__"))})
        self.own = frozenset(filter(is_own, sys.modules.copy()))
        users = [main.copy()]
        for name in self.own:
            users.append(names := names_of(sys.modules.get(name)).copy())
            self.modules[name] = {"": names, **dict(_holders_of(name, names))}
        for name in {"builtins", *_libraries_of(users)} - self.own:
            if names := self._settings_of(name):
                self.modules[name] = {"": names}
        table = copyreg.dispatch_table.copy().items()
        if added := {kind: each for kind, each in table if _home_of(each) == "__main__"}:
            self.modules["copyreg"] = {"": {"dispatch_table": added}}

    def _settings_of(self, library: str) -> dict[str, Any]:
        """Its patches and its public constants. The rest are its own affair."""
        kinds = () if is_standard(library) else ATOMS
        return {
            name: value
            for name, value in names_of(sys.modules.get(library)).copy().items()
            if type(value) in kinds and name[:1] != "_" or name != "_" and self.is_patch(value)
        }

    def is_patch(self, value: Any) -> bool:
        home = _home_of(value)
        return type(home) is str and (home in self.own or home in ("__main__", "unittest.mock"))

    def values_of(self, module: str) -> Iterator[tuple[Place, Any]]:
        for holder, names in self.modules[module].items():
            for name, value in names.items():
                # pytest adds names with an @ to the modules that it rewrites.
                is_name = type(name) is str and not name.startswith("@") and not name.endswith("__")
                is_submodule = value is sys.modules.get(f"{module}.{name}", self)
                if name in FUNCTION_SLOTS or is_name and not is_submodule:
                    yield (module, holder, name), value

    def at(self, place: Place) -> Any:
        return self.modules[place[0]][place[1]][place[2]]


def _home_of(value: Any) -> object:
    """The name of the module whose code it runs."""
    if type(value) is types.FunctionType:
        return value.__globals__.get("__name__")
    return (value if issubclass(type(value), type) else type(value)).__module__


def _own_test(starters: set[str]) -> Callable[[str], bool]:
    """For the program's modules, as against its libraries'. It may be installed as they are."""
    packages = {name.partition(".")[0] for name in starters}
    holds_libraries = functools.lru_cache(None)(_holds_libraries)

    def is_own(name: str) -> bool:
        package = name.partition(".")[0]
        if package == _PACKAGE or is_installed(name) and package not in packages:
            return False
        file = str(names_of(importable_module(name)).get("__file__"))
        if not file.endswith(".py") or is_standard(name):
            return False
        root = file.rsplit(os.sep, name.count(".") + 1 + file.endswith("__init__.py"))[0]
        return package in packages or not holds_libraries(root)

    return is_own


def _holds_libraries(folder: str) -> bool:
    """As one does that `pip install --target` has filled."""
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def _holders_of(module: str, names: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Its functions and classes. Another metaclass keeps records of its own in them."""
    data = {id(each) for each in names.values() if not (callable(each) or type(each) in ATOMS)}
    for name, value in names.items():
        kind = type(value)
        if kind in _HOLDERS and (value.__module__, value.__name__) == (module, name):
            held = _held_by(value, data) if kind is types.FunctionType else {}
            if attributes := vars(value).copy() | held:
                yield name, attributes


def _held_by(function: types.FunctionType, data: set[int]) -> dict[str, Any]:
    """Its defaults; and by their numbers, the cells in which a decorator has kept a global."""
    held = {slot: each for slot in FUNCTION_SLOTS if (each := getattr(function, slot))}
    for number, cell in enumerate(function.__closure__ or ()):
        if id(contents := get(cell, CELL_CONTENTS)) in data:
            held[str(number)] = contents
    return held


def _libraries_of(users: list[dict[str, Any]]) -> Iterator[str]:
    """Those that the program has names for."""
    for names in users:
        for value in names.values():
            if type(value) is types.ModuleType and importable_module(value.__name__) is value:
                yield value.__name__
