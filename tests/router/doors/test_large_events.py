"""Large and costly messages, and floods of them, cost nobody else an answer or a turn."""

import os
import signal
import socket
import uuid

import msgpack
import pytest
from harness import SANITIZED, holds_for, pack, proc, wait_until
from harness.gateway import Reply
from harness.memory import assert_peak_below
from harness.python import serve_python

MIB = 1 << 20
TYPED_UUID = msgpack.ExtType(65, b"\x03" + str(uuid.UUID(int=7)).encode())
# So slow to write as text that a few of them outlast many turns of a loop, on any machine.
COSTLY_FLOAT = 1e-300 / 3


def subscribers(pool, count, glob="big", **options):
    clients = [pool.connect() for _ in range(count)]
    for client, msgid in [(c, c.send("event.subscribe", glob, **options)) for c in clients]:
        client.answer(msgid).unwrap()
    return clients


def fire_typed(client, tag, data):
    """msgpack-python packs no negative extension type, so a stand-in is patched."""
    msgid, request = client.encode("event.fire", tag, data)
    client.write(request.replace(b"\xc7\x25\x41\x03", b"\xc7\x25\xc1\x03", 1))
    client.answer(msgid).unwrap()


def test_400_subscribers_share_one_copy_of_each_spelling(serve):
    pool = serve(router_memory="1G" if SANITIZED else "256M")
    plain, typed = subscribers(pool, 200), subscribers(pool, 200, typed=True)
    fire_typed(pool.connect(), "big", [TYPED_UUID, bytes(6 * MIB)])
    for client in plain[::50]:
        msgid = client.send("test.echo", 7)
        assert client.event() == ("big", [str(uuid.UUID(int=7)), bytes(6 * MIB)])
        assert client.answer(msgid).unwrap() == 7
    assert typed[-1].socket.recv(18).endswith(b"big\x92\xc7\x25\xc1\x03")
    status = pool.status()
    assert (status["connections"] > 400, status["events"]["missed"]) == (True, 0)
    assert_peak_below(pool.router_pid(), 80 * MIB)


def test_a_subscriber_with_events_unread_still_has_its_calls_run(serve, probe):
    pool = serve(modules=probe.modules)
    (client,) = subscribers(pool, 1)
    pool.call("event.fire", "big", bytes(6 * MIB))
    msgid = client.send("probe.run", "mine", "answer")
    probe.wait_runs("mine")
    assert client.answer(msgid).error is None


def test_small_events_that_many_leave_unread_close_nobody_and_spare_a_reader(serve):
    pool = serve(router_memory="1G" if SANITIZED else "128M", max_message="1M")
    stalled, (reader,) = subscribers(pool, 100), subscribers(pool, 1)
    for _ in range(150):
        reader.write(pack([2, "event.fire", ["big", bytes(2000)]]) * 10)
        assert [reader.event()[0] for _ in range(10)] == ["big"] * 10
    assert pool.status()["connections"] > 101
    assert stalled[0].call("test.ping") is True
    assert_peak_below(pool.router_pid(), 64 * MIB)


def test_subscribers_that_each_sit_on_another_event_are_held_to_a_budget(serve):
    pool = serve(router_memory="1G" if SANITIZED else "128M", max_message="4M")
    publisher = pool.connect()
    stalled = [subscribers(pool, 1, f"big/{number}")[0] for number in range(60)]
    for number in range(60):
        publisher.call("event.fire", f"big/{number}", bytes(3 * MIB))
    assert stalled[0].event() == ("big/0", bytes(3 * MIB))
    assert stalled[-1].notification() == ("event.missed", [1])
    assert_peak_below(pool.router_pid(), 100 * MIB)


# The parameters of an event of a few bytes, whose plain spelling is a million empty rows.
HEADER = pack(["array", "C", [1_000_000, 0], "|u1"])
ROWS = b"\x0a" + len(HEADER).to_bytes(4, "big") + HEADER
COSTLY_EVENT = b"\x92" + pack("big") + bytes([0xC7, len(ROWS), 0xC1]) + ROWS


def test_events_that_are_costly_to_spell_wait_in_line_and_calls_go_past(serve):
    endpoint = serve.endpoint()
    pool = serve(listen=[endpoint])
    subscribers(pool, 1)
    costly = b"\x93\x02" + pack("event.fire") + COSTLY_EVENT
    clients = [pool.connect(endpoint) for _ in range(60)]
    for client in clients:
        client.call("test.ping")
    before, router = pool.status(), pool.router_pid()
    observers = [pool.connect(), pool.connect()]
    for observer in observers:
        observer.call("test.ping")
    # All are read in one turn, and the flood before one of the observers.
    os.kill(router, signal.SIGSTOP)
    wait_until(lambda: proc.state(router) == "T", "the router to stop")
    asked = [observers[0].send("pool.status")]
    for client in clients:
        client.write(costly)
    asked.append(observers[1].send("pool.status"))
    os.kill(router, signal.SIGCONT)
    for observer, msgid in zip(observers, asked):
        assert observer.answer(msgid).unwrap()["events"]["fired"] - before["events"]["fired"] < 30
    for client in clients:
        client.call("test.ping")
    assert pool.status()["events"]["fired"] - before["events"]["fired"] == 60


def test_a_result_is_spelled_plainly_by_its_worker_and_not_by_the_router(serve):
    pool = serve_python(serve, "import numpy\ndef dates(n): return numpy.zeros(n, 'M8[ns]')")
    (worker,), router, client = pool.worker_pids(), pool.router_pid(), pool.connect()
    client.call("tasks.dates", 1)
    before = proc.cpu_seconds(worker), proc.cpu_seconds(router)
    assert len(client.call("tasks.dates", 1_000_000)) == 1_000_000
    assert proc.cpu_seconds(router) - before[1] < proc.cpu_seconds(worker) - before[0]


