"""What a client gets of an application's reply. The numbers are sections of RFC 9112."""

import re
import socket
import ssl

import pytest
from harness import wait_until
from harness.gateway import Reply, is_closed, make_certificate, read_to_end
from harness.scripted_site import CLOSE, SOURCE, script
from harness.web import shared_site

LAST = b"GET /healthz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"


@pytest.fixture(scope="module")
def shop():
    with shared_site(SOURCE) as site:
        yield site


def first_of_two(shop, verb, headers):
    """The lines of a reply's head, and all that comes between that and the next reply."""
    replies = shop.exchange(shop.encode(verb, "/", headers=headers) + LAST)
    assert replies.endswith(b'{"result":true}\n')
    head, _, body = replies[: replies.rindex(b"HTTP/1.1 200 OK")].partition(b"\r\n\r\n")
    return head.decode().split("\r\n"), body


def framing(lines):
    return [line for line in lines if re.match("(?i)content-length|transfer-encoding", line)]


def as_1_0(request):
    return request.replace(b"HTTP/1.1", b"HTTP/1.0", 1)


def read_until(sock, ending):
    received = b""
    while not received.endswith(ending):
        received += (piece := sock.recv(1 << 16))
        assert piece, received
    return received


@pytest.mark.parametrize("status", ["200 Fine", "299 A  b", "418 Tea", "600 Odd", "999 Denied"])
def test_any_status_comes_with_its_reason(shop, status):
    """4."""
    lines, _ = first_of_two(shop, "GET", script(status=status))
    assert lines[0] == f"HTTP/1.1 {status}"


def test_a_whole_reply_has_a_length_and_a_stream_has_chunks(shop):
    """6.2 and 7.1: an empty piece is not the last chunk."""
    lines, body = first_of_two(shop, "GET", script("ab", whole=True))
    assert (framing(lines), body) == (["Content-Length: 2"], b"ab")
    lines, body = first_of_two(shop, "GET", script("ab", "", "c" * 26))
    assert framing(lines) == ["Transfer-Encoding: chunked"]
    assert body == b"2\r\nab\r\n1a\r\n" + b"c" * 26 + b"\r\n0\r\n\r\n"


def test_the_applications_length_frames_a_stream(shop):
    lines, body = first_of_two(shop, "GET", script("ab", "c", headers=[("content-length", "3")]))
    assert (framing(lines), body) == (["Content-Length: 3"], b"abc")


@pytest.mark.parametrize("whole", [True, False])
def test_bytes_beyond_the_length_are_never_a_second_reply(shop, whole):
    """6.3."""
    reply = script(
        "a", "bHTTP/1.1 302 Found\r\n\r\n", headers=[("Content-Length", "2")], whole=whole
    )
    assert first_of_two(shop, "GET", reply)[1] == b"ab"


@pytest.mark.parametrize("whole", [True, False])
def test_too_few_bytes_cut_the_connection(shop, whole):
    """8."""
    reply = script("a", "b", headers=[("Content-Length", "3")], whole=whole)
    assert shop.exchange(shop.encode("GET", "/few", headers=reply) + LAST).endswith(b"\r\n\r\nab")
    shop.pool.wait_log("GET /few is shorter than its Content-Length")


@pytest.mark.parametrize(
    ("verb", "status", "headers", "whole", "expected"),
    [
        ("HEAD", "200 OK", [], True, ["Content-Length: 3"]),
        ("HEAD", "200 OK", [], False, []),
        ("HEAD", "200 OK", [("Content-Length", "9")], False, ["Content-Length: 9"]),
        ("GET", "204 No Content", [("Content-Length", "3")], True, []),
        ("GET", "204 No Content", [], False, []),
        ("GET", "304 Not Modified", [], True, []),
        ("GET", "304 Not Modified", [("Content-Length", "9")], False, ["Content-Length: 9"]),
    ],
)
def test_a_reply_that_has_no_body_ends_with_its_head(shop, verb, status, headers, whole, expected):
    """6.1 and 6.3."""
    reply = script("ab", "c", status=status, headers=headers, whole=whole)
    lines, body = first_of_two(shop, verb, reply)
    assert (framing(lines), body) == (expected, b"")


def test_head_does_not_wait_for_an_endless_body(shop, tmp_path):
    assert first_of_two(shop, "HEAD", script(["repeat", tmp_path / "closed", 65536]))[1] == b""
    wait_until((tmp_path / "closed").exists)


def test_the_applications_hop_by_hop_headers_do_not_frame_its_reply(shop):
    """6.1 and 9.6."""
    headers = [("Transfer-Encoding", "chunked"), ("Keep-Alive", "timeout=1"), ("Upgrade", "h2c")]
    lines, body = first_of_two(shop, "GET", script("ab", headers=headers, whole=True))
    assert ([line for line in lines[1:] if line[:5] != "Date:"], body) == (
        ["Content-Length: 2"],
        b"ab",
    )
    closing = script("ab", headers=[("Connection", "x, Close")], whole=True)
    reply = shop.exchange(shop.encode("GET", "/", headers=closing) + LAST)
    assert b"Connection: close\r\n" in reply and reply.endswith(b"\r\n\r\nab")


def test_repeated_headers_stay_apart_and_there_is_one_date(shop):
    headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("date", "then")]
    got = shop.get("/", script(headers=headers)).headers
    assert (got.get_all("Set-Cookie"), got.get_all("Date")) == (["a=1", "b=2"], ["then"])
    assert shop.get("/").headers["Date"].endswith(" GMT")


