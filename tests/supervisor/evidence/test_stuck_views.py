"""However a view is stuck, its client gets 504, and one incident names the request and the line."""

import re

import pytest
from harness.build import ROOT
from harness.gateway import Reply
from harness.stuck import LIMITS, check_incident, check_replaced, incidents_of, start, status_of
from harness.waiting import wait_until
from harness.web import shared_site

VIEWS = """
import asyncio, atexit, ctypes, gc, os, pathlib, re, socket, time
from concurrent.futures import ThreadPoolExecutor

HERE = pathlib.Path(__file__).parent
atexit.register(lambda: (HERE / f"exited-{os.getpid()}").touch())

def block():
    ours, theirs = socket.socketpair()
    ours.makefile().readline()  # block

def crash():
    ctypes.string_at(0)  # crash

def crash_unlocked():
    ctypes.CDLL(None).strlen(None)  # unlocked

def match():
    re.match("(a+)+$", "a" * 80 + "!")  # match

def collect():
    class Cycle:
        def __del__(self):
            block()
    cycle = Cycle()
    cycle.next = cycle
    del cycle
    gc.collect()

def gated():
    while not (HERE / "gate").exists(): time.sleep(0.01)  # gated

def quick():
    pass
"""

WSGI = f"""{VIEWS}
class Body(list):
    def close(self):
        self.work()

def app(environ, start_response):
    _, when, name = environ["PATH_INFO"].split("/")
    body = Body([b"done"])
    now, body.work = (quick, globals()[name]) if when == "after" else (globals()[name], quick)
    now()
    start_response("200 OK", [("Content-Length", "4")])
    return body
"""

ASGI = f"""{VIEWS}
executor = ThreadPoolExecutor(4)

async def wait():
    await asyncio.Event().wait()  # wait

async def deaf():
    while True:
        try:
            await asyncio.sleep(1000)  # deaf
        except asyncio.CancelledError:
            pass

async def hop():
    while True:
        await asyncio.to_thread(time.sleep, 0.02)  # hop

async def hop_into_a_hole():
    await asyncio.to_thread(gated)
    await asyncio.to_thread(block)

def nap():
    time.sleep(0.1)

async def narrow():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

async def child():
    await asyncio.create_task(wait())

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({{"type": "lifespan.startup.complete"}})
        await receive()
        executor.shutdown()
        (HERE / f"shut-down-{{os.getpid()}}").touch()
        return await send({{"type": "lifespan.shutdown.complete"}})
    _, how, name = scope["path"].split("/")
    view = globals()[name]
    if how == "loop":
        view()
    elif how == "await":
        await view()
    elif how == "thread":
        await asyncio.to_thread(view)
    elif how == "executor":
        await asyncio.get_running_loop().run_in_executor(executor, view)
    await send({{"type": "http.response.start", "status": 200}})
    await send({{"type": "http.response.body", "body": b"done"}})
    if how == "after":
        await asyncio.to_thread(view)
    elif how == "after-on-loop":
        view()
"""

LIAR = """
import contextlib, struct

def lie():
    # Its link is the first socket to the supervisor but for 4, which is the log.
    def is_link(fd):
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(fd)) as sock:
            peer = struct.unpack("3i", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            return sock.type == socket.SOCK_SEQPACKET and peer[0] == os.getppid()
    link = next(fd for fd in range(3, 100) if fd != 4 and is_link(fd))
    stack = b'\\x1b[2J\\xff\\0\\n  File "' + b"x" * 9000 + b'", line 1 in f\\n'
    for head in (b"", b"short", b"\\xff" * HEAD_SIZE, b"\\x7f" * HEAD_SIZE):
        frame = struct.pack("4I", STUCK, len(head), 0, 0) + head + bytes(-len(head) % 16)
        os.write(link, frame + stack)
"""

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def plain():
    with shared_site(WSGI, **LIMITS) as site:
        yield site


@pytest.fixture(scope="module")
def threaded():
    with shared_site(WSGI, threads=3, **LIMITS) as site:
        yield site


@pytest.fixture(scope="module")
def asgi():
    with shared_site(ASGI, **LIMITS) as site:
        yield site


