"""Who may reach a site, and how its requests meet busy workers, reloads and stops."""

import contextlib
import http.client
import signal

import pytest
from harness import holds_for, proc, wait_until
from harness.gateway import Reply

# A view marks that it has begun with the file NAME.began, and waits for the file NAME.
COMMON = """
import asyncio, os, time

def hold(name):
    with open(f"{name}.tmp", "w") as file:
        file.write(str(os.getpid()))
    os.rename(f"{name}.tmp", f"{name}.began")
    while not os.path.exists(name):
        time.sleep(0.005)
"""

WSGI = f"""{COMMON}
import mwpool

class Closing(list):
    def close(self):
        hold("close")
        mwpool.call("test.ping")
        open("called", "w").close()

def trickle():
    while not os.path.exists("finish"):
        yield b"."
        time.sleep(0.02)

def app(environ, start_response):
    path = environ["PATH_INFO"]
    start_response("200 OK", [])
    if path == "/close":
        return Closing([b"early"])
    if path == "/trickle":
        return trickle()
    if path == "/large":
        return [bytes(24 << 20)]
    if path == "/crash":
        os.abort()
    if path.startswith("/hold"):
        hold(path[1:])
    return [str(os.getpid()).encode()]
"""

ASGI = f"""{COMMON}
async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    path = scope["path"]
    if path == "/hold":
        hold("hold")
    headers = [(b"content-length", b"1000")] if path == "/download" else []
    await send({{"type": "http.response.start", "status": 200, "headers": headers}})

    async def part(body, more=True):
        await send({{"type": "http.response.body", "body": body, "more_body": more}})

    if path == "/download":
        left = 1000
        while not os.path.exists("finish"):
            await part(b".")
            left -= 1
            await asyncio.sleep(0.05)
        return await part(b"." * left, False)
    if path in ("/quiet", "/wedge"):
        await part(b".")
        while path == "/wedge" and not os.path.exists("now"):
            await asyncio.sleep(0.01)
        if path == "/wedge":
            hold("never")
        await asyncio.Event().wait()
    await part(str(os.getpid()).encode(), False)
"""


def begun(shop, name):
    """The pid of the worker whose view holds."""
    wait_until((shop.folder / f"{name}.began").exists, f"{name} to begin")
    return int((shop.folder / f"{name}.began").read_text())


def open_reply(shop, path):
    """A reply whose head has come."""
    response = shop.enter_context(http.client.HTTPResponse(shop.send("GET", path)))
    response.begin()
    assert response.status == 200
    return response


def test_no_other_caller_reaches_a_sites_method(serve, site):
    endpoint = serve.endpoint()
    nesting = {"modules": ["test"], "workers": 1}
    shop = site(WSGI, listen=[{"endpoint": endpoint}], pools={"jobs": nesting})

    assert shop.get("/").status == 200
    for client in (shop.pool.connect(), shop.pool.connect(endpoint)):
        assert client.answer(client.send("web.http", b"", b"")).error["code"] == "denied"
        names = {method["name"] for method in client.call("pool.methods")}
        assert "test.ping" in names and not names & {"web.http", "stream.item"}
    (method,) = shop.pool.pool("web")["methods"]
    assert (method["name"], method["answered"], method["errors"]) == ("web.http", 1, {})


def test_work_after_the_reply_can_call_and_is_counted_once(site):
    shop = site(WSGI, pools={"jobs": {"modules": ["test"], "workers": 1}})
    assert shop.get("/close").body == b"early"
    begun(shop, "close")
    (shop.folder / "close").touch()
    wait_until((shop.folder / "called").exists, "the call")
    wait_until(lambda: shop.workers("idle"), "the slot")
    (method,) = shop.pool.pool("web")["methods"]
    assert (method["answered"], method["errors"]) == (1, {})


def test_a_wedge_after_the_reply_is_an_incident(site):
    shop = site(WSGI, timeout="500ms")
    assert shop.get("/close").body == b"early"
    (incident,) = shop.pool.wait_incidents()
    assert (incident["kind"], incident["pid"]) == ("wedged", begun(shop, "close"))


def test_quarantine_knows_a_request_by_its_method_and_path(site):
    shop = site(WSGI, quarantine_after=1)
    assert [shop.get(path).status for path in ("/crash?a", "/crash?b", "/")] == [502, 503, 200]


@pytest.mark.parametrize(("source", "threads"), [(ASGI, 1), (WSGI, 2)], ids=["loop", "threads"])
def test_no_request_waits_behind_a_busy_worker(site, source, threads):
    shop = site(source, workers=2, threads=threads)
    held = shop.send("GET", "/hold")
    busy = begun(shop, "hold")
    quick = [shop.send("GET", "/") for _ in range(50)]
    pids = {int(Reply.read(sock).body) for sock in quick}
    assert threads > 1 or busy not in pids
    (shop.folder / "hold").touch()
    assert Reply.read(held).status == 200


