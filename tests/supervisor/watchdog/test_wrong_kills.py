"""What looks like a wedge and is not."""

import os
import signal
import subprocess
import time

import pytest
from harness import PATIENCE, Stopwatch, compile_module, holds_for, proc, wait_until
from harness.date import FakeDate


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_stepped_wall_clock_kills_nobody_and_moves_no_deadline(serve, folder, probe, step):
    date = FakeDate(folder)
    pool = serve(
        env=date.env, modules=probe.modules, workers=3, methods={"fault.block": {"timeout": 1}}
    )
    client = pool.connect()
    pids = pool.worker_pids()
    held, _ = probe.hold(client)
    watch = Stopwatch()
    wedged = client.send("fault.block")
    (doomed,) = pool.wait_busy("fault.block")
    date.set(step)
    assert client.call("probe.wall_clock") - time.time() == pytest.approx(step, abs=60)
    assert client.answer(wedged).code == "wedged"
    watch.assert_at(1)
    probe.release()
    assert client.answer(held).code == "ok"
    assert pids - {doomed} <= pool.worker_pids()


@pytest.mark.parametrize(("flag", "step"), [("hold_load", "loads"), ("hold_birth", "births")])
def test_a_boot_slower_than_the_timeout_is_waited_for(serve, probe, flag, step):
    probe.raise_flag(flag)
    pool = serve(modules=probe.modules, workers=1, timeout="200ms", wait=False)
    (pid,) = probe.wait_runs(step)
    client = pool.connect()
    early = client.send("probe.run", "early", "answer")
    holds_for(0.8, lambda: proc.alive(pid) and not probe.runs("early"))
    probe.lower_flag(flag)
    assert client.answer(early).code == "ok"
    assert probe.runs(step) == [pid]


def test_idle_workers_are_not_judged_stuck(serve):
    pool = serve(timeout="200ms", router_timeout="1s")
    pids = pool.worker_pids()
    pool.call("test.ping")
    holds_for(2.5, lambda: all(map(proc.alive, pids)))
    assert pool.call("test.pid") in pids
    assert pool.incidents() == []


def test_a_worker_that_is_never_idle_is_not_judged_stuck(serve):
    client = serve(workers=1, timeout="400ms").connect()
    sent = [client.send("test.work", 0.01) for _ in range(120)]
    assert len({answer.unwrap() for answer in client.gather(sent)}) == 1


def test_quick_calls_neither_shorten_nor_lengthen_a_long_ones_deadline(serve):
    limits = {"test.sleep": {"timeout": "1s"}}
    client = serve(workers=1, timeout="300ms", methods=limits).connect()
    watch = Stopwatch()
    within, beyond = client.send("test.sleep", 0.5), client.send("test.sleep", 60)
    wait_until(lambda: client.call("test.ping") and beyond in client.answers)
    watch.assert_at(1)
    assert (client.answer(within).code, client.answer(beyond).code) == ("ok", "timeout")


def test_a_limit_far_below_the_idle_check_interval_works(serve):
    pool = serve(modules=["test", "fault"], methods={"fault.block": {"timeout": "20ms"}})
    pids = pool.worker_pids()
    holds_for(1.2, lambda: all(map(proc.alive, pids)))
    assert pool.connect().error("fault.block")["code"] == "wedged"


def test_a_slow_methods_limit_is_its_own(serve):
    limits = {"test.work": {"timeout": "20s"}}
    client = serve(modules=["test", "fault"], timeout="300ms", methods=limits).connect()
    slow = client.send("test.work", 1)
    watch = Stopwatch()
    assert client.error("fault.block")["code"] == "wedged"
    watch.assert_at(0.3)
    assert client.answer(slow).code == "ok"


def test_time_in_the_queue_does_not_count_against_the_handler(serve, probe):
    limits = {"test.work": {"timeout": "500ms"}}
    client = serve(modules=probe.modules, workers=1, methods=limits).connect()
    _, pid = probe.hold(client)
    queued = client.send("test.work", 0.05)
    holds_for(0.9, lambda: client.poll() or queued in client.pending)
    probe.release()
    assert client.answer(queued).unwrap() == pid


