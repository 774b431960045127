"""`mwpool web` beside Granian, uvicorn, uWSGI and gunicorn: bare applications, and the tail.

BENCH_PARTS chooses among "wsgi asgi tail", and BENCH_SERVERS is a pattern for the servers' names.
"""

from __future__ import annotations

import asyncio
import os
import re
import statistics
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Callable

from arrivals import Arrival, Callers, play_together, schedule
from rig import (
    APPS,
    Rig,
    free_port,
    heading,
    ideal_latencies,
    percentile,
    show,
    take_turns,
    wait_for_port,
)

from suites.gateway import UWSGI_MODES

WORKERS = 2
THREADS = 4
KEEP_ALIVE = 600  # seconds: longer than any run
TAIL_SECONDS = int(os.environ.get("BENCH_TAIL_SECONDS", "180"))
TAIL_SEED = int(os.environ.get("BENCH_TAIL_SEED", "1"))
# Requests a second, and whether a proxy picks their connections. The first has the target.
TAIL_LOADS = ((10, False), (10, True), (20, False), (50, False))

Start = Callable[[Rig, str], int]  # serves MODULE:NAME, and gives the port


def python() -> Path:
    return Rig.virtual_environment("web") / "bin/python"


def mwpool(*flags: object) -> Start:
    usual = ("--workers", WORKERS, "--keep-alive", KEEP_ALIVE)
    return lambda rig, app: rig.site(python(), app, *usual, *flags)


def granian(*flags: object) -> Start:
    return lambda rig, app: rig.granian(*flags, app, workers=WORKERS)


def gunicorn(*flags: object) -> Start:
    usual = ("--no-control-socket", "--keep-alive", KEEP_ALIVE, "--worker-tmp-dir", "/dev/shm")
    return lambda rig, app: rig.gunicorn(python(), *usual, *flags, app, workers=WORKERS)


def uwsgi(*flags: object) -> Start:
    if "--http-socket" in flags:  # it closes each connection, and by itself would not say so
        flags = ("--add-header", "Connection: close", *flags)
    return lambda rig, app: rig.uwsgi("--pythonpath", APPS, "-w", app, *flags, workers=WORKERS)


def uvicorn(rig: Rig, app: str) -> int:
    port = free_port()
    rig.start(
        *(python(), "-m", "uvicorn", app, "--port", port, "--workers", WORKERS),
        *("--loop=uvloop", "--http=httptools", "--ws=none", "--lifespan=off", "--no-access-log"),
        *("--no-proxy-headers", "--no-server-header", "--timeout-keep-alive", KEEP_ALIVE),
        cwd=APPS,
    )
    wait_for_port(port)
    return port


GRANIAN_WSGI = ("--interface=wsgi", "--blocking-threads=1")
GRANIAN_ASGI = ("--interface=asginl", "--loop=uvloop")

# A server's name comes before the comma. Of its modes, the fastest counts.
WSGI = {
    "mwpool": mwpool(),
    "Granian, mt": granian(*GRANIAN_WSGI, "--runtime-mode=mt"),
    "Granian, st": granian(*GRANIAN_WSGI, "--runtime-mode=st"),
    **{name: uwsgi(*flags) for name, flags in UWSGI_MODES.items()},
    "gunicorn, sync": gunicorn(),
    "gunicorn, gthread": gunicorn("--worker-class=gthread"),
}
ASGI: dict[str, Start] = {
    "mwpool": mwpool(),
    "Granian, mt": granian(*GRANIAN_ASGI, "--runtime-mode=mt"),
    "Granian, st": granian(*GRANIAN_ASGI, "--runtime-mode=st"),
    "Granian, mt with Rust tasks": granian(*GRANIAN_ASGI, "--runtime-mode=mt", "--task-impl=rust"),
    "Granian, st with Rust tasks": granian(*GRANIAN_ASGI, "--runtime-mode=st", "--task-impl=rust"),
    "uvicorn": uvicorn,
}
TAIL: dict[str, Start] = {
    "mwpool, WSGI": mwpool(),
    "Granian, WSGI": granian(*GRANIAN_WSGI),
    "uWSGI, WSGI": uwsgi("--http-socket"),
    "gunicorn, WSGI": gunicorn(),
    "mwpool, ASGI": mwpool(),
    "Granian, ASGI": granian(*GRANIAN_ASGI),
    "uvicorn, ASGI": uvicorn,
    "mwpool, WSGI with threads": mwpool("--threads", THREADS),
    "Granian, WSGI with threads": granian("--interface=wsgi", "--blocking-threads", THREADS),
}
TAIL_TARGETS = ("Granian, WSGI", "Granian, ASGI", "uvicorn, ASGI")


