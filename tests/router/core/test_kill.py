"""pool.kill: a caller has the worker of its request killed."""

from harness import proc, wait_until


def test_a_running_request_is_killed_with_its_stack_and_never_retried(serve, probe):
    methods = {"probe.run": {"idempotent": True}}
    pool = serve(modules=probe.modules, workers=1, methods=methods, quarantine_after=1)
    client = pool.connect()
    held, worker = probe.hold(client)
    behind = client.send("test.pid")
    assert client.call("pool.kill", held) is True
    error = client.answer(held).error
    assert (error["code"], error["started"]) == ("cancelled", True)
    [incident] = client.call("pool.incidents", error["incident"])
    assert (incident["kind"], incident["account"]) == ("killed", "was killed on request")
    assert incident["request"] == error["request"]
    assert "hold_while" in incident["stack"]
    assert client.answer(behind).unwrap() != worker
    wait_until(lambda: not proc.alive(worker))
    assert probe.runs("held") == [worker]
    assert client.call("pool.quarantine") == []
    assert client.call("pool.kill", held) is False


def test_a_request_that_waits_is_only_cancelled(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    client = pool.connect()
    held, worker = probe.hold(client)
    queued = client.send("probe.run", "queued", "answer")
    assert pool.connect().call("pool.kill", held) is False
    assert client.call("pool.kill", queued) is True
    error = client.answer(queued).error
    assert (error["code"], error["started"]) == ("cancelled", False)
    probe.release()
    assert client.answer(held).unwrap() == worker
    assert client.error("pool.kill", "it")["message"] == "pool.kill takes the msgid of a request"


def test_a_worker_that_has_other_requests_is_spared(serve, probe):
    client = serve(modules=probe.modules, workers=1).connect()
    first, second = (client.send("probe.defer", "deferred") for _ in range(2))
    worker = probe.wait_runs("deferred", 2)[0]
    assert client.call("pool.kill", first) is True
    assert "incident" not in client.answer(first).error
    assert client.call("test.pid") == worker
    assert client.call("pool.kill", second) is True
    assert client.answer(second).error["incident"]


def test_a_kill_that_races_with_the_next_request_never_costs_that(serve):
    client = serve(workers=1).connect()
    for turn in range(60):
        sent = [client.send("test.work", 0.0002) for _ in range(12)]
        client.answer(sent.pop(0))
        victim = sent.pop(turn % 4)
        killed = client.call("pool.kill", victim)
        assert client.answer(victim).code == ("cancelled" if killed else "ok")
        assert {answer.code for answer in client.gather(sent)} == {"ok"}
