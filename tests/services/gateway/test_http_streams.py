"""A method's items reach an HTTP caller as they are made, at the pace at which it reads."""

import json
import os
import signal
import socket
import ssl
import subprocess

import pytest
from harness import PATIENCE, background, holds_for, proc, wait_until
from harness.gateway import (
    EVENTS,
    LINES,
    Reply,
    bearer,
    make_certificate,
    python_gateway,
    read_to_end,
)
from harness.memory import assert_peak_below
from harness.python import virtual_environment

TASKS = """
import itertools, os, time
import mwpool

def _await(flag):
    while not os.path.exists(flag):
        time.sleep(0.005)

def paced(*flags):
    for flag in flags:
        _await(flag)
        yield flag

def values(*texts):
    for text in texts:
        yield eval(text)

def refuse(after):
    yield from range(after)
    raise mwpool.HandlerError("refused", "no", status=422)

def flood(size, count=None, letter="x"):
    try:
        for number in itertools.islice(itertools.count(), count):
            yield [number, letter * size]
    finally:
        open("closed", "w").close()

def plain(value):
    return value
"""
END = {"result": None}


@pytest.fixture
def tasks(gateway, folder):
    return lambda *listener, **settings: python_gateway(
        gateway, folder, TASKS, *listener, **settings
    )


def items(*values):
    return [{"item": value} for value in values]


def test_only_a_stream_that_accept_names_and_weighs_most_is_given(gateway):
    http = gateway()
    plain = "application/json"
    for accept, expected in {
        None: plain,
        "*/*": plain,
        "text/*": plain,
        "application/*": plain,
        "text/event-streams": plain,
        f"{EVENTS};q=0": plain,
        f"{EVENTS};q=0.5, */*": plain,
        f"{plain}, {EVENTS}": plain,
        f"{LINES};q=0.4, {plain};q=0.5": plain,
        f"{LINES};q=nan": plain,
        f"{EVENTS}, {plain}": EVENTS,
        f"*/*, {EVENTS}": EVENTS,
        "Text/Event-Stream ; charset=utf-8": EVENTS,
        f"{plain};Q=0.9, {LINES}": LINES,
        f"{EVENTS};q=0.2,{LINES};q=0.3": LINES,
        f"{LINES}, {EVENTS};q=7": LINES,
    }.items():
        reply = http.call("test.count", 2, headers={"Accept": accept})
        charset = "; charset=utf-8" if expected == EVENTS else ""  # or `requests` reads Latin-1
        assert reply.headers["Content-Type"] == expected + charset, accept
        assert expected != plain or reply.result == [0, 1]
    assert http.get("/healthz", {"Accept": EVENTS}).result is True


def test_both_spellings_and_the_connection_goes_on_after_each(gateway):
    http = gateway()
    sock = http.connect()

    def ask(accept, method, params):
        sock.sendall(http.encode("POST", f"/call/{method}", params, {"Accept": accept}))
        return Reply.read(sock)

    reply = ask(LINES, "test.count", b"[2]")
    assert reply.body == b'{"item":0}\n{"item":1}\n{"result":null}\n'
    assert reply.headers["Transfer-Encoding"] == "chunked"
    assert reply.headers["X-Accel-Buffering"] == "no"
    assert reply.headers["Cache-Control"] == "no-store"
    events = ask(EVENTS, "test.count", b"[1]").body
    assert events == b'data: {"item":0}\n\ndata: {"result":null}\n\n'
    assert ask(LINES, "test.count", b"[0]").body == b'{"result":null}\n'
    assert ask(LINES, "test.echo", b"[7]").body == b'{"item":7}\n{"result":null}\n'
    many = ask(LINES, "test.count", b"[100000]").body
    assert many == b"".join(b'{"item":%d}\n' % n for n in range(100000)) + b'{"result":null}\n'
    assert ask(None, "test.echo", b"[8]").result == 8


