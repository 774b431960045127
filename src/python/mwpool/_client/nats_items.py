"""Put the NATS messages of one stream in order, and know where to answer them.

While either end moves to another node, a message may come twice, or ahead of an earlier one.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

CANCEL = b"cancel"
_ITEM_HEADER = "Mwpool-Item"
_END_HEADER = "Mwpool-End"
_GAP_PATIENCE = 3.0


def item_number(message: Any) -> int:
    """From 1; or 0 if it is no item."""
    return int((message.headers or {}).get(_ITEM_HEADER, 0))


class Items:
    def __init__(self) -> None:
        self.count = 0  # of the items handed over
        # Those that wait for an earlier one. Being unacked, they are within the server's window.
        self._early: dict[int, Any] = {}
        self._gap_since = 0.0
        self._replies: deque[str] = deque()  # the subjects of the last items

    def take(self, message: Any) -> Iterator[Any]:
        """The messages that are now next in order."""
        place = item_number(message) or int((message.headers or {}).get(_END_HEADER, 0)) + 1
        if not self._early:
            self._gap_since = time.monotonic()
        if place > self.count:
            self._early.setdefault(place, message)
        while (first := self._early.pop(self.count + 1, None)) is not None:
            self._gap_since = time.monotonic()
            if item_number(first):
                self.count += 1
                self._replies.append(first.reply)
            yield first

    def have_gap(self) -> bool:
        """Whether a message has been missing for too long."""
        return bool(self._early) and time.monotonic() > self._gap_since + _GAP_PATIENCE

    def ack_subject(self, taken: int) -> str:
        """That item's is kept, so that there is always one to cancel by."""
        while len(self._replies) > max(self.count - taken, 0) + 1:
            self._replies.popleft()
        return self._replies[0] if self._replies else ""

    def cancel_subject(self) -> str:
        return self._replies[-1] if self._replies else ""
