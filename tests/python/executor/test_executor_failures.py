"""Whatever goes wrong with a task, it fails that one future."""

import pytest


def test_a_crash_fails_only_its_own_future_and_says_where(scripts):
    scripts.run("""
        import ctypes, pickle

        def work(number):
            return ctypes.string_at(0) if number % 10 == 3 else number

        with ProcessPoolExecutor(2) as pool:
            futures = [pool.submit(work, number) for number in range(100)]
        for number, future in enumerate(futures):
            if number % 10 != 3:
                assert future.result() == number
                continue
            error = pickle.loads(pickle.dumps(future.exception()))
            assert type(error) is mwpool.Error and error.code == "crashed"
            assert "SIGSEGV" in str(error) and error.stack in str(error.__cause__) + "\\n"
            assert "in work" in error.stack and "ffi_call" in error.stack, error.stack
    """)


@pytest.mark.parametrize(
    "ending", ["os._exit(3)", "os.abort()", "os.kill(os.getpid(), 9)", "os.kill(os.getpid(), 15)"]
)
def test_any_death_is_a_crash_and_is_never_quarantined(scripts, ending):
    scripts.run(f"""
        with ProcessPoolExecutor(1) as pool:
            for _ in range(5):
                assert pool.submit(lambda: ({ending}, time.sleep(60))).exception().code == "crashed"
            assert pool.submit(abs, -1).result() == 1
    """)


def test_a_hang_is_ended_at_its_timeout_which_waiting_does_not_count_against(scripts):
    scripts.run("""
        import re

        def backtrack():  # holds the GIL
            re.match("(a+)+$", "a" * 99 + "b")

        with ProcessPoolExecutor(1, timeout=0.3) as pool:
            began = time.monotonic()
            stuck = [pool.submit(backtrack) for _ in range(2)]
            longer = [pool.options(timeout=limit).submit(time.sleep, 0.6) for limit in (60, None)]
        assert time.monotonic() - began > 1.8
        for error in (future.exception() for future in stuck):
            assert str(error) == "wedged: the task ran past its timeout of 0.3s", error
            assert "in backtrack" in error.stack and "#0" in error.stack
        assert [future.result() for future in longer] == [None, None]
    """)


def test_a_task_that_ends_just_past_its_timeout_leaves_no_verdict_for_the_next(scripts):
    scripts.run("""
        def nap(seconds):
            time.sleep(seconds)
            return os.getpid()

        with ProcessPoolExecutor(1) as pool:
            pool.submit(nap, 0).result()
            limited = pool.options(timeout=0.01)
            late = [0.011 + step / 1000 for step in range(24)]
            pairs = [(limited.submit(nap, each), pool.submit(nap, 0.01)) for each in late]
        for first, second in pairs:
            error, successor = first.exception(), second.result()
            assert error.code == "wedged" if error else first.result() != successor
    """)


def test_a_timeout_counts_unpickling_but_not_imports(scripts):
    scripts.write(
        """
        import os, time
        time.sleep(1.5 * ("MWPOOL_WORKER_INDEX" in os.environ))
        def work(): return 1
        """,
        "heavy.py",
    )
    scripts.run("""
        import heavy

        class Hangs:
            def __reduce__(self):
                return time.sleep, (600,)

        with ProcessPoolExecutor(1, timeout=1) as pool:
            assert pool.submit(heavy.work).result() == 1
            assert pool.submit(id, Hangs()).exception(kit.PATIENCE).code == "wedged"
    """)


