"""The asynchronous heart of both clients: poll `watch()` until `due()`, then `pump()`."""

from __future__ import annotations

import time
from collections import deque

from .._errors import Error
from .backlog import NOT_RPC, Message
from .calls import Call, Calls
from .connection import Connection, reason
from .events import Inbox, Inboxes
from .settings import Settings
from .streams import ITEM_HEAD, Reader, receive_item

# After this long without a read, look whether the server has gone before trusting it with a call:
# one that was never sent can still be sent to its successor.
_STALE = 0.001
_CATCH_UP_READS = 256
_ITEM_HEAD_SIZE = len(ITEM_HEAD)
# With a call's grace this stays within the second that closing promises.
_CLOSE_TIMEOUT = 0.7
# No call has msgid 0, so this does nothing. Even a refusal shows that all before it was read.
_NOTHING = (b"\xabpool.cancel\x91\x00",)


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.connection = Connection(settings)
        self.calls = Calls(settings, self.connection)
        self.inboxes = Inboxes(settings, self.connection, self.calls)
        self.closed = False
        # Streams that nobody can read any more. A finalizer may add one at any moment.
        self.dropped: deque[Reader] = deque()
        self._read_at = 0.0

    def submit(self, call: Call) -> Call:
        self._check_room(call.size)
        return self.calls.add(call)

    def subscribe(self, glob: str) -> Inbox:
        self._check_room(len(glob))
        return self.inboxes.add(glob)

    def _check_room(self, size: int) -> None:
        limits = self.settings
        if self.closed:
            raise Error("cancelled", "the client was closed", False)
        if size > limits.max_message:
            why = f"the call takes {size} bytes, and max_message is {limits.max_message}"
            raise Error("too_large", why, False)
        if not self.calls.has_room(size):
            self.send()  # notifications leave as soon as they are written
        if not self.calls.has_room(size):
            raise Error(
                "overloaded",
                f"this client may have {limits.max_pending} calls pending (max_pending), "
                f"of {limits.max_pending_size} bytes in all (max_pending_size)",
                False,
            )
        if limits.fail_fast:
            self.connection.retry_at = 0

    def ack(self, reader: Reader) -> None:
        """This also reads the socket now and then, as the server's send_timeout demands."""
        reader.ack(self.calls)
        self.send()

    def abandon(self, call: Call) -> None:
        self.calls.abandon(call)
        self.send()

    def begin_flush(self, timeout: float) -> Call:
        return self.submit(Call(_NOTHING, time.monotonic() + timeout))

    def finish_flush(self, call: Call) -> None:
        error = call.error()
        if error and error.code in ("timeout", "cancelled"):
            raise error
        lost, self.calls.notification_lost = self.calls.notification_lost, False
        if error and error.code == "disconnected":
            raise error
        if lost:
            name = self.settings.endpoint.name
            raise Error("disconnected", f"a notification or an event may not have reached {name}")

    def begin_close(self) -> Call | None:
        """End every call. If it returns one, wait for that before `finish_close`."""
        self.closed = True
        self.inboxes.remove_all()
        # Closing may not cancel: over TCP it reads as a half-close.
        self.calls.abandon_all(notifications=False)
        if not self.calls.unconfirmed():
            return None
        self.connection.retry_at = 0
        call = self.calls.add(Call(_NOTHING, time.monotonic() + _CLOSE_TIMEOUT))
        call.fail_fast = True
        return call

    def finish_close(self) -> None:
        self.calls.abandon_all(notifications=True)
        self.connection.drop("the client was closed", time.monotonic())

    def due(self) -> float:
        """When `pump` has work even though nothing polled is ready."""
        timers = min(self.calls.expiry, self.inboxes.retry_at)
        transport = self.connection.transport
        if not transport:
            return min(timers, self.connection.due(bool(self.calls.queued)))
        writable = transport.position == transport.written
        return 0.0 if transport.busy or (self.calls.queued and writable) else timers

    def send(self) -> None:
        self.pump(read=time.monotonic() - self._read_at > _STALE)

    def pump(self, read: bool = True) -> None:
        """Do the I/O that needs no waiting."""
        now = time.monotonic()
        try:
            while self.dropped:
                self.dropped.popleft().close(self.calls)
            if read:
                self._receive(now)
            if now >= self.calls.expiry:
                self.calls.expire(now)
            if now >= self.inboxes.retry_at:
                self.inboxes.retry()
            self._write(now)
        except BaseException:
            # Such as KeyboardInterrupt. It may have struck between a system call and the record
            # of it, so neither the stream's framing nor what was sent is known any more.
            self._disconnect("this client was interrupted", staged_were_sent=True)
            raise

    def _receive(self, now: float) -> None:
        self._read_at = now
        transport = self.connection.transport
        if not transport:
            return
        try:
            # No call should time out while its answer lies unread, as after a long pause of ours.
            for _ in range(_CATCH_UP_READS if now >= self.calls.expiry else 1):
                transport.read(self._on_message)
                if not transport.busy:
                    break
        except OSError as error:
            if error.errno is None and not isinstance(error, ConnectionError):
                raise  # a signal handler's own exception
            self._disconnect(reason(error), staged_were_sent=False)

    def _write(self, now: float) -> None:
        connection = self.connection
        if not connection.transport and not connection.advance(bool(self.calls.queued), now):
            self.calls.fail_fast()
        if connection.transport:
            self.calls.write(connection.transport, now)

    def _on_message(self, message: Message) -> None:
        try:
            if message[:2] == b"\x94\x01":
                self.calls.answer(message)
                self.connection.back_off = 0
            elif message[:_ITEM_HEAD_SIZE] == ITEM_HEAD:
                receive_item(self.calls, message)
            elif message[:2] == b"\x93\x02":
                self.inboxes.receive(bytes(message))
            else:
                raise ConnectionError(NOT_RPC)
        except (ValueError, TypeError, LookupError):
            raise ConnectionError(NOT_RPC) from None

    def _disconnect(self, why: str, staged_were_sent: bool) -> None:
        self.connection.drop(why, time.monotonic())
        self.calls.disconnect(staged_were_sent)
        self.inboxes.disconnect()
