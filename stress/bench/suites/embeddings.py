"""The embedding example with 32 HTTP callers, beside mosec, LitServe and the model by itself."""

from __future__ import annotations

import contextlib
import json
import math
import os
import random
import signal
import subprocess
import time
from functools import partial
from typing import Any, Callable

from rig import (
    APPS,
    BUILD,
    EXAMPLES,
    PATIENCE,
    ROUNDS,
    Rig,
    free_port,
    heading,
    medians,
    paired_ratio,
    post,
    show,
    show_all,
    wait_until,
)

CALLERS = 32
WORKERS = 2
SECONDS = 2  # of a round, in which the first RAMP_UP do not count
RAMP_UP = 0.3
METHOD = "embeddings.embed"
SOME_NUMBERS = 8  # of an answer in a timed round: to read all 384 would take the servers' CPU time

# The largest batch, and the wait for it in ms. Each contender is tried with each, and its best
# counts. The first is the example's own. The second shares the callers evenly among the workers,
# and with the third a whole batch is always waiting.
TUNINGS = ((CALLERS, 0), (CALLERS // WORKERS, 10), (CALLERS // WORKERS // 2, 10))
TARGETS = {"mosec": 1.0, "LitServe": 1.0, "no server": 0.9}

WORDS = """a the old new small river city market train doctor child garden letter storm price
music window found made opened carried left near under after before with slowly never""".split()

Round = Callable[[], float]


def make_texts() -> list[str]:
    choice = random.Random(1)
    return [" ".join(choice.choices(WORDS, k=choice.randint(10, 20))) for _ in range(4 * CALLERS)]


class Contest:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.python = rig.virtual_environment("model-servers") / "bin/python"
        self.peers = [str(self.python), "-B", str(APPS / "embedding_peers.py")]
        self.env = os.environ | {
            "PYTHONPATH": f"{EXAMPLES}:{BUILD}/python",
            "TMPDIR": str(rig.folder),
        }
        self.texts = make_texts()
        vectors = self.compute("vectors")  # and the model is downloaded
        for name, size in (("whole", None), ("brief", SOME_NUMBERS)):
            lines = (f"{text}={vector[:size]}\n" for text, vector in zip(self.texts, vectors))
            (rig.folder / name).write_text("".join(lines))

    def compute(self, *words: object) -> Any:
        command, texts = [*self.peers, *map(str, words)], json.dumps(self.texts).encode()
        output = subprocess.check_output(command, input=texts, env=self.env, timeout=10 * PATIENCE)
        return json.loads(output)

    def wrk(self, url: str, cases: str = "brief") -> float:
        began = time.monotonic()
        command = [
            *("wrk", f"-t{CALLERS}", f"-c{CALLERS}", f"-d{SECONDS}s", "--timeout=60s"),
            *("-s", APPS / "embedding_callers.lua", url),
            *(self.rig.folder / cases, began + RAMP_UP, began + SECONDS),
        ]
        report = subprocess.check_output(list(map(str, command)), text=True, timeout=PATIENCE)
        counted = int(report.split()[-1])
        if counted == 0 or "Socket errors" in report:
            raise RuntimeError(f"wrk met errors:\n{report}")
        return counted / (SECONDS - RAMP_UP)

    def warm_up(self, port: int) -> str:
        """Returns the method's URL."""
        url = f"http://127.0.0.1:{port}/call/{METHOD}"
        wait_until(partial(post, url, self.texts[:1]), f"an answer on port {port}")
        self.wrk(url, "whole")
        return url

    def start_alone(self, batch: int, _wait_ms: int) -> Round:
        return partial(self.compute, "alone", WORKERS, batch, round(1000 * (SECONDS - RAMP_UP)))

    def start_mwpool(self, batch: int, wait_ms: int) -> Round:
        port = free_port()
        settings = self.rig.folder / f"{port}.yaml"
        methods = {METHOD: {"batch": batch, "batch_wait": f"{wait_ms}ms"}}
        pool = {"interpreter": str(self.python), "methods": methods}
        settings.write_text(json.dumps({"pools": {"default": pool}}))
        self.rig.pool(
            *("-c", settings, "--python", EXAMPLES / "embeddings.py", "--workers", WORKERS),
            *("--listen", f"http://127.0.0.1:{port}"),
        )
        return partial(self.wrk, self.warm_up(port))

    def start_peer(self, name: str, batch: int, wait_ms: int) -> Round:
        """It is stopped between its rounds: LitServe polls when idle, at the others' cost."""
        port = free_port()
        command = (*self.peers, name, WORKERS, batch, wait_ms, port)
        group = self.rig.start(*command, env=self.env, cwd=self.rig.folder).pid
        url = self.warm_up(port)

        def send(number: int) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, number)

        def one_round() -> float:
            send(signal.SIGCONT)
            rate = self.wrk(url)
            send(signal.SIGSTOP)
            return rate

        self.rig.callback(send, signal.SIGCONT)
        send(signal.SIGSTOP)
        return one_round


def fastest(name: str, start: Callable[[int, int], Round]) -> Round:
    rounds = {f"{name}, batches of up to {batch}": start(batch, wait) for batch, wait in TUNINGS}
    rates = medians(rounds, rounds=2)
    show_all(rates, "/s")
    return rounds[max(rates, key=rates.__getitem__)]


def run() -> None:
    heading(f"Embeddings of 10 to 20 words, {WORKERS} workers of 1 thread, {CALLERS} HTTP callers")
    with Rig() as rig:
        contest = Contest(rig)
        ours = fastest("mwpool", contest.start_mwpool)
        rivals = {
            "mosec": fastest("mosec", partial(contest.start_peer, "mosec")),
            "LitServe": fastest("LitServe", partial(contest.start_peer, "litserve")),
            "no server": fastest("no server", contest.start_alone),
        }
        heading("The fastest of each, in pairs of rounds: the ratio's quartiles and median")
        for name, theirs in rivals.items():
            low, median, high = paired_ratio(ours, theirs, 2 * math.ceil(ROUNDS / 2))
            show(f"against {name} ({low:.2f} to {high:.2f})", median, "x", TARGETS[name])
