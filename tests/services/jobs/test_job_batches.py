"""A job in a batch keeps its own outcome, with either driver."""

from harness import find_module, wait_until


def start(jobs, method=None, **settings):
    modules = ["test", find_module("flow")]
    pool = jobs(modules=modules, workers=1, methods={"flow.batch": method or {}}, **settings)
    watcher = pool.connect()
    watcher.call("event.subscribe", "flow/batch")
    return jobs.connect(), watcher


def submit_together(client, watcher, orders):
    """To a method that waits for a full batch. A store that is slow to start them loses its
    reservations, and they go apart."""

    def share_a_batch():
        submitted = [client.call("job.submit", "flow.batch", [order]) for order in orders]
        if sorted(watcher.event()[1]) == sorted(orders):
            return submitted
        for method in ("job.cancel", "job.wait"):
            client.gather([client.send(method, job) for job in submitted])
        watcher.call("test.ping")
        watcher.notifications.clear()
        return None

    return wait_until(share_a_batch)


def test_only_the_guilty_job_fails_and_none_loses_an_attempt(jobs):
    method = {"idempotent": True, "batch_wait": "30s"}
    client, watcher = start(jobs, method, retries=0, quarantine_after=0)
    submitted = submit_together(client, watcher, ["crash", *"abcdefg"])
    ended = [client.call("job.wait", job) for job in submitted]
    assert [job["state"] for job in ended] == ["failed"] + ["done"] * 7
    assert {job["attempts"] for job in ended} == {1}


def test_a_job_that_its_handler_gave_up_keeps_no_result(jobs):
    client, watcher = start(jobs, {"batch": 2, "batch_wait": "30s"})
    dropped, kept = submit_together(client, watcher, ["outstay", "a"])
    client.call("job.cancel", dropped)
    assert client.call("job.wait", kept)["state"] == "done"
    ended = client.call("job.wait", dropped)
    assert (ended["state"], ended.get("result")) == ("cancelled", None)


def test_a_job_that_cannot_be_batched_fails(jobs):
    client, _ = start(jobs)
    ended = client.call("job.wait", client.call("job.submit", "flow.batch", ["a", "b"]))
    assert (ended["state"], ended["error"]["code"]) == ("failed", "bad_request")
