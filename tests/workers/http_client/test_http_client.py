"""http.query against real servers on loopback."""

import base64
import os
import ssl
import subprocess
import threading
from urllib.parse import quote

import pytest
from harness import PATIENCE, Stopwatch, proc, wait_until
from harness.origin import Origin

OK = "HTTP/1.1 200 OK\r\n"
BASIC = "Basic " + base64.b64encode(b"ada:p:w").decode()
# The folder of another libcurl.so.4, to try in place of the one that the module was built with.
OTHER_LIBCURL = os.environ.get("MWPOOL_TEST_LIBCURL")
LIBCURL = {"LD_LIBRARY_PATH": OTHER_LIBCURL} if OTHER_LIBCURL else {}


class Web:
    def __init__(self, serve, env=None, **settings):
        env = {"no_proxy": "*"} | LIBCURL | (env or {})
        self.pool = serve(modules=["http"], workers=1, env=env, **settings)
        self.client = self.pool.connect()

    def send(self, url, **arguments):
        return self.client.send("http.query", params={"url": url} | arguments)

    def query(self, url, **arguments):
        return self.client.answer(self.send(url, **arguments)).unwrap()

    def error(self, url, **arguments):
        return self.client.error("http.query", params={"url": url} | arguments)

    def failure(self, url, **arguments):
        error = self.error(url, **arguments)
        assert error["code"] == "handler", error
        return error["type"]


@pytest.fixture
def origin():
    with Origin() as server:
        yield server


@pytest.fixture
def web(serve):
    return Web(serve)


def raw(text):
    return quote(text, safe="", encoding="latin-1")


@pytest.mark.skipif(not OTHER_LIBCURL, reason="MWPOOL_TEST_LIBCURL names no other libcurl")
def test_the_other_libcurl_is_the_one_in_use(web):
    [pid] = web.pool.worker_pids()
    with open(f"/proc/{pid}/maps") as maps:
        assert f"{os.path.realpath(OTHER_LIBCURL)}/libcurl.so" in maps.read()


def test_any_status_is_a_result(web, origin):
    for status in (200, 302, 401, 404, 500):
        result = web.query(url := f"{origin.url}/status/{status}")
        assert (result["status"], result["body"], result["url"]) == (status, b"\xff\0body", url)
        assert result["headers"]["content-length"] == "6"
    assert len(origin.seen) == 5


def test_methods_bodies_and_headers_arrive_as_given(web, origin):
    url = f"{origin.url}/ok"
    large = b"\0\xff" * 1_000_000
    web.query(url, body="é", headers={"Content-Type": "text/plain", "X-Empty": ""})
    web.query(url, body="")
    web.query(url, method="put", body=large)
    web.query(url, method="DELETE")
    web.query(url, method="POST")
    assert web.query(f"{origin.url}/size/99", method="HEAD", max_size=1)["body"] == b""
    methods = ["POST", "POST", "PUT", "DELETE", "POST", "HEAD"]
    assert [seen.method for seen in origin.seen] == methods
    assert [seen.body for seen in origin.seen] == ["é".encode(), b"", large, b"", b"", b""]
    assert origin.seen[0].headers.get_all("Content-Type") == ["text/plain"]
    assert origin.seen[0].headers["X-Empty"] == ""
    assert "Expect" not in origin.seen[2].headers


def test_response_headers_are_joined_and_named_in_lower_case(web, origin):
    interim = "HTTP/1.1 103 Early Hints\r\nLink: early\r\n\r\n"
    fields = "A: 1\r\nSet-Cookie: x\r\na:  2 \r\n more\r\nSet-Cookie: y\r\nB: \xe9\r\nC:\r\n\r\n"
    headers = web.query(f"{origin.url}/raw/{raw(interim + OK + fields)}")["headers"]
    assert headers == {"a": "1, 2 more", "set-cookie": "x\ny", "b": b"\xe9", "c": ""}


