"""The headline rates of this build against those of another commit's, in pairs of rounds."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import Callable

from rig import BASELINE, ROUNDS, Rig, build_baseline, echo_rate, heading, paired_ratio, show

from suites import events, gateway, jobs, large, nats, plans, python

SECONDS = 5 * ROUNDS  # for each rate
ROUND_MS = 400  # of the load generator: the shorter a pair, the less the machine drifts within it
LEAST = 0.9  # however great the noise

Round = Callable[[], float]


def stream(rig: Rig, *flags: object, **settings: object) -> Round:
    port = rig.pool("--workers", 4, *flags).stream_port
    return echo_rate("stream", port, ms=ROUND_MS, **settings)


def zeromq(rig: Rig, **settings: object) -> Round:
    return echo_rate("zeromq", rig.pool("--workers", 4).zeromq_port, ms=ROUND_MS, **settings)


def fan_out(rig: Rig) -> Round:
    return partial(events.fan_out, "stream", rig.pool("--workers", 4).stream_port, ms=ROUND_MS)


def in_python(rig: Rig, method: str) -> Round:
    return stream(rig, *python.TASKS, in_flight=64, method=method)


def through_http(rig: Rig) -> Round:
    port = gateway.start_mwpool(rig)
    gateway.check_echo(port)
    return partial(gateway.wrk, rig, port)


def through_nats(rig: Rig) -> Round:
    port = nats.bridged(rig, 1)
    return echo_rate("nats-bytes", port, ms=ROUND_MS, in_flight=64, method="app.test.echo")


def large_plan(rig: Rig) -> Round:
    plan = plans.group("Sync", plans.NOTE, plans.MANY_ACTORS)
    command = (str(rig.build / "mwpool"), "run")
    took_ms = plans.timed(rig, command, plan, plans.SlowServer(rig).url)
    return lambda: 1000 * plans.MANY_ACTORS / took_ms()


# Each starts what it needs from its rig's build.
RATES: dict[str, Callable[[Rig], Round]] = {
    "stream, 1 in flight": partial(stream, in_flight=1),
    "stream, 64 in flight": partial(stream, in_flight=64),
    "ZeroMQ, 64 in flight": partial(zeromq, in_flight=64),
    "1 MiB on a stream": partial(stream, in_flight=4, size=large.SIZE),
    "events": fan_out,
    "Python, def": partial(in_python, method="tasks.echo"),
    "Python, async def": partial(in_python, method="tasks.echo_async"),
    "HTTP gateway": through_http,
    "NATS bridge": through_nats,
    "jobs, idempotent": partial(jobs.start_mwpool, idempotent=True),
    "jobs, not idempotent": partial(jobs.start_mwpool, idempotent=False),
    f"a plan of {plans.MANY_ACTORS:,} actors": large_plan,
}


def compare(name: str, start: Callable[[Rig], Round], baseline: Path) -> None:
    with Rig() as our_rig, Rig(baseline) as their_rig:
        ours, theirs = start(our_rig), start(their_rig)
        # This pair warms both up, and shows how many fit: an even number, for fair turns.
        began = time.monotonic()
        ours()
        theirs()
        pairs = 2 * max(2, round(SECONDS / (time.monotonic() - began) / 2))
        low, median, high = paired_ratio(ours, theirs, pairs)
    # A fall is within the noise if the upper quartile still reaches 1.
    least = round(max(1 - (high - median), LEAST), 2)
    show(f"{name:<26}({low:.2f} to {high:.2f}, {pairs} pairs)", median, "x", least)


def run() -> None:
    heading(f"Rates against commit {BASELINE}: the quartiles and the median of the ratio")
    baseline = build_baseline()
    if baseline is None:
        print("  not measured: this source tree has no such commit")
        return
    for name, start in RATES.items():
        compare(name, start, baseline)
