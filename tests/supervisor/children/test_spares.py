"""Spares load the code ahead of need, and a pool does without one that cannot."""

import os
import signal

import pytest
from harness import holds_for, proc, wait_until
from harness.load import Load
from harness.python import serve_python

GATED = """
    import os, posix, time, mwpool
    while posix.access("gate", os.F_OK):  # not through `os`, or the gate would outdate the spare
        time.sleep(0.005)
    app, opened = mwpool.App(), []

    @app.resource
    def session():
        opened.append(os.environ["MWPOOL_WORKER_INDEX"])
        open(f"opened-{os.getpid()}", "w").close()

    app.method("who")(lambda: [os.getpid(), opened])
    app.method("die")(lambda number: os._exit(1))
    """

TAKES_A_PORT = """
    import asyncio, os, socket
    listener = socket.create_server(("127.0.0.1", %d))
    def pid(): return os.getpid()
    def die(): os._exit(1)
    async def endless():
        while True:
            yield await asyncio.sleep(0.02)
    """

WAITS_FOR_A_LOCK = """
    import fcntl, os
    lock = open("lock", "w")
    open(f"asked-{os.getpid()}", "w").close()
    fcntl.flock(lock, fcntl.LOCK_EX)
    def pid(): return os.getpid()
    def die(): os._exit(1)
    """


def test_a_spare_replaces_a_worker_and_only_then_gets_its_index_and_resources(serve):
    pool = serve_python(serve, GATED)
    client, spare = pool.connect(), pool.wait_spare()
    assert spare not in pool.worker_pids()
    assert not (serve.folder / f"opened-{spare}").exists()
    (row,) = (line for line in pool.cli("status").stdout.splitlines() if "spare" in line)
    assert row.split()[0] == str(spare)
    (serve.folder / "gate").touch()
    assert client.error("die", 1)["code"] == "crashed"
    assert client.call("who") == [spare, ["0"]]
    assert pool.spare_pids() == set()
    (serve.folder / "gate").unlink()
    pool.wait_spare()


def test_with_the_spare_used_up_calls_wait_for_the_boot(serve):
    pool = serve_python(serve, GATED)
    client = pool.connect()
    pool.wait_spare()
    (serve.folder / "gate").touch()
    assert [client.error("die", number)["code"] for number in range(2)] == ["crashed"] * 2
    waiting = [client.send("who") for _ in range(5)]
    holds_for(0.5, lambda: client.poll() or not client.answers.keys() & set(waiting))
    (serve.folder / "gate").unlink()
    assert [answer.code for answer in client.gather(waiting)] == ["ok"] * 5


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"spares": 0}, 0),
        ({"spares": 3}, 3),
        ({"preload": True}, 0),
        ({"preload": True, "spares": 1}, 1),
    ],
)
def test_the_settings_say_how_many(serve, settings, count):
    pool = serve_python(serve, GATED, **settings)
    wait_until(lambda: len(pool.spare_pids()) == count, f"{count} spares")
    holds_for(0.4, lambda: len(pool.spare_pids()) == count)
    assert pool.connect().error("die", 1)["code"] == "crashed"
    assert pool.call("who")[1] == ["0"]


def test_a_large_worker_gets_no_spare_unasked(serve):
    pool = serve_python(serve, "model = b'x' * (520 << 20)\ndef f(): pass")
    holds_for(0.5, lambda: not any("spare" in proc.title(pid) for pid in proc.children(pool.pid)))


def test_a_dead_spare_is_replaced_and_is_no_failed_start(serve):
    pool = serve_python(serve, GATED)
    dead = []
    for _ in range(4):
        dead.append(pool.wait_spare(without=dead))
        os.kill(dead[-1], signal.SIGKILL)
    pool.wait_spare(without=dead)
    assert "while it waited as a spare" in pool.wait_incidents(4)[0]["account"]
    assert not pool.log_lines("crash loop")


def test_a_spare_that_is_killed_as_it_loads_is_tried_again(serve):
    source = """
        import os, signal
        if "(spare)" in open("/proc/self/cmdline").read() and not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        def f(): pass
        """
    pool = serve_python(serve, source)
    pool.wait_spare()
    assert (serve.folder / "killed").exists()


def test_a_spare_outlasts_the_router(serve):
    pool = serve_python(serve, GATED)
    pool.router_may_restart = True
    spare, workers = pool.wait_spare(), pool.worker_pids()
    os.kill(pool.router_pid(), signal.SIGKILL)
    pool.wait_ready(without=workers)
    assert pool.call("who")[0] == spare


def test_a_pool_does_without_a_spare_that_cannot_take_the_port(serve):
    pool = serve_python(serve, TAKES_A_PORT % serve.port())
    pool.wait_log("does without a spare", "Address already in use")
    assert (pool.incidents(), pool.complaints()) == ([], [])
    client = pool.connect()
    assert client.error("tasks.die")["code"] == "crashed"
    assert client.call("tasks.pid") in pool.worker_pids()
    assert len(pool.log_lines("does without")) == len(pool.wait_incidents()) == 1


def test_a_worker_that_holds_a_port_is_recycled_before_its_replacement_loads(serve):
    pool = serve_python(serve, TAKES_A_PORT % serve.port(), max_requests=20)
    pool.wait_log("does without a spare")
    with Load(pool, "tasks.pid") as load:
        wait_until(lambda: len(set(load.results)) >= 3, "two replacements")
    assert (pool.incidents(), pool.complaints()) == ([], [])


def test_an_endless_stream_does_not_keep_the_port_from_a_replacement(serve):
    pool = serve_python(serve, TAKES_A_PORT % serve.port(), max_requests=3, timeout="1s")
    pool.wait_log("does without a spare")
    reader, client, first = pool.connect(), pool.connect(), pool.worker_pids()
    msgid = reader.send("tasks.endless", stream=True)
    reader.notification()
    wait_until(lambda: client.call("tasks.pid") not in first)
    assert reader.answer(msgid).code == "unavailable"


def test_a_spare_that_waits_for_the_workers_lock_takes_over_from_it(serve):
    pool = serve_python(serve, WAITS_FOR_A_LOCK)
    wait_until(lambda: len(list(serve.folder.glob("asked-*"))) == 2, "the spare to ask")
    askers = {int(path.name[6:]) for path in serve.folder.glob("asked-*")} - pool.worker_pids()
    client = pool.connect()
    assert client.error("tasks.die")["code"] == "crashed"
    assert {client.call("tasks.pid")} == askers


def test_a_spare_that_never_loads_is_given_up_without_an_incident(serve):
    pool = serve_python(serve, WAITS_FOR_A_LOCK, boot_timeout="3s")
    pool.wait_log("does without a spare", "boot_timeout")
    assert pool.call("tasks.pid") in pool.worker_pids()
    assert (pool.incidents(), pool.complaints()) == ([], [])


def test_a_reload_keeps_the_pool_at_strength_however_slow_the_import(serve):
    pool = serve_python(serve, "import time\ntime.sleep(0.8)\ndef f(): pass", workers=3)
    old = pool.worker_pids()
    pool.call("pool.reload")
    assert len(pool.worker_pids(state="idle") - old) == 3
