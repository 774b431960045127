"""Find the mwpool program that belongs to this copy of the package."""

from __future__ import annotations

import os

# The server's prefix in a wheel. In a build tree or an installed one it holds only a link to the
# program. The client alone has none.
PREFIX = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_server")

MISSING = (
    "this installation of mwpool is the client alone; to get the server too, on Linux, "
    "install mwpool's wheel, or install it from source without MWPOOL_CLIENT_ONLY"
)


def own() -> str | None:
    """The real program, and not a command that starts it. If there is none, MISSING says why."""
    path = os.path.join(PREFIX, "bin", "mwpool")
    return os.path.realpath(path) if os.path.exists(path) else None