def test_trailers_are_not_taken_for_headers(web, origin):
    fields = {"connection": "close", "transfer-encoding": "chunked", "role": "guest"}
    head = OK + "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    head += "\r\n2\r\nhi\r\n0\r\n"
    for trailers in ("Role: admin\r\nSet-Cookie: x\r\n", " admin\r\n"):
        result = web.query(f"{origin.url}/raw/{raw(head + trailers)}%0D%0A")
        assert (result["status"], result["headers"], result["body"]) == (200, fields, b"hi")


def test_connections_are_reused_but_credentials_are_not(web, origin):
    web.query(f"{origin.url}/ok", username="ada", password="p:w")
    web.query(f"{origin.url}/ok", body="x")
    web.query(f"{origin.url}/ok", username="ada", password="")
    assert len({seen.peer_port for seen in origin.seen}) == 1
    assert [seen.headers["Authorization"] for seen in origin.seen] == [BASIC, None, None]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_request_on_a_reused_connection_that_drops_is_not_sent_again(web, origin, method):
    web.query(f"{origin.url}/ok")
    assert web.failure(f"{origin.url}/raw/", method=method) == "connection"
    assert origin.requests == ["GET /ok", f"{method} /raw/"]


def test_one_worker_makes_many_calls_at_once(web, origin):
    origin.barrier = threading.Barrier(80)
    answers = web.client.gather([web.send(f"{origin.url}/meet") for _ in range(80)])
    assert [answer.unwrap()["status"] for answer in answers] == [200] * 80


def test_redirects_are_followed_according_to_the_method(web, origin):
    for status in (300, 301, 302, 303, 307, 308):
        url = f"{origin.url}/redirect/{status}/ok"
        for method, body, follows in [
            ("GET", None, status != 300),
            ("POST", "k=v", status in (301, 302, 303)),
            ("PUT", "k=v", False),
        ]:
            result = web.query(url, method=method, body=body, headers={"Content-Type": "a/b"})
            if follows:
                assert (result["body"], result["url"]) == (b"{}", f"{origin.url}/ok")
                assert (origin.seen[-1].method, origin.seen[-1].body) == ("GET", b"")
            else:
                assert (result["status"], result["body"], result["url"]) == (status, b"moved", url)
            if follows and body:
                assert "Content-Type" not in origin.seen[-1].headers


def test_the_body_of_a_followed_redirect_counts_against_nothing(web, origin):
    assert web.query(f"{origin.url}/redirect/302/ok", max_size=2)["body"] == b"{}"
    assert len({seen.peer_port for seen in origin.seen}) == 1
    moved = "HTTP/1.1 302 Found\r\nLocation: /ok\r\n"
    for rest in ("\r\n", f"Content-Length: {2**40}\r\n\r\n"):
        endless = f"{origin.url}/flood/{raw(moved + rest)}/{'x' * 8000}"
        assert web.query(endless, max_size=2)["body"] == b"{}"
        assert web.failure(endless, method="PUT", max_size=2) == "too_large"


def test_a_location_is_relative_to_the_url_that_gave_it(web, origin):
    def moved(*locations):
        fields = "".join(f"Location: {each}\r\n" for each in locations)
        head = f"HTTP/1.1 302 Found\r\nConnection: close\r\n{fields}\r\n"
        return web.query(f"{origin.url}/raw/{raw(head)}")

    assert moved("../ok/a,b?c=d")["url"] == f"{origin.url}/ok/a,b?c=d"
    assert moved(origin.url.removeprefix("http:") + "/ok")["url"] == f"{origin.url}/ok"
    assert moved("/ok/a, b")["url"] != f"{origin.url}/ok/a"  # libcurl encodes or refuses the space
    assert moved("/ok", "/ok")["url"] == f"{origin.url}/ok"
    assert [moved(each)["status"] for each in ("", "http://")] == [302] * 2


def test_the_eleventh_redirect_is_the_result(web, origin):
    assert web.query(f"{origin.url}{'/redirect/302' * 10}/ok")["status"] == 200
    assert web.query(f"{origin.url}{'/redirect/302' * 11}/ok")["status"] == 302
    assert len(origin.seen) == 22


