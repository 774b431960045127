"""A job that has not started waits, whatever else happens; one that was cut short is not done."""

import contextlib
import sys
import threading

import pytest
from harness import holds_for, proc, wait_until
from harness.jobs import (
    TASKS,
    finish,
    hold,
    kill_everything,
    pages,
    release,
    runs,
    serve_tasks,
    store_pid,
    tampering,
    wait_runs,
)
from harness.python import serve_python, write_code


def submit_all(client, method, names):
    for name in names:
        client.call("job.submit", method, [name], {"id": name})


def assert_each_ran_once(client, folder, names):
    for name in names:
        job = client.call("job.wait", name)
        assert (job["state"], job["attempts"], len(runs(folder, name))) == ("done", 1, 1)


@pytest.mark.parametrize("obstacle", ["rate", "max_in_flight", "calls"])
def test_jobs_that_wait_are_queued_and_outlive_their_server(jobs, folder, obstacle):
    limit = {"rate": {"rate": 0.001}, "max_in_flight": {"max_in_flight": 1}, "calls": {}}[obstacle]
    pool = serve_tasks(jobs, workers=2, methods={"once": limit}, lease="1s")
    client, caller = jobs.connect(), pool.connect()
    for call in ["a", "b"] if obstacle == "calls" else ["a"]:
        (folder / f"{call}.hold").touch()
        caller.send("once", call)
        wait_runs(folder, call)
    submit_all(client, "once", "12345")
    holds_for(0.4, lambda: pages(client, state="queued") == [list("54321")])
    kill_everything(pool)
    serve_tasks(jobs, workers=2, lease="1s")
    assert_each_ran_once(jobs.connect(), folder, "12345")


COROUTINES = """
    import asyncio, os, signal, time

    def block():
        open("blocking", "w").close()
        while not os.path.exists("router"):
            time.sleep(0.005)

    async def run(name):
        with open(f"{name}.runs", "a") as runs:
            print(os.getpid(), file=runs)
        if os.path.exists("router"):
            time.sleep(0.1)
            router = int(open("router").read())
            os.unlink("router")
            os.kill(router, signal.SIGKILL)
            time.sleep(60)
        await asyncio.sleep(0)
"""


def test_a_lost_router_costs_only_the_job_that_had_begun(jobs, folder):
    pool = serve_python(jobs, COROUTINES, lease="1s")
    pool.router_may_restart = True
    names = [str(number) for number in range(200)]
    old = [pool.router_pid(), jobs.engine_pid(pool)]
    pool.connect().send("tasks.block")
    wait_until((folder / "blocking").exists)
    submit_all(jobs.connect(), "tasks.run", names)
    (folder / "next").write_text(str(pool.router_pid()))
    (folder / "next").rename(folder / "router")
    wait_until(lambda: not any(map(proc.alive, old)))
    pool.wait_ready(without=old)
    client = jobs.connect()
    ended = [client.call("job.wait", name) for name in names]
    assert [len(runs(folder, name)) for name in names] == [1] * 200
    assert [job["error"]["code"] for job in ended if job["error"]] == ["worker_lost"]


def test_jobs_wait_for_a_server_that_has_their_method(jobs, folder):
    pool = serve_tasks(jobs, workers=2, lease="1s")
    for method in ("once", "again"):
        hold(jobs.connect(), folder, method, method)
    submit_all(jobs.connect(), "once", "123")
    kill_everything(pool)
    release(folder, "again")

    bare = jobs(lease="1s")
    client = jobs.connect()
    assert finish(client, "test.ping")["state"] == "done"
    holds_for(0.5, lambda: {client.call("job.get", name)["state"] for name in "123"} == {"queued"})
    assert bare.stop() == 0

    serve_tasks(jobs, lease="1s")
    client = jobs.connect()
    assert_each_ran_once(client, folder, "123")
    assert client.call("job.wait", "again")["state"] == "done"
    assert client.call("job.wait", "once")["error"]["code"] == "worker_lost"
    assert len(runs(folder, "once")) == 1


def test_jobs_wait_out_a_reload_that_misnames_their_function(jobs, folder):
    pool = serve_tasks(jobs)
    client, code = jobs.connect(), (folder / "tasks.py").read_text()
    hold(client, folder, "again", "first")
    submit_all(client, "once", "123")
    (folder / "tasks.py").write_text(code.replace('"once"', '"onse"'))
    pool.call("pool.reload")
    release(folder, "first")
    assert finish(client, "echo", 1)["state"] == "done"
    holds_for(0.5, lambda: pages(client, state="queued") == [list("321")])
    (folder / "tasks.py").write_text(code)
    pool.call("pool.reload")
    assert_each_ran_once(client, folder, "123")


def test_a_job_waits_while_max_message_is_too_low_for_it(jobs, folder):
    pool = serve_tasks(jobs, shutdown_timeout=0)
    hold(jobs.connect(), folder, "once", "first")
    jobs.connect().call("job.submit", "echo", [bytes(200_000)], {"id": "large"})
    pool.stop()
    pool = serve_tasks(jobs, max_message="64K")
    job = wait_until(lambda: (job := jobs.connect().call("job.get", "large"))["error"] and job)
    assert (job["state"], "max_message" in job["error"]["message"]) == ("queued", True)
    pool.stop()
    serve_tasks(jobs)
    job = jobs.connect().call("job.wait", "large")
    assert (job["error"], job["attempts"]) == (None, 1)


