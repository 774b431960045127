"""A ZeroMQ peer that sends too much or reads too little is cut off, and nobody else pays.

The `serve` fixture fails any test in which the router is replaced.
"""

import contextlib
import os
import socket
import struct
import time

import pytest
import zmq
from harness import SANITIZED, Stopwatch, holds_for, pack, proc, wait_until
from harness.zeromq import GREETING, RawPeer, disconnects, frame, has_ended, listener, plain_socket

MIB = 1 << 20
ROUTER_MEMORY = 256 * MIB
PLAIN = pytest.mark.parametrize("kind", ["zmq+tcp", "zmq+ipc"])
ALL = pytest.mark.parametrize("kind", ["zmq+tcp", "zmq+ipc", "curve"])
NO_ASAN = pytest.mark.skipif(SANITIZED, reason="the sanitizer's own memory would pass the limit")


class Site:
    """A small router with one ZeroMQ listener, and a bystander whose call is running."""

    def __init__(self, serve, probe, kind, **settings):
        entry, self.options = listener(serve, kind)
        self.endpoint, self._probe = entry["endpoint"], probe
        usual = {"router_memory": ROUTER_MEMORY, "max_message": "8M", "queue_bytes": "16M"}
        small = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=4"}
        self.pool = serve(listen=[entry], modules=probe.modules, env=small, **(usual | settings))
        self.router = self.pool.router_pid()
        self.bystander = self.connect()
        self._held, _ = probe.hold(self.bystander)

    def connect(self, **options):
        return self.pool.connect(self.endpoint, **self.options, **options)

    def assert_unharmed(self, router_memory=ROUTER_MEMORY):
        self._probe.release()
        self.bystander.answer(self._held).unwrap()
        assert self.connect().call("test.ping") is True
        if not SANITIZED:
            assert proc.memory(self.router, "VmHWM") < router_memory


@ALL
def test_a_message_of_many_large_frames_costs_only_its_sender(serve, probe, kind):
    site = Site(serve, probe, kind)
    hog = site.connect()
    hog.call("test.ping")
    with disconnects(hog):
        hog.socket.send_multipart([bytes(7 * MIB)] * 46, copy=False)
    site.pool.wait_log("cutting off a peer that holds")
    site.assert_unharmed()


@pytest.mark.slow
@NO_ASAN
def test_46_frames_of_50m_cost_only_their_sender_under_the_default_settings(serve):
    endpoint = serve.endpoint("zmq+tcp")
    pool = serve(listen=[endpoint])
    hog, workers = pool.connect(endpoint), pool.worker_pids()
    with disconnects(hog):
        hog.socket.send_multipart([bytes(50 * MIB)] * 46, copy=False)
    assert pool.worker_pids() == workers
    assert proc.memory(pool.router_pid(), "VmHWM") < 1024 * MIB


@NO_ASAN
@PLAIN
@pytest.mark.parametrize("size", [0, 40])
def test_endless_tiny_frames_cost_only_their_sender_at_each_try(serve, probe, kind, size):
    site = Site(serve, probe, kind)
    for _ in range(4):
        with RawPeer(site.endpoint) as hog:
            assert hog.pour((bytes([1, size]) + bytes(size)) * 10_000, 400 * MIB)
    site.assert_unharmed()


@NO_ASAN
def test_tiny_frames_cannot_hide_behind_anothers_large_messages(serve, probe):
    site = Site(serve, probe, "zmq+ipc")
    large = frame(pack([2, "event.fire", ["large", bytes(4 * MIB)]]))
    with RawPeer(site.endpoint) as hog, RawPeer(site.endpoint) as uploader:
        uploader.socket.sendall(large[: 2 * MIB])
        for _ in range(200):
            uploader.socket.sendall(large[2 * MIB :] + large[: 2 * MIB])
            if hog.pour(b"\x01\x00" * 50_000, 100_000):
                break
        assert has_ended(hog.socket)
        uploader.socket.sendall(large[2 * MIB :])
        assert uploader.call("test.ping") is True
    site.assert_unharmed()


@NO_ASAN
def test_an_upload_as_fast_as_a_flood_of_tiny_frames_is_not_taken_for_it(serve, probe):
    site = Site(serve, probe, "zmq+ipc")
    large = frame(pack([2, "event.fire", ["large", bytes(7 * MIB)]]))
    with RawPeer(site.endpoint) as uploader, RawPeer(site.endpoint) as hog:
        uploader.socket.sendall(large)
        uploader.call("test.ping")
        for at in range(0, len(large), 50_000):
            uploader.socket.sendall(large[at : at + 50_000])
            hog.pour(b"\x01\x00" * 25_000, 50_000)
            time.sleep(0.005)
        assert uploader.call("test.ping") is True
        hog.wait_closed()
    site.assert_unharmed()