@pytest.mark.parametrize(
    "head",
    [
        {"headers": [("A", "b\r\nSplit: 1")]},
        {"headers": [("A", "b\nSplit: 1")]},
        {"headers": [("A", "b\0Split\0c")]},
        {"headers": [("Split: 1\r\nA", "b")]},
        {"status": "200 OK\r\nSplit: 1"},
        {"status": "100 Continue"},
        {"status": "101 Switching Protocols"},
        {"headers": [("Content-Length", "-1")]},
        {"headers": [("Content-Length", "1, 1")]},
        {"headers": [("Content-Length", "1"), ("Content-Length", "2")]},
    ],
)
def test_a_head_that_could_split_or_misframe_its_reply_is_a_500(shop, head):
    """11.1; 6.3, for the lengths; 9.2, since a request needs a final reply."""
    lines, body = first_of_two(shop, "GET", script("a", **head))
    assert (lines[0][9:12], body) == ("500", b"500 Internal Server Error\n")
    assert "Split" not in "".join(lines)


def test_each_piece_of_a_stream_comes_as_it_is_made(shop, tmp_path):
    sock = shop.send("GET", "/", headers=script("data: 1\n\n", ["await", tmp_path / "go"], "2"))
    read_until(sock, b"data: 1\n\n\r\n")
    (tmp_path / "go").touch()
    assert read_until(sock, b"0\r\n\r\n") == b"1\r\n2\r\n0\r\n\r\n"


def test_a_stream_that_fails_has_no_last_chunk(shop):
    """8."""
    request = shop.encode("GET", "/", headers=script("ab", ["raise"]))
    assert shop.exchange(request + LAST).endswith(b"\r\n\r\n2\r\nab\r\n")


def test_a_stream_for_http_1_0_ends_with_a_close_or_if_it_fails_with_a_reset(shop):
    """6.1, 6.3 and 8."""
    kept = {"Connection": "keep-alive"}
    reply = shop.exchange(as_1_0(shop.encode("GET", "/", headers=script("a", "b") | kept)))
    assert reply.endswith(b"Connection: close\r\n\r\nab") and b"Transfer-Encoding" not in reply
    with pytest.raises(ConnectionResetError):
        shop.exchange(as_1_0(shop.encode("GET", "/", headers=script("a", "b", ["raise"]))))


def test_over_tls_only_a_whole_reply_ends_with_the_closure_alert(folder, site):
    """9.8."""
    make_certificate(folder, "a")
    shop = site(SOURCE, {"tls_certificate": "a.crt", "tls_key": "a.key"})
    shop.tls = ssl.create_default_context(cafile=folder / "a.crt")
    shop.tls.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
    assert shop.get("/").result["wsgi.url_scheme"] == "https"

    def fetch(*steps):
        sock = shop.raw(as_1_0(shop.encode("GET", "/", headers=script(*steps))))
        sock.suppress_ragged_eofs = False
        return read_to_end(sock)

    assert fetch("a", "b").endswith(b"\r\n\r\nab")
    with pytest.raises((ConnectionResetError, ssl.SSLError)):
        fetch("a", "b", ["raise"])


def test_a_client_that_closes_its_sending_half_gets_its_replies(shop, tmp_path):
    """9.6."""
    slow = script(["await", tmp_path / "go"], "a", ["sleep", 0.4], "b")
    sock = shop.raw(shop.encode("GET", "/", headers=slow) + shop.encode("GET", "/healthz"))
    sock.shutdown(socket.SHUT_WR)
    assert sock.recv(1) == b"H"  # by which the gateway finds that it is still there
    (tmp_path / "go").touch()
    replies = read_to_end(sock)
    assert replies.startswith(b"TTP/1.1 200 OK\r\n") and b"b\r\n0\r\n\r\nHTTP/1.1 200" in replies


def test_a_client_that_hangs_up_in_a_silence_is_noticed(site, tmp_path):
    """9.5."""
    shop = site(SOURCE, {"access_log": "-"})
    with shop.send("GET", "/quiet", headers=script("a", ["await", tmp_path / "go"])) as sock:
        read_until(sock, b"a\r\n")
    shop.send("GET", "/queued", headers=script(["touch", tmp_path / "ran"])).close()
    shop.pool.wait_log('"GET /quiet HTTP/1.1" 200 1 ')
    shop.pool.wait_log('"GET /queued HTTP/1.1" 499 0 ')
    wait_until(lambda: shop.pool.pool("web")["queued"] == 0)
    (tmp_path / "go").touch()
    assert shop.get("/healthz").result and not (tmp_path / "ran").exists()


def test_a_failure_is_a_page_with_no_detail(site, tmp_path):
    shop = site(SOURCE, timeout="500ms")
    pages = [shop.get("/", script(step)).body for step in (["raise"], ["exit"], ["sleep", 600])]
    assert pages == [b"500 Internal Server Error\n", b"502 Bad Gateway\n", b"504 Gateway Timeout\n"]


def test_overload_is_503_with_a_time_to_try_again(site, tmp_path):
    shop = site(SOURCE, queue_limit=1)
    held = script(["await", tmp_path / "go"])
    socks = [shop.send("GET", "/", headers=held | CLOSE)]
    shop.pool.wait_busy("web.http", pool="web")
    socks.append(shop.send("GET", "/healthz"))
    wait_until(lambda: shop.pool.pool("web")["queued"] == 1)
    refused = shop.get("/")
    assert (refused.body, refused.headers["Retry-After"]) == (b"503 Service Unavailable\n", "1")
    (tmp_path / "go").touch()
    assert [Reply.read(sock).status for sock in socks] == [200, 200]
    wait_until(lambda: is_closed(socks[0]))