def test_nats_calls_are_answered_while_events_become_json(network):
    network.node("max_payload: 8MB")
    pool = network.pool(nats={"events": ["big"]})
    client, publisher = network.client(), pool.connect()
    messages = client.listen("app-events.>")
    (bridge,) = pool.worker_pids("mwpool.nats")
    publisher.write(pack([2, "event.fire", ["big", [COSTLY_FLOAT] * 100_000]]) * 2)
    publisher.call("test.ping")
    before = proc.cpu_seconds(bridge)
    assert client.call("test.ping") is True
    until_answer = proc.cpu_seconds(bridge) - before
    wait_until(lambda: len(messages) == 2, "the events")
    assert [each.subject for each in messages] == ["app-events.big"] * 2
    assert until_answer < (proc.cpu_seconds(bridge) - before) / 2


@pytest.mark.slow
def test_an_http_caller_that_leaves_replies_unread_costs_no_other_its_upload(gateway, probe):
    http = gateway({"max_body": "40M"}, modules=probe.modules)
    headers = {"Content-Type": "application/octet-stream", "Accept": "application/msgpack"}
    request = http.encode("POST", "/call/test.echo", bytes(30 * MIB), headers)
    upload = http.connect()
    upload.sendall(request[:-1])
    http.source = "127.0.0.2"
    for _ in range(16):
        hoarder = http.start("probe.bytes", 24 * MIB, headers={"Accept": headers["Accept"]})
        hoarder.recv(1, socket.MSG_PEEK)
    upload.sendall(request[-1:])
    assert Reply.read(upload).status == 200
    assert_peak_below(http.pid, 512 * MIB)


FOLLOWER = """
    import mwpool

    def follow(count):
        kept = missed = 0
        with mwpool.subscribe("big") as events:
            mwpool.fire("following")
            while kept + missed < count:
                event = events.next(20)
                kept, missed = kept + (not event.missed), missed + event.missed
        return kept
"""


def test_workers_that_read_nothing_miss_events_rather_than_gather_them(serve):
    pool = serve_python(serve, FOLLOWER, workers=2)
    (client,) = subscribers(pool, 1, "following")
    followers = []
    for _ in range(2):
        followers.append(client.send("tasks.follow", 12))
        client.event()
    workers = pool.worker_pids()
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: {proc.state(pid) for pid in workers} == {"T"}, "the workers to stop")
    for _ in range(12):
        client.call("event.fire", "big", bytes(5 * MIB))
    missed = client.call("pool.status")["events"]["missed"]
    for pid in workers:
        os.kill(pid, signal.SIGCONT)
    assert missed == 2 * 8
    assert all(2 <= answer.unwrap() <= 4 for answer in client.gather(followers))


@pytest.mark.slow
def test_400_http_streams_share_one_copy(gateway):
    http = gateway()
    streams = [http.events("?tag=big") for _ in range(400)]
    http.pool.call("event.fire", "big", "x" * (6 * MIB))
    for stream in streams[::133]:
        assert stream.next() == ("message", {"tag": "big", "data": "x" * (6 * MIB)})
    assert http.pool.status()["events"]["missed"] == 0
    assert_peak_below(http.pid, 100 * MIB)
    assert_peak_below(http.pool.router_pid(), 64 * MIB)


@pytest.mark.parametrize("count", [1, 200])
def test_http_calls_are_answered_while_events_become_json(gateway, count):
    http = gateway()
    leaver, stream = http.send("GET", "/events?tag=big"), http.events("?tag=big")
    assert leaver.recv(12) == b"HTTP/1.1 200"
    client = http.pool.connect()
    floats = [COSTLY_FLOAT] * (200_000 // count)
    client.write(pack([2, "event.fire", ["big", floats]]) * count)
    client.call("test.ping")
    before = proc.cpu_seconds(http.pid)
    assert http.call("test.ping").result is True
    until_answer = proc.cpu_seconds(http.pid) - before
    leaver.close()
    for _ in range(count):
        assert stream.next()[1]["data"] == floats
    assert until_answer < (proc.cpu_seconds(http.pid) - before) / 2


def test_a_stop_writes_the_events_that_a_stream_has_yet_to_get(gateway):
    http = gateway()
    stream = http.events("?tag=big")
    http.pool.call("event.fire", "big", [1 / 3] * 200_000)
    http.pool.signal(signal.SIGTERM)
    assert len(stream.next()[1]["data"]) == 200_000
    assert stream.next() is None


def test_a_large_answer_in_passing_outlives_smaller_ones_left_unread(serve, probe):
    pool = serve(
        modules=probe.modules, router_memory="1G" if SANITIZED else "256M", max_message="24M"
    )
    hoarders = [pool.connect() for _ in range(89 if SANITIZED else 20)]
    for client in hoarders:
        client.send("probe.bytes", 3 * MIB)
    wait_until(
        lambda: all(client.socket.recv(1, socket.MSG_PEEK) for client in hoarders), "their answers"
    )
    pool.wait_ready()
    # Only their age tells them from answers that are about to be read.
    holds_for(0.3, lambda: not pool.log_lines("dropping a connection"))
    assert len(pool.call("probe.bytes", 12 * MIB)) == 12 * MIB
    pool.wait_log("dropping a connection")
