"""A large numpy array there and back, beside the standard library's process pool."""

import importlib
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Callable

from rig import BUILD, Rig, heading, medians, show, show_all

from suites.python import TASKS

FLOATS = 4_000_000


def echo(value: object) -> object:
    return value


def round_trip_ms(send: Callable[[Any], Any], array: Any) -> Callable[[], float]:
    def measure() -> float:
        start = time.perf_counter()
        back = send(array)
        took = time.perf_counter() - start
        assert back.dtype == array.dtype and (back == array).all()
        return took * 1000

    measure()  # the workers start, and import numpy
    return measure


def run() -> None:
    heading("32 MB of floats there and back, 1 Python worker")
    sys.path.insert(0, str(BUILD / "python"))
    mwpool, numpy = map(importlib.import_module, ("mwpool", "numpy"))
    array = numpy.random.default_rng(1).random(FLOATS)
    with ProcessPoolExecutor(1) as executor, Rig() as rig:
        theirs = round_trip_ms(lambda value: executor.submit(echo, value).result(), array)
        pool = rig.pool(*TASKS, "--workers", 1)
        with mwpool.Client(f"unix:{pool.state_dir}/control.sock") as client:
            ours = round_trip_ms(lambda value: client.call("tasks.echo", value), array)
            took = medians({"mwpool.Client": ours, "ProcessPoolExecutor": theirs}, rounds=15)
    show_all(took, "ms")
    ratio = took["ProcessPoolExecutor"] / took["mwpool.Client"]
    show("speed against ProcessPoolExecutor", ratio, "x", 1)
