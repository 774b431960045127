"""The owner's picklers, which write definitions as references to what is shipped."""

from __future__ import annotations

import _thread
import contextvars
import io
import itertools
import sys
import types
from typing import TYPE_CHECKING, Any

from . import namespace
from . import namespace_anatomy as anatomy
from . import namespace_skeletons as skeletons
from .namespace_code import ANY, study
from .parcel import PROTOCOL
from .pickling import Pickler, look_up

if TYPE_CHECKING:
    from .namespace_catalog import Catalog, Definition, Need, Piece


class Call:
    """Pickles as what the call gives in the worker."""

    def __init__(self, *reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Skeleton:
    def __init__(self, definition: Definition, is_main: bool) -> None:
        self._definition = definition
        self._is_main = is_main

    def __reduce__(self) -> tuple[Any, ...]:
        if self._definition.is_module:
            return anatomy.skeleton_of_module(self._definition.value, self._is_main)
        return anatomy.skeleton_of(self._definition.value)


class OwnerPickler(Pickler):
    """It lists what the worker needs in order to load its pickle."""

    catalog: Catalog
    needs: list[Need]
    common_function = staticmethod(namespace.shipped)

    def serving(self, catalog: Catalog) -> Any:
        self.catalog, self.needs = catalog, []
        return self

    def refer(self, definition: Definition) -> Any:
        self.needs.append(definition)
        return namespace.shipped, (definition.key,)

    def reduce_unimportable(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            module = self.catalog.define(vars(value))
            self.needs.append((module, ANY))
            return self.refer(module)
        if isinstance(value, type) and skeletons.is_native(value):
            return self.cloudpickler.reducer_override(value)
        return self.refer(self.catalog.define(value))

    def reduce_module(self, module: types.ModuleType) -> Any:
        self.needs.append(module)
        return super().reduce_module(module)

    def reduce_instance(self, value: Any) -> Any:
        if type(value) is anatomy.Globals:
            if module := self.catalog.module_of(value.names):
                return self.refer(module)
            return super().reduce_module(sys.modules[value.names["__name__"]])
        reduced = super().reduce_instance(value)
        if reduced is NotImplemented and anatomy.may_pickle_by_name(value):
            reduced = value.__reduce_ex__(PROTOCOL)
        return self.refer(self.catalog.define(value)) if type(reduced) is str else reduced


class SkeletonPickler(OwnerPickler):
    """Makes a definition of each thing with an identity, where a task's pickle would copy it."""

    def reducer_override(self, value: Any) -> Any:
        if anatomy.has_identity(value):
            return self.refer(self.catalog.define(value))
        return super().reducer_override(value)


class ValuePickler(SkeletonPickler):
    """For a binding's value. It refers to what another piece holds, and to what a module does."""

    bases: dict[int, Piece]
    is_inherited = True

    def persistent_id(self, value: Any) -> Any:
        """For what reducer_override is not asked about, such as lists."""
        if type(value) in anatomy.ATOMS:
            return None
        catalog, identity = self.catalog, id(value)
        if identity in catalog.exporters:
            base = catalog.live.get(catalog.exporters.get(identity, 0))
            if base and base.is_current() and identity in base.exports:
                self.bases[base.key] = base
                return base.key, base.exports[identity]
        if value is sys.stdout or value is sys.stderr:
            return Call(getattr, (sys, "stdout" if value is sys.stdout else "stderr"))
        if type(value) is io.TextIOWrapper and not catalog.modules.is_shared(value):
            # cloudpickle would read it through, under the thread that is reading it.
            raise TypeError("cannot pickle an open file")
        if identity in catalog.modules.homes and catalog.modules.is_shared(value):
            return Call(namespace.shared, (catalog.modules.home_of(value), type(value).__name__))
        if type(value) is dict and "__builtins__" in value:
            self.needs.append((catalog.module_of(value), ANY))
            return Call(vars, (anatomy.Globals(value),))
        return None

    def reduce_instance(self, value: Any) -> Any:
        """A worker has its own of what concerns one process alone."""
        kind = type(value)
        if issubclass(kind, _thread._local):
            return kind, ()
        if kind is contextvars.ContextVar:
            default = contextvars.Context().run(_default_of, value)
            return skeletons.make_variable, (value.name, default)
        if kind is itertools.count:  # which pickles no more from 3.14 on
            import ast

            return kind, ast.literal_eval(repr(value)[len("count") : -1] + ",)")
        return super().reduce_instance(value)


def _default_of(variable: contextvars.ContextVar[Any]) -> dict[str, object]:
    try:
        return {"default": variable.get()}
    except LookupError:
        return {}


class TaskPickler(OwnerPickler):
    def reduce_unimportable(self, value: Any) -> Any:
        if definition := self.catalog.definitions.get(id(value)):
            return self.refer(definition)
        if type(value) is types.FunctionType and not _is_lasting(value):
            return self._copy_function(value)
        return super().reduce_unimportable(value)

    def _copy_function(self, function: types.FunctionType) -> Any:
        """What it closes over is copied with it, as an argument is. Its globals are shipped."""
        module = self.catalog.module_of(function.__globals__)
        self.needs.append((module, study(function.__code__).uses))
        attributes = {
            "__defaults__": function.__defaults__,
            "__kwdefaults__": function.__kwdefaults__,
            skeletons.ANNOTATIONS: anatomy.annotations_of(function),
        }
        state = {name: value for name, value in attributes.items() if value} | vars(function)
        return *anatomy.skeleton_of(function), state or None, None, None, skeletons.fill


def is_plain(function: types.FunctionType) -> bool:
    return "<" not in function.__qualname__ and not function.__closure__


def _is_lasting(function: types.FunctionType) -> bool:
    """False for the lambdas and closures that a program may make anew for each task."""
    if is_plain(function):
        return True
    return look_up(sys.modules.get(function.__module__), function.__qualname__) is function