def test_credentials_never_follow_a_redirect_to_another_server(web, origin):
    secrets = {"Cookie": "c", "X-Api-Key": "k"}
    with Origin() as other:
        path = f"/redirect/302/redirect/302/={other.url}/redirect/302/={origin.url}/ok"
        for url, arguments in [
            (origin.url, {"username": "ada", "password": "p:w"}),
            (origin.url.replace("//", "//ada:p%3Aw@"), {}),
            (origin.url, {"headers": secrets | {"Accept": "a/b", "Authorization": BASIC}}),
        ]:
            origin.seen.clear()
            result = web.query(url + path, **{"headers": secrets | {"Accept": "a/b"}} | arguments)
            assert result["url"] == f"{origin.url}/ok"
            names = ("Authorization", "Cookie", "X-Api-Key", "Accept")
            sent = [
                [seen.headers[name] for name in names] for seen in origin.seen + other.seen[-1:]
            ]
            assert sent == [[BASIC, "c", "k", "a/b"]] * 2 + [[None, None, None, "a/b"]] * 2


def test_only_http_and_https_are_spoken(web, origin, folder):
    (folder / "note").write_text("private")
    address = origin.url.removeprefix("http://")
    bad = ["", f"file://{folder}/note", f"ftp://{address}/", f"{address}/ok", "http://"]
    bad += [f"http:///{address}/ok", f"{origin.url}/ok\r\nX: y", "http://127.0.0.1:99999/"]
    assert [web.failure(url) for url in bad] == ["bad_url"] * len(bad)
    assert origin.seen == []
    result = web.query(f"{origin.url}/redirect/302/=file://{folder}/note")
    assert (result["status"], result["body"]) == (302, b"moved")


def test_arguments_that_could_forge_a_request_are_refused(web, origin):
    for arguments, words in [
        ({"headers": {"X": "a\r\nY: b"}}, "control character"),
        ({"headers": {"X: a\r\nY": "b"}}, "a name must be"),
        ({"headers": {"X": 1}}, "must be a string"),
        ({"headers": {"Content-Length": "0"}}, "Content-Length"),
        ({"headers": {"X": "x" * 70_000}}, "64K"),
        ({"method": "GET /other"}, "one word"),
        ({"method": "HEAD", "body": "x"}, "no body"),
        ({"timeout": -1}, "timeout"),
        ({"timeout": float("nan")}, "timeout"),
    ]:
        error = web.error(f"{origin.url}/ok", **arguments)
        assert (error["code"], error["started"]) == ("bad_request", False)
        assert words in error["message"]
    assert origin.seen == []


def test_a_refused_or_cut_connection_fails_without_showing_secrets(serve, web, origin):
    port = serve.port()
    error = web.error(f"http://ada:secret@127.0.0.1:{port}/secret?secret")
    assert error["type"] == "connection"
    assert f"127.0.0.1:{port}" in error["message"] and "secret" not in error["message"]
    for reply in ("", "nonsense\r\n", OK + "Content-Length: 9\r\n\r\nhalf"):
        assert web.failure(f"{origin.url}/raw/{raw(reply)}") == "connection"


@pytest.mark.parametrize("sent", ["", OK + "Content-Length: 9\r\n\r\nhalf"], ids=["head", "body"])
def test_a_stalled_response_times_out_and_its_socket_is_closed(web, origin, sent):
    watch = Stopwatch()
    assert web.failure(f"{origin.url}/redirect/302/hang/{raw(sent)}", timeout=0.3) == "timeout"
    watch.assert_at(0.3)
    assert origin.left.wait(PATIENCE)


def test_a_call_ends_by_the_pools_timeout_and_costs_no_worker(serve, origin):
    web = Web(serve, timeout="500ms")
    pids = web.pool.worker_pids()
    watch = Stopwatch()
    error = web.error(f"{origin.url}/hang/", timeout=600)
    watch.assert_within(0.5)
    # On a busy machine the pool's own answer may come first.
    assert error.get("type", error["code"]) == "timeout"
    assert origin.left.wait(PATIENCE)
    assert web.query(f"{origin.url}/ok")["status"] == 200
    assert web.pool.worker_pids() == pids


