"""Pickle what crosses between an executor and its workers, beyond what pickle alone can.

Functions, classes and modules that no import would find are left to subclasses, since the two
directions treat them differently. cloudpickle is slow to import, and so is asked only at need.
"""

from __future__ import annotations

import copyreg
import functools
import importlib
import io
import pickle
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from . import arrays, errors, inheritance
from .parcel import PROTOCOL, Draft

CachedFunction = type(functools.lru_cache(len))
NAMED = (types.FunctionType, type, CachedFunction)  # what pickle knows by its qualified name
WRAPPERS = (property, classmethod, staticmethod)


class Pickler(pickle.Pickler):
    draft: Draft
    is_result = False
    is_inherited = False  # what a fork would have passed: a global, or the initializer's call
    common_function: object = None  # one that is known to be importable
    _plain_kinds: frozenset[type] = frozenset([types.BuiltinFunctionType])

    @classmethod
    def create(cls) -> Any:
        """An __init__ in Python would cost as much as a small pickle."""
        draft = Draft()
        pickler = cls(draft, PROTOCOL, buffer_callback=draft.is_in_band)
        pickler.draft = draft
        return pickler

    def reduce_unimportable(self, value: Any) -> Any:
        raise NotImplementedError

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in self._plain_kinds or value is self.common_function:
            return NotImplemented
        if issubclass(kind, NAMED):
            return NotImplemented if is_importable(value) else self.reduce_unimportable(value)
        if issubclass(kind, _SPECIAL):
            return self._reduce_special(value)
        if kind.__name__ in _RARE:
            return _reduce_rare(value)
        reduced = self.reduce_instance(value)
        if reduced is NotImplemented and _is_uniform(kind):
            self._plain_kinds |= {kind}  # a long list of them is then nearly as quick as in pickle
        return reduced

    @functools.cached_property
    def cloudpickler(self) -> Any:
        import cloudpickle

        return cloudpickle.CloudPickler(io.BytesIO())

    def reduce_instance(self, value: Any) -> Any:
        loans = None if self.is_result else self.draft.loans
        reduced = inheritance.reduce(value, loans, self.is_inherited)
        if reduced is NotImplemented:
            reduced = arrays.reduce(value, self.draft, self.is_inherited)
        if reduced is NotImplemented and self.is_inherited and _has_finalizer(type(value)):
            return _reduce_for_good(value)
        return reduced

    def _reduce_special(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return errors.reduce(value)
        if isinstance(value, WRAPPERS):
            return _reduce_wrapper(value)
        if not isinstance(value, types.ModuleType):
            return NotImplemented
        return self.reduce_module(value)

    def reduce_module(self, module: types.ModuleType) -> Any:
        if importable_module(module.__name__) is module:
            return importlib.import_module, (module.__name__,)
        return self.reduce_unimportable(module)


_SPECIAL = (BaseException, types.ModuleType, *WRAPPERS)


def _has_finalizer(kind: type) -> bool:
    return type(getattr(kind, "__del__", None)) is types.FunctionType


def _reduce_for_good(value: Any) -> Any:
    """The copy's __del__ would remove the owner's files. After a fork it never runs either."""
    reduce = copyreg.dispatch_table.get(type(value))
    reduced: Any = reduce(value) if reduce else value.__reduce_ex__(PROTOCOL)
    return reduced if isinstance(reduced, str) else (_make_for_good, reduced[:2], *reduced[2:])


def _make_for_good(make: Callable[..., object], args: tuple[Any, ...]) -> object:
    import ctypes

    value = make(*args)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _is_uniform(kind: type) -> bool:
    """Whether all its instances take one way. Some of ctypes' lie in shared memory, and some with
    a __reduce__ in Python, such as NewType's, belong to __main__."""
    return type(kind).__module__ != "_ctypes" and type(kind.__reduce__) is not types.FunctionType


def importable_module(name: Any) -> types.ModuleType | None:
    """The module of that name, if another process would get its like by importing it."""
    module = sys.modules.get(name)
    if module is None or name == "__main__" or name == "__mp_main__":
        return None
    spec = _spec_of(module)
    if "." in name:
        if name.partition(".")[0] not in sys.modules:
            return None
    elif spec is None and type(module) is types.ModuleType:  # made by hand, as runpy does
        return None
    # One that uses an executor as it is imported would do so again in the worker.
    if _is_being_imported(name):
        return None
    return None if "cloudpickle" in sys.modules and _is_registered_by_value(name) else module


def _spec_of(module: object) -> object:
    """Without waking a module that loads lazily."""
    try:
        return object.__getattribute__(module, "__spec__")
    except AttributeError:
        return None


def _is_being_imported(name: str) -> bool:
    """It, or a package that it is in."""
    while name:
        if getattr(_spec_of(sys.modules.get(name)), "_initializing", False):
            return True
        name = name.rpartition(".")[0]
    return False


def _is_registered_by_value(name: str) -> bool:
    # It may be on its way in, in another thread.
    registry: Any = getattr(sys.modules["cloudpickle"], "list_registry_pickle_by_value", set)()
    return bool(registry) and any(f"{name}.".startswith(f"{each}.") for each in registry)


def is_importable(value: Any) -> bool:
    module = importable_module(getattr(value, "__module__", None))
    return module is not None and look_up(module, getattr(value, "__qualname__", "")) is value


def look_up(holder: object, qualified_name: str) -> Any:
    if "." not in qualified_name:
        return getattr(holder, qualified_name, None)
    for name in qualified_name.split("."):
        holder = getattr(holder, name, None)
    return holder


def _reduce_wrapper(wrapper: Any) -> Any:
    kind = type(wrapper)
    state = None if kind in WRAPPERS else getattr(wrapper, "__dict__", None)
    if isinstance(wrapper, property):
        parts = (wrapper.fget, wrapper.fset, wrapper.fdel, wrapper.__doc__)
        return _wrap, (kind, property, parts), state
    base = classmethod if isinstance(wrapper, classmethod) else staticmethod
    return _wrap, (kind, base, (wrapper.__func__,)), state


def _wrap(kind: type, base: Any, parts: tuple[Any, ...]) -> Any:
    wrapper = base.__new__(kind)
    base.__init__(wrapper, *parts)
    return wrapper


def _reduce_method(method: types.MethodType) -> Any:
    """Pickle's own way asks the instance for it by name, which may give another, or nothing."""
    function, holder = method.__func__, method.__self__
    found = getattr(holder, getattr(function, "__name__", ""), None)
    if isinstance(found, types.MethodType) and found.__func__ is function:
        return NotImplemented
    return _reduce_by_cloudpickle(method)


def _reduce_cell(cell: types.CellType) -> Any:
    """It is filled afterwards, since it may hold the function that closes over it."""
    try:
        return make_cell, (), [cell.cell_contents], None, None, _fill_cell
    except ValueError:
        return make_cell, ()


def make_cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, contents: list[object]) -> None:
    (cell.cell_contents,) = contents


