"""Read a server's answers, and end each task by its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from pickle import loads
from typing import Any

import msgpack

from .._errors import Error
from . import errors
from .depot import NOTHING, Depot, Message
from .descriptor import Descriptor
from .feeder import Feeder
from .outcome import RETURNED, WITHDRAWN
from .parcel import Arrival
from .task import Task

_INQUIRIES_MAX = 32  # the server lets 64 wait


class Collector:
    def __init__(self, feeder: Feeder, depot: Depot) -> None:
        self.has_answers = False  # from the latest server
        self.saw_interrupt = False
        self.why_unavailable: str | None = None  # it has no worker, and cannot boot one
        self.current: Task | None = None  # whose answer it is taking
        self._feeder = feeder
        self._inquiries: deque[tuple[Task, str]] = deque()  # for incidents, yet to be made
        self._inquiring = 0
        depot.services["result"] = self._receive_result

    def run(self) -> None:
        """Until the feeder's server ends."""
        self.has_answers = False
        self._inquiries.clear()
        self._inquiring = 0
        unpacker = msgpack.Unpacker(unicode_errors="replace")
        while data := self._feeder.server.receive():
            unpacker.feed(data)
            for answer in unpacker:
                self._take(*answer)
            self.current = None
            self._inquire()
            self._feeder.ring_if_needed()

    def _inquire(self) -> None:
        while self._inquiries and self._inquiring < _INQUIRIES_MAX:
            task, incident = self._inquiries.popleft()
            self._inquiring += 1
            self._feeder.request("pool.incidents", incident, msgid=task._ticket)

    def _receive_result(self, ticket: int, descriptors: Sequence[Descriptor]) -> Message:
        self._feeder.in_flight[ticket]._arrival = Arrival(descriptors)
        return NOTHING

    def _take(self, kind: int, msgid: int, error: dict[str, Any] | None, result: Any) -> None:
        task = self.current = self._feeder.in_flight.get(msgid)
        if task is None:  # the answer to a kill or a stop, which says nothing that we need
            return
        if task._failure is not None:
            self._inquiring -= 1
            self._fail(task, _with_stack(task._failure, result[0]["stack"] if result else None))
        elif error is not None:
            self._take_error(task, error)
        else:
            self.has_answers = True
            self._feeder.release(task)
            if result[0] == WITHDRAWN:
                task.cancel()  # in case a signal handler broke off the one that withdrew it
            else:
                self._end(task, *result)

    def _end(self, task: Task, outcome: int, pickle: bytes) -> None:
        try:
            value = task._arrival.load() if task._arrival and not pickle else loads(pickle)
        except BaseException as error:
            task._end(None, error)
            return
        if outcome == RETURNED:
            task._end(value)
            return
        raised = errors.revive(value)
        self.saw_interrupt |= isinstance(raised, KeyboardInterrupt)
        task._end(None, raised)

    def _take_error(self, task: Task, answer: dict[str, Any]) -> None:
        code = answer["code"]
        if code == "unavailable":
            # The whole reason is in the log, which is read once the server has ended.
            if self.why_unavailable is None:
                self.why_unavailable = answer["message"]
                self._feeder.request("pool.stop")
            return
        self.has_answers = True
        attempts = answer.get("attempts")
        if task._starts:
            attempts = task._starts + (attempts or 1)
        failure = Error(code, _account_of(task, answer), attempts=attempts)
        if incident := answer.get("incident"):
            task._failure = failure
            self._inquiries.append((task, incident))
        else:
            self._fail(task, failure)

    def _fail(self, task: Task, failure: Error) -> None:
        self._feeder.release(task)
        task._end(None, failure)


def _account_of(task: Task, answer: dict[str, Any]) -> str:
    """The server's own limit includes the pauses that Limit made."""
    if answer["code"] in ("wedged", "timeout") and task._timeout_ms:
        return f"the task ran past its timeout of {task._timeout_ms / 1000:g}s"
    return str(answer["message"])


def _with_stack(failure: Error, stack: str | None) -> Error:
    return Error(failure.code, failure.message, attempts=failure.attempts, stack=stack)
