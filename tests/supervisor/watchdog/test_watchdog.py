"""Every kind of wedge is answered on time, and its worker is replaced."""

import ctypes
import os
import signal
from pathlib import Path

import pytest
from harness import SANITIZED, Stopwatch, compile_module, holds_for, proc, wait_until

PTRACE_SEIZE = 0x4206
WAIT_ALL = 0x40000000


@pytest.mark.parametrize("fault", ["block", "deadlock", "spin", "mask", "stop", "orphan"])
def test_a_wedge_is_answered_on_time_and_its_worker_replaced(serve, fault):
    pool = serve(modules=["test", "fault"], workers=1, timeout="400ms")
    client = pool.connect()
    pid = client.call("test.pid")
    watch = Stopwatch()
    wedged, behind = client.send(f"fault.{fault}"), client.send("test.pid")
    error = client.answer(wedged).error
    watch.assert_at(0.4)
    # A spinning worker that has to share its core counts as starved, and is given more time.
    assert error["code"] in (("wedged", "timeout") if fault == "spin" else ("wedged",))
    assert error["started"] is True
    assert client.answer(behind).unwrap() != pid
    wait_until(lambda: proc.state(pid) is None, "the worker to be reaped")
    (incident,) = pool.wait_incidents()
    assert (incident["pid"], incident["request"]) == (pid, error["request"])
    assert error["code"] == "timeout" or error["incident"] == incident["id"]


def test_capacity_is_whole_after_many_wedges(serve, probe):
    pool = serve(modules=probe.modules, workers=3, methods={"fault.block": {"timeout": "150ms"}})
    client = pool.connect()
    wedges, others = [], []
    for number in range(12):
        wedges.append(client.send("fault.block", number))
        others += [client.send("test.work", 0) for _ in range(20)]
    assert {answer.code for answer in client.gather(wedges)} == {"wedged"}
    assert {answer.code for answer in client.gather(others)} == {"ok"}
    assert len({probe.hold(client)[1] for _ in range(3)}) == 3
    probe.release()


SLOW_DISK = """
#include <dlfcn.h>
#include <unistd.h>

static void wait_for_disk(void) { while (access("gate", F_OK) == 0) usleep(2000); }
#define SLOW(type, name, path_type) type name(path_type path) \\
    { wait_for_disk(); return ((type (*)(path_type))dlsym(RTLD_NEXT, #name))(path); }
SLOW(int, rmdir, const char *)
SLOW(char *, mkdtemp, char *)
"""


@pytest.mark.skipif(SANITIZED, reason="ASan must be the first library loaded")
def test_a_slow_disk_delays_neither_verdicts_nor_replacements(serve, folder):
    slow_disk = {"LD_PRELOAD": compile_module(SLOW_DISK, folder / "slow_disk.so")}
    pool = serve(env=slow_disk, modules=["test", "fault"], workers=1, timeout="150ms")
    client = pool.connect()
    (folder / "gate").touch()
    try:
        for number in range(3):
            assert client.error("fault.block", number)["code"] == "wedged"
    finally:
        (folder / "gate").unlink()


def test_only_the_request_that_held_the_loop_is_blamed(serve, probe):
    pool = serve(modules=probe.modules, workers=1, methods={"fault.block": {"timeout": "300ms"}})
    client = pool.connect()
    bystander = client.send("probe.defer", "bystander")
    probe.wait_runs("bystander")
    assert client.error("fault.block")["code"] == "wedged"
    assert client.answer(bystander).code == "worker_lost"


def test_a_forgotten_request_times_out_while_its_neighbours_succeed(serve):
    pool = serve(
        modules=["test", "fault"],
        workers=1,
        close_timeout="300ms",
        methods={"fault.forget": {"timeout": "300ms"}},
    )
    client = pool.connect()
    pid = client.call("test.pid")
    neighbour = client.send("test.sleep", 1.2)
    watch = Stopwatch()
    error = client.error("fault.forget")
    watch.assert_at(0.3)
    assert (error["code"], error["started"]) == ("timeout", True)
    assert client.answer(neighbour).unwrap() is True
    pool.wait_ready(without={pid})


