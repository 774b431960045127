"""What status, stack, the metrics and the probes of another listener say about a site."""

import os
import re
import signal
import urllib.error
import urllib.request

import pytest
from harness.waiting import PATIENCE, holds_for, wait_until
from harness.websocket import WebSocket

SOURCE = """
import asyncio, time

async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await receive()
    elif scope["type"] == "http":
        if scope["path"] == "/sleep":
            time.sleep(1000)
        if scope["path"] == "/wait":
            await asyncio.sleep(1000)
        await send({"type": "http.response.start", "status": int(scope["path"][1:])})
        await send({"type": "http.response.body"})
"""


class Monitor:
    def __init__(self, serve):
        self.url = f"http://127.0.0.1:{serve.port()}"
        self.listen = [{"endpoint": self.url}]

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            reply = opener.open(self.url + path, timeout=PATIENCE)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read().decode()

    def site_metrics(self):
        samples = re.findall(r"^mwpool_site_(.*) (\S+)$", self.get("/metrics")[1], re.MULTILINE)
        return {series: int(value) for series, value in samples}


@pytest.fixture
def monitor(serve):
    return Monitor(serve)


def test_another_listener_has_each_site_listeners_figures(site, monitor, serve):
    other = f"http://127.0.0.1:{serve.port()}"
    shop = site(SOURCE, listen=[*monitor.listen, {"endpoint": other, "web": "web"}])
    assert [shop.get(f"/{status}").status for status in (200, 200, 404)] == [200, 200, 404]
    assert shop.exchange(b"GET / HTTP/1.1\r\n\r\n").startswith(b"HTTP/1.1 400")
    chat = WebSocket(shop)
    ours, others = (f'pool="web",listener="{url}"' for url in (shop.url, other))
    expected = {
        f'responses_total{{{ours},status="101"}}': 1,
        f'responses_total{{{ours},status="200"}}': 2,
        f'responses_total{{{ours},status="400"}}': 1,
        f'responses_total{{{ours},status="404"}}': 1,
        f'responses_total{{{others},status="200"}}': 0,
        f"connections{{{ours}}}": 1,
        f"connections{{{others}}}": 0,
        f"websockets{{{ours}}}": 1,
        f"websockets{{{others}}}": 0,
    }
    wait_until(lambda: monitor.site_metrics() == expected, expected)
    assert f"Site web on {shop.url}: connections 1, WebSockets 1" in shop.pool.cli("status").stdout
    chat.sock.close()
    wait_until(lambda: monitor.site_metrics()[f"websockets{{{ours}}}"] == 0)


def test_status_and_stack_name_the_running_request_and_not_those_that_linger(site):
    shop = site(SOURCE, shutdown_timeout="100ms", close_timeout="1s")
    chats = [WebSocket(shop) for _ in range(3)]
    (worker,) = wait_until(lambda: [each for each in shop.workers() if each["lingering"] == 3])
    assert (worker["state"], worker["in_flight"], worker["busy_for"]) == ("idle", 0, 0)
    assert worker["http"] is None

    for path in ("/wait", "/sleep"):
        shop.send("GET", f"{path}?token=hunter2")
        wait_until(lambda path=path: shop.workers()[0]["http"] == f"GET {path}")
        status, stack = shop.pool.cli("status").stdout, shop.pool.cli("stack", worker["pid"]).stdout
        assert re.search(rf"busy .* \+ {len(chats)} open .* GET {path}$", status, re.MULTILINE)
        assert stack.startswith(f"Running GET {path}, for ")
        assert "hunter2" not in status + stack
    os.kill(worker["pid"], signal.SIGKILL)


def test_a_site_whose_gateway_is_frozen_is_not_ready(site, monitor):
    shop = site(SOURCE, listen=monitor.listen)
    assert monitor.get("/readyz")[0] == 200
    (gateway,) = (pool for pool in shop.pool.status()["pools"] if pool["site"])
    pid = gateway["workers"][0]["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: monitor.get("/readyz")[0] == 503)
        assert gateway["name"] in monitor.get("/readyz")[1]
        assert monitor.get("/healthz")[0] == 200
    finally:
        os.kill(pid, signal.SIGCONT)
    wait_until(lambda: monitor.get("/readyz")[0] == 200)


@pytest.mark.slow
def test_quiet_websockets_leave_their_worker_ready_and_free(site, monitor):
    shop = site(SOURCE, listen=monitor.listen, concurrency=2, timeout="1s")
    chats = [WebSocket(shop) for _ in range(4)]
    wait_until(lambda: shop.workers()[0]["lingering"] == len(chats))
    holds_for(3, lambda: monitor.get("/readyz")[0] == 200)
    assert shop.pool.call("pool.health")["busy"] == {}
    assert shop.pool.incidents() == []
