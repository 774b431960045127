"""The joblib backend "mwpool", which importing this module registers.

import joblib, mwpool.joblib

with joblib.parallel_config(backend="mwpool"):
    search = GridSearchCV(model, grid, n_jobs=-1).fit(X, y)
"""

from __future__ import annotations

import concurrent.futures
import copy
import functools
import multiprocessing
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import joblib
from joblib._parallel_backends import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
)

from ._executor import reuse
from ._executor.sharing import Sharing, this_thread

__all__ = ["Backend"]

_EXECUTOR_OPTIONS = ("initializer", "initargs", "max_tasks_per_child", "kill_memory", "retries")
_OPTIONS = (*_EXECUTOR_OPTIONS, "idle_worker_timeout")
_IDLE_SECONDS = 300
_KILL_SECONDS = 5

_Batch = Callable[[], list[Any]]
_Callback = Callable[[Future[Any]], object]


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs each batch of a Parallel call as one task of a mwpool.ProcessPoolExecutor."""

    supports_inner_max_num_threads = True
    supports_retrieve_callback = True
    supports_timeout = True

    def __init__(
        self,
        nesting_level: int | None = None,
        inner_max_num_threads: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        for name in options.keys() - _OPTIONS:
            raise TypeError(f"the backend mwpool takes {', '.join(_OPTIONS)}, but not {name}")
        self.parallel: Any = None
        self._options = options
        self._call: _Call | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None:
            return 1
        return n_jobs if n_jobs > 0 else max(int(joblib.cpu_count()) + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **options: Any) -> int:
        self._workers = self.effective_n_jobs(n_jobs)
        if self._workers == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        if self.parallel is not parallel:
            # All the Parallels within a parallel_config get one backend, though they may overlap.
            own = copy.copy(self)
            own.parallel, own._call = parallel, None
            raise FallbackToBackend(own)
        self._options = {**self._options, **options}
        return self._workers

    def start_call(self) -> None:
        self.stop_call()
        options = {name: self._options[name] for name in _EXECUTOR_OPTIONS if name in self._options}
        executor = reuse.acquire(self._workers, self._prepare_worker_env(self._workers), options)
        self._call = _Call(executor, Sharing(self._options.get("max_nbytes")))

    def submit(self, func: _Batch, callback: _Callback | None = None) -> Future[Any]:
        call = self._call
        return call.submit(func, callback) if call else _failed(RuntimeError("the call has ended"))

    def apply_async(self, func: _Batch, callback: _Callback | None = None) -> Future[Any]:
        """What joblib calls before 1.5. Before 1.3 it waits by the result's `get`."""
        future: Any = self.submit(func, callback)
        future.get = functools.partial(_get, future)
        return future  # type: ignore[no-any-return]

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def stop_call(self) -> None:
        call, self._call = self._call, None
        if call:
            call.end()
            seconds = self._options.get("idle_worker_timeout")
            reuse.release(call.executor, _IDLE_SECONDS if seconds is None else seconds)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.stop_call()

    def terminate(self) -> None:
        self.stop_call()
        self.reset_batch_stats()


class _Call:
    """The tasks of one call of a Parallel.

    Its callbacks have a thread of their own, since they draw on the user's iterator. That may wait
    for another call's results, which the executor's thread has to deliver.
    """

    def __init__(self, executor: reuse.Reused, sharing: Sharing) -> None:
        self.executor = executor
        self._sharing = sharing
        self._unended: dict[Future[Any], _Callback | None] = {}
        self._ended: queue.SimpleQueue[Future[Any] | None] = queue.SimpleQueue()
        self._is_over = False
        threading.Thread(target=self._call_back, name="mwpool-joblib", daemon=True).start()

    def submit(self, batch: _Batch, callback: _Callback | None) -> Future[Any]:
        try:
            future = self.executor.submit(_Shipped(batch, self._sharing))
        except Exception as error:  # on our thread, nobody would see it
            future = _failed(error)
        finally:
            this_thread.sharing = None
        self._unended[future] = callback
        future.add_done_callback(self._ended.put)
        if self._is_over and not future.done():
            self.executor.kill(future)
        return future

    def _call_back(self) -> None:
        while future := self._ended.get():
            callback = self._unended.pop(future)
            if callback and not self._is_over:
                callback(future)

    def end(self) -> None:
        """Stops what is left of it, and leaves the tasks of other calls alone."""
        self._is_over = True
        self._ended.put(None)
        self._sharing.close()
        left = [future for future in self._unended.copy() if not future.done()]
        for future in reversed(left):  # or one that waits could begin in the place of one killed
            self.executor.kill(future)
        concurrent.futures.wait(left, _KILL_SECONDS)


class _Shipped:
    """A batch that turns sharing on, in whichever thread comes to pickle it."""

    def __init__(self, batch: _Batch, sharing: Sharing) -> None:
        self._batch = batch
        self._sharing = sharing

    def __call__(self) -> list[Any]:
        return _run(self._batch)

    def __reduce__(self) -> tuple[Any, ...]:
        self._sharing.trim()
        this_thread.sharing = self._sharing
        return functools.partial, (_run, self._batch)


def _run(batch: _Batch) -> list[Any]:
    """In the worker, whose next step is to pickle the results."""
    this_thread.sharing = None
    results = batch()
    this_thread.sharing = Sharing()
    return results


def _failed(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def _get(future: Future[Any], timeout: float | None = None) -> Any:
    if not concurrent.futures.wait([future], timeout).done:
        raise multiprocessing.TimeoutError
    return future.result()


joblib.register_parallel_backend("mwpool", Backend)