def test_kill_stops_a_task_and_what_it_started(scripts):
    scripts.run("""
        import subprocess

        def start_and_wait():
            child = subprocess.Popen(["sleep", "600"])  # meanwhile no signal can fetch a stack
            with open("child", "w") as file:
                file.write(str(child.pid))
            child.wait()

        with ProcessPoolExecutor(2, retries=3) as pool, ProcessPoolExecutor(1) as other:
            bystander, victim = kit.held(pool, "bystander"), pool.submit(start_and_wait)
            (child,) = kit.until(lambda: kit.marks("child"))
            waiting = pool.submit(kit.mark, "waiting")
            assert pool.kill(waiting) and waiting.cancelled()
            with kit.raises(ValueError, "not a future of this executor"):
                other.kill(victim)
            assert pool.kill(victim)
            error = victim.exception()
            assert error.code == "cancelled" and "in start_and_wait" in error.stack
            assert not pool.kill(victim)
            kit.until(lambda: not os.path.exists(f"/proc/{child}"))
            kit.mark("bystander.go")
        assert bystander.result() and not kit.marks("waiting")
    """)


def test_kill_workers_ends_all_at_once(scripts):
    scripts.run("""
        pool = ProcessPoolExecutor(1)
        running, waiting = kit.held(pool, "running"), pool.submit(abs, 1)
        pool.kill_workers()
        assert running.exception(kit.PATIENCE).code == "cancelled" and waiting.cancelled()
        pool.shutdown()
        assert not kit.children()
    """)


def test_running_out_of_memory_fails_that_task(scripts):
    scripts.run("""
        def grow():
            kept = [b"x" * (1 << 20) for _ in range(400)]
            time.sleep(600)

        with ProcessPoolExecutor(1, kill_memory="200MB") as pool:
            error = pool.submit(grow).exception()
            assert error.code == "crashed" and "memory" in error.message, error
            assert "in grow" in error.stack and "#0" in error.stack
            assert type(pool.submit(lambda: [0] * sys.maxsize).exception()) is MemoryError
            assert pool.submit(abs, -1).result() == 1
    """)


@pytest.mark.parametrize("size", [1, 1_000_000])
def test_retries_run_a_lost_task_again_but_not_one_that_raised(scripts, size):
    scripts.run(f"""
        def die(name, times, data):
            kit.mark(name)
            if len(kit.marks(name)) <= times:
                os._exit(1)
            raise KeyError(len(data))

        with ProcessPoolExecutor(2, retries=2) as pool:
            assert pool.submit(die, "twice", 2, bytes({size})).exception().args == ({size},)
            error = pool.submit(die, "always", 9, b"").exception()
        assert (error.code, error.attempts) == ("crashed", 3)
        assert len(kit.marks("twice")) == len(kit.marks("always")) == 3
    """)


def test_a_value_that_cannot_cross_fails_only_its_task(scripts):
    scripts.run("""
        class Unloadable:
            def __reduce__(self):
                return int, ("no number",)

        class Exits:
            def __reduce__(self):
                sys.exit(1)

        def unpicklable():
            yield

        with ProcessPoolExecutor(1) as pool:
            kit.held(pool, "first")  # or `submit` would take it for a signal handler's
            exits = [pool.submit(id, Exits()), pool.submit(Exits)]
            kit.mark("first.go")
            assert [type(future.exception()) for future in exits] == [SystemExit] * 2
            for bad, kind in {unpicklable: TypeError, Unloadable: ValueError}.items():
                futures = [pool.submit(id, bad()), pool.submit(id, bad()), pool.submit(bad)]
                good = pool.submit(abs, -1)
                assert [type(future.exception()) for future in futures] == [kind] * 3
                assert good.result() == 1
    """)


