"""A handler's items come in order and before its one answer, at the pace of their reader."""

import os
import signal
import time

import pytest
from harness import find_module, holds_for, proc, wait_until

WAYS = ["flow.handler", "flow.thread", "flow.paused", "flow.deferred"]
ENDLESS = 1 << 60
KB = 1000


@pytest.fixture
def start(serve):
    def started(workers=2, **settings):
        return serve(modules=["test", find_module("flow")], workers=workers, **settings)

    return started


def items_of(client, msgid):
    """Takes those that have come."""
    notes = list(client.notifications)
    client.notifications.clear()
    assert {(method, params[0]) for method, params in notes} <= {("stream.item", msgid)}
    return [params[1] for _, params in notes]


def read(client, method, *args, **options):
    """All the items, and the answer."""
    msgid = client.send(method, *args, stream=True, **options)
    answer = client.answer(msgid)
    return items_of(client, msgid), answer


def numbers(items):
    return [number for number, _ in items]


def watch_closes(pool):
    watcher = pool.connect()
    watcher.call("event.subscribe", "flow/closed")
    return watcher


@pytest.mark.parametrize("kind", ["unix", "zmq+tcp"])
def test_items_come_in_order_and_then_nil(start, serve, kind):
    endpoint = serve.endpoint(kind)
    client = start(listen=[endpoint]).connect(endpoint)
    for method in WAYS:
        for count, padding in [(0, 0), (9000, 0), (30, 100 * KB), (2, 5000 * KB)]:
            items, answer = read(client, method, count, padding)
            assert (numbers(items), answer.unwrap()) == (list(range(count)), None)
            assert all(len(data) == padding for _, data in items)


def test_a_caller_that_does_not_ask_gets_the_list(start):
    client = start(max_message="1M").connect()
    for method in WAYS:
        for count in (0, 1, 15, 16, 70000):
            assert numbers(client.call(method, count)) == list(range(count))
        assert client.call(method, 1, 0, "result") == [[0, b""], "result"]
        error = client.error(method, ENDLESS, KB)
        assert (error["code"], error["started"]) == ("too_large", True)
        assert "ask for a stream" in error["message"]
    job = client.call("job.submit", "test.count", [3])
    assert client.call("job.wait", job)["result"] == [0, 1, 2]
    assert not client.notifications


def test_a_list_that_grows_is_no_stall_and_no_report_of_progress(start):
    client = start(methods={"flow.tick": {"stall_timeout": "500ms"}}).connect()
    client.call("event.subscribe", "mwpool/progress")
    assert client.call("flow.tick", 35, 20) == list(range(35))
    assert not client.notifications


def test_a_list_that_outlasts_timeout_costs_no_worker(start):
    pool = start(workers=1, timeout="600ms")
    client, first = pool.connect(), pool.worker_pids()
    error = client.error("flow.tick", 100000, 5)
    assert error["code"] == "timeout" and "ask for a stream" in error["message"]
    assert client.call("test.pid") in first
    assert client.error("flow.handler", 3, 0, "wedge")["code"] == "wedged"


def test_any_method_can_be_read_as_a_stream(start):
    client = start().connect()
    for call, wanted in [
        (("test.echo", [1, 2]), [[1, 2]]),
        (("test.echo", None), []),
        (("pool.is_command", "test.echo"), [False]),
        (("test.batch", 7), [[7, 1]]),
        (("flow.handler", 1, 0, "result"), [[0, b""], "result"]),
    ]:
        items, answer = read(client, *call)
        assert (items, answer.unwrap()) == (wanted, None)


def test_an_item_arrives_while_its_handler_still_runs(start):
    client = start().connect()
    msgid = client.send("flow.handler", 1, 0, "wedge", stream=True)
    assert client.notification() == ("stream.item", [msgid, [0, b""]])
    assert msgid not in client.answers
    client.call("pool.kill", msgid)
    assert client.answer(msgid).code == "cancelled"


@pytest.mark.parametrize(("then", "code"), [("crash", "crashed"), ("wedge", "wedged")])
def test_items_outlast_their_worker_and_are_never_sent_again(start, then, code):
    idempotent = {method: {"idempotent": True} for method in WAYS}
    client = start(timeout="400ms", methods=idempotent).connect()
    for method in ("flow.handler", "flow.deferred"):
        items, answer = read(client, method, 3000, 0, then)
        assert numbers(items) == list(range(3000))
        assert (answer.code, answer.error["attempts"]) == (code, 1)
    assert read(client, "flow.handler", 0, 0, then)[1].error["attempts"] == 2


