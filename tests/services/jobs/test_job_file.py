"""What only the SQLite driver has: a file that can go wrong, a disk, and a store of its own."""

import contextlib
import os
import resource
import signal
import sqlite3

import pytest
from harness import Stopwatch, holds_for, proc, wait_until
from harness.jobs import finish, hold, release, reload, runs, serve_tasks, store_pid, tampering
from harness.python import serve_python


def edit(folder, script):
    with contextlib.closing(sqlite3.connect(folder / "state" / "jobs.db")) as database:
        database.executescript(script)


def test_there_is_no_file_until_the_first_job_and_then_it_is_private(serve):
    pool = serve()
    assert pool.connect().error("job.get", "nobody")["code"] == "not_found"
    assert pool.call("job.list") == {"jobs": [], "cursor": None}
    assert not any(pool.call("job.counts").values())
    assert not list(pool.state_dir.glob("jobs*"))
    finish(pool, "test.ping")
    assert (pool.state_dir / "jobs.db").stat().st_mode & 0o077 == 0


def test_jobs_are_served_over_http_and_counted_in_the_metrics(gateway):
    http = gateway()
    for name in ("a", "b"):
        http.post("/jobs", {"method": "test.echo", "params": [name], "id": name})
        assert http.get(f"/jobs/{name}/wait").result["result"] == name
    page = http.get("/jobs?state=done&limit=1").result
    assert http.get(f"/jobs?cursor={page['cursor']}").result["jobs"][0]["id"] == "a"
    assert b'mwpool_jobs{state="done"} 2' in http.get("/metrics").body


def test_jobs_are_counted_by_state(serve, folder):
    pool = serve_tasks(serve)
    hold(pool, folder, "once", "first")
    for delay_ms in (0, 0, 10**6):
        pool.call("job.submit", "echo", [1], {"delay_ms": delay_ms})
    counts = {"queued": 3, "running": 1, "done": 0, "failed": 0, "cancelled": 0}
    assert pool.call("job.counts") == counts
    release(folder, "first")


def test_a_wedged_store_delays_no_call_and_an_idle_one_never_wakes(serve):
    pool = serve()
    finish(pool, "test.ping")
    pid = store_pid(pool)

    def wakes():
        return proc.status(pid)["voluntary_ctxt_switches"]

    def has_slept_for_a_while():
        before = wakes()
        for _ in range(12):
            pool.call("test.sleep", 0.1)
        return wakes() == before

    wait_until(has_slept_for_a_while)
    os.kill(pid, signal.SIGSTOP)
    client = pool.connect()
    submit = client.send("job.submit", "test.ping", [])
    assert client.call("test.ping") is True
    os.kill(pid, signal.SIGCONT)
    assert client.answer(submit).unwrap()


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


def test_a_submit_is_answered_after_a_sync_that_it_shares(serve, folder):
    pool = serve()
    client = pool.connect()
    later = ("job.submit", "test.ping", [], {"delay_ms": 10**6})
    # The router hands over a millisecond's work at a time. It first judges the cost of a submit by
    # the first one, which is slow, and on a busy machine so slow that each would come alone.
    client.gather([client.send(*later) for _ in range(300)])
    log = folder / "syncs"
    with tampering(store_pid(pool), "fsync,fdatasync:delay_enter=200000", log):
        watch = Stopwatch()
        client.call(*later)
        assert watch.elapsed >= 0.2
        assert all(a.unwrap() for a in client.gather([client.send(*later) for _ in range(200)]))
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


def test_a_reload_applies_max_size_and_keep(serve):
    pool = serve(jobs={"max_size": "512K"})
    client = pool.connect()
    assert client.error("job.submit", "test.echo", [bytes(600_000)])["code"] == "too_large"
    reload(pool, jobs={"max_size": "4M"})
    job = finish(client, "test.echo", bytes(600_000))
    assert job["state"] == "done"
    reload(pool, jobs={"keep": "1s"})
    wait_until(lambda: client.ask("job.get", job["id"]).code == "not_found")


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


def test_a_waiter_outlasts_the_store(serve, folder):
    pool = serve_tasks(serve)
    client = pool.connect()
    hold(pool, folder, "again", "a")
    waiter = client.send("job.wait", "a")
    client.call("job.get", "a")
    os.kill(store_pid(pool), signal.SIGKILL)
    release(folder, "a")
    assert client.answer(waiter).unwrap()["state"] == "done"


def test_a_method_at_its_own_limit_holds_up_no_other(serve, folder):
    pool = serve_tasks(serve, workers=2, methods={"once": {"max_in_flight": 1}})
    hold(pool, folder, "once", "first")
    older = pool.call("job.submit", "once", ["older"])
    assert finish(pool, "again", "newer")["state"] == "done"
    assert pool.call("job.get", older)["state"] == "queued"
    release(folder, "first")
    assert pool.call("job.wait", older)["attempts"] == 1


def test_a_result_that_fills_max_message_can_be_got(serve):
    source = """
        import mwpool
        app = mwpool.App()

        @app.method("fill")
        def fill(size):
            mwpool.progress("p" * 9000)
            return "x" * size
    """
    client = serve_python(serve, source, max_message="64K").connect()
    size = 65536 - 11
    assert client.error("fill", size + 1)["code"] == "too_large"
    job = finish(client, "fill", size, id="i" * 255)
    assert job["result"] == client.call("job.get", job["id"])["result"] == client.call("fill", size)


def test_a_result_too_deep_to_be_shown_in_its_job_fails_it(serve):
    source = """
        import functools, mwpool
        app = mwpool.App()
        app.method("nest")(lambda depth: functools.reduce(lambda v, _: [v], range(depth), 0))
    """
    client = serve_python(serve, source).connect()
    assert client.call("nest", 29)
    assert finish(client, "nest", 28)["state"] == "done"
    assert finish(client, "nest", 29)["error"]["code"] == "too_large"
