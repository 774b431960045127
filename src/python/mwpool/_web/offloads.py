"""Find the threads that work for each request, from their stacks alone.

To note each piece of work as it is handed over would cost every request, and would need a hook in
each library. But all of them run it in a copy of the request's context, or answer through a future
that remembers that context, and their outermost frames hold one or the other.
"""

from __future__ import annotations

import contextvars
import functools
import sys
import threading
from collections.abc import Iterator
from types import BuiltinMethodType, FrameType
from typing import Any

from .._worker import chains, current, snapshot

_OUTER_FRAMES = 8
# Where a thread of asgiref's, or of anyio's, waits for a coroutine that it has given to the loop.
_LOOP_WAITS = ("run_until_future", "run_async_from_thread")


class Offload:
    """A thread, as it was when it was found."""

    def __init__(self, ident: int, innermost: FrameType | None) -> None:
        self.ident = ident
        self.context: contextvars.Context | None = None  # each piece of work has its own
        self.frames: list[FrameType] = []  # outermost first
        while innermost is not None:
            self.frames.append(innermost)
            innermost = innermost.f_back
        self.frames.reverse()

    @functools.cached_property
    def waits_for_loop(self) -> bool:
        for frame in reversed(self.frames):
            path = frame.f_code.co_filename
            if not snapshot.is_standard(path) or "-packages/" in path:
                return frame.f_code.co_name in _LOOP_WAITS
        return False

    def describe(self) -> str:
        name = next((each.name for each in threading.enumerate() if each.ident == self.ident), "")
        return chains.describe_stack(f'Thread "{name}" (most recent call first):', self.frames)

    def find_request(self) -> int:
        for frame in self.frames[:_OUTER_FRAMES]:
            for value in list(frame.f_locals.values()):
                for context in _contexts_in_use(value):
                    if request := context.get(current.owner, 0):
                        self.context = context
                        return request
        return 0


def by_request() -> dict[int, list[Offload]]:
    found: dict[int, list[Offload]] = {}
    for ident, frame in sys._current_frames().items():
        if ident != threading.get_ident():
            thread = Offload(ident, frame)
            found.setdefault(thread.find_request(), []).append(thread)
    return found


def _contexts_in_use(value: Any) -> Iterator[contextvars.Context]:
    """By exact types: `isinstance` would wake a lazy proxy."""
    kind = type(value)
    if kind is contextvars.Context:
        if _is_entered(value):
            yield value
    elif kind is functools.partial:
        yield from _contexts_in_use(value.func)
    elif kind is BuiltinMethodType:
        yield from _contexts_in_use(value.__self__)
    elif kind.__name__ == "_WorkItem" and kind.__module__ == "concurrent.futures.thread":
        yield from _contexts_in_use(getattr(value, "fn", None))
        yield from _contexts_awaiting(value.future)


def _is_entered(context: contextvars.Context) -> bool:
    """An idle thread may still hold the context of its last work."""
    try:
        context.run(int)
    except RuntimeError:
        return True
    return False


def _contexts_awaiting(future: Any) -> Iterator[contextvars.Context]:
    """`run_in_executor` copies no context, but its future's callbacks each have one."""
    asyncio = sys.modules["asyncio"]
    for callback in list(future._done_callbacks):
        for cell in getattr(callback, "__closure__", None) or ():
            try:
                chained = cell.cell_contents
            except ValueError:
                continue
            if type(chained) is asyncio.Future:
                yield from (context for _, context in chained._callbacks or ())
