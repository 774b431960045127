"""The table of types: how Python values become MessagePack values, and back.

Workers convert the plain types in C and come here for the rest. Clients use `pack` and `unpack`,
which alone need the msgpack package. So both sides follow the one table.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import struct
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from enum import Enum
from typing import Any

from . import _arrays
from ._spelling import (
    read_datetime,
    read_decimal,
    read_duration,
    read_time,
    read_uuid,
    write_duration,
)
from ._typed import EXTENSION, Buffer, Kind, Pack, Typed, Unpack, nested, refusal, unpack_list

# `encode` gets each value that is not basic, and returns a stand-in or raises TypeError.
# `decode` gets each dict and each Ext, innermost first, and returns it or a replacement.
Hook = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_TIMESTAMP = -1
_INTEGERS = range(-(2**63), 2**64)
_PLAIN = (type(None), bool, float, str, bytes, bytearray, list, tuple, dict)
_FOLD = " fold"  # after a time that is the second of two alike, when clocks go back
_LARGE = 256 * 1024
_ARRAY32, _EXT32 = 0xDD, 0xC9
_ARRAY_HEAD = struct.Struct(">BI")
_EXTENSION_HEAD = struct.Struct(">BIb")
_READERS: dict[int, Callable[[str], Any]] = {
    Kind.DECIMAL: read_decimal,
    Kind.UUID: read_uuid,
    Kind.DATE: date.fromisoformat,
    Kind.TIME: read_time,
    Kind.DATETIME: read_datetime,
    Kind.DURATION: read_duration,
}


@dataclasses.dataclass(frozen=True)
class Ext:
    """A MessagePack extension value. Codes from 0 to 127 are for applications."""

    code: int
    data: bytes

    def __post_init__(self) -> None:
        if not isinstance(self.code, int) or not -128 <= self.code <= 127:
            raise ValueError(f"an Ext's code is from -128 to 127, not {self.code!r}")
        if not isinstance(self.data, bytes):
            raise TypeError(f"an Ext's data is bytes, not {type(self.data).__name__}")


def simplify(value: Any, encode: Hook | None, pack: Pack) -> Any:
    """Turn a value into an Ext, a Typed or a plain type; a container's items are left for later."""
    if encode is None or _is_basic(value):
        return _from_table(value, encode, pack)
    try:
        stand_in = encode(value)
    except TypeError as declined:
        try:
            return _from_table(value, encode, pack)
        except TypeError as error:
            # Where neither knows the type, the hook's own words are the ones to show.
            raise (declined if error.args == _unknown(value).args else error) from None
    return _from_table(stand_in, encode, pack)


def revive(code: int, data: Buffer, decode: Hook | None, unpack: Unpack) -> Any:
    """Turn an extension value into what Python code sees."""
    if code == EXTENSION:
        return _from_typed(memoryview(data), unpack)
    if code == _TIMESTAMP:
        return _to_datetime(bytes(data))
    ext = Ext(code, bytes(data))
    return ext if decode is None else decode(ext)


def apply_hook(value: Any, decode: Hook | None) -> Any:
    """For users' data inside a record of the pool's, which itself is decoded without the hook."""
    return value if decode is None or value is None else unpack(pack(value), decode)


def as_key(key: Any) -> Any:
    """Make a decoded map key hashable."""
    if isinstance(key, dict):
        raise ValueError("a map cannot be the key of a map")
    return tuple(as_key(item) for item in key) if isinstance(key, list) else key


def loaded(module: str, name: str) -> Any:
    """A class; or (), which nothing is an instance of, if nobody has imported its module."""
    return getattr(sys.modules.get(module), name, ())


def pydantic_bases() -> tuple[Any, ...]:
    return loaded("pydantic.main", "BaseModel"), loaded("pydantic.v1.main", "BaseModel")


def _is_numpys(value: Any) -> bool:
    return isinstance(value, (loaded("numpy", "ndarray"), loaded("numpy", "generic")))


def _is_basic(value: Any) -> bool:
    """Whether it is of a type that the encode hook is not asked about."""
    if isinstance(value, int):
        return int(value) in _INTEGERS
    if isinstance(value, datetime):
        return value.tzinfo is not None and value.utcoffset() is not None  # pandas's NaT raises
    if _is_numpys(value) and not isinstance(value, _PLAIN):
        return _arrays.is_basic(value)
    return isinstance(value, (*_PLAIN, Ext, memoryview, Mapping))


