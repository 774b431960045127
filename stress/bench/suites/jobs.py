"""Durable jobs: beside Celery and gearmand, with many stored or waiting, and through kill -9."""

from __future__ import annotations

import contextlib
import json
import os
import random
import select
import socket
import sqlite3
import statistics
import struct
import subprocess
import time
from collections.abc import Callable
from functools import partial

from rig import (
    BUILD,
    PATIENCE,
    Pool,
    Rig,
    free_port,
    heading,
    medians,
    show,
    show_all,
    wait_for_port,
)

IN_FLIGHT = 64
WORKERS = 4
SECONDS = 1.0
PAYLOAD = "x" * 64
KILLS = 200
BACKLOG = 3000

# Gearman's packet types.
CAN_DO, PRE_SLEEP, NOOP, GRAB_JOB, NO_JOB, JOB_ASSIGN, WORK_COMPLETE = 1, 4, 6, 9, 10, 11, 13
SUBMIT_JOB_BG = 18

# Jobs that are done, as the store would have written them.
FILL = """
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)
    INSERT INTO jobs (id, method, state, submitted, started, ended, retries, backoff, result)
    SELECT printf('filler%09d', n), 'test.echo', 3, :now, :now, :now, 0, 0, x'c3' FROM numbers
"""

# `gate` holds a worker until its file is removed.
MANY_METHODS = """
import os, time, mwpool
app = mwpool.App()

@app.method("gate")
def gate(path):
    while os.path.exists(path):
        time.sleep(0.001)

for number in range(1000):
    app.method(f"m{number}")(lambda: None)
"""


def mwpool_rate(pool: Pool) -> float:
    with pool.connect() as client:
        began, count = time.monotonic(), 0
        for _ in range(IN_FLIGHT):
            client.send("job.submit", "test.echo", [PAYLOAD])
        pending = IN_FLIGHT
        while pending:
            _, _, error, result = client.receive()
            if isinstance(result, str):
                client.send("job.wait", result)
                continue
            if error or result["result"] != PAYLOAD:
                raise RuntimeError(f"a job went wrong: {error or result}")
            count += 1
            if time.monotonic() < began + SECONDS:
                client.send("job.submit", "test.echo", [PAYLOAD])
            else:
                pending -= 1
        return count / (time.monotonic() - began)


def start_mwpool(rig: Rig, idempotent: bool) -> Callable[[], float]:
    path = rig.folder / f"idempotent-{idempotent}.yaml"
    methods = {"test.echo": {"idempotent": idempotent}}
    path.write_text(json.dumps({"pools": {"default": {"workers": WORKERS, "methods": methods}}}))
    return partial(mwpool_rate, rig.pool("-c", path))


def gearman_send(peer: socket.socket, kind: int, *arguments: bytes) -> None:
    body = b"\0".join(arguments)
    peer.sendall(b"\0REQ" + struct.pack(">II", kind, len(body)) + body)


def gearman_receive(peer: socket.socket) -> tuple[int, bytes]:
    kind, size = struct.unpack(">4xII", peer.recv(12, socket.MSG_WAITALL))
    return kind, peer.recv(size, socket.MSG_WAITALL) if size else b""


def gearman_rate(port: int) -> float:
    """It stores only background jobs, which have no result: so this is from submit to run."""
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(socket.socket()) for _ in range(WORKERS + 1)]
        for peer in peers:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer.connect(("127.0.0.1", port))
        for worker in peers[1:]:
            gearman_send(worker, CAN_DO, b"echo")
            gearman_send(worker, GRAB_JOB)
        began, sent, count = time.monotonic(), 0, 0
        while count < sent or time.monotonic() < began + SECONDS:
            while sent - count < IN_FLIGHT and time.monotonic() < began + SECONDS:
                gearman_send(
                    peers[0], SUBMIT_JOB_BG, b"echo", os.urandom(8).hex().encode(), b"x" * 64
                )
                sent += 1
            ready = select.select(peers, [], [], PATIENCE)[0]
            if not ready:
                raise TimeoutError("gearmand has gone quiet")
            for peer in ready:
                kind, body = gearman_receive(peer)
                if kind == JOB_ASSIGN:
                    gearman_send(peer, WORK_COMPLETE, body.split(b"\0")[0], b"x" * 64)
                    count += 1
                if kind in (JOB_ASSIGN, NOOP, NO_JOB):
                    gearman_send(peer, PRE_SLEEP if kind == NO_JOB else GRAB_JOB)
        return count / (time.monotonic() - began)


