"""The executor keeps the standard one's signature and behaviour."""

import re

import pytest
from harness import ROOT
from harness.python import interpreters


def test_futures_work_with_the_standard_library(scripts):
    scripts.run("""
        import asyncio, concurrent.futures as futures

        async def main(pool):
            loop = asyncio.get_running_loop()
            return await asyncio.gather(*(loop.run_in_executor(pool, abs, -n) for n in range(50)))

        with ProcessPoolExecutor(2) as pool:
            assert isinstance(pool, futures.Executor)
            slow, quick = kit.held(pool, "slow"), pool.submit(dict, fn=1, self=2)
            assert isinstance(slow, futures.Future)
            assert futures.wait([slow, quick], return_when="FIRST_COMPLETED") == ({quick}, {slow})
            ended = futures.as_completed([slow, quick])
            assert next(ended).result() == {"fn": 1, "self": 2}
            kit.mark("slow.go")
            assert list(ended) == [slow]
            assert asyncio.run(main(pool)) == list(range(50))
    """)


def test_map_keeps_order_in_chunks_of_any_size(scripts):
    scripts.run("""
        with ProcessPoolExecutor(2) as pool:
            for size in (1, 7, 5000):
                powers = pool.map(pow, range(3000), [2] * 4000, chunksize=size)
                assert list(powers) == [n * n for n in range(3000)]
            with kit.raises(ValueError, "chunksize"):
                pool.map(abs, [1], chunksize=0)
            results = pool.map(int, ["1", "x", "3"])
            assert next(results) == 1
            with kit.raises(ValueError, "'x'"):
                next(results)
    """)


def test_a_function_whose_name_now_means_another_is_still_itself(scripts):
    scripts.write("def twice(n): return 2 * n", "shapes.py")
    scripts.run("""
        import multiprocessing, shapes

        def become(function):
            shapes.twice = function

        twice = shapes.twice
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            assert [pool.submit(twice, n).result() for n in (1, "a", b"b")] == [2, "aa", b"bb"]
            shapes.twice = abs
            pool.submit(become, abs).result()
            assert pool.submit(twice, 3).result() == 6
    """)


def test_one_worker_runs_tasks_in_order(scripts):
    scripts.run("""
        with ProcessPoolExecutor(1) as pool:
            futures = [pool.submit(time.monotonic_ns) for _ in range(5000)]
        times = [future.result() for future in futures]
        assert times == sorted(times)
    """)


def test_any_task_that_has_not_started_can_be_cancelled(scripts):
    scripts.run("""
        import concurrent.futures as futures

        with ProcessPoolExecutor(1) as pool:
            first = kit.held(pool, "first")
            waiting = [pool.submit(kit.mark, "ran") for _ in range(5000)]  # past the window
            assert first.running() and "running" in repr(first) and not first.cancel()
            assert not any(future.running() for future in waiting)
            told = []
            waiting[0].add_done_callback(told.append)
            assert all(future.cancel() for future in waiting[:-1])
            assert told == waiting[:1]
            assert len(futures.wait(waiting[:-1], timeout=0).done) == 4999
            kit.mark("first.go")
        assert first.result() and len(kit.marks("ran")) == 1
    """)


def test_a_task_runs_exactly_if_its_cancel_failed(scripts):
    scripts.run("""
        import random

        def note(number):
            with open("ran", "a") as file:
                file.write(f"{number}\\n")

        random.seed(1)
        kept = []
        with ProcessPoolExecutor(2) as pool:
            pool.submit(note, -1).result()
            for number in range(1000):
                future = pool.submit(note, number)
                time.sleep(random.choice([0, 0, 0.0002]))
                if not future.cancel():
                    kept.append(number)
                    future.result()
        assert sorted(map(int, open("ran"))) == [-1, *kept]
    """)


def test_shutdown_waits_or_cancels_and_leaves_nothing(scripts):
    scripts.run("""
        import threading

        before = os.listdir("/proc/self/fd")
        pool = ProcessPoolExecutor(1)
        first, second = kit.held(pool, "first"), pool.submit(kit.mark, "second")
        pool.shutdown(wait=False, cancel_futures=True)
        assert second.cancelled() and first.running()
        with kit.raises(RuntimeError, "after shutdown"):
            pool.submit(abs, 1)
        kit.mark("first.go")
        pool.shutdown()
        assert first.result(0) and not kit.marks("second")
        assert not kit.children() and threading.active_count() == 1
        assert os.listdir("/proc/self/fd") == before

        with ProcessPoolExecutor() as unused:
            assert not kit.children()
        with kit.raises(RuntimeError, "after shutdown"):
            unused.submit(abs, 1)
    """)


def test_an_executor_that_is_dropped_finishes_its_tasks_and_ends(scripts):
    scripts.run("""
        future = ProcessPoolExecutor(1).submit(kit.hold, "task")
        kit.mark("task.go")
        assert future.result()
        kit.until(lambda: not kit.children())
    """)


def test_a_program_waits_for_its_tasks_at_exit(scripts):
    scripts.run("""
        pool = ProcessPoolExecutor(2)
        for _ in range(3000):
            pool.submit(kit.mark, "ran")
    """)
    assert len((scripts.folder / "ran").read_text().split()) == 3000


