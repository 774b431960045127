"""Durable jobs on a server that stays up."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from harness import holds_for, proc, wait_until
from harness.jobs import hold, release, runs, serve_tasks, store_pid


def finish(pool, method, *params, **options):
    return pool.call("job.wait", pool.call("job.submit", method, params, options))


def test_a_job_runs_with_no_set_up_and_no_file_until_then(serve):
    pool = serve()
    assert pool.connect().error("job.get", "nobody")["code"] == "not_found"
    assert pool.call("job.list") == {"jobs": [], "cursor": None}
    assert not list(pool.state_dir.glob("jobs*"))
    job = finish(pool, "test.echo", {"bytes": b"\0\xff"})
    assert (job["state"], job["attempts"], job["error"]) == ("done", 1, None)
    assert job["result"] == {"bytes": b"\0\xff"}
    assert job["submitted"] <= job["started"] <= job["ended"]
    assert (pool.state_dir / "jobs.db").stat().st_mode & 0o077 == 0


def test_a_repeated_id_names_the_same_job(serve, folder):
    client = serve_tasks(serve).connect()
    same = [client.send("job.submit", "once", ["a"], {"id": "it's"}) for _ in range(20)]
    assert {answer.unwrap() for answer in client.gather(same)} == {"it's"}
    assert client.call("job.wait", "it's")["result"] == "a"
    assert client.call("job.submit", "once", ["a"], {"id": "it's"}) == "it's"
    for method, params in (("once", ["b"]), ("again", ["a"]), ("once", ["a", 1])):
        assert client.error("job.submit", method, params, {"id": "it's"})["code"] == "bad_request"
    client.call("job.submit", "echo", [{"a": 1, "b": 2}], {"id": "map"})
    client.call("job.submit", "echo", [{"b": 2, "a": 1}], {"id": "map"})
    assert len(runs(folder, "a")) == 1


def test_a_bad_submit_is_refused_by_name(serve):
    client = serve().connect()
    for params, code, words in [
        (["test.nothing", []], "not_found", "test.nothing"),
        (["pool.stop", []], "bad_request", "server's own"),
        (["job.submit", []], "bad_request", "server's own"),
        (["test.ping", 7], "bad_request", "array or a map"),
        (["test.ping", [], {"delay": 1}], "bad_request", "delay_ms"),
        (["test.ping", [], {"retries": -1}], "bad_request", "retries"),
        (["test.ping", [], {"id": ""}], "bad_request", "id"),
        (["test.ping", [], {"id": "x" * 256}], "bad_request", "255"),
        (["test.ping", [], {"delay_ms": 2**62}], "bad_request", "365 days"),
    ]:
        error = client.error("job.submit", *params)
        assert (error["code"], error["started"]) == (code, False)
        assert words in error["message"]
    assert not any(client.call("job.counts").values())


def test_a_job_is_no_way_round_an_allow_list(serve):
    endpoint = serve.endpoint()
    pool = serve(listen=[{"endpoint": endpoint, "allow": ["job.*", "test.ping"]}])
    client = pool.connect(endpoint)
    assert client.error("job.submit", "test.pid", [])["code"] == "denied"
    assert client.error("job.submit", params={"method": "test.pid"})["code"] == "denied"
    assert client.call("job.wait", client.call("job.submit", "test.ping", []))["result"] is True


def test_a_handler_sees_its_job_and_the_meta_of_the_submit(serve):
    client = serve_tasks(serve).connect()
    job = client.call("job.submit", "about", [], meta={"trace": "t1"})
    assert client.call("job.wait", job)["result"] == [job, {"trace": "t1"}]
    assert client.call("about") == [None, {}]


def test_a_backlog_runs_oldest_first_and_does_not_starve_calls(serve, folder):
    pool = serve_tasks(serve, queue_limit=1)
    client = pool.connect()
    hold(pool, folder, "once", "first")
    (folder / "19.hold").touch()
    for number in range(20):
        client.call("job.submit", ("once", "steps")[number % 2], [str(number)], {"id": str(number)})
    assert pool.call("job.counts") == {
        "queued": 20,
        "running": 1,
        "done": 0,
        "failed": 0,
        "cancelled": 0,
    }
    call = client.send("once", "call")
    wait_until(lambda: pool.pool()["queued"] == 1)
    release(folder, "first")
    assert client.answer(call).unwrap() == "call"
    release(folder, "19")
    client.call("job.wait", "19")
    order = [(folder / f"{name}.runs").stat().st_mtime_ns for name in ("call", *range(20))]
    assert order == sorted(order)


def test_quick_jobs_are_not_sent_ahead_of_an_older_one(serve, folder):
    pool = serve_tasks(serve)
    for _ in range(3):
        finish(pool, "again", "quick")
    hold(pool, folder, "once", "first")
    pool.call("job.submit", "once", ["older"])
    newer = pool.call("job.submit", "again", ["newer"])
    assert pool.call("job.get", newer)["state"] == "queued"
    release(folder, "first")
    pool.call("job.wait", newer)
    assert runs(folder, "older")


def test_a_method_at_its_own_limit_holds_up_no_other(serve, folder):
    pool = serve_tasks(serve, workers=2, methods={"once": {"max_in_flight": 1}})
    hold(pool, folder, "once", "first")
    pool.call("job.submit", "once", ["older"])
    assert finish(pool, "again", "newer")["state"] == "done"
    release(folder, "first")


def test_a_job_outwaits_queue_timeout(serve, folder):
    pool = serve_tasks(serve, queue_timeout="100ms")
    client = pool.connect()
    (folder / "call.hold").touch()
    client.send("once", "call")
    pool.wait_busy("once")
    job = client.call("job.submit", "echo", [1])
    assert client.error("echo", 2)["code"] == "overloaded"
    release(folder, "call")
    assert client.call("job.wait", job)["result"] == 1


def test_a_delayed_job_waits_and_errors_are_retried_with_back_off(serve):
    pool = serve_tasks(serve)
    late = finish(pool, "flaky", 1, delay_ms=200)
    assert late["result"] >= late["submitted"] + 0.2
    mended = finish(pool, "flaky", 3, retries=5, backoff_ms=100)
    assert (mended["state"], mended["attempts"], mended["error"]) == ("done", 3, None)
    assert mended["result"] >= mended["submitted"] + 0.3
    failed = finish(pool, "flaky", 3, retries=1, backoff_ms=0)
    assert (failed["state"], failed["error"]["data"]) == ("failed", 2)
    assert pool.call("job.retry", failed["id"])["error"] is None
    assert pool.call("job.wait", failed["id"])["state"] == "done"
    assert pool.connect().error("job.retry", failed["id"])["code"] == "bad_request"
    assert finish(pool, "flaky", retries=5)["error"]["code"] == "bad_request"


def test_a_dead_worker_costs_only_a_job_that_is_not_idempotent(serve, folder):
    pool = serve_tasks(serve, workers=2)
    for pid in [hold(pool, folder, method, method, retries=3) for method in ("once", "again")]:
        os.kill(pid, signal.SIGKILL)
    release(folder, "again")
    assert pool.call("job.wait", "again")["attempts"] == 2
    assert pool.call("job.wait", "once")["error"]["code"] == "crashed"
    assert len(runs(folder, "once")) == 1


def test_a_quarantine_puts_a_job_back(serve):
    pool = serve(modules=["test", "fault"], quarantine_after=1)
    assert pool.connect().error("fault.crash")["code"] == "crashed"
    job = pool.call("job.submit", "fault.crash", [])
    wait_until(lambda: pool.call("job.get", job)["due"])
    assert finish(pool, "test.ping")["result"] is True
    assert pool.call("job.cancel", job)["attempts"] == 0


def test_a_cancelled_job_is_not_retried_until_its_handler_lets_go(serve, folder):
    pool = serve_tasks(serve, workers=2)
    hold(pool, folder, "once", "a")
    client = pool.connect()
    waiter = client.send("job.wait", "a")
    assert client.call("job.cancel", "a")["state"] == "cancelled"
    assert client.answer(waiter).unwrap()["error"]["code"] == "cancelled"
    client.call("job.retry", "a")
    holds_for(0.3, lambda: len(runs(folder, "a")) == 1)
    release(folder, "a")
    assert client.call("job.wait", "a")["attempts"] == 2
    assert client.call("job.cancel", "a")["state"] == "done"


def test_thousands_wait_for_one_job_and_see_its_progress_and_event(serve, folder):
    pool = serve_tasks(serve)
    client, listener = pool.connect(), pool.connect()
    listener.call("event.subscribe", "mwpool/job/done")
    hold(pool, folder, "steps", "a")
    waiters = [client.send("job.wait", "a") for _ in range(3000)]
    wait_until(lambda: client.call("job.wait", "a", 10)["progress"] == {"done": 3, "total": 4})
    release(folder, "a")
    assert {answer.unwrap()["result"] for answer in client.gather(waiters)} == {"a"}
    assert listener.event()[1] == {"id": "a", "method": "steps", "state": "done", "attempts": 1}


def test_the_list_is_paged_and_filtered(serve):
    pool = serve()
    done = [finish(pool, "test.echo", number) for number in range(5)]
    cut = done[-1]["submitted"] + 0.001  # times are kept to the millisecond
    wait_until(lambda: time.time() > cut + 0.001)
    later = [pool.call("job.submit", "test.ping", [], {"delay_ms": 10**6}) for _ in range(3)]
    done = [job["id"] for job in done]

    def listed(**wanted):
        found, cursor = [], None
        while True:
            page = pool.call("job.list", wanted | {"limit": 2, "cursor": cursor})
            found += [job["id"] for job in page["jobs"]]
            if (cursor := page["cursor"]) is None:
                return found[::-1]

    assert listed() == done + later
    assert listed(state="done") == listed(method="test.echo") == listed(until=cut) == done
    assert listed(state="queued", method="test.ping") == listed(since=cut) == later
    assert listed(state="done", method="test.ping") == []
    assert "queued" in pool.connect().error("job.list", {"state": "lost"})["message"]


def test_a_page_of_the_list_fits_max_message(serve):
    pool = serve(max_message="4K")
    client = pool.connect()
    client.gather([client.send("job.submit", "test.ping", []) for _ in range(60)])
    assert len(json.loads(pool.cli("job", "list", "--json").stdout)) == 60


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


def test_the_commands_submit_wait_list_cancel_and_retry(serve):
    pool = serve_tasks(serve)
    job = pool.cli("job", "submit", "echo", "value=[1]").stdout.strip()
    assert pool.cli("job", "wait", job).stdout == "[1]\n"
    assert json.loads(pool.cli("job", "get", job).stdout)["state"] == "done"
    failed = pool.cli("job", "submit", "flaky", 2, "--id", "123", "--wait")
    assert failed.returncode == 1
    assert "Flaky: not yet" in failed.stderr
    assert pool.cli("job", "retry", "123").returncode == 0
    assert json.loads(pool.cli("job", "wait", "123", "--json").stdout)["attempts"] == 2
    pool.cli("job", "submit", "echo", 1, "--id", "late\033", "--delay", "1h")
    assert "timeout" in pool.cli("job", "wait", "late\033", "--timeout", "50ms").stderr
    assert json.loads(pool.cli("job", "cancel", "late\033").stdout)["state"] == "cancelled"
    table = pool.cli("job", "list", "--since", "1h").stdout
    assert [line.split()[1] for line in table.splitlines()] == [
        "STATE",
        "cancelled",
        "done",
        "done",
    ]
    assert "\033" not in table
    assert pool.cli("job", "list", "--until", "2001-02-03T04:05:06Z", "--json").stdout == "[]\n"
    for words in (["frob"], ["get"], ["get", "a", "--delay", "1s"], ["list", "--since", "then"]):
        assert pool.cli("job", *words).returncode == 2


def test_a_submit_whose_wait_is_cut_short_names_its_job(serve):
    pool = serve()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(pool.cli, "job", "submit", "test.ping", "--delay", "1h", "--wait")
        (job,) = wait_until(lambda: pool.call("job.list")["jobs"])
        pool.stop()
    assert waiting.result().returncode != 0
    assert job["id"] in waiting.result().stderr


def test_jobs_are_served_over_http_and_counted_in_the_metrics(gateway):
    http = gateway()
    for name in ("a", "b"):
        http.post("/jobs", {"method": "test.echo", "params": [name], "id": name})
        assert http.get(f"/jobs/{name}/wait").result["result"] == name
    page = http.get("/jobs?state=done&limit=1").result
    assert http.get(f"/jobs?cursor={page['cursor']}").result["jobs"][0]["id"] == "a"
    assert b'mwpool_jobs{state="done"} 2' in http.get("/metrics").body
