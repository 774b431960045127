"""Many workers, many connections, and what an idle worker costs."""

import functools
import statistics
import time

from rig import Rig, echo_rate, heading, medians, memory_kib, show, show_all


def run() -> None:
    heading("64-byte echo on streams, 64 in flight")
    with Rig() as rig:
        small = rig.pool("--workers", 4)
        large = rig.pool("--workers", 256)
        bare = rig.lone("tcp")
        echo = functools.partial(echo_rate, "stream", in_flight=64)
        rate = medians(
            {
                "4 workers, 1 connection": echo(small.stream_port),
                "256 workers": echo(large.stream_port),
                "4,999 idle connections": echo(small.stream_port, connections=5000, idle=4999),
                "5,000 busy connections": echo(small.stream_port, connections=5000),
                "no pool, 1 connection": echo(bare),
                "no pool, 5,000 busy connections": echo(bare, connections=5000),
            }
        )
        show_all(rate, "/s")
        first = rate["4 workers, 1 connection"]
        for name in "256 workers", "4,999 idle connections", "5,000 busy connections":
            show(f"{name} against the first", rate[name] / first, "x", 0.7)
        limit = rate["no pool, 5,000 busy connections"]
        show("no pool, 5,000 against 1", limit / rate["no pool, 1 connection"], "x")
        show("5,000 busy connections against no pool", rate["5,000 busy connections"] / limit, "x")

        heading("Memory (PSS) of an idle C worker, in a pool of 4")
        fresh = [memory_kib(pid, "Pss") for pid in rig.pool("--workers", 4).worker_pids()]
        time.sleep(3)  # for the workers to give their free memory back
        used = [memory_kib(pid, "Pss") for pid in small.worker_pids()]
        show("newly started", statistics.median(fresh), "KiB", most=1024)
        show("the largest, after the runs above", max(used), "KiB", most=1024)
