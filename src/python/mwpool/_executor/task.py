"""The future of one task."""

from __future__ import annotations

import concurrent.futures
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, PENDING, RUNNING
from typing import TYPE_CHECKING, Any

from .condition import Condition

if TYPE_CHECKING:
    from .._errors import Error
    from .parcel import Arrival, Parcel
    from .words import Words

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]


class Task(concurrent.futures.Future[Any]):
    """It is pending until a worker begins it, however far it has been sent. No message says when
    that happens, so whatever asks looks at its word."""

    _call: Call | None = None  # until it has ended, since it may have to be sent again
    _moment: Any = None  # of its submission, until it is pickled
    _timeout_ms = 0
    _mark: object = None  # of its executor
    _starts = 0  # on servers that were lost
    _is_killed = False

    # While it is in flight.
    _words: Words | None = None
    _ticket = 0
    _size = 0
    _shipment: object = None
    _loans: object = None
    _arguments: Parcel | None = None  # if they are large
    _arrival: Arrival | None = None  # a large result, which comes ahead of its answer
    _failure: Error | None = None  # while its stack is being fetched

    def __init__(self) -> None:
        """Future's own, but for the condition."""
        self._condition = Condition()
        self._state = PENDING
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: list[object] = []

    def cancel(self) -> bool:
        with self._condition:
            if not self._recall():
                return self.cancelled()
            self._state = CANCELLED_AND_NOTIFIED
            self._call = self._moment = self._arguments = None
            for waiter in self._waiters:  # of `wait` and `as_completed`
                waiter.add_cancelled(self)
            self._condition.notify_all()
        self._invoke_callbacks()  # type: ignore[attr-defined]
        return True

    def result(self, timeout: float | None = None) -> Any:
        """Future's own takes an exception that is false, as one with no items is, for none."""
        error = self.exception(timeout)
        if error is None:
            return self._result
        try:
            raise error
        finally:
            del self, error  # or its traceback would make a cycle

    def running(self) -> bool:
        with self._condition:
            words = self._words
            if self._state == PENDING and words and words.has_started(self._ticket):
                self._state = RUNNING
            return self._state == RUNNING

    def __repr__(self) -> str:
        self.running()
        return super().__repr__()

    def _offer(self, words: Words, ticket: int) -> bool:
        """False if it has been cancelled."""
        with self._condition:
            if self._call is None or self._state == CANCELLED_AND_NOTIFIED:
                return False
            words.offer(ticket, self._starts)
            self._words, self._ticket = words, ticket
            return True

    def _recall(self) -> bool:
        """Keeps any worker from beginning it, until it is offered anew. False if it is too late.
        The caller holds the condition."""
        if words := self._words:
            if self._state == PENDING and not words.withdraw(self._ticket):
                self._state = RUNNING
            self._words = None
        return self._state == PENDING

    def _take_back(self, words: Words) -> None:
        """From a server that is lost."""
        with self._condition:
            self._starts = words.bar(self._ticket)
            self._recall()

    def _give_up(self) -> bool:
        """True if it will never begin, and is the caller's to end."""
        with self._condition:
            if recalled := self._recall():
                self._state, self._call = RUNNING, None
            return recalled

    def _end(self, result: object, error: BaseException | None = None) -> None:
        self._call = self._moment = self._shipment = self._loans = None
        self._arguments = self._arrival = self._failure = None
        try:
            if error is None:
                self.set_result(result)
            else:
                self.set_exception(error)
        except BaseException:
            # It was cancelled; or a callback raised what Future does not catch, such as SystemExit,
            # which must not end the thread that all the other tasks depend on.
            if not self.done():
                raise
        self._words = None  # not sooner, or `cancel` could take it for one that was never sent
