"""Gives a hosted actor the standard input of `mwpool run`.

Each request is a datagram of JSON with the number of the `call`. One with a `prompt` is answered
with the next line, or with nothing at the end of the input. One with `awaits` says that the actor
has let go of its loop, so that actors which started after it need not wait to ask.
"""

from __future__ import annotations

import builtins
import contextlib
import getpass
import io
import json
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

import mwpool
from mwpool._worker import logs

PACKET_BYTES_MAX = 65536
# Both fit in a packet even where JSON takes twelve bytes for a character.
PROMPT_CHARS_MAX = 5000
LABEL_CHARS_MAX = 200


def _sendable(text: str) -> str:
    return text.encode(errors="replace").decode()


class _Lines(io.RawIOBase):
    """What lies under sys.stdin. It takes a line at a time, and so none of another actor's."""

    name = "<stdin>"

    def __init__(self) -> None:
        self.meta: dict[str, str] = {}
        self.label = ""
        self.prompt = ""
        self.is_hidden = False
        self._rest = b""

    def fileno(self) -> int:
        return 0

    def readable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self.meta.get("input_kind") == "terminal"

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or self._ask()
        piece, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(piece)] = piece
        return len(piece)

    @contextlib.contextmanager
    def send(self, **request: object) -> Iterator[socket.socket]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.settimeout(None)  # the plan keeps the actor's time
            link.bind("")  # to an address of the kernel's choice, for the reply
            link.connect(self.meta["input"])
            link.send(json.dumps({"call": int(self.meta["call"]), **request}).encode())
            yield link

    def _ask(self) -> bytes:
        if "input" not in self.meta:
            return b""
        logs.finish_lines()  # a question that was printed with no newline
        label = _sendable(self.label[:LABEL_CHARS_MAX])
        prompt, self.prompt = _sendable(self.prompt[-PROMPT_CHARS_MAX:]), ""
        with self.send(prompt=prompt, label=label, hidden=self.is_hidden) as link:
            return link.recv(PACKET_BYTES_MAX)


_lines = _Lines()
_stdin = io.TextIOWrapper(io.BufferedReader(_lines), "utf-8", "surrogateescape", newline="\n")
_asking = threading.Lock()
_usual_input = builtins.input


def _read_answer(prompt: object, is_hidden: bool) -> str:
    with _asking:
        _lines.prompt, _lines.is_hidden = str(prompt), is_hidden
        try:
            line = _stdin.readline()
        finally:
            _lines.prompt, _lines.is_hidden = "", False
    if not line:
        raise EOFError("EOF when reading a line")
    return line.removesuffix("\n")


def _input(prompt: object = "", /) -> str:
    """Python's own would leave its prompt to the log, where a level can hide it."""
    return _read_answer(prompt, False) if sys.stdin is _stdin else _usual_input(prompt)


def _getpass(prompt: str = "Password: ", stream: object = None, **_: object) -> str:
    """Python's own finds no terminal, and would let the password be echoed."""
    return _read_answer(prompt, True)


def install() -> None:
    """Before any module that keeps these names is imported, as botocore does for an MFA code."""
    sys.stdin = _stdin
    vars(builtins)["input"] = _input
    vars(getpass)["getpass"] = _getpass


def begin_call() -> None:
    """Threads cannot tell which request they work for, but a worker has one at a time."""
    _lines.meta, _lines.label = dict(mwpool.request().meta), ""


def name_asker(label: str) -> None:
    _lines.label = label


def let_others_ask() -> None:
    if "input" in _lines.meta:
        with _lines.send(awaits=True):
            pass
