"""What becomes of jobs when processes die or the server stops, with each driver."""

import ctypes
import os
import signal
import socket
from pathlib import Path

import pytest
from harness import Stopwatch, holds_for, proc, wait_until
from harness.jobs import finish, hold, kill_everything, release, runs, serve_tasks, wait_runs


def start_one_of_each(client, folder):
    pids = [hold(client, folder, method, method) for method in ("once", "again")]
    client.call("job.submit", "once", ["queued"], {"id": "queued"})
    return pids


def assert_only_the_idempotent_ran_again(client, folder):
    release(folder, "once")
    release(folder, "again")
    lost, again, queued = (client.call("job.wait", name) for name in ("once", "again", "queued"))
    assert (lost["state"], lost["error"]["code"]) == ("failed", "worker_lost")
    assert (again["state"], queued["state"]) == ("done", "done")
    for job, count in ((lost, 1), (again, 2), (queued, 1)):
        assert job["attempts"] == len(runs(folder, job["id"])) == count
    client.call("job.retry", "once")
    assert client.call("job.wait", "once")["result"] == "once"


def test_a_job_runs_once_and_its_record_outlives_its_server(jobs, folder):
    pool = serve_tasks(jobs)
    record = finish(jobs.connect(), "once", "a", id="a b/é.*")
    assert pool.stop() == 0
    serve_tasks(jobs)
    client = jobs.connect()
    assert client.call("job.submit", "once", ["a"], {"id": "a b/é.*"}) == "a b/é.*"
    finish(client, "echo", 1)
    assert client.call("job.get", "a b/é.*") == record
    assert len(runs(folder, "a")) == 1


def cut_off_the_router(pool):
    """What workers may see of a dying supervisor: the router has gone, and they live on a while."""
    router = pool.router_pid()
    pidfd, pidfd_getfd = os.pidfd_open(router), 438
    copies = [
        ctypes.CDLL(None).syscall(pidfd_getfd, pidfd, int(path.name), 0)
        for path in Path(f"/proc/{router}/fd").iterdir()
        if path.is_socket()
    ]
    os.close(pidfd)
    if max(copies) < 0:
        pytest.skip("another process's sockets cannot be had here")
    os.kill(pool.pid, signal.SIGSTOP)
    os.kill(router, signal.SIGKILL)
    for copy in (socket.socket(fileno=fd) for fd in copies if fd >= 0):
        with copy:
            if copy.type == socket.SOCK_SEQPACKET:
                copy.shutdown(socket.SHUT_RDWR)


def kill_the_router_first(pool):
    """The engine has time to store a verdict on attempts whose end it cannot know."""
    cut_off_the_router(pool)
    holds_for(0.3, lambda: proc.alive(pool.pid))
    kill_everything(pool)


def kill_the_supervisor(pool):
    family = proc.descendants(pool.pid)
    pool.kill()
    wait_until(lambda: not any(map(proc.alive, family)), "the server's processes to die")


def stop_too_soon(pool):
    assert pool.stop() == 0


@pytest.mark.parametrize(
    "end", [kill_everything, kill_the_supervisor, kill_the_router_first, stop_too_soon]
)
def test_the_end_of_a_server_loses_no_job(jobs, folder, end):
    pool = serve_tasks(jobs, workers=2, shutdown_timeout="50ms", lease="1s")
    start_one_of_each(jobs.connect(), folder)
    end(pool)
    serve_tasks(jobs, workers=2, lease="1s")
    assert_only_the_idempotent_ran_again(jobs.connect(), folder)


def test_a_lost_router_loses_no_job(jobs, folder):
    pool = serve_tasks(jobs, workers=2, lease="1s")
    pool.router_may_restart = True
    old = [*start_one_of_each(jobs.connect(), folder), jobs.engine_pid(pool)]
    os.kill(pool.router_pid(), signal.SIGKILL)
    wait_until(lambda: not any(map(proc.alive, old)))
    pool.wait_ready(without=old)
    assert_only_the_idempotent_ran_again(jobs.connect(), folder)


