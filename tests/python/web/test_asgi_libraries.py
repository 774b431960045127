"""Libraries that lean on what uvicorn's loop and process are like."""

import http.client

import pytest
from harness.python import virtual_environment
from harness.waiting import wait_until

pytestmark = pytest.mark.slow

STARLETTE = """
import asyncio, threading
import anyio, httpx, sniffio, uvloop
from asgiref.sync import async_to_sync, sync_to_async
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from sse_starlette import EventSourceResponse

uvloop.install()
app = FastAPI()

@app.middleware("http")
async def passing(request, call_next):
    return await call_next(request)

@app.get("/thread")
def thread():
    local = vars(threading.current_thread())
    local["uses"] = local.get("uses", 0) + 1
    return local["uses"]

@app.get("/mixed")
async def mixed(request: Request):
    async def on_loop():
        return threading.current_thread() is threading.main_thread()

    with anyio.move_on_after(0.01) as scope:
        await anyio.sleep_forever()
    async with httpx.AsyncClient(trust_env=False) as client:
        inner = await client.get(str(request.url_for("thread")))
    return [
        sniffio.current_async_library(),
        scope.cancelled_caught,
        inner.status_code,
        await sync_to_async(lambda: async_to_sync(on_loop)())(),
        (await anyio.run_process(["echo", "hi"])).stdout,
        await request.is_disconnected(),
    ]

async def endless(name):
    try:
        yield "first\\n"
        await asyncio.Event().wait()
    finally:
        open(name, "w").close()

@app.get("/stream")
async def stream():
    return StreamingResponse(endless("stream-closed"))

@app.get("/events")
async def events():
    return EventSourceResponse(endless("events-closed"))
"""

DJANGO = """
import asyncio
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpResponse
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="x")

async def wait(request, name):
    open(name + "-began", "w").close()
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        open(name + "-cancelled", "w").close()
        raise

urlpatterns = [
    path("wait/<name>", wait),
    path("echo", lambda request: HttpResponse(request.read())),
]
application = get_asgi_application()
"""


@pytest.fixture
def python():
    return str(virtual_environment("web") / "bin/python")


def begin(site, path):
    sock = site.send("GET", path)
    response = site.enter_context(http.client.HTTPResponse(sock))
    response.begin()
    assert b"first" in response.readline()
    return sock, response


def test_anyio_keeps_its_threads_and_libraries_find_their_loop(site, python):
    shop = site(STARLETTE, interpreter=python)
    assert [shop.get("/thread").body for _ in range(3)] == [b"1", b"2", b"3"]
    assert shop.get("/mixed").body == b'["asyncio",true,200,true,"hi\\n",false]'
    assert shop.pool.stop() == 0
    assert not shop.pool.complaints()


def test_a_quiet_stream_ends_when_its_client_leaves_and_events_at_a_reload(site, python):
    shop = site(STARLETTE, interpreter=python, timeout="10m")
    for each in begin(shop, "/stream"):
        each.close()
    wait_until((shop.folder / "stream-closed").exists)
    begin(shop, "/events")
    old = shop.worker_pids()
    shop.pool.reload()
    wait_until((shop.folder / "events-closed").exists)
    shop.pool.wait_ready(without=old)
    assert not shop.pool.complaints()


def test_django_stops_a_view_at_a_hang_up_and_at_its_limit(site, python):
    shop = site(DJANGO, interpreter=python, timeout="2s")
    workers = shop.worker_pids()
    assert shop.fetch("POST", "/echo", b"x" * 1_000_000).body == b"x" * 1_000_000
    with shop.send("GET", "/wait/left"):
        wait_until((shop.folder / "left-began").exists)
    wait_until((shop.folder / "left-cancelled").exists)
    assert not shop.pool.complaints()
    assert shop.get("/wait/late").status == 504
    wait_until((shop.folder / "late-cancelled").exists)
    assert shop.fetch("POST", "/echo", b"again").body == b"again"
    assert shop.worker_pids() == workers
    assert shop.pool.stop() == 0
    assert not shop.pool.log_lines("never retrieved")