def _from_table(value: Any, encode: Hook | None, pack: Pack) -> Any:
    if isinstance(value, (*_PLAIN, Ext)):
        return value
    if isinstance(value, int):
        return value if int(value) in _INTEGERS else _from_integer(int(value))
    if isinstance(value, Enum):
        return simplify(value.value, encode, pack)
    if isinstance(value, (date, time, timedelta)):
        return _from_time(value)
    if isinstance(value, memoryview):
        return value.tobytes()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset)):
        return _from_set(value, pack)
    if _is_numpys(value):
        return _arrays.simplify(value, pack)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return _from_library(value, encode, pack)


def _from_library(value: Any, encode: Hook | None, pack: Pack) -> Any:
    if isinstance(value, loaded("decimal", "Decimal")):
        return _text(Kind.DECIMAL, loaded("decimal", "Decimal").__str__(value))
    if isinstance(value, loaded("uuid", "UUID")):
        return _text(Kind.UUID, loaded("uuid", "UUID").__str__(value))
    if isinstance(value, loaded("pathlib", "PurePath")):
        return str(value)
    if isinstance(value, pydantic_bases()):
        dump = getattr(value, "model_dump", None) or value.dict  # pydantic 2, or 1
        return simplify(dump(by_alias=True), encode, pack)
    if isinstance(value, (loaded("pydantic.networks", "_BaseUrl"), loaded("pydantic_core", "Url"))):
        return str(value)
    raise _unknown(value)


def _unknown(value: Any) -> TypeError:
    return refusal(f"a value of type {type(value).__qualname__}")


def _text(kind: Kind, text: str) -> Typed:
    return Typed(kind, text.encode())


def _from_integer(value: int) -> Typed:
    return Typed(Kind.INTEGER, value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True))


def _from_set(value: set[Any] | frozenset[Any], pack: Pack) -> Typed:
    """In an order that every process agrees on: a job or a quarantine is known by its bytes."""
    kind = Kind.SET if isinstance(value, set) else Kind.FROZEN_SET
    if set(map(type, value)) in ({int}, {str}):
        return Typed(kind, nested(pack, sorted(value)))
    members = sorted(nested(pack, member) for member in value)
    return Typed(kind, _ARRAY_HEAD.pack(_ARRAY32, len(members)) + b"".join(members))


def _from_time(value: date | time | timedelta) -> Ext | Typed:
    if isinstance(value, timedelta):
        return _text(Kind.DURATION, write_duration(value))
    if isinstance(value, datetime):
        if value != value:  # pandas's NaT, which only claims to be one
            raise _unknown(value)
        if value.utcoffset() is not None:
            return _from_datetime(value)
        return _text(Kind.DATETIME, datetime.isoformat(value) + _FOLD * value.fold)
    if isinstance(value, date):
        return _text(Kind.DATE, date.isoformat(value))
    if value.tzinfo is not None and value.utcoffset() is None:
        raise refusal("a time in a zone whose offset depends on the date")
    return _text(Kind.TIME, time.isoformat(value) + _FOLD * value.fold)


def _from_typed(data: memoryview, unpack: Unpack) -> Any:
    kind, body = data[0] if data else 0, data[1:]
    if kind == Kind.ARRAY:
        return _arrays.revive(body, unpack)
    if kind == Kind.INTEGER and body:
        return int.from_bytes(body, "big", signed=True)
    if kind in (Kind.SET, Kind.FROZEN_SET):
        return _to_set(set if kind == Kind.SET else frozenset, unpack_list(unpack, body))
    if kind not in _READERS:
        raise ValueError(f"a typed value is malformed, or its kind {kind} is not known")
    text = str(body, "ascii")
    value = _READERS[kind](text.removesuffix(_FOLD))
    return value.replace(fold=1) if text.endswith(_FOLD) and hasattr(value, "fold") else value


def _to_set(make: Callable[[Any], Any], members: list[Any]) -> Any:
    """No set can hold what dataclasses become, so theirs stays a list."""
    try:
        return make(map(as_key, members))
    except (TypeError, ValueError):
        return members


def _from_datetime(value: datetime) -> Ext:
    since = value - _EPOCH
    seconds = since.days * 86400 + since.seconds
    nanoseconds = since.microseconds * 1000
    if 0 <= seconds < 2**32 and nanoseconds == 0:
        return Ext(_TIMESTAMP, struct.pack(">I", seconds))
    if 0 <= seconds < 2**34:
        return Ext(_TIMESTAMP, struct.pack(">Q", nanoseconds << 34 | seconds))
    return Ext(_TIMESTAMP, struct.pack(">Iq", nanoseconds, seconds))


