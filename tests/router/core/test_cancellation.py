"""Callers that give up: by a deadline of their own, by pool.cancel, or by hanging up."""

import os
import random
import signal
import socket
import struct
import time

import pytest
from harness import PATIENCE, Stopwatch, holds_for, proc, wait_until


def test_a_request_whose_deadline_passes_in_the_queue_never_runs(serve, probe):
    client = serve(modules=probe.modules, workers=1).connect()
    probe.hold(client)
    watch = Stopwatch()
    error = client.error("probe.run", "expired", "answer", timeout_ms=200)
    watch.assert_at(0.2)
    assert (error["code"], error["started"]) == ("timeout", False)
    probe.release()
    client.call("test.ping")
    assert probe.runs("expired") == []


@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_a_request_cancelled_in_the_queue_never_runs(serve, probe, kind):
    endpoint = serve.endpoint(kind)
    client = serve(listen=[endpoint], modules=probe.modules, workers=1).connect(endpoint)
    probe.hold(client)
    queued = client.send("probe.run", "cancelled", "answer")
    client.call("pool.cancel", queued)
    error = client.answer(queued).error
    assert (error["code"], error["started"]) == ("cancelled", False)
    probe.release()
    client.call("test.ping")
    assert probe.runs("cancelled") == []


@pytest.mark.parametrize("kind", ["unix", "tcp"])
def test_a_request_whose_caller_hung_up_in_the_queue_never_runs(serve, probe, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], modules=probe.modules, workers=1)
    probe.hold(pool.connect())
    with pool.connect(endpoint) as leaver:
        leaver.send("probe.run", "abandoned", "answer")
        wait_until(lambda: pool.pool()["queued"] == 1, "the request to be queued")
        # Over TCP only a reset tells a hang-up from a half-close.
        leaver.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_until(lambda: pool.pool()["queued"] == 0, "the request to be dropped")
    probe.release()
    pool.call("test.ping")
    assert probe.runs("abandoned") == []


def test_a_hang_up_after_a_half_close_still_cancels(serve, probe):
    pool = serve(modules=probe.modules)
    with pool.connect() as leaver:
        leaver.send("probe.run", "watcher", "await_cancel")
        leaver.half_close()
        probe.wait_runs("watcher")
        holds_for(0.2, lambda: not probe.runs("told"))
    probe.wait_runs("told")


