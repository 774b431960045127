"""Tell whether a decoded value is of the kind that an annotation names. Nothing is converted.

A check returns why the value does not fit, or None. It passes whatever it cannot judge.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import typing
from collections import abc
from collections.abc import Callable, Iterable
from typing import Any, Optional

from .._codec import loaded
from .._schema_types import Scope, is_required
from .hints import alternatives, class_namespace, field_namespace, is_typed_dict

Check = Callable[[Any], Optional[str]]
Namespace = dict[str, Any]

_PYDANTIC_MARKS = ("__pydantic_validator__", "__pydantic_model__")  # such a class checks itself
# What to call each annotated class, and the types of the values that may arrive for it.
_KINDS: dict[object, tuple[str, tuple[type, ...]]] = {
    type(None): ("null", (type(None),)),
    bool: ("a boolean", (bool,)),
    int: ("a whole number", (int,)),
    float: ("a number", (int, float)),
    str: ("a string", (str,)),
    bytes: ("bytes", (bytes,)),
    list: ("a list", (list,)),
    tuple: ("a list", (list, tuple)),
    abc.Sequence: ("a list", (abc.Sequence,)),
    set: ("a set or a list", (set, frozenset, list, tuple)),
    frozenset: ("a set or a list", (set, frozenset, list, tuple)),
    dict: ("a map", (dict,)),
    abc.Mapping: ("a map", (abc.Mapping,)),
}


def check_for(annotation: Any, namespace: Namespace) -> Check:
    checks = [_check_one(hint, namespace) for hint in alternatives(annotation, namespace)]
    if len(checks) == 1:
        return checks[0]

    def check(value: Any) -> str | None:
        reasons = [each(value) for each in checks]
        return reasons[0] if all(reasons) else None

    return check


def _check_one(hint: Any, namespace: Namespace) -> Check:
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is typing.Literal:
        return functools.partial(_check_choice, arguments)
    if not isinstance(kind, type) or kind in (Any, object):
        return lambda value: None
    if is_typed_dict(kind):
        return _both(_of_kind(dict), _lazy(_of_typed_dict, kind))
    if dataclasses.is_dataclass(kind) and not any(hasattr(kind, name) for name in _PYDANTIC_MARKS):
        return _both(_of_kind(kind), _lazy(_of_dataclass, kind))
    if kind not in _KINDS or not arguments:
        return _of_kind(kind)
    return _both(_of_kind(kind), _lazy(_of_items, kind, arguments, namespace))


def _both(first: Check, second: Check) -> Check:
    return lambda value: first(value) or second(value)


def _lazy(make: Callable[..., Check], *args: Any) -> Check:
    """Made at first use, since a type may hold itself."""
    made = functools.cache(lambda: make(*args))
    return lambda value: made()(value)


def _of_kind(kind: type) -> Check:
    if kind not in _KINDS:  # a converter or a hook makes it, of anything but None
        return lambda value: f"it must be a {kind.__name__}, not null" if value is None else None
    what, types = _KINDS[kind]

    def check(value: Any) -> str | None:
        if isinstance(value, types) or (kind is abc.Sequence and _is_array(value)):
            return None
        return f"it must be {what}, not {'null' if value is None else type(value).__name__}"

    return check


def _is_array(value: Any) -> bool:
    return isinstance(value, loaded("numpy", "ndarray"))


def _of_items(kind: type, arguments: tuple[Any, ...], namespace: Namespace) -> Check:
    checks = [check_for(each, namespace) for each in arguments if each not in (..., ())]
    is_fixed = kind is tuple and ... not in arguments

    def check(value: Any) -> str | None:
        if _is_array(value):
            return None
        if is_fixed and len(value) != len(checks):
            return f"it must have {len(checks)} items, not {len(value)}"
        items = value.items() if isinstance(value, abc.Mapping) else enumerate(value)
        return _first_misfit("item", items, checks if is_fixed else itertools.repeat(checks[-1]))

    return check


@functools.lru_cache(256)
def _of_typed_dict(kind: Any) -> Check:
    namespace = class_namespace(kind)
    checks = {name: check_for(hint, namespace) for name, hint in kind.__annotations__.items()}
    required = [name for name in checks if is_required(kind, name, Scope(namespace))]

    def check(value: Any) -> str | None:
        missing = next((name for name in required if name not in value), None)
        return _check_fields(checks, value) if missing is None else f"field {missing!r} is missing"

    return check


@functools.lru_cache(256)
def _of_dataclass(kind: Any) -> Check:
    """The class itself refuses missing fields, and others."""
    checks = {
        field.name: _or_default(check_for(field.type, field_namespace(kind, field)), field.default)
        for field in dataclasses.fields(kind)
        if field.init
    }
    return lambda value: _check_fields(checks, value) if isinstance(value, dict) else None


def _or_default(check: Check, default: object) -> Check:
    """For such as `count: int = None`."""
    return lambda value: None if value is default else check(value)


def _check_fields(checks: dict[str, Check], value: dict[Any, Any]) -> str | None:
    names = [name for name in checks if name in value]
    fields = ((name, value[name]) for name in names)
    return _first_misfit("field", fields, (checks[name] for name in names))


def _check_choice(choices: tuple[Any, ...], value: Any) -> str | None:
    plain = [getattr(each, "value", each) for each in choices]  # of an Enum's member
    if any(type(value) is type(each) and value == each for each in plain):
        return None
    return f"it must be one of {', '.join(map(repr, plain))}"


def _first_misfit(
    word: str, parts: Iterable[tuple[Any, Any]], checks: Iterable[Check]
) -> str | None:
    for (key, part), check in zip(parts, checks):
        if why := check(part):
            return f"{word} {key!r}: {why}"
    return None
