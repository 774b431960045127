"""The executor as its users see it."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _program
from .._limits import milliseconds
from . import chunks, exits
from .settings import Settings
from .task import Task

if TYPE_CHECKING:
    from .session import Session

_T = TypeVar("_T")


class _Mapper(Executor):
    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **later: Any,  # what later Pythons take, such as `buffersize`
    ) -> Iterator[_T]:
        """As the standard executor's. Each chunk is one task, with one timeout and one fate."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if chunksize == 1:
            return super().map(fn, *iterables, timeout=timeout, **later)
        run = functools.partial(chunks.run, fn)
        parts = chunks.split(zip(*iterables), chunksize)
        return chunks.join(super().map(run, parts, timeout=timeout, **later))


class ProcessPoolExecutor(_Mapper):
    """A concurrent.futures.ProcessPoolExecutor in which a crash or a hang fails only its own task.

    `timeout` limits each task, in seconds from its start. `kill_memory` limits each worker, in
    bytes or as a size such as "2G". A task that such a limit or a crash has ended is run again up
    to `retries` times. With an `mp_context` that does not fork, workers import modules afresh.
    """

    __module__ = "mwpool"

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        timeout: float | None = None,
        kill_memory: int | str | None = None,
        retries: int = 0,
    ) -> None:
        if _program.own() is None:
            raise RuntimeError(f"an executor needs the server, but {_program.MISSING}")
        self._settings = Settings(
            max_workers, initializer, initargs, max_tasks_per_child, timeout, kill_memory, retries
        )
        if getattr(mp_context, "_name", "fork") == "fork":
            self._settings.maker = sys._getframe(1).f_globals.get("__name__", "")
        self._max_workers = self._settings.workers  # libraries such as Dask read this one
        self._session: Session | None = None
        self._is_shut_down = False
        self._mark = object()  # on its futures, which must not keep it alive

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        return self._submit((fn, args, kwargs), self._settings.timeout_ms)

    def options(self, *, timeout: float | None) -> Executor:
        """The same executor, whose `submit` and `map` give their tasks this timeout, or none."""
        return _WithOptions(self, milliseconds("timeout", timeout))

    def kill(self, future: Future[Any]) -> bool:
        """Cancel a task, or if it is running kill its worker. False if it had ended.

        It does not wait. A task that is killed raises mwpool.Error, with the code "cancelled".
        """
        if not isinstance(future, Task) or future._mark is not self._mark:
            raise ValueError(f"{future!r} is not a future of this executor")
        if future.done():
            return False
        session = self._own_session()
        return future.cancel() or session is not None and session.kill_task(future)

    def kill_workers(self) -> None:
        """Shut down at once: cancel the tasks that wait, and kill those that run."""
        if session := self._refuse_tasks():
            session.abort(grace=0)

    terminate_workers = kill_workers

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """As the standard executor's, but it does not wait for long after a Ctrl-C."""
        if session := self._refuse_tasks():
            # A task that has a worker to itself counts as started, even if that is still booting.
            session.close(cancel_futures, spared=self._max_workers)
            if wait:
                _wait(session, sys.exc_info()[1])

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if (session := self._refuse_tasks()) and exits.is_interrupted(session, error):
            session.abort()
        else:
            self.shutdown()

    @property
    def _broken(self) -> str | bool:
        """Private in the standard executor too, but programs read it."""
        session = self._own_session()
        return session is not None and session.why_broken()

    def _refuse_tasks(self) -> Session | None:
        with exits.lock:
            self._is_shut_down = True
            return self._own_session()

    def _own_session(self) -> Session | None:
        """A forked child starts one of its own."""
        return None if self._session is None or self._session.is_disowned else self._session

    def _submit(self, call: tuple[Any, Any, Any], timeout_ms: int) -> Task:
        session = self._session
        if session is None or session.is_disowned or exits.has_begun:
            session = self._start()
        if handling := sys.exc_info()[1]:
            session.outlived = exits.find_interrupt(handling) or session.outlived
        task = Task()
        task._call, task._timeout_ms, task._mark = call, timeout_ms, self._mark
        session.submit(task)
        return task

    def _start(self) -> Session:
        """At the first task, as the standard executor does: globals are then as tasks expect."""
        from .session import Session  # which the client alone cannot import

        with exits.lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if exits.has_begun:
                raise RuntimeError("cannot schedule new futures after interpreter shutdown")
            if session := self._own_session():
                return session
            _flush_output()
            session = self._session = Session(self._settings)
            exits.watch(session)
            weakref.finalize(self, _abandon, session).atexit = False
            return session


class _WithOptions(_Mapper):
    def __init__(self, executor: ProcessPoolExecutor, timeout_ms: int) -> None:
        self._executor = executor
        self._timeout_ms = timeout_ms
        self._max_workers = executor._max_workers

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        return self._executor._submit((fn, args, kwargs), self._timeout_ms)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait, cancel_futures=cancel_futures)


def _wait(session: Session, handling: BaseException | None) -> None:
    """Workers with a handler of their own are spared: their program has a plan for Ctrl-C."""
    if handling is None or session.briefing.handles_interrupts:
        session.wait()
    elif exits.is_interrupted(session, handling):
        session.abort()
    else:  # asyncio, for one, turns Ctrl-C into another exception
        session.wait(until_interrupted=True)


def _abandon(session: Session) -> None:
    if not session.is_disowned:
        session.close()


def _flush_output() -> None:
    """So that it comes ahead of the workers'."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
