"""What a few slow requests do to the quick ones, beside zmq_proxy and an ideal queue."""

import ctypes
from typing import Callable

from rig import MODULE, Rig, heading, ideal_latencies, load, medians, percentile, show, show_all

WORKERS = 4
QUICK_MS = 0.05
SLOW_MS = 50.0
HALF_LOAD = round(WORKERS * 1000 / (0.99 * QUICK_MS + 0.01 * SLOW_MS) / 2)
WARM_UP_MS = 200
RUN_MS = 4000


def quick_p99_ms(port: int) -> Callable[[], float]:
    settings = {"rate": HALF_LOAD, "ms": RUN_MS, "method": "bench.work"}
    return lambda: 1000 * load("mixed", "zeromq", port, **settings)["p99"]


def ideal_p99_ms() -> float:
    """The very requests of load.c's run_mixed, each taken by the first free worker at no cost."""
    rand_r = ctypes.CDLL(None).rand_r
    seed = ctypes.c_uint(1)
    requests = [
        (1000 * number / HALF_LOAD, SLOW_MS if rand_r(ctypes.byref(seed)) % 100 == 0 else QUICK_MS)
        for number in range((WARM_UP_MS + RUN_MS) * HALF_LOAD // 1000)
    ]
    latencies = [
        latency
        for (sent, length), latency in zip(requests, ideal_latencies(requests, WORKERS))
        if length == QUICK_MS and sent >= WARM_UP_MS
    ]
    return percentile(latencies, 0.99)


def run() -> None:
    heading(f"99% take 50 us and 1% block for 50 ms, {HALF_LOAD}/s: the quick ones' p99")
    with Rig() as rig:
        ports = {
            "mwpool": rig.pool("--workers", WORKERS, *MODULE).zeromq_port,
            "mwpool, 4..16 workers": rig.pool("--workers", "4..16", *MODULE).zeromq_port,
            "zmq_proxy": rig.zmq_proxy(workers=WORKERS),
        }
        p99 = medians({name: quick_p99_ms(port) for name, port in ports.items()}, rounds=3)
    p99["an ideal queue, computed"] = ideal_p99_ms()
    show_all(p99, "ms")
    proxy = p99.pop("zmq_proxy")
    for name, value in p99.items():
        show(f"{name}: lower by", proxy / value, "x", 10 if name == "mwpool" else None)
