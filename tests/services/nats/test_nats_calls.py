"""Calls and events through the NATS bridge, from plain nats-py."""

import json
import signal

import msgpack
import pytest
from harness import Stopwatch, holds_for, proc, wait_until
from harness.nats import NoResponders, PlainClient, SlowLink, reload_with
from harness.python import write_code


def test_payloads_are_json_messagepack_or_bytes(network):
    network.node()
    network.pool()
    client = network.client()
    assert client.call("test.echo", {"é": [1, None, 2.5]}) == {"é": [1, None, 2.5]}
    assert json.loads(client.request("app.test.ping").data) == {"result": True}

    packed = {"content-type": "Application/MsgPack"}
    reply = client.request("app.test.echo", msgpack.packb([b"\0\xff"]), packed)
    assert msgpack.unpackb(reply.data) == {"result": b"\0\xff"}
    assert reply.headers == {"Content-Type": "application/msgpack"}
    raw = {"Content-Type": "application/octet-stream"}
    assert client.request("app.test.echo", b"\0\xff", raw).data == b"\0\xff"


def test_bad_requests_are_refused_with_their_cause(network):
    network.node()
    network.pool()
    client = network.client()
    for data, headers, words in [
        (b"[1,", None, "JSON"),
        (b"7", None, "array or object"),
        (b"[]", {"Content-Type": "text/html"}, "Content-Type"),
        (b"[]", {"X-Timeout-Ms": "soon"}, "X-Timeout-Ms"),
        (b"[]", {"Mwpool-Meta": '{"a": 1}'}, "Mwpool-Meta"),
        (b"[]", {"traceparent": "x" * 5000}, "4096"),
    ]:
        error = json.loads(client.request("app.test.ping", data, headers).data)["error"]
        assert (error["code"], error["started"]) == ("bad_request", False)
        assert words in error["message"]
    assert client.error("no.such")["code"] == "not_found"
    assert client.error("x" * 300)["code"] == "bad_request"


def test_failures_deadlines_and_meta_cross_the_bridge(network, folder):
    network.node()
    code = write_code(folder, "import mwpool\ndef meta(): return dict(mwpool.request().meta)")
    pools = {"default": {"modules": ["test", "fault"]}, "python": {"python": str(code)}}
    network.pool(pools={name: each | {"workers": 1} for name, each in pools.items()})
    client = network.client()
    headers = {"Traceparent": "00-ab", "X-Request-Id": "r1", "Mwpool-Meta": '{"user": "ann"}'}
    meta = {"traceparent": "00-ab", "x-request-id": "r1", "user": "ann"}
    assert client.call("tasks.meta", headers=headers) == meta
    watch = Stopwatch()
    assert client.error("test.sleep", 60, headers={"X-Timeout-Ms": "200"})["code"] == "timeout"
    watch.assert_at(0.2)
    assert client.error("fault.crash")["code"] == "crashed"


@pytest.mark.parametrize("listener", [{}, {"allow": "*"}])
def test_admin_methods_and_the_bridges_connection_are_out_of_reach(network, listener):
    network.node()
    network.pool(listener=listener)
    client = network.client()
    denied = ["pool.stop", "pool.status", "pool.cancel", "event.subscribe", "event.unsubscribe"]
    denied += ["event.history", "event.mark"]
    assert {client.error(method, "x")["code"] for method in denied} == {"denied"}
    names = {method["name"] for method in client.call("pool.methods")}
    assert "test.echo" in names and not names & set(denied)


def test_allow_limits_calls_and_jobs_and_can_name_admin_methods(network):
    network.node(jetstream=True)
    pool = network.pool(listener={"allow": ["test.ping", "job.*", "pool.st[a]*", "pool.cancel"]})
    client = network.client()
    assert client.call("pool.status")["pid"] == pool.pid
    for method in ("test.echo", "pool.stop", "pool.cancel"):
        assert client.error(method, 1)["code"] == "denied"
    assert client.error("job.submit", "test.echo", [1])["code"] == "denied"
    assert client.error("job.submit", "pool.status", [])["code"] == "bad_request"


def test_a_reply_over_the_servers_limit_is_too_large(network, probe):
    network.node("max_payload: 4096")
    network.pool(modules=probe.modules)
    client = network.client()
    error = client.error("probe.bytes", 8000)
    assert (error["code"], error["started"]) == ("too_large", True)
    assert client.call("test.echo", "x" * 3900) == "x" * 3900


