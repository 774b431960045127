"""Calls and jobs share a batch, and each keeps its own answer, deadline and blame."""

import pytest
from harness import find_module, wait_until

FULL = {"batch_wait": "30s"}  # so that nothing starts until there are 8


@pytest.fixture
def start(serve):
    def started(method=None, workers=1, **settings):
        methods = dict.fromkeys(["flow.batch", "flow.batch_deferred"], method or {})
        modules = ["test", find_module("flow")]
        return serve(modules=modules, workers=workers, methods=methods, **settings)

    return started


def orders(*given, count=8):
    return [*given, *(f"plain {n}" for n in range(len(given), count))]


def send_all(client, given, method="flow.batch"):
    return [client.send(method, order) for order in given]


def codes(client, given):
    return [answer.code for answer in client.gather(send_all(client, given))]


def watch_batches(pool):
    watcher = pool.connect()
    watcher.call("event.subscribe", "flow/batch")
    return watcher


def figures(pool):
    (default,) = (p for p in pool.call("pool.status", True)["pools"] if p["name"] == "default")
    return next(method for method in default["methods"] if method["name"] == "flow.batch")


def sizes(pool):
    return figures(pool)["batches"]


def test_a_free_worker_takes_all_that_waits_and_waits_for_nothing(start):
    pool = start()
    client, watcher = pool.connect(), watch_batches(pool)
    held = client.send("flow.batch", "outstay")
    assert watcher.event() == ("flow/batch", ["outstay"])
    callers = [pool.connect() for _ in range(11)]
    msgids = [caller.send("flow.batch", str(n)) for n, caller in enumerate(callers)]
    wait_until(lambda: pool.pool()["queued"] == 11)
    client.call("pool.cancel", held)
    results = [caller.answer(msgid).unwrap() for caller, msgid in zip(callers, msgids, strict=True)]
    assert [order for order, _ in results] == [str(n) for n in range(11)]
    assert sorted(size for _, size in results) == [3] * 3 + [8] * 8
    assert sizes(pool) == {"buckets": [[1, 1], [2, 1], [4, 2], [8, 3]], "count": 3, "sum": 12}
    wait_until(lambda: pool.workers()[0]["served"] == 12)


def test_callers_take_turns_within_a_batch(start):
    pool = start()
    flood, other, watcher = pool.connect(), pool.connect(), watch_batches(pool)
    held = flood.send("flow.batch", "outstay")
    watcher.event()
    send_all(flood, orders(count=50))
    wait_until(lambda: pool.pool()["queued"] == 50)
    other.send("flow.batch", "other")
    wait_until(lambda: pool.pool()["queued"] == 51)
    flood.call("pool.cancel", held)
    assert "other" in watcher.event()[1]


def test_batch_wait_ends_when_the_batch_is_full_or_a_caller_is_short_of_time(start):
    client = start(FULL).connect()
    for method in ("flow.batch", "flow.batch_deferred"):
        answers = client.gather(send_all(client, orders(count=16), method))
        assert [answer.unwrap() for answer in answers] == [[o, 8] for o in orders(count=16)]
    patient = client.send("flow.batch", "patient")
    assert client.call("flow.batch", "hurried", timeout_ms=1000) == ["hurried", 2]
    assert client.answer(patient).unwrap() == ["patient", 2]


def test_a_member_fails_alone_and_a_batch_for_all(start):
    client = start(FULL).connect()
    assert codes(client, orders("fail", 5)) == ["handler", "bad_request"] + ["ok"] * 6
    answers = client.gather(send_all(client, orders("fail", "fail all")))
    assert [answer.error["type"] for answer in answers] == ["one"] + ["all"] * 7
    assert len({answer.error["request"] for answer in answers}) == 8
    for answer in client.gather(send_all(client, orders("short"))):
        assert "is a list of 7, but the batch has 8" in answer.error["message"]
    assert codes(client, orders("throttle")) == ["ok"] * 8


def test_a_call_needs_just_one_argument(start):
    client = start().connect()
    assert client.call("flow.batch", params={"any_name": "x"}) == ["x", 1]
    for params in ([], ["a", "b"], {}, {"a": 1, "b": 2}):
        error = client.error("flow.batch", params=params)
        assert (error["code"], error["started"]) == ("bad_request", False)


def test_a_batch_is_no_larger_than_a_message(start):
    client = start({"batch_wait": "100ms"}, max_message="64K").connect()
    answers = client.gather(send_all(client, ["x" * 20000] * 8))
    assert max(answer.unwrap()[1] for answer in answers) == 3


def test_each_member_has_its_own_deadline_and_cancellation(start):
    pool = start(FULL)
    client, watcher = pool.connect(), watch_batches(pool)
    held, leaver, *rest = send_all(client, orders("outstay", count=7))
    hurried = client.send("flow.batch", "hurried", timeout_ms=500)
    watcher.event()
    client.call("pool.cancel", leaver)
    assert client.answer(leaver).error["started"] is True
    assert client.answer(hurried).code == "timeout"
    assert not client.answers
    client.call("pool.cancel", held)
    assert [answer.code for answer in client.gather(rest)] == ["ok"] * 5