def test_an_item_that_finds_the_ring_full_outlasts_its_worker(start):
    pool = start(workers=1)
    client, router, (worker,) = pool.connect(), pool.router_pid(), pool.worker_pids()
    msgid = client.send("flow.stopped", 9, 30 * KB, "crash", stream=True)  # the ring holds 8
    wait_until(lambda: proc.state(worker) == "T", "the handler to stop")
    os.kill(router, signal.SIGSTOP)
    try:
        wait_until(lambda: proc.state(router) == "T", "the router to stop")
        os.kill(worker, signal.SIGCONT)
        wait_until(lambda: proc.state(worker) in ("S", "Z", None), "the worker to wait or die")
    finally:
        os.kill(router, signal.SIGCONT)
    assert client.answer(msgid).code == "crashed"
    assert numbers(items_of(client, msgid)) == list(range(9))


def test_a_failure_after_an_item_says_that_the_work_ran(start):
    client = start().connect()
    for then, code, kind in [
        ("fail", "bad_request", None),
        ("throttle", "overloaded", None),
        ("garble", "handler", "bad_result"),
        ("forget", "handler", "no_answer"),
    ]:
        items, answer = read(client, "flow.paused", 2, 0, then)
        assert numbers(items) == [0, 1]
        assert (answer.code, answer.error.get("type")) == (code, kind)
        assert (answer.error["started"], answer.error["attempts"]) == (True, 1)
    assert client.error("flow.handler", 0, 0, "fail")["status"] == 422


def test_an_error_that_is_the_callers_fault_is_counted_so(start):
    pool = start()
    client = pool.connect()
    for then in ("not found", "not found", "forget"):
        assert client.error("flow.handler", 0, 0, then)["code"] == "handler"
    (method,) = (method for method in pool.pool()["methods"] if method["name"] == "flow.handler")
    assert method["errors"] == {"bad_request": 2, "handler": 1}


def test_a_handler_that_ignores_a_refused_item_does_not_succeed(start):
    items, answer = read(start().connect(), "flow.heedless", 1000, KB)
    assert numbers(items) == list(range(len(items)))
    assert "no room" in answer.error["message"]


def test_timeout_is_for_each_item_and_the_callers_deadline_for_all(start):
    pool = start(timeout="500ms")
    client = pool.connect()
    items, answer = read(client, "flow.tick", 40, 20)
    assert (items, answer.code) == (list(range(40)), "ok")
    items, answer = read(client, "flow.tick", 10000, 5, timeout_ms=200)
    assert (items, answer.code) == (list(range(len(items))), "timeout")
    assert pool.incidents() == []


@pytest.mark.parametrize("method", [*WAYS, "flow.relay", "flow.relay_deferred"])
def test_a_slow_reader_holds_its_handler_and_that_is_no_wedge(start, method):
    pool = start(workers=3, timeout="400ms")
    watcher, slow = watch_closes(pool), pool.connect()
    source = ["flow.handler"] if "relay" in method else []
    msgid = slow.send(method, *source, 20000, KB, stream=True)
    pool.wait_busy(method)

    def others_are_served():
        return watcher.call("test.ping") and not watcher.notifications

    holds_for(0.9, others_are_served)
    assert slow.answer(msgid).unwrap() is None
    assert numbers(items_of(slow, msgid)) == list(range(20000))
    assert pool.incidents() == []


def test_offers_that_lie_behind_a_paused_stream_do_not_make_it_a_wedge(start):
    pool = start(workers=1, timeout="300ms")
    client = pool.connect()
    for _ in range(50):  # so that both are known to be quick, and are offered together
        client.call("flow.paused", 0), client.call("test.ping")
    requests = [
        client.encode("flow.paused", 5000, KB, stream=True, ack=True),
        client.encode("test.ping"),
    ]
    client.write(b"".join(data for _, data in requests))
    holds_for(2.5, lambda: pool.incidents() == [])
    client.call("pool.cancel", requests[0][0])
    assert client.answer(requests[1][0]).unwrap() is True


def test_a_reader_that_acknowledges_is_sent_only_a_window_and_can_make_other_calls(start):
    client = start().connect()
    msgid = client.send("flow.deferred", 5000, KB, stream=True, ack=True)
    wait_until(lambda: client.call("test.ping") and len(client.notifications) > 900)
    holds_for(0.2, lambda: client.call("test.ping") and len(client.notifications) < 1300)
    items = []
    while msgid not in client.answers:
        items += items_of(client, msgid)
        client.notify("stream.ack", msgid, len(items))
        client.poll(0.01)
    assert numbers(items + items_of(client, msgid)) == list(range(5000))
    assert client.call("stream.ack", msgid, 1) is False
    assert client.error("stream.ack", msgid)["code"] == "bad_request"


