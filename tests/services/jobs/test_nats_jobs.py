"""What only the JetStream driver has: records that others can reach, leases, several servers."""

import contextlib
import os
import signal
import time

import msgpack
import pytest
from harness import PATIENCE, Stopwatch, holds_for, wait_until
from harness.jobs import kill_everything, pages
from harness.nats import SlowLink

SHORT_LEASE = {"job_lease": "1s"}
CROWD = 10_000  # more entries than one slot can pass on before the first comes again


@pytest.fixture
def jetstream(network):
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

    def enqueue(self, record, version=1):
        entry = {"version": version, "id": record["id"], "round": record["round"]}
        return self.run(self.jetstream.publish("app-jobs.default", msgpack.packb(entry))).seq

    def count(self, stream):
        return self.run(self.jetstream.stream_info(stream)).state.messages

    def message(self, stream):
        last = self.run(self.jetstream.stream_info(stream)).state.last_seq
        return msgpack.unpackb(self.run(self.jetstream.get_msg(stream, last)).data)


def test_what_is_stored_keeps_its_format(jetstream):
    """Servers of different releases share these, so any change here needs a new version."""
    jetstream.pool()
    client = jetstream.client()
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


@pytest.mark.parametrize("newer", ["record", "queue entry"])
def test_a_job_of_a_newer_version_is_left_for_a_server_that_can_read_it(jetstream, newer):
    pool = jetstream.pool(nats=SHORT_LEASE, workers=1)
    client = jetstream.client()
    stored = Stored(client)
    model = client.call("job.wait", client.call("job.submit", "test.pid"))["id"]
    record = stored.record(model) | {"id": "new", "state": "queued"}
    record["version"] = 3 if newer == "record" else 1
    stored.put(record)
    stored.enqueue(record, version=1 + (newer == "queue entry"))
    pool.wait_log("new", "this version")
    assert client.call("job.wait", client.call("job.submit", "test.ping"))["state"] == "done"
    wait_until(lambda: stored.count("app-jobs") == 1, "only its queue entry to be left")
    assert stored.record("new") == record


def test_a_job_whose_key_is_deleted_is_gone_and_its_id_is_free(jetstream):
    jetstream.pool()
    client = jetstream.client()
    stored = Stored(client)
    client.call("job.wait", client.call("job.submit", "test.echo", [1], {"id": "a"}))
    stored.run(stored.bucket.delete("a"))
    assert client.error("job.get", "a")["code"] == "not_found"
    client.call("job.submit", "test.echo", [2], {"id": "a"})
    assert client.call("job.wait", "a")["result"] == 2
    assert pages(client, method="test.echo") == [["a"]]


def test_a_running_job_whose_record_is_missing_for_a_while_still_ends(jetstream, probe):
    """As when a stream's new leader has yet to catch up."""
    jetstream.pool(nats=SHORT_LEASE, modules=probe.modules, workers=1)
    client = jetstream.client()
    stored = Stored(client)
    job = client.call("job.submit", "probe.run", ["running", "await_cancel"])
    probe.wait_runs("running")
    record = stored.record(job)
    stored.run(stored.jetstream.purge_stream("KV_app-jobs"))
    client.call("job.wait", client.call("job.submit", "test.ping"))
    stored.put(record)
    assert wait_state(client, job, "failed")["error"]["code"] == "worker_lost"


def test_a_server_in_doubt_has_half_a_lease_however_soon_its_entry_comes_again(jetstream):
    jetstream.pool(nats={"job_lease": "2s"})
    client = jetstream.client()
    stored = Stored(client)
    record = stored.record(client.call("job.submit", "test.pid", [], {"delay_ms": 600_000}))
    record |= {"id": "doubted", "state": "running", "owner": "another", "ticket": 3}
    record["doubted"] = int(time.time() * 1000)
    stored.put(record)
    assert stored.enqueue(record) == record["ticket"]
    client.call("job.wait", "doubted")
    assert stored.record("doubted")["ended"] >= record["doubted"] + 1000


def test_a_server_that_hears_late_of_its_claim_does_not_start_a_job_it_has_lost(jetstream, probe):
    link = SlowLink(jetstream.nodes[0], cue=msgpack.packb("running"))
    listener = {"endpoint": link.endpoint}
    late = jetstream.pool(nats=SHORT_LEASE, listener=listener, modules=probe.modules, workers=1)
    client = jetstream.client()
    client.send("job.submit", "probe.run", ["lost", "answer"], {"id": "lost"})
    wait_until(lambda: link.is_held, "the claim")
    (bridge,) = late.worker_pids("mwpool.nats")
    os.kill(bridge, signal.SIGSTOP)  # or it would keep its lease
    other = jetstream.pool(nats=SHORT_LEASE, modules=probe.modules)
    bucket = client.run(client.connection.jetstream().key_value("app-jobs"))
    wait_until(lambda: b"worker_lost" in client.run(bucket.get("lost")).value, "the job to fail")
    assert other.stop() == 0
    link.resume()
    os.kill(bridge, signal.SIGCONT)
    job = client.call("job.submit", "test.pid")
    assert {client.call("job.wait", job)["result"]} == late.worker_pids()
    assert not probe.runs("lost")


