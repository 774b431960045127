"""An executor beside its owner: output, surroundings, Ctrl-C, forks and the end."""

import os
import signal
import textwrap

import pytest
from harness import PATIENCE, Stopwatch, proc, wait_until
from harness.python import serve_python

BUSY = """
def work():
    try:
        kit.mark("running")
        time.sleep(600)
    finally:
        kit.mark("finally")

def fill(pool):
    return [pool.submit(work) for _ in range(100)]
"""


def start_busy(scripts, source):
    """Once both workers are at work; with all of its processes."""
    script = scripts.start(BUSY + textwrap.dedent(source))
    running = scripts.folder / "running"
    wait_until(lambda: running.exists() and len(running.read_text().split()) >= 2, "two tasks")
    return script, proc.descendants(script.pid)


def assert_all_end(pids):
    wait_until(lambda: not any(map(proc.alive, pids)), "the end of the server")


def test_workers_write_to_the_owners_output_and_nothing_else_does(scripts):
    output = scripts.run(
        """
        import atexit

        def speak():
            print("task", end=" ")
            print("warning", file=sys.stderr)
            atexit.register(print, "exit")

        def crash():
            print("last words")
            os.abort()

        print("before")
        with ProcessPoolExecutor(1) as pool:
            pool.submit(crash).exception()
            pool.submit(os.system, "echo child").result()
            pool.submit(speak).result()
            print("after", flush=True)
            assert pool.submit(lambda: sys.stdin.read()).result() == ""
        """,
        stderr="warning\n",
    )
    assert output == "before\nlast words\nchild\ntask after\nexit\n"


def test_it_writes_no_file(scripts):
    home = scripts.folder / "home"
    home.mkdir()
    names = ("HOME", "TMPDIR", "XDG_STATE_HOME", "XDG_RUNTIME_DIR", "MWPOOL_STATE_DIR")
    source = """
        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(os.abort).exception().stack
            assert pool.submit(bytes, 1 << 20).result()
            assert not os.listdir("home")
    """
    scripts.run(source, env=dict.fromkeys(names, home))


def test_workers_start_from_the_owners_surroundings_and_keep_their_own(scripts):
    source = """
        import decimal

        def look():
            return (os.getcwd(), os.environ["LATE"], sys.argv, sys.path, sys.executable,
                    sys.getrecursionlimit(), sys.flags.optimize, sys.warnoptions)

        def change():
            os.chdir("/")
            decimal.setcontext(decimal.Context(prec=5))

        pool = ProcessPoolExecutor(1)
        os.mkdir("inner"), os.chdir("inner"), sys.setrecursionlimit(3000)
        os.environ["LATE"] = "set after the constructor"
        if pool.submit(look).result() != look():
            sys.exit(f"{pool.submit(look).result()} is not {look()}")
        pool.submit(change).result()
        print(*pool.submit(lambda: (os.getcwd(), decimal.getcontext().prec)).result())
    """
    assert scripts.run(source, flags=["-O", "-Werror"]) == "/ 5\n"


def test_an_owner_may_have_closed_its_descriptors_and_set_a_socket_timeout(scripts):
    scripts.run("""
        import signal, socket

        socket.setdefaulttimeout(0.001)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.closerange(0, 2)
        with ProcessPoolExecutor(1, None, socket.setdefaulttimeout, [0.001]) as pool:
            assert len(pool.submit(bytes, bytes(1 << 20)).result()) == 1 << 20
            assert pool.submit(time.sleep, 0.05).result() is None
            assert not os.path.exists("/proc/self/fd/1")
    """)


@pytest.mark.parametrize(
    "source",
    [
        "with ProcessPoolExecutor(2) as pool: time.sleep(600 * bool(fill(pool)))",
        "with ProcessPoolExecutor(2) as pool: fill(pool)",
        "pool = ProcessPoolExecutor(2); fill(pool)[-1].result()",
        "pool = ProcessPoolExecutor(2); fill(pool)",
        """
        pool = ProcessPoolExecutor(2)
        try:
            fill(pool)[-1].result()
        finally:
            pool.shutdown()
        """,
        """
        import asyncio
        async def main():
            with ProcessPoolExecutor(2) as pool:
                fill(pool)
                await asyncio.sleep(600)
        asyncio.run(main())
        """,
    ],
    ids=["in-block", "leaving-block", "no-block", "at-exit", "finally", "asyncio"],
)
def test_ctrl_c_is_prompt(scripts, source):
    script, pids = start_busy(scripts, source)
    stopwatch = Stopwatch()
    os.killpg(script.pid, signal.SIGINT)
    _, errors = script.communicate(timeout=PATIENCE)
    stopwatch.assert_within(1)
    assert "KeyboardInterrupt" in errors and "mwpool:" not in errors
    assert_all_end(pids)