def test_a_deferred_handler_that_lets_go_at_its_timeout_keeps_its_worker(serve, probe):
    pool = serve(modules=probe.modules, workers=1, timeout="300ms", close_timeout="500ms")
    assert pool.connect().error("probe.defer", "slow")["code"] == "timeout"
    (pid,) = probe.wait_runs("told")
    holds_for(0.8, lambda: pool.worker_pids() == {pid})


@pytest.mark.parametrize("workers", [1, 3])
def test_a_worker_stopped_while_idle_costs_no_request(serve, workers):
    pool = serve(workers=workers, timeout="500ms")
    client = pool.connect()
    frozen = client.call("test.pid")
    wait_until(lambda: proc.state(frozen) == "S", "the worker to sleep")
    os.kill(frozen, signal.SIGSTOP)
    wait_until(lambda: proc.state(frozen) == "T", "the worker to stop")
    watch = Stopwatch()
    sent = [client.send("test.work", 0.001) for _ in range(100)]
    assert frozen not in {answer.unwrap() for answer in client.gather(sent)}
    watch.assert_within(0.7)
    pool.wait_ready(without={frozen})


def test_a_killed_worker_that_lingers_delays_nothing_and_is_counted_once(serve, probe):
    """A thread whose tracer does not collect it keeps its process from ever being reaped."""
    pool = serve(modules=probe.modules, workers=1, timeout="300ms")
    client = pool.connect()
    pid, thread = client.call("test.pid"), client.call("probe.start_thread")
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, thread, None, None) != 0:
        pytest.skip("ptrace is denied")
    try:
        watch = Stopwatch()
        assert client.error("fault.block")["code"] == "wedged"
        assert client.call("test.pid") != pid
        watch.assert_at(0.3)
        pool.wait_incidents()
        holds_for(1.0, lambda: len(pool.incidents()) == 1 and proc.state(pid))
    finally:
        os.kill(pid, signal.SIGKILL)
        while os.WIFSTOPPED(os.waitpid(thread, WAIT_ALL)[1]):
            pass
    wait_until(lambda: proc.state(pid) is None, "the worker to be reaped at last")


@pytest.mark.parametrize("method", ["fault.orphan", "probe.run_program"])
def test_a_killed_workers_programs_and_files_go_with_it(serve, probe, method):
    pool = serve(modules=probe.modules, workers=1, timeout="1s", private_tmp=True)
    client = pool.connect()
    tmpdir = Path(client.call("probe.getenv", "TMPDIR"))
    (tmpdir / "deep").mkdir()
    (tmpdir / "deep/scratch").touch()
    (serve.folder / "keep").mkdir()
    (serve.folder / "keep/precious").touch()
    (tmpdir / "link").symlink_to(serve.folder / "keep")
    family = set(proc.descendants(pool.pid))
    msgid = client.send(method)
    programs = set()

    def answered():
        programs.update(set(proc.descendants(pool.pid)) - family)
        client.poll()
        return msgid in client.answers

    wait_until(answered)
    assert client.answer(msgid).code == "wedged"
    pool.wait_ready()
    programs -= pool.worker_pids()
    assert programs
    wait_until(lambda: not any(map(proc.alive, programs)), "the programs to die")
    wait_until(lambda: not tmpdir.exists(), "the folder to go")
    assert (serve.folder / "keep/precious").exists()


def test_a_healthy_workers_program_survives_its_neighbours_death(serve, probe):
    pool = serve(modules=probe.modules, methods={"fault.orphan": {"timeout": "300ms"}})
    client = pool.connect()
    client.send("probe.run_program")
    (worker,) = pool.wait_busy("probe.run_program")
    (program,) = wait_until(lambda: proc.children(worker), "the program to start")
    assert client.error("fault.orphan")["code"] == "wedged"
    holds_for(0.3, lambda: proc.alive(program))
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not proc.alive(program), "the program to follow its own worker")


def test_progress_keeps_a_long_request_alive_and_silence_ends_it(serve, probe):
    pool = serve(modules=probe.modules, methods={"probe.progress": {"stall_timeout": "600ms"}})
    client = pool.connect()
    watch = Stopwatch()
    steady = client.send("probe.progress", 30, 0.05, "answer")
    assert client.error("probe.progress", 2, 0.05, "block")["code"] == "wedged"
    watch.assert_at(0.65)
    assert client.answer(steady).code == "ok"


