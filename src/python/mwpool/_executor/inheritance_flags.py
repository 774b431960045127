"""Tell from a module's code which of its values say that something has been set up.

If the connection cannot cross, `is_connected` must not either, or the worker would never open one.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Collection, Iterator
from typing import Any

from .namespace_imports import names_of
from .pickling import CachedFunction

Code = types.CodeType


def assigners(module: str, name: str) -> list[tuple[Code, frozenset[str]]]:
    """The module's functions that assign this global, each with all that it assigns."""
    if not (codes := [code for code in _codes_of(module) if name in code.co_names]):
        return []
    from .namespace_code import study

    stores = [(code, study(code).uses.stores) for code in codes]
    return [each for each in stores if name in each[1]]


def tests(code: Code, name: str) -> bool:
    from .namespace_code import study

    return name in study(code).uses.loads


def is_pool(module: str, name: str) -> bool:
    """A list that its module takes things from, and so expects to find empty."""
    return any({name, "pop"}.issubset(code.co_names) for code in _codes_of(module))


def is_flag_attribute(kind: type, name: str, value: object, missing: Collection[str]) -> bool:
    """Whether a method that works on one of the `missing` attributes sets this one as it does."""
    if not isinstance(value, int):
        return False
    for base in kind.__mro__:
        for function in _functions_in(vars(base)):
            code = function.__code__
            is_setting = code.co_name == "__init__" or value is not True and code.co_argcount > 1
            if not is_setting and name in code.co_names and set(missing) & set(code.co_names):
                import dis

                steps = dis.get_instructions(code)
                if any((step.opname, step.argval) == ("STORE_ATTR", name) for step in steps):
                    return True
    return False


def is_flag_key(module: str, key: object, value: object, missing: Collection[str]) -> bool:
    """The same for a dict, whose keys are constants of the code."""
    if value is not True or type(key) is not str:
        return False
    texts = ({c for c in code.co_consts if type(c) is str} for code in _codes_of(module))
    return any(key in each and not each.isdisjoint(missing) for each in texts)


def _codes_of(module: str) -> Iterator[Code]:
    names = names_of(sys.modules.get(module))
    classes = [each for each in names.copy().values() if issubclass(type(each), type)]
    for holder in (names, *(vars(each) for each in classes if each.__module__ == module)):
        yield from (each.__code__ for each in _functions_in(holder) if each.__globals__ is names)


def _functions_in(names: Any) -> Iterator[types.FunctionType]:
    for value in names.copy().values():
        kind = type(value)
        if kind is property:
            value = value.fget
        elif kind is classmethod or kind is staticmethod:
            value = value.__func__
        if type(value) is types.FunctionType:
            yield value
        if type(value) is types.FunctionType or type(value) is CachedFunction:
            if type(inner := vars(value).get("__wrapped__")) is types.FunctionType:
                yield inner
