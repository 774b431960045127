"""A wait for a job outlasts its server, from the shell and from both Python clients."""

import asyncio
import json
import math
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, ROOT, Stopwatch, holds_for, run_cli, wait_until
from harness.jobs import (
    STORE,
    JetStreamDriver,
    hold,
    kill_everything,
    release,
    serve_tasks,
    store_pid,
)
from harness.nats import import_from_environment

sys.path.insert(0, str(ROOT / "src/python"))

import mwpool

LONG = 3 * PATIENCE


def shell_result(endpoint, job, timeout):
    limit = ["--timeout", timeout] if timeout < math.inf else []
    done = run_cli("job", "wait", job, "--connect", endpoint, *limit, timeout=LONG)
    return json.loads(done.stdout) if done.returncode == 0 else done


def blocking_result(endpoint, job, timeout, **options):
    with mwpool.Client(endpoint, **options) as client:
        return client.job(job).result(timeout)


def asyncio_result(endpoint, job, timeout):
    async def main():
        async with mwpool.AsyncClient(endpoint) as client:
            return await client.job(job).result(timeout)

    return asyncio.run(main())


def impatient_result(endpoint, job, timeout):
    return blocking_result(endpoint, job, timeout, fail_fast=True)


WAITERS = (shell_result, blocking_result, asyncio_result, impatient_result)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(32) as executor:
        yield executor


def job_wait_figures(pool, engine=STORE):
    return next(each for each in pool.pool(engine)["methods"] if each["name"] == "job.wait")


def await_waiters(pool, count, engine=STORE):
    wait_until(lambda: job_wait_figures(pool, engine)["in_flight"] >= count, f"{count} waiters")


def start_waits(threads, client, folder, endpoints):
    """Each kind of waiter, on each endpoint, for a job that runs and for one queued behind it."""
    hold(client, folder, "again", "running")
    client.call("job.submit", "again", ["queued"], {"id": "queued"})
    return [
        (job, threads.submit(waiter, endpoint, job, 2 * PATIENCE))
        for job in ("running", "queued")
        for waiter in WAITERS
        for endpoint in endpoints
    ]


def assert_all_get_their_results(waits, folder):
    release(folder, "running")
    assert [wait.result() for _, wait in waits] == [job for job, _ in waits]


@pytest.mark.parametrize("end", ["term", "kill"])
def test_a_wait_outlasts_a_restart(serve, folder, threads, end):
    endpoints = [serve.endpoint("tcp"), serve.endpoint("zmq+ipc")]
    pool = serve_tasks(serve, listen=endpoints, shutdown_timeout="100ms")
    waits = start_waits(threads, pool, folder, [pool.control, *endpoints])
    await_waiters(pool, len(waits))
    pool.stop() if end == "term" else kill_everything(pool)
    holds_for(0.3, lambda: not any(wait.done() for _, wait in waits))
    serve_tasks(serve, listen=endpoints)
    assert_all_get_their_results(waits, folder)


def test_a_wait_outlasts_its_router_and_any_number_of_stores(serve, folder, threads):
    pool = serve_tasks(serve)
    pool.router_may_restart = True
    pool.call("job.submit", "echo", [1], {"id": "late", "delay_ms": 3_600_000})
    waits = [threads.submit(waiter, pool.control, "late", 2 * PATIENCE) for waiter in WAITERS]
    for victim in [store_pid] * 4 + [lambda pool: pool.router_pid()]:
        await_waiters(pool, len(waits))
        before = store_pid(pool)
        os.kill(victim(pool), signal.SIGKILL)
        pool.wait_ready(without=[before])
    await_waiters(pool, len(waits))
    pool.call("job.cancel", "late")
    assert "cancelled" in waits[0].result().stderr
    assert [wait.exception().code for wait in waits[1:]] == ["cancelled"] * 3


@pytest.mark.parametrize("end", ["term", pytest.param("kill", marks=pytest.mark.slow)])
def test_a_wait_over_nats_outlasts_a_restart(serve, network, folder, threads, end):
    import_from_environment("nats")
    driver = JetStreamDriver(serve, network)
    pool = serve_tasks(driver, lease="1s", shutdown_timeout="100ms")
    waits = start_waits(threads, driver.connect(), folder, [driver.endpoint])
    await_waiters(pool, len(waits), driver.engine_pool)
    pool.stop() if end == "term" else kill_everything(pool)
    serve_tasks(driver, lease="1s")
    assert_all_get_their_results(waits, folder)


def test_a_wait_ends_on_time_and_says_why_if_no_server_comes_back(serve, threads):
    pool = serve_tasks(serve)
    pool.call("job.submit", "echo", [1], {"id": "late", "delay_ms": 3_600_000})
    watch = Stopwatch()
    shell, *others = [threads.submit(waiter, pool.control, "late", 3) for waiter in WAITERS]
    await_waiters(pool, len(WAITERS))
    pool.stop()
    assert shell.result().returncode == 3
    assert f"no server: cannot reach a server at {pool.control}" in shell.result().stderr
    watch.assert_at(3)
    for error in (wait.exception() for wait in others):
        assert error.code == "timeout"
        assert f"cannot reach a server at {pool.control}" in error.message
    watch.assert_at(3)


def test_a_wait_pauses_while_a_stop_drains(serve, folder, threads):
    pool = serve_tasks(serve)
    hold(pool, folder, "once", "running")
    pool.call("job.submit", "echo", [1], {"id": "queued"})
    waits = [threads.submit(waiter, pool.control, "queued", 2 * PATIENCE) for waiter in WAITERS]
    await_waiters(pool, len(waits))
    watch = Stopwatch()
    pool.signal(signal.SIGTERM)
    holds_for(1, lambda: not any(wait.done() for wait in waits))
    assert job_wait_figures(pool)["answered"] <= len(waits) * (6 + watch.elapsed)
    release(folder, "running")
    pool.wait_exit()
    serve_tasks(serve)
    assert [wait.result() for wait in waits] == [1] * len(waits)


def test_what_is_wrong_from_the_start_ends_a_wait_at_once(serve, folder):
    endpoint = f"unix:{folder}/state/control.sock"
    assert shell_result(endpoint, "any", math.inf).returncode == 3
    with pytest.raises(mwpool.Error, match="disconnected"):
        impatient_result(endpoint, "any", math.inf)
    (folder / "state").mkdir()
    (folder / "state/jobs.db").write_text("no database" * 100)
    serve_tasks(serve)
    assert "jobs.db" in shell_result(endpoint, "any", math.inf).stderr
    with pytest.raises(mwpool.Error, match=r"unavailable.*jobs\.db"):
        blocking_result(endpoint, "any", math.inf)
