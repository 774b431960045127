"""Reach nats:// endpoints, through nats-py.

nats-py needs an asyncio loop, so a relay on a thread of its own serves the client's MessagePack-RPC
over a socket pair. It never reconnects: replies may have been lost, and the client must know.

A call is sent again only if it is known not to have run. Silence does not show that, and NATS keeps
silent about a call that no server took if anybody is watching its subject. So a call goes only when
some server has just been heard; otherwise probes go ahead of it.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import json
import math
import os
import re
import select
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from .. import _codec as codec
from .backlog import Backlog, Message
from .connection import reason
from .events import EVENT_HEAD
from .nats_items import CANCEL, Items, item_number
from .nats_link import Link, is_over_limit
from .settings import Settings
from .streams import ACK, ITEM_HEAD
from .transport import Address, OwnedSocket, Stream, socket_pair

# A server pulses every second while it has a call.
_PULSE = 1.0
_MISSED_PULSES_MAX = 10
_RESEND = 0.1
_HEARD = 1.0
_PROBE_GAP = 0.25  # a frozen server draws probes too
_FLUSH_PROBE_TIMEOUT = 3.0
_READ_SIZE = 64 * 1024
_BACKLOG_MAX = 16 * 1024 * 1024
# Every server refuses this, however busy it is, which shows that one is there.
_PROBE = "pool.cancel"
_PROBE_HEADERS = {"Content-Type": "mwpool/probe"}
_RESEND_HEADER = "Mwpool-Resend"
_TIMEOUT_HEADER = "X-Timeout-Ms"
_OWN = b"."  # what we send to ourselves
_RESULT_HEAD = b"\x81\xa6result"
_ERROR_HEAD = b"\x81\xa5error"
_ITEM_HEAD = b"\x81\xa4item"
_TYPED = "Mwpool-Typed"
_NOT_A_SUBJECT = re.compile(r"\s|(^|\.)[*>]?(\.|$)")


class _Refusal(Exception):
    """Its arguments are an error's code, message and `started`."""


def _no_responders(reply: Any) -> bool:
    return not reply.data and (reply.headers or {}).get("Status") == "503"


def _is_pulse(reply: Any) -> bool:
    return not reply.data and not _no_responders(reply) and not _asks_resend(reply)


def _asks_resend(reply: Any) -> bool:
    return _RESEND_HEADER in (reply.headers or {})


def _check_subject(method: str) -> None:
    if _NOT_A_SUBJECT.search(method):
        raise _Refusal("bad_request", f"{method!r} cannot be part of a NATS subject", False)


def _revive(members: dict[str, Any]) -> Any:
    """Undoes the forms in which JSON carries what it has no type for."""
    if list(members) == ["$bytes"]:
        return base64.b64decode(members["$bytes"])
    if list(members) == ["$float"]:
        return float(members["$float"])
    if list(members) == ["$ext"]:
        return codec.Ext(members["$ext"][0], base64.b64decode(members["$ext"][1]))
    return members


def _split(message: bytes) -> list[bytes]:
    """The items of an array, still encoded."""
    unpacker = codec.import_msgpack().Unpacker(max_buffer_size=len(message))
    unpacker.feed(message)
    items = []
    for _ in range(unpacker.read_array_header()):
        start = unpacker.tell()
        unpacker.skip()
        items.append(message[start : unpacker.tell()])
    return items


def _only_member(data: bytes, head: bytes) -> bytes:
    """The encoded value in a reply that starts with this map and key."""
    with contextlib.suppress(Exception):
        if data.startswith(head):
            return _split(b"\x91" + data[len(head) :])[0]
    raise _Refusal("disconnected", "what answered on that subject is not mwpool", True)


def _split_options(encoded: bytes) -> dict[str, bytes]:
    """The values of a map of fewer than eight options, still encoded."""
    items = _split(bytes([0x90 | 2 * (encoded[0] & 0x0F)]) + encoded[1:])
    return {codec.unpack(name): value for name, value in zip(items[::2], items[1::2])}


def _payload(params: bytes, options: dict[str, bytes]) -> tuple[bytes, dict[str, str]]:
    """What is published for a call's arguments, and the headers that describe it."""
    if "kwargs" not in options:
        return params, {}
    return params + options["kwargs"], {"Mwpool-Kwargs": "1"}


def _notification(message: Any) -> bytes:
    """For an event or a gap. Where the JSON has only a plain spelling, a header has the rest."""
    event = json.loads(message.data, object_hook=_revive)
    typed = (message.headers or {}).get(_TYPED)
    if "tag" not in event or typed == "missed":
        return codec.pack([2, "event.missed", [1 if typed else int(event["missed"])]])
    if typed is None:
        return codec.pack([2, "event", [str(event["tag"]), event["data"]]])
    (data,) = _split(b"\x91" + json.loads(typed, object_hook=_revive))
    return EVENT_HEAD + codec.pack(str(event["tag"])) + data


