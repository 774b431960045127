"""PEP 3333, on a worker's main thread and on a pool of threads."""

import hashlib
import http.client
import json
import random
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import holds_for, proc, wait_until
from harness.gateway import Reply
from harness.web import shared_site

VIEWS = Path(__file__).with_name("wsgi_views.py").read_text()
TASKS = """
def add(a, b): return a + b
def count(n): yield from range(n)
"""


@pytest.fixture(scope="module", params=[1, 3], ids=["plain", "threads"])
def shop(request, tmp_path_factory):
    tasks = tmp_path_factory.mktemp("tasks") / "tasks.py"
    tasks.write_text(TASKS)
    pools = {"tasks": {"python": str(tasks), "interpreter": sys.executable, "workers": 1}}
    with shared_site(VIEWS, threads=request.param, pools=pools) as site:
        site.threads = request.param
        yield site


@pytest.fixture
def word(request):
    """For the names of the files by which a test and its view signal to each other."""
    return hashlib.sha256(request.node.nodeid.encode()).hexdigest()[:12]


def value_of(reply):
    assert reply.status == 200, reply.body
    return json.loads(reply.body)


def wait_mark(site, word, what):
    wait_until((site.folder / f"{word}.{what}").exists, f"the mark {what}")


def begin(site, path):
    response = http.client.HTTPResponse(sock := site.send("GET", path))
    response.begin()
    sock.close()  # the response holds it
    return response


def test_the_environ_describes_the_request(shop):
    target = "/caf%C3%A9/a%2Fb%zz%4?q=%20x&y"
    with shop.send("POST", target, b"{}", {"X-Name": "é"}) as sock:
        environ, port = value_of(Reply.read(sock)), sock.getsockname()[1]
    assert environ == {
        "REQUEST_METHOD": "POST",
        "SCRIPT_NAME": "",
        "PATH_INFO": "/café/a/b%zz%4".encode().decode("latin-1"),
        "QUERY_STRING": "q=%20x&y",
        "RAW_URI": target,
        "REQUEST_URI": target,
        "SERVER_PROTOCOL": "HTTP/1.1",
        "SERVER_NAME": "127.0.0.1",
        "SERVER_PORT": str(shop.port),
        "SERVER_SOFTWARE": "mwpool",
        "REMOTE_ADDR": "127.0.0.1",
        "REMOTE_PORT": str(port),
        "CONTENT_TYPE": "application/json",
        "CONTENT_LENGTH": "2",
        "HTTP_HOST": f"127.0.0.1:{shop.port}",
        "HTTP_X_NAME": "é".encode().decode("latin-1"),
        "wsgi.version": [1, 0],
        "wsgi.url_scheme": "http",
        "wsgi.multithread": shop.threads > 1,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
        "wsgi.input_terminated": True,
    }


def test_nothing_of_one_request_is_in_the_next_environ(shop):
    shop.request("PUT", "/a?b", b"{}", {"X-Once": "1", "X-Forwarded-Proto": "https"})
    environ = value_of(Reply.read(shop.raw(b"GET / HTTP/1.0\r\n\r\n")))
    assert not [key for key in environ if key.startswith(("HTTP_", "CONTENT_", "left"))]
    keys = ("REQUEST_METHOD", "QUERY_STRING", "RAW_URI", "SERVER_PROTOCOL", "wsgi.url_scheme")
    assert [environ[key] for key in keys] == ["GET", "", "/", "HTTP/1.0", "http"]


def test_repeated_headers_are_joined_and_underscores_pose_as_nothing(shop):
    fields = "Cookie: a=1\r\nAccept: x\r\nX_User: evil\r\nCOOKIE: b=2\r\nAccept: y\r\nX-User: good"
    request = f"GET / HTTP/1.1\r\nHost: h\r\nContent_Type: evil\r\n{fields}\r\n\r\n"
    environ = value_of(Reply.read(shop.raw(request.encode())))
    headers = {key: each for key, each in environ.items() if key.startswith(("HTTP_", "CONTENT"))}
    assert headers == {
        "HTTP_HOST": "h",
        "HTTP_COOKIE": "a=1; b=2",
        "HTTP_ACCEPT": "x,y",
        "HTTP_X_USER": "good",
    }


def test_each_header_gets_its_own_key_however_many_names_have_come(shop):
    for first in range(0, 600, 60):
        headers = {f"X-{'n' * (n % 70)}{n}": str(n) for n in range(first, first + 60)}
        environ = value_of(shop.get("/", headers))
        assert all(environ["HTTP_" + k.upper().replace("-", "_")] == v for k, v in headers.items())


