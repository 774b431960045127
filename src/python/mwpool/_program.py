"""Find the mwpool program that belongs to this copy of the package, and become it.

The `mwpool` command of a wheel loads this file alone, so it imports nothing of the package.
"""

from __future__ import annotations

import os
import sys

# The server's prefix in a wheel. In a build tree or an installed one it holds only a link to the
# program. The client alone has none.
PREFIX = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_server")

# Names the default `interpreter`. The program takes it out of its environment: see base/paths.c.
INTERPRETER_VARIABLE = "MWPOOL_LAUNCHING_PYTHON"

MISSING = (
    "this installation of mwpool is the client alone, which has no server; on Linux, install "
    "mwpool's wheel in its place, or the top of its source tree rather than src/python"
)


def own(name: str = "mwpool") -> str | None:
    """The real program, and not a command that starts it. If there is none, MISSING says why."""
    path = os.path.join(PREFIX, "bin", name)
    return os.path.realpath(path) if os.path.exists(path) else None


def become(name: str) -> None:
    """Replace this process with the program, as if that had been started in place of Python."""
    program = own(name)
    if program is None:
        sys.exit(f"{name}: {MISSING}")
    try:
        environment = _first_environment()
        if name == "mwpool":
            environment[os.fsencode(INTERPRETER_VARIABLE)] = os.fsencode(sys.executable)
        _restore_signals()
        os.execve(program, [program, *sys.argv[1:]], environment)
    except OSError as error:
        sys.exit(f"{name}: cannot run the program: {error}")


def _first_environment() -> dict[bytes, bytes]:
    """Without what Python's start has added, such as LC_CTYPE."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def _restore_signals() -> None:
    """Python ignores these two, and that would outlast the exec."""
    import _signal  # type: ignore[import-not-found]  # `signal` would bring enum, and 5 ms

    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
