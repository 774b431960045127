"""The items of one stream, from C and from a Python generator, beside plain echoes."""

import subprocess
from typing import Callable

from rig import BUILD, MODULE, PATIENCE, Rig, echo_rate, heading, medians, show

from suites.python import TASKS

ITEMS = 1_000_000

# The pool's flags, the method that streams, the one that echoes, and the target.
LANGUAGES = {
    "C": (MODULE, "bench.items", "bench.work", 500_000),
    "Python": (TASKS, "tasks.items", "tasks.echo", 200_000),
}


def item_rate(port: int, method: str) -> Callable[[], float]:
    command = [str(BUILD / "stress/bench/items"), f"tcp://127.0.0.1:{port}", method, str(ITEMS)]
    return lambda: float(subprocess.check_output(command, timeout=2 * PATIENCE))


def run() -> None:
    for language, (flags, streams, echoes, target) in LANGUAGES.items():
        heading(f"64 bytes from {language}, 4 workers")
        with Rig() as rig:
            port = rig.pool(*flags, "--workers", 4).stream_port
            plain = echo_rate("stream", port, in_flight=64, method=echoes)
            rate = medians({"items": item_rate(port, streams), "echoes": plain})
        show("items of one stream", rate["items"], "/s", target)
        show("echoes, 64 in flight", rate["echoes"], "/s")
        show("items against echoes", rate["items"] / rate["echoes"], "x", 1)
