"""Tell the extension when Python code changes the working directory, which it then puts back."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from . import _native


def watch() -> None:
    """Before users' code loads. An audit hook would do too, but slows every id() and open()."""
    for name in ("chdir", "fchdir"):
        setattr(os, name, _watched(getattr(os, name)))
    os.supports_fd.add(os.chdir)


def _watched(change: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(change)
    def watched(*args: Any, **keywords: Any) -> None:
        try:
            change(*args, **keywords)
        finally:
            _native.directory_changed()

    watched.__module__ = "os"  # where pickle finds it
    return watched
