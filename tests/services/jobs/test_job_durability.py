"""What becomes of jobs when processes die, the server stops, or the file goes wrong."""

import contextlib
import os
import resource
import signal
import sqlite3
import subprocess

import pytest
from harness import PATIENCE, Stopwatch, holds_for, proc, wait_until
from harness.jobs import hold, kill_everything, release, runs, serve_tasks, store_pid


def edit(folder, script):
    with contextlib.closing(sqlite3.connect(folder / "state" / "jobs.db")) as database:
        database.executescript(script)


def start_one_of_each(pool, folder):
    pids = [hold(pool, folder, method, method) for method in ("once", "again")]
    pool.call("job.submit", "once", ["queued"], {"id": "queued"})
    return pids


def assert_only_the_idempotent_ran_again(pool, folder):
    release(folder, "once")
    release(folder, "again")
    lost = pool.call("job.wait", "once")
    assert (lost["state"], lost["error"]["code"]) == ("failed", "worker_lost")
    assert pool.call("job.wait", "again")["state"] == "done"
    assert pool.call("job.wait", "queued")["state"] == "done"
    assert [len(runs(folder, name)) for name in ("once", "again", "queued")] == [1, 2, 1]
    pool.call("job.retry", "once")
    assert pool.call("job.wait", "once")["result"] == "once"


def test_a_crash_of_everything_loses_no_job(serve, folder):
    pool = serve_tasks(serve, workers=2)
    start_one_of_each(pool, folder)
    kill_everything(pool)
    assert_only_the_idempotent_ran_again(serve_tasks(serve, workers=2), folder)


def test_a_stop_that_cuts_jobs_short_loses_none(serve, folder):
    pool = serve_tasks(serve, workers=2, shutdown_timeout="50ms")
    start_one_of_each(pool, folder)
    assert pool.stop() == 0
    assert_only_the_idempotent_ran_again(serve_tasks(serve, workers=2), folder)


def test_a_lost_router_loses_no_job(serve, folder):
    pool = serve_tasks(serve, workers=2)
    pool.router_may_restart = True
    old = [*start_one_of_each(pool, folder), store_pid(pool)]
    os.kill(pool.router_pid(), signal.SIGKILL)
    wait_until(lambda: not any(map(proc.alive, old)))
    pool.wait_ready(without=old)
    assert_only_the_idempotent_ran_again(pool, folder)


def test_a_new_store_waits_for_the_attempts_of_the_old(serve, folder):
    pool = serve_tasks(serve, workers=3)
    client = pool.connect()
    hold(pool, folder, "again", "again")
    hold(pool, folder, "once", "once")
    waiter = client.send("job.wait", "again")
    client.call("job.submit", "once", ["queued"], {"id": "queued"})
    client.call("job.wait", "queued")
    os.kill(store_pid(pool), signal.SIGKILL)
    assert client.call("job.wait", "once")["state"] == "failed"
    holds_for(0.5, lambda: len(runs(folder, "again")) == 1)
    assert_only_the_idempotent_ran_again(pool, folder)
    assert client.answer(waiter).unwrap()["state"] == "done"


def test_a_stop_finishes_running_jobs_and_is_not_held_up_by_waiters(serve, folder):
    pool = serve_tasks(serve)
    client = pool.connect()
    hold(pool, folder, "once", "running")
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
    assert serve_tasks(serve).call("job.wait", "queued")["attempts"] == 1


def test_a_stop_keeps_an_idempotent_job_that_was_throttled(serve, folder):
    pool = serve_tasks(serve)
    (folder / "a.throttle").touch()
    pool.call("job.submit", "throttled", ["a"], {"id": "a"})
    wait_until(lambda: runs(folder, "a"))
    assert pool.stop() == 0
    (folder / "a.throttle").unlink()
    assert serve_tasks(serve).call("job.wait", "a")["result"] == "a"


def test_a_result_that_the_router_cannot_pass_on_costs_only_its_job(serve, folder):
    """The first fills the stopped store's annex, and there is no descriptor for the second."""
    pool = serve_tasks(serve, workers=2)
    client, store, router = pool.connect(), store_pid(pool), pool.router_pid()
    for name in "ab":
        hold(pool, folder, "large", name)

    def both_have_ended():
        (default,) = (p for p in client.call("pool.status")["pools"] if p["name"] == "default")
        return all(worker["served"] for worker in default["workers"])

    assert not both_have_ended()
    os.kill(store, signal.SIGSTOP)
    limits = resource.prlimit(router, resource.RLIMIT_NOFILE)
    resource.prlimit(router, resource.RLIMIT_NOFILE, (3, limits[1]))
    for name in "ab":
        release(folder, name)
    wait_until(both_have_ended)
    resource.prlimit(router, resource.RLIMIT_NOFILE, limits)
    os.kill(store, signal.SIGCONT)
    assert {client.call("job.wait", name)["state"] for name in "ab"} == {"done", "failed"}
    assert client.call("job.wait", client.call("job.submit", "echo", [1]))["result"] == 1


