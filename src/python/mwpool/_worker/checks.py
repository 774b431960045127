"""Tell whether a decoded value is of the kind that an annotation names. Nothing is converted.

A check returns why the value does not fit, or None. It passes whatever it cannot judge.
"""

from __future__ import annotations

import functools
import typing
from collections import abc
from collections.abc import Callable, Iterable
from typing import Any, Optional

from .hints import alternatives

Check = Callable[[Any], Optional[str]]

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
    dict: ("a map", (dict,)),
    abc.Mapping: ("a map", (abc.Mapping,)),
}


def check_for(annotation: Any, namespace: dict[str, Any]) -> Check:
    checks = [_check_one(hint, namespace) for hint in alternatives(annotation, namespace)]
    if len(checks) == 1:
        return checks[0]

    def check(value: Any) -> str | None:
        reasons = [each(value) for each in checks]
        return reasons[0] if all(reasons) else None

    return check


def _check_one(hint: Any, namespace: dict[str, Any]) -> Check:
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is typing.Literal:
        return functools.partial(_check_choice, arguments)
    if not isinstance(kind, type) or kind in (Any, object):
        return lambda value: None
    if kind not in _KINDS:  # a converter or a hook makes it, of anything but None
        return lambda value: f"it must be a {kind.__name__}, not null" if value is None else None
    what, types = _KINDS[kind]

    @functools.cache
    def inner() -> Check:
        """At first use, since an alias may hold itself."""
        return check_for(arguments[-1], namespace)

    def check(value: Any) -> str | None:
        if not isinstance(value, types):
            return f"it must be {what}, not {'null' if value is None else type(value).__name__}"
        if not arguments or kind is tuple:
            return None
        items: Any = value
        return _check_items(inner(), enumerate(items) if kind is list else items.items())

    return check


def _check_choice(choices: tuple[Any, ...], value: Any) -> str | None:
    plain = [getattr(each, "value", each) for each in choices]  # of an Enum's member
    if any(type(value) is type(each) and value == each for each in plain):
        return None
    return f"it must be one of {', '.join(map(repr, plain))}"


def _check_items(check: Check, items: Iterable[tuple[Any, Any]]) -> str | None:
    for key, item in items:
        if why := check(item):
            return f"item {key!r}: {why}"
    return None
