"""Make values of an annotated type from their plain spelling.

A converter passes None, and a value that has the type already. It raises if a value does not fit.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
import typing
from collections import abc
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any

from .._codec import as_key, loaded, pydantic_bases
from .._spelling import (
    read_datetime,
    read_decimal,
    read_duration,
    read_nanoseconds,
    read_time,
    read_uuid,
)
from .hints import field_namespace, resolve

Converter = Callable[[Any], Any]
Namespace = dict[str, Any]

_NOT_A_TIME = -(2**63)
_READERS: dict[type, Callable[[str], Any]] = {
    date: date.fromisoformat,
    datetime: read_datetime,
    time: read_time,
    timedelta: read_duration,
}


def converter_for(annotation: Any, namespace: Namespace) -> Converter | None:
    """For a parameter. None if the annotation asks for nothing."""
    hint = resolve(annotation, namespace)
    kind = typing.get_origin(hint) or hint
    if not isinstance(kind, type):
        return None
    if kind in (set, frozenset):
        return _set_converter(kind, typing.get_args(hint), namespace)
    make = _array_maker(hint) if kind is loaded("numpy", "ndarray") else _maker(kind)
    if make is None:
        return None
    return lambda value: value if value is None or isinstance(value, kind) else make(value)


def _expect(value: Any, what: str, *kinds: type) -> Any:
    if type(value) is bool or not isinstance(value, kinds):
        raise TypeError(f"it must be {what}, not {type(value).__name__}")
    return value


def _maker(kind: type) -> Converter | None:
    if kind in pydantic_bases() or (issubclass(kind, Enum) and not kind.__members__):
        return None  # it stands for any of its subclasses
    if issubclass(kind, Enum):
        return lambda value: _to_enum(kind, value)
    if issubclass(kind, pydantic_bases()):
        model: Any = kind
        validate: Converter = getattr(model, "model_validate", None) or model.parse_obj
        return validate
    if dataclasses.is_dataclass(kind):
        return _Dataclass(kind)
    if kind is loaded("decimal", "Decimal"):
        return lambda value: read_decimal(str(_expect(value, "a decimal", str, int, float)))
    read = read_uuid if kind is loaded("uuid", "UUID") else _READERS.get(kind)
    if issubclass(kind, loaded("pathlib", "PurePath")):
        read = kind
    if read is None:
        return None
    return lambda value: read(_expect(value, f"a {kind.__name__} or a string", str))


def _to_enum(kind: type[Enum], value: Any) -> Enum:
    try:
        return kind(value)
    except ValueError:
        # A member's value may itself have a plain spelling, as a tuple or a Decimal has.
        for member in kind:
            convert = _maker(type(member.value)) or as_key
            with contextlib.suppress(TypeError, ValueError):
                if convert(value) == member.value:
                    return member
        raise


def _set_converter(kind: type, arguments: tuple[Any, ...], namespace: Namespace) -> Converter:
    member = item_converter(arguments[0] if arguments else Any, namespace)

    def convert(value: Any) -> Any:
        if value is None:
            return None
        members = _expect(value, "a set or a list", list, tuple, set, frozenset)
        return kind(as_key(member(each)) for each in members)

    return convert


def item_converter(annotation: Any, namespace: Namespace) -> Converter:
    """For a field, or a set's or a batch's member. Lists and maps are followed too."""
    hint = resolve(annotation, namespace)
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind not in (list, abc.Sequence, tuple, dict, abc.Mapping):
        return converter_for(hint, namespace) or (lambda value: value)

    @functools.cache
    def converters() -> list[Converter]:
        """At first use, since an alias may hold itself."""
        return [item_converter(each, namespace) for each in arguments if each is not ...]

    def convert(value: Any) -> Any:
        inner = converters()
        if kind in (dict, abc.Mapping):
            if len(inner) != 2 or not isinstance(value, dict):
                return value
            return {inner[0](key): inner[1](item) for key, item in value.items()}
        if not isinstance(value, (list, tuple)):
            return value
        if len(inner) == 1:
            inner = inner * len(value)
        items = [each(item) for each, item in zip(inner, value)] + list(value[len(inner) :])
        return tuple(items) if kind is tuple else items

    return convert


class _Dataclass:
    def __init__(self, kind: type) -> None:
        self._kind = kind
        self._fields: dict[str, Converter | None] | None = None

    def _read_fields(self) -> dict[str, Converter | None]:
        """At first use, since a field may name this class. None for one that it sets itself."""
        self._fields = {
            field.name: item_converter(field.type, field_namespace(self._kind, field))
            if field.init
            else None
            for field in dataclasses.fields(self._kind)
        }
        return self._fields

    def __call__(self, value: Any) -> Any:
        fields = self._fields or self._read_fields()
        members = {}
        for name, item in _expect(value, f"a map for {self._kind.__name__}", dict).items():
            convert = fields.get(name, lambda unknown: unknown)  # the class will refuse it
            try:
                if convert is not None:
                    members[name] = convert(item)
            except (TypeError, ValueError) as error:
                raise ValueError(f'field "{name}": {error}') from None
        return self._kind(**members)


def _array_maker(hint: Any) -> Converter:
    """NDArray[float32] stands for ndarray[SHAPE, dtype[float32]]."""
    numpy = sys.modules["numpy"]
    scalars = [each for part in typing.get_args(hint)[1:] for each in typing.get_args(part)]
    scalar = scalars[0] if scalars and scalars[0] in numpy.sctypeDict.values() else None
    return lambda value: _to_array(numpy, value, None if scalar is None else numpy.dtype(scalar))


def _to_array(numpy: Any, value: Any, dtype: Any) -> Any:
    """numpy itself would cut 1.5 to 1, and turn the 1 of [1, "a"] into a string."""
    if not isinstance(value, (list, int, float)):
        raise TypeError(f"it must be an array or a list, not {type(value).__name__}")
    if dtype is not None and dtype.kind in "OM":
        return numpy.array(value, dtype)
    if dtype is not None and dtype.kind == "m":
        return _to_durations(numpy, value)
    array = numpy.array(value)
    if array.dtype.kind in "OSU":
        kinds = set(map(type, numpy.array(value, object).flat))
        if kinds not in ({str}, {bytes}):
            raise ValueError("it must be a list of numbers or of strings, with rows of one length")
    if dtype is None:
        return array
    if array.size == 0:
        return array.astype(dtype)
    if dtype.kind == "c" and array.shape[-1:] == (2,) and array.dtype.kind in "iuf":
        return array.astype("f8").view("c16")[..., 0].astype(dtype)
    sources = {"b": "b", "i": "iuf", "u": "iuf", "f": "iuf", "S": "S", "U": "U"}.get(dtype.kind, "")
    if array.dtype.kind in sources:
        with numpy.errstate(all="ignore"):
            cast = array.astype(dtype)
        is_kept = (
            numpy.isfinite(cast) == numpy.isfinite(array) if dtype.kind == "f" else cast == array
        )
        if is_kept.all():
            return cast
    raise ValueError(f"its items do not fit {dtype.name}")


def _to_durations(numpy: Any, value: Any) -> Any:
    """In microseconds, or in nanoseconds if one of them needs that."""
    texts = numpy.array(value, object)
    spans = [
        None if text is None else read_nanoseconds(_expect(text, "a list of durations", str))
        for text in texts.flat
    ]
    unit, size = ("ns", 1) if any(span and span % 1000 for span in spans) else ("us", 1000)
    ticks = [_NOT_A_TIME if span is None else span // size for span in spans]
    return numpy.array(ticks, "i8").astype(f"m8[{unit}]").reshape(texts.shape)
