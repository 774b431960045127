"""Every kind of listener, and the shapes of message that each must carry."""

import os

import pytest
from harness import pack, wait_until

STREAMS = ["unix", "tcp", "tcp6"]
KINDS = [*STREAMS, "zmq+ipc", "zmq+tcp", "zmq+tcp6"]


@pytest.mark.parametrize("kind", KINDS)
def test_pipelined_calls_each_get_their_own_answer(serve, kind):
    endpoint = serve.endpoint(kind)
    client = serve("--workers", "2", "--listen", endpoint).connect(endpoint)
    sent = [client.send("test.echo", n) for n in range(500)]
    assert [answer.unwrap() for answer in client.gather(sent)] == list(range(500))


def test_values_and_msgids_are_not_altered(serve):
    client = serve().connect()
    values = [None, True, -(2**63), 2**64 - 1, 1.5, "", "\0é😀", b"\xff\0", [], {1: {"a": [2]}}]
    assert [client.call("test.echo", value) for value in values] == values
    for msgid in (0, 2**31, 2**32 - 1):
        client.write(pack([0, client.expect(msgid), "test.ping", []]))
        assert client.answer(msgid).unwrap() is True


def test_unknown_options_are_ignored(serve):
    assert serve().call("test.ping", from_the_future={"a": [1]}) is True


def test_a_slow_call_does_not_hold_up_a_later_one(serve, probe):
    client = serve(modules=probe.modules).connect()
    held, _ = probe.hold(client)
    assert client.call("test.ping") is True
    assert held in client.pending
    probe.release()
    client.answer(held).unwrap()


@pytest.mark.parametrize("kind", ["tcp", "zmq+tcp"])
def test_clients_that_share_msgids_never_get_each_others_answers(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint])
    clients = [pool.connect(endpoint) for _ in range(8)]
    for _ in range(50):
        for number, client in enumerate(clients):
            client.send("test.echo", number)
    for number, client in enumerate(clients):
        assert {answer.unwrap() for answer in client.gather(range(1, 51))} == {number}


@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_a_notification_runs_once_and_is_never_answered(serve, probe, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], modules=probe.modules, workers=1)
    client = pool.connect(endpoint)
    client.notify("no.such_method")
    client.notify("probe.run", "crashed", "crash")
    client.notify("probe.run", "noted", "answer")
    probe.wait_runs("noted")
    assert client.call("test.ping") is True
    assert not client.refusals
    assert len(probe.runs("noted")) == len(probe.runs("crashed")) == 1


def test_a_notification_outlives_its_senders_close(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    probe.hold(pool.connect())
    with pool.connect() as sender:
        sender.notify("probe.run", "noted", "answer")
    wait_until(lambda: pool.pool()["queued"] == 1, "the notification to be queued")
    probe.release()
    assert len(probe.wait_runs("noted")) == 1


@pytest.mark.parametrize("kind", STREAMS)
def test_a_client_that_half_closes_still_gets_its_answers(serve, kind):
    endpoint = serve.endpoint(kind)
    client = serve(listen=[endpoint]).connect(endpoint)
    sent = [client.send("test.sleep", 0.1) for _ in range(10)]
    client.half_close()
    assert [answer.unwrap() for answer in client.gather(sent)] == [True] * 10
    client.wait_closed()


@pytest.mark.parametrize("kind", ["unix", "tcp", "zmq+tcp"])
def test_messages_larger_than_any_buffer_arrive_intact(serve, kind):
    endpoint = serve.endpoint(kind)
    client = serve(listen=[endpoint]).connect(endpoint)
    noise = os.urandom(20 << 20)
    sizes = [(1 << power) + step for power in range(10, 22) for step in (-40, 0, 1)]
    for size in [*sizes, len(noise)]:
        intact = client.call("test.echo", noise[:size]) == noise[:size]
        assert intact, f"{size} bytes came back changed"


def test_large_and_small_messages_interleave(serve):
    client = serve().connect()
    values = [os.urandom(300_000 if n % 5 == 0 else n) for n in range(50)]
    sent = [client.send("test.echo", value) for value in values]
    intact = [answer.unwrap() for answer in client.gather(sent)] == values
    assert intact


def test_status_counts_one_answer_for_each_accepted_request(serve):
    pool = serve()
    client = pool.connect()
    before = client.call("pool.status")["requests"]
    client.gather([client.send(method) for method in ["test.ping", "no.such_method"] * 50])
    after = client.call("pool.status")["requests"]
    assert after["accepted"] - before["accepted"] == 101
    assert after["answered"] - before["answered"] == 101
