"""The two echoes, with a path on which they block their thread for a second."""

import time
from typing import Callable

import asgi_echo
import wsgi_echo


def wsgi(environ: dict[str, object], start: Callable[[str, object], object]) -> list[bytes]:
    if environ["PATH_INFO"] == "/slow":
        time.sleep(1)
    return wsgi_echo.application(environ, start)


async def asgi(scope: asgi_echo.Message, receive: object, send: asgi_echo.Send) -> None:
    if scope.get("path") == "/slow":
        time.sleep(1)
    await asgi_echo.application(scope, receive, send)
