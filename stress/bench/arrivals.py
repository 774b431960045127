"""HTTP requests that arrive when a schedule says, whatever has become of the earlier ones."""

from __future__ import annotations

import asyncio
import gc
import random
import time
from collections.abc import Sequence
from typing import NamedTuple

from rig import PATIENCE

CONNECTIONS = 32
BODY = b"x" * 64


class Arrival(NamedTuple):
    second: float
    is_slow: bool


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


def schedule(rate: int, seconds: int, seed: int) -> list[Arrival]:
    """Independent arrivals, of which exactly one in a hundred, anywhere among them, is slow."""
    chance, count = random.Random(seed), rate * seconds
    slow = set(chance.sample(range(count), count // 100))
    times = sorted(chance.uniform(0, seconds) for _ in range(count))
    return [Arrival(second, number in slow) for number, second in enumerate(times)]


class Callers:
    """One server's. A request takes any idle connection, as when each is a browser's. With
    `as_proxy` it takes the one that was used last, as nginx does. With none idle, it opens one."""

    def __init__(self, port: int, arrivals: Sequence[Arrival], as_proxy: bool) -> None:
        self.port = port
        self.arrivals = arrivals
        self.as_proxy = as_proxy
        self.quick_latencies: list[float] = []
        self._idle: list[Connection] = []
        self._chance = random.Random(0)

    async def _take_connection(self) -> Connection:
        while self._idle:
            index = -1 if self.as_proxy else self._chance.randrange(len(self._idle))
            connection = self._idle.pop(index)
            if not connection.reader.at_eof():
                return connection
            connection.writer.close()
        return Connection(*await asyncio.open_connection("127.0.0.1", self.port))

    async def _get(self, path: str) -> None:
        reader, writer = connection = await self._take_connection()
        writer.write(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        if head.split()[1] != b"200" or await reader.readexactly(len(BODY)) != BODY:
            raise RuntimeError(f"a wrong reply from port {self.port}: {head!r}")
        if b"\r\nconnection: close\r\n" in head.lower():
            writer.close()
        else:
            self._idle.append(connection)

    async def _time(self, arrival: Arrival, due: float) -> None:
        """From when it was due, so that no delay on this side hides one on the other."""
        await self._get("/slow" if arrival.is_slow else "/")
        if not arrival.is_slow:
            self.quick_latencies.append(time.monotonic() - due)

    async def connect(self) -> None:
        await asyncio.gather(*(self._get("/") for _ in range(CONNECTIONS)))
        self._chance.shuffle(self._idle)

    async def play(self, start: float) -> None:
        requests = []
        for arrival in self.arrivals:
            await asyncio.sleep(start + arrival.second - time.monotonic())
            requests.append(asyncio.create_task(self._time(arrival, start + arrival.second)))
        await asyncio.wait_for(asyncio.gather(*requests), PATIENCE)
        for connection in self._idle:
            connection.writer.close()


async def play_together(everyone: Sequence[Callers]) -> None:
    """Their starts are spread over a second, so that the same arrival does not meet itself."""
    for callers in everyone:
        await asyncio.wait_for(callers.connect(), PATIENCE)
    start, step = time.monotonic(), 1 / len(everyone)
    gc.disable()  # its pauses would count as the servers'
    try:
        await asyncio.gather(*(each.play(start + step * n) for n, each in enumerate(everyone)))
    finally:
        gc.enable()
