"""Signals, forks and failed system calls at the worst moment hang nothing, and leave nothing."""

import pytest
from harness.scripts import PRELUDE

# A signal's handler runs as a function begins, or after a call of C.
AT_STEP = """
import concurrent.futures, contextlib, itertools, sys

def at_step(step, handler, within=""):
    def trace(frame, event, argument):
        nonlocal step
        step -= event in ("call", "c_return") and within in frame.f_code.co_filename
        if step < 0:
            sys.setprofile(None)
            handler()
    sys.setprofile(trace)

def was_reached():
    is_pending = sys.getprofile()
    sys.setprofile(None)
    return not is_pending

def interrupt():
    raise KeyboardInterrupt
"""


def run_stepwise(scripts, source):
    scripts.write(AT_STEP, "steps.py")
    scripts.run(source, prelude=PRELUDE + "from steps import *\n")


def test_a_signal_handler_may_shut_down_in_the_middle_of_a_submit(scripts):
    run_stepwise(
        scripts,
        """
        for within in ("session.py", "feeder.py"):
            for step in itertools.count(0, 3):
                pool, future = ProcessPoolExecutor(1), None
                pool.submit(abs, 0).result()
                at_step(step, pool.shutdown, within)
                try:
                    future = pool.submit(abs, -1)
                except RuntimeError as error:
                    assert "after shutdown" in str(error)
                is_last = not was_reached()
                pool.shutdown()
                assert future is None or future.result(0) == 1
                if is_last:
                    break
        """,
    )


def test_a_signal_handlers_exit_is_not_taken_for_a_fault_of_the_arguments(scripts):
    scripts.run("""
        import signal, threading

        class Slow:
            def __reduce__(self):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
                return int, ()

        signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
        with ProcessPoolExecutor(1) as pool:
            pool.submit(abs, 0).result()
            with kit.raises(SystemExit):
                pool.submit(abs, Slow())
                time.sleep(kit.PATIENCE)
            assert pool.submit(abs, -1).result() == 1
    """)


def test_an_interrupt_at_any_point_of_a_futures_methods_leaves_it_whole(scripts):
    run_stepwise(
        scripts,
        """
        with ProcessPoolExecutor(1) as pool:
            futures = [kit.held(pool, "first")]
            for method, *args in (["done"], ["running"], ["result", 0], ["cancel"]):
                for step in itertools.count():
                    futures.append(future := pool.submit(abs, 1))
                    kit.until(lambda: future._ticket)
                    try:
                        at_step(step, interrupt)
                        try:
                            getattr(future, method)(*args)
                        except concurrent.futures.TimeoutError:
                            pass
                        sys.setprofile(None)
                        break
                    except KeyboardInterrupt:
                        pass
            kit.mark("first.go")
            assert pool.submit(abs, -1).result(kit.PATIENCE) == 1
        assert not concurrent.futures.wait(futures, 0).not_done
        """,
    )


def test_futures_that_an_interrupted_wait_has_left_locked_do_not_hold_up_the_end(scripts):
    run_stepwise(
        scripts,
        """
        with ProcessPoolExecutor(1) as pool:
            futures = [kit.held(pool, "first"), pool.submit(abs, 1)]
            kit.until(lambda: futures[1]._ticket)
            for step in range(50):
                with contextlib.suppress(KeyboardInterrupt):
                    at_step(step, interrupt, "_base.py")
                    concurrent.futures.wait(futures, 0)
                    sys.setprofile(None)
            assert futures[0]._condition._is_owned()
            kit.mark("first.go")
            kit.until(lambda: futures[1].running())
        assert all(future.result(0) for future in futures)
        """,
    )


@pytest.mark.parametrize("name", ["depot", "feeder", "collector"])
@pytest.mark.parametrize("has_started", [False, True])
def test_a_first_submit_that_fails_at_a_thread_leaves_nothing(scripts, name, has_started):
    scripts.run(f"""
        import threading

        def start(thread, start=threading.Thread.start):
            if {has_started} or "{name}" not in thread.name:
                start(thread)
            if "{name}" in thread.name:
                threading.Thread.start = start
                raise KeyboardInterrupt if {has_started} else RuntimeError("can't start new thread")

        before = os.listdir("/proc/self/fd")
        threading.Thread.start = start
        with ProcessPoolExecutor(1) as pool:
            with kit.raises((KeyboardInterrupt, RuntimeError)):
                pool.submit(abs, 1)
            kit.until(lambda: threading.active_count() == 1)
            assert not kit.children() and os.listdir("/proc/self/fd") == before
            assert pool.submit(abs, -1).result() == 1
    """)


@pytest.mark.parametrize("place", ["feeder.Feeder._send_requests", "depot.receive"])
def test_a_thread_that_fails_ends_every_future(scripts, place):
    scripts.run(f"""
        from concurrent.futures.process import BrokenProcessPool
        from mwpool._executor import depot, feeder

        def fail(*args):
            raise MemoryError

        with ProcessPoolExecutor(1) as pool:
            running = kit.held(pool, "running")
            {place} = fail
            large = pool.submit(len, bytes(1 << 20))
            kit.mark("running.go")
            later = kit.until(lambda: pool._broken)
        assert running.done() and large.done() and "MemoryError" in later
        with kit.raises(BrokenProcessPool, "MemoryError"):
            pool.submit(abs, 1)
        assert not kit.children()
    """)


def test_a_task_that_was_half_sent_is_sent_again(scripts):
    scripts.run("""
        import errno, socket

        def send_half(end, data, flags):
            del socket.socket.sendall
            end.sendall(data[: len(data) // 2])
            raise OSError(errno.ENOBUFS, "no buffer space")

        with ProcessPoolExecutor(1) as pool:
            pool.submit(abs, 0).result()
            socket.socket.sendall = send_half
            try:
                assert pool.submit(abs, -1).result(kit.PATIENCE) == 1
            finally:
                pool.kill_workers()
    """)


def test_a_fork_while_the_server_starts_holds_nothing_up(scripts):
    scripts.run(
        """
        import subprocess, threading

        def fork():
            if os.fork() == 0:
                kit.until(lambda: kit.marks("ended"))
                kit.mark("outlived")
                os._exit(0)

        def spawn_and_fork(*args, spawn=subprocess.Popen, **keywords):
            forker.start()
            forker.join(0.2)  # it may rightly be made to wait
            return spawn(*args, **keywords)

        forker = threading.Thread(target=fork)
        subprocess.Popen = spawn_and_fork
        with ProcessPoolExecutor(1) as pool:
            pool.submit(abs, 1)
        kit.mark("ended")
        forker.join()
        os.wait()
        assert kit.marks("outlived")
        """,
        flags=["-Wignore::DeprecationWarning"],
    )