def test_a_mounted_site_on_a_unix_socket(site, serve):
    listener = {"endpoint": f"unix:{serve.folder}/site.sock", "script_name": "/shop"}
    shop = site(VIEWS, listener)
    paths = {"/shop/a": "/a", "/shop": "", "/sh%6Fp/": "/", "/shopping": "/shopping", "/a": "/a"}
    for path, info in paths.items():
        environ = value_of(shop.get(path))
        assert (environ["SCRIPT_NAME"], environ["PATH_INFO"]) == ("/shop", info)
    assert environ["REMOTE_ADDR"] == "" and "REMOTE_PORT" not in environ
    hosts = {"a.test": ("a.test", "80"), "a:81": ("a", "81"), "[::1]:82": ("[::1]", "82")}
    for host, server in hosts.items():
        environ = value_of(shop.get("/", {"Host": host}))
        assert (environ["SERVER_NAME"], environ["SERVER_PORT"]) == server


@pytest.mark.parametrize("size", [10, 600_000], ids=["memory", "file"])
@pytest.mark.parametrize("chunked", [False, True])
def test_the_input_is_read_in_every_way(shop, size, chunked):
    rest = random.randbytes(size)
    body = b"one\nsecond\n" + rest
    reply = shop.fetch("POST", "/validated/lines", iter([body]) if chunked else body)
    assert value_of(reply) == ["on", "e\n", "sec", "ond\n", hashlib.sha256(rest).hexdigest(), ""]
    (pid,) = shop.worker_pids()
    folder = Path(f"/proc/{pid}/fd")
    wait_until(lambda: not [fd for fd in folder.iterdir() if "state0" in str(fd.resolve())])


@pytest.mark.parametrize("shape", ["list", "tuple", "generator", "closing", "write"])
@pytest.mark.parametrize("prefix", ["", "/validated"])
def test_a_body_of_any_shape_arrives_whole(shop, shape, prefix):
    for sizes in ([], [0], [5], [0, 3, 0, 4], [262_144], [900_000], [9, 300_000, *[99_000] * 5, 1]):
        reply = shop.get(f"{prefix}/shaped/{shape}?{','.join(map(str, sizes))}")
        assert reply.body == b"".join(bytes([n]) * size for n, size in enumerate(sizes)), sizes
    assert not shop.pool.log_lines("WSGIWarning") + shop.pool.log_lines("AssertionError")


def test_a_short_list_needs_no_chunks_on_the_wire(shop):
    for shape in ("list", "tuple", "closing"):
        assert shop.get(f"/shaped/{shape}?3,4").headers["Content-Length"] == "7"


def start_with(shop, *args):
    return shop.get(f"/head?{quote(json.dumps(args))}")


def test_the_head_is_sent_as_given(shop):
    headers = [["Set-Cookie", "a=1"], ["X-Name", " café\t"], ["Set-Cookie", "b=2"], ["X-No", ""]]
    query = quote(json.dumps(["299 Très bien", headers]))
    sent = shop.exchange(f"GET /head?{query} HTTP/1.0\r\n\r\n".encode()).decode("latin-1")
    assert sent.partition("\r\n")[0].endswith(" 299 Très bien")
    assert "Set-Cookie: a=1\r\nX-Name: café\r\nSet-Cookie: b=2\r\nX-No: \r\n" in sent
    assert start_with(shop, "404", []).status == 404
    assert start_with(shop, "200 OK", [["content-LENGTH", " 6"]]).body == b"012345"


@pytest.mark.parametrize(
    ("status", "headers", "kind", "words"),
    [
        (200, [], "TypeError", "must be a str"),
        *((bad, [], "ValueError", "no WSGI status") for bad in ("", "OK", "2000 OK", "100 Go on")),
        ("200 OK\r\nX: y", [], "ValueError", "no WSGI status"),
        ("200 OK", None, "TypeError", "not iterable"),
        ("200 OK", {"ab": "c"}, "TypeError", "must be a tuple, not str"),
        ("200 OK", [["a"]], "ValueError", "one name and one value"),
        ("200 OK", [["a", 1]], "TypeError", "not int"),
        ("200 OK", [["a", "€"]], "UnicodeEncodeError", "latin-1"),
        *(("200 OK", [[bad, "b"]], "ValueError", "name of") for bad in ("", "a:", "a b", "a\n")),
        *(("200 OK", [["a", bad]], "ValueError", "line break") for bad in ("b\r\nc: d", "b\0c")),
        ("200 OK", [["Content-Length", "-1"]], "ValueError", "one number"),
        ("200 OK", [["Content-Length", "1"], ["Content-Length", "2"]], "ValueError", "one number"),
    ],
)
def test_a_bad_head_raises_in_the_application(shop, status, headers, kind, words):
    raised, message = value_of(start_with(shop, status, headers))
    assert raised == kind and words in message


