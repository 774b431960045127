"""While a stop drains, jobs get their time, and the methods that keep them go on."""

import os
import signal
from functools import partial

import pytest
from harness import Stopwatch, proc, wait_until
from harness.jobs import STORE, hold, release, runs, serve_tasks
from harness.python import serve_python


def begin_stop(pool):
    pool.signal(signal.SIGTERM)
    wait_until(lambda: pool.status()["state"] == "stopping", "the stop to begin")


def test_jobs_are_submitted_read_and_cancelled_while_a_stop_drains(jobs, folder):
    pool = serve_tasks(jobs, workers=2)
    client = jobs.connect()
    hold(client, folder, "once", "running")
    begin_stop(pool)
    for name in ("kept", "dropped"):
        assert client.call("job.submit", "once", [name], {"id": name}) == name
    assert client.call("job.cancel", "dropped")["state"] == "cancelled"
    assert client.call("job.get", "running")["state"] == "running"
    assert len(client.call("job.list")["jobs"]) == 3
    release(folder, "running")
    assert pool.wait_exit() == 0
    assert runs(folder, "kept") == []
    serve_tasks(jobs)
    assert jobs.connect().call("job.wait", "kept")["result"] == "kept"
    assert runs(folder, "dropped") == []


@pytest.mark.parametrize("kind", ["zmq+tcp", "http"])
def test_a_submit_is_stored_at_the_other_doors_too(serve, gateway, folder, kind):
    endpoint = serve.endpoint(kind)
    http = gateway(start=partial(serve_tasks, serve)) if kind == "http" else None
    pool = http.pool if http else serve_tasks(serve, listen=[endpoint])
    hold(pool.connect(), folder, "once", "running")
    begin_stop(pool)
    if http:
        assert http.post("/jobs", {"method": "echo", "params": [7], "id": "late"}).status == 202
    else:
        pool.connect(endpoint).call("job.submit", "echo", [7], {"id": "late"})
    release(folder, "running")
    assert pool.wait_exit() == 0
    assert serve_tasks(serve).call("job.wait", "late")["result"] == 7


FOLLOW_UP = """
    import os, time, mwpool
    app = mwpool.App()

    @app.method("first")
    def first():
        while not os.path.exists("go"):
            time.sleep(0.005)
        return mwpool.call("job.submit", "second", [])

    @app.method("second")
    def second():
        return 2
"""


def test_a_handler_that_is_finishing_leaves_a_job_behind(serve, folder):
    pool = serve_python(serve, FOLLOW_UP)
    client = pool.connect()
    first = client.send("first")
    pool.wait_busy("first")
    begin_stop(pool)
    (folder / "go").touch()
    job = client.answer(first).unwrap()
    assert pool.wait_exit() == 0
    again = serve_python(serve, FOLLOW_UP, state_dir=pool.state_dir)
    assert again.call("job.wait", job)["result"] == 2


def test_a_store_that_is_lost_with_its_template_is_replaced_while_a_stop_drains(serve, probe):
    pool = serve(modules=probe.modules)
    client = pool.connect()
    held, _ = probe.hold(client)
    begin_stop(pool)
    lost = [pid for pid in proc.children(pool.pid) if STORE in proc.title(pid)]
    for pid in lost:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: pool.worker_pids(STORE, "idle") - set(lost), "a new store")
    job = client.call("job.submit", "test.ping", [])
    waiting = client.send("job.wait", job)
    client.call("job.get", job)
    probe.release()
    client.answer(held).unwrap()
    watch = Stopwatch()
    assert client.answer(waiting).code == "unavailable"
    assert pool.wait_exit() == 0
    watch.assert_within(0)


@pytest.mark.slow
def test_a_long_job_gets_its_own_timeout_and_an_idempotent_one_is_queued_after_30_s(jobs, folder):
    pool = serve_tasks(jobs, workers=3, timeout="10m", lease="2s")
    client = jobs.connect()
    hold(client, folder, "once", "long")
    deaf = hold(client, folder, "again", "repeatable")
    watch = Stopwatch()
    begin_stop(pool)
    wait_until(lambda: not proc.alive(deaf), "the idempotent job's worker to go", timeout=60)
    watch.assert_at(31)
    wait_until(lambda: client.call("job.get", "repeatable")["state"] == "queued", "its place")
    wait_until(lambda: watch.elapsed > 40, timeout=60)
    assert client.call("job.get", "long")["state"] == "running"
    release(folder, "long")
    assert pool.wait_exit() == 0
    assert not pool.complaints()
    release(folder, "repeatable")
    serve_tasks(jobs)
    for name, count in ("long", 1), ("repeatable", 2):
        assert jobs.connect().call("job.wait", name)["result"] == name
        assert len(runs(folder, name)) == count