def test_jobs_go_on_after_their_consumer_is_deleted(jetstream):
    jetstream.pool()
    client = jetstream.client()
    stored = Stored(client)
    stored.run(stored.jetstream.delete_consumer("app-jobs", "default"))
    wait_state(client, client.call("job.submit", "test.ping"), "done")


def test_jobs_are_pulled_only_where_there_is_room_and_kept_alive(jetstream, probe):
    jetstream.pool(nats=SHORT_LEASE, modules=probe.modules, workers=1)
    client = jetstream.client()
    probe.raise_flag("held")
    held = client.call("job.submit", "probe.run", ["held", "hold"])
    probe.wait_runs("held")
    waiting = [client.call("job.submit", "test.pid") for _ in range(3)]
    other = jetstream.pool(nats=SHORT_LEASE, modules=probe.modules, workers=1)
    assert {client.call("job.wait", job)["result"] for job in waiting} == other.worker_pids()
    holds_for(2.5, lambda: client.call("job.get", held)["state"] == "running")
    probe.release()
    assert client.call("job.wait", held)["result"] == probe.runs("held")[0]


def queue_behind_a_busy_worker(jetstream, probe, passes):
    """The job `a`, as after servers that lack its method have passed it on so many times."""
    pool = jetstream.pool(modules=probe.modules, workers=1, shutdown_timeout="50ms")
    client = jetstream.client()
    probe.raise_flag("held")
    client.call("job.submit", "probe.run", ["held", "hold"])
    probe.wait_runs("held")
    client.call("job.submit", "probe.run", ["a", "answer"], {"id": "a"})
    pull = client.run(client.connection.jetstream().pull_subscribe_bind("default", "app-jobs"))
    for _ in range(passes):
        (entry,) = client.run(pull.fetch(timeout=PATIENCE))
        client.run(entry.nak())
    return pool, client


def test_a_job_waits_for_a_server_that_has_its_method(jetstream, probe):
    pool, client = queue_behind_a_busy_worker(jetstream, probe, passes=0)
    jetstream.pool()
    assert pool.stop() == 0
    assert jetstream.client().call("job.wait", "a", 300)["state"] == "queued"
    jetstream.pool(modules=probe.modules)
    job = client.call("job.wait", "a")
    assert (job["state"], job["attempts"]) == ("done", 1)


def test_a_job_whose_method_no_server_has_waits_for_one(jetstream, probe):
    pool, _ = queue_behind_a_busy_worker(jetstream, probe, passes=30)
    assert pool.stop() == 0
    jetstream.pool()
    assert jetstream.client().call("job.wait", "a", 2500)["state"] == "queued"
    jetstream.pool(modules=probe.modules)
    assert jetstream.client().call("job.wait", "a")["state"] == "done"


def test_a_server_never_fails_a_job_that_its_listener_does_not_allow(jetstream, probe):
    _, client = queue_behind_a_busy_worker(jetstream, probe, passes=30)
    consumer = client.connection.jetstream().consumer_info

    def deliveries():
        return client.run(consumer("app-jobs", "default")).delivered.consumer_seq

    before = deliveries()
    narrow = jetstream.pool(listener={"allow": ["test.*", "job.*"]}, modules=probe.modules)
    wait_until(lambda: deliveries() > before, "the job to come to the second server")
    assert narrow.stop() == 0
    probe.release()
    job = client.call("job.wait", "a")
    assert (job["error"], job["attempts"]) == (None, 1)


def start_and_leave_to_a_server_without_the_method(jetstream, probe, pool_name, **settings):
    owner = jetstream.pool(nats=SHORT_LEASE, modules=probe.modules, workers=1, **settings)
    client = jetstream.client()
    probe.raise_flag("a")
    client.call("job.submit", "probe.run", ["a", "hold"], {"id": "a"})
    probe.wait_runs("a")
    jetstream.pool(nats=SHORT_LEASE, pools={pool_name: {"workers": 1, "modules": ["test"]}})
    return owner, client


