"""Jobs through the HTTP gateway."""

import os
import signal

from harness import Stopwatch


def test_a_job_is_submitted_awaited_and_listed(gateway):
    http = gateway()
    job = {"method": "test.echo", "params": {"x": 7}, "id": "a/b c?é"}
    reply = http.post("/jobs", job)
    assert (reply.status, reply.result) == (202, job["id"])
    place = reply.headers["Location"]
    assert http.get(f"{place}/wait").result["result"] == 7
    assert http.get(place).result["state"] == "done"
    assert http.post("/jobs", job).result == job["id"]
    newer = http.post("/jobs", {"method": "test.ping"}).result
    page = http.get("/jobs?limit=1&since=0.5").result
    assert [each["id"] for each in page["jobs"]] == [newer]
    for query in (f"cursor={page['cursor']}", "method=test.echo&state=done"):
        assert [each["id"] for each in http.get(f"/jobs?{query}").result["jobs"]] == [job["id"]]


def test_a_job_is_cancelled_retried_and_counted(gateway):
    http = gateway()
    place = http.post("/jobs", {"method": "test.ping", "delay_ms": 600_000}).headers["Location"]
    assert http.metrics()['mwpool_jobs{state="queued"}'] == 1
    assert http.get(f"{place}/wait", {"X-Timeout-Ms": 50}).refusal == (504, "timeout")
    assert http.request("POST", f"{place}/cancel").result["state"] == "cancelled"
    assert http.request("POST", f"{place}/retry").status == 200
    assert http.get(f"{place}/wait").result["result"] is True


def test_unfit_jobs_and_queries_are_refused(gateway):
    http = gateway()
    for job in ([], {}, {"method": 1}, {"method": "test.ping", "dealy_ms": 1}):
        assert http.post("/jobs", job).refusal == (400, "bad_request")
    assert http.post("/jobs", {"method": "no.such"}).refusal == (404, "not_found")
    assert http.get("/jobs/none").refusal == (404, "not_found")
    for query in ("state=odd", "limit=-1", "limit", "sate=done", "method=%ff"):
        assert http.get(f"/jobs?{query}").refusal == (400, "bad_request")


def test_metrics_go_without_the_jobs_while_the_store_is_frozen(gateway):
    http = gateway()
    (store,) = http.pool.worker_pids("mwpool.store")
    os.kill(store, signal.SIGSTOP)
    watch = Stopwatch()
    metrics = http.metrics()
    os.kill(store, signal.SIGCONT)
    watch.assert_within(0.5)
    assert metrics['mwpool_ready{pool="default"}'] == 1
    assert not any(series.startswith("mwpool_jobs") for series in metrics)
