"""Run a real pool for a test.

pool = mwpool.testing.fixture("tasks.py")

def test_add(pool):
    assert pool.call("tasks.add", 1, 2) == 3
"""

from __future__ import annotations

import contextlib
import importlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from . import _program
from ._client.blocking import Client
from ._errors import Error

__all__ = ["fixture", "serve"]

_BOOT_TIMEOUT = 120.0  # beyond boot_timeout's default, so that the server reports first
_STOP_TIMEOUT = 10.0


def _find_program() -> str:
    name = os.environ.get("MWPOOL_PROGRAM") or _program.own() or "mwpool"
    if program := shutil.which(name):
        return program
    raise RuntimeError(f"cannot find the program {name}; put it on PATH, or set MWPOOL_PROGRAM")


def _has_booted(client: Client) -> bool:
    try:
        pools = client.options(timeout=1).call("pool.status")["pools"]
    except Error:
        return False
    return bool(pools) and all(
        sum(worker["state"] != "booting" for worker in pool["workers"]) >= pool["min_workers"]
        for pool in pools
    )


def _wait_for_boot(server: subprocess.Popen[bytes], endpoint: str, log: Path) -> None:
    deadline = time.monotonic() + _BOOT_TIMEOUT
    with Client(endpoint, fail_fast=True) as client:
        while not _has_booted(client):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the pool did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.01)


def _stop(server: subprocess.Popen[bytes]) -> None:
    """The first TERM drains, and the second stops at once."""
    for number in (signal.SIGTERM, signal.SIGTERM, signal.SIGKILL):
        server.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(_STOP_TIMEOUT)
            return


@contextlib.contextmanager
def serve(
    python: str | os.PathLike[str] | None = None, *, flags: Sequence[str] = (), **settings: object
) -> Iterator[Client]:
    """Start `mwpool serve` on this interpreter, yield a client of it, and stop it.

    `python` is as for --python, `settings` as for --set, and `flags` are any others. The server's
    log goes to standard error at the end, where pytest shows it for a test that failed.
    """
    defaults: dict[str, object] = {"workers": 2, "shutdown_timeout": "2s"}
    command = [_find_program(), "serve", *flags]
    if python is not None:
        command += ["--python", os.fspath(python)]
        defaults["interpreter"] = sys.executable
    for name, value in (defaults | settings).items():
        command += ["--set", f"{name}={value}"]
    # A socket's path must be short, which the usual folder for temporary files need not be.
    short = None if len(tempfile.gettempdir()) < 40 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="mwpool-", dir=short) as folder:
        log = Path(folder, "log")
        endpoint = f"unix:{folder}/control.sock"
        with log.open("wb") as output:
            server = subprocess.Popen(
                [*command, "--state-dir", folder],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            _wait_for_boot(server, endpoint, log)
            with Client(endpoint) as client:
                yield client
        finally:
            _stop(server)
            sys.stderr.write(log.read_text(errors="replace"))


def fixture(
    python: str | os.PathLike[str] | None = None,
    *,
    scope: str = "function",
    flags: Sequence[str] = (),
    **settings: object,
) -> Any:
    """A pytest fixture that does `serve`. It takes the name of the variable that holds it."""

    def pool() -> Iterator[Client]:
        with serve(python, flags=flags, **settings) as client:
            yield client

    return importlib.import_module("pytest").fixture(scope=scope)(pool)
