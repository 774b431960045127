"""An executor from its first task to its end: its servers, one after another, and its threads.

The threads hold this and not the executor, so that one which is dropped can be shut down.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from .._errors import Error
from .condition import let_go_of
from .depot import Depot
from .server import Server
from .settings import Settings
from .task import Task

_FRUITLESS_SERVERS_MAX = 3
_FRUITLESS_SECONDS = 60.0
_GRACE_SECONDS = 0.5  # for the `finally` of a task that Ctrl-C has interrupted
_KILL_SECONDS = 3.0
_LOOK_SECONDS = 0.02


class Session:
    def __init__(self, settings: Settings) -> None:
        self.is_disowned = False
        self.outlived: BaseException | None = None  # a Ctrl-C in whose handling a task was given
        self._settings = settings
        self._lock: Any = threading.RLock()  # no task is added once these three have changed
        self._is_closed = self._is_killed = False
        self._broken: tuple[str, BaseException | None] | None = None
        self._ended = threading.Event()
        self._depot = Depot()
        self._threads: list[threading.Thread] = []
        self._has_begun = False
        with self._lock, contextlib.ExitStack() as undo:
            undo.callback(self._depot.close)
            server = Server(settings, self._depot.workers_end)
            for step in (server.close, server.reap, server.kill):
                undo.callback(step)
            self._equip(server, undo)
            self._start_threads()
            undo.pop_all()
            self._has_begun = True

    def _equip(self, server: Server, undo: contextlib.ExitStack) -> None:
        # Imported here, while the server boots on another CPU.
        from concurrent.futures.process import BrokenProcessPool

        from . import inheritance_process
        from .briefing import Briefing
        from .collector import Collector
        from .feeder import Feeder
        from .inheritance_broker import Broker
        from .inheritance_snapshot import Snapshot
        from .namespace_shipper import Shipper

        depot, settings = self._depot, self._settings
        self._broken_class = BrokenProcessPool
        inheritance_process.serve(depot)
        shipper = Shipper(depot)
        self._feeder = Feeder(server, depot, shipper, settings)
        undo.callback(self._feeder.words.close)
        self._collector = Collector(self._feeder, depot)
        snapshot = None if settings.maker is None else Snapshot(settings.maker)
        self._broker = Broker(depot, snapshot, shipper, self._feeder.sending)
        self._broker.keep_spares(settings.workers)
        words = self._feeder.words
        self.briefing = Briefing(settings, depot, shipper, words, self._break, snapshot)

    def _start_threads(self) -> None:
        runs = {"depot": self._depot.serve, "feeder": self._feeder.run, "collector": self._run}
        for name, run in runs.items():
            thread = threading.Thread(None, self._guard, f"mwpool-{name}", [run], daemon=True)
            thread.start()
            self._threads.append(thread)

    def _guard(self, run: Callable[[], None]) -> None:
        """The life of each thread. The tasks depend on all of them."""
        with self._lock:
            if not self._has_begun:  # a later step of the start has failed, and all is undone
                return
        try:
            run()
        except BaseException as error:
            self._fail(error)

    def submit(self, task: Task) -> None:
        with self._lock:
            self._check_open()
            self._feeder.add(task)
            if self._is_closed and task.cancel():  # by a signal handler, just now
                self._check_open()
        self._collector.saw_interrupt = False
        self._feeder.hasten(task)

    def _check_open(self) -> None:
        if self._broken:
            raise self._broken_error()
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def kill_task(self, task: Task) -> bool:
        """One that has begun. If it is not in flight, it has ended or waits for another attempt."""
        if task._failure or task._call is None:
            return False
        task._is_killed = True
        if self._feeder.in_flight.get(ticket := task._ticket) is task:
            self._feeder.request("pool.kill", ticket)
        return True

    def close(self, cancel: bool = False, spared: int = 0) -> None:
        """It ends when its tasks have. The `spared` oldest are not cancelled."""
        with self._lock:
            self._is_closed = True
        if cancel:
            for task in self._feeder.unended()[spared:]:
                task.cancel()
        self._feeder.close()

    def wait(self, until_interrupted: bool = False) -> None:
        """A Ctrl-C meanwhile ends all. So does, on request, one that a task has met."""
        if self._is_in_the_way():
            return
        try:
            with self._standing_aside():
                while not self._ended.wait(_LOOK_SECONDS if until_interrupted else None):
                    if self._collector.saw_interrupt:
                        return self.abort()
        except KeyboardInterrupt:
            self.abort()
            raise
        for thread in self._threads:
            thread.join()

    def abort(self, grace: float = _GRACE_SECONDS) -> None:
        """Cancels the tasks that wait, and kills those that have not ended within `grace`."""
        deadline = time.monotonic() + grace
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._standing_aside())
                self.close(cancel=True)
                self._ended.wait(deadline - time.monotonic())
            finally:
                self._kill()
            if not self._is_in_the_way():
                self._ended.wait(_KILL_SECONDS)

    def _standing_aside(self) -> contextlib.AbstractContextManager[None]:
        tasks = [*self._feeder.tasks(), self._collector.current]
        return let_go_of(task._condition for task in tasks if task)

    def _kill(self) -> None:
        self._is_killed = True
        self._feeder.server.kill()

    def _is_in_the_way(self) -> bool:
        """The end waits for the caller: a callback, or a signal handler within a `submit`."""
        is_within = self._lock._is_owned() or self._feeder.sending._is_owned()
        return is_within or threading.current_thread() in self._threads

    def disown(self) -> None:
        """In a forked child, where none of the threads run."""
        self.is_disowned = True
        self._feeder.words.disown()
        self._feeder.server.disown()
        self._depot.close()

    def has_ended(self) -> bool:
        return self._ended.is_set()

    def why_broken(self) -> str | bool:
        return self._broken[0] if self._broken else False

    def _broken_error(self) -> BaseException:
        assert self._broken
        why, cause = self._broken
        error = self._broken_class(f"the executor cannot run tasks: {why}")
        error.__cause__ = cause
        return error

    def _break(self, why: str, cause: BaseException | None = None) -> None:
        """No further task can begin. The tasks that are running still may end."""
        with self._lock:
            self._broken = self._broken or (why, cause)
        for task in self._feeder.unended():
            if task._give_up():
                task._end(None, self._broken_error())
        self.close()

    def _fail(self, error: BaseException) -> None:
        """Such as no memory, or no descriptor for a new server."""
        try:
            self._break(f"{type(error).__name__}: {error}", error)
        finally:
            self._kill()

    def _run(self) -> None:
        try:
            self._run_servers()
        except BaseException as error:
            self._fail(error)
            self._feeder.server.reap()
        finally:
            with self._lock:  # a submit may be under way, if a signal handler has shut down
                left = self._feeder.unended()
            for task in left:
                task._end(None, self._loss_of(task))
            self._stop_threads()
            self._feeder.server.close()
            self._depot.close()
            self._broker.close()
            self._feeder.release_all()
            self._ended.set()

    def _run_servers(self) -> None:
        fruitless = 0
        while True:
            began = time.monotonic()
            self._collector.run()
            status, log = self._feeder.server.reap()
            if self._is_killed or self._broken or self._feeder.is_drained():
                return
            has_worked = self._collector.has_answers or self._feeder.has_running()
            if has_worked or time.monotonic() - began > _FRUITLESS_SECONDS:
                fruitless = 0
            else:
                fruitless += 1
            why = self._collector.why_unavailable
            if why or fruitless == _FRUITLESS_SERVERS_MAX or status > 0 and not has_worked:
                return self._break(log or why or f"its server ended with status {status}")
            self._replace_server()

    def _replace_server(self) -> None:
        """Something has killed it. The words tell exactly which tasks it had begun."""
        again: list[Task] = []
        lost: list[Task] = []
        with self._feeder.sending:
            old, new = self._feeder.server, Server(self._settings, self._depot.workers_end)
            for task in list(self._feeder.in_flight.values()):
                task._take_back(self._feeder.words)
                (again if self._may_repeat(task) else lost).append(task)
                self._feeder.release(task)
            self._feeder.resend(new, again)
        old.close()
        if self._is_killed:
            new.kill()
        for task in lost:
            task._end(None, self._loss_of(task))

    def _may_repeat(self, task: Task) -> bool:
        return task._starts <= self._settings.retries and not (task._is_killed or task._failure)

    def _loss_of(self, task: Task) -> BaseException:
        if task._failure:
            return task._failure
        if self._broken and not task._is_killed:
            return self._broken_error()
        if self._is_killed or task._is_killed:
            return Error("cancelled", "the task was killed")
        return Error("worker_lost", "the executor's server was killed")

    def _stop_threads(self) -> None:
        self._depot.stop()
        self._feeder.finish()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()
