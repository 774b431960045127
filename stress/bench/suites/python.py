"""Python handlers beside uWSGI, gunicorn and Celery, and what a replacement costs."""

import sys
import time
from functools import partial
from typing import Callable

from rig import (
    APPS,
    Rig,
    echo_rate,
    heading,
    load,
    medians,
    memory_kib,
    show,
    show_all,
)

from suites.watchdog import replacement_ms

TASKS = ("--python", APPS / "tasks.py", "--set", f"interpreter={sys.executable}")
PRIVATE = ("Private_Clean", "Private_Dirty")


def compare(rig: Rig) -> None:
    heading("64-byte echo in Python, 4 workers, 64 in flight")
    port = rig.pool(*TASKS, "--workers", 4).stream_port
    celery = rig.celery(in_flight=64, seconds=2, durable=False)
    uwsgi = rig.uwsgi("--wsgi-file", APPS / "wsgi_echo.py", "--http-socket")
    gunicorn = rig.gunicorn(sys.executable, "wsgi_echo")
    peers: dict[str, Callable[[], float]] = {
        "uWSGI": partial(rig.wrk_rate, f"http://127.0.0.1:{uwsgi}/"),
        "gunicorn": partial(rig.wrk_rate, f"http://127.0.0.1:{gunicorn}/"),
        "Celery on Redis": celery,
    }
    ours = {
        "mwpool, def": echo_rate("stream", port, in_flight=64, method="tasks.echo"),
        "mwpool, async def": echo_rate("stream", port, in_flight=64, method="tasks.echo_async"),
    }
    rate = medians({**ours, **peers}, rounds=3)
    show_all(rate, "/s")
    best = max(rate[name] for name in peers)
    show("def against the best peer", rate["mwpool, def"] / best, "x", 10)
    show("async def against the best peer", rate["mwpool, async def"] / best, "x")


def measure_spare(rig: Rig) -> None:
    heading("One Python worker whose import takes 2 s")
    settings = rig.folder / "slow.yaml"
    settings.write_text("pools: {default: {env: {BENCH_IMPORT_SECONDS: '2'}}}\n")
    pool = rig.pool("-c", settings, *TASKS, "--workers", 1)
    took_ms = replacement_ms(pool, "tasks.pid", 9, with_spare=True)
    show("serves again, median of 9", took_ms, "ms", most=10)


def measure_growth(rig: Rig) -> None:
    heading("Growth of one Python worker's private memory")
    pool = rig.pool(*TASKS, "--workers", 1)
    (pid,) = pool.worker_pids()
    for method in ("tasks.echo", "tasks.echo_async"):
        load("echo", "stream", pool.stream_port, in_flight=64, method=method)
        before, calls = memory_kib(pid, *PRIVATE), 0
        while calls < 1_000_000:
            calls += int(
                load("echo", "stream", pool.stream_port, in_flight=64, method=method)["sent"]
            )
        show(f"{calls:,} calls of {method}", memory_kib(pid, *PRIVATE) - before, "KiB", most=256)


def measure_preload(rig: Rig) -> None:
    heading("One Python worker with 200 MB of preloaded objects")
    settings = rig.folder / "preload.yaml"
    settings.write_text("pools: {default: {preload: true, env: {BENCH_PRELOAD_MB: '200'}}}\n")
    pool = rig.pool("-c", settings, *TASKS, "--workers", 1)
    show("serves again, median of 15", replacement_ms(pool, "tasks.pid", 15), "ms", most=50)
    time.sleep(2)
    (pid,) = pool.worker_pids()
    show("resident", memory_kib(pid, "Rss") / 1024, "MiB")
    show("private, when idle", memory_kib(pid, *PRIVATE) / 1024, "MiB", most=10)


def run() -> None:
    for measure in (compare, measure_spare, measure_growth, measure_preload):
        with Rig() as rig:
            measure(rig)
