"""How long a site keeps a connection: its limits, a reload and a stop (RFC 9112, 9.3 and 9.5)."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import holds_for, wait_until
from harness.gateway import Reply, is_closed, read_to_end
from harness.scripted_site import SOURCE, pattern, script

MIB = 1 << 20


def reload(shop, listener, **settings):
    listen = [{"endpoint": shop.url, "web": "web"} | listener]
    assert shop.pool.reload(listen=listen, **settings) == []


def served(shop):
    sock = shop.send("GET", "/healthz")
    assert Reply.read(sock).result
    return sock


def test_a_slow_head_or_body_is_closed_but_an_idle_connection_has_keep_alive(site):
    shop = site(SOURCE, send_timeout="500ms")
    idle, silent = served(shop), shop.connect()
    head, second_head = shop.raw(b"GET / HTTP/1.1\r\nA: "), served(shop)
    second_head.sendall(b"GET / HTTP/1.1\r\nA: ")
    body = shop.send("POST", "/", headers={"Content-Length": 10**6})
    stalled = shop.send("POST", "/", pattern(MIB), {"Content-Length": 2 * MIB})

    def drips_in_vain(sock):
        with contextlib.suppress(ConnectionError):
            sock.send(b"a")
        return is_closed(sock)

    wait_until(lambda: sum(map(drips_in_vain, (head, second_head, body))) == 3)
    wait_until(lambda: is_closed(silent) and is_closed(stalled))
    holds_for(0.15, lambda: not is_closed(idle))


def test_a_reload_changes_each_limit_and_drops_no_request(site):
    shop = site(SOURCE, {"keep_alive": "100ms"})
    pid, idle = shop.pid, served(shop)
    wait_until(lambda: is_closed(idle))
    uploading = shop.send("POST", "/a/b", pattern(MIB), {"Content-Length": MIB + 1})
    cookie = {"Cookie": "a" * 60_000, "X-Forwarded-For": "192.0.2.1"}
    assert shop.get("/", cookie).result["REMOTE_ADDR"] == "192.0.2.1"

    limits = {"keep_alive": 0, "max_head": "2K", "max_body": "2M", "max_spool": "4M"}
    reload(shop, limits | {"forwarded_allow_ips": ["192.0.2.9"], "script_name": "/a"})
    uploading.sendall(b"x")
    reply = Reply.read(uploading)
    assert (reply.result["size"], reply.headers["Connection"]) == (MIB + 1, "close")
    assert shop.get("/", cookie).status == 431
    assert shop.request("POST", "/", headers={"Content-Length": 3 * MIB}).status == 413
    seen = shop.get("/a/b", cookie | {"Cookie": None}).result
    assert (seen["REMOTE_ADDR"], seen["SCRIPT_NAME"], shop.pid) == ("127.0.0.1", "/a", pid)


def test_reloads_under_load_drop_no_request(site):
    shop = site(SOURCE)
    done = []

    def ask(sock):
        while not done:
            sock.sendall(shop.encode("GET", "/healthz"))
            assert Reply.read(sock).result

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(ask, served(shop)) for _ in range(2)]
        try:
            for size in ("1M", "2M"):
                reload(shop, {"max_body": size})
        finally:
            done.append(True)
        for client in clients:
            client.result()


def test_a_removed_listener_answers_what_its_clients_have_sent(site, tmp_path):
    shop = site(SOURCE)
    running = shop.send("GET", "/", headers=script(["await", tmp_path / "go"], "a"))
    shop.pool.wait_busy("web.http", pool="web")
    begun = shop.raw(b"GET /healthz HTTP/1.1\r\n")
    assert shop.pool.reload(listen=[{"endpoint": f"unix:{shop.folder}/a", "web": "web"}]) == []
    begun.sendall(b"Host: a\r\n\r\n")
    (tmp_path / "go").touch()
    replies = [Reply.read(sock) for sock in (running, begun)]
    assert [(each.status, each.headers["Connection"]) for each in replies] == [(200, "close")] * 2


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["router", "gateway"])
def test_after_a_death_no_client_waits_or_takes_a_part_for_the_whole(site, tmp_path, victim):
    shop = site(SOURCE, threads=2)
    shop.pool.router_may_restart = True
    hold = ["await", tmp_path / "go"]
    silent = shop.send("GET", "/", headers=script(["touch", tmp_path / "began"], hold))
    begun = shop.raw(shop.encode("GET", "/", headers=script("a", hold)).replace(b"1.1", b"1.0", 1))
    wait_until((tmp_path / "began").exists)
    assert begun.recv(1)
    os.kill(shop.pool.router_pid() if victim == "router" else shop.pid, signal.SIGKILL)
    with pytest.raises(ConnectionResetError):
        read_to_end(begun)
    if victim == "router":
        reply = Reply.read(silent)
        assert (reply.status, reply.headers["Retry-After"]) == (503, None)
    else:
        assert read_to_end(silent) == b""
    (tmp_path / "go").touch()
    wait_until(lambda: shop.get("/healthz").status == 200)


def test_a_stop_waits_for_a_view_and_for_a_slow_download(site, tmp_path):
    shop = site(SOURCE, close_timeout="200ms")
    download = shop.send("GET", "/", headers=script(16 * MIB, ["touch", tmp_path / "made"]))
    wait_until((tmp_path / "made").exists)
    held = script(["touch", tmp_path / "began"], ["await", tmp_path / "go"], "a")
    running = shop.send("GET", "/", headers=held)
    wait_until((tmp_path / "began").exists)
    shop.pool.signal(signal.SIGTERM)
    shop.pool.wait_log("stopping")
    (tmp_path / "go").touch()
    assert Reply.read(running).body == b"a"
    holds_for(0.4, lambda: shop.pool.process.poll() is None)
    assert Reply.read(download).body == pattern(16 * MIB)
    assert shop.pool.wait_exit() == 0


def test_a_stop_serves_requests_that_were_sent_but_not_yet_read(site):
    shop = site(SOURCE)
    pid, kept = shop.pid, served(shop)
    os.kill(pid, signal.SIGSTOP)
    try:
        kept.sendall(shop.encode("GET", "/healthz"))
        unaccepted = [shop.send("GET", "/healthz") for _ in range(100)]
        shop.pool.signal(signal.SIGTERM)
        shop.pool.wait_log("stopping")
    finally:
        os.kill(pid, signal.SIGCONT)
    assert all(Reply.read(sock).result for sock in (kept, *unaccepted))
    assert shop.pool.wait_exit() == 0
