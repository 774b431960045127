"""Send the items of a handler's iterator, in slices between which the worker's loop turns.

A slice ends after about a millisecond, or when the reader is behind.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterator,
    Mapping,
)
from time import monotonic
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any

from .._codec import pydantic_bases
from .._errors import Error
from . import _native, chains
from .failures import Stopped, Unsendable

if TYPE_CHECKING:
    import asyncio

SLICE = 0.001

has_encode_hook = False
_generators: dict[int, Any] = {}  # by request
_awaiting_room: dict[int, asyncio.Future[None]] = {}


class Steps:
    """A plain function's stream. The extension takes one step whenever there is room."""

    def __init__(self, steps: Iterator[None]) -> None:
        self._steps = steps

    def __iter__(self) -> Steps:
        return self

    def __next__(self) -> None:
        next(self._steps)


def is_stream(result: object) -> bool:
    """An encode hook may make something of an iterator, so it is left all but generators."""
    kind: type = type(result)
    if kind is GeneratorType or kind is AsyncGeneratorType:
        return True
    return not has_encode_hook and _is_only_iterator(kind)


@functools.lru_cache(256)
def _is_only_iterator(kind: type) -> bool:
    """Not one that is also a value. Nor a file, whose lines are seldom what was meant."""
    values = (io.IOBase, Mapping, list, tuple, *pydantic_bases())
    is_value = issubclass(kind, values) or dataclasses.is_dataclass(kind)
    return issubclass(kind, (Iterator, AsyncIterator)) and not is_value


def steps_of(request: int, result: Any) -> Steps | None:
    """For what a plain function has returned. None if that is no stream."""
    if type(result) is Steps:
        return result
    if not is_stream(result):
        return None
    generator = _generator_of(result)
    send = _on_own_loop if type(generator) is AsyncGeneratorType else _slices
    return Steps(send(request, generator))


def _generator_of(iterator: Any) -> Any:
    """To close it closes the iterator, if that can be closed."""
    if type(iterator) in (GeneratorType, AsyncGeneratorType):
        return iterator
    return _each_async(iterator) if isinstance(iterator, AsyncIterator) else _each(iterator)


def _each(iterator: Iterator[Any]) -> Generator[Any, None, None]:
    try:
        for item in iterator:  # noqa: UP028 - `yield from` would close it a second time
            yield item
    finally:
        if close := getattr(iterator, "close", None):
            close()


async def _each_async(iterator: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
    try:
        async for item in iterator:
            yield item
    finally:
        if close := getattr(iterator, "aclose", None):
            await close()


async def send_all(request: int, iterator: Any) -> None:
    """In the request's task, where to stop is to be cancelled."""
    import asyncio

    generator = _generator_of(iterator)
    try:
        if type(generator) is AsyncGeneratorType:
            await _send_async(request, generator, lambda: _room(request))
            return
        with contextlib.closing(_slices(request, generator)) as slices:
            for _ in slices:
                await _room(request)
    except Stopped:
        raise asyncio.CancelledError from None


def _slices(request: int, generator: Generator[Any, None, Any]) -> Generator[None, None, None]:
    with _sending(request, generator), contextlib.closing(generator):
        _native.await_room(request)  # from now on, to send never waits
        until = monotonic() + SLICE
        for item in generator:
            if not _send(request, item) or monotonic() > until:
                yield
                until = _next_slice(request)


async def _send_async(
    request: int, generator: AsyncGenerator[Any, None], pause: Callable[[], Awaitable[None]]
) -> None:
    with _sending(request, generator):
        try:
            until = monotonic() + SLICE
            async for item in generator:
                if not _send(request, item) or monotonic() > until:
                    await pause()
                    until = _next_slice(request)
        finally:
            await generator.aclose()


def _on_own_loop(request: int, generator: AsyncGenerator[Any, None]) -> Iterator[None]:
    """The worker's loop is not a plain function's. This is one step, so sending waits for room."""
    import asyncio

    asyncio.run(_send_async(request, generator, lambda: asyncio.sleep(0)))
    yield from ()


@contextlib.contextmanager
def _sending(request: int, generator: object) -> Iterator[None]:
    _native.mark_stream(request)
    _generators[request] = generator
    try:
        yield
    except Error as error:
        if error.code == "cancelled" and _native.cancelled(request):  # from a nested call
            raise Stopped from None
        raise
    finally:
        del _generators[request]


def _send(request: int, item: Any) -> bool:
    """Whether there is room for another."""
    try:
        return _native.send(request, item)
    except Exception as error:
        _stop_if_cancelled(request)
        raise Unsendable.because("an item", error) from error


def _next_slice(request: int) -> float:
    _stop_if_cancelled(request)
    return monotonic() + SLICE


def _stop_if_cancelled(request: int) -> None:
    if _native.cancelled(request):
        _native.ignore_cancel(request)  # to cancel its task now would cut a `finally` short
        raise Stopped from None


async def _room(request: int) -> None:
    import asyncio

    future = _awaiting_room[request] = asyncio.get_running_loop().create_future()
    try:
        if _native.await_room(request):
            await future
    finally:
        del _awaiting_room[request]


def is_held(request: int) -> bool:
    """Whether its task waits for its reader, and so is spending none of its timeout."""
    return request in _awaiting_room


def room_came(request: int) -> None:
    future = _awaiting_room.get(request)
    if future is not None and not future.done():
        future.set_result(None)


def report() -> str:
    """Where each generator is that waits at a `yield`, and so is on no stack and in no task."""
    parts = []
    for request, generator in _generators.items():
        info = _native.info(request)
        if info and not getattr(generator, "gi_running", getattr(generator, "ag_running", False)):
            title = f"Generator of request {info[0]} ({info[1]}), at a yield:"
            parts.append(f"{chains.describe_frames(title, generator)}\n")
    return "".join(parts)
