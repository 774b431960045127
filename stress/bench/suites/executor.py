"""mwpool.ProcessPoolExecutor beside the standard library's, Pebble and loky."""

from __future__ import annotations

import os
import subprocess
from functools import partial

from rig import APPS, BUILD, PATIENCE, Rig, heading, medians, show, show_all

OURS, STANDARD = "mwpool", "standard library"
POOLS = (OURS, STANDARD, "Pebble", "loky")


class Rounds:
    def __init__(self, rig: Rig) -> None:
        self.python = rig.virtual_environment("executors") / "bin/python"
        self.env = os.environ | {
            "PYTHONPATH": str(BUILD / "python"),
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(rig.folder),  # all have bytecode, as after `pip install`
        }
        for pool in POOLS:
            self.run(pool, "import")

    def run(self, pool: str, measure: str) -> float:
        command = [str(self.python), str(APPS / "executor_round.py"), pool, measure]
        return float(subprocess.check_output(command, env=self.env, timeout=2 * PATIENCE))

    def compare(self, title: str, measure: str, unit: str) -> dict[str, float]:
        heading(f"{title}, 2 workers")
        figures = medians({pool: partial(self.run, pool, measure) for pool in POOLS})
        show_all(figures, unit)
        return figures


def compare_rates(rounds: Rounds) -> None:
    for measure, kind in (("small", "an importable function"), ("main", "a function of __main__")):
        rate = rounds.compare(f"Small tasks through submit, {kind}", measure, "/s")
        best = max(rate[pool] for pool in POOLS if pool != OURS)
        show("against the standard library", rate[OURS] / rate[STANDARD], "x", 4)
        show("against the best of the others", rate[OURS] / best, "x", 2)
    rate = rounds.compare("One task at a time", "lone", "/s")
    show("against the standard library", rate[OURS] / rate[STANDARD], "x", 2)


def compare_arrays(rounds: Rounds) -> None:
    for measure, verb in (("read", "reads"), ("write", "writes to")):
        took = rounds.compare(f"100 MB there and back, the task {verb} all of it", measure, "ms")
        show("speed against the standard library", took[STANDARD] / took[OURS], "x", 3)


def compare_starts(rounds: Rounds) -> None:
    for measure, start in (("import", "before the import"), ("construct", "the constructor")):
        took = rounds.compare(f"First result in a fresh interpreter, from {start}", measure, "ms")
        show("mwpool's first result", took[OURS], "ms", most=150)


def run() -> None:
    with Rig() as rig:
        rounds = Rounds(rig)
        compare_rates(rounds)
        compare_arrays(rounds)
        compare_starts(rounds)
