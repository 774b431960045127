"""How the bridge finds or makes its streams, and what it takes JetStream's silence to mean."""

import json
import os
import signal

import pytest
from harness import PATIENCE, Stopwatch, holds_for, wait_until

BRIDGE_PATIENCE = 10
NO_MESSAGE = {"error": {"err_code": 10037, "description": "no message found"}}
NO_PEERS = {"error": {"err_code": 10005, "description": "no suitable peers for placement"}}


class Overheard:
    """The requests to JetStream. On a node that has none, only the test answers them."""

    def __init__(self, network):
        self._client = network.client(served=False)
        self._requests = self._client.listen("$JS.API.>")

    def requests(self, verb):
        self._client.run(self._client.connection.flush())
        return [request for request in self._requests if f".{verb}." in request.subject]

    def answer(self, verb, body):
        request = wait_until(lambda: self.requests(verb), f"a request to {verb}")[-1]
        self._client.run(request.respond(json.dumps(body).encode()))


@pytest.fixture
def leaderless(network):
    """As a cluster is during an election: it takes requests, and says nothing."""
    network.node()
    return Overheard(network)


def run_a_job(client):
    assert client.call("job.wait", client.call("job.submit", "test.ping"))["state"] == "done"


def assert_reads_reach(jetstream, client):
    def reads():
        return [each for each in jetstream.requests("GET") if b".later" in each.data]

    reply = client.send("job.get", "later")
    wait_until(lambda: reads() or reply.done())
    for read in reads():
        client.run(read.respond(json.dumps(NO_MESSAGE).encode()))
    assert reply.result()["error"]["code"] == "not_found"


def test_what_exists_is_not_created_again(network):
    network.node(jetstream=True)
    jetstream = Overheard(network)
    first = network.pool()
    run_a_job(network.client())
    assert first.stop() == 0
    created = jetstream.requests("CREATE")
    network.pool()
    run_a_job(network.client())
    assert len(created) >= 4 and len(jetstream.requests("CREATE")) == len(created)


def test_a_changed_lease_reaches_the_consumer(network):
    network.node(jetstream=True)
    for lease in (5, 7):
        pool = network.pool(nats={"job_lease": f"{lease}s"})
        client = network.client()
        run_a_job(client)
        consumer = client.run(client.connection.jetstream().consumer_info("app-jobs", "default"))
        assert consumer.config.ack_wait == lease
        assert pool.stop() == 0


def test_a_consumer_whose_limits_would_hold_jobs_back_is_mended(network):
    network.node(jetstream=True)
    first = network.pool()
    client = network.client()
    run_a_job(client)
    assert first.stop() == 0
    jetstream = client.connection.jetstream()
    config = client.run(jetstream.consumer_info("app-jobs", "default")).config
    client.run(jetstream.add_consumer("app-jobs", config, max_ack_pending=1))
    network.pool()
    client = network.client()
    client.call("job.submit", "test.ping", [], {"delay_ms": 600_000})
    run_a_job(client)


@pytest.mark.parametrize("stream", ["app-jobs", "app-jobs-index", "KV_app-jobs"])
def test_a_deleted_stream_is_made_again(network, stream):
    network.node(jetstream=True)
    network.pool()
    client = network.client()
    run_a_job(client)
    client.run(client.connection.jetstream().delete_stream(stream))
    job = wait_until(lambda: client.try_call("job.submit", "test.ping", timeout=PATIENCE))
    assert client.call("job.wait", job)["state"] == "done"


def test_silence_fails_the_call_that_met_it_and_no_later_one(network, leaderless):
    pool = network.pool()
    client = network.client()
    watch = Stopwatch()
    error = client.error("job.get", "a")
    watch.assert_at(BRIDGE_PATIENCE)
    assert error["code"] == "unavailable" and "JetStream does not respond" in error["message"]
    pool.wait_log("JetStream does not respond")
    assert_reads_reach(leaderless, client)


def test_a_refusal_that_is_not_repeated_lapses(network, leaderless):
    pool = network.pool()
    client = network.client()
    leaderless.answer("STREAM", NO_PEERS)
    pool.wait_log("no shared jobs for now: no suitable peers")
    assert "no suitable peers" in client.error("job.get", "a")["message"]
    wait_until(lambda: "no suitable peers" in str(pool.call("pool.health")["troubles"]))
    wait_until(lambda: client.try_call("job.get", "a") or leaderless.requests("GET"))
    assert not pool.log_lines("JetStream does not respond")
    assert_reads_reach(leaderless, client)


@pytest.mark.parametrize("tries, frozen_for", [(1, BRIDGE_PATIENCE + 1), (5, 3)])
def test_the_time_that_a_bridge_was_frozen_is_not_jetstreams_silence(
    network, leaderless, tries, frozen_for
):
    """The fifth try is the last."""
    pool = network.pool()
    reply = network.client().send("job.get", "a", timeout=BRIDGE_PATIENCE + PATIENCE)
    (bridge,) = pool.worker_pids("mwpool.nats")
    wait_until(lambda: len(leaderless.requests("GET")) >= tries)
    os.kill(bridge, signal.SIGSTOP)
    holds_for(frozen_for, lambda: not reply.done())
    sent = len(leaderless.requests("GET"))
    os.kill(bridge, signal.SIGCONT)
    wait_until(lambda: len(leaderless.requests("GET")) > sent or reply.done())
    leaderless.answer("GET", NO_MESSAGE)
    assert reply.result()["error"]["code"] == "not_found"
