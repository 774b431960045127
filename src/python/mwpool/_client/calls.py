"""The life cycle of a client's calls. Nothing here blocks or locks.

    queued -> staged -> sent -> ended

A staged call is in the transport's buffer, at least in part. The server cannot have started it,
so it is queued again if the connection is lost. A sent one never is.
"""

from __future__ import annotations

import math
import struct
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from .. import _codec as codec
from .._errors import Error, error_from_wire
from .._typed import Buffer
from .backlog import NOT_RPC, Message
from .connection import Connection
from .settings import Settings
from .transport import Transport

# The server knows the deadline too, and its answer says more than ours could.
GRACE = 0.25
# Looking for expired calls visits them all, so it is not done more often than this.
_EXPIRY_RESOLUTION = 0.01
_BATCH_SIZE = 64 * 1024
_NIL = 0xC0
_CLOSING = b"\xa7closing\xc3"  # looked for first, to spare decoding every error twice
_REFUSAL_SIZE = 1024
UINT_SIZES = {0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8}
_REQUEST_HEAD = struct.Struct(">3sI")
_USUAL_OPTIONS = struct.Struct(">19sQ")
_MAP_HEADS = [bytes([0x80 | count]) for count in range(16)]
_LARGE = 64 * 1024  # past this, a copy costs more than a view


class Call:
    """`body` is the encoded method and params; `meta` and `kwargs` are a key and a map, if any."""

    id = 0
    position = 0  # of its end in the transport's output, once it is staged
    fail_fast = False
    this_connection = False  # it means nothing to the next one
    open_ended = False  # a stream whose server is told no deadline
    outcome: Buffer | Error | None = None  # the answer's encoded error and result, or our own error
    on_end: Callable[[Call], None] | None = None

    def __init__(
        self,
        body: Sequence[Buffer],
        deadline: float,
        meta: bytes = b"",
        answered: bool = True,
        kwargs: Sequence[Buffer] = (),
    ) -> None:
        self.body = body
        self.kwargs = kwargs
        self.size = sum(map(len, (*body, *kwargs)))
        self.meta = meta
        self.answered = answered
        self.deadline = self.give_up_at = deadline

    def error(self) -> Error | None:
        outcome = self.outcome
        if outcome is None or isinstance(outcome, Error):
            return outcome
        return None if outcome[0] == _NIL else error_from_wire(codec.unpack(b"\x92" + outcome)[0])

    def check(self, decode: codec.Hook | None) -> None:
        if error := self.error():
            error.data = codec.apply_hook(error.data, decode)
            raise error

    def result(self, decode: codec.Hook | None) -> Any:
        self.check(decode)
        assert self.outcome is not None and not isinstance(self.outcome, Error)
        return codec.unpack(memoryview(self.outcome)[1:], decode)

    def options(self, now: float) -> tuple[int, bytes]:
        """How many a request has but for `meta` and `kwargs`, and their keys and values."""
        timeout_ms = math.ceil((self.deadline - now) * 1000)
        return 2, _USUAL_OPTIONS.pack(b"\xa5typed\xc3\xaatimeout_ms\xcf", timeout_ms)

    def encode(self, now: float) -> Sequence[Buffer]:
        """The message, in several parts only if it is large."""
        if self.answered:
            count, options = self.options(now)
            count += bool(self.meta) + bool(self.kwargs)
            head = _REQUEST_HEAD.pack(b"\x95\x00\xce", self.id)
            parts = (head, *self.body, _MAP_HEADS[count], options, self.meta, *self.kwargs)
        elif self.kwargs:
            parts = (b"\x94\x02", *self.body, b"\x81", *self.kwargs)
        else:
            parts = (b"\x93\x02", *self.body)
        return parts if self.size >= _LARGE else (b"".join(parts),)


