"""What the benchmark suites share: servers that end with them, a client, medians and the table."""

from __future__ import annotations

import contextlib
import heapq
import json
import os
import re
import select
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

import msgpack

SOURCE = Path(__file__).resolve().parents[2]
APPS = SOURCE / "stress/bench/apps"
BUILD = Path(os.environ.get("MWPOOL_BUILD", SOURCE / "build")).resolve()
EXAMPLES = SOURCE / "contrib/examples"
MODULE = ("--module", BUILD / "stress/bench/.libs/module.so")  # flags that serve module.c
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "5"))
BASELINE = os.environ.get("BENCH_BASELINE", "ed4c519")  # a commit; by default, release 0.1.0
PATIENCE = 60.0


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(condition: Callable[[], object], what: str, patience: float = PATIENCE) -> None:
    deadline = time.monotonic() + patience
    while True:
        with contextlib.suppress(OSError):
            if condition():
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)


def build_baseline() -> Path | None:
    """The build folder of the commit to compare with, made if need be. None without its source."""
    name = subprocess.run(
        ["git", "-C", SOURCE, "rev-parse", "--quiet", "--verify", f"{BASELINE}^{{commit}}"],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    ).stdout.strip()
    tree = BUILD / "baseline" / name
    if name and not (tree / "built").exists():
        script = """git -C "$0" archive "$1" | tar -x && autoreconf --install && mkdir -p build &&
            (cd build && ../configure && make -j"$(nproc)") && touch built"""
        tree.mkdir(parents=True, exist_ok=True)
        with (tree / "log").open("wb") as log:
            command = ["sh", "-c", script, str(SOURCE), name]
            subprocess.run(command, cwd=tree, stdout=log, stderr=log, check=True, timeout=1200)
    return tree / "build" if name else None


def wait_for_port(port: int) -> None:
    def accepts() -> bool:
        socket.create_connection(("127.0.0.1", port), 1).close()
        return True

    wait_until(accepts, f"port {port}")


def post(url: str, value: object) -> Any:
    """JSON there and back, past any proxy that the environment names."""
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(value).encode(), headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE) as reply:
        return json.load(reply)


class Client:
    """MessagePack-RPC over the control socket, with nothing between a call and the wire."""

    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.unpacker = msgpack.Unpacker(strict_map_key=False)
        self.msgid = 0

    def send(self, method: str, *args: object) -> int:
        self.msgid += 1
        self.socket.sendall(msgpack.packb([0, self.msgid, method, args]))
        return self.msgid

    def receive(self) -> list[Any]:
        """The next message; an answer is [1, msgid, error, result]."""
        while True:
            for message in self.unpacker:
                return list(message)
            data = self.socket.recv(1 << 16)
            if not data:
                raise ConnectionError("the server closed the connection")
            self.unpacker.feed(data)

    def call(self, method: str, *args: object) -> Any:
        self.send(method, *args)
        _, _, error, result = self.receive()
        if error is not None:
            raise RuntimeError(f"{method}: {error}")
        return result


@dataclass
class Pool:
    """A running mwpool. A rig's has a stream and a ZeroMQ listener on loopback."""

    state_dir: Path
    stream_port: int = 0
    zeromq_port: int = 0

    @contextlib.contextmanager
    def connect(self) -> Iterator[Client]:
        client = Client(self.state_dir / "control.sock")
        with client.socket:
            yield client

    def status(self) -> Any:
        with self.connect() as client:
            return client.call("pool.status")

    def status_of(self, name: str = "default") -> Any:
        return next(pool for pool in self.status()["pools"] if pool["name"] == name)

    def worker_pids(self, kind: str = "workers") -> list[int]:
        """Or of its "spares"."""
        return [worker["pid"] for worker in self.status_of()[kind]]

    def is_whole(self) -> bool:
        status = self.status()
        return status["state"] == "serving" and all(
            sum(worker["state"] == "idle" for worker in pool["workers"]) >= pool["min_workers"]
            for pool in status["pools"]
        )