def chosen(servers: Mapping[str, Start]) -> dict[str, Start]:
    pattern = os.environ.get("BENCH_SERVERS", "")
    return {name: start for name, start in servers.items() if re.search(pattern, name, re.I)}


def compare_rates(interface: str, servers: Mapping[str, Start], targets: dict[str, float]) -> None:
    heading(f"A bare {interface} application, {WORKERS} workers, wrk -t1 -c64: median and range")
    with Rig() as rig:
        rounds: dict[str, Callable[[], float]] = {}
        for name, start in chosen(servers).items():
            url = f"http://127.0.0.1:{start(rig, f'{interface.lower()}_echo:application')}/"
            rig.wrk_rate(url, "-s", str(APPS / "check_echo.lua"))  # and it warms up
            rounds[name] = partial(rig.wrk_rate, url, strict=True)
        rates = take_turns(rounds)
    for name, values in rates.items():
        show(f"{name} ({min(values):,.0f} to {max(values):,.0f})", statistics.median(values), "/s")
    if ours := rates.pop("mwpool", None):
        slowest_first = sorted(rates, key=lambda name: statistics.median(rates[name]))
        for peer, theirs in {name.split(",")[0]: rates[name] for name in slowest_first}.items():
            ratios = [our / their for our, their in zip(ours, theirs)]
            label = f"against {peer} ({min(ratios):.2f} to {max(ratios):.2f})"
            show(label, statistics.median(ratios), "x", targets.get(peer))


def ideal_quick_latencies(arrivals: list[Arrival]) -> list[float]:
    latencies = ideal_latencies(((at, float(is_slow)) for at, is_slow in arrivals), WORKERS)
    return [latency for arrival, latency in zip(arrivals, latencies) if not arrival.is_slow]


def show_tail(latencies: Mapping[str, list[float]], has_target: bool) -> None:
    p99 = {name: 1000 * percentile(values, 0.99) for name, values in latencies.items()}
    for name, values in latencies.items():
        held = sum(value > 0.05 for value in values) / len(values)
        show(f"{name} ({held:.1%} over 50 ms)", p99[name], "ms")
    for peer in TAIL_TARGETS:
        ours = f"mwpool, {peer.split()[-1]}"
        if peer in p99 and ours in p99:
            show(f"lower than {peer} by", p99[peer] / p99[ours], "x", 10 if has_target else None)


def compare_tails() -> None:
    """Each load has servers of its own. The loads are so light that all can run at once."""
    heading(f"1% of views block for 1 s, {WORKERS} workers, {TAIL_SECONDS} s, seed {TAIL_SEED}")
    schedules = {rate: schedule(rate, TAIL_SECONDS, TAIL_SEED) for rate, _ in TAIL_LOADS}
    callers: dict[tuple[int, bool], dict[str, Callers]] = {load: {} for load in TAIL_LOADS}
    with Rig() as rig:
        for (rate, as_proxy), group in callers.items():
            for name, start in chosen(TAIL).items():
                port = start(rig, f"sometimes_slow:{'asgi' if 'ASGI' in name else 'wsgi'}")
                group[name] = Callers(port, schedules[rate], as_proxy)
        asyncio.run(play_together([each for group in callers.values() for each in group.values()]))
    for (rate, as_proxy), group in callers.items():
        heading(f"{rate}/s from {'a proxy' if as_proxy else 'browsers'}: the quick ones' p99")
        latencies = {name: each.quick_latencies for name, each in group.items()}
        latencies["an ideal queue, computed"] = ideal_quick_latencies(schedules[rate])
        show_tail(latencies, has_target=(rate, as_proxy) == TAIL_LOADS[0])


PARTS: dict[str, Callable[[], None]] = {
    "wsgi": partial(compare_rates, "WSGI", WSGI, {"Granian": 1.0}),
    "asgi": partial(compare_rates, "ASGI", ASGI, {"Granian": 1.0, "uvicorn": 1.2}),
    "tail": compare_tails,
}


def run() -> None:
    names = os.environ.get("BENCH_PARTS", "").split() or list(PARTS)
    if not set(names) <= set(PARTS):
        raise SystemExit(f"BENCH_PARTS must choose among: {' '.join(PARTS)}")
    for name in names:
        PARTS[name]()
