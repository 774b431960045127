"""An executor's worker: run the initializer, and then each task."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import sys
from typing import Any, NoReturn

from .._worker import _native
from . import depot, errors, inheritance_process
from .limit import LOADING_MS, UNLIMITED_MS, Limit
from .namespace import Namespace
from .outcome import RAISED, RETURNED, WITHDRAWN
from .parcel import Draft, draft_plainly
from .terms import Terms
from .words import Words

_NO_PAUSE = contextlib.nullcontext()


class Worker:
    def __init__(self, terms: Terms, words: Words) -> None:
        self._terms = terms
        self._words = words
        self._namespace = Namespace()
        self._shipment = 0
        self._served = 0
        self._is_interruptible = False

    def initialize(self) -> None:
        own_handler = signal.SIG_IGN if self._terms.ignores_interrupts else self._interrupt
        signal.signal(signal.SIGINT, own_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        self._amender = inheritance_process.adopt(self._terms, self._namespace)
        try:
            self._amender.start()
            if not self._terms.initializer:
                return
            with self._amender.importing():
                self._namespace.receive(self._terms.initializer_shipment, is_initializers=True)
            initializer, args = depot.fetch(self._terms.initializer).load()
            initializer(*args)
        except BaseException as error:
            _leave_if_stray(error)
            self._report_initializer(error)
            raise
        finally:
            _flush()
        _leave_if_stray(None)
        if signal.getsignal(signal.SIGINT) != own_handler:
            depot.ask("handles_interrupts")

    def _report_initializer(self, error: BaseException) -> None:
        """The standard executor logs it so, and the initializer may have set up a handler."""
        logging = sys.modules.get("logging")
        if logging and (logger := logging.getLogger("concurrent.futures")).hasHandlers():
            logger.critical("Exception in initializer:", exc_info=error)
        inheritance_process.flush_queues()
        parcel = self._draft_error(error).seal(depot.INLINE_BYTES_MAX)
        depot.ask("initializer_failed", *depot.enclose(parcel))

    def _interrupt(self, number: int, frame: object) -> None:
        """Ctrl-C is the running task's KeyboardInterrupt, and nothing to an idle worker."""
        if self._terms.interrupts_tasks and (self._is_interruptible or _native.is_stray()):
            raise KeyboardInterrupt

    def run(self, ticket: int, timeout_ms: int, shipment: int, call: bytes) -> tuple[int, bytes]:
        """The handler of the method `task`. An empty `call` was too large, and is in the depot."""
        if not (attempt := self._words.start(ticket)):
            return WITHDRAWN, b""
        if attempt > self._terms.retries > 0:  # the router counts only the attempts that it saw
            _native.forbid_retry()
        self._served += 1
        if self._served == self._terms.max_tasks:
            _native.retire()
        limit = Limit(timeout_ms) if timeout_ms else None
        try:
            draft = self._namespace.draft(self._call(*self._load(ticket, limit, shipment, call)))
            return RETURNED, _send(ticket, limit, draft)
        except BaseException as error:
            _leave_if_stray(error)
            return RAISED, _send(ticket, limit, self._draft_error(error))
        finally:
            _flush()

    def _receive(self, shipment: int) -> None:
        self._shipment = 0  # if this fails, the next task tries again
        with self._amender.importing():
            self._namespace.receive(shipment)
        self._shipment = shipment

    def _load(self, ticket: int, limit: Limit | None, shipment: int, call: bytes) -> Any:
        if shipment and shipment != self._shipment:
            with limit.paused(LOADING_MS) if limit else _NO_PAUSE:
                self._receive(shipment)
        if call and not limit:
            return _unfold(*pickle.loads(call))
        with limit.paused(UNLIMITED_MS) if limit and not call else _NO_PAUSE:
            arrival = depot.take_out(*((call, ()) if call else depot.ask("arguments", ticket)))
        with limit.paused_for_imports() if limit else _NO_PAUSE:
            return _unfold(*arrival.load())

    def _call(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> object:
        try:
            self._is_interruptible = True
            result = function(*args, **keywords)
        finally:
            self._is_interruptible = False
        _leave_if_stray(None)
        return result

    def _draft_error(self, error: BaseException) -> Draft:
        return draft_plainly(errors.report(error, self._namespace.draft))


def _unfold(function: Any, args: object, keywords: object) -> tuple[Any, object, object]:
    """See Shipper.draft_call."""
    return (pickle.loads(function), args, {}) if keywords is None else (function, args, keywords)


def _send(ticket: int, limit: Limit | None, draft: Draft) -> bytes:
    parcel = draft.seal(arrives_once=True)
    if isinstance(parcel, bytes):
        return parcel
    with limit.paused(UNLIMITED_MS) if limit else _NO_PAUSE:
        depot.ask("result", ticket, parcel)
    return b""


def _flush() -> None:
    """Before the answer, so that it comes ahead of what the owner prints next."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:  # it is None or closed, or its reader has gone
            pass


def _leave_if_stray(error: BaseException | None) -> None:
    if _native.is_stray():
        _leave(error)


def _leave(error: BaseException | None) -> NoReturn:
    """End a task's forked child as Python would, but run none of the worker's clean-up."""
    status = error.code if isinstance(error, SystemExit) else error
    if error is not None and status is not None and not isinstance(status, int):
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    _flush()
    os._exit(status & 0xFF if isinstance(status, int) else 0)
