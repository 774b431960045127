"""What a few slow requests do to the quick ones, beside zmq_proxy."""

from typing import Callable

from rig import BUILD, Rig, heading, load, medians, show, show_all

MEAN_SECONDS = 0.99 * 50e-6 + 0.01 * 50e-3
HALF_LOAD = round(4 / MEAN_SECONDS / 2)


def quick_p99_ms(port: int) -> Callable[[], float]:
    settings = {"rate": HALF_LOAD, "ms": 4000, "method": "bench.work"}
    return lambda: 1000 * load("mixed", "zeromq", port, **settings)["p99"]


def run() -> None:
    heading(f"99% take 50 us and 1% block for 50 ms, {HALF_LOAD}/s: the quick ones' p99")
    with Rig() as rig:
        pool = rig.pool("--workers", 4, "--module", BUILD / "stress/bench/.libs/module.so")
        ports = {"mwpool": pool.zeromq_port, "zmq_proxy": rig.zmq_proxy()}
        p99 = medians({name: quick_p99_ms(port) for name, port in ports.items()}, rounds=3)
    show_all(p99, "ms")
    show("lower than zmq_proxy's by", p99["zmq_proxy"] / p99["mwpool"], "x", 10)
