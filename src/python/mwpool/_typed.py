"""Typed values: the extension type that carries what MessagePack has no type for.

Its first byte is the kind. docs/values.md says what follows, and src/wire/typed.h has the same
numbers.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar, Union

EXTENSION = -63
DEPTH_MAX = 29  # of a value; the message around it is the thirtieth

Buffer = Union[bytes, bytearray, memoryview]
# Some typed values hold MessagePack. A client has the msgpack package for that, and a worker has C.
Pack = Callable[[Any], bytes]
Unpack = Callable[[Buffer], Any]

A = TypeVar("A")
R = TypeVar("R")

_nesting = threading.local()


class Kind(IntEnum):
    INTEGER = 1
    DECIMAL = 2
    UUID = 3
    DATE = 4
    TIME = 5
    DATETIME = 6
    DURATION = 7
    SET = 8
    FROZEN_SET = 9
    ARRAY = 10


class Typed:
    """A value on its way out. Its parts may be views of the user's own array."""

    __slots__ = ("parts", "size")

    def __init__(self, kind: Kind, *parts: Buffer) -> None:
        self.parts = (bytes([kind]), *parts)
        self.size = sum(map(len, self.parts))


def refusal(what: str) -> TypeError:
    return TypeError(f"cannot encode {what}; convert it, or give an encode hook")


def nested(work: Callable[[A], R], argument: A) -> R:
    """Pack or unpack what a typed value holds, where no other check of depth can see it."""
    depth = getattr(_nesting, "depth", 0)
    if depth >= DEPTH_MAX:
        raise ValueError(f"sets or arrays nest deeper than {DEPTH_MAX} levels, or hold themselves")
    _nesting.depth = depth + 1
    try:
        return work(argument)
    finally:
        _nesting.depth = depth


def unpack_list(unpack: Unpack, data: Buffer) -> list[Any]:
    items = nested(unpack, data)
    if not isinstance(items, list):
        raise ValueError("a typed value is malformed: it should hold a list")
    return items
