"""Pools grow, shrink and renew their workers, and no caller notices."""

import os
import re
import signal

import pytest
from harness import MWPOOL, compile_module, holds_for, wait_until
from harness.app import WAIT_AT_GATE, deploy
from harness.load import Load

SHRINK_IDLE = 10


def wait_size(pool, count, timeout=20):
    def settled():
        return [each["state"] for each in pool.workers()] == ["idle"] * count

    wait_until(settled, f"{count} workers", timeout)


def test_a_pool_grows_to_its_maximum_while_requests_wait_and_shrinks_when_idle(serve, probe):
    pool = serve(modules=probe.modules, workers="1..3")
    client = pool.connect()
    assert len(pool.workers()) == 1
    held = [probe.hold(client)[0] for _ in range(3)]
    held.append(client.send("probe.run", "held", "hold"))
    holds_for(0.3, lambda: len(pool.workers()) == 3)
    probe.release()
    assert {answer.code for answer in client.gather(held)} == {"ok"}
    holds_for(2, lambda: len(pool.workers()) == 3, "the pool to shrink only slowly")
    wait_size(pool, 1, timeout=SHRINK_IDLE + 20)
    assert pool.incidents() == []


def test_scale_sets_the_size_and_lets_started_requests_end(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    client = pool.connect()
    assert client.call("pool.scale", 3) == {"pool": "default", "min_workers": 3, "max_workers": 3}
    wait_size(pool, 3)
    held = [probe.hold(client)[0] for _ in range(3)]
    assert pool.cli("scale", "default", 1).returncode == 0
    probe.release()
    assert {answer.code for answer in client.gather(held)} == {"ok"}
    wait_size(pool, 1)


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ([0], "bad_request"),
        ([100_000], "bad_request"),
        (["default", 3, 2], "bad_request"),
        (["absent", 2], "not_found"),
        (["mwpool.store", 2], "bad_request"),
    ],
)
def test_a_senseless_scale_changes_nothing(serve, params, code):
    pool = serve()
    assert pool.connect().error("pool.scale", *params)["code"] == code
    assert (pool.pool()["min_workers"], len(pool.workers())) == (2, 2)


def test_a_tiny_max_requests_under_load_fails_no_request(serve):
    pool = serve(workers=2, max_requests=3)
    with Load(pool, "test.pid", batch=8) as load:
        wait_until(lambda: len(set(load.results)) >= 30, "many workers to be recycled")
    assert pool.incidents() == []
    wait_size(pool, 2)


def test_workers_do_not_all_wear_out_at_the_same_count(serve):
    pool = serve(workers=1, max_requests=50)
    with Load(pool, "test.ping", batch=1):
        wait_until(lambda: len(pool.log_lines("recycled")) >= 10, "ten workers to be recycled")
    counts = {int(re.search(r"(\d+) requests", line)[1]) for line in pool.log_lines("recycled")}
    assert len(counts) > 1
    assert min(counts) >= 50


def test_worn_workers_serve_on_until_their_replacements_are_ready(serve, folder):
    app = deploy(folder, 1, WAIT_AT_GATE)
    pool = serve(modules=[app], workers=2, max_requests=5, preload=False, spares=0)
    old = pool.worker_pids()
    (folder / "gate").touch()
    with Load(pool, "app.pid") as load:
        load.wait_more(300)
        assert set(load.results) <= old
        assert 1 <= len(pool.workers(state="booting")) <= 2
        (folder / "gate").unlink()
        wait_until(lambda: set(load.results) - old, "a replacement to serve")


def test_a_bloated_worker_answers_and_is_then_replaced_with_the_reason(serve):
    pool = serve(modules=["test", "fault"], workers=1, max_memory="100M")
    pid = pool.call("fault.leak", 150 << 20)
    pool.wait_log(pid, "recycled", "max_memory")
    pool.wait_ready(without={pid})
    pool.wait_log(pid, "exited with status 0, as asked")
    assert pool.incidents() == []


def test_a_worker_that_retires_answers_first_and_serves_nothing_after(serve, folder):
    pool = serve(modules=[deploy(folder, 1)], workers=1)
    client = pool.connect()
    answers = client.gather([client.send("app.retire") for _ in range(10)])
    assert len({answer.unwrap() for answer in answers}) == 10
    assert pool.incidents() == []


LINGER = """
#include <mwpool/worker.h>

static void let_go(void *context, struct mw_request *request) { mw_return(request, mw_int(0)); }
static void linger(struct mw_request *request)
{
    mw_on_cancel(request, let_go, NULL);
    mw_retire();
}
MW_MODULE(.methods = MW_METHODS({.name = "app.linger", .handler = linger, .deferred = true}));
"""


def test_workers_that_retire_and_linger_cannot_pile_up(serve, folder):
    pool = serve(modules=["test", compile_module(LINGER, folder / "linger.so")], workers=1)
    client = pool.connect()
    lingering = [client.send("app.linger") for _ in range(30)]
    wait_until(lambda: len(pool.workers(state="draining")) >= 20, "20 workers to linger")
    holds_for(0.3, lambda: len(pool.workers()) == 20)
    pool.wait_log("pool default has 20 workers that are still draining")
    client.gather([client.send("pool.cancel", msgid) for msgid in lingering])
    assert client.call("test.ping") is True


def test_a_replacement_inherits_the_index(serve):
    pool = serve(workers=3)
    victim = next(each["pid"] for each in pool.workers() if each["index"] == 1)
    os.kill(victim, signal.SIGKILL)
    pool.wait_ready(without={victim})
    assert sorted(each["index"] for each in pool.workers()) == [0, 1, 2]


HOARD = """
#include <mwpool/worker.h>
#include <stdlib.h>
#include <string.h>

void *hoard;
static void keep(struct mw_request *request)
{
    hoard = memset(malloc(32 << 20), 1, 32 << 20);
    mw_return(request, mw_int(0));
}
MW_MODULE(.methods = MW_METHODS({.name = "hoard.keep", .handler = keep}));
"""

# Holds up one measurement, as being preempted would.
LATE_MEASUREMENT = """
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

int open(const char *path, int flags, int mode)
{
    if (strstr(path, "smaps_rollup") != NULL && unlink("gate") == 0)
        usleep(300000);
    return ((int (*)(const char *, int, int))dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}
"""


@pytest.mark.skipif(b"libjemalloc.so" not in MWPOOL.read_bytes(), reason="built without jemalloc")
def test_status_shows_what_a_worker_has_allocated(serve, folder):
    def figures():
        heading, row = (line.split() for line in pool.cli("status").stdout.splitlines()[4:6])
        cells = [dict(zip(heading, row))[name] for name in ("PRIVATE", "HEAP", "RESIDENT")]
        return [float(cell[:-1]) if cell.endswith("M") else 0 for cell in cells]

    late = {"LD_PRELOAD": compile_module(LATE_MEASUREMENT, folder / "late.so")}
    hoard = compile_module(HOARD, folder / "hoard.so")
    pool = serve(env=late, modules=["test", hoard], workers=1)
    assert max(figures()) < 32
    (folder / "gate").touch()
    wait_until(lambda: pool.call("test.ping") and not (folder / "gate").exists(), "a measurement")
    pool.call("hoard.keep")
    wait_until(lambda: all(32 <= each < 48 for each in figures()), "32M more in each column")
