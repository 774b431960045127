"""A site's access log."""

import base64
import fcntl
import os
import re

import pytest
from harness import wait_until
from harness.gateway import Reply
from harness.scripted_site import SOURCE, script
from harness.web import shared_site

DATE = re.compile(r"\[\d\d/[A-Z][a-z]{2}/\d{4}(:\d\d){3} [+-]\d{4}\]")


@pytest.fixture(scope="module")
def shop():
    with shared_site(SOURCE, {"access_log": "access.log"}, access_log=True) as site:
        yield site


def line_with(shop, word, name="access.log"):
    path = shop.folder / name

    def find():
        return [line for line in path.read_text().splitlines() if word in line]

    (line,) = wait_until(lambda: path.exists() and find())
    return DATE.sub("DATE", line)


def basic(pair):
    return {"Authorization": "Basic " + base64.b64encode(pair).decode()}


def test_a_line_is_in_the_combined_format_with_the_forwarded_address(shop):
    headers = {"Referer": "http://a/", "User-Agent": "b c", "X-Forwarded-For": "192.0.2.1"}
    shop.get("/one?d=e", headers | basic(b"ann:secret") | script("ab", "c", status="201 Created"))
    expected = '192.0.2.1 - ann DATE "GET /one?d=e HTTP/1.1" 201 3 "http://a/" "b c"'
    assert line_with(shop, "/one") == expected


def test_a_clients_text_cannot_forge_a_field_or_a_line(shop):
    shop.get('/two"é', {"User-Agent": '" "\\\t\x9b'} | basic(b'a\n [b":c') | script())
    assert line_with(shop, "/two") == (
        r'127.0.0.1 - a\x0a\x20\x5bb\" DATE "GET /two\"\xc3\xa9 HTTP/1.1" 200 0 "-" '
        r'"\" \"\\\x09\xc2\x9b"'
    )
    shop.get("/token", basic(b"secret"))
    assert "secret" not in line_with(shop, "/token")


def test_refused_requests_are_logged(shop):
    shop.request("PUT", "/large", headers={"Content-Length": 10**12})
    shop.exchange(b"POST /broken HTTP/1.1\r\nA b\r\n\r\n")
    shop.exchange(b"\x16\x03\x01")
    assert '"PUT /large HTTP/1.1" 413 ' in line_with(shop, "/large")
    assert '"POST /broken" 400 ' in line_with(shop, "/broken")
    assert line_with(shop, " 501 ") == '127.0.0.1 - - DATE "-" 501 20 "-" "-"'


def test_the_servers_own_access_log_has_the_method_the_path_and_the_status(shop):
    shop.get("/whole?secret", script("a", status="404 Not Found", whole=True))
    shop.get("/streamed", script("a", "b", status="206 Partial Content"))
    shop.get("/failed", script(["raise"]))
    for path, status in (("/whole", 404), ("/streamed", 206), ("/failed", 500)):
        (line,) = shop.pool.wait_log("answered", f"GET {path}", f"status={status}")
        assert "secret" not in line


def test_a_rotated_file_is_followed_with_no_signal(shop):
    shop.get("/before")
    line_with(shop, "/before")
    (shop.folder / "access.log").rename(shop.folder / "access.log.1")
    shop.get("/after")
    line_with(shop, "/after")
    assert "/after" not in (shop.folder / "access.log.1").read_text()


def test_a_reload_moves_the_log_unless_it_cannot_be_opened_and_a_stop_loses_no_line(site):
    shop = site(SOURCE)
    listener = {"endpoint": shop.url, "web": "web"}
    shop.pool.reconfigure(listen=[listener | {"access_log": "missing/a.log"}])
    assert "missing/a.log" in shop.pool.connect().error("pool.reload")["message"]
    assert shop.pool.reload(listen=[listener | {"access_log": "a.log"}]) == []
    shop.get("/last")
    assert shop.pool.stop() == 0
    line_with(shop, "/last", "a.log")


def test_a_pipe_that_nobody_reads_costs_lines_and_no_request(folder, site):
    os.mkfifo(folder / "pipe")
    with open(os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
        shop = site(SOURCE, {"access_log": "pipe"})
        sock = shop.connect()
        for _ in range(200):
            sock.sendall(shop.encode("GET", "/healthz", headers={"User-Agent": "é" * 4000}))
            assert Reply.read(sock).result
        shop.pool.wait_log("the access log is not read")
        wait_until(
            lambda: not pipe.read(1 << 20) and shop.pool.log_lines("lines of the access log")
        )
