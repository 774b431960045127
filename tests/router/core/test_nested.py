"""Calls and events from inside handlers: each ends in an answer, and none hangs a worker."""

import os
import signal
import time

import pytest
from harness import SANITIZED, Stopwatch, find_module, proc, wait_until


@pytest.fixture
def start(serve):
    """Pools `a` and `b` make calls, and `leaf` serves the test modules."""

    def started(workers=1, **settings):
        nest = {"modules": [find_module("nest")], "workers": workers} | settings
        leaf = {"modules": ["test", "fault", find_module("api")], "workers": 2}
        return serve(config={"pools": {"a": nest, "b": nest, "leaf": leaf}})

    return started


@pytest.mark.parametrize("how", ["call", "call_alone", "start", "call_in_callback"])
def test_a_call_to_another_pool_gives_its_result_or_its_error(start, how):
    client = start().connect()
    large = os.urandom(300_000)
    assert client.call(f"a.{how}", "test.echo", large) == large
    error = client.error(f"a.{how}", "api.fail", 5)
    assert (error["code"], error["type"], error["data"]) == ("handler", "teapot", [5])
    error = client.error(f"a.{how}", "no.such")
    assert (error["code"], error["started"]) == ("not_found", True)


def test_blocking_calls_nested_inside_a_running_loop_never_hang(start):
    pool = start(workers=2)
    client = pool.connect()
    msgids = [client.send("a.call_in_callback", "b.call", "test.echo", n) for n in range(300)]
    assert [answer.unwrap() for answer in client.gather(msgids)] == list(range(300))
    assert pool.incidents() == []


def test_a_lone_worker_that_waits_for_itself_is_told_at_once(start):
    client = start().connect()
    assert client.error("a.call", "a.callbacks")["code"] == "deadlock"
    assert client.error("a.call", "b.call", "a.callbacks")["code"] == "deadlock"
    assert client.call("a.start", "a.callbacks") == 0


def test_every_worker_waiting_on_its_own_pool_answers_each_caller(start):
    pool = start(workers=3)
    client, pids = pool.connect(), pool.worker_pids("a")
    answers = client.gather([client.send("a.call", "a.call", "test.ping") for _ in range(200)])
    assert {answer.code for answer in answers} <= {"ok", "deadlock"}
    assert client.call("a.call", "a.call", "test.ping") is True
    assert pool.worker_pids("a") == pids


def test_a_call_inherits_meta_and_a_deadline_that_leaves_time_to_answer(start):
    pool = start(timeout="1s")
    client = pool.connect()
    info = client.call("a.call", "api.info", meta={"trace": "t1"})
    assert info["meta"] == {"trace": "t1"}
    assert info["deadline_ns"] - time.monotonic_ns() < 1e9
    watch = Stopwatch()
    assert client.error("a.call", "test.sleep", 60)["code"] == "timeout"
    watch.assert_within(1)
    assert pool.incidents() == []


def test_a_cancel_reaches_the_calls_that_a_request_made(start):
    pool = start()
    client = pool.connect()
    client.call("event.subscribe", "nest/answered")
    msgid = client.send("a.call", "test.sleep", 60)
    pool.wait_busy("test.sleep", pool="leaf")
    client.call("pool.cancel", msgid)
    assert client.answer(msgid).code == "cancelled"
    assert client.event()[1] == "cancelled"
    assert client.error("a.start_and_cancel", "test.sleep", 60)["code"] == "cancelled"
    wait_until(lambda: not pool.workers("leaf", "busy"), "the sleepers to let go")


def test_a_callees_crash_is_an_answer_and_spares_the_caller(start):
    pool = start()
    pids = pool.worker_pids("a")
    assert pool.connect().error("a.call", "fault.exit")["code"] == "crashed"
    assert pool.worker_pids("a") == pids


def test_a_blocking_wait_runs_no_callback_and_loses_none(start):
    pool = start()
    assert pool.call("a.reenter") == 0
    wait_until(lambda: pool.call("a.callbacks") == 2, "both callbacks to run afterwards")


def test_a_malformed_call_is_refused_in_the_worker(start):
    messages = start().call("a.bad_calls")
    reasons = ["method's name", "array or a map", "valid MessagePack", "map of strings"]
    assert all(reason in message for reason, message in zip(reasons, messages, strict=True))


def test_a_handler_waits_for_one_event_and_no_longer_than_it_may(start):
    pool = start(timeout="1s")
    client = pool.connect()
    client.call("event.subscribe", "nest/waiting")
    msgid = client.send("a.await_event", "door/*")
    client.event()
    client.call("event.fire", "window/1", 0)
    client.call("event.fire", "door/1", {"open": True})
    assert client.answer(msgid).unwrap() == ["door/1", {"open": True}]
    assert client.call("a.await_event", "door/*", 20) == "timeout"
    answer = client.ask("a.await_event", "door/*")
    assert "timeout" in (answer.result, answer.code)  # the router's, if the worker is starved
    assert client.call("a.callbacks") == 0


def test_a_subscription_that_is_not_read_is_bounded_and_counts_its_gap(start):
    client = start().connect()
    assert client.call("a.start_hoarding")
    for answer in client.gather(
        [client.send("event.fire", "flood", bytes(20_000)) for _ in range(1000)]
    ):
        answer.unwrap()
    kept, missed = client.call("a.count_hoard", 1000)
    assert kept + missed == 1000
    assert 0 < kept < 1000


def test_firing_in_the_middle_of_a_request_never_waits_for_the_bus(start, folder):
    pool = start()
    client, router = pool.connect(), pool.router_pid()
    msgid = client.send("a.flood", 20_000)
    pool.wait_busy("a.flood", pool="a")
    os.kill(router, signal.SIGSTOP)
    try:
        (folder / "go").touch()
        wait_until((folder / "fired").exists, "the handler to finish with the router stopped")
    finally:
        os.kill(router, signal.SIGCONT)
    assert 0 < client.answer(msgid).unwrap() < 20_000


@pytest.mark.skipif(SANITIZED, reason="ASan keeps freed memory, and checks for leaks itself")
def test_calls_leave_nothing_behind_whether_they_succeed_or_fail(start):
    pool = start()
    client = pool.connect()
    (worker,) = pool.worker_pids("a")

    def churn(rounds):
        calls = [(how, to) for how in ("a.call", "a.start") for to in ("test.ping", "no.such")]
        for _ in range(rounds):
            client.gather([client.send(*call) for call in calls * 100])
        return proc.memory(worker, "RssAnon"), proc.descriptors(worker)

    memory, descriptors = churn(5)
    memory_after, descriptors_after = churn(20)
    assert descriptors_after == descriptors
    assert memory_after - memory < 256 * 1024


def test_a_service_subscribes_at_boot_and_finishes_its_calls_before_it_closes(serve):
    service = {"modules": [find_module("service")], "workers": 1}
    pool = serve(config={"pools": {"own": service, "leaf": {"modules": ["test"], "workers": 1}}})
    pool.wait_log("mw_call cannot be used before the worker is ready")
    client = pool.connect()
    client.call("event.subscribe", "service/done")
    client.call("event.fire", "service/order", ["tea"])
    assert client.event()[1] == "tea"
    client.call("service.retire")
    pool.wait_log("awaited call: ok")
    pool.wait_log("abandoned call: cancelled")
