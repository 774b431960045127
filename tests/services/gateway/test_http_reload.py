"""A reload reaches the running gateway: its tokens, its certificate and its limits."""

import shutil
import ssl

import pytest
from harness import wait_until
from harness.gateway import Reply, bearer, is_closed, make_certificate

TLS = {"tls_certificate": "live.crt", "tls_key": "live.key"}


def install(folder, certificate, key):
    shutil.copy(folder / f"{certificate}.crt", folder / "live.crt")
    shutil.copy(folder / f"{key}.key", folder / "live.key")


def trust(http, path):
    http.tls = ssl.create_default_context(cafile=path)


def test_a_removed_token_is_refused_at_once_and_what_it_had_open_ends(folder, gateway):
    (folder / "tokens").write_text("old\nkept\n")
    http = gateway({"auth": "token", "token_file": "tokens"})
    pid = http.pid
    idle = http.start("test.ping", headers=bearer("old"))
    assert Reply.read(idle).result
    uploading = http.send("POST", "/call/test.ping", b"[", bearer("old") | {"Content-Length": 2})
    streams = {token: http.events("?tag=tea", bearer(token)) for token in ("old", "kept")}
    call = http.start("test.sleep", 600, headers=bearer("old"))
    http.pool.wait_busy("test.sleep")

    (folder / "tokens").write_text("new\nkept\n")
    assert http.pool.reload() == []
    idle.sendall(http.encode("POST", "/call/test.ping", headers=bearer("old")))
    replies = [Reply.read(sock) for sock in (idle, uploading, call)]
    assert [reply.refusal for reply in replies] == [(401, "denied")] * 3
    assert [reply.error["started"] for reply in replies] == [False, False, True]
    assert http.call("event.fire", "tea", 1, headers=bearer("new")).result
    assert streams["old"].next() is None
    assert streams["kept"].next()[1]["data"] == 1
    http.headers = bearer("kept")
    cancelled = 'mwpool_requests_total{pool="default",method="test.sleep",code="cancelled"}'
    wait_until(lambda: http.metrics().get(cancelled) == 1)
    assert http.pid == pid


def test_a_stream_that_is_no_longer_allowed_is_told_and_ends(gateway):
    http = gateway()
    stream = http.events("?tag=tea")
    assert http.pool.reload(listen=[{"endpoint": http.url, "allow": ["test.*"]}]) == []
    assert stream.next()[1]["tag"] == "mwpool/unsubscribed"
    assert stream.next() is None
    assert http.get("/events").refusal == (403, "denied")


def test_a_renewed_certificate_serves_new_connections_and_open_ones_go_on(folder, gateway):
    for name in "ab":
        make_certificate(folder, name)
    install(folder, "a", "a")
    http = gateway(TLS)
    trust(http, folder / "a.crt")
    stream = http.events("?tag=tea")

    install(folder, "b", "b")
    assert http.pool.reload() == []
    with pytest.raises(ssl.SSLCertVerificationError):
        http.connect()
    trust(http, folder / "b.crt")
    assert http.call("event.fire", "tea", 1).result
    assert stream.next()[1]["data"] == 1


def test_a_key_of_another_certificate_fails_the_reload_and_the_old_pair_serves(folder, gateway):
    for name in "ab":
        make_certificate(folder, name)
    install(folder, "a", "a")
    http = gateway(TLS)
    install(folder, "b", "a")
    assert "tls_certificate and tls_key" in http.pool.connect().error("pool.reload")["message"]
    trust(http, folder / "a.crt")
    assert http.call("test.ping").result


def test_a_larger_max_message_applies_to_an_open_connection(gateway):
    http = gateway(max_message="64K")
    large = "x" * 200_000
    sock = http.start("test.echo", large)
    assert Reply.read(sock).refusal == (413, "too_large")
    assert http.pool.reload(max_message="1M") == []
    sock.sendall(http.encode("POST", "/call/test.echo", f'["{large}"]'.encode()))
    assert Reply.read(sock).result == large


def test_max_body_and_send_timeout_change(gateway):
    http = gateway(send_timeout="10m")
    listen = [{"endpoint": http.url, "max_body": "1K"}]
    assert http.pool.reload(listen=listen, send_timeout="300ms") == []
    assert http.call("test.echo", "x" * 2000).refusal == (413, "too_large")
    silent = http.connect()
    wait_until(lambda: is_closed(silent))
