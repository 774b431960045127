"""A ZeroMQ peer is one connection: what it leaves behind ends with it, and goes to no other."""

import contextlib

import msgpack
import pytest
import zmq
from harness import SANITIZED, holds_for, pack, proc, wait_until
from harness.zeromq import RawPeer, frame, has_ended, listener, plain_socket

PLAIN = pytest.mark.parametrize("kind", ["zmq+tcp", "zmq+ipc"])
ALL = pytest.mark.parametrize("kind", ["zmq+tcp", "zmq+ipc", "curve"])


def start(serve, probe, kind, entry=None, **settings):
    """The server, its endpoint, and a function that connects to it."""
    usual, options = listener(serve, kind)
    pool = serve(listen=[usual | (entry or {})], modules=probe.modules, **settings)
    endpoint = usual["endpoint"]
    return pool, endpoint, lambda **more: pool.connect(endpoint, **options, **more)


@ALL
@pytest.mark.parametrize("closes", [True, False])
def test_a_client_that_restarts_with_its_routing_id_gets_only_its_own(serve, probe, kind, closes):
    pool, _, connect = start(serve, probe, kind)
    first = connect(routing_id=b"steady")
    first.call("event.subscribe", "news")
    probe.hold(first)
    if closes:
        first.close()
    second = connect(routing_id=b"steady")
    assert second.call("test.echo", "mine") == "mine"
    probe.release()
    wait_until(lambda: len(pool.workers(state="idle")) == 2, "the first call to end")
    pool.call("event.fire", "news", None)
    assert second.call("test.ping") is True
    assert not second.answers
    assert not second.notifications


@PLAIN
def test_presenting_anothers_routing_id_takes_nothing_from_it(serve, probe, kind):
    _, endpoint, _ = start(serve, probe, kind)
    with RawPeer(endpoint, b"steady") as owner:
        held, _ = probe.hold(owner)
        with RawPeer(endpoint, b"steady"), RawPeer(endpoint, b"steady", late=True) as other:
            assert other.call("test.ping") is True
            probe.release()
            owner.answer(held).unwrap()


@PLAIN
def test_a_peer_whose_routing_id_libzmq_hands_over_is_cut_off(serve, probe, kind):
    pool, endpoint, _ = start(serve, probe, kind)
    with RawPeer(endpoint, b"steady", late=True) as first:
        probe.hold(first)
        with RawPeer(endpoint, b"steady", late=True) as second:
            second.call("test.ping")
            first.wait_closed()
            probe.release()
            wait_until(lambda: len(pool.workers(state="idle")) == 2, "the first call to end")
            assert second.call("test.ping") is True


@pytest.mark.slow
@pytest.mark.parametrize("count, size", [(40, 100), (25, 7 << 20)], ids=["descriptors", "memory"])
def test_connections_that_libzmq_never_closes_do_not_pile_up(serve, probe, count, size):
    """It stops reading one that has lost its routing id, at the end of the next frame."""
    limits = {"router_memory": "256M", "max_message": "8M"} if not SANITIZED else {}
    prefix = ["prlimit", "--nofile=400:400"] if size == 100 else []
    if SANITIZED and not prefix:
        pytest.skip("the sanitizer's own memory would pass the limit")
    pool, endpoint, connect = start(serve, probe, "zmq+tcp", prefix=prefix, **limits)
    router = pool.router_pid()
    before = len(proc.descriptors(router))
    for _ in range(count):
        with contextlib.suppress(ConnectionError), RawPeer(endpoint, b"twin", late=True) as first:
            first.send("test.ping")
            first.poll(1)
            with RawPeer(endpoint, b"twin", late=True):
                holds_for(0.02, lambda: pool.call("test.ping"))
                first.write(bytes(size))
    pool.wait_log("starting a new socket")
    wait_until(lambda: len(proc.descriptors(router)) < before + count - 10, "most to be closed")
    assert connect().call("test.ping") is True


