"""Start background runners outside the pool.

A `runner` request is answered at once, and its job may go on for hours. Whatever a worker starts
is killed with that worker, so the worker has the launcher start the job instead.
"""

from __future__ import annotations

import logging
import os
import pickle
import socket
from pathlib import Path
from typing import Any

import salt.runner

_SOCKET = "runners"
_STARTED = b"started"
_READ_SECONDS = 5
_START_SECONDS = 50

log = logging.getLogger("mwpool")


class Starter:
    """The launcher's side. Only the master's own user can reach the folder."""

    def __init__(self, private: Path) -> None:
        (private / _SOCKET).unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(private / _SOCKET))
        self._listener.listen()
        self._listener.settimeout(_READ_SECONDS)
        os.register_at_fork(after_in_child=self.close)

    def fileno(self) -> int:
        return self._listener.fileno()

    def close(self) -> None:
        self._listener.close()

    def start_one(self) -> None:
        try:
            with self._listener.accept()[0] as worker:
                worker.settimeout(_READ_SECONDS)
                with worker.makefile("rb") as stream:
                    opts, job = pickle.load(stream)
                with salt.runner.RunnerClient(opts) as client:
                    client.asynchronous(*job)
                worker.sendall(_STARTED)
        except Exception:
            log.exception("Cannot start a runner")


def start_through_launcher(private: Path) -> None:
    """The worker's side."""

    def asynchronous(
        client: Any, fun: str, low: Any, user: str = "UNKNOWN", pub: Any = None, local: bool = True
    ) -> Any:
        pub = pub or client._gen_async_pub()
        with socket.socket(socket.AF_UNIX) as launcher:
            launcher.settimeout(_START_SECONDS)
            launcher.connect(str(private / _SOCKET))
            launcher.sendall(pickle.dumps((dict(client.opts), (fun, low, user, pub, local))))
            if launcher.recv(len(_STARTED)) != _STARTED:
                raise RuntimeError(f"the runner {fun} did not start; see the master's log")
        return pub

    salt.runner.RunnerClient.asynchronous = asynchronous
