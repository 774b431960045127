"""The least that an ASGI application can do: answer 64 fixed bytes."""

from collections.abc import Awaitable
from typing import Callable

Message = dict[str, object]
Send = Callable[[Message], Awaitable[None]]

BODY = b"x" * 64
HEADERS = [(b"content-type", b"application/octet-stream"), (b"content-length", b"%d" % len(BODY))]


async def application(scope: Message, _receive: object, send: Send) -> None:
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
        await send({"type": "http.response.body", "body": BODY})