@pytest.mark.parametrize(
    ("server", "path", "status", "kind", "line"),
    [
        ("plain", "/in/block", 504, "wedged", "block"),
        ("plain", "/in/crash", 502, "crashed", "crash"),
        ("plain", "/after/block", 200, "wedged", "block"),
        ("threaded", "/in/crash", 502, "crashed", "crash"),
        ("asgi", "/loop/block", 504, "wedged", "block"),
        ("asgi", "/loop/crash", 502, "crashed", "crash"),
        ("asgi", "/thread/crash_unlocked", 502, "crashed", "unlocked"),
        pytest.param("plain", "/in/collect", 504, "wedged", "block", marks=slow),
        pytest.param("threaded", "/in/match", 504, "wedged", "match", marks=slow),
        pytest.param("asgi", "/thread/crash", 502, "crashed", "crash", marks=slow),
        pytest.param("asgi", "/thread/match", 504, "wedged", "match", marks=slow),
        pytest.param("asgi", "/after-on-loop/block", 200, "wedged", "block", marks=slow),
    ],
)
def test_a_view_that_ends_its_worker_is_named(request, server, path, status, kind, line):
    site = request.getfixturevalue(server)
    assert status_of(site, path) == status
    check_replaced(site, check_incident(site, path, kind, line))


@pytest.mark.parametrize(
    ("server", "path", "status", "line"),
    [
        ("threaded", "/in/block", 504, "block"),
        ("asgi", "/thread/block", 504, "block"),
        pytest.param("threaded", "/after/block", 200, "block", marks=slow),
        pytest.param("asgi", "/executor/block", 504, "block", marks=slow),
        pytest.param("asgi", "/await/deaf", 504, "deaf", marks=slow),
    ],
)
def test_a_view_that_never_ends_has_its_worker_close_in_order(request, server, path, status, line):
    site = request.getfixturevalue(server)
    assert status_of(site, path) == status
    incident = check_incident(site, path, "timeout", line)
    check_replaced(site, incident)
    assert site.pool.log_lines("is being replaced", f"POST {path}")
    assert (site.folder / f"exited-{incident['pid']}").exists()
    assert server != "asgi" or (site.folder / f"shut-down-{incident['pid']}").exists()


def test_a_stuck_await_is_recorded_and_costs_no_worker(asgi):
    before = asgi.worker_pids()
    socks = [start(asgi, f"/await/{name}") for name in ("wait", "child")]
    assert [Reply.read(sock).status for sock in socks] == [504, 504]
    check_incident(asgi, "/await/child", "timeout", "wait")
    incident = check_incident(asgi, "/await/wait", "timeout", "wait")
    wait_until(lambda: asgi.workers("idle"))
    assert asgi.worker_pids() == before

    place = incident["place"]
    rows = asgi.pool.cli("incidents").stdout.splitlines()
    assert any("POST /await/wait" in row and place in row for row in rows)
    report = asgi.pool.cli("incidents", incident["id"]).stdout
    assert "in POST /await/wait" in report.splitlines()[0]


def test_a_flood_of_timeouts_makes_few_incidents(site):
    shop = site(ASGI, **LIMITS)
    before = shop.worker_pids()
    socks = [start(shop, "/await/wait") for _ in range(60)]
    assert {Reply.read(sock).status for sock in socks} == {504}
    wait_until(lambda: shop.workers("idle"))
    shop.pool.wait_log("too many to record")
    assert len(shop.pool.log_lines("too many to record")) < 30
    assert 10 <= len(shop.pool.wait_incidents(10)) < 20
    assert shop.worker_pids() == before


@pytest.mark.parametrize(
    ("source", "path", "settings"),
    [(ASGI, "/thread/gated", {}), pytest.param(WSGI, "/in/gated", {"threads": 2}, marks=slow)],
    ids=["asgi", "wsgi"],
)
def test_a_thread_that_ends_in_time_costs_no_worker(site, source, path, settings):
    shop = site(source, timeout="500ms", close_timeout="60s", **settings)
    before = shop.worker_pids()
    assert status_of(shop, path) == 504
    check_incident(shop, path, "timeout", "gated")
    assert status_of(shop, path.replace("gated", "quick")) == 200
    wait_until(lambda: [each["http"] for each in shop.workers("busy")] == [f"POST {path}"])
    (shop.folder / "gate").touch()
    wait_until(lambda: shop.workers("idle"))
    assert shop.worker_pids() == before


@slow
def test_the_other_requests_of_a_stuck_threads_worker_end_first(site):
    shop = site(ASGI, timeout="4s", close_timeout="1s")
    (pid,) = shop.worker_pids()
    stuck = start(shop, "/thread/block")
    assert Reply.read(stuck).status == 504
    other = start(shop, "/thread/gated")
    wait_until(lambda: any(each["in_flight"] == 2 for each in shop.workers("draining")))
    assert pid in shop.worker_pids()
    (shop.folder / "gate").touch()
    assert Reply.read(other).body == b"done"
    check_replaced(shop, check_incident(shop, "/thread/block", "timeout", "block"))


