"""One HTTP caller, whatever it sends or leaves unread, costs no other its answer or its turn."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Stopwatch, proc, wait_until
from harness.build import SANITIZED
from harness.gateway import JSON, Reply, bearer
from harness.python import serve_python

CROWD = 20
BYTES = {"Content-Type": "application/octet-stream", "Accept": "application/octet-stream"}
EMPTY_OBJECTS = b"[[" + b"{}," * ((8 << 20) // 3 - 2) + b"{}]]"


def turn_of_newcomer(http, probe, crowd, newcomer):
    """How many of a crowd's queued calls run before one that comes after them all. Each caller is a
    source address and some headers."""
    probe.hold(http.pool.connect())
    calls = []
    for http.source, headers in [*itertools.islice(itertools.cycle(crowd), CROWD), newcomer]:
        calls.append(http.start("tasks.count", headers=headers))
        wait_until(lambda: http.pool.pool()["queued"] == len(calls))
    probe.release()
    places = [Reply.read(call).result for call in calls]
    return sorted(places).index(places[-1])


def counting_gateway(serve, gateway, probe, listener=None):
    source = """
        import itertools
        _numbers = itertools.count()
        def count():
            return next(_numbers)
    """
    start = functools.partial(serve_python, serve, source)
    return gateway(listener, start=start, modules=probe.modules, workers=1)


def test_addresses_take_turns(serve, gateway, probe):
    http = counting_gateway(serve, gateway, probe)
    turn = functools.partial(turn_of_newcomer, http, probe)
    assert turn([("127.0.0.1", {})], ("127.0.0.2", {})) <= 2
    assert turn([("127.0.0.1", {})], ("127.0.0.1", {})) == CROWD


def test_tokens_take_turns_whatever_their_addresses(folder, serve, gateway, probe):
    one, two = "x" * 300 + "1", "x" * 300 + "2"
    (folder / "tokens").write_text(f"{one}\n{two}\n")
    http = counting_gateway(serve, gateway, probe, {"auth": "token", "token_file": "tokens"})
    turn = functools.partial(turn_of_newcomer, http, probe)
    assert turn([("127.0.0.1", bearer(one))], ("127.0.0.1", bearer(two))) <= 2
    assert turn([("127.0.0.1", bearer(one))], ("127.0.0.2", bearer(one))) == CROWD


def test_a_proxy_on_loopback_names_the_caller(serve, gateway, probe):
    http = counting_gateway(serve, gateway, probe)

    def turn(header, crowd, newcomer):
        *callers, last = [("127.0.0.1", {header: value}) for value in (*crowd, newcomer)]
        return turn_of_newcomer(http, probe, callers, last)

    invented = [f"198.51.100.{number}, 192.0.2.1, 127.0.0.1" for number in range(CROWD)]
    assert turn("X-Forwarded-For", invented, "192.0.2.2") <= 2
    assert turn("X-Forwarded-For", invented, "192.0.2.1:4711") == CROWD
    network = [f'proto=https;For="[2001:db8::{number}]:4711"' for number in range(CROWD)]
    assert turn("Forwarded", network, 'for="[2001:db8:0:1::1]"') <= 2
    assert turn("Forwarded", network, 'for=unknown, for="[2001:db8::ffff]"') == CROWD


@pytest.mark.skipif(SANITIZED, reason="the sanitizers keep freed memory")
def test_json_of_many_small_values_takes_little_memory(gateway):
    http = gateway()
    before = proc.memory(http.pid, "VmHWM")
    assert http.request("POST", "/call/no.such", EMPTY_OBJECTS).refusal == (404, "not_found")
    assert proc.memory(http.pid, "VmHWM") - before < 10 * len(EMPTY_OBJECTS)


def test_a_call_behind_large_bodies_is_answered_by_its_deadline(gateway):
    http = gateway()
    request = http.encode("POST", "/call/no.such", EMPTY_OBJECTS)

    def upload(sock):
        sock.sendall(request)
        return Reply.read(sock).status

    def call_until_all_are_answered():
        watch = Stopwatch()
        reply = http.call("test.echo", "x" * 100_000, headers={"X-Timeout-Ms": 500})
        watch.assert_within(0.5)
        assert reply.status == 200 or reply.refusal == (504, "timeout")
        return all(each.done() for each in large)

    with ThreadPoolExecutor(8) as threads:
        large = [threads.submit(upload, http.connect()) for _ in range(8)]
        wait_until(call_until_all_are_answered)
    assert [each.result() for each in large] == [404] * len(large)


def test_the_deadline_counts_from_the_head(gateway):
    http = gateway()
    watch = Stopwatch()
    headers = JSON | {"X-Timeout-Ms": 200, "Content-Length": 2}
    reply = Reply.read(http.send("POST", "/call/test.ping", b"[", headers))
    watch.assert_at(0.2)
    assert reply.refusal == (504, "timeout") and not reply.error["started"]


def test_a_large_reply_of_many_values_comes_whole(gateway):
    http = gateway()
    reply = http.request("POST", "/call/test.echo", EMPTY_OBJECTS)
    assert int(reply.headers["Content-Length"]) == len(reply.body)
    assert reply.body == b'{"result":' + EMPTY_OBJECTS[1:-1] + b"}\n"


def test_clients_that_read_nothing_stall_no_other(gateway):
    http = gateway(send_timeout="10m")
    data = bytes(8 << 20)
    unread = [http.send("POST", "/call/test.echo", data, BYTES) for _ in range(4)]
    http.events("?tag=big")
    reader = http.events("?tag=big")
    for number in range(40):
        assert http.call("event.fire", "big", [number, "x" * 1_000_000]).result
        assert reader.next()[1]["data"][0] == number
    assert [Reply.read(sock).body == data for sock in unread] == [True] * len(unread)


def test_streams_share_the_text_of_an_event(gateway):
    http = gateway()
    streams = [http.events(f"?tag=[b{number}]ig") for number in range(100)]
    before = proc.memory(http.pid, "VmHWM")
    http.pool.call("event.fire", "big", "x" * 6_000_000)
    for stream in streams:
        assert len(stream.next()[1]["data"]) == 6_000_000
    assert proc.memory(http.pid, "VmHWM") - before < 100_000_000
