"""Writes that JetStream refuses for the moment, as a cluster does while another is under way."""

import contextlib
import json
import socket
import threading
import time

import pytest
from harness import PATIENCE

RECORDS, QUEUE, INDEX = b"$KV.app-jobs.", b"app-jobs.", b"app-jobs-index"
REFUSALS = {
    10063: "expected stream sequence does not match",
    10158: "duplicate message id is in process",
    10163: "expected last sequence per subject temporarily unavailable",
    10164: "wrong last sequence",
    10167: "too many requests",
}


class Refusals:
    """One connection to a node, on which a write gets the error `code` whenever `refuses(subject)`.
    So any version of NATS says what only newer ones would, and when the test wants it to."""

    def __init__(self, network, code, refuses):
        error = {"err_code": code, "description": REFUSALS[code]}
        self.count = 0
        self._reply = json.dumps({"error": error, "seq": 0}).encode()
        self._refuses = refuses
        self._voice = network.client(served=False)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(PATIENCE)
        self.endpoint = f"nats://127.0.0.1:{self._listener.getsockname()[1]}/app"
        threading.Thread(target=self._carry, args=(network.nodes[0].port,), daemon=True).start()

    def _carry(self, port):
        with self._listener:
            client = self._listener.accept()[0]
        with client, socket.create_connection(("127.0.0.1", port)) as node:
            for each in (client, node):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry_back, args=(node, client), daemon=True).start()
            with contextlib.suppress(OSError), client.makefile("rb") as sent:
                for line in sent:
                    node.sendall(self._translate(line, sent))

    @staticmethod
    def _carry_back(node, client):
        with contextlib.suppress(OSError):
            while data := node.recv(65536):
                client.sendall(data)

    def _translate(self, line, sent):
        verb, *words = line.split()
        if verb not in (b"PUB", b"HPUB"):
            return line
        message = sent.read(int(words[-1]) + 2)
        if not self._refuses(words[0]):
            return line + message
        self.count += 1
        self._voice.start(self._voice.connection.publish(words[1].decode(), self._reply))
        return b""


def serve_through(network, code, refuses):
    network.node(jetstream=True)
    link = Refusals(network, code, refuses)
    return link, network.pool(listener={"endpoint": link.endpoint}), network.client()


@pytest.mark.parametrize(
    "code, subjects",
    [
        (10164, RECORDS),
        (10163, RECORDS),
        (10158, QUEUE),
        (10063, (RECORDS, QUEUE, INDEX)),
        (10167, (RECORDS, QUEUE, INDEX)),
    ],
    ids=lambda value: str(value) if isinstance(value, int) else "",
)
def test_each_write_is_refused_once_and_nobody_notices(network, code, subjects):
    refused = set()

    def every_other(subject):
        if subject.startswith(subjects):
            refused.symmetric_difference_update([subject])
        return subject in refused

    link, pool, client = serve_through(network, code, every_other)
    job = client.call("job.submit", "test.echo", [7], {"delay_ms": 600_000})
    assert client.call("job.cancel", job)["state"] == "cancelled"
    client.call("job.retry", job)
    ended = client.call("job.wait", job)
    assert (ended["result"], ended["attempts"]) == (7, 1)
    assert link.count >= 2 and not pool.log_lines("cannot update job")


def test_a_write_waits_for_a_slow_one_that_is_ahead_of_it(network):
    """However often it is refused meanwhile, which on a near node could be thousands of times."""
    busy_until = 0

    def while_busy(subject):
        return subject.startswith(RECORDS) and time.monotonic() < busy_until

    link, _, client = serve_through(network, 10164, while_busy)
    job = client.call("job.submit", "test.ping", [], {"delay_ms": 600_000})
    busy_until = time.monotonic() + 1
    assert client.call("job.cancel", job)["state"] == "cancelled"
    assert link.count < 30


@pytest.mark.slow
@pytest.mark.parametrize(
    "code, subject", [(10164, RECORDS), (10158, QUEUE)], ids=["10164", "10158"]
)
def test_a_refusal_that_never_ends_fails_the_call_and_is_named(network, code, subject):
    _, _, client = serve_through(network, code, lambda each: each.startswith(subject))
    error = client.error("job.submit", "test.ping", timeout=2 * PATIENCE)
    assert error["code"] == "unavailable" and REFUSALS[code] in error["message"]


def test_submits_cancels_and_retries_race_with_the_starts_of_their_jobs(network):
    network.node(jetstream=True)
    pools = [network.pool(), network.pool()]
    client = network.client()

    def at_once(*calls):
        replies = [each.result() for each in [client.send(*call) for call in calls]]
        assert all("result" in reply for reply in replies), replies

    for name in map(str, range(30)):
        at_once(*[("job.submit", "test.sleep", [60], {"id": name})] * 2)
        at_once(*[("job.cancel", name)] * 2)
        at_once(*[("job.retry", name)] * 2)
        assert client.call("job.cancel", name)["state"] == "cancelled"
    assert not any(pool.log_lines("cannot update job") for pool in pools)
