"""What may have run is run again only if that is safe, and poison is put aside."""

import os
import signal

import pytest
from harness import Stopwatch, proc, wait_until

IDEMPOTENT = {"probe.run": {"idempotent": True}}


@pytest.mark.parametrize(("action", "code"), [("crash", "crashed"), ("block", "wedged")])
def test_a_call_not_marked_idempotent_runs_at_most_once(serve, probe, action, code):
    client = serve(modules=probe.modules, retries=5, timeout="300ms").connect()
    error = client.error("probe.run", "once", action)
    assert (error["code"], error["started"]) == (code, True)
    client.call("test.ping")
    assert len(probe.runs("once")) == 1


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_a_request_that_kills_every_worker_is_not_retried_for_ever(serve, probe, retries):
    pool = serve(modules=probe.modules, methods=IDEMPOTENT, retries=retries, quarantine_after=0)
    client = pool.connect()
    poison = client.send("probe.run", "poison", "crash")
    wait_until(lambda: client.call("test.work", 0) and poison in client.answers)
    error = client.answer(poison).error
    assert (error["code"], error.get("attempts", 1)) == ("crashed", retries + 1)
    assert len(probe.runs("poison")) == retries + 1


def test_an_idempotent_call_survives_its_workers_death(serve, probe):
    client = serve(modules=probe.modules, methods=IDEMPOTENT).connect()
    held, first = probe.hold(client)
    os.kill(first, signal.SIGKILL)
    _, second = probe.wait_runs("held", 2)
    probe.release()
    assert client.answer(held).unwrap() == second


def test_a_wedged_attempt_is_dead_before_the_next_starts_with_a_fresh_timeout(serve, probe):
    client = serve(modules=probe.modules, methods=IDEMPOTENT, timeout="400ms").connect()
    watch = Stopwatch()
    msgid = client.send("probe.run", "twice", "block")
    first, _ = probe.wait_runs("twice", 2)
    assert not proc.alive(first)
    error = client.answer(msgid).error
    watch.assert_at(0.8)
    assert (error["code"], error["attempts"]) == ("wedged", 2)


def test_a_retry_that_never_starts_still_says_that_the_work_may_have_run(serve, probe):
    pool = serve(modules=probe.modules, methods=IDEMPOTENT, workers=1, queue_timeout="500ms")
    probe.raise_flag("hold_birth")
    assert pool.connect().error("probe.run", "once", "crash")["started"] is True
    probe.lower_flag("hold_birth")


def test_a_cancelled_request_is_not_retried(serve, probe):
    pool = serve(modules=probe.modules, methods=IDEMPOTENT, workers=1)
    client = pool.connect()
    held, pid = probe.hold(client)
    client.call("pool.cancel", held)
    os.kill(pid, signal.SIGKILL)
    probe.release()
    pool.wait_ready(without={pid})
    client.call("test.ping")
    assert probe.runs("held") == [pid]


def test_a_handlers_own_error_is_not_retried(serve, probe):
    client = serve(modules=probe.modules, methods=IDEMPOTENT).connect()
    error = client.error("probe.run", "once", "fail")
    assert (error["code"], error["type"], error["started"]) == ("handler", "ProbeError", True)
    assert len(probe.runs("once")) == 1


def test_a_repeat_killer_is_quarantined_until_cleared(serve, probe):
    pool = serve(modules=probe.modules, quarantine_after=2)
    client = pool.connect()
    errors = [client.error("probe.run", "poison", "crash") for _ in range(4)]
    assert [error["code"] for error in errors] == ["crashed"] * 2 + ["quarantined"] * 2
    assert errors[-1]["started"] is False
    assert len(probe.runs("poison")) == 2
    assert client.ask("probe.run", "other params", "answer").code == "ok"
    assert [entry["method"] for entry in client.call("pool.quarantine")] == ["probe.run"]
    client.call("pool.quarantine_clear")
    assert client.error("probe.run", "poison", "crash")["code"] == "crashed"


def test_copies_already_in_the_queue_are_quarantined_too(serve, probe):
    client = serve(modules=probe.modules, workers=1, quarantine_after=2).connect()
    sent = [client.send("probe.run", "poison", "crash") for _ in range(10)]
    assert [answer.code for answer in client.gather(sent)] == ["crashed"] * 2 + ["quarantined"] * 8


def test_a_quarantine_ends_by_itself(serve):
    client = serve(modules=["fault"], quarantine_after=1, quarantine_for="700ms").connect()
    watch = Stopwatch()
    assert client.error("fault.exit")["code"] == "crashed"
    assert client.error("fault.exit")["code"] == "quarantined"
    wait_until(lambda: client.error("fault.exit")["code"] == "crashed", "the quarantine to end")
    watch.assert_at(0.7)


def test_a_bystander_is_never_quarantined(serve, probe):
    client = serve(modules=probe.modules, workers=1, quarantine_after=1).connect()
    for number in range(1, 4):
        bystander = client.send("probe.defer", "bystander")
        probe.wait_runs("bystander", number)
        assert client.error("fault.exit", number)["code"] == "crashed"
        assert client.answer(bystander).code == "worker_lost"