def _reduce_weak_dictionary(mapping: Any) -> Any:
    return type(mapping), (), None, None, iter(list(mapping.items()))


def _reduce_forward_reference(reference: Any) -> Any:
    """From 3.14 on it may hold a copy of all its module's globals."""
    module = getattr(reference, "__forward_module__", None)
    kind: Any = type(reference)
    return functools.partial(kind, module=module) if module else kind, (reference.__forward_arg__,)


def _reduce_field_kind(kind: Any) -> Any:
    """cloudpickle 2.2.0 copies it, and the dataclass then has no fields."""
    return getattr, (sys.modules["dataclasses"], kind.name)


def _reduce_type_parameter(value: Any) -> Any:
    if look_up(importable_module(value.__module__), value.__name__) is value:
        return NotImplemented
    parts = (value.__value__,) if hasattr(value, "__value__") else ()
    return type(value), (value.__name__, *parts)


def _reduce_by_cloudpickle(value: Any) -> Any:
    import cloudpickle

    table: Any = cloudpickle.CloudPickler.dispatch_table
    return table[type(value)](value) if type(value) in table else NotImplemented


# By name, so that nothing is imported for their sake: each type's module, and its reducer.
_RARE: dict[str, tuple[tuple[str, ...], Callable[[Any], Any]]] = {
    "method": (("builtins",), _reduce_method),
    "cell": (("builtins",), _reduce_cell),
    "Struct": (("_struct", "builtins"), lambda struct: (type(struct), (struct.format,))),
    "_FIELD_BASE": (("dataclasses",), _reduce_field_kind),
    "partialmethod": (("functools",), lambda each: (object.__new__, (type(each),), vars(each))),
    "ForwardRef": (("typing", "annotationlib"), _reduce_forward_reference),
    weakref.WeakKeyDictionary.__name__: (("weakref",), _reduce_weak_dictionary),
    weakref.WeakValueDictionary.__name__: (("weakref",), _reduce_weak_dictionary),
    **dict.fromkeys(
        ("ParamSpec", "TypeVarTuple", "TypeAliasType"), (("typing",), _reduce_type_parameter)
    ),
    **dict.fromkeys(
        ("dict_keys", "dict_values", "dict_items", "odict_keys", "odict_values", "odict_items")
        + ("code", "mappingproxy", "memoryview", "getset_descriptor")
        + ("TextIOWrapper", "WeakSet", "TypeVar"),
        (("builtins", "_io", "_weakrefset", "typing"), _reduce_by_cloudpickle),
    ),
}


def _reduce_rare(value: Any) -> Any:
    modules, reduce = _RARE[type(value).__name__]
    return reduce(value) if type(value).__module__ in modules else NotImplemented
