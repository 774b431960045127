"""One word of shared memory for each task in flight, on which its start and its cancel race.

A ticket names one sending of a task, and is its request's msgid. Its word holds the ticket's stamp,
a flag that bars any further start, and how often the task has begun, on any server.
"""

from __future__ import annotations

import os

from ._native import Mapping
from .descriptor import Descriptor, memory_file

COUNT = 2048  # twice the most workers
_TICKETS_END = 1 << 31
_BARRED = 1 << 8  # the starts lie below it, and the stamp above
_WORD_BYTES = 4


def first_tickets() -> range:
    return range(COUNT, 2 * COUNT)


def next_ticket(ticket: int) -> int:
    """For the same word. A worker that was stopped with an old ticket cannot start the new task."""
    return ticket + COUNT if ticket + COUNT < _TICKETS_END else COUNT + ticket % COUNT


def _place_of(ticket: int) -> tuple[int, int]:
    """Its word's index, and its stamp."""
    return ticket % COUNT, ticket // COUNT * 2 * _BARRED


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

    def offer(self, ticket: int, starts: int) -> None:
        index, stamp = _place_of(ticket)
        self._words[index] = stamp + starts

    def start(self, ticket: int) -> int:
        """Which attempt this is, or 0 if there must be none."""
        index, stamp = _place_of(ticket)
        word = self._words[index]
        if stamp <= word < stamp + _BARRED and self._swap(index, word, word + 1) == word:
            return word + 1 - stamp
        return 0

    def withdraw(self, ticket: int) -> bool:
        """True proves that the task has not begun, and never will by this ticket."""
        index, stamp = _place_of(ticket)
        return self._swap(index, stamp, stamp | _BARRED) & ~_BARRED == stamp

    def bar(self, ticket: int) -> int:
        """Of a task in flight: it begins no more by this ticket. Gives how often it has."""
        index = ticket % COUNT
        word = self._words[index]
        while (found := self._swap(index, word, word | _BARRED)) != word:
            word = found
        return word % _BARRED

    def has_started(self, ticket: int) -> bool:
        index, stamp = _place_of(ticket)
        return stamp < self._words[index] & ~_BARRED < stamp + _BARRED