@pytest.mark.parametrize("pool_name", ["default", "other"])
def test_a_lost_job_fails_though_no_server_has_its_method(jetstream, probe, pool_name):
    owner, client = start_and_leave_to_a_server_without_the_method(jetstream, probe, pool_name)
    kill_everything(owner)
    error = wait_state(client, "a", "failed")["error"]
    assert (error["code"], error["started"]) == ("worker_lost", True)
    stored = Stored(client)
    wait_until(lambda: stored.count("app-jobs") == 0, "its entry to leave the queue")


@pytest.mark.parametrize("pool_name", ["default", "other"])
def test_a_lost_idempotent_job_is_queued_until_a_server_has_its_method(jetstream, probe, pool_name):
    methods = {"probe.run": {"idempotent": True}}
    owner, client = start_and_leave_to_a_server_without_the_method(
        jetstream, probe, pool_name, methods=methods
    )
    kill_everything(owner)
    wait_state(client, "a", "queued")
    probe.release("a")
    jetstream.pool(nats=SHORT_LEASE, modules=probe.modules, methods=methods)
    assert wait_state(client, "a", "done")["attempts"] == 2


def test_a_server_without_the_pool_leaves_a_long_job_to_its_live_owner(jetstream, probe):
    _, client = start_and_leave_to_a_server_without_the_method(jetstream, probe, "other")
    bucket = client.run(client.connection.jetstream().key_value("app-jobs"))
    doubts = set()

    def count_doubts():
        doubts.add(msgpack.unpackb(client.run(bucket.get("a")).value).get("asked"))
        return len(doubts - {None})

    wait_until(lambda: count_doubts() >= 2, "the owner to be doubted again")
    probe.release("a")
    assert wait_state(client, "a", "done")["attempts"] == 1


def test_all_who_wait_for_one_job_share_their_reads(jetstream):
    jetstream.pool()
    client = jetstream.client()
    job = client.call("job.submit", "test.ping", [], {"delay_ms": 600_000})
    waiters = [client.send("job.wait", job) for _ in range(500)]
    assert client.call("job.wait", job, 100)["state"] == "queued"
    reads = client.listen("$JS.API.STREAM.MSG.GET.KV_app-jobs")
    holds_for(2.5, lambda: len(reads) < 50)  # for longer than a waiter goes without a look
    assert reads
    client.call("job.cancel", job)
    assert {waiter.result()["result"]["state"] for waiter in waiters} == {"cancelled"}


@pytest.mark.slow
def test_a_crowd_of_jobs_whose_method_has_gone_holds_up_no_other(jetstream):
    """Each is passed on, and JetStream deals those out again ahead of any newer job."""
    jetstream.pool(workers=1)
    client = jetstream.client()
    stored = Stored(client)
    job = client.call("job.submit", "test.ping", [], {"delay_ms": 600_000})
    record = stored.record(job) | {"id": "orphan", "method": "test.gone", "due": 0}
    stored.put(record)

    async def crowd():
        entry = msgpack.packb({"version": 1, "id": "orphan", "round": record["round"]})
        for _ in range(CROWD):
            await client.connection.publish("app-jobs.default", entry)

    client.run(crowd())
    job = client.call("job.submit", "test.ping")
    wait_until(lambda: client.call("job.wait", job, 1000)["state"] == "done", "the job", 150)


def test_a_server_that_only_passes_jobs_on_leaves_them_to_one_that_takes_them(jetstream):
    """Or it would pass on a whole backlog, until that came back to the other at 100 a second."""
    jetstream.pool(workers=1)
    client = jetstream.client()
    stored = Stored(client)
    job = client.call("job.submit", "test.ping", [], {"delay_ms": 600_000})
    record = stored.record(job) | {"id": "theirs", "method": "other.method", "due": 0}
    stored.put(record)
    acknowledgements = client.listen("$JS.ACK.>")
    taken = client.listen("other")

    async def queue_many():
        entry = msgpack.packb({"version": 1, "id": "theirs", "round": record["round"]})
        for _ in range(3000):
            await client.connection.publish("app-jobs.default", entry)
        await client.connection.flush()

    client.run(queue_many())
    wait_until(lambda: len(acknowledgements) >= 50, "the server to pass on many")
    watch = Stopwatch()
    pull = "$JS.API.CONSUMER.MSG.NEXT.app-jobs.default"
    client.run(client.connection.publish(pull, b"100", reply="other"))
    wait_until(lambda: len(taken) == 100, "the other server's jobs")
    passed = len(acknowledgements)
    wait_until(lambda: len(acknowledgements) >= passed + 20, "the server to go on")
    assert watch.elapsed >= 0.9


