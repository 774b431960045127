"""Peers that do not read, flood, or use up descriptors: the router stays small and serving."""

import contextlib
import resource
import socket
import time

import pytest
import zmq
from harness import SANITIZED, Stopwatch, holds_for, pack, proc, wait_until

MIB = 1 << 20


def assert_peak_below(pid, cap):
    # ASan keeps up to 256M of freed memory aside, and shadows the rest.
    assert proc.memory(pid, "VmHWM") < (2 * cap + 400 * MIB if SANITIZED else cap)


def flood(client, data, limit):
    """Writes `data` over and over, until the server stops taking it. Returns the bytes sent."""
    sent = 0
    client.socket.settimeout(0.5)
    with contextlib.suppress(TimeoutError):
        while sent < limit:
            sent += client.socket.send(data[sent % len(data) :])
    return sent


def test_a_client_that_never_reads_is_no_longer_read(serve):
    pool = serve(queue_bytes="8M")
    request = pack([0, 1, "test.echo", [bytes(50_000)]])
    with pool.connect() as glutton:
        flood(glutton, request, 400 * MIB)
        assert pool.call("test.ping") is True
        assert_peak_below(pool.router_pid(), 64 * MIB)


def test_a_flood_of_tiny_requests_is_held_to_a_cap(serve):
    pool = serve()
    with pool.connect() as glutton:
        assert flood(glutton, pack([0, 1, "test.ping", []]) * 5000, 64 * MIB) < 64 * MIB
        assert pool.call("test.ping") is True
        assert_peak_below(pool.router_pid(), 64 * MIB)


def test_small_requests_for_large_answers_wait_for_their_reader(serve, probe):
    pool = serve(modules=probe.modules)
    client = pool.connect()
    sent, data = zip(*(client.encode("probe.bytes", MIB // 2) for _ in range(600)))
    client.write(b"".join(data))
    holds_for(0.5, lambda: pool.call("test.ping"))
    assert pool.pool()["queued"] > 0
    for msgid in sent:
        assert len(client.answer(msgid).unwrap()) == MIB // 2
    assert_peak_below(pool.router_pid(), 128 * MIB)


@pytest.mark.parametrize("kind", ["unix", "tcp"])
def test_a_stream_unread_for_send_timeout_is_closed(serve, probe, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], modules=probe.modules, send_timeout="500ms")
    observer, client = pool.connect(), pool.connect(endpoint)
    client.call("test.ping")
    watch = Stopwatch()
    msgid = client.send("probe.bytes", 16 * MIB)
    wait_until(lambda: observer.call("pool.status")["connections"] == 1, "the close")
    watch.assert_at(0.5)
    client.wait_closed()
    assert msgid in client.pending


def test_a_slow_but_steady_reader_is_not_closed(serve, probe):
    client = serve(modules=probe.modules, send_timeout="1s").connect()
    msgid = client.send("probe.bytes", 8 * MIB)
    for _ in range(15):
        client.poll()
        time.sleep(0.1)
    assert len(client.answer(msgid).unwrap()) == 8 * MIB


def test_a_zeromq_peer_past_its_backlog_has_requests_discarded_and_counted(serve, probe):
    endpoint = serve.endpoint("zmq+ipc")
    pool = serve(listen=[endpoint], modules=probe.modules)
    deaf = pool.connect(endpoint, rcvhwm=1)
    sent = 0
    while pool.status()["discarded"] == 0:
        assert sent < 4000, "a gigabyte of answers is waiting, and still nothing is discarded"
        for _ in range(20):
            deaf.send("probe.bytes", MIB // 4)
        sent += 20
        pool.call("test.ping")
    assert pool.connect(endpoint).call("test.ping") is True
    pool.wait_log("discard")
    assert_peak_below(pool.router_pid(), 160 * MIB)

    def all_accounted_for():
        for _ in range(100):
            deaf.poll(0.001)
        return len(deaf.pending) == pool.status()["discarded"]

    wait_until(all_accounted_for, "every request to be answered or counted")
    assert len(deaf.answers) >= 128
    assert deaf.call("test.ping") is True


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's own memory would pass the limit")
def test_a_router_bloated_by_a_zeromq_peer_is_replaced(serve):
    endpoint = serve.endpoint("zmq+ipc")
    pool = serve(listen=[endpoint], router_memory="64M")
    pool.router_may_restart = True
    router = pool.router_pid()
    # libzmq holds every frame of a message until the last, which this peer never sends. A libzmq
    # client would hold them back too, so the peer speaks ZMTP 3.0 itself.
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
    frame = b"\x03" + MIB.to_bytes(8, "big") + bytes(MIB)
    with pool.connect(endpoint.replace("zmq+ipc://", "unix:")) as peer:
        peer.write(greeting)
        wait_until(lambda: len(peer.socket.recv(256, socket.MSG_PEEK)) > 64, "the handshake")
        peer.write(bytes([4, len(ready)]) + ready)
        with contextlib.suppress(ConnectionError):
            for _ in range(128):
                peer.write(frame)
        wait_until(lambda: not proc.alive(router), "the router to be killed")
    pool.wait_ready()
    pool.wait_log("router_memory")
    assert pool.connect(endpoint, kind=zmq.REQ).call("test.ping") is True


@pytest.mark.parametrize("kind", ["unix", "tcp"])
def test_running_out_of_descriptors_neither_spins_nor_lasts(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], prefix=["prlimit", "--nofile=200:200"])
    router = pool.router_pid()
    regular = pool.connect(endpoint)
    regular.call("test.ping")
    crowd = [pool.connect(endpoint) for _ in range(260)]
    lines, cpu = len(pool.log_lines()), proc.cpu_seconds(router)
    holds_for(1.0, lambda: regular.call("test.ping"))
    assert len(regular.call("test.echo", bytes(2 * MIB))) == 2 * MIB  # needs descriptors itself
    assert proc.cpu_seconds(router) - cpu < 0.25
    assert len(pool.log_lines()) - lines < 10
    for client in crowd:
        client.close()
    wait_until(lambda: len(proc.descriptors(router)) < 50, "the crowd to be gone")
    assert pool.connect(endpoint).call("test.ping") is True


def test_a_descriptor_limit_lowered_under_the_router_does_not_make_it_spin(serve):
    pool = serve()
    regular = pool.connect()
    router = regular.call("pool.status")["router_pid"]
    limits = resource.prlimit(router, resource.RLIMIT_NOFILE)
    resource.prlimit(router, resource.RLIMIT_NOFILE, (max(proc.descriptors(router)), limits[1]))
    for _ in range(40):
        pool.connect()
    cpu = proc.cpu_seconds(router)
    holds_for(1.0, lambda: regular.call("test.ping"))
    assert proc.cpu_seconds(router) - cpu < 0.25
    resource.prlimit(router, resource.RLIMIT_NOFILE, limits)
    assert pool.call("test.ping") is True
