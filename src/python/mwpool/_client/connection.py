"""Get a connected transport, again and again: look the name up, try each address, back off."""

from __future__ import annotations

import contextlib
import ipaddress
import math
import select
import socket
import threading
from collections.abc import Callable

from .settings import Endpoint, Settings
from .transport import Address, Stream, Transport, ZeroMQ, socket_pair

_ADDRESS_TIMEOUT = 5.0
_BACK_OFF_MIN = 0.01
_BACK_OFF_MAX = 1.0


def reason(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error)


def _known_addresses(endpoint: Endpoint) -> list[Address]:
    """Those that need no resolver."""
    if endpoint.path or endpoint.prefix:  # nats-py looks its own names up
        return [(socket.AF_UNIX, endpoint.path)]
    hosts = ["127.0.0.1", "::1"] if endpoint.host.lower() == "localhost" else [endpoint.host]
    families = {4: socket.AF_INET, 6: socket.AF_INET6}
    try:
        return [(families[ipaddress.ip_address(h).version], (h, endpoint.port)) for h in hosts]
    except ValueError:
        return []


class _Lookup:
    """One name lookup on a thread of its own, since the resolver has no deadline."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.addresses: list[Address] | None = None
        self.why = "still connecting"
        self.finished, self._finisher = socket_pair()
        threading.Thread(target=self._run, args=[endpoint], name="mwpool-dns", daemon=True).start()

    def _run(self, endpoint: Endpoint) -> None:
        try:
            found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
            self.addresses = [(each[0], each[4]) for each in found]
        except (OSError, UnicodeError) as error:
            self.why = f"cannot look up {endpoint.host}: {reason(error)}"
            self.addresses = []
        with self._finisher, contextlib.suppress(OSError):
            self._finisher.send(b".", socket.MSG_NOSIGNAL)


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.transport: Transport | None = None  # once it is connected
        self.why = "still connecting"
        self.retry_at = 0.0
        self.back_off = 0.0
        self.before_close: Callable[[], None] = lambda: None  # of any descriptor in watch()
        self._settings = settings
        self._lookup: _Lookup | None = None
        self._attempt: Transport | None = None
        self._addresses: list[Address] = []
        self._give_up_at = 0.0

    def watch(self) -> dict[int, int]:
        if transport := self.transport or self._attempt:
            return transport.watch()
        return {self._lookup.finished.fileno(): select.POLLIN} if self._lookup else {}

    def due(self, wanted: bool) -> float:
        """When `advance` has work even though nothing polled is ready."""
        if self._attempt:
            return self._give_up_at
        return self.retry_at if wanted and not self._lookup else math.inf

    def advance(self, wanted: bool, now: float) -> bool:
        """Go on connecting; start only if `wanted`. False when an attempt has just failed."""
        if self._attempt:
            self._try_address(now)
        elif self._lookup:
            if self._lookup.addresses is None:
                return True
            self._addresses, self.why = self._lookup.addresses, self._lookup.why
            self._close()
        elif wanted and now >= self.retry_at:
            self._find_addresses()
        else:
            return True
        while self._addresses and not (self._attempt or self.transport):
            self._try_address(now)
        if self._attempt or self.transport or self._lookup:
            return True
        self.drop(self.why, now)
        return False

    def drop(self, why: str, now: float) -> None:
        self._close()
        self._addresses = []
        self.why = why
        # The clock's low digits are random enough to keep many clients from returning together.
        self.retry_at = now + self.back_off * (1 + now * 1e4 % 1) / 2
        self.back_off = min(max(2 * self.back_off, _BACK_OFF_MIN), _BACK_OFF_MAX)

    def _close(self) -> None:
        self.before_close()
        lookup, transport = self._lookup, self.transport or self._attempt
        self._lookup = self._attempt = self.transport = None
        if lookup:
            lookup.finished.close()
        if transport:
            transport.close()

    def _find_addresses(self) -> None:
        self._addresses = _known_addresses(self._settings.endpoint)
        if not self._addresses:
            self.why = "the host name is still being looked up"
            try:
                self._lookup = _Lookup(self._settings.endpoint)
            except (OSError, RuntimeError) as error:  # no descriptor, or no thread
                self.why = reason(error)

    def _open(self, address: Address) -> Transport:
        settings = self._settings
        if settings.endpoint.prefix:
            from .nats import Nats  # only here, since it brings asyncio

            return Nats(settings)
        if settings.endpoint.zeromq:
            return ZeroMQ(address, settings.max_message, settings.keys)
        return Stream(address, settings.max_message)

    def _try_address(self, now: float) -> None:
        try:
            if not self._attempt:
                self._attempt = self._open(self._addresses.pop(0))
                self._give_up_at = now + _ADDRESS_TIMEOUT
            self._attempt.check_connect()
            if self._attempt.connected:
                self.transport, self._attempt = self._attempt, None
            elif now >= self._give_up_at:
                raise TimeoutError("Connection timed out")
        except OSError as error:
            self.why = reason(error)
            self._close()
