"""HTTP/1.1 itself, over raw sockets: where requests and replies begin and end."""

import contextlib
import json
import re
import socket
import ssl
import urllib.error
import urllib.request

import pytest
from harness import PATIENCE, wait_until
from harness.gateway import JSON, Reply, make_certificate, read_to_end

CHUNKED = {"Content-Length": None, "Transfer-Encoding": "chunked"}
CLOSE = {"Connection": "close"}
POST = b"POST /call/test.ping HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
IN_CHUNKS = POST + b"Transfer-Encoding: chunked\r\n\r\n"

UNREADABLE = [
    (400, POST + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n[] "),
    (400, POST + b"Content-Length: 2, 2\r\n\r\n[]"),
    (400, POST + b"Content-Length: +2\r\n\r\n[]"),
    (400, POST + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n"),
    (400, POST + b"Content-Length : 2\r\n\r\n[]"),
    (400, POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
    (400, POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n"),
    (400, POST + b"Transfer-Encoding:\r\nContent-Length: 2\r\n\r\n[]"),
    (400, POST + b"Transfer-Encoding: chunked, identity\r\n\r\n0\r\n\r\n"),
    (400, POST + b"Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n"),
    (501, POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
    (400, IN_CHUNKS.replace(b"1.1", b"1.0") + b"0\r\n\r\n"),
    (400, IN_CHUNKS + b"0x2\r\n[]\r\n0\r\n\r\n"),
    (400, IN_CHUNKS + b"2\n[]\r\n0\r\n\r\n"),
    (400, IN_CHUNKS + b"2;a\nb\r\n[]\r\n0\r\n\r\n"),
    (400, IN_CHUNKS + b"2\r\n[]..0\r\n\r\n"),
    (400, IN_CHUNKS + b"2\r\n[]\r\n0\r\n\n"),
    (400, POST + b"A: b\r\n c\r\n\r\n"),
    (400, POST + b"A: b\rC: d\r\n\r\n"),
    (400, POST + b"A: b\0\r\n\r\n"),
    (400, POST + b": b\r\n\r\n"),
    (400, POST + b"\n"),
    (400, POST + b"Host: localhost\r\n\r\n"),
    (400, b"GET /healthz HTTP/1.1\r\n\r\n"),
    (400, "GET /healthz HTéTP/1.1\r\nHost: localhost\r\n\r\n".encode()),
    (501, "GéET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()),
    (414, f"GET /{'é' * 9000} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()),
    (400, b"GET /healthz HTTP/1.1\r\nHost: a b\r\n\r\n"),
    (400, b"GET ftp://localhost/healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"),
    (400, b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n"),
    (501, b"BREW /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"),
    (505, b"GET /healthz HTTP/2.0\r\nHost: localhost\r\n\r\n"),
    (414, b"GET /" + b"a" * 17_000 + b" HTTP/1.1\r\nHost: localhost\r\n\r\n"),
    (431, POST + b"A: b\r\n" * 3000 + b"\r\n"),
]


def converse(http, *pieces):
    """All that comes back, until the gateway closes."""
    sock = http.connect()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for piece in pieces:
        sock.sendall(piece)
    return read_to_end(sock)


def statuses(replies):
    return [int(status) for status in re.findall(rb"^HTTP/1.1 (\d+) ", replies, re.MULTILINE)]


def test_a_request_that_could_be_read_two_ways_is_refused_and_is_the_last(gateway):
    http = gateway()
    for status, request in UNREADABLE:
        replies = converse(http, request + http.encode("GET", "/healthz"))
        assert statuses(replies) == [status], request
        assert b"Connection: close" in replies
    assert not any("test.ping" in name and count for name, count in http.metrics().items())


def test_pipelined_requests_are_answered_in_order(gateway):
    http = gateway()
    requests = [http.encode("POST", "/call/test.sleep", b"[0.05]")]
    requests += [http.encode("POST", "/call/test.echo", b"[%d]" % n) for n in range(1000)]
    requests += [http.encode("POST", "/nowhere", b"[1]"), b"\r\n"]
    requests += [http.encode("GET", "/healthz", headers=CLOSE), http.encode("GET", "/healthz")]
    replies = converse(http, b"".join(requests))
    assert statuses(replies) == [200] * 1001 + [404, 200]
    assert re.findall(rb'"result":(\d+)', replies) == [b"%d" % n for n in range(1000)]


def test_a_request_may_be_split_anywhere(gateway):
    http = gateway()
    body = '4;note="a"\r\n["é\r\n2\r\n"]\r\n0\r\nX-Timeout-Ms: trailer\r\n\r\n'.encode()
    headers = CHUNKED | {"Empty": "", "X-Request-Id": "a  b \t"}
    request = http.encode("POST", "/call/test.echo", body, headers)
    sock, other = http.connect(), http.connect()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in request:
        sock.sendall(bytes([byte]))
        other.sendall(http.encode("GET", "/nowhere"))  # its reply shows that the byte has been read
        Reply.read(other)
    reply = Reply.read(sock)
    assert (reply.result, reply.headers["X-Request-Id"]) == ("é", "a  b")


def test_a_target_may_have_utf_8_as_curl_sends_it(gateway):
    http = gateway()
    stream = http.events("?tag=thé/*/茶")
    http.call("event.fire", "thé/vert/茶", 1)
    assert stream.next() == ("message", {"tag": "thé/vert/茶", "data": 1})
    assert '"é"' in http.call("é", headers={"Other": "é"}).error["message"]


def test_a_repeated_header_is_one_list(gateway):
    http = gateway()
    accept = b"Accept: application/msgpack\r\naccept: text/html\r\n"
    traced = b"X-Request-Id: a\r\nX-Request-Id: b\r\n"
    replies = converse(http, POST + accept + traced + b"Connection: close\r\n\r\n")
    assert b"Content-Type: application/msgpack\r\n" in replies
    assert b"X-Request-Id: a, b\r\n" in replies


def test_a_whole_url_is_a_target_and_its_host_counts(gateway):
    http = gateway()
    assert http.get("http://host/healthz").result is True
    assert http.get("HTTP://localhost:1/jobs?limit=1", {"Host": "other.test"}).status == 200
    assert http.get("http://rebound.test/jobs").refusal == (403, "denied")
    assert http.get("http://localhost?a=/healthz").refusal == (404, "not_found")


def test_head_gets_no_body_and_the_connection_goes_on(gateway):
    http = gateway()
    paths = ("/events", "/openapi.json", "/healthz", "/nowhere")
    requests = [http.encode("HEAD", path) for path in paths]
    last = http.encode("POST", "/call/test.echo", b"[7]", CLOSE)
    *heads, body = converse(http, *requests, last).split(b"\r\n\r\n")
    assert [int(head[9:12]) for head in heads] == [200, 200, 200, 404, 200]
    assert b"text/event-stream" in heads[0] and b"Content-Length: 16\r\n" in heads[2] + b"\r\n"
    assert json.loads(body) == {"result": 7}


def test_a_client_that_waits_to_be_asked_for_its_body_is_asked(gateway):
    http = gateway()
    headers = JSON | {"Content-Length": 3, "Expect": "100-Continue"}
    sock = http.send("POST", "/call/test.echo", headers=headers)
    assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    sock.sendall(b"[1]")
    assert Reply.read(sock).result == 1
    assert statuses(converse(http, http.encode("POST", "/nowhere", headers=headers))) == [404]


def test_http_1_0_closes_unless_it_asks_and_gets_no_chunks(gateway):
    http = gateway()
    kept = b"GET /healthz HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
    replies = converse(http, kept, b"GET /healthz HTTP/1.0\r\n\r\n")
    assert re.findall(rb"Connection: (\S+)", replies) == [b"keep-alive", b"close"]
    sock = http.connect()
    sock.sendall(b"GET /events?tag=tea HTTP/1.0\r\n\r\n")
    assert sock.recv(12) == b"HTTP/1.1 200"
    http.call("event.fire", "tea", 1)
    http.pool.stop()
    assert read_to_end(sock).endswith(b'\r\n\r\n:\n\ndata: {"tag":"tea","data":1}\n\n')


def test_an_offer_to_upgrade_is_passed_over(gateway):
    http = gateway()
    offer = {"Connection": "Upgrade", "Upgrade": "h2c"}
    requests = [("GET", "/healthz", b"", offer), ("POST", "/call/test.echo", b"[1]", offer)]
    requests += [("GET", "/healthz", b"", CLOSE)]
    assert statuses(converse(http, *(http.encode(*each) for each in requests))) == [200] * 3


def test_a_client_that_closes_its_sending_half_is_told_of_the_cancel(gateway):
    http = gateway()
    sock = http.start("test.sleep", 600)
    http.pool.wait_busy("test.sleep")
    sock.shutdown(socket.SHUT_WR)
    reply = Reply.read(sock)
    assert reply.refusal == (499, "cancelled") and reply.error["started"]
    sock = http.send("GET", "/call/test.ping")
    sock.shutdown(socket.SHUT_WR)
    assert statuses(read_to_end(sock)) == [405]


def test_a_hang_up_behind_a_pipelined_request_cancels_too(gateway):
    http = gateway()
    with http.connect() as sock:
        sock.sendall(http.encode("POST", "/call/test.sleep", b"[600]") * 2)
        http.pool.wait_busy("test.sleep")
    wait_until(lambda: http.metrics()["mwpool_http_connections"] == 1)
    in_flight = 'mwpool_in_flight{pool="default",method="test.sleep"}'
    wait_until(lambda: http.metrics()[in_flight] == 0)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_client_that_sends_all_before_it_reads_gets_its_413(folder, gateway, scheme):
    make_certificate(folder, "a")
    http = gateway({"tls_certificate": "a.crt", "tls_key": "a.key"} if scheme == "https" else {})
    trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=folder / "a.crt"))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
    url = f"{scheme}://localhost:{http.port}/call/test.echo"
    with pytest.raises(urllib.error.HTTPError) as refusal:
        direct.open(urllib.request.Request(url, b" " * (9 << 20), JSON), timeout=PATIENCE)
    with refusal.value as reply:
        assert (reply.status, json.load(reply)["error"]["code"]) == (413, "too_large")


def test_a_refused_client_that_goes_on_sending_is_closed(gateway):
    http = gateway(send_timeout="300ms")
    sock = http.send("POST", "/call/test.echo", b"[", {"Content-Length": 10**12})
    assert Reply.read(sock).status == 413

    def is_reset():
        with contextlib.suppress(ConnectionError):
            return not sock.send(b" " * 1000)
        return True

    wait_until(is_reset)
