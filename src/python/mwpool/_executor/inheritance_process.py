"""Make a worker a child of its owner, in the eyes of multiprocessing and of logging.

That happens as the worker imports each, so one that never does pays nothing.
"""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from . import depot
from .depot import Depot, Message
from .descriptor import Descriptor, copy_of
from .inheritance_imports import Amender
from .namespace import Namespace
from .parcel import draft_plainly
from .terms import Terms

_FLUSH_SECONDS = 1.0
_JOIN_THREAD_PRIORITY = -5  # of the finalizer that waits for a queue's feeder


def serve(workers_depot: Depot) -> None:
    """In the owner."""
    workers_depot.services.update(process=_describe_child, tracker=_give_tracker, logs=_give_logs)
    numbers = itertools.count()
    workers_depot.services["count"] = lambda value, descriptors: (next(numbers), ())


def _describe_child(value: None, descriptors: Sequence[Descriptor]) -> Message:
    import multiprocessing

    child: Any = multiprocessing.Process()  # never started: it takes the next number
    owner = multiprocessing.current_process()
    return {
        "name": child.name,
        "identity": child._identity,
        "authkey": bytes(child.authkey),
        "parent": (owner.name, os.getpid()),
        "start_method": multiprocessing.get_start_method(allow_none=True),
        "is_importing_main": getattr(owner, "_inheriting", False),
    }, ()


def _give_tracker(value: None, descriptors: Sequence[Descriptor]) -> Message:
    from multiprocessing import resource_tracker

    number: Any = resource_tracker.getfd()
    return None, [Descriptor(copy_of(number))]


def _give_logs(value: None, descriptors: Sequence[Descriptor]) -> Message:
    from .inheritance_logging import describe

    return depot.enclose(draft_plainly(describe()).seal(depot.INLINE_BYTES_MAX))


def _follow_logs(logging: ModuleType) -> None:
    from .inheritance_logging import follow

    follow(*depot.take_out(*depot.ask("logs")).load())


def _become_child(multiprocessing: Any) -> None:
    facts, _ = depot.ask("process")
    process, own = multiprocessing.process, multiprocessing.current_process()
    own.name, own.authkey, own._identity = facts["name"], facts["authkey"], facts["identity"]
    own._parent_name, own._parent_pid = facts["parent"]
    process._parent_process = process._ParentProcess(*facts["parent"], depot.sentinel())
    multiprocessing.set_start_method(facts["start_method"], force=True)
    if facts["is_importing_main"]:  # a script with no guard, which would spawn itself without end
        own._inheriting = True


def _share_tracker(resource_tracker: Any) -> None:
    """One of the worker's own would unlink, as the worker ends, each SharedMemory that it used."""
    _, (tracker,) = depot.ask("tracker")
    resource_tracker._resource_tracker._fd = tracker.detach()


def adopt(terms: Terms, namespace: Namespace) -> Amender:
    """In a new worker."""
    amender = Amender(terms, namespace)
    amender.add("logging", _follow_logs)
    amender.add("multiprocessing", _become_child)
    amender.add("multiprocessing.resource_tracker", _share_tracker)
    return amender


def flush_queues() -> None:
    """In a worker that is about to fail, so that what it has logged arrives before the news."""
    if util := sys.modules.get("multiprocessing.util"):
        import threading

        flush = util._run_finalizers
        thread = threading.Thread(target=flush, args=[_JOIN_THREAD_PRIORITY], daemon=True)
        thread.start()
        thread.join(_FLUSH_SECONDS)
