"""What callers notice of reloads and of recycling."""

from __future__ import annotations

import json
import statistics
import subprocess
import time

from rig import (
    MODULE,
    PATIENCE,
    Pool,
    Rig,
    echo_rate,
    heading,
    load_command,
    medians,
    show,
    show_all,
    wait_until,
)

RELOADS = 100
WORKERS = 4


def answered(pool: Pool) -> int:
    return int(pool.status()["requests"]["answered"])


def reload_under_load(rig: Rig, pool: Pool, wanted: int) -> list[float]:
    """How long each reload took, of those that began and ended within one run of the load."""
    command = load_command("echo", "stream", pool.stream_port, in_flight=64, ms=5000)
    before = answered(pool)
    load = rig.start(*command, stdout=subprocess.PIPE)
    wait_until(lambda: answered(pool) > before + 10_000 or load.poll() is not None, "the load")
    times: list[float] = []
    with pool.connect() as client:
        while len(times) < wanted and load.poll() is None:
            start = time.monotonic()
            client.call("pool.reload")
            if load.poll() is None:
                times.append(time.monotonic() - start)
    output, _ = load.communicate(timeout=PATIENCE)
    # It checks each answer, and gives up at the first that is an error, wrong, doubled or missing.
    if load.returncode != 0:
        raise RuntimeError(f"a request failed: {(rig.folder / 'log').read_text()[-2000:]}")
    if not times or json.loads(output)["sent"] == 0:
        raise RuntimeError("no reload ended under load")
    return times


def reloads() -> None:
    heading(f"Reloads back to back, under 64-byte echoes with 64 in flight, {WORKERS} workers")
    with Rig() as rig:
        pool = rig.pool("--workers", WORKERS)
        times: list[float] = []
        while len(times) < RELOADS:
            times += reload_under_load(rig, pool, RELOADS - len(times))
        failed = sum(sum(method["errors"].values()) for method in pool.status_of()["methods"])
        show("reloads", len(times), "", least=RELOADS)
        show("requests", answered(pool), "")
        show("failed requests", failed, "", most=0)
        show("a reload, median", statistics.median(times) * 1000, "ms")
        show("a reload, longest", max(times) * 1000, "ms")


def recycling() -> None:
    heading(f"Requests that block for 1 ms, 64 in flight, {WORKERS} workers")
    with Rig() as rig:
        flags = ("--workers", WORKERS, *MODULE)
        pools = {
            "never recycled": rig.pool(*flags),
            "recycled every 1,000 requests": rig.pool(*flags, "--set", "max_requests=1000"),
        }
        work = {"method": "bench.work", "work_us": 1000, "in_flight": 64, "ms": 5000}
        rate = medians(
            {name: echo_rate("stream", pool.stream_port, **work) for name, pool in pools.items()}
        )
        show_all(rate, "/s")
        steady, recycled = rate.values()
        recycles = (rig.folder / "log").read_text().count("is being recycled")
        show("workers recycled", recycles, "", least=WORKERS)
        show("throughput lost to recycling", 100 * (1 - recycled / steady), "%", most=10)


def run() -> None:
    reloads()
    recycling()
