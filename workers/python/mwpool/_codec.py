"""The table of types: how Python values become MessagePack values, and back.

Workers convert the plain types in C and come here for the rest. Clients use `pack`, `unpack` and
`unpacker`, which alone need the msgpack package. So both sides follow the one table.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

# `encode` gets each value that the table lacks and returns a stand-in, or raises TypeError.
# `decode` gets each dict and each Ext, innermost first, and returns it or a replacement.
Hook = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_TIMESTAMP = -1
_INTEGERS = range(-(2**63), 2**64)
_PLAIN = (type(None), bool, float, str, bytes, bytearray, list, tuple, dict)


@dataclass(frozen=True)
class Ext:
    """A MessagePack extension value. Codes from 0 to 127 are for applications."""

    code: int
    data: bytes

    def __post_init__(self) -> None:
        if not isinstance(self.code, int) or not -128 <= self.code <= 127:
            raise ValueError(f"an Ext's code is from -128 to 127, not {self.code!r}")
        if not isinstance(self.data, bytes):
            raise TypeError(f"an Ext's data is bytes, not {type(self.data).__name__}")


def simplify(value: Any, encode: Hook | None = None) -> Any:
    """Turn a value into an Ext or a plain type; the items of a container are left for later."""
    try:
        return _from_table(value)
    except TypeError as refusal:
        if encode is None:
            raise refusal from None
    return _from_table(encode(value))


def revive(code: int, data: bytes, decode: Hook | None = None) -> Any:
    """Turn an extension value into what Python code sees."""
    if code == _TIMESTAMP:
        return _to_datetime(data)
    return Ext(code, data) if decode is None else decode(Ext(code, data))


def apply_hook(value: Any, decode: Hook | None) -> Any:
    """For users' data inside a record of the pool's, which itself is decoded without the hook."""
    return value if decode is None or value is None else unpack(pack(value), decode)


def as_key(key: Any) -> Any:
    """Make a decoded map key hashable."""
    if isinstance(key, dict):
        raise ValueError("a map cannot be the key of a map")
    return tuple(as_key(item) for item in key) if isinstance(key, list) else key


def _from_table(value: Any) -> Any:
    if isinstance(value, (*_PLAIN, Ext)):
        return value
    if isinstance(value, int):
        if int(value) in _INTEGERS:
            return value
        raise _refusal(f"an integer of {value.bit_length()} bits, past MessagePack's 64")
    if isinstance(value, datetime):
        return _from_datetime(value)
    if isinstance(value, memoryview):
        return value.tobytes()
    if isinstance(value, Mapping):
        return dict(value)
    numpy = sys.modules.get("numpy")
    # Not the kinds whose tolist() loses their meaning, as datetime64[ns] does.
    if numpy and isinstance(value, (numpy.generic, numpy.ndarray)) and value.dtype.kind in "biufSU":
        plain = value.tolist()
        return float(plain) if isinstance(plain, numpy.floating) else plain
    raise _refusal(f"a value of type {type(value).__qualname__}")


def _refusal(what: str) -> TypeError:
    return TypeError(f"cannot encode {what}; convert it, or give an encode hook")


def _from_datetime(value: datetime) -> Ext:
    if value.utcoffset() is None:
        raise _refusal("a naive datetime, which has no time zone")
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


def _msgpack() -> Any:
    try:
        return sys.modules.get("msgpack") or __import__("msgpack")
    except ImportError as error:
        raise ImportError("mwpool's clients need the msgpack package; workers do not") from error


def pack(value: Any, encode: Hook | None = None) -> bytes:
    """Encode one value. Raises TypeError or ValueError, with the reason, if it cannot be."""
    msgpack = _msgpack()

    def default(unknown: Any) -> Any:
        simple = simplify(unknown, encode)
        if not isinstance(simple, Ext):
            return simple
        if simple.code == _TIMESTAMP:
            return msgpack.Timestamp(*_split_timestamp(simple.data))
        return msgpack.ExtType(simple.code, simple.data)

    packed: bytes = msgpack.packb(value, default=default)
    return packed


def _unpack_options(decode: Hook | None) -> dict[str, Any]:
    def to_dict(pairs: Any) -> Any:
        pairs = list(pairs)
        try:
            result = dict(pairs)
        except TypeError:
            result = {as_key(key): item for key, item in pairs}
        return result if decode is None else decode(result)

    return {
        "ext_hook": lambda code, data: revive(code, data, decode),
        "object_pairs_hook": to_dict,
        "strict_map_key": False,
        "timestamp": 3,  # as an aware datetime
    }


def unpack(data: bytes | bytearray | memoryview, decode: Hook | None = None) -> Any:
    """Decode exactly one value. Raises ValueError, or what the hook raises, if it cannot be."""
    try:
        return _msgpack().unpackb(data, **_unpack_options(decode))
    except OverflowError as error:
        raise ValueError("a timestamp is outside the years 1 to 9999") from error


def unpacker(decode: Hook | None = None, **options: Any) -> Any:
    """A msgpack.Unpacker that follows the table. `options` are its own, such as max_buffer_size."""
    return _msgpack().Unpacker(**_unpack_options(decode), **options)
