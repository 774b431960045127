"""Keep the tasks that wait, and send them a bounded window ahead of the workers.

A task is pickled only when the window has room, so that a thousand tasks with one large argument
do not hold a thousand copies of it.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import msgpack

from .._errors import Error
from . import words
from .depot import Depot, Message, enclose
from .descriptor import Descriptor
from .namespace_shipper import Shipper
from .server import Server
from .settings import Settings
from .task import Task

_REQUEST = 0
_OTHER_MSGID = 0  # no ticket is
_WINDOW_BYTES = 16 << 20
_LARGE_AHEAD = 3  # tasks whose arguments lie in the depot, with no worker yet
_BATCH_SECONDS = 0.0005  # how long a pickled task may wait for others to go with it


class Feeder:
    """Any thread may add a task. `run` is the thread that sends them, and is alone in being allowed
    to block on the server, which stops reading while its answers are not read."""

    def __init__(self, server: Server, depot: Depot, shipper: Shipper, settings: Settings) -> None:
        self.server = server
        self.words = words.Words()
        self.in_flight: dict[int, Task] = {}  # by ticket, oldest first
        self.sending: Any = threading.RLock()  # held from taking a task to having sent it
        self._shipper = shipper
        self._workers = settings.workers
        self._keeps_arguments = settings.retries > 0  # for another attempt
        # kill_memory can tell a page that was read from one that was written only by its copy.
        self._gives_files_away = not (self._keeps_arguments or settings.kill_memory)
        self._queue: deque[Task] = deque()
        self._requests: deque[tuple[int, str, list[object]]] = deque()  # that are not tasks
        self._tickets = deque(words.first_tickets())
        self._unfetched: set[int] = set()
        self._sent_bytes = self._answered_bytes = 0  # each has one writer
        self._fresh = 0  # how many at the head of the queue are older than the shipper's refresh
        self._is_closing = self._is_over = False
        self._pack = msgpack.Packer().pack
        self._bell = threading.Lock()  # free when it has been rung
        depot.services["arguments"] = self._hand_over

    def add(self, task: Task) -> None:
        """By one thread at a time."""
        task._moment = self._shipper.now()
        self._queue.append(task)

    def hasten(self, task: Task) -> None:
        """After `add`. A task that is alone goes from the caller's thread, which saves a wake.
        That never waits for its turn, since it may be the collector."""
        if self.in_flight or len(self._queue) > 1 or self.sending._is_owned():
            self.ring()
            return
        try:
            if self.sending.acquire(False) and not self.in_flight:
                if self._queue and self._queue[0] is task:
                    self._send_alone(task)
        finally:
            try:  # nothing comes first, since a signal handler may raise after any call
                self.sending.release()
            except RuntimeError:  # it was another's
                pass
            self.ring_if_needed()

    def _send_alone(self, task: Task) -> None:
        try:
            self._send_tasks(at_most=1)
        except BaseException:  # from a signal handler, at any point
            task.cancel()
            if self.in_flight:  # perhaps half of it was written; a new server costs no other task
                self.server.kill()
            raise

    def request(self, method: str, *params: object, msgid: int = _OTHER_MSGID) -> None:
        self._requests.append((msgid, method, list(params)))
        self.ring()

    def ring(self) -> None:
        if self._bell.locked():
            try:
                self._bell.release()
            except RuntimeError:  # another thread has just rung
                pass

    def ring_if_needed(self) -> None:
        if self._queue or self._is_closing:
            self.ring()

    def close(self) -> None:
        """No task is added after this, and the server is stopped when all have ended."""
        self._is_closing = True
        self.ring()

    def finish(self) -> None:
        self._is_over = True
        self.ring()

    def tasks(self) -> list[Task]:
        """Those in flight come first. Some may have ended, and one may be there twice."""
        queued = self._queue.copy()  # first, so that one on its way from there is not missed
        return [*self.in_flight.copy().values(), *queued]

    def unended(self) -> list[Task]:
        return list(dict.fromkeys([task for task in self.tasks() if task._call is not None]))

    def run(self) -> None:
        stopped = None
        while self._bell.acquire() and not self._is_over:
            while self._requests or self._queue and self._has_room():
                with self.sending:
                    self._send_requests()
                    self._send_tasks(at_most=words.COUNT)
            with self.sending:
                if self.is_drained() and stopped is not self.server:
                    stopped = self.server
                    self.request("pool.stop")

    def is_drained(self) -> bool:
        return self._is_closing and not self._queue and not self.in_flight

    def has_running(self) -> bool:
        return any(task.running() for task in self.in_flight.copy().values())

    def _has_room(self) -> bool:
        if not self._tickets or len(self._unfetched) >= _LARGE_AHEAD:
            return False
        is_light = self._sent_bytes - self._answered_bytes < _WINDOW_BYTES
        return is_light or len(self.in_flight) <= self._workers

    def _send_requests(self) -> None:
        while self._requests:
            self.server.send(self._pack((_REQUEST, *self._requests.popleft())))

    def _send_tasks(self, at_most: int) -> None:
        deadline = time.monotonic() + _BATCH_SECONDS
        batch: list[bytes] = []
        while self._queue and len(batch) < at_most and self._has_room():
            if not self._fresh:
                self._fresh = len(self._queue)
                self._shipper.refresh()
            self._fresh -= 1
            # It stays in the queue until it is in flight, so that `unended` always finds it.
            if request := self._prepare(self._queue[0]):
                batch.append(request)
            self._queue.popleft()
            if time.monotonic() > deadline:
                break
        if batch:
            self.server.send(b"".join(batch))

    def _prepare(self, task: Task) -> bytes | None:
        moment, task._moment = task._moment, None
        if (call := task._call) is None:
            return None
        try:
            if task._is_killed:  # as it waited for a further attempt
                raise Error("cancelled", "the task was killed")
            draft, shipment = self._shipper.draft_call(call, moment)
            parcel = draft.seal(arrives_once=self._gives_files_away)
        except BaseException as error:
            if not isinstance(error, Exception) and _is_main_thread():  # from a signal handler
                raise
            task._end(None, error)
            return None
        ticket = self._tickets[0]
        if not task._offer(self.words, ticket):
            return None
        if not isinstance(parcel, bytes):
            task._arguments, parcel = parcel, b""
            self._unfetched.add(ticket)
        task._shipment, task._loans = shipment, draft.loans
        task._size = len(parcel) + self._shipper.take_weight()
        self._sent_bytes += task._size
        self.in_flight[self._tickets.popleft()] = task
        params = (ticket, task._timeout_ms, shipment.key if shipment else 0, parcel)
        request: bytes = self._pack((_REQUEST, ticket, "task", params))
        return request

    def _hand_over(self, ticket: int, descriptors: Sequence[Descriptor]) -> Message:
        task = self.in_flight[ticket]
        parcel = task._arguments
        assert parcel is not None
        if not self._keeps_arguments:
            task._arguments = None
        self._unfetched.discard(ticket)
        self.ring_if_needed()
        return enclose(parcel)

    def release(self, task: Task) -> None:
        """The server has answered it, or is gone. Its word is then another's."""
        ticket = task._ticket
        self._answered_bytes += task._size
        self._unfetched.discard(ticket)
        del self.in_flight[ticket]
        self._tickets.append(words.next_ticket(ticket))

    def release_all(self) -> None:
        """At the end, since the executor may be kept for long after."""
        with self.sending:
            self._queue.clear()
            self.in_flight.clear()
            self.words.close()
            del self._shipper

    def resend(self, server: Server, tasks: list[Task]) -> None:
        """Under `sending`, once all that was in flight has been released."""
        self.server = server
        self._requests.clear()
        self._queue.extendleft(reversed(tasks))
        self._fresh = 0
        self.ring()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
