"""Jobs on a server that stays up, with each driver."""

import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from harness import holds_for, wait_until
from harness.jobs import finish, hold, pages, release, runs, serve_tasks, wait_runs

LATER = {"delay_ms": 10**6}


def test_a_job_runs_with_no_set_up(jobs):
    jobs()
    client = jobs.connect()
    assert client.call("job.list") == {"jobs": [], "cursor": None}
    job = finish(client, "test.echo", {"bytes": b"\0\xff"})
    assert job == job | {"method": "test.echo", "state": "done", "attempts": 1, "error": None}
    assert (job["result"], job["progress"], job["due"]) == ({"bytes": b"\0\xff"}, None, None)
    assert job["submitted"] <= job["started"] <= job["ended"]
    brief = {name: job[name] for name in job.keys() - {"progress", "result", "error"}}
    assert client.call("job.list")["jobs"] == [brief]


def test_a_repeated_id_names_the_same_job(jobs, folder):
    serve_tasks(jobs)
    client = jobs.connect()
    same = [client.send("job.submit", "once", ["a"], {"id": "it's"}) for _ in range(20)]
    assert {answer.unwrap() for answer in client.gather(same)} == {"it's"}
    assert client.call("job.wait", "it's")["result"] == "a"
    assert client.call("job.submit", "once", ["a"], {"id": "it's"}) == "it's"
    for method, params in (("once", ["b"]), ("again", ["a"]), ("once", ["a", 1])):
        error = client.error("job.submit", method, params, {"id": "it's"})
        assert (error["code"], "other parameters" in error["message"]) == ("bad_request", True)
    client.call("job.submit", "echo", [{"a": 1, "b": 2}], {"id": "map"})
    client.call("job.submit", "echo", [{"b": 2, "a": 1}], {"id": "map"})
    assert len(runs(folder, "a")) == 1
    assert pages(client) == [["map", "it's"]]


def assert_refused(client, cases):
    """Each case is a code, words of the message, and a call."""
    wrong = []
    for code, words, *call in cases:
        error = client.ask(*call).error or {}
        if (error.get("code"), error.get("started")) != (code, False):
            wrong.append((call, error))
        elif words not in error["message"]:
            wrong.append((call, error))
    assert wrong == []


def test_a_bad_submit_is_refused_by_name(jobs):
    jobs(allow=["*", "pool.stop"])
    client = jobs.connect()
    ping = ("job.submit", "test.ping", [])
    cases = [
        ("not_found", "test.nothing", "job.submit", "test.nothing", []),
        ("bad_request", "server's own", "job.submit", "pool.stop", []),
        ("bad_request", "server's own", "job.submit", "job.submit", []),
        ("bad_request", "array or a map", "job.submit", "test.ping", 7),
        ("bad_request", "delay_ms", *ping, {"delay": 1}),
        ("bad_request", "retries", *ping, {"retries": -1}),
        ("bad_request", "1000000", *ping, {"retries": 1_000_001}),
        ("bad_request", "id", *ping, {"id": ""}),
        ("bad_request", "id", *ping, {"id": "a\0b"}),
        ("bad_request", "255", *ping, {"id": "x" * 256}),
        ("bad_request", "365 days", *ping, {"delay_ms": 2**62}),
        ("bad_request", "365 days", *ping, {"backoff_ms": 2**62}),
        ("bad_request", "map", *ping, 7),
    ]
    assert_refused(client, cases)
    assert pages(client) == [[]]


def test_a_bad_call_about_jobs_is_refused_by_name(jobs):
    jobs()
    client = jobs.connect()
    done = finish(client, "test.ping", id="done")
    cases = [
        *(("not_found", "nobody", f"job.{verb}", "nobody") for verb in ("get", "wait", "cancel")),
        ("not_found", "nobody", "job.retry", "nobody"),
        ("bad_request", "id", "job.get", ""),
        ("bad_request", "id", "job.get", "done\0"),
        ("bad_request", "is done", "job.retry", "done"),
        ("bad_request", "queued", "job.list", {"state": "lost"}),
        ("bad_request", "method", "job.list", {"method": 7}),
        ("bad_request", "since", "job.list", {"since": "then"}),
        ("bad_request", "1000", "job.list", {"limit": 1001}),
    ]
    assert_refused(client, cases)
    assert client.call("job.get", "done") == done


def test_a_handler_sees_its_job_and_the_meta_of_the_submit(jobs):
    pool = serve_tasks(jobs)
    client = jobs.connect()
    job = client.call("job.submit", "about", [], meta={"trace": "t1"})
    assert client.call("job.wait", job)["result"] == [job, {"trace": "t1"}]
    assert pool.call("about") == [None, {}]


