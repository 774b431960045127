"""An echo in Node: one program kept warm by --stdio, beside a new one for each call by --exec."""

import shlex
import time
from functools import partial

from rig import EXAMPLES, Pool, Rig, heading, medians, show, show_all

SECONDS = 2
COMMANDS = {
    "--stdio": ["node", str(EXAMPLES / "stdio.js")],
    "--exec": ["node", "--eval", "process.stdout.write(process.argv[1])"],
}


def echo_rate(pool: Pool) -> float:
    with pool.connect() as client:
        client.call("echo", "warm")
        began, count = time.monotonic(), 0
        while time.monotonic() < began + SECONDS:
            count += 1
            text = f"{count:064}"
            if client.call("echo", text) != text:
                raise RuntimeError("a text came back changed")
        return count / (time.monotonic() - began)


def run() -> None:
    heading("64-character echo in Node, 1 worker, 1 in flight")
    with Rig() as rig:
        pools = {
            flag: rig.pool("--workers", 1, flag, f"echo={shlex.join(command)}")
            for flag, command in COMMANDS.items()
        }
        rate = medians({flag: partial(echo_rate, pool) for flag, pool in pools.items()})
    show_all(rate, "/s")
    show("--stdio against --exec", rate["--stdio"] / rate["--exec"], "x", 100)
