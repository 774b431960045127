"""What a warm program is sent, and what becomes of each line that it writes."""

import json
import math

import pytest
from harness import SANITIZED, proc
from harness.jobs import finish
from harness.warm import warm

SLOW = pytest.mark.slow
ANSWER = '{"jsonrpc": "2.0", "id": ID, "result": "right"}\n'


def failure(**error):
    return '{"jsonrpc": "2.0", "id": ID, "error": ' + json.dumps(error) + "}\n"


def test_one_program_answers_every_call(serve):
    pool = serve(stdio=warm(), workers=1)
    client = pool.connect()
    pid, served = client.call("whoami")
    assert served == 1, "it was sent a request of the server's own"
    values = [None, True, -(2**63), 2**64 - 1, 0.1, math.inf, "é\n\u2028😀", b"\xff\0", {"a": [1]}]
    assert client.call("echo", *values) == values
    assert client.call("echo", params={"a": 1}) == {"a": 1}
    assert finish(client, "echo", 5)["result"] == [5]
    error = client.error("echo", {1: "a", "1": "b"})
    assert (error["code"], error["started"]) == ("bad_request", False)
    assert client.call("whoami") == [pid, 5]
    assert pool.stop() == 0
    assert pool.log_lines("saw the end")
    assert not pool.complaints()


def test_an_answer_may_be_spelled_in_many_ways(serve):
    client = serve(stdio=warm(), workers=1).connect()
    for line in (
        ANSWER.replace("\n", "\r\n"),
        "\ufeff" + ANSWER,
        "\n\r\n \t" + ANSWER.replace("\n", "  \n"),
        '{"result":"right","id":ID}\n',
        '{"id": ID.0, "result": "right", "error": null}\n',
        '{"id": ID, "method": "raw", "result": "right"}\n',
    ):
        assert client.call("raw", line) == "right", line
    assert client.call("raw", '{"jsonrpc": "2.0", "id": ID}\n') is None


def test_other_lines_go_to_the_log_and_answer_nothing(serve):
    pool = serve(stdio=warm(), workers=1)
    client = pool.connect()
    noise = [
        "plain \x1b[31m%s words\0and more",
        '{"level": "info", "id": ID}',
        '{"jsonrpc": "2.0", "id": OLD, "result": "stale"}',
        '{"jsonrpc": "2.0", "id": "ID", "result": "quoted"}',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": 1, "message": "nobody\'s"}}',
        '{"jsonrpc": "2.0", "method": "stream.item", "params": [OLD, "late"]}',
        '{"jsonrpc": "2.0", "id": ID, "method": "raw", "params": ["mirrored"]}',
        'sending {"id": ID, "result": "debug"}',
        "{unbalanced",
    ]
    twice = ANSWER + ANSWER.replace("right", "second")
    assert client.call("raw", "\n".join(noise) + "\n" + twice, "on stderr\r\n") == "right"
    assert client.call("echo", 1) == [1]
    for word in ("level", "stale", "quoted", "nobody", "late", "mirrored", "debug", "second"):
        pool.wait_log(" info ", word)
    assert pool.log_lines("%s words and more", "method=raw")
    assert pool.log_lines(": on stderr ", "method=raw")
    assert "\x1b" not in pool.log


def test_an_error_object_is_a_handler_error_with_a_status(gateway):
    door = gateway(stdio=warm(), workers=1)
    reply = door.call("raw", failure(code=7, message="no luck", data={"left": [0]}))
    assert reply.refusal == (500, "handler")
    assert {name: reply.error[name] for name in ("message", "type", "data")} == {
        "message": "no luck",
        "type": "7",
        "data": {"left": [0]},
    }
    assert door.call("raw", failure(code=404, message="gone")).refusal == (404, "handler")
    client = door.pool.connect()
    for error, status in (
        ({"code": -32602}, 400),
        ({"code": -32601}, 501),
        ({"code": -32603}, None),
        ({"code": 404}, 404),
        ({"code": -32602, "status": 422}, 422),
        ({"code": 200, "status": 302}, None),
    ):
        got = client.error("raw", failure(message="m", **error))
        assert (got["code"], got.get("status")) == ("handler", status), error
    assert client.error("raw", '{"id": ID, "error": "just text"}\n')["message"] == "just text"


def test_an_answer_that_cannot_be_read_fails_at_once(serve):
    client = serve(stdio=warm(), workers=1).connect()
    pid, _ = client.call("whoami")
    for result in (b"NaN", b'"\xff"', b'{"a": 1, "a": 2}', b"[" * 40 + b"]" * 40, b"9" * 30):
        error = client.error("raw", b'{"id": ID, "result": %s}\n' % result)
        assert (error["code"], error["type"]) == ("handler", "bad_result"), result
    assert client.call("whoami")[0] == pid


def test_a_request_that_the_program_cannot_parse_fails_alone(serve):
    client = serve(stdio=warm(), workers=1).connect()
    line = '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}\n'
    first, second = client.gather([client.send("raw", line * 5000), client.send("echo", 1)])
    assert (first.code, first.error["type"]) == ("handler", "-32700")
    assert second.unwrap() == [1]


def test_long_lines_take_bounded_memory(serve):
    pool = serve(stdio=warm(), workers=1, max_message="256K")
    client = pool.connect()
    (worker,) = pool.worker_pids()
    before = proc.memory(worker, "VmHWM")
    assert len(client.call("large", '{"id": ID, "result": "', 250_000, '"}\n')) == 250_000
    for size in (300_000, 500_000, 40_000_000):
        assert client.error("large", '{"id": ID, "result": "', size, '"}\n')["code"] == "too_large"
    assert client.error("large", '{"result": "', 2_000_000, '", "id": ID}\n')["code"] == "too_large"
    assert client.call("large", "start", 40_000_000, "end\n" + ANSWER) == "right"
    assert client.call("large", '{"log": "', 2_000_000, '"}\n' + ANSWER) == "right"
    pool.wait_log("startxxx", "x [...] x", "xxxend")
    assert pool.worker_pids() == {worker}
    if not SANITIZED:
        assert proc.memory(worker, "VmHWM") - before < 16 << 20


def test_much_output_does_not_block_a_large_request(serve):
    client = serve(stdio=warm(), workers=1).connect()
    text = "z" * 4_000_000
    sent = [client.send("chatter", 4_000_000), client.send("echo", text)]
    assert [answer.unwrap() for answer in client.gather(sent)] == [None, [text]]


@pytest.mark.slow
def test_progress_restarts_the_stall_timeout(serve):
    pool = serve(stdio=warm(), workers=1, methods={"beat": {"stall_timeout": "600ms"}})
    assert pool.call("beat", 16, 0.05) == 16


@pytest.mark.parametrize(
    ("mode", "call", "advice"),
    [
        ("printing", ["echo"], "it probably buffers its standard output"),
        pytest.param("", ["raw", ANSWER.strip()], "end each answer with a newline", marks=SLOW),
        pytest.param(
            "",
            ["raw", '{\n"id": ID,\n"result": 1\n}\n'],
            "one JSON object on a line of its own",
            marks=SLOW,
        ),
    ],
    ids=["buffered", "no-newline", "indented"],
)
def test_a_common_mistake_is_named(serve, mode, call, advice):
    # This Python is run with -I, and so ignores PYTHONUNBUFFERED.
    error = serve(stdio=warm(mode), workers=1, timeout="400ms").connect().error(*call)
    assert error["code"] == "wedged"
    assert advice in error["message"]