@ALL
def test_the_calls_of_a_peer_that_has_gone_are_cancelled(serve, probe, kind):
    pool, _, connect = start(serve, probe, kind, workers=1)
    with connect() as client:
        probe.hold(client)
        client.send("probe.run", "queued", "answer")
        wait_until(lambda: pool.pool()["queued"] == 1, "the second call")
    wait_until(lambda: pool.pool()["queued"] == 0, "the cancel")
    probe.release()
    assert connect().call("test.ping") is True
    assert probe.runs("queued") == []


def test_a_subscriber_that_leaves_gives_back_its_globs(serve, probe):
    _, _, connect = start(serve, probe, "zmq+ipc")

    def subscribe(client, glob):
        wait_until(lambda: not client.ask("event.subscribe", glob).error, "room for a glob")

    for _ in range(2):
        with contextlib.ExitStack() as stack:
            for _ in range(128):
                subscribe(client := stack.enter_context(connect()), "?" * 1024)
                subscribe(client, "?" * 1023 + "!")
            assert connect().ask("event.subscribe", "?" * 1024).error


@ALL
def test_notifications_sent_just_before_a_close_all_run(serve, probe, kind):
    _, _, connect = start(serve, probe, kind)
    for _ in range(30):
        with connect(linger=-1) as client:
            for _ in range(5):
                client.notify("probe.run", "parting", "answer")
    probe.wait_runs("parting", 150)


def test_a_burst_that_the_router_has_not_read_by_the_close_still_runs(serve, probe):
    pool, endpoint, _ = start(serve, probe, "zmq+ipc")
    before = pool.status()["events"]["fired"]
    with RawPeer(endpoint) as client:
        client.socket.sendall(frame(pack([2, "event.fire", ["tick", [[0]] * 20]])) * 50_000)
    wait_until(lambda: pool.status()["events"]["fired"] == before + 50_000, "every one")


@ALL
def test_an_opaque_message_runs_though_its_sender_has_gone(serve, probe, kind):
    pool, _, connect = start(serve, probe, kind, {"opaque": "probe.raw"}, workers=1)
    router = pool.router_pid()
    probe.hold(control := pool.connect())
    before = len(proc.descriptors(router))
    for _ in range(10):
        with connect(kind=zmq.REQ, linger=-1) as client:
            client.write(b"a job's result")
    wait_until(lambda: control.call("pool.status")["pools"][0]["queued"] == 10, "the messages")
    wait_until(lambda: len(proc.descriptors(router)) <= before, "their senders to go")
    probe.release()
    wait_until(lambda: pool.workers()[0]["served"] == 11, "all to run")


@PLAIN
def test_a_reused_descriptor_mixes_up_no_two_peers(serve, probe, kind):
    """Each leaver's message is read after its descriptor has gone to the next peer."""
    pool, endpoint, _ = start(serve, probe, kind)
    for number in range(150):
        with RawPeer(endpoint) as leaver:
            leaver.socket.sendall(frame(pack([0, 99, "test.echo", [[0] * 5000]])) * 20)
        plain_socket(endpoint).close()
        with RawPeer(endpoint) as client, pool.connect() as stream:
            assert client.call("test.echo", number) == number
            assert stream.call("test.echo", number) == number
    assert not pool.complaints()


def test_a_peer_cannot_name_its_own_handshake(serve, probe):
    _, endpoint, connect = start(serve, probe, "zmq+ipc")
    owner = connect()
    held, _ = probe.hold(owner)
    for handshake in range(1, 8):
        with RawPeer(endpoint, properties={"X-Handshake": b"%d" % handshake}) as forger:
            assert forger.call("pool.cancel", held) is False
    probe.release()
    owner.answer(held).unwrap()


def test_a_peer_of_zeromq_3_is_refused(serve, probe):
    _, endpoint, _ = start(serve, probe, "zmq+tcp")
    with plain_socket(endpoint) as old:
        greeting = b"\xff" + bytes(7) + b"\x01\x7f\x01\x05\x00\x00"
        old.sendall(greeting + frame(msgpack.packb([0, 1, "test.ping", []])))
        wait_until(lambda: has_ended(old), "the refusal")
