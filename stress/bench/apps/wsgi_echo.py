"""The least that a WSGI application can do: answer 64 fixed bytes."""

from typing import Callable

BODY = b"x" * 64
HEADERS = [("Content-Type", "application/octet-stream"), ("Content-Length", str(len(BODY)))]


def application(_environ: object, start_response: Callable[[str, object], object]) -> list[bytes]:
    start_response("200 OK", HEADERS)
    return [BODY]
