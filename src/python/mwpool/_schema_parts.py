"""The pieces that JSON Schemas are built of, and the named ones that they refer to."""

from __future__ import annotations

import binascii
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from ._typed import DEPTH_MAX

Schema = dict[str, Any]

PREFIX = "#/$defs/"
NULL: Schema = {"type": "null"}
BYTES: Schema = {
    "type": "object",
    "properties": {"$bytes": {"type": "string", "contentEncoding": "base64"}},
    "required": ["$bytes"],
    "additionalProperties": False,
}

_DEFINITIONS_MAX = 1000
_NAMESAKES_MAX = 32  # a generic class can name ever larger ones
_LEVELS_MAX = DEPTH_MAX - 4  # of one schema, as it lies in the result of pool.methods


def text_in(spelling: str) -> Schema:
    return {"type": "string", "format": spelling}


def any_of(choices: list[Schema]) -> Schema:
    distinct: list[Schema] = []
    for choice in choices:
        for each in choice["anyOf"] if list(choice) == ["anyOf"] else [choice]:
            if each not in distinct:
                distinct.append(each)
    if not distinct or {} in distinct:
        return {}
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def object_of(properties: dict[str, Schema], required: list[str]) -> Schema:
    schema: Schema = {"type": "object", "properties": properties}
    return {**schema, "required": required} if required else schema


def array_of(first: list[Schema], least: int, rest: Schema | None) -> Schema:
    """It starts with `first`, and may go on unless `rest` is None."""
    schema: Schema = {"type": "array"}
    kinds = first if rest is None else [*first, rest]
    if all(each == kinds[0] for each in kinds):
        schema["items"] = kinds[0] if kinds else {}
    else:
        schema["prefixItems"] = first
        schema["items"] = any_of(first) if rest is None else rest  # some tools read only this
    if least > 0:
        schema["minItems"] = least
    if rest is None:
        schema["maxItems"] = len(first)
    return schema


def is_json(value: Any) -> bool:
    """Whether it crosses MessagePack, and arrives in JSON as itself."""
    if isinstance(value, (list, tuple)):
        return all(map(is_json, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_json([key, item]) for key, item in value.items())
    if isinstance(value, str):
        return value.isascii() or value == value.encode(errors="replace").decode()
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or (isinstance(value, int) and -(2**63) <= value < 2**64)


def relink(value: Any, rename: Callable[[str], str]) -> Any:
    """A copy with other names in its references, and without the members that JSON cannot hold."""
    if isinstance(value, str) and value.startswith(PREFIX):
        return PREFIX + rename(value[len(PREFIX) :])
    if isinstance(value, (list, tuple)):
        return [relink(each, rename) for each in value]
    if not isinstance(value, dict):
        return value
    members = ((key, relink(each, rename)) for key, each in value.items())
    return {key: each for key, each in members if _is_member(key, each)}


def _is_member(key: Any, value: Any) -> bool:
    return isinstance(key, str) and is_json(key) and (isinstance(value, dict) or is_json(value))


def _levels(value: Any) -> int:
    if not isinstance(value, (dict, list)):
        return 0
    return 1 + max(map(_levels, value.values() if isinstance(value, dict) else value), default=0)


def _within_limit(schema: Schema) -> Schema:
    return schema if _levels(schema) <= _LEVELS_MAX else {}


class Definitions:
    """The named schemas of one method. Until the end they go by their numbers."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, str] = {}
        self._namesakes: Counter[str] = Counter()
        self._wanted: list[tuple[str, Callable[[], Schema]]] = []

    def refer(self, identity: Hashable, name: str, make: Callable[[], Schema]) -> Schema:
        """`make` runs later, and once, so a type may hold itself or lead on to any depth."""
        if identity not in self._numbers:
            self._namesakes[name] += 1
            if len(self._wanted) == _DEFINITIONS_MAX or self._namesakes[name] > _NAMESAKES_MAX:
                return {}
            self._numbers[identity] = str(len(self._wanted))
            self._wanted.append((re.sub("[^A-Za-z0-9]+", "_", name).strip("_") or "Model", make))
        return {"$ref": PREFIX + self._numbers[identity]}

    def finish(self, schemas: dict[str, Schema]) -> dict[str, Schema]:
        """Adds "$defs". Each key there is NAME.DIGEST, and the same in every method and process."""
        parts = {}
        for number, (name, make) in enumerate(self._wanted):  # which grows meanwhile
            parts[str(number)] = _Part(name, make)
        keys = {number: f"{part.name}.{_digest(number, parts)}" for number, part in parts.items()}

        def finished(schema: Schema) -> Schema:
            return _within_limit(relink(schema, lambda number: keys.get(number, number)))

        result = {name: finished(schema) for name, schema in schemas.items()}
        if parts:
            result["$defs"] = {keys[number]: finished(part.body) for number, part in parts.items()}
        return result


class _Part:
    def __init__(self, name: str, make: Callable[[], Schema]) -> None:
        self.name = name
        self.links: list[str] = []
        try:
            self.body = make()
        except Exception:  # the class's own code, or its library's
            self.body = {}
        self.checksum = binascii.crc32(ascii([name, relink(self.body, self._note)]).encode())

    def _note(self, number: str) -> str:
        self.links.append(number)
        return ""


def _digest(start: str, parts: dict[str, _Part]) -> str:
    """Of a definition and all that it leads to, whatever their numbers."""
    found, places, outline = [start], {start: 0}, []
    for number in found:
        outline.append(parts[number].checksum)
        for link in parts[number].links:
            if link in parts and link not in places:
                places[link] = len(found)
                found.append(link)
            outline.append(places.get(link, -1))
    return f"{binascii.crc32(str(outline).encode()):08x}"
