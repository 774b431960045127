"""How fast wedges and deaths are dealt with, and what watching costs."""

import os
import signal
import statistics
import time
from pathlib import Path

from rig import Pool, Rig, echo_rate, heading, medians, percentile, show, wait_until

FAULTS = ("--module", "test", "--module", "fault", "--set", "quarantine_after=0")
LIMIT_MS = 100


def cpu_seconds(pids: list[int]) -> float:
    files = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in files) / 1e9


def time_wedges(rig: Rig) -> None:
    pool = rig.pool(*FAULTS, "--workers", 4, "--timeout", f"{LIMIT_MS}ms")
    late_ms = []
    with pool.connect() as client:
        for method in ["fault.block", "fault.spin", "fault.deadlock", "fault.mask"] * 50:
            began = time.monotonic()
            client.send(method)
            error = client.receive()[2]
            late_ms.append((time.monotonic() - began) * 1000 - LIMIT_MS)
            assert error["code"] == "wedged", error
    show("answer past the limit, median of 200", statistics.median(late_ms), "ms")
    show("answer past the limit, 99th percentile", percentile(late_ms, 0.99), "ms", most=50)


def replacement_ms(pool: Pool, method: str, rounds: int, with_spare: bool = False) -> float:
    """From the kill of a pool's only worker to an answer from the next, the median."""
    took_ms = []
    with pool.connect() as client:
        for _ in range(rounds):
            pid = client.call(method)
            wait_until(lambda: not with_spare or pool.worker_pids("spares"), "a spare")
            time.sleep(0.3)  # for the last incident to be written
            began = time.monotonic()
            os.kill(pid, signal.SIGKILL)
            assert client.call(method) != pid
            took_ms.append((time.monotonic() - began) * 1000)
    return statistics.median(took_ms)


def count_bystanders(rig: Rig) -> None:
    pool = rig.pool(*FAULTS, "--workers", 4, "--timeout", "1s")
    sent = failed = 0
    with pool.connect() as client:
        wedge = client.send("fault.block")
        while wedge:
            pending = {client.send("test.ping") for _ in range(16)}
            sent += len(pending)
            while pending:
                _, msgid, error, _ = client.receive()
                wedge = 0 if msgid == wedge else wedge
                failed += msgid in pending and error is not None
                pending.discard(msgid)
    show(f"failures in {sent:,} calls beside a wedge", failed, "", most=0)


def measure_idle(rig: Rig) -> None:
    pool = rig.pool("--workers", 32)
    status = pool.status()
    children = [
        int(stat.parent.name)
        for stat in Path("/proc").glob("[0-9]*/stat")
        if stat.exists() and stat.read_text().rpartition(")")[2].split()[1] == str(status["pid"])
    ]
    time.sleep(3)
    before = cpu_seconds([status["pid"], *children])
    time.sleep(10)
    share = (cpu_seconds([status["pid"], *children]) - before) / 10
    show("CPU of an idle pool of 32 workers", 100 * share, "%", most=0.5)


def measure_cost(rig: Rig) -> None:
    """The watchdog cannot be switched off, so the comparison is with its process stopped."""
    pool = rig.pool("--workers", 4)
    supervisor = pool.status()["pid"]
    watched = echo_rate("stream", pool.stream_port, in_flight=64)

    def unwatched() -> float:
        os.kill(supervisor, signal.SIGSTOP)
        try:
            return watched()
        finally:
            os.kill(supervisor, signal.SIGCONT)
            wait_until(pool.is_whole, "the pool")

    before, began = cpu_seconds([supervisor]), time.monotonic()
    rate = medians({"watched": watched, "unwatched": unwatched}, rounds=11)
    share = 2 * (cpu_seconds([supervisor]) - before) / (time.monotonic() - began)
    show(
        "throughput lost to the watchdog",
        100 * (1 - rate["watched"] / rate["unwatched"]),
        "%",
        most=2,
    )
    show("CPU of the supervisor under full load", 100 * share, "%")


def time_replacement(rig: Rig) -> None:
    took_ms = replacement_ms(rig.pool("--workers", 1), "test.pid", 30)
    show("one-worker pool serves again, median of 30", took_ms, "ms", most=10)


def run() -> None:
    heading("The watchdog")
    for measure in (time_wedges, time_replacement, count_bystanders, measure_idle, measure_cost):
        with Rig() as rig:
            measure(rig)