def test_a_job_whose_method_has_gone_fails_by_name(serve, folder):
    pool = serve_tasks(serve)
    pool.call("job.submit", "echo", [1], {"id": "a", "delay_ms": 10**6})
    pool.call("job.cancel", "a")
    pool.stop()
    pool = serve(state_dir=folder / "state")
    pool.call("job.retry", "a")
    assert pool.call("job.wait", "a")["error"]["code"] == "not_found"


def test_a_submit_is_answered_after_a_sync_that_it_shares(serve, folder):
    pool = serve()
    client = pool.connect()
    later = ("job.submit", "test.ping", [], {"delay_ms": 10**6})
    # The router hands over a millisecond's work at a time. It first judges the cost of a submit by
    # the first one, which is slow, and on a busy machine so slow that each would come alone.
    client.gather([client.send(*later) for _ in range(300)])
    pid, log = store_pid(pool), folder / "syncs"
    slowly = ["-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:delay_enter=200000"]
    with subprocess.Popen(["strace", "-q", *slowly, "-o", log, "-p", str(pid)]) as strace:
        try:
            wait_until(lambda: strace.poll() is not None or int(proc.status(pid)["TracerPid"]))
            if strace.poll() is not None:
                pytest.skip("strace may not attach here")
            watch = Stopwatch()
            client.call(*later)
            assert watch.elapsed >= 0.2
            assert all(a.unwrap() for a in client.gather([client.send(*later) for _ in range(200)]))
        finally:
            strace.terminate()
            strace.wait(PATIENCE)
    assert log.read_text().count("sync(") <= 20


