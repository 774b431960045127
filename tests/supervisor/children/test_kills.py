"""A kill from outside costs one request at most, and is not taken for a crash loop."""

import collections
import os
import random
import signal

import pytest
from harness import Stopwatch, proc, wait_until
from harness.jobs import STORE
from harness.python import serve_python

ECHO = """
    import mwpool
    app = mwpool.App()

    @app.method("echo")
    def echo(value):
        return value
"""


def ready_pids(pool, name="default"):
    return {each["pid"] for each in pool.workers(name) if each["state"] in ("idle", "busy")}


@pytest.mark.parametrize("preload", [False, True])
def test_kills_under_load_cost_one_request_each_at_most(serve, preload):
    pool = serve_python(serve, ECHO, workers=4, preload=preload)
    client, choice = pool.connect(), random.Random(1).choice
    codes, killed, sent = collections.Counter(), set(), collections.deque()
    since_kill = Stopwatch()
    while len(killed) < 20:
        sent.extend(client.send("echo", codes.total() + n) for n in range(len(sent), 256))
        if since_kill.elapsed > 0.05 and len(ready := ready_pids(pool) - killed) >= 3:
            killed.add(pid := choice(sorted(ready)))
            os.kill(pid, signal.SIGKILL)
            since_kill = Stopwatch()
        codes[client.answer(sent.popleft()).code] += 1
    codes.update(answer.code for answer in client.gather(sent))
    assert set(codes) <= {"ok", "crashed"} and codes["crashed"] <= len(killed)
    assert not pool.log_lines("crash loop")


@pytest.mark.parametrize("name", ["default", STORE, "mwpool.gateway"])
def test_a_worker_that_is_killed_before_its_first_request_is_no_strike(gateway, name):
    http = gateway(workers=1)
    killed = set()
    for _ in range(5):
        (pid,) = wait_until(lambda: ready_pids(http.pool, name) - killed, "a new worker")
        os.kill(pid, signal.SIGKILL)
        killed.add(pid)
    http.pool.wait_ready(without=killed)
    assert http.post("/jobs", {"method": "test.ping"}).status == 202
    assert not http.pool.log_lines("crash loop")


def test_a_template_that_is_killed_once_it_serves_is_no_strike(serve):
    pool = serve(workers=1)
    for generation in range(2, 7):
        wait_until(lambda: len(pool.template_pids()) == 1, "one template")
        os.kill(pool.template_pids()[0], signal.SIGKILL)
        pool.wait_log(f"generation {generation} serves")
    assert not pool.log_lines("crash loop")


def test_kills_during_boot_are_no_crash_loop_while_another_worker_serves(serve, probe):
    pool = serve(modules=probe.modules, workers=2)
    probe.raise_flag("hold_birth")
    first, last = pool.worker_pids()
    os.kill(first, signal.SIGKILL)
    for number in range(2, 6):
        os.kill(probe.wait_runs("births", number + 1)[number], signal.SIGKILL)
    os.kill(last, signal.SIGKILL)
    wait_until(lambda: not proc.state(last), "the last worker to be reaped")
    client = pool.connect()
    call = client.send("test.ping")
    probe.lower_flag("hold_birth")
    assert client.answer(call).unwrap() is True
    assert not pool.log_lines("crash loop")


def test_a_pool_whose_every_worker_is_killed_during_boot_is_in_a_crash_loop(serve, probe):
    """As when the code takes more memory to load than there is."""
    pool = serve(modules=probe.modules, workers=1)
    probe.raise_flag("hold_birth")
    for number in range(4):
        os.kill(probe.wait_runs("births", number + 1)[number], signal.SIGKILL)
    pool.wait_log("crash loop", "SIGKILL")
    probe.lower_flag("hold_birth")


def test_the_first_answer_of_a_new_worker_clears_the_strikes(serve, probe):
    pool = serve(modules=probe.modules, workers=2)
    client = pool.connect()
    for name in ("a", "b", "c"):
        born = len(probe.runs("births"))
        probe.raise_flag("hold_birth")
        oldest = max(pool.workers(), key=lambda worker: worker["age"])["pid"]
        os.kill(oldest, signal.SIGKILL)
        doomed = probe.wait_runs("births", born + 1)[born]
        os.kill(doomed, signal.SIGABRT)
        probe.wait_runs("births", born + 2)
        probe.lower_flag("hold_birth")
        pool.wait_ready(without=[oldest, doomed])
        held = [probe.hold(client, name)[0] for _ in range(2)]
        probe.release(name)
        client.gather(held)
    assert not pool.log_lines("crash loop")
