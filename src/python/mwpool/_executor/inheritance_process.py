"""Make a worker a child of its owner, in the eyes of multiprocessing and of logging.

That happens as the worker imports each, so one that never does pays nothing.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from . import depot
from .depot import Depot, Message
from .descriptor import Descriptor, copy_of
from .parcel import draft_plainly

_FLUSH_SECONDS = 1.0
_JOIN_THREAD_PRIORITY = -5  # of the finalizer that waits for a queue's feeder


def serve(workers_depot: Depot) -> None:
    """In the owner."""
    workers_depot.services.update(process=_describe_child, tracker=_give_tracker, logs=_give_logs)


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


class _Hook:
    """Finds and loads one module by way of those that would have, and then amends it."""

    def __init__(self, name: str, amend: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._amend = amend

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self._name:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        specs = (each.find_spec(name, path, target) for each in others)
        spec: Any = next(filter(None, specs), None)
        if spec is not None:
            self._loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._amend(module)


def adopt() -> None:
    """In a new worker."""
    amendments = {
        "logging": _follow_logs,
        "multiprocessing": _become_child,
        "multiprocessing.resource_tracker": _share_tracker,
    }
    for name, amend in amendments.items():
        if name in sys.modules:
            amend(sys.modules[name])
        else:
            sys.meta_path.insert(0, _Hook(name, amend))


def flush_queues() -> None:
    """In a worker that is about to fail, so that what it has logged arrives before the news."""
    if util := sys.modules.get("multiprocessing.util"):
        import threading

        flush = util._run_finalizers
        thread = threading.Thread(target=flush, args=[_JOIN_THREAD_PRIORITY], daemon=True)
        thread.start()
        thread.join(_FLUSH_SECONDS)
