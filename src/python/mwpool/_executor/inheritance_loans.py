"""What an owner lends to its workers, which name each thing by a key.

A loan lasts while something refers to it: a pickle that is still kept, or the object that it is of.
"""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from . import depot
from .descriptor import Descriptor, copy_of

_keys = itertools.count(1)
_loans: weakref.WeakValueDictionary[int, Loan] = weakref.WeakValueDictionary()
_descriptors: weakref.WeakValueDictionary[tuple[int, int], DescriptorLoan]
_descriptors = weakref.WeakValueDictionary()


class Loan:
    def __init__(self) -> None:
        self.key = next(_keys)
        _loans[self.key] = self


def find(key: int) -> Any:
    if (loan := _loans.get(key)) is None:
        raise ReferenceError("the executor's process has dropped this object of multiprocessing")
    return loan


class SemaphoreLoan(Loan):
    def __init__(self, semlock: Any, is_mutex: bool, is_bounded: bool) -> None:
        super().__init__()
        self.semlock = semlock
        self.is_mutex = is_mutex
        self.is_bounded = is_bounded  # so whoever takes from it is meant to give back
        self.is_writers = False  # of a queue
        self.woken: SemaphoreLoan | None = None  # if it counts the sleepers of a Condition


class PipeLoan(Loan):
    """One end of a queue's pipe."""

    def __init__(self, connection: Any, slots: SemaphoreLoan | None, lock: Any) -> None:
        super().__init__()
        self.lock = lock  # of the queue's writers
        self.connection = connection
        self.slots = slots  # the queue's room, of which each message takes one
        self.fileno = connection.fileno


class DescriptorLoan(Loan):
    def __init__(self, descriptor: Descriptor, holder: object) -> None:
        super().__init__()
        self.fileno = descriptor.fileno
        self._holder = holder  # so that no other object takes its id


class Claim:
    """Stands for a descriptor in a pickle, as multiprocessing's DupFd does."""

    def __init__(self, key: int) -> None:
        self.key = key

    def detach(self) -> int:
        """In a worker, as often as the pickle is loaded."""
        return depot.ask("borrow", self.key)[1][0].detach()


def lend(number: int, holder: object, loans: list[object]) -> Claim:
    """The same holder gets the same key, so that its pickle does not seem to have changed."""
    place = (id(holder), number)
    if (loan := _descriptors.get(place)) is None:
        loan = _descriptors[place] = DescriptorLoan(Descriptor(copy_of(number)), holder)
    loans.append(loan)
    return Claim(loan.key)


class Deposit(Loan):
    """A descriptor that has come ahead of the result that it is part of."""

    def __init__(self, descriptor: Descriptor, keeper: set[Deposit]) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._keeper = keeper
        keeper.add(self)

    def withdraw(self) -> int:
        self._keeper.remove(self)
        return self._descriptor.detach()


class Receipt:
    """A Claim for the way back. The owner needs nothing more of the worker, which may have gone."""

    def __init__(self, number: int) -> None:
        self.key: int = depot.ask("deposit", None, [Descriptor(copy_of(number))])[0]

    def detach(self) -> int:
        deposit: Deposit = find(self.key)
        return deposit.withdraw()