def test_pipelined_streams_keep_their_order_and_http_1_0_gets_no_chunks(gateway):
    http = gateway()
    sock = http.connect()
    head = f"POST /call/test.count HTTP/1.0\r\nAccept: {LINES}\r\nConnection: keep-alive\r\n"
    old = f"{head}Content-Type: application/json\r\nContent-Length: 3\r\n\r\n[2]".encode()
    sock.sendall(http.encode("POST", "/call/test.count", b"[1]", {"Accept": LINES}) + old)
    first, second = read_to_end(sock).split(b"\r\n0\r\n\r\n")
    assert b'{"item":0}\n' in first and first.endswith(b'{"result":null}\n')
    assert b"Connection: close" in second and b"chunked" not in second
    assert second.endswith(b'\r\n\r\n{"item":0}\n{"item":1}\n{"result":null}\n')


def test_curl_shows_each_item_as_it_is_made_through_tls(tasks, folder):
    make_certificate(folder, "a")
    http = tasks({"tls_certificate": "a.crt", "tls_key": "a.key"})
    command = ["curl", "-sSN", "--noproxy", "*", "--cacert", folder / "a.crt", "-m", str(PATIENCE)]
    command += ["-H", f"Accept: {LINES}", "--json", '["one", "two"]']
    url = f"https://localhost:{http.port}/call/tasks.paced"
    with background([*command, url], stdout=subprocess.PIPE) as curl:
        for flag in ("one", "two"):
            (folder / flag).touch()
            assert json.loads(curl.stdout.readline()) == {"item": flag}
        assert json.loads(curl.stdout.read()) == END and curl.wait(PATIENCE) == 0
    http.tls = ssl.create_default_context(cafile=folder / "a.crt")
    expected = items(*([number, "x" * 100_000] for number in range(60)))
    assert list(http.stream("tasks.flood", 100_000, 60)) == [*expected, END]


def test_an_error_has_its_status_before_the_first_item_and_is_the_last_line_after_it(tasks, folder):
    http = tasks()
    asking = {"Accept": EVENTS}
    assert http.call("tasks.refuse", 0, headers=asking).refusal == (422, "handler")
    assert http.call("tasks.absent", headers=asking).refusal == (404, "not_found")
    assert http.call("tasks.refuse", headers=asking).refusal == (400, "bad_request")
    *before, last = http.stream("tasks.refuse", 2, accept=EVENTS)
    assert before == items(0, 1)
    assert (last["error"]["type"], last["error"]["status"]) == ("refused", 422)
    assert "traceback" not in last["error"]
    *before, last = http.stream("tasks.values", "1", "2", "os._exit(3)")
    assert before == items(1, 2) and last["error"]["code"] in ("crashed", "worker_lost")
    http.pool.wait_ready()
    (folder / "now").touch()
    *before, last = http.stream("tasks.paced", "now", "never", headers={"X-Timeout-Ms": 1000})
    assert before == items("now") and last["error"]["code"] == "timeout"
    (folder / "never").touch()


def test_an_item_that_json_cannot_hold_ends_the_stream_with_an_error(tasks):
    http = tasks()
    small, large = "{1: 0, '1': 0}", "['x' * 200000, {1: 0, '1': 0}]"
    for unfit in (small, large):
        first, last = http.stream("tasks.values", "'x' * 70000", unfit, "3")
        assert first == {"item": "x" * 70000} and last["error"]["type"] == "bad_result"
        assert last["error"]["message"].startswith("item 2 of the stream ")
        alone = http.call("tasks.values", unfit, headers={"Accept": LINES})
        assert alone.refusal == (500, "handler")
    odd = ("b'a'", "float('nan')", "None", "'\\n\\ndata: 1\\r'", "{2}")
    spelled = items({"$bytes": "YQ=="}, {"$float": "nan"}, None, "\n\ndata: 1\r", [2])
    assert list(http.stream("tasks.values", *odd, accept=EVENTS)) == [*spelled, END]


def test_a_reader_that_is_behind_holds_only_its_own_handler_and_cancels_by_leaving(tasks, folder):
    http = tasks(workers=2)
    before = proc.memory(http.pid)
    stream = http.stream("tasks.flood", 10_000)
    for _ in range(50):
        assert http.call("tasks.plain", 1).result == 1
    assert list(http.stream("tasks.values", "1")) == [*items(1), END]
    for number, line in zip(range(3000), stream):
        assert line["item"][0] == number
    assert_peak_below(http.pid, before + (24 << 20))
    assert not (folder / "closed").exists()
    stream.close()
    wait_until((folder / "closed").exists)
    assert not http.pool.incidents()


