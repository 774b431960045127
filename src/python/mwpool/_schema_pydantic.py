"""Take a pydantic model's own schema, and mend it where mwpool spells a value otherwise."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from ._codec import loaded
from ._schema_parts import BYTES, NULL, PREFIX, Definitions, Schema, any_of, relink, text_in

_ROOT = ""  # the model's own place among its definitions
_ABOUT = ("title", "description", "default")


def refer_to_model(model: Any, definitions: Definitions, outgoing: bool) -> Schema:
    bodies = _bodies(model, outgoing)

    def refer(key: str) -> Schema:
        body = dict(bodies.get(key, {}))
        name = body.pop("title", key)  # generators would name a class by it, and find it twice
        return definitions.refer((model, outgoing, key), name, lambda: relink(body, number_of))

    def number_of(key: str) -> str:
        return str(refer(key)["$ref"]).removeprefix(PREFIX)

    # One that holds itself is only a reference.
    root = bodies[_ROOT]
    link = root["allOf"][0] if list(root) == ["allOf"] else root
    return refer(link["$ref"].removeprefix(PREFIX) if "$ref" in link else _ROOT)


@functools.lru_cache(256)
def _bodies(model: Any, outgoing: bool) -> dict[str, Schema]:
    read = _of_version_2 if hasattr(model, "model_json_schema") else _of_version_1
    bodies = read(model, outgoing)
    return {key: _respelled(body) for key, body in bodies.items()} if outgoing else bodies


def _of_version_2(model: Any, outgoing: bool) -> dict[str, Schema]:
    root = model.model_json_schema(
        ref_template=PREFIX + "{model}",
        mode="serialization" if outgoing else "validation",
        schema_generator=_lenient_generator(),
    )
    return {**root.pop("$defs", {}), _ROOT: root}


@functools.cache
def _lenient_generator() -> type:
    """A field of a type that pydantic cannot describe, such as an array, is left open."""
    base = importlib.import_module("pydantic.json_schema").GenerateJsonSchema
    return type("Lenient", (base,), {"handle_invalid_for_json_schema": lambda *_: {}})


def _of_version_1(model: Any, outgoing: bool) -> dict[str, Schema]:
    is_bundled = issubclass(model, loaded("pydantic.v1.main", "BaseModel"))
    library = importlib.import_module("pydantic.v1.schema" if is_bundled else "pydantic.schema")
    root = library.model_schema(model, ref_template=PREFIX + "{model}")
    bodies = {**root.pop("definitions", {}), _ROOT: root}
    names = library.get_model_name_map(library.get_flat_models_from_model(model))
    for each, name in names.items():
        properties = bodies.get(name, root if each is model else {}).get("properties", {})
        for field in getattr(each, "__fields__", {}).values():
            if field.alias in properties:
                properties[field.alias] = _mended(properties[field.alias], field, outgoing)
    return {key: _modern(body) for key, body in bodies.items()}


def _mended(schema: Schema, field: Any, outgoing: bool) -> Schema:
    """Version 1 does not say what may be null, and calls a decimal a number."""
    about = {key: schema[key] for key in _ABOUT if key in schema}
    rest = {key: value for key, value in schema.items() if key not in about}
    kind = field.type_
    if outgoing and isinstance(kind, type) and issubclass(kind, loaded("decimal", "Decimal")):
        about.pop("default", None)
        rest = _with_decimals(rest)
    return {**(any_of([rest, NULL]) if field.allow_none else rest), **about}


def _with_decimals(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "number":
        return text_in("decimal")
    return {key: _with_decimals(value) for key, value in schema.items()}


def _modern(value: Any) -> Any:
    """Version 1 writes a tuple as JSON Schema once did."""
    if isinstance(value, list):
        return list(map(_modern, value))
    if not isinstance(value, dict):
        return value
    is_tuple = value.get("type") == "array" and isinstance(value.get("items"), list)
    return {"prefixItems" if is_tuple and k == "items" else k: _modern(v) for k, v in value.items()}


def _respelled(value: Any) -> Any:
    """A model leaves as Python's values, so pydantic's own JSON for these is never written."""
    if isinstance(value, list):
        return list(map(_respelled, value))
    if not isinstance(value, dict):
        return value
    if value.get("format") in ("binary", "time-delta") and "type" in value:
        about = {key: value[key] for key in ("title", "description") if key in value}
        return {**(BYTES if value["format"] == "binary" else text_in("duration")), **about}
    return {key: _respelled(each) for key, each in value.items()}
