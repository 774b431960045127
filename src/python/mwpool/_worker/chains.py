"""Say where a suspended task or generator is waiting. No thread's stack shows that."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from types import AsyncGeneratorType, FrameType
from typing import TYPE_CHECKING, Any

from . import _native
from .failures import is_ours

if TYPE_CHECKING:
    import asyncio

_FRAMES_MAX = 64
_REQUESTS_MAX = 200  # more would not fit in the notes
# The attributes for its frame and for what it awaits, of each kind of suspended code.
_LINKS = (("cr_frame", "cr_await"), ("gi_frame", "gi_yieldfrom"), ("ag_frame", "ag_await"))


def report(by_request: dict[int, list[asyncio.Task[Any]]], others: list[asyncio.Task[Any]]) -> str:
    """`by_request` has the oldest first. Of too many, those go: they are likely WebSockets."""
    kept = sorted(by_request, key=_native.cancelled)[-_REQUESTS_MAX:]
    lines = []
    for request in sorted(kept, key=_native.cancelled, reverse=True):
        if info := _native.info(request):
            name = one_line(info[5].get("http", info[1]) if info[1].endswith(".http") else info[1])
            state = ", cancelled" if _native.cancelled(request) else ""
            lines.append(f"Coroutines of request {info[0]} ({name}{state}):")
            lines += map(describe, by_request[request])
    if len(kept) < len(by_request):
        lines.insert(0, f"({len(by_request) - len(kept)} older requests are left out)")
    if others:
        lines += ["Coroutines of no request:", *map(describe, others[:_REQUESTS_MAX])]
    return "".join(f"{line}\n" for line in lines)


def describe(task: asyncio.Task[Any]) -> str:
    return describe_frames(f"{task.get_name()} (most recent await first):", task.get_coro())


def describe_frames(title: str, suspended: object) -> str:
    """Its chain of frames, in the form and order of the threads' stacks beside it."""
    return describe_stack(title, _frames(suspended))


def describe_stack(title: str, outermost_first: Iterable[FrameType]) -> str:
    chain = [frame for frame in outermost_first if not is_ours(frame.f_code.co_filename)]
    lines = [
        f'  File "{frame.f_code.co_filename}", line {frame.f_lineno} in {frame.f_code.co_name}'
        for frame in reversed(chain[-_FRAMES_MAX:])
    ]
    return "\n".join(map(one_line, [title, *lines]))


def one_line(text: str) -> str:
    """A name with a newline in it could otherwise pass for frames of the stack."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _frames(suspended: object) -> Iterator[FrameType]:
    while links := next((links for links in _LINKS if getattr(suspended, links[0], None)), None):
        yield getattr(suspended, links[0])
        suspended = _behind(getattr(suspended, links[1]))


def _behind(awaited: object) -> object:
    """An async generator is awaited through an object that names it only to the collector."""
    if type(awaited).__name__ not in ("async_generator_asend", "async_generator_athrow"):
        return awaited
    referents = gc.get_referents(awaited)
    return next((each for each in referents if type(each) is AsyncGeneratorType), None)