@pytest.mark.parametrize("method", ["once", "throttled"])
def test_a_backlog_that_is_paced_holds_up_no_other_job(serve, folder, method):
    pool = serve_tasks(serve, methods={"once": {"rate": 0.001}})
    for number in range(40):
        (folder / f"{number}.throttle").touch()
    submit_all(pool, method, map(str, range(40)))
    wait_runs(folder, "0")
    assert [finish(pool, "echo", number)["result"] for number in range(20)] == list(range(20))
    assert pool.call("job.counts")["queued"] >= 39


def test_methods_that_each_have_a_limit_share_the_whole_pool(jobs, folder):
    limited = {"once": {"max_in_flight": 1}, "again": {"max_in_flight": 1}}
    code = {"python": str(write_code(folder, TASKS)), "interpreter": sys.executable}
    jobs(pools={"default": code | {"workers": 2, "serve": list(limited), "methods": limited}})
    for method in limited:
        hold(jobs.connect(), folder, method, method)
    for method in limited:
        release(folder, method)


def test_jobs_start_though_the_disk_is_slow_and_calls_fill_the_pool(serve, folder):
    pool = serve(workers=1)  # a second one might come free just as a late job arrives
    finish(pool, "test.ping")
    has_ended, answers = threading.Event(), []

    def call_without_pause(client):
        while not has_ended.is_set():
            answers.append(client.ask("test.work", 0.7).code)

    callers = [threading.Thread(target=call_without_pause, args=[pool.connect()]) for _ in range(4)]
    with tampering(store_pid(pool), "fsync,fdatasync:delay_exit=200000", folder / "syncs"):
        for caller in callers:
            caller.start()
        try:
            job = finish(pool, "test.ping")
        finally:
            has_ended.set()
            for caller in callers:
                caller.join()
    assert (job["state"], job["attempts"], set(answers)) == ("done", 1, {"ok"})


def test_a_cancelled_job_that_runs_to_its_end_keeps_its_result(jobs, folder):
    listener = serve_tasks(jobs).connect()
    listener.call("event.subscribe", "mwpool/job/[cd]*")
    client = jobs.connect()
    hold(client, folder, "steps", "a")
    wait_until(lambda: client.call("job.get", "a")["progress"])
    cancelled = client.call("job.cancel", "a")
    release(folder, "a")
    job = wait_until(lambda: (job := client.call("job.get", "a"))["result"] and job)
    assert job == cancelled | {"result": "a"}
    assert client.call("job.retry", "a")["result"] is None
    assert [listener.event()[0] for _ in range(2)] == ["mwpool/job/cancelled", "mwpool/job/done"]


HEEDFUL = """
    import asyncio, time, mwpool

    def polls():
        open("began", "w").close()
        while not mwpool.request().cancelled:
            time.sleep(0.005)
        return "part"

    async def catches():
        open("began", "w").close()
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "part"

    def calls():
        try:
            mwpool.call("tasks.catches")
        except mwpool.Error:
            return "part"

    def rests():
        pass
"""


@pytest.mark.parametrize("method", ["polls", "catches", "calls"])
def test_what_a_handler_answers_to_a_cancel_is_no_result(jobs, folder, method):
    pool = serve_python(jobs, HEEDFUL, workers=2)
    client = jobs.connect()
    job = client.call("job.submit", f"tasks.{method}", [])
    wait_until((folder / "began").exists)
    client.call("job.cancel", job)
    wait_until(lambda: not any(worker["in_flight"] for worker in pool.workers()))
    finish(client, "tasks.rests")
    holds_for(0.2, lambda: client.call("job.get", job)["result"] is None)


def test_work_that_is_cut_short_as_the_router_is_replaced_is_no_success(jobs):
    """The workers close while that router still passes their answers on."""
    pool = jobs(workers=4, router_memory="64M", methods={"test.echo": {"rate": 0.001}}, lease="1s")
    pool.router_may_restart = True
    for _ in range(3):
        client, caller = jobs.connect(), pool.connect()
        old = [pool.router_pid(), jobs.engine_pid(pool)]
        submitted = [client.call("job.submit", "test.sleep", [60]) for _ in range(4)]
        for _ in range(4):
            caller.send("test.sleep", 60)
        wait_until(lambda: sum(worker["in_flight"] for worker in pool.workers()) == 8)
        with contextlib.suppress(OSError):
            flood = pool.connect()
            for _ in range(80):
                flood.notify("test.echo", bytes(1 << 20))
        wait_until(lambda old=old: not any(map(proc.alive, old)))
        caller.wait_closed()
        assert {answer.code for answer in caller.answers.values()} <= {"worker_lost"}
        pool.wait_ready(without=old)
        client = jobs.connect()
        assert {client.call("job.wait", job)["state"] for job in submitted} == {"failed"}