def test_a_message_with_no_reply_subject_is_run(network, probe):
    network.node()
    network.pool(modules=probe.modules)
    client = network.client()
    client.run(client.connection.publish("app.probe.run", b'["once", "answer"]'))
    assert len(probe.wait_runs("once")) == 1


def test_each_call_goes_to_one_of_the_servers(network, probe):
    network.node()
    pools = [network.pool(modules=probe.modules, workers=1) for _ in range(2)]
    pids = set.union(*(pool.worker_pids() for pool in pools))
    client = network.client()
    wait_until(lambda: {client.call("test.pid") for _ in range(10)} == pids, "both to serve")
    answered = [client.call("probe.run", "spread", "answer") for _ in range(50)]
    assert probe.runs("spread") == answered


def test_a_saturated_server_draws_no_work_until_it_has_room(network, probe):
    network.node()
    held, free = (
        network.pool(modules=probe.modules, workers=1, log_level="debug") for _ in range(2)
    )
    client = network.client()
    _, held_pid = probe.hold(held.connect())
    held.wait_log("leaves the queue group")
    wait_until(lambda: all(client.try_call("test.pid", timeout=1) for _ in range(10)))
    assert {client.call("test.pid") for _ in range(40)} == free.worker_pids()
    probe.release()
    wait_until(lambda: client.call("test.pid") == held_pid, "the server to draw work again")


def test_a_saturated_pool_leaves_the_other_pools_in_the_group(network, probe):
    network.node()
    pools = {"default": {"serve": "test.*"}, "slow": {"serve": "probe.*"}}
    code = {"modules": probe.modules, "workers": 1}
    pools = {name: each | code for name, each in pools.items()}
    held, free = (network.pool(pools=pools, log_level="debug") for _ in range(2))
    client = network.client()
    probe.hold(held.connect())
    held.wait_log("pool slow leaves the queue group")
    (relief,) = free.worker_pids("slow")
    wait_until(
        lambda: all(client.try_call("probe.run", "r", "answer") == relief for _ in range(20))
    )
    both = held.worker_pids() | free.worker_pids()
    wait_until(lambda: {client.call("test.pid") for _ in range(10)} == both, "both to serve")
    probe.release()


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_crowded_server_leaves_its_calls_to_another_and_loses_none(network, nodes):
    """In a cluster NATS gives every call to the server at the caller's node, while it is there."""
    far = network.cluster(nodes)[-1] if nodes > 1 else network.node()
    crowded = network.pool({"servers": []}, workers=1, log_level="debug")
    client = PlainClient(network.nodes[:1])
    network.callback(client.close)
    network.pool({"servers": []}, {"endpoint": far.endpoint()}, workers=8)
    calls = []

    def press():
        if sum(not call.done() for call in calls) < 100:
            calls.extend(client.send("test.work", 0.05) for _ in range(5))
        return len(crowded.log_lines("leaves the queue group: calls are waiting")) >= 2

    wait_until(press, "the server to leave twice")
    for call in calls:
        assert isinstance(call.exception(), NoResponders) or "result" in call.result()


def test_a_stopping_server_leaves_the_group_and_answers_what_it_has(network, probe):
    network.node()
    stopping = network.pool(modules=probe.modules)
    client = network.client()
    probe.raise_flag("held")
    held = client.send("probe.run", "held", "hold")
    (pid,) = probe.wait_runs("held")
    other = network.pool()
    stopping.signal(signal.SIGTERM)
    wait_until(lambda: all(client.try_call("test.pid") for _ in range(20)))
    assert {client.call("test.pid") for _ in range(40)} <= other.worker_pids()
    probe.release()
    assert held.result() == {"result": pid}
    assert stopping.wait_exit() == 0


def test_local_callers_never_notice_an_outage(network):
    node = network.node(start=False)
    pool = network.pool(joined=False)
    pool.wait_log("cannot connect to", node.endpoint())
    bridge = pool.worker_pids("mwpool.nats")
    assert pool.call("test.ping")
    node.start()
    client = network.client()
    pool.wait_log(f"connected to NATS at nats://{node.address}, ")
    node.stop()
    pool.wait_log("lost the connection to NATS")
    assert pool.call("test.ping")
    node.start()
    wait_until(lambda: client.try_call("test.ping"), "the bridge to come back")
    assert pool.worker_pids("mwpool.nats") == bridge and not pool.incidents()


