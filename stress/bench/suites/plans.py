"""`mwpool run` beside real Kingpin: whole commands, dry pass included, on the same scripts."""

from __future__ import annotations

import asyncio
import json
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from typing import Callable

from rig import BUILD, PATIENCE, ROUNDS, Rig, heading, medians, show, show_all

CALLS = 200
CALL_SECONDS = 0.2
MANY_ACTORS = 10_000
NOTE = {"actor": "misc.Note", "options": {"message": "hello"}}
MWPOOL = (str(BUILD / "mwpool"), "run")


class SlowServer:
    """Answers each request after CALL_SECONDS, with no limit on how many wait."""

    def __init__(self, rig: Rig) -> None:
        self.answered = 0
        loop = asyncio.new_event_loop()
        starting = asyncio.start_server(self._answer, "127.0.0.1", 0, backlog=2 * CALLS)
        server = loop.run_until_complete(starting)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        rig.callback(loop.close)
        rig.callback(server.close)
        rig.callback(thread.join, PATIENCE)
        rig.callback(loop.call_soon_threadsafe, loop.stop)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(CALL_SECONDS)
        self.answered += 1
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}")
        writer.close()


def timed(rig: Rig, command: Sequence[str], plan: object, url: str) -> Callable[[], float]:
    """One run, in milliseconds. No script here uses AWS, and none could reach it."""
    env = {
        "PATH": os.defpath,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": url,
    }
    script = rig.folder / "plan.json"

    def once() -> float:
        script.write_text(json.dumps(plan))
        words = [*command, "--script", str(script)]
        start = time.perf_counter()
        with subprocess.Popen(words, env=env, stderr=subprocess.DEVNULL) as process:
            # A wait with a timeout polls, which would round the shortest runs up.
            deadline = threading.Timer(2 * PATIENCE, process.kill)
            deadline.start()
            status = process.wait()
            elapsed = time.perf_counter() - start
            deadline.cancel()
        if status != 0:
            raise subprocess.CalledProcessError(status, words)
        return 1000 * elapsed

    return once


def group(kind: str, act: object, count: int) -> object:
    return {"actor": f"group.{kind}", "options": {"acts": [act] * count}}


def run() -> None:
    venv = Rig.virtual_environment("kingpin")
    commands: dict[str, Sequence[str]] = {"mwpool": MWPOOL, "Kingpin": (f"{venv}/bin/kingpin",)}
    with Rig() as rig:
        server = SlowServer(rig)

        def compare(title: str, plan: object, least: float | None, rounds: int = ROUNDS) -> None:
            heading(title)
            runs = {name: timed(rig, words, plan, server.url) for name, words in commands.items()}
            took = medians(runs, rounds)
            show_all(took, "ms")
            show("times as fast as Kingpin", took["Kingpin"] / took["mwpool"], "x", least)

        compare("A script of one Note", NOTE, 5)

        call = {"actor": "misc.GenericHTTP", "options": {"url": server.url}}
        title = f"A group.Async of {CALLS} HTTP calls of {CALL_SECONDS} s"
        compare(title, group("Async", call, CALLS), 8)
        if server.answered != CALLS * ROUNDS * len(commands):
            raise RuntimeError(f"the server answered {server.answered} calls")

        compare(f"A group.Sync of {MANY_ACTORS:,} Notes", group("Sync", NOTE, MANY_ACTORS), None, 1)

        for kind in ("Sync", "Async"):
            heading(f"Growth of a group.{kind} of Notes")
            runs = {
                f"{count:,} actors": timed(rig, MWPOOL, group(kind, NOTE, count), server.url)
                for count in (MANY_ACTORS // 4, MANY_ACTORS, MANY_ACTORS * 4)
            }
            took = medians(runs)
            show_all(took, "ms")
            # The differences leave out the fixed cost, which would hide growth. Linear is 1, and
            # quadratic 4.
            few, many, most = took.values()
            growth = (most - many) / (4 * (many - few))
            show("cost of one more actor, late against early", growth, "x", most=1.5)
