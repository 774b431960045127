"""What becomes of the sessions of a process that exits, or forks."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .session import Session

_sessions: weakref.WeakSet[Session] = weakref.WeakSet()

# Held while a session starts, so that neither a shutdown nor the exit misses it.
lock = threading.RLock()
has_begun = False


def watch(session: Session) -> None:
    _sessions.add(session)


def find_interrupt(error: BaseException | None) -> KeyboardInterrupt | None:
    """Ctrl-C's exception, if this is one, or was raised while one was being handled."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, KeyboardInterrupt):
            return error
        seen.add(id(error))
        error = error.__context__
    return None


def is_interrupted(session: Session, error: BaseException | None) -> bool:
    """Tasks that are given after a Ctrl-C, as to save something, are not its to stop."""
    return find_interrupt(error) not in (None, session.outlived)


def _at_exit() -> None:
    """A program waits for its tasks, unless Ctrl-C is what ends it."""
    global has_begun
    with lock:
        has_begun = True
        sessions = [session for session in _sessions if not session.has_ended()]
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    interrupted = [session for session in sessions if is_interrupted(session, uncaught)]
    for session in sessions:
        session.close(cancel=session in interrupted)
    for session in sessions:
        session.abort() if session in interrupted else session.wait()


def _in_child() -> None:
    global lock
    lock = threading.RLock()
    for session in _sessions:
        if not session.has_ended():
            session.disown()
    _sessions.clear()


os.register_at_fork(after_in_child=_in_child)
try:
    # Sooner than atexit's hooks, and also in a child of multiprocessing, which runs none of those.
    threading._register_atexit(_at_exit)  # type: ignore[attr-defined]
except RuntimeError:
    has_begun = True
