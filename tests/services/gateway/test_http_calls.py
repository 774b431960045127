"""Calls and events through the HTTP gateway."""

import functools
import gzip
import os
import signal

import msgpack
import pytest
from harness import Stopwatch, proc, wait_until
from harness.gateway import Reply
from harness.python import serve_python

MSGPACK = {"Content-Type": "application/msgpack"}
BYTES = "application/octet-stream"


def test_json_goes_in_by_position_or_name_and_comes_back(gateway):
    http = gateway()
    value = {"text": 'é"\n\0', "numbers": [2**64 - 1, -1, 0.1], "raw": {"$bytes": "AP8="}}
    assert http.call("test.echo", value).result == value
    assert http.post("/call/test.echo", {"x": 7}).result == 7
    assert http.request("POST", "/call/test%2Eping").result is True
    saved = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert http.request("POST", "/call/test.echo", b"\xef\xbb\xbf[1]\r\n", saved).result == 1


def test_the_reply_has_the_requests_format_unless_accept_names_another(gateway):
    http = gateway()
    echo = functools.partial(http.request, "POST", "/call/test.echo")
    reply = echo(msgpack.packb([b"\0"]), MSGPACK)
    assert reply.headers["Content-Type"] == "application/msgpack"
    assert msgpack.unpackb(reply.body) == {"result": b"\0"}
    assert msgpack.unpackb(echo(b"\x92", MSGPACK).body)["error"]["code"] == "bad_request"
    assert echo(b"\x91\x01", MSGPACK | {"Accept": "text/html, application/json"}).result == 1
    assert echo(b"\0\xff", {"Content-Type": BYTES}).result == {"$bytes": "AP8="}
    for size in (0, 300, 3_000_000):
        data = os.urandom(size)
        assert echo(data, {"Content-Type": BYTES, "Accept": BYTES}).body == data
    assert echo(b"[1]", {"Accept": BYTES}).result == 1


def test_accept_is_weighed(gateway):
    http = gateway()
    for accept, wanted in {
        "application/msgpack;q=0": "json",
        "application/msgpack; q=0, application/json": "json",
        "application/json;q=0.5, application/msgpack;q=0.9": "msgpack",
        "application/msgpack, application/json": "msgpack",
        "application/msgpack, */*": "msgpack",
        "application/msgpack;q=0.1, */*": "json",
        "application/json;Q=0.000, */*": "msgpack",
        "text/html": "json",
    }.items():
        reply = http.call("test.ping", headers={"Accept": accept})
        assert reply.headers["Content-Type"] == f"application/{wanted}", accept


def test_a_compressed_body_is_refused(gateway):
    http = gateway()
    headers = {"Content-Type": BYTES, "Content-Encoding": "gzip"}
    reply = http.request("POST", "/call/test.echo", gzip.compress(b"tea"), headers)
    assert (reply.refusal, reply.headers["Accept-Encoding"]) == ((415, "bad_request"), "identity")
    assert http.call("test.echo", 1, headers={"Content-Encoding": "identity"}).result == 1


def test_large_and_small_calls_at_once_each_get_their_own_answer(gateway):
    http = gateway()
    values = [[number] * (50_000 if number % 4 == 0 else 1) for number in range(40)]
    calls = [http.start("test.echo", value) for value in values]
    assert [Reply.read(call).result for call in calls] == values


def test_one_connection_carries_calls_refusals_and_chunked_bodies(gateway):
    http = gateway()
    sock = http.connect()
    chunked = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    for request, status in [
        (("POST", "/call/test.echo", b"[1]"), 200),
        (("POST", "/call/pool.stop", b"[1]"), 403),
        (("POST", "/call/test.echo", b"1\r\n[\r\n2\r\n1]\r\n0\r\n\r\n", chunked), 200),
        (("GET", "/nowhere"), 404),
        (("GET", "/healthz"), 200),
    ]:
        sock.sendall(http.encode(*request))
        assert Reply.read(sock).status == status


def test_each_failure_has_its_status(gateway):
    http = gateway(modules=["test", "fault"], methods={"fault.block": {"timeout": "100ms"}})
    assert http.call("test.echo").refusal == (400, "bad_request")
    assert http.call("no.such").refusal == (404, "not_found")
    assert http.call("test.sleep", 60, headers={"X-Timeout-Ms": 50}).refusal == (504, "timeout")
    assert http.call("fault.block").refusal == (504, "wedged")
    crash = http.call("fault.crash")
    assert crash.refusal == (502, "crashed")
    assert crash.error["started"] and crash.error["incident"]
    assert "Retry-After" not in crash.headers
    wrong_verb = http.get("/call/test.ping")
    assert (wrong_verb.status, wrong_verb.headers["Allow"]) == (405, "POST")


def test_a_full_queue_says_when_to_try_again(gateway, probe):
    http = gateway(modules=probe.modules, workers=1, queue_limit=1)
    probe.hold(http.pool.connect())
    waiting = http.start("test.ping")
    wait_until(lambda: http.pool.pool()["queued"] == 1)
    reply = http.call("test.ping")
    assert (reply.refusal, reply.headers["Retry-After"]) == ((503, "overloaded"), "1")
    probe.release()
    assert Reply.read(waiting).result is True