def test_a_reader_that_reads_nothing_is_cancelled(tasks, folder):
    http = tasks(send_timeout="400ms")
    stream = http.stream("tasks.flood", 10_000)
    wait_until((folder / "closed").exists)
    wait_until(lambda: http.metrics()["mwpool_http_connections"] == 1)
    assert b'"result"' not in read_to_end(stream.sock) and not http.pool.incidents()


@pytest.mark.slow
def test_a_slow_stream_and_a_quiet_one_outlast_send_timeout(tasks, folder):
    http = tasks(send_timeout="1s", workers=2)
    (folder / "first").touch()
    quiet = iter(http.stream("tasks.paced", "first", "second"))
    lines = iter(http.stream("tasks.flood", 1700, 3000, "\1"))  # six times as long in JSON
    for number in range(50):  # 200K a second, so it is megabytes behind all along
        assert next(lines)["item"][0] == number
        holds_for(0.05, lambda: not (folder / "closed").exists(), "the handler's wait")
    (folder / "second").touch()
    assert list(quiet) == [*items("first", "second"), END]
    *rest, last = lines
    assert [line["item"][0] for line in rest] == list(range(50, 3000)) and last == END


def test_a_stream_that_the_gateway_ends_itself_says_why(tasks, folder):
    (folder / "first").touch()
    http = tasks(workers=2)

    def codes_after(act):
        stream = http.stream("tasks.paced", "first", "never")
        act(stream)
        return [line.get("item") or line["error"]["code"] for line in stream]

    assert codes_after(lambda s: s.sock.shutdown(socket.SHUT_WR)) == ["first", "cancelled"]
    router = http.pool.router_pid()
    http.pool.router_may_restart = True
    _, code = codes_after(lambda _: os.kill(router, signal.SIGKILL))
    assert code in ("disconnected", "unavailable")


def test_a_removed_token_ends_its_stream(gateway, folder):
    (folder / "tokens").write_text("old\n")
    http = gateway({"auth": "token", "token_file": "tokens"})
    stream = http.stream("test.count", 10**12, headers=bearer("old"))
    (folder / "tokens").write_text("new\n")
    assert http.pool.reload() == []
    *before, last = stream
    assert before == items(*range(len(before))) and last["error"]["code"] == "denied"


def test_a_stop_lets_a_stream_finish(tasks, folder):
    http = tasks()
    (folder / "first").touch()
    stream = http.stream("tasks.paced", "first", "second")
    http.pool.signal(signal.SIGTERM)
    wait_until(lambda: http.get("/readyz").status == 503)
    (folder / "second").touch()
    assert list(stream) == [*items("first", "second"), END]
    assert http.pool.wait_exit() == 0


SSE_CLIENT = """
import json, pathlib, sys, httpx, httpx_sse

with httpx.Client(trust_env=False, timeout=60) as client:
    def events(method, *params):
        with httpx_sse.connect_sse(client, "POST", sys.argv[1] + method, json=params) as source:
            return [[event.event, event.json()] for event in source.iter_sse()]

    print(json.dumps(events("tasks.values", *sys.argv[2:])))
"""


@pytest.mark.slow
@pytest.mark.timeout(900)  # the first run installs it
def test_a_real_parser_reads_the_events_and_a_quiet_stream_gets_comments(tasks, folder):
    python = virtual_environment("openapi") / "bin/python"
    http = tasks(timeout="60s", workers=2)
    (folder / "first").touch()
    quiet = http.stream("tasks.paced", "first", "second", accept=EVENTS)
    texts = ["\u2028\x85\r\n\ndata: x", "é" * 100_000]
    sources = [ascii(texts[0]), "'é' * 100_000", "time.sleep(16)"]
    command = [python, "-c", SSE_CLIENT, f"{http.url}/call/", *sources]
    events = json.loads(subprocess.check_output(command, timeout=120))
    assert events == [["message", data] for data in (*items(*texts, None), END)]
    (folder / "second").touch()
    assert quiet.response.read().startswith(b'data: {"item":"first"}\n\n:\n\n')