class _StreamReader:
    """Where one stream's items go."""

    def __init__(self, msgid: bytes) -> None:
        self.head = ITEM_HEAD + msgid
        self.items = Items()


class _Relay:
    def __init__(self, settings: Settings, end: OwnedSocket) -> None:
        self.why = ""  # it ended
        self._settings = settings
        self._prefix = settings.endpoint.prefix
        self._end = end
        self._inbox = f"_INBOX.{os.urandom(16).hex()}"
        self._replies: dict[str, asyncio.Queue[Any]] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._streams: dict[int, _StreamReader] = {}
        self._hears_events = False
        self._notification_lost = False
        self._notified_unheard: str | None = None  # that method, while no server had been heard
        self._heard_until = 0.0
        self._look: asyncio.Task[bool | None] | None = None  # under way, for all who need it
        self._last_sent: asyncio.Queue[Any] | None = None  # where that call's replies go

    def run(self) -> None:
        with self._end:
            try:
                asyncio.run(self._main())
            except Exception as error:
                self._note(error)

    def _note(self, error: BaseException) -> None:
        self.why = self.why or reason(error) or repr(error)

    async def _fail(self, error: Exception) -> None:
        # NATS has not read the last call that was sent, which is that message or came after it.
        last = self._last_sent
        if last and is_over_limit(error) and [*self._replies.values()] == [last]:
            why = "the call is over the NATS server's max_payload"
            last.put_nowait(_Refusal("too_large", why, False))
            await asyncio.wait(self._tasks.values(), timeout=_PULSE)
        self._note(error)
        self._writer.close()

    async def _main(self) -> None:
        self._link = Link(self._settings, self._fail)
        reader, self._writer = await asyncio.open_connection(sock=self._end)
        try:
            await self._link.open()
            await self._link.subscribe(f"{self._inbox}.*", self._on_reply)
            self._writer.write(b"\n")
            await self._serve(reader)
        except Exception as error:
            self._note(error)
        finally:
            self._writer.transport.abort()
            await self._link.close()

    async def _serve(self, reader: asyncio.StreamReader) -> None:
        backlog = Backlog(self._settings.max_message)
        while data := await reader.read(_READ_SIZE):
            backlog.add(data)
            while backlog.size and (message := backlog.take()):
                await self._take(_split(bytes(message)))

    async def _take(self, items: list[bytes]) -> None:
        if len(items) < 5:
            options = _split_options(items[3]) if len(items) == 4 else {}
            await self._notify(codec.unpack(items[1]), items[2], options)
            return
        msgid = codec.unpack(items[1])
        options = _split_options(items[4])
        if "stream" in options:
            self._streams[msgid] = _StreamReader(items[1])
        work = self._call(codec.unpack(items[2]), items[3], options, self._streams.get(msgid))
        self._tasks[msgid] = task = asyncio.ensure_future(self._answer(items[1], work))
        task.add_done_callback(lambda _: self._forget(msgid, work))
        await asyncio.sleep(0)  # it is published before whatever follows

    def _forget(self, msgid: int, work: Coroutine[None, None, bytes]) -> None:
        work.close()
        self._tasks.pop(msgid, None)
        self._streams.pop(msgid, None)

    async def _answer_item(self, subject: str, data: bytes) -> None:
        if subject:
            await self._link.publish(subject, data)

    async def _notify(self, method: str, params: bytes, options: dict[str, bytes]) -> None:
        if method == "pool.cancel":
            (msgid,) = codec.unpack(params)
            if task := self._tasks.get(msgid):
                task.cancel()
            if stream := self._streams.get(msgid):
                await self._answer_item(stream.items.cancel_subject(), CANCEL)
            return
        if method == ACK:
            msgid, taken = codec.unpack(params)
            if stream := self._streams.get(msgid):
                await self._answer_item(stream.items.ack_subject(taken), b"")
            return
        data, headers = _payload(params, options)
        if self._look and not self._look.done():
            await asyncio.wait([self._look])  # behind the calls that wait for it
        if time.monotonic() >= self._heard_until:
            self._notified_unheard = method
        self._last_sent = None
        try:
            await self._publish(method, data, "notified", headers)
        except _Refusal:
            self._notification_lost = True

    async def _answer(self, msgid: bytes, work: Coroutine[None, None, bytes]) -> None:
        try:
            outcome = await work
        except _Refusal as refusal:
            outcome = codec.pack(dict(zip(("code", "message", "started"), refusal.args))) + b"\xc0"
        except Exception as error:
            await self._fail(error)
            return
        self._write(b"\x94\x01" + msgid + outcome)

    def _write(self, message: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(message)

    async def _call(
        self, method: str, params: bytes, options: dict[str, bytes], stream: _StreamReader | None
    ) -> bytes:
        """The encoded error and result."""
        if method == "event.subscribe" and not self._hears_events:
            self._hears_events = True
            await self._link.subscribe(f"{self._prefix}-events.>", self._on_event, once=True)
        if method in ("event.subscribe", "event.unsubscribe", "pool.cancel"):
            return await self._catch_up(reports_loss=method == "pool.cancel")
        return await self._request(method, params, options, stream)

    @contextlib.contextmanager
    def _new_token(self) -> Iterator[str]:
        """The end of a reply subject. A reply may come late, or twice, so none is used again."""
        token = os.urandom(8).hex()
        self._replies[token] = asyncio.Queue()
        try:
            yield token
        finally:
            del self._replies[token]

    async def _catch_up(self, reports_loss: bool) -> bytes:
        """A message to ourselves comes back after whatever NATS has to say of earlier ones."""
        with self._new_token() as token:
            await self._link.publish(f"{self._inbox}.{token}", _OWN)
            await self._next_reply(token)
        if not reports_loss:
            return b"\xc0\xc3"
        method, self._notified_unheard = self._notified_unheard, None
        is_lost, self._notification_lost = self._notification_lost, False
        if is_lost:
            raise _Refusal("disconnected", "a notification or an event reached no server", False)
        if method and not await self._probe(method, _FLUSH_PROBE_TIMEOUT):
            raise _Refusal("disconnected", "a notification may have reached no server", True)
        return b"\xc0\xc3"

    async def _request(
        self, method: str, params: bytes, options: dict[str, bytes], stream: _StreamReader | None
    ) -> bytes:
        data, headers = _payload(params, options)
        timeout = self._settings.timeout  # to find a server, for a stream that has no deadline
        if "timeout_ms" in options:
            timeout = codec.unpack(options["timeout_ms"]) / 1000
            headers[_TIMEOUT_HEADER] = ""  # each sending says what is left
        deadline = time.monotonic() + timeout
        if stream:
            headers["Mwpool-Stream"] = "1"
        headers |= dict.fromkeys(("Mwpool-Pulse", "Mwpool-Cancel", _RESEND_HEADER, _TYPED), "1")
        if "meta" in options:
            headers["Mwpool-Meta"] = json.dumps(codec.unpack(options["meta"]))
        _check_subject(method)
        while True:
            is_taken = await self._find_server(method, deadline)
            if is_taken:
                reply = await self._send(method, data, headers, deadline, stream)
                if reply.data:
                    return self._outcome(reply.data)
                is_taken = _asks_resend(reply)
            await self._await_room(deadline, has_server=is_taken)

    async def _send(
        self,
        method: str,
        data: bytes,
        headers: dict[str, str],
        deadline: float,
        stream: _StreamReader | None,
    ) -> Any:
        if _TIMEOUT_HEADER in headers:
            headers[_TIMEOUT_HEADER] = str(max(math.ceil((deadline - time.monotonic()) * 1e3), 1))
        with self._new_token() as token:
            await self._publish(method, data, token, headers)
            self._last_sent = self._replies[token]
            if stream is None:
                return await self._next_reply(token)
            try:
                return await self._pass_items_on(token, stream)
            except _Refusal:
                await self._answer_item(stream.items.cancel_subject(), CANCEL)
                raise

    async def _pass_items_on(self, token: str, stream: _StreamReader) -> Any:
        """Returns the reply that follows them."""
        while True:
            reply = await self._next_reply(token, stream.items)
            if not reply.data and not stream.items.count:
                return reply  # it is to be sent again, as one that has begun never is
            if self._last_sent is self._replies[token]:
                self._last_sent = None  # NATS has read it
            for message in stream.items.take(reply) if reply.data else ():
                if not item_number(message):
                    return message
                self._write(stream.head + _only_member(message.data, _ITEM_HEAD))

    async def _probe(self, method: str, timeout: float) -> bool | None:
        """Whether a server takes this method's calls; None if nothing says."""
        with self._new_token() as token:
            for _ in range(math.ceil(timeout / _PROBE_GAP)):
                await self._publish(method, b"", token, _PROBE_HEADERS)
                if reply := await self._wait(token, _PROBE_GAP):
                    return not _no_responders(reply)
        return None

    async def _find_server(self, method: str, deadline: float) -> bool:
        """False if NATS says that nobody takes the call."""
        silences = 0
        while (self._look and not self._look.done()) or time.monotonic() >= self._heard_until:
            if not self._look or self._look.done():
                self._look = asyncio.ensure_future(self._probe(method, _PULSE))
            look = self._look
            await asyncio.wait([look], timeout=deadline - time.monotonic())
            if look.done() and (is_taken := look.result()) is not None:
                return is_taken
            silences += 1
            if time.monotonic() >= deadline or (
                self._settings.fail_fast and silences == _MISSED_PULSES_MAX
            ):
                raise _Refusal("disconnected", "NATS is there, but no server answers", False)
        return True

    async def _await_room(self, deadline: float, has_server: bool) -> None:
        absent = not has_server and await self._probe(_PROBE, _PROBE_GAP) is False
        is_late = time.monotonic() + 2 * _RESEND >= deadline
        if absent and (is_late or self._settings.fail_fast):
            raise _Refusal("disconnected", "NATS is there, but no server has this prefix", False)
        if is_late:
            raise _Refusal("overloaded", "no server had room for the call", False)
        await asyncio.sleep(_RESEND)

    @staticmethod
    def _outcome(data: bytes) -> bytes:
        if data.startswith(_RESULT_HEAD):
            return b"\xc0" + _only_member(data, _RESULT_HEAD)
        return _only_member(data, _ERROR_HEAD) + b"\xc0"

    async def _publish(self, method: str, data: bytes, token: str, headers: dict[str, str]) -> None:
        _check_subject(method)
        headers = {"Content-Type": "application/msgpack", **headers}
        # The server counts the headers too, and closes a connection that sends too much.
        size = len(data) + 12 + sum(len(name) + len(text) + 4 for name, text in headers.items())
        if size > self._link.max_payload and size > (limit := await self._link.check_limit()):
            why = f"the call takes {size} bytes, and the NATS server's max_payload is {limit}"
            raise _Refusal("too_large", why, False)
        await self._link.publish(
            f"{self._prefix}.{method}", data, f"{self._inbox}.{token}", headers
        )

    async def _wait(self, token: str, timeout: float) -> Any:
        """The next reply, or None."""
        replies = self._replies[token]
        try:
            reply = await (
                replies.get() if replies.qsize() else asyncio.wait_for(replies.get(), timeout)
            )
        except asyncio.TimeoutError:
            return None
        if isinstance(reply, _Refusal):
            raise reply
        return reply

    async def _next_reply(self, token: str, items: Items | None = None) -> Any:
        """The next that is not a pulse. A pause of our own, as by Ctrl-Z, misses only one."""
        missed = 0
        while missed < _MISSED_PULSES_MAX:
            reply = await self._wait(token, _PULSE)
            if reply and not _is_pulse(reply):
                return reply
            if items and items.have_gap():
                raise _Refusal("disconnected", "NATS has lost an item of the stream", True)
            missed = 0 if reply else missed + 1
        raise _Refusal("disconnected", "the server that took the call has gone silent", True)

    async def _on_reply(self, reply: Any) -> None:
        token = reply.subject.rpartition(".")[2]
        if _no_responders(reply):
            self._heard_until = 0.0
            self._notification_lost |= token == "notified"
        # Pulses and items, which alone ask for a reply, come from a server that is stopping too.
        elif not reply.reply and not _is_pulse(reply) and reply.data != _OWN:
            self._heard_until = time.monotonic() + _HEARD
        if token in self._replies:
            self._replies[token].put_nowait(reply)
        elif reply.reply and _is_pulse(reply):
            await self._link.publish(reply.reply, b"")  # we have given up, and this cancels it
        elif item_number(reply) == 1:
            await self._answer_item(reply.reply, CANCEL)

    async def _on_event(self, message: Any) -> None:
        """The client sorts the events by its own globs."""
        if self._writer.transport.get_write_buffer_size() > _BACKLOG_MAX:
            why = "this client has fallen too far behind with its events"
            await self._fail(ConnectionError(why))
        with contextlib.suppress(Exception):  # anybody may publish anything there
            self._write(_notification(message))


class Nats(Stream):
    """For nats:// endpoints: a stream to the relay, which sends one byte once it has connected."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        super().__init__((socket.AF_UNIX, None), settings.max_message)

    def _open(self, address: Address) -> None:
        self._socket, theirs = socket_pair()
        self._relay = _Relay(self._settings, theirs)
        self._thread = threading.Thread(target=self._relay.run, name="mwpool-nats", daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            raise ConnectionError(str(error)) from None

    def watch(self) -> dict[int, int]:
        return super().watch() if self.connected else {self._socket.fileno(): select.POLLIN}

    def check_connect(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if not self._socket.recv(1):
                raise ConnectionError(self._relay.why or "the NATS server closed it")
            self.connected = True

    def read(self, deliver: Callable[[Message], None]) -> None:
        try:
            super().read(deliver)
        except ConnectionError as error:
            raise ConnectionError(self._relay.why or str(error)) from None
