"""Bad messages cost their sender and nobody else."""

import contextlib
import random
import time

import pytest
from harness import Stopwatch, pack, wait_until

ECHO_HEADER = b"\x94\x00\x01" + pack("test.echo") + b"\x91"  # msgid 1; its one argument follows
TRANSPORTS = pytest.mark.parametrize("kind", ["tcp", "zmq+tcp"])


def start(serve, kind, **settings):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], **settings)
    return pool, pool.connect(endpoint)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def sole_error(client):
    """The error for a message that was refused unread, whether or not its msgid was made out."""
    wait_until(lambda: client.poll(0.1) or client.refusals or client.answers, "an error")
    (answer,) = [*client.refusals, *client.answers.values()]
    client.refusals.clear()
    client.answers.clear()
    assert answer.error["started"] is False
    return answer.error


@TRANSPORTS
def test_a_malformed_request_is_refused_under_its_msgid(serve, kind):
    _, client = start(serve, kind)
    for rest in (
        [],
        ["test.ping"],
        [7, []],
        [None, []],
        ["test.ping", "params"],
        ["test.ping", [], "options"],
        ["test.ping", [], {"timeout_ms": "soon"}],
        ["test.ping", [], {"timeout_ms": -1}],
        ["test.ping", [], {"meta": {"trace": 7}}],
        ["test.ping", [], {}, "more"],
    ):
        msgid = client.expect()
        client.write(pack([0, msgid, *rest]))
        answer = client.answer(msgid)
        assert answer.code == "bad_request", rest
        assert answer.error["started"] is False
    assert client.call("test.ping") is True


@TRANSPORTS
def test_a_message_with_no_readable_msgid_is_refused_under_nil(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint])
    bad_msgids = [[0, msgid, "test.ping", []] for msgid in ("one", -1, 2**32, None, 1.0)]
    for message in (7, "hello", {}, [], [0], *bad_msgids):
        client = pool.connect(endpoint)
        client.write(pack(message))
        assert client.refusal().code == "bad_request", message


def test_an_unknown_method_is_named_in_its_error(serve):
    client = serve().connect()
    error = client.error("test.pong")
    assert (error["code"], error["started"]) == ("not_found", False)
    assert "test.pong" in error["message"]
    for method in ("test.ping\0", "x" * 100_000, ""):
        assert client.error(method)["code"] in ("not_found", "bad_request")


def test_a_method_name_that_is_not_utf8_does_not_spoil_the_error(serve):
    client = serve().connect()
    client.write(b"\x94\x00" + pack(client.expect(1)) + b"\xa2\xff\xfe\x90")
    assert client.answer(1).code in ("not_found", "bad_request")


def test_a_wrong_argument_is_an_error_and_not_a_crash(serve):
    pool = serve()
    pids = pool.worker_pids()
    for args in ([], ["soon"], [None], [[1]]):
        assert pool.connect().error("test.sleep", *args)["code"] == "bad_request"
    assert pool.worker_pids() == pids


def test_a_stream_that_lost_its_framing_is_told_and_closed(serve):
    _, client = start(serve, "tcp")
    client.write(b"\xc1")
    assert client.refusal().code == "bad_request"
    client.wait_closed()


def test_junk_on_the_port_costs_no_worker(serve):
    endpoint = serve.endpoint("tcp")
    pool = serve(listen=[endpoint])
    pids = pool.worker_pids()
    bystander = pool.connect(endpoint)
    chance = random.Random(1)
    junk = [b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\x02\x00\x01", b"\xff" + bytes(8) + b"\x7f"]
    for data in junk + [chance.randbytes(chance.randrange(1, 300)) for _ in range(100)]:
        with pool.connect(endpoint) as client, contextlib.suppress(OSError):
            client.write(data)
            client.half_close()
            client.wait_closed()
        assert bystander.call("test.ping") is True
    assert pool.worker_pids() == pids


def test_a_truncated_request_never_runs(serve, probe):
    pool = serve(modules=probe.modules)
    request = pack([0, 1, "probe.run", ["cut", "answer"]])
    for length in range(1, len(request)):
        with pool.connect() as client:
            client.expect(1)
            client.write(request[:length])
            client.half_close()
            client.wait_closed()
            assert all(answer.code == "bad_request" for answer in client.answers.values())
    assert probe.runs("cut") == []


def test_a_half_sent_message_is_dropped_after_send_timeout(serve):
    pool, client = start(serve, "tcp", send_timeout="300ms")
    idle = pool.connect()
    client.expect(1)
    watch = Stopwatch()
    client.write(ECHO_HEADER)
    client.wait_closed()
    watch.assert_at(0.3)
    assert idle.call("test.ping") is True


def test_a_request_sent_byte_by_byte_is_served(serve):
    _, client = start(serve, "tcp")
    value = {"text": "x" * 40, "numbers": [2**40, -1.5, 300], "raw": b"\0\1"}
    msgid, data = client.encode("test.echo", value, meta={"trace": "1"})
    for byte in data:
        client.write(bytes([byte]))
        time.sleep(0.001)
    assert client.answer(msgid).unwrap() == value


@TRANSPORTS
def test_the_size_limit_is_exact_and_named(serve, kind):
    _, client = start(serve, kind, max_message="64K")
    fits = bytes(65536 - len(ECHO_HEADER) - 3)
    client.expect(1)
    client.write(ECHO_HEADER + pack(fits))
    assert client.answer(1).unwrap() == fits
    client.expect(1)
    client.write(ECHO_HEADER + pack(fits + b"!"))
    error = client.answer(1).error
    assert error["code"] == "too_large"
    assert "max_message" in error["message"]


@pytest.mark.parametrize("marker", [b"\xc6", b"\xdb", b"\xdd", b"\xdf"], ids=bytes.hex)
def test_a_huge_claimed_length_is_refused_without_waiting_for_it(serve, marker):
    _, client = start(serve, "tcp")
    client.expect(1)
    client.write(ECHO_HEADER + marker + b"\xff\xff\xff\xff")
    assert sole_error(client)["code"] == "too_large"


def test_a_client_still_writing_an_oversized_message_gets_to_read_the_error(serve):
    _, client = start(serve, "tcp", max_message="64K")
    assert client.error("test.echo", bytes(8 << 20))["code"] == "too_large"


def test_an_oversized_result_is_an_error_and_not_a_silence(serve, probe):
    client = serve(modules=probe.modules, max_message="64K").connect()
    error = client.error("probe.bytes", 1 << 20)
    assert (error["code"], error["started"]) == ("too_large", True)
    assert client.call("test.ping") is True


@TRANSPORTS
def test_nesting_past_the_limit_is_too_large(serve, kind):
    _, client = start(serve, kind)
    assert client.call("test.echo", nested(28)) == nested(28)  # the envelope makes it 30
    assert client.error("test.echo", nested(29))["code"] == "too_large"


@TRANSPORTS
def test_bottomless_nesting_does_not_overflow_a_stack(serve, kind):
    _, client = start(serve, kind)
    client.expect(1)
    client.write(ECHO_HEADER + b"\x91" * 100_000 + b"\0")
    assert sole_error(client)["code"] == "too_large"


def test_a_bad_zeromq_frame_is_refused_and_the_peer_carries_on(serve):
    _, client = start(serve, "zmq+tcp")
    for frame in (b"", b"\xc1", ECHO_HEADER, ECHO_HEADER + b"\0trailing"):
        client.expect(1)
        client.write(frame)
        assert sole_error(client)["code"] == "bad_request", frame
    client.expect(1)
    client.write(ECHO_HEADER + b"\x07")
    assert client.answer(1).unwrap() == 7
