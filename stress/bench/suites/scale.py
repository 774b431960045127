"""Many workers, many connections, and what an idle worker costs."""

import statistics
import time

from rig import Rig, echo_rate, heading, medians, memory_kib, show, show_all


def run() -> None:
    heading("64-byte echo on streams, 64 in flight")
    with Rig() as rig:
        small = rig.pool("--workers", 4)
        large = rig.pool("--workers", 256)
        rate = medians(
            {
                "4 workers, 1 connection": echo_rate("stream", small.stream_port, in_flight=64),
                "256 workers": echo_rate("stream", large.stream_port, in_flight=64),
                "64 connections": echo_rate(
                    "stream", small.stream_port, in_flight=64, connections=64
                ),
                "5,000 connections": echo_rate(
                    "stream", small.stream_port, in_flight=64, connections=5000
                ),
            }
        )
        show_all(rate, "/s")
        base = rate["4 workers, 1 connection"]
        show("256 workers against 4", rate["256 workers"] / base, "x", 0.7)
        show("5,000 connections against 1", rate["5,000 connections"] / base, "x", 0.7)
        show(
            "5,000 connections against 64", rate["5,000 connections"] / rate["64 connections"], "x"
        )

        heading("Memory (PSS) of an idle C worker, in a pool of 4")
        fresh = [memory_kib(pid, "Pss") for pid in rig.pool("--workers", 4).worker_pids()]
        time.sleep(3)  # for the workers to give their free memory back
        used = [memory_kib(pid, "Pss") for pid in small.worker_pids()]
        show("newly started", statistics.median(fresh), "KiB", most=1024)
        show("the largest, after the runs above", max(used), "KiB", most=1024)