def start_gearmand(rig: Rig) -> Callable[[], float]:
    port = free_port()
    queue = ("--queue-type", "libsqlite3", "--libsqlite3-db", rig.folder / "gearman.db")
    rig.start("/usr/sbin/gearmand", "-L", "127.0.0.1", "-p", port, "--log-file", "stderr", *queue)
    wait_for_port(port)
    return partial(gearman_rate, port)


def throughput() -> None:
    heading(f"Jobs from submit to result, {IN_FLIGHT} in flight, {WORKERS} workers")
    celery, gearmand = "Celery on Redis, appendfsync always", "gearmand on SQLite (no result)"
    with Rig() as rig:
        ours = {
            "mwpool, idempotent": start_mwpool(rig, True),
            "mwpool, not idempotent": start_mwpool(rig, False),
        }
        peers = {
            celery: rig.celery(IN_FLIGHT, SECONDS, durable=True),
            gearmand: start_gearmand(rig),
        }
        rate = medians(ours | peers)
    show_all(rate, "/s")
    for name in ours:
        show(f"{name}, against Celery", rate[name] / rate[celery], "x", 5)
        show(f"{name}, against gearmand", rate[name] / rate[gearmand], "x")


def filled_pool(rig: Rig, count: int) -> Pool:
    pool = rig.pool()
    with pool.connect() as client:
        client.call("job.wait", client.call("job.submit", "test.ping", []))
    with contextlib.closing(sqlite3.connect(pool.state_dir / "jobs.db")) as database:
        with database:
            database.execute(FILL, {"count": count, "now": int(time.time() * 1000)})
            database.execute("INSERT OR IGNORE INTO inputs SELECT seq, x'80', x'91c3' FROM jobs")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return pool


def microseconds(pool: Pool, method: str, params: Callable[[], tuple[object, ...]]) -> float:
    times = []
    with pool.connect() as client:
        for _ in range(100):
            arguments, began = params(), time.perf_counter()
            client.call(method, *arguments)
            times.append(time.perf_counter() - began)
    return 1e6 * statistics.median(times)


def growth() -> None:
    heading("One at a time, with 1,000 jobs stored and with 1,000,000")
    cases: dict[str, Callable[[int], tuple[object, ...]]] = {
        "job.submit": lambda _: ("test.ping", [], {"delay_ms": 3_600_000}),
        "job.get": lambda count: (f"filler{random.randint(1, count):09}",),
        "job.list": lambda count: ({"state": "done", "cursor": random.randint(200, count)},),
    }
    with Rig() as rig:
        pools = {count: filled_pool(rig, count) for count in (1_000, 1_000_000)}
        for method, params in cases.items():
            took = medians(
                {
                    f"{method}, {count:,}": partial(
                        microseconds, pool, method, partial(params, count)
                    )
                    for count, pool in pools.items()
                }
            )
            show_all(took, "us")
            small, large = took.values()
            show(f"{method}, the one over the other", large / small, "x", most=2)


def backlog_rate(pool: Pool, methods: int) -> float:
    gate = pool.state_dir / "gate"
    gate.touch()
    with pool.connect() as client:
        for _ in range(WORKERS):
            client.call("job.submit", "gate", [str(gate)])
        for number in range(BACKLOG):
            client.send("job.submit", f"m{number % methods}")
        *_, last = sorted(client.receive() for _ in range(BACKLOG))
        began = time.monotonic()
        gate.unlink()
        if client.call("job.wait", last[3])["state"] != "done":
            raise RuntimeError("the last job of a backlog went wrong")
        return BACKLOG / (time.monotonic() - began)


def backlog() -> None:
    heading(f"{BACKLOG:,} jobs that wait for {WORKERS} Python workers")
    with Rig() as rig:
        (rig.folder / "many.py").write_text(MANY_METHODS)
        pool = rig.pool("--python", rig.folder / "many.py", "--workers", WORKERS)
        rate = medians({f"of {n:,} methods": partial(backlog_rate, pool, n) for n in (10, 1000)})
    show_all(rate, "/s")
    few, many = rate.values()
    show("of 1,000 methods, against 10", many / few, "x", 0.9)


def kills() -> None:
    heading("kill -9 of every process, with 64 jobs in flight")
    command = [str(BUILD / "mwpool-stress"), "--scenario", "jobs", "--duration", "5s", "--json"]
    rounds = violations = 0
    while rounds < KILLS and violations == 0:
        done = subprocess.run(command, stdout=subprocess.PIPE, timeout=5 * PATIENCE, check=False)
        report = json.loads(done.stdout)
        rounds += report["faults"]["everything killed"]
        violations += len(report["violations"])
    show("rounds", rounds, "", KILLS)
    show("jobs lost, run twice or otherwise wrong", violations, "", most=0)


def run() -> None:
    throughput()
    growth()
    backlog()
    kills()
