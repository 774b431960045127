"""Keep a client's subscriptions in force, and hold their events. Nothing here blocks or locks."""

from __future__ import annotations

import fnmatch
import math
import re
import time
from collections import deque

from .. import _codec as codec
from .._errors import Error
from .._event import Event
from .calls import Call, Calls
from .connection import Connection
from .settings import Settings

_RETRY = 1.0
_EVENT_OVERHEAD = 200  # about what holding one costs besides its bytes
EVENT_HEAD = b"\x93\x02\xa5event\x92"
_MISSED_HEAD = b"\x93\x02\xacevent.missed"
_STR_LENGTH_SIZES = {0xD9: 1, 0xDA: 2, 0xDB: 4}


def _compile_glob(glob: str) -> re.Pattern[str]:
    """The server matches as fnmatch(3) does, which also has backslashes and `[^...]`."""

    def respell(match: re.Match[str]) -> str:
        if match[1] is None:
            return "[!"
        return f"[{match[1]}]" if match[1] in "*?[" else match[1]

    return re.compile(fnmatch.translate(re.sub(r"\\(.)|\[\^", respell, glob)))


class Inbox:
    """One subscription."""

    def __init__(self, glob: str, limit: int) -> None:
        self.glob = glob
        self.pattern = _compile_glob(glob)
        self.call: Call | None = None  # the event.subscribe that is under way
        self.active = self.interrupted = self.ended = False
        self.refusal: Error | None = None
        self._limit = limit
        self._held: deque[tuple[str, bytes, int]] = deque()  # tag, encoded data, missed
        self._size = 0
        self._missed = 0  # and not yet reported

    def is_settled(self) -> bool:
        return self.active or self.ended or self.refusal is not None

    def has_event(self) -> bool:
        return bool(self._held) or self.ended or self.refusal is not None

    def offer(self, tag: str, data: bytes) -> None:
        if self._missed or (self._held and self._size + len(data) > self._limit):
            self.note_missed(1)
        else:
            self._hold(tag, data, 0)

    def note_missed(self, count: int) -> None:
        unknown = Event.UNKNOWN in (count, self._missed)
        self._missed = Event.UNKNOWN if unknown else self._missed + count
        # Only once half empty, so that a slow reader sees a few long gaps, not one per event.
        if self._missed and self._size <= self._limit // 2:
            self._hold("", b"\xc0", self._missed)
            self._missed = 0

    def take(self) -> tuple[str, bytes, int] | None:
        if not self._held or self.ended:
            return None
        tag, data, _ = held = self._held.popleft()
        self._size -= len(tag) + len(data) + _EVENT_OVERHEAD
        self.note_missed(0)
        return held

    def _hold(self, tag: str, data: bytes, missed: int) -> None:
        self._held.append((tag, data, missed))
        self._size += len(tag) + len(data) + _EVENT_OVERHEAD


class Inboxes:
    def __init__(self, settings: Settings, connection: Connection, calls: Calls) -> None:
        self.retry_at = math.inf
        self._settings = settings
        self._connection = connection
        self._calls = calls
        self._all: list[Inbox] = []

    def add(self, glob: str) -> Inbox:
        inbox = Inbox(glob, self._settings.max_event_size)
        self._all.append(inbox)
        self._ask(inbox)
        return inbox

    def remove(self, inbox: Inbox) -> None:
        if inbox.ended:
            return
        inbox.ended = True
        self._all.remove(inbox)
        if inbox.call:
            self._calls.abandon(inbox.call)
        # The server holds each glob once, however many subscriptions here share it.
        if self._connection.transport and all(other.glob != inbox.glob for other in self._all):
            self._call("event.unsubscribe", inbox).this_connection = True

    def remove_all(self) -> None:
        for inbox in self._all:
            inbox.ended = True
        self._all.clear()

    def silence(self, inbox: Inbox) -> Error:
        """Why a wait on this subscription came to nothing."""
        if inbox.ended:
            return Error("cancelled", "the subscription was closed", False)
        if inbox.refusal:
            return Error(inbox.refusal.code, inbox.refusal.message, False)
        if not self._connection.transport:
            return self._calls.unreachable("timeout")
        what = "no event came" if inbox.active else "the server did not take the subscription"
        return Error("timeout", f"{what} by the deadline", False)

    def receive(self, message: bytes) -> None:
        """Take a notification. The data stays encoded until somebody takes the event."""
        if message.startswith(EVENT_HEAD):
            first = message[len(EVENT_HEAD)]
            length_at = len(EVENT_HEAD) + 1
            start = length_at + _STR_LENGTH_SIZES.get(first, 0)
            end = start + (int.from_bytes(message[length_at:start], "big") or first & 0x1F)
            tag = message[start:end].decode(errors="replace")
            for inbox in self._all:
                if inbox.active and inbox.pattern.match(tag):
                    inbox.offer(tag, message[end:])
        elif message.startswith(_MISSED_HEAD):
            for inbox in self._all:
                if inbox.active:
                    inbox.note_missed(codec.unpack(message)[2][0])

    def disconnect(self) -> None:
        for inbox in self._all:
            inbox.interrupted |= inbox.active
            inbox.active = False
        self.retry()

    def retry(self) -> None:
        self.retry_at = math.inf
        for inbox in self._all:
            if not inbox.active and not inbox.call:
                # Ahead of the calls that wait, since those may cause events.
                self._calls.queued.move_to_end(self._ask(inbox).id, last=False)

    def _call(self, method: str, inbox: Inbox) -> Call:
        body = (codec.pack(method), codec.pack([inbox.glob]))
        return self._calls.add(Call(body, time.monotonic() + self._settings.timeout))

    def _ask(self, inbox: Inbox) -> Call:
        inbox.call = call = self._call("event.subscribe", inbox)
        call.on_end = lambda ended: self._on_subscribed(inbox, ended.error())
        return call

    def _on_subscribed(self, inbox: Inbox, error: Error | None) -> None:
        inbox.call = inbox.refusal = None
        if error is None:
            # Only now, so that whoever catches up on hearing of the gap leaves no hole.
            if inbox.interrupted:
                inbox.note_missed(Event.UNKNOWN)
            inbox.active, inbox.interrupted = True, False
            return
        outage = error.code in ("timeout", "disconnected", "unavailable")
        if not outage or self._settings.fail_fast:
            inbox.refusal = error
        if outage or error.code == "overloaded":
            self.retry_at = min(self.retry_at, time.monotonic() + _RETRY)