def test_a_backlog_runs_oldest_first_and_does_not_starve_calls(jobs, folder):
    pool = serve_tasks(jobs, queue_limit=1)
    client, caller = jobs.connect(), pool.connect()
    hold(client, folder, "once", "first")
    for number in range(20):
        client.call("job.submit", ("once", "steps")[number % 2], [str(number)], {"id": str(number)})
    states = [job["state"] for job in client.call("job.list")["jobs"]]
    assert states == ["queued"] * 20 + ["running"]
    call = caller.send("once", "call")
    wait_until(lambda: pool.pool()["queued"] == 1)
    release(folder, "first")
    assert caller.answer(call).unwrap() == "call"
    client.call("job.wait", "19")
    order = [(folder / f"{name}.runs").stat().st_mtime_ns for name in ("call", *range(20))]
    assert order == sorted(order)


def test_quick_jobs_are_not_sent_ahead_of_an_older_one(jobs, folder):
    serve_tasks(jobs)
    client = jobs.connect()
    for _ in range(3):
        finish(client, "again", "quick")
    hold(client, folder, "once", "first")
    client.call("job.submit", "once", ["older"])
    newer = client.call("job.submit", "again", ["newer"])
    assert client.call("job.get", newer)["state"] == "queued"
    release(folder, "first")
    client.call("job.wait", newer)
    assert runs(folder, "older")


def test_as_many_deferred_jobs_run_as_concurrency_allows(jobs):
    jobs(workers=1, concurrency=8)
    client = jobs.connect()
    for _ in range(9):
        client.call("job.submit", "test.sleep", [600])
    wait_until(lambda: len(pages(client, state="running")[0]) == 8, "8 jobs to run")
    holds_for(0.1, lambda: len(pages(client, state="queued")[0]) == 1)
    for job in pages(client)[0]:
        client.call("job.cancel", job)


def test_a_job_outwaits_queue_timeout(jobs, folder):
    pool = serve_tasks(jobs, queue_timeout="100ms")
    client, caller = jobs.connect(), pool.connect()
    (folder / "call.hold").touch()
    caller.send("once", "call")
    pool.wait_busy("once")
    job = client.call("job.submit", "echo", [1])
    assert caller.error("echo", 2)["code"] == "overloaded"
    release(folder, "call")
    assert client.call("job.wait", job)["result"] == 1


def test_a_delayed_job_waits_and_errors_are_retried_with_back_off(jobs):
    serve_tasks(jobs)
    client = jobs.connect()
    late = finish(client, "flaky", 1, delay_ms=200)
    assert min(late["started"], late["result"]) >= late["submitted"] + 0.2
    mended = finish(client, "flaky", 3, retries=5, backoff_ms=100)
    assert (mended["state"], mended["attempts"], mended["error"]) == ("done", 3, None)
    assert mended["result"] >= mended["submitted"] + 0.3
    failed = finish(client, "flaky", 3, retries=1, backoff_ms=0)
    assert failed["state"] == "failed"
    assert (failed["error"]["type"], failed["error"]["data"]) == ("Flaky", 2)
    retried = client.call("job.retry", failed["id"])
    assert retried["state"] in ("queued", "running")
    assert (retried["error"], retried["ended"]) == (None, None)
    retried = client.call("job.wait", failed["id"])
    assert (retried["state"], retried["attempts"]) == ("done", 3)
    assert finish(client, "flaky", retries=5)["error"]["code"] == "bad_request"


def test_a_result_that_cannot_be_kept_fails_its_job_for_good(jobs, folder):
    serve_tasks(jobs, max_message="2M")
    job = finish(jobs.connect(), "large", "a", retries=3, backoff_ms=0)
    assert (job["state"], job["error"]["code"]) == ("failed", "too_large")
    assert len(runs(folder, "a")) == 1


def test_a_dead_worker_costs_only_a_job_that_is_not_idempotent(jobs, folder):
    serve_tasks(jobs, workers=2)
    client = jobs.connect()
    for pid in [hold(client, folder, method, method, retries=3) for method in ("once", "again")]:
        os.kill(pid, signal.SIGKILL)
    release(folder, "again")
    assert client.call("job.wait", "again")["attempts"] == 2
    assert client.call("job.wait", "once")["error"]["code"] == "crashed"
    assert len(runs(folder, "once")) == 1


def test_an_idempotent_job_that_kills_its_worker_has_the_pools_retries_then_its_own(jobs):
    methods = {"fault.exit": {"idempotent": True}}
    jobs(modules=["test", "fault"], methods=methods, retries=2, quarantine_after=0)
    job = finish(jobs.connect(), "fault.exit", retries=1, backoff_ms=0)
    assert (job["error"]["code"], job["attempts"]) == ("crashed", 4)