def _split_timestamp(data: bytes) -> tuple[int, int]:
    if len(data) in (4, 8):
        nanoseconds, seconds = divmod(int.from_bytes(data, "big"), 2**34)
    elif len(data) == 12:
        nanoseconds, seconds = struct.unpack(">Iq", data)
    else:
        raise ValueError(f"a timestamp has 4, 8 or 12 bytes, not {len(data)}")
    if nanoseconds >= 10**9:
        raise ValueError(f"a timestamp cannot have {nanoseconds} nanoseconds")
    return seconds, nanoseconds


def _to_datetime(data: bytes) -> datetime:
    seconds, nanoseconds = _split_timestamp(data)
    try:
        return _EPOCH + timedelta(seconds=seconds, microseconds=nanoseconds // 1000)
    except OverflowError:
        raise ValueError("a timestamp is outside the years 1 to 9999") from None


@functools.cache
def import_msgpack() -> Any:
    try:
        return __import__("msgpack")  # which waits, if another thread is importing it
    except ImportError as error:
        raise ImportError("mwpool's clients need the msgpack package; workers do not") from error


class Packing:
    """Encodes values for a client, and keeps large arrays out of msgpack's own copying."""

    made_containers = False  # so a value may nest deeper than its lists and dicts show

    def __init__(self, encode: Hook | None) -> None:
        self._encode = encode
        self._large: list[Typed] = []
        self._mark = b""  # stands in the packed bytes for each of those

    def parts(self, value: Any) -> list[Buffer]:
        """Its encoding, in pieces that no later change to the value can alter."""
        packed = import_msgpack().packb(value, default=self._default)
        if not self._large:
            return [packed]
        first, *rest = packed.split(import_msgpack().packb(import_msgpack().ExtType(0, self._mark)))
        parts = [first]
        for typed, after in zip(self._large, rest):
            parts.append(_EXTENSION_HEAD.pack(_EXT32, typed.size, EXTENSION))
            parts += [
                _arrays.private_copy(p) if isinstance(p, memoryview) else p for p in typed.parts
            ]
            parts.append(after)
        self._large.clear()
        return parts

    def _default(self, unknown: Any) -> Any:
        msgpack = import_msgpack()
        simple = simplify(unknown, self._encode, lambda inner: pack(inner, self._encode))
        if isinstance(simple, Typed):
            return self._extension(simple)
        if not isinstance(simple, Ext):
            self.made_containers |= isinstance(simple, (list, tuple, dict))
            return simple
        if simple.code == _TIMESTAMP:
            return msgpack.Timestamp(*_split_timestamp(simple.data))
        return msgpack.ExtType(simple.code, simple.data)

    def _extension(self, typed: Typed) -> Any:
        if typed.size < _LARGE:
            # The constructor allows only applications' codes.
            return import_msgpack().ExtType._make((EXTENSION, b"".join(typed.parts)))
        if typed.size >= 2**32:
            raise ValueError(f"a value takes {typed.size} bytes, and MessagePack ends at 4G")
        self._mark = self._mark or os.urandom(16)
        self._large.append(typed)
        return import_msgpack().ExtType(0, self._mark)


def pack(value: Any, encode: Hook | None = None) -> bytes:
    """Encode one value. Raises TypeError or ValueError, with the reason, if it cannot be."""
    return b"".join(Packing(encode).parts(value))


def unpack(data: Buffer, decode: Hook | None = None) -> Any:
    """Decode exactly one value. Raises ValueError, or what the hook raises, if it cannot be."""

    def to_dict(pairs: Any) -> Any:
        pairs = list(pairs)
        try:
            result = dict(pairs)
        except TypeError:
            result = {as_key(key): item for key, item in pairs}
        return result if decode is None else decode(result)

    def to_value(code: int, body: Buffer) -> Any:
        return revive(code, body, decode, lambda held: unpack(held, decode))

    if len(data) > _LARGE and data[0] == _EXT32:  # such as an array, which msgpack would copy first
        _, size, code = _EXTENSION_HEAD.unpack_from(data)
        if size == len(data) - _EXTENSION_HEAD.size:
            return to_value(code, memoryview(data)[_EXTENSION_HEAD.size :])
    try:
        return import_msgpack().unpackb(
            data,
            ext_hook=to_value,
            object_pairs_hook=to_dict,
            strict_map_key=False,
            timestamp=3,  # as an aware datetime
        )
    except OverflowError as error:
        raise ValueError("a timestamp is outside the years 1 to 9999") from error


def outline(data: bytes) -> Any:
    """Of what has just been packed: its arrays and maps, all as lists, with nothing revived."""
    return import_msgpack().unpackb(
        data,
        raw=True,
        strict_map_key=False,
        ext_hook=lambda *_: None,
        object_pairs_hook=lambda pairs: [each for pair in pairs for each in pair],
    )
