"""Views of FastAPI and Django that are stuck, in the threads and tasks that those give them."""

import pytest
from harness.gateway import Reply
from harness.projects import MARKS
from harness.python import virtual_environment
from harness.stuck import check_incident, check_replaced, start, status_of
from harness.waiting import wait_until
from harness.websocket import WebSocket, handshake

pytestmark = MARKS

COMMON = """
import asyncio, ctypes, os, pathlib, socket

def block():
    ours, theirs = socket.socketpair()
    ours.makefile().readline()  # block

def crash():
    ctypes.CDLL(None).strlen(None)  # crash

async def wait():
    await asyncio.Event().wait()  # wait
"""

FASTAPI = f"""{COMMON}
import contextlib
from fastapi import BackgroundTasks, Depends, FastAPI

@contextlib.asynccontextmanager
async def lifespan(app):
    yield
    pathlib.Path(__file__).with_name(f"shut-down-{{os.getpid()}}").touch()

app = FastAPI(lifespan=lifespan)

@app.middleware("http")
async def passing(request, call_next):
    return await call_next(request)

def session():
    yield

app.post("/block", dependencies=[Depends(session)])(block)
app.post("/crash")(crash)
app.post("/wait", dependencies=[Depends(session)])(wait)

@app.post("/dependency", dependencies=[Depends(block)])
async def dependent():
    pass

@app.post("/background")
def background(tasks: BackgroundTasks):
    async def blocking():
        await asyncio.sleep(0.5)
        block()
    tasks.add_task(blocking)

@app.post("/clog")
def clog(tasks: BackgroundTasks):
    tasks.add_task(block)

@app.post("/quick")
def quick():
    pass
"""

DJANGO = f"""{COMMON}
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpResponse
from django.urls import path

def passing(get_response):
    return lambda request: get_response(request)

async def waiting(request):
    await wait()

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=MIDDLEWARE)
urlpatterns = [
    path("block", lambda request: block()),
    path("crash", lambda request: crash()),
    path("wait", waiting),
    path("quick", lambda request: HttpResponse()),
]
app = get_asgi_application()
"""

CHANNELS = f"""{COMMON}
from channels.generic.websocket import WebsocketConsumer
from django.conf import settings

class Consumer(WebsocketConsumer):
    def receive(self, text_data):
        self.send("blocking")
        block()

settings.configure()
app = Consumer.as_asgi()
"""

SOURCES = {
    "fastapi": FASTAPI,
    "django": DJANGO.replace("=MIDDLEWARE", "=[]"),
    # One that is not async puts even an async view's request into a thread.
    "django-middleware": DJANGO.replace("=MIDDLEWARE", "=['app.passing']"),
}


@pytest.fixture(params=SOURCES)
def shop(request, site):
    python = f"{virtual_environment('web')}/bin/python"
    started = site(SOURCES[request.param], interpreter=python, timeout="3s", close_timeout="3s")
    assert status_of(started, "/quick") == 200  # leaves an idle thread, which must not be blamed
    return started


def test_a_sync_view_costs_its_worker_and_one_incident(shop):
    assert status_of(shop, "/block") == 504
    check_replaced(shop, check_incident(shop, "/block", "timeout", "block"))


def test_a_sync_view_is_recorded_though_its_client_has_left(shop):
    wait_until(lambda: shop.workers("idle"))
    with start(shop, "/block"):
        wait_until(lambda: "in block" in shop.pool.call("pool.stack", *shop.worker_pids()))
    assert status_of(shop, "/quick") == 200
    check_replaced(shop, check_incident(shop, "/block", "timeout", "block"))


def test_an_async_view_costs_no_worker(shop):
    before = shop.worker_pids()
    assert status_of(shop, "/wait") == 504
    check_incident(shop, "/wait", "timeout", "wait")
    wait_until(lambda: shop.workers("idle"))
    assert shop.worker_pids() == before


def test_a_crash_in_a_sync_view_names_its_request(shop):
    assert status_of(shop, "/crash") == 502
    check_replaced(shop, check_incident(shop, "/crash", "crashed", "crash"))


@pytest.mark.parametrize("shop", ["fastapi"], indirect=True)
def test_a_dependency_is_found_too_and_the_lifespan_ends(shop):
    assert status_of(shop, "/dependency") == 504
    incident = check_incident(shop, "/dependency", "timeout", "block")
    check_replaced(shop, incident)
    assert (shop.folder / f"shut-down-{incident['pid']}").exists()


@pytest.mark.parametrize("shop", ["fastapi"], indirect=True)
def test_a_background_task_that_blocks_the_loop_is_named(shop):
    assert status_of(shop, "/background") == 200
    check_replaced(shop, check_incident(shop, "/background", "wedged", "block"))


@pytest.mark.parametrize("shop", ["fastapi"], indirect=True)
def test_background_tasks_that_take_every_thread_cost_the_worker(shop):
    wait_until(lambda: status_of(shop, "/clog") == 504)
    shop.pool.wait_log("every one of AnyIO's threads is stuck")
    shop.pool.wait_log("in POST /clog, at", f"(app.py:{shop.line_of('# block')})")
    assert status_of(shop, "/quick") == 200


def test_a_consumer_that_keeps_the_one_thread_of_channels_costs_the_worker(site):
    python = f"{virtual_environment('web')}/bin/python"
    shop = site(CHANNELS, interpreter=python, timeout="3s", close_timeout="2s")
    socket = WebSocket(shop)
    assert socket.ask("now") == "blocking"
    assert Reply.read(shop.raw(handshake())).status == 504
    assert socket.receive() == (1012, "")
    shop.pool.wait_log("in GET /, at", f"(app.py:{shop.line_of('# block')})")
    WebSocket(shop)