def test_each_half_of_a_split_pool_takes_its_own_jobs(jetstream, probe):
    """The jobs of the two alternate, and neither half may take just one at each of its surveys."""
    test, *_, probing = probe.modules
    whole = jetstream.pool(modules=probe.modules, workers=1, shutdown_timeout="50ms")
    client = jetstream.client()
    client.call("job.submit", "probe.run", ["first", "await_cancel"])
    probe.wait_runs("first")
    for _ in range(30):
        client.call("job.submit", "probe.run", ["theirs", "answer"])
        client.call("job.submit", "test.pid")
    assert whole.stop() == 0

    def states(method):
        jobs = client.call("job.list", {"method": method, "limit": 30})["jobs"]
        return {(job["state"], job["attempts"]) for job in jobs}

    jetstream.pool(pools={"ours": {"workers": 1, "modules": [test]}})
    client = jetstream.client()
    wait_until(lambda: states("test.pid") == {("done", 1)}, "our jobs to run")
    assert states("probe.run") == {("queued", 0)}
    jetstream.pool(pools={"theirs": {"workers": 1, "modules": [probing]}})
    wait_until(lambda: states("probe.run") == {("done", 1)}, "their jobs to run")


def test_a_retried_job_starts_on_no_other_server_until_its_handler_lets_go(jetstream, probe):
    jetstream.pool(modules=probe.modules, workers=1)
    client = jetstream.client()
    probe.raise_flag("a")
    client.call("job.submit", "probe.run", ["a", "hold"], {"id": "a"})
    probe.wait_runs("a")
    other = jetstream.pool(modules=probe.modules, workers=1)
    job = client.call("job.submit", "test.pid")
    assert {client.call("job.wait", job)["result"]} == other.worker_pids()
    client.call("job.cancel", "a")
    client.call("job.retry", "a")
    holds_for(0.5, lambda: len(probe.runs("a")) == 1)
    probe.release("a")
    job = client.call("job.wait", "a")
    assert (job["state"], job["attempts"]) == ("done", 2)


def test_a_running_job_outlasts_an_outage_longer_than_its_lease(jetstream, probe):
    pools = [jetstream.pool(nats={"job_lease": "2s"}, modules=probe.modules)]
    client = jetstream.client()
    probe.raise_flag("held")
    job = client.call("job.submit", "probe.run", ["held", "hold"])
    probe.wait_runs("held")
    jetstream.nodes[0].stop(signal.SIGTERM)
    holds_for(2.5, lambda: pools[0].call("test.ping"))
    probe.release()
    jetstream.nodes[0].start()
    assert wait_state(client, job, "done")["result"] == probe.runs("held")[0]


def test_parameters_and_outcome_must_fit_max_payload(jetstream, probe):
    jetstream.pool(modules=probe.modules)
    client = jetstream.client()
    assert client.error("job.submit", "test.echo", ["x" * 65000])["code"] == "too_large"
    record = client.call("job.wait", client.call("job.submit", "probe.bytes", [100_000]))
    assert (record["state"], record["error"]["code"]) == ("failed", "too_large")


def test_a_page_ends_before_it_passes_max_payload(jetstream):
    jetstream.pool()
    client = jetstream.client()
    names = [f"{number}".rjust(255, "\1") for number in range(50)]
    for name in names:
        client.call("job.submit", "test.ping", [], {"id": name})
    first, second = pages(client)
    assert first + second == names[::-1]


def test_expiry_empties_the_streams_and_a_list_spans_the_gaps(jetstream):
    jetstream.pool(nats={"job_keep": "1s"})
    client = jetstream.client()
    later = []
    for gap in (1, 0, 37, 2, 5):
        for each in [client.send("job.submit", "test.ping") for _ in range(gap)]:
            each.result()
        later.insert(0, client.call("job.submit", "test.echo", [gap], {"delay_ms": 600_000}))
    stored = Stored(client)
    wait_until(lambda: stored.count("app-jobs-index") == len(later), "the others to expire")
    assert stored.count("KV_app-jobs") == len(later)
    assert pages(client, limit=2) == [later[:2], later[2:4], later[4:]]


@pytest.mark.parametrize("lacking", ["server", "account"])
def test_without_jetstream_jobs_are_refused_by_name_and_nothing_is_amiss(network, lacking):
    account = "accounts {A: {users: [{user: a, password: a}]}}\nno_auth_user: a"
    network.node(*(account, True) if lacking == "account" else ())
    pool = network.pool()
    pool.wait_log("shared jobs")
    error = network.client().error("job.submit", "test.ping")
    assert (error["code"], error["started"]) == ("unavailable", False)
    assert "JetStream" in error["message"]
    holds_for(1.2, lambda: not pool.call("pool.health")["troubles"])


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
    leader = next(node for node in nodes if info.cluster.leader == node.name)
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
    names = [name for page in pages(client) for name in page]
    assert set(names) >= set(accepted) and len(names) == len(set(names))
