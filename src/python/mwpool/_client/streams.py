"""Hold a stream's items until they are taken. Nothing here blocks or locks.

The server is told how many have been taken, and stays within a window of that. So the connection is
always read, for the sake of its other calls, in bounded memory.
"""

from __future__ import annotations

import math
import time
from collections import deque

from .. import _codec as codec
from .._errors import Error
from .._typed import Buffer
from .calls import GRACE, UINT_SIZES, Call, Calls
from .settings import Settings

ITEM_HEAD = b"\x93\x02\xabstream.item\x92"
ACK = "stream.ack"

# As in the server's wire/ack.h.
_WINDOW = 1024 * 1024
_ACK_STEP = _WINDOW // 8
_ACK_GAP = 0.02
_ITEM_OVERHEAD = 64

_OPTIONS = b"\xa6stream\xc3\xa3ack\xc3"
_MSGID_AT = len(ITEM_HEAD)
_NIL_ANSWER = b"\xc0\xc0"


class Reader(Call):
    """The call of a stream. Its items stay encoded, and taking one needs no lock."""

    def __init__(self, call: Call, settings: Settings, open_ended: bool) -> None:
        """An open-ended one has no deadline but that of its next item."""
        super().__init__(call.body, call.deadline, call.meta, True, call.kwargs)
        self.open_ended = open_ended
        self.items: deque[Buffer] = deque()
        self.finished = False  # its answer has been taken, or nobody wants it
        self._settings = settings
        # What a server that keeps to the window never passes, even with two of the largest items.
        self._held_max = 2 * settings.max_message + 8 * _WINDOW
        self._received = self._received_cost = 0
        self._taken_cost = self._acked_cost = 0
        self._ack_at = 0.0

    def options(self, now: float) -> tuple[int, bytes]:
        count, usual = (1, b"\xa5typed\xc3") if self.open_ended else super().options(now)
        return count + 2, usual + _OPTIONS

    def can_take(self) -> bool:
        return bool(self.items) or self.outcome is not None

    def take(self) -> Buffer | None:
        try:
            item = self.items.popleft()
        except IndexError:
            return None
        self._taken_cost += len(item) + _ITEM_OVERHEAD
        return item

    def owes_ack(self) -> bool:
        unacked = self._taken_cost - self._acked_cost
        return unacked >= _ACK_STEP or (unacked > 0 and time.monotonic() >= self._ack_at)

    def ack(self, calls: Calls) -> None:
        self._acked_cost, self._ack_at = self._taken_cost, time.monotonic() + _ACK_GAP
        if self.outcome is None:
            calls.tell(codec.pack([2, ACK, [self.id, self._received - len(self.items)]]))

    def await_item(self, calls: Calls) -> None:
        """An open-ended stream's time runs only from here until the next item."""
        if self.open_ended and not self.can_take():
            self.deadline = time.monotonic() + self._settings.timeout
            self.give_up_at = self.deadline + (GRACE if self.position else 0)
            calls.expiry = min(calls.expiry, self.give_up_at)

    def finish(self) -> Buffer | None:
        """Take the answer, once. Raises if it is an error. A server that knows no streams gives a
        result, which is then the one item."""
        was_finished, self.finished = self.finished, True
        if was_finished or self.outcome == _NIL_ANSWER:
            return None
        self.check(self._settings.decode)
        assert self.outcome is not None and not isinstance(self.outcome, Error)
        return self.outcome[1:]

    def close(self, calls: Calls) -> None:
        self.finished = True
        calls.abandon(self)
        self.items.clear()

    def hold(self, item: Buffer, calls: Calls) -> None:
        if self._received_cost - self._taken_cost > self._held_max:
            calls.abandon(self, "this client has no room for the stream's next item", "overloaded")
            return
        self._received += 1
        self._received_cost += len(item) + _ITEM_OVERHEAD
        self.items.append(item)
        if self.open_ended:
            self.give_up_at = math.inf


def receive_item(calls: Calls, message: Buffer) -> None:
    """Take a message that starts with ITEM_HEAD."""
    msgid, start = message[_MSGID_AT], _MSGID_AT + 1
    if msgid >= 0x80:
        end = start + UINT_SIZES[msgid]
        msgid, start = int.from_bytes(message[start:end], "big"), end
    reader = calls.find(msgid)
    if isinstance(reader, Reader) and reader.position:
        reader.hold(message[start:], calls)
