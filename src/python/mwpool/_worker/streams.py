"""Send the items of a handler's generator, in slices between which the worker's loop turns.

A slice ends after about a millisecond, or when the reader is behind.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from time import monotonic
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any

from .._errors import Error
from . import _native, chains
from .failures import Stopped, Unsendable

if TYPE_CHECKING:
    import asyncio

SLICE = 0.001
GENERATORS = (GeneratorType, AsyncGeneratorType)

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


def steps_of(request: int, result: Any) -> Steps:
    """For what a plain function has returned: one of GENERATORS, or its Steps already."""
    if type(result) is AsyncGeneratorType:
        return Steps(_on_own_loop(request, result))
    return result if type(result) is Steps else Steps(_slices(request, result))


async def send_all(request: int, generator: Any) -> None:
    """In the request's task, where to stop is to be cancelled."""
    import asyncio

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
