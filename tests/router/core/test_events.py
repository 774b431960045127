"""The event bus, over the wire."""

import os
import signal

import pytest
from harness import pack, proc, wait_until


def subscriber(pool, *globs, endpoint=None, **options):
    client = pool.connect(endpoint, **options)
    for glob in globs:
        client.call("event.subscribe", glob)
    return client


def tags_before(client, last):
    return list(iter(lambda: client.event()[0], last))


@pytest.mark.parametrize("kind", ["tcp", "zmq+tcp"])
def test_a_subscriber_gets_what_its_globs_match_once_each(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint])
    client = subscriber(pool, "job/*", "job/1/*", "user/?", "end", endpoint=endpoint)
    publisher = pool.connect(endpoint)
    for tag in ("job/1/done", "jobs", "user/7", "user/77", "JOB/2", "job/", "ending", "end"):
        publisher.call("event.fire", tag, None)
    assert tags_before(client, "end") == ["job/1/done", "user/7", "job/"]


def test_nothing_arrives_after_unsubscribing(serve):
    client = subscriber(serve(), "a", "b")
    client.call("event.unsubscribe", "a")
    client.call("event.fire", "a", 1)
    client.call("event.fire", "b", {"raw": b"\xff"})
    assert client.event() == ("b", {"raw": b"\xff"})


def test_each_publishers_order_is_kept_for_every_subscriber(serve):
    pool = serve()
    clients = [subscriber(pool, "from/*") for _ in range(3)]
    publishers = {f"from/{name}": pool.connect() for name in "ab"}
    for number in range(1000):
        for tag, publisher in publishers.items():
            publisher.notify("event.fire", tag, number)
    for client in clients:
        events = [client.event() for _ in range(2000)]
        for publisher in publishers:
            assert [data for tag, data in events if tag == publisher] == list(range(1000))


def test_a_handlers_events_arrive_in_order(serve, probe):
    client = subscriber(serve(modules=probe.modules), "probe/*")
    assert client.call("probe.fire", "probe/count", 200) == 200
    assert [client.event() for _ in range(200)] == [("probe/count", n) for n in range(200)]


def test_only_the_pool_fires_its_own_tags(serve, probe):
    client = subscriber(serve(modules=probe.modules), "mwpool/incident", "end")
    assert client.error("event.fire", "mwpool/incident", {})["code"] == "denied"
    client.notify("event.fire", "mwpool/incident", {})
    assert client.call("probe.fire", "mwpool/incident", 1) == 0
    client.call("event.fire", "end", None)
    assert tags_before(client, "end") == []


def test_malformed_event_calls_are_refused(serve):
    client = serve().connect()
    for call in (["event.fire"], ["event.fire", 7, 7], ["event.subscribe"], ["event.subscribe", 7]):
        assert client.error(*call)["code"] == "bad_request"


def test_a_glob_full_of_stars_does_not_hold_the_router(serve):
    client = subscriber(serve(), "*a" * 40 + "b", "end")
    client.call("event.fire", "a" * 200, None)
    client.call("event.fire", "end", None)
    assert tags_before(client, "end") == []


@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_a_stalled_subscriber_holds_up_nobody_and_learns_exactly_what_it_missed(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint])
    stalled = subscriber(pool, "n", endpoint=endpoint, **({} if kind == "unix" else {"rcvhwm": 1}))
    lively = subscriber(pool, "n")
    total = 1000
    for number in range(total):
        lively.call("event.fire", "n", [number, bytes(1 << 16)])
        assert lively.event()[1][0] == number
    expected = missed = 0
    while expected < total:
        method, params = stalled.notification()
        if method == "event.missed":
            expected += params[0]
            missed += params[0]
        else:
            assert params[1][0] == expected
            expected += 1
    assert expected == total
    assert 0 < missed == pool.status()["events"]["missed"]
    lively.call("event.fire", "n", "again")
    assert stalled.event() == ("n", "again")


def test_a_subscriber_that_left_is_forgotten(serve):
    pool = serve()
    publisher = pool.connect()
    for _ in range(20):
        subscriber(pool, "*").close()
        publisher.call("event.fire", "tag", 1)
    wait_until(lambda: publisher.call("pool.status")["connections"] == 1)


def test_the_pool_announces_a_workers_end_and_its_replacement(serve):
    pool = serve(workers=1)
    client = subscriber(pool, "mwpool/worker/*")
    old = client.call("test.pid")
    os.kill(old, signal.SIGKILL)
    events = dict(client.event() for _ in range(2))
    assert events["mwpool/worker/gone"]["pid"] == old
    assert events["mwpool/worker/started"]["pid"] == client.call("test.pid")
    assert {data["pool"] for data in events.values()} == {"default"}


def test_the_pool_announces_an_incident(serve):
    client = subscriber(serve(modules=["fault"], timeout="200ms"), "mwpool/incident")
    error = client.error("fault.block")
    _, incident = client.event()
    assert (incident["id"], incident["kind"]) == (error["incident"], "wedged")


def test_the_pool_announces_progress(serve, probe):
    client = subscriber(serve(modules=probe.modules), "mwpool/progress")
    client.call("probe.progress", 3, 0.01, "answer")
    reports = [client.event()[1] for _ in range(3)]
    assert [report["data"] for report in reports] == [0, 1, 2]
    assert len({report["request"] for report in reports}) == 1


def test_costly_globs_are_limited_and_a_flood_against_them_holds_up_nobody(serve):
    pool = serve()
    greedy = subscriber(pool, *(f"*{'a' * 500}{n}" for n in range(4)))
    assert greedy.error("event.subscribe", f"*{'a' * 500}4")["code"] == "too_large"
    assert greedy.call("event.subscribe", "a" * 500 + "*") is True
    assert greedy.call("event.unsubscribe", "a" * 500 + "*") is True
    first, flooder, last = clients = [pool.connect() for _ in range(3)]
    status = [client.call("pool.status") for client in clients][-1]
    # All three are read in one turn, and the flood before one of the others.
    os.kill(status["router_pid"], signal.SIGSTOP)
    wait_until(lambda: proc.state(status["router_pid"]) == "T", "the router to stop")
    asked = {first: first.send("pool.status")}
    flooder.write(pack([2, "event.fire", ["a" * 1000]]) * 60)
    asked[last] = last.send("pool.status")
    os.kill(status["router_pid"], signal.SIGCONT)
    fired = [client.answer(msgid).unwrap()["events"]["fired"] for client, msgid in asked.items()]
    assert 0 < max(fired) - status["events"]["fired"] < 60
    assert flooder.call("pool.status")["events"]["fired"] - status["events"]["fired"] >= 60