def test_trace_headers_reach_the_handler_and_its_error_comes_back(serve, gateway):
    source = """
        import mwpool
        def meta():
            return dict(mwpool.request().meta)
        def fail():
            raise KeyError("tea")
    """
    http = gateway(start=functools.partial(serve_python, serve, source))
    meta = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "x-request-id": "order 7"}
    reply = http.call("tasks.meta", headers={k.title(): v for k, v in meta.items()})
    assert (reply.result, reply.headers["X-Request-Id"]) == (meta, "order 7")
    reply = http.call("tasks.fail")
    assert (reply.refusal, reply.error["type"]) == ((500, "handler"), "KeyError")


def test_a_client_that_hangs_up_has_its_call_cancelled(gateway):
    http = gateway()
    call = http.start("test.sleep", 600)
    http.pool.wait_busy("test.sleep")
    call.close()
    cancelled = 'mwpool_requests_total{pool="default",method="test.sleep",code="cancelled"}'
    wait_until(lambda: http.metrics().get(cancelled) == 1)


def test_a_stop_answers_what_has_started_and_ends_the_streams(gateway, probe):
    http = gateway(modules=probe.modules)
    stream = http.events("?tag=mwpool/stopping")
    http.connect()
    probe.raise_flag("held")
    call = http.start("probe.run", "held", "hold")
    probe.wait_runs("held")
    http.pool.signal(signal.SIGTERM)
    assert stream.next()[1]["tag"] == "mwpool/stopping"
    assert "stopping" in http.get("/readyz").error["message"]
    assert http.call("test.ping").refusal == (503, "unavailable")
    probe.release()
    watch = Stopwatch()
    assert Reply.read(call).status == 200
    assert stream.next() is None
    assert http.pool.wait_exit() == 0
    watch.assert_within(0.3)
    assert not http.pool.log_lines("left open")


def test_a_call_that_outlasts_the_stop_is_told_so(gateway):
    http = gateway(shutdown_timeout="100ms")
    call = http.start("test.sleep", 600)
    http.pool.wait_busy("test.sleep")
    assert http.pool.stop() == 0
    assert Reply.read(call).refusal == (502, "worker_lost")


@pytest.mark.parametrize("victim", ["gateway", "router"])
def test_no_connection_is_refused_while_a_process_is_replaced(gateway, victim):
    http = gateway()
    http.pool.router_may_restart = True
    old = http.pid
    os.kill(old if victim == "gateway" else http.pool.router_pid(), signal.SIGKILL)
    wait_until(lambda: not proc.alive(old))
    assert http.call("test.ping").result is True
    wait_until(lambda: http.metrics()['mwpool_incidents_total{kind="crashed"}'] == 1)


def test_a_reload_keeps_connections_open(gateway):
    http = gateway()
    stream = http.events("?tag=mwpool/reload")
    assert http.pool.call("pool.reload")["needs_restart"] == []
    assert stream.next()[1]["data"]["ok"]


def test_a_stream_gets_what_its_glob_matches_and_text_stays_text(gateway):
    http = gateway()
    streams = [http.events("?tag=tea%2F*") for _ in range(2)]
    everything = http.events()
    assert everything.response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
    event = {"tag": "tea/\n\nevent: x", "data": "a\r\n\r\ndata: b"}
    http.call("event.fire", "coffee", 1)
    http.call("event.fire", *event.values())
    assert [stream.next() for stream in streams] == [("message", event)] * 2
    assert everything.next() == ("message", {"tag": "coffee", "data": 1})
    for query in ("?tag=", "?tag=%00", "?tags=a", "?tag=a&tag=b", "?tag=" + "a" * 1025):
        assert http.get(f"/events{query}").refusal == (400, "bad_request")


def test_a_stream_that_falls_behind_is_told_how_much_it_missed(gateway):
    http = gateway()
    slow, marker = http.events("?tag=big"), http.events("?tag=end")
    client = http.pool.connect()
    for number in range(400):
        client.call("event.fire", "big", [number, "x" * 60_000])
    wait_until(lambda: http.get("/healthz").result)
    client.call("event.fire", "end", None)
    marker.next()
    expected = gaps = 0
    while expected < 400:
        kind, event = slow.next()
        gaps += kind == "missed"
        assert kind == "missed" or event["data"][0] == expected
        expected += event.get("missed", 1)
    assert gaps > 0 and expected == 400


def test_streams_that_hang_up_give_their_subscriptions_back(gateway):
    http = gateway()
    path = "/events?tag=" + "%3F" * 1000  # the router has room for 256K of such globs
    streams = [http.send("GET", f"{path}{number}") for number in range(300)]
    assert {stream.recv(12) for stream in streams} == {b"HTTP/1.1 200", b"HTTP/1.1 413"}
    for stream in streams:
        stream.close()
    wait_until(lambda: http.metrics()["mwpool_http_connections"] == 1)
    assert http.send("GET", f"{path}more").recv(12) == b"HTTP/1.1 200"