@pytest.mark.parametrize("view", ["stepwise", "stepwise_write"])
def test_a_chunk_does_not_wait_for_the_next(shop, word, view):
    with begin(shop, f"/{view}?{word}") as response:
        assert response.read(5) == b"first"
        (shop.folder / f"{word}.go").touch()
        assert response.read() == b"second"


def test_exc_info_replaces_a_head_that_has_not_gone(shop):
    reply = shop.get("/second_thoughts")
    assert (reply.status, reply.headers["X-First"], reply.body) == (418, None, b"sorry")


def test_exc_info_raises_once_the_head_has_gone_and_the_reply_is_cut(shop):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        shop.get("/second_thoughts?begun")
    shop.pool.wait_log("GET /second_thoughts raised LookupError: second thoughts")


@pytest.mark.parametrize("view", ["slow_close", "slow_end"])
def test_the_client_does_not_wait_for_what_follows_the_body(shop, word, view):
    assert shop.get(f"/{view}?{word}").body == b"done"
    (shop.folder / f"{word}.go").touch()
    wait_mark(shop, word, "closed")


def test_a_close_that_raises_is_logged_and_spoils_no_reply(shop):
    assert shop.get("/failing_close").body == b"done"
    shop.pool.wait_log("GET /failing_close raised KeyError: 'from close'")


@pytest.mark.parametrize("view", ["endless", "endless/quiet", "endless_write"])
def test_a_client_that_hangs_up_ends_its_stream_quietly(shop, word, view):
    before = shop.worker_pids(), shop.pool.complaints()
    with begin(shop, f"/{view}?{word}") as response:
        assert response.read(4) == b"\0\1\2\3"
    wait_mark(shop, word, "closed")
    assert shop.get("/").status == 200
    assert (shop.worker_pids(), shop.pool.complaints()) == before


def test_head_ends_an_endless_body_and_claims_no_length(shop, word):
    client = shop.client()
    client.request("HEAD", f"/endless?{word}")
    response = client.getresponse()
    assert (response.status, response.read()) == (200, b"")
    assert "Content-Length" not in response.headers
    wait_mark(shop, word, "closed")
    client.request("HEAD", "/shaped/list?3,4")
    assert client.getresponse().headers["Content-Length"] == "7"


def test_an_endless_body_is_stopped_at_its_content_length(shop, word):
    assert shop.get(f"/endless/short?{word}").body == b"\0\1\2"
    wait_mark(shop, word, "closed")


@pytest.mark.parametrize(("start", "length"), [(0, ""), (300_001, ""), (5, 400_000), (9, 0)])
def test_a_wrapped_file_is_sent_from_its_position_up_to_its_length(shop, word, start, length):
    data = random.randbytes(700_000)
    (shop.folder / word).write_bytes(data)
    expected = data[start:] if length == "" else data[start : start + length]
    assert shop.get(f"/validated/file/{start}/{length}?{word}").body == expected
    wait_mark(shop, word, "closed")


def test_only_a_file_that_is_at_hand_is_read_in_large_blocks(shop):
    assert value_of(shop.get("/block_sizes")) == [7, 262_144, 262_144]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("raise", "KeyError: 'a secret'"),
        ("throttled", "Throttled"),
        ("handler", "HandlerError: gone"),
        ("unstarted", "RuntimeError: the application did not call start_response"),
        ("twice", "RuntimeError: start_response was called a second time"),
        ("none", "TypeError: the application returned None"),
        ("text", "TypeError: the body of a WSGI reply must be made of bytes, not str"),
        ("bytes", "TypeError: the body of a WSGI reply must be made of bytes, not int"),
        ("lazy", "ZeroDivisionError"),
    ],
)
def test_a_mistake_is_a_500_that_only_the_log_explains(shop, kind, words):
    pids = shop.worker_pids()
    reply = shop.get(f"/mistake?{kind}")
    assert reply.status == 500 and b"secret" not in reply.body
    assert len(shop.pool.wait_log(f"GET /mistake raised {words}")) == 1
    assert shop.worker_pids() == pids
    assert kind != "lazy" or (shop.folder / "lazy.closed").exists()
    if kind == "raise":
        shop.pool.wait_log(f"line {shop.line_of('raise KeyError')}, in mistake")


def test_a_write_that_is_kept_cannot_reach_a_later_reply(shop):
    assert shop.get("/too_late").body == b""
    wait_until(lambda: not any(each["in_flight"] for each in shop.workers()), "its end")
    assert "after its request had ended" in value_of(shop.get("/too_late"))