class Rig(contextlib.ExitStack):
    """Starts servers, and ends them all when its block ends. Its pools run `build`'s mwpool."""

    def __init__(self, build: Path = BUILD) -> None:
        super().__init__()
        self.build = build
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="mwbench-")))

    def start(self, *command: object, **options: Any) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
            process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
        self.callback(self._end, process)
        return process

    @staticmethod
    def _end(process: subprocess.Popen[bytes]) -> None:
        with process:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def pool(self, *flags: object) -> Pool:
        pool = Pool(Path(tempfile.mkdtemp(dir=self.folder)), free_port(), free_port())
        self.start(
            *(self.build / "mwpool", "serve", "--state-dir", pool.state_dir),
            *("--listen", f"tcp://127.0.0.1:{pool.stream_port}"),
            *("--listen", f"zmq+tcp://127.0.0.1:{pool.zeromq_port}"),
            *flags,
        )
        wait_until(pool.is_whole, "the pool to boot")
        return pool

    def site(self, python: Path, *words: object) -> int:
        """`mwpool web` on one of APPS."""
        pool, port = Pool(Path(tempfile.mkdtemp(dir=self.folder))), free_port()
        self.start(
            *(self.build / "mwpool", "web", *words, "--bind", f"127.0.0.1:{port}"),
            *("--state-dir", pool.state_dir, "--set", f"interpreter={python}"),
            cwd=APPS,
        )
        wait_until(pool.is_whole, "the site to boot")
        return port

    def peer(self, *words: object) -> None:
        output = self.start(BUILD / "stress/bench/peer", *words, stdout=subprocess.PIPE).stdout
        if not (output and select.select([output], [], [], PATIENCE)[0] and output.readline()):
            raise RuntimeError(f"peer {words[0]} did not start")

    def lone(self, kind: str) -> int:
        """One process that echoes with no pool: "router" for ZeroMQ, or "tcp"."""
        port = free_port()
        self.peer(kind, port)
        return port

    def zmq_proxy(self, size: int = 64, workers: int = 4) -> int:
        port = free_port()
        path = self.folder / f"proxy-{port}"
        self.peer("proxy", port, path)
        for _ in range(workers):
            self.peer("rep", path, size)
        return port

    def nats(self, responders: int = 4, subject: str = "test.echo") -> int:
        port = free_port()
        self.start("/usr/sbin/nats-server", "--addr", "127.0.0.1", "--port", port)
        wait_for_port(port)
        for _ in range(responders):
            self.peer("nats", port, subject)
        return port

    @staticmethod
    def virtual_environment(name: str) -> Path:
        """One that holds tests/environments/NAME.txt."""
        command = [str(SOURCE / "contrib/environment"), name]
        return Path(subprocess.check_output(command, text=True).strip())

    @staticmethod
    def wrk_rate(url: str, *flags: str, strict: bool = False) -> float:
        """With `strict`, a connection that breaks or times out is an error too."""
        command = ["wrk", "-t1", "-c64", "-d2s", *flags, url]
        report = subprocess.check_output(command, text=True, timeout=PATIENCE)
        rate = re.search(r"Requests/sec:\s*([\d.]+)", report)
        if rate is None or "Non-2xx" in report or (strict and "Socket errors" in report):
            raise RuntimeError(f"wrk met errors:\n{report}")
        return float(rate[1])

    def uwsgi(self, *flags: object, workers: int = 4) -> int:
        """The last flag is the one that takes the address."""
        port = free_port()
        self.start(
            *("uwsgi_python3", "--master", "--processes", workers, "--die-on-term"),
            *("--disable-logging", "--listen", 1024, *flags, f"127.0.0.1:{port}"),
        )
        wait_for_port(port)
        return port

    def gunicorn(self, python: object, *words: object, workers: int = 4) -> int:
        port = free_port()
        command = (python, "-B", "-m", "gunicorn", "-w", workers, "-b", f"127.0.0.1:{port}")
        self.start(*command, *words, cwd=APPS)
        wait_for_port(port)
        return port

    def granian(self, *words: object, workers: int, folder: Path = APPS) -> int:
        program, port = self.virtual_environment("granian") / "bin/granian", free_port()
        command = (program, "--port", port, "--http=1", "--no-ws", "--no-log", "--workers", workers)
        self.start(*command, *words, cwd=folder)
        wait_for_port(port)
        return port

    def celery(self, in_flight: int, seconds: float, durable: bool) -> Callable[[], float]:
        """Four of its workers on Redis, and a round that gives their rate of echoes."""
        port = free_port()
        log = ("--appendonly", "yes", "--appendfsync", "always") if durable else ()
        redis = ("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", *log)
        self.start(*redis, cwd=self.folder)
        wait_for_port(port)
        env = os.environ | {"REDIS_URL": f"redis://127.0.0.1:{port}", "BENCH_DURABLE": str(durable)}
        worker = ("-A", "celery_echo", "worker", "-c", 4, "--without-gossip", "--without-mingle")
        self.start(sys.executable, "-B", "-m", "celery", *worker, cwd=APPS, env=env)
        client = [sys.executable, "-B", str(APPS / "celery_echo.py"), str(in_flight), str(seconds)]
        return lambda: float(subprocess.check_output(client, env=env, timeout=2 * PATIENCE))


