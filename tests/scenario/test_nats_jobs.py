"""Jobs that servers share through JetStream."""

import os
import signal

import msgpack
import pytest
from harness import holds_for, wait_until
from harness.python import write_code

SHORT_LEASE = {"job_lease": "1s"}

TASKS = """
    import mwpool, os, time

    def flaky(good_attempt):
        request = mwpool.request()
        if request.attempt < good_attempt:
            raise ValueError("not yet")
        return [request.job, request.attempt]

    def report(flag):
        mwpool.progress({"done": 1})
        while os.path.exists(flag):
            time.sleep(0.01)
"""


@pytest.fixture
def jobs(network):
    network.node("max_payload: 65536", jetstream=True)
    return network


def wait_state(client, job, state):
    def look():
        record = client.try_call("job.get", job)
        return record if record and record["state"] == state else None

    return wait_until(look, f"job {job} to be {state}")


def test_a_job_runs_once_and_its_record_outlives_its_server(jobs, probe):
    first = jobs.pool(modules=probe.modules)
    client = jobs.client()
    events = first.connect()
    events.call("event.subscribe", "mwpool/job/done")
    submit = ("job.submit", "probe.run", {"name": "once", "action": "answer"}, {"id": "a b/é.*"})
    assert client.call(*submit) == "a b/é.*"
    record = client.call("job.wait", "a b/é.*")
    assert (record["state"], record["attempts"], record["error"]) == ("done", 1, None)
    assert record["submitted"] <= record["started"] <= record["ended"]
    assert events.event()[1]["id"] == "a b/é.*"
    assert first.stop() == 0

    jobs.pool(modules=probe.modules)
    client = jobs.client()
    reordered = ("job.submit", "probe.run", {"action": "answer", "name": "once"}, submit[3])
    assert client.call(*reordered) == "a b/é.*"
    assert client.call("job.get", "a b/é.*") == record
    assert probe.runs("once") == [record["result"]]
    assert "other parameters" in client.error("job.submit", "test.ping", [], submit[3])["message"]


def test_plain_clients_can_read_the_bucket(jobs):
    jobs.pool()
    client = jobs.client()
    job = client.call("job.submit", "test.echo", [7])
    client.call("job.wait", job)
    bucket = client.run(client.connection.jetstream().key_value("app-jobs"))
    assert msgpack.unpackb(client.run(bucket.get(job)).value)["result"] == 7


def test_bad_orders_are_refused(jobs, probe):
    jobs.pool(modules=probe.modules)
    client = jobs.client()
    done = client.call("job.wait", client.call("job.submit", "test.ping"))["id"]
    for code, *call in [
        ("not_found", "job.submit", "no.such", []),
        ("not_found", "job.get", "nobody"),
        ("not_found", "job.wait", "nobody"),
        ("not_found", "job.cancel", "nobody"),
        ("bad_request", "job.submit", "test.ping", 7),
        ("bad_request", "job.submit", "test.ping", [], {"delay": 1}),
        ("bad_request", "job.submit", "test.ping", [], {"retries": -1}),
        ("bad_request", "job.get", ""),
        ("bad_request", "job.retry", done),
        ("bad_request", "job.list", {"state": "asleep"}),
        ("too_large", "job.submit", "test.echo", ["x" * 65000]),
    ]:
        assert client.error(*call)["code"] == code, call
    record = client.call("job.wait", client.call("job.submit", "probe.bytes", [100_000]))
    assert (record["state"], record["error"]["code"]) == ("failed", "too_large")


def test_without_jetstream_jobs_are_refused_by_name(network):
    network.node()
    network.pool().wait_log("no shared jobs")
    error = network.client().error("job.submit", "test.ping")
    assert (error["code"], error["started"]) == ("unavailable", False)
    assert "JetStream" in error["message"]


def test_delay_retries_and_progress(jobs, probe, folder):
    jobs.pool(python=str(write_code(folder, TASKS)), modules=["test"])
    client = jobs.client()
    options = {"delay_ms": 300, "retries": 2, "backoff_ms": 10}
    job = client.call("job.submit", "tasks.flaky", [3], options)
    record = client.call("job.wait", job)
    assert record["result"] == [job, 3] and record["started"] >= record["submitted"] + 0.3

    job = client.call("job.submit", "tasks.flaky", [2])
    assert client.call("job.wait", job)["error"]["type"] == "ValueError"
    assert client.call("job.retry", job)["state"] == "queued"
    assert client.call("job.wait", job)["result"] == [job, 2]

    probe.raise_flag("report")
    job = client.call("job.submit", "tasks.report", ["report.flag"])
    wait_until(lambda: client.call("job.get", job)["progress"] == {"done": 1}, "progress")
    assert client.call("job.wait", job, 50)["state"] == "running"
    assert client.error("job.wait", job, headers={"X-Timeout-Ms": "50"})["code"] == "timeout"
    probe.release("report")
    assert client.call("job.wait", job)["state"] == "done"


def test_cancel_reaches_a_running_job_and_stops_a_queued_one(jobs, probe):
    jobs.pool(modules=probe.modules, workers=1)
    client = jobs.client()
    running = client.call("job.submit", "probe.run", ["running", "await_cancel"])
    probe.wait_runs("running")
    queued = client.call("job.submit", "probe.run", ["queued", "answer"])
    for job in (queued, running):
        assert client.call("job.cancel", job)["state"] == "cancelled"
    probe.wait_runs("told")
    assert client.call("job.wait", client.call("job.submit", "test.ping"))["state"] == "done"
    assert client.call("job.get", running)["state"] == "cancelled" and not probe.runs("queued")


