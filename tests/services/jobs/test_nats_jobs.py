"""Jobs that servers share through JetStream."""

import contextlib
import ctypes
import os
import signal
import socket
import time
from pathlib import Path

import msgpack
import pytest
from harness import holds_for, wait_until
from harness.nats import SlowLink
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


class Stored:
    """What the servers keep in JetStream, as an operator's tools or another version reach it."""

    def __init__(self, client):
        client.call("job.wait", client.call("job.submit", "test.ping"))  # the streams are there
        self.run = client.run
        self.jetstream = client.connection.jetstream()
        self.bucket = self.run(self.jetstream.key_value("app-jobs"))

    def record(self, job):
        return msgpack.unpackb(self.run(self.bucket.get(job)).value)

    def put(self, record):
        self.run(self.bucket.put(record["id"], msgpack.packb(record)))

    def issue(self, record, version=1):
        ticket = {"version": version, "id": record["id"], "round": record["round"]}
        return self.run(self.jetstream.publish("app-jobs.default", msgpack.packb(ticket))).seq

    def count(self, stream):
        return self.run(self.jetstream.stream_info(stream)).state.messages

    def message(self, stream):
        last = self.run(self.jetstream.stream_info(stream)).state.last_seq
        return msgpack.unpackb(self.run(self.jetstream.get_msg(stream, last)).data)


def listed(client, **wanted):
    """The ids of each page."""
    pages = [client.call("job.list", wanted)]
    while pages[-1]["cursor"] is not None:
        pages.append(client.call("job.list", wanted | {"cursor": pages[-1]["cursor"]}))
    return [[job["id"] for job in page["jobs"]] for page in pages]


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


def test_what_is_stored_keeps_its_format(jobs):
    """Servers of different releases share these, so any change here needs a new version."""
    jobs.pool()
    client = jobs.client()
    stored = Stored(client)
    job = client.call("job.submit", "test.echo", [7], {"delay_ms": 600_000})
    record = stored.record(job)
    assert record == {
        "version": 1,
        "id": job,
        "state": "queued",
        "method": "test.echo",
        "pool": "default",
        "params": [7],
        "backoff_ms": 1000,
        "due": record["submitted"] + 600_001,
        "entry": 2,
        "submitted": pytest.approx(time.time() * 1000, abs=600_000),
        "round": record["round"],
        **dict.fromkeys(["meta", "progress", "result", "error", "owner"]),
        **dict.fromkeys(["started", "ended", "retries", "attempts", "failures", "losses"], 0),
        **dict.fromkeys(["ticket", "doubted"], 0),
    }
    head = {"version": 1, "id": job}
    assert stored.message("app-jobs") == head | {"round": record["round"]}
    assert stored.message("app-jobs-index") == head | {"submitted": record["submitted"]}


@pytest.mark.parametrize("newer", ["record", "ticket"])
def test_a_job_of_a_newer_version_is_left_for_a_server_that_can_read_it(jobs, newer):
    pool = jobs.pool(nats=SHORT_LEASE, workers=1)
    client = jobs.client()
    stored = Stored(client)
    model = client.call("job.wait", client.call("job.submit", "test.pid"))["id"]
    record = stored.record(model) | {"id": "new", "state": "queued"}
    record["version"] = 3 if newer == "record" else 1
    stored.put(record)
    stored.issue(record, version=1 + (newer == "ticket"))
    pool.wait_log("new", "this version")
    assert client.call("job.wait", client.call("job.submit", "test.ping"))["state"] == "done"
    wait_until(lambda: stored.count("app-jobs") == 1, "only its ticket to be left")
    assert stored.record("new") == record


def test_a_job_whose_key_is_deleted_is_gone_and_its_id_is_free(jobs):
    jobs.pool()
    client = jobs.client()
    stored = Stored(client)
    client.call("job.wait", client.call("job.submit", "test.echo", [1], {"id": "a"}))
    stored.run(stored.bucket.delete("a"))
    assert client.error("job.get", "a")["code"] == "not_found"
    client.call("job.submit", "test.echo", [2], {"id": "a"})
    assert client.call("job.wait", "a")["result"] == 2
    assert listed(client, method="test.echo") == [["a"]]


def test_a_running_job_whose_record_is_missing_for_a_while_still_ends(jobs, probe):
    """As when a stream's new leader has yet to catch up."""
    jobs.pool(nats=SHORT_LEASE, modules=probe.modules, workers=1)
    client = jobs.client()
    stored = Stored(client)
    job = client.call("job.submit", "probe.run", ["running", "await_cancel"])
    probe.wait_runs("running")
    record = stored.record(job)
    stored.run(stored.jetstream.purge_stream("KV_app-jobs"))
    client.call("job.wait", client.call("job.submit", "test.ping"))
    stored.put(record)
    assert wait_state(client, job, "failed")["error"]["code"] == "worker_lost"


def test_a_server_in_doubt_has_half_a_lease_however_soon_its_ticket_comes_again(jobs):
    jobs.pool(nats={"job_lease": "2s"})
    client = jobs.client()
    stored = Stored(client)
    record = stored.record(client.call("job.submit", "test.pid", [], {"delay_ms": 600_000}))
    record |= {"id": "doubted", "state": "running", "owner": "another", "ticket": 3}
    record["doubted"] = int(time.time() * 1000)
    stored.put(record)
    assert stored.issue(record) == record["ticket"]
    client.call("job.wait", "doubted")
    assert stored.record("doubted")["ended"] >= record["doubted"] + 1000