def test_progress_does_not_lengthen_the_timeout(serve, probe):
    limits = {"timeout": "600ms", "stall_timeout": "500ms"}
    client = serve(modules=probe.modules, methods={"probe.progress": limits}).connect()
    watch = Stopwatch()
    assert client.error("probe.progress", 1000, 0.05, "answer")["code"] == "wedged"
    watch.assert_at(0.6)


def test_a_worker_past_kill_memory_is_killed_during_its_request(serve, probe):
    limit_mib = 200 if SANITIZED else 40
    pool = serve(modules=probe.modules, workers=1, kill_memory=f"{limit_mib}M")
    client = pool.connect()
    pid = client.call("test.pid")
    client.call("fault.leak", 4 << 20)
    assert client.call("test.pid") == pid
    error = client.error("probe.bloat", (limit_mib + 20) << 20)
    assert error["code"] in ("wedged", "crashed")
    assert pool.wait_incidents()[0]["diagnosis"] == "out_of_memory"
    assert client.call("test.pid") != pid


@pytest.mark.parametrize("then", ["block", "block_in_timer"])
def test_a_hold_that_no_request_owns_is_caught(serve, probe, then):
    pool = serve(modules=probe.modules, workers=1, timeout="400ms")
    watch = Stopwatch()
    pid = pool.call("probe.answer_then", then)
    wait_until(lambda: not proc.alive(pid), "the kill")
    watch.assert_at(0.4)
    (incident,) = pool.wait_incidents()
    assert (incident["kind"], incident["pid"]) == ("wedged", pid)
    assert pool.call("test.pid") != pid


def test_a_wedged_router_is_replaced(serve):
    pool = serve(router_timeout="1s")
    pool.router_may_restart = True
    router = pool.router_pid()
    os.kill(router, signal.SIGSTOP)
    wait_until(lambda: proc.state(router) != "S")
    watch = Stopwatch()
    assert pool.router_pid() != router
    watch.assert_within(2)
    assert pool.call("test.ping") is True


def test_a_wedged_template_is_replaced(serve):
    pool = serve(modules=["test", "fault"], workers=1, boot_timeout="1500ms")
    (template,) = pool.template_pids()
    os.kill(template, signal.SIGSTOP)
    assert pool.connect().error("fault.exit")["code"] == "crashed"
    wait_until(lambda: not proc.alive(template), "the template to be killed")
    pool.wait_ready()
    assert pool.call("test.ping") is True


def test_a_busy_router_does_not_take_its_long_turns_for_a_freeze(serve):
    pool = serve(modules=["test", "fault"], workers=1, timeout="1s", router_timeout="60s")
    for subscriber in [pool.connect() for _ in range(120)]:
        subscriber.gather(
            [subscriber.send("event.subscribe", f"*{'a' * 500}{n}") for n in range(4)]
        )
    # One event that is as costly to match as the limits allow. Flooding it makes every turn long.
    tag = "a" * 1000
    router, client, flooder = pool.router_pid(), pool.connect(), pool.connect()
    forgotten = client.send("fault.forget")
    wait_until(lambda: client.poll() or client.answers or pool.workers()[0]["method"], "its start")
    worked = proc.cpu_seconds(router)
    batches = 0
    while forgotten not in client.answers:
        # In the router's own work, so that it holds on a machine of any speed and load.
        assert batches < 10 or proc.cpu_seconds(router) - worked < 3, "the deadline keeps moving"
        flooder.call("event.fire", tag, None)
        batches += 1
        client.poll()
    assert client.answer(forgotten).code == "timeout"


def test_a_stuck_supervisor_does_not_cost_the_caller_its_answer(serve):
    pool = serve(modules=["test", "fault"], timeout="300ms")
    client = pool.connect()
    pool.signal(signal.SIGSTOP)
    try:
        watch = Stopwatch()
        error = client.error("fault.block")
        watch.assert_at(0.55)
        assert (error["code"], error["started"]) == ("timeout", True)
        assert client.call("test.ping") is True
    finally:
        pool.signal(signal.SIGCONT)
    assert pool.wait_incidents()[0]["kind"] == "wedged"