def test_a_new_engine_waits_for_the_attempts_of_the_old(jobs, folder):
    pool = serve_tasks(jobs, workers=3, lease="1s")
    client = jobs.connect()
    start_one_of_each(client, folder)
    client.call("job.wait", "queued")
    jobs.kill_engine(pool)
    assert client.call("job.wait", "once")["state"] == "failed"
    holds_for(0.5, lambda: len(runs(folder, "again")) == 1)
    assert_only_the_idempotent_ran_again(client, folder)


def test_an_idempotent_job_that_keeps_losing_its_engine_is_set_aside(jobs, probe):
    methods = {"probe.run": {"idempotent": True}}
    pool = jobs(modules=probe.modules, methods=methods, lease="1s")
    client = jobs.connect()
    job = client.call("job.submit", "probe.run", ["doomed", "await_cancel"])
    for count in range(1, 6):
        probe.wait_runs("doomed", count)
        jobs.kill_engine(pool)
    assert client.call("job.wait", job)["error"]["code"] == "worker_lost"
    assert len(probe.runs("doomed")) == 5


def test_a_job_that_takes_its_server_down_is_set_aside_and_takes_no_other(serve, folder):
    for count in range(1, 6):
        pool = serve_tasks(serve, workers=2)
        if count == 1:
            for name in ("guilty", "innocent"):
                hold(pool, folder, "again", name)
        for name in ("guilty", "innocent")[: 2 if count < 5 else 1]:
            wait_until(lambda name=name, count=count: len(runs(folder, name)) == count)
        kill_everything(pool)
    release(folder, "innocent")
    pool = serve_tasks(serve, workers=2)
    assert pool.call("job.wait", "innocent")["state"] == "done"
    assert pool.call("job.get", "guilty")["error"]["code"] == "worker_lost"
    assert len(runs(folder, "guilty")) == 5


def test_stops_never_use_up_an_idempotent_job(jobs, probe):
    settings = {"modules": probe.modules, "methods": {"probe.run": {"idempotent": True}}}
    probe.raise_flag("long")
    for count in range(1, 7):
        pool = jobs(**settings, shutdown_timeout="50ms", lease="1s")
        jobs.connect().call("job.submit", "probe.run", ["long", "hold"], {"id": "long"})
        probe.wait_runs("long", count)
        assert pool.stop() == 0
    probe.release("long")
    jobs(**settings, lease="1s")
    assert jobs.connect().call("job.wait", "long")["state"] == "done"


def test_a_stop_finishes_running_jobs_and_is_not_held_up_by_waiters(jobs, folder):
    pool = serve_tasks(jobs)
    client = jobs.connect()
    hold(client, folder, "once", "running")
    client.call("job.submit", "once", ["queued"], {"id": "queued"})
    running, queued = client.send("job.wait", "running"), client.send("job.wait", "queued")
    client.call("job.get", "queued")
    watch = Stopwatch()
    pool.signal(signal.SIGTERM)
    assert client.answer(queued).code == "unavailable"
    release(folder, "running")
    assert client.answer(running).unwrap()["state"] == "done"
    assert pool.wait_exit() == 0
    watch.assert_within(1)
    assert runs(folder, "queued") == []
    serve_tasks(jobs)
    assert jobs.connect().call("job.wait", "queued")["attempts"] == 1


def test_a_stop_keeps_a_job_that_was_throttled(jobs, folder):
    pool = serve_tasks(jobs)
    (folder / "a.throttle").touch()
    jobs.connect().call("job.submit", "throttled", ["a"], {"id": "a"})
    wait_runs(folder, "a")
    assert pool.stop() == 0
    (folder / "a.throttle").unlink()
    serve_tasks(jobs)
    assert jobs.connect().call("job.wait", "a")["result"] == "a"