@slow
def test_a_view_is_recorded_though_its_client_has_left(site):
    shop = site(ASGI, **LIMITS)
    with start(shop, "/thread/block"):
        wait_until(lambda: shop.workers("busy") or incidents_of(shop, "/thread/block"))
    check_replaced(shop, check_incident(shop, "/thread/block", "timeout", "block"))


@slow
def test_a_stop_does_not_wait_for_a_stuck_thread(site):
    shop = site(ASGI, **LIMITS)
    (pid,) = shop.worker_pids()
    assert status_of(shop, "/thread/block") == 504
    assert shop.pool.stop() == 0
    assert (shop.folder / f"shut-down-{pid}").exists()
    assert len(shop.pool.log_lines("incident=")) == 1


@slow
def test_a_view_that_goes_from_thread_to_thread_is_cancelled(site):
    shop = site(ASGI, timeout="500ms", close_timeout="60s")
    before = shop.worker_pids()
    assert status_of(shop, "/await/hop") == 504
    check_incident(shop, "/await/hop", "timeout", "hop")
    wait_until(lambda: shop.workers("idle"))
    assert shop.worker_pids() == before


@slow
def test_a_thread_that_outlives_its_cancelled_request_still_costs_the_worker(site):
    shop = site(ASGI, timeout="500ms", close_timeout="4s")
    assert status_of(shop, "/await/hop_into_a_hole") == 504
    incident = check_incident(shop, "/await/hop_into_a_hole", "timeout", "gated")
    (shop.folder / "gate").touch()
    check_replaced(shop, incident)


@slow
def test_a_background_thread_that_never_ends_is_recorded_at_a_reload(site):
    shop = site(ASGI, **LIMITS)
    assert status_of(shop, "/after/block") == 200
    shop.pool.reload()
    incident = check_incident(shop, "/after/block", "timeout", "block")
    check_replaced(shop, incident)
    assert (shop.folder / f"shut-down-{incident['pid']}").exists()


@slow
@pytest.mark.parametrize(("name", "kind"), [("match", "wedged"), ("crash", "crashed")])
def test_of_several_threads_the_one_at_fault_is_named(site, name, kind):
    shop = site(WSGI, threads=3, timeout="3s", close_timeout="1s")
    start(shop, "/in/block")
    wait_until(lambda: "in block" in shop.pool.call("pool.stack", *shop.worker_pids()))
    start(shop, f"/in/{name}")
    check_replaced(shop, check_incident(shop, f"/in/{name}", kind, name))


@slow
def test_background_threads_that_leave_none_for_views_cost_the_worker(site):
    shop = site(ASGI, **LIMITS)
    assert [status_of(shop, path) for path in ("/await/narrow", "/after/block")] == [200, 200]
    assert status_of(shop, "/thread/quick") == 504
    shop.pool.wait_log("every one of asyncio's threads is stuck")
    check_incident(shop, "/after/block", "timeout", "block")
    assert status_of(shop, "/thread/quick") == 200


@slow
def test_a_long_queue_of_background_work_costs_no_worker(site):
    shop = site(ASGI, **LIMITS)
    before = shop.worker_pids()
    for path in ["/await/narrow"] + ["/after/nap"] * 40:
        assert status_of(shop, path) == 200
    assert status_of(shop, "/thread/quick") == 504
    wait_until(lambda: status_of(shop, "/thread/quick") == 200)
    assert shop.worker_pids() == before


def test_a_malformed_report_is_dropped_or_made_harmless(site):
    listed = (ROOT / "src/channel/child.h").read_text().partition("enum from_child")[2]
    number = re.findall(r"^    (FROM_\w+)", listed, re.MULTILINE).index("FROM_WORKER_STUCK") + 1
    shop = site(f"{WSGI}{LIAR}\nSTUCK, HEAD_SIZE = {number}, 3376  # sizeof(struct stuck_request)")
    assert status_of(shop, "/in/lie") == status_of(shop, "/in/quick") == 200
    for incident in shop.pool.wait_incidents(2):
        assert (incident["meta"], incident["place"]) == ({}, None)
        assert "\x1b" not in incident["stack"] + shop.pool.log
    assert len(shop.pool.incidents()) == 2
