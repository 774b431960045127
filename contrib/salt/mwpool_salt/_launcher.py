"""The master's process in place of its request server: runs `mwpool serve`, and carries its log."""

from __future__ import annotations

import contextlib
import ctypes
import json
import logging
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, ClassVar

import salt._logging
import salt.utils.process

from . import _runners, _settings
from ._shared import Inheritance

FAILURE = "failed"  # a file in the private folder: the master is stopping for want of a pool
_PR_SET_PDEATHSIG = 1
_COULD_NOT_START = (1, 2)
_LINE_BYTES_MAX = 1 << 16
_LOOK_SECONDS = 0.5
_MASTER_START_SECONDS = 20
_LEVELS = {"debug": logging.DEBUG, "warning": logging.WARNING, "error": logging.ERROR}
# The service manager talks to the master, not to the pool.
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "LISTEN_FDS", "LISTEN_PID")

log = logging.getLogger("mwpool")


class Launcher(salt.utils.process.SignalHandlingProcess):  # type: ignore[misc]
    plan: ClassVar[_settings.Plan]

    def __init__(
        self, opts: _settings.Options, key: Any, mkey: Any, secrets: Any = None, **keywords: Any
    ) -> None:
        super().__init__(**keywords)
        self._opts = opts
        self._user_keys = key
        self._master_pid = os.getpid()
        self._stopping = False

    def _handle_signals(self, signum: int, sigframe: object) -> None:
        """Salt sends TERM more than once, which the pool would take as an order not to drain."""
        self._stopping = True

    def run(self) -> None:
        _end_with(self._master_pid)
        try:
            status = self._serve()
        except OSError:
            log.exception("Cannot run %s", self.plan.program)
            status = _COULD_NOT_START[0]
        if self._stopping:
            return
        if status in _COULD_NOT_START:
            log.critical("The pool could not start, so the master stops")
            (self.plan.private / FAILURE).touch()
            _stop_master(self._master_pid)
        else:
            log.error("The pool ended with status %d; the master will start another", status)

    def _serve(self) -> int:
        log_opts = dict(salt._logging.get_logging_options_dict())
        Inheritance(self.plan, self._opts, log_opts, self._user_keys).save()
        # As the stock server does: the key is new, so an order to rotate it is out of date.
        Path(self._opts["cachedir"], ".dfn").unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            # salt-api takes this file to mean that the master is running.
            marker = Path(self._opts["sock_dir"], "workers.ipc")
            marker.unlink(missing_ok=True)
            marker.touch(0o600)
            stack.callback(marker.unlink, missing_ok=True)
            starter = stack.enter_context(contextlib.closing(_runners.Starter(self.plan.private)))
            pool = self._start_pool()
            self._monitor(pool, starter)
            return pool.returncode

    def _start_pool(self) -> subprocess.Popen[bytes]:
        launcher_pid = os.getpid()
        return subprocess.Popen(
            [self.plan.program, "serve", "-c", _settings.write(self.plan, self.plan.private)],
            env={name: value for name, value in os.environ.items() if name not in _NOT_INHERITED},
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: _end_with(launcher_pid),
        )

    def _monitor(self, pool: subprocess.Popen[bytes], starter: _runners.Starter) -> None:
        """Until the pool has ended and its last words are logged. Its stop has its own deadline."""
        assert pool.stderr is not None
        sources = [pool.stderr.fileno(), starter.fileno()]
        unfinished = b""
        told = False
        while True:
            if self._stopping and not told:
                pool.terminate()
                told = True
            ended = pool.poll() is not None
            at_end_of_log = pool.stderr.fileno() not in sources
            pause = 0 if ended else 0.01 if at_end_of_log else _LOOK_SECONDS
            ready = select.select(sources, [], [], pause)[0]
            if starter.fileno() in ready:
                starter.start_one()
            if pool.stderr.fileno() in ready:
                data = os.read(pool.stderr.fileno(), _LINE_BYTES_MAX)
                unfinished = _relay_lines(unfinished + data)
                if not data:
                    sources.remove(pool.stderr.fileno())
            elif ended:
                return


def _end_with(parent_pid: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot ask for a signal at the parent's death")
    if os.getppid() != parent_pid:
        os._exit(0)


def _stop_master(pid: int) -> None:
    """While it is starting its processes it does not catch TERM, and would leave them behind."""
    deadline = time.monotonic() + _MASTER_START_SECONDS
    while time.monotonic() < deadline:
        caught = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()
        if caught and int(caught[0], 16) >> (signal.SIGTERM - 1) & 1:
            break
        time.sleep(0.05)
    os.kill(pid, signal.SIGTERM)


def _relay_lines(data: bytes) -> bytes:
    """Returns the last line if it lacks its end."""
    *lines, rest = data.split(b"\n")
    if len(rest) > _LINE_BYTES_MAX:
        lines, rest = [*lines, rest], b""
    for line in lines:
        _relay(line.decode(errors="replace"))
    return rest


def _relay(line: str) -> None:
    """The pool's records go to Salt's log. Other lines are the workers' console log, as it is."""
    try:
        record = json.loads(line)
        level, message = record.pop("level"), record.pop("message")
    except (ValueError, KeyError, TypeError, AttributeError):
        if line.startswith("mwpool: "):  # why it could not start
            log.error("%s", line)
        else:
            with contextlib.suppress(OSError):
                print(line, file=sys.stderr, flush=True)
        return
    tags = "".join(f" {key}={json.dumps(record[key])}" for key in record if key != "time")
    log.log(_LEVELS.get(level, logging.INFO), "mwpool: %s%s", message, tags)
