"""Make a definition in the worker, and then set its attributes one by one.

A definition is a thing whose identity matters, and which no import would find: a function, a class,
a closure's cell, an enum's member, a sentinel, or the module that holds a function's globals. It
begins as a skeleton, with only what cannot be set later, and so definitions may refer to each other
in cycles.
"""

from __future__ import annotations

import abc
import builtins
import contextlib
import functools
import marshal
import sys
import types
from typing import Any

ABSENT: Any = object()

FUNCTION_SLOTS = ("__defaults__", "__kwdefaults__")
CELL_CONTENTS = "cell_contents"
ANNOTATIONS = "__annotations__"
VIRTUAL_SUBCLASSES = "_abc_impl"

# Setting these on a class would not reach its dictionary.
CLASS_HEAD = ("__module__", "__doc__", "__slots__", "__dict__", "__name__", "__class__")

_HEAP_TYPE = 1 << 9
_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_NATIVE_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)

_load_code = functools.lru_cache(256)(marshal.loads)


def is_native(kind: type) -> bool:
    return not kind.__flags__ & _HEAP_TYPE or any(
        type(each) in _NATIVE_METHODS and each.__objclass__ is kind for each in vars(kind).values()
    )


def native_base(kind: type) -> Any:
    return next(filter(is_native, kind.__mro__))


def is_layout(kind: type, attribute: Any) -> bool:
    """Whether making the class made this attribute."""
    if type(attribute) in _NATIVE_FIELDS:
        return attribute.__objclass__ is kind
    return type(attribute).__name__ == "CField"


def make_module(is_main: bool, head: dict[str, Any]) -> types.ModuleType:
    module = sys.modules["__main__"] if is_main else types.ModuleType("")
    vars(module).update(head, __builtins__=builtins)
    return module


def make_function(
    code: bytes, module: types.ModuleType, names: tuple[Any, ...], cells: tuple[Any, ...] | None
) -> types.FunctionType:
    function = types.FunctionType(_load_code(code), vars(module), names[0], None, cells)
    function.__qualname__, function.__module__, function.__doc__ = names[1:]
    return function


def make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def make_variable(name: str, keywords: dict[str, Any]) -> Any:
    import contextvars

    return contextvars.ContextVar(name, **keywords)


def make_instance(kind: type, arguments: tuple[Any, ...]) -> Any:
    return native_base(kind).__new__(kind, *arguments)


def make_class(
    metaclass: type | None,
    name: str,
    bases: tuple[type, ...],
    head: dict[str, Any],
    constants: dict[str, Any] | None,
) -> Any:
    """What its metaclass and its bases' hooks did is among the attributes that follow, and must not
    be done twice. But a library's hook may keep a register, which is not shipped: with `constants`
    the hooks are called, and see those."""
    metaclass = metaclass or type(bases[0])
    made = None
    if constants is not None:
        body = {**constants, **head}
        with contextlib.suppress(Exception):  # a hook may miss a method, or a keyword
            made = types.new_class(
                name, bases, {"metaclass": metaclass}, lambda ns: ns.update(body)
            )
    if made is None:
        made = _make_class_quietly(metaclass, name, bases, head)
    for each, attribute in list(vars(made).items()):
        if each not in head and each not in CLASS_HEAD and not is_layout(made, attribute):
            put(made, each, ABSENT)
    if isinstance(made, abc.ABCMeta):
        abc._abc_init(made)  # type: ignore[attr-defined]
        put(made, "__abstractmethods__", ABSENT)
    return made


class _Caught(BaseException):
    """Takes a class away as it is made, just before its bases' __init_subclass__ is called."""

    made: Any = None

    def __set_name__(self, made: type, name: str) -> None:
        self.made = made
        raise self


def _make_class_quietly(
    metaclass: type, name: str, bases: tuple[type, ...], head: dict[str, Any]
) -> Any:
    native = native_base(metaclass)
    if native is not type:  # such as that of ctypes, which has work to finish
        return metaclass(name, bases, head)
    caught = _Caught()
    try:
        type.__new__(metaclass, name, bases, {"_caught": caught, **head})
    except (_Caught, RuntimeError):  # which wraps it, until 3.12
        if caught.made is None:
            raise
    return caught.made


def get(definition: Any, name: str, default: Any = ABSENT) -> Any:
    if type(definition) is types.CellType:
        try:
            return definition.cell_contents
        except ValueError:
            return default
    if type(definition) is types.FunctionType and name in FUNCTION_SLOTS:
        return getattr(definition, name) or default
    if name in (ANNOTATIONS, VIRTUAL_SUBCLASSES):
        return default
    return vars(definition).get(name, default)


def put(definition: Any, name: str, value: Any) -> None:
    kind = type(definition)
    if issubclass(kind, type):
        _put_in_class(definition, name, value)
    elif kind is types.CellType and value is ABSENT:
        del definition.cell_contents
    elif kind is types.CellType:
        definition.cell_contents = value
    elif kind is types.FunctionType and name in (*FUNCTION_SLOTS, ANNOTATIONS):
        setattr(definition, name, None if value is ABSENT else value)
    elif value is ABSENT:
        del vars(definition)[name]
    else:
        vars(definition)[name] = value


def _put_in_class(kind: Any, name: str, value: Any) -> None:
    """Past the metaclass, which may forbid it, as that of Enum does."""
    native = native_base(type(kind))
    if value is ABSENT:
        native.__delattr__(kind, name)
    elif name == VIRTUAL_SUBCLASSES:
        for subclass in value:
            abc.ABCMeta.register(kind, subclass)
    else:
        native.__setattr__(kind, name, value)


def fill(definition: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        put(definition, name, value)
