"""Read the answers to a handler's own calls, and the items of the streams that it asks for."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Generator
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._errors import error_from_wire
from . import _native, current
from .streams import SLICE

if TYPE_CHECKING:
    from .loop import Loop

# The method, its positional and named arguments, and the timeout in milliseconds.
Call = tuple[str, tuple[Any, ...], dict[str, Any], int]

# The runtime only borrows a callback, so it is held here until its stream is closed.
_callbacks: dict[int, object] = {}


def result_of(answer: tuple[bool, bytes]) -> Any:
    failed, encoded = answer
    if failed:
        raise error_from_wire(_native.decode_error(encoded))
    return _native.decode(encoded)


def items(call: Call) -> Generator[Any, None, None]:
    stream = _native.open_stream(current.live_request(), *call, None)
    try:
        while isinstance(piece := _native.next_item(stream), bytes):
            yield _native.decode(piece)
    finally:
        _native.close_stream(stream)
    assert piece is not None  # with no callback, it blocks
    result_of(piece)


async def items_async(call: Call, loop: Loop | None) -> AsyncGenerator[Any, None]:
    import asyncio

    if loop is None or not loop.resumed:  # as for acall, nothing would deliver the items
        with contextlib.closing(items(call)) as blocking:
            for item in blocking:
                yield item
        return
    arrival = asyncio.Event()
    callback = arrival.set
    stream = _native.open_stream(current.live_request(), *call, callback)
    _callbacks[stream] = callback
    try:
        until = monotonic() + SLICE
        while not isinstance(piece := _native.next_item(stream), tuple):
            if piece is None:
                arrival.clear()
                await arrival.wait()
                until = monotonic() + SLICE
                continue
            yield _native.decode(piece)
            if monotonic() > until:  # a source that is always ahead must not keep the loop
                await asyncio.sleep(0)
                until = monotonic() + SLICE
    finally:
        _native.close_stream(stream)
        del _callbacks[stream]
    result_of(piece)
