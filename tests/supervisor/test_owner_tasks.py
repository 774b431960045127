"""What an executor's server does for Python tasks: seats, stacks, storms, and servers within it."""

import os
import signal

import pytest
from harness import BUILD, holds_for, proc, wait_until
from harness.python import serve_python

FAULTS = """
    import ctypes
    def segfault():
        ctypes.string_at(0)
    def abort():
        os.abort()
    def leave():
        os._exit(3)
    def hang():
        kit.mark("hang")
        time.sleep(1000)
    def bloat():
        kept = b"x" * (200 << 20)
        time.sleep(1000)
    def assert_stack(future, task):
        stack = future.exception().stack
        assert f" in {task.__name__}\\n" in stack and "_PyEval_EvalFrameDefault" in stack, stack
"""

# `nest` starts an executor in a worker, and a detached program in that one's worker.
NESTING = """
    import os, subprocess, mwpool
    inner = []
    def detach():
        command = ["setsid", "sh", "-c", "sleep 1000 >/dev/null & echo $!"]
        return os.getppid(), os.getpid(), int(subprocess.check_output(command, env={}))
    def nest():
        inner.append(mwpool.ProcessPoolExecutor(1))
        return os.getppid(), os.getpid(), *inner[0].submit(detach).result()
"""


def test_every_kind_of_loss_gives_python_and_native_frames(scripts):
    scripts.run(f"""{FAULTS}
    with ProcessPoolExecutor(2, kill_memory="150M") as pool:
        killed = pool.submit(hang)
        kit.until(lambda: kit.marks("hang"))
        pool.kill(killed)
        assert_stack(killed, hang)
        assert_stack(pool.options(timeout=0.5).submit(hang), hang)
        for task in (segfault, abort, bloat):
            assert_stack(pool.submit(task), task)
    """)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["segfault", "leave", "hang"])
def test_hundreds_of_losses_in_a_row_fail_no_other_task(scripts, task):
    scripts.run(f"""{FAULTS}
    with ProcessPoolExecutor(4) as pool:
        lossy = pool.options(timeout=0.3) if {task} is hang else pool
        pairs = [(lossy.submit({task}), pool.submit(abs, -n)) for n in range(200)]
        for n, (lost, other) in enumerate(pairs):
            assert other.result() == n
            assert lost.exception().code == ("wedged" if {task} is hang else "crashed")
            if {task} is not leave:
                assert_stack(lost, {task})
    """)


def test_a_worker_in_its_last_task_keeps_its_seat(scripts):
    scripts.run("""
        with ProcessPoolExecutor(1, None, kit.mark, ["born"], max_tasks_per_child=1) as pool:
            last, following = kit.held(pool, "last"), pool.submit(os.getpid)
            time.sleep(0.3)
            assert kit.marks("born") == kit.marks("last") and not following.done()
            kit.mark("last.go")
            assert following.result() != last.result()
            assert len(set(pool.map(lambda _: os.getpid(), range(30)))) == 30
    """)


def test_quick_and_slow_tasks_start_in_order_on_one_worker(scripts):
    scripts.run("""
        def start(n):
            began = time.monotonic_ns()
            time.sleep(0.005 if n % 100 == 99 else 0)
            return began
        with ProcessPoolExecutor(1) as pool:
            starts = [future.result() for future in [pool.submit(start, n) for n in range(2000)]]
        assert starts == sorted(starts)
    """)


def test_a_tasks_program_starts_with_no_signal_blocked_or_ignored(scripts):
    status = scripts.run("""
        import subprocess
        with ProcessPoolExecutor(1) as pool:
            print(pool.submit(subprocess.getoutput, "exec cat /proc/self/status").result())
    """)
    masks = dict(line.split(":", 1) for line in status.splitlines())
    ordinary = (1 << 31) - 1  # the C library keeps the next two for itself
    assert int(masks["SigBlk"], 16) == int(masks["SigIgn"], 16) & ordinary == 0


@pytest.fixture(params=["pool", "executor"])
def nested(request, serve, scripts):
    """The processes of nested servers, once the outer has swept for another worker."""
    if request.param == "pool":
        pool = serve_python(
            serve, NESTING, workers=2, spares=0, env={"PYTHONPATH": BUILD / "python"}
        )
        pool.killed = True
        pids = pool.call("tasks.nest")
    else:
        script = scripts.start(f"""{NESTING}
    pool = ProcessPoolExecutor(2)
    print(*pool.submit(nest).result(), flush=True)
    time.sleep(1000)
        """)
        pids = [int(pid) for pid in script.stdout.readline().split()]
    names = ["outer supervisor", "outer worker", "inner supervisor", "inner worker", "program"]
    named = dict(zip(names, pids, strict=True))

    def others():
        children = set(proc.children(pids[0])) - {pids[1]}
        return [pid for pid in children if proc.title(pid).startswith("mwpool: worker default")]

    [other] = wait_until(others)
    os.kill(other, signal.SIGKILL)
    wait_until(lambda: others() not in ([], [other]))
    holds_for(0.1, lambda: all(map(proc.alive, pids)))
    return named


@pytest.mark.parametrize("victim", ["outer supervisor", "outer worker", "inner supervisor"])
def test_a_server_within_a_server_ends_whole_and_takes_no_more_with_it(nested, victim):
    survivors = list(nested.values())[: list(nested).index(victim)]
    doomed = [nested[victim], *proc.descendants(nested[victim])]
    assert nested["program"] in doomed
    os.kill(nested[victim], signal.SIGKILL)
    wait_until(lambda: not any(map(proc.alive, doomed)), "the end of all below the victim")
    assert all(map(proc.alive, survivors))