def load_command(mode: str, protocol: str, port: int, **settings: object) -> list[str]:
    pairs = [f"{name}={value}" for name, value in settings.items()]
    return [str(BUILD / "stress/bench/load"), mode, protocol, str(port), *pairs]


def load(mode: str, protocol: str, port: int, **settings: object) -> dict[str, float]:
    """One run of the load generator: its rate, p50 and p99."""
    command = load_command(mode, protocol, port, **settings)
    return dict(json.loads(subprocess.check_output(command, timeout=10 * PATIENCE)))


def echo_rate(protocol: str, port: int, **settings: object) -> Callable[[], float]:
    return lambda: load("echo", protocol, port, **settings)["rate"]


def take_turns(
    runs: Mapping[str, Callable[[], float]], rounds: int = ROUNDS
) -> dict[str, list[float]]:
    """The contenders take turns, so that a drift in the machine's speed meets them all."""
    results: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            results[name].append(run())
    return results


def medians(runs: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    return {name: statistics.median(values) for name, values in take_turns(runs, rounds).items()}


def paired_ratio(ours: Callable[[], float], theirs: Callable[[], float], pairs: int) -> list[float]:
    """The quartiles of a ratio near 1, which the machine's drift would swamp. Each round is held
    against its neighbour, and the two take turns to go first."""
    ratios = [ours() / theirs() if pair % 2 else 1 / (theirs() / ours()) for pair in range(pairs)]
    return statistics.quantiles(ratios)


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[min(int(len(values) * fraction), len(values) - 1)]


def ideal_latencies(requests: Iterable[tuple[float, float]], workers: int) -> Iterator[float]:
    """Of requests, each an arrival and a length, that the first free worker takes at no cost."""
    free_at = [0.0] * workers
    for arrival, length in requests:
        answered = max(arrival, free_at[0]) + length
        heapq.heapreplace(free_at, answered)
        yield answered - arrival


def memory_kib(pid: int, *fields: str) -> int:
    """The sum of some lines of smaps_rollup, such as Pss or Private_Dirty."""
    lines = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0].rstrip(":") in fields)


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def show(
    name: str, value: float, unit: str, least: float | None = None, most: float | None = None
) -> None:
    """One figure, and its target if it has one."""
    number = f"{value:,.0f}" if abs(value) >= 1000 or isinstance(value, int) else f"{value:.2f}"
    verdict = ""
    if least is not None:
        verdict = f"target at least {least:g}: {'met' if value >= least else 'MISSED'}"
    if most is not None:
        verdict = f"target at most {most:g}: {'met' if value <= most else 'MISSED'}"
    print(f"  {name:<52}{number:>12} {unit:<8}{verdict}".rstrip(), flush=True)


def show_all(figures: Mapping[str, float], unit: str) -> None:
    for name, value in figures.items():
        show(name, value, unit)
