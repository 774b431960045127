"""What the runtime leaves to Python in any template: stacks, forks and the environment."""

from __future__ import annotations

import errno
import faulthandler
import os
import sys


def arm_stacks(signal_number: int, fd: int) -> None:
    """These handlers are in C, so they answer while other C code holds the GIL."""
    faulthandler.register(signal_number, fd, all_threads=True, chain=True)
    faulthandler.enable(fd)


def fork() -> int:
    """Through os.fork, which renews locks and seeds. A failure is the negative errno."""
    try:
        return os.fork()
    except OSError as error:
        return -(error.errno or errno.EAGAIN)


def set_variable(name: bytes, value: bytes | None) -> None:
    if value is None:
        os.environb.pop(name, None)
    else:
        os.environb[name] = value
    if name == b"TMPDIR" and (tempfile := sys.modules.get("tempfile")):
        vars(tempfile)["tempdir"] = None