def test_a_quarantine_puts_a_job_back(jobs):
    pool = jobs(modules=["test", "fault"], quarantine_after=1)
    client = jobs.connect()
    assert pool.connect().error("fault.crash")["code"] == "crashed"
    job = client.call("job.submit", "fault.crash", [])
    wait_until(lambda: client.call("job.get", job)["due"])
    assert finish(client, "test.ping")["result"] is True
    assert client.call("job.cancel", job)["attempts"] == 0


def test_cancel_reaches_a_running_job_and_stops_a_queued_one(jobs, probe):
    jobs(modules=probe.modules, workers=1)
    client = jobs.connect()
    running = client.call("job.submit", "probe.run", ["running", "await_cancel"])
    probe.wait_runs("running")
    queued = client.call("job.submit", "probe.run", ["queued", "answer"])
    for job, started in ((queued, False), (running, True)):
        record = client.call("job.cancel", job)
        assert (record["state"], record["error"]["started"]) == ("cancelled", started)
    probe.wait_runs("told")
    assert finish(client, "test.ping")["state"] == "done"
    assert client.call("job.get", running)["state"] == "cancelled"
    assert not probe.runs("queued")


def test_a_cancelled_job_is_not_retried_until_its_handler_lets_go(jobs, folder):
    serve_tasks(jobs, workers=2)
    client = jobs.connect()
    hold(client, folder, "once", "a")
    waiter = client.send("job.wait", "a")
    assert client.call("job.cancel", "a")["state"] == "cancelled"
    assert client.answer(waiter).unwrap()["error"]["code"] == "cancelled"
    client.call("job.retry", "a")
    holds_for(0.3, lambda: len(runs(folder, "a")) == 1)
    release(folder, "a")
    assert client.call("job.wait", "a")["attempts"] == 2
    assert client.call("job.cancel", "a")["state"] == "done"


def test_cancels_and_retries_that_race_with_attempts_never_overlap_them(jobs, folder):
    serve_tasks(jobs, workers=3)
    client, seeded = jobs.connect(), random.Random(1)
    names = [str(number) for number in range(30)]
    for count, name in enumerate(names, 1):
        client.call("job.submit", "alone", [name, seeded.random() / 50], {"id": name})
        verbs = seeded.choices(["job.cancel", "job.retry"], k=6)
        sent = [client.send(verb, seeded.choice(names[:count][-3:])) for verb in verbs]
        assert {answer.code for answer in client.gather(sent)} <= {"ok", "bad_request"}
    for name in names:
        assert client.ask("job.retry", name).code in ("ok", "bad_request")
    for name in names:
        job = client.call("job.wait", name)
        assert (job["error"], job["result"]) == (None, job["attempts"])
    assert not list(folder.glob("*.overlap"))


def test_named_arguments_are_the_same_job_however_they_are_given(jobs):
    serve_tasks(jobs)
    client = jobs.connect()
    assert finish(client, "echo", id="a", kwargs={"value": 3})["result"] == 3
    assert client.call("job.submit", "echo", {"value": 3}, {"id": "a"}) == "a"
    assert client.error("job.submit", "echo", {"value": 4}, {"id": "a"})["code"] == "bad_request"
    assert finish(client, "alone", "b", kwargs={"seconds": 0})["result"] == 1


def test_a_wait_ends_at_its_own_limit_or_at_its_deadline(jobs):
    jobs()
    client = jobs.connect()
    job = client.call("job.submit", "test.ping", [], LATER)
    for timeout_ms in (50, 0, -1):
        assert client.call("job.wait", job, timeout_ms)["state"] == "queued"
    assert client.error("job.wait", job, timeout_ms=50)["code"] == "timeout"


def test_thousands_wait_for_one_job_and_see_its_progress_and_event(jobs, folder):
    listener = serve_tasks(jobs).connect()
    client = jobs.connect()
    listener.call("event.subscribe", "mwpool/job/done")
    hold(client, folder, "steps", "a")
    waiters = [client.send("job.wait", "a") for _ in range(3000)]
    wait_until(lambda: client.call("job.wait", "a", 10)["progress"] == {"done": 3, "total": 4})
    assert client.call("job.get", "a")["state"] == "running"
    release(folder, "a")
    assert {answer.unwrap()["result"] for answer in client.gather(waiters)} == {"a"}
    assert listener.event()[1] == {"id": "a", "method": "steps", "state": "done", "attempts": 1}


