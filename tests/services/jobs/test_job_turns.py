"""Jobs take turns with other work: neither keeps the other out."""

import contextlib
import sys
import threading

import pytest
from harness import wait_until
from harness.jobs import TASKS, finish, hold, serve_tasks
from harness.python import serve_python, write_code

# Each blocking run takes longer than a job that has been sent may wait.
MIXED = """
    import time, mwpool

    def slow():
        time.sleep(0.4)

    async def quick():
        pass

    def scarce(preamble):
        time.sleep(preamble)
        mwpool.describe(label="scarce", max_in_flight=1)
        time.sleep(0.7)
"""


@contextlib.contextmanager
def calls_without_pause(pool, method, *args):
    """One call is always waiting. Gives the codes of their answers."""
    has_ended, codes = threading.Event(), []

    def call(client):
        while not has_ended.is_set():
            codes.append(client.ask(method, *args).code)

    callers = [threading.Thread(target=call, args=[pool.connect()]) for _ in range(2)]
    for caller in callers:
        caller.start()
    try:
        wait_until(lambda: codes, "the first answer")
        yield codes
    finally:
        has_ended.set()
        for caller in callers:
            caller.join()


def test_a_coroutine_job_gets_its_turn_among_blocking_calls(jobs):
    pool = serve_python(jobs, MIXED)
    with calls_without_pause(pool, "tasks.slow") as codes:
        assert finish(jobs.connect(), "tasks.quick")["attempts"] == 1
    assert set(codes) == {"ok"}


def test_coroutine_jobs_get_their_turns_among_blocking_jobs(serve):
    pool = serve_python(serve, MIXED, shutdown_timeout=0)
    for _ in range(100):
        last = pool.call("job.submit", "tasks.slow", [])
    for _ in range(3):
        assert finish(pool, "tasks.quick")["attempts"] == 1
    assert pool.call("job.get", last)["state"] == "queued"


@pytest.mark.parametrize("preamble", [0, 0.3])
def test_a_job_gets_its_turn_at_a_label_that_calls_keep_full(jobs, preamble):
    pool = serve_python(jobs, MIXED, workers=3)
    with calls_without_pause(pool, "tasks.scarce", 0) as codes:
        job = finish(jobs.connect(), "tasks.scarce", preamble)
    assert (job["state"], job["attempts"], set(codes)) == ("done", 1, {"ok"})


def test_a_backlog_that_waits_for_a_label_holds_up_no_other_job(serve):
    pool = serve_python(serve, MIXED, workers=3, shutdown_timeout=0)
    for _ in range(60):
        last = pool.call("job.submit", "tasks.scarce", [0])
    assert finish(pool, "tasks.slow")["state"] == "done"
    assert pool.call("job.get", last)["state"] != "done"


def test_jobs_that_cannot_be_sent_keep_no_worker_from_the_others(serve, folder):
    pool = serve_tasks(serve, shutdown_timeout=0)
    hold(pool, folder, "once", "first")
    for _ in range(100):
        pool.call("job.submit", "echo", [bytes(70_000)])
    pool.stop()
    assert finish(serve_tasks(serve, max_message="64K"), "echo", 1)["result"] == 1


def queue_behind_a_rate(network, folder):
    """Leaves the shared job "waits" at a server that cannot start it for a long time."""
    network.node(jetstream=True)
    code = {"python": str(write_code(folder, TASKS)), "interpreter": sys.executable}
    pool = network.pool(modules=["test"], workers=1, methods={"echo": {"rate": 0.001}}, **code)
    client = network.client()
    finish(client, "echo", 1)
    client.call("job.submit", "echo", [2], {"id": "waits"})
    wait_until(lambda: any(method["queued"] for method in pool.pool()["methods"]))
    return pool, client, code


def test_a_shared_job_that_is_cancelled_while_it_waits_frees_its_slot(network, folder):
    _, client, _ = queue_behind_a_rate(network, folder)
    client.call("job.cancel", "waits")
    assert finish(client, "once", "next")["state"] == "done"


def test_a_removed_bridge_leaves_the_jobs_that_wait_to_other_servers(network, folder):
    pool, client, code = queue_behind_a_rate(network, folder)
    pool.reload(listen=[])
    wait_until(lambda: "mwpool.nats" not in [each["name"] for each in pool.status()["pools"]])
    network.pool(modules=["test"], **code)
    assert network.client().call("job.wait", "waits")["result"] == 2
