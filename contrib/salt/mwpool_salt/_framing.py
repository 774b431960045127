"""Take a request out of its transport's frame, and put a reply into one. Runs in a worker."""

from __future__ import annotations

from typing import Any

import salt.exceptions
import salt.payload
import salt.transport.frame


class Frame:
    """ZeroMQ carries the bare payload. tcp wraps it with a head, which the reply must repeat."""

    def __init__(self, data: bytes, may_be_tcp: bool) -> None:
        try:
            message = salt.payload.loads(data)
        except salt.exceptions.SaltDeserializationError:
            message = None
        self._is_tcp = may_be_tcp and isinstance(message, dict) and "head" in message
        self._head = message["head"] if self._is_tcp else None
        self.payload: Any = message.get("body") if self._is_tcp else message

    def around(self, reply: object) -> bytes:
        if self._is_tcp:
            return bytes(salt.transport.frame.frame_msg(reply, header=self._head))
        return bytes(salt.payload.dumps(reply))
