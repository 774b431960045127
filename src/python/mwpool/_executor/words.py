"""One word of shared memory for each task in flight, on which its start and its cancel race.

A ticket names one sending of a task, and is its request's msgid. Its word holds the ticket while
the task waits, and gains one flag when a worker begins it, or another when it is withdrawn.
"""

from __future__ import annotations

import os

from ._native import Mapping
from .descriptor import Descriptor, memory_file

COUNT = 2048  # twice the most workers
_STARTED = 1 << 31
_WITHDRAWN = 1 << 30
_WORD_BYTES = 4


def first_tickets() -> range:
    return range(COUNT, 2 * COUNT)


def next_ticket(ticket: int) -> int:
    """For the same word. A worker that was stopped with an old ticket cannot start the new task."""
    return ticket + COUNT if ticket + COUNT < _WITHDRAWN else COUNT + ticket % COUNT


class Words:
    def __init__(self, file: Descriptor | None = None) -> None:
        if file is None:
            file = memory_file("mwpool-words")
            os.ftruncate(file.number, COUNT * _WORD_BYTES)
        self.file = file
        mapping = Mapping(file.number, True)
        self._swap = mapping.swap
        self._words = memoryview(mapping).cast("I")

    def disown(self) -> None:
        """In a forked child, whose copies of the futures must not cancel the parent's tasks."""
        self._swap = lambda index, expected, wanted: expected
        self.close()

    def close(self) -> None:
        """The mapping stays, for the futures that still look at it."""
        self.file.close()

    def offer(self, ticket: int) -> None:
        self._words[ticket % COUNT] = ticket

    def start(self, ticket: int) -> bool:
        """Also true for a further attempt."""
        return self._swap(ticket % COUNT, ticket, ticket | _STARTED) & ~_STARTED == ticket

    def withdraw(self, ticket: int) -> bool:
        """True proves that the task has not begun, and never will by this ticket."""
        return self._swap(ticket % COUNT, ticket, ticket | _WITHDRAWN) & ~_WITHDRAWN == ticket

    def has_started(self, ticket: int) -> bool:
        return self._words[ticket % COUNT] == ticket | _STARTED