def test_a_server_that_hears_late_of_its_claim_does_not_start_a_job_that_it_has_lost(jobs, probe):
    link = SlowLink(jobs.nodes[0], cue=msgpack.packb("running"))
    listener = {"endpoint": link.endpoint}
    late = jobs.pool(nats=SHORT_LEASE, listener=listener, modules=probe.modules, workers=1)
    client = jobs.client()
    client.send("job.submit", "probe.run", ["lost", "answer"], {"id": "lost"})
    wait_until(lambda: link.is_held, "the claim")
    (bridge,) = late.worker_pids("mwpool.nats")
    os.kill(bridge, signal.SIGSTOP)  # or it would keep its lease
    other = jobs.pool(nats=SHORT_LEASE, modules=probe.modules)
    bucket = client.run(client.connection.jetstream().key_value("app-jobs"))
    wait_until(lambda: b"worker_lost" in client.run(bucket.get("lost")).value, "the job to fail")
    assert other.stop() == 0
    link.resume()
    os.kill(bridge, signal.SIGCONT)
    job = client.call("job.submit", "test.pid")
    assert {client.call("job.wait", job)["result"]} == late.worker_pids()
    assert not probe.runs("lost")


def test_jobs_go_on_after_their_consumer_is_deleted(jobs):
    jobs.pool()
    client = jobs.client()
    stored = Stored(client)
    stored.run(stored.jetstream.delete_consumer("app-jobs", "default"))
    wait_state(client, client.call("job.submit", "test.ping"), "done")


def test_an_idempotent_job_that_kills_its_worker_has_the_pools_retries_then_its_own(jobs):
    methods = {"fault.exit": {"idempotent": True}}
    jobs.pool(modules=["test", "fault"], methods=methods, retries=2, quarantine_after=0)
    client = jobs.client()
    job = client.call("job.submit", "fault.exit", [], {"retries": 1, "backoff_ms": 0})
    record = client.call("job.wait", job)
    assert (record["error"]["code"], record["attempts"]) == ("crashed", 4)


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
        ("bad_request", "job.list", {"method": 7}),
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


@pytest.mark.parametrize("router_first", [False, True])
@pytest.mark.parametrize("idempotent", [False, True])
def test_a_lost_servers_job_runs_again_only_if_idempotent(jobs, probe, idempotent, router_first):
    settings = {"modules": probe.modules, "methods": {"probe.run": {"idempotent": idempotent}}}
    doomed = jobs.pool(nats=SHORT_LEASE, **settings)
    client = jobs.client()
    probe.raise_flag("held")
    job = client.call("job.submit", "probe.run", ["held", "hold"])
    probe.wait_runs("held")
    if router_first:
        cut_off_the_router(doomed)
    else:
        doomed.kill()
    jobs.pool(nats=SHORT_LEASE, **settings)
    doomed.kill()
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


def test_a_list_is_newest_first_however_its_jobs_have_changed(jobs):
    jobs.pool()
    client = jobs.client()
    assert listed(client) == [[]]
    for name in "abcdeab":
        client.call("job.submit", "test.echo", [name], {"id": name, "delay_ms": 600_000})
    client.call("job.submit", "test.ping", [], {"id": "f"})
    for name in "db":
        client.call("job.cancel", name)
    assert listed(client, limit=3) == [list("fed"), list("cba")]
    assert listed(client, state="Queued", method="test.echo") == [list("eca")]
    times = {job["id"]: job["submitted"] for job in client.call("job.list")["jobs"]}
    between = [name for name, when in times.items() if times["b"] <= when < times["e"]]
    assert listed(client, since=times["b"], until=times["e"]) == [between]


def test_a_page_ends_before_it_passes_max_payload(jobs):
    jobs.pool()
    client = jobs.client()
    names = [f"{number}".rjust(255, "\1") for number in range(50)]
    for name in names:
        client.call("job.submit", "test.ping", [], {"id": name})
    first, second = listed(client)
    assert first + second == names[::-1]


def test_only_ended_jobs_expire_and_a_list_spans_the_gaps(jobs):
    jobs.pool(nats={"job_keep": "1s"})
    client = jobs.client()
    later = []
    for gap in (1, 0, 37, 2, 5):
        for each in [client.send("job.submit", "test.ping") for _ in range(gap)]:
            each.result()
        later.insert(0, client.call("job.submit", "test.echo", [gap], {"delay_ms": 600_000}))
    stored = Stored(client)
    wait_until(lambda: stored.count("app-jobs-index") == len(later), "the others to expire")
    assert stored.count("KV_app-jobs") == len(later)
    assert listed(client, limit=2) == [later[:2], later[2:4], later[4:]]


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
    with contextlib.suppress(ProcessLookupError):  # after slow elections, the watchdog has it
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
    names = [name for page in listed(client) for name in page]
    assert set(names) >= set(accepted) and len(names) == len(set(names))