def test_max_tasks_per_child_is_exact(scripts):
    scripts.run("""
        from collections import Counter

        with ProcessPoolExecutor(2, None, kit.mark, ["born"], max_tasks_per_child=3) as pool:
            held = [kit.held(pool, name) for name in "ab"]
            for _ in range(5):
                assert pool.submit(os.getpid).cancel()  # and so is not counted
            rest = [pool.submit(os.getpid) for _ in range(29)]
            kit.mark("a.go")
            served = Counter(future.result() for future in [held[0], *rest])
            kit.mark("b.go")
        assert list(served.values()) == [3] * 10
        assert set(served) <= set(kit.marks("born"))
    """)


def test_an_initializer_that_fails_is_named_by_every_future(scripts):
    scripts.run("""
        import ctypes
        from concurrent.futures.process import BrokenProcessPool

        for start, args, words in [(int, ["x"], "ValueError"), (ctypes.string_at, [0], "SEGV")]:
            with ProcessPoolExecutor(2, initializer=start, initargs=args) as pool:
                error = pool.submit(abs, 1).exception()
                assert isinstance(error, BrokenProcessPool) and words in str(error), error
                assert start is not int or "'x'" in str(error.__cause__)
                with kit.raises(BrokenProcessPool, words):
                    pool.submit(abs, 1)
    """)


def test_an_initializer_that_cannot_be_pickled_fails_the_submit(scripts):
    scripts.run("""
        with ProcessPoolExecutor(1, initializer=print, initargs=[(n for n in "a")]) as pool:
            with kit.raises(TypeError, "generator"):
                pool.submit(abs, 1)
            assert not kit.children()
    """)


def test_wrong_settings_are_refused_by_name(scripts):
    scripts.run("""
        for name, value in [
            ("max_workers", 0), ("max_workers", 1025), ("max_tasks_per_child", 0), ("timeout", 0),
            ("timeout", float("nan")), ("retries", -1), ("kill_memory", "lots"),
            ("kill_memory", 512),
        ]:
            with kit.raises(ValueError, name):
                ProcessPoolExecutor(**{name: value})
        for name, value in [("initializer", 1), ("timeout", "1"), ("max_tasks_per_child", 1.5)]:
            with kit.raises(TypeError, name):
                ProcessPoolExecutor(**{name: value})
    """)


def test_callbacks_may_submit_and_fail_and_shut_down(scripts):
    scripts.run("""
        import threading

        done = threading.Event()

        def go_on(future):
            if future.result() < 100:
                pool.submit(abs, future.result() + 1).add_done_callback(go_on)
            else:
                pool.shutdown()
                done.set()

        pool = ProcessPoolExecutor(2)
        first = kit.held(pool, "first")
        first.add_done_callback(sys.exit)
        kit.mark("first.go")
        first.result()
        pool.submit(abs, 0).add_done_callback(go_on)
        assert done.wait(kit.PATIENCE)
    """)


def test_many_threads_may_share_one(scripts):
    scripts.run("""
        from concurrent.futures import ThreadPoolExecutor

        def ask(start):
            return [pool.submit(abs, -n).result() for n in range(start, start + 200)]

        sys.setswitchinterval(1e-5)
        with ProcessPoolExecutor(2) as pool, ThreadPoolExecutor(8) as threads:
            assert sum(threads.map(ask, range(0, 1600, 200)), []) == list(range(1600))
            assert len(kit.children()) == 1
    """)


def test_nothing_of_an_ended_task_is_kept(scripts):
    scripts.run("""
        import argparse, weakref

        with ProcessPoolExecutor(1) as pool:
            for count in (1, 3):
                values = [argparse.Namespace() for _ in range(count)]
                futures = [pool.submit(lambda value: value, value) for value in values]
                watched = [weakref.ref(each) for each in [*values, *futures]]
                watched += [weakref.ref(future.result()) for future in futures]
                del values, futures
                kit.until(lambda: not any(each() for each in watched))
    """)


def test_nothing_of_an_ended_executor_waits_for_a_collection(scripts):
    scripts.run("""
        import argparse, gc, weakref

        gc.disable()
        value = argparse.Namespace()
        with ProcessPoolExecutor(1, initializer=id, initargs=[value]) as pool:
            pool.submit(abs, 1)
        watched = weakref.ref(value)
        del value, pool
        assert not watched() and "mwpool-words" not in open("/proc/self/maps").read()
    """)


def test_the_manuals_examples_run(scripts):
    pages = (ROOT / "README.md").read_text() + (ROOT / "docs/executor.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", pages, re.S)
    chosen = [each for each in examples if "ProcessPoolExecutor(" in each]
    assert len(chosen) >= 4
    for source in chosen:
        output = scripts.run(source, prelude="", stderr=None)
        for promised in re.findall(r"print\(.*# (\[.*\]|\w+$)", source, re.M):
            assert promised in output.splitlines()


@pytest.mark.parametrize("python", interpreters())
def test_the_manuals_first_example_prints_what_it_says(scripts, python):
    page = (ROOT / "docs/executor.md").read_text()
    source, promised = re.search(r"```python\n(.*?)```\n\n```\n(.*?)```", page, re.S).groups()
    output = scripts.run(source, prelude="", python=python)
    assert re.sub(r"worker \d+", "worker 4711", output) == promised
