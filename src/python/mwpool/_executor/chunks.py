"""Run several calls of a `map` as one task."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

_T = TypeVar("_T")
_Chunk = tuple[tuple[Any, ...], ...]


def split(calls: Iterator[tuple[Any, ...]], size: int) -> Iterator[_Chunk]:
    while chunk := tuple(itertools.islice(calls, size)):
        yield chunk


def run(function: Callable[..., _T], chunk: _Chunk) -> list[_T]:
    return [function(*args) for args in chunk]


def join(results: Iterable[list[_T]]) -> Iterator[_T]:
    """It keeps no result that it has given."""
    for chunk in results:
        chunk.reverse()
        while chunk:
            yield chunk.pop()
