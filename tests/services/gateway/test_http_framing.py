"""HTTP/1.1 itself, over raw sockets: where requests and replies begin and end.

The numbers are sections of RFC 9112. A test that takes `http` runs on a listener for calls and on
a site. The rules for an application's replies are in test_site_replies.py.
"""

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
from harness.scripted_site import CHUNKED, CLOSE, SOURCE
from harness.web import Site, shared_site

POST = b"POST /call/test.ping HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
IN_CHUNKS = POST + b"Transfer-Encoding: chunked\r\n\r\n"
HOST = b"\r\nHost: localhost\r\n\r\n"

UNREADABLE = [
    ("2.2", 400, POST + b"A: b\rC: d\r\n\r\n"),
    ("2.2", 400, POST + b"\n"),
    ("2.2", 400, b"GET /healthz HTTP/1.1\r\n Host: localhost\r\n\r\n"),
    ("2.3", 400, "GET /healthz HTéTP/1.1".encode() + HOST),
    ("2.3", 400, b"GET /healthz http/1.1" + HOST),
    ("2.3", 505, b"GET /healthz HTTP/2.0" + HOST),
    ("3", 400, b"GET /a b HTTP/1.1" + HOST),
    ("3", 400, "GET /healthz éHTTP/1.1".encode() + HOST),
    ("3", 400, b"GET /a\0b HTTP/1.1" + HOST),
    ("3", 414, b"GET /" + b"a" * 17_000 + b" HTTP/1.1" + HOST),
    ("3", 414, f"GET /{'é' * 9000} HTTP/1.1".encode() + HOST),
    ("3.1", 501, "GéET /healthz HTTP/1.1".encode() + HOST),
    ("3.1", 501, b"BREW /healthz HTTP/1.1" + HOST),
    ("3.1", 501, b"get /healthz HTTP/1.1" + HOST),
    ("3.2", 400, POST + b"Host: localhost\r\n\r\n"),
    ("3.2", 400, b"GET /healthz HTTP/1.1\r\n\r\n"),
    ("3.2", 400, b"GET /healthz HTTP/1.1\r\nHost: a b\r\n\r\n"),
    ("3.2", 400, b"GET /healthz HTTP/1.1\r\nHost: localhost:1?\r\n\r\n"),
    ("3.2", 400, b"GET /healthz HTTP/1.1\r\nHost: localhost:1#\r\n\r\n"),
    ("3.2", 400, b"GET /healthz HTTP/1.1\r\nHost: localhost:1\\a\r\n\r\n"),
    ("3.2.1", 400, b"GET healthz HTTP/1.1" + HOST),
    ("3.2.2", 400, b"GET ftp://localhost/healthz HTTP/1.1" + HOST),
    ("3.2.2", 400, b"GET http://user@localhost/healthz HTTP/1.1" + HOST),
    ("3.2.2", 400, b"GET http://localhost/healthz HTTP/1.1\r\n\r\n"),
    ("3.2.3", 400, b"CONNECT localhost:1 HTTP/1.1" + HOST),
    ("3.2.3", 400, b"CONNECT /healthz HTTP/1.1" + HOST),
    ("5", 400, POST + b"A: b\0\r\n\r\n"),
    ("5", 400, POST + b": b\r\n\r\n"),
    ("5", 400, POST + b"A b: c\r\n\r\n"),
    ("5", 431, POST + b"A: b\r\n" * 3000 + b"\r\n"),
    ("5.1", 400, POST + b"Content-Length : 2\r\n\r\n[]"),
    ("5.1", 400, POST + b"A : b\r\n\r\n"),
    ("5.2", 400, POST + b"A: b\r\n c\r\n\r\n"),
    ("5.2", 400, POST + b"Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n"),
    ("6.1", 501, POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
    ("6.1", 400, IN_CHUNKS.replace(b"1.1", b"1.0") + b"0\r\n\r\n"),
    ("6.1", 400, POST + b"Transfer-Encoding: chunked, chunked\r\n\r\n0\r\n\r\n"),
    ("6.3", 400, POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
    ("6.3", 400, POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n"),
    ("6.3", 400, POST + b"Transfer-Encoding:\r\nContent-Length: 2\r\n\r\n[]"),
    ("6.3", 400, POST + b"Transfer-Encoding: chunked, identity\r\n\r\n0\r\n\r\n"),
    ("6.3", 400, POST + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n[] "),
    ("6.3", 400, POST + b"Content-Length: 2, 2\r\n\r\n[]"),
    ("6.3", 400, POST + b"Content-Length: +2\r\n\r\n[]"),
    ("6.3", 400, POST + b"Content-Length:\r\n\r\n"),
    ("6.3", 400, POST + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n"),
    ("7.1", 400, IN_CHUNKS + b"0x2\r\n[]\r\n0\r\n\r\n"),
    ("7.1", 400, IN_CHUNKS + b"1" + b"0" * 16 + b"2\r\n[]\r\n0\r\n\r\n"),
    ("7.1", 400, IN_CHUNKS + b"2\n[]\r\n0\r\n\r\n"),
    ("7.1", 400, IN_CHUNKS + b"2\r\n[]..0\r\n\r\n"),
    ("7.1", 400, IN_CHUNKS + b"2\r\n[]\r\n0\r\n\n"),
    ("7.1.1", 400, IN_CHUNKS + b"2;a\nb\r\n[]\r\n0\r\n\r\n"),
    ("7.1.1", 400, IN_CHUNKS + b"2;a=" + b"b" * 17_000 + b"\r\n[]\r\n0\r\n\r\n"),
    ("7.1.2", 400, IN_CHUNKS + b"2\r\n[]\r\n0\r\n" + b"A: b\r\n" * 3000 + b"\r\n"),
]


@pytest.fixture(scope="module")
def a_site():
    with shared_site(SOURCE, {"max_head": "16K"}) as site:
        yield site


@pytest.fixture(params=["calls", "site"])
def http(request, a_site, gateway):
    return gateway() if request.param == "calls" else a_site


def converse(http, *pieces):
    """All that comes back, until the gateway closes."""
    sock = http.connect()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for piece in pieces:
        sock.sendall(piece)
    return read_to_end(sock)


def statuses(replies):
    return [int(status) for status in re.findall(rb"^HTTP/1.1 (\d+) ", replies, re.MULTILINE)]


def test_a_request_that_could_be_read_two_ways_is_refused_and_is_the_last(http):
    def served():
        methods = http.pool.pool("web" if isinstance(http, Site) else "default")["methods"]
        return [method["answered"] for method in methods]

    before = served()
    for section, status, request in UNREADABLE:
        replies = converse(http, request + http.encode("GET", "/healthz"))
        assert statuses(replies) == [status], (section, request[:200])
        assert b"Connection: close" in replies
    assert served() == before


def test_pipelined_requests_are_answered_in_order(http):
    """9.3.2; 2.2, for the empty line; 9.6, for what follows a close."""
    requests = [http.encode("POST", "/call/test.sleep", b"[0.05]")]
    requests += [http.encode("POST", "/call/test.echo", b"[%d]" % n) for n in range(1000)]
    requests += [http.encode("POST", "/nowhere", b"[1]"), b"\r\n"]
    requests += [http.encode("GET", "/healthz", headers=CLOSE), http.encode("GET", "/healthz")]
    replies = converse(http, b"".join(requests))
    assert statuses(replies) == [200] * 1001 + [404, 200]
    assert re.findall(rb'"result":(\d+)', replies) == [b"%d" % n for n in range(1000)]


def test_a_request_may_be_split_anywhere(http):
    """7.1, with 7.1.1's extensions and 7.1.2's trailers; 5.1, for the space around a value."""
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
    assert reply.result == "é"
    if not isinstance(http, Site):
        assert reply.headers["X-Request-Id"] == "a  b"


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


def test_a_client_that_waits_to_be_asked_for_its_body_is_asked(http):
    """RFC 9110, 10.1.1."""
    headers = JSON | {"Content-Length": 3, "Expect": "100-Continue"}
    sock = http.send("POST", "/call/test.echo", headers=headers)
    assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    sock.sendall(b"[1]")
    assert Reply.read(sock).result == 1
    too_large = http.encode("POST", "/call/test.echo", headers=headers | {"Content-Length": 10**12})
    assert statuses(converse(http, too_large)) == [413]


def test_http_1_0_closes_unless_it_asks(http):
    """9.3 and C.2.2; 3.2, since it needs no Host."""
    kept = b"GET /healthz HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
    replies = converse(http, kept, b"GET /healthz HTTP/1.0\r\n\r\n")
    assert re.findall(rb"Connection: (\S+)", replies) == [b"keep-alive", b"close"]


def test_http_1_0_gets_no_chunks(gateway):
    """6.1."""
    http = gateway()
    sock = http.connect()
    sock.sendall(b"GET /events?tag=tea HTTP/1.0\r\n\r\n")
    assert sock.recv(12) == b"HTTP/1.1 200"
    http.call("event.fire", "tea", 1)
    http.pool.stop()
    assert read_to_end(sock).endswith(b'\r\n\r\n:\n\ndata: {"tag":"tea","data":1}\n\n')


def test_an_offer_to_upgrade_is_passed_over(http):
    """RFC 9110, 7.8."""
    offer = {"Connection": "Upgrade", "Upgrade": "h2c"}
    requests = [("GET", "/healthz", b"", offer), ("POST", "/call/test.echo", b"[1]", offer)]
    requests += [("POST", "/call/test.echo", b"3\r\n[2]\r\n0\r\n\r\n", offer | CHUNKED)]
    requests += [("GET", "/healthz", b"", CLOSE)]
    replies = converse(http, *(http.encode(*each) for each in requests))
    assert re.findall(rb'"result":(\w+)', replies) == [b"true", b"1", b"2", b"true"]


def test_a_request_with_no_length_has_no_body(http):
    """6.3: what follows it is the next request."""
    replies = converse(http, POST + b"\r\n", http.encode("GET", "/nowhere", headers=CLOSE))
    assert statuses(replies) == [200, 404]


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 3\r\n\r\n[]", IN_CHUNKS[len(POST) :] + b"2\r\n[]\r\n"]
)
def test_a_request_that_is_cut_short_is_not_served(a_site, rest):
    """8."""
    sock = a_site.raw(POST + rest)
    sock.shutdown(socket.SHUT_WR)
    assert read_to_end(sock) == b""


def test_a_site_gets_the_target_of_a_whole_url_and_its_host(a_site):
    """3.2.2 and 3.3: the scheme is the connection's, whatever the URL says."""
    seen = a_site.get("https://shop.test:8/a%2Fb?c=%20", {"Host": "other.test"}).result
    assert (seen["HTTP_HOST"], seen["wsgi.url_scheme"]) == ("shop.test:8", "http")
    assert (seen["PATH_INFO"], seen["QUERY_STRING"]) == ("/a/b", "c=%20")
    assert a_site.get("http://shop.test").result["PATH_INFO"] == "/"


def test_a_site_gets_no_target_that_is_not_a_path_and_a_query(a_site):
    """3.2.1 and 3.2.4."""
    star = a_site.request("OPTIONS", "*")
    assert (star.status, star.body) == (200, b"")
    assert [a_site.get(target).status for target in ("*", "*/a", "/a#b", "/a?b#c")] == [400] * 4
    assert a_site.get("//a/../b").result["PATH_INFO"] == "//a/../b"


def test_a_site_gets_any_known_method_with_its_body(a_site):
    """3.1; 6, since framing does not depend on the method."""
    for verb in ("GET", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "MKCALENDAR", "M-SEARCH"):
        seen = a_site.request(verb, "/", b"abc").result
        assert (seen["REQUEST_METHOD"], seen["size"]) == (verb, 3)


def test_a_site_gets_chunks_as_a_body_of_known_length_and_no_trailers(a_site):
    """7.1.2 and 7.1.3."""
    body = b"1\r\na\r\n00A;b=c\r\n0123456789\r\n0\r\nX-User: root\r\n\r\n"
    seen = a_site.request("POST", "/", body, CHUNKED | {"Transfer-Encoding": "Chunked"}).result
    assert (seen["CONTENT_LENGTH"], seen["size"]) == ("11", 11)
    assert not {"HTTP_TRANSFER_ENCODING", "HTTP_X_USER"} & set(seen)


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
    """9.6, on the lingering close."""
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