@pytest.mark.parametrize("thaw_first", ["supervisor", "workers"])
def test_a_freeze_of_the_whole_tree_kills_nobody(serve, probe, thaw_first):
    pool = serve(modules=probe.modules, timeout="1s", router_timeout="1s")
    client = pool.connect()
    pids = pool.worker_pids()
    held, _ = probe.hold(client)
    tree = [pool.pid, *proc.descendants(pool.pid)]
    for pid in tree:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(2.5)
    for pid in tree if thaw_first == "supervisor" else reversed(tree):
        os.kill(pid, signal.SIGCONT)
    holds_for(0.15, lambda: all(map(proc.alive, tree)))
    probe.release()
    assert client.answer(held).code in ("ok", "timeout")
    holds_for(0.3, lambda: pool.worker_pids() == pids)
    assert pool.incidents() == []


def test_a_worker_under_a_debugger_is_spared_and_its_caller_still_answered(serve, folder, probe):
    pool = serve(modules=probe.modules, workers=1, timeout="500ms")
    client = pool.connect()
    pid = client.call("test.pid")
    script = [f"attach {pid}", "break probe_run", f"shell touch {folder}/attached", "continue"]
    command = ["gdb", "-q", "-nx", "-iex", "set debuginfod enabled off"]
    command += [word for line in script for word in ("-ex", line)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as gdb:
        try:
            wait_until((folder / "attached").exists, "gdb to attach")
            if proc.status(pid)["TracerPid"] == "0":
                pytest.skip("ptrace is denied")
            wait_until(lambda: proc.state(pid) == "S", "gdb to continue")
            assert client.error("probe.run", "debugged", "answer")["code"] == "timeout"
            holds_for(1.0, lambda: proc.alive(pid))
            pool.wait_log(pid, "debugger")
        finally:
            gdb.communicate(b"delete\ndetach\n", timeout=PATIENCE)
    assert client.call("test.pid") == pid
    assert pool.incidents() == []


def test_a_worker_starved_of_cpu_gets_extra_time_but_not_for_ever(serve, probe):
    pool = serve(modules=probe.modules, workers=1, timeout="500ms")
    client = pool.connect()
    pid = client.call("test.pid")
    assert client.error("probe.starve")["code"] == "timeout"
    pool.wait_log(pid, "starved")
    holds_for(0.5, lambda: proc.alive(pid))
    assert pool.wait_incidents()[0]["pid"] == pid
    assert client.call("test.pid") != pid


CHATTER = """
#include <mwpool/worker.h>
#include <unistd.h>

static void fill_ring(struct mw_request *request)
{
    bool gated = false;

    for (; access("gate", F_OK) == 0; gated = true)
        usleep(2000);
    while (gated && mw_fire("chatter", mw_int(0)) == MW_OK)
        continue;
    mw_return(request, mw_int(getpid()));
}
MW_MODULE(.methods = MW_METHODS({.name = "chatter.fill_ring", .handler = fill_ring}));
"""


def test_a_worker_that_waits_for_a_stalled_router_is_not_blamed(serve, folder):
    pool = serve(
        modules=["test", compile_module(CHATTER, folder / "chatter.so")],
        workers=1,
        timeout="300ms",
        router_timeout="60s",
        methods={"chatter.fill_ring": {"timeout": "60s"}},
    )
    client, router = pool.connect(), pool.router_pid()
    for _ in range(200):  # it seems quick, so that the next request is offered behind it
        pid = client.call("chatter.fill_ring")
    (folder / "gate").touch()
    sent = [client.send("chatter.fill_ring") for _ in range(2)]
    pool.wait_busy("chatter.fill_ring")
    os.kill(router, signal.SIGSTOP)
    try:
        (folder / "gate").unlink()
        holds_for(2, lambda: proc.alive(pid), "the worker's life")
    finally:
        os.kill(router, signal.SIGCONT)
    assert [answer.unwrap() for answer in client.gather(sent)] == [pid, pid]