def test_a_callers_deadline_is_answered_at_once_and_kills_nobody(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    client = pool.connect()
    watch = Stopwatch()
    held, pid = probe.hold(client, timeout_ms=500)
    error = client.answer(held).error
    watch.assert_at(0.5)
    assert (error["code"], error["started"]) == ("timeout", True)
    holds_for(0.3, lambda: proc.alive(pid))
    probe.release()
    assert client.call("test.pid") == pid
    assert pool.incidents() == []


def test_a_callers_deadline_cannot_lengthen_the_pools(serve):
    client = serve(timeout="300ms").connect()
    watch = Stopwatch()
    assert client.error("test.sleep", 60, timeout_ms=2**63)["code"] == "timeout"
    watch.assert_at(0.3)


@pytest.mark.parametrize(
    "request_", [("probe.run", "watcher", "await_cancel"), ("probe.defer", "watcher")], ids=str
)
def test_a_running_handler_is_told_and_its_late_answer_reaches_nobody(serve, probe, request_):
    client = serve(modules=probe.modules, workers=1).connect()
    msgid = client.send(*request_)
    (pid,) = probe.wait_runs("watcher")
    client.call("pool.cancel", msgid)
    error = client.answer(msgid).error
    assert (error["code"], error["started"]) == ("cancelled", True)
    assert probe.wait_runs("told") == [pid]
    assert client.call("test.pid") == pid


def test_cancel_reaches_only_its_own_connection(serve, probe):
    pool = serve(modules=probe.modules)
    owner, stranger = pool.connect(), pool.connect()
    stranger.call("test.ping")
    held, _ = probe.hold(owner)
    stranger.ask("pool.cancel", held)
    probe.release()
    assert owner.answer(held).code == "ok"


def test_kill_on_cancel_ends_a_handler_that_will_not_let_go(serve, probe):
    pool = serve(modules=probe.modules, methods={"probe.run": {"kill_on_cancel": "300ms"}})
    client = pool.connect()
    held, pid = probe.hold(client)
    watch = Stopwatch()
    client.call("pool.cancel", held)
    assert client.answer(held).code == "cancelled"
    wait_until(lambda: not proc.alive(pid), "the kill")
    watch.assert_at(0.3)
    pool.wait_ready(without={pid})


def test_kill_on_cancel_spares_a_handler_that_lets_go(serve, probe):
    pool = serve(modules=probe.modules, methods={"probe.run": {"kill_on_cancel": "700ms"}})
    client = pool.connect()
    msgid = client.send("probe.run", "watcher", "await_cancel")
    (pid,) = probe.wait_runs("watcher")
    client.call("pool.cancel", msgid)
    holds_for(1.2, lambda: proc.alive(pid))


@pytest.mark.parametrize("max_requests", [0, 40])
def test_randomly_timed_cancels_lose_no_answer_and_no_slot(serve, probe, max_requests):
    pool = serve(modules=probe.modules, concurrency=4, max_requests=max_requests)
    client = pool.connect()
    chance = random.Random(3)
    sent, notes = [], {}
    for number in range(600):
        options = chance.choice([{}, {"timeout_ms": chance.randint(1, 4)}])
        method = chance.choice(["test.sleep", "test.work", "probe.note"])
        args = ["ran", number] if method == "probe.note" else [chance.random() / 1000]
        sent.append(client.send(method, *args, **options))
        if method == "probe.note":
            notes[sent[-1]] = number
        client.poll(chance.choice([0, 0, 0.001]))
        client.notify("pool.cancel", chance.choice(sent[-5:]))
    answers = client.gather(sent)
    assert {answer.code for answer in answers} <= {"ok", "cancelled", "timeout"}

    pool.wait_ready()
    for _ in range(8):
        client.send("probe.defer", "slots")
    probe.wait_runs("slots", 8)
    ran = probe.runs("ran")
    assert len(ran) == len(set(ran))
    unstarted = {each.msgid for each in answers if each.error and not each.error["started"]}
    assert not {notes[msgid] for msgid in unstarted & notes.keys()} & set(ran)


def test_a_deadline_does_not_count_from_before_its_request_was_sent(serve):
    pool = serve(router_timeout="60s")
    for subscriber in [pool.connect() for _ in range(120)]:
        globs = (f"*{'a' * 500}{number}" for number in range(4))
        subscriber.gather([subscriber.send("event.subscribe", glob) for glob in globs])
    first, flooder, last = clients = [pool.connect() for _ in range(3)]
    router = [client.call("pool.status") for client in clients][-1]["router_pid"]
    # One turn reads all three, and the costly event before one of the others.
    os.kill(router, signal.SIGSTOP)
    wait_until(lambda: proc.state(router) == "T", "the router to stop")
    worked = proc.cpu_seconds(router)
    first.notify("pool.cancel", 0)
    flooder.notify("event.fire", "a" * 1000, None)
    last.notify("pool.cancel", 0)
    os.kill(router, signal.SIGCONT)
    wait_until(lambda: proc.cpu_seconds(router) - worked > 0.03, "the long turn to be under way")
    began = time.monotonic()
    sent = {client: client.send("test.sleep", 600, timeout_ms=1000) for client in (first, last)}
    while not (first.answers or last.answers):
        first.poll(0.001)
        last.poll(0.001)
        assert time.monotonic() - began < PATIENCE
    assert time.monotonic() - began >= 1
    assert {client.answer(msgid).code for client, msgid in sent.items()} == {"timeout"}