def test_a_forked_child_that_returns_does_not_answer(shop):
    assert value_of(shop.get("/forking")) == "parent"


def test_context_variables_and_locals_last_as_long_as_their_thread(shop):
    seen = [value_of(shop.get("/state")) for _ in range(2 * shop.threads)]
    for name in {each["thread"] for each in seen}:
        visits = [each["visits"] for each in seen if each["thread"] == name]
        assert visits == [[count, count] for count in range(1, len(visits) + 1)]
    assert not any(each["daemon"] for each in seen)
    if shop.threads == 1:
        assert (seen[0]["thread"], seen[0]["import"]) == ("MainThread", "set")


def test_what_a_view_prints_or_logs_is_in_the_log_once_with_its_request(shop, word):
    request = value_of(shop.get(f"/chatty?{word}"))
    for what in ("unfinished", "printed", "logged"):
        (line,) = shop.pool.wait_log(f"{what} {word}")
        assert request in line


@pytest.mark.parametrize("query", ["", "on-its-own-thread"])
def test_a_view_calls_other_pools(shop, query):
    assert value_of(shop.get(f"/calling?{query}")) == [5, [0, 1, 2], {"http": "GET /calling"}]


def test_a_view_hears_events_and_sets_its_own_limit(shop):
    data, seconds_left = value_of(shop.get("/listening"))
    assert data == 7 and seconds_left > 900


def test_a_view_submits_a_job_to_its_own_server(shop):
    assert value_of(shop.get(f"/submitting?{quote(shop.pool.control)}")) == 9


def test_requests_leave_no_objects_behind(shop):
    sock = shop.connect()
    paths = ["/a%20b?c", "/second_thoughts", f"/head?{quote(json.dumps(['200 OK', [['a']]]))}"]
    paths += [f"/shaped/{shape}?3,4" for shape in ("list", "generator", "closing", "write")]

    def objects_after(rounds):
        for path in paths * rounds:
            sock.sendall(shop.encode("POST", path, b"body", {"Cookie": "a=1", "cookie": "b=2"}))
            Reply.read(sock)
        return value_of(shop.get("/objects"))

    before = objects_after(20)
    assert objects_after(150) - before < 100


def test_sys_exit_is_a_500_and_the_worker_is_replaced(shop):
    (pid,) = shop.worker_pids()
    assert shop.get("/mistake?exit").status == 500
    shop.pool.wait_log("GET /mistake called sys.exit(3)")
    shop.pool.wait_ready(without=[pid])
    assert value_of(shop.get("/state"))["pid"] != pid


def test_threads_serve_so_many_at_once_and_a_stop_awaits_them_all(site):
    shop = site(VIEWS, threads=2)
    shop.get("/leaving_a_thread?left")
    socks = [shop.send("GET", f"/waiting?{name}") for name in "ab"]
    for name in "ab":
        wait_mark(shop, name, "began")
    socks.append(shop.send("GET", "/waiting?c"))
    wait_until(lambda: shop.pool.pool("web")["queued"] == 1, "the third to be queued")
    (shop.folder / "a.go").touch()
    wait_mark(shop, "c", "began")
    shop.pool.process.terminate()
    shop.pool.wait_log("stopping")
    for name in "bc":
        (shop.folder / f"{name}.go").touch()
    (pid,) = {value_of(Reply.read(sock)) for sock in socks}
    holds_for(0.1, lambda: proc.alive(pid))
    (shop.folder / "left.go").touch()
    assert shop.pool.wait_exit() == 0
    assert (shop.folder / "left.done").exists() and not shop.pool.complaints()


def test_a_slow_reader_holds_back_only_its_own_thread(site):
    shop = site(VIEWS, {"max_spool": "1M", "max_body": "1M"}, threads=2)
    counts = [None]

    def has_stalled():
        counts.append(value_of(shop.get("/count")))
        return len(set(counts[-5:])) == 1

    with begin(shop, "/counted?1000") as response:
        wait_until(has_stalled)
        assert counts[-1] < 500
        assert len(response.read()) == 1000 * 65536


def test_a_request_stuck_in_a_thread_costs_its_worker_after_the_others(site):
    shop = site(VIEWS, threads=2, timeout="500ms", close_timeout="300ms")
    (pid,) = shop.worker_pids()
    assert shop.get("/waiting?never").status == 504
    (incident,) = shop.pool.wait_incidents()
    assert "await_mark" in json.dumps(incident)
    wait_until(lambda: not proc.alive(pid), "the worker's end")
    assert value_of(shop.get("/state"))["pid"] != pid