def test_a_frozen_nats_server_holds_up_neither_the_bridge_nor_a_stop(network):
    node = network.node()
    pool = network.pool(nats={"events": "*"})
    node.signal(signal.SIGSTOP)
    local = pool.connect()
    for _ in range(60):
        local.call("event.fire", "big", "x" * 500_000)
    holds_for(1, lambda: pool.call("test.ping"))
    watch = Stopwatch()
    assert pool.stop() == 0
    watch.assert_within(3)
    assert not pool.log_lines("close_hung") and not pool.log_lines("wedged")


def test_chosen_events_are_mirrored_once_and_gaps_are_counted(network):
    network.node("max_payload: 4096")
    pool = network.pool(nats={"events": ["user/*", "*/new"]})
    messages = network.client().listen("app-events.>")
    local = pool.connect()
    for tag, data in [("other", 0), ("user/new", b"\1"), ("user/x", "x" * 5000), ("user/a *//", 3)]:
        local.call("event.fire", tag, data)
    wait_until(lambda: len(messages) >= 3, "the events")
    assert [(each.subject, json.loads(each.data)) for each in messages] == [
        ("app-events.user.new", {"tag": "user/new", "data": {"$bytes": "AQ=="}}),
        ("app-events.mwpool.missed", {"missed": 1}),
        ("app-events.user.a__._", {"tag": "user/a *//", "data": 3}),
    ]


def test_a_reload_changes_the_events_that_are_mirrored(network):
    network.node()
    pool = network.pool(nats={"events": ["old/*", "kept/*"]})
    messages = network.client().listen("app-events.>")
    assert reload_with(pool, {"events": ["*/new", "kept/*"]}).returncode == 0
    for tag in ("old/x", "kept/new", "kept/x", "last/new"):
        pool.call("event.fire", tag, 0)
    wait_until(lambda: len(messages) >= 3, "the events")
    assert [json.loads(each.data)["tag"] for each in messages] == ["kept/new", "kept/x", "last/new"]


def test_a_reload_changes_max_message_and_allow(network):
    network.node()
    pool = network.pool(max_message="64K")
    client = network.client()
    large = "x" * 200_000
    assert client.error("test.echo", large)["code"] == "too_large"
    assert reload_with(pool, max_message="1M").returncode == 0
    assert client.call("test.echo", large) == large
    assert reload_with(pool, listener={"allow": "test.echo"}, max_message="64K").returncode == 0
    assert client.error("test.echo", large)["code"] == "too_large"
    assert client.error("test.ping")["code"] == "denied"


def test_a_reload_changes_the_servers(network):
    first = network.node()
    pool = network.pool()
    second = network.node()
    assert reload_with(pool, {"servers": [second.address]}).returncode == 0
    wait_until(lambda: len(pool.log_lines("connected to NATS")) == 2, "a new connection")
    first.stop()
    network.client()


def test_a_call_that_is_on_its_way_when_the_server_stops_is_answered(network):
    link = SlowLink(network.node(), cue=b"held")
    pool = network.pool(listener={"endpoint": link.endpoint})
    client = network.client()
    assert client.call("test.echo", "held") == "held"
    wait_until(lambda: link.is_held)
    late = client.send("test.ping")
    client.run(client.connection.flush())
    workers = pool.worker_pids()
    pool.signal(signal.SIGTERM)
    wait_until(lambda: not any(map(proc.alive, workers)), "the workers to close")
    holds_for(0.2, lambda: not late.done())
    link.resume()
    error = late.result()["error"]
    assert (error["code"], error["started"]) == ("unavailable", False)
    assert pool.wait_exit() == 0


def test_calls_that_wait_for_their_batch_are_no_backlog(network):
    network.node()
    pool = network.pool(workers=1, methods={"test.batch": {"batch_wait": "60s"}})
    client = network.client()
    calls = [client.send("test.batch", n) for n in range(31)]
    wait_until(lambda: pool.pool()["queued"] == 31)
    probes = client.listen("app.>")  # a pool with a backlog looks for another server
    holds_for(1, lambda: not probes)
    calls.append(client.send("test.batch", 31))
    assert [each.result()["result"] for each in calls] == [[n, 32] for n in range(32)]