def overwrite(folder, offset, data):
    with (folder / "state" / "jobs.db").open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: edit(folder, "PRAGMA user_version = 99"), "newer"),
        (lambda folder: edit(folder, "PRAGMA application_id = 7"), "other program"),
        (lambda folder: edit(folder, "PRAGMA application_id=7; PRAGMA user_version=99"), "other"),
        (lambda folder: overwrite(folder, 0, b"no database at all"), "corrupt"),
        (lambda folder: overwrite(folder, 4096, b"\xff" * 4096), "corrupt"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left_untouched(serve, folder, spoil, words):
    pool = serve(state_dir=folder / "state")
    pool.call("job.submit", "test.ping", [])
    pool.stop()
    spoil(folder)
    path = folder / "state" / "jobs.db"
    before = path.read_bytes()
    pool = serve(state_dir=folder / "state")
    client = pool.connect()
    for error in (client.error("job.submit", "test.ping", []), client.error("job.list")):
        assert error["code"] == "unavailable"
        assert words in error["message"]
        assert str(path) in error["message"]
    assert client.call("test.ping") is True
    assert pool.wait_log(words, path)
    assert path.rename(folder / "aside").read_bytes() == before
    wait_until(lambda: client.ask("job.submit", "test.ping", []).error is None)


def move_away(folder):
    for path in sorted((folder / "state").glob("jobs.db*"), reverse=True):
        path.rename(folder / path.name)


def test_damage_in_a_large_file_ends_its_use_and_no_outcome_goes_to_the_next(serve, folder):
    pool = serve_tasks(serve)
    pool.call("job.submit", "once", ["old"], {"id": "old", "delay_ms": 10**6})
    pool.call("job.cancel", "old")
    pool.stop()
    path = folder / "state" / "jobs.db"
    edit(folder, "CREATE TABLE ballast AS SELECT zeroblob(33 << 20)")
    with contextlib.closing(sqlite3.connect(path)) as database:
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'jobs_by_submitted'"
        (page,) = database.execute(query).fetchone()
    overwrite(folder, (page - 1) * 4096, b"\xff" * 4096)

    pool = serve_tasks(serve, workers=2)
    client = pool.connect()
    (folder / "old.hold").touch()
    client.call("job.retry", "old")
    wait_until(lambda: runs(folder, "old"))
    assert "corrupt" in client.error("job.list", {"since": 1})["message"]
    holds_for(0.5, lambda: client.ask("job.cancel", "old").code == "unavailable")

    move_away(folder)
    later = ("job.submit", "once", ["new"], {"id": "new", "delay_ms": 10**6})
    wait_until(lambda: client.ask(*later).error is None)
    release(folder, "old")
    wait_until(lambda: not pool.workers(state="busy"))
    client.call("job.wait", client.call("job.submit", "echo", [1]))
    assert client.call("job.get", "new")["state"] == "queued"


def test_a_job_is_never_acknowledged_into_a_file_that_has_been_moved(serve, folder):
    pool = serve_tasks(serve, workers=2)
    hold(pool, folder, "once", "old")
    client = pool.connect()
    waiter = client.send("job.wait", "old")
    client.call("job.get", "old")
    move_away(folder)
    pool.call("job.submit", "once", ["new"], {"id": "new", "delay_ms": 10**6})
    assert client.answer(waiter).code == "not_found"
    release(folder, "old")
    pool.stop()
    assert serve_tasks(serve).call("job.get", "new")["state"] == "queued"


def test_a_file_that_is_put_in_place_has_its_running_jobs_judged(serve, folder):
    pool = serve_tasks(serve)
    hold(pool, folder, "once", "a")
    edit(folder, f"VACUUM INTO '{folder}/backup'")
    release(folder, "a")
    pool.call("job.wait", "a")
    move_away(folder)
    (folder / "backup").rename(folder / "state" / "jobs.db")
    pool.call("job.submit", "echo", [1])
    assert pool.call("job.get", "a")["error"]["code"] == "worker_lost"


def test_a_full_disk_refuses_submits_and_loses_nothing(serve, folder):
    pool = serve_tasks(serve)
    client = pool.connect()
    hold(pool, folder, "once", "running")
    limits = resource.prlimit(store_pid(pool), resource.RLIMIT_FSIZE)
    resource.prlimit(store_pid(pool), resource.RLIMIT_FSIZE, (300_000, limits[1]))
    answers = [client.ask("job.submit", "echo", [bytes(20_000)]) for _ in range(60)]
    assert "disk is full" in answers[-1].error["message"]
    kept = [answer.result for answer in answers if answer.error is None]
    resource.prlimit(store_pid(pool), resource.RLIMIT_FSIZE, (1, limits[1]))
    release(folder, "running")
    wait_until(lambda: pool.workers(state="idle"))
    assert client.call("job.get", kept[-1])["state"] == "queued"
    resource.prlimit(store_pid(pool), resource.RLIMIT_FSIZE, limits)
    assert {client.call("job.wait", job)["state"] for job in ["running", *kept]} == {"done"}
    assert sum(client.call("job.counts").values()) == len(kept) + 1
    assert len(runs(folder, "running")) == 1


def test_old_jobs_and_events_go_but_never_one_that_has_not_ended(serve):
    pool = serve("--set", "jobs.keep=1s", "--set", "jobs.events=audit/*")
    waiting = pool.call("job.submit", "test.ping", [], {"delay_ms": 10**6})
    pool.call("event.fire", "audit/a", 1)
    done = pool.call("job.wait", pool.call("job.submit", "test.ping", []))["id"]
    client = pool.connect()
    wait_until(lambda: client.ask("job.get", done).code == "not_found")
    assert client.call("event.history")["events"] == []
    assert client.call("job.get", waiting)["state"] == "queued"


def test_max_size_drops_what_has_ended_and_then_refuses(serve):
    pool = serve(jobs={"max_size": "512K"})
    client = pool.connect()
    for _ in range(100):
        job = client.call("job.wait", client.call("job.submit", "test.echo", [bytes(20_000)]))
        assert job["state"] == "done"
    assert client.error("job.submit", "test.echo", [bytes(600_000)])["code"] == "too_large"
    later = ("job.submit", "test.echo", [bytes(20_000)], {"delay_ms": 10**6})
    answers = [client.ask(*later) for _ in range(40)]
    assert answers[15].error is None
    assert (answers[-1].code, "max_size" in answers[-1].error["message"]) == ("overloaded", True)
    pool.stop()
    assert (pool.state_dir / "jobs.db").stat().st_size < 640 * 1024


def test_what_could_never_fit_does_not_empty_the_store(serve):
    pool = serve_tasks(serve, jobs={"max_size": "512K", "events": ["audit/*"]})
    earlier = pool.call("job.wait", pool.call("job.submit", "echo", [1]))
    large = pool.call("job.wait", pool.call("job.submit", "large", ["a"]))
    assert (large["state"], large["error"]["code"]) == ("failed", "too_large")
    assert large["error"]["started"] is True
    pool.call("event.fire", "audit/large", bytes(600_000))
    pool.call("event.mark", "written")
    assert [each["missed"] for each in pool.call("event.history")["events"]] == [1]
    assert [pool.call("job.get", job["id"]) for job in (earlier, large)] == [earlier, large]
