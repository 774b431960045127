"""Replace a worker whose shared threads are all stuck in work that has no limit.

A background task or a WebSocket may run for ever, and so may a thread that its request has given up
on. Once such work fills a pool of threads, each view that needs one times out at an `await`, which
costs no worker. So after a timeout each pool is given a trifle to do.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .._worker import _native
from . import offloads, stuck


class _Pool(NamedTuple):
    owner: str
    threads: Iterable[threading.Thread]
    run: Callable[[Callable[[], object]], Awaitable[object]]


_checks: dict[str, asyncio.Task[None]] = {}


def check_pools(loop: asyncio.AbstractEventLoop) -> None:
    """At most one check of each is under way, however many requests time out."""
    for pool in _pools(loop):
        if pool.owner not in _checks:
            _checks[pool.owner] = contextvars.Context().run(loop.create_task, _check(pool))


def _pools(loop: Any) -> Iterator[_Pool]:
    if anyio := sys.modules.get("anyio.to_thread"):
        yield _Pool("AnyIO", _threads_named("AnyIO"), anyio.run_sync)
    # Channels runs all of its consumers' synchronous code on this one thread.
    adapter = getattr(sys.modules.get("asgiref.sync"), "SyncToAsync", None)
    executors = {
        "asgiref": getattr(adapter, "single_thread_executor", None),
        "asyncio": loop._default_executor,
    }
    for owner, executor in executors.items():
        if threads := getattr(executor, "_threads", None):
            yield _Pool(owner, threads, functools.partial(loop.run_in_executor, executor))


def _threads_named(prefix: str) -> Iterator[threading.Thread]:
    yield from (each for each in threading.enumerate() if each.name.startswith(prefix))


async def _check(pool: _Pool) -> None:
    """One that merely has a long queue is left alone: its threads move on to other work."""
    try:
        idents = {each.ident for each in list(pool.threads)}
        before = _work_by_thread() if idents else {}
        if not idents or await _has_room(pool):
            return
        after = _work_by_thread()
        if all(after.get(ident) is before.get(ident) for ident in idents):
            stuck.retire(f"every one of {pool.owner}'s threads is stuck")
    finally:
        del _checks[pool.owner]


async def _has_room(pool: _Pool) -> bool:
    """Any view that is ahead in its queue has been cancelled within the limit."""
    limit = (_native.setting("timeout_ns") + _native.setting("close_timeout_ns")) / 1e9
    try:
        await asyncio.wait_for(pool.run(int), limit)
    except asyncio.TimeoutError:
        return False
    return True


def _work_by_thread() -> dict[int | None, object]:
    return {each.ident: each.context for some in offloads.by_request().values() for each in some}
