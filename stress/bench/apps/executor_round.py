"""One round of the suite `executor`, in an interpreter of its own: executor_round.py POOL MEASURE.

It prints one figure. Imports are late, since some measures include them and the others' would help.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import executor_tasks

WORKERS = 2
TASKS = 20_000
LONE_TASKS = 3000
FLOATS = 12_500_000
TRIPS = 4


def increment(number: int) -> int:
    return number + 1


def import_pool(name: str, needs_cloudpickle: bool = False) -> Callable[[], Any]:
    """What makes one."""
    if name == "mwpool":
        import mwpool

        pool_class = mwpool.ProcessPoolExecutor
        return lambda: pool_class(WORKERS)
    if name == "loky":
        import loky

        loky.set_loky_pickler("cloudpickle" if needs_cloudpickle else "pickle")
        return lambda: loky.ProcessPoolExecutor(WORKERS)

    import multiprocessing

    fork = multiprocessing.get_context("fork")
    if name == "Pebble":
        import pebble

        return lambda: pebble.ProcessPool(WORKERS, context=fork)

    from concurrent.futures import ProcessPoolExecutor

    return lambda: ProcessPoolExecutor(WORKERS, fork)


def submitter(pool: Any) -> Callable[[Any, Any], Any]:
    if hasattr(pool, "schedule"):  # Pebble's `submit` takes a timeout, and calls this
        return lambda function, value: pool.schedule(function, (value,))
    return lambda function, value: pool.submit(function, value)


def rate(name: str, function: Callable[[int], int], count: int, at_once: int) -> float:
    with import_pool(name, needs_cloudpickle=function is increment)() as pool:
        submit = submitter(pool)

        def run(count: int, at_once: int) -> None:
            for _ in range(count // at_once):
                futures = [submit(function, number) for number in range(at_once)]
                assert sum(future.result() for future in futures) == at_once * (at_once + 1) // 2

        for future in [submit(time.sleep, 0.1) for _ in range(WORKERS)]:
            future.result()
        run(500, 500)
        start = time.perf_counter()
        run(count, at_once)
        return count / (time.perf_counter() - start)


def round_trip_ms(name: str, function: Callable[[Any], Any], added: int) -> float:
    import numpy

    array = numpy.arange(FLOATS, dtype=float)
    expected = array.sum() + added * FLOATS
    with import_pool(name)() as pool:
        submit = submitter(pool)
        for future in [submit(function, array) for _ in range(2 * WORKERS)]:
            future.result()
        start = time.perf_counter()
        for _ in range(TRIPS):
            back, total = submit(function, array).result()
            assert back.sum() == total == expected
            del back
        return (time.perf_counter() - start) * 1000 / TRIPS


def first_result_ms(name: str, with_import: bool) -> float:
    before_import = time.perf_counter()
    make = import_pool(name)
    start = before_import if with_import else time.perf_counter()
    with make() as pool:
        assert submitter(pool)(executor_tasks.increment, 1).result() == 2
        return (time.perf_counter() - start) * 1000


MEASURES: dict[str, Callable[[str], float]] = {
    "small": lambda name: rate(name, executor_tasks.increment, TASKS, TASKS),
    "main": lambda name: rate(name, increment, TASKS, TASKS),
    "lone": lambda name: rate(name, executor_tasks.increment, LONE_TASKS, 1),
    "read": lambda name: round_trip_ms(name, executor_tasks.read, 0),
    "write": lambda name: round_trip_ms(name, executor_tasks.write, 1),
    "import": lambda name: first_result_ms(name, with_import=True),
    "construct": lambda name: first_result_ms(name, with_import=False),
}

if __name__ == "__main__":
    print(MEASURES[sys.argv[2]](sys.argv[1]))