def test_exceptions_come_back_as_they_were_raised(scripts):
    scripts.run("""
        import json, subprocess, urllib.error

        class Refusal(Exception):
            def __init__(self, user, *, reason):
                super().__init__(f"{user} is {reason}")
                self.user = user

        class Wrapped(ValueError):
            def __init__(self, name):
                super().__init__(f"bad {name}")

        class NoFile(KeyError, OSError):
            pass

        class Slotted(FileNotFoundError):
            __slots__ = ("hint",)

            def __init__(self, path):
                super().__init__(2, "missing", path)
                self.hint = "look again"

        makers = [
            lambda: Refusal("ann", reason="away"), lambda: Wrapped("x"), lambda: NoFile("k"),
            lambda: Slotted("/a"), lambda: json.JSONDecodeError("no", "{", 1),
            lambda: subprocess.CalledProcessError(2, ["ls"], b"out"), KeyboardInterrupt,
            lambda: urllib.error.URLError("down"), lambda: ImportError("no", name="m"),
            lambda: mwpool.Error("timeout", "late", False, type="t"), lambda: SystemExit(4),
        ]

        def fail(make):
            raise make()

        def facts(error):
            names = ("errno", "filename", "hint", "name", "code")
            members = [getattr(error, name, None) for name in names]
            return type(error), str(error), vars(error), members

        with ProcessPoolExecutor(1) as pool:
            for make in makers:
                error = pool.submit(fail, make).exception()
                assert facts(error) == facts(make()), (facts(error), facts(make()))
                assert "raise make()" in str(error.__cause__)
                assert "_executor" not in str(error.__cause__)
    """)


def test_an_exception_that_is_false_is_still_raised(scripts):
    scripts.run("""
        class Problems(Exception):
            def __len__(self):
                return 0

        def fail():
            raise Problems

        with ProcessPoolExecutor(1) as pool, kit.raises(Problems):
            pool.submit(fail).result()
    """)


def test_an_exception_that_cannot_cross_whole_keeps_what_it_can(scripts):
    scripts.run("""
        import pickle

        class Failure(Exception):
            pass

        class Unloadable(Exception):
            def __reduce__(self):
                return int, ("no number",)

        def fail():
            error = Failure("lost", (n for n in "a"))
            error.status, error.frame = 503, sys._getframe()
            raise error

        def fail_badly():
            raise Unloadable("the cause")

        with ProcessPoolExecutor(1) as pool:
            error = pool.submit(fail).exception()
            assert (type(error), error.args[0], error.status) == (Failure, "lost", 503)
            assert "generator" in error.args[1] and "frame at" in error.frame
            error = pool.submit(fail_badly).exception()
            assert type(error) is pickle.UnpicklingError and "the cause" in str(error.__cause__)
    """)


@pytest.mark.parametrize("victim", ["supervisor", "router"])
@pytest.mark.parametrize("retries", [0, 1])
def test_a_server_that_is_killed_costs_only_the_running_tasks(scripts, victim, retries):
    scripts.run(f"""
        with ProcessPoolExecutor(1, retries={retries}) as pool:
            running = kit.held(pool, "running")
            waiting = [pool.submit(kit.mark, "ran") for _ in range(2500)]
            large = pool.submit(len, bytes(1 << 20))
            (pid,) = kit.children()
            if "{victim}" == "router":
                title = lambda pid: open(f"/proc/{{pid}}/cmdline").read()
                (pid,) = (child for child in kit.children(pid) if "router" in title(child))
            os.kill(pid, 9)
            if {retries}:
                kit.until(lambda: len(kit.marks("running")) == 2)
                kit.mark("running.go")
                assert running.result()
            else:
                assert running.exception().code == "worker_lost"
        assert [future.result() for future in waiting] == [None] * 2500
        assert len(kit.marks("ran")) == 2500 and large.result() == 1 << 20
    """)


def test_a_lost_server_and_crashes_draw_on_the_same_retries(scripts):
    scripts.run("""
        def die():
            kit.mark("ran")
            if len(kit.marks("ran")) == 2:
                time.sleep(600)
            os._exit(1)

        with ProcessPoolExecutor(1, retries=3) as pool:
            future = pool.submit(die)
            kit.until(lambda: len(kit.marks("ran")) == 2)
            os.kill(*kit.children(), 9)
        assert future.exception().attempts == len(kit.marks("ran")) == 4
    """)


def test_a_forked_child_of_a_task_does_not_answer(scripts):
    scripts.run("""
        def fork(end):
            if pid := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            return end()

        with ProcessPoolExecutor(1, timeout=600) as pool:
            assert pool.submit(fork, lambda: "the child's").result() == 0
            assert pool.submit(fork, lambda: sys.exit(7)).result() == 7
    """)
