"""Work the owner's semaphores and queues for its workers, and put right what a dead one leaves.

A semaphore of the fork context has no name, so only the owner and its forks can reach it. Each
thread of a worker that uses one has a line to a thread here, which does on the real one as it is
asked. When a worker dies, the broker gives back what it held, and the others go on. Records for the
owner's log come the same way, since a handler may block, and so do questions about its modules.
"""

from __future__ import annotations

import contextlib
import pickle
import queue
import socket
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from . import depot
from .depot import NOTHING, Depot, Message
from .descriptor import Descriptor
from .inheritance_loans import Deposit, PipeLoan, SemaphoreLoan, find
from .inheritance_snapshot import Snapshot
from .namespace_shipper import Shipper
from .parcel import draft_plainly

_END_SECONDS = 1.0
_LINES_FOR_A_WORKER = 2  # its own, and that of a queue's feeder


class Broker:
    def __init__(
        self, workers_depot: Depot, snapshot: Snapshot | None, shipper: Shipper, shipping: Any
    ) -> None:
        """`shipping` is the lock under which the shipper is used."""
        self._state: Any = None
        self._state_from: Any = (snapshot, workers_depot, shipper, shipping)
        self._lock = threading.Lock()
        self._accounts: weakref.WeakValueDictionary[bytes, _Account] = weakref.WeakValueDictionary()
        self._threads: list[threading.Thread] = []
        self._spares = 0
        self._late_lines: queue.SimpleQueue[_Line | None] = queue.SimpleQueue()
        self._deposits: set[Deposit] = set()
        workers_depot.services.update(line=self._open, borrow=_lend, deposit=self._keep)

    def _open(self, name: bytes, descriptors: Sequence[Descriptor]) -> Message:
        line = _Line(descriptors[0], self._accounts.setdefault(name, _Account()), self._consult)
        try:
            self._start(line.serve)
        except RuntimeError:
            if not self._spares:
                raise
            self._late_lines.put(line)
        return NOTHING

    def keep_spares(self, workers: int) -> None:
        """Python 3.12.0 to 3.12.2 start no thread once the script has ended, though tasks go on."""
        if (3, 12) <= sys.version_info < (3, 12, 3):
            for _ in range(_LINES_FOR_A_WORKER * workers):
                self._start(self._serve_late_lines)
                self._spares += 1

    def _serve_late_lines(self) -> None:
        while line := self._late_lines.get():
            line.serve()

    def _start(self, serve: Callable[[], None]) -> None:
        thread = threading.Thread(target=serve, name="mwpool-broker", daemon=True)
        thread.start()
        self._threads = [thread, *filter(threading.Thread.is_alive, self._threads)]

    def _keep(self, value: None, descriptors: Sequence[Descriptor]) -> Message:
        return Deposit(descriptors[0], self._deposits).key, ()

    def _consult(self, verb: str, args: tuple[Any, ...]) -> object:
        from .inheritance_state import State

        with self._lock:
            self._state = self._state or State(*self._state_from)
            return getattr(self._state, verb)(*args)

    def close(self) -> None:
        """After the workers. A thread that writes to a full queue stays until that is read."""
        for _ in range(self._spares):
            self._late_lines.put(None)
        deadline = time.monotonic() + _END_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        self._deposits.clear()
        self._state = self._state_from = None


def _lend(key: int, descriptors: Sequence[Descriptor]) -> Message:
    return None, [find(key)]


class _Account:
    """The releases that one process owes, other than of mutexes. Its threads share them: one takes
    room in a queue, and another fills it."""

    def __init__(self) -> None:
        self.has_left = False  # in good order, so that it meant to keep whatever it holds
        self._debts: Counter[SemaphoreLoan] = Counter()
        self._lines = 0
        self._lock = threading.Lock()

    def change(self, loan: SemaphoreLoan | None, by: int) -> None:
        if loan is not None:
            with self._lock:
                self._debts[loan] += by
                if self._debts[loan] <= 0:
                    del self._debts[loan]

    def add_line(self) -> None:
        with self._lock:
            self._lines += 1

    def remove_line(self) -> list[SemaphoreLoan]:
        """The last one is to pay."""
        with self._lock:
            self._lines -= 1
            if self._lines:
                return []
            debts, self._debts = self._debts, Counter()
            return list(debts.elements())


