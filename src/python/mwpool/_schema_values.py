"""Put Python's values into a JSON Schema: choices, defaults, and what Annotated adds."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from enum import Enum
from typing import Any

from ._codec import loaded
from ._schema_parts import NULL, Schema, any_of, is_json
from ._spelling import write_duration

NO_DEFAULT = inspect.Parameter.empty

_DEFAULT_CHARS_MAX = 4096  # a larger one is the program's data, not a part of its interface
_TYPES: list[tuple[Any, str]] = [
    (type(None), "null"),
    (bool, "boolean"),
    (int, "integer"),
    (float, "number"),
    (str, "string"),
    (list, "array"),
    (dict, "object"),
]
_DESCRIPTIONS = ("documentation", "description")
# By the attributes of annotated_types's classes, and of msgspec's Meta.
_OF_NUMBERS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}
_CONSTRAINTS = {
    "integer": _OF_NUMBERS,
    "number": _OF_NUMBERS,
    "string": {"min_length": "minLength", "max_length": "maxLength", "pattern": "pattern"},
    "array": {"min_length": "minItems", "max_length": "maxItems"},
}


def _plain(value: Any) -> Any:
    """Its plain spelling; or else something that is not JSON."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, (list, tuple)):
        return list(map(_plain, value))
    if isinstance(value, (set, frozenset)):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, timedelta):
        return write_duration(value)
    texts = (loaded("decimal", "Decimal"), loaded("uuid", "UUID"), loaded("pathlib", "PurePath"))
    if isinstance(value, texts):
        return str(value)
    return next((kind(value) for kind in (bool, int, float, str) if isinstance(value, kind)), value)


def _type_of(value: Any) -> str:
    return next(name for kind, name in _TYPES if isinstance(value, kind))


def enumeration(choices: Iterable[Any]) -> Schema:
    values = _plain(list(choices))
    if not values or not is_json(values):
        return {}
    types = set(map(_type_of, values))
    return {"type": types.pop(), "enum": values} if len(types) == 1 else {"enum": values}


def _may_fit(schema: Schema, value: Any) -> bool:
    """Nothing holds a default to its annotation, but validators hold it to its schema."""
    if "anyOf" in schema:
        return any(_may_fit(each, value) for each in schema["anyOf"])
    if "enum" in schema:
        return value in schema["enum"]
    if "$ref" in schema:
        return value is not None
    kind, own = schema.get("type"), _type_of(value)
    if schema.get("format") in ("date-time", "time") and own == "string":
        return value[-6:-5] in ("+", "-")  # those formats have an offset
    return kind in (None, own) or (kind, own) == ("number", "integer")


def with_default(schema: Schema, default: Any) -> Schema:
    if default is None and not _may_fit(schema, None):
        about = {key: schema[key] for key in ("description",) if key in schema}
        schema = {**any_of([{k: v for k, v in schema.items() if k not in about}, NULL]), **about}
    try:
        value = _plain(default)
        if is_json(value) and _may_fit(schema, value) and len(repr(value)) <= _DEFAULT_CHARS_MAX:
            return {**schema, "default": value}
    except Exception:  # it holds itself, say
        pass
    return schema


def with_notes(schema: Schema, notes: Iterable[Any]) -> Schema:
    """A string describes it. So do Doc, pydantic's Field, and the limits of annotated_types."""
    for note in notes:
        if isinstance(note, loaded("pydantic.fields", "FieldInfo")):
            schema = with_notes(schema, getattr(note, "metadata", ()))
        for text in (note, *(getattr(note, name, None) for name in _DESCRIPTIONS)):
            if isinstance(text, str):
                schema = {**schema, "description": inspect.cleandoc(text)}
        schema = _constrained(schema, note)
    return schema


def _constrained(schema: Schema, note: Any) -> Schema:
    if "anyOf" in schema:
        return {**schema, "anyOf": [_constrained(each, note) for each in schema["anyOf"]]}
    keywords = _CONSTRAINTS.get(schema.get("type", ""), {})
    limits = {keyword: getattr(note, name, None) for name, keyword in keywords.items()}
    return {**schema, **{k: v for k, v in limits.items() if type(v) in (int, float, str)}}
