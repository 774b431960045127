"""Peers that do not read, flood, or use up descriptors: the router stays small and serving."""

import contextlib
import resource
import socket
import time

import pytest
from harness import Stopwatch, holds_for, pack, proc, wait_until
from harness.memory import assert_peak_below

MIB = 1 << 20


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


def test_nor_is_one_over_tcp_that_frees_too_little_for_the_socket_to_be_writable(serve, probe):
    endpoint = serve.endpoint("tcp")
    client = serve(listen=[endpoint], modules=probe.modules, send_timeout="1s").connect(endpoint)
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
    client.send("probe.bytes", 16 * MIB)
    received = 0
    for _ in range(40):
        received += len(client.socket.recv(32 << 10))
        time.sleep(0.05)
    while received < 16 * MIB:
        data = client.socket.recv(MIB)
        assert data
        received += len(data)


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