def test_a_worker_whose_threads_are_all_stuck_is_replaced_before_close_timeout(site):
    shop = site(WSGI, threads=2, timeout="300ms", close_timeout="1h")
    (old,) = shop.worker_pids()
    stuck = [shop.send("GET", f"/hold{n}") for n in range(2)]
    assert [Reply.read(sock).status for sock in stuck] == [504, 504]
    assert int(shop.get("/").body) != old
    for n in range(2):
        (shop.folder / f"hold{n}").touch()


def test_quiet_replies_take_no_slot_and_their_loop_is_guarded(site):
    shop = site(ASGI, concurrency=1, timeout="500ms")
    quiet = [open_reply(shop, path) for path in ["/quiet"] * 20 + ["/wedge"]]
    (worker,) = shop.worker_pids()
    holds_for(0.8, lambda: int(shop.get("/").body) == worker)
    assert shop.pool.pool("web")["methods"][0]["errors"] == {}

    (shop.folder / "now").touch()
    (incident,) = shop.pool.wait_incidents()
    assert (incident["kind"], incident["meta"]["http"]) == ("wedged", "GET /wedge")
    for reply in quiet:
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()


def test_a_reload_ends_an_endless_reply_and_spares_a_download(site):
    shop = site(ASGI, timeout="1s")
    (old,) = shop.worker_pids()
    endless, download = open_reply(shop, "/quiet"), open_reply(shop, "/download")
    shop.pool.reload()
    with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
        endless.read()
    assert int(shop.get("/").body) != old
    holds_for(0.3, lambda: old in shop.worker_pids("draining"))
    (shop.folder / "finish").touch()
    assert download.read() == b"." * 1000
    wait_until(lambda: not proc.alive(old), "the old worker to go")
    assert shop.pool.incidents() == []


def test_shutdown_timeout_ends_an_old_workers_streams_but_drops_no_request(site):
    shop = site(WSGI, threads=2, shutdown_timeout="100ms", timeout="1h")
    endless, slow = open_reply(shop, "/trickle"), shop.send("GET", "/hold")
    old = begun(shop, "hold")
    shop.pool.reload()
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        endless.read()
    (shop.folder / "hold").touch()
    assert int(Reply.read(slow).body) == old
    wait_until(lambda: not proc.alive(old), "the old worker to go")


def test_a_stream_does_not_keep_the_seat_of_a_worker_that_has_state(site, folder):
    (folder / "counter").write_text("0")
    shop = site(f"open('counter').read()\n{ASGI}", timeout="1h")
    (old,) = shop.worker_pids()
    (folder / "counter").write_text("11")
    endless = open_reply(shop, "/quiet")
    shop.pool.reload()
    assert int(shop.get("/").body) != old
    assert old in shop.worker_pids("draining")
    endless.close()


@pytest.mark.slow
def test_a_pool_does_not_shrink_by_a_worker_that_has_an_open_reply(site):
    shop = site(ASGI, workers="1..2")
    held = shop.send("GET", "/hold")
    first = begun(shop, "hold")
    shop.pool.call("pool.scale", "web", 2, 2)
    shop.pool.wait_ready()
    open_reply(shop, "/quiet")
    (second,) = shop.worker_pids() - {first}
    (shop.folder / "hold").touch()
    assert Reply.read(held).status == 200
    shop.pool.call("pool.scale", "web", 1, 2)
    wait_until(lambda: shop.worker_pids() == {second}, "the idle worker to go", timeout=40)


def test_a_stop_serves_the_clients_that_it_has_let_in(site):
    shop = site(WSGI)
    download = shop.send("GET", "/large")
    wait_until(lambda: shop.pool.pool("web")["methods"][0]["answered"] == 1, "the answer")
    upload = shop.raw(shop.encode("POST", "/", b"ab")[:-1])
    running = shop.send("GET", "/hold")
    begun(shop, "hold")
    queued = shop.send("GET", "/")
    wait_until(lambda: shop.pool.pool("web")["queued"] == 1, "the queue")

    shop.pool.signal(signal.SIGTERM)
    wait_until(lambda: shop.pool.status()["state"] == "stopping", "the stop")
    (shop.folder / "hold").touch()
    assert [Reply.read(sock).status for sock in (running, queued)] == [200, 200]
    upload.sendall(b"b")
    assert Reply.read(upload).status == 200
    holds_for(0.3, lambda: shop.workers(), "the wait for the download")
    assert len(Reply.read(download).body) == 24 << 20
    shop.close()
    assert shop.pool.wait_exit() == 0


def test_a_client_that_never_finishes_holds_a_stop_for_one_timeout(site):
    shop = site(WSGI, timeout="300ms")
    shop.raw(shop.encode("POST", "/", b"ab")[:-1])
    assert shop.get("/").status == 200
    assert shop.pool.stop() == 0
