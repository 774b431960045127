"""A job in a batch keeps its own outcome, with either driver."""

from harness import find_module, wait_until


def start(jobs, method=None, **settings):
    modules = ["test", find_module("flow")]
    pool = jobs(modules=modules, workers=1, methods={"flow.batch": method or {}}, **settings)
    watcher = pool.connect()
    watcher.call("event.subscribe", "flow/batch")
    return pool, jobs.connect(), watcher


def submit_together(pool, client, watcher, orders):
    """Their reservations gather behind a call that holds the one worker."""
    holder = pool.connect()
    held = holder.send("flow.batch", "outstay")
    watcher.event()
    submitted = [client.call("job.submit", "flow.batch", [order]) for order in orders]
    wait_until(lambda: queued(pool) == len(orders))
    holder.call("pool.cancel", held)
    assert sorted(watcher.event()[1]) == sorted(orders)
    return submitted


def queued(pool):
    return next(m["queued"] for m in pool.pool()["methods"] if m["name"] == "flow.batch")


def test_only_the_guilty_job_fails_and_none_loses_an_attempt(jobs):
    pool, client, watcher = start(jobs, {"idempotent": True}, retries=0)
    submitted = submit_together(pool, client, watcher, ["crash", *"abcdefg"])
    ended = [client.call("job.wait", job) for job in submitted]
    assert [job["state"] for job in ended] == ["failed"] + ["done"] * 7
    assert {job["attempts"] for job in ended} == {1}


def test_a_job_that_its_handler_gave_up_keeps_no_result(jobs):
    pool, client, watcher = start(jobs)
    dropped, kept = submit_together(pool, client, watcher, ["outstay", "a"])
    client.call("job.cancel", dropped)
    assert client.call("job.wait", kept)["state"] == "done"
    ended = client.call("job.wait", dropped)
    assert (ended["state"], ended.get("result")) == ("cancelled", None)


def test_a_job_that_cannot_be_batched_fails(jobs):
    _, client, _ = start(jobs)
    ended = client.call("job.wait", client.call("job.submit", "flow.batch", ["a", "b"]))
    assert (ended["state"], ended["error"]["code"]) == ("failed", "bad_request")