def test_a_reader_that_takes_nothing_for_send_timeout_cancels(start):
    pool = start(send_timeout="300ms")
    watcher, client = watch_closes(pool), pool.connect()
    items, answer = read(client, "flow.handler", ENDLESS, KB, ack=True)
    assert (answer.code, numbers(items)) == ("cancelled", list(range(len(items))))
    assert "send_timeout" in answer.error["message"]
    assert watcher.event() == ("flow/closed", len(items))
    client.send("flow.paused", ENDLESS, KB, stream=True)
    assert watcher.event()[1] < 5000
    assert pool.incidents() == []


def test_a_reader_that_takes_one_item_at_a_time_is_not_cancelled(start):
    client = start(send_timeout="600ms").connect()
    msgid = client.send("flow.handler", ENDLESS, KB, stream=True, ack=True)
    taken = iter(range(1, 1000))

    def goes_on():
        time.sleep(0.02)
        return client.call("stream.ack", msgid, next(taken))

    holds_for(1.3, goes_on)
    client.call("pool.cancel", msgid)


def test_a_reader_that_leaves_cancels_through_every_level(start):
    pool = start()
    watcher = watch_closes(pool)
    for call in [*([way] for way in WAYS), ["flow.relay", "flow.paused"]]:
        with pool.connect() as client:
            client.send(*call, ENDLESS, KB, stream=True)
            client.notification()
        assert watcher.event()[0] == "flow/closed"
    wait_until(lambda: not pool.workers(state="busy"))
    assert pool.incidents() == []


@pytest.mark.parametrize("relay", ["flow.relay", "flow.relay_deferred"])
def test_a_nested_stream_gives_its_items_and_then_its_error(start, relay):
    client = start(timeout="500ms").connect()
    items, answer = read(client, relay, "flow.handler", 9000, 0, "fail")
    assert (numbers(items), answer.error["status"]) == (list(range(9000)), 422)
    items, answer = read(client, relay, "flow.tick", 35, 20)
    assert (items, answer.code) == (list(range(35)), "ok")


def test_workers_that_wait_for_each_others_streams_are_told(start):
    client = start().connect()
    assert client.error("flow.call_beside", "flow.handler", ENDLESS, KB)["code"] == "deadlock"
    assert read(client, "flow.relay", "flow.relay", "test.count", 1)[1].code == "deadlock"


def test_a_handler_that_waits_on_its_own_readers_loop_is_told(start):
    client = start(workers=1).connect()
    items, answer = read(client, "flow.relay_deferred", "flow.handler", 5000, KB)
    assert (numbers(items), answer.code) == (list(range(len(items))), "deadlock")
    items, answer = read(client, "flow.relay_deferred", "flow.paused", 5000, KB)
    assert (numbers(items), answer.code) == (list(range(5000)), "ok")


@pytest.mark.parametrize("command", ["pool.reload", "pool.stop"])
def test_a_reload_or_a_stop_ends_the_streams_that_are_left_after_one_timeout(start, command):
    pool = start(timeout="1s")
    short, endless = pool.connect(), pool.connect()
    msgid = endless.send("flow.tick", 100000, 5, stream=True)
    endless.notification()  # so its worker takes no other
    short_msgid = short.send("flow.deferred", 3000, KB, stream=True, ack=True)
    short.notification()
    pool.call(command)
    short.notify("stream.ack", short_msgid, 1)
    while short_msgid not in short.answers:
        short.poll(0.01)
        short.notify("stream.ack", short_msgid, len(short.notifications))
    assert (short.answer(short_msgid).code, len(short.notifications)) == ("ok", 2999)
    error = endless.answer(msgid).error
    assert (error["code"], error["started"]) == ("unavailable", True)


@pytest.mark.parametrize("cause", ["max_requests", "its template's death"])
def test_a_worker_that_is_replaced_with_the_same_code_finishes_its_stream(start, cause):
    pool = start(workers=1, timeout="300ms", max_requests=3 if cause == "max_requests" else 0)
    client, other, first = pool.connect(), pool.connect(), pool.worker_pids()
    msgid = client.send("flow.deferred", 20000, KB, stream=True)
    pool.wait_busy("flow.deferred")
    if cause != "max_requests":
        os.kill(*pool.template_pids(), signal.SIGKILL)
    wait_until(lambda: other.call("test.pid") not in first)
    holds_for(0.6, lambda: other.call("test.ping"))
    assert client.answer(msgid).unwrap() is None
    assert len(client.notifications) == 20000