def test_an_attempt_starts_with_no_progress(jobs, folder):
    serve_tasks(jobs)
    client = jobs.connect()
    (folder / "a.hold").touch()
    client.call("job.submit", "stumble", ["a"], {"id": "a", "retries": 1, "backoff_ms": 0})
    wait_runs(folder, "a")
    job = client.call("job.get", "a")
    assert (job["attempts"], job["progress"], job["error"]["type"]) == (2, None, "Flaky")
    release(folder, "a")


def test_the_list_is_paged_and_filtered(jobs):
    jobs()
    client = jobs.connect()
    done = [finish(client, "test.echo", number) for number in range(5)]
    cut = done[-1]["submitted"] + 0.001  # times are kept to the millisecond
    wait_until(lambda: time.time() > cut + 0.001)
    later = [client.call("job.submit", "test.ping", [], LATER) for _ in range(3)]
    done = [job["id"] for job in done]

    def listed(**wanted):
        return [job for page in pages(client, limit=2, **wanted) for job in page][::-1]

    assert listed() == done + later
    assert listed(state="done") == listed(method="test.echo") == listed(until=cut) == done
    assert listed(state="queued", method="test.ping") == listed(since=cut) == later
    assert listed(state="done", method="test.ping") == []


def test_a_list_is_newest_first_however_its_jobs_have_changed(jobs):
    jobs()
    client = jobs.connect()
    for name in "abcdeab":
        client.call("job.submit", "test.echo", [name], {"id": name} | LATER)
    client.call("job.submit", "test.ping", [], {"id": "f"})
    for name in "db":
        client.call("job.cancel", name)
    assert pages(client, limit=3) == [list("fed"), list("cba")]
    assert pages(client, state="Queued", method="test.echo") == [list("eca")]
    times = {job["id"]: job["submitted"] for job in client.call("job.list")["jobs"]}
    between = [name for name, when in times.items() if times["b"] <= when < times["e"]]
    assert pages(client, since=times["b"], until=times["e"]) == [between]


def test_a_page_of_the_list_fits_max_message(jobs):
    jobs(max_message="4K")
    client = jobs.connect()
    client.gather([client.send("job.submit", "test.ping", []) for _ in range(60)])
    assert len(json.loads(jobs.cli("list", "--json").stdout)) == 60


def test_old_jobs_go_but_never_one_that_has_not_ended(jobs):
    jobs(keep="1s")
    client = jobs.connect()
    waiting = client.call("job.submit", "test.ping", [], LATER)
    done = finish(client, "test.ping")["id"]
    wait_until(lambda: client.ask("job.get", done).code == "not_found")
    assert client.call("job.get", waiting)["state"] == "queued"
    assert pages(client) == [[waiting]]


def test_the_commands_submit_wait_list_cancel_and_retry(jobs):
    serve_tasks(jobs)
    job = jobs.cli("submit", "echo", "value=[1]").stdout.strip()
    assert jobs.cli("wait", job).stdout == "[1]\n"
    assert json.loads(jobs.cli("get", job).stdout)["state"] == "done"
    failed = jobs.cli("submit", "flaky", 2, "--id", "123", "--wait")
    assert failed.returncode == 1
    assert "Flaky: not yet" in failed.stderr
    assert jobs.cli("retry", "123").returncode == 0
    assert json.loads(jobs.cli("wait", "123", "--json").stdout)["attempts"] == 2
    jobs.cli("submit", "echo", 1, "--id", "late\033", "--delay", "1h")
    assert "timeout" in jobs.cli("wait", "late\033", "--timeout", "1s").stderr
    assert json.loads(jobs.cli("cancel", "late\033").stdout)["state"] == "cancelled"
    table = jobs.cli("list", "--since", "1h").stdout
    assert [line.split()[1] for line in table.splitlines()] == [
        "STATE",
        "cancelled",
        "done",
        "done",
    ]
    assert "\033" not in table
    assert jobs.cli("list", "--until", "2001-02-03T04:05:06Z", "--json").stdout == "[]\n"
    for words in (["frob"], ["get"], ["get", "a", "--delay", "1s"], ["list", "--since", "then"]):
        assert jobs.cli(*words).returncode == 2


def test_a_submit_whose_wait_is_cut_short_names_its_job(jobs):
    pool = jobs()
    client = jobs.connect()
    with ThreadPoolExecutor() as threads:
        words = ["submit", "test.ping", "--delay", "1h", "--wait", "--timeout", "3s"]
        waiting = threads.submit(jobs.cli, *words)
        (job,) = wait_until(lambda: client.call("job.list")["jobs"])
        pool.stop()
    assert waiting.result().returncode != 0
    assert job["id"] in waiting.result().stderr