def test_a_batch_is_cancelled_with_its_last_caller(start):
    pool = start(FULL)
    watcher = watch_batches(pool)
    with pool.connect() as client:
        send_all(client, orders("outstay all"))
        watcher.event()
    assert watcher.call("test.ping")
    assert pool.incidents() == []


@pytest.mark.parametrize(("poison", "code"), [("crash", "crashed"), ("wedge", "wedged")])
def test_an_idempotent_batch_is_split_until_only_the_guilty_request_fails(start, poison, code):
    method = FULL | {"idempotent": True, "timeout": "300ms"}
    pool = start(method, workers=2, retries=0, quarantine_after=2)
    client = pool.connect()
    given = orders("a", "b", "c", poison)
    answers = client.gather(send_all(client, given))
    guilty = answers.pop(3)
    assert [answer.unwrap()[0] for answer in answers] == [o for o in given if o != poison]
    assert guilty.code == code and guilty.error["attempts"] <= 4
    assert pool.call("pool.quarantine") == []
    incidents = pool.wait_incidents(guilty.error["attempts"])
    assert [i["request"] for i in incidents].count(guilty.error["request"]) == 1

    # It is known now, and goes alone.
    again = client.send("flow.batch", poison)
    others = [client.send("flow.batch", order, timeout_ms=4000) for order in given[4:] * 2]
    assert client.answer(again).error["attempts"] == 1
    assert {answer.code for answer in client.gather(others)} == {"ok"}
    assert client.error("flow.batch", poison)["code"] == "quarantined"
    assert len(pool.call("pool.quarantine")) == 1


def test_the_halves_of_a_deferred_batch_do_not_share_a_worker(serve):
    flow = {"modules": [find_module("flow")], "workers": 1, "retries": 0}
    flow["methods"] = {"flow.batch_later": FULL}
    client = serve(pools={"flow": flow, "other": {"modules": ["test"], "workers": 1}}).connect()
    answers = client.gather(send_all(client, orders("a", "crash"), "flow.batch_later"))
    assert [answer.code for answer in answers] == ["ok", "crashed"] + ["ok"] * 6


@pytest.mark.parametrize("callers", [1, 3])
def test_the_innocent_half_does_not_wait_out_every_split_of_the_other(start, callers):
    pool = start(FULL | {"idempotent": True}, retries=0)
    clients, watcher = [pool.connect() for _ in range(callers)], watch_batches(pool)
    clients[0].send("flow.batch", "crash")
    wait_until(lambda: pool.pool()["queued"] == 1)
    for n in range(1, 8):
        clients[n % callers].send("flow.batch", str(n))
    batches = [watcher.event()[1] for _ in range(7)]
    assert [len(batch) for batch in batches] == [8, 4, 4, 2, 2, 1, 1]


def test_a_result_that_is_too_deep_for_an_item_fails_only_its_reader(start):
    pool, deep = start(FULL), 0
    for _ in range(28):
        deep = [deep]
    client = pool.connect()
    assert client.call("test.batch", deep)[0] == deep
    error = client.error("test.batch", deep, stream=True)
    assert (error["code"], error["started"]) == ("too_large", True)
    assert pool.incidents() == []


def test_a_batch_that_is_not_idempotent_runs_once_and_nobody_is_quarantined(start):
    pool = start(FULL, quarantine_after=1)
    client = pool.connect()
    answers = client.gather(send_all(client, orders("fail", "crash")))
    assert [answer.code for answer in answers] == ["handler"] + ["crashed"] * 7
    assert {answer.error["attempts"] for answer in answers} == {1}
    assert pool.call("pool.quarantine") == []


def submit_all(client, given, **options):
    msgids = [client.send("job.submit", "flow.batch", [order], options) for order in given]
    return [answer.unwrap() for answer in client.gather(msgids)]


def test_jobs_and_calls_share_a_batch(start):
    pool = start(FULL)
    client, watcher = pool.connect(), watch_batches(pool)
    jobs = submit_all(client, ["job"] * 3)
    wait_until(lambda: figures(pool)["queued"] == 3)
    send_all(client, ["call"] * 5)
    assert set(watcher.event()[1]) == {"job", "call"}
    assert [client.call("job.wait", job)["result"][0] for job in jobs] == ["job"] * 3


@pytest.mark.parametrize("limit", [{}, {"max_in_flight": 1}])
def test_a_backlog_of_jobs_runs_in_full_batches(start, limit):
    pool = start(limit)
    client, watcher = pool.connect(), watch_batches(pool)
    held = client.send("flow.batch", "outstay")
    watcher.event()
    jobs = submit_all(client, orders(count=160))
    client.call("pool.cancel", held)
    done = [client.call("job.wait", job) for job in jobs]
    assert [job["result"][0] for job in done] == orders(count=160)
    assert {job["attempts"] for job in done} == {1}
    assert sizes(pool)["count"] < 40