class Calls:
    def __init__(self, settings: Settings, connection: Connection) -> None:
        self.queued: OrderedDict[int, Call] = OrderedDict()
        self.expiry = math.inf  # no call gives up before this
        self.notification_lost = False
        self._settings = settings
        self._connection = connection
        self._all: dict[int, Call] = {}
        self.find = self._all.get
        self._staged: OrderedDict[int, Call] = OrderedDict()
        self._size = 0
        self._last_id = 0
        # Places in the transport's output. An answer proves that all before its call was read.
        self._read_position = self._notification_position = self._cancel_position = 0
        self._closing_position = math.inf  # the server has said that it reads no further

    def has_room(self, size: int) -> bool:
        limits = self._settings
        return not self._all or (
            len(self._all) < limits.max_pending and self._size + size <= limits.max_pending_size
        )

    def add(self, call: Call) -> Call:
        while not call.id or call.id in self._all:
            call.id = self._last_id = (self._last_id + 1) % 2**32
        call.fail_fast |= self._settings.fail_fast
        self.expiry = min(self.expiry, call.deadline)
        self._size += call.size
        self._all[call.id] = self.queued[call.id] = call
        return call

    def _end(self, call: Call, outcome: Buffer | Error) -> None:
        """The one place where a call ends."""
        call.outcome = outcome
        self.queued.pop(call.id, None)
        self._staged.pop(call.id, None)
        if self._all.pop(call.id, None):
            self._size -= call.size
        if not call.answered and isinstance(outcome, Error):
            self.notification_lost = True
        if call.on_end:
            call.on_end(call)

    def unreachable(self, code: str) -> Error:
        name = self._settings.endpoint.name
        return Error(code, f"cannot reach a server at {name}: {self._connection.why}", False)

    def _overdue(self, call: Call) -> Error:
        name = self._settings.endpoint.name
        if call.position and call.open_ended:
            seconds = self._settings.timeout
            return Error("timeout", f"the server at {name} sent no item for {seconds:g} s")
        if call.position:
            return Error("timeout", f"the server at {name} did not answer by the deadline")
        if not self._connection.transport:
            return self.unreachable("timeout")
        return Error("timeout", "the deadline passed before the call could be sent", False)

    def write(self, transport: Transport, now: float) -> None:
        """Write as much as the transport takes."""
        while True:
            while self.queued and transport.position - transport.written < _BATCH_SIZE:
                self._stage(next(iter(self.queued.values())), transport, now)
            if transport.position == transport.written:
                return
            transport.write()
            self._note_written(transport.written)
            if transport.position > transport.written:
                return

    def _stage(self, call: Call, transport: Transport, now: float) -> None:
        if now >= call.deadline:
            self._end(call, self._overdue(call))
            return
        parts = call.encode(now)
        call.position = transport.position + sum(map(len, parts))
        call.give_up_at = call.deadline + GRACE
        self._staged[call.id] = self.queued.pop(call.id)
        transport.put(*parts)

    def _note_written(self, written: int) -> None:
        while self._staged and (call := next(iter(self._staged.values()))).position <= written:
            del self._staged[call.id]
            if not call.answered:
                self._notification_position = call.position
                self._end(call, b"")

    def answer(self, message: Message) -> None:
        """Take a message that starts as an answer does."""
        first = message[2]
        if first == _NIL:  # about the connection itself, which the server then closes
            raise ConnectionError(error_from_wire(codec.unpack(message)[2]).message)
        end = 3 + UINT_SIZES.get(first, 0)
        if (first >= 0x80 and end == 3) or len(message) < end + 2:
            raise ConnectionError(NOT_RPC)
        call = self._all.get(first if end == 3 else int.from_bytes(message[3:end], "big"))
        if call and call.position:
            self._read_position = max(self._read_position, call.position)
            if message[end] != _NIL and _CLOSING in bytes(message[end : end + _REFUSAL_SIZE]):
                self._note_closing(call, message)
            self._end(call, message[end:])

    def _note_closing(self, call: Call, message: Message) -> None:
        error = codec.unpack(message)[2]
        if isinstance(error, dict) and error.get("closing") is True:
            self._closing_position = call.position

    def tell(self, notice: bytes) -> int:
        """Put a cancel or an ack straight into the buffer, and return the place of its end. That
        stays bounded: a call gets one cancel, and unread acks soon stop a stream's items."""
        transport = self._connection.transport
        if not transport:
            return 0
        transport.put(notice)
        transport.busy = True
        return transport.position

    def _send_cancel(self, call: Call) -> None:
        if call.position and call.answered:
            self._cancel_position = self.tell(codec.pack([2, "pool.cancel", [call.id]]))

    def abandon(
        self, call: Call, why: str = "the call was cancelled", code: str = "cancelled"
    ) -> None:
        """End a call now, and tell the server."""
        if call.outcome is None:
            self._send_cancel(call)
            self._end(call, Error(code, why, call.position > 0))

    def abandon_all(self, notifications: bool) -> None:
        for call in list(self._all.values()):
            if call.answered or notifications:
                self.abandon(call, "the client was closed")

    def expire(self, now: float) -> None:
        for call in [call for call in self._all.values() if now >= call.give_up_at]:
            self._send_cancel(call)  # a server that reads it late would count its time afresh
            self._end(call, self._overdue(call))
        soonest = min((call.give_up_at for call in self._all.values()), default=math.inf)
        self.expiry = max(soonest, now + _EXPIRY_RESOLUTION)

    def disconnect(self, staged_were_sent: bool) -> None:
        name, why = self._settings.endpoint.name, self._connection.why
        message = f"the connection to {name} ended before the answer came: {why}"
        for call in list(self._all.values()):
            sent = call.position > 0 and (staged_were_sent or call.id not in self._staged)
            sent = sent and call.position <= self._closing_position
            if sent or call.this_connection:
                self._end(call, Error("disconnected", message, sent))
        self._staged.clear()
        self._closing_position = math.inf
        for call in reversed([call for call in self._all.values() if call.position]):
            call.position, call.give_up_at = 0, call.deadline
            self.expiry = min(self.expiry, call.deadline)
            self.queued[call.id] = call
            self.queued.move_to_end(call.id, last=False)
        self.notification_lost |= self._notification_position > self._read_position
        self._read_position = self._notification_position = self._cancel_position = 0

    def fail_fast(self) -> None:
        for call in [call for call in self.queued.values() if call.fail_fast]:
            self._end(call, self.unreachable("disconnected"))

    def unconfirmed(self) -> bool:
        """Whether the server may have yet to read a notification or a cancellation."""
        told = max(self._notification_position, self._cancel_position)
        return bool(self.queued or self._staged) or told > self._read_position