def test_cancelled_calls_close_their_sockets_and_free_the_worker(serve, origin):
    web = Web(serve, concurrency=12)
    web.failure(f"{origin.url}/raw/")
    [pid] = web.pool.worker_pids()
    descriptors = len(proc.descriptors(pid))
    hung = [web.send(f"{origin.url}/hang/") for _ in range(12)]
    wait_until(lambda: len(origin.seen) == 13, "the calls to arrive")
    for msgid in hung:
        web.client.call("pool.cancel", msgid)
    assert {answer.code for answer in web.client.gather(hung)} == {"cancelled"}
    wait_until(lambda: len(proc.descriptors(pid)) <= descriptors, "the sockets to close")
    assert web.query(f"{origin.url}/ok")["status"] == 200
    assert web.pool.worker_pids() == {pid}


def test_responses_are_bounded(web, origin):
    assert len(web.query(f"{origin.url}/size/1000", max_size=1000)["body"]) == 1000
    assert web.failure(f"{origin.url}/size/1001", max_size=1000) == "too_large"
    announced = "Content-Length: 1001\r\n\r\n"
    assert web.failure(f"{origin.url}/hang/{raw(OK + announced)}", max_size=1000) == "too_large"
    unchanged = raw("HTTP/1.1 304 Not Modified\r\nConnection: close\r\n" + announced)
    assert web.query(f"{origin.url}/raw/{unchanged}", max_size=1000)["status"] == 304
    for start, piece in [
        (OK + "\r\n", "x" * 8000),
        (OK, "XN: y\r\n"),
        (OK + "Transfer-Encoding: chunked\r\n\r\n0\r\n", "X: y\r\n"),
        (OK, "X: y\r\n"),
        (OK + "X: ", "y" * 8000),
        ("", "HTTP/1.1 103 Early Hints\r\n\r\n"),
    ]:
        assert web.failure(f"{origin.url}/flood/{raw(start)}/{raw(piece)}") == "too_large"


def test_the_bodies_of_many_calls_are_bounded_together(serve, origin):
    web = Web(serve, max_message="8K")
    most = raw(OK + "Content-Length: 8000\r\n\r\n" + "x" * 7900)
    hung = [web.send(f"{origin.url}/hang/{most}") for _ in range(17)]
    wait_until(lambda: web.client.poll() or web.client.answers, "one call to be refused")
    (refused,) = web.client.answers.values()
    assert refused.error["type"] == "too_large" and "together" in refused.error["message"]
    for msgid in hung:
        web.client.notify("pool.cancel", msgid)
    assert [answer.code for answer in web.client.gather(hung)].count("cancelled") == 16
    wait_until(lambda: not web.pool.workers()[0]["in_flight"], "the calls to be let go")
    for _ in range(20):
        assert len(web.query(f"{origin.url}/size/7000")["body"]) == 7000


@pytest.fixture
def tls(folder):
    """A server's side of TLS, for 127.0.0.1. Its certificate is certificate.pem."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True, timeout=PATIENCE)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls


@pytest.fixture
def trusting(serve, folder, tls):
    return Web(serve, env={"SSL_CERT_FILE": folder / "certificate.pem"})


def test_certificates_are_verified(web, trusting, tls):
    with Origin(tls) as origin:
        assert web.failure(f"{origin.url}/ok") == "tls"
        assert trusting.failure(f"https://localhost:{origin.server_port}/ok") == "tls"
        assert origin.seen == []
        assert trusting.query(f"{origin.url}/ok")["body"] == b"{}"


def test_a_redirect_may_take_up_tls_but_not_drop_it(trusting, tls, origin):
    with Origin(tls) as secure:
        downgrade = f"{secure.url}/redirect/302/={origin.url}/ok"
        result = trusting.query(f"{origin.url}/redirect/302/={downgrade}")
    assert (result["status"], result["url"]) == (302, downgrade)
    assert len(origin.seen) == 1
