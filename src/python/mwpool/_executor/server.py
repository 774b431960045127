"""One run of an executor's private server, which only socket pairs lead to."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading

from .. import _program
from .descriptor import socket_pair
from .settings import Settings

_READ_BYTES = 256 << 10
_LOG_BYTES = 16 << 10
_EXIT_SECONDS = 10.0

# A child that was forked meanwhile would hold the server's ends open, and so hide its exit.
_starting = threading.RLock()
os.register_at_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release
)


class Server:
    def __init__(self, settings: Settings, depot: socket.socket) -> None:
        with _starting, contextlib.ExitStack() as own_ends, contextlib.ExitStack() as its_ends:
            self._connection, connection = socket_pair(socket.SOCK_STREAM)
            own_ends.enter_context(self._connection)
            its_ends.enter_context(connection)
            self._log, log = socket_pair(socket.SOCK_STREAM)
            own_ends.enter_context(self._log)
            its_ends.enter_context(log)
            self._poller = select.poll()
            self._poller.register(self._connection, select.POLLIN)
            self._input = memoryview(bytearray(_READ_BYTES))
            fds = (connection.fileno(), log.fileno())
            self._process = _start(_command(*fds, settings), settings.variables, depot, fds)
            own_ends.pop_all()

    def send(self, data: bytes) -> None:
        """If that fails, `receive` finds the end, and then all is settled."""
        try:
            self._connection.sendall(data, socket.MSG_NOSIGNAL)
        except ConnectionError:
            pass
        except OSError:  # such as no memory, in the middle of a request
            self.kill()

    def receive(self) -> memoryview:
        """Good until the next call, and empty once the server has ended."""
        self._poller.poll()  # a recv that blocks would also wake each time that the server reads
        try:
            return self._input[: self._connection.recv_into(self._input)]
        except ConnectionError:
            return self._input[:0]

    def kill(self) -> None:
        """At once, with all that its workers have started. Nothing more passes either way, since
        half a request may have been written."""
        with contextlib.suppress(OSError):  # it has been reaped
            self._log.shutdown(socket.SHUT_WR)
            self._connection.shutdown(socket.SHUT_RDWR)

    def reap(self) -> tuple[int, str]:
        """Once its connection has ended: its exit status, and the end of its log."""
        log = b""
        self._log.settimeout(_EXIT_SECONDS)
        try:
            with contextlib.suppress(ConnectionError):
                while data := self._log.recv(_READ_BYTES):
                    log = (log + data)[-_LOG_BYTES:]
        except socket.timeout:
            self._process.kill()
        return self._process.wait(), log.decode(errors="replace").strip()

    def close(self) -> None:
        self._connection.close()
        self._log.close()

    def disown(self) -> None:
        """In a forked child of the owner."""
        self.close()
        self._process.returncode = 0  # or Popen would warn that it still runs


def _command(connection: int, log: int, settings: Settings) -> list[str]:
    program = _program.own()
    if program is None:
        raise FileNotFoundError(f"the mwpool program has gone from {_program.PREFIX}")
    own = [f"--socket={connection}", f"--log={log}", *settings.flags()]
    pythons = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [program, "executor", *own, "--", sys.executable, *pythons]


def _start(
    command: list[str], variables: dict[str, str], depot: socket.socket, fds: tuple[int, ...]
) -> subprocess.Popen[bytes]:
    """With SIGINT blocked, so that a Ctrl-C waits until the supervisor can pass it on."""
    env = os.environ | variables if variables else None
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # it may raise once it is done
        return subprocess.Popen(command, stdin=depot.fileno(), pass_fds=fds, env=env)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