class _Line:
    def __init__(self, end: Descriptor, account: _Account, consult: Callable[..., object]) -> None:
        self._consult = consult
        self._end = end
        self._account = account
        self._mutexes: set[SemaphoreLoan] = set()
        self._serial = 0
        self._files: Sequence[Descriptor] = ()
        self._acquired: dict[int, int] = {}  # the latest key, by its question's serial

    def serve(self) -> None:
        self._account.add_line()
        try:
            with socket.socket(fileno=self._end.detach()) as end:
                end.setblocking(True)
                while self._serve_one(end):
                    pass
        except OSError:  # it died before it had read the answer
            with contextlib.suppress(ValueError, ReferenceError):
                self._do_retract(self._serial)
        finally:
            self._settle()

    def _serve_one(self, end: socket.socket) -> bool:
        question, self._files, _ = depot.receive(end)
        if question is None:
            return False
        self._serial, verb, args = question
        try:
            is_done, (value, files) = True, getattr(self, f"_do_{verb}")(*args)
        except Exception as error:
            is_done, value, files = False, pickle.dumps(error), ()
        self._files = ()
        if self._serial:
            depot.send(end, (self._serial, is_done, value), files)
        return True

    def _settle(self) -> None:
        debts = self._account.remove_line()
        if self._account.has_left:
            return
        # A Lock that another has released meanwhile is no longer this thread's.
        for loan in [*debts, *(each for each in self._mutexes if each.semlock._is_mine())]:
            with contextlib.suppress(ValueError):  # it is at its bound
                loan.semlock.release()

    def _do_acquire(self, key: int, seconds: float, is_entered: bool) -> Message:
        loan: SemaphoreLoan = find(key)
        if not loan.semlock.acquire(seconds > 0, seconds):
            return False, ()
        self._acquired = {self._serial: key}
        if loan.is_mutex:
            self._mutexes.add(loan)
        elif is_entered or loan.is_bounded:  # any other may be a signal, which is used up
            self._account.change(loan, +1)
        return True, ()

    def _do_retract(self, serial: int) -> Message:
        """Its asker never learnt the answer."""
        key = self._acquired.pop(serial, None)
        return NOTHING if key is None else self._do_release(key)

    def _do_release(self, key: int) -> Message:
        loan: SemaphoreLoan = find(key)
        loan.semlock.release()
        if not loan.is_mutex:
            self._account.change(loan, -1)
            self._account.change(loan.woken, +1)  # or a notify would wait for ever for the sleeper
        elif not loan.semlock._is_mine():
            self._mutexes.discard(loan)
        return NOTHING

    def _do_value(self, key: int) -> Message:
        return find(key).semlock._get_value(), ()

    def _do_write(self, key: int, data: Any) -> Message:
        loan: PipeLoan = find(key)
        if data is None and not self._files:
            raise OSError("the executor's process has too many open files")
        with loan.lock:
            loan.connection.send_bytes(depot.take_out(data, self._files).pickle)
        self._account.change(loan.slots, -1)
        return NOTHING

    def _do_read(self, key: int) -> Message:
        loan: PipeLoan = find(key)
        data = loan.connection.recv_bytes()
        self._account.change(loan.slots, +1)
        return depot.enclose_bytes(data)

    def _do_log(self, name: str, fields: Any) -> Message:
        from .inheritance_logging import deliver

        deliver(name, depot.take_out(fields, self._files).load())
        return NOTHING

    def _do_state(self, verb: str, args: Any) -> Message:
        answer = self._consult(verb, depot.take_out(args, self._files).load())
        return depot.enclose(draft_plainly(answer).seal(depot.INLINE_BYTES_MAX))

    def _do_leave(self) -> Message:
        self._account.has_left = True
        return NOTHING
