"""Who may use the HTTP gateway, and what a bad request can cost."""

import contextlib
import json
import resource
import ssl
import subprocess

import msgpack
import pytest
from harness import Stopwatch, run_cli, wait_until
from harness.gateway import Reply, is_closed, make_certificate

GUARDED = [
    ("POST", "/call/test.ping"),
    ("POST", "/jobs"),
    ("GET", "/jobs"),
    ("GET", "/jobs/1"),
    ("GET", "/jobs/1/wait"),
    ("POST", "/jobs/1/cancel"),
    ("POST", "/jobs/1/retry"),
    ("GET", "/events"),
    ("GET", "/metrics"),
]


def test_all_but_the_probes_need_one_of_the_tokens(folder, gateway):
    (folder / "token").write_bytes(b"\xef\xbb\xbf# rotated monthly\r\nold-one \r\n\r\nnew-one")
    http = gateway({"auth": "Token", "token_file": "token"})
    for request in GUARDED:
        reply = http.request(*request)
        assert (reply.refusal, reply.headers["WWW-Authenticate"]) == ((401, "denied"), "Bearer")
    for wrong in ("Bearer", "Bearer old", "Bearer old-oneold-one", "Basic old-one", "Bearer #"):
        assert http.call("test.ping", headers={"Authorization": wrong}).status == 401
    for right in ("Bearer old-one", "bearer  new-one "):
        assert http.call("test.ping", headers={"Authorization": right, "Host": "a.test"}).result
    assert http.get("/healthz").result and http.get("/readyz").result
    assert "old-one" not in http.pool.log


@pytest.mark.parametrize("listener", [{}, {"allow": ["*"]}])
def test_admin_methods_are_denied_however_they_are_spelt(gateway, listener):
    http = gateway(listener)
    for method in ("pool.stop", "pool%2Estop", "pool.status", "pool.health"):
        assert http.call(method).refusal == (403, "denied")
    assert http.call("pool.stop%00").refusal == (400, "bad_request")
    assert http.post("/jobs", {"method": "pool.stop"}).refusal == (400, "bad_request")
    names = {method["name"] for method in http.call("pool.methods").result}
    assert "test.ping" in names and not {"pool.stop", "event.subscribe"} & names
    assert http.get("/metrics").status == 200


def test_nothing_reaches_the_gateways_own_connection(gateway):
    http = gateway({"allow": ["pool.*", "event.*"]})
    assert http.call("pool.status").result["pid"] == http.pool.pid
    for method in ("pool.cancel", "event.subscribe", "event.unsubscribe"):
        assert http.call(method, "*").refusal == (403, "denied")


def test_a_listener_for_prometheus_alone_counts_the_jobs_too(gateway):
    http = gateway({"allow": ["pool.status"]})
    http.pool.call("job.submit", "test.ping", [], {"delay_ms": 600_000})
    assert http.metrics()['mwpool_jobs{state="queued"}'] == 1


def test_the_allow_list_covers_every_path(gateway):
    http = gateway({"allow": ["test.echo"]})
    assert http.call("test.echo", 1).result == 1
    for verb, path in GUARDED:
        body = b'{"method": "test.echo"}' if (verb, path) == ("POST", "/jobs") else b""
        assert http.request(verb, path, body).refusal == (403, "denied")


def test_a_job_cannot_run_what_the_allow_list_leaves_out(gateway):
    http = gateway({"allow": ["test.echo", "job.*"]})
    assert http.post("/jobs", {"method": "test.pid"}).refusal == (403, "denied")
    assert http.call("job.submit", "test.pid", []).refusal == (403, "denied")
    assert http.post("/call/job.submit", {"method": "test.pid"}).refusal == (403, "denied")
    assert http.call("job.submit", "job.submit", ["test.pid", []]).status == 400
    assert http.call("job.submit", "test.echo\0", []).status == 400
    twice = msgpack.Packer().pack_map_pairs([("method", "test.echo"), ("method", "test.pid")])
    headers = {"Content-Type": "application/msgpack"}
    assert http.request("POST", "/call/job.submit", twice, headers).status == 400


