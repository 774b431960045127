"""Unmodified pyzmq sockets, directly and through libzmq's own proxy."""

import threading

import msgpack
import pytest
import zmq
from harness import pack


@pytest.fixture
def endpoint(serve):
    return serve.endpoint("zmq+tcp")


@pytest.fixture
def pool(serve, probe, endpoint):
    return serve(listen=[endpoint], modules=probe.modules)


@pytest.fixture
def proxy(serve, pool, endpoint):
    """The front of a ROUTER-to-DEALER proxy whose back is the pool."""
    context = zmq.Context()
    front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
    address = serve.endpoint("zmq+tcp")
    front.bind(address.removeprefix("zmq+"))
    back.connect(endpoint.removeprefix("zmq+"))

    def forward():
        try:
            zmq.proxy(front, back)
        except zmq.ContextTerminated:
            front.close(linger=0)
            back.close(linger=0)

    thread = threading.Thread(target=forward)
    thread.start()
    yield address
    context.term()
    thread.join()


def test_a_req_socket_is_never_left_waiting(pool, endpoint):
    client = pool.connect(endpoint, kind=zmq.REQ)
    assert client.call("test.echo", {"a": [1, b"\xff"]}) == {"a": [1, b"\xff"]}
    assert client.error("fault.crash")["code"] == "crashed"
    assert client.error("no.such_method")["code"] == "not_found"
    client.write(b"\xc1")
    assert client.refusal().code == "bad_request"
    assert client.call("test.ping") is True


def test_a_correlated_req_socket_that_gave_up_does_not_get_the_stale_answer(pool, endpoint, probe):
    client = pool.connect(endpoint, kind=zmq.REQ, req_correlate=1, req_relaxed=1)
    abandoned, _ = probe.hold(client)
    current = client.send("test.sleep", 0.3)
    probe.release()
    assert client.answer(current).unwrap() is True
    assert client.pending == {abandoned}


@pytest.mark.parametrize("envelope", [[], [b""], [b"hop", b"\0\xff" * 100, b"", b"tail"]], ids=len)
def test_a_dealers_envelope_comes_back_unchanged(pool, endpoint, envelope):
    sock = pool.connect(endpoint).socket
    sock.send_multipart([*envelope, pack([0, 7, "test.echo", ["hi"]])])
    *frames, body = sock.recv_multipart()
    assert frames == envelope
    assert msgpack.unpackb(body) == [1, 7, None, "hi"]


def test_a_dealer_with_its_own_identity_can_reconnect(pool, endpoint):
    for number in range(5):
        with pool.connect(endpoint, routing_id=b"steady") as client:
            assert client.call("test.echo", number) == number


def test_a_dealer_that_reads_late_loses_no_answer(pool, endpoint):
    client = pool.connect(endpoint, rcvhwm=10, sndhwm=0)
    sent = [client.send("test.echo", [n, bytes(1000)]) for n in range(5000)]
    assert [answer.unwrap()[0] for answer in client.gather(sent)] == list(range(5000))


def test_clients_behind_one_proxy_get_their_own_answers(pool, proxy):
    clients = [pool.connect(proxy, kind=kind) for kind in (zmq.REQ, zmq.DEALER) * 3]
    for _ in range(20):
        sent = [client.send("test.echo", number) for number, client in enumerate(clients)]
        for number, client in enumerate(clients):
            assert client.answer(sent[number]).unwrap() == number


def test_a_client_behind_a_proxy_cannot_cancel_its_neighbours_request(pool, proxy, probe):
    owner, neighbour = pool.connect(proxy), pool.connect(proxy)
    neighbour.call("test.ping")
    held, _ = probe.hold(owner)
    assert neighbour.call("pool.cancel", held) is False
    assert owner.call("pool.cancel", held) is True
    assert owner.answer(held).code == "cancelled"
    probe.release()


def test_clients_behind_one_proxy_get_only_the_events_they_subscribed_to(pool, proxy):
    clients = {tag: pool.connect(proxy) for tag in ("left", "right")}
    for tag, client in clients.items():
        client.call("event.subscribe", tag)
        client.call("event.subscribe", "both")
    for tag in ("left", "right", "both"):
        pool.call("event.fire", tag, None)
    for tag, client in clients.items():
        assert [client.event()[0], client.event()[0]] == [tag, "both"]