def test_a_whole_message_of_very_many_frames_is_skipped_and_ends_its_connection(serve, probe):
    site = Site(serve, probe, "zmq+ipc")
    with RawPeer(site.endpoint) as hog:
        hog.socket.sendall(b"\x01\x00" * 300_000)
        hog.notify("probe.run", "buried", "answer")
        hog.wait_closed()
    site.assert_unharmed()
    assert (probe.runs("buried"), site.pool.status()["discarded"]) == ([], 1)


@PLAIN
@pytest.mark.parametrize("claimed", [200 * MIB, 1 << 62])
def test_a_frame_that_claims_a_huge_size_costs_only_its_sender(serve, probe, kind, claimed):
    site = Site(serve, probe, kind)
    with RawPeer(site.endpoint) as hog:
        hog.socket.sendall(frame(b"", claimed=claimed))
        assert hog.pour(bytes(MIB), 199 * MIB)
    site.assert_unharmed()


@PLAIN
def test_a_huge_handshake_costs_only_its_sender(serve, probe, kind):
    site = Site(serve, probe, kind)
    with plain_socket(site.endpoint) as hog, pytest.raises(ConnectionError):
        hog.sendall(GREETING + b"\x06" + (250 * MIB).to_bytes(8, "big"))
        for _ in range(249):
            hog.sendall(bytes(MIB))
    site.assert_unharmed()


@PLAIN
def test_many_unfinished_messages_are_bounded_together(serve, probe, kind):
    site = Site(serve, probe, kind)
    with contextlib.ExitStack() as stack:
        hogs = [stack.enter_context(RawPeer(site.endpoint)) for _ in range(60)]
        for hog in hogs:
            hog.pour(frame(bytes(5 * MIB), claimed=6 * MIB), 6 * MIB)
        wait_until(lambda: sum(not has_ended(hog.socket) for hog in hogs) <= 13, "most to go")
        # Those that are left have stalled, so they pay before a larger message that is moving.
        time.sleep(1.5)
        assert len(site.bystander.call("test.echo", bytes(7 * MIB))) == 7 * MIB
    site.assert_unharmed()