def test_a_web_page_cannot_call(gateway, probe):
    http = gateway(modules=probe.modules)
    for headers, status in [
        ({"Origin": "https://page.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": f"rebound.test:{http.port}"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Content-Type": "text/plain;application/json"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Content-Type": None}, 415),
    ]:
        assert http.call("probe.run", "page", "hold", headers=headers).status == status
    assert http.get("/events", {"Host": "rebound.test"}).status == 403
    assert not probe.runs("page")
    for host in ("localhost", "LOCALHOST:1", "[::1]:1"):
        assert http.get("/metrics", {"Host": host, "Sec-Fetch-Site": "none"}).status == 200


def test_tls_carries_calls_and_events_and_nothing_is_served_without_it(folder, gateway):
    make_certificate(folder, "a")
    http = gateway({"tls_certificate": "a.crt", "tls_key": "a.key"})
    with pytest.raises(OSError):
        http.call("test.ping")
    http.tls = ssl.create_default_context(cafile=folder / "a.crt")
    stream = http.events("?tag=tea")
    assert http.call("test.echo", "x" * 1_000_000).result == "x" * 1_000_000
    http.call("event.fire", "tea", 1)
    assert stream.next()[1]["data"] == 1


def test_a_whole_chain_is_sent(folder, gateway):
    make_certificate(folder, "root")
    for name, issuer in (("middle", "root"), ("leaf", "middle")):
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key"
        command += f" -CA {issuer}.crt -CAkey {issuer}.key -addext subjectAltName=DNS:localhost"
        command += f" -out {name}.crt"
        subprocess.run(command.split(), cwd=folder, check=True, timeout=60)
    chain = [(folder / name).read_text() for name in ("leaf.key", "leaf.crt", "middle.crt")]
    (folder / "all.pem").write_text("".join(chain), newline="\r\n")
    http = gateway({"tls_certificate": "all.pem", "tls_key": "all.pem"})
    http.tls = ssl.create_default_context(cafile=folder / "root.crt")
    assert http.call("test.ping").result


def test_a_key_of_another_certificate_stops_the_start(folder, gateway):
    make_certificate(folder, "a")
    make_certificate(folder, "b")
    http = gateway({"tls_certificate": "a.crt", "tls_key": "b.key"}, wait=False)
    assert http.pool.wait_exit() == 1
    assert http.pool.log_lines("tls_certificate and tls_key")


def test_unfit_settings_are_refused_by_name(folder):
    make_certificate(folder, "a")
    files = {"empty": b"# none\n", "spaced": b"Bearer abc\n", "wide": "abc".encode("utf-16-le")}
    for name, data in files.items():
        (folder / name).write_bytes(data)

    def check(listener):
        config = {"listen": [{"endpoint": "http://127.0.0.1:1"} | listener]}
        (folder / "c.yaml").write_text(json.dumps(config | {"state_dir": "state"}))
        return run_cli("check", "-c", folder / "c.yaml")

    for listener, words in [
        ({"endpoint": "http://0.0.0.0:1"}, '"auth: token" checks'),
        ({"auth": "token"}, "needs a token_file"),
        ({"auth": "curve"}, "is for ZeroMQ"),
        ({"auth": "token", "token_file": "absent"}, "No such file"),
        ({"auth": "token", "token_file": "empty"}, "holds no token"),
        ({"auth": "token", "token_file": "spaced"}, "one token"),
        ({"auth": "token", "token_file": "wide"}, "save it as UTF-8"),
        ({"tls_key": "a.key"}, "needs both"),
        ({"tls_certificate": "a.key", "tls_key": "a.crt"}, "not PEM"),
        ({"endpoint": "unix:a", "tls_certificate": "a.crt", "tls_key": "a.key"}, "only to an http"),
        ({"opaque": "test.echo"}, "opaque applies only"),
    ]:
        done = check(listener)
        assert done.returncode == 2 and words in done.stderr, done.stderr
    assert check({"tls_certificate": "a.crt", "tls_key": "a.key"}).returncode == 0


def test_two_listeners_keep_their_own_rules(serve, gateway):
    other = serve.port()
    listener = {"endpoint": f"http://127.0.0.1:{other}", "allow": ["pool.status"]}
    http = gateway(start=lambda listen: serve(listen=[*listen, listener]))
    assert http.call("test.ping").result
    http.port = other
    assert (http.call("test.ping").status, http.get("/metrics").status) == (403, 200)