def test_jobs_are_pulled_only_where_there_is_room_and_kept_alive(jobs, probe):
    jobs.pool(nats=SHORT_LEASE, modules=probe.modules, workers=1)
    client = jobs.client()
    probe.raise_flag("held")
    held = client.call("job.submit", "probe.run", ["held", "hold"])
    probe.wait_runs("held")
    waiting = [client.call("job.submit", "test.pid") for _ in range(3)]
    other = jobs.pool(nats=SHORT_LEASE, modules=probe.modules, workers=1)
    assert {client.call("job.wait", job)["result"] for job in waiting} == other.worker_pids()
    holds_for(2.5, lambda: client.call("job.get", held)["state"] == "running")
    probe.release()
    assert client.call("job.wait", held)["result"] == probe.runs("held")[0]


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_lost_servers_job_runs_again_only_if_idempotent(jobs, probe, idempotent):
    settings = {"modules": probe.modules, "methods": {"probe.run": {"idempotent": idempotent}}}
    doomed = jobs.pool(nats=SHORT_LEASE, **settings)
    client = jobs.client()
    probe.raise_flag("held")
    job = client.call("job.submit", "probe.run", ["held", "hold"])
    probe.wait_runs("held")
    doomed.kill()
    jobs.pool(nats=SHORT_LEASE, **settings)
    probe.release()
    record = wait_state(client, job, "done" if idempotent else "failed")
    assert record["attempts"] == len(probe.runs("held")) == 1 + idempotent
    assert idempotent or record["error"]["code"] == "worker_lost"


def test_deliveries_of_a_job_that_keeps_losing_its_server_are_capped(jobs, probe):
    methods = {"probe.run": {"idempotent": True}}
    pool = jobs.pool(nats=SHORT_LEASE, modules=probe.modules, methods=methods)
    client = jobs.client()
    job = client.call("job.submit", "probe.run", ["doomed", "await_cancel"])
    for count in range(1, 6):
        probe.wait_runs("doomed", count)
        os.kill(*pool.worker_pids("mwpool.nats"), signal.SIGKILL)
    assert wait_state(client, job, "failed")["error"]["code"] == "worker_lost"
    assert len(probe.runs("doomed")) == 5


def test_a_running_job_outlasts_an_outage_longer_than_its_lease(jobs, probe):
    pools = [jobs.pool(nats={"job_lease": "2s"}, modules=probe.modules)]
    client = jobs.client()
    probe.raise_flag("held")
    job = client.call("job.submit", "probe.run", ["held", "hold"])
    probe.wait_runs("held")
    jobs.nodes[0].stop(signal.SIGTERM)
    holds_for(2.5, lambda: pools[0].call("test.ping"))
    probe.release()
    jobs.nodes[0].start()
    assert wait_state(client, job, "done")["result"] == probe.runs("held")[0]


def test_listing_pages_and_only_ended_jobs_expire(jobs):
    jobs.pool(nats={"job_keep": "1s"})
    client = jobs.client()
    later = [client.call("job.submit", "test.echo", [n], {"delay_ms": 600_000}) for n in range(5)]
    done = client.call("job.submit", "test.ping")
    pages = [client.call("job.list", {"state": "queued", "method": "test.echo", "limit": 3})]
    pages.append(client.call("job.list", {"method": "test.echo", "cursor": pages[0]["cursor"]}))
    assert [[job["id"] for job in page["jobs"]] for page in pages] == [later[:3], later[3:]]
    assert pages[1]["cursor"] is None
    wait_until(lambda: client.try_call("job.get", done) is None, "the job to expire")
    assert [job["id"] for job in client.call("job.list")["jobs"]] == later


def test_a_cluster_loses_no_acknowledged_job(network, probe):
    """Three pools under load: one is killed, one is frozen, and a NATS node restarts."""
    nodes = network.cluster()
    settings = {"modules": probe.modules, "methods": {"test.work": {"idempotent": True}}}
    killed, wedged, _ = (network.pool(nats={"job_lease": "2s"}, **settings) for _ in range(3))
    client = network.client()
    accepted = {}

    def submit(count):
        goal = len(accepted) + count

        def submit_some():
            names = [os.urandom(6).hex() for _ in range(8)]
            works = [("probe.run", [name, "answer"]) for name in names[:4]]
            works += [("test.work", [0.05])] * 4
            sent = [
                client.send("job.submit", *work, {"id": name}, timeout=1)
                for name, work in zip(names, works)
            ]
            for name, work, reply in zip(names, works, sent):
                if not reply.exception() and "result" in reply.result():
                    accepted[name] = work[0]
            return len(accepted) >= goal

        wait_until(submit_some, f"{goal} jobs to be accepted", timeout=60)

    submit(60)
    info = client.run(client.connection.jetstream().stream_info("app-jobs"))
    assert info.config.num_replicas == 3
    (bridge,) = wedged.worker_pids("mwpool.nats")
    killed.kill()
    submit(20)
    os.kill(bridge, signal.SIGSTOP)
    submit(8)
    leader = next(node for node in nodes if info.cluster.leader == f"n{node.port}")
    leader.stop()
    leader.start()
    submit(20)
    os.kill(bridge, signal.SIGCONT)

    def ended(name):
        record = client.try_call("job.get", name)
        return record if record and record["ended"] else None

    for name, method in accepted.items():
        record = wait_until(lambda name=name: ended(name), f"job {name} to end", timeout=60)
        if method == "probe.run" and record["state"] == "failed":
            assert record["error"]["code"] == "worker_lost" and len(probe.runs(name)) <= 1
        else:
            assert record["state"] == "done", record
            assert method != "probe.run" or probe.runs(name) == [record["result"]]