def test_ctrl_c_that_the_owner_survives_interrupts_only_the_running_tasks(scripts):
    script, _ = start_busy(
        scripts,
        """
        with ProcessPoolExecutor(2) as pool:
            running, later = [pool.submit(work), pool.submit(work)], pool.submit(abs, -1)
            with kit.raises(KeyboardInterrupt):
                kit.mark("waiting")
                time.sleep(600)
        assert [type(future.exception()) for future in running] == [KeyboardInterrupt] * 2
        assert len(kit.marks("finally")) == 2 and later.result() == 1
        """,
    )
    wait_until((scripts.folder / "waiting").exists)
    os.killpg(script.pid, signal.SIGINT)
    assert script.communicate(timeout=PATIENCE) == ("", "")


def test_an_owner_with_a_handler_for_ctrl_c_keeps_its_running_tasks(scripts):
    script, _ = start_busy(
        scripts,
        """
        import signal, threading

        release = threading.Timer(1, kit.mark, ["running.go"])
        signal.signal(signal.SIGINT, lambda *_: release.start())
        with ProcessPoolExecutor(2) as pool:
            assert all(pool.map(kit.hold, ["running"] * 2))
        """,
    )
    os.killpg(script.pid, signal.SIGINT)
    assert script.communicate(timeout=PATIENCE) == ("", "")


def test_workers_that_ignore_ctrl_c_are_waited_for(scripts):
    script, _ = start_busy(
        scripts,
        """
        import signal, threading

        pool = ProcessPoolExecutor(2, None, signal.signal, [signal.SIGINT, signal.SIG_IGN])
        try:
            futures = [pool.submit(kit.hold, "running") for _ in range(3)]
            kit.mark("waiting")
            time.sleep(600)
        except KeyboardInterrupt:
            threading.Timer(1, kit.mark, ["running.go"]).start()  # past the grace of an abort
            pool.shutdown()
        assert all(future.result(0) for future in futures)
        """,
    )
    wait_until((scripts.folder / "waiting").exists)
    os.killpg(script.pid, signal.SIGINT)
    assert script.communicate(timeout=PATIENCE) == ("", "")


def test_tasks_that_are_given_after_ctrl_c_are_waited_for(scripts):
    scripts.run("""
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            with ProcessPoolExecutor(1) as pool:
                saves = [pool.submit(time.sleep, 0.3) for _ in range(3)]
        assert [future.result() for future in saves] == [None] * 3
    """)


def test_an_interrupt_at_any_point_of_a_submit_leaves_the_executor_whole(scripts):
    scripts.run("""
        def interrupt_at(step):
            def trace(frame, event, argument):
                nonlocal step
                step -= event in ("call", "c_return")
                if step < 0 and "_executor" in frame.f_code.co_filename:
                    sys.setprofile(None)
                    raise KeyboardInterrupt
            sys.setprofile(trace)

        with ProcessPoolExecutor(1) as pool:
            for step in range(0, 10000, 2):
                assert pool.submit(abs, -step).result(kit.PATIENCE) == step
                try:
                    interrupt_at(step)
                    pool.submit(abs, 0)
                    sys.setprofile(None)
                    break
                except KeyboardInterrupt:
                    pass
            assert step > 10
    """)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_outlives_an_owner_that_is_killed(scripts, kill):
    script, pids = start_busy(
        scripts,
        """
        def nest():
            os.system("setsid sleep 600 &")
            fill(inner := ProcessPoolExecutor(1))[0].result()

        pool = ProcessPoolExecutor(2)
        pool.submit(nest), pool.submit(nest).result()
        """,
    )
    kill(script.pid, signal.SIGKILL)
    assert_all_end(pids)


def test_executors_nest(scripts):
    scripts.run("""
        def total(depth):
            if depth == 0:
                return 1
            with ProcessPoolExecutor(2) as inner:
                assert inner.submit(os.abort).exception().code == "crashed"
                return sum(inner.map(total, [depth - 1] * 2))

        assert total(2) == 4
    """)


def test_a_handler_of_a_pool_may_use_one(serve):
    source = """
        import mwpool

        def square(number):
            return number * number

        def squares(count):
            with mwpool.ProcessPoolExecutor(2) as pool:
                return list(pool.map(square, range(count)))
    """
    assert serve_python(serve, source).connect().call("tasks.squares", 4) == [0, 1, 4, 9]


def test_a_forked_child_gets_a_server_of_its_own_and_leaves_its_parents_alone(scripts):
    scripts.run(
        """
        with ProcessPoolExecutor(1) as pool:
            running, waiting = kit.held(pool, "running"), pool.submit(abs, -1)
            if (pid := os.fork()) == 0:
                waiting.cancel()
                sys.exit(pool.submit(abs, -7).result())
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
            kit.mark("running.go")
        assert running.result() and waiting.result() == 1
        """,
        flags=["-Wignore::DeprecationWarning"],
    )


def test_a_worker_ends_as_a_program_does(scripts):
    scripts.run("""
        import threading

        def start():
            global file
            file = open("unflushed", "w")
            file.write("kept")
            threading.Timer(0.2, kit.mark, ["thread"]).start()

        with ProcessPoolExecutor(1) as pool:
            pool.submit(start).result()
        assert open("unflushed").read() == "kept" and kit.marks("thread")
    """)
