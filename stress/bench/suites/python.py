"""Python handlers beside uWSGI, gunicorn and Celery, and what a replacement costs."""

import re
import subprocess
import sys
import time
from typing import Callable

from rig import (
    APPS,
    PATIENCE,
    Rig,
    echo_rate,
    free_port,
    heading,
    load,
    medians,
    memory_kib,
    show,
    show_all,
    wait_for_port,
)

from suites.watchdog import replacement_ms

TASKS = ("--python", APPS / "tasks.py", "--set", f"interpreter={sys.executable}")
PRIVATE = ("Private_Clean", "Private_Dirty")


def wrk_rate(port: int) -> Callable[[], float]:
    def measure() -> float:
        command = ["wrk", "-t1", "-c64", "-d2s", f"http://127.0.0.1:{port}/"]
        output = subprocess.check_output(command, text=True, timeout=PATIENCE)
        rate = re.search(r"Requests/sec:\s*([\d.]+)", output)
        assert rate and "Non-2xx" not in output, output
        return float(rate[1])

    wait_for_port(port)
    return measure


def uwsgi(rig: Rig) -> Callable[[], float]:
    port = free_port()
    rig.start(
        *("uwsgi-core", "--plugin", "python3", "--http-socket", f"127.0.0.1:{port}", "--master"),
        *("--processes", 4, "--wsgi-file", APPS / "wsgi_echo.py", "--disable-logging"),
        *("--listen", 1024, "--die-on-term"),
    )
    return wrk_rate(port)


def gunicorn(rig: Rig) -> Callable[[], float]:
    port = free_port()
    command = (sys.executable, "-B", "-m", "gunicorn", "-w", 4, "-b", f"127.0.0.1:{port}")
    rig.start(*command, "wsgi_echo", cwd=APPS)
    return wrk_rate(port)


def compare(rig: Rig) -> None:
    heading("64-byte echo in Python, 4 workers, 64 in flight")
    port = rig.pool(*TASKS, "--workers", 4).stream_port
    celery = rig.celery(in_flight=64, seconds=2, durable=False)
    peers = {"uWSGI": uwsgi(rig), "gunicorn": gunicorn(rig), "Celery on Redis": celery}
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