def test_malformed_requests_are_refused_quietly(gateway):
    http = gateway()
    pid, log = http.pid, http.pool.log
    for body in (b"[1", b"7", b'["\xff"]', b"[" * 5000, b"[" + b"1," * 100_000, b'{"a":1,"a":2}'):
        assert http.request("POST", "/call/test.echo", body).refusal == (400, "bad_request")
    as_msgpack = {"Content-Type": "application/msgpack", "Accept": "application/json"}
    for body, status in [(b"\xdd\xff\xff\xff\xff", 400), (b"\x90\x90", 400), (b"\x91" * 99, 413)]:
        assert http.request("POST", "/call/test.echo", body, as_msgpack).status == status
    for method in ("%ff", "x" * 256):
        assert http.call(method).refusal == (400, "bad_request")
    for timeout in ("0", "-1", "2s", "9" * 30):
        assert "X-Timeout-Ms" in http.get("/healthz", {"X-Timeout-Ms": timeout}).error["message"]
    for value in ("é", "x" * 1025):
        assert http.call("test.ping", headers={"X-Request-Id": value}).status == 400
    for junk in (b"\xff\xfe\r\n\r\n", b"GET / HTTP/9\r\n\r\n", b"GET /" + b"a" * 100_000):
        sock = http.connect()
        with contextlib.suppress(ConnectionError):
            sock.sendall(junk)
            assert not sock.recv(100).startswith(b"HTTP/1.1 2")
    assert http.call("test.ping").result
    assert (http.pid, http.pool.log) == (pid, log)


def test_a_body_past_the_limit_is_refused_before_it_is_sent(gateway):
    http = gateway({"max_body": "1K"})
    assert http.call("test.echo", "x" * 1020).status == 200
    huge = http.request("POST", "/call/test.echo", headers={"Content-Length": 10**12})
    assert huge.refusal == (413, "too_large") and "max_body" in huge.error["message"]
    chunks = b"400\r\n" + b" " * 1024 + b"\r\n2\r\n[]\r\n0\r\n\r\n"
    chunked = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    assert http.request("POST", "/call/test.ping", chunks, chunked).refusal == (413, "too_large")
    asking = {"Content-Length": 10, "Expect": "100-continue"}
    assert http.request("POST", "/call/test.ping", headers=asking).status == 415


def test_clients_that_dribble_are_closed_but_a_slow_answer_is_awaited(gateway):
    http = gateway(send_timeout="500ms")
    patient = http.start("test.sleep", 2)
    watch = Stopwatch()
    silent, head = http.connect(), http.connect()
    head.sendall(b"POST /call/test.ping HTTP/1.1\r\nPadding: ")
    body = http.send("POST", "/call/test.ping", b"[", {"Content-Length": 100_000})

    def dribble():
        for sock in (head, body):
            with contextlib.suppress(ConnectionError):
                sock.send(b" ")
        return all(map(is_closed, (silent, head, body)))

    wait_until(dribble)
    watch.assert_at(0.5)
    assert Reply.read(patient).result is True


def test_a_client_that_reads_nothing_is_closed(gateway):
    http = gateway(send_timeout="500ms")
    http.send(
        "POST", "/call/test.echo", bytes(8 << 20), {"Content-Type": "application/octet-stream"}
    )
    wait_until(lambda: http.metrics()["mwpool_http_connections"] == 1)


def test_silent_connections_keep_nobody_out(gateway):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

    http = gateway(popen={"preexec_fn": limit})
    patient = http.start("test.sleep", 1)
    http.pool.wait_busy("test.sleep")
    for _ in range(300):
        http.connect()
    watch = Stopwatch()
    assert http.call("test.ping").result
    watch.assert_within(1)
    assert Reply.read(patient).result


def test_unfinished_bodies_cannot_fill_the_memory(gateway):
    http = gateway({"max_body": "64M"})
    small = http.send("POST", "/call/test.echo", b"[1", {"Content-Length": 3})
    headers = {"Content-Length": 61 << 20, "Content-Type": "application/octet-stream"}
    request = http.encode("POST", "/call/test.echo", bytes(60 << 20), headers)
    hogs = [http.connect() for _ in range(8)]
    for sock in hogs:
        sock.sendall(request)
    wait_until(lambda: sum(map(is_closed, hogs)) == 3)
    small.sendall(b"]")
    assert Reply.read(small).result == 1
