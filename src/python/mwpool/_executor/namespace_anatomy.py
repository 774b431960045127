"""Take a definition apart in the owner, into its skeleton and its attributes."""

from __future__ import annotations

import abc
import contextlib
import copyreg
import enum
import functools
import sys
import types
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

from . import namespace_skeletons as skeletons
from .namespace_code import study
from .namespace_imports import is_standard
from .pickling import CachedFunction, importable_module, is_importable, make_cell

Reader = Callable[[str, Any], Any]  # takes a name and a default, as dict.get does

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})

_MODULE_HEAD = ("__name__", "__doc__", "__file__", "__package__")
_UNSHIPPED = frozenset(
    (*skeletons.CLASS_HEAD, skeletons.ANNOTATIONS, skeletons.VIRTUAL_SUBCLASSES)
    + ("__slotnames__", "__annotate_func__", "__annotations_cache__")
)
_CTYPES_HEAD = ("_type_", "_length_", "_fields_", "_pack_", "_align_", "_layout_", "_anonymous_")


class Globals(NamedTuple):
    """Pickles as the module that has these globals in the worker."""

    names: dict[str, Any]


def has_identity(value: Any) -> bool:
    """Whether an instance is a definition, where a global leads to it."""
    kind = type(value)
    if issubclass(kind, enum.Enum):
        return not is_importable(kind)
    return kind is object or kind is types.CellType


def may_pickle_by_name(value: Any) -> bool:
    """As a NewType does, under a name that no import would find."""
    kind = type(value)
    return (
        type(kind.__reduce__) is types.FunctionType
        and kind not in copyreg.dispatch_table
        and not importable_module(getattr(value, "__module__", None))
        and skeletons.native_base(kind) is object
    )


def skeleton_of(value: Any) -> tuple[Any, ...]:
    """As __reduce__ would give it."""
    kind = type(value)
    if kind is types.FunctionType:
        names = (value.__name__, value.__qualname__, value.__module__, value.__doc__)
        code = study(value.__code__).marshalled
        return skeletons.make_function, (code, Globals(value.__globals__), names, value.__closure__)
    if issubclass(kind, type):
        return skeletons.make_class, _class_arguments(value)
    if kind is CachedFunction:
        return skeletons.make_cached, (value.__wrapped__, value.cache_parameters())
    if kind is object or kind is types.CellType:
        return object if kind is object else make_cell, ()
    base = skeletons.native_base(kind)
    if hasattr(base, "__getnewargs__"):
        return skeletons.make_instance, (kind, base.__getnewargs__(value))
    return skeletons.make_instance, (kind, () if base is object else base.__reduce__(value)[1])


def skeleton_of_module(names: dict[str, Any], is_main: bool) -> tuple[Any, ...]:
    head = {name: names[name] for name in _MODULE_HEAD if name in names}
    if isinstance(spec := names.get("__spec__"), ModuleSpec):
        head["__spec__"] = ModuleSpec(spec.name, None, origin=spec.origin)
        head["__spec__"].submodule_search_locations = names.get("__path__")
    return skeletons.make_module, (is_main, head)


def _class_arguments(kind: type) -> tuple[Any, ...]:
    own = dict(vars(kind))
    head = {name: own[name] for name in _head_of(kind) if name in own}
    head = {name: each for name, each in head.items() if not skeletons.is_layout(kind, each)}
    head["__qualname__"] = kind.__qualname__
    constants = None
    if _has_only_libraries_hooks(kind):
        slots = head.get("__slots__", ())
        constants = {n: each for n, each in own.items() if type(each) in ATOMS and n not in slots}
    metaclass = (
        None if type(kind) is type(kind.__bases__[0]) else type(kind)
    )  # which may have no name
    return metaclass, kind.__name__, kind.__bases__, head, constants


def _has_only_libraries_hooks(kind: type) -> bool:
    hooks = [base for base in kind.__mro__[1:] if "__init_subclass__" in vars(base)]
    hooks = [each for each in (*hooks, type(kind)) if not skeletons.is_native(each)]
    return all(map(is_importable, hooks)) and not all(is_standard(h.__module__) for h in hooks)


def _head_of(kind: type) -> tuple[str, ...]:
    is_ctypes = skeletons.native_base(type(kind)).__module__ == "_ctypes"
    return skeletons.CLASS_HEAD + (_CTYPES_HEAD if is_ctypes else ())


def dictionary_of(value: Any) -> Mapping[str, Any]:
    """A live view of its attributes, but for those that are kept in slots."""
    return {} if type(value) is CachedFunction else getattr(value, "__dict__", {})


def readers_of(value: Any) -> dict[str, Reader]:
    """For each attribute that it has now, and that its skeleton lacks."""
    if type(value) is types.CellType:
        return {skeletons.CELL_CONTENTS: functools.partial(skeletons.get, value)}
    attributes = dictionary_of(value)
    readers: dict[str, Reader] = dict.fromkeys(attributes, attributes.get)
    if type(value) is types.FunctionType:
        readers.update(dict.fromkeys(skeletons.FUNCTION_SLOTS, functools.partial(getattr, value)))
    elif isinstance(value, type):
        unshipped = _UNSHIPPED.union(_head_of(value))
        for name in list(readers):
            if name in unshipped or skeletons.is_layout(value, attributes.get(name)):
                del readers[name]
    return readers


def extras_of(value: Any) -> dict[str, Any]:
    """Attributes that have to be worked out. They are taken once, and a task can do without."""
    extras: dict[str, Any] = {}
    if isinstance(value, (type, types.FunctionType)) and (annotations := annotations_of(value)):
        extras[skeletons.ANNOTATIONS] = annotations
    if isinstance(value, abc.ABCMeta):
        references = abc._get_dump(value)[0]  # type: ignore[attr-defined]
        if subclasses := tuple(each() for each in references if each() is not None):
            extras[skeletons.VIRTUAL_SUBCLASSES] = subclasses
    return extras


def annotations_of(value: Any) -> Any:
    if sys.version_info >= (3, 14):
        with contextlib.suppress(Exception):  # they are worked out now, and a name may be missing
            return value.__annotations__
        import annotationlib

        with contextlib.suppress(Exception):
            return annotationlib.get_annotations(value, format=annotationlib.Format.STRING)
        return None
    if isinstance(value, type):
        annotations = vars(value).get(skeletons.ANNOTATIONS)
        return annotations if isinstance(annotations, dict) else None
    return value.__annotations__
