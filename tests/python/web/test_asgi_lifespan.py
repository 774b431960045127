"""ASGI's lifespan: once in each worker, around all of its requests."""

import ast

import pytest
from harness.waiting import wait_until

SOURCE = """
import asyncio, os, traceback

def note(what):
    with open("notes", "a") as file:
        file.write(f"{os.getpid()} {what}\\n")

async def tick(ticks):
    while True:
        await asyncio.sleep(0.005)
        ticks.append(1)

async def lifespan(state, receive, send):
    assert (await receive())["type"] == "lifespan.startup"
    try:
        if os.path.exists("broken"):
            raise ConnectionError("no database")
    except ConnectionError:
        await send({"type": "lifespan.startup.failed", "message": traceback.format_exc()})
        raise
    state.update(ticks=[], owner="lifespan")
    ticker = asyncio.create_task(tick(state["ticks"]))
    note("startup")
    await send({"type": "lifespan.startup.complete"})
    assert (await receive())["type"] == "lifespan.shutdown"
    await asyncio.sleep(0.001)
    note("dead ticker" if ticker.done() else "shutdown")
    await send({"type": "lifespan.shutdown.failed", "message": "the flush failed"})

async def app(scope, receive, send):
    state = scope["state"]
    if scope["type"] == "lifespan":
        return await lifespan(state, receive, send)
    found = os.getpid(), state["owner"], len(state["ticks"])
    state["owner"] = "request"
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": repr(found).encode()})
    if scope["path"] == "/more":
        while not os.path.exists("go-on"):
            await asyncio.sleep(0.005)
        note("background")
    if scope["path"] == "/endless":
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            note("cancelled")
"""

WITHOUT = """
async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        {lifespan}
    await send({{"type": "http.response.start", "status": 204}})
    await send({{"type": "http.response.body"}})
"""


def look(site, path="/"):
    return ast.literal_eval(site.get(path).body.decode())


def notes(site):
    """What each process has noted."""
    found = {}
    for line in (site.folder / "notes").read_text().splitlines():
        pid, what = line.split(" ", 1)
        found.setdefault(int(pid), []).append(what)
    return found


@pytest.mark.parametrize("preload", [False, True])
def test_each_worker_and_no_other_process_starts_up_and_shuts_down(site, preload):
    shop = site(SOURCE, workers=2, preload=preload)
    if not preload:
        wait_until(lambda: shop.pool.spare_pids("web"), "a spare")
    workers = shop.worker_pids()
    assert [look(shop)[1] for _ in range(3)] == ["lifespan"] * 3
    ticks = look(shop)[2]
    wait_until(lambda: look(shop)[2] > ticks + 2, "the lifespan's task to go on")
    assert shop.pool.stop() == 0
    assert notes(shop) == {pid: ["startup", "shutdown"] for pid in workers}
    assert len(shop.pool.log_lines("lifespan shutdown failed: the flush failed")) == 2


def test_a_reload_shuts_down_only_after_background_work(site):
    shop = site(SOURCE)
    old = look(shop, "/more")[0]
    reloading = shop.pool.connect()
    reload = reloading.send("pool.reload")
    wait_until(lambda: look(shop)[0] != old, "a new worker")
    (shop.folder / "go-on").touch()
    reloading.answer(reload).unwrap()
    wait_until(lambda: len(notes(shop)[old]) == 3, "the old worker to shut down")
    assert notes(shop)[old] == ["startup", "background", "shutdown"]


def test_work_that_outlasts_a_stop_is_cancelled_before_the_shutdown(site):
    shop = site(SOURCE, shutdown_timeout="200ms")
    worker = look(shop, "/endless")[0]
    shop.pool.stop()
    assert notes(shop) == {worker: ["startup", "cancelled", "shutdown"]}
    assert not shop.pool.log_lines("destroyed")


def test_a_failed_startup_fails_the_boot_with_its_cause(site, serve):
    (serve.folder / "broken").touch()
    shop = site(SOURCE, wait=False)
    assert shop.pool.wait_exit() != 0
    assert shop.pool.log_lines("lifespan startup failed: ConnectionError: no database")
    assert shop.pool.log_lines("app.py", "in lifespan")


def test_a_failed_startup_rolls_a_reload_back(site):
    shop = site(SOURCE)
    old = look(shop)[0]
    (shop.folder / "broken").touch()
    done = shop.pool.cli("reload")
    assert done.returncode != 0
    assert "no database" in done.stderr
    assert look(shop)[0] == old


@pytest.mark.parametrize(
    ("lifespan", "is_logged"),
    [("raise ValueError('only http')", False), ("return", False), ("await receive(); 1 / 0", True)],
)
def test_an_application_with_no_lifespan_is_served(site, lifespan, is_logged):
    shop = site(WITHOUT.format(lifespan=lifespan))
    assert shop.get("/").status == 204
    assert shop.pool.stop() == 0
    assert bool(shop.pool.complaints()) == is_logged