@NO_ASAN
def test_legal_messages_that_are_moving_may_pass_the_peers_share(serve, probe):
    site = Site(serve, probe, "zmq+ipc", router_memory="1280M", send_timeout="4s")
    message = frame(pack([2, "event.fire", ["large", bytes(7 * MIB)]]))
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(RawPeer(site.endpoint)) for _ in range(54)]
        for at in range(0, len(message), MIB // 8):
            for sender in senders:
                sender.socket.sendall(message[at : at + MIB // 8])
        assert all(sender.call("test.ping") for sender in senders)


@NO_ASAN
def test_a_sender_is_not_blamed_for_a_queue_that_fills_the_router(serve, probe):
    site = Site(serve, probe, "zmq+ipc", queue_bytes="200M", workers=1)
    with RawPeer(site.endpoint) as uploader, site.pool.connect() as caller:
        message = frame(pack([2, "event.fire", ["large", bytes(7 * MIB)]]))
        for at in range(0, 175 * 40_000, 40_000):
            uploader.socket.sendall(message[at : at + 40_000])
            caller.notify("test.echo", bytes(MIB))
        wait_until(lambda: site.pool.pool()["queued"] == 175, "the queue to fill")
        holds_for(1.2, lambda: not has_ended(uploader.socket))
        uploader.socket.sendall(message[175 * 40_000 :])
        assert uploader.call("event.fire", "small", None) is True
    site.assert_unharmed()


@PLAIN
def test_a_message_unfinished_for_send_timeout_ends_its_connection(serve, probe, kind):
    site = Site(serve, probe, kind, send_timeout="500ms")
    with RawPeer(site.endpoint) as staller:
        watch = Stopwatch()
        staller.socket.sendall(frame(bytes(100_000), claimed=100_001))
        staller.wait_closed()
        watch.assert_at(0.5)
    site.pool.wait_log("unfinished", "send_timeout")
    site.assert_unharmed()


@PLAIN
def test_a_slow_but_steady_sender_is_not_cut_off(serve, probe, kind):
    site = Site(serve, probe, kind, send_timeout="1s")
    with RawPeer(site.endpoint) as client:
        msgid, request = client.encode("test.echo", bytes(150_000))
        data = frame(request)
        for at in range(0, len(data), 10_000):
            client.socket.sendall(data[at : at + 10_000])
            time.sleep(0.1)
        assert len(client.answer(msgid).unwrap()) == 150_000


@ALL
def test_handshakes_heartbeats_and_framing_are_not_taken_for_a_message(serve, probe, kind):
    site = Site(serve, probe, kind, send_timeout="300ms")
    clients = [site.connect(), site.connect(heartbeat_ivl=700, heartbeat_timeout=60_000)]
    for client in clients:
        client.call("event.subscribe", "late")
        client.gather([client.send("test.echo", bytes(n % 400)) for n in range(2000)])
        client.call("test.echo", bytes(MIB))
    holds_for(1.6, lambda: not site.pool.complaints())
    site.pool.call("event.fire", "late", None)
    assert [client.event()[0] for client in clients] == ["late", "late"]


@PLAIN
def test_a_flood_of_messages_that_are_slow_to_read_is_bounded(serve, probe, kind):
    """libzmq takes in a gigabyte a second while the router waits for a CPU, so it needs room."""
    site = Site(serve, probe, kind, router_memory=4 * ROUTER_MEMORY)
    with RawPeer(site.endpoint) as hog:
        hog.pour(frame(pack([0, 1, "no.such", [[[0]] * 500_000]])), 2400 * MIB)
    site.assert_unharmed(4 * ROUTER_MEMORY)


@NO_ASAN
def test_a_flood_of_empty_messages_is_bounded(serve, probe):
    site = Site(serve, probe, "zmq+ipc")
    with RawPeer(site.endpoint) as hog:
        assert hog.pour(bytes(20_000), 400 * MIB)
    site.assert_unharmed()


@pytest.mark.slow
def test_a_flood_from_peers_that_each_leave_at_once_is_bounded(serve, probe):
    site = Site(serve, probe, "zmq+ipc")
    message = frame(pack([2, "no.such", [[[0]] * 500_000]]))
    for _ in range(40):
        with RawPeer(site.endpoint) as hog:
            hog.pour(message, 16 * MIB)
    site.assert_unharmed()


def test_a_burst_of_notifications_faster_than_the_router_reads_loses_none(serve, probe):
    site = Site(serve, probe, "zmq+tcp")
    before = site.pool.status()["events"]["fired"]
    with RawPeer(site.endpoint) as client:
        client.socket.sendall(frame(pack([2, "event.fire", ["tick", None]])) * 200_000)
        assert client.call("test.ping") is True
    assert site.pool.status()["events"]["fired"] - before == 200_000


@ALL
def test_a_peer_that_reads_nothing_for_send_timeout_is_cut_off(serve, probe, kind):
    site = Site(serve, probe, kind, send_timeout="500ms")
    deaf = site.connect(rcvhwm=1, rcvbuf=65536)
    for _ in range(30):
        deaf.send("probe.bytes", MIB)
    site.pool.wait_log("cutting off", "read nothing", "send_timeout")
    with disconnects(deaf):
        while deaf.socket.poll(200):
            deaf.socket.recv()
    site.assert_unharmed()


@pytest.mark.parametrize(
    "kind, peers, calls, size", [("zmq+tcp", 12, 25, MIB), ("zmq+ipc", 3, 900, 1000)]
)
def test_peers_that_never_read_are_bounded_together(serve, probe, kind, peers, calls, size):
    site = Site(serve, probe, kind)
    # Each frame of an envelope costs far more than its two bytes, on the way back as well.
    request = b"\x01\x00" * 500 + frame(pack([0, 1, "probe.bytes", [size]]))
    with contextlib.ExitStack() as stack:
        for _ in range(peers):
            hog = stack.enter_context(RawPeer(site.endpoint))
            hog.pour(request, len(request) * calls)
        site.pool.wait_log("cutting off a peer that holds")
        wait_until(lambda: site.pool.pool()["queued"] == 0, "the answers")
        site.assert_unharmed()


def test_a_peer_far_behind_with_its_reading_still_gets_every_answer(serve, probe):
    endpoint = serve.endpoint("zmq+ipc")
    pool = serve(listen=[endpoint], modules=probe.modules)
    client = pool.connect(endpoint, rcvhwm=1)
    sent = [client.send("probe.bytes", MIB) for _ in range(100)]
    wait_until(lambda: sum(worker["served"] for worker in pool.workers()) > 64, "a backlog")
    sent += [client.send("probe.bytes", MIB) for _ in range(50)]
    holds_for(0.3, lambda: pool.call("test.ping"))
    assert pool.pool()["queued"] > 0
    for msgid in sent:
        assert len(client.answer(msgid).unwrap()) == MIB
    assert pool.status()["discarded"] == 0


def test_a_slow_but_steady_reader_is_not_cut_off(serve, probe):
    site = Site(serve, probe, "zmq+ipc", send_timeout="1s")
    with RawPeer(site.endpoint) as client:
        client.send("probe.bytes", MIB)
        left = MIB
        while left > 0:
            assert (data := client.socket.recv(20_000))
            left -= len(data)
            time.sleep(0.04)
    assert not site.pool.complaints()


@PLAIN
def test_connections_that_never_speak_keep_nobody_out(serve, probe, kind):
    site = Site(serve, probe, kind, prefix=["prlimit", "--nofile=400:400"])
    with contextlib.ExitStack() as stack:
        for _ in range(30):
            crowd = [stack.enter_context(plain_socket(site.endpoint)) for _ in range(20)]
            assert site.connect(kind=zmq.REQ).call("test.ping") is True
        wait_until(lambda: len(proc.descriptors(site.router)) < 260, "the excess to go")
        assert not any(map(has_ended, crowd))
        assert len(site.bystander.call("test.echo", bytes(6 * MIB))) == 6 * MIB
        site.assert_unharmed()


@PLAIN
def test_peers_past_the_limit_on_open_files_are_refused_until_there_is_room(serve, probe, kind):
    site = Site(serve, probe, kind, prefix=["prlimit", "--nofile=400:400"])
    with contextlib.ExitStack() as stack, pytest.raises(ConnectionError):
        for _ in range(400):
            stack.enter_context(RawPeer(site.endpoint)).call("test.ping")
    site.pool.wait_log("limit on open files")
    wait_until(lambda: len(proc.descriptors(site.router)) < 50, "the crowd to be gone")
    site.assert_unharmed()


@NO_ASAN
def test_peers_whose_mere_connections_would_fill_the_router_are_refused(serve, probe):
    site = Site(serve, probe, "zmq+ipc", router_memory="32M", max_message="1M")
    with contextlib.ExitStack() as stack, pytest.raises(ConnectionError):
        for _ in range(500):
            stack.enter_context(RawPeer(site.endpoint)).call("test.ping")
    site.pool.wait_log("router_memory allow 409 ZeroMQ peers")
    wait_until(lambda: len(proc.descriptors(site.router)) < 50, "the crowd to be gone")
    site.assert_unharmed()


@ALL
def test_a_large_event_is_not_copied_for_each_subscriber(serve, probe, kind):
    site = Site(serve, probe, kind)
    subscribers = [site.connect() for _ in range(100)]
    for client in subscribers:
        client.call("event.subscribe", "big")
    site.pool.call("event.fire", "big", bytes(3 * MIB))
    for client in subscribers:
        assert client.event() == ("big", bytes(3 * MIB))
    site.assert_unharmed()
    assert SANITIZED or proc.memory(site.router, "VmHWM") < 80 * MIB


def test_subscribers_that_do_not_read_an_encrypted_event_make_way(serve, probe):
    site = Site(serve, probe, "curve")
    deaf, keen = site.connect(rcvhwm=1, rcvbuf=65536), site.connect()
    deaf.call("event.subscribe", "*")
    keen.call("event.subscribe", "big")
    for tag, size in [("small", 1)] * 3 + [("big", 7 * MIB)]:
        site.pool.call("event.fire", tag, bytes(size))
    assert keen.event() == ("big", bytes(7 * MIB))
    assert [deaf.event()[0] for _ in range(4)] == ["small"] * 3 + ["big"]
    assert not site.pool.complaints()


@PLAIN
def test_a_peer_with_heartbeats_that_dies_in_a_flood_costs_only_itself(serve, probe, kind):
    """libzmq aborts if it finds a heartbeat after a failure of a connection that it had paused."""
    site = Site(serve, probe, kind)
    message = frame(pack([2, "event.fire", ["tick", [[0]] * 100]])) + b"\x04\x07\x04PING\0\0"
    for _ in range(4):
        with RawPeer(site.endpoint) as peer:
            peer.socket.sendall(message * 10_000)
            peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    site.assert_unharmed()
