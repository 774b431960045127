"""Stay connected to NATS through nats-py, moving to another node when this one is about to stop.

A connection that is lost is not made again. During a move two connections listen, so a message may
come twice unless its subscription says otherwise.
"""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import os
import random
import ssl
import time
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from .settings import Settings
from .transport import import_nats

_CLOSE_TIMEOUT = 0.25
_ROUND_TRIP = 4.0
_REDIAL = 0.5
_OVERLAP = 0.5  # for a cluster to learn of the new connection's subscriptions
_LIMIT_HOLDS = 1.0
_CANCEL_INBOX = "_inbox.mwpool-cancel."

Receiver = Callable[[Any], Awaitable[None]]


def is_over_limit(error: Exception | None) -> bool:
    """Whether NATS has closed the connection for a message over its max_payload."""
    return "maximum payload violation" in str(error).lower()


def _is_address(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


class _Session:
    """One connection, and all that its server has said of itself."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url, self.options = url, options
        self.client = import_nats().NATS()
        self.info: dict[str, Any] = {}
        self.is_ending = asyncio.Event()
        self.made_at = time.monotonic()
        process_info = self.client._process_info

        # nats-py takes max_payload only from the first INFO, and an account's comes in the second.
        def hear(info: dict[str, Any], *args: Any, **keywords: Any) -> Any:
            self.info |= info
            if info.get("ldm"):
                self.is_ending.set()
            return process_info(info, *args, **keywords)

        self.client._process_info = hear

    def neighbours(self) -> list[tuple[str, dict[str, Any]]]:
        """A cluster gives their addresses, so certificates must have the name we first used."""
        reached = urlsplit(self.url if "://" in self.url else f"nats://{self.url}")
        user = reached.netloc[: reached.netloc.rfind("@") + 1]
        host = reached.hostname or ""
        named = self.options if _is_address(host) else {"tls_hostname": host} | self.options
        found = []
        for place in self.info.get("connect_urls", []):
            url = f"{reached.scheme}://{user}{place}"
            found.append(
                (url, named if _is_address(urlsplit(url).hostname or "") else self.options)
            )
        return random.sample(found, len(found))

    async def drain(self) -> None:
        """In nats-py's own, the PING overtakes the UNSUB, and what comes between is dropped."""
        for sid in list(self.client._subs):
            await self.client._send_unsubscribe(sid)
        await self.client.flush()
        await self.client.drain()

    async def close(self) -> None:
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self.client.close(), _CLOSE_TIMEOUT)


class Link:
    def __init__(self, settings: Settings, on_end: Callable[[Exception], Awaitable[None]]) -> None:
        endpoint = settings.endpoint
        host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
        options = {"name": "mwpool client", "ping_interval": 5, **settings.nats}
        urls = options.pop("servers", f"nats://{host}:{endpoint.port}")
        self._given = [(url, options) for url in ([urls] if isinstance(urls, str) else urls)]
        self._on_end = on_end
        self._subscriptions: list[dict[str, Any]] = []
        self._sessions: list[_Session] = []  # the current one is the last
        self._moving = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._limit_checked_at = 0.0

    @property
    def max_payload(self) -> int:
        return int(self._sessions[-1].info["max_payload"])

    async def open(self) -> None:
        await self._adopt(await self._dial_any(random.sample(self._given, len(self._given))))

    async def close(self) -> None:
        sessions, self._sessions = self._sessions, []
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*(session.close() for session in sessions))

    async def subscribe(self, subject: str, receiver: Receiver, once: bool = False) -> None:
        """With `once`, the two connections of a move form a queue group."""
        wanted = {"subject": subject, "cb": receiver, "queue": os.urandom(16).hex() if once else ""}
        self._subscriptions.append(wanted)
        await self._sessions[-1].client.subscribe(**wanted)

    async def publish(
        self, subject: str, data: bytes, reply: str = "", headers: dict[str, str] | None = None
    ) -> None:
        await self._sessions[-1].client.publish(subject, data, reply=reply, headers=headers)

    async def check_limit(self) -> int:
        """Only a new connection is told the limit that a reload of NATS has set."""
        async with self._moving:
            current = self._sessions[-1]
            if time.monotonic() > max(current.made_at, self._limit_checked_at) + _LIMIT_HOLDS:
                with contextlib.suppress(Exception):  # the limit then stands
                    session = await self._dial(current.url, current.options)
                    is_same = session.info["max_payload"] == self.max_payload
                    await (session.close() if is_same else self._adopt(session))
                self._limit_checked_at = time.monotonic()
        return self.max_payload

    async def _connect(self, url: str, options: dict[str, Any]) -> _Session:
        session = _Session(url, options)
        is_connecting = True

        async def end(error: Exception) -> None:
            said = session.client.last_error
            if self._sessions[-1:] == [session]:
                await self._on_end(said if is_over_limit(said) else error)

        async def on_error(error: Exception) -> None:
            if is_connecting:
                raise error  # or nats-py would try the same server for minutes
            # A user who may not publish to inboxes cannot cancel, but need lose no other call.
            if _CANCEL_INBOX not in str(error).lower():
                await end(error)

        async def on_closed() -> None:
            await end(ConnectionError("the NATS server closed it"))

        ours = {"allow_reconnect": False, "error_cb": on_error, "closed_cb": on_closed}
        try:
            await session.client.connect([url], **options | ours)
            is_connecting = False
            await session.client.flush(_ROUND_TRIP)  # an account's limits follow the login
        except BaseException:
            await session.close()
            raise
        return session

    async def _dial(self, url: str, options: dict[str, Any]) -> _Session:
        """A server with handshake_first says nothing until the client has begun TLS."""
        try:
            return await self._connect(url, options)
        except Exception as error:
            is_silent = isinstance(error, asyncio.TimeoutError) or "expecting INFO" in str(error)
            if not is_silent or "tls_handshake_first" in options:
                raise
            try:
                return await self._connect(url, options | {"tls_handshake_first": True})
            except Exception as second:
                raise second if isinstance(second, ssl.SSLError) else error from None

    async def _dial_any(self, targets: list[tuple[str, dict[str, Any]]]) -> _Session:
        for target in targets[:-1]:
            with contextlib.suppress(Exception):
                return await self._dial(*target)
        return await self._dial(*targets[-1])

    async def _adopt(self, session: _Session) -> None:
        for wanted in self._subscriptions:
            await session.client.subscribe(**wanted)
        if self._sessions:
            self._start(self._retire(self._sessions[-1]))
        self._sessions.append(session)
        self._start(self._move_in_time(session))

    def _start(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _retire(self, session: _Session) -> None:
        session.is_ending.set()
        with contextlib.suppress(Exception):
            await self._sessions[-1].client.flush(_ROUND_TRIP)
        await asyncio.sleep(_OVERLAP)
        with contextlib.suppress(Exception):
            await asyncio.wait_for(session.drain(), _ROUND_TRIP)
        await session.close()
        self._sessions.remove(session)

    async def _move_in_time(self, session: _Session) -> None:
        await session.is_ending.wait()
        while self._sessions[-1] is session:
            async with self._moving:
                with contextlib.suppress(Exception):  # this one serves for as long as it lasts
                    await self._adopt(await self._dial_any(self._given + session.neighbours()))
            await asyncio.sleep(_REDIAL)
