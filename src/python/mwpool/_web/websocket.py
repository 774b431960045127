"""One WebSocket of an ASGI application. Until it is accepted, it is an HTTP request."""

from __future__ import annotations

from typing import Any, ClassVar

from .._worker import _native
from .exchange import Exchange, Message

_ACCEPTED, _FORBIDDEN = 101, 403
_NORMAL, _VANISHED, _RESTARTING = 1000, 1006, 1012
_DENIAL = ("websocket.http.response.start", "websocket.http.response.body")


class ClientDisconnected(OSError):
    """What ASGI has `send` raise once a WebSocket has been closed by anyone but its application."""


class WebSocket(Exchange):
    is_parting: ClassVar[bool] = False

    _has_connected = False
    _is_accepted = False
    _is_closed_by_app = False
    _closure: tuple[int, str] | None = None  # what the application is to be told

    def part(self) -> None:
        if self._is_accepted and not self._is_gone:
            self._close(_RESTARTING, "")

    async def receive(self) -> Message:
        if not self._has_connected:
            self._has_connected = True
            return {"type": "websocket.connect"}
        await self._share_loop()
        while not self._is_ended:
            piece = self._next_item()
            if type(piece) is str:
                return {"type": "websocket.receive", "text": piece}
            if type(piece) is bytes:
                return {"type": "websocket.receive", "bytes": piece}
            if piece is not None:
                self._closure, self._is_gone = self._closure or (piece[0], piece[1]), True
                self._wake()
            elif self._is_gone or self._is_complete:
                break
            else:
                await self._listen()
        code, reason = self._closure or (_VANISHED, "")
        return {"type": "websocket.disconnect", "code": code, "reason": reason}

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if self._is_closed_by_app:
            raise RuntimeError(
                f"Unexpected ASGI message {kind!r}, after sending 'websocket.close'."
            )
        if not self._is_accepted:
            await self._shake_hands(kind, message)
        elif kind == "websocket.send":
            await self._pass_on(message.get("bytes"), message.get("text"))
        elif kind == "websocket.close":
            self._close_for_app(message.get("code", _NORMAL), message.get("reason") or "")
        else:
            raise RuntimeError(
                f"Expected ASGI message 'websocket.send' or 'websocket.close', but got {kind!r}."
            )

    def _may_idle(self) -> bool:
        """One that only sends learns that its client has left when it next has something to say."""
        return self._is_accepted

    async def _shake_hands(self, kind: str, message: Message) -> None:
        if self._is_gone or self._is_ended:
            raise ClientDisconnected
        if kind == _DENIAL[self._has_started]:
            await super().send({**message, "type": kind.removeprefix("websocket.")})
        elif self._has_started:
            raise RuntimeError(f"Expected ASGI message {_DENIAL[1]!r}, but got {kind!r}.")
        elif kind == "websocket.accept":
            self._accept(list(message.get("headers") or ()), message.get("subprotocol"))
        elif kind == "websocket.close":
            self._is_closed_by_app = True
            self._hold_head(_FORBIDDEN, ())
            self._complete(b"")
            self._note_progress()
        else:
            raise RuntimeError(
                "Expected ASGI message 'websocket.accept', 'websocket.close' or"
                f" {_DENIAL[0]!r}, but got {kind!r}."
            )

    def _accept(self, headers: list[Any], subprotocol: str | None) -> None:
        if subprotocol:
            headers.append((b"sec-websocket-protocol", subprotocol.encode("latin-1")))
        self._hold_head(_ACCEPTED, headers)
        self._is_accepted = True
        self._put(b"", 0)
        if self.is_parting:
            self.part()

    async def _pass_on(self, data: object, text: object) -> None:
        if isinstance(data, str) or (data is None and not isinstance(text, str)):
            raise TypeError("A WebSocket's message must have bytes as 'bytes', or a str as 'text'")
        if not (await self._has_room() and self._send_message(text if data is None else data)):
            raise ClientDisconnected
        await self._share_loop()

    def _close_for_app(self, code: int, reason: str) -> None:
        """To close one that has just gone is no failure: the application could not have known."""
        if not (isinstance(code, int) and _NORMAL <= code <= 4999 and isinstance(reason, str)):
            raise RuntimeError(f"Invalid WebSocket close code {code!r} or reason {reason!r}.")
        if not (self._is_gone or self._is_ended):
            self._close(int(code), reason)
            self._is_closed_by_app = True

    def _close(self, code: int, reason: str) -> None:
        self._send_close(code, reason)
        self._closure = (code, reason)
        self._wake()

    def _end_raised(self, error: BaseException) -> None:
        if isinstance(error, ClientDisconnected):
            self._end_unheard()
        else:
            super()._end_raised(error)  # which the gateway makes a 500, or 1011

    def _end_incomplete(self) -> None:
        if self._is_accepted:
            _native.answer(self._request, None)  # which the gateway makes 1000
        elif self._has_started:
            super()._end_incomplete()
        else:
            self._end_wrongly("the application returned without accepting or closing its WebSocket")
