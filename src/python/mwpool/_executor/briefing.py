"""Tell each new template and worker what to start from, and hear how the initializer went."""

from __future__ import annotations

import functools
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import errors, inheritance_settings
from .depot import NOTHING, Depot, Message, take_out
from .descriptor import Descriptor
from .inheritance_snapshot import Snapshot
from .namespace_shipper import Shipper
from .parcel import draft_plainly
from .settings import Settings
from .terms import Terms
from .words import Words

OnFailure = Callable[[str, BaseException], None]


class Briefing:
    def __init__(
        self,
        settings: Settings,
        depot: Depot,
        shipper: Shipper,
        words: Words,
        on_failure: OnFailure,
        snapshot: Snapshot | None,
    ) -> None:
        self.handles_interrupts = False  # the initializer has set its own handler for SIGINT
        self._words = words
        self._loans: list[object] = []
        terms = _terms_of_process()
        terms.max_tasks, terms.retries = settings.max_tasks, settings.retries
        terms.library_settings = {}
        if snapshot:
            terms.own_modules, terms.restored_modules = snapshot.own, frozenset(snapshot.modules)
            terms.library_settings = inheritance_settings.read(self._loans)
        if settings.initializer:
            draft, self._shipment = shipper.draft(settings.initializer, is_inherited=True)
            self._initializer = depot.shelve(draft)
            terms.initializer = self._initializer.key
            terms.initializer_shipment = self._shipment.key if self._shipment else 0
        self._terms = depot.shelve(draft_plainly(terms))
        depot.services.update(
            terms=self._give_terms,
            handles_interrupts=self._note_handler,
            initializer_failed=functools.partial(_note_failure, on_failure),
        )

    def _give_terms(self, value: None, descriptors: Sequence[Descriptor]) -> Message:
        return self._terms.key, [self._words.file]

    def _note_handler(self, value: None, descriptors: Sequence[Descriptor]) -> Message:
        self.handles_interrupts = True
        return NOTHING


def _note_failure(on_failure: OnFailure, value: Any, descriptors: Sequence[Descriptor]) -> Message:
    cause = errors.revive(take_out(value, descriptors).load())
    on_failure(f"the initializer raised {type(cause).__name__}", cause)
    return NOTHING


def _terms_of_process() -> Terms:
    terms = Terms()
    terms.owner = os.getpid()
    terms.path = [os.fspath(entry) for entry in sys.path]
    terms.argv = list(getattr(sys, "argv", [""]))
    terms.writes_bytecode = not sys.dont_write_bytecode
    terms.recursion_limit = sys.getrecursionlimit()
    handler = signal.getsignal(signal.SIGINT)
    terms.ignores_interrupts = handler == signal.SIG_IGN
    # A program with a handler of its own means to outlive Ctrl-C, and so must its tasks.
    is_asyncios = getattr(getattr(handler, "func", None), "__module__", "") == "asyncio.runners"
    terms.interrupts_tasks = handler in (signal.default_int_handler, signal.SIG_DFL) or is_asyncios
    return terms
