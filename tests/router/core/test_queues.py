"""Queues are bounded and fair, and nothing waits behind a busy worker while another is free."""

from harness import Stopwatch, wait_until


def test_a_full_queue_refuses_at_once_and_status_still_answers(serve, probe):
    pool = serve(modules=probe.modules, workers=1, queue_limit=5)
    client = pool.connect()
    probe.hold(client)
    sent = [client.send("probe.run", "queued", "answer") for _ in range(8)]
    for answer in client.gather(sent[5:]):
        assert (answer.code, answer.error["started"]) == ("overloaded", False)
    assert pool.pool()["queued"] == 5
    probe.release()
    assert [answer.code for answer in client.gather(sent[:5])] == ["ok"] * 5
    assert len(probe.runs("queued")) == 5


def test_the_queue_is_bounded_in_bytes_too(serve, probe):
    client = serve(modules=probe.modules, workers=1, queue_bytes="1M").connect()
    probe.hold(client)
    sent = [client.send("test.echo", bytes(300_000)) for _ in range(4)]
    assert client.answer(sent[3]).code == "overloaded"
    probe.release()
    assert [answer.code for answer in client.gather(sent[:3])] == ["ok"] * 3


def test_a_request_that_waits_past_queue_timeout_never_runs(serve, probe):
    client = serve(modules=probe.modules, workers=1, queue_timeout="300ms").connect()
    held, _ = probe.hold(client)
    watch = Stopwatch()
    error = client.error("probe.run", "expired", "answer")
    watch.assert_at(0.3)
    assert (error["code"], error["started"]) == ("overloaded", False)
    probe.release()
    client.answer(held).unwrap()
    client.call("test.ping")
    assert probe.runs("expired") == []


def test_one_connections_backlog_does_not_starve_another(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    greedy, modest = pool.connect(), pool.connect()
    probe.hold(greedy)
    backlog = [greedy.send("probe.note", "order", 0) for _ in range(1000)]
    wait_until(lambda: pool.pool()["queued"] == 1000, "the backlog")
    late = modest.send("probe.note", "order", 1)
    wait_until(lambda: pool.pool()["queued"] == 1001, "the latecomer")
    probe.release()
    modest.answer(late).unwrap()
    greedy.gather(backlog)
    assert probe.runs("order").index(1) < 100


def test_a_full_queue_refuses_the_connection_that_filled_it(serve, probe):
    pool = serve(modules=probe.modules, workers=1, queue_limit=100)
    greedy, modest = pool.connect(), pool.connect()
    probe.hold(greedy)
    backlog = [greedy.send("test.ping") for _ in range(100)]
    wait_until(lambda: pool.pool()["queued"] == 100, "the queue to fill")
    late = modest.send("test.ping")
    assert greedy.answer(backlog.pop()).code == "overloaded"
    probe.release()
    assert modest.answer(late).unwrap() is True
    assert {answer.code for answer in greedy.gather(backlog)} == {"ok"}


def test_one_worker_runs_a_connections_requests_in_order(serve, probe):
    client = serve(modules=probe.modules, workers=1).connect()
    client.gather([client.send("probe.note", "order", n) for n in range(1000)])
    assert probe.runs("order") == list(range(1000))


def test_requests_offered_to_a_worker_that_turns_busy_move_to_a_free_one(serve, probe):
    client = serve(modules=probe.modules).connect()
    client.gather([client.send("probe.run", "warm", "answer") for _ in range(300)])
    probe.raise_flag("held")
    actions = ["answer"] * 20 + ["hold"] + ["answer"] * 200
    sent, data = zip(*(client.encode("probe.run", "held", each) for each in actions))
    client.write(b"".join(data))
    assert {answer.code for answer in client.gather(sent[:20] + sent[21:])} == {"ok"}
    assert client.pending == {sent[20]}
    assert len(probe.wait_runs("held", len(sent))) == len(sent)
    probe.release()


def test_blocking_work_keeps_away_from_a_worker_with_deferred_work(serve, probe):
    pool = serve(modules=probe.modules)
    client = pool.connect()
    client.send("probe.defer", "deferred")
    (occupied,) = probe.wait_runs("deferred")
    pids = []
    for _ in range(60):
        wait_until(lambda: pool.workers(state="idle"), "the other worker to be free")
        pids.append(client.call("test.work", 0))
    # Not none: on a busy machine the free worker may be slow to wake, and the offer rightly moves.
    assert pids.count(occupied) < 20


def test_a_worker_takes_no_more_deferred_requests_than_its_concurrency(serve, probe):
    pool = serve(modules=probe.modules, workers=1, concurrency=3)
    client = pool.connect()
    sent = [client.send("probe.defer", "deferred") for _ in range(5)]
    probe.wait_runs("deferred", 3)
    wait_until(lambda: pool.pool()["queued"] == 2, "the rest to wait")
    assert len(probe.runs("deferred")) == 3
    client.call("pool.cancel", sent[0])
    assert len(probe.wait_runs("deferred", 4)) == 4


def test_max_in_flight_keeps_one_method_from_taking_every_worker(serve, probe):
    pool = serve(modules=probe.modules, workers=3, methods={"probe.run": {"max_in_flight": 2}})
    client = pool.connect()
    probe.raise_flag("held")
    sent = [client.send("probe.run", "held", "hold") for _ in range(6)]
    probe.wait_runs("held", 2)
    for _ in range(20):
        client.call("test.work", 0)
    assert len(probe.runs("held")) == 2
    probe.release()
    assert {answer.code for answer in client.gather(sent)} == {"ok"}


def test_a_rate_holds_for_the_whole_pool_and_for_that_method_alone(serve):
    pool = serve(workers=3, methods={"test.echo": {"rate": 20}})
    client = pool.connect()
    watch = Stopwatch()
    sent = [client.send("test.echo", n) for n in range(41)]
    client.call("test.ping")
    assert sent[-1] in client.pending
    assert [answer.unwrap() for answer in client.gather(sent)] == list(range(41))
    assert watch.elapsed >= 1.0  # even if a whole second's worth may go at once
    watch.assert_within(2.0)


def test_a_throttled_attempt_is_tried_again_unseen(serve, probe):
    assert serve(modules=probe.modules).call("probe.throttle", "tries", 2) is True
    assert len(probe.runs("tries")) == 3


def test_endless_throttling_slows_down_and_ends_at_queue_timeout(serve, probe):
    client = serve(modules=probe.modules, queue_timeout="700ms").connect()
    watch = Stopwatch()
    assert client.error("probe.throttle", "tries", 10**9)["code"] == "overloaded"
    watch.assert_at(0.7)
    assert 1 < len(probe.runs("tries")) < 100
