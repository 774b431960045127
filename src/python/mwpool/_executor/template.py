"""The life of an executor's template. The extension calls each function by its name."""

from __future__ import annotations

import gc
import io
import os
import sys
from typing import NoReturn

from .._worker import _native
from .._worker.process import arm_stacks, fork, set_variable
from . import depot
from .words import Words
from .worker import Worker

__all__ = ["arm_stacks", "fork", "main", "set_variable"]

_is_worker = False


def main() -> NoReturn:
    depot.attach()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)  # or a crash would lose what was printed
    status = _native.run_tasks(sys.modules[__name__])
    if not _is_worker:
        os._exit(status)
    # The template held nothing of the user's, so Python's own way out is safe.
    _native.let_go()
    sys.exit(status)


def load(may_fork: bool) -> None:
    key, (words_file,) = depot.ask("terms")
    terms = depot.fetch(key).load()
    sys.path[:] = terms.path
    sys.argv[:] = terms.argv
    sys.dont_write_bytecode = not terms.writes_bytecode
    sys.setrecursionlimit(terms.recursion_limit)
    worker = Worker(terms, Words(words_file))
    _native.add_resource("the initializer", worker.initialize, lambda: None, False)
    _native.add_task_method(worker.run)
    gc.freeze()  # a collection writes to every object that it visits, and so would unshare them


def forked() -> None:
    global _is_worker
    _is_worker = True


def boot_failure(error: BaseException) -> bytes:
    """A line that says why, then the traceback."""
    import traceback

    lines = traceback.format_exception(type(error), error, error.__traceback__)
    return "".join([lines[-1], *lines]).replace("\0", "").encode(errors="backslashreplace")


def uncaught(error: BaseException) -> None:
    """From a signal handler of the user's, between tasks."""
    if isinstance(error, SystemExit):
        _native.retire()
    elif not isinstance(error, KeyboardInterrupt):
        sys.excepthook(type(error), error, error.__traceback__)
